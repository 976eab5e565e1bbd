//! A failing state with all that it takes to judge it again.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::judge::{Judge, Oracles, Promise};
use super::outcome::Failure;
use crate::sandbox::Sandboxes;
use crate::{Image, NoVerdict};

const FOLDERS: [&str; 3] = ["before", "after", "crashed"];

/// A failing state, beside the states before and after a whole run.
#[derive(Clone)]
#[non_exhaustive]
pub struct Case {
    /// The starting files.
    pub before: Image,
    /// The files after a whole run.
    pub after: Image,
    /// The files that fail.
    pub crashed: Image,
    /// How they were judged.
    pub trial: Trial,
}

/// The oracles, and what the program had promised by the crash. Its serialized form is stable.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub(super) oracles: Oracles,
    pub(super) promise: Promise,
    /// The path at which commands saw the files.
    pub(super) dir: Option<String>,
    pub(super) namespace: bool,
}

impl Case {
    /// Writes each case's three trees into the folders `before`, `after` and `crashed` of its directory. A file
    /// that several trees have in common is written once and hard-linked, so they are for looking at, not changing.
    pub fn save_all<'a>(cases: impl IntoIterator<Item = (&'a Self, PathBuf)>) -> io::Result<()> {
        let mut written = Default::default();
        for (case, dir) in cases {
            for (image, folder) in [&case.before, &case.after, &case.crashed]
                .into_iter()
                .zip(FOLDERS)
            {
                image.write_sharing(&dir.join(folder), &mut written)?;
            }
        }
        Ok(())
    }

    /// Reads what [`save_all`](Self::save_all) wrote into `dir`.
    pub fn load(dir: &Path, trial: Trial) -> io::Result<Self> {
        // Archives and version control drop empty folders.
        let load = |folder| {
            if folder == "before" && !dir.join(folder).exists() {
                Ok(Image::default())
            } else {
                Image::load(dir.join(folder))
            }
        };
        let [before, after, crashed] = FOLDERS.map(load);
        Ok(Self {
            before: before?,
            after: after?,
            crashed: crashed?,
            trial,
        })
    }

    /// Runs the oracles again, on copies. `None` if they now accept the state.
    pub fn judge(&self) -> Result<Option<Failure>, NoVerdict> {
        let Trial {
            oracles,
            promise,
            dir,
            namespace,
        } = &self.trial;
        let original = dir.as_deref().map(Path::new).filter(|dir| dir.is_dir());
        let sandboxes = Sandboxes::new(
            crate::sandbox::Settings {
                original: original.map(Into::into),
                count: 1,
                namespaces: *namespace,
                ..Default::default()
            },
            &self.after,
        )?;
        let cancel = Arc::default();
        Judge::new(
            oracles,
            &sandboxes,
            &cancel,
            [self.before.clone(), self.after.clone()],
        )?
        .judge_afresh(promise, &self.crashed)
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Case")
            .field("trial", &self.trial)
            .finish_non_exhaustive()
    }
}
