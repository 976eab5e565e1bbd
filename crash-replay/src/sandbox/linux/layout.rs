//! The folders of one check, which nobody else can read, and which are removed when it ends.
//!
//! ```text
//! data/  aside/        what commands see: mount points, or without a namespace the folders themselves
//! 0/data/  0/aside/    what lies on those mount points in sandbox 0, and so on
//! private/             where changes to the home and temporary folders go
//! ```

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::leftovers::{Claim, FOLDER_PREFIX};
use crate::real_files::{failed, remove_tree, set_mode};

pub struct Layout {
    top: PathBuf,
    outer: TempDir,
    _claim: Claim,
}

/// The folders of one sandbox.
#[derive(Clone)]
pub struct Folders {
    pub data: PathBuf,
    /// For files that we hand to commands.
    pub aside: PathBuf,
}

impl Layout {
    pub fn new(parent: &Path) -> io::Result<Self> {
        let outer =
            TempDir::with_prefix_in(FOLDER_PREFIX, parent).map_err(failed("write in", parent))?;
        let claim = Claim::new(outer.path()).map_err(failed("write in", outer.path()))?;
        // Root's commands may become another user, who must get through to the copy. So for root
        // the folders can be entered but not listed, and the inner one's name cannot be guessed.
        let mode = if rustix::process::geteuid().is_root() {
            0o711
        } else {
            0o700
        };
        set_mode(outer.path(), mode)?;
        let top = tempfile::Builder::new()
            .prefix("")
            .rand_bytes(10)
            .tempdir_in(outer.path())?
            .keep();
        set_mode(&top, mode)?;
        let layout = Self {
            top,
            outer,
            _claim: claim,
        };
        fs::create_dir(layout.private())?;
        Ok(layout)
    }

    pub fn private(&self) -> PathBuf {
        self.top.join("private")
    }

    /// Makes the folders that commands see.
    pub fn seen_folders(&self) -> io::Result<Folders> {
        Folders::create(&self.top)
    }

    pub fn sandbox_folders(&self, number: usize) -> io::Result<Folders> {
        Folders::create(&self.top.join(number.to_string()))
    }

    /// The name of the file system that holds the folders.
    pub fn file_system(&self) -> io::Result<String> {
        let name = match rustix::fs::statfs(&self.top)?.f_type {
            libc::TMPFS_MAGIC => "tmpfs",
            libc::EXT4_SUPER_MAGIC => "ext4",
            libc::XFS_SUPER_MAGIC => "xfs",
            libc::BTRFS_SUPER_MAGIC => "btrfs",
            libc::F2FS_SUPER_MAGIC => "f2fs",
            libc::OVERLAYFS_SUPER_MAGIC => "overlayfs",
            libc::NFS_SUPER_MAGIC => "nfs",
            libc::FUSE_SUPER_MAGIC => "fuse",
            other => return Ok(format!("file system type {other:#x}")),
        };
        Ok(name.into())
    }
}

impl Folders {
    fn create(parent: &Path) -> io::Result<Self> {
        let folders = Self {
            data: parent.join("data"),
            aside: parent.join("aside"),
        };
        fs::create_dir_all(&folders.data)?;
        fs::create_dir_all(&folders.aside)?;
        Ok(folders)
    }
}

impl Drop for Layout {
    fn drop(&mut self) {
        // `TempDir` alone gives up at a read-only directory.
        let _ = remove_tree(self.outer.path());
    }
}
