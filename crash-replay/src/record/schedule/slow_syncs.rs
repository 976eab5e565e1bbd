//! The scheduler of a plain recording: each sync lasts until the other tasks have done all that they can without it.
//!
//! A real sync takes time, in which other threads write, sync, rename and print. On a tmpfs it takes none, and a
//! program that forgets to wait for one would be recorded as if it had waited. So a sync is held, and any other call
//! may overtake it. The trace puts the sync where it returned, and notes where it began. With no other task, nothing
//! is held. A change is held more briefly: see [`SlowChanges`].

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::overlap::Overlap;
use super::rest::LOOK_INTERVAL_MAX;
use super::slow_changes::SlowChanges;
use super::{Access, Request, Scheduler, TaskEvent};
use crate::record::call::Nap;
use crate::record::tasks::{JobId, Role, Tasks, current_nap};

/// A task that sleeps or spins for ever must cost little, so a patience that has run out is divided by this.
const PATIENCE_DIVISOR: u32 = 8;
/// Enough processor time for an interpreter to start and print. It is restored whenever the others come to rest.
const RUNNING_PATIENCE: Duration = Duration::from_millis(400);
const RUNNING_PATIENCE_MIN: Duration = Duration::from_millis(2);
/// A longer wait for an event is a timeout, and a program may well fail if a sync outlasts it.
const EVENT_WAIT_MAX: Duration = Duration::from_secs(1);
/// Bounds the wait for a task that is stuck in the kernel, and uses no processor time.
const STALL_TIME_MAX: Duration = Duration::from_secs(30);
/// A sync returns at last, or the steps that follow it in a background thread would never be recorded.
const OVERTAKING_CALLS_MAX: usize = 256;
const OVERTAKING_SYNCS_MAX: usize = 16;

/// How long a sync waits for tasks that may go on by themselves.
#[derive(Clone, Copy)]
pub struct Patience {
    /// Their processor time.
    running: Duration,
    /// The time for which all of them sleep.
    sleeping: Duration,
    /// A plain sleep of up to this length is sat out besides, until a task has used up its patience once.
    long_sleep: Duration,
}

impl Patience {
    /// For the run that a verdict rests on.
    pub const FULL: Self = Self {
        running: Duration::from_secs(3),
        sleeping: Duration::from_secs(2),
        long_sleep: Duration::from_secs(10),
    };
    /// For the runs that are made by the hundred: recoveries, and runs with a fault.
    pub const BRIEF: Self = Self {
        running: RUNNING_PATIENCE,
        sleeping: Duration::from_millis(200),
        long_sleep: Duration::ZERO,
    };
}

pub struct SlowSyncs {
    patience: Patience,
    /// Which of several held syncs returns first: that of the youngest task, or else that of the oldest.
    favours_children: bool,
    had_choice: bool,
    /// The first command, which may pass on a server's reply. Those that follow it promise nothing.
    client: Option<JobId>,
    /// How often each task has outslept a sync's patience. A child starts with the count of its parent.
    outslept: BTreeMap<Pid, u32>,
    /// What has overtaken each held sync.
    held: BTreeMap<Pid, Overtaken>,
    /// The sum of those counts of calls, over all syncs that have been held.
    overtakings: usize,
    stall: Option<Stall>,
    changes: SlowChanges,
    overlap: Overlap,
}

#[derive(Default)]
struct Overtaken {
    calls: usize,
    syncs: usize,
}

/// The wait since a sync last returned.
struct Stall {
    started: Instant,
    /// When we last asked what the other tasks are doing.
    last_look: Instant,
    /// The time spent with only sleepers left.
    slept: Duration,
    /// The longest plain sleep that is being sat out besides.
    long_sleep: Duration,
    /// The processor time of each process when we last looked, and how much all have used since the start.
    processor_times: BTreeMap<Pid, Duration>,
    used: Duration,
}

impl Scheduler for SlowSyncs {
    fn notice(&mut self, event: TaskEvent) {
        self.overlap.notice(event);
        self.changes.notice(event);
        match event {
            TaskEvent::Spawned { parent, child } => {
                let inherited = self.outslept.get(&parent).copied();
                self.outslept.extend(inherited.map(|count| (child, count)));
            }
            TaskEvent::Ended { task, .. } => {
                self.held.remove(&task);
                self.outslept.remove(&task);
            }
            TaskEvent::Started { job, .. } if job.role == Role::Command => {
                _ = self.client.get_or_insert(job)
            }
            TaskEvent::Started { .. } | TaskEvent::Returned { .. } => {}
        }
    }

    fn choose(&mut self, waiting: &[Request], tasks: &Tasks) -> Option<usize> {
        self.overlap.look_at(waiting, tasks);
        for sync in waiting.iter().filter(|it| it.access == Access::Sync) {
            self.held.entry(sync.task).or_default();
        }
        let index = self.next(waiting, tasks)?;
        let is_sync = self.held.remove(&waiting[index].task).is_some();
        if is_sync {
            self.stall = None;
        }
        for overtaken in self.held.values_mut() {
            overtaken.calls += 1;
            overtaken.syncs += usize::from(is_sync);
        }
        self.overtakings += self.held.len();
        Some(index)
    }
}

impl SlowSyncs {
    pub fn new(patience: Patience, favours_children: bool) -> Self {
        Self {
            patience,
            favours_children,
            had_choice: false,
            client: None,
            outslept: BTreeMap::new(),
            held: BTreeMap::new(),
            overtakings: 0,
            stall: None,
            changes: SlowChanges::default(),
            overlap: Overlap::default(),
        }
    }

    /// Whether tasks of a command could have changed the data in another order than the one that was recorded.
    pub fn has_seen_overlap(&self) -> bool {
        self.overlap.is_seen
    }

    /// How often a call overtook a sync, if there ever was a choice of which sync returns first.
    pub fn overtakings(&self) -> Option<usize> {
        self.had_choice.then_some(self.overtakings)
    }

    fn next(&mut self, waiting: &[Request], tasks: &Tasks) -> Option<usize> {
        let is_overdue = |request: &Request| {
            self.held.get(&request.task).is_some_and(|overtaken| {
                overtaken.calls >= OVERTAKING_CALLS_MAX || overtaken.syncs >= OVERTAKING_SYNCS_MAX
            })
        };
        let overdue = waiting.iter().position(is_overdue);
        let change = waiting.iter().position(|it| it.access == Access::Change);
        if let (None, Some(change)) = (overdue, change) {
            return self.changes.next(change, waiting, tasks);
        }
        let overtaker = waiting.iter().position(|it| it.access != Access::Sync);
        if let Some(index) = overdue.or(overtaker) {
            return Some(index);
        }
        let is_anyone_else_left = tasks.iter().any(|(task, _)| !self.held.contains_key(&task));
        if is_anyone_else_left && self.may_others_go_on(tasks) {
            return None;
        }
        // The sync that nobody waits for should return last. It is usually that of a thread or child that was started
        // for it. Among equals, such as the threads of a pool, it is usually the one that began first.
        self.had_choice |= waiting.len() > 1;
        let generation = |index: &usize| self.overlap.family.lineage(waiting[*index].task).len();
        match self.favours_children {
            true => (0..waiting.len()).rev().max_by_key(generation),
            false => (0..waiting.len()).rev().min_by_key(generation),
        }
    }

    /// Whether the tasks that are not in a sync may yet make a call, if we wait.
    fn may_others_go_on(&mut self, tasks: &Tasks) -> bool {
        let stall = self.stall.get_or_insert_with(|| Stall::new(tasks));
        if stall.processor_time_used(tasks) > self.patience.running
            || stall.started.elapsed() > STALL_TIME_MAX
        {
            self.patience.running =
                RUNNING_PATIENCE_MIN.max(self.patience.running / PATIENCE_DIVISOR);
            return false;
        }
        let since_last_look = std::mem::replace(&mut stall.last_look, Instant::now()).elapsed();
        let held: Vec<Pid> = self.held.keys().copied().collect();
        let Some(sleepers) = tasks.while_asleep(&held, || sleepers(tasks, &held, self.client))
        else {
            return true;
        };
        stall.slept += since_last_look.min(LOOK_INTERVAL_MAX);

        let mut given_up = Vec::new();
        for (task, nap) in sleepers {
            let outslept = self.outslept.get(&task).copied().unwrap_or(0);
            let allowed = self.patience.sleeping / PATIENCE_DIVISOR.saturating_pow(outslept);
            let is_sat_out = nap.is_plain && outslept == 0 && nap.time <= self.patience.long_sleep;
            if is_sat_out {
                stall.long_sleep = stall.long_sleep.max(nap.time);
            } else if nap.time > allowed {
                continue;
            }
            let besides = if is_sat_out {
                stall.long_sleep
            } else {
                Duration::ZERO
            };
            if stall.slept < allowed + besides {
                return true;
            }
            given_up.push(task);
        }
        if given_up.is_empty() {
            self.patience.running = self.patience.running.max(RUNNING_PATIENCE);
        }
        for task in given_up {
            // A shell starts a new process for each sleep of its loop.
            let family = &self.overlap.family;
            let shell = family.parent(task).filter(|_| !family.is_thread(task));
            for task in [task].into_iter().chain(shell) {
                *self.outslept.entry(task).or_default() += 1;
            }
        }
        false
    }
}

/// The tasks that will wake by themselves, and that could then act as if one of the `held` syncs had returned.
fn sleepers(tasks: &Tasks, held: &[Pid], client: Option<JobId>) -> Vec<(Pid, Nap)> {
    let others = tasks.iter().filter(|(task, _)| !held.contains(task));
    let asleep = others.filter_map(|(task, job)| {
        let nap = current_nap(task)?;
        // A client's timed wait is its limit for the server's reply, which we must not use up.
        let is_in_syncing_job = held.iter().any(|it| tasks.job_of(*it) == Some(job));
        let matters = match nap.is_plain {
            true => is_in_syncing_job || Some(job) == client,
            false => is_in_syncing_job && nap.time <= EVENT_WAIT_MAX,
        };
        matters.then_some((task, nap))
    });
    asleep.collect()
}

impl Stall {
    fn new(tasks: &Tasks) -> Self {
        Self {
            started: Instant::now(),
            last_look: Instant::now(),
            slept: Duration::ZERO,
            long_sleep: Duration::ZERO,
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
