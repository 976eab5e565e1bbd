//! Makes the operations of a trace on a real directory.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FallocateFlags, RenameFlags};

use crate::{Entry, Image, Ino, Kind, Op, OpKind, Trace};

pub struct Player<'a> {
    root: &'a Path,
    ops: &'a [Op],
    played: usize,
    /// Tells which path leads to which inode.
    pub live: Image,
    /// A file is open from its first use to its last, as a program would have it.
    open: HashMap<Ino, File>,
}

/// The inode that an operation needs to have open.
fn subject(kind: &OpKind) -> Option<Ino> {
    match kind {
        OpKind::Link { ino, .. }
        | OpKind::Truncate { ino, .. }
        | OpKind::Fallocate { ino, .. }
        | OpKind::Chmod { ino, .. }
        | OpKind::Write { ino, .. }
        | OpKind::Sync { ino, .. } => Some(*ino),
        _ => None,
    }
}

impl<'a> Player<'a> {
    pub fn new(root: &'a Path, trace: &'a Trace) -> Self {
        Self {
            root,
            ops: &trace.ops,
            played: 0,
            live: trace.start.clone(),
            open: HashMap::new(),
        }
    }

    pub fn played(&self) -> usize {
        self.played
    }

    pub fn step(&mut self) -> io::Result<()> {
        let op = &self.ops[self.played];
        self.played += 1;
        let number = self.played;
        self.perform(&op.kind).map_err(|cause| {
            io::Error::other(format!("cannot play operation #{number}: {cause}"))
        })?;
        let rest = &self.ops[self.played..];
        self.open
            .retain(|ino, _| rest.iter().any(|op| subject(&op.kind) == Some(*ino)));
        self.live.apply(op)
    }

    fn path(&self, entry: &Entry) -> io::Result<PathBuf> {
        Ok(self
            .root
            .join(self.live.entry_path(entry).ok_or(io::ErrorKind::NotFound)?))
    }

    fn named(&self, ino: Ino) -> Option<PathBuf> {
        Some(self.root.join(self.live.paths(ino).first()?))
    }

    fn file(&mut self, ino: Ino) -> io::Result<&File> {
        if !self.open.contains_key(&ino) {
            let path = self.named(ino).ok_or(io::ErrorKind::NotFound)?;
            self.open.insert(
                ino,
                File::options()
                    .read(true)
                    .write(self.live[ino].kind() == Kind::File)
                    .open(path)?,
            );
        }
        Ok(&self.open[&ino])
    }

    /// The path of an entry that is about to go, having opened what it names if that is used later.
    fn doomed(&mut self, entry: &Entry) -> io::Result<PathBuf> {
        if let Some(ino) = self.live.child(entry.dir, &entry.name)
            && self.live[ino].kind() != Kind::Symlink
            && self.ops[self.played..]
                .iter()
                .any(|op| subject(&op.kind) == Some(ino))
        {
            self.file(ino)?;
        }
        self.path(entry)
    }

    fn perform(&mut self, kind: &OpKind) -> io::Result<()> {
        match kind {
            OpKind::Create { ino, at, mode } => {
                let mut options = File::options();
                options.write(true).mode(*mode);
                let file = match at {
                    Some(at) => options.create_new(true).open(self.path(at)?),
                    None => options.custom_flags(libc::O_TMPFILE).open(self.root),
                };
                self.open.insert(*ino, file?);
            }
            OpKind::Mkdir { at, mode, .. } => {
                DirBuilder::new().mode(*mode).create(self.path(at)?)?
            }
            OpKind::Symlink { at, target, .. } => symlink(&**target, self.path(at)?)?,
            OpKind::Link { ino, at } => match self.named(*ino) {
                Some(path) => fs::hard_link(path, self.path(at)?)?,
                None => {
                    let unnamed = format!("/proc/self/fd/{}", self.file(*ino)?.as_raw_fd());
                    rustix::fs::linkat(CWD, unnamed, CWD, self.path(at)?, AtFlags::SYMLINK_FOLLOW)?;
                }
            },
            OpKind::Unlink { at } => fs::remove_file(self.doomed(at)?)?,
            OpKind::Rmdir { at } => fs::remove_dir(self.doomed(at)?)?,
            OpKind::Rename { from, to } => fs::rename(self.path(from)?, self.doomed(to)?)?,
            OpKind::Exchange { a, b } => {
                rustix::fs::renameat_with(
                    CWD,
                    self.path(a)?,
                    CWD,
                    self.path(b)?,
                    RenameFlags::EXCHANGE,
                )?;
            }
            OpKind::Truncate { ino, len } => self.file(*ino)?.set_len(*len)?,
            OpKind::Fallocate {
                ino,
                offset,
                len,
                keep_size,
            } => {
                let flags = if *keep_size {
                    FallocateFlags::KEEP_SIZE
                } else {
                    FallocateFlags::empty()
                };
                rustix::fs::fallocate(self.file(*ino)?, flags, *offset, *len)?;
            }
            OpKind::Chmod { ino, mode } => self
                .file(*ino)?
                .set_permissions(Permissions::from_mode(*mode))?,
            OpKind::Write { ino, offset, data } => self.file(*ino)?.write_all_at(data, *offset)?,
            OpKind::Sync {
                ino,
                data_only: true,
                ..
            } => self.file(*ino)?.sync_data()?,
            OpKind::Sync { ino, .. } => self.file(*ino)?.sync_all()?,
            OpKind::SyncAll => rustix::fs::syncfs(self.file(Ino::ROOT)?)?,
            OpKind::Touch { .. } | OpKind::SyncFailed { .. } | OpKind::Mark(_) => {}
        }
        Ok(())
    }
}
