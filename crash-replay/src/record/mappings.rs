//! Shared mappings of the data, through which a program changes files without a call.
//!
//! [`Stores`](super::stores::Stores) sees each store as it is made. In case it does not, such a file is also compared
//! with the trace before each recorded call, and what has changed by then is *unordered*. Holes are skipped, and so are
//! files that are mapped read-only, so a large mapping costs only the data that could have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use foldhash::HashMap;
use procfs_core::FromBufRead;
use procfs_core::process::{MMPermissions, MemoryMap, MemoryMaps};

use super::builder::TraceBuilder;
use super::call::Target;
use super::tracee::Tracee;
use crate::real_files::open_as_owner;
use crate::recording::is_sqlite_index;
use crate::{Image, Ino, NoVerdict, OpKind, Timestamp};

#[derive(Default)]
pub struct Mappings {
    /// Every file that was mapped shared through a descriptor that can write.
    files: BTreeMap<Ino, MappedFile>,
    /// By device and inode number as `/proc/PID/maps` gives them. On btrfs and overlayfs, `stat` gives others.
    inodes: HashMap<((i32, i32), u64), Ino>,
    /// The paths that files had when they took stores whose order is not known.
    pub unordered: BTreeSet<PathBuf>,
}

struct MappedFile {
    /// Also keeps the inode's number from passing to another file.
    file: File,
    takes_stores: bool,
    /// SQLite rebuilds its index after a crash, so the order of the many stores into that is not worth knowing.
    is_sqlite_index: bool,
}

/// Some addresses of one process, at which it has mapped a file of the data.
#[derive(Clone, PartialEq, Eq)]
pub struct Region {
    pub ino: Ino,
    pub addresses: Range<u64>,
    /// Where they start in the file.
    pub offset: u64,
    /// The `PROT_` flags.
    pub protection: i32,
}

impl Region {
    pub fn is_writable(&self) -> bool {
        self.protection & libc::PROT_WRITE != 0
    }

    /// The bytes of the file that it shows.
    pub fn bytes(&self) -> Range<u64> {
        self.offset..self.offset + (self.addresses.end - self.addresses.start)
    }

    /// As much of it as lies at `addresses`, if any does.
    pub fn part(&self, addresses: &Range<u64>) -> Option<Self> {
        let start = addresses.start.max(self.addresses.start);
        let end = addresses.end.min(self.addresses.end);
        (start < end).then(|| Self {
            addresses: start..end,
            offset: self.offset + (start - self.addresses.start),
            ..*self
        })
    }
}

impl Mappings {
    /// Notes that `tracee` has just mapped `file` at `address`.
    pub fn add(
        &mut self,
        tracee: Tracee,
        file: &Target,
        ino: Ino,
        address: u64,
        image: &Image,
    ) -> io::Result<()> {
        if self.files.contains_key(&ino) {
            return Ok(());
        }
        let holds_it = |map: &MemoryMap| (map.address.0..map.address.1).contains(&address);
        for map in shared_maps(tracee)?.into_iter().filter(holds_it) {
            self.inodes.insert((map.dev, map.inode), ino);
        }
        let mapped = MappedFile {
            file: open_as_owner(&tracee.reach(file))?,
            takes_stores: false,
            is_sqlite_index: image.paths(ino).iter().any(|it| is_sqlite_index(it, image)),
        };
        self.files.insert(ino, mapped);
        Ok(())
    }

    pub fn allow_stores(&mut self, ino: Ino) {
        if let Some(mapped) = self.files.get_mut(&ino) {
            mapped.takes_stores = true;
        }
    }

    /// The parts of our files that lie at `addresses`, in mappings that are or could be made writable.
    /// Linux skips any other mapping in an `msync`.
    pub fn within(
        &self,
        tracee: Tracee,
        addresses: &Range<u64>,
    ) -> io::Result<Vec<(Ino, Range<u64>)>> {
        let pages = addresses.start..addresses.end.next_multiple_of(host_page_bytes());
        let mut parts = Vec::new();
        for region in self.regions(tracee)? {
            if let Some(part) = region.part(&pages)
                && (region.is_writable() || has_writable_descriptor(tracee, &region)?)
            {
                parts.push((part.ino, part.bytes()));
            }
        }
        Ok(parts)
    }

    /// All shared mappings of our files in the task's process.
    pub fn regions(&self, tracee: Tracee) -> io::Result<Vec<Region>> {
        if self.files.is_empty() {
            return Ok(Vec::new());
        }
        let region = |map: MemoryMap| {
            let flag = |permission, flag| i32::from(map.perms.contains(permission)) * flag;
            Some(Region {
                ino: *self.inodes.get(&(map.dev, map.inode))?,
                addresses: map.address.0..map.address.1,
                offset: map.offset,
                protection: flag(MMPermissions::READ, libc::PROT_READ)
                    | flag(MMPermissions::WRITE, libc::PROT_WRITE)
                    | flag(MMPermissions::EXECUTE, libc::PROT_EXEC),
            })
        };
        Ok(shared_maps(tracee)?
            .into_iter()
            .filter_map(region)
            .collect())
    }

    pub fn takes_stores(&self, ino: Ino) -> bool {
        self.files.get(&ino).is_some_and(|it| it.takes_stores)
    }

    /// Whether each store into the file is to stop its task.
    pub fn is_trapped(&self, ino: Ino) -> bool {
        self.takes_stores(ino) && !self.files[&ino].is_sqlite_index
    }

    pub fn writable_file(&self, ino: Ino) -> io::Result<File> {
        let descriptor = self.files[&ino].file.as_raw_fd();
        let path = format!("/proc/self/fd/{descriptor}");
        File::options().write(true).open(path)
    }

    /// Records one store, which lies within `bytes` of the file and is at most `width_max` wide.
    pub fn collect_store(
        &mut self,
        ino: Ino,
        bytes: Range<u64>,
        width_max: u64,
        builder: &mut TraceBuilder,
    ) -> Result<(), NoVerdict> {
        let file = &self.files[&ino].file;
        let content = builder.image[ino].content();
        let known = content.expect("only files are mapped").bytes(bytes.clone());
        let mut now = vec![0; known.len()];
        file.read_exact_at(&mut now, bytes.start)?;
        let differs = |index: &usize| now[*index] != known[*index];
        let (Some(first), Some(last)) =
            ((0..now.len()).find(differs), (0..now.len()).rfind(differs))
        else {
            return Ok(());
        };
        if (last - first) as u64 >= width_max {
            self.unordered.extend(builder.image.paths(ino));
        }
        let write = OpKind::Write {
            ino,
            offset: bytes.start + first as u64,
            data: now[first..=last].into(),
        };
        builder.push(write, Timestamp::modified(&file.metadata()?))
    }

    /// Records what the kernel has written into mappings, in one call.
    pub fn collect_as_writes(&self, builder: &mut TraceBuilder) -> Result<(), NoVerdict> {
        let mut files = self.taking_stores().filter(|it| self.is_trapped(it.0));
        files.try_for_each(|(ino, file)| builder.catch_up(ino, file))
    }

    /// Records the stores that were not seen as they were made, in the order of the file.
    pub fn collect_stores(&mut self, builder: &mut TraceBuilder) -> Result<(), NoVerdict> {
        let mut unordered = Vec::new();
        for (ino, file) in self.taking_stores() {
            let point = builder.point();
            builder.catch_up(ino, file)?;
            if builder.point() > point && self.is_trapped(ino) {
                unordered.extend(builder.image.paths(ino));
            }
        }
        self.unordered.extend(unordered);
        Ok(())
    }

    fn taking_stores(&self) -> impl Iterator<Item = (Ino, &File)> {
        let files = self.files.iter().filter(|(_, mapped)| mapped.takes_stores);
        files.map(|(ino, mapped)| (*ino, &mapped.file))
    }
}

/// The kernel rounds a range of memory up to its own pages, which on arm64 may be larger than those of our models.
pub fn host_page_bytes() -> u64 {
    // SAFETY: the call takes no pointer, and cannot fail for this name.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

fn shared_maps(tracee: Tracee) -> io::Result<Vec<MemoryMap>> {
    let bytes = fs::read(tracee.proc("maps"))?;
    // The names of files may be any bytes, and we do not use them.
    let text = String::from_utf8_lossy(&bytes);
    // This is read at every store, and most lines are of libraries.
    let is_shared = |line: &&str| line.split(' ').nth(1).is_some_and(|it| it.ends_with('s'));
    let shared: String = text.split_inclusive('\n').filter(is_shared).collect();
    let maps = MemoryMaps::from_buf_read(shared.as_bytes()).map_err(io::Error::other)?;
    Ok(maps.into_iter().collect())
}

/// The link in `map_files` has the access mode of the descriptor that was mapped.
fn has_writable_descriptor(tracee: Tracee, region: &Region) -> io::Result<bool> {
    let Range { start, end } = region.addresses;
    let link = tracee.proc(format_args!("map_files/{start:x}-{end:x}"));
    Ok(link.symlink_metadata()?.mode() & libc::S_IWUSR != 0)
}
