//! What a recording knows of the system call behind an operation, beyond its place in the trace.
//!
//! A trace puts each operation where its call returned, as if it took no time. That is wrong for two kinds of call.
//! Others can overtake a sync, which then does not cover them. And a call that remaps a file's blocks takes several
//! operations to describe, though no kill can fall between those.

use std::time::Instant;

use crate::{Op, OpKind, Trace};

/// The system call that made an operation. It is known only in a fresh recording, and is not saved.
#[derive(Clone, Copy, Debug, Default)]
pub struct Syscall {
    /// All operations of one call have the same moment.
    pub(crate) began: Option<Instant>,
    pub(crate) kind: SyscallKind,
    /// Whether its process held a lock on the file that it changes. Only advice goes by this and the next.
    pub(crate) is_under_lock: bool,
    /// Whether a rename from another file system to its path had been refused, so that it is part of a copy.
    pub(crate) follows_refused_move: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum SyscallKind {
    #[default]
    Plain,
    /// A sync that returned only after calls that began later.
    OvertakenSync,
    /// It gives a file the length that it has, which only sets its time.
    IdleTruncate,
    /// It punches, zeroes, collapses, inserts or clones a range. A punched or zeroed one ends at `hole_end`.
    Remap { hole_end: Option<u64> },
}

/// Two recordings of the same calls are equal, whenever they were made.
impl PartialEq for Syscall {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind
    }
}

impl Eq for Syscall {}

impl Syscall {
    pub(crate) fn is_remap(self) -> bool {
        matches!(self.kind, SyscallKind::Remap { .. })
    }
}

impl Op {
    pub(crate) fn is_sync(&self) -> bool {
        matches!(self.kind, OpKind::Sync { .. } | OpKind::SyncAll)
    }
}

impl Trace {
    /// The crash point at which the sync at `index` began. It covers only the operations before that.
    pub(crate) fn start_of_sync(&self, index: usize) -> usize {
        let sync = self.ops[index].syscall;
        if sync.kind != SyscallKind::OvertakenSync {
            return index;
        }
        // All but syncs are in the order in which they began. An operation that an edit has added has no moment.
        let earlier = self.ops[..index].iter().enumerate().rev();
        let in_order = earlier.filter(|(_, op)| !op.is_sync() && op.syscall.began.is_some());
        let overtakers = in_order.take_while(|(_, op)| op.syscall.began > sync.began);
        overtakers.last().map_or(index, |(first, _)| first)
    }

    /// The last crash point, up to `point`, that does not lie inside a remap.
    pub(crate) fn between_calls(&self, point: usize) -> usize {
        let Some(next) = self.ops.get(point).filter(|op| op.syscall.is_remap()) else {
            return point;
        };
        let earlier = self.ops[..point].iter().rev();
        let of_same_call = earlier.take_while(|op| op.syscall.began == next.syscall.began);
        point - of_same_call.count()
    }
}
