//! What a program changes beyond the directory that we record.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Paths that were changed, and whether each existed when it was first touched.
#[derive(Default)]
pub struct Outside(BTreeMap<PathBuf, bool>);

impl Outside {
    /// Whether a change to this path would be news, and could be somebody's data.
    pub fn would_list(&self, path: &Path) -> bool {
        let is_device = path.starts_with("/dev") && !path.starts_with("/dev/shm");
        let is_kernel = is_device || path.starts_with("/proc") || path.starts_with("/sys");
        let is_unnamed = path.as_os_str().as_encoded_bytes().ends_with(b" (deleted)");
        path.is_absolute() && !is_kernel && !is_unnamed && !self.0.contains_key(path)
    }

    pub fn add(&mut self, path: PathBuf, existed: bool) {
        self.0.entry(path).or_insert(existed);
    }

    /// The paths, without those that came and went.
    pub fn into_paths(self) -> Vec<PathBuf> {
        let lasting = self
            .0
            .into_iter()
            .filter(|(path, existed)| *existed || path.symlink_metadata().is_ok());
        lasting.map(|(path, _)| path).collect()
    }
}
