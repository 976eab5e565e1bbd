//! Where a subject runs: how a state is made live, and how a run becomes a trace.

mod drive;
mod fault;
mod mount;
mod sim_vfs;
mod traced;

use std::sync::{Arc, Mutex};

use crash_replay::{Image, Mark, SimDisk, Trace};

pub(crate) use self::drive::{Errand, Failure, drive};
pub(crate) use self::fault::{Fault, FaultKind};
pub(crate) use self::mount::{Mount, Site, in_store, store_files};
pub(crate) use self::sim_vfs::{DEAD_PID, FOREIGN_PID, HOST, Machine};
pub(crate) use self::traced::Traced;
use super::case::Case;
use super::context::Context;
use super::subject::Subject;
use super::violation::Stop;
use crate::store::disk::Step;
use crashgate_vfs::{Call, Layer, OnStep, Watch};

/// The store's folder, below the top of each image.
pub(crate) const STORE: &str = "store";

/// One process's run.
pub(crate) struct Recording {
    /// With a mark where each operation began, and where it was acknowledged.
    pub trace: Trace,
    pub failures: Vec<Failure>,
    /// Every call that a [`Fault`] can count to.
    pub calls: Vec<Call>,
    /// Every named step, in order.
    pub steps: Vec<Step>,
}

pub(crate) trait Stage {
    /// Whether the store does its I/O in our process, through `Disk`. Named steps and loom need that.
    const IN_PROCESS: bool;

    fn mount(image: Image) -> Result<Mount, Stop>;

    /// Runs the case's operations with these `numbers` in a new process, after `earlier`.
    fn record<S: Subject>(
        case: &Case<S>,
        earlier: Trace,
        numbers: &[usize],
        fault: Option<Fault>,
        context: &Context,
    ) -> Result<Recording, Stop>;
}

/// For a store that does all its I/O through `Disk`: everything happens in memory.
pub(crate) struct Simulated;

impl Stage for Simulated {
    const IN_PROCESS: bool = true;

    fn mount(image: Image) -> Result<Mount, Stop> {
        Ok(Mount::simulated(image))
    }

    fn record<S: Subject>(
        case: &Case<S>,
        earlier: Trace,
        numbers: &[usize],
        fault: Option<Fault>,
        context: &Context,
    ) -> Result<Recording, Stop> {
        let machine = Machine::new(SimDisk::resume(earlier).map_err(Stop::unable)?);
        let (calls, steps) = (
            Arc::new(Mutex::new(Vec::new())),
            Arc::new(Mutex::new(Vec::new())),
        );
        let (seen_calls, seen_steps) = (calls.clone(), steps.clone());
        let injector = fault.map(|fault| fault::Injector::new(fault, machine.clone()));
        let vfs = injector
            .iter()
            .fold(machine.new_process(), |vfs, injector| {
                injector.clone().over(vfs)
            });
        let vfs = Watch(move |call, _: &_| seen_calls.lock().unwrap().push(call)).over(vfs);
        let vfs = OnStep(move |step| {
            seen_steps.lock().unwrap().push(step);
            false
        })
        .over(vfs);
        let site = Site::new(Mount::Simulated(machine.clone()).top(), vfs, context);
        let failures = drive(case, &site, numbers, fault.is_some(), |mark: Mark| {
            injector.iter().for_each(fault::Injector::end_of_operation);
            machine.disk().mark(mark);
        });
        let trace = machine.disk().take_trace().expect("a resumed disk records");
        let (calls, steps) = (
            calls.lock().unwrap().split_off(0),
            steps.lock().unwrap().split_off(0),
        );
        Ok(Recording {
            trace,
            failures,
            calls,
            steps,
        })
    }
}
