//! A simulated machine: a disk in memory, a virtual clock, and processes that share them.
//!
//! Each [`Vfs`] call is exactly one call on the [`SimDisk`], which records it and can fail it. Time
//! moves only when a file changes or a process sleeps, so every run can be repeated.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crash_replay::{CallClass, Ino, LockId, LockMode, SimDisk};
use crashgate_vfs::{File, KernelLock, Kind, Open, RealVfs, Rename, Sharing, Stat, Vfs};

/// The one process that counts as alive: a writer that knows only the lease.
pub const FOREIGN_PID: u32 = 7;
/// A process id that no system gives out.
pub const DEAD_PID: u32 = 1 << 30;
/// The machine's name. It is the real one, so that a lease left by a real child is from this host too.
pub static HOST: LazyLock<String> = LazyLock::new(|| RealVfs.host());

const FIRST_PID: u32 = 100;
/// 2026-01-01. The clock starts here, or after the newest file if that is later.
const START_MS: i64 = 1_767_225_600_000;
/// Nothing changes while a lone process sleeps, so a sleep jumps ahead instead of polling on.
pub(crate) const SLEEP_MS: i64 = 6000;
const UMASK: u32 = 0o022;

/// A simulated disk that several processes share.
pub struct Machine {
    disk: Mutex<SimDisk>,
    next_pid: AtomicU32,
}

impl Machine {
    /// A machine whose clock is past the time of every file on `disk`.
    pub fn new(disk: SimDisk) -> Arc<Machine> {
        Arc::new(Machine {
            disk: Mutex::new(past_every_file(disk)),
            next_pid: AtomicU32::new(FIRST_PID),
        })
    }

    /// Puts another disk under the processes that run.
    pub(crate) fn replace_disk(&self, disk: SimDisk) {
        *self.disk() = past_every_file(disk);
    }

    /// The disk itself. No process can make a call while this is held.
    pub fn disk(&self) -> MutexGuard<'_, SimDisk> {
        // A store that panics leaves the disk between two calls, which is a state like any other.
        self.disk.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The view of a process with an id of its own.
    pub fn new_process(self: &Arc<Self>) -> Arc<dyn Vfs> {
        Arc::new(SimVfs {
            machine: self.clone(),
            pid: self.next_pid.fetch_add(1, Ordering::Relaxed),
        })
    }

    /// Each change gets a time of its own, as on a disk with fine timestamps.
    fn change<T>(&self, change: impl FnOnce(&mut SimDisk) -> io::Result<T>) -> io::Result<T> {
        let mut disk = self.disk();
        let before_ms = disk.now_ms();
        disk.set_clock(before_ms + 1);
        change(&mut disk).inspect_err(|_| disk.set_clock(before_ms))
    }
}

fn past_every_file(mut disk: SimDisk) -> SimDisk {
    let image = disk.image();
    let nodes = (0..image.next_ino().0).filter_map(|ino| image.node(Ino(ino)));
    let newest_ms = nodes.map(|node| node.mtime.ms()).max().unwrap_or(0);
    disk.set_clock(newest_ms.max(START_MS).max(disk.now_ms()) + 1);
    disk
}

struct SimVfs {
    machine: Arc<Machine>,
    pid: u32,
}

struct SimLock {
    machine: Arc<Machine>,
    id: LockId,
}

impl Drop for SimLock {
    fn drop(&mut self) {
        self.machine.disk().unlock(self.id);
    }
}

fn ino(file: &File) -> Ino {
    let ino = file.handle.downcast_ref();
    *ino.expect("a file is used with the Vfs that opened it")
}

fn stat_of(stat: crash_replay::Stat) -> Stat {
    let kind = match stat.kind {
        crash_replay::Kind::Dir => Kind::Directory,
        _ => Kind::File,
    };
    Stat {
        kind,
        inode: stat.ino.0.into(),
        len: stat.len,
        mode: stat.mode,
        owner: (0, 0),
        modified_ns: i128::from(stat.mtime_ms) * 1_000_000,
    }
}

impl Vfs for SimVfs {
    fn open(&self, path: &Path, how: Open) -> io::Result<File> {
        let ino = match how.creates() {
            Some(mode) => self
                .machine
                .change(|disk| disk.create_with_mode(path, mode & !UMASK))?,
            None => self.machine.disk().open(path)?,
        };
        Ok(File {
            path: path.into(),
            handle: Box::new(ino),
        })
    }

    fn read_at(&self, file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.machine.disk().read_at(ino(file), offset, buffer)
    }

    fn append(&self, file: &File, bytes: &[u8]) -> io::Result<usize> {
        self.machine
            .change(|disk| disk.append_some(ino(file), bytes))
    }

    fn write_at(&self, file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
        self.machine
            .change(|disk| disk.write_some_at(ino(file), offset, bytes))
    }

    fn truncate(&self, file: &File, len: u64) -> io::Result<()> {
        self.machine.change(|disk| disk.set_len(ino(file), len))
    }

    fn sync_file(&self, file: &File) -> io::Result<()> {
        self.machine.disk().sync(ino(file))
    }

    fn stat_file(&self, file: &File) -> io::Result<Stat> {
        self.machine.disk().fstat(ino(file)).map(stat_of)
    }

    fn set_mode(&self, file: &File, mode: u32) -> io::Result<()> {
        self.machine.disk().chmod(ino(file), mode)
    }

    /// The disk has no owners, but the call can still fail.
    fn set_owner(&self, file: &File, _: (u32, u32)) -> io::Result<()> {
        let disk = self.machine.disk();
        disk.attempt(CallClass::Remove, "chown", &file.path)
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        self.machine.disk().stat(path).map(stat_of)
    }

    fn read_link(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        const NO_LINK: [ErrorKind; 3] = [
            ErrorKind::InvalidInput,
            ErrorKind::NotFound,
            ErrorKind::NotADirectory,
        ];
        match self.machine.disk().read_link(path) {
            Err(error) if NO_LINK.contains(&error.kind()) => Ok(None),
            target => target.map(Some),
        }
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let disk = self.machine.disk();
        let names = disk.list(dir)?.filter_map(|(name, _)| name.to_str());
        Ok(names.map(String::from).collect())
    }

    fn create_dir(&self, path: &Path, mode: u32) -> io::Result<()> {
        self.machine
            .change(|disk| disk.mkdir_with_mode(path, mode & !UMASK))?;
        Ok(())
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.machine.change(|disk| disk.rmdir(path))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.machine.change(|disk| disk.unlink(path))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.machine.change(|disk| disk.rename(from, to))
    }

    fn rename_with(&self, from: &Path, to: &Path, how: Rename) -> io::Result<()> {
        self.machine.change(|disk| match how {
            Rename::Exchange => disk.exchange(from, to),
            Rename::NoReplace if disk.image().lookup(to).is_ok() => {
                Err(ErrorKind::AlreadyExists.into())
            }
            Rename::NoReplace => disk.rename(from, to),
        })
    }

    fn touch(&self, path: &Path) -> io::Result<()> {
        self.machine
            .change(|disk| disk.touch(disk.image().follow(path)?))
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.machine.disk().sync_dir(dir)
    }

    /// Never waits. Processes take turns here, so no holder could let go meanwhile. The locks suite,
    /// where they run at once, does the waiting in a layer above.
    fn lock(&self, path: &Path, sharing: Sharing, _: Duration) -> io::Result<Option<KernelLock>> {
        let mode = match sharing {
            Sharing::Shared => LockMode::Shared,
            Sharing::Exclusive => LockMode::Exclusive,
        };
        let mut disk = self.machine.disk();
        let locked = disk.image().follow(path)?;
        let Some(id) = disk.try_lock(locked, mode)? else {
            return Ok(None);
        };
        let machine = self.machine.clone();
        Ok(Some(Box::new(SimLock { machine, id })))
    }

    fn now_ms(&self) -> i64 {
        self.machine.disk().now_ms()
    }

    fn sleep(&self, _: Duration) {
        let mut disk = self.machine.disk();
        let wake_ms = disk.now_ms() + SLEEP_MS;
        disk.set_clock(wake_ms);
    }

    fn pid(&self) -> u32 {
        self.pid
    }

    fn host(&self) -> String {
        HOST.clone()
    }

    fn is_alive(&self, pid: i64) -> bool {
        pid == i64::from(FOREIGN_PID)
    }
}
