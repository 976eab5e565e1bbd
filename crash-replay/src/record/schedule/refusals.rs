//! Which commands of a race were refused a lock, and never got it. Only that excuses a failure.
//!
//! A lock is one of the kernel's, an address that a socket binds, or a name that only one can make. Programs meet
//! names that exist for many reasons, as `mkdir -p` does. So a name counts only if another command made it in this
//! run, and it was removed again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use libc::{O_CREAT, O_EXCL};
use nix::unistd::Pid;

use crate::record::builder::identity;
use crate::record::call::{Action, LockChange, Target};
use crate::record::observer::Examined;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Lock {
    /// By the real file, and the first byte.
    Kernel((u64, u64), u64),
    Name(PathBuf),
    Address,
}

/// What a call does if it succeeds.
struct Attempt {
    job: usize,
    takes: Option<Lock>,
    removes: Option<PathBuf>,
}

#[derive(Default)]
pub struct Refusals {
    under_way: BTreeMap<Pid, Attempt>,
    /// The job that last made each name.
    makers: BTreeMap<PathBuf, usize>,
    removed: BTreeSet<PathBuf>,
    refused: BTreeSet<(usize, Lock)>,
}

impl Refusals {
    /// Tells whether it needs to hear of the call's return.
    pub fn begins(&mut self, examined: &Examined) -> bool {
        let tracee = examined.stopped.tracee;
        let files = &examined.call.files;
        let path = |index: usize| match files.get(index)? {
            Target::Path(argument) => Some(argument.path.clone()),
            Target::Descriptor(_) => None,
        };
        let name = |index| path(index).map(Lock::Name);
        let (takes, removes) = match &examined.call.action {
            Action::Lock(request)
                if matches!(request.change, LockChange::Shared | LockChange::Exclusive) =>
            {
                let real = tracee.metadata(&files[0]).ok();
                let lock = real.map(|real| Lock::Kernel(identity(&real), request.bytes.start));
                (lock, None)
            }
            Action::Open { flags } if flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL => {
                (name(0), None)
            }
            Action::Make { .. } => (name(0), None),
            Action::Bind { .. } => (name(0).or(Some(Lock::Address)), None),
            Action::Link => (name(1), None),
            Action::Rename { .. } => (name(1), path(0)),
            Action::Remove => (None, path(0)),
            _ => return false,
        };
        let job = examined.job.number;
        self.under_way.insert(
            tracee.0,
            Attempt {
                job,
                takes,
                removes,
            },
        );
        true
    }

    pub fn returned(&mut self, task: Pid, result: i64) {
        let Some(Attempt {
            job,
            takes,
            removes,
        }) = self.under_way.remove(&task)
        else {
            return;
        };
        let errno = i32::try_from(-result).unwrap_or(0);
        self.removed.extend(removes.filter(|_| errno <= 0));
        let Some(lock) = takes else {
            return;
        };
        if errno <= 0 {
            if let Lock::Name(path) = &lock {
                self.makers.insert(path.clone(), job);
            }
            self.refused.remove(&(job, lock));
            return;
        }
        let is_held = match &lock {
            // A wait for one that is interrupted has run into the program's timeout.
            Lock::Kernel(..) => !matches!(errno, libc::EBADF | libc::EINVAL | libc::ENOLCK),
            Lock::Address => errno == libc::EADDRINUSE,
            Lock::Name(path) => {
                matches!(errno, libc::EEXIST | libc::ENOTEMPTY | libc::EADDRINUSE)
                    && self.makers.get(path).is_some_and(|maker| *maker != job)
            }
        };
        self.refused.extend(is_held.then_some((job, lock)));
    }

    /// A task that is killed while it waits for a lock, as under `timeout`, has not got it.
    pub fn ended(&mut self, task: Pid) {
        self.returned(task, -i64::from(libc::EINTR));
    }

    /// The jobs that were refused.
    pub fn jobs(&self) -> BTreeSet<usize> {
        let is_of_a_lock = |(_, lock): &&(usize, Lock)| match lock {
            Lock::Name(path) => self.removed.contains(path),
            Lock::Kernel(..) | Lock::Address => true,
        };
        self.refused
            .iter()
            .filter(is_of_a_lock)
            .map(|it| it.0)
            .collect()
    }
}
