//! Makes the operations of a trace on a real directory.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FallocateFlags, RenameFlags};

use crate::real_files::make_special;
use crate::{Entry, Image, Ino, Kind, Op, OpKind, PAGE_BYTES, Trace};

/// Plays a trace, one operation at a time.
pub struct Player<'a> {
    root: &'a Path,
    ops: &'a [Op],
    played: usize,
    /// Tells which path leads to which inode.
    live: Image,
    /// A file is open from its first use to its last, as a program would have it.
    open: HashMap<Ino, File>,
}

/// The inode that an operation needs to have open.
fn inode_needed(kind: &OpKind) -> Option<Ino> {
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

    pub fn root(&self) -> &Path {
        self.root
    }

    /// How many operations have been played.
    pub fn played(&self) -> usize {
        self.played
    }

    /// The pages that were written or cut so far, of files that still have a name. A page is listed
    /// once for each change, with its file's path under the root.
    pub fn written_pages(&self) -> Vec<(PathBuf, u64)> {
        let mut found = Vec::new();
        for op in &self.ops[..self.played] {
            let (ino, bytes) = match &op.kind {
                OpKind::Write { ino, offset, data } => (ino, *offset..offset + data.len() as u64),
                OpKind::Truncate { ino, len } => (ino, *len..*len),
                _ => continue,
            };
            if let Some(path) = self.live.paths(*ino).pop() {
                let pages = bytes.start / PAGE_BYTES..bytes.end.div_ceil(PAGE_BYTES);
                found.extend(pages.map(|page| (path.clone(), page)));
            }
        }
        found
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
            .retain(|ino, _| rest.iter().any(|op| inode_needed(&op.kind) == Some(*ino)));
        self.live.apply(op)
    }

    fn path(&self, entry: &Entry) -> io::Result<PathBuf> {
        let relative = self.live.entry_path(entry).ok_or(io::ErrorKind::NotFound)?;
        Ok(self.root.join(relative))
    }

    fn any_path(&self, ino: Ino) -> Option<PathBuf> {
        Some(self.root.join(self.live.paths(ino).first()?))
    }

    fn file(&mut self, ino: Ino) -> io::Result<&File> {
        if !self.open.contains_key(&ino) {
            let path = self.any_path(ino).ok_or(io::ErrorKind::NotFound)?;
            let is_file = self.live[ino].kind() == Kind::File;
            let file = File::options().read(true).write(is_file).open(path)?;
            self.open.insert(ino, file);
        }
        Ok(&self.open[&ino])
    }

    /// The path of an entry that is about to go. What it names is opened first if it is used later.
    fn path_to_remove(&mut self, entry: &Entry) -> io::Result<PathBuf> {
        if let Some(ino) = self.live.child(entry.dir, &entry.name)
            && self.live[ino].kind() != Kind::Symlink
            && self.ops[self.played..]
                .iter()
                .any(|op| inode_needed(&op.kind) == Some(ino))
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
            OpKind::Link { ino, at } => match self.any_path(*ino) {
                Some(path) => fs::hard_link(path, self.path(at)?)?,
                None => {
                    let unnamed = format!("/proc/self/fd/{}", self.file(*ino)?.as_raw_fd());
                    rustix::fs::linkat(CWD, unnamed, CWD, self.path(at)?, AtFlags::SYMLINK_FOLLOW)?;
                }
            },
            OpKind::Unlink { at } => fs::remove_file(self.path_to_remove(at)?)?,
            OpKind::Rmdir { at } => fs::remove_dir(self.path_to_remove(at)?)?,
            OpKind::Rename { from, to } => fs::rename(self.path(from)?, self.path_to_remove(to)?)?,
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
            OpKind::Mknod { at, special, .. } => make_special(&self.path(at)?, *special)?,
            OpKind::SetAttributes { .. } => return Err(io::ErrorKind::Unsupported.into()),
            OpKind::Touch { .. } | OpKind::SyncFailed { .. } | OpKind::Mark(_) => {}
        }
        Ok(())
    }
}
