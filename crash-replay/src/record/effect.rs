//! What a call will do to the recorded directory if it succeeds, and the operations that follow when it has.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use libc::{O_APPEND, O_CREAT, O_DSYNC, O_SYNC, O_TMPFILE, O_TRUNC};
use nix::sys::uio::RemoteIoVec;

use super::builder::TraceBuilder;
use super::call::Call;
use super::tracee::{Target, Tracee};
use crate::FaultKind::{self, FailedSync, Io, NoSpace, ShortWrite};
use crate::{Entry, Ino, Kind, Name, NoVerdict, OpKind};

pub enum Effect {
    /// Known in full before the call.
    Ops(Vec<OpKind>),
    /// The call returns a descriptor for the new file.
    Create {
        at: Option<Entry>,
    },
    Make {
        name: Target,
        at: Entry,
    },
    Write(Write),
    /// Learnt by reading the file afterwards.
    Rewrite {
        file: Target,
        ino: Ino,
    },
    SetAttribute {
        file: Target,
        ino: Ino,
        time: bool,
    },
}

pub struct Write {
    file: Target,
    ino: Ino,
    offset: u64,
    pub buffers: Vec<RemoteIoVec>,
    /// Whether a sync of the bytes written follows, and whether that is for data only.
    sync: Option<bool>,
    pub may_block: bool,
}

impl Effect {
    /// `ino` is our inode for the first file that the call names, if it has one.
    pub fn of(
        call: Call,
        ino: Option<Ino>,
        tracee: Tracee,
        journal: &TraceBuilder,
    ) -> Result<Option<Self>, NoVerdict> {
        let one = |op| Some(Self::Ops(vec![op]));
        let is_new = |name: &Target| tracee.metadata(name).is_err();
        let is_file = |ino: Ino| journal.image[ino].kind() == Kind::File;
        Ok(match (call, ino) {
            (Call::Open { flags, .. }, Some(_)) if flags & O_TMPFILE == O_TMPFILE => {
                Some(Self::Create { at: None })
            }
            (Call::Open { flags, .. }, Some(ino))
                if flags & O_TRUNC != 0 && journal.len_of(ino) > 0 =>
            {
                one(OpKind::Truncate { ino, len: 0 })
            }
            (Call::Open { file, flags }, None) if flags & O_CREAT != 0 && is_new(&file) => {
                journal.entry(&file).map(|at| Self::Create { at: Some(at) })
            }
            (Call::Make { name }, None) if is_new(&name) => {
                journal.entry(&name).map(|at| Self::Make { name, at })
            }
            (Call::Link { name, .. }, Some(ino)) => journal
                .entry(&name)
                .and_then(|at| one(OpKind::Link { ino, at })),
            (Call::Remove { name }, Some(ino)) => journal.entry(&name).and_then(|at| {
                one(if journal.image[ino].kind() == Kind::Dir {
                    OpKind::Rmdir { at }
                } else {
                    OpKind::Unlink { at }
                })
            }),
            (Call::Rename { from, to, exchange }, Some(_)) => journal
                .entry(&from)
                .zip(journal.entry(&to))
                .and_then(|(from, to)| {
                    one(if exchange {
                        OpKind::Exchange { a: from, b: to }
                    } else {
                        OpKind::Rename { from, to }
                    })
                }),
            (
                Call::Write {
                    file: file @ Target::Descriptor(fd),
                    buffers,
                    offset,
                    flags,
                    may_block,
                },
                Some(ino),
            ) if is_file(ino) => {
                let cursor = tracee.cursor(fd)?;
                let appends = (cursor.flags & O_APPEND != 0 && flags & libc::RWF_NOAPPEND == 0)
                    || flags & libc::RWF_APPEND != 0;
                let offset = if appends {
                    journal.len_of(ino)
                } else {
                    offset.unwrap_or(cursor.offset)
                };
                let full = cursor.flags & O_SYNC == O_SYNC || flags & libc::RWF_SYNC != 0;
                let sync = (full || cursor.flags & O_DSYNC != 0 || flags & libc::RWF_DSYNC != 0)
                    .then_some(!full);
                Some(Self::Write(Write {
                    file,
                    ino,
                    offset,
                    buffers,
                    sync,
                    may_block,
                }))
            }
            (
                Call::Allocate {
                    file,
                    mode,
                    offset,
                    len,
                },
                Some(ino),
            ) if is_file(ino) => {
                journal.make_room(
                    offset
                        .saturating_add(len)
                        .saturating_sub(journal.len_of(ino)),
                )?;
                match mode {
                    0 | libc::FALLOC_FL_KEEP_SIZE => one(OpKind::Fallocate {
                        ino,
                        offset,
                        len,
                        keep_size: mode != 0,
                    }),
                    _ => Some(Self::Rewrite { file, ino }),
                }
            }
            (Call::Clone { file }, Some(ino)) if is_file(ino) => Some(Self::Rewrite { file, ino }),
            (Call::Truncate { len, .. }, Some(ino)) if len != journal.len_of(ino) => {
                one(OpKind::Truncate { ino, len })
            }
            (Call::SetAttribute { file }, Some(ino)) => Some(Self::SetAttribute {
                file,
                ino,
                time: false,
            }),
            (Call::SetTime { file }, Some(ino)) => Some(Self::SetAttribute {
                file,
                ino,
                time: true,
            }),
            (Call::Sync { data_only, .. }, Some(ino)) => one(OpKind::Sync {
                ino,
                data_only,
                range: None,
            }),
            (Call::SyncAll { file: None }, _) | (Call::SyncAll { .. }, Some(_)) => {
                one(OpKind::SyncAll)
            }
            (Call::SyncMapped { addresses }, _) => {
                let syncs = tracee
                    .shared_mappings(&addresses)?
                    .into_iter()
                    .filter_map(|mapping| {
                        let ino = journal.by_number(mapping.device, mapping.inode)?;
                        Some(OpKind::Sync {
                            ino,
                            data_only: true,
                            range: Some(mapping.bytes),
                        })
                    });
                Some(syncs.collect::<Vec<_>>())
                    .filter(|syncs| !syncs.is_empty())
                    .map(Self::Ops)
            }
            _ => None,
        })
    }

    /// The ways in which the call can fail.
    pub fn faults(&self) -> &'static [FaultKind] {
        match self {
            Self::Write(write)
                if write
                    .buffers
                    .iter()
                    .map(|buffer| buffer.len.min(2))
                    .sum::<usize>()
                    > 1 =>
            {
                &[NoSpace, Io, ShortWrite]
            }
            Self::Write(_) | Self::Create { .. } | Self::Make { .. } => &[NoSpace, Io],
            Self::Rewrite { .. } | Self::SetAttribute { .. } => &[],
            Self::Ops(ops) => match ops[0] {
                OpKind::Sync { .. } => &[FailedSync],
                OpKind::SyncAll => &[],
                OpKind::Unlink { .. } | OpKind::Rmdir { .. } | OpKind::Truncate { .. } => &[Io],
                _ => &[NoSpace, Io],
            },
        }
    }

    /// Records what the call leaves behind when we make it fail.
    pub fn record_failure(self, journal: &mut TraceBuilder) -> Result<(), NoVerdict> {
        let Self::Ops(ops) = self else { return Ok(()) };
        ops.into_iter().try_for_each(|op| match op {
            OpKind::Sync { ino, .. } => journal.push(OpKind::SyncFailed { ino }),
            _ => Ok(()),
        })
    }

    /// Records the call, which has returned `result`.
    pub fn record(
        self,
        tracee: Tracee,
        result: u64,
        journal: &mut TraceBuilder,
    ) -> Result<(), NoVerdict> {
        match self {
            Self::Ops(ops) => ops.into_iter().try_for_each(|op| journal.push(op)),
            Self::Create { at } => {
                let real = tracee.metadata(&Target::Descriptor(result as i32))?;
                let ino = journal.adopt(&real);
                journal.push(OpKind::Create {
                    ino,
                    at,
                    mode: real.mode() & 0o7777,
                })
            }
            Self::Make { name, at } => {
                let real = tracee.metadata(&name)?;
                let mode = real.mode() & 0o7777;
                let op = if real.is_dir() {
                    OpKind::Mkdir {
                        ino: journal.adopt(&real),
                        at,
                        mode,
                    }
                } else if real.is_symlink() {
                    let target = Name::new(fs::read_link(tracee.reach(&name))?);
                    OpKind::Symlink {
                        ino: journal.adopt(&real),
                        at,
                        target,
                    }
                } else if real.is_file() {
                    OpKind::Create {
                        ino: journal.adopt(&real),
                        at: Some(at),
                        mode,
                    }
                } else {
                    return Ok(());
                };
                journal.push(op)
            }
            Self::Write(_) if result == 0 => Ok(()),
            Self::Write(write) => write.record(tracee, result, journal),
            Self::Rewrite { file, ino } => journal.catch_up(ino, &File::open(tracee.reach(&file))?),
            Self::SetAttribute { file, ino, time } => {
                let real = tracee.metadata(&file)?;
                let mode = real.mode() & 0o7777;
                if time {
                    journal.push(OpKind::Touch {
                        ino,
                        mtime: crate::Timestamp::modified(&real),
                    })
                } else if mode != journal.image[ino].mode {
                    journal.push(OpKind::Chmod { ino, mode })
                } else {
                    Ok(())
                }
            }
        }
    }
}

impl Write {
    fn record(
        self,
        tracee: Tracee,
        length: u64,
        journal: &mut TraceBuilder,
    ) -> Result<(), NoVerdict> {
        journal.make_room(length)?;
        let Self { ino, offset, .. } = self;
        journal.push(OpKind::Write {
            ino,
            offset,
            data: self.bytes(tracee, length as usize)?.into(),
        })?;
        let range = Some(offset..offset + length);
        self.sync.map_or(Ok(()), |data_only| {
            journal.push(OpKind::Sync {
                ino,
                data_only,
                range,
            })
        })
    }

    fn bytes(&self, tracee: Tracee, length: usize) -> io::Result<Vec<u8>> {
        if !self.buffers.is_empty() {
            return tracee.gather(&self.buffers, length);
        }
        let mut bytes = vec![0; length];
        File::open(tracee.reach(&self.file))?.read_exact_at(&mut bytes, self.offset)?;
        Ok(bytes)
    }
}
