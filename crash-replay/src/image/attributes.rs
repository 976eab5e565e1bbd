//! What an inode carries besides its bytes, its mode and its time.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;
use std::sync::Arc;

use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use crate::real_files::{failed, xattr};
use crate::{Content, Digest, Ino, Name, Timestamp};

/// A user and a group.
pub type Owner = (u32, u32);

/// An inode's owner and extended attributes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Attributes {
    /// `None` for the user who runs the check, so that another user can replay its findings.
    pub owner: Option<Owner>,
    /// By name. Access control lists are among them.
    pub extended: BTreeMap<Name, Content>,
}

impl Attributes {
    pub(crate) fn is_plain(&self) -> bool {
        self.owner.is_none() && self.extended.is_empty()
    }

    /// Those of a real file, which has this metadata.
    pub(crate) fn read(path: &Path, real: &Metadata) -> io::Result<Self> {
        let (user, group) = us();
        // Only root can give a copy to another user.
        let can_be_given = user == 0 || real.uid() == user;
        let owner = (real.uid(), real.gid());
        let mut extended = BTreeMap::new();
        for name in kept_names(path, real)? {
            extended.insert(Name::new(&*name), xattr::get(path, &name)?.into());
        }
        Ok(Self {
            owner: Some(owner).filter(|owner| can_be_given && *owner != (user, group)),
            extended,
        })
    }

    /// Gives them to a real file, in place of those that it has. Its owner must be allowed to write it.
    pub(crate) fn write(&self, path: &Path) -> io::Result<()> {
        let real = path.symlink_metadata().map_err(failed("read", path))?;
        let (user, group) = self.owner.unwrap_or_else(us);
        if (real.uid(), real.gid()) != (user, group) {
            // In a container, or in a replay by another user, the owner may have no number that we can give.
            let _ = lchown(path, Some(user), Some(group));
        }
        let replace = || {
            for name in kept_names(path, &real)? {
                xattr::remove(path, &name)?;
            }
            let mut wanted = self.extended.iter();
            wanted.try_for_each(|(name, value)| xattr::set(path, name, value))
        };
        replace().map_err(failed("set the extended attributes of", path))
    }
}

fn us() -> Owner {
    (geteuid().as_raw(), getegid().as_raw())
}

/// The extended attributes that programs set. The others are labels of the host's own, such as those of SELinux.
fn kept_names(path: &Path, real: &Metadata) -> io::Result<Vec<Name>> {
    const KEPT: [&str; 4] = [
        "user.",
        "trusted.",
        "system.posix_acl_",
        "security.capability",
    ];
    if !real.is_file() && !real.is_dir() {
        return Ok(Vec::new());
    }
    let is_kept = |name: &&[u8]| KEPT.iter().any(|start| name.starts_with(start.as_bytes()));
    let list = xattr::list(path)?;
    let kept = list.split(|byte| *byte == 0).filter(is_kept);
    Ok(kept.map(OsStr::from_bytes).map(Name::new).collect())
}

/// The inodes whose modification time is part of a state, as a mode is.
///
/// Every write changes a time, and most readers look at none, so by default times tell no two states apart.
#[derive(Clone, Debug, Default)]
pub(crate) enum Dated {
    #[default]
    None,
    These(Arc<BTreeSet<Ino>>),
    /// All but the directories, whose times follow from their entries, unless they are among these.
    EveryFileAnd(Arc<BTreeSet<Ino>>),
}

/// All that a state holds of an inode, apart from its body and its names. The kernel writes it as one record.
#[derive(Clone, Debug)]
pub(crate) struct Header {
    pub mode: u32,
    pub attributes: Attributes,
    /// The modification time, if the inode is [`Dated`].
    pub date: Option<Timestamp>,
    /// The inode number, if commands can tell files apart by it.
    pub number: Option<u64>,
}

impl Header {
    /// A number that tells headers apart. For most, it is the mode.
    pub fn key(&self) -> u64 {
        if self.attributes.is_plain() && self.date.is_none() && self.number.is_none() {
            return self.mode.into();
        }
        let owner = self.attributes.owner.map(<[u32; 2]>::from);
        let owner = owner.unwrap_or([u32::MAX; 2]).map(u32::to_le_bytes);
        let date = Digest(self.date.map_or(i128::MIN, Timestamp::ns) as u128);
        let mut key = Digest::of(owner.as_flattened(), 0).joined(date, self.mode.into());
        if let Some(number) = self.number {
            key = key.joined(Digest::default(), number);
        }
        for (name, value) in &self.attributes.extended {
            key = key.plus(Digest::of(name.as_bytes(), 0).joined(value.digest(), 0));
        }
        key.0 as u64
    }
}
