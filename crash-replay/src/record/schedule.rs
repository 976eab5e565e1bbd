//! Choosing which call on the data goes next.
//!
//! The tracer runs such calls one at a time, so the trace has the order in which they took effect. A
//! [`Scheduler`] only delays them, and a real machine could delay any of them too. So every order that a
//! scheduler brings about is one that the program could meet.

mod actors;
mod bursts;
mod describe;
mod family;
mod half_write;
mod overlap;
mod polling;
mod refusals;
mod rest;
mod slow_changes;
mod slow_syncs;
mod turns;

use std::time::Instant;

use enumset::EnumSet;
use nix::unistd::Pid;

use super::builder::TraceBuilder;
use super::observer::Examined;
use super::recorder::Recorder;
use super::syscalls::Group;
use super::tasks::{JobId, Tasks};
use crate::Caller;
pub use slow_syncs::{Patience, SlowSyncs};
pub use turns::Turns;

/// A task that is stopped at the start of a call on the data, or of a write to a command's stdout.
pub struct Request {
    pub task: Pid,
    pub access: Access,
    pub arrived: Instant,
}

impl Request {
    pub fn of(examined: &Examined) -> Self {
        Self {
            task: examined.stopped.tracee.0,
            access: examined.access().unwrap_or(Access::Look),
            arrived: examined.arrived,
        }
    }
}

/// What a call is about to do, as far as its order matters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    Print,
    /// Reads, or otherwise changes nothing.
    Look,
    Change,
    /// Syncs, perhaps after a write of its own.
    Sync,
}

/// What becomes of tasks, besides their requests.
#[derive(Clone, Copy)]
pub enum TaskEvent {
    /// A job has started, with this as its main process.
    Started {
        task: Pid,
        job: JobId,
    },
    Spawned {
        parent: Pid,
        child: Pid,
    },
    /// A call has returned that was recorded, or that [`Scheduler::begins`] asked to hear of.
    Returned {
        task: Pid,
        result: i64,
    },
    Ended {
        task: Pid,
        job: JobId,
    },
}

pub trait Scheduler: Send {
    /// Calls that it needs to see, beyond the changes and syncs that every recording stops at.
    fn groups(&self) -> EnumSet<Group> {
        EnumSet::empty()
    }

    /// Whether the commands of a script run side by side, and not one after another.
    fn starts_all_at_once(&self) -> bool {
        false
    }

    /// Whether a call becomes a request. Any other goes at once.
    fn holds(&mut self, call: &Examined, _: Option<&TraceBuilder>) -> bool {
        call.access().is_some()
    }

    /// Hears of a request that it has chosen. Tells whether it has let only a part happen, and holds the call again.
    fn splits(&mut self, _: &Examined, _: Option<&Recorder>) -> bool {
        false
    }

    /// Hears of each stopped call as it goes on. Tells whether it needs to hear of its return.
    fn begins(&mut self, _: &Examined, _: Option<&TraceBuilder>) -> bool {
        false
    }

    /// Where it keeps the caller of the call that this task has just begun, if it keeps one.
    fn place_for_caller(&mut self, _: Pid) -> Option<&mut Caller> {
        None
    }

    fn notice(&mut self, _: TaskEvent) {}

    /// Whether all jobs are to end as if their time were up. It is asked every few milliseconds.
    fn gives_up(&mut self, _: &Tasks) -> bool {
        false
    }

    /// The index of the request that goes next. `waiting` is in order of arrival, and never empty.
    ///
    /// With `None` all stay stopped, and the tracer asks again after the next event or within a few
    /// milliseconds. Time limits stand still meanwhile, so a scheduler must not wait for ever.
    fn choose(&mut self, waiting: &[Request], tasks: &Tasks) -> Option<usize>;
}

/// Calls go in the order in which they arrive.
pub struct FirstIn;

impl Scheduler for FirstIn {
    fn choose(&mut self, _: &[Request], _: &Tasks) -> Option<usize> {
        Some(0)
    }
}
