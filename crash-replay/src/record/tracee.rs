//! Looking at a stopped task: its memory, its descriptors, and files as it sees them.
//!
//! Asking `/proc` at each stop spares us a model of dup, fork, exec and descriptor passing.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, IoSliceMut, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use super::call::Target;
use crate::{NoVerdict, PAGE_BYTES};

/// A traced task: a process, or one thread of it.
#[derive(Clone, Copy)]
pub struct Tracee(pub Pid);

/// The offset and the open flags of a descriptor.
pub struct Cursor {
    pub offset: u64,
    pub flags: i32,
}

/// A file of `/proc` whose lines are `name: value`.
pub struct Fields(String);

impl Fields {
    pub fn read(path: impl AsRef<Path>) -> io::Result<Self> {
        // The kernel gives such a file whole in one read, and those that we read fit.
        let mut buffer = [0; 4096];
        let length = File::open(path)?.read(&mut buffer)?;
        Ok(Self(String::from_utf8_lossy(&buffer[..length]).into()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let mut lines = self.0.lines();
        let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.map(str::trim)
    }
}

impl Tracee {
    /// An entry of its directory in `/proc`.
    pub fn proc(self, entry: impl std::fmt::Display) -> PathBuf {
        format!("/proc/{}/{entry}", self.0).into()
    }

    /// A path by which we reach the file, whatever namespace the task is in.
    pub fn reach(self, target: &Target) -> PathBuf {
        match target {
            Target::Descriptor(libc::AT_FDCWD) => self.proc("cwd"),
            Target::Descriptor(fd) => self.proc(format_args!("fd/{fd}")),
            Target::Path(argument) => self.reach_path(&argument.path),
        }
    }

    pub fn reach_path(self, path: &Path) -> PathBuf {
        self.proc("root")
            .join(path.strip_prefix("/").unwrap_or(path))
    }

    pub fn metadata(self, target: &Target) -> io::Result<Metadata> {
        match target {
            Target::Descriptor(_) => fs::metadata(self.reach(target)),
            Target::Path(_) => fs::symlink_metadata(self.reach(target)),
        }
    }

    /// The file's path as the task sees it. A file with no name left keeps its old directory.
    pub fn path_of(self, target: &Target) -> io::Result<PathBuf> {
        match target {
            Target::Descriptor(_) => fs::read_link(self.reach(target)),
            Target::Path(argument) => Ok(argument.path.clone()),
        }
    }

    /// Whether the task has shut out everyone but root, by making itself undumpable.
    pub fn is_opaque(self) -> bool {
        fs::read_link(self.proc("root"))
            .is_err_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied)
    }

    pub fn cursor(self, fd: i32) -> io::Result<Cursor> {
        let fields = Fields::read(self.proc(format_args!("fdinfo/{fd}")))?;
        let parse = || {
            Some(Cursor {
                offset: fields.get("pos")?.parse().ok()?,
                flags: i32::from_str_radix(fields.get("flags")?, 8).ok()?,
            })
        };
        parse().ok_or(io::ErrorKind::InvalidData.into())
    }

    /// The first `length` bytes that lie in `buffers`.
    pub fn gather(self, buffers: &[RemoteIoVec], length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        if process_vm_readv(self.0, &mut [IoSliceMut::new(&mut bytes)], buffers)? < length {
            return Err(nix::Error::EFAULT.into());
        }
        Ok(bytes)
    }

    pub fn bytes(self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let buffer = RemoteIoVec {
            base: address as usize,
            len: length,
        };
        self.gather(&[buffer], length)
    }

    pub fn words(self, address: u64, count: usize) -> io::Result<Vec<u64>> {
        let bytes = self.bytes(address, count * size_of::<u64>())?;
        let (words, _) = bytes.as_chunks();
        Ok(words.iter().copied().map(u64::from_ne_bytes).collect())
    }

    pub fn string(self, mut address: u64) -> io::Result<PathBuf> {
        let mut text = Vec::new();
        while text.len() <= libc::PATH_MAX as usize {
            // The next page may not be mapped.
            let page = self.bytes(address, (PAGE_BYTES - address % PAGE_BYTES) as usize)?;
            let end = page.iter().position(|&byte| byte == 0);
            text.extend(&page[..end.unwrap_or(page.len())]);
            if end.is_some() {
                return Ok(OsStr::from_bytes(&text).into());
            }
            address += page.len() as u64;
        }
        Err(nix::Error::ENAMETOOLONG.into())
    }

    /// Writes into the task's memory. Unlike `process_vm_writev`, this grows a stack where needed.
    pub fn store(self, address: u64, bytes: &[u8]) -> io::Result<()> {
        let memory = File::options().write(true).open(self.proc("mem"))?;
        memory.write_all_at(bytes, address)
    }
}

/// Why there is no verdict on a task that [is opaque](Tracee::is_opaque).
pub fn opaque_process() -> NoVerdict {
    let reason = "a process made itself undumpable, so only root can see its calls";
    NoVerdict::MissedWrite(reason.into())
}
