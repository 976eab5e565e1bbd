//! What a call touches. Two calls whose footprints do not conflict give the same results in either order.
//!
//! The search skips orders on the strength of that, so a footprint may say too much and never too little.

use std::ops::Range;

use crate::{Entry, Ino};

/// A part of the data. Inode numbers hold within one run only.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Resource {
    /// What one name leads to, if anything.
    Name(Entry),
    /// All the names of a directory.
    Listing(Ino),
    /// The bytes, length and modification time of a file.
    Content(Ino),
    /// The mode and the link count of a file.
    Attributes(Ino),
    /// The locks on some bytes of a real file, by its device and inode number.
    Lock { file: (u64, u64), bytes: Range<u64> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Read,
    /// A change that commutes with others of its kind, as those to two names of one listing do.
    Amend,
    Write,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Footprint(Vec<(Resource, Mode)>);

impl Resource {
    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Lock { file, bytes },
                Self::Lock {
                    file: other_file,
                    bytes: other_bytes,
                },
            ) => {
                file == other_file && bytes.start < other_bytes.end && other_bytes.start < bytes.end
            }
            _ => self == other,
        }
    }
}

impl Footprint {
    /// Tells whether that was new.
    pub fn add(&mut self, resource: Resource, mode: Mode) -> bool {
        let access = (resource, mode);
        let is_new = !self.0.contains(&access);
        if is_new {
            self.0.push(access);
        }
        is_new
    }

    pub fn has(&self, resource: Resource, mode: Mode) -> bool {
        self.0.contains(&(resource, mode))
    }

    /// Tells whether anything was new.
    pub fn merge(&mut self, other: &Self) -> bool {
        let mut has_grown = false;
        for (resource, mode) in &other.0 {
            has_grown |= self.add(resource.clone(), *mode);
        }
        has_grown
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.0.iter().any(|(ours, our_mode)| {
            other.0.iter().any(|(theirs, their_mode)| {
                let commute = our_mode == their_mode && *our_mode != Mode::Write;
                !commute && ours.overlaps(theirs)
            })
        })
    }
}
