//! The memory and the `/proc` entries of a task that the recorder holds stopped.

use std::fs;
use std::io::{IoSlice, IoSliceMut};
use std::path::{Path, PathBuf};

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

use crate::PAGE_BYTES;

/// Lengths come out of the task's memory, and may be anything.
const READ_BYTES_MAX: u64 = 1 << 20;
const STRING_PAGES_MAX: usize = 33;

#[derive(Clone, Copy)]
pub struct Task(pub Pid);

/// The registers from which a task's stacks are found.
#[derive(Clone, Copy)]
pub struct Position {
    pub instruction: u64,
    pub stack: u64,
    pub frame: u64,
    /// The thread pointer.
    pub thread: u64,
    /// The register in which a call leaves its return address, if there is one. Only the innermost frame's is known.
    pub link: Option<u64>,
    /// The bits of a return address that pointer authentication may have filled with a signature.
    pub signature_bits: u64,
}

impl Task {
    pub(super) fn proc(self, entry: &str) -> PathBuf {
        format!("/proc/{}/{entry}", self.0).into()
    }

    /// A path by which we reach what the task knows as `path`.
    pub(super) fn reach(self, path: &Path) -> PathBuf {
        self.proc("root")
            .join(path.strip_prefix("/").unwrap_or(path))
    }

    /// The id of its process.
    pub(super) fn process(self) -> Option<Pid> {
        let status = fs::read(self.proc("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let id = status.lines().find_map(|it| it.strip_prefix("Tgid:"))?;
        id.trim().parse().ok().map(Pid::from_raw)
    }

    pub(super) fn arguments(self) -> Vec<String> {
        let bytes = fs::read(self.proc("cmdline")).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let words = text.trim_end_matches('\0').split('\0');
        words.map(String::from).collect()
    }

    pub(super) fn bytes(self, address: u64, length: u64) -> Option<Vec<u8>> {
        if length > READ_BYTES_MAX {
            return None;
        }
        let mut bytes = vec![0; length as usize];
        let remote = [remote(address, bytes.len())];
        let count = process_vm_readv(self.0, &mut [IoSliceMut::new(&mut bytes)], &remote).ok()?;
        (count == bytes.len()).then_some(bytes)
    }

    /// The word at `offset` in the structure at `address`.
    pub(super) fn field(self, address: u64, offset: u64) -> Option<u64> {
        word_at(&self.bytes(address.checked_add(offset)?, 8)?, 0)
    }

    /// A string that ends in a zero byte.
    pub(super) fn string(self, address: u64) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        for _ in 0..STRING_PAGES_MAX {
            let next = address.checked_add(text.len() as u64)?;
            text.extend(self.bytes(next, PAGE_BYTES - next % PAGE_BYTES)?);
            if let Some(end) = text.iter().position(|byte| *byte == 0) {
                text.truncate(end);
                return Some(text);
            }
        }
        None
    }

    pub(super) fn store(self, address: u64, bytes: &[u8]) -> Option<()> {
        let remote = [remote(address, bytes.len())];
        let count = process_vm_writev(self.0, &[IoSlice::new(bytes)], &remote).ok()?;
        (count == bytes.len()).then_some(())
    }
}

fn remote(address: u64, len: usize) -> RemoteIoVec {
    RemoteIoVec {
        base: address as usize,
        len,
    }
}

pub fn word_at(bytes: &[u8], offset: u64) -> Option<u64> {
    let word = bytes.get(offset as usize..)?.first_chunk()?;
    Some(u64::from_le_bytes(*word))
}

/// Reads the words of a stack a page at a time.
pub struct StackReader {
    task: Task,
    start: u64,
    page: Vec<u8>,
}

impl StackReader {
    pub fn new(task: Task) -> Self {
        Self {
            task,
            start: 0,
            page: Vec::new(),
        }
    }

    pub fn word(&mut self, address: u64) -> Option<u64> {
        let start = address - address % PAGE_BYTES;
        if start != self.start {
            self.page = self.task.bytes(start, PAGE_BYTES)?;
            self.start = start;
        }
        word_at(&self.page, address - start)
    }
}
