//! Lets loom decide which process makes the next file call, and gives the processes blocking locks.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use loom::sync::{Condvar, Mutex, MutexGuard};

use crate::disk::{KernelLock, Sharing, Vfs};
use crate::verify::layer::{Call, Layer};
use crate::verify::plants::PRIVATE_LEASE_SUFFIX;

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
        self.turns.lock().unwrap().push(Turn { actor, call, path: path.into() });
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
        let mut holders = self.scheduler.holders_once(|holders| !holders.kernel_locks.iter().any(conflicts));
        below.lock(dir, sharing, patience)?;
        holders.kernel_locks.push((dir.into(), sharing));
        self.scheduler.log(self.actor, Call::Lock, dir);
        Ok(Some(Box::new(Held { scheduler: self.scheduler.clone(), dir: dir.into() })))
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
                let position = holders.kernel_locks.iter().position(|(held, _)| *held == self.dir);
                holders.kernel_locks.swap_remove(position.expect("a held lock is listed"));
            });
        }
    }
}
