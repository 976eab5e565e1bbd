//! When a change of the data may go in a plain recording: once the other tasks have done what they can without it.
//!
//! A server that replies and then writes is quicker than its client, so its write would be recorded before the client
//! prints the reply. Nothing in the program gives that order. Tasks can tell each other through memory too, so every
//! change waits, and not only one that follows a send. Unlike a sync it takes no time, so it waits for no sleeper.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::{Access, Request, TaskEvent};
use crate::record::tasks::{JobId, Role, Tasks};

/// The processor time that others get before one change. It is enough for an interpreter to start and print.
const RUNNING_PATIENCE: Duration = Duration::from_millis(400);
/// Most waits are shorter than this, and need not count processor time.
const LONG_WAIT: Duration = Duration::from_millis(5);
/// Bounds the wait for a task that is stuck in the kernel, and uses no processor time.
const WAIT_MAX: Duration = Duration::from_secs(10);
/// A program whose new tasks use up the patience again and again must cost little too.
const EXHAUSTIONS_MAX: usize = 8;
const OVERTAKING_CALLS_MAX: usize = 256;

#[derive(Default)]
pub struct SlowChanges {
    /// The tasks that have used up the patience, and their children. No change waits for them again.
    restless: BTreeSet<Pid>,
    exhaustions: usize,
    /// The first command, which may pass on a server's reply.
    client: Option<JobId>,
    /// Of the first change in the queue.
    wait: Option<Wait>,
}

struct Wait {
    task: Pid,
    started: Instant,
    overtaking_calls: usize,
    /// The processor time of each process when we last looked, and how much all have used since the first look.
    processor_times: Option<BTreeMap<Pid, Duration>>,
    used: Duration,
}

impl SlowChanges {
    pub fn notice(&mut self, event: TaskEvent) {
        match event {
            TaskEvent::Spawned { parent, child } if self.restless.contains(&parent) => {
                self.restless.insert(child);
            }
            TaskEvent::Ended { task, .. } => _ = self.restless.remove(&task),
            TaskEvent::Started { job, .. } if job.role == Role::Command => {
                _ = self.client.get_or_insert(job)
            }
            _ => {}
        }
    }

    /// The request that goes next, given that the first change among them is at index `change`. That is no sync.
    pub fn next(&mut self, change: usize, waiting: &[Request], tasks: &Tasks) -> Option<usize> {
        let task = waiting[change].task;
        let earlier = self.wait.take().filter(|wait| wait.task == task);
        let mut wait = earlier.unwrap_or_else(|| Wait::new(task));
        let overtakes = |request: &Request| match request.access {
            Access::Print => true,
            Access::Look => !self.restless.contains(&request.task),
            Access::Change | Access::Sync => false,
        };
        let overtaker = waiting.iter().position(overtakes);
        let is_over = match overtaker {
            Some(index) => {
                wait.overtaking_calls += 1;
                let is_overdue = wait.overtaking_calls > OVERTAKING_CALLS_MAX;
                if is_overdue && waiting[index].access == Access::Look {
                    self.restless.insert(waiting[index].task);
                }
                is_overdue
            }
            None => !self.may_others_go_on(&mut wait, waiting, tasks),
        };
        if is_over {
            return Some(change);
        }
        self.wait = Some(wait);
        overtaker
    }

    fn may_others_go_on(&mut self, wait: &mut Wait, waiting: &[Request], tasks: &Tasks) -> bool {
        // A probe promises nothing, and neither does the read that follows a server's client.
        let own = tasks.job_of(wait.task);
        let matters =
            |job: JobId| job.role == Role::Server || [own, self.client].contains(&Some(job));
        let bystanders = tasks.iter().filter(|(_, job)| !matters(*job));
        let mut left_out: Vec<Pid> = waiting.iter().map(|request| request.task).collect();
        left_out.extend(bystanders.map(|(task, _)| task));
        left_out.extend(&self.restless);
        if self.exhaustions >= EXHAUSTIONS_MAX || tasks.are_asleep(&left_out) {
            return false;
        }
        let has_patience = wait.processor_time_used(tasks) <= RUNNING_PATIENCE
            && wait.started.elapsed() <= WAIT_MAX;
        if !has_patience {
            self.exhaustions += 1;
            self.restless
                .extend(tasks.awake().filter(|task| !left_out.contains(task)));
        }
        has_patience
    }
}

impl Wait {
    fn new(task: Pid) -> Self {
        Self {
            task,
            started: Instant::now(),
            overtaking_calls: 0,
            processor_times: None,
            used: Duration::ZERO,
        }
    }

    fn processor_time_used(&mut self, tasks: &Tasks) -> Duration {
        if self.started.elapsed() >= LONG_WAIT {
            let times =
                (self.processor_times).get_or_insert_with(|| tasks.processor_times().collect());
            for (process, now) in tasks.processor_times() {
                self.used += now.saturating_sub(times.insert(process, now).unwrap_or_default());
            }
        }
        self.used
    }
}
