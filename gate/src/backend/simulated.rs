//! The backend for a store that does all its I/O through a `Vfs`: everything happens in memory.

use std::sync::{Arc, Mutex};

use crash_replay::{SimDisk, Trace};
use crashgate_vfs::{Layer, OnStep, Step};

use super::drive::{Event, Mishap, ProcessRun, Script, drive};
use crate::case::Case;
use crate::context::Context;
use crate::layout::Layout;
use crate::mount::Mount;
use crate::sim::Machine;
use crate::violation::Stop;

pub(super) fn record<L: Layout>(
    case: &Case<L>,
    earlier: Trace,
    script: &Script,
    context: &Context,
) -> Result<ProcessRun, Stop> {
    let mut disk = SimDisk::resume(earlier).map_err(Stop::unable)?;
    disk.set_faults(script.faults());
    let machine = Machine::new(disk);

    let steps = Arc::new(Mutex::new(Vec::new()));
    let vfs = step_watcher(steps.clone(), script.mishap).over(machine.new_process());
    let env = context.env_through(vfs, &Mount::on(machine.clone()));

    let mut failures = Vec::new();
    drive(case, &env, &script.numbers, script.retry, |event| {
        let mut disk = machine.disk();
        disk.repair();
        match event {
            Event::Mark(mark) => disk.mark(mark),
            Event::Failure(failure) => failures.push(failure),
        }
    });

    let mut disk = machine.disk();
    let steps = std::mem::take(&mut *steps.lock().unwrap());
    Ok(ProcessRun {
        trace: disk.take_trace().expect("a resumed disk records"),
        failures,
        calls: disk.calls(),
        steps,
        has_struck: disk.has_struck(),
    })
}

/// Lists each named step in `steps`, and arms the failpoint of the one that is to fail.
fn step_watcher(steps: Arc<Mutex<Vec<Step>>>, mishap: Option<Mishap>) -> impl Layer {
    OnStep(move |step: Step| {
        let mut steps = steps.lock().unwrap();
        let is_due = matches!(mishap, Some(Mishap::FailedStep(due)) if due == steps.len());
        steps.push(step);
        // The point stays set for the whole process, but only a store that is armed consults it.
        is_due && fail::cfg(step.to_string(), "return").is_ok()
    })
}
