//! What tells one disk from another.
//!
//! A disk is listed as versions of files, without inode numbers and times. A system may rewrite that list, say to
//! rename a counter that grows for ever, before it takes the key.

use std::path::Path;

use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::{Body, Content, Digest, Image, Node};

/// Stands for a node, or a part of one. It resists accidents, not adversaries.
pub type Key = u128;

/// What a file is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It holds data, so all that a crash may do to it counts.
    Data,
    /// A temporary file or a folder. It may become data, or hold some.
    Side,
    /// A lock file. Power cuts leave it as the last durable state had it, and only kills vary it.
    Lease,
}

/// A path as a process sees it now, or as a power cut may bring it back.
#[derive(Clone, Debug)]
pub struct Version {
    /// Relative to the top of the disk.
    pub path: String,
    /// The bytes of a file, or the target of a link.
    pub bytes: Content,
    /// What the path is for.
    pub role: Role,
    /// Its type, and its place among the versions of this path.
    pub(super) tag: u64,
}

impl Version {
    /// Every path of an image, sorted.
    pub fn list(image: &Image, role: impl Fn(&Path) -> Role) -> Vec<Version> {
        let paths = image.walk().into_iter();
        let version = |(path, ino): (std::path::PathBuf, _)| {
            Version::of(&path, role(&path), Some(&image[ino]))
        };
        paths.map(version).collect()
    }

    /// `None` stands for a name that is absent.
    pub(super) fn of(path: &Path, role: Role, node: Option<&Node>) -> Version {
        let (tag, bytes) = match node.map(|node| &node.body) {
            None => (0, Content::default()),
            Some(Body::Dir) => (1, Content::default()),
            Some(Body::File(bytes)) => (2, bytes.clone()),
            Some(Body::Symlink(target)) => (3, target.as_encoded_bytes().into()),
            Some(Body::Special(_)) => (4, Content::default()),
        };
        Version {
            path: path.to_string_lossy().into_owned(),
            bytes,
            role,
            tag,
        }
    }

    /// The key of this version. The wrapping sum of such keys is a key of them all.
    pub fn key(&self) -> Key {
        Digest(self.key_of_name()).joined(self.bytes.digest(), 0).0
    }

    /// The same without its bytes.
    pub fn key_of_name(&self) -> Key {
        xxh3_128_with_seed(self.path.as_bytes(), self.tag)
    }
}
