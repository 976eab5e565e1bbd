//! A system call, reduced to the few things that one can do to files.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use libc::{O_ACCMODE, O_CREAT, O_PATH, O_RDONLY, O_TRUNC};
use nix::sys::uio::RemoteIoVec;

/// What a call does, and to which files.
#[derive(Debug)]
pub struct Call {
    pub action: Action,
    /// None, one, or for a link or a rename the source and then the destination.
    pub files: Vec<Target>,
}

/// A file that a call names.
#[derive(Clone, Debug)]
pub enum Target {
    Descriptor(i32),
    Path(PathArgument),
}

/// A path that a call was given.
#[derive(Clone, Debug)]
pub struct PathArgument {
    /// Where it leads: absolute, with the symbolic links resolved that the call follows.
    pub path: PathBuf,
    /// Whether the kernel, left alone, would end up elsewhere, so that the argument must be rewritten.
    pub is_diverted: bool,
    pub form: PathForm,
    /// The symbolic links that it leads through.
    pub links: Vec<PathBuf>,
}

/// How a path was passed, which decides how it can be rewritten.
#[derive(Clone, Copy, Debug)]
pub enum PathForm {
    /// As a string, in this argument. A final slash demands a directory.
    Text { argument: usize, has_slash: bool },
    /// As the address of a Unix socket.
    SocketAddress,
    /// With limits on how it is resolved, which another path would break.
    Restricted,
}

#[derive(Debug)]
pub enum Action {
    Open {
        flags: i32,
    },
    /// mkdir, symlink or mknod.
    Make {
        is_dir: bool,
    },
    Link,
    Remove,
    Rename {
        exchange: bool,
    },
    Write(WriteRequest),
    /// Shares another file's blocks (`FICLONE`).
    Clone,
    Allocate {
        mode: i32,
        offset: u64,
        len: u64,
    },
    Truncate {
        len: u64,
    },
    /// Sets a mode, an owner or an extended attribute.
    SetAttribute,
    SetTime,
    Sync {
        data_only: bool,
    },
    StartWriteback,
    /// Syncs the file system that holds the file, or all of them if there is no file.
    SyncAll,
    Map {
        writable: bool,
    },
    AllowStores {
        addresses: Range<u64>,
    },
    SyncMapped {
        addresses: Range<u64>,
    },
    /// No call, but a store into a shared mapping of this file.
    Store(crate::Ino),
    Read,
    List,
    Stat,
    /// Asks whether the file could be written.
    TestWritable,
    /// Uses a path in some other way that changes nothing: chdir or exec.
    Visit,
    Close,
    Lock(LockRequest),
    Nap(Nap),
    /// Asks for a signal at some later time.
    SetTimer,
    /// Gives a socket an address. For a Unix socket, that makes the file.
    Bind {
        socket: i32,
        port: Option<u16>,
    },
    Listen {
        socket: i32,
    },
    /// Connects a socket to an address, or sends to some.
    Reach {
        socket: i32,
        addresses: Vec<Address>,
    },
    /// Makes or finds shared memory, a semaphore or a message queue, which outlives its process.
    GetIpc {
        /// A path that stands for it, unless it has no key by which another program could ask for it.
        name: Option<PathBuf>,
        /// Whether it is a segment that nobody else can have made.
        is_new_segment: bool,
    },
    /// Would let the task change files in ways that no tracer sees.
    Unseen {
        interface: &'static str,
    },
    /// Is newer than this recorder.
    Unknown {
        number: libc::c_long,
    },
    Harmless,
}

/// The address of a socket.
#[derive(Debug)]
pub enum Address {
    Internet(std::net::SocketAddr),
    File(Target),
    /// The name of a Unix socket that is no file.
    Abstract(Vec<u8>),
    /// Of a family that may lead out of the machine, such as that of virtual machines.
    Other {
        family: i32,
    },
}

#[derive(Debug, Default)]
pub struct WriteRequest {
    /// Empty when the kernel moves the bytes from another file.
    pub buffers: Vec<RemoteIoVec>,
    /// Whether the call takes a list of buffers.
    pub is_vectored: bool,
    /// `None` for the descriptor's own.
    pub offset: Option<u64>,
    /// The `RWF_` flags.
    pub flags: i32,
    /// Whether it may wait for another task, as a splice from a pipe does.
    pub may_block: bool,
    /// Where the kernel takes the bytes from, if it does.
    pub source: Option<Box<CopySource>>,
}

#[derive(Debug)]
pub struct CopySource {
    pub fd: i32,
    /// `None` for the descriptor's own.
    pub offset: Option<u64>,
    pub len_max: u64,
}

#[derive(Debug)]
pub struct LockRequest {
    pub change: LockChange,
    pub bytes: Range<u64>,
    /// Whether it waits for a lock that is held.
    pub waits: bool,
    /// Whether the lock belongs to the process, and not to the open file.
    pub is_per_process: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockChange {
    Shared,
    Exclusive,
    Release,
    Test,
}

/// A wait that ends by itself after some time.
#[derive(Clone, Copy, Debug)]
pub struct Nap {
    pub time: Duration,
    /// Whether it waits for nothing but the time.
    pub is_plain: bool,
    /// What the call returns if the time runs out.
    pub result_at_timeout: i64,
}

impl WriteRequest {
    /// How many bytes the buffers hold.
    pub fn len(&self) -> usize {
        let lengths = self.buffers.iter().map(|buffer| buffer.len);
        lengths.fold(0, usize::saturating_add)
    }
}

impl Action {
    pub fn on(self, files: impl Into<Vec<Target>>) -> Call {
        Call {
            action: self,
            files: files.into(),
        }
    }

    /// Whether it changes the files that it names, or gets the right to.
    pub fn is_change(&self) -> bool {
        match self {
            Self::Open { flags } => {
                flags & O_PATH == 0 && flags & (O_ACCMODE | O_CREAT | O_TRUNC) != O_RDONLY
            }
            Self::Make { .. }
            | Self::Link
            | Self::Remove
            | Self::Rename { .. }
            | Self::Bind { .. } => true,
            Self::Write(_) | Self::Clone | Self::Allocate { .. } | Self::Truncate { .. } => true,
            Self::SetAttribute | Self::SetTime => true,
            _ => false,
        }
    }

    /// What a person would call it.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Open { .. } => "open",
            Self::Make { .. } => "create",
            Self::Link => "link",
            Self::Remove => "remove",
            Self::Rename { .. } => "rename",
            Self::Write(_) | Self::Clone => "write",
            Self::Allocate { .. } => "fallocate",
            Self::Truncate { .. } => "truncate",
            Self::SetAttribute => "set an attribute of",
            Self::SetTime => "touch",
            Self::Sync { data_only: false } => "fsync",
            Self::Sync { data_only: true } => "fdatasync",
            Self::SyncAll => "syncfs",
            Self::SyncMapped { .. } => "msync",
            Self::Store(_) => "store",
            Self::Read => "read",
            Self::List => "list",
            Self::Stat | Self::TestWritable => "stat",
            Self::Close => "close",
            _ => "use",
        }
    }
}
