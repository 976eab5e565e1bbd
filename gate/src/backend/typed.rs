//! The shipped program under the recorder, on real files, as a user types it.

use std::fs;
use std::time::Duration;

use crash_replay::{Exit, Faults, Image, Mark, Op, OpKind, Program, Recording, Trace};

use super::drive::{Failure, ProcessRun, Script};
use crate::bugs::{DROP_FLAGS, EXIT_0};
use crate::child::private_home;
use crate::command::{Command, Effect};
use crate::context::Context;
use crate::keys::data_digest;
use crate::layout::Layout;
use crate::mount::Mount;
use crate::panics::{CallFailure, catching};
use crate::report::Property;
use crate::violation::Stop;

/// Far above any real run, so that only a hang reaches it on a loaded machine.
const TIMEOUT: Duration = Duration::from_secs(300);
/// What a Rust program exits with when it panics.
const PANIC: Exit = Exit::Code(101);

/// Runs a command that stands for the operation with this `number`, with the script's fault. Then other
/// commands read the store.
pub(crate) fn record<L: Layout>(
    layout: &L,
    (number, command): (usize, &Command),
    files: &Image,
    script: &Script,
    context: &Context,
) -> Result<(ProcessRun, Result<L::View, CallFailure>), Stop> {
    let mount = Mount::scratch(files).map_err(Stop::unable)?;
    let faults = match &script.fault {
        Some(fault) => Faults::InjectUntilOutput(fault.numbered),
        None if script.lists_calls => Faults::List,
        None => Faults::Off,
    };
    let recording = run(command, &mount, faults, context)?;
    let exits_0_anyway = context.has_bug(EXIT_0) && recording.injected;
    let failure = failure_of(&recording).filter(|_| !exits_0_anyway);

    let mut trace = Trace::new(files.clone()).followed_by(recording.trace)?;
    let time = trace.ops.last().map(|op| op.time).unwrap_or_default();
    trace.ops.retain(|op| !matches!(op.kind, OpKind::Mark(_)));
    let mut failures = Vec::new();
    if command.effect == Effect::Operation {
        let mark = |mark| Op::new(time, OpKind::Mark(mark));
        trace.ops.insert(0, mark(Mark::Began(number)));
        match failure {
            None => trace.ops.push(mark(Mark::Acknowledged(number))),
            Some(cause) => failures.push(Failure { number, cause }),
        }
    } else {
        judge_inert::<L>(command, &trace, failure, recording.injected)?;
    }

    let mut unable = None;
    let mut read = |arguments: &str| {
        let command = Command::new(arguments, &Default::default());
        match run(&command, &mount, Faults::Off, context) {
            Ok(recording) => match failure_of(&recording) {
                None => Ok(String::from_utf8(recording.output().stdout.clone())?),
                Some(failure) => Err(failure.message().into()),
            },
            Err(stop) => Err(unable.insert(stop).to_string().into()),
        }
    };
    let view = catching(|| layout.observe_by_commands(&mut read));
    unable.map_or(Ok(()), Err)?;
    let after_the_read = mount.image().map_err(Stop::unable)?;
    if data_digest::<L>(&after_the_read) != data_digest::<L>(&trace.end()?) {
        return Err(Property::Readable.broken("reading changes the files"));
    }

    let run = ProcessRun {
        trace,
        failures,
        calls: recording.calls,
        steps: Vec::new(),
        has_struck: recording.injected,
        notes: recording.notes,
        now_ms: script.now_ms,
    };
    Ok((run, view))
}

fn run(
    command: &Command,
    mount: &Mount,
    faults: Faults,
    context: &Context,
) -> Result<Recording, Stop> {
    let home = private_home().map_err(Stop::unable)?;
    let is_dropped = |word: &&String| context.has_bug(DROP_FLAGS) && word.starts_with("--");
    let mut program = Program::new(&context.launcher()?.program)
        .args(command.arguments.iter().filter(|word| !is_dropped(word)))
        .stdin(command.stdin.to_vec())
        .env("HOME", home.path())
        .timeout(TIMEOUT);
    for (position, (flag, text)) in command.inputs.iter().enumerate() {
        let file = home.path().join(position.to_string());
        fs::write(&file, text).map_err(Stop::unable)?;
        program = program.args([flag]).args([file]);
    }
    let recorded = crash_replay::record(mount.top(), &program, faults);
    context.go_on()?;
    recorded.map_err(Stop::unable)
}

fn failure_of(recording: &Recording) -> Option<CallFailure> {
    let output = recording.output();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let said = format!("it {}: {}", output.exit, stderr.trim());
    match output.exit {
        Exit::Code(0) => None,
        Exit::Code(_) if output.exit != PANIC => Some(CallFailure::Error(said)),
        _ => Some(CallFailure::Panic(said)),
    }
}

/// Asserts that a dry run or a refused command ends as it should, and leaves the data as it was.
fn judge_inert<L: Layout>(
    command: &Command,
    trace: &Trace,
    failure: Option<CallFailure>,
    has_met_a_fault: bool,
) -> Result<(), Stop> {
    let may_fail = has_met_a_fault || command.effect == Effect::Refusal;
    let end = trace.end()?;
    match failure {
        Some(failure) if failure.is_panic() || !may_fail => {
            Err(failure.breaks(Property::Sound, command))
        }
        _ if data_digest::<L>(&end) != data_digest::<L>(&trace.start) => {
            let stop = Property::Kept.broken(format!("{command} changes the data"));
            Err(stop.in_state(Some(end)))
        }
        None if command.effect == Effect::Refusal => {
            Err(Property::Sound.broken(format!("{command} is not refused")))
        }
        _ => Ok(()),
    }
}
