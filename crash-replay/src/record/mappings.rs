//! Shared mappings of the data, through which a program changes files without a call.
//!
//! Such a file is compared with the trace before each recorded call. Holes are skipped, and so are files
//! that are mapped read-only, so a large mapping costs only the data that could have changed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use foldhash::HashMap;
use procfs_core::FromBufRead;
use procfs_core::process::{MMPermissions, MemoryMap, MemoryMaps};

use super::builder::TraceBuilder;
use super::call::Target;
use super::tracee::Tracee;
use crate::real_files::open_as_owner;
use crate::{Image, Ino, NoVerdict};

#[derive(Default)]
pub struct Mappings {
    /// Every file that was mapped shared through a descriptor that can write.
    files: BTreeMap<Ino, MappedFile>,
    /// By device and inode number as `/proc/PID/maps` gives them. On btrfs and overlayfs, `stat` gives others.
    inodes: HashMap<((i32, i32), u64), Ino>,
}

struct MappedFile {
    /// Also keeps the inode's number from passing to another file.
    file: File,
    takes_stores: bool,
}

impl Mappings {
    /// Notes that `tracee` has just mapped `file` at `address`.
    pub fn add(&mut self, tracee: Tracee, file: &Target, ino: Ino, address: u64) -> io::Result<()> {
        if self.files.contains_key(&ino) {
            return Ok(());
        }
        for map in shared_maps(tracee, &(address..address + 1))? {
            self.inodes.insert((map.dev, map.inode), ino);
        }
        let mapped = MappedFile {
            file: open_as_owner(&tracee.reach(file))?,
            takes_stores: false,
        };
        self.files.insert(ino, mapped);
        Ok(())
    }

    pub fn allow_stores(&mut self, ino: Ino) {
        if let Some(mapped) = self.files.get_mut(&ino) {
            mapped.takes_stores = true;
        }
    }

    /// Whether making memory writable could change what we have to compare.
    pub fn has_read_only_files(&self) -> bool {
        self.files.values().any(|mapped| !mapped.takes_stores)
    }

    /// The parts of our files that lie at `addresses`, in mappings that are or could be made writable.
    /// Linux skips any other mapping in an `msync`.
    pub fn within(
        &self,
        tracee: Tracee,
        addresses: &Range<u64>,
    ) -> io::Result<Vec<(Ino, Range<u64>)>> {
        let mut parts = Vec::new();
        if self.files.is_empty() {
            return Ok(parts);
        }
        for map in shared_maps(tracee, addresses)? {
            let Some(ino) = self.inodes.get(&(map.dev, map.inode)) else {
                continue;
            };
            if map.perms.contains(MMPermissions::WRITE) || has_writable_descriptor(tracee, &map)? {
                let (start, end) = map.address;
                let from = addresses.start.max(start);
                let to = addresses.end.next_multiple_of(host_page_bytes()).min(end);
                parts.push((*ino, map.offset + (from - start)..map.offset + (to - start)));
            }
        }
        Ok(parts)
    }

    /// Records the stores made since the last look.
    pub fn collect_stores(&self, builder: &mut TraceBuilder) -> Result<(), NoVerdict> {
        self.taking_stores()
            .try_for_each(|(ino, file)| builder.catch_up(ino, file))
    }

    /// The paths of the files that could be changed by stores.
    pub fn paths(&self, image: &Image) -> Vec<PathBuf> {
        let files = self.taking_stores();
        files.flat_map(|(ino, _)| image.paths(ino)).collect()
    }

    fn taking_stores(&self) -> impl Iterator<Item = (Ino, &File)> {
        let files = self.files.iter().filter(|(_, mapped)| mapped.takes_stores);
        files.map(|(ino, mapped)| (*ino, &mapped.file))
    }
}

/// The kernel rounds a range of memory up to its own pages, which on arm64 may be larger than those of our models.
fn host_page_bytes() -> u64 {
    // SAFETY: the call takes no pointer, and cannot fail for this name.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

fn shared_maps(tracee: Tracee, addresses: &Range<u64>) -> io::Result<Vec<MemoryMap>> {
    let bytes = fs::read(tracee.proc("maps"))?;
    // The names of files may be any bytes, and we do not use them.
    let text = String::from_utf8_lossy(&bytes);
    let maps = MemoryMaps::from_buf_read(text.as_bytes()).map_err(io::Error::other)?;
    let is_wanted = |map: &MemoryMap| {
        let (start, end) = map.address;
        map.perms.contains(MMPermissions::SHARED) && start < addresses.end && addresses.start < end
    };
    Ok(maps.into_iter().filter(is_wanted).collect())
}

/// The link in `map_files` has the access mode of the descriptor that was mapped.
fn has_writable_descriptor(tracee: Tracee, map: &MemoryMap) -> io::Result<bool> {
    let (start, end) = map.address;
    let link = tracee.proc(format_args!("map_files/{start:x}-{end:x}"));
    Ok(link.symlink_metadata()?.mode() & libc::S_IWUSR != 0)
}
