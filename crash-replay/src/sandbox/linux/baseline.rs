//! What every copy takes from the starting files, beyond what a crash state holds.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::{getegid, geteuid};

use crate::Image;
use crate::real_files::{Permission, visit_tree};

/// A user and a group.
pub type Owner = (u32, u32);

pub struct Baseline {
    /// Their names come first in every directory.
    pub files: Image,
    /// Empty unless we are root and some file is another's. A server may insist on owning its files.
    owners: HashMap<PathBuf, Owner>,
}

impl Baseline {
    /// `dir`, if there is one, holds `files`.
    pub fn new(files: Image, dir: Option<&Path>) -> io::Result<Self> {
        let mut owners = HashMap::new();
        if let Some(dir) = dir.filter(|_| geteuid().is_root()) {
            visit_tree(dir, Permission::AsItIs, &mut |path, real| {
                owners.insert(path.to_owned(), (real.uid(), real.gid()));
                Ok(())
            })?;
        }
        let us = (geteuid().as_raw(), getegid().as_raw());
        if owners.values().all(|owner| *owner == us) {
            owners.clear();
        }
        Ok(Self { files, owners })
    }

    /// Who owns a path, unless all are ours. A new file goes to the owner of the directory that it is in.
    pub fn owner(&self, path: &Path) -> Option<Owner> {
        path.ancestors().find_map(|it| self.owners.get(it)).copied()
    }
}
