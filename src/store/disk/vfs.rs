//! The seam between the store and the world: files, locks, the clock and the process.
//!
//! The gate replaces or wraps this and nothing else, so it always drives the production code.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

/// An open file. Dropping it closes it.
pub(crate) struct File {
    /// The name that it was opened by.
    pub path: PathBuf,
    /// Means something only to the `Vfs` that opened it.
    pub handle: Box<dyn Any + Send + Sync>,
}

/// A kernel lock, held until this is dropped.
pub(crate) type KernelLock = Box<dyn Any>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Open {
    Read,
    /// Read and append to a file that exists.
    Append,
    /// Read and append to a file that must not exist yet. The umask applies to the mode.
    Create {
        mode: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    Shared,
    Exclusive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    File,
    Directory,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stat {
    pub kind: Kind,
    pub inode: u64,
    pub len: u64,
    pub mode: u32,
    /// User and group.
    pub owner: (u32, u32),
    pub modified_ns: i128,
}

impl Stat {
    pub(crate) fn modified_ms(&self) -> i64 {
        (self.modified_ns / 1_000_000) as i64
    }
}

/// A named point in a protocol, announced just before it is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Step {
    /// The place in the store's code, such as `queue.compact`.
    pub site: &'static str,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Action {
    Begin,
    SyncFile,
    SyncDir,
    Rename,
    Remove,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = match self.action {
            Action::Begin => "begin",
            Action::SyncFile => "sync-file",
            Action::SyncDir => "sync-dir",
            Action::Rename => "rename",
            Action::Remove => "remove",
        };
        write!(f, "{}.{action}", self.site)
    }
}

/// Each file method is one system call. Paths follow symbolic links as that call does.
pub(crate) trait Vfs: Send + Sync {
    fn open(&self, path: &Path, how: Open) -> io::Result<File>;
    fn read_at(&self, file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    /// May write fewer bytes than it was given.
    fn append(&self, file: &File, bytes: &[u8]) -> io::Result<usize>;
    fn truncate(&self, file: &File, len: u64) -> io::Result<()>;
    fn sync_file(&self, file: &File) -> io::Result<()>;
    fn stat_file(&self, file: &File) -> io::Result<Stat>;
    fn set_mode(&self, file: &File, mode: u32) -> io::Result<()>;
    fn set_owner(&self, file: &File, owner: (u32, u32)) -> io::Result<()>;

    fn stat(&self, path: &Path) -> io::Result<Stat>;
    /// `None` if `path` is missing or not a symbolic link.
    fn read_link(&self, path: &Path) -> io::Result<Option<PathBuf>>;
    /// The names that are UTF-8, in no order.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    fn create_dir(&self, path: &Path, mode: u32) -> io::Result<()>;
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Sets the modification time to now.
    fn touch(&self, path: &Path) -> io::Result<()>;
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// `None` if another holder outlasted `patience`.
    fn lock(
        &self,
        dir: &Path,
        sharing: Sharing,
        patience: Duration,
    ) -> io::Result<Option<KernelLock>>;

    fn now_ms(&self) -> i64;
    fn sleep(&self, duration: Duration);
    fn pid(&self) -> u32;
    fn host(&self) -> String;
    fn is_alive(&self, pid: i64) -> bool;

    /// Hears of each step. Returning true arms the failpoint of that name, which keeps the global
    /// failpoint registry from touching any other store.
    fn step(&self, _step: Step) -> bool {
        false
    }
}
