//! Replacing a file so that a crash leaves its old bytes or its new ones.
//!
//! The new bytes go to a temporary file, which is synced and then renamed into place. The rename is
//! the commit, and is durable once the caller has synced the directory.
//!
//! A lease has no fencing. A holder that is paused just after confirming it may wake when another program has taken
//! it and written, and a plain rename would then destroy that work. So the two files are exchanged, and if the lease
//! turns out to be lost, we look at what came back, and return it if it is not the file that we set out to replace.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::{Action, Disk, File, Lock, Rename, Stat, parent, with_suffix};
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
    /// How many bytes it has been given.
    len: u64,
    /// Whether the temporary name holds something that is ours to remove.
    is_disposable: bool,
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
            len: 0,
            is_disposable: true,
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

    /// Removes a data file, if `lock` is still held, without syncing. It is moved aside first, so that it can be put
    /// back if another writer has changed it.
    pub(crate) fn retire(&self, path: &Path, lock: &Lock, site: &'static str) -> Result<()> {
        let as_read = self.stat(path)?;
        lock.confirm()?;
        if as_read.is_none() {
            return Ok(());
        }
        let aside = with_suffix(path, TEMPORARY_SUFFIX);
        let moved = self
            .step(site, Action::Remove)
            .and_then(|()| self.vfs.rename(path, &aside));
        moved.map_err(Error::io("remove", path))?;
        let held = lock.expect_held();
        if is_lost(&held) && !self.is_as_seen(&aside, as_read) {
            let returned = self.vfs.rename_with(&aside, path, Rename::NoReplace);
            returned.map_err(|_| self.set_aside(&aside, path))?;
            self.sync_dir(parent(path), site)?;
            return held;
        }
        let removed = self.vfs.remove_file(&aside);
        held.and(removed.map_err(Error::io("remove", &aside)))
    }

    /// Whether the file at `path` is surely the one that we saw, and unchanged.
    fn is_as_seen(&self, path: &Path, seen: Option<Stat>) -> bool {
        self.stat(path).is_ok_and(|now| now == seen)
    }

    /// Keeps another writer's file, which we have taken from `target` and cannot put back, where no sweep removes it.
    fn set_aside(&self, displaced: &Path, target: &Path) -> Error {
        let kept = with_suffix(target, &format!(".displaced-{}", self.now_ms()));
        let place = match self.vfs.rename(displaced, &kept) {
            Ok(()) => &kept,
            Err(_) => displaced,
        };
        let cause = format!(
            "another process took the lease over and wrote to it; what it had written is now in {}",
            place.display()
        );
        Error::busy(target, cause)
    }

    /// Removes what a killed writer left of a replacement of `target`.
    pub(crate) fn sweep_temporary(&self, target: &Path) -> Result<()> {
        self.remove(&with_suffix(target, TEMPORARY_SUFFIX), "disk.orphan")
    }
}

impl Replacement<'_> {
    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let piece_bytes = self.disk.sizes.piece_bytes;
        self.len += bytes.len() as u64;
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
    pub(crate) fn commit(mut self, lock: &Lock) -> Result<()> {
        let disk = self.disk;
        // The lease is confirmed after this look, so no other writer has come before it.
        let predecessor = disk.stat(&self.target)?;
        lock.confirm()?;
        self.announce()?;
        let how = if predecessor.is_some() {
            Rename::Exchange
        } else {
            Rename::NoReplace
        };
        let is_exchanged = match disk
            .vfs
            .rename_with(&self.temporary.path, &self.target, how)
        {
            Ok(()) => how == Rename::Exchange,
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.rename_plainly()?;
                false
            }
            Err(error) => {
                // Another writer may have made or removed the file, and then the lost lease is the cause.
                lock.expect_held()?;
                return Err(Error::io("replace", &self.target)(error));
            }
        };
        // After an exchange, the temporary name holds what was displaced.
        self.is_disposable = is_exchanged;
        let held = lock.expect_held();
        if is_exchanged && is_lost(&held) && !disk.is_as_seen(&self.temporary.path, predecessor) {
            self.is_disposable = false;
            self.give_back()?;
            self.is_disposable = true;
        }
        held?;
        if is_exchanged {
            let removed = disk.vfs.remove_file(&self.temporary.path);
            removed.map_err(Error::io("remove", &self.temporary.path))?;
            self.is_disposable = false;
        }
        self.sync_if_elsewhere()
    }

    /// Undoes an exchange that has displaced another writer's file.
    fn give_back(&self) -> Result<()> {
        let disk = self.disk;
        let displaced = &self.temporary.path;
        let is_as_we_left_it = |path: &Path| {
            let (ours, now) = (disk.stat_file(&self.temporary), disk.stat(path));
            matches!((ours, now), (Ok(ours), Ok(Some(now))) if now.inode == ours.inode && now.len == self.len)
        };
        // The other writer can also come between the first look and the exchange. What we then take back holds its work.
        let is_returned = is_as_we_left_it(&self.target)
            && disk
                .vfs
                .rename_with(displaced, &self.target, Rename::Exchange)
                .is_ok()
            && is_as_we_left_it(displaced);
        if !is_returned {
            return Err(disk.set_aside(displaced, &self.target));
        }
        disk.sync_dir(parent(&self.target), self.site)
    }

    /// Puts the synced file in place, for a caller whose only lock is the kernel's.
    pub(crate) fn rename(mut self) -> Result<()> {
        self.announce()?;
        self.rename_plainly()?;
        self.is_disposable = false;
        self.sync_if_elsewhere()
    }

    fn announce(&self) -> Result<()> {
        assert!(
            self.unwritten.is_empty(),
            "a replacement is synced before it is committed"
        );
        let announced = self.disk.step(self.site, Action::Rename);
        announced.map_err(Error::io("replace", &self.target))
    }

    fn rename_plainly(&self) -> Result<()> {
        let renamed = self.disk.vfs.rename(&self.temporary.path, &self.target);
        renamed.map_err(Error::io("replace", &self.target))
    }

    fn sync_if_elsewhere(&self) -> Result<()> {
        match self.elsewhere {
            true => self.disk.sync_dir(parent(&self.target), self.site),
            false => Ok(()),
        }
    }
}

/// Whether a look at the lease showed it to be another's. One that merely failed is no sign of another writer.
fn is_lost(held: &Result<()>) -> bool {
    matches!(held, Err(Error::Busy { .. }))
}

impl Drop for Replacement<'_> {
    fn drop(&mut self) {
        if self.is_disposable {
            // The caller is already reporting an error. If this fails too, the next writer sweeps.
            _ = self.disk.vfs.remove_file(&self.temporary.path);
        }
    }
}
