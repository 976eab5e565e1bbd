//! The faults suite: a full disk, an I/O error, a short write or a failed sync at each call, and an
//! error or a real abort at each named step.
//!
//! An operation that fails must leave a state that a crash could have left. It is then repeated on
//! the same handle, and whatever was acknowledged must survive a loss of power.

use std::os::unix::process::ExitStatusExt;

use crash_replay::{Mark, OpKind, Trace};

use super::crash::Depth;
use super::states::{judge_the_end, story};
use super::{at_most, digest_within};
use crate::report::Property;
use crate::store::disk::TEMPORARY_SUFFIX;
use crate::verify::case::Case;
use crate::verify::child::Work;
use crate::verify::context::Context;
use crate::verify::judge::Judge;
use crate::verify::stage::{Errand, Fault, FaultKind, Mount, Recording, Stage, store_files};
use crate::verify::subject::Subject;
use crate::verify::trial::Tally;
use crate::verify::violation::Stop;
use crashgate_vfs::Call;

pub(crate) fn at_calls<S: Subject>(
    case: &Case<S>,
    faults_max: usize,
    depth: &Depth,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let judge = &mut Judge::new(case, context)?;
    let calls = judge.record_case()?.calls;
    let mut faults = Vec::new();
    for (at, &call) in calls.iter().enumerate() {
        faults.extend(
            FaultKind::at(call)
                .iter()
                .flat_map(|&kind| [false, true].map(|lasting| Fault { kind, at, lasting })),
        );
    }
    // Syncs are few among many writes, and their failure is the hardest to survive.
    let (syncs, others): (Vec<_>, Vec<_>) = faults
        .into_iter()
        .partition(|fault| fault.kind == FaultKind::FailedSync);
    let syncs_max = faults_max
        .div_ceil(2)
        .max(faults_max.saturating_sub(others.len()));
    let mut faults = at_most(syncs, syncs_max, depth.seed, tally);
    faults.extend(at_most(
        others,
        faults_max - faults.len(),
        depth.seed,
        tally,
    ));
    // No store can tidy up while removals fail.
    let can_tidy = |fault: Fault| {
        fault.kind != FaultKind::IoError || !(fault.lasting || calls[fault.at] == Call::Remove)
    };
    inject_each(judge, faults, can_tidy, depth, tally)
}

pub(crate) fn at_steps<S: Subject>(
    case: &Case<S>,
    depth: &Depth,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let judge = &mut Judge::new(case, context)?;
    let faults = (0..judge.record_case()?.steps.len()).map(|at| Fault {
        kind: FaultKind::Failpoint,
        at,
        lasting: false,
    });
    inject_each(judge, faults.collect(), |_| true, depth, tally)
}

fn inject_each<S: Subject>(
    judge: &mut Judge<'_, S>,
    faults: Vec<Fault>,
    can_tidy: impl Fn(Fault) -> bool,
    depth: &Depth,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let (case, digest) = (judge.case, judge.case.digest());
    for fault in faults {
        let run = S::Stage::record(
            case,
            Trace::new(judge.start.clone()),
            &case.numbers(),
            Some(fault),
            judge.context,
        )?;
        let states = &mut Tally::default();
        judge_failure(judge, &run, fault, can_tidy(fault))
            .and_then(|()| judge_the_end(judge, &run.trace, depth, states))
            .map_err(|stop| stop.after([format!("inject {fault}")]))?;
        tally.sampled |= states.sampled;
        tally
            .cases
            .push(digest_within(digest, fault.to_string().as_bytes()));
    }
    Ok(())
}

/// Judges the files as they were when an operation returned its error, if one did.
fn judge_failure<S: Subject>(
    judge: &mut Judge<'_, S>,
    run: &Recording,
    fault: Fault,
    can_tidy: bool,
) -> Result<(), Stop> {
    let (case, trace) = (judge.case, &run.trace);
    let failure = match &run.failures[..] {
        [] if fault.kind == FaultKind::Failpoint => {
            return Err(Property::Sound.broken("the error was swallowed"));
        }
        [] => return Ok(()),
        [failure] => failure,
        [_, again, ..] => {
            let message = format!(
                "once the fault is gone, {} still fails: {}",
                case.op(again.number),
                again.message
            );
            return Err(Property::Convergent
                .broken(message)
                .after(story(case, trace)));
        }
    };
    let began = trace
        .ops
        .iter()
        .position(|op| op.kind == OpKind::Mark(Mark::Began(failure.number)))
        .map_or(0, |mark| mark + 1);
    let returned = began
        + trace.ops[began..]
            .iter()
            .take_while(|op| !matches!(op.kind, OpKind::Mark(_)))
            .count();
    let failed = trace.cut(returned);
    let image = failed.end().map_err(Stop::unable)?;
    let litter = |image| store_files(image, |path| path.ends_with(TEMPORARY_SUFFIX)).into_keys();
    let judged = match litter(&image)
        .find(|path| can_tidy && !litter(&trace.start).any(|old| old == *path))
    {
        Some(path) => Err(Property::Sound
            .broken(format!("{path} is left behind"))
            .in_state(Some(image.clone()))),
        None => {
            let timeline = judge.timeline(&failed, judge.first_phase.clone())?;
            judge.state(timeline.at(returned), &image)
        }
    };
    judged.map_err(|stop| {
        stop.after(
            story(case, &failed)
                .into_iter()
                .chain([format!("error: {}", failure.message)]),
        )
    })
}

/// Runs the case in a child process on real files, and aborts it at each named step in turn.
pub(crate) fn abort_at_steps<S: Subject>(
    case: &Case<S>,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let judge = &mut Judge::new(case, context)?;
    let (digest, steps) = (case.digest(), judge.record_case()?.steps.len());
    for at in 0..steps {
        let mount = Mount::folder(&judge.start, &std::env::temp_dir()).map_err(Stop::unable)?;
        let mut errand = Errand::new(case, &mount, &case.numbers(), context);
        errand.abort_at = Some(at);
        let (mut command, _home) = Work::Errand(errand).command::<S>(context)?;
        let child = command
            .current_dir(mount.top())
            .output()
            .map_err(Stop::unable)?;
        context.go_on()?;
        if child.status.success() {
            break; // On real files this case takes fewer steps.
        }
        if child.status.signal() != Some(rustix::process::Signal::ABORT.as_raw()) {
            return Err(Stop::unable(format!(
                "a child process failed: {}",
                String::from_utf8_lossy(&child.stderr).trim()
            )));
        }
        let marks = serde_json::Deserializer::from_slice(&child.stdout).into_iter::<Mark>();
        let marks = marks.collect::<Result<Vec<_>, _>>().map_err(Stop::unable)?;
        let phase = marks.iter().fold(judge.first_phase.clone(), |phase, mark| {
            judge.pass(phase, mark)
        });
        let steps = case
            .ops
            .iter()
            .map(S::Op::to_string)
            .chain([format!("a real process aborts at named step {}", at + 1)]);
        judge
            .state(&phase, &mount.image().map_err(Stop::unable)?)
            .map_err(|stop| stop.after(steps))?;
        tally.cases.push(digest_within(digest, &at.to_le_bytes()));
    }
    Ok(())
}
