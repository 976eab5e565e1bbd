//! Who may read and write a file stays as it was when the file is written anew.
//!
//! - A file that takes another's place gets that one's owner, mode, ACL and extended attributes.
//! - What root adds to another user's directory becomes that user's, so maintenance locks nobody out.

use std::io::ErrorKind;
use std::path::Path;

use super::{Disk, File, Open, Stat, parent};
use crate::{Error, Result};

const ROOT: u32 = 0;
/// Until a successor has its predecessor's rights, only its maker may open it.
const PRIVATE_MODE: u32 = 0o600;
/// The kernel binds these to a file's bytes, and sets or drops them itself when the bytes change.
const BOUND_TO_CONTENT: [&str; 3] = ["security.capability", "security.evm", "security.ima"];

impl Disk {
    /// Creates a file that must not exist yet.
    pub(crate) fn create(&self, path: &Path, mode: u32) -> Result<File> {
        let heir = self.owner_of_new_entry(path)?;
        self.create_and(path, mode, |file| match heir {
            Some(owner) => self
                .vfs
                .set_owner(file, owner)
                .map_err(Error::io("set the owner of", path)),
            None => Ok(()),
        })
    }

    /// Creates a file with the access rights of `predecessor`, or with `mode` if that is missing.
    pub(crate) fn create_like(&self, path: &Path, predecessor: &Path, mode: u32) -> Result<File> {
        let Some(old) = self.stat(predecessor)? else {
            return self.create(path, mode);
        };
        self.create_and(path, PRIVATE_MODE, |file| {
            self.copy_access(predecessor, old, file)
        })
    }

    /// Creates a directory, unless another process just has.
    pub(super) fn create_dir(&self, path: &Path, mode: u32) -> Result<()> {
        let heir = self.owner_of_new_entry(path)?;
        match self.vfs.create_dir(path, mode) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(()),
            created => created.map_err(Error::io("create", path))?,
        }
        match heir {
            Some(owner) => self
                .vfs
                .set_dir_owner(path, owner)
                .map_err(Error::io("set the owner of", path)),
            None => Ok(()),
        }
    }

    /// Creates a file and sets it up. A file with the wrong rights is never left behind.
    fn create_and(
        &self,
        path: &Path,
        mode: u32,
        set_up: impl FnOnce(&File) -> Result<()>,
    ) -> Result<File> {
        let file = self
            .vfs
            .open(path, Open::Create { mode })
            .map_err(Error::io("create", path))?;
        if let Err(error) = set_up(&file) {
            // A call that hangs and fails may outlast our lease, and another program may have written here since.
            if !self.vfs.stat(path).is_ok_and(|stat| stat.len > 0) {
                _ = self.vfs.remove_file(path);
            }
            return Err(error);
        }
        Ok(file)
    }

    /// The user and group to give a new file or directory to, if it should not stay ours.
    fn owner_of_new_entry(&self, path: &Path) -> Result<Option<(u32, u32)>> {
        if !self.vfs.is_root() {
            return Ok(None);
        }
        let owner = self.stat(parent(path))?.map(|dir| dir.owner);
        Ok(owner.filter(|&(user, _)| user != ROOT))
    }

    /// The mode comes last: a change of owner clears some of its bits, and on a file that lacks its
    /// ACL, the ACL's mask would be rights for the whole group.
    fn copy_access(&self, from: &Path, old: Stat, file: &File) -> Result<()> {
        let made = self.stat_file(file)?;
        if made.owner != old.owner {
            self.vfs
                .set_owner(file, old.owner)
                .map_err(Error::io("keep the owner of", from))?;
        }
        self.copy_attributes(from, file)
            .map_err(Error::io("keep the ACL and attributes of", from))?;
        if made.mode != old.mode {
            self.vfs
                .set_mode(file, old.mode)
                .map_err(Error::io("keep the mode of", from))?;
        }
        Ok(())
    }

    /// An ACL is one of these. The new file may have inherited one that the old file did not have.
    fn copy_attributes(&self, from: &Path, file: &File) -> std::io::Result<()> {
        let wanted = self.vfs.attributes(from)?;
        let inherited = self.vfs.attributes(&file.path)?;
        for name in inherited
            .keys()
            .chain(wanted.keys().filter(|&name| !inherited.contains_key(name)))
        {
            let is_ours_to_set = !BOUND_TO_CONTENT.iter().any(|bound| name == bound);
            let value = wanted.get(name);
            if is_ours_to_set && value != inherited.get(name) {
                self.vfs
                    .set_attribute(file, name, value.map(Vec::as_slice))?;
            }
        }
        Ok(())
    }
}
