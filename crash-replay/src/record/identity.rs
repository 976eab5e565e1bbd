//! Making the copy answer to the original's inode numbers and device.
//!
//! A program may know a file by those, as a log tailer does, or decide by them not to sync, as MariaDB does on the
//! device of `/dev/shm`. Each copy has real numbers of its own, so we rewrite what the kernel answers.

use std::fs::Metadata;
use std::io;
use std::mem::offset_of;
use std::path::Path;

use foldhash::HashMap;

use super::arguments::Arguments;
use super::builder::{TraceBuilder, identity, inodes_by_identity};
use super::tracee::Tracee;
use crate::image::identity::{Identity, OF_COMMANDS};
use crate::{Image, Ino};

/// The numbers that the files of one shown state go by.
pub struct Identities {
    /// The device that the copy is really on, and the one that it seems to be on.
    real_device: u64,
    device: u64,
    /// Whether it must seem to be on a disk, since the original is.
    hides_tmpfs: bool,
    /// By real inode number.
    numbers: HashMap<u64, u64>,
    next_number: u64,
}

/// Where a call puts an answer that tells which file or file system it is about.
#[derive(Clone, Copy)]
pub struct Reply {
    form: Form,
    address: u64,
}

#[derive(Clone, Copy)]
enum Form {
    Stat,
    Statx,
    Statfs,
    Listing,
}

impl Reply {
    pub fn of(arguments: &Arguments) -> Option<Self> {
        let (form, argument) = match arguments.number {
            libc::SYS_fstat => (Form::Stat, 1),
            libc::SYS_newfstatat => (Form::Stat, 2),
            libc::SYS_statx => (Form::Statx, 4),
            libc::SYS_statfs | libc::SYS_fstatfs => (Form::Statfs, 1),
            libc::SYS_getdents64 => (Form::Listing, 1),
            _ => return None,
        };
        let address = arguments.word(argument);
        Some(Self { form, address })
    }
}

impl Identities {
    /// `dir` holds `shown`.
    pub fn new(dir: &Path, shown: &Image, hides_tmpfs: bool) -> io::Result<Self> {
        let inodes = inodes_by_identity(dir, shown)?.into_iter();
        let numbers: HashMap<u64, u64> = inodes
            .map(|((_, real), ino)| (real, shown.number(ino)))
            .collect();
        let taken = numbers
            .values()
            .filter(|number| OF_COMMANDS.contains(*number));
        Ok(Self {
            real_device: identity(&dir.metadata()?).0,
            device: shown.device(),
            hides_tmpfs,
            next_number: taken.max().map_or(OF_COMMANDS.start, |last| last + 1),
            numbers,
        })
    }

    /// What commands know a file of the copy by.
    pub fn of(&mut self, real: &Metadata) -> Identity {
        Identity {
            device: self.device,
            number: self.number(identity(real).1),
        }
    }

    /// The number that a file goes by. One that a command has made gets the next.
    fn number(&mut self, real: u64) -> u64 {
        *self.numbers.entry(real).or_insert_with(|| {
            self.next_number += 1;
            self.next_number - 1
        })
    }

    /// As [`number`](Self::number). A file of a recording goes by the number that its crash states will give it.
    fn number_in(&mut self, real: u64, recording: Option<&TraceBuilder>) -> u64 {
        let recorded = |builder: &TraceBuilder| {
            let ino: Ino = builder.inode_with((self.real_device, real))?;
            Some(builder.image.number(ino))
        };
        recording
            .and_then(recorded)
            .unwrap_or_else(|| self.number(real))
    }

    /// Rewrites the answer to a call on the data, which has returned `result`.
    pub fn disguise(
        &mut self,
        tracee: Tracee,
        reply: Reply,
        result: usize,
        recording: Option<&TraceBuilder>,
    ) -> io::Result<()> {
        let len = match reply.form {
            Form::Stat => size_of::<libc::stat>(),
            Form::Statx => STATX_DEVICE + 8,
            Form::Statfs => size_of::<u64>(),
            Form::Listing => result,
        };
        if len == 0 {
            return Ok(());
        }
        let mut bytes = tracee.bytes(reply.address, len)?;
        let device = self.device;
        let mut renumber =
            |bytes: &mut [u8], at| edit(bytes, at, |real| self.number_in(real, recording));
        match reply.form {
            Form::Stat => {
                renumber(&mut bytes, offset_of!(libc::stat, st_ino));
                edit(&mut bytes, offset_of!(libc::stat, st_dev), |_| device);
            }
            Form::Statx => {
                renumber(&mut bytes, STATX_INODE);
                let halves = [libc::major(device), libc::minor(device)].map(u32::to_ne_bytes);
                bytes[STATX_DEVICE..].copy_from_slice(halves.as_flattened());
            }
            Form::Statfs => edit(&mut bytes, 0, |kind| {
                let is_hidden = self.hides_tmpfs && kind == libc::TMPFS_MAGIC as u64;
                if is_hidden {
                    libc::EXT4_SUPER_MAGIC as u64
                } else {
                    kind
                }
            }),
            Form::Listing => {
                let mut at = 0;
                while let Some(&[low, high]) = bytes.get(at + ENTRY_LENGTH..at + ENTRY_LENGTH + 2) {
                    renumber(&mut bytes, at);
                    at += usize::from(u16::from_ne_bytes([low, high])).max(ENTRY_LENGTH);
                }
            }
        }
        tracee.store(reply.address, &bytes)
    }
}

// Offsets into `struct statx`, which musl's headers may lack, and into an entry of a listing.
const STATX_INODE: usize = 32;
const STATX_DEVICE: usize = 136;
const ENTRY_LENGTH: usize = 16;

/// Changes the 64-bit number at this offset.
fn edit(bytes: &mut [u8], at: usize, change: impl FnOnce(u64) -> u64) {
    let field: &mut [u8; 8] = bytes[at..].first_chunk_mut().expect("the answer holds it");
    *field = change(u64::from_ne_bytes(*field)).to_ne_bytes();
}
