//! The shipped program under the recorder, on real files, as a user types it.

use std::fs;
use std::time::Duration;

use crash_replay::{Exit, Faults, Image, Mark, Op, OpKind, Program, Recording, Trace};
use crashgate_vfs::{RealVfs, Sharing, Vfs};

use super::drive::{Failure, ProcessRun, Script};
use crate::bugs::{DROP_FLAGS, EXIT_0};
use crate::case::Case;
use crate::child::private_home;
use crate::command::{Command, Effect, Obstacle};
use crate::context::Context;
use crate::keys::data_digest;
use crate::layout::Layout;
use crate::mount::{Mount, STORE};
use crate::panics::{CallFailure, catching};
use crate::report::Property;
use crate::violation::Stop;

/// Far above any real run, so that only a hang reaches it on a loaded machine.
const TIMEOUT: Duration = Duration::from_secs(300);
/// What a Rust program exits with when it panics.
const PANIC: Exit = Exit::Code(101);

/// What other commands read after a command, if they were asked.
type Reading<L> = Option<Result<<L as Layout>::View, CallFailure>>;

/// Runs a command that stands for the operation with this `number`, with the script's fault.
pub(crate) fn record<L: Layout>(
    case: &Case<L>,
    (number, command): (usize, &Command),
    files: &Image,
    script: &Script,
    context: &Context,
) -> Result<(ProcessRun, Reading<L>), Stop> {
    let layout = &case.layout;
    let mount = Mount::scratch(files).map_err(Stop::unable)?;
    let faults = match &script.fault {
        Some(fault) => Faults::InjectUntilOutput(fault.numbered),
        None if script.lists_calls => Faults::List,
        None => Faults::Off,
    };
    let recording = run(command, &mount, faults, context)?;
    let has_met_a_fault = recording.injected;
    let exits_0_anyway = context.has_bug(EXIT_0) && has_met_a_fault;
    let failure = failure_of(&recording).filter(|_| !exits_0_anyway);
    let is_hindered = has_met_a_fault || command.obstacle.is_some();
    if command.effect == Effect::Read && is_hindered && failure.is_none() {
        judge_output(command, &recording, &mount, context)?;
    }

    let mut trace = Trace::new(files.clone()).followed_by(recording.trace)?;
    let time = trace.ops.last().map(|op| op.time).unwrap_or_default();
    trace.ops.retain(|op| !matches!(op.kind, OpKind::Mark(_)));
    let mut failures = Vec::new();
    let is_an_operation = matches!(
        command.effect,
        Effect::Operation | Effect::OperationAndSettle
    );
    if is_an_operation {
        let mark = |mark| Op::new(time, OpKind::Mark(mark));
        trace.ops.insert(0, mark(Mark::Began(number)));
        match failure {
            None => {
                let settle =
                    (case.settle_number()).filter(|_| command.effect == Effect::OperationAndSettle);
                trace.ops.push(mark(Mark::Acknowledged(number)));
                trace.ops.extend(settle.map(Mark::Began).map(mark));
            }
            Some(cause) => failures.push(Failure { number, cause }),
        }
    } else {
        judge_inert(layout, command, &trace, failure, is_hindered)?;
    }

    // The library reads every state. Each command is a process, so these read only where something new was written.
    let view = (is_an_operation && !is_hindered)
        .then(|| read_by_commands(layout, &mount, &trace.end()?, context))
        .transpose()?;
    let run = ProcessRun {
        trace,
        failures,
        calls: recording.calls,
        steps: Vec::new(),
        has_struck: has_met_a_fault,
        notes: recording.notes,
        now_ms: script.now_ms,
    };
    Ok((run, view))
}

/// Reads a `mount` that holds these `files`.
fn read_by_commands<L: Layout>(
    layout: &L,
    mount: &Mount,
    files: &Image,
    context: &Context,
) -> Result<Result<L::View, CallFailure>, Stop> {
    let mut unable = None;
    let mut read =
        |arguments: &str| match run(&Command::reading(arguments), mount, Faults::Off, context) {
            Ok(recording) => match failure_of(&recording) {
                None => Ok(String::from_utf8(recording.output().stdout.clone())?),
                Some(failure) => Err(failure.message().into()),
            },
            Err(stop) => Err(unable.insert(stop).to_string().into()),
        };
    let view = catching(|| layout.observe_by_commands(&mut read));
    unable.map_or(Ok(()), Err)?;
    if !have_the_same_data(layout, [files, &mount.image().map_err(Stop::unable)?])? {
        return Err(Property::Readable.broken("reading changes the files"));
    }
    Ok(view)
}

/// A reader may move a database's log into its main file, so where the bytes differ the layout decides.
fn have_the_same_data<L: Layout>(layout: &L, [old, new]: [&Image; 2]) -> Result<bool, Stop> {
    if data_digest::<L>(old) == data_digest::<L>(new) {
        return Ok(true);
    }
    let fingerprint = |image| super::mount::<L>(image).map(|disk| layout.fingerprint(&disk));
    Ok(fingerprint(old)? == fingerprint(new)?)
}

fn run(
    command: &Command,
    mount: &Mount,
    faults: Faults,
    context: &Context,
) -> Result<Recording, Stop> {
    let home = private_home().map_err(Stop::unable)?;
    let binary = &context.launcher()?.program;
    let in_shell = |line: &str| Program::shell(line).args([binary]);
    let program = match command.obstacle {
        // A folder can be opened, and then fails every read.
        Some(Obstacle::UnreadableInput) => in_shell(r#"exec "$0" "$@" < /"#),
        Some(Obstacle::FullOutput) => in_shell(r#"exec "$0" "$@" > /dev/full"#),
        _ if command.is_inside => in_shell(&format!(r#"cd {STORE} && exec "$0" "$@""#)),
        Some(Obstacle::HeldLock(_)) | None => Program::new(binary),
    };
    let is_dropped = |word: &&String| context.has_bug(DROP_FLAGS) && word.starts_with("--");
    let mut program = program
        .args(command.arguments.iter().filter(|word| !is_dropped(word)))
        .stdin(command.stdin.to_vec())
        .env("HOME", home.path())
        .timeout(TIMEOUT);
    for (position, (flag, text)) in command.inputs.iter().enumerate() {
        let file = home.path().join(position.to_string());
        fs::write(&file, text).map_err(Stop::unable)?;
        program = program.args([flag]).args([file]);
    }
    let _held = match &command.obstacle {
        Some(Obstacle::HeldLock(folder)) => {
            let locked = RealVfs.lock(&mount.root().join(folder), Sharing::Exclusive, TIMEOUT);
            locked.map_err(Stop::unable)?
        }
        _ => None,
    };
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

/// Asserts that a read which was `hindered`, and exited 0 all the same, has printed all that it does otherwise.
fn judge_output(
    command: &Command,
    hindered: &Recording,
    mount: &Mount,
    context: &Context,
) -> Result<(), Stop> {
    let mut plain = command.clone();
    plain.obstacle = None;
    let unhindered = run(&plain, mount, Faults::Off, context)?;
    if hindered.output().stdout != unhindered.output().stdout {
        let message =
            format!("{command} exits 0 after an error, and has not printed all that is stored");
        return Err(Property::Readable.broken(message));
    }
    Ok(())
}

/// Asserts that a read, a dry run or a refused command ends as it should, and leaves the data as it was.
fn judge_inert<L: Layout>(
    layout: &L,
    command: &Command,
    trace: &Trace,
    failure: Option<CallFailure>,
    is_hindered: bool,
) -> Result<(), Stop> {
    let may_fail = is_hindered || command.effect == Effect::Refusal;
    let end = trace.end()?;
    match failure {
        Some(failure) if failure.is_panic() || !may_fail => {
            Err(failure.breaks(Property::Sound, command))
        }
        _ if !have_the_same_data(layout, [&trace.start, &end])? => {
            let stop = Property::Kept.broken(format!("{command} changes the data"));
            Err(stop.in_state(Some(end)))
        }
        None if command.effect == Effect::Refusal => {
            Err(Property::Sound.broken(format!("{command} is not refused")))
        }
        _ => Ok(()),
    }
}
