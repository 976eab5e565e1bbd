//! Choosing which call on the data goes next.
//!
//! The tracer runs such calls one at a time, so the trace has the order in which they took effect. A
//! [`Scheduler`] only delays them, and a real machine could delay any of them too. So every order that a
//! scheduler brings about is one that the program could meet.

mod actors;
mod describe;
mod family;
mod overlap;
mod polling;
mod rest;
mod turns;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use enumset::EnumSet;
use nix::unistd::Pid;

use super::builder::TraceBuilder;
use super::observer::Examined;
use super::syscalls::Group;
use super::tasks::{Activity, JobId, Role, Tasks};
use crate::{Caller, Ino};
use overlap::Overlap;
pub use turns::Turns;

/// A task that is stopped at the start of a call on the data, or of a write to a command's stdout.
pub struct Request {
    pub task: Pid,
    pub access: Access,
}

/// What a call is about to do, as far as its order matters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    Print,
    /// Reads, or otherwise changes nothing.
    Look,
    /// Changes these files, or the entries of these directories.
    Change(Vec<Ino>),
    /// Syncs these files, perhaps after a write of its own.
    Sync(Vec<Ino>),
    SyncAll,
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

/// The processor time that other tasks get during one sync: enough for an interpreter to start and print.
const RUNNING_PATIENCE: Duration = Duration::from_millis(400);
const RUNNING_PATIENCE_MIN: Duration = Duration::from_millis(2);
/// How long a sync waits for a task in a plain sleep: as long as a slow disk would take.
const SLEEPING_PATIENCE: Duration = Duration::from_millis(200);
/// Bounds the wait for a task that is stuck in the kernel, and uses no processor time.
const HOLD_TIME_MAX: Duration = Duration::from_secs(3);

/// As [`FirstIn`], but each sync lasts until the other tasks have done all that they can do without it.
///
/// A real sync takes time, and a client can print a reply that was sent before it. On a tmpfs it takes
/// none, and the broken promise would be recorded only by luck. With no other task, nothing is held.
pub struct SlowSyncs {
    hold: Option<Hold>,
    /// Each is halved whenever it runs out, so that a task that spins or polls for ever costs little.
    /// The first is restored once the others come to rest.
    running_patience: Duration,
    sleeping_patience: Duration,
    overlap: Overlap,
}

/// A sync that is being held.
struct Hold {
    task: Pid,
    started: Instant,
    /// When we last asked what the other tasks are doing.
    last_look: Instant,
    /// The time spent with only sleepers left.
    slept: Duration,
    /// The processor time of each process when we last looked, and how much all have used since the start.
    processor_times: BTreeMap<Pid, Duration>,
    used: Duration,
}

impl Default for SlowSyncs {
    fn default() -> Self {
        Self {
            hold: None,
            running_patience: RUNNING_PATIENCE,
            sleeping_patience: SLEEPING_PATIENCE,
            overlap: Overlap::default(),
        }
    }
}

impl Scheduler for SlowSyncs {
    fn notice(&mut self, event: TaskEvent) {
        self.overlap.notice(event);
    }

    fn choose(&mut self, waiting: &[Request], tasks: &Tasks) -> Option<usize> {
        self.overlap.look_at(waiting, tasks);
        let first = &waiting[0];
        let is_sync = matches!(first.access, Access::Sync(_) | Access::SyncAll);
        let anyone_can_print = tasks.iter().any(|(_, job)| job.role == Role::Command);
        let is_alone = tasks.iter().all(|(task, _)| task == first.task);
        let choice = if is_sync && anyone_can_print && !is_alone {
            self.choose_during_sync(waiting, tasks)
        } else {
            Some(0)
        };
        if choice == Some(0) {
            self.hold = None;
        }
        choice
    }
}

impl SlowSyncs {
    /// Whether tasks of a command could have changed the data in another order than the one that was recorded.
    pub fn has_seen_overlap(&self) -> bool {
        self.overlap.is_seen
    }

    /// The sync is the first request.
    fn choose_during_sync(&mut self, waiting: &[Request], tasks: &Tasks) -> Option<usize> {
        let sync = &waiting[0];
        self.hold.take_if(|hold| hold.task != sync.task);
        let hold = self.hold.get_or_insert_with(|| Hold::new(sync.task, tasks));

        if hold.processor_time_used(tasks) > self.running_patience
            || hold.started.elapsed() > HOLD_TIME_MAX
        {
            self.running_patience = RUNNING_PATIENCE_MIN.max(self.running_patience / 2);
            return Some(0);
        }
        let overtaker = waiting
            .iter()
            .position(|it| may_overtake(&it.access, &sync.access));
        if overtaker.is_some() {
            return overtaker;
        }
        let held: Vec<_> = waiting.iter().map(|request| request.task).collect();
        let since_last_look = std::mem::replace(&mut hold.last_look, Instant::now()).elapsed();
        let since_last_look = since_last_look.min(rest::LOOK_INTERVAL_MAX);
        match tasks.activity(&held) {
            Activity::Running => None,
            Activity::Sleeping if hold.slept + since_last_look < self.sleeping_patience => {
                hold.slept += since_last_look;
                None
            }
            Activity::Sleeping => {
                self.sleeping_patience /= 2;
                Some(0)
            }
            Activity::Blocked => {
                self.running_patience = RUNNING_PATIENCE;
                Some(0)
            }
        }
    }
}

/// A sync need not cover what is written while it runs, so such a write stays behind it in the trace.
fn may_overtake(access: &Access, sync: &Access) -> bool {
    match (access, sync) {
        (Access::Print | Access::Look, _) => true,
        (Access::Change(changed), Access::Sync(synced)) => {
            !changed.iter().any(|ino| synced.contains(ino))
        }
        _ => false,
    }
}

impl Hold {
    fn new(task: Pid, tasks: &Tasks) -> Self {
        Self {
            task,
            started: Instant::now(),
            last_look: Instant::now(),
            slept: Duration::ZERO,
            processor_times: tasks.processor_times().collect(),
            used: Duration::ZERO,
        }
    }

    fn processor_time_used(&mut self, tasks: &Tasks) -> Duration {
        for (process, now) in tasks.processor_times() {
            let before = self.processor_times.insert(process, now);
            self.used += now.saturating_sub(before.unwrap_or_default());
        }
        self.used
    }
}
