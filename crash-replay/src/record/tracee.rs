//! Looking at a stopped thread: its memory, its descriptors, and paths as it sees them.
//!
//! Asking `/proc` at each stop spares us a model of dup, fork, exec and descriptor passing.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, IoSliceMut, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use crate::PAGE_BYTES;

/// The kernel's own limit on symbolic links in one path.
const LINKS_MAX: usize = 40;

#[derive(Clone, Copy)]
pub struct Tracee(pub Pid);

/// A file that a call names.
#[derive(Clone, Debug)]
pub enum Target {
    Descriptor(i32),
    /// Absolute, with the symbolic links resolved that the call follows.
    Path(PathBuf),
}

/// The offset and the open flags of a descriptor.
pub struct Cursor {
    pub offset: u64,
    pub flags: i32,
}

/// The part of a shared file mapping that lies in some range of addresses.
pub struct Mapping {
    pub device: u64,
    pub inode: u64,
    pub bytes: Range<u64>,
}

impl Tracee {
    fn proc(self, entry: impl std::fmt::Display) -> PathBuf {
        format!("/proc/{}/{entry}", self.0).into()
    }

    /// A path by which we reach the file, whatever namespace the thread is in.
    pub fn reach(self, target: &Target) -> PathBuf {
        match target {
            Target::Descriptor(fd) => self.proc(format_args!("fd/{fd}")),
            Target::Path(path) => self.reach_path(path),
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

    /// The file's path as the thread sees it. A file with no name left keeps its old directory.
    pub fn path_of(self, target: &Target) -> io::Result<PathBuf> {
        match target {
            Target::Descriptor(_) => fs::read_link(self.reach(target)),
            Target::Path(path) => Ok(path.clone()),
        }
    }

    /// Whether the thread has shut out everyone but root.
    pub fn is_opaque(self) -> bool {
        fs::read_link(self.proc("root"))
            .is_err_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied)
    }

    pub fn cursor(self, fd: i32) -> io::Result<Cursor> {
        let mut buffer = [0; 128];
        let length = File::open(self.proc(format_args!("fdinfo/{fd}")))?.read(&mut buffer)?;
        let text = String::from_utf8_lossy(&buffer[..length]);
        let field = |name| {
            text.lines()
                .find_map(|line| line.strip_prefix(name))
                .map(str::trim)
        };
        let offset = field("pos:").and_then(|offset| offset.parse().ok());
        let flags = field("flags:").and_then(|flags| i32::from_str_radix(flags, 8).ok());
        offset
            .zip(flags)
            .map(|(offset, flags)| Cursor { offset, flags })
            .ok_or(io::ErrorKind::InvalidData.into())
    }

    pub fn shared_mappings(self, addresses: &Range<u64>) -> io::Result<Vec<Mapping>> {
        let parse = |line: &str| {
            let hex = |text| u64::from_str_radix(text, 16).ok();
            let mut fields = line.split_ascii_whitespace();
            let (start, end) = fields.next()?.split_once('-')?;
            let (start, end) = (hex(start)?, hex(end)?);
            fields
                .next()
                .filter(|permissions| permissions.ends_with('s'))?;
            let offset = hex(fields.next()?)?;
            let (major, minor) = fields.next()?.split_once(':')?;
            let (from, to) = (
                addresses.start.max(start),
                addresses.end.next_multiple_of(PAGE_BYTES).min(end),
            );
            (from < to).then_some(())?;
            Some(Mapping {
                device: libc::makedev(hex(major)? as u32, hex(minor)? as u32),
                inode: fields.next()?.parse().ok()?,
                bytes: offset + (from - start)..offset + (to - start),
            })
        };
        Ok(String::from_utf8_lossy(&fs::read(self.proc("maps"))?)
            .lines()
            .filter_map(parse)
            .collect())
    }

    /// The first `length` bytes that lie in `buffers`.
    pub fn gather(self, buffers: &[RemoteIoVec], length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        if process_vm_readv(self.0, &mut [IoSliceMut::new(&mut bytes)], buffers)? < length {
            return Err(nix::Error::EFAULT.into());
        }
        Ok(bytes)
    }

    fn bytes(self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        self.gather(
            &[RemoteIoVec {
                base: address as usize,
                len: length,
            }],
            length,
        )
    }

    pub fn words(self, address: u64, count: usize) -> io::Result<Vec<u64>> {
        Ok(self
            .bytes(address, count * 8)?
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_ne_bytes)
            .collect())
    }

    fn string(self, mut address: u64) -> io::Result<PathBuf> {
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

    /// What the path at `address` names, relative to `dir` as in the `*at` calls.
    pub fn resolve(self, dir: i32, address: u64, follow_last: bool) -> io::Result<Target> {
        let path = if address == 0 {
            PathBuf::new()
        } else {
            self.string(address)?
        };
        let start = match dir {
            _ if path.is_absolute() => "/".into(),
            libc::AT_FDCWD => fs::read_link(self.proc("cwd"))?,
            _ if path.as_os_str().is_empty() => return Ok(Target::Descriptor(dir)),
            _ => self.path_of(&Target::Descriptor(dir))?,
        };
        self.walk(start, &path, follow_last)
    }

    /// The kernel cannot do this for us: it would follow an absolute link into our own namespace,
    /// and `/proc/self` to our own process.
    fn walk(self, mut reached: PathBuf, path: &Path, follow_last: bool) -> io::Result<Target> {
        let mut ahead: Vec<OsString> = path.iter().rev().map(Into::into).collect();
        let mut links = 0;
        while let Some(name) = ahead.pop() {
            match name.as_bytes() {
                b"." => continue,
                b".." => drop(reached.pop()),
                b"self" | b"thread-self" if reached == Path::new("/proc") => {
                    reached.push(self.0.to_string())
                }
                _ => {
                    if ahead.is_empty() && !follow_last {
                        return Ok(Target::Path(reached.join(name)));
                    }
                    if ahead.is_empty()
                        && reached == self.proc("fd")
                        && let Some(fd) = name.to_str().and_then(|fd| fd.parse().ok())
                    {
                        return Ok(Target::Descriptor(fd));
                    }
                    reached.push(name);
                    if let Ok(link) = fs::read_link(self.reach_path(&reached)) {
                        links += 1;
                        if links > LINKS_MAX {
                            return Err(nix::Error::ELOOP.into());
                        }
                        reached.pop();
                        ahead.extend(link.iter().rev().map(Into::into));
                    }
                }
            }
        }
        Ok(Target::Path(reached))
    }
}
