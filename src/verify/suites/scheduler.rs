//! Lets loom decide which process makes the next file call, and gives the processes blocking locks.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use loom::sync::{Condvar, Mutex, MutexGuard};

use crate::store::disk::{KernelLock, Sharing, Vfs};
use crate::verify::plants::PRIVATE_LEASE_SUFFIX;
use crashgate_vfs::{Call, Layer};

/// No execution of a race makes this many calls unless it is stuck in a loop.
const BRANCHES_MAX: usize = 20_000;

/// Calls `execute` once for each of loom's executions. It must spawn the actors in the order given.
///
/// Loom counts any choice but its default as a preemption, even that of who goes first, or next after
/// a thread ends. Trying every starting order frees the first choice; [`bounds`] allows for the others.
pub(super) fn explore(
    actors: usize,
    preemptions: usize,
    execute: impl Fn(&[usize]) + Clone + Send + Sync + 'static,
) {
    let mut loom = loom::model::Builder::new();
    // Loom reads these from the environment, and when one of its limits stops it, it seems to have passed.
    (
        loom.max_permutations,
        loom.max_duration,
        loom.checkpoint_file,
    ) = (None, None, None);
    (
        loom.preemption_bound,
        loom.max_branches,
        loom.log,
        loom.location,
    ) = (Some(preemptions), BRANCHES_MAX, false, false);
    for starting_order in (0..actors).permutations(actors) {
        let execute = execute.clone();
        loom.check(move || execute(&starting_order));
    }
}

fn assured_preemptions(actors: usize, preemptions: usize) -> usize {
    preemptions.saturating_sub(actors.saturating_sub(2))
}

/// What [`explore`] is exhaustive within, for the report.
pub(crate) fn bounds(actors: usize, preemptions: usize) -> String {
    match assured_preemptions(actors, preemptions) {
        assured if assured == preemptions => format!("preemptions: up to {assured}"),
        assured => format!("preemptions: up to {assured}, and some orders with {preemptions}"),
    }
}

/// One call, in the order that loom chose.
pub(super) struct Turn {
    pub actor: usize,
    pub call: Call,
    pub path: PathBuf,
}

#[derive(Default)]
struct Holders {
    kernel_locks: Vec<(PathBuf, Sharing)>,
    /// Writers that know only the lease, and have begun to take it.
    foreign: usize,
}

/// The shared state of one execution. Taking `holders` is where loom may switch threads.
#[derive(Default)]
pub(super) struct Scheduler {
    holders: Mutex<Holders>,
    released: Condvar,
    /// Outside loom's sight, so that reading it is no point to switch at.
    pub turns: std::sync::Mutex<Vec<Turn>>,
}

impl Scheduler {
    fn holders(&self) -> MutexGuard<'_, Holders> {
        self.holders.lock().unwrap()
    }

    /// Waiting by polling would give loom endless schedules.
    fn holders_once(&self, ready: impl Fn(&Holders) -> bool) -> MutexGuard<'_, Holders> {
        let mut holders = self.holders();
        while !ready(&holders) {
            holders = self.released.wait(holders).unwrap();
        }
        holders
    }

    fn release(&self, release: impl FnOnce(&mut Holders)) {
        release(&mut self.holders());
        self.released.notify_all();
    }

    fn log(&self, actor: usize, call: Call, path: &Path) {
        self.turns.lock().unwrap().push(Turn {
            actor,
            call,
            path: path.into(),
        });
    }

    pub(super) fn turns_taken(&self) -> usize {
        self.turns.lock().unwrap().len()
    }

    /// Runs a foreign writer. Others that find its lease sleep until it has finished.
    pub(super) fn as_foreigner<T>(&self, write: impl FnOnce() -> T) -> T {
        self.holders().foreign += 1;
        let result = write();
        self.release(|holders| holders.foreign -= 1);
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
        let unseen = call == Call::Sync || path.to_string_lossy().ends_with(PRIVATE_LEASE_SUFFIX);
        if !unseen && call != Call::Lock {
            let _turn = self.scheduler.holders();
            self.scheduler.log(self.actor, call, path);
        }
        Ok(())
    }

    fn lock(
        &self,
        below: &dyn Vfs,
        dir: &Path,
        sharing: Sharing,
        patience: Duration,
    ) -> io::Result<Option<KernelLock>> {
        let conflicts = |(held, how): &(PathBuf, Sharing)| {
            held == dir && (*how, sharing) != (Sharing::Shared, Sharing::Shared)
        };
        let mut holders = self
            .scheduler
            .holders_once(|holders| !holders.kernel_locks.iter().any(conflicts));
        below.lock(dir, sharing, patience)?;
        holders.kernel_locks.push((dir.into(), sharing));
        self.scheduler.log(self.actor, Call::Lock, dir);
        Ok(Some(Box::new(Held {
            scheduler: self.scheduler.clone(),
            dir: dir.into(),
        })))
    }

    fn sleep(&self, below: &dyn Vfs, duration: Duration) {
        // Time passes only while no live process could be the one that we are waiting for.
        let _holders = self.scheduler.holders_once(|holders| holders.foreign == 0);
        below.sleep(duration);
    }
}

struct Held {
    scheduler: Arc<Scheduler>,
    dir: PathBuf,
}

impl Drop for Held {
    fn drop(&mut self) {
        // Taking a loom lock while unwinding aborts the process.
        if !std::thread::panicking() {
            self.scheduler.release(|holders| {
                let position = holders
                    .kernel_locks
                    .iter()
                    .position(|(held, _)| *held == self.dir);
                holders
                    .kernel_locks
                    .swap_remove(position.expect("a held lock is listed"));
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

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
