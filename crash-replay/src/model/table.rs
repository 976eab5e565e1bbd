//! The rules of each model, with the evidence for them.
//!
//! "Seen" means that `crashgate kernel` found such a state after cutting a real file system, and a litmus
//! test of that name keeps it in the model. A cut can prove a model too strict, never too loose, so a rule
//! that no cut can provoke rests on what the hardware or the standard promises.

use std::fmt;
use std::str::FromStr;

use enumset::EnumSetType;
use serde::{Deserialize, Serialize};

/// A rule for which states a crash may leave.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, EnumSetType,
)]
#[enumset(no_super_impls, no_ops)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Model {
    /// The process dies and the machine keeps running.
    Kill,
    /// Power loss on ext4 with `data=journal`.
    Ext4Journal,
    /// Power loss on ext4 with its default options.
    Ext4,
    /// Power loss on XFS.
    Xfs,
    /// Power loss on btrfs.
    Btrfs,
    /// Power loss on a file system that gives only what POSIX promises.
    Posix,
}

/// All that the search knows of a model.
pub(crate) struct Rules {
    pub name: &'static str,
    /// The models whose every state this one allows too.
    pub includes: &'static [Model],
    pub journal: Journal,
    pub growth: Growth,
    pub zeroing: Zeroing,
    /// Whether a lost append may read as what the disk held before, and not as zeros.
    pub shows_garbage: bool,
    /// Whether an append may stop at any byte, and not only at a page edge.
    pub tears_appends: bool,
    /// Whether a page that is overwritten may be left with some sectors old and some new.
    pub tears_overwrites: bool,
}

/// What keeps effects in the order of their calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Journal {
    /// The page cache survives, so every call that returned is there.
    PageCache,
    /// Data and metadata pass through one journal, so the state is an earlier moment of the run.
    DataAndMetadata,
    /// Only names, modes and truncates are journalled. Pages are written in place, at any time.
    Metadata,
    /// Transactions commit in order, and a sync jumps the queue by writing its inode to a log. Pages are
    /// written to new blocks, which only a commit or a sync makes visible.
    CopyOnWrite,
    /// Nothing: only a sync of the inode itself makes an effect durable.
    None,
}

/// How the size that an append reaches is tied to its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Growth {
    /// It may persist with none of them.
    Independent,
    /// It persists once the page at the new end has.
    AfterLastPage,
    /// It persists with whichever page is written first.
    WithFirstPage,
}

/// When the bytes that a truncate cut from inside a page are zeroed on the disk. Until then they come back if
/// the file grows again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Zeroing {
    /// With the truncate itself.
    WithSize,
    /// When the page that the truncate dirtied is written out.
    WithPage,
    /// Only when a later write or growth dirties the page, and that is written out.
    OnRegrowth,
}

/// Every call that returned is in the page cache. The write under way may stop at a page edge, where the
/// kernel looks for a fatal signal.
const KILL: Rules = Rules {
    name: "kill",
    includes: &[],
    journal: Journal::PageCache,
    growth: Growth::Independent,
    zeroing: Zeroing::WithSize,
    shows_garbage: false,
    tears_appends: false,
    tears_overwrites: false,
};

/// The journal is replayed whole or not at all, which also mends a torn page. Seen: `lost-write` and
/// `rename-undone`, and none of the litmus outcomes that need reordering.
const EXT4_JOURNAL: Rules = Rules {
    name: "ext4-journal",
    includes: &[Model::Kill],
    journal: Journal::DataAndMetadata,
    ..KILL
};

const EXT4: Rules = Rules {
    name: "ext4",
    includes: &[Model::Kill, Model::Ext4Journal],
    // Delayed allocation leaves data out of the transaction. Seen: `replace-rename`, `page-order`.
    journal: Journal::Metadata,
    // The size is journalled while the extent is still unwritten, which reads as zeros. Seen: `zero-tail`.
    growth: Growth::Independent,
    // A page is overwritten in place, and a disk promises atomicity only for one sector.
    tears_overwrites: true,
    ..KILL
};

const XFS: Rules = Rules {
    name: "xfs",
    // The size on disk moves when the write at the new end completes. Seen: `append-hole`, never `zero-tail`.
    growth: Growth::AfterLastPage,
    // The zeroing is an ordinary dirty page. Seen: `cut-returns`.
    zeroing: Zeroing::WithPage,
    ..EXT4
};

/// No page tears, since a block is never overwritten while the last commit points at it.
const BTRFS: Rules = Rules {
    name: "btrfs",
    includes: &[Model::Kill, Model::Ext4Journal],
    // Seen: `dir-order`, `both-names`.
    journal: Journal::CopyOnWrite,
    // Seen: `long-zero-tail`, never `zero-tail`.
    growth: Growth::WithFirstPage,
    // Seen: `cut-returns`, even after the truncate was synced.
    zeroing: Zeroing::OnRegrowth,
    ..KILL
};

/// A definition, not a measurement: whatever the standard leaves open may happen.
const POSIX: Rules = Rules {
    name: "posix",
    includes: &[
        Model::Kill,
        Model::Ext4Journal,
        Model::Ext4,
        Model::Xfs,
        Model::Btrfs,
    ],
    journal: Journal::None,
    growth: Growth::Independent,
    zeroing: Zeroing::OnRegrowth,
    shows_garbage: true,
    tears_appends: true,
    tears_overwrites: true,
};

impl Model {
    /// Every model, from the one that allows the fewest states to the one that allows the most.
    pub const ALL: [Self; 6] = [
        Self::Kill,
        Self::Ext4Journal,
        Self::Ext4,
        Self::Xfs,
        Self::Btrfs,
        Self::Posix,
    ];

    pub(crate) fn rules(self) -> &'static Rules {
        match self {
            Self::Kill => &KILL,
            Self::Ext4Journal => &EXT4_JOURNAL,
            Self::Ext4 => &EXT4,
            Self::Xfs => &XFS,
            Self::Btrfs => &BTRFS,
            Self::Posix => &POSIX,
        }
    }

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        self.rules().name
    }

    /// Whether it allows every state that the stricter model `other` does.
    pub(crate) fn includes(self, other: Self) -> bool {
        self.rules().includes.contains(&other)
    }

    /// Whether data and metadata persist together, in the order of the calls.
    pub(crate) fn is_sequential(self) -> bool {
        matches!(
            self.rules().journal,
            Journal::PageCache | Journal::DataAndMetadata
        )
    }

    /// Whether one more sync can make a state possible. Elsewhere a sync only rules states out.
    pub(crate) fn lets_syncs_overtake(self) -> bool {
        self.rules().journal == Journal::CopyOnWrite
    }

    /// Whether any write may be cut inside a page.
    pub(crate) fn tears(self) -> bool {
        self.rules().tears_appends || self.rules().tears_overwrites
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that no [`Model`] has.
#[derive(Debug, thiserror::Error)]
#[error("unknown file system model {0:?}; choose from {all}", all = Model::ALL.map(Model::name).join(", "))]
pub struct UnknownModel(String);

impl FromStr for Model {
    type Err = UnknownModel;
    fn from_str(name: &str) -> Result<Self, UnknownModel> {
        let named = Self::ALL.into_iter().find(|model| model.name() == name);
        named.ok_or_else(|| UnknownModel(name.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_model_is_listed_and_posix_includes_the_others() {
        let declared = Vec::from_iter(enumset::EnumSet::<Model>::all());
        assert_eq!(declared, Model::ALL);
        assert_eq!(POSIX.includes, &declared[..declared.len() - 1]);
    }

    /// On every other model, a failure that a diagnosis comes upon must spoil a sampled pass.
    #[test]
    fn only_the_log_of_btrfs_lets_a_sync_overtake() {
        let overtaken = Model::ALL.into_iter().filter(|it| it.lets_syncs_overtake());
        assert_eq!(Vec::from_iter(overtaken), [Model::Btrfs]);
    }
}
