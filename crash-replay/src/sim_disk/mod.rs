//! A running file system in memory that records what is done to it.
//!
//! Each method that stands for a system call is one call for [`Faults`]: it is listed once, and can
//! fail as that call can. Looking at the [`image`](SimDisk::image) is no call, and never fails.

mod injector;
mod locks;

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use self::injector::Injector;
use self::locks::Locks;
pub use self::locks::{LockId, LockMode};
use crate::explore::NamedFault;
use crate::image::{DIR_MODE, FILE_MODE};
use crate::{
    Body, CallClass, Content, Entry, FallibleCall, FaultKind, Faults, Image, Ino, InvalidTrace,
    Kind, Mark, Name, Op, OpKind, Timestamp, Trace,
};

/// A file system in memory. Calls fail with the errno that Linux gives; permissions are not enforced.
///
/// An [`Ino`] serves as an open file: it stays usable after its last name is gone, and needs no closing.
#[derive(Clone, Debug)]
pub struct SimDisk {
    image: Image,
    trace: Option<Trace>,
    now_ms: i64,
    injector: Option<Injector>,
    locks: Locks,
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
            injector: None,
            locks: Locks::default(),
        }
    }

    /// The disk that a process killed at the end of `trace` leaves: recording goes on, and what was not
    /// synced is visible but still not durable. Pair it with [`Trace::cut`].
    pub fn resume(trace: Trace) -> Result<Self, InvalidTrace> {
        let now_ms = trace.ops.last().map_or(0, |op| op.time.ms());
        let image = trace.end()?;
        Ok(Self {
            trace: Some(trace),
            now_ms,
            ..Self::unrecorded(image)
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

    /// Performs and records any operation. No fault strikes it.
    pub fn apply(&mut self, kind: OpKind) -> io::Result<()> {
        let op = Op::new(Timestamp::from_ms(self.now_ms), kind);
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
        self.attempt(CallClass::Open, "open", &path)?;
        self.image.follow(path)
    }

    /// Creates a file that must not exist (`O_CREAT | O_EXCL`), with mode 644.
    pub fn create(&mut self, path: impl AsRef<Path>) -> io::Result<Ino> {
        self.create_with_mode(path, FILE_MODE)
    }

    /// As [`create`](Self::create), with these permission bits.
    pub fn create_with_mode(&mut self, path: impl AsRef<Path>, mode: u32) -> io::Result<Ino> {
        self.attempt(CallClass::Create, "create", &path)?;
        let ino = self.image.next_ino();
        let at = Some(self.entry(path)?);
        self.apply(OpKind::Create { ino, at, mode })?;
        Ok(ino)
    }

    /// All the bytes of an open file.
    pub fn content(&self, ino: Ino) -> io::Result<&Content> {
        self.attempt_on(CallClass::Read, "read", ino)?;
        Ok(self.image.content(ino)?)
    }

    /// Fills as much of `buffer` as the file has from `offset`, and returns how much that was.
    pub fn read_at(&self, ino: Ino, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.content(ino)?.read_at(offset, buffer))
    }

    /// Writes at `offset` in one call, and returns how many bytes it took: all, unless a fault strikes.
    pub fn write_some_at(&mut self, ino: Ino, offset: u64, data: &[u8]) -> io::Result<usize> {
        let data = match self.meet(CallClass::Write, "write", || self.path_of(ino)) {
            Some(FaultKind::ShortWrite) => &data[..data.len().div_ceil(2)],
            struck => {
                error_of(struck)?;
                data
            }
        };
        if self.trace.is_none() || data.is_empty() {
            let now = Timestamp::from_ms(self.now_ms);
            self.image.write(ino, offset, data, now)?;
        } else {
            let data = data.into();
            self.apply(OpKind::Write { ino, offset, data })?;
        }
        Ok(data.len())
    }

    /// Writes all of `data` at `offset`, going on after a short write as `write_all` does.
    pub fn write_at(&mut self, ino: Ino, offset: u64, data: &[u8]) -> io::Result<()> {
        let mut written = self.write_some_at(ino, offset, data)?;
        while written < data.len() {
            written += self.write_some_at(ino, offset + written as u64, &data[written..])?;
        }
        Ok(())
    }

    /// As [`write_some_at`](Self::write_some_at), at the end of the file.
    pub fn append_some(&mut self, ino: Ino, data: &[u8]) -> io::Result<usize> {
        let end = self.image.content(ino)?.len();
        self.write_some_at(ino, end as u64, data)
    }

    /// Writes all of `data` at the end of the file.
    pub fn append(&mut self, ino: Ino, data: &[u8]) -> io::Result<()> {
        let end = self.image.content(ino)?.len();
        self.write_at(ino, end as u64, data)
    }

    /// Cuts a file, or grows it with zeros.
    pub fn set_len(&mut self, ino: Ino, len: u64) -> io::Result<()> {
        self.attempt_on(CallClass::Remove, "truncate", ino)?;
        self.apply(OpKind::Truncate { ino, len })
    }

    /// Sets the permission bits.
    pub fn chmod(&mut self, ino: Ino, mode: u32) -> io::Result<()> {
        self.attempt_on(CallClass::Remove, "chmod", ino)?;
        self.apply(OpKind::Chmod { ino, mode })
    }

    /// Sets the modification time to now.
    pub fn touch(&mut self, ino: Ino) -> io::Result<()> {
        self.attempt_on(CallClass::Remove, "touch", ino)?;
        let mtime = Timestamp::from_ms(self.now_ms);
        self.apply(OpKind::Touch { ino, mtime })
    }

    /// Describes an open inode.
    pub fn fstat(&self, ino: Ino) -> io::Result<Stat> {
        self.attempt_on(CallClass::Read, "stat", ino)?;
        self.describe(ino)
    }

    /// Describes what `path` leads to.
    pub fn stat(&self, path: impl AsRef<Path>) -> io::Result<Stat> {
        self.attempt(CallClass::Read, "stat", &path)?;
        self.describe(self.image.follow(path)?)
    }

    /// As [`stat`](Self::stat), but describes a symbolic link itself.
    pub fn lstat(&self, path: impl AsRef<Path>) -> io::Result<Stat> {
        self.attempt(CallClass::Read, "stat", &path)?;
        self.describe(self.image.lookup(path)?)
    }

    fn describe(&self, ino: Ino) -> io::Result<Stat> {
        let node = self.image.node(ino).ok_or(Errno::BADF)?;
        let len = match &node.body {
            Body::File(content) => content.len(),
            Body::Dir | Body::Special(_) => 0,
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

    /// The target of a symbolic link.
    pub fn read_link(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        self.attempt(CallClass::Read, "readlink", &path)?;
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
        self.attempt(CallClass::Read, "list", &path)?;
        let dir = self.image.follow(path)?;
        self.image.directory(dir)?;
        let entries = self.image.entries(dir);
        Ok(entries.map(|(name, ino)| (name, self.image[ino].kind())))
    }

    /// Creates a directory, with mode 755.
    pub fn mkdir(&mut self, path: impl AsRef<Path>) -> io::Result<Ino> {
        self.mkdir_with_mode(path, DIR_MODE)
    }

    /// As [`mkdir`](Self::mkdir), with these permission bits.
    pub fn mkdir_with_mode(&mut self, path: impl AsRef<Path>, mode: u32) -> io::Result<Ino> {
        self.attempt(CallClass::Allocate, "mkdir", &path)?;
        let ino = self.image.next_ino();
        let at = self.entry(path)?;
        self.apply(OpKind::Mkdir { ino, at, mode })?;
        Ok(ino)
    }

    /// Creates a directory and those above it, as far as they are missing.
    pub fn mkdir_all(&mut self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = path.as_ref();
        let found = self.image.follow(path);
        if found.is_ok_and(|ino| self.image[ino].kind() == Kind::Dir) {
            return Ok(());
        }
        if let Some(parent) = path.parent() {
            self.mkdir_all(parent)?;
        }
        self.mkdir(path).map(drop)
    }

    /// Creates a symbolic link at `path`.
    pub fn symlink(&mut self, target: impl AsRef<Path>, path: impl AsRef<Path>) -> io::Result<()> {
        self.attempt(CallClass::Allocate, "symlink", &path)?;
        self.apply(OpKind::Symlink {
            ino: self.image.next_ino(),
            at: self.entry(path)?,
            target: Name::new(target.as_ref()),
        })
    }

    /// Gives what `existing` names a second name.
    pub fn link(&mut self, existing: impl AsRef<Path>, path: impl AsRef<Path>) -> io::Result<()> {
        self.attempt(CallClass::Allocate, "link", &existing)?;
        self.apply(OpKind::Link {
            ino: self.image.lookup(existing)?,
            at: self.entry(path)?,
        })
    }

    /// Removes an empty directory.
    pub fn rmdir(&mut self, path: impl AsRef<Path>) -> io::Result<()> {
        self.attempt(CallClass::Remove, "rmdir", &path)?;
        let at = self.entry(path)?;
        self.apply(OpKind::Rmdir { at })
    }

    /// Removes a name of a file or symbolic link.
    pub fn unlink(&mut self, path: impl AsRef<Path>) -> io::Result<()> {
        self.attempt(CallClass::Remove, "unlink", &path)?;
        let at = self.entry(path)?;
        self.apply(OpKind::Unlink { at })
    }

    /// Moves a name, replacing whatever `to` named.
    pub fn rename(&mut self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        self.attempt(CallClass::Allocate, "rename", &from)?;
        self.apply(OpKind::Rename {
            from: self.entry(from)?,
            to: self.entry(to)?,
        })
    }

    /// Swaps two names, which must both exist.
    pub fn exchange(&mut self, a: impl AsRef<Path>, b: impl AsRef<Path>) -> io::Result<()> {
        self.attempt(CallClass::Allocate, "rename", &a)?;
        self.apply(OpKind::Exchange {
            a: self.entry(a)?,
            b: self.entry(b)?,
        })
    }

    /// `fsync` of an open file or directory.
    pub fn sync(&mut self, ino: Ino) -> io::Result<()> {
        self.sync_as(ino, "fsync", false)
    }

    /// `fdatasync` of an open file or directory.
    pub fn sync_data(&mut self, ino: Ino) -> io::Result<()> {
        self.sync_as(ino, "fdatasync", true)
    }

    /// Syncs the directory at `path`.
    pub fn sync_dir(&mut self, path: impl AsRef<Path>) -> io::Result<()> {
        self.sync(self.image.follow(path)?)
    }

    fn sync_as(&mut self, ino: Ino, verb: &'static str, data_only: bool) -> io::Result<()> {
        let struck = self.meet(CallClass::Sync, verb, || self.path_of(ino));
        if struck.is_some_and(FaultKind::drops_pages) {
            self.sync_failed(ino)?;
        }
        error_of(struck)?;
        self.apply(OpKind::Sync {
            ino,
            data_only,
            range: None,
        })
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

    /// Locks an open file or directory, without waiting. `None` if another lock is in the way.
    pub fn try_lock(&mut self, ino: Ino, mode: LockMode) -> io::Result<Option<LockId>> {
        self.attempt_on(CallClass::Open, "lock", ino)?;
        Ok(self.locks.try_lock(ino, mode))
    }

    /// Releases a lock.
    pub fn unlock(&mut self, lock: LockId) {
        self.locks.unlock(lock);
    }

    /// From now on, lists the [`calls`](Self::calls) that can fail, and perhaps fails one.
    ///
    /// ```
    /// use crash_replay::{Fault, Faults, Image, SimDisk};
    ///
    /// fn save(disk: &mut SimDisk) -> std::io::Result<()> {
    ///     let file = disk.create("new")?;
    ///     disk.append(file, b"text")?;
    ///     disk.sync(file)
    /// }
    ///
    /// let mut disk = SimDisk::new(Image::default());
    /// disk.set_faults(Faults::List);
    /// save(&mut disk)?;
    /// for (call, fallible) in disk.calls().into_iter().enumerate() {
    ///     for kind in fallible.faults {
    ///         let mut disk = SimDisk::new(Image::default());
    ///         disk.set_faults(Faults::Inject(Fault { kind, call, lasting: true }));
    ///         assert!(save(&mut disk).is_err());
    ///     }
    /// }
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn set_faults(&mut self, faults: Faults) {
        self.injector = Injector::new(faults);
    }

    /// As [`set_faults`](Self::set_faults), for a fault that names its call by the file and the occurrence. It
    /// strikes the same call however threads take turns.
    pub fn set_named_fault(&mut self, fault: NamedFault) {
        self.injector = Some(Injector::awaiting(fault));
    }

    /// The calls since [`set_faults`](Self::set_faults). A [`Fault`](crate::Fault) names one by its
    /// position here.
    pub fn calls(&self) -> Vec<FallibleCall> {
        let injector = self.injector.as_ref();
        injector.map_or(Vec::new(), |it| it.progress().calls.clone())
    }

    /// Whether the fault has found its call.
    pub fn has_struck(&self) -> bool {
        let injector = self.injector.as_ref();
        injector.is_some_and(|it| it.progress().has_struck)
    }

    /// Ends a lasting fault that has struck. One that has not is still to come.
    pub fn repair(&mut self) {
        if let Some(injector) = &self.injector {
            injector.repair();
        }
    }

    /// Counts a call that this disk has no method for, and returns the error of a fault that strikes it.
    pub fn attempt(
        &self,
        class: CallClass,
        verb: &'static str,
        path: impl AsRef<Path>,
    ) -> io::Result<()> {
        let path = path.as_ref();
        let relative = || path.strip_prefix("/").unwrap_or(path).into();
        error_of(self.meet(class, verb, relative))
    }

    fn attempt_on(&self, class: CallClass, verb: &'static str, ino: Ino) -> io::Result<()> {
        error_of(self.meet(class, verb, || self.path_of(ino)))
    }

    /// Lists a call, and says what goes wrong at it. `path` is asked for only if calls are listed.
    fn meet(
        &self,
        class: CallClass,
        verb: &'static str,
        path: impl FnOnce() -> PathBuf,
    ) -> Option<FaultKind> {
        self.injector.as_ref()?.meet(FallibleCall {
            point: self.trace.as_ref().map_or(0, |trace| trace.ops.len()),
            class,
            // A disk has no process to send a signal to.
            faults: class.faults().filter(|kind| !kind.is_signal()).collect(),
            verb,
            path: path(),
        })
    }

    fn path_of(&self, ino: Ino) -> PathBuf {
        let first = self.image.paths(ino).into_iter().next();
        let named = first.filter(|_| ino != Ino::ROOT);
        named.unwrap_or_else(|| ".".into())
    }
}

fn error_of(struck: Option<FaultKind>) -> io::Result<()> {
    struck.and_then(FaultKind::error).map_or(Ok(()), Err)
}
