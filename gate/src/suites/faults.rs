//! The faults suite: each fault at each call, and an error or a real abort at each named step.
//!
//! An operation that fails must leave a state that a crash could have left. It is then repeated, and
//! whatever was acknowledged must survive a loss of power.

use std::os::unix::process::ExitStatusExt;

use crash_replay::{FallibleCall, Fault, FaultKind, Image, Mark, OpKind, Trace};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::account;
use super::states::{Depth, judge_the_end};
use super::tally::{Tally, digest_within};
use crate::backend::{ChildRun, Mishap, ProcessRun, Reply, Retry, Script};
use crate::case::Case;
use crate::child::{WorkKind, replies};
use crate::context::Context;
use crate::judge::Judge;
use crate::layout::Layout;
use crate::mount::{Mount, store_files};
use crate::report::Property;
use crate::violation::Stop;

/// Which faults a trial injects.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Kinds {
    /// Every error of a call but `close`, and short writes.
    #[default]
    Errors,
    Only(FaultKind),
}

impl Kinds {
    fn has(self, kind: FaultKind) -> bool {
        match self {
            Kinds::Errors => !kind.is_signal() && kind != FaultKind::FailedClose,
            Kinds::Only(only) => kind == only,
        }
    }
}

/// One run of the case in which something goes wrong.
struct Injection {
    mishap: Mishap,
    /// The call or step that it strikes, in words.
    target: String,
    /// Whether the store is still able to remove its temporary files.
    can_tidy: bool,
}

/// Injects each fault at each call, once and lasting, or a seeded sample of `faults_max` of them.
pub(crate) fn at_calls<L: Layout>(
    case: &Case<L>,
    kinds: Kinds,
    faults_max: usize,
    retry: Retry,
    depth: &Depth,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let mut judge = Judge::new(case, context)?;
    let calls = fallible_calls(&judge)?;
    for fault in choose_faults(&calls, kinds, faults_max, depth.seed, tally) {
        let call = &calls[fault.call];
        // No store can tidy up while removals fail.
        let is_removal = ["unlink", "rmdir", "remove"].contains(&call.verb);
        let removal_fails = fault.kind == FaultKind::Io && (fault.lasting || is_removal);
        let injection = Injection {
            mishap: Mishap::Fault(fault),
            target: call.to_string(),
            can_tidy: !removal_fails,
        };
        inject(&mut judge, &injection, retry, depth, tally)?;
    }
    Ok(())
}

/// A black box's operations are random and may change nothing, so a write follows whose loss would show.
fn faulted_numbers<L: Layout>(case: &Case<L>) -> Vec<usize> {
    let mut numbers = case.numbers();
    if L::IS_BLACK_BOX {
        numbers.push(case.probe_number());
    }
    numbers
}

fn fallible_calls<L: Layout>(judge: &Judge<'_, L>) -> Result<Vec<FallibleCall>, Stop> {
    let listing = Script {
        lists_calls: true,
        ..Script::new(faulted_numbers(judge.case))
    };
    Ok(judge.all_succeeded(judge.run(&listing)?)?.calls)
}

/// Sends a real process SIGINT or SIGTERM as a call returns. Whether it dies or goes on, what it has
/// acknowledged must survive a loss of power, and a new process must be able to finish its work.
pub(crate) fn signals<L: Layout>(
    case: &Case<L>,
    signals_max: usize,
    depth: &Depth,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let mut judge = Judge::new(case, context)?;
    let mut signals = Vec::new();
    for (call, fallible) in fallible_calls(&judge)?.iter().enumerate() {
        for &kind in fallible.faults.iter().filter(|kind| kind.is_signal()) {
            signals.push((
                Fault {
                    kind,
                    call,
                    lasting: false,
                },
                fallible.to_string(),
            ));
        }
    }
    for (fault, target) in tally.at_most(signals, signals_max, depth.seed ^ case.digest()) {
        let mishap = Mishap::Fault(fault);
        let script = Script {
            mishap: Some(mishap),
            ..Script::new(faulted_numbers(case))
        };
        let judged = judge.run(&script).and_then(|run| {
            if !run.has_struck {
                return Err(Stop::Unable(format!("{mishap} did not strike")));
            }
            judge_the_end(&mut judge, &run.trace, depth, &mut Tally::default())
        });
        judged.map_err(|stop| stop.after([format!("send {mishap} ({target})")]))?;
        tally
            .cases
            .push(digest_within(case.digest(), mishap.to_string()));
    }
    Ok(())
}

pub(super) fn choose_faults(
    calls: &[FallibleCall],
    kinds: Kinds,
    max: usize,
    seed: u64,
    tally: &mut Tally,
) -> Vec<Fault> {
    // Syncs are few among many writes, and writes among many reads, while the rarer failure is the
    // harder to survive. So a sample is shared evenly among the three.
    let [mut syncs, mut changes, mut reads] = [const { Vec::new() }; 3];
    for (call, fallible) in calls.iter().enumerate() {
        for &kind in fallible.faults.iter().filter(|&&kind| kinds.has(kind)) {
            let group = match kind {
                FaultKind::FailedSync => &mut syncs,
                FaultKind::ReadError | FaultKind::TooManyFiles => &mut reads,
                _ => &mut changes,
            };
            group.extend([false, true].map(|lasting| Fault {
                kind,
                call,
                lasting,
            }));
        }
    }
    // The smallest group goes first, and leaves to the others what it cannot use.
    let mut groups = [syncs, changes, reads];
    groups.sort_by_key(Vec::len);
    let mut chosen = Vec::new();
    for (groups_left, group) in (1..=groups.len()).rev().zip(groups) {
        let share = (max - chosen.len()).div_ceil(groups_left);
        chosen.extend(tally.at_most(group, share, seed));
    }
    chosen
}

/// Makes each named step return an error in turn.
pub(crate) fn at_steps<L: Layout>(
    case: &Case<L>,
    depth: &Depth,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let mut judge = Judge::new(case, context)?;
    for (position, step) in judge.record_case()?.steps.into_iter().enumerate() {
        let injection = Injection {
            mishap: Mishap::FailedStep(position),
            target: step.to_string(),
            can_tidy: true,
        };
        inject(&mut judge, &injection, Retry::SameHandle, depth, tally)?;
    }
    Ok(())
}

fn inject<L: Layout>(
    judge: &mut Judge<'_, L>,
    injection: &Injection,
    retry: Retry,
    depth: &Depth,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let Injection { mishap, target, .. } = injection;
    let after_injection = |stop: Stop| {
        let stop = stop.after([format!("inject {mishap} ({target})")]);
        match *mishap {
            Mishap::Fault(fault) => stop.amend(|violation| violation.fault = Some(fault)),
            Mishap::FailedStep(_) => stop,
        }
    };
    let script = Script {
        mishap: Some(*mishap),
        retry,
        ..Script::new(faulted_numbers(judge.case))
    };
    let run = judge.run(&script).map_err(after_injection)?;
    if matches!(mishap, Mishap::Fault(_)) && !run.has_struck {
        if L::IS_BLACK_BOX {
            tally.is_sampled = true;
            return Ok(());
        }
        let why = format!("{mishap} did not strike, since the run took another course");
        return Err(Stop::Unable(why));
    }
    judge_failure(judge, &run, injection, retry).map_err(after_injection)?;

    // The cases of this suite are faults, so the states behind them are not counted.
    let mut states = Tally::default();
    judge_the_end(judge, &run.trace, depth, &mut states).map_err(after_injection)?;
    tally.is_sampled |= states.is_sampled;
    let identity = format!("{mishap} {retry:?} {}", judge.context.is_real_process);
    tally
        .cases
        .push(digest_within(judge.case.digest(), identity));
    Ok(())
}

/// Judges how the operations failed, and the files as they were when the first error was returned.
fn judge_failure<L: Layout>(
    judge: &mut Judge<'_, L>,
    run: &ProcessRun,
    injection: &Injection,
    retry: Retry,
) -> Result<(), Stop> {
    let case = judge.case;
    let Some(first) = run.failures.first() else {
        // A store may get over a failed call by itself, but a step that fails was not taken.
        return match injection.mishap {
            Mishap::Fault(_) => Ok(()),
            Mishap::FailedStep(_) => Err(Property::Sound.broken("the error was swallowed")),
        };
    };
    let panic = run.failures.iter().find(|failure| failure.cause.is_panic());
    if let Some(fatal) = panic.or(run.failures.get(retry.failures_max())) {
        let op = case.op(fatal.number);
        let what = match panic {
            Some(_) => op.to_string(),
            None => format!("once the fault is gone, {op} still"),
        };
        let stop = fatal.cause.breaks(Property::Convergent, what);
        return Err(stop.after(account::of_trace(case, &run.trace)));
    }

    let returned = point_of_return(&run.trace, first.number);
    let until_the_error = run.trace.cut(returned);
    let after_the_error = |stop: Stop| {
        stop.after([format!("error: {}", first.cause.message())])
            .after(account::of_trace(case, &until_the_error))
    };
    let files = until_the_error.end().map_err(Stop::unable)?;
    if injection.can_tidy
        && let Some(path) = new_temporary_file::<L>(&run.trace.start, &files)
    {
        let stop = Property::Sound.broken(format!("{path} is left behind"));
        return Err(after_the_error(stop.in_state(Some(files))));
    }
    let timeline = judge.timeline(&until_the_error)?;
    judge
        .state(timeline.at(returned), &files)
        .map_err(after_the_error)
}

/// The crash point at which the first try of the operation `number` had returned.
fn point_of_return(trace: &Trace, number: usize) -> usize {
    let beginning = OpKind::Mark(Mark::Began(number));
    let mark = trace.ops.iter().position(|op| op.kind == beginning);
    let first_call = mark.expect("an operation that failed had begun") + 1;
    let later = trace.ops[first_call..].iter();
    first_call
        + later
            .take_while(|op| !matches!(op.kind, OpKind::Mark(_)))
            .count()
}

fn new_temporary_file<L: Layout>(before: &Image, after: &Image) -> Option<String> {
    let suffix = L::TEMPORARY_SUFFIX?;
    let temporary_files = |image| store_files(image, |path| path.ends_with(suffix));
    let old = temporary_files(before);
    temporary_files(after)
        .into_keys()
        .find(|path| !old.contains_key(path))
}

/// Runs the case in a child process on real files, and aborts it at each named step in turn.
pub(crate) fn abort_at_steps<L: Layout>(
    case: &Case<L>,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let mut judge = Judge::new(case, context)?;
    let digest = case.digest();
    for step in 0..judge.record_case()?.steps.len() {
        let mount = Mount::folder(&judge.start, &std::env::temp_dir()).map_err(Stop::unable)?;
        let mut child_run = ChildRun::new(case, &mount, &case.numbers());
        child_run.abort_at = Some(step);
        let child = context.child(WorkKind::Operations, &child_run)?;
        let output = child.command().current_dir(mount.top()).output();
        let output = output.map_err(Stop::unable)?;
        context.go_on()?;

        let heard: Vec<Reply> = replies(&output.stdout)?;
        let marks: Vec<&Mark> = heard.iter().filter_map(Reply::mark).collect();
        if output.status.success() && marks.len() == 2 * case.ops.len() {
            break; // Every operation was acknowledged: on real files this case takes fewer steps.
        }
        if output.status.signal() != Some(Signal::ABORT.as_raw()) {
            let stderr = String::from_utf8_lossy(&output.stderr);
            let why = format!("a child process failed before its abort: {}", stderr.trim());
            return Err(Stop::Unable(why));
        }
        let mut phase = judge.first_phase.clone();
        for mark in marks {
            phase = judge.after_mark(phase, mark);
        }
        let files = mount.image().map_err(Stop::unable)?;
        judge.state(&phase, &files).map_err(|stop| {
            let abort = format!("a real process aborts at named step {}", step + 1);
            stop.after([abort]).after(&case.ops)
        })?;
        tally.cases.push(digest_within(digest, step.to_le_bytes()));
    }
    Ok(())
}
