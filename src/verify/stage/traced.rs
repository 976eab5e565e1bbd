//! The stage for a store that does its own I/O: a child process under the recorder, on real files.

use std::time::Duration;

use crash_replay::{FallibleCall, Image, Mark, Op, OpKind, Program, Trace};
use serde::de::DeserializeOwned;

use super::{Errand, Fault, FaultKind, Mount, Recording, Stage};
use crate::verify::case::Case;
use crate::verify::child::Work;
use crate::verify::context::Context;
use crate::verify::subject::Subject;
use crate::verify::violation::Stop;
use crashgate_vfs::Call;

/// Far above any real run, so that only a hang reaches it on a loaded machine.
const TIMEOUT: Duration = Duration::from_secs(300);
/// Room for a state, the log that a run adds to it, and the same in other threads.
const MOUNT_ROOM_FACTOR: u64 = 8;
const MOUNT_ROOM_BYTES_MIN: u64 = 32 << 20;

pub(crate) struct Traced;

impl Stage for Traced {
    const IN_PROCESS: bool = false;

    fn mount(image: Image) -> Result<Mount, Stop> {
        let bytes: u64 = image
            .files()
            .iter()
            .map(|(_, content)| content.len() as u64)
            .sum();
        let parent = crash_replay::scratch_dir(MOUNT_ROOM_BYTES_MIN + MOUNT_ROOM_FACTOR * bytes);
        Mount::folder(&image, &parent).map_err(Stop::unable)
    }

    fn record<S: Subject>(
        case: &Case<S>,
        earlier: Trace,
        numbers: &[usize],
        fault: Option<Fault>,
        context: &Context,
    ) -> Result<Recording, Stop> {
        let first = run_child(case, earlier, numbers, fault, context)?;
        let Some(failure) = first
            .failures
            .first()
            .filter(|_| fault.is_some_and(|fault| fault.lasting))
        else {
            return Ok(first);
        };
        // The recorder's lasting faults end only with the process, so another one makes the retry.
        let remaining = numbers
            .iter()
            .copied()
            .skip_while(|&number| number != failure.number);
        let retry = run_child(
            case,
            first.trace,
            &case.after_restart(remaining),
            None,
            context,
        )?;
        Ok(Recording {
            failures: [first.failures, retry.failures].concat(),
            ..retry
        })
    }
}

fn run_child<S: Subject>(
    case: &Case<S>,
    earlier: Trace,
    numbers: &[usize],
    fault: Option<Fault>,
    context: &Context,
) -> Result<Recording, Stop> {
    let mount = Traced::mount(earlier.end().map_err(Stop::unable)?)?;
    let mut errand = Errand::new(case, &mount, numbers, context);
    errand.retry = fault.is_some_and(|fault| !fault.lasting);
    let (command, home) = Work::Errand(errand).command::<S>(context)?;
    let program = Program::new(command.get_program())
        .args(command.get_args())
        .env("HOME", home.path());

    let recorded = crash_replay::record(
        mount.top(),
        &program.timeout(TIMEOUT),
        fault.map(for_recorder).transpose()?,
    );
    context.go_on()?;
    let crash_replay::Recording {
        trace,
        run,
        calls,
        injected,
        ..
    } = recorded.map_err(Stop::unable)?;
    let output = run.last_output();
    let said = || {
        format!(
            "a child process {}: {}",
            output.exit,
            String::from_utf8_lossy(&output.stderr).trim()
        )
    };
    let failures = parse_lines(&output.stderr).map_err(|_| Stop::unable(said()))?;
    if !output.exit.success() && failures.is_empty() {
        return Err(Stop::unable(said()));
    }
    if let Some(fault) = fault.filter(|_| !injected) {
        return Err(Stop::unable(format!(
            "{fault} did not strike, since the run took another course"
        )));
    }
    let trace = earlier
        .followed_by(with_our_marks(trace)?)
        .map_err(Stop::unable)?;
    Ok(Recording {
        trace,
        failures,
        calls: calls.iter().map(call_of).collect(),
        steps: Vec::new(),
    })
}

/// Turns what the child printed back into the marks that it stands for.
fn with_our_marks(trace: Trace) -> Result<Trace, Stop> {
    let mut ops = Vec::new();
    for op in trace.ops {
        match &op.kind {
            OpKind::Mark(Mark::Output(text)) => {
                let marks = parse_lines(text).map_err(Stop::unable)?;
                ops.extend(marks.into_iter().map(|mark| Op {
                    time: op.time,
                    kind: OpKind::Mark(mark),
                }));
            }
            OpKind::Mark(_) => {}
            _ => ops.push(op),
        }
    }
    Ok(Trace { ops, ..trace })
}

fn parse_lines<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<Vec<T>> {
    serde_json::Deserializer::from_slice(bytes)
        .into_iter()
        .collect()
}

fn for_recorder(Fault { kind, at, lasting }: Fault) -> Result<crash_replay::Fault, Stop> {
    let kind = match kind {
        FaultKind::DiskFull => crash_replay::FaultKind::NoSpace,
        FaultKind::IoError => crash_replay::FaultKind::Io,
        FaultKind::ShortWrite => crash_replay::FaultKind::ShortWrite,
        FaultKind::FailedSync => crash_replay::FaultKind::FailedSync,
        FaultKind::Failpoint => return Err(Stop::unable("a recorded process has no named steps")),
    };
    Ok(crash_replay::Fault {
        kind,
        call: at,
        lasting,
    })
}

/// A kind of call that can fail in the same ways.
fn call_of(call: &FallibleCall) -> Call {
    let can = |fault| call.faults.contains(&fault);
    match () {
        () if can(crash_replay::FaultKind::FailedSync) => Call::Sync,
        () if can(crash_replay::FaultKind::ShortWrite) => Call::Write,
        () if can(crash_replay::FaultKind::NoSpace) => Call::Create,
        () => Call::Remove,
    }
}
