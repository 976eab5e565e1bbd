//! Making sure that no traced process is left as a zombie.
//!
//! A zombie still answers to its id, so a lock file that names it would look live in the next state. An
//! orphan goes to `init`, which in a container may never reap it. So while anything is traced, this process
//! adopts its orphaned descendants, and reaps those that it has traced.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, PoisonError};

use nix::sys::prctl::{get_child_subreaper, set_child_subreaper};
use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions, pidfd_open, waitid};

/// How many reapers there are, and whether the process adopted orphans before the first.
static ADOPTION: Mutex<(usize, bool)> = Mutex::new((0, false));

pub struct Reaper {
    /// Processes that have ended, and that their parents may not have reaped yet. Each is held by a
    /// descriptor too, since its id may pass to another.
    ended: Vec<(Pid, OwnedFd)>,
}

impl Reaper {
    pub fn new() -> Self {
        let (count, did_before) = &mut *ADOPTION.lock().unwrap_or_else(PoisonError::into_inner);
        if *count == 0 {
            *did_before = get_child_subreaper().unwrap_or(false);
            // Where this fails, orphans go to `init` as usual.
            let _ = set_child_subreaper(true);
        }
        *count += 1;
        Self { ended: Vec::new() }
    }

    /// Takes note of a task that has reported its end.
    pub fn add(&mut self, task: nix::unistd::Pid) {
        self.ended
            .retain(|(id, _)| rustix::process::test_kill_process(*id).is_ok());
        // A thread, or a child of our own, is gone already.
        let open = |id| Some((id, pidfd_open(id, PidfdFlags::empty()).ok()?));
        self.ended
            .extend(Pid::from_raw(task.as_raw()).and_then(open));
    }

    /// Reaps those that have come to us because their parents died first.
    pub fn reap(&mut self) {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG;
        self.ended
            .retain(|(_, process)| waitid(WaitId::PidFd(process.as_fd()), options).is_err());
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        self.reap();
        let (count, did_before) = &mut *ADOPTION.lock().unwrap_or_else(PoisonError::into_inner);
        *count -= 1;
        if *count == 0 {
            let _ = set_child_subreaper(*did_before);
        }
    }
}
