//! Replacing a file so that a crash leaves its old bytes or its new ones.
//!
//! The new bytes go to a temporary file, which is synced and then renamed into place. The rename is
//! the commit, and is durable once the caller has synced the directory.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::{Action, Disk, File, Lock, parent, with_suffix};
use crate::{Error, Result};

/// Ends the name of each temporary file. Only a lock's holder makes one, so one name is enough.
pub(crate) const TEMPORARY_SUFFIX: &str = ".crashgate.tmp";

/// New content on its way to a file. Dropped without a commit, it leaves nothing behind.
pub(crate) struct Replacement<'a> {
    disk: &'a Disk,
    site: &'static str,
    target: PathBuf,
    /// Whether a symbolic link led out of the directory that the caller will sync.
    elsewhere: bool,
    temporary: File,
    unwritten: Vec<u8>,
    committed: bool,
}

impl Disk {
    /// Starts to replace `path`, keeping its access rights. A new file gets `mode`.
    pub(crate) fn begin_replacement(
        &self,
        path: &Path,
        mode: u32,
        site: &'static str,
    ) -> Result<Replacement<'_>> {
        self.begin_replacement_like(path, path, mode, site)
    }

    /// Starts to replace `path` with a file that has the access rights of `predecessor`, or else `mode`.
    pub(crate) fn begin_replacement_like(
        &self,
        path: &Path,
        predecessor: &Path,
        mode: u32,
        site: &'static str,
    ) -> Result<Replacement<'_>> {
        let target = self.resolve(path)?;
        let name = with_suffix(&target, TEMPORARY_SUFFIX);
        let temporary = match self.create_like(&name, predecessor, mode) {
            Err(error) if error.is_io(ErrorKind::AlreadyExists) => {
                self.sweep_temporary(&target)?;
                self.create_like(&name, predecessor, mode)?
            }
            created => created?,
        };
        Ok(Replacement {
            disk: self,
            site,
            elsewhere: parent(&target) != parent(path),
            target,
            temporary,
            unwritten: Vec::new(),
            committed: false,
        })
    }

    /// Replaces `path` with `bytes`. The caller syncs the directory.
    pub(crate) fn replace(
        &self,
        path: &Path,
        bytes: &[u8],
        mode: u32,
        lock: &Lock,
        site: &'static str,
    ) -> Result<()> {
        self.begin_replacement(path, mode, site)?
            .commit_bytes(bytes, lock)
    }

    /// Removes what a killed writer left of a replacement of `target`.
    pub(crate) fn sweep_temporary(&self, target: &Path) -> Result<()> {
        self.remove(&with_suffix(target, TEMPORARY_SUFFIX), "disk.orphan")
    }
}

impl Replacement<'_> {
    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let piece_bytes = self.disk.sizes.piece_bytes;
        if (self.unwritten.len() + bytes.len()) as u64 > piece_bytes {
            self.flush()?;
        }
        if bytes.len() as u64 > piece_bytes {
            return self.disk.write(&self.temporary, bytes);
        }
        self.unwritten.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.disk.write(&self.temporary, &self.unwritten)?;
        self.unwritten.clear();
        Ok(())
    }

    /// Makes the new bytes durable, so that the rename cannot reach the disk before them.
    pub(crate) fn sync(&mut self) -> Result<()> {
        self.flush()?;
        self.disk.sync_file(&self.temporary, self.site)
    }

    /// Writes `bytes`, syncs them and commits.
    pub(crate) fn commit_bytes(mut self, bytes: &[u8], lock: &Lock) -> Result<()> {
        self.write(bytes)?;
        self.sync()?;
        self.commit(lock)
    }

    /// Puts the synced file in place, if `lock` is still held.
    pub(crate) fn commit(self, lock: &Lock) -> Result<()> {
        lock.confirm()?;
        self.rename()
    }

    /// Puts the synced file in place, for a caller whose only lock is the kernel's.
    pub(crate) fn rename(mut self) -> Result<()> {
        assert!(
            self.unwritten.is_empty(),
            "a replacement is synced before it is committed"
        );
        let disk = self.disk;
        disk.step(self.site, Action::Rename)
            .and_then(|()| disk.vfs.rename(&self.temporary.path, &self.target))
            .map_err(Error::io("replace", &self.target))?;
        self.committed = true;
        if self.elsewhere {
            disk.sync_dir(parent(&self.target), self.site)
        } else {
            Ok(())
        }
    }
}

impl Drop for Replacement<'_> {
    fn drop(&mut self) {
        if !self.committed {
            // The caller is already reporting an error. If this fails too, the next writer sweeps.
            _ = self.disk.vfs.remove_file(&self.temporary.path);
        }
    }
}
