//! A node of the gate's searches: a disk, what is promised of it, and the handles that are open on it.

use std::sync::Arc;

use crash_replay::Image;
use crash_replay::explore::{Disk, Key, NamedFault};

use super::story::Story;
use crate::action::Action;
use crate::judge::Phase;
use crate::keys::FileKeys;
use crate::layout::Layout;

/// How many handles can be open at once.
pub(super) const HANDLES: usize = 2;

#[derive(Clone)]
pub(super) struct Node<L: Layout> {
    pub disk: Disk,
    /// The keys of the files that a process sees.
    pub files: FileKeys,
    /// The key of the disk, unsynced work included. States are counted by it.
    pub disk_key: Key,
    /// Nothing is in flight in it.
    pub phase: Phase<L>,
    /// The operation that the last move left unacknowledged.
    pub interrupted: Option<usize>,
    /// How many moves led here.
    pub moves: usize,
    pub handles: [Option<Arc<Use>>; HANDLES],
    /// `None` at the start, and in a search that keeps no stories.
    pub story: Option<Arc<Story>>,
}

/// The last use of an open handle. A handle cannot be cloned, so it is rebuilt by making all its uses again.
pub(super) struct Use {
    pub earlier: Option<Arc<Use>>,
    /// The files that it found, and the clock.
    pub files: Image,
    pub now_ms: i64,
    pub action: Action,
    pub fault: Option<NamedFault>,
    /// Stands for all that the handle can remember.
    pub key: Key,
    /// How many moves had been made after it.
    pub moves: usize,
}

impl Use {
    /// Every use of the handle, in order.
    pub(super) fn all(&self) -> Vec<&Use> {
        let newest_first = std::iter::successors(Some(self), |it| it.earlier.as_deref());
        let mut uses: Vec<&Use> = newest_first.collect();
        uses.reverse();
        uses
    }
}
