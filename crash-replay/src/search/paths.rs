//! The paths that walks come across, each hashed and classified once.

use std::path::PathBuf;

use foldhash::{HashMap, HashMapExt};

use super::history::{CellId, History};
use crate::image::{Links, path_digest};
use crate::{Digest, Entry, Ino};

/// Stands for a chain of name cells from the root, and so also for a position in a walk.
pub(super) type PathId = usize;
pub(super) const ROOT_PATH: PathId = 0;

pub(super) struct KnownPath {
    pub path: PathBuf,
    pub cell: CellId,
    pub side: bool,
    pub digest: Digest,
}

/// The digest of a state, with and without its side files. Only the first says which paths share an inode.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Digests {
    pub all: Digest,
    pub data: Digest,
}

impl Digests {
    /// The one that tells states apart.
    pub fn of(self, data_only: bool) -> Digest {
        if data_only { self.data } else { self.all }
    }

    pub fn add(&mut self, other: Self) {
        *self = Self {
            all: self.all.plus(other.all),
            data: self.data.plus(other.data),
        };
    }
}

impl KnownPath {
    fn new(history: &History, path: PathBuf, cell: CellId) -> Self {
        Self {
            side: history.is_side(&path),
            digest: path_digest(&path),
            path,
            cell,
        }
    }

    /// What an inode at this path adds to the digests of a state.
    pub fn holding(&self, body: Digest, header: u64) -> Digests {
        let all = self.digest.joined(body, header);
        Digests {
            all,
            data: if self.side { Digest(0) } else { all },
        }
    }
}

/// All that lies in one directory under names that the trace never touches.
#[derive(Default)]
pub(super) struct Untouched {
    pub digests: Digests,
    /// The inodes that have further names elsewhere, each with the digest of a path here.
    pub linked: Vec<(Ino, Digest)>,
}

pub(super) struct Paths {
    pub known: Vec<KnownPath>,
    ids: HashMap<(PathId, CellId), PathId>,
    untouched: HashMap<(PathId, Ino), Untouched>,
}

impl Paths {
    pub fn new() -> Self {
        let root = KnownPath {
            path: PathBuf::new(),
            cell: 0,
            side: false,
            digest: Digest(0),
        };
        Self {
            known: vec![root],
            ids: HashMap::new(),
            untouched: HashMap::new(),
        }
    }

    pub fn child(&mut self, history: &History, parent: PathId, cell: CellId) -> PathId {
        *self.ids.entry((parent, cell)).or_insert_with(|| {
            let path = self.known[parent]
                .path
                .join(&*history.cells[cell].entry().name);
            self.known.push(KnownPath::new(history, path, cell));
            self.known.len() - 1
        })
    }

    pub fn untouched(&mut self, history: &History, dir: Ino, at: PathId) -> &Untouched {
        self.untouched.entry((at, dir)).or_insert_with(|| {
            let start = &history.trace.start;
            let mut sum = Digests::default();
            let mut groups: HashMap<Ino, Vec<Digest>> = HashMap::new();
            for (name, ino) in start.entries(dir) {
                if !history.name_cells.contains_key(&Entry {
                    dir,
                    name: name.clone(),
                }) {
                    let path = self.known[at].path.join(&**name);
                    for (path, ino) in start
                        .walk_below(ino, &path)
                        .into_iter()
                        .chain([(path, ino)])
                    {
                        let known = KnownPath::new(history, path, 0);
                        sum.add(known.holding(start[ino].body_digest(), start.header(ino).key()));
                        if start[ino].names().len() > 1 {
                            groups.entry(ino).or_default().push(known.digest);
                        }
                    }
                }
            }
            let mut links = Links::default();
            let mut linked = Vec::new();
            for (ino, paths) in groups {
                // A group that lies here whole need not be put together in each walk.
                let is_whole = paths.len() == start[ino].names().len();
                for path in paths {
                    match is_whole {
                        true => sum.all = sum.all.plus(links.add(ino, path)),
                        false => linked.push((ino, path)),
                    }
                }
            }
            Untouched {
                digests: sum,
                linked,
            }
        })
    }
}
