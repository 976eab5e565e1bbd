//! Notices, in a plain recording, that tasks could have changed the data in another order.
//!
//! A shell that waits for each child, and a pool of threads that takes one call at a time, use many tasks and have
//! only one order. So several writers alone are not enough.

use std::collections::BTreeMap;

use nix::unistd::Pid;

use super::family::Family;
use super::{Access, Request, TaskEvent};
use crate::record::tasks::{Role, Tasks};

/// Each new writer is compared with this many before it.
const WRITERS_REMEMBERED_MAX: usize = 64;

#[derive(Default)]
pub struct Overlap {
    pub is_seen: bool,
    pub family: Family,
    /// Counts the starts and ends of tasks.
    clock: usize,
    started: BTreeMap<Pid, usize>,
    ended: BTreeMap<Pid, usize>,
    writers: Vec<Pid>,
}

impl Overlap {
    pub fn notice(&mut self, event: TaskEvent) {
        self.clock += 1;
        match event {
            TaskEvent::Started { task, job } => self.family.add_main(task, job.number),
            TaskEvent::Spawned { parent, child } => {
                self.family.add_child(parent, child);
                self.started.insert(child, self.clock);
            }
            TaskEvent::Ended { task, .. } => _ = self.ended.insert(task, self.clock),
            TaskEvent::Returned { .. } => {}
        }
    }

    pub fn look_at(&mut self, waiting: &[Request], tasks: &Tasks) {
        let is_writer = |request: &&Request| {
            let is_command = tasks
                .job_of(request.task)
                .is_some_and(|job| job.role == Role::Command);
            is_command && !matches!(request.access, Access::Print | Access::Look)
        };
        let mut writers = waiting.iter().filter(is_writer);
        let Some(first) = writers.next().filter(|_| !self.is_seen) else {
            return;
        };
        let task = first.task;
        let mut earlier = self.writers.iter().rev().take(WRITERS_REMEMBERED_MAX);
        self.is_seen = writers.next().is_some() || earlier.any(|it| self.ran_beside(*it, task));
        if self.writers.last() != Some(&task) {
            self.writers.push(task);
        }
    }

    fn ran_beside(&self, earlier: Pid, task: Pid) -> bool {
        let ended = self.ended.get(&earlier);
        let started = self.started.get(&task);
        if ended.is_some() && ended < started {
            false
        } else if self.family.process_of(earlier) == self.family.process_of(task) {
            // The threads of a pool stay. One that has ended was started for its own piece of work.
            ended.is_some() && self.family.is_thread(task)
        } else {
            let processes = [earlier, task].map(|it| self.family.process_of(it));
            started.is_some() && !self.family.are_in_line(processes[0], processes[1])
        }
    }
}
