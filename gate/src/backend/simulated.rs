//! The backend for a store that does all its I/O through a `Vfs`: everything happens in memory.

use std::sync::{Arc, Mutex};

use crash_replay::{Faults, Image, SimDisk};
use crashgate_vfs::{Layer, OnStep, Step};

use super::drive::{Event, Failure, ProcessRun, Script, drive};
use crate::case::Case;
use crate::context::Context;
use crate::env::Env;
use crate::layout::Layout;
use crate::mount::Mount;
use crate::panics::{CallFailure, catching};
use crate::sim::Machine;

/// A process with one handle. It can make several runs, each on the files that it is given, as if other processes
/// had changed them in between.
pub(crate) struct SimulatedProcess<'a, L: Layout> {
    case: &'a Case<L>,
    machine: Arc<Machine>,
    env: Env,
    /// `None` while it is closed.
    store: Option<L::Store>,
    steps: Arc<Mutex<Vec<Step>>>,
    failures: Vec<Failure>,
}

impl<'a, L: Layout> SimulatedProcess<'a, L> {
    /// The failpoint of its `failed_step` is to return an error.
    pub(crate) fn start(case: &'a Case<L>, failed_step: Option<usize>, context: &Context) -> Self {
        let machine = Machine::new(SimDisk::unrecorded(Image::default()));
        let steps = Arc::<Mutex<Vec<Step>>>::default();
        let vfs = step_watcher(steps.clone(), failed_step).over(machine.new_process());
        SimulatedProcess {
            case,
            env: context.env_through(vfs, &Mount::on(machine.clone())),
            machine,
            store: None,
            steps,
            failures: Vec::new(),
        }
    }

    /// Begins a run on `files`, and makes the script's operations.
    pub(crate) fn begin(&mut self, files: &Image, script: &Script) {
        let mut disk = SimDisk::new(files.clone());
        disk.set_clock(script.now_ms);
        match &script.fault {
            Some(fault) => disk.set_named_fault(fault.clone()),
            None if script.lists_calls => disk.set_faults(Faults::List),
            None => {}
        }
        self.machine.replace_disk(disk);

        let (case, env) = (self.case, &self.env);
        let store = self.store.get_or_insert_with(|| case.layout.open(env));
        drive(case, env, store, &script.numbers, script.retry, |event| {
            let mut disk = self.machine.disk();
            disk.repair();
            match event {
                Event::Mark(mark) => disk.mark(mark),
                Event::Failure(failure) => self.failures.push(failure),
            }
        });
    }

    /// Reads everything, within a run or after it.
    pub(crate) fn observe(&mut self) -> Result<L::View, CallFailure> {
        let layout = &self.case.layout;
        let store = self.store.get_or_insert_with(|| layout.open(&self.env));
        catching(|| layout.observe(store))
    }

    pub(crate) fn close(&mut self) {
        self.store = None;
    }

    /// Ends the run. Nothing that follows is recorded, or meets its fault.
    pub(crate) fn finish(&mut self, script: &Script) -> ProcessRun {
        let mut disk = self.machine.disk();
        let run = ProcessRun {
            trace: disk.take_trace().expect("a run has begun"),
            failures: std::mem::take(&mut self.failures),
            calls: if script.lists_calls {
                disk.calls()
            } else {
                Vec::new()
            },
            steps: std::mem::take(&mut *self.steps.lock().unwrap()),
            has_struck: disk.has_struck(),
            notes: Vec::new(),
            now_ms: disk.now_ms(),
        };
        disk.set_faults(Faults::Off);
        run
    }
}

/// Lists each named step in `steps`, and arms the failpoint of the one that is to fail.
fn step_watcher(steps: Arc<Mutex<Vec<Step>>>, failed_step: Option<usize>) -> impl Layer {
    OnStep(move |step: Step| {
        let mut steps = steps.lock().unwrap();
        let is_due = failed_step == Some(steps.len());
        steps.push(step);
        // The point stays set for the whole process, but only a store that is armed consults it.
        is_due && fail::cfg(step.to_string(), "return").is_ok()
    })
}
