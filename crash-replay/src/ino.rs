//! How operations and images refer to a file: by its inode, or by a name in a directory.

use std::ffi::OsStr;

use serde::{Deserialize, Serialize};

use crate::Name;

/// The identity of a file of any type. Never reused within a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ino(pub u32);

impl Ino {
    /// The top directory of every image.
    pub const ROOT: Self = Self(0);
}

/// A name in a directory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Entry {
    /// The directory that holds the name.
    pub dir: Ino,
    /// A single path component.
    pub name: Name,
}

impl Entry {
    /// The entry `name` in `dir`.
    pub fn new(dir: Ino, name: impl AsRef<OsStr>) -> Self {
        Self {
            dir,
            name: Name::new(name),
        }
    }
}
