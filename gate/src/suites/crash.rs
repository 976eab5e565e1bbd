//! The crash suite: every state that a crash can leave, and then crashes during the recovery.

use crash_replay::{OpKind, Trace};

use super::account;
use super::states::{ANYWHERE, Depth, after_last_mark, find, judge_all, judge_the_end};
use super::tally::Tally;
use crate::case::Case;
use crate::context::Context;
use crate::judge::Judge;
use crate::layout::Layout;
use crate::violation::Stop;

pub(crate) fn once<L: Layout>(
    case: &Case<L>,
    depth: &Depth,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let mut judge = Judge::new(case, context)?;
    judge.shares_stable = !depth.every_side_file && !L::IS_BLACK_BOX;
    let trace = judge.record_case()?.trace;
    let phase = judge.first_phase.clone();
    judge_all(&mut judge, &trace, phase, ANYWHERE, depth, tally)
}

/// Crashes the case, then crashes the process that recovers, repeats the operation and settles.
pub(crate) fn twice<L: Layout>(
    case: &Case<L>,
    first_crashes: usize,
    depth: &Depth,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let mut judge = Judge::new(case, context)?;
    let trace = judge.record_case()?.trace;
    let timeline = judge.timeline(&trace)?;
    let states = find::<L>(&trace, ANYWHERE, depth, tally)?;
    for state in tally.at_most(states, first_crashes, depth.seed) {
        let phase = timeline.of(&state).clone();
        // A store that never settles makes a further write in its place.
        let last = case.settle_number().unwrap_or(case.probe_number());
        let numbers = phase.in_flight.into_iter().chain([last]);
        let after_first_crash = |stop: Stop| {
            let first_crash = account::illustrate(case, &state);
            stop.after(account::of_crash::<L>(&first_crash))
        };
        let recovery = judge.record_restart(Trace::new(state.image()), numbers);
        let recovery = recovery.map_err(after_first_crash)?;
        judge_all(&mut judge, &recovery, phase, ANYWHERE, depth, tally)
            .map_err(after_first_crash)?;
    }
    Ok(())
}

/// Kills the process after each of its calls. The next one sees the unsynced work as if it were
/// safe, and repeats the operation or makes another. Then the power fails.
pub(crate) fn kill_and_retry<L: Layout>(
    case: &Case<L>,
    kills_max: usize,
    depth: &Depth,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let mut judge = Judge::new(case, context)?;
    let trace = judge.record_case()?.trace;
    let timeline = judge.timeline(&trace)?;
    let mut kills = Vec::new();
    for point in 1..trace.ops.len() {
        let follows_a_call = !matches!(trace.ops[point - 1].kind, OpKind::Mark(_));
        if follows_a_call && let Some(killed) = timeline.at(point).in_flight {
            kills.push((point, killed));
        }
    }
    for (point, killed) in tally.at_most(kills, kills_max, depth.seed) {
        let until_the_kill = trace.cut(point);
        for next in [killed, case.probe_number()] {
            let resumed = judge.record_restart(until_the_kill.clone(), [next]);
            let resumed = resumed.map_err(|stop| {
                stop.after(["the process is killed"])
                    .after(account::of_trace(case, &until_the_kill))
            })?;
            judge_the_end(&mut judge, &resumed, depth, tally)?;
        }
    }
    Ok(())
}

/// A writer that never syncs does the whole case. We repeat its last operation, and the power fails.
pub(crate) fn after_unsynced_work<L: Layout>(
    case: &Case<L>,
    depth: &Depth,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let mut judge = Judge::new(case, context)?;
    let mut careless = judge.record_case()?.trace;
    careless.ops.truncate(after_last_mark(&careless));
    careless
        .ops
        .retain(|op| !matches!(op.kind, OpKind::Sync { .. }));
    let repeated = judge.record_restart(careless, case.numbers().pop())?;
    judge_the_end(&mut judge, &repeated, depth, tally)
}
