//! A disk state made live, so that processes can open the store on it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crash_replay::{Image, SimDisk};
use tempfile::TempDir;

use super::{Machine, STORE};
use crate::store::disk::{Action, Disk, Open, RealVfs, Step, Vfs};
use crate::verify::context::{Context, Reached};
use crate::verify::subject::Files;
use crashgate_vfs::{Layer, OnStep};

pub(crate) enum Mount {
    Simulated(Arc<Machine>),
    Folder(TempDir),
}

/// Where one process finds its store.
#[derive(Clone)]
pub(crate) struct Site {
    pub disk: Disk,
    /// The store's folder. It is missing until the store or the case's files make it.
    pub root: PathBuf,
    /// The name of the bug that is switched on, for one that the subject plants itself.
    pub plant: Option<String>,
    reached: Reached,
}

impl Site {
    /// A process that reaches `top`, the folder above the store's, through `vfs`.
    pub(crate) fn new(top: &Path, vfs: Arc<dyn Vfs>, context: &Context) -> Site {
        let reached = context.reached.clone();
        let count = move |step: Step| {
            if step.action == Action::Begin {
                reached.add(step.site, 1);
            }
            false
        };
        let vfs = OnStep(count).over(context.plant.iter().fold(vfs, |vfs, plant| plant.wrap(vfs)));
        let plant = context.plant.as_ref().map(|plant| plant.name.clone());
        Site {
            disk: Disk::over(vfs),
            root: top.join(STORE),
            plant,
            reached: context.reached.clone(),
        }
    }

    /// Counts, for the report, that the store got somewhere which no `Disk` step announces.
    pub(crate) fn note(&self, what: &str) {
        self.reached.add(what, 1);
    }
}

impl Mount {
    pub(crate) fn simulated(image: Image) -> Mount {
        Mount::Simulated(Machine::new(SimDisk::unrecorded(image)))
    }

    /// Real files, in a new folder under `parent`.
    pub(crate) fn folder(image: &Image, parent: &Path) -> io::Result<Mount> {
        let folder = TempDir::with_prefix_in("crashgate-", parent)?;
        image.write_to(folder.path())?;
        Ok(Mount::Folder(folder))
    }

    /// The folder above the store's.
    pub(crate) fn top(&self) -> &Path {
        match self {
            Mount::Simulated(_) => Path::new("/"),
            Mount::Folder(folder) => folder.path(),
        }
    }

    /// A new process's `Vfs`, with no layer on it.
    pub(crate) fn new_process(&self) -> Arc<dyn Vfs> {
        match self {
            Mount::Simulated(machine) => machine.new_process(),
            Mount::Folder(_) => Arc::new(RealVfs),
        }
    }

    pub(crate) fn site(&self, context: &Context) -> Site {
        Site::new(self.top(), self.new_process(), context)
    }

    pub(crate) fn image(&self) -> io::Result<Image> {
        match self {
            Mount::Simulated(machine) => Ok(machine.disk().image().clone()),
            Mount::Folder(folder) => Image::load(folder.path()),
        }
    }

    /// The digest of every file, where that costs no reading.
    pub(crate) fn simulated_digest(&self) -> Option<crash_replay::Digest> {
        if let Mount::Simulated(machine) = self {
            Some(machine.disk().image().digest())
        } else {
            None
        }
    }

    /// The store's files that `wanted` accepts.
    pub(crate) fn files(&self, wanted: impl Fn(&str) -> bool) -> Result<Files, String> {
        Ok(store_files(
            &self
                .image()
                .map_err(|error| format!("cannot read the store's files: {error}"))?,
            wanted,
        ))
    }

    /// Changes a file in place behind the store's back, or with `None` removes it.
    pub(crate) fn tamper(&self, path: &str, bytes: Option<Vec<u8>>) -> crate::Result<()> {
        let (disk, path) = (
            Disk::over(self.new_process()),
            self.top().join(STORE).join(path),
        );
        match (bytes, disk.open(&path, Open::Append)?) {
            (Some(bytes), Some((file, _))) => disk
                .truncate(&file, 0)
                .and_then(|()| disk.write(&file, &bytes)),
            _ => disk.remove(&path, "gate.damage"),
        }
    }
}

/// An image's path as the subject knows it, if it is inside the store's folder.
pub(crate) fn in_store(path: &Path) -> Option<&str> {
    path.to_str()?
        .trim_start_matches('/')
        .strip_prefix(STORE)?
        .strip_prefix('/')
}

pub(crate) fn store_files(image: &Image, wanted: impl Fn(&str) -> bool) -> Files {
    let keep = |(path, bytes): (PathBuf, &crash_replay::Content)| {
        Some((
            in_store(&path).filter(|path| wanted(path))?.to_owned(),
            bytes.to_vec(),
        ))
    };
    image.files().into_iter().filter_map(keep).collect()
}
