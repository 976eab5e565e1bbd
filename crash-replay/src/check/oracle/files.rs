//! The oracle for when the user gives none: each file that existed holds its old or its new bytes, and they all
//! hold the same.
//!
//! It cannot know which file stands in for which. So nothing old may change or go until everything new is whole.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Observed, Oracle, OracleKind, References, Shown};
use crate::check::promise::{END, Promise, START};
use crate::check::spec::IgnoredPaths;
use crate::text::shown_path;
use crate::{Body, Image, NoVerdict};

pub(super) struct FilesOracle {
    before: Image,
    after: Image,
    /// The paths at which those two may differ.
    changed: Vec<PathBuf>,
    ignored: IgnoredPaths,
}

/// How one path of a state stands to the same path before and after the program.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// It says nothing: the program leaves it alone, or it exists only in between.
    Neutral,
    /// It existed, and holds neither its old nor its new bytes.
    Damaged,
    /// The program changes it, and it is new.
    Changed,
    /// The program changes it, and it is old.
    Stale,
    /// The program removes it, and it is gone.
    Gone,
    /// The program removes it, and it is there.
    Kept,
    /// The program creates it, and it is whole.
    Made,
    /// The program creates it, and it is missing or partial.
    Unmade,
}

/// What is at a path. A symbolic link on the way is not followed.
fn body_at<'a>(image: &'a Image, path: &Path) -> Option<&'a Body> {
    image.exactly(path).map(|ino| &image[ino].body)
}

impl FilesOracle {
    pub fn new(references: &References, ignored: IgnoredPaths) -> Self {
        let changes = references.after.changes_from(references.before);
        Self {
            before: references.before.clone(),
            after: references.after.clone(),
            changed: changes.into_iter().map(|change| change.path).collect(),
            ignored,
        }
    }

    fn standing(&self, state: &Image, path: &Path) -> Standing {
        let old = body_at(&self.before, path);
        let new = body_at(&self.after, path);
        let found = body_at(state, path);
        match (old, new) {
            (None | Some(Body::Dir), None) => Standing::Neutral,
            (None, Some(_)) if found == new => Standing::Made,
            (None, Some(_)) => Standing::Unmade,
            (Some(_), None) if found.is_none() => Standing::Gone,
            (Some(_), None) if found == old => Standing::Kept,
            (Some(_), Some(_)) if found == new && found == old => Standing::Neutral,
            (Some(_), Some(_)) if found == new => Standing::Changed,
            (Some(_), Some(_)) if found == old => Standing::Stale,
            (Some(_), _) => Standing::Damaged,
        }
    }

    fn shown(&self, state: &Image) -> Shown {
        let changes = state.changes_from(&self.before).into_iter();
        let mut paths: BTreeSet<PathBuf> = changes.map(|change| change.path).collect();
        paths.extend(self.changed.iter().cloned());
        paths.retain(|path| !self.ignored.contains(path));
        let standings: Vec<_> = paths
            .iter()
            .map(|path| (self.standing(state, path), path))
            .collect();
        let first = |wanted: Standing| {
            let found = standings.iter().find(|(standing, _)| *standing == wanted);
            found.map(|(_, path)| *path)
        };

        if let Some(damaged) = first(Standing::Damaged) {
            return Shown::Refused(format!("{}, neither old nor new", describe(state, damaged)));
        }
        let as_before = |path: &PathBuf| format!("{} is as before", shown_path(path));
        let behind = first(Standing::Unmade).map(|path| describe(state, path));
        let behind = behind.or(first(Standing::Stale).map(as_before));
        let ahead = first(Standing::Gone).map(|path| describe(state, path));
        let ahead = ahead
            .or(first(Standing::Changed).map(|path| format!("{} has changed", shown_path(path))));
        let has_successor = first(Standing::Made).or(first(Standing::Changed)).is_some();
        match (ahead, behind, first(Standing::Kept)) {
            (Some(ahead), Some(behind), _) => Shown::Refused(format!("{ahead} while {behind}")),
            (None, Some(behind), _) => Shown::legal(START, behind),
            // A source may come back beside what replaced it. If nothing did, removing it was the whole update.
            (_, None, Some(kept)) if !has_successor => Shown::legal(START, as_before(kept)),
            (_, None, _) => Shown::legal(END, "the files are new"),
        }
    }
}

impl Oracle for FilesOracle {
    fn kind(&self) -> OracleKind {
        OracleKind::Files
    }

    fn observe(&self, files: &Image, _: &Promise) -> Result<Observed, NoVerdict> {
        Ok(Observed {
            shown: self.shown(files),
            has_recovered: false,
        })
    }
}

fn describe(state: &Image, path: &Path) -> String {
    let condition = match body_at(state, path) {
        None => "is missing".into(),
        Some(Body::File(content)) if content.is_empty() => "is empty".into(),
        Some(Body::File(content)) => {
            let mut stored = content.runs(0..u64::MAX).flat_map(|(_, run)| run);
            match stored.all(|byte| *byte == 0) {
                true => "is all zeros".into(),
                false => format!("is damaged or partial ({} bytes)", content.len()),
            }
        }
        Some(_) => "is something else".into(),
    };
    format!("{} {condition}", shown_path(path))
}
