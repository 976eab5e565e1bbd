//! Keeping other writers out: a kernel lock for our own processes, then a lease for other programs'.
//!
//! The kernel lock is taken on the directory, so no extra file appears, and it dies with its holder.
//! A lease can be stolen from a slow holder, so it is confirmed before each commit, and again after it.

use std::cell::Cell;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Disk, File, KernelLock, Open, Sharing, Stat, Vfs, unless_missing, with_suffix};
use crate::{Error, Result};

const POLL: Duration = Duration::from_millis(25);
/// A live writer fills its lease file well within this time.
const UNREADABLE_MS_MAX: i64 = 2000;
/// When a takeover directory counts as abandoned.
const TAKEOVER_MS_MAX: u64 = 60_000;
/// No real lease is longer.
const LEASE_BYTES_MAX: u64 = 4096;

/// Another program's way of saying that it holds a store: a file or directory that only one can create.
pub(crate) trait Lease {
    /// The file that claims it for this process, as of now. `None` if the lease is a directory.
    fn file(&self, vfs: &dyn Vfs) -> Option<LeaseFile>;

    fn is_directory(&self) -> bool;

    /// How long a holder may go without renewing.
    fn renew_after_ms(&self) -> i64;

    /// Names the directory that a waiter must create before it breaks a stale lease, if there is one.
    fn takeover_suffix(&self) -> Option<&'static str>;

    /// Judges someone else's lease, which nobody has renewed for `untouched_ms`. The caller holds the kernel lock.
    fn holder(&self, vfs: &dyn Vfs, untouched_ms: i64, content: &[u8]) -> Holder;
}

pub(crate) struct LeaseFile {
    pub mode: u32,
    pub content: String,
    /// Whether waiters read its age from its content, and not from its modification time.
    pub renews_by_rewriting: bool,
}

/// What a waiter makes of someone else's lease.
pub(crate) enum Holder {
    Gone,
    /// Its writer is about to fill the file, or crashed before it could.
    Unreadable,
    Live {
        pid: Option<i64>,
    },
}

/// A lease as it looked, and since when it has.
#[derive(Clone, Copy)]
struct Sighting {
    stat: Stat,
    since_ms: i64,
}

/// The right to write to a store, until it is dropped.
pub(crate) struct Lock {
    disk: Disk,
    lease: Box<dyn Lease>,
    path: PathBuf,
    /// Held open so that no other lease can be given its inode number.
    file: Option<File>,
    /// The lease as we last left it.
    ours: Cell<Sighting>,
    /// Another lock that the same write needs.
    also: Option<Box<Lock>>,
    _kernel: KernelLock,
}

impl Disk {
    /// Takes only the kernel lock on `dir`.
    pub(crate) fn lock_dir(&self, dir: &Path, sharing: Sharing) -> Result<KernelLock> {
        let lock = self.vfs.lock(dir, sharing, self.patience);
        lock.map_err(Error::io("lock", dir))?
            .ok_or_else(|| self.gave_up(dir, None))
    }

    /// Takes the kernel lock on `dir`, then the lease at `path`.
    pub(crate) fn lock(
        &self,
        dir: &Path,
        path: &Path,
        lease: impl Lease + 'static,
    ) -> Result<Lock> {
        let kernel = self.lock_dir(dir, Sharing::Exclusive)?;
        let started_ms = self.now_ms();
        let patience_ms = u64::try_from(self.patience.as_millis()).unwrap_or(u64::MAX);
        let mut last_seen = None;
        loop {
            match self.create_lease(path, &lease) {
                Err(error) if error.is_io(ErrorKind::AlreadyExists) => {}
                created => {
                    let (file, stat) = created?;
                    return Ok(Lock {
                        disk: self.clone(),
                        lease: Box::new(lease),
                        path: path.into(),
                        file,
                        ours: Cell::new(Sighting {
                            stat,
                            since_ms: self.now_ms(),
                        }),
                        also: None,
                        _kernel: kernel,
                    });
                }
            }
            let holder = self.inspect_lease(path, &lease, &mut last_seen)?;
            let waited_ms = self.now_ms().abs_diff(started_ms);
            match holder {
                Some((Holder::Live { pid }, _)) if waited_ms >= patience_ms => {
                    return Err(self.gave_up(path, pid));
                }
                // Any other obstacle clears by itself within the longest of the waits above.
                _ if waited_ms > patience_ms.saturating_add(2 * TAKEOVER_MS_MAX) => {
                    return Err(self.gave_up(path, None));
                }
                Some((Holder::Gone, stat)) if self.break_lease(path, &lease, &stat)? => {}
                _ => self.vfs.sleep(POLL),
            }
        }
    }

    fn gave_up(&self, path: &Path, pid: Option<i64>) -> Error {
        let holder = pid.map_or("another process".into(), |pid| format!("process {pid}"));
        Error::busy(
            path,
            format!("{holder} still holds it after {:?}", self.patience),
        )
    }

    fn create_lease(&self, path: &Path, lease: &dyn Lease) -> Result<(Option<File>, Stat)> {
        let Some(LeaseFile { mode, content, .. }) = lease.file(&*self.vfs) else {
            self.vfs
                .create_dir(path, 0o700)
                .map_err(Error::io("create", path))?;
            let stat = self.vfs.stat(path).map_err(Error::io("inspect", path))?;
            return Ok((None, stat));
        };
        let file = self.create(path, mode)?;
        let written = self.write(&file, content.as_bytes());
        match written.and_then(|()| self.stat_file(&file)) {
            Ok(stat) => Ok((Some(file), stat)),
            Err(error) => {
                // Or the next writer would have to wait until it counts as stale.
                _ = self.vfs.remove_file(path);
                Err(error)
            }
        }
    }

    /// `None` if the lease was released meanwhile.
    fn read_lease(&self, path: &Path, lease: &dyn Lease) -> Result<Option<(Stat, Vec<u8>)>> {
        if lease.is_directory() {
            return Ok(self.stat(path)?.map(|stat| (stat, Vec::new())));
        }
        let Some((file, stat)) = self.open(path, Open::Read)? else {
            return Ok(None);
        };
        match self.read_range(&file, 0..stat.len.min(LEASE_BYTES_MAX)) {
            // Its holder is rewriting it. The next poll looks again.
            Err(error) if error.is_io(ErrorKind::UnexpectedEof) => Ok(None),
            content => Ok(Some((stat, content?))),
        }
    }

    /// `None` if the lease was released meanwhile.
    fn inspect_lease(
        &self,
        path: &Path,
        lease: &dyn Lease,
        last_seen: &mut Option<Sighting>,
    ) -> Result<Option<(Holder, Stat)>> {
        let Some((stat, content)) = self.read_lease(path, lease)? else {
            return Ok(None);
        };
        let now_ms = self.now_ms();
        // Our own watch counts too, since a modification time can lie in the future.
        let since_ms = match *last_seen {
            Some(seen) if seen.stat == stat => seen.since_ms,
            _ => now_ms.min(stat.modified_ms()),
        };
        *last_seen = Some(Sighting { stat, since_ms });
        let untouched_ms = now_ms.saturating_sub(since_ms);
        let holder = match lease.holder(&*self.vfs, untouched_ms, &content) {
            Holder::Unreadable if untouched_ms >= UNREADABLE_MS_MAX => Holder::Gone,
            holder => holder,
        };
        Ok(Some((holder, stat)))
    }

    /// Removes the lease if it is still the stale one. False if another waiter is doing that.
    fn break_lease(&self, path: &Path, lease: &dyn Lease, stale: &Stat) -> Result<bool> {
        let remove_stale = || match self.stat(path)? {
            Some(stat) if stat == *stale => self.remove_lease(path, lease),
            _ => Ok(()),
        };
        let Some(suffix) = lease.takeover_suffix() else {
            remove_stale()?;
            return Ok(true);
        };
        let takeover = with_suffix(path, suffix);
        let end_takeover = || {
            unless_missing(self.vfs.remove_dir(&takeover)).map_err(Error::io("remove", &takeover))
        };
        match self.vfs.create_dir(&takeover, 0o777) {
            Ok(()) => {
                let removed = remove_stale();
                let ended = end_takeover();
                removed.and(ended).map(|_| true)
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let age_ms = |stat: Stat| self.now_ms().abs_diff(stat.modified_ms());
                let is_abandoned = self.stat(&takeover)?.map_or(0, age_ms) > TAKEOVER_MS_MAX;
                if is_abandoned {
                    end_takeover()?;
                }
                Ok(is_abandoned)
            }
            Err(error) => Err(Error::io("create", &takeover)(error)),
        }
    }

    fn remove_lease(&self, path: &Path, lease: &dyn Lease) -> Result<()> {
        let removed = if lease.is_directory() {
            self.vfs.remove_dir(path)
        } else {
            self.vfs.remove_file(path)
        };
        unless_missing(removed).map_err(Error::io("remove", path))?;
        Ok(())
    }
}

impl Lock {
    /// Both locks as one, which is confirmed and renewed as a whole.
    pub(crate) fn and(mut self, other: Lock) -> Lock {
        assert!(self.also.is_none(), "a lock joins at most one other");
        self.also = Some(Box::new(other));
        self
    }

    /// Fails if the lease is no longer ours. Call it just before each commit.
    pub(crate) fn confirm(&self) -> Result<()> {
        self.keep_alive()?;
        self.expect_held()
    }

    /// Fails if the lease has passed to another at any time since we took it. It renews nothing.
    pub(super) fn expect_held(&self) -> Result<()> {
        if let Some(other) = &self.also {
            other.expect_held()?;
        }
        self.expect_ours()
    }

    /// Renews the lease if that is due, and otherwise costs no file call. Call it during long work.
    pub(crate) fn keep_alive(&self) -> Result<()> {
        if let Some(other) = &self.also {
            other.keep_alive()?;
        }
        let Lock { disk, path, .. } = self;
        let now_ms = disk.now_ms();
        // After a step back of the clock it is due at once, or a waiter would see it go unrenewed for that long.
        let age_ms = now_ms.saturating_sub(self.ours.get().since_ms);
        if (0..self.lease.renew_after_ms()).contains(&age_ms) {
            return Ok(());
        }
        self.expect_ours()?;
        match (&self.file, self.lease.file(&*disk.vfs)) {
            (Some(file), Some(renewed)) if renewed.renews_by_rewriting => {
                disk.truncate(file, 0)?;
                disk.write(file, renewed.content.as_bytes())?;
            }
            _ => disk.vfs.touch(path).map_err(Error::io("renew", path))?,
        }
        let stat = disk.vfs.stat(path).map_err(Error::io("inspect", path))?;
        self.ours.set(Sighting {
            stat,
            since_ms: now_ms,
        });
        Ok(())
    }

    fn expect_ours(&self) -> Result<()> {
        let ours = self.ours.get().stat;
        // A directory is not held open, so its inode number alone may have gone to another's lease.
        let is_ours =
            |stat: Stat| stat.inode == ours.inode && (self.file.is_some() || stat == ours);
        if self.disk.stat(&self.path)?.is_some_and(is_ours) {
            Ok(())
        } else {
            Err(Error::busy(
                &self.path,
                "another process took the lease over",
            ))
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A lease that stays behind only makes the next writer break it.
        if self.expect_ours().is_ok() {
            _ = self.disk.remove_lease(&self.path, &*self.lease);
        }
    }
}
