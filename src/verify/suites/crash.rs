//! The crash suite: every state that a crash can leave, and then crashes during the recovery.

use crash_replay::{ModelSet, OpKind, Trace};
use serde::{Deserialize, Serialize};

use super::at_most;
use super::states::{ANYWHERE, account_of, after_last_mark, find, judge_all, judge_the_end};
use crate::verify::case::Case;
use crate::verify::context::Context;
use crate::verify::judge::Judge;
use crate::verify::subject::Subject;
use crate::verify::trial::Tally;
use crate::verify::violation::Stop;

/// How far one search goes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Depth {
    pub models: ModelSet,
    pub seed: u64,
    /// Past this many states, a model is sampled.
    pub budget: usize,
    /// Past this many states in all, a seeded sample of them is judged.
    pub judged_max: usize,
    /// Whether to cut each small write at every byte, or at one.
    pub every_tear: bool,
    /// Whether to try each lease and temporary file absent, empty and whole, or one seeded way.
    pub every_side_file: bool,
}

impl Depth {
    pub(crate) fn whole(models: ModelSet, seed: u64) -> Depth {
        Depth {
            every_tear: true,
            every_side_file: true,
            ..Depth::sampled(models, seed, 1_000_000)
        }
    }

    pub(crate) fn sampled(models: ModelSet, seed: u64, budget: usize) -> Depth {
        Depth {
            models,
            seed,
            budget,
            judged_max: usize::MAX,
            every_tear: false,
            every_side_file: false,
        }
    }
}

pub(crate) fn once<S: Subject>(
    case: &Case<S>,
    depth: &Depth,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let judge = &mut Judge::new(case, context)?;
    judge.shares_stable = !depth.every_side_file;
    let (trace, phase) = (judge.record_case()?.trace, judge.first_phase.clone());
    judge_all(judge, &trace, phase, ANYWHERE, depth, tally)
}

/// Crashes the case, then crashes the process that recovers, repeats the operation and settles.
pub(crate) fn twice<S: Subject>(
    case: &Case<S>,
    first_crashes: usize,
    depth: &Depth,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let judge = &mut Judge::new(case, context)?;
    let trace = judge.record_case()?.trace;
    let timeline = judge.timeline(&trace, judge.first_phase.clone())?;
    let states = find::<S>(&trace, ANYWHERE, depth, tally)?;
    for state in at_most(states, first_crashes, depth.seed, tally) {
        let phase = timeline
            .at(state.phase().map_or(0, |mark| mark + 1))
            .clone();
        let numbers = case.after_restart(phase.in_flight.into_iter().chain([case.settle_number()]));
        judge
            .record(Trace::new(state.image()), &numbers)
            .and_then(|recovery| judge_all(judge, &recovery.trace, phase, ANYWHERE, depth, tally))
            .map_err(|stop| stop.after(account_of(case, &state)))?;
    }
    Ok(())
}

/// Kills the process after each of its calls. The next one sees the unsynced work as if it were
/// safe, and repeats the operation or makes another. Then the power fails.
pub(crate) fn kill_and_retry<S: Subject>(
    case: &Case<S>,
    kills_max: usize,
    depth: &Depth,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let judge = &mut Judge::new(case, context)?;
    let trace = judge.record_case()?.trace;
    let timeline = judge.timeline(&trace, judge.first_phase.clone())?;
    let after_calls =
        (1..trace.ops.len()).filter(|point| !matches!(trace.ops[point - 1].kind, OpKind::Mark(_)));
    let kills = after_calls.filter_map(|point| Some((point, timeline.at(point).in_flight?)));
    for (point, killed) in at_most(kills.collect(), kills_max, depth.seed, tally) {
        for next in [killed, case.probe_number()] {
            let resumed = judge
                .record(trace.cut(point), &case.after_restart([next]))?
                .trace;
            judge_the_end(judge, &resumed, depth, tally)?;
        }
    }
    Ok(())
}

/// A writer that never syncs does the whole case. We repeat its last operation, and the power fails.
pub(crate) fn after_unsynced_work<S: Subject>(
    case: &Case<S>,
    depth: &Depth,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let judge = &mut Judge::new(case, context)?;
    let mut careless = judge.record_case()?.trace;
    careless.ops.truncate(after_last_mark(&careless));
    careless
        .ops
        .retain(|op| !matches!(op.kind, OpKind::Sync { .. }));
    let repeated = judge
        .record(careless, &case.after_restart(case.numbers().pop()))?
        .trace;
    judge_the_end(judge, &repeated, depth, tally)
}
