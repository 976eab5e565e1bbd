//! The `Vfs` of one process on a simulated disk, with a virtual clock.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use crash_replay::{Ino, OpKind, SimDisk};

use crate::store::disk::{File, KernelLock, Kind, Open, RealVfs, Sharing, Stat, Vfs};

/// The one process that counts as alive: the writer that knows only the lease.
pub(crate) const FOREIGN_PID: u32 = 7;
/// A pid that no system gives out.
pub(crate) const DEAD_PID: u32 = 1 << 30;
/// The real name, so that a lease left by a real child process is from this host too.
pub(crate) static HOST: LazyLock<String> = LazyLock::new(|| RealVfs.host());

/// 2026-01-01. The clock starts here, or after the newest file if that is later.
const START_MS: i64 = 1_767_225_600_000;
/// Nothing changes while a lone process sleeps, so a sleep jumps ahead instead of polling on.
const SLEEP_MS: i64 = 6000;

/// A simulated disk that several processes share.
pub(crate) struct Machine {
    disk: Mutex<SimDisk>,
    next_pid: AtomicU32,
}

impl Machine {
    pub(crate) fn new(mut disk: SimDisk) -> Arc<Machine> {
        let image = disk.image();
        let newest = (0..image.next_ino().0)
            .filter_map(|ino| image.node(Ino(ino)))
            .map(|node| node.mtime.ms())
            .max();
        disk.set_clock(newest.unwrap_or(0).max(START_MS).max(disk.now_ms()) + 1);
        Arc::new(Machine {
            disk: Mutex::new(disk),
            next_pid: AtomicU32::new(100),
        })
    }

    pub(crate) fn disk(&self) -> MutexGuard<'_, SimDisk> {
        self.disk
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Each change gets a time of its own, as on a disk with fine timestamps.
    fn change<T>(&self, change: impl FnOnce(&mut SimDisk) -> io::Result<T>) -> io::Result<T> {
        let mut disk = self.disk();
        let now_ms = disk.now_ms();
        disk.set_clock(now_ms + 1);
        change(&mut disk).inspect_err(|_| disk.set_clock(now_ms))
    }

    pub(crate) fn new_process(self: &Arc<Self>) -> Arc<dyn Vfs> {
        Arc::new(SimVfs {
            machine: self.clone(),
            pid: self.next_pid.fetch_add(1, Ordering::Relaxed),
        })
    }

    /// Records that a sync of `file` failed, which leaves its unwritten pages looking clean.
    pub(crate) fn lose_unsynced_pages(&self, file: &File) -> io::Result<()> {
        self.disk().sync_failed(ino(file))
    }
}

struct SimVfs {
    machine: Arc<Machine>,
    pid: u32,
}

fn ino(file: &File) -> Ino {
    *file
        .handle
        .downcast_ref()
        .expect("a file is used with the Vfs that opened it")
}

fn stat_of(stat: crash_replay::Stat) -> Stat {
    let kind = if stat.kind == crash_replay::Kind::Dir {
        Kind::Directory
    } else {
        Kind::File
    };
    let modified_ns = i128::from(stat.mtime_ms) * 1_000_000;
    Stat {
        kind,
        inode: stat.ino.0.into(),
        len: stat.len,
        mode: stat.mode,
        owner: (0, 0),
        modified_ns,
    }
}

/// The usual umask.
fn masked(mode: u32) -> u32 {
    mode & !0o022
}

impl Vfs for SimVfs {
    fn open(&self, path: &Path, how: Open) -> io::Result<File> {
        let ino = match how {
            Open::Create { mode } | Open::CreateForUpdate { mode } => self
                .machine
                .change(|disk| disk.create_with_mode(path, masked(mode)))?,
            Open::Read | Open::Append | Open::Update => self.machine.disk().open(path)?,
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
            .change(|disk| disk.append(ino(file), bytes))
            .map(|()| bytes.len())
    }

    fn write_at(&self, file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
        self.machine
            .change(|disk| disk.write_at(ino(file), offset, bytes))
            .map(|()| bytes.len())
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

    fn set_owner(&self, _: &File, _: (u32, u32)) -> io::Result<()> {
        Ok(())
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        self.machine.disk().stat(path).map(stat_of)
    }

    fn read_link(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        Ok(self.machine.disk().read_link(path).ok())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        Ok(self
            .machine
            .disk()
            .list(dir)?
            .filter_map(|(name, _)| name.to_str().map(String::from))
            .collect())
    }

    fn create_dir(&self, path: &Path, mode: u32) -> io::Result<()> {
        self.machine.change(|disk| {
            disk.apply(OpKind::Mkdir {
                ino: disk.image().next_ino(),
                at: disk.entry(path)?,
                mode: masked(mode),
            })
        })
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

    fn touch(&self, path: &Path) -> io::Result<()> {
        self.machine.change(|disk| disk.touch(disk.open(path)?))
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.machine.disk().sync_dir(dir)
    }

    /// Processes take turns here. The locks suite, where they do not, puts real locks on top.
    fn lock(&self, dir: &Path, _: Sharing, _: Duration) -> io::Result<Option<KernelLock>> {
        self.machine
            .disk()
            .open(dir)
            .map(|_| Some(Box::new(()) as KernelLock))
    }

    fn now_ms(&self) -> i64 {
        self.machine.disk().now_ms()
    }

    fn sleep(&self, _: Duration) {
        let wake_ms = self.now_ms() + SLEEP_MS;
        self.machine.disk().set_clock(wake_ms);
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
