//! What each kind of journal means for one cell: the oldest and the newest version that a crash may leave.
//!
//! These bounds decide every verdict. Too narrow, and a loss passes; too wide, and a safe program fails. The
//! evidence for each model's choice of rules stands beside it in `model/table.rs`.

use super::cut::JournalCut;
use super::history::{Cell, History, Place, Stamp, Value};
use crate::PAGE_BYTES;
use crate::model::Journal;

/// The versions that a cell may have, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Bounds {
    pub oldest: usize,
    pub newest: usize,
}

impl Bounds {
    pub fn new(oldest: usize, newest: usize) -> Self {
        Self { oldest, newest }
    }

    pub fn exactly(version: usize) -> Self {
        Self::new(version, version)
    }
}

impl JournalCut {
    /// The versions that `cell` may have after this crash.
    pub fn bounds(&self, history: &History, cell: &Cell) -> Bounds {
        if cell.versions.len() == 1 {
            return Bounds::exactly(0);
        }
        let point = self.stretch.last;
        let committed = self.committed(history, cell);
        let synced = cell.floor(Stamp::Synced, point);
        let journal = self.model.rules().journal;
        let bounds = match (journal, &cell.place) {
            // A failed sync marks a page clean without writing it, so a later commit passes it by.
            (Journal::DataAndMetadata, Place::Page(_)) if cell.is_doubtful(point) => {
                Bounds::new(synced.min(committed), committed)
            }
            // Everything moves together, so the end of the journal decides every cell.
            (Journal::PageCache | Journal::DataAndMetadata, _) => Bounds::exactly(committed),
            // Nothing ties a cell to any other: it is no older than its own last sync, and that is all.
            (Journal::None, _) => Bounds::new(synced, cell.at(point)),

            // A truncate is journalled, so the last one that was committed holds. Growth by a write is
            // recorded only when its pages go out, so it may lag by any amount.
            (Journal::Metadata, Place::Size) => Bounds::new(
                last_truncate(cell, synced, committed),
                committed.max(synced),
            ),
            // Writeback takes pages in any order, and an overwrite waits for no commit.
            (Journal::Metadata, Place::Page(_)) => Bounds::new(synced, self.in_place(cell)),
            // Names and headers are journalled in the order of their calls.
            (Journal::Metadata, Place::Name { .. } | Place::Header) => Bounds::exactly(committed),

            // As with a journal, except that the log may hold a size that no transaction has committed.
            (Journal::CopyOnWrite, Place::Size) => {
                let loggable = cell.floor(Stamp::Loggable, point);
                Bounds::new(
                    last_truncate(cell, synced, committed),
                    committed.max(loggable),
                )
            }
            // A page goes to a new block, which only a commit or its own sync points at. Space reserved by
            // `fallocate` is the exception, since it is written in place.
            (Journal::CopyOnWrite, Place::Page(_)) => {
                let is_reserved = history.inodes[&cell.owner].preallocated;
                let newest = if is_reserved {
                    self.in_place(cell)
                } else {
                    committed
                };
                Bounds::new(synced, newest.max(synced))
            }
            // The log is replayed over the last commit. It holds what a sync must log, and maybe what it may.
            (Journal::CopyOnWrite, Place::Name { .. } | Place::Header) => Bounds::new(
                committed.max(cell.floor(Stamp::Logged, point)),
                committed.max(cell.floor(Stamp::Loggable, point)),
            ),
        };
        debug_assert!(bounds.newest <= cell.at(point), "a version from the future");
        bounds
    }

    /// The newest version of a page whose block the journal has allocated.
    fn in_place(&self, cell: &Cell) -> usize {
        let allocated = cell.versions.partition_point(|it| it.needs <= self.prefix) - 1;
        allocated.min(cell.at(self.stretch.last))
    }

    /// The version at the end of the journal.
    fn committed(&self, history: &History, cell: &Cell) -> usize {
        // Where every call is whole or absent, so is one that takes several operations to describe.
        let prefix = match self.model.is_sequential() {
            true => history.trace.between_calls(self.prefix),
            false => self.prefix,
        };
        let whole = cell.at(prefix);
        let Some(stop) = self.stop else { return whole };
        // The versions that the stopped write made come last, and those past its stop last of all.
        let reached = cell.versions[..=whole].partition_point(|version| {
            let is_past_stop = match (&cell.place, version.value) {
                (Place::Page(index), _) => *index >= stop,
                (_, Value::GrownSize(len)) => len > stop * PAGE_BYTES,
                _ => false,
            };
            version.since < self.prefix || !is_past_stop
        });
        reached - 1
    }
}

/// The newest size from `synced` to `committed` that a truncate or `fallocate` set; or else `synced`.
fn last_truncate(size: &Cell, synced: usize, committed: usize) -> usize {
    let set = (synced..=committed).rfind(|version| size.versions[*version].is_metadata());
    set.unwrap_or(synced)
}
