//! Which paths share an inode. Two trees with the same bytes differ in that: a later write changes one path or both.

use foldhash::HashMap;

use crate::{Digest, Ino};

/// The groups of paths that have been met so far, in any order.
#[derive(Clone, Default)]
pub(crate) struct Links {
    /// The sum of the digests of each inode's paths, and how many they are.
    groups: HashMap<Ino, (Digest, usize)>,
    /// Equal for two that have met the same paths with the same inodes.
    pub met: Digest,
}

impl Links {
    /// Notes a path of an inode. Gives what that adds to the digest of the tree, which is nothing for a first path.
    pub fn add(&mut self, ino: Ino, path: Digest) -> Digest {
        let of_group = |(paths, count): (Digest, usize)| match count {
            0 | 1 => Digest::default(),
            _ => paths.joined(Digest::default(), count as u64),
        };
        let group = self.groups.entry(ino).or_default();
        let before = of_group(*group);
        *group = (group.0.plus(path), group.1 + 1);
        self.met = self.met.plus(path.joined(Digest::default(), ino.0.into()));
        of_group(*group).minus(before)
    }

    pub fn clear(&mut self) {
        self.groups.clear();
        self.met = Digest::default();
    }
}
