//! The operating system's files, locks and clock.

use std::ffi::OsStr;
use std::fs::{self, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::OFlags;
use rustix::process::{Pid, geteuid, test_kill_process};
use xattr::FileExt as _;

use crate::{Attributes, File, KernelLock, Kind, Open, Sharing, Stat, Vfs};

/// The real machine.
pub struct RealVfs;

fn descriptor(file: &File) -> &fs::File {
    file.handle
        .downcast_ref()
        .expect("a file is used with the Vfs that opened it")
}

fn stat_of(metadata: fs::Metadata) -> Stat {
    let kind = match metadata.file_type() {
        kind if kind.is_file() => Kind::File,
        kind if kind.is_dir() => Kind::Directory,
        _ => Kind::Other,
    };
    Stat {
        kind,
        inode: metadata.ino(),
        len: metadata.len(),
        mode: metadata.mode() & 0o7777,
        owner: (metadata.uid(), metadata.gid()),
        modified_ns: i128::from(metadata.mtime()) * 1_000_000_000
            + i128::from(metadata.mtime_nsec()),
    }
}

impl Vfs for RealVfs {
    fn open(&self, path: &Path, how: Open) -> io::Result<File> {
        let mut options = fs::OpenOptions::new();
        // Without this, opening a named pipe would wait for ever. Regular files ignore it.
        options
            .custom_flags(OFlags::NONBLOCK.bits() as i32)
            .read(true);
        match how {
            Open::Read => &mut options,
            Open::Append => options.append(true),
            Open::Create { mode } => options.append(true).create_new(true).mode(mode),
            Open::Update => options.write(true),
            Open::CreateForUpdate { mode } => options.write(true).create_new(true).mode(mode),
        };
        Ok(File {
            path: path.to_owned(),
            handle: Box::new(options.open(path)?),
        })
    }

    fn read_at(&self, file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        descriptor(file).read_at(buffer, offset)
    }

    fn append(&self, file: &File, bytes: &[u8]) -> io::Result<usize> {
        descriptor(file).write(bytes)
    }

    fn write_at(&self, file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
        descriptor(file).write_at(bytes, offset)
    }

    fn truncate(&self, file: &File, len: u64) -> io::Result<()> {
        descriptor(file).set_len(len)
    }

    fn sync_file(&self, file: &File) -> io::Result<()> {
        descriptor(file).sync_all()
    }

    fn stat_file(&self, file: &File) -> io::Result<Stat> {
        descriptor(file).metadata().map(stat_of)
    }

    fn set_mode(&self, file: &File, mode: u32) -> io::Result<()> {
        descriptor(file).set_permissions(fs::Permissions::from_mode(mode))
    }

    fn set_owner(&self, file: &File, (user, group): (u32, u32)) -> io::Result<()> {
        std::os::unix::fs::fchown(descriptor(file), Some(user), Some(group))
    }

    fn set_attribute(&self, file: &File, name: &OsStr, value: Option<&[u8]>) -> io::Result<()> {
        match value {
            Some(value) => descriptor(file).set_xattr(name, value),
            None => descriptor(file).remove_xattr(name),
        }
    }

    fn attributes(&self, path: &Path) -> io::Result<Attributes> {
        let mut attributes = Attributes::new();
        let names = match xattr::list_deref(path) {
            Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(attributes),
            names => names?,
        };
        for name in names {
            if let Some(value) = xattr::get_deref(path, &name)? {
                attributes.insert(name, value);
            }
        }
        Ok(attributes)
    }

    fn set_dir_owner(&self, dir: &Path, (user, group): (u32, u32)) -> io::Result<()> {
        // Or the parent's owner could swap in a link, and be given whatever it leads to.
        let only_a_directory = OFlags::DIRECTORY | OFlags::NOFOLLOW;
        let dir = fs::OpenOptions::new()
            .read(true)
            .custom_flags(only_a_directory.bits() as i32)
            .open(dir)?;
        std::os::unix::fs::fchown(dir, Some(user), Some(group))
    }

    fn is_same_file(&self, path: &Path, other: &Path) -> io::Result<bool> {
        let identity = |path| fs::metadata(path).map(|found| (found.dev(), found.ino()));
        Ok(identity(path)? == identity(other)?)
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        fs::metadata(path).map(stat_of)
    }

    fn read_link(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        match fs::read_link(path) {
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound) => {
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let name = |entry: fs::DirEntry| entry.file_name().into_string().ok();
        fs::read_dir(dir)?
            .filter_map(|entry| entry.map(name).transpose())
            .collect()
    }

    fn create_dir(&self, path: &Path, mode: u32) -> io::Result<()> {
        fs::DirBuilder::new().mode(mode).create(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    #[cfg(any(target_os = "linux", target_vendor = "apple"))]
    fn rename_with(&self, from: &Path, to: &Path, how: crate::Rename) -> io::Result<()> {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        use rustix::io::Errno;
        let flags = match how {
            crate::Rename::Exchange => RenameFlags::EXCHANGE,
            crate::Rename::NoReplace => RenameFlags::NOREPLACE,
        };
        match renameat_with(CWD, from, CWD, to, flags) {
            // NFS and many FUSE file systems know no flags, and an old seccomp profile forbids the call.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP | Errno::PERM) => {
                Err(ErrorKind::Unsupported.into())
            }
            result => Ok(result?),
        }
    }

    fn touch(&self, path: &Path) -> io::Result<()> {
        fs::File::open(path)?.set_modified(SystemTime::now())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }

    fn lock(
        &self,
        path: &Path,
        sharing: Sharing,
        patience: Duration,
    ) -> io::Result<Option<KernelLock>> {
        let locked = self.open(path, Open::Read)?;
        let started = Instant::now();
        // flock has no timeout of its own.
        loop {
            let attempt = match sharing {
                Sharing::Shared => descriptor(&locked).try_lock_shared(),
                Sharing::Exclusive => descriptor(&locked).try_lock(),
            };
            match attempt {
                Ok(()) => return Ok(Some(Box::new(locked))),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if started.elapsed() >= patience => return Ok(None),
                Err(TryLockError::WouldBlock) => self.sleep(Duration::from_millis(1)),
            }
        }
    }

    fn now_ms(&self) -> i64 {
        match SystemTime::now().duration_since(SystemTime::UNIX_EPOCH) {
            Ok(since) => since.as_millis() as i64,
            Err(before) => -(before.duration().as_millis() as i64),
        }
    }

    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }

    fn pid(&self) -> u32 {
        std::process::id()
    }

    fn is_root(&self) -> bool {
        geteuid().is_root()
    }

    fn host(&self) -> String {
        rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned()
    }

    fn is_alive(&self, pid: i64) -> bool {
        let pid = i32::try_from(pid)
            .ok()
            .filter(|&pid| pid > 0)
            .and_then(Pid::from_raw);
        pid.is_some_and(|pid| {
            matches!(
                test_kill_process(pid),
                Ok(()) | Err(rustix::io::Errno::PERM)
            )
        })
    }
}
