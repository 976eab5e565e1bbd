//! Lets loom decide which process makes the next file call, and makes locks wait.
//!
//! Every call that another process could notice takes one loom mutex, which is the only point at
//! which loom switches threads. Nobody waits by polling, since that would give loom endless schedules.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crashgate_vfs::{Call, KernelLock, Layer, Sharing, Vfs};
use itertools::Itertools;
use loom::sync::{Condvar, Mutex, MutexGuard};

use crate::bugs::PRIVATE_LEASE_SUFFIX;

/// No execution of a race makes this many calls unless it is stuck in a loop.
const BRANCHES_MAX: usize = 20_000;

/// Calls `execute` once for each of loom's executions. It must spawn the actors in the order given.
///
/// Loom counts any choice but its default as a preemption, even that of who goes first, or next after
/// a thread ends. Trying every starting order frees the first choice; [`bounds`](super::bounds) allows for the others.
pub(super) fn explore(
    actors: usize,
    preemptions: usize,
    execute: impl Fn(&[usize]) + Clone + Send + Sync + 'static,
) {
    let mut loom = loom::model::Builder::new();
    // Loom reads these from the environment, and when one of its limits stops it, it seems to have passed.
    loom.max_permutations = None;
    loom.max_duration = None;
    loom.checkpoint_file = None;
    loom.preemption_bound = Some(preemptions);
    loom.max_branches = BRANCHES_MAX;
    loom.log = false;
    loom.location = false;
    for starting_order in (0..actors).permutations(actors) {
        let execute = execute.clone();
        loom.check(move || execute(&starting_order));
    }
}

/// One call, in the order that loom chose.
pub(super) struct Turn {
    pub actor: usize,
    pub call: Call,
    pub path: PathBuf,
}

/// The shared state of one execution.
#[derive(Default)]
pub(super) struct Scheduler {
    /// How many writers that know only the lease have begun to take it. Taking this mutex is where
    /// loom may switch threads.
    foreigners: Mutex<usize>,
    /// Signalled when a lock is released or a foreigner has finished.
    released: Condvar,
    /// Outside loom's sight, so that reading it is no point to switch at.
    pub turns: std::sync::Mutex<Vec<Turn>>,
}

impl Scheduler {
    fn wait_for_a_turn(&self) -> MutexGuard<'_, usize> {
        self.foreigners.lock().unwrap()
    }

    fn log(&self, actor: usize, call: Call, path: &Path) {
        let path = path.into();
        self.turns.lock().unwrap().push(Turn { actor, call, path });
    }

    /// Runs a foreign writer. Others that find its lease sleep until it has finished.
    pub(super) fn as_foreigner<T>(&self, write: impl FnOnce() -> T) -> T {
        *self.wait_for_a_turn() += 1;
        let result = write();
        *self.wait_for_a_turn() -= 1;
        self.released.notify_all();
        result
    }
}

/// One process's layer.
pub(super) struct Scheduled {
    pub scheduler: Arc<Scheduler>,
    pub actor: usize,
}

impl Layer for Scheduled {
    fn before(&self, call: Call, path: &Path) -> io::Result<()> {
        // No other process can tell when these happen. A lock takes its turn when it is granted.
        let is_unseen =
            call == Call::Sync || path.to_string_lossy().ends_with(PRIVATE_LEASE_SUFFIX);
        if !is_unseen && call != Call::Lock {
            let _turn = self.scheduler.wait_for_a_turn();
            self.scheduler.log(self.actor, call, path);
        }
        Ok(())
    }

    fn lock(
        &self,
        below: &dyn Vfs,
        path: &Path,
        sharing: Sharing,
        patience: Duration,
    ) -> io::Result<Option<KernelLock>> {
        let mut turn = self.scheduler.wait_for_a_turn();
        loop {
            if let Some(lock) = below.lock(path, sharing, patience)? {
                self.scheduler.log(self.actor, Call::Lock, path);
                return Ok(Some(Box::new(Held {
                    scheduler: self.scheduler.clone(),
                    lock: Some(lock),
                })));
            }
            turn = self.scheduler.released.wait(turn).unwrap();
        }
    }

    fn sleep(&self, below: &dyn Vfs, duration: Duration) {
        // Time passes only while no live process could be the one that we are waiting for.
        let mut foreigners = self.scheduler.wait_for_a_turn();
        while *foreigners > 0 {
            foreigners = self.scheduler.released.wait(foreigners).unwrap();
        }
        below.sleep(duration);
    }
}

/// A lock whose release takes a turn, and wakes those who wait.
struct Held {
    scheduler: Arc<Scheduler>,
    lock: Option<KernelLock>,
}

impl Drop for Held {
    fn drop(&mut self) {
        // Taking a loom lock while unwinding aborts the process.
        if !std::thread::panicking() {
            let turn = self.scheduler.wait_for_a_turn();
            self.lock = None;
            drop(turn);
            self.scheduler.released.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::roles::assured_preemptions;
    use super::*;

    /// Every order of the calls that are left, with at most `preemptions` switches away from a process that has more.
    fn orders(
        left: [usize; 3],
        order: Vec<usize>,
        preemptions: usize,
        all: &mut BTreeSet<Vec<usize>>,
    ) {
        if left == [0; 3] {
            all.insert(order.clone());
        }
        for actor in (0..3).filter(|&actor| left[actor] > 0) {
            let preempts = order
                .last()
                .is_some_and(|&last| last != actor && left[last] > 0);
            if let Some(preemptions) = preemptions.checked_sub(preempts.into()) {
                let left = std::array::from_fn(|other| left[other] - usize::from(other == actor));
                orders(left, [&order[..], &[actor]].concat(), preemptions, all);
            }
        }
    }

    /// The report's "exhaustive" rests on this. With one starting order, loom missed 9 of the 26
    /// orders of two processes within a bound of two.
    #[test]
    fn loom_tries_every_order_of_calls_within_the_stated_bound() {
        for (actors, calls, bound) in [
            (2, [4, 4, 0], 1),
            (2, [4, 4, 0], 2),
            (2, [4, 4, 0], 3),
            (3, [3; 3], 2),
            (3, [3; 3], 3),
        ] {
            let seen = Arc::new(std::sync::Mutex::new(BTreeSet::new()));
            let noted = seen.clone();
            explore(actors, bound, move |starting_order| {
                let scheduler = Arc::new(Scheduler::default());
                let spawn = |&actor: &usize| {
                    let process = Scheduled {
                        scheduler: scheduler.clone(),
                        actor,
                    };
                    loom::thread::spawn(move || {
                        (0..calls[actor])
                            .for_each(|_| process.before(Call::Read, Path::new("f")).unwrap())
                    })
                };
                let threads: Vec<_> = starting_order.iter().map(spawn).collect();
                threads
                    .into_iter()
                    .for_each(|thread| thread.join().unwrap());
                noted.lock().unwrap().insert(
                    scheduler
                        .turns
                        .lock()
                        .unwrap()
                        .iter()
                        .map(|turn| turn.actor)
                        .collect::<Vec<_>>(),
                );
            });
            let mut expected = BTreeSet::new();
            orders(
                calls,
                Vec::new(),
                assured_preemptions(actors, bound),
                &mut expected,
            );
            let seen = seen.lock().unwrap();
            let missed: Vec<_> = expected.difference(&seen).collect();
            assert!(
                missed.is_empty(),
                "bound {bound}: saw {}, missed {} of {}: {missed:?}",
                seen.len(),
                missed.len(),
                expected.len()
            );
        }
    }
}
