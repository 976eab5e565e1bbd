//! What one process of a store is given: a place for its files, and a way to reach them.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crashgate_vfs::{File, KernelLock, Open, Sharing, Vfs};

const FILE_MODE: u32 = 0o666;

/// Where a store lives for the life of one process.
///
/// A store that does its own I/O takes the [`path`](Env::path). One that has a file trait implements
/// it over [`open`](Env::open) if it needs only files, or over the whole [`vfs`](Env::vfs).
#[derive(Clone)]
pub struct Env {
    pub(crate) vfs: Arc<dyn Vfs>,
    pub(crate) root: PathBuf,
    pub(crate) is_simulated: bool,
    pub(crate) bug: Option<String>,
    pub(crate) patience: Option<Duration>,
    pub(crate) reached: Reached,
}

impl Env {
    /// For a test of your own: a process that reaches the folder `root` through `vfs` alone.
    pub fn new(vfs: Arc<dyn Vfs>, root: PathBuf) -> Env {
        Env {
            vfs,
            root,
            is_simulated: true,
            bug: None,
            patience: None,
            reached: Reached::default(),
        }
    }

    /// The store's folder on a real file system.
    ///
    /// # Panics
    /// On the simulated disk, where `std::fs` would reach the wrong files, unseen.
    #[track_caller]
    pub fn path(&self) -> &Path {
        assert!(
            !self.is_simulated,
            "the simulated disk has no real path: use Env::open or Env::vfs, or Backend::Recorded"
        );
        &self.root
    }

    /// Opens the file `name` in the store's folder. If it is missing, it is made empty. Its name is
    /// durable on return, since a store that sees only a [`Handle`] could not see to that.
    pub fn open(&self, name: &str) -> io::Result<Handle> {
        let path = self.root.join(name);
        let create = Open::CreateForUpdate { mode: FILE_MODE };
        let file = match self.vfs.open(&path, create) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                self.vfs.open(&path, Open::Update)?
            }
            created => created?,
        };
        // Every time, since the process that made the file may have died before this line.
        self.vfs.sync_dir(&self.root)?;
        Ok(Handle {
            vfs: self.vfs.clone(),
            file,
            lock: None,
        })
    }

    /// This process's files, locks and clock. The store's folder is [`root`](Env::root).
    pub fn vfs(&self) -> Arc<dyn Vfs> {
        self.vfs.clone()
    }

    /// The store's folder, as the [`vfs`](Env::vfs) knows it.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The name of the bug that is switched on, for a [`PlantedBug::in_layout`](crate::PlantedBug).
    pub fn planted_bug(&self) -> Option<&str> {
        self.bug.as_deref()
    }

    /// How long to wait for another process's lock, where the store's default would be too short.
    pub fn patience(&self) -> Option<Duration> {
        self.patience
    }

    /// Counts, for the report, that the store got to `place`.
    pub fn note(&self, place: &str) {
        self.reached.add(place, 1);
    }
}

/// An open file. Its methods are those of `std::fs::File`, so a file trait maps onto it line by line.
pub struct Handle {
    vfs: Arc<dyn Vfs>,
    file: File,
    lock: Option<KernelLock>,
}

impl Handle {
    /// The file's length in bytes.
    pub fn size(&self) -> io::Result<u64> {
        Ok(self.vfs.stat_file(&self.file)?.len)
    }

    /// Fills `buffer` from `offset`. It is an error if the file ends first.
    pub fn read_exact_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !buffer.is_empty() {
            let read = self.vfs.read_at(&self.file, buffer, offset)?;
            if read == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            buffer = &mut buffer[read..];
            offset += read as u64;
        }
        Ok(())
    }

    /// Writes `bytes` at `offset`. After an error, any part of them may have been written.
    pub fn write_all_at(&self, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
        while !bytes.is_empty() {
            let written = self.vfs.write_at(&self.file, bytes, offset)?;
            if written == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
            bytes = &bytes[written..];
            offset += written as u64;
        }
        Ok(())
    }

    /// Cuts the file to `len` bytes, or extends it with zeros.
    pub fn set_len(&self, len: u64) -> io::Result<()> {
        self.vfs.truncate(&self.file, len)
    }

    /// Makes the file's bytes and length durable.
    pub fn sync_all(&self) -> io::Result<()> {
        self.vfs.sync_file(&self.file)
    }

    /// Waits for an exclusive lock on the file, and holds it until the handle is dropped.
    pub fn lock(&mut self) -> io::Result<()> {
        let path = &self.file.path;
        let lock = self.vfs.lock(path, Sharing::Exclusive, Duration::MAX)?;
        self.lock = Some(lock.ok_or(ErrorKind::WouldBlock)?);
        Ok(())
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(&self.file.path).finish()
    }
}

/// How often the store got to each named place. Clones share the counts.
#[derive(Clone, Default)]
pub(crate) struct Reached(Arc<Mutex<BTreeMap<String, u64>>>);

impl Reached {
    pub(crate) fn add(&self, place: &str, times: u64) {
        let mut counts = self.0.lock().unwrap();
        // Looked up first, since this runs at every step and `entry` would allocate each time.
        if let Some(count) = counts.get_mut(place) {
            *count += times;
        } else {
            counts.insert(place.into(), times);
        }
    }

    pub(crate) fn counts(&self) -> BTreeMap<String, u64> {
        self.0.lock().unwrap().clone()
    }
}
