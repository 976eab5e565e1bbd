//! The operations that a trace is made of. They name inodes and entries, never paths, so a rename does not change
//! what an earlier operation means.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Attributes, Caller, Content, Entry, Ino, ModelSet, Name, Special, Syscall, Timestamp};

/// One call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Op {
    /// When it ran. It becomes the modification time of what it changes.
    #[serde(rename = "time_ms")]
    pub time: Timestamp,
    /// What it did.
    pub kind: OpKind,
    /// Who made it, in a program that `check` recorded.
    #[serde(skip)]
    pub caller: Caller,
    /// The attributes that the inode which it makes has from the first, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub born_with: Option<Box<Attributes>>,
    /// The system call that made it, in a program that was recorded.
    #[serde(skip)]
    pub syscall: Syscall,
    /// For a recorded mark, the number of the job that printed or exited.
    #[serde(skip)]
    pub job: usize,
}

impl Op {
    /// An operation with no known caller.
    pub fn new(time: Timestamp, kind: OpKind) -> Self {
        Self {
            time,
            kind,
            caller: Caller::default(),
            born_with: None,
            syscall: Syscall::default(),
            job: 0,
        }
    }
}

/// What a call did. A new inode takes any unused number, such as [`Image::next_ino`](crate::Image::next_ino).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum OpKind {
    /// A new empty file; `O_TMPFILE` gives it no name.
    Create {
        ino: Ino,
        at: Option<Entry>,
        mode: u32,
    },
    /// A new directory.
    Mkdir { ino: Ino, at: Entry, mode: u32 },
    /// A new symbolic link.
    Symlink { ino: Ino, at: Entry, target: Name },
    /// A new socket or named pipe.
    Mknod {
        ino: Ino,
        at: Entry,
        mode: u32,
        special: Special,
    },
    /// One more name for `ino`.
    Link { ino: Ino, at: Entry },
    /// Removes a name of a file or symbolic link.
    Unlink { at: Entry },
    /// Removes an empty directory.
    Rmdir { at: Entry },
    /// Moves a name, replacing whatever `to` named.
    Rename { from: Entry, to: Entry },
    /// Swaps two names (`RENAME_EXCHANGE`).
    Exchange { a: Entry, b: Entry },
    /// Sets a file's length.
    Truncate { ino: Ino, len: u64 },
    /// Reserves space, and grows the file unless `keep_size`. Record the modes that change bytes as writes.
    Fallocate {
        ino: Ino,
        offset: u64,
        len: u64,
        keep_size: bool,
    },
    /// Sets the permission bits.
    Chmod { ino: Ino, mode: u32 },
    /// Changes the owner or an extended attribute, which may change the permission bits too.
    SetAttributes {
        ino: Ino,
        mode: u32,
        attributes: Attributes,
    },
    /// Sets the modification time. Only the times that a check has found to matter tell two states apart.
    Touch {
        ino: Ino,
        #[serde(rename = "mtime_ms")]
        mtime: Timestamp,
    },
    /// Writes bytes.
    Write {
        ino: Ino,
        offset: u64,
        data: Content,
    },
    /// `fsync` of a file or directory, or `fdatasync` if `data_only`; of just `range` for `O_SYNC` and `msync`.
    Sync {
        ino: Ino,
        data_only: bool,
        range: Option<Range<u64>>,
    },
    /// `sync` or `syncfs`.
    SyncAll,
    /// A sync that returned an error. No later sync covers the pages that were dirty, until they are written again.
    SyncFailed { ino: Ino },
    /// Something that the outside world saw, and that no crash takes back.
    Mark(Mark),
}

/// A promise or a sign of progress. The last one before a crash point is that point's *phase*.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Mark {
    /// The program printed these bytes.
    Output(Content),
    /// The program exited with this code.
    Exit(i32),
    /// The caller's operation with this number began.
    Began(usize),
    /// The caller's operation with this number was acknowledged.
    Acknowledged(usize),
    /// The program acknowledged a commit by this name, which the read must show from now on.
    Item(String),
    /// The program is about to make the first change of the commit with this number.
    Committing(usize),
    /// Under these models the commits up to this number are on the disk, so only the program can take them back.
    Durable {
        /// The models.
        models: ModelSet,
        /// The number of the last such commit, or `usize::MAX` for the result of the whole run.
        commit: usize,
    },
    /// The program has crashed or ended, and its recovery begins.
    Restart,
    /// The recovery is over, and the next write begins.
    NextWrite,
}

impl Mark {
    /// Whether it says that a commit or an operation is done.
    pub(crate) fn is_acknowledgement(&self) -> bool {
        matches!(self, Self::Acknowledged(_) | Self::Item(_))
    }
}

impl OpKind {
    /// Whether it changes what a running program sees of the files, which a sync or a mark does not.
    pub(crate) fn is_change(&self) -> bool {
        !matches!(
            self,
            Self::Sync { .. } | Self::SyncAll | Self::SyncFailed { .. } | Self::Mark(_)
        )
    }

    /// The names that it makes, moves or removes.
    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        let (first, second) = match self {
            Self::Create { at, .. } => (at.as_ref(), None),
            Self::Mkdir { at, .. }
            | Self::Symlink { at, .. }
            | Self::Mknod { at, .. }
            | Self::Link { at, .. }
            | Self::Unlink { at }
            | Self::Rmdir { at } => (Some(at), None),
            Self::Rename { from: a, to: b } | Self::Exchange { a, b } => (Some(a), Some(b)),
            _ => (None, None),
        };
        first.into_iter().chain(second)
    }

    /// The file that it changes or syncs, if it has nothing to do with names.
    pub(crate) fn inode(&self) -> Option<Ino> {
        match self {
            Self::Truncate { ino, .. }
            | Self::Fallocate { ino, .. }
            | Self::Chmod { ino, .. }
            | Self::SetAttributes { ino, .. }
            | Self::Touch { ino, .. }
            | Self::Write { ino, .. }
            | Self::Sync { ino, .. }
            | Self::SyncFailed { ino } => Some(*ino),
            _ => None,
        }
    }

    /// Whether it only tells the judges how far the run has come, and stands for nothing that the program did.
    pub(crate) fn is_our_own_mark(&self) -> bool {
        matches!(self, Self::Mark(Mark::Committing(_) | Mark::Durable { .. }))
    }

    /// A plain `fsync` of a file or directory.
    pub fn fsync(ino: Ino) -> Self {
        Self::Sync {
            ino,
            data_only: false,
            range: None,
        }
    }
}
