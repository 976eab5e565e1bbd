//! A disk state made live, so that processes can open the store on it.
//!
//! The store's folder lies one level below the top of every image. A store may then create its own
//! folder, and the sync that makes that folder durable is in the trace like any other.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crash_replay::{Digest, Image, SimDisk};
use crashgate_vfs::{RealVfs, Vfs};
use tempfile::TempDir;

use crate::sim::Machine;

/// The name of the store's folder.
pub(crate) const STORE: &str = "store";

/// Room for a state, the log that a run adds to it, and the same in other threads.
const ROOM_FACTOR: u64 = 8;
const ROOM_BYTES_MIN: u64 = 32 << 20;

/// Files by their paths, which are relative to the store's folder.
pub type Files = BTreeMap<String, Vec<u8>>;

/// One state of a store's files, in memory or in a temporary folder.
pub struct Mount(Place);

enum Place {
    Simulated(Arc<Machine>),
    /// With the folder itself, unless another process owns it.
    Folder(
        PathBuf,
        #[expect(dead_code, reason = "dropping it removes the folder")] Option<TempDir>,
    ),
}

impl Mount {
    /// The files of `image` on a simulated disk that records nothing.
    pub fn simulated(image: Image) -> Mount {
        Mount::on(Machine::new(SimDisk::unrecorded(image)))
    }

    pub(crate) fn on(machine: Arc<Machine>) -> Mount {
        Mount(Place::Simulated(machine))
    }

    /// Real files, in a new folder under `parent`.
    pub(crate) fn folder(image: &Image, parent: &Path) -> io::Result<Mount> {
        let folder = TempDir::with_prefix_in("crashgate-", parent)?;
        image.write_to(folder.path())?;
        Ok(Mount(Place::Folder(folder.path().into(), Some(folder))))
    }

    /// The real files of another process's mount, which has this [`top`](Mount::top).
    pub(crate) fn borrowed(top: PathBuf) -> Mount {
        Mount(Place::Folder(top, None))
    }

    /// Real files, on a file system in memory if there is one with the room.
    pub(crate) fn scratch(image: &Image) -> io::Result<Mount> {
        let parent = crash_replay::scratch_dir(ROOM_BYTES_MIN + ROOM_FACTOR * file_bytes(image));
        Mount::folder(image, &parent)
    }

    pub(crate) fn is_simulated(&self) -> bool {
        matches!(self.0, Place::Simulated(_))
    }

    /// The folder above the store's. A model may keep scratch files here while it reads a state.
    pub fn top(&self) -> &Path {
        match &self.0 {
            Place::Simulated(_) => Path::new("/"),
            Place::Folder(top, _) => top,
        }
    }

    /// The store's folder, which may be missing.
    pub fn root(&self) -> PathBuf {
        self.top().join(STORE)
    }

    /// A new process's view of these files, with no layer on it.
    pub fn new_process(&self) -> Arc<dyn Vfs> {
        match &self.0 {
            Place::Simulated(machine) => machine.new_process(),
            Place::Folder(..) => Arc::new(RealVfs),
        }
    }

    pub(crate) fn image(&self) -> io::Result<Image> {
        match &self.0 {
            Place::Simulated(machine) => Ok(machine.disk().image().clone()),
            Place::Folder(top, _) => Image::load(top),
        }
    }

    /// The digest of every file, where that costs no reading.
    pub(crate) fn simulated_digest(&self) -> Option<Digest> {
        match &self.0 {
            Place::Simulated(machine) => Some(machine.disk().image().digest()),
            Place::Folder(..) => None,
        }
    }

    /// On the simulated disk, a number that moves with every change.
    pub(crate) fn simulated_version(&self) -> Option<i64> {
        match &self.0 {
            Place::Simulated(machine) => Some(machine.disk().now_ms()),
            Place::Folder(..) => None,
        }
    }

    /// The store's files whose paths `wanted` accepts.
    pub fn files(&self, wanted: impl Fn(&str) -> bool) -> Result<Files, String> {
        match self.image() {
            Ok(image) => Ok(store_files(&image, wanted)),
            Err(error) => Err(format!("cannot read the store's files: {error}")),
        }
    }
}

pub(crate) fn file_bytes(image: &Image) -> u64 {
    let files = image.files();
    files.iter().map(|(_, content)| content.len() as u64).sum()
}

/// An image's path as the store knows it, if it is inside the store's folder.
pub(crate) fn in_store(path: &Path) -> Option<&str> {
    let from_the_top = path.to_str()?.trim_start_matches('/');
    from_the_top.strip_prefix(STORE)?.strip_prefix('/')
}

pub(crate) fn store_files(image: &Image, wanted: impl Fn(&str) -> bool) -> Files {
    let mut files = Files::new();
    for (path, content) in image.files() {
        if let Some(path) = in_store(&path).filter(|path| wanted(path)) {
            files.insert(path.to_owned(), content.to_vec());
        }
    }
    files
}
