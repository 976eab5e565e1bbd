//! What a call will do to the recorded directory if it succeeds.
//!
//! That is worked out before the call runs, while its names and offsets can still be looked up.

use std::time::Instant;

use libc::{O_ACCMODE, O_APPEND, O_CREAT, O_DIRECT, O_DSYNC, O_PATH, O_SYNC, O_TMPFILE, O_TRUNC};

use super::builder::{TraceBuilder, check_file_len};
use super::call::{Action, Call, Target, WriteRequest};
use super::mappings::Mappings;
use super::schedule::Access;
use super::tasks::JobId;
use super::tracee::{Cursor, Tracee};
use crate::syscall::SyscallKind;
use crate::{Entry, Ino, Kind, NoVerdict, OpKind, Syscall};

/// Direct I/O must be aligned to a disk's sector, and none is smaller than this.
const SECTOR_BYTES: u64 = 512;

pub enum Effect {
    /// The call concerns the data, and changes nothing.
    Look,
    /// It writes to the stdout of this job.
    Print(JobId),
    /// It returns a descriptor for a new file, which `O_TMPFILE` gives no name.
    Create(Option<Entry>),
    /// It makes a directory, a symbolic link, a socket or a pipe.
    Make(Entry),
    /// It links, removes or renames: this operation.
    Rebind(OpKind),
    /// It truncates or reserves space: this operation.
    Resize(Ino, OpKind),
    Write(Write),
    /// It changes bytes in a way that is learnt by reading the file afterwards.
    Rewrite(Ino),
    /// It sets a mode, an owner or an extended attribute.
    SetMode(Ino),
    SetTime(Ino),
    /// It syncs files, or parts of them: these operations.
    Sync(Vec<OpKind>),
    SyncAll,
    /// It closes a descriptor that can write, of a file that has unsynced bytes.
    Close(Ino),
    /// It maps a file, shared, through a descriptor that can write.
    Map {
        ino: Ino,
        writable: bool,
    },
    /// It makes mappings of these files writable.
    AllowStores(Vec<Ino>),
}

pub struct Write {
    pub ino: Ino,
    pub offset: u64,
    /// The sync that follows, of the bytes written only.
    pub sync: Option<WriteSync>,
    /// Whether ext4 and XFS would refuse it as direct I/O. A tmpfs would not.
    pub is_misaligned: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteSync {
    Data,
    Full,
}

/// What is needed to work out an effect.
pub struct Context<'a> {
    pub tracee: Tracee,
    pub builder: &'a TraceBuilder<'a>,
    pub mappings: &'a Mappings,
}

impl Context<'_> {
    /// The effect of a call that names no file.
    pub fn of_fileless(&self, action: &Action) -> Result<Option<Effect>, NoVerdict> {
        Ok(match action {
            Action::SyncAll => Some(Effect::SyncAll),
            Action::SyncMapped { addresses } => {
                let parts = self.mappings.within(self.tracee, addresses)?;
                let sync = |(ino, bytes)| OpKind::Sync {
                    ino,
                    data_only: true,
                    range: Some(bytes),
                };
                (!parts.is_empty()).then(|| Effect::Sync(parts.into_iter().map(sync).collect()))
            }
            Action::AllowStores { addresses } => {
                let parts = self.mappings.within(self.tracee, addresses)?;
                let files: Vec<_> = parts.into_iter().map(|(ino, _)| ino).collect();
                (!files.is_empty()).then_some(Effect::AllowStores(files))
            }
            _ => None,
        })
    }

    /// The effect of a call whose first file does not exist.
    pub fn of_missing(&self, call: &Call) -> Option<Effect> {
        let file = &call.files[0];
        self.builder.relative(file)?;
        Some(match (&call.action, self.builder.entry(file)) {
            (Action::Open { flags }, Some(at)) if flags & O_CREAT != 0 => Effect::Create(Some(at)),
            (Action::Make { .. } | Action::Bind { .. }, Some(at)) => Effect::Make(at),
            _ => Effect::Look,
        })
    }

    /// The effect of a call whose first file is `ino`.
    pub fn of_existing(&self, call: &Call, ino: Ino) -> Result<Option<Effect>, NoVerdict> {
        let file = &call.files[0];
        let is_file = self.builder.image[ino].kind() == Kind::File;
        let is_special = self.builder.image[ino].kind() == Kind::Special;
        Ok(match call.action {
            // What passes through a socket or a pipe is not stored, and such a call may wait for another task.
            Action::Open { .. } | Action::Read | Action::Write(_) | Action::Reach { .. }
                if is_special =>
            {
                None
            }
            Action::Open { flags } if flags & O_PATH != 0 => Some(Effect::Look),
            Action::Open { flags } if flags & O_TMPFILE == O_TMPFILE => Some(Effect::Create(None)),
            Action::Open { flags } if flags & O_TRUNC != 0 && is_file => {
                Some(self.truncate(ino, 0)?)
            }
            Action::Link | Action::Remove | Action::Rename { .. } => {
                self.rebinding(call, ino).map(Effect::Rebind)
            }
            Action::Write(ref request) if is_file => {
                let cursor = self.cursor(file)?;
                Some(Effect::Write(self.write(ino, request, &cursor)))
            }
            Action::Allocate { mode, offset, len } if is_file => allocate(ino, mode, offset, len)?,
            Action::Clone if is_file => Some(Effect::Rewrite(ino)),
            Action::Truncate { len } if is_file => Some(self.truncate(ino, len)?),
            Action::SetAttribute => Some(Effect::SetMode(ino)),
            Action::SetTime => Some(Effect::SetTime(ino)),
            Action::Sync { data_only } => Some(Effect::Sync(vec![OpKind::Sync {
                ino,
                data_only,
                range: None,
            }])),
            Action::SyncAll => Some(Effect::SyncAll),
            Action::Map { writable } if is_file => {
                let can_write = self.cursor(file)?.flags & O_ACCMODE == libc::O_RDWR;
                can_write.then_some(Effect::Map { ino, writable })
            }
            Action::Close if self.builder.unsynced.contains(&ino) => {
                let can_write = self.cursor(file)?.flags & O_ACCMODE != libc::O_RDONLY;
                can_write.then_some(Effect::Close(ino))
            }
            Action::Close => None,
            _ => Some(Effect::Look),
        })
    }

    fn cursor(&self, file: &Target) -> std::io::Result<Cursor> {
        match file {
            Target::Descriptor(fd) => self.tracee.cursor(*fd),
            Target::Path(_) => unreachable!("these calls take a descriptor"),
        }
    }

    fn truncate(&self, ino: Ino, len: u64) -> Result<Effect, NoVerdict> {
        // The kernel refuses a negative length.
        if len == self.builder.len_of(ino) || (len as i64) < 0 {
            return Ok(Effect::SetTime(ino));
        }
        check_file_len(len)?;
        Ok(Effect::Resize(ino, OpKind::Truncate { ino, len }))
    }

    fn rebinding(&self, call: &Call, ino: Ino) -> Option<OpKind> {
        let entry = |index: usize| self.builder.entry(&call.files[index]);
        let is_dir = self.builder.image[ino].kind() == Kind::Dir;
        Some(match call.action {
            Action::Link => OpKind::Link { ino, at: entry(1)? },
            Action::Remove if is_dir => OpKind::Rmdir { at: entry(0)? },
            Action::Remove => OpKind::Unlink { at: entry(0)? },
            Action::Rename { exchange: true } => OpKind::Exchange {
                a: entry(0)?,
                b: entry(1)?,
            },
            _ => OpKind::Rename {
                from: entry(0)?,
                to: entry(1)?,
            },
        })
    }

    fn write(&self, ino: Ino, request: &WriteRequest, cursor: &Cursor) -> Write {
        let opened_with = |flags| cursor.flags & flags == flags;
        let asks_for = |flag| request.flags & flag != 0;
        let appends =
            asks_for(libc::RWF_APPEND) || (opened_with(O_APPEND) && !asks_for(libc::RWF_NOAPPEND));
        // On Linux an append ignores the offset that the call gives.
        let offset = if appends {
            self.builder.len_of(ino)
        } else {
            request.offset.unwrap_or(cursor.offset)
        };
        let sync = if opened_with(O_SYNC) || asks_for(libc::RWF_SYNC) {
            Some(WriteSync::Full)
        } else if opened_with(O_DSYNC) || asks_for(libc::RWF_DSYNC) {
            Some(WriteSync::Data)
        } else {
            None
        };
        let buffers = request.buffers.iter().filter(|buffer| buffer.len > 0);
        let mut edges = buffers.flat_map(|buffer| [offset, buffer.base as u64, buffer.len as u64]);
        Write {
            ino,
            offset,
            sync,
            is_misaligned: opened_with(O_DIRECT) && edges.any(|edge| edge % SECTOR_BYTES != 0),
        }
    }
}

fn allocate(ino: Ino, mode: i32, offset: u64, len: u64) -> Result<Option<Effect>, NoVerdict> {
    // The kernel refuses these.
    if (offset as i64) < 0 || (len as i64) <= 0 {
        return Ok(None);
    }
    if mode & libc::FALLOC_FL_PUNCH_HOLE == 0 {
        check_file_len(offset + len)?;
    }
    if mode & !libc::FALLOC_FL_KEEP_SIZE != 0 {
        return Ok(Some(Effect::Rewrite(ino)));
    }
    let reserve = OpKind::Fallocate {
        ino,
        offset,
        len,
        keep_size: mode != 0,
    };
    Ok(Some(Effect::Resize(ino, reserve)))
}

impl Effect {
    pub fn access(&self) -> Access {
        match self {
            Self::Print(_) => Access::Print,
            Self::Look | Self::Close(_) | Self::Map { .. } | Self::AllowStores(_) => Access::Look,
            Self::Write(Write { sync: Some(_), .. }) | Self::Sync(_) | Self::SyncAll => {
                Access::Sync
            }
            _ => Access::Change,
        }
    }

    /// The call that is about to run, and at which its task has stood since `arrived`.
    pub fn syscall(&self, action: &Action, arrived: Instant) -> Syscall {
        const MAKES_HOLE: i32 = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_ZERO_RANGE;
        let hole_end = match action {
            Action::Allocate { mode, offset, len } if mode & MAKES_HOLE != 0 => Some(offset + len),
            _ => None,
        };
        let (began, kind) = match self {
            // The time for which a sync was held stands for the time that a disk takes.
            Self::Sync(_) | Self::SyncAll => (arrived, SyscallKind::Plain),
            Self::Rewrite(_) => (Instant::now(), SyscallKind::Remap { hole_end }),
            Self::SetTime(_) if !matches!(action, Action::SetTime) => {
                (Instant::now(), SyscallKind::IdleTruncate)
            }
            _ => (Instant::now(), SyscallKind::Plain),
        };
        Syscall {
            began: Some(began),
            kind,
            ..Syscall::default()
        }
    }
}

/// The entries that the operation of an [`Effect::Rebind`] changes.
pub fn entries_of(op: &OpKind) -> Vec<&Entry> {
    match op {
        OpKind::Link { at, .. } | OpKind::Unlink { at } | OpKind::Rmdir { at } => vec![at],
        OpKind::Rename { from, to } => vec![from, to],
        OpKind::Exchange { a, b } => vec![a, b],
        _ => unreachable!("no other operation rebinds a name"),
    }
}

/// The files that the operations of an [`Effect::Sync`] cover.
pub fn synced_files(syncs: &[OpKind]) -> Vec<Ino> {
    let file = |op: &OpKind| match op {
        OpKind::Sync { ino, .. } => *ino,
        _ => unreachable!("these are syncs"),
    };
    syncs.iter().map(file).collect()
}
