//! Keeping other writers out: a kernel lock for our own processes, then a lease for the original's.
//!
//! The kernel lock is taken on the directory, so no extra file appears, and it dies with its holder.
//! A lease can be stolen from a slow holder, so it is confirmed before each commit.

use std::cell::Cell;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::lease::Holder;
use super::{Disk, File, KernelLock, LeaseKind, Open, Sharing, Stat, unless_missing, with_suffix};
use crate::{Error, Result};

const POLL: Duration = Duration::from_millis(25);
/// A live writer fills its lease file well within this time.
const UNREADABLE_MS_MAX: i64 = 2000;
/// When the queue's takeover directory counts as abandoned.
const TAKEOVER_MS_MAX: u64 = 60_000;
/// No real lease is longer.
const LEASE_BYTES_MAX: u64 = 4096;

/// The right to write to a store, until it is dropped.
pub(crate) struct Lock {
    disk: Disk,
    kind: LeaseKind,
    path: PathBuf,
    /// Held open so that no other lease can be given its inode number.
    file: Option<File>,
    /// The lease as we last left it, and when that was.
    ours: Cell<(Stat, i64)>,
    _kernel: KernelLock,
}

impl Disk {
    /// Takes only the kernel lock on `dir`.
    pub(crate) fn lock_dir(&self, dir: &Path, sharing: Sharing) -> Result<KernelLock> {
        let lock = self
            .vfs
            .lock(dir, sharing, self.patience)
            .map_err(Error::io("lock", dir))?;
        lock.ok_or_else(|| self.gave_up(dir, None))
    }

    /// Takes the kernel lock on `dir`, then the lease at `lease`.
    pub(crate) fn lock(&self, dir: &Path, lease: &Path, kind: LeaseKind) -> Result<Lock> {
        let kernel = self.lock_dir(dir, Sharing::Exclusive)?;
        let started_ms = self.now_ms();
        let mut unchanged_since = None;
        loop {
            match self.create_lease(lease, kind) {
                Err(error) if error.is_io(ErrorKind::AlreadyExists) => {}
                created => {
                    let (file, stat) = created?;
                    let ours = Cell::new((stat, self.now_ms()));
                    return Ok(Lock {
                        disk: self.clone(),
                        kind,
                        path: lease.into(),
                        file,
                        ours,
                        _kernel: kernel,
                    });
                }
            }
            let holder = self.inspect_lease(lease, kind, &mut unchanged_since)?;
            let waited_ms = self.now_ms().abs_diff(started_ms);
            let patience_ms = u64::try_from(self.patience.as_millis()).unwrap_or(u64::MAX);
            match holder {
                Some((Holder::Live { pid }, _)) if waited_ms >= patience_ms => {
                    return Err(self.gave_up(lease, pid));
                }
                // Any other obstacle clears by itself within the longest of the waits above.
                _ if waited_ms > patience_ms.saturating_add(2 * TAKEOVER_MS_MAX) => {
                    return Err(self.gave_up(lease, None));
                }
                Some((Holder::Gone, stat)) if self.break_lease(lease, kind, &stat)? => {}
                _ => self.vfs.sleep(POLL),
            }
        }
    }

    fn gave_up(&self, path: &Path, pid: Option<i64>) -> Error {
        let holder = pid.map_or("another process".into(), |pid| format!("process {pid}"));
        Error::Busy {
            path: path.into(),
            cause: format!("{holder} still holds it after {:?}", self.patience),
        }
    }

    fn create_lease(&self, path: &Path, kind: LeaseKind) -> Result<(Option<File>, Stat)> {
        let Some((mode, content)) = kind.file(&*self.vfs) else {
            self.vfs
                .create_dir(path, 0o700)
                .map_err(Error::io("create", path))?;
            return Ok((
                None,
                self.vfs.stat(path).map_err(Error::io("inspect", path))?,
            ));
        };
        let file = self.create(path, mode)?;
        let stat = self
            .write(&file, content.as_bytes())
            .and_then(|()| self.stat_file(&file));
        stat.map(|stat| (Some(file), stat))
            .inspect_err(|_| _ = self.vfs.remove_file(path))
    }

    /// `None` if the lease was released meanwhile.
    fn inspect_lease(
        &self,
        path: &Path,
        kind: LeaseKind,
        unchanged_since: &mut Option<(Stat, i64)>,
    ) -> Result<Option<(Holder, Stat)>> {
        let (stat, content) = if kind == LeaseKind::Rows {
            let Some(stat) = self.stat(path)? else {
                return Ok(None);
            };
            (stat, Vec::new())
        } else {
            let Some((file, stat)) = self.open(path, Open::Read)? else {
                return Ok(None);
            };
            match self.read_range(&file, 0..stat.len.min(LEASE_BYTES_MAX)) {
                Err(error) if error.is_io(ErrorKind::UnexpectedEof) => return Ok(None),
                content => (stat, content?),
            }
        };
        let now = self.now_ms();
        // Our own watch counts too, since a modification time can lie in the future.
        let since = unchanged_since
            .filter(|(seen, _)| *seen == stat)
            .map_or(now.min(stat.modified_ms()), |seen| seen.1);
        *unchanged_since = Some((stat, since));
        Ok(Some(match kind.holder(&*self.vfs, &stat, &content) {
            Holder::Unreadable if now.saturating_sub(since) >= UNREADABLE_MS_MAX => {
                (Holder::Gone, stat)
            }
            holder => (holder, stat),
        }))
    }

    /// Removes the lease if it is still the stale one. False if another waiter is doing that.
    fn break_lease(&self, path: &Path, kind: LeaseKind, stale: &Stat) -> Result<bool> {
        let remove = || match self.stat(path)? {
            Some(stat) if stat == *stale => self.remove_lease(path, kind),
            _ => Ok(()),
        };
        if kind != LeaseKind::Queue {
            return remove().map(|()| true);
        }
        let takeover = with_suffix(path, ".takeover");
        let leave = || {
            unless_missing(self.vfs.remove_dir(&takeover)).map_err(Error::io("remove", &takeover))
        };
        match self.vfs.create_dir(&takeover, 0o777) {
            Ok(()) => remove().and(leave()).map(|_| true),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let age_ms = self
                    .stat(&takeover)?
                    .map_or(0, |stat| self.now_ms().abs_diff(stat.modified_ms()));
                if age_ms > TAKEOVER_MS_MAX {
                    leave().map(|_| true)
                } else {
                    Ok(false)
                }
            }
            Err(error) => Err(Error::io("create", &takeover)(error)),
        }
    }

    fn remove_lease(&self, path: &Path, kind: LeaseKind) -> Result<()> {
        let removed = if kind == LeaseKind::Rows {
            self.vfs.remove_dir(path)
        } else {
            self.vfs.remove_file(path)
        };
        unless_missing(removed)
            .map(drop)
            .map_err(Error::io("remove", path))
    }
}

impl Lock {
    fn still_ours(&self) -> Result<()> {
        let (ours, _) = self.ours.get();
        match self.disk.stat(&self.path)? {
            Some(stat) if stat.inode == ours.inode && (self.file.is_some() || stat == ours) => {
                Ok(())
            }
            _ => Err(Error::Busy {
                path: self.path.clone(),
                cause: "another process took the lease over".into(),
            }),
        }
    }

    /// Fails if the lease is no longer ours. Call it just before each commit.
    pub(crate) fn confirm(&self) -> Result<()> {
        self.keep_alive()?;
        self.still_ours()
    }

    /// Renews the lease if that is due, and otherwise costs no file call. Call it during long work.
    pub(crate) fn keep_alive(&self) -> Result<()> {
        let (disk, now) = (&self.disk, self.disk.now_ms());
        if now - self.ours.get().1 < self.kind.renew_after_ms() {
            return Ok(());
        }
        self.still_ours()?;
        match (&self.file, self.kind.file(&*disk.vfs)) {
            (Some(file), Some((_, content))) if self.kind == LeaseKind::Ledger => {
                disk.truncate(file, 0)?;
                disk.write(file, content.as_bytes())?;
            }
            _ => disk
                .vfs
                .touch(&self.path)
                .map_err(Error::io("renew", &self.path))?,
        }
        self.ours.set((
            disk.vfs
                .stat(&self.path)
                .map_err(Error::io("inspect", &self.path))?,
            now,
        ));
        Ok(())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A lease that stays behind only makes the next writer break it.
        _ = self
            .still_ours()
            .and_then(|()| self.disk.remove_lease(&self.path, self.kind));
    }
}
