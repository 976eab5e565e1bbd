//! The paths at which two images differ, at a cost that follows what was touched and not the size of the tree.

use std::collections::BTreeSet;
use std::path::PathBuf;

use foldhash::HashMap;

use super::{Image, Ino, Name, Node};

/// A path at which two images differ.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// Relative to the root.
    pub path: PathBuf,
    /// The inode at that path in the earlier image.
    pub before: Option<Ino>,
    /// The inode at that path in the later image.
    pub after: Option<Ino>,
}

impl Image {
    /// The paths whose inode, mode, attributes or bytes differ from `before`, sorted, so parents come first.
    ///
    /// Between images that descend from one another or from a common one, such as the crash states of a trace
    /// and its start, the cost follows what was touched and not the size of the tree.
    pub fn changes_from(&self, before: &Self) -> Vec<Change> {
        self.changes_by(before, looks_alike)
    }

    /// As [`changes_from`](Self::changes_from), with the paths whose modification time differs too.
    pub(crate) fn changes_and_times_from(&self, before: &Self) -> Vec<Change> {
        self.changes_by(before, |old, new| {
            old.mtime == new.mtime && looks_alike(old, new)
        })
    }

    fn changes_by(&self, before: &Self, is_alike: fn(&Node, &Node) -> bool) -> Vec<Change> {
        let mut comparison = Comparison {
            images: [before, self],
            suspects: HashMap::default(),
            is_alike,
            path: PathBuf::new(),
            changes: Vec::new(),
        };
        for &ino in self.nodes.keys_that_may_differ(&before.nodes) {
            comparison.suspect(before, ino);
            comparison.suspect(self, ino);
        }
        comparison.directory([Some(Ino::ROOT); 2]);
        comparison.changes
    }
}

fn looks_alike(old: &Node, new: &Node) -> bool {
    old.mode == new.mode && old.attributes == new.attributes && old.body == new.body
}

/// One walk down both trees at once.
struct Comparison<'a> {
    images: [&'a Image; 2],
    /// By directory, the names that lead to an inode that may differ, in either image.
    suspects: HashMap<Ino, BTreeSet<&'a Name>>,
    is_alike: fn(&Node, &Node) -> bool,
    /// Where the walk is.
    path: PathBuf,
    changes: Vec<Change>,
}

impl<'a> Comparison<'a> {
    /// Marks the ways from the root to an inode. A directory that has moved is a suspect itself, and marks its own.
    fn suspect(&mut self, image: &'a Image, ino: Ino) {
        for name in image.node(ino).into_iter().flat_map(Node::names) {
            let mut next = Some(name);
            while let Some(entry) = next {
                let is_new = self
                    .suspects
                    .entry(entry.dir)
                    .or_default()
                    .insert(&entry.name);
                next = image[entry.dir].names.first().filter(|_| is_new);
            }
        }
    }

    /// Compares what lies below the inodes that the two images have at the walk's path.
    fn directory(&mut self, dirs: [Option<Ino>; 2]) {
        let images = self.images;
        let names = match dirs {
            [Some(old), Some(new)] if old == new => self.suspects.remove(&old).unwrap_or_default(),
            _ => {
                let sides = images
                    .into_iter()
                    .zip(dirs)
                    .filter_map(|(image, dir)| Some((image, dir?)));
                sides
                    .flat_map(|(image, dir)| image.entries(dir))
                    .map(|(name, _)| name)
                    .collect()
            }
        };
        for name in names {
            let [before, after] = [0, 1].map(|side| images[side].child(dirs[side]?, name));
            let is_same = before == after
                && before.is_none_or(|ino| (self.is_alike)(&images[0][ino], &images[1][ino]));
            self.path.push(&**name);
            if !is_same {
                let path = self.path.clone();
                self.changes.push(Change {
                    path,
                    before,
                    after,
                });
            }
            self.directory([before, after]);
            self.path.pop();
        }
    }
}
