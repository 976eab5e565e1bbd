//! Files as the store uses them: errors that name their path, named protocol steps, durable
//! appends and replacements, and locks.
//!
//! It deals in bytes alone, and knows no layout and no format.
//!
//! A path is *missing* only if nothing is there. A link that leads nowhere is an error, since its
//! target may be on a disk that is not mounted, and "empty" would be a wrong answer.
//!
//! We assume three things of a disk. A sync that returns has made its file, or its directory's
//! entries, durable. A rename within a directory is atomic. An append leaves earlier bytes alone.

mod access;
mod lock;
mod read;
mod replace;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use crashgate_vfs::{
    Action, File, KernelLock, Kind, Open, RealVfs, Rename, Sharing, Stat, Step, Vfs,
};
pub(crate) use lock::{Holder, Lease, LeaseFile, Lock};

pub(crate) use replace::TEMPORARY_SUFFIX;

use crate::store::sizes::Sizes;
use crate::{Error, Result};

/// As many links as Linux follows.
const SYMLINKS_MAX: usize = 40;

/// One process's access to the files of a store.
#[derive(Clone)]
pub(crate) struct Disk {
    pub(super) vfs: Arc<dyn Vfs>,
    /// How long to wait for another process's lock.
    pub patience: Duration,
    pub sizes: Sizes,
}

impl Disk {
    pub(crate) fn real() -> Disk {
        Disk::over(Arc::new(RealVfs))
    }

    pub(crate) fn over(vfs: Arc<dyn Vfs>) -> Disk {
        Disk {
            vfs,
            patience: Duration::from_secs(60),
            sizes: Sizes::REAL,
        }
    }

    pub(crate) fn now_ms(&self) -> i64 {
        self.vfs.now_ms()
    }

    #[cfg(feature = "events")]
    pub(crate) fn pause(&self, duration: Duration) {
        self.vfs.sleep(duration);
    }

    /// Announces that the protocol at `site` begins, so that the gate can count it or fail there.
    pub(crate) fn begin(&self, site: &'static str, path: &Path) -> Result<()> {
        self.step(site, Action::Begin)
            .map_err(Error::io("update", path))
    }

    fn step(&self, site: &'static str, action: Action) -> io::Result<()> {
        let step = Step { site, action };
        if self.vfs.step(step) {
            fail::fail_point!(&step.to_string(), |_| Err(io::Error::other(format!(
                "failpoint {step}"
            ))));
        }
        Ok(())
    }

    /// `None` if there is no such file.
    pub(crate) fn open(&self, path: &Path, how: Open) -> Result<Option<(File, Stat)>> {
        let Some(file) = self.unless_absent("open", path, self.vfs.open(path, how))? else {
            return Ok(None);
        };
        let stat = self.stat_file(&file)?;
        if stat.kind != Kind::File {
            return Err(not_a_file(path));
        }
        Ok(Some((file, stat)))
    }

    /// Turns "not found" into `None`, once it is sure that no dangling link is the reason.
    fn unless_absent<T>(
        &self,
        action: &'static str,
        path: &Path,
        result: io::Result<T>,
    ) -> Result<Option<T>> {
        if let Some(found) = unless_missing(result).map_err(Error::io(action, path))? {
            return Ok(Some(found));
        }
        // Without a trailing slash, which would make the system look through a link.
        let path: PathBuf = path.components().collect();
        for part in path.ancestors().filter(|part| !part.as_os_str().is_empty()) {
            let exists = unless_missing(self.vfs.stat(part)).map_err(Error::io("inspect", part))?;
            if exists.is_some() {
                break;
            }
            if let Some(target) = self
                .vfs
                .read_link(part)
                .map_err(Error::io("inspect", part))?
            {
                let cause = format!(
                    "a symbolic link to {}, which does not exist",
                    target.display()
                );
                return Err(Error::refused(part, cause));
            }
        }
        Ok(None)
    }

    /// Durably adds `bytes` to a file of `len` bytes. After an error the file is as it was, if it can be.
    pub(crate) fn extend(
        &self,
        file: &File,
        len: u64,
        bytes: &[u8],
        lock: &Lock,
        site: &'static str,
    ) -> Result<()> {
        lock.confirm()?;
        let extended = self
            .write(file, bytes)
            .and_then(|()| self.sync_file(file, site));
        // After a failed sync these bytes read back but may never reach the disk, and later bytes
        // would stand on that hole. If they cannot be taken back, they are a torn tail.
        if extended.is_err() && lock.confirm().is_ok() {
            _ = self.truncate(file, len);
        }
        extended?;
        // Had we been paused past the lease, its next holder might have replaced the file that these bytes went to.
        lock.expect_held()
    }

    /// Adds all of `bytes` to the end of `file`, without syncing.
    pub(crate) fn write(&self, file: &File, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            match self.vfs.append(file, bytes) {
                Ok(0) => return Err(Error::io("write", &file.path)(ErrorKind::WriteZero.into())),
                Ok(written) => bytes = &bytes[written..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(Error::io("write", &file.path)(error)),
            }
        }
        Ok(())
    }

    pub(crate) fn truncate(&self, file: &File, len: u64) -> Result<()> {
        self.vfs
            .truncate(file, len)
            .map_err(Error::io("truncate", &file.path))
    }

    pub(crate) fn sync_file(&self, file: &File, site: &'static str) -> Result<()> {
        let synced = self
            .step(site, Action::SyncFile)
            .and_then(|()| self.vfs.sync_file(file));
        synced.map_err(Error::io("sync", &file.path))
    }

    pub(crate) fn sync_dir(&self, dir: &Path, site: &'static str) -> Result<()> {
        self.step(site, Action::SyncDir)
            .and_then(|()| self.vfs.sync_dir(dir))
            .map_err(Error::io("sync", dir))
    }

    /// If `path` is a link into another folder, syncs that one. A writer that was killed may have renamed a
    /// file there and not synced, and a sync of the link's own folder does not cover that.
    pub(crate) fn sync_dir_behind_link(&self, path: &Path, site: &'static str) -> Result<()> {
        let target = self.resolve(path)?;
        if parent(&target) == parent(path) {
            return Ok(());
        }
        self.sync_dir(parent(&target), site)
    }

    /// Removes a file if it is there, without syncing.
    pub(crate) fn remove(&self, path: &Path, site: &'static str) -> Result<()> {
        let removed = self
            .step(site, Action::Remove)
            .and_then(|()| unless_missing(self.vfs.remove_file(path)));
        removed.map(drop).map_err(Error::io("remove", path))
    }

    /// `None` if there is no such path.
    pub(crate) fn stat(&self, path: &Path) -> Result<Option<Stat>> {
        self.unless_absent("inspect", path, self.vfs.stat(path))
    }

    pub(crate) fn is_same_file(&self, path: &Path, other: &Path) -> Result<bool> {
        self.vfs
            .is_same_file(path, other)
            .map_err(Error::io("inspect", path))
    }

    pub(crate) fn stat_file(&self, file: &File) -> Result<Stat> {
        self.vfs
            .stat_file(file)
            .map_err(Error::io("inspect", &file.path))
    }

    /// The names in `dir`, sorted bytewise. None if it is missing.
    pub(crate) fn list(&self, dir: &Path) -> Result<Vec<String>> {
        let mut names = self
            .unless_absent("list", dir, self.vfs.list(dir))?
            .unwrap_or_default();
        names.sort_unstable();
        Ok(names)
    }

    /// Where `path` leads if its last part is a symbolic link, or else `path`, which need not exist.
    pub(crate) fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let mut resolved = path.to_owned();
        for links_followed in 0..SYMLINKS_MAX {
            let target = self
                .vfs
                .read_link(&resolved)
                .map_err(Error::io("inspect", &resolved))?;
            if let Some(target) = target {
                resolved = parent(&resolved).join(target);
                continue;
            }
            if links_followed > 0 && self.stat(&resolved)?.is_none() {
                // Either it dangles, which this reports, or it is a link such as /dev/fd/63, which
                // leads to a pipe or a deleted file and names no path.
                self.stat(path)?;
                return Err(not_a_file(path));
            }
            return Ok(resolved);
        }
        Err(Error::refused(path, "too many levels of symbolic links"))
    }

    /// Makes `dir` exist durably. Call it before the first file goes in.
    ///
    /// Each level is durable before the next is made. So only the deepest one that exists can be
    /// unsynced, left by a writer that was killed, and that one is synced again.
    pub(crate) fn make_dir(&self, dir: &Path, mode: u32) -> Result<()> {
        let site = "disk.make-dir";
        if self.stat(dir)?.is_some() {
            return match self.sync_dir(&dir.join(".."), site) {
                // A folder that we may not read or write holds no entry of our making.
                Err(error) if NOT_OURS.iter().any(|&kind| error.is_io(kind)) => Ok(()),
                result => result,
            };
        }
        if parent(dir) != dir {
            self.make_dir(parent(dir), mode)?;
        }
        self.create_dir(dir, mode)?;
        self.sync_dir(parent(dir), site)
    }
}

fn not_a_file(path: &Path) -> Error {
    Error::refused(path, "not a regular file")
}

const NOT_OURS: [ErrorKind; 3] = [
    ErrorKind::PermissionDenied,
    ErrorKind::ReadOnlyFilesystem,
    ErrorKind::InvalidInput,
];

/// The directory that holds `path`.
pub(crate) fn parent(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub(crate) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
