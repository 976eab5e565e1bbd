//! The backend for a store that does its own I/O: a child process under the recorder, on real files.
//!
//! The child prints a reply when an operation begins and when it returns. The recorder puts output
//! into the trace in order with the file calls, so each reply becomes a mark at the right point.

use std::time::Duration;

use crash_replay::{Exit, Faults, Image, Mark, Op, OpKind, Trace};
use rustix::process::Signal;

use super::child_run::{ChildRun, Reply};
use super::drive::{Event, ProcessRun, Script};
use crate::case::Case;
use crate::child::{WorkKind, ended_early, replies};
use crate::context::Context;
use crate::layout::Layout;
use crate::mount::Mount;
use crate::violation::Stop;

/// Far above any real run, so that only a hang reaches it on a loaded machine.
const TIMEOUT: Duration = Duration::from_secs(300);
const SENT_SIGNALS: [Signal; 2] = [Signal::INT, Signal::TERM];

pub(crate) fn record<L: Layout>(
    case: &Case<L>,
    files: &Image,
    script: &Script,
    context: &Context,
) -> Result<ProcessRun, Stop> {
    let mount = Mount::scratch(files).map_err(Stop::unable)?;
    let mut child_run = ChildRun::new(case, &mount, &script.numbers);
    child_run.retry = script.retry;
    let child = context.child(WorkKind::Operations, &child_run)?;
    // Closing, and a retry, come on top of the script's own calls.
    let calls = script.numbers.len() as u32 + 3;
    let timeout = context.call_timeout.map_or(TIMEOUT, |each| each * calls);
    let program = child.program().timeout(timeout);

    // The recorder counts calls, so a fault goes by the number that its call had.
    let fault = script.fault.as_ref().map(|fault| fault.numbered);
    let faults = match fault {
        Some(fault) => Faults::InjectUntilOutput(fault),
        None if script.lists_calls => Faults::List,
        None => Faults::Off,
    };
    let recorded = crash_replay::record(mount.top(), &program, faults);
    context.go_on()?;
    let recording = recorded.map_err(Stop::unable)?;

    let output = recording.output();
    let heard: Vec<Reply> = replies(&output.stdout)?;
    let sends_a_signal = fault.is_some_and(|fault| fault.kind.is_signal());
    let died_of_it = sends_a_signal
        && recording.injected
        && SENT_SIGNALS
            .map(|signal| Exit::Signal(signal.as_raw()))
            .contains(&output.exit);
    if !died_of_it && !matches!(heard.last(), Some(Reply::Finished)) {
        let stop = ended_early(output.exit, &output.stderr, !heard.is_empty());
        return Err(stop.after(script.numbers.iter().map(|&number| case.op(number))));
    }
    let failures = heard.into_iter().filter_map(|reply| match reply {
        Reply::Event(Event::Failure(failure)) => Some(failure),
        _ => None,
    });
    let marked = with_replies_as_marks(recording.trace)?;
    Ok(ProcessRun {
        trace: Trace::new(files.clone()).followed_by(marked)?,
        failures: failures.collect(),
        calls: recording.calls,
        steps: Vec::new(),
        has_struck: recording.injected,
        notes: recording.notes,
        now_ms: script.now_ms,
    })
}

/// Replaces the recorder's marks, which are output and the exit, by those that the child announced.
fn with_replies_as_marks(mut trace: Trace) -> Result<Trace, Stop> {
    for op in std::mem::take(&mut trace.ops) {
        match &op.kind {
            OpKind::Mark(Mark::Output(text)) => {
                for mark in replies::<Reply>(text)?.iter().filter_map(Reply::mark) {
                    let kind = OpKind::Mark(mark.clone());
                    trace.ops.push(Op { kind, ..op.clone() });
                }
            }
            OpKind::Mark(_) => {}
            _ => trace.ops.push(op),
        }
    }
    Ok(trace)
}
