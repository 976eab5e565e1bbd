//! Work on real files that costs nothing for holes, and that a file's mode does not stop.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, SeekFrom, Timespec, Timestamps, UTIME_OMIT, seek, utimensat};
use rustix::io::Errno;

use crate::{Content, PAGE_BYTES, Special, Timestamp};

/// How much of a file is compared or copied at a time.
pub const CHUNK_BYTES: u64 = 64 * PAGE_BYTES;
const NS_PER_SECOND: i128 = 1_000_000_000;

/// What to do about a file whose mode keeps its own owner from reading it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Permission {
    /// Fail. The user's own files are never changed.
    AsItIs,
    /// Change its mode for as long as we look at it.
    Take,
}

/// Shows `visit` the directory `top` and all below it, by relative path: parents first, and in order of name.
pub fn visit_tree(
    top: &Path,
    permission: Permission,
    visit: &mut impl FnMut(&Path, &Metadata) -> io::Result<()>,
) -> io::Result<()> {
    let real = fs::metadata(top).map_err(failed("read", top))?;
    if !real.is_dir() {
        return Err(failed("list", top)(Errno::NOTDIR.into()));
    }
    visit_entry(top, Path::new(""), &real, permission, visit)
}

fn visit_entry(
    top: &Path,
    path: &Path,
    real: &Metadata,
    permission: Permission,
    visit: &mut impl FnMut(&Path, &Metadata) -> io::Result<()>,
) -> io::Result<()> {
    let whole = top.join(path);
    let needed = if real.is_dir() { 0o500 } else { 0o400 };
    let is_locked = permission == Permission::Take && real.mode() & needed != needed;
    if is_locked {
        set_mode(&whole, real.mode() | needed)?;
    }
    visit(path, real)?;
    if real.is_dir() {
        let listing = fs::read_dir(&whole).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut listing = listing.map_err(failed("list", &whole))?;
        // Sorted, so that the same tree always gets the same inode numbers.
        listing.sort_by_cached_key(fs::DirEntry::file_name);
        for entry in listing {
            let real = entry.metadata().map_err(failed("read", &entry.path()))?;
            visit_entry(top, &path.join(entry.file_name()), &real, permission, visit)?;
        }
    }
    if is_locked {
        set_mode(&whole, real.mode())?;
    }
    Ok(())
}

/// Opens a file of ours for reading, whatever its mode.
pub fn open_as_owner(path: &Path) -> io::Result<File> {
    as_owner(path, || File::open(path))
}

/// Runs `read` on a file of ours, whatever its mode.
pub fn as_owner<T>(path: &Path, read: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match read() {
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
            let mode = path.metadata()?.mode();
            set_mode(path, mode | 0o400)?;
            let result = read();
            set_mode(path, mode)?;
            result
        }
        result => result,
    }
}

/// Removes whatever is at `path`, read-only directories included.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let removed = match path.symlink_metadata() {
        Ok(found) if found.is_dir() => {
            set_mode(path, 0o700)?;
            for entry in fs::read_dir(path)? {
                remove_tree(&entry?.path())?;
            }
            fs::remove_dir(path)
        }
        Ok(_) => fs::remove_file(path),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(cause) => Err(cause),
    };
    removed.map_err(failed("remove", path))
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    let permissions = Permissions::from_mode(mode & 0o7777);
    fs::set_permissions(path, permissions).map_err(failed("set the mode of", path))
}

/// Of a symbolic link, sets the link's own time.
pub fn set_mtime(path: &Path, time: Timestamp) -> io::Result<()> {
    let times = Timestamps {
        last_access: Timespec {
            tv_sec: 0,
            tv_nsec: UTIME_OMIT,
        },
        last_modification: Timespec {
            tv_sec: time.ns().div_euclid(NS_PER_SECOND) as _,
            tv_nsec: time.ns().rem_euclid(NS_PER_SECOND) as _,
        },
    };
    Ok(utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Extended attributes. A file system that has none lists none.
#[cfg(any(target_os = "linux", target_vendor = "apple"))]
pub mod xattr {
    use std::ffi::OsStr;
    use std::io;
    use std::path::Path;

    use rustix::fs::{XattrFlags, getxattr, listxattr, removexattr, setxattr};
    use rustix::io::Errno;

    /// Their names, each ending in a zero byte.
    pub fn list(path: &Path) -> io::Result<Vec<u8>> {
        match sized(|buffer| listxattr(path, buffer)) {
            Err(Errno::NOTSUP) => Ok(Vec::new()),
            names => Ok(names?),
        }
    }

    pub fn get(path: &Path, name: &OsStr) -> io::Result<Vec<u8>> {
        Ok(sized(|buffer| getxattr(path, name, buffer))?)
    }

    pub fn set(path: &Path, name: &OsStr, value: &[u8]) -> io::Result<()> {
        Ok(setxattr(path, name, value, XattrFlags::empty())?)
    }

    pub fn remove(path: &Path, name: &OsStr) -> io::Result<()> {
        Ok(removexattr(path, name)?)
    }

    /// Tries a small buffer first, since nearly all files have nothing to put in it.
    fn sized(fill: impl Fn(&mut [u8]) -> Result<usize, Errno>) -> Result<Vec<u8>, Errno> {
        /// Linux allows no more, for a value or for the list of names.
        const BYTES_MAX: usize = 64 << 10;
        let fill_up_to = |size| {
            let mut bytes = vec![0; size];
            let count = fill(&mut bytes)?;
            bytes.truncate(count);
            Ok(bytes)
        };
        match fill_up_to(256) {
            Err(Errno::RANGE) => fill_up_to(BYTES_MAX),
            result => result,
        }
    }
}

/// Other systems have other calls for extended attributes, and no recorder that would need them.
#[cfg(not(any(target_os = "linux", target_vendor = "apple")))]
pub mod xattr {
    use std::ffi::OsStr;
    use std::io;
    use std::path::Path;

    pub fn list(_: &Path) -> io::Result<Vec<u8>> {
        Ok(Vec::new())
    }

    pub fn get(_: &Path, _: &OsStr) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn set(_: &Path, _: &OsStr, _: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn remove(_: &Path, _: &OsStr) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// Makes a socket that nobody listens on, or a named pipe.
#[cfg(target_os = "linux")]
pub fn make_special(path: &Path, special: Special) -> io::Result<()> {
    use rustix::fs::{FileType, Mode, mknodat};
    let file_type = match special {
        Special::Socket => FileType::Socket,
        Special::Pipe => FileType::Fifo,
    };
    Ok(mknodat(CWD, path, file_type, Mode::RUSR | Mode::WUSR, 0)?)
}

/// Only the recorder's states need them, and they hold no data.
#[cfg(not(target_os = "linux"))]
pub fn make_special(_: &Path, _: Special) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// The parts of a file's first `len` bytes that are neither holes nor merely reserved.
fn data_ranges(file: &File, len: u64) -> io::Result<Vec<Range<u64>>> {
    let mut ranges = Vec::new();
    let mut position = 0;
    while position < len {
        let start = match seek(file, SeekFrom::Data(position)) {
            Err(Errno::NXIO) => break,
            found => found?.min(len),
        };
        position = seek(file, SeekFrom::Hole(start))?.min(len);
        ranges.push(start..position);
    }
    Ok(ranges)
}

/// Reads a whole file, skipping its holes.
pub fn read_sparsely(file: &File) -> io::Result<Content> {
    let len = file.metadata()?.len();
    let mut content = Content::zeros(len);
    for range in data_ranges(file, len)? {
        let count = range.end - range.start;
        let mut run = vec![0; count as usize];
        file.read_exact_at(&mut run, range.start)?;
        if count == len {
            return Ok(run.into());
        }
        content.write(range.start, &run.into(), 0..count);
    }
    Ok(content)
}

/// Fills an empty file, leaving holes where the content has them.
pub fn write_sparsely(file: &File, content: &Content) -> io::Result<()> {
    let mut end = 0;
    for (offset, run) in content.runs(0..u64::MAX) {
        file.write_all_at(run, offset)?;
        end = offset + run.len() as u64;
    }
    if end < content.len() as u64 {
        file.set_len(content.len() as u64)?;
    }
    Ok(())
}

/// Where the first `len` bytes of a file differ from `known`, which counts as zeros past its end.
///
/// Each range runs from the first changed byte to the last in a run of changed pages. What is a hole
/// in both is skipped unread.
pub fn differing_ranges(file: &File, len: u64, known: &Content) -> io::Result<Vec<Range<u64>>> {
    let stored = known
        .runs(0..len)
        .map(|(at, run)| at..at + run.len() as u64);
    let mut suspects: Vec<_> = stored.chain(data_ranges(file, len)?).collect();
    suspects.sort_by_key(|range| range.start);

    let mut differing: Vec<Range<u64>> = Vec::new();
    let mut buffer = vec![0; len.min(CHUNK_BYTES) as usize];
    let mut compared = 0;
    for suspect in suspects {
        let suspect_end = suspect.end.next_multiple_of(PAGE_BYTES).min(len);
        compared = compared.max(suspect.start - suspect.start % PAGE_BYTES);
        while compared < suspect_end {
            let chunk = &mut buffer[..(suspect_end - compared).min(CHUNK_BYTES) as usize];
            file.read_exact_at(chunk, compared)?;
            for page in chunk.chunks(PAGE_BYTES as usize) {
                let index = compared / PAGE_BYTES;
                if let Some(changed) = changed_part(page, &known.page(index)) {
                    let end = compared + changed.end;
                    match differing.last_mut() {
                        Some(last) if last.end.div_ceil(PAGE_BYTES) == index => last.end = end,
                        _ => differing.push(compared + changed.start..end),
                    }
                }
                compared += page.len() as u64;
            }
        }
    }
    Ok(differing)
}

fn changed_part(page: &[u8], known: &[u8]) -> Option<Range<u64>> {
    if known.starts_with(page) {
        return None;
    }
    let differs = |index: &usize| page[*index] != known.get(*index).copied().unwrap_or(0);
    let first = (0..page.len()).find(differs)?;
    let last = (0..page.len()).rfind(differs)?;
    Some(first as u64..last as u64 + 1)
}

/// Adds the action and the path to an error: `cannot read data/f: Permission denied`.
pub fn failed<'a>(action: &'a str, path: &'a Path) -> impl Fn(io::Error) -> io::Error + 'a {
    move |cause| {
        let message = format!("cannot {action} {}: {cause}", path.display());
        io::Error::new(cause.kind(), message)
    }
}
