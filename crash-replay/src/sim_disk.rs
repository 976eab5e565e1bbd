//! A running file system in memory that records what is done to it.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::image::{DIR_MODE, FILE_MODE};
use crate::{
    Body, Content, Entry, Image, Ino, InvalidTrace, Kind, Mark, Name, Op, OpKind, Timestamp, Trace,
};

/// A file system in memory. Calls fail with the errno that Linux gives; permissions are not enforced.
///
/// An [`Ino`] serves as an open file: it stays usable after its last name is gone, and needs no closing.
#[derive(Clone, Debug)]
pub struct SimDisk {
    image: Image,
    trace: Option<Trace>,
    now_ms: i64,
}

/// What `stat` reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stat {
    /// The inode.
    pub ino: Ino,
    /// Its type.
    pub kind: Kind,
    /// The length of a file or of a link's target; 0 for a directory.
    pub len: u64,
    /// Permission bits.
    pub mode: u32,
    /// Modification time, in milliseconds since 1970.
    pub mtime_ms: i64,
}

impl SimDisk {
    /// A disk that holds `start`, all of it durable, and records a trace. Its clock reads 0.
    pub fn new(start: Image) -> Self {
        Self {
            trace: Some(Trace::new(start.clone())),
            ..Self::unrecorded(start)
        }
    }

    /// A disk that records nothing.
    pub fn unrecorded(start: Image) -> Self {
        Self {
            image: start,
            trace: None,
            now_ms: 0,
        }
    }

    /// The disk that a process killed at the end of `trace` leaves: recording goes on, and what was not
    /// synced is visible but still not durable. Pair it with [`Trace::cut`].
    pub fn resume(trace: Trace) -> Result<Self, InvalidTrace> {
        let now_ms = trace.ops.last().map_or(0, |op| op.time.ms());
        Ok(Self {
            image: trace.end()?,
            trace: Some(trace),
            now_ms,
        })
    }

    /// The files as a running program sees them.
    pub fn image(&self) -> &Image {
        &self.image
    }

    /// As [`image`](Self::image), consuming the disk.
    pub fn into_image(self) -> Image {
        self.image
    }

    /// The trace so far, unless the disk is [`unrecorded`](Self::unrecorded).
    pub fn trace(&self) -> Option<&Trace> {
        self.trace.as_ref()
    }

    /// Hands over the trace so far, and stops recording.
    pub fn take_trace(&mut self) -> Option<Trace> {
        self.trace.take()
    }

    /// The time given to operations, in milliseconds since 1970.
    pub fn now_ms(&self) -> i64 {
        self.now_ms
    }

    /// Sets the clock, which never moves by itself.
    pub fn set_clock(&mut self, now_ms: i64) {
        self.now_ms = now_ms;
    }

    /// Performs and records any operation.
    pub fn apply(&mut self, kind: OpKind) -> io::Result<()> {
        let op = Op {
            time: Timestamp::from_ms(self.now_ms),
            kind,
        };
        self.image.apply(&op)?;
        if let Some(trace) = &mut self.trace {
            trace.ops.push(op);
        }
        Ok(())
    }

    /// The directory and last component of `path`, for [`apply`](Self::apply).
    pub fn entry(&self, path: impl AsRef<Path>) -> io::Result<Entry> {
        let path = path.as_ref();
        let (parent, name) =
            path.parent()
                .zip(path.file_name())
                .ok_or_else(|| match self.image.follow(path) {
                    Ok(_) => Errno::EXIST.into(),
                    Err(cause) => cause,
                })?;
        let dir = self.image.follow(parent)?;
        self.image.directory(dir)?;
        Ok(Entry::new(dir, name))
    }

    /// Opens an existing file or directory, following symbolic links.
    pub fn open(&self, path: impl AsRef<Path>) -> io::Result<Ino> {
        self.image.follow(path)
    }

    /// Creates a file that must not exist (`O_CREAT | O_EXCL`), with mode 644.
    pub fn create(&mut self, path: impl AsRef<Path>) -> io::Result<Ino> {
        self.create_with_mode(path, FILE_MODE)
    }

    /// As [`create`](Self::create), with these permission bits.
    pub fn create_with_mode(&mut self, path: impl AsRef<Path>, mode: u32) -> io::Result<Ino> {
        let ino = self.image.next_ino();
        self.apply(OpKind::Create {
            ino,
            at: Some(self.entry(path)?),
            mode,
        })
        .map(|()| ino)
    }

    /// All the bytes of an open file.
    pub fn content(&self, ino: Ino) -> io::Result<&Content> {
        Ok(self.image.content(ino)?)
    }

    /// Fills as much of `buffer` as the file has from `offset`, and returns how much that was.
    pub fn read_at(&self, ino: Ino, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.content(ino)?.read_at(offset, buffer))
    }

    /// Writes all of `data` at `offset`.
    pub fn write_at(&mut self, ino: Ino, offset: u64, data: &[u8]) -> io::Result<()> {
        if self.trace.is_none() || data.is_empty() {
            return Ok(self
                .image
                .write(ino, offset, data, Timestamp::from_ms(self.now_ms))?);
        }
        self.apply(OpKind::Write {
            ino,
            offset,
            data: data.into(),
        })
    }

    /// Writes all of `data` at the end of the file.
    pub fn append(&mut self, ino: Ino, data: &[u8]) -> io::Result<()> {
        self.write_at(ino, self.content(ino)?.len() as u64, data)
    }

    /// Cuts a file, or grows it with zeros.
    pub fn set_len(&mut self, ino: Ino, len: u64) -> io::Result<()> {
        self.apply(OpKind::Truncate { ino, len })
    }

    /// Sets the permission bits.
    pub fn chmod(&mut self, ino: Ino, mode: u32) -> io::Result<()> {
        self.apply(OpKind::Chmod { ino, mode })
    }

    /// Sets the modification time to now.
    pub fn touch(&mut self, ino: Ino) -> io::Result<()> {
        self.apply(OpKind::Touch {
            ino,
            mtime: Timestamp::from_ms(self.now_ms),
        })
    }

    /// Describes an open inode.
    pub fn fstat(&self, ino: Ino) -> io::Result<Stat> {
        let node = self.image.node(ino).ok_or(Errno::BADF)?;
        let len = match &node.body {
            Body::File(content) => content.len(),
            Body::Dir => 0,
            Body::Symlink(target) => target.as_bytes().len(),
        };
        Ok(Stat {
            ino,
            kind: node.kind(),
            len: len as u64,
            mode: node.mode,
            mtime_ms: node.mtime.ms(),
        })
    }

    /// Describes what `path` leads to.
    pub fn stat(&self, path: impl AsRef<Path>) -> io::Result<Stat> {
        self.fstat(self.image.follow(path)?)
    }

    /// As [`stat`](Self::stat), but describes a symbolic link itself.
    pub fn lstat(&self, path: impl AsRef<Path>) -> io::Result<Stat> {
        self.fstat(self.image.lookup(path)?)
    }

    /// The target of a symbolic link.
    pub fn read_link(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        match &self.image[self.image.lookup(path)?].body {
            Body::Symlink(target) => Ok(PathBuf::from(&**target)),
            _ => Err(Errno::INVAL.into()),
        }
    }

    /// The entries of a directory, sorted by name.
    pub fn list<P: AsRef<Path>>(
        &self,
        path: P,
    ) -> io::Result<impl Iterator<Item = (&Name, Kind)> + use<'_, P>> {
        let dir = self.image.follow(path)?;
        self.image.directory(dir)?;
        Ok(self
            .image
            .entries(dir)
            .map(|(name, ino)| (name, self.image[ino].kind())))
    }

    /// Creates a directory, with mode 755.
    pub fn mkdir(&mut self, path: impl AsRef<Path>) -> io::Result<Ino> {
        let ino = self.image.next_ino();
        self.apply(OpKind::Mkdir {
            ino,
            at: self.entry(path)?,
            mode: DIR_MODE,
        })
        .map(|()| ino)
    }

    /// Creates a directory and those above it, as far as they are missing.
    pub fn mkdir_all(&mut self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = path.as_ref();
        if self.stat(path).is_ok_and(|found| found.kind == Kind::Dir) {
            return Ok(());
        }
        path.parent()
            .map_or(Ok(()), |parent| self.mkdir_all(parent))?;
        self.mkdir(path).map(drop)
    }

    /// Creates a symbolic link at `path`.
    pub fn symlink(&mut self, target: impl AsRef<Path>, path: impl AsRef<Path>) -> io::Result<()> {
        let target = Name::new(target.as_ref());
        self.apply(OpKind::Symlink {
            ino: self.image.next_ino(),
            at: self.entry(path)?,
            target,
        })
    }

    /// Gives what `existing` names a second name.
    pub fn link(&mut self, existing: impl AsRef<Path>, path: impl AsRef<Path>) -> io::Result<()> {
        self.apply(OpKind::Link {
            ino: self.image.lookup(existing)?,
            at: self.entry(path)?,
        })
    }

    /// Removes an empty directory.
    pub fn rmdir(&mut self, path: impl AsRef<Path>) -> io::Result<()> {
        self.apply(OpKind::Rmdir {
            at: self.entry(path)?,
        })
    }

    /// Removes a name of a file or symbolic link.
    pub fn unlink(&mut self, path: impl AsRef<Path>) -> io::Result<()> {
        self.apply(OpKind::Unlink {
            at: self.entry(path)?,
        })
    }

    /// Moves a name, replacing whatever `to` named.
    pub fn rename(&mut self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        self.apply(OpKind::Rename {
            from: self.entry(from)?,
            to: self.entry(to)?,
        })
    }

    /// `fsync` of an open file or directory.
    pub fn sync(&mut self, ino: Ino) -> io::Result<()> {
        self.apply(OpKind::fsync(ino))
    }

    /// `fdatasync` of an open file or directory.
    pub fn sync_data(&mut self, ino: Ino) -> io::Result<()> {
        self.apply(OpKind::Sync {
            ino,
            data_only: true,
            range: None,
        })
    }

    /// Opens a directory and syncs it.
    pub fn sync_dir(&mut self, path: impl AsRef<Path>) -> io::Result<()> {
        self.sync(self.open(path)?)
    }

    /// Records that a sync of `ino` failed. No later sync covers the pages that were dirty, until they are
    /// written again. The caller reports the error.
    pub fn sync_failed(&mut self, ino: Ino) -> io::Result<()> {
        self.apply(OpKind::SyncFailed { ino })
    }

    /// Records something that the outside world saw.
    pub fn mark(&mut self, mark: Mark) {
        self.apply(OpKind::Mark(mark))
            .expect("a mark changes nothing");
    }
}
