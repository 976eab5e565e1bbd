//! Where commands may write. A namespace and the tracer both enforce this one rule.

use std::path::{Path, PathBuf};
use std::{env, io};

/// What becomes of a change to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// It goes to the copy of the data directory.
    Data,
    /// It really happens.
    Writable,
    /// It is seen by the commands of one state, and then forgotten.
    Private,
    /// It fails.
    ReadOnly,
}

/// All paths here are canonical.
#[derive(Clone, Debug)]
pub struct Places {
    /// Where commands find the copy.
    pub data: PathBuf,
    /// The user's directory. In a namespace it is the same as `data`.
    pub original: Option<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// The home and temporary folders, other than those inside the places above.
    pub private: Vec<PathBuf>,
}

impl Places {
    /// For a program that really changes `data`, and anything else that it likes.
    pub fn unconfined(data: PathBuf) -> Self {
        Self {
            data,
            original: None,
            writable: vec!["/".into()],
            private: Vec::new(),
        }
    }

    pub fn confined(
        data: PathBuf,
        original: Option<PathBuf>,
        allow_write: &[PathBuf],
    ) -> io::Result<Self> {
        // Processes set their own names and limits there.
        let mut writable = vec![PathBuf::from("/proc")];
        for path in allow_write {
            let path = canonical_as_far_as_it_exists(path)?;
            if let Some(original) = original.as_ref().filter(|it| path.starts_with(it)) {
                return Err(io::Error::other(format!(
                    "--allow-write {} lies in the data directory {}, which must not change",
                    path.display(),
                    original.display()
                )));
            }
            writable.push(path);
        }
        let mut places = Self {
            data,
            original,
            writable,
            private: Vec::new(),
        };
        let shared_memory = "/dev/shm".into();
        let folders = [env::temp_dir(), "/tmp".into(), shared_memory];
        let mut private: Vec<_> = env::home_dir()
            .into_iter()
            .chain(folders)
            .filter_map(|folder| folder.canonicalize().ok())
            // A container's user often has `/` for a home.
            .filter(|folder| folder.is_dir() && folder.parent().is_some())
            .filter(|folder| places.of(folder) == Place::ReadOnly)
            .collect();
        private.sort();
        private.dedup();
        places.private = private;
        Ok(places)
    }

    pub fn of(&self, path: &Path) -> Place {
        let holds = |folder: &PathBuf| path.starts_with(folder);
        if holds(&self.data) || self.original.iter().any(holds) {
            Place::Data
        } else if self.writable.iter().any(holds) {
            Place::Writable
        } else if self.private.iter().any(holds) {
            Place::Private
        } else {
            Place::ReadOnly
        }
    }
}

fn canonical_as_far_as_it_exists(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let canonical = path.ancestors().find_map(|above| {
        let mut canonical = above.canonicalize().ok()?;
        canonical.extend(path.strip_prefix(above).ok()?);
        Some(canonical)
    });
    Ok(canonical.unwrap_or(path))
}
