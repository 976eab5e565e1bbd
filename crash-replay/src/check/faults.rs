//! Running the program again with an I/O fault at each call in turn.

use std::collections::{BTreeMap, BTreeSet};

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::examiner::{Examiner, all_states};
use super::judge::Promise;
use super::outcome::{Failure, FaultRuns, Harm};
use super::remedy::Account;
use super::session::Exhibit;
use super::story::Story;
use crate::sandbox::Sandboxes;
use crate::{
    Exit, Fate, Fault, FaultKind, Image, Model, ModelSet, NoVerdict, OpKind, Options, Program,
    Recording, Tears, Trace,
};

/// Each dropped page is tried alone and all together; past this many states their mixtures are sampled.
const DROPPED_STATES_SAMPLED: usize = 32;

/// What became of all runs.
pub(super) struct Injected {
    pub summary: FaultRuns,
    /// One for each way of mishandling a fault.
    pub exhibits: Vec<Exhibit>,
    pub warnings: Vec<String>,
    /// Whether a limit stopped the runs, or not one of them could be judged.
    pub is_cut_short: bool,
}

/// What became of one run.
enum Run {
    /// The fault did not strike, or the run never ended.
    Unjudged(&'static str),
    Passed,
    Failed(Box<Exhibit>),
}

pub(super) fn inject(
    sandboxes: &Sandboxes,
    examiner: &Examiner,
    program: &Program,
    clean: &Recording,
) -> Result<Injected, NoVerdict> {
    let judge = examiner.judge;
    let record = |fault: Option<Fault>| {
        sandboxes.with(&judge.before, |sandbox| {
            sandbox.record(&program.clone().into(), fault.into())
        })
    };
    let again = record(None)?;
    let (end, promise) = (again.trace.end()?, Promise::at(&again.trace, usize::MAX));
    let objection = judge
        .judge(judge.digest(&end), &promise, &end)?
        .map(|failure| failure.symptom);
    if let Some(why) =
        objection.or((!promise.exited).then(|| format!("it {}", again.output().exit)))
    {
        return Err(NoVerdict::Unjudgeable(format!(
            "--faults needs a program that gives the same result each time, but after a second run {why}; \
             leave out what varies with --read and --ignore, or use --assert"
        )));
    }

    let mut plan = Vec::new();
    for lasting in [false, true] {
        for (call, fallible) in clean.calls.iter().enumerate() {
            plan.extend(fallible.faults.iter().map(|&kind| Fault {
                kind,
                call,
                lasting,
            }));
        }
    }
    let planned = plan.len();
    let runs_max = examiner.options.budget.min(examiner.options.states_max);
    if planned > runs_max {
        plan.shuffle(&mut ChaCha8Rng::seed_from_u64(examiner.options.seed));
        plan.truncate(runs_max);
        plan.sort_by_key(|fault| (fault.lasting, fault.call, fault.kind));
    }
    let story = Story::new(&clean.trace);
    let run = |fault: &Fault| match record(Some(*fault)) {
        Err(NoVerdict::TooLarge(_)) if fault.lasting => {
            Ok(Run::Unjudged("went on retrying past the limits"))
        }
        Ok(recording) if !recording.injected => Ok(Run::Unjudged(
            "took another path, so the fault did not strike",
        )),
        recording => judge_run(
            examiner,
            *fault,
            story.operation(clean.calls[fault.call].point),
            &recording?,
        ),
    };
    let runs = examiner.in_parallel("injecting faults", &plan, run, |_| false)?;

    let mut summary = FaultRuns {
        calls: clean.calls.len(),
        runs: 0,
        exhaustive: false,
        failing: 0,
    };
    let (mut exhibits, mut unjudged) = (Vec::<Exhibit>::new(), BTreeMap::<_, usize>::new());
    let mut failed = BTreeSet::new();
    for (fault, run) in plan.iter().zip(runs) {
        summary.runs += usize::from(!matches!(run, Run::Unjudged(_)));
        match run {
            Run::Unjudged(why) => *unjudged.entry(why).or_default() += 1,
            Run::Passed => {}
            Run::Failed(exhibit) => {
                summary.failing += 1;
                // Making a fault last tells nothing new where once was enough.
                if !failed.insert((fault.call, fault.kind)) {
                    continue;
                }
                match exhibits.iter_mut().find(|known| known.fix == exhibit.fix) {
                    Some(known) if known.failure.kind > exhibit.failure.kind => *known = *exhibit,
                    Some(_) => {}
                    None => exhibits.push(*exhibit),
                }
            }
        }
    }
    summary.exhaustive = summary.runs == planned;
    let warnings = unjudged.into_iter().map(|(why, count)| {
        format!("in {count} of the runs with a fault, the program {why}; they were not judged")
    });
    let is_cut_short =
        plan.len() < planned.min(examiner.options.budget) || (summary.runs == 0 && planned > 0);
    Ok(Injected {
        summary,
        exhibits,
        warnings: warnings.collect(),
        is_cut_short,
    })
}

/// A state that a run left, and that fails.
struct Damage {
    failure: Failure,
    files: Image,
    fates: Vec<(usize, Fate)>,
    fs: ModelSet,
}

/// `call` is the faulted call in words.
fn judge_run(
    examiner: &Examiner,
    fault: Fault,
    call: &str,
    recording: &Recording,
) -> Result<Run, NoVerdict> {
    let (judge, trace) = (examiner.judge, &recording.trace);
    let (files, promise) = (trace.end()?, Promise::at(trace, usize::MAX));
    let damage = match judge.judge(judge.digest(&files), &promise, &files)? {
        Some(failure) => Some(Damage {
            failure,
            files,
            fates: Vec::new(),
            fs: examiner.options.models,
        }),
        None if fault.kind == FaultKind::FailedSync => dropped_pages(examiner, trace, &promise)?,
        None => None,
    };
    let Some(Damage {
        failure,
        files,
        fates,
        fs,
    }) = damage
    else {
        return Ok(Run::Passed);
    };

    let cause = format!(
        "{}{} at `{call}`",
        fault.kind,
        if fault.lasting { ", lasting," } else { "" }
    );
    let result = if failure.kind == Harm::Undone {
        "the update is lost"
    } else {
        "the data is damaged"
    };
    let summary = match recording.output().exit {
        Exit::Code(0) => format!("{cause} goes unreported: the program exits 0, and {result}"),
        exit => format!("after {cause} the program {exit}, but {result}"),
    };
    let fix = match fault.kind {
        _ if !promise.exited => {
            "keep the old data until the new is whole: write a temporary file, and rename it only if every \
             write and sync succeeded"
        }
        FaultKind::FailedSync => {
            "treat a failed fsync as final: a retry succeeds without writing the lost pages, so write them \
             again or exit with an error"
        }
        FaultKind::ShortWrite => {
            "check the count that each write returns, and write the rest or fail"
        }
        _ => {
            "check the result of every call; on an error, stop before any rename or unlink, and exit with an error"
        }
    };
    let note = match fault.kind {
        FaultKind::FailedSync => "its pages are dropped".into(),
        FaultKind::ShortWrite => "takes only part of its bytes".into(),
        kind => format!("goes ahead after the {kind}"),
    };
    let notes = [(recording.calls[fault.call].point, note)];
    let steps = Story::new(trace).steps(
        &Account {
            point: trace.ops.len(),
            fates,
        },
        &notes,
    );
    let (fix, fault) = (vec![fix.into()], Some(fault));
    let exhibit = Exhibit {
        failure,
        crashed: files,
        promise,
        fs,
        narrow_on_ext4: false,
        summary,
        fix,
        fault,
        steps,
    };
    Ok(Run::Failed(Box::new(exhibit)))
}

/// Lets everything else reach the disk, so that only what a failed sync dropped can be missing.
fn dropped_pages(
    examiner: &Examiner,
    trace: &Trace,
    promise: &Promise,
) -> Result<Option<Damage>, NoVerdict> {
    let mut trace = trace.clone();
    trace.insert(trace.ops.len(), OpKind::SyncAll);
    // The cache forgets those pages with or without a power cut, so asking only about kills is no way out.
    let only_kill = examiner.options.models == Model::Kill.into();
    let options = Options {
        models: if only_kill {
            Model::Ext4.into()
        } else {
            examiner.options.models
        },
        points: usize::MAX..=usize::MAX,
        tears: Tears::None,
        budget: DROPPED_STATES_SAMPLED,
        ..examiner.options.clone()
    };
    let mut damage: Option<Damage> = None;
    for state in all_states(&trace, &options)?.0 {
        let files = state.image();
        if let Some(failure) = examiner.judge.judge(state.data_digest(), promise, &files)? {
            let first = Damage {
                failure,
                files,
                fates: state.fates(),
                fs: ModelSet::EMPTY,
            };
            damage.get_or_insert(first).fs |= state.models();
        }
    }
    Ok(damage)
}
