//! Files as the store uses them: errors that name their path, named protocol steps, durable
//! appends and replacements, and locks.
//!
//! We assume three things of a disk. A sync that returns has made its file, or its directory's
//! entries, durable. A rename within a directory is atomic. An append leaves earlier bytes alone.

mod append;
mod lease;
mod lock;
#[cfg(test)]
#[cfg(feature = "verify")]
pub(crate) mod probe;
mod read;
mod replace;
#[cfg(test)]
#[cfg(feature = "verify")]
mod tests;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use append::AppendSites;
pub(crate) use crashgate_vfs::{
    Action, File, KernelLock, Kind, Open, RealVfs, Sharing, Stat, Step, Vfs,
};
pub(crate) use lease::{LeaseKind, iso_time};
pub(crate) use lock::Lock;
pub(crate) use replace::TEMPORARY_SUFFIX;

use crate::{Error, Result};

/// As many links as Linux follows.
const SYMLINKS_MAX: usize = 40;

/// One process's access to the files of a store.
#[derive(Clone)]
pub(crate) struct Disk {
    vfs: Arc<dyn Vfs>,
    /// How long to wait for another process's lock.
    pub patience: Duration,
}

impl Disk {
    pub(crate) fn real() -> Disk {
        Disk::over(Arc::new(RealVfs))
    }

    pub(crate) fn over(vfs: Arc<dyn Vfs>) -> Disk {
        Disk {
            vfs,
            patience: Duration::from_secs(60),
        }
    }

    pub(crate) fn now_ms(&self) -> i64 {
        self.vfs.now_ms()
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
        let Some(file) =
            unless_missing(self.vfs.open(path, how)).map_err(Error::io("open", path))?
        else {
            return Ok(None);
        };
        let stat = self.stat_file(&file)?;
        if stat.kind != Kind::File {
            return Err(Error::refused(path, "not a regular file"));
        }
        Ok(Some((file, stat)))
    }

    /// Creates a file that must not exist yet.
    pub(crate) fn create(&self, path: &Path, mode: u32) -> Result<File> {
        self.vfs
            .open(path, Open::Create { mode })
            .map_err(Error::io("create", path))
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

    /// Removes a file if it is there, without syncing.
    pub(crate) fn remove(&self, path: &Path, site: &'static str) -> Result<()> {
        let removed = self
            .step(site, Action::Remove)
            .and_then(|()| unless_missing(self.vfs.remove_file(path)));
        removed.map(drop).map_err(Error::io("remove", path))
    }

    /// `None` if there is no such path.
    pub(crate) fn stat(&self, path: &Path) -> Result<Option<Stat>> {
        unless_missing(self.vfs.stat(path)).map_err(Error::io("inspect", path))
    }

    pub(crate) fn stat_file(&self, file: &File) -> Result<Stat> {
        self.vfs
            .stat_file(file)
            .map_err(Error::io("inspect", &file.path))
    }

    /// The names in `dir`, sorted bytewise. None if it is missing.
    pub(crate) fn list(&self, dir: &Path) -> Result<Vec<String>> {
        let mut names = unless_missing(self.vfs.list(dir))
            .map_err(Error::io("list", dir))?
            .unwrap_or_default();
        names.sort_unstable();
        Ok(names)
    }

    /// Where `path` leads if its last part is a symbolic link. The target need not exist.
    pub(crate) fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let mut resolved = path.to_owned();
        for _ in 0..SYMLINKS_MAX {
            match self
                .vfs
                .read_link(&resolved)
                .map_err(Error::io("inspect", &resolved))?
            {
                Some(target) => resolved = parent(&resolved).join(target),
                None => return Ok(resolved),
            }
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
        match self.vfs.create_dir(dir, mode) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                Err(Error::io("create", dir)(error))
            }
            _ => self.sync_dir(parent(dir), site),
        }
    }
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
