//! Locks as `flock` gives them: on an inode, whatever becomes of its name, and gone after a crash.

use crate::Ino;

/// Whom a lock admits beside its holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    /// Other shared holders.
    Shared,
    /// Nobody.
    Exclusive,
}

/// A lock that is held, until it is given to [`SimDisk::unlock`](super::SimDisk::unlock).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LockId(u64);

#[derive(Clone, Debug, Default)]
pub(super) struct Locks {
    held: Vec<(LockId, Ino, LockMode)>,
    granted: u64,
}

impl Locks {
    pub(super) fn try_lock(&mut self, ino: Ino, mode: LockMode) -> Option<LockId> {
        let excludes_us = |&(_, held, held_mode): &(LockId, Ino, LockMode)| {
            held == ino && (held_mode == LockMode::Exclusive || mode == LockMode::Exclusive)
        };
        if self.held.iter().any(excludes_us) {
            return None;
        }
        self.granted += 1;
        let id = LockId(self.granted);
        self.held.push((id, ino, mode));
        Some(id)
    }

    pub(super) fn unlock(&mut self, id: LockId) {
        self.held.retain(|(held, ..)| *held != id);
    }
}
