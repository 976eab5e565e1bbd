//! One check from start to end.

use std::path::{Path, PathBuf};

use super::diagnose::{Cause, diagnose};
use super::examiner::Examiner;
use super::judge::{Judge, Promise};
use super::outcome::{Failure, Finding, Harm, Outcome, Step, Verdict};
use super::reading::{failure, printable};
use super::story::{Story, file_view, listed};
use super::{Case, Check, Progress, START_BYTES_MAX, Trial, faults};
use crate::image::real::failed;
use crate::sandbox::Sandboxes;
use crate::{
    Coverage, Exit, Fault, Image, Mark, Model, ModelSet, NoVerdict, OpKind, Options, Program,
    Recording, SideFiles, SideMode, Trace,
};

/// A failing state with its explanation, from a crash or from a fault.
pub(super) struct Exhibit {
    pub failure: Failure,
    pub crashed: Image,
    pub promise: Promise,
    pub fs: ModelSet,
    pub narrow_on_ext4: bool,
    pub summary: String,
    pub fix: Vec<String>,
    pub fault: Option<Fault>,
    pub steps: Vec<Step>,
}

pub(super) fn run(check: &Check) -> Result<Outcome, NoVerdict> {
    check.oracles.validate()?;
    if check.models.is_empty() {
        return Err(NoVerdict::Unjudgeable(
            "no file system model is selected".into(),
        ));
    }
    let original = check
        .dir
        .as_deref()
        .map(|dir| dir.canonicalize().map_err(failed("read", dir)))
        .transpose()?;
    let copy = original
        .as_deref()
        .map(load_start)
        .transpose()?
        .unwrap_or_default();
    let sandboxes = Sandboxes::new(
        crate::sandbox::Settings {
            original: original.clone(),
            count: check.jobs,
            namespaces: check.namespace,
            cancel: check.cancel.clone(),
            allow_write: check.allow_write.clone(),
            ..Default::default()
        },
        &copy,
    )?;
    let result = run_in(check, &sandboxes, original, copy);
    match (result, sandboxes.refused_writes()) {
        (Ok(mut outcome), Some(refused)) => {
            outcome.warnings.push(refused);
            Ok(outcome)
        }
        (Err(cause), Some(refused)) => Err(NoVerdict::Unjudgeable(format!(
            "{cause}\n  note: {refused}"
        ))),
        (result, None) => result,
    }
}

fn run_in(
    check: &Check,
    sandboxes: &Sandboxes,
    original: Option<PathBuf>,
    copy: Image,
) -> Result<Outcome, NoVerdict> {
    let start = set_up(check, sandboxes, copy)?;

    (check.progress)(Progress {
        stage: "recording",
        done: 0,
        total: 1,
    });
    let program = check
        .oracles
        .prepare(locate(check, &start), &check.cancel)
        .under_test();
    let recording = sandboxes.with(&start, |sandbox| {
        sandbox.record(
            &program.clone().into(),
            if check.faults {
                crate::Faults::List
            } else {
                crate::Faults::Off
            },
        )
    })?;
    let mut warnings =
        accept(&recording).map_err(|refusal| with_path_hint(refusal, check, &start))?;
    // Only `--assert` looks at what was printed, and each print multiplies the states.
    let trace = if check.oracles.assert.is_some() {
        recording.trace.clone()
    } else {
        without_output(&recording.trace)
    };
    let judge = Judge::new(
        &check.oracles,
        &sandboxes,
        &check.cancel,
        [start, trace.end()?],
    )?;
    judge.confirm_assert(&Promise::at(&trace, usize::MAX))?;
    warnings.extend(judge.warnings());

    let ignored = judge.ignored.clone();
    let options = Options {
        models: check.models,
        seed: check.seed,
        budget: check.sample,
        states_max: check.max_states,
        side_files: Some(SideFiles::new(SideMode::OneVariant, move |path| {
            ignored.contains(path)
        })),
        ..Options::default()
    };
    let examiner = Examiner {
        judge: &judge,
        options,
        jobs: sandboxes.count,
        cancel: &check.cancel,
        progress: &check.progress,
    };
    let survey = examiner.survey(&trace, "judging crash states")?;
    if judge.has_given_up() {
        warnings.push("commands kept hanging, so the search was cut short".into());
    }

    let harms: &[Harm] = if check.allow_undone {
        &[Harm::Corrupt]
    } else {
        &[Harm::Corrupt, Harm::Undone]
    };
    let (mut exhibits, mut proof) = (Vec::new(), None);
    if survey
        .failing
        .iter()
        .any(|failing| harms.contains(&failing.failure.kind))
    {
        judge.confirm_repeatable()?;
        let story = Story::new(&trace);
        let causes;
        (causes, proof) = diagnose(&examiner, &story, &survey, harms)?;
        exhibits.extend(causes.into_iter().map(|cause| exhibit(&story, cause)));
    }
    let (mut fault_runs, mut faults_cut_short) = (None, false);
    if check.faults {
        let injected = faults::inject(&sandboxes, &examiner, &program, &recording)?;
        (fault_runs, faults_cut_short) = (Some(injected.summary), injected.is_cut_short);
        exhibits.extend(injected.exhibits);
        warnings.extend(injected.warnings);
    }
    if !exhibits.is_empty() {
        judge.confirm_repeatable()?;
    }
    let compares_bytes = check.oracles.read.is_none() && check.oracles.assert.is_none();
    if compares_bytes
        && exhibits
            .iter()
            .any(|exhibit| exhibit.failure.kind == Harm::Corrupt)
    {
        warnings.push(
            "bytes were compared, since there is no --read; give one if the program can repair such files"
                .into(),
        );
    }
    let mapped = recording
        .mapped
        .iter()
        .filter(|path| !judge.ignored.contains(path));
    if mapped.clone().next().is_some() {
        let names = listed(mapped.map(|path| super::reading::shown_path(path)));
        warnings.push(format!(
            "stores into the mapping of {names} are seen only at the next call, and taken to be in file order"
        ));
    }

    let findings = exhibits
        .into_iter()
        .map(|exhibit| confirm(check, &judge, original.as_deref(), exhibit));
    let findings = findings.collect::<Result<Vec<_>, _>>()?;
    let verdict = match survey.coverage() {
        _ if !findings.is_empty() => Verdict::Fail,
        Coverage::CutShort => Verdict::Incomplete,
        _ if faults_cut_short || !recording.doubts.is_empty() => Verdict::Incomplete,
        _ => Verdict::Pass,
    };
    Ok(Outcome {
        verdict,
        operations: trace
            .ops
            .iter()
            .filter(|op| !matches!(op.kind, OpKind::Mark(_)))
            .count(),
        states: survey.passing.len() + survey.failing.len(),
        coverage: survey.coverage(),
        models: survey.models,
        findings,
        proof,
        faults: fault_runs,
        warnings,
    })
}

/// Reads the user's directory, having first made sure that it fits.
fn load_start(dir: &Path) -> Result<Image, NoVerdict> {
    let (mut bytes, mut unread) = (0, vec![dir.to_owned()]);
    while let Some(below) = unread.pop() {
        for entry in below.read_dir().map_err(failed("list", &below))? {
            let (path, metadata) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?)))?;
            bytes += metadata.len();
            unread.extend(metadata.is_dir().then_some(path));
            if bytes > START_BYTES_MAX {
                let excess = format!(
                    "{} holds more than the limit of {} GiB",
                    dir.display(),
                    START_BYTES_MAX >> 30
                );
                return Err(NoVerdict::TooLarge(excess));
            }
        }
    }
    Ok(Image::load(dir)?)
}

fn set_up(check: &Check, sandboxes: &Sandboxes, copy: Image) -> Result<Image, NoVerdict> {
    let Some(setup) = &check.setup else {
        return Ok(copy);
    };
    sandboxes.with(&copy, |sandbox| {
        let output = sandbox
            .run(
                &check
                    .oracles
                    .prepare(Program::shell(setup), &check.cancel)
                    .into(),
            )?
            .outputs
            .remove(0);
        if !output.exit.success() {
            return Err(NoVerdict::Unjudgeable(format!(
                "--setup {}",
                failure(output.exit, &output.stdout, &output.stderr)
            )));
        }
        sandbox.load_start()
    })
}

/// The program runs in the data directory, but `./build/app` is usually meant from where the user stands.
fn locate(check: &Check, start: &Image) -> Program {
    let mut program = check.program.clone();
    let path = PathBuf::from(&program.arguments[0]);
    if let Some(whole) = only_in_root(check, start, &path).filter(|_| path.components().count() > 1)
    {
        program.arguments[0] = whole.into();
    }
    program
}

/// Arguments are not ours to rewrite, but one that names a file outside the copy is a likely cause.
fn with_path_hint(refusal: NoVerdict, check: &Check, start: &Image) -> NoVerdict {
    match check.program.arguments[1..]
        .iter()
        .find_map(|word| only_in_root(check, start, word.as_ref()))
    {
        Some(path) => NoVerdict::Unjudgeable(format!(
            "{refusal}\n  note: the program runs in the data directory; to name {}, give that whole path",
            path.display()
        )),
        None => refusal,
    }
}

/// The whole path of a file that the project has and the data directory lacks.
fn only_in_root(check: &Check, start: &Image, path: &Path) -> Option<PathBuf> {
    let whole = std::path::absolute(check.root.clone().unwrap_or_default().join(path)).ok()?;
    (path.is_relative() && start.lookup(path).is_err() && whole.exists()).then_some(whole)
}

/// Refuses a recording with nothing to judge, and otherwise gives its warnings.
fn accept(recording: &Recording) -> Result<Vec<String>, NoVerdict> {
    let mut warnings = [&recording.notes[..], &recording.doubts].concat();
    if !recording.outside.is_empty() {
        let paths = listed(
            recording
                .outside
                .iter()
                .map(|path| printable(&path.to_string_lossy())),
        );
        warnings.push(format!(
            "the program also changed {paths}, outside the data directory; that is not checked"
        ));
    }
    let output = recording.output();
    let changes_a_file = |op: &crate::Op| !super::remedy::sync_targets(&op.kind).is_empty();
    let refusal = match output.exit {
        Exit::TimedOut => "the program did not finish in time; raise --timeout".into(),
        exit if !exit.success() => {
            format!("the program fails with no crash: it {}", failure(exit, &output.stdout, &output.stderr))
        }
        _ if !recording.trace.ops.iter().any(changes_a_file) => {
            "nothing was written in the data directory; name the one that the program uses with --dir".into()
        }
        _ => return Ok(warnings),
    };
    Err(NoVerdict::Unjudgeable(
        [vec![refusal], warnings].concat().join("\n  note: "),
    ))
}

fn without_output(trace: &Trace) -> Trace {
    let mut trace = trace.clone();
    trace
        .ops
        .retain(|op| !matches!(op.kind, OpKind::Mark(Mark::Output(_))));
    trace
}

fn exhibit(story: &Story, cause: Cause) -> Exhibit {
    let Cause {
        failing,
        account,
        fs,
        summary,
        notes,
        mut fix,
        may_be_a_step,
        ..
    } = cause;
    if failing.failure.kind == Harm::Undone {
        fix.push("or accept it with --allow undone".into());
    }
    if may_be_a_step {
        fix.push("or, if these are steps in between of a program that commits several times, judge them with --assert in place of --read".into());
    }
    Exhibit {
        crashed: failing.state.image(),
        promise: Promise::at(failing.state.trace(), failing.state.point()),
        narrow_on_ext4: fs.contains(Model::Ext4)
            && failing.failure.kind == Harm::Corrupt
            && failing.state.is_narrow_on_ext4(),
        failure: failing.failure,
        fs,
        summary,
        fix,
        fault: None,
        steps: story.steps(&account, &notes),
    }
}

/// Judges the example once more, so that a flaky oracle raises no alarm.
fn confirm(
    check: &Check,
    judge: &Judge,
    original: Option<&Path>,
    exhibit: Exhibit,
) -> Result<Finding, NoVerdict> {
    let Exhibit {
        failure,
        crashed,
        promise,
        fs,
        narrow_on_ext4,
        summary,
        fix,
        fault,
        steps,
    } = exhibit;
    if !judge.has_given_up() && judge.judge_afresh(&promise, &crashed)?.is_none() {
        return Err(NoVerdict::Unjudgeable(format!(
            "the oracle is not repeatable: a state that it rejected ({}) passed when judged again",
            failure.symptom
        )));
    }
    let dir = original.map(|dir| dir.to_string_lossy().into_owned());
    let trial = Trial {
        oracles: check.oracles.clone(),
        promise,
        dir,
        namespace: check.namespace,
    };
    let file = file_view(judge, &crashed);
    let case = Some(Case {
        before: judge.before.clone(),
        after: judge.after.clone(),
        crashed,
        trial,
    });
    Ok(Finding {
        kind: failure.kind,
        fs,
        narrow_on_ext4,
        summary,
        symptom: failure.symptom,
        fix,
        fault,
        steps,
        file,
        case,
    })
}
