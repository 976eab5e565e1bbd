//! A trace taken apart into *cells*, each with a list of versions.
//!
//! A cell is one name in a directory, or one inode's header, size or page. A crash state is a version for
//! every cell, and a model is a rule for which versions may go together.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use foldhash::HashMap;

use super::options::SideFiles;
use crate::image::Header;
use crate::site::Site;
use crate::{Content, Digest, Entry, Ino, ModelSet, Node, OpKind, Timestamp, Trace};

pub(super) type CellId = usize;

/// The crash point of what does not happen.
pub(super) const NEVER: usize = usize::MAX;

/// One version of one cell. Version 0 is the start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Effect {
    pub cell: CellId,
    pub version: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Value {
    Name(Option<Ino>),
    /// The mode, the attributes and perhaps the time, as a position in [`History::headers`].
    Header(usize),
    /// Set by a truncate or fallocate, which are journalled like changes of names.
    SetSize(u64),
    /// Reached by a write.
    GrownSize(u64),
    /// Put on the disk by a punch, before the write that reached it was written out.
    PunchedSize(u64),
    /// The page before the trace. It has a block unless it lay past the end of the file.
    StartPage {
        allocated: bool,
    },
    /// The page after a write, which found the file `len_before` long.
    Written {
        len_before: u64,
    },
    /// The page after a truncate zeroed it from this offset within it.
    Cut {
        from: u64,
    },
    /// The page after the file grew again past such a cut, which is when btrfs does the zeroing.
    Regrown,
}

impl Value {
    /// For a page that was written, the length of its file before that.
    pub fn len_before_write(self) -> Option<u64> {
        match self {
            Self::Written { len_before } => Some(len_before),
            _ => None,
        }
    }
}

/// The promises that a sync can make about a version.
#[derive(Clone, Copy)]
pub(super) enum Stamp {
    /// POSIX guarantees it.
    Synced,
    /// btrfs has put it in its log.
    Logged,
    /// btrfs may have put it in its log.
    Loggable,
}

#[derive(Debug)]
pub(super) struct Version {
    /// The first crash point at which it exists: one past the index of its operation.
    pub since: usize,
    pub value: Value,
    /// The shortest prefix of the journal that it can be seen with, where blocks are overwritten in place.
    pub needs: usize,
    /// The other half of a rename, if this half cannot persist without it.
    pub implies: Option<Effect>,
    /// The crash point from which that no longer holds, since the file has lost its new name too.
    pub implies_until: usize,
    /// The other half of a rename, if it cannot persist without this half.
    pub implied_by: Option<Effect>,
    /// The crash point from which each [`Stamp`] holds.
    pub stamped_at: [usize; 3],
    /// The crash point from which a failed sync has left it clean but unwritten.
    pub failed_at: usize,
}

impl Version {
    pub fn new(since: usize, value: Value) -> Self {
        let stamped_at = [if since == 0 { 0 } else { NEVER }; 3];
        Self {
            since,
            value,
            needs: since,
            implies: None,
            implies_until: NEVER,
            implied_by: None,
            stamped_at,
            failed_at: NEVER,
        }
    }

    pub fn ino(&self) -> Option<Ino> {
        if let Value::Name(ino) = self.value {
            ino
        } else {
            None
        }
    }

    pub fn size(&self) -> u64 {
        let (Value::SetSize(len) | Value::GrownSize(len) | Value::PunchedSize(len)) = self.value
        else {
            unreachable!("not a size cell")
        };
        len
    }

    /// Whether a page at this version has a block, and is no hole.
    pub fn has_block(&self) -> bool {
        !matches!(
            self.value,
            Value::Cut { from: 0 } | Value::StartPage { allocated: false }
        )
    }

    pub fn is_cut_inside(&self) -> bool {
        matches!(self.value, Value::Cut { from: 1.. })
    }

    pub fn is_metadata(&self) -> bool {
        matches!(
            self.value,
            Value::Name(_) | Value::Header(_) | Value::SetSize(_)
        )
    }
}

#[derive(Debug)]
pub(super) enum Place {
    /// `side`: in no state does it lead to a data path.
    Name {
        entry: Entry,
        side: bool,
    },
    Header,
    Size,
    Page(u64),
}

#[derive(Debug)]
pub(super) struct Cell {
    /// The inode that it belongs to; for a name, the directory.
    pub owner: Ino,
    pub place: Place,
    pub versions: Vec<Version>,
    /// For a page, whether any version is a truncate. Most pages have none, and skip those rules.
    pub was_cut: bool,
    /// For a page, whether any write replaced bytes of it.
    pub was_overwritten: bool,
}

impl Cell {
    /// The version that a running program sees at `point`.
    pub fn at(&self, point: usize) -> usize {
        self.versions
            .partition_point(|version| version.since <= point)
            - 1
    }

    /// The newest version that bears `stamp` at `point`.
    pub fn floor(&self, stamp: Stamp, point: usize) -> usize {
        self.versions
            .partition_point(|version| version.stamped_at[stamp as usize] <= point)
            - 1
    }

    /// Whether a failed sync has dropped a version that no later sync made good.
    pub fn is_doubtful(&self, point: usize) -> bool {
        self.versions
            .get(self.floor(Stamp::Synced, point) + 1)
            .is_some_and(|next| next.failed_at <= point)
    }

    /// The newest version of a page, up to `version`, that is more than a cut inside it.
    pub fn last_written(&self, version: usize) -> usize {
        self.versions[..=version]
            .iter()
            .rposition(|version| !version.is_cut_inside())
            .unwrap_or(0)
    }

    pub fn entry(&self) -> &Entry {
        let Place::Name { entry, .. } = &self.place else {
            unreachable!("not a name cell")
        };
        entry
    }

    pub fn page_index(&self) -> u64 {
        let Place::Page(index) = self.place else {
            unreachable!("not a page cell")
        };
        index
    }

    pub fn is_side_name(&self) -> bool {
        matches!(self.place, Place::Name { side: true, .. })
    }
}

/// An inode that the trace touches, or a directory above one.
#[derive(Debug)]
pub(super) struct Inode {
    /// As it was at the start, or when it was created.
    pub first: Node,
    pub header: CellId,
    pub size: CellId,
    pub pages: BTreeMap<u64, CellId>,
    /// The least length that it has had so far. A page past that has no block until it is written.
    pub shortest: u64,
    /// The digest of what no cell covers.
    pub untouched: Digest,
    /// For a directory, the cells of its entries.
    pub names: Vec<CellId>,
    /// The effects that gave it a name or took one away.
    pub naming: Vec<Effect>,
    /// The effect that gave it its first name, if the trace made it.
    pub created: Option<Effect>,
    /// Whether some state may hold it under two names.
    pub aliased: bool,
    /// Whether `fallocate` reserved space for it.
    pub preallocated: bool,
    /// Modification times, by the crash point from which each holds.
    pub times: Vec<(usize, Timestamp)>,
}

impl Inode {
    pub fn mtime_at(&self, point: usize) -> Timestamp {
        let begun = self.times.partition_point(|(since, _)| *since <= point);
        self.times[begun - 1].1
    }
}

/// How far the journal is certain to have reached.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Committed {
    /// Where data is journalled too.
    pub with_data: usize,
    /// Where only metadata is.
    pub metadata: usize,
    /// Where syncs of single inodes bypass the journal.
    pub by_sync_all: usize,
}

pub(super) struct History {
    pub trace: Trace,
    pub side_files: Option<SideFiles>,
    /// The models that were asked for.
    pub models: ModelSet,
    pub cells: Vec<Cell>,
    pub inodes: HashMap<Ino, Inode>,
    /// Each with its key.
    pub headers: Vec<(Header, u64)>,
    pub name_cells: HashMap<Entry, CellId>,
    /// For each operation.
    pub effects: Vec<Vec<Effect>>,
    /// For each operation, the page edges at which it may stop, if it writes to a data file.
    pub stops: Vec<Range<u64>>,
    /// For each crash point.
    pub committed: Vec<Committed>,
    /// For each operation, once they have been asked for.
    pub sites: OnceLock<Vec<Site>>,
}

impl History {
    pub fn version(&self, effect: Effect) -> &Version {
        &self.cells[effect.cell].versions[effect.version]
    }

    /// The header at a version of its cell, and its key.
    pub fn header(&self, effect: Effect) -> &(Header, u64) {
        let Value::Header(position) = self.version(effect).value else {
            unreachable!("not a header cell")
        };
        &self.headers[position]
    }

    pub fn is_side(&self, path: &Path) -> bool {
        self.side_files
            .as_ref()
            .is_some_and(|side| (side.matches)(path))
    }

    /// The offset and bytes of the write that made a version.
    pub fn write_of(&self, version: &Version) -> (u64, &Content) {
        let OpKind::Write { offset, data, .. } = &self.trace.ops[version.since - 1].kind else {
            unreachable!("only writes make written pages and grown sizes");
        };
        (*offset, data)
    }
}
