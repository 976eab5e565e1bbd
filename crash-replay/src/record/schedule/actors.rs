//! Which actor each stopped call belongs to, and who may go next without a preemption.
//!
//! Where only commands race, each is one actor, however many tasks it has. Where threads race too, an actor is a line
//! of work, not a task: a shell hands its work to a child and takes it back, and Node hands each call to any thread of
//! its pool. A call that appears because of an actor's turn carries that actor's work on.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use nix::unistd::Pid;

use super::describe::Described;
use super::family::Family;
use super::half_write::HalfWrite;
use super::polling::Rounds;
use crate::race::{Rules, Verb};

pub struct Actor {
    pub job: usize,
    /// The task that made its last call.
    pub task: Pid,
    pub rounds: Rounds,
    /// Whether its last call is still waiting for a lock.
    pub waits_for_lock: bool,
    /// Whether it has had to wait for a lock, and has made no call since.
    pub has_waited: bool,
    /// When it last moved, in calls.
    pub last_moved: usize,
}

/// A task that is stopped before a call that needs a turn.
pub struct Held {
    pub job: usize,
    pub described: Described,
    /// `None` until the turn in which it appeared is over.
    pub actor: Option<usize>,
    /// When it appeared, in calls.
    pub since: usize,
    /// Set once a write has had the first of its two turns.
    pub half: Option<HalfWrite>,
}

#[derive(Default)]
pub struct Actors {
    pub all: Vec<Actor>,
    pub held: BTreeMap<Pid, Held>,
    pub family: Family,
    /// The tasks that were started in this turn.
    pub newborn: Vec<Pid>,
    /// Whether the mover's task was a thread, and has ended in this turn.
    pub has_thread_ended: bool,
}

impl Held {
    /// As much of the call as is the same in every run.
    pub fn shape(&self) -> String {
        let Described {
            call,
            has_stable_path,
            ..
        } = &self.described;
        let path = if *has_stable_path { &*call.path } else { "" };
        format!("{:?} {path}", call.verb)
    }
}

impl Actors {
    pub fn add(&mut self, job: usize, task: Pid) -> usize {
        self.all.push(Actor {
            job,
            task,
            rounds: Rounds::default(),
            waits_for_lock: false,
            has_waited: false,
            last_moved: 0,
        });
        self.all.len() - 1
    }

    /// The call with which an actor goes on. Of several, the newest, which carries on what the actor did last.
    pub fn next_call(&self, actor: usize) -> Option<(Pid, &Held)> {
        let own = self
            .held
            .iter()
            .filter(|(_, held)| held.actor == Some(actor));
        own.map(|(task, held)| (*task, held))
            .min_by_key(|(task, held)| {
                (
                    Reverse(held.since),
                    held.shape(),
                    self.family.lineage(*task),
                )
            })
    }

    pub fn has_new_calls(&self) -> bool {
        self.held.values().any(|held| held.actor.is_none())
    }

    /// Gives each new call an actor. Gives back those calls' tasks, in an order that is the same in every run.
    pub fn assign(&mut self, mover: Option<usize>, rules: &Rules) -> Vec<Pid> {
        let threads = rules.threads;
        let unassigned = self.held.iter().filter(|(_, held)| held.actor.is_none());
        let mut new: Vec<Pid> = unassigned.map(|(task, _)| *task).collect();
        new.sort_by_cached_key(|task| {
            (self.held[task].shape(), self.family.lineage(*task).to_vec())
        });
        // Lines of work serve to count preemptions, which a seed does not do.
        if threads && rules.seed.is_none() {
            self.carry_on(mover, &new);
        }
        for &task in &new {
            let held = &self.held[&task];
            let job = held.job;
            let actor = held.actor.unwrap_or_else(|| {
                // Each job has an actor from its start.
                let is_first = !threads || held.described.call.verb == Verb::Start;
                let is_its_own = |actor: &usize| match is_first {
                    true => self.all[*actor].job == job,
                    false => self.all[*actor].task == task && self.next_call(*actor).is_none(),
                };
                let known = (0..self.all.len()).find(is_its_own);
                known.unwrap_or(self.all.len())
            });
            if actor == self.all.len() {
                self.add(job, task);
            }
            self.held.get_mut(&task).expect("listed above").actor = Some(actor);
        }
        new
    }

    /// Hands new calls to the actors that can have moved, each to the one whose last task is its closest relative.
    fn carry_on(&mut self, mover: Option<usize>, new: &[Pid]) {
        let can_have_moved = |(number, actor): &(usize, &Actor)| {
            let is_mover = Some(*number) == mover && !self.has_thread_ended;
            (is_mover || actor.has_waited)
                && !actor.waits_for_lock
                && self.next_call(*number).is_none()
        };
        let mut pairs = Vec::new();
        for (number, actor) in self.all.iter().enumerate().filter(can_have_moved) {
            let relatives = new.iter().filter(|task| self.held[task].job == actor.job);
            pairs.extend(
                relatives.map(|task| (self.family.closeness(actor.task, *task), number, *task)),
            );
        }
        pairs.sort_by_key(|(closeness, ..)| Reverse(*closeness));
        for (_, actor, task) in pairs {
            if self.held[&task].actor.is_none() && self.next_call(actor).is_none() {
                self.held.get_mut(&task).expect("it is new").actor = Some(actor);
            }
        }
    }

    /// Whether the actor stands before a call, and no write that is half done is in that call's way.
    pub fn can_move(&self, actor: usize) -> bool {
        let Some((task, held)) = self.next_call(actor) else {
            return false;
        };
        let others = self.held.iter().filter(|(other, _)| **other != task);
        let mut halves = others.filter_map(|(_, other)| other.half.as_ref());
        !halves.any(|half| held.described.changes(half.ino))
    }

    pub fn ready(&self) -> Vec<usize> {
        let is_ready = |actor: &usize| !self.all[*actor].rounds.is_polling && self.can_move(*actor);
        (0..self.all.len()).filter(is_ready).collect()
    }

    /// Those of the `ready` actors that can follow `mover` with nobody being interrupted. `new` are the tasks whose
    /// calls appeared in its turn.
    pub fn free(
        &self,
        mover: Option<usize>,
        ready: &[usize],
        new: &[Pid],
        threads: bool,
    ) -> Vec<usize> {
        let Some(mover) = mover else {
            return ready.into();
        };
        if !threads {
            return if ready.contains(&mover) {
                vec![mover]
            } else {
                ready.into()
            };
        }
        let last_task = self.all[mover].task;
        let task_of = |actor: usize| self.next_call(actor).expect("it is ready").0;
        let goes_on = ready.contains(&mover);
        let is_same_task = goes_on && task_of(mover) == last_task;
        // Which of a parent and its new children comes first is open. So is which of several heirs does.
        let is_heir = |actor: &usize| match is_same_task {
            true => self.newborn.contains(&task_of(*actor)),
            false => new.contains(&task_of(*actor)),
        };
        let closeness = |actor: &usize| self.family.closeness(last_task, task_of(*actor));
        let closest = ready.iter().map(closeness).max();
        let is_free = |actor: &usize| match goes_on {
            true => *actor == mover || is_heir(actor),
            // A pipeline is one piece of work, so the rest of it comes before anything else.
            false => Some(closeness(actor)) == closest,
        };
        ready.iter().copied().filter(is_free).collect()
    }
}
