//! The seam between a store and the world: files, locks, the clock and the process.
//!
//! A store that does all its I/O through a [`Vfs`] runs unchanged on [`RealVfs`] and on a simulated
//! disk, and a [`Layer`] can watch, fail or reorder each of its calls. So a test always drives the
//! production code. Each file method is one system call and promises no more than that call does:
//! nothing is durable until it is synced.

mod layer;
mod real;
mod step;

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use layer::{Call, Layer, OnStep, Watch};
pub use real::RealVfs;
pub use step::{Action, Step};

/// An open file. Dropping it closes it.
pub struct File {
    /// The name that it was opened by.
    pub path: PathBuf,
    /// Means something only to the [`Vfs`] that opened it.
    pub handle: Box<dyn Any + Send + Sync>,
}

/// A kernel lock, held until this is dropped.
pub type KernelLock = Box<dyn Any + Send + Sync>;

/// How to open a file. Every way allows reading.
///
/// A file is opened either for [`Vfs::append`] or for [`Vfs::write_at`], because Linux ignores the
/// offset of a write to a file that was opened for appending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    /// Read a file that exists.
    Read,
    /// Append to a file that exists.
    Append,
    /// Append to a file that must not exist yet.
    Create {
        /// Its permission bits, before the umask.
        mode: u32,
    },
    /// Write anywhere in a file that exists.
    Update,
    /// Write anywhere in a file that must not exist yet.
    CreateForUpdate {
        /// Its permission bits, before the umask.
        mode: u32,
    },
}

impl Open {
    /// The permission bits of the new file, if this creates one.
    pub fn creates(self) -> Option<u32> {
        match self {
            Open::Create { mode } | Open::CreateForUpdate { mode } => Some(mode),
            Open::Read | Open::Append | Open::Update => None,
        }
    }
}

/// A rename that destroys nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rename {
    /// The two names, which must both exist, swap their files.
    Exchange,
    /// It fails if the new name exists.
    NoReplace,
}

/// Whom a lock admits beside its holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// Other shared holders.
    Shared,
    /// Nobody.
    Exclusive,
}

/// What a path names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A pipe, a socket or a device.
    Other,
}

/// What `stat` tells of a file or directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    /// What it is.
    pub kind: Kind,
    /// Tells it from another file that later takes its name.
    pub inode: u64,
    /// Its length in bytes.
    pub len: u64,
    /// Its permission bits.
    pub mode: u32,
    /// Its user and group.
    pub owner: (u32, u32),
    /// When it was last modified, in nanoseconds since 1970.
    pub modified_ns: i128,
}

impl Stat {
    /// When it was last modified, in milliseconds since 1970.
    pub fn modified_ms(&self) -> i64 {
        (self.modified_ns / 1_000_000) as i64
    }
}

/// The extended attributes of a file, by name. On Linux its ACL is one of them.
pub type Attributes = BTreeMap<OsString, Vec<u8>>;

/// One process's view of the machine. Paths follow symbolic links as the system call does.
pub trait Vfs: Send + Sync {
    /// Opens or creates a file.
    fn open(&self, path: &Path, how: Open) -> io::Result<File>;
    /// May read fewer bytes than there are. Returns 0 only at the end of the file.
    fn read_at(&self, file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    /// Writes at the end of the file. May write fewer bytes than it was given.
    fn append(&self, file: &File, bytes: &[u8]) -> io::Result<usize>;
    /// Writes at `offset`. May write fewer bytes than it was given.
    fn write_at(&self, file: &File, bytes: &[u8], offset: u64) -> io::Result<usize>;
    /// Cuts the file to `len` bytes, or extends it with zeros.
    fn truncate(&self, file: &File, len: u64) -> io::Result<()>;
    /// Makes the file's bytes and attributes durable, but not its name.
    fn sync_file(&self, file: &File) -> io::Result<()>;
    /// Describes an open file, whatever has become of its name.
    fn stat_file(&self, file: &File) -> io::Result<Stat>;
    /// Sets the permission bits.
    fn set_mode(&self, file: &File, mode: u32) -> io::Result<()>;
    /// Sets the user and group.
    fn set_owner(&self, file: &File, owner: (u32, u32)) -> io::Result<()>;

    /// Sets an extended attribute, or removes it for `None`. By default there are none.
    fn set_attribute(&self, _file: &File, _name: &OsStr, _value: Option<&[u8]>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// The extended attributes of what `path` leads to.
    fn attributes(&self, _path: &Path) -> io::Result<Attributes> {
        Ok(Attributes::new())
    }
    /// Sets the user and group of a directory. It never follows a symbolic link.
    fn set_dir_owner(&self, _dir: &Path, _owner: (u32, u32)) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// Whether two paths lead to one file or directory. By default there is only one device.
    fn is_same_file(&self, path: &Path, other: &Path) -> io::Result<bool> {
        Ok(self.stat(path)?.inode == self.stat(other)?.inode)
    }
    /// Describes what `path` leads to.
    fn stat(&self, path: &Path) -> io::Result<Stat>;
    /// The target of a symbolic link. `None` if `path` is missing or not a link.
    fn read_link(&self, path: &Path) -> io::Result<Option<PathBuf>>;
    /// The names in `dir` that are UTF-8, in no order.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    /// Creates one directory, whose parent exists.
    fn create_dir(&self, path: &Path, mode: u32) -> io::Result<()>;
    /// Removes an empty directory.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    /// Removes a name. The file lives on while it is open.
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    /// Moves `from` to `to`, replacing what is there.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Moves `from` to `to` as `renameat2` does. It fails with `Unsupported` where the file system cannot.
    fn rename_with(&self, _from: &Path, _to: &Path, _how: Rename) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// Sets the modification time to now.
    fn touch(&self, path: &Path) -> io::Result<()>;
    /// Makes the names in `dir` durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Locks a directory or file, as `flock` does. `None` if another holder outlasted `patience`.
    fn lock(
        &self,
        path: &Path,
        sharing: Sharing,
        patience: Duration,
    ) -> io::Result<Option<KernelLock>>;

    /// The time, in milliseconds since 1970.
    fn now_ms(&self) -> i64;
    /// Lets `duration` pass.
    fn sleep(&self, duration: Duration);
    /// The id of this process.
    fn pid(&self) -> u32;
    /// Whether this process may give files away.
    fn is_root(&self) -> bool {
        false
    }
    /// The name of this machine.
    fn host(&self) -> String;
    /// Whether a process with this id runs on this machine.
    fn is_alive(&self, pid: i64) -> bool;

    /// Hears of a named step, just before the store takes it.
    ///
    /// `true` asks the store to fire its failpoint of that name, if it has one. Failpoint registries
    /// are global, so this is what keeps one test's failpoint from touching another test's store.
    fn step(&self, _step: Step) -> bool {
        false
    }
}
