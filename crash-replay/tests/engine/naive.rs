//! The models once more, as slowly and plainly as possible: every subset of name changes, and for each page
//! every moment at which it may have been written out. It shares only `Image::apply` with the search.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crash_replay::{Body, Entry, Image, Ino, Model, Name, OpKind, Trace};

const PAGE: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    Dir,
    Symlink(Name),
    /// Runs of equal bytes, which keeps the sets small and failures readable.
    File(Vec<(u8, usize)>),
}

/// Each path with what it holds, its mode, and the first of the paths that share its inode.
pub type Tree = BTreeMap<PathBuf, (Item, u32, PathBuf)>;
type Names = BTreeMap<Entry, Ino>;

fn file(bytes: &[u8]) -> Item {
    Item::File(
        bytes
            .chunk_by(u8::eq)
            .map(|run| (run[0], run.len()))
            .collect(),
    )
}

fn item(body: &Body) -> Item {
    match body {
        Body::Dir => Item::Dir,
        Body::Symlink(target) => Item::Symlink(target.clone()),
        Body::File(content) => file(content),
        Body::Special(_) => unreachable!("the traces make no sockets or pipes"),
    }
}

pub fn tree(image: &Image) -> Tree {
    image
        .walk()
        .into_iter()
        .map(|(path, ino)| {
            let first = image.paths(ino).into_iter().min().unwrap();
            (path, (item(&image[ino].body), image[ino].mode, first))
        })
        .collect()
}

/// Times are crash points, so the operation "at" time `t` is the one that led to it.
pub struct Naive<'a> {
    trace: &'a Trace,
    images: Vec<Image>,
    pub is_side: fn(&Path) -> bool,
}

/// One crash, with the journal at `prefix`.
#[derive(Clone, Copy)]
struct Crash {
    model: Model,
    point: usize,
    prefix: usize,
}

impl<'a> Naive<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let images = (0..=trace.ops.len())
            .map(|point| trace.image_at(point).unwrap())
            .collect();
        Self {
            trace,
            images,
            is_side: |_| false,
        }
    }

    fn op(&self, time: usize) -> &OpKind {
        &self.trace.ops[time - 1].kind
    }

    fn bytes(&self, time: usize, ino: Ino) -> &[u8] {
        self.images[time]
            .node(ino)
            .and_then(|node| node.content())
            .map_or(&[], |content| content)
    }

    fn names(&self, time: usize) -> Names {
        let image = &self.images[time];
        let entries = |dir| {
            image.entries(dir).map(move |(name, ino)| {
                (
                    Entry {
                        dir,
                        name: name.clone(),
                    },
                    ino,
                )
            })
        };
        (0..image.next_ino().0).map(Ino).flat_map(entries).collect()
    }

    /// The entries that the operation at `time` changed, each with what it named before and after.
    fn renamed(&self, time: usize) -> Vec<(Entry, Option<Ino>, Option<Ino>)> {
        let (before, after) = (self.names(time - 1), self.names(time));
        let entries: BTreeSet<&Entry> = before.keys().chain(after.keys()).collect();
        let all = entries
            .into_iter()
            .map(|it| (it.clone(), before.get(it).copied(), after.get(it).copied()));
        all.filter(|(_, before, after)| before != after).collect()
    }

    /// The bytes that the operation at `time` wrote to `ino`.
    fn written(&self, time: usize, ino: Ino) -> std::ops::Range<usize> {
        match self.op(time) {
            OpKind::Write {
                ino: to,
                offset,
                data,
            } if *to == ino => *offset as usize..*offset as usize + data.len(),
            _ => 0..0,
        }
    }

    fn writes_page(&self, time: usize, ino: Ino, page: usize) -> bool {
        self.written(time, ino).start < (page + 1) * PAGE
            && self.written(time, ino).end > page * PAGE
    }

    fn resizes(&self, time: usize, ino: Ino) -> bool {
        self.bytes(time, ino).len() != self.bytes(time - 1, ino).len()
    }

    fn frees(&self, time: usize, ino: Ino, page: usize) -> bool {
        self.bytes(time, ino).len() <= page * PAGE && self.bytes(time - 1, ino).len() > page * PAGE
    }

    fn is_backed(&self, time: usize, ino: Ino, page: usize) -> bool {
        let is_from_start = self.bytes(0, ino).len() > page * PAGE
            && !(1..=time).any(|at| self.frees(at, ino, page));
        is_from_start || self.allocated(time, ino, page) > 0
    }

    /// Whether the operation at `time` truncated the file inside this page.
    fn cuts(&self, time: usize, ino: Ino, page: usize) -> bool {
        let end = self.bytes(time - 1, ino).len().min((page + 1) * PAGE);
        (page * PAGE + 1..end).contains(&self.bytes(time, ino).len())
            && self.is_backed(time, ino, page)
    }

    /// Whether it wrote the page, freed it, or zeroed what an earlier cut left in it.
    fn rewrites(&self, time: usize, ino: Ino, page: usize) -> bool {
        let regrows = |cut: usize| {
            (cut + 1..time).all(|at| !self.resizes(at, ino) && !self.writes_page(at, ino, page))
        };
        self.writes_page(time, ino, page)
            || self.frees(time, ino, page) && self.is_backed(time - 1, ino, page)
            || self.bytes(time, ino).len() > self.bytes(time - 1, ino).len()
                && (1..time)
                    .rfind(|at| self.cuts(*at, ino, page))
                    .is_some_and(regrows)
    }

    /// The latest time that a sync of `ino` covered, by `point`.
    fn synced(&self, point: usize, ino: Option<Ino>, with_attributes: bool) -> usize {
        let covered = (1..=point).map(|time| match self.op(time) {
            OpKind::Sync {
                ino: it, data_only, ..
            } if Some(*it) == ino && !(*data_only && with_attributes) => time - 1,
            OpKind::SyncAll => time - 1,
            _ => 0,
        });
        covered.max().unwrap_or(0)
    }

    /// When the block under a page at `time` was first written; 0 if it is from the start or there is none.
    fn allocated(&self, time: usize, ino: Ino, page: usize) -> usize {
        let freed = (1..=time).rfind(|at| self.frees(*at, ino, page));
        if freed.is_none() && self.bytes(0, ino).len() > page * PAGE {
            return 0;
        }
        (freed.unwrap_or(0) + 1..=time)
            .find(|at| self.writes_page(*at, ino, page))
            .unwrap_or(0)
    }

    /// Whether some sync has forced the journal to include the operation at `time`.
    fn is_forced(&self, model: Model, point: usize, time: usize) -> bool {
        let by_inode = |ino: Ino| {
            let changes = self.renamed(time);
            let pages = (0..=self.written(time, ino).end / PAGE)
                .filter(|page| self.writes_page(time, ino, *page));
            let data = self.resizes(time, ino)
                || changes.iter().any(|change| change.0.dir == ino)
                || !changes.is_empty()
                    && self.images[time - 1].node(ino).is_none()
                    && self.images[time].node(ino).is_some()
                || pages.into_iter().any(|page| {
                    model == Model::Ext4Journal || self.allocated(time, ino, page) == time
                });
            let attributes = changes
                .iter()
                .any(|change| change.1 == Some(ino) || change.2 == Some(ino))
                || matches!(self.op(time), OpKind::Chmod { ino: it, .. } if *it == ino);
            data && self.synced(point, Some(ino), false) >= time
                || attributes && self.synced(point, Some(ino), true) >= time
        };
        self.synced(point, None, false) >= time
            || (0..self.images[point].next_ino().0).map(Ino).any(by_inode)
    }

    /// The states after a crash at `point`; with `during`, also those while its last operation was under way.
    /// btrfs is covered only for traces with no sync of a single inode.
    pub fn states(&self, model: Model, point: usize, during: bool) -> BTreeSet<Tree> {
        let floor = (1..=point)
            .rfind(|time| self.is_forced(model, point, *time))
            .unwrap_or(0);
        match model {
            Model::Kill => self
                .stopped(point)
                .into_iter()
                .filter(|_| during)
                .chain([tree(&self.images[point])])
                .collect(),
            Model::Ext4Journal => (floor..=point)
                .flat_map(|time| self.states(Model::Kill, time, time > floor))
                .collect(),
            Model::Posix => {
                let crash = Crash {
                    model,
                    point,
                    prefix: point,
                };
                self.name_subsets(point)
                    .iter()
                    .flat_map(|names| self.fill(crash, names))
                    .collect()
            }
            _ => (floor..=point)
                .flat_map(|prefix| {
                    self.fill(
                        Crash {
                            model,
                            point,
                            prefix,
                        },
                        &self.names(prefix),
                    )
                })
                .collect(),
        }
    }

    fn stopped(&self, time: usize) -> Vec<Tree> {
        let Some(OpKind::Write { ino, offset, data }) = (time > 0).then(|| self.op(time)) else {
            return Vec::new();
        };
        let stops = (1..data.len()).filter(|len| (*offset as usize + len).is_multiple_of(PAGE));
        let cut = |len| {
            let mut trace = self.trace.cut(time);
            trace.ops[time - 1].kind = OpKind::Write {
                ino: *ino,
                offset: *offset,
                data: data[..len].into(),
            };
            tree(&trace.end().unwrap())
        };
        stops.map(cut).collect()
    }

    /// When, after `time`, the file at `entry` was unlinked or replaced there.
    fn dropped(&self, entry: &Entry, time: usize, point: usize) -> Option<usize> {
        let next = (time + 1..=point)
            .find(|at| self.renamed(*at).iter().any(|change| change.0 == *entry))?;
        matches!(self.op(next), OpKind::Unlink { at } | OpKind::Rename { to: at, .. } if at == entry)
            .then_some(next)
    }

    fn name_subsets(&self, point: usize) -> BTreeSet<Names> {
        let changes: Vec<_> = (1..=point)
            .flat_map(|time| self.renamed(time).into_iter().map(move |it| (time, it)))
            .collect();
        let mut found = BTreeSet::new();
        for subset in 0u32..1 << changes.len() {
            let kept = |index: usize| subset >> index & 1 == 1;
            let is_legal = changes.iter().enumerate().filter(|(index, _)| !kept(*index)).all(|(_, (time, lost))| {
                let may_stay_behind = matches!(self.op(*time), OpKind::Rename { from, to } if *from == lost.0
                    && from.dir != to.dir && self.images[*time][lost.1.unwrap()].body != Body::Dir);
                let may_vanish = matches!(self.op(*time), OpKind::Rename { from, to } if *to == lost.0
                    && from.dir != to.dir && self.images[*time][lost.2.unwrap()].body != Body::Dir
                    && self.dropped(to, *time, point).is_some_and(|at| self.synced(at, Some(from.dir), false) < *time));
                self.synced(point, Some(lost.0.dir), false) < *time
                    && changes.iter().enumerate().filter(|(index, _)| kept(*index)).all(|(_, (kept_time, change))| {
                        !(change.0 == lost.0 && kept_time > time) && (kept_time != time || may_stay_behind || may_vanish)
                    })
            });
            if is_legal {
                let mut names = self.names(0);
                for (_, (_, (entry, _, after))) in
                    changes.iter().enumerate().filter(|(index, _)| kept(*index))
                {
                    names.remove(entry);
                    names.extend(after.map(|ino| (entry.clone(), ino)));
                }
                found.insert(names);
            }
        }
        found
    }

    fn fill(&self, crash: Crash, names: &Names) -> Vec<Tree> {
        let mut paths: BTreeMap<Ino, Vec<PathBuf>> = BTreeMap::new();
        let mut dirs = vec![(Ino::ROOT, PathBuf::new())];
        while let Some((dir, path)) = dirs.pop() {
            for (entry, ino) in names.iter().filter(|(entry, _)| entry.dir == dir) {
                paths.entry(*ino).or_default().push(path.join(&*entry.name));
                dirs.push((*ino, path.join(&*entry.name)));
            }
        }
        let mut trees = vec![Tree::new()];
        for (ino, paths) in paths {
            let times = if crash.model == Model::Posix {
                self.synced(crash.point, Some(ino), true)
            } else {
                crash.prefix
            };
            let mut modes: Vec<u32> = (times..=crash.prefix)
                .filter_map(|time| Some(self.images[time].node(ino)?.mode))
                .collect();
            modes.dedup();
            let body = &self.images[crash.point][ino].body;
            let items = if let Body::File(_) = body {
                self.contents(crash, ino)
            } else {
                vec![item(body)]
            };
            let mut variants: Vec<_> = items
                .iter()
                .flat_map(|it| modes.iter().map(|mode| (it.clone(), *mode)))
                .collect();
            if paths.iter().all(|path| (self.is_side)(path)) {
                variants = vec![variants[0].clone(), variants[variants.len() - 1].clone()];
            }
            let variants = BTreeSet::from_iter(variants);
            let with = |tree: &Tree, (item, mode): &(Item, u32)| {
                let variant = (item.clone(), *mode, paths.iter().min().unwrap().clone());
                tree.clone()
                    .into_iter()
                    .chain(paths.iter().map(|path| (path.clone(), variant.clone())))
                    .collect()
            };
            trees = trees
                .iter()
                .flat_map(|tree| variants.iter().map(|variant| with(tree, variant)))
                .collect();
        }
        trees
    }

    /// Every content of a file, the oldest first and the newest last.
    fn contents(&self, crash: Crash, ino: Ino) -> Vec<Item> {
        let synced = self.synced(crash.point, Some(ino), false);
        let is_set = |time: usize| {
            time == 0 || self.resizes(time, ino) && self.written(time, ino).is_empty()
        };
        let set = if crash.model == Model::Posix {
            0
        } else {
            (0..=crash.prefix).rfind(|time| is_set(*time)).unwrap()
        };
        let floor = (1..=synced.max(set))
            .rfind(|time| self.resizes(*time, ino))
            .unwrap_or(0);
        let mut sizes = vec![(floor, self.bytes(floor, ino).len())];
        for time in (floor + 1..=crash.prefix).filter(|time| self.resizes(*time, ino)) {
            let (before, after) = (self.bytes(time - 1, ino).len(), self.bytes(time, ino).len());
            let edges = (before + 1..after).filter(|len| !is_set(time) && len.is_multiple_of(PAGE));
            sizes.extend(edges.chain([after]).map(|len| (time, len)));
        }
        let in_place = crash.model != Model::Btrfs
            || self
                .trace
                .ops
                .iter()
                .any(|op| matches!(op.kind, OpKind::Fallocate { ino: it, .. } if it == ino));
        let mut found = Vec::new();
        for (size_time, len) in sizes {
            for garbage in [crash.model == Model::Posix, false] {
                // Each with whether it holds a page that is newer than the last sync.
                let mut files = vec![(Vec::new(), false)];
                for page in 0..len.div_ceil(PAGE) {
                    let changes =
                        |at: usize| self.cuts(at, ino, page) || self.rewrites(at, ino, page);
                    let at_end = !is_set(size_time)
                        && page == (len - 1) / PAGE
                        && (synced + 1..=size_time).any(changes);
                    let is_possible = |time: &usize| {
                        !(size_time + 1..=*time).any(|at| self.frees(at, ino, page))
                            && (if in_place {
                                self.allocated(*time, ino, page)
                            } else {
                                *time
                            }) <= crash.prefix
                            && !(crash.model == Model::Xfs && at_end && *time < size_time)
                    };
                    let mut pages = Vec::new();
                    for time in (synced..=crash.point).filter(is_possible) {
                        let is_new = (synced + 1..=time).any(changes);
                        let written = (1..=time)
                            .rfind(|at| self.rewrites(*at, ino, page))
                            .unwrap_or(0);
                        let mut lost = time + 1..=size_time;
                        let stale = match crash.model {
                            Model::Btrfs | Model::Posix => lost.any(changes),
                            Model::Xfs => lost.any(|at| self.cuts(at, ino, page)),
                            _ => false,
                        };
                        pages.push((
                            self.page(ino, page, time, size_time, garbage, false),
                            is_new,
                        ));
                        pages.extend(stale.then(|| {
                            (
                                self.page(ino, page, written, size_time, garbage, true),
                                is_new,
                            )
                        }));
                    }
                    pages.dedup();
                    let mut longer = Vec::new();
                    for ((head, any_new), (page, is_new)) in files
                        .iter()
                        .flat_map(|it| pages.iter().map(move |page| (it, page)))
                    {
                        if crash.model != Model::Btrfs || !at_end || *any_new || *is_new {
                            longer.push(([&head[..], page].concat(), *any_new || *is_new));
                        }
                    }
                    files = longer;
                }
                found.extend(
                    files
                        .iter()
                        .map(|(bytes, _)| (garbage, file(&bytes[..len]))),
                );
            }
        }
        let oldest = found.iter().find(|(garbage, _)| !garbage).cloned();
        oldest
            .into_iter()
            .chain(found)
            .map(|(_, item)| item)
            .collect()
    }

    /// A page as it was at `time`, in a file whose size is from `size_time`.
    fn page(
        &self,
        ino: Ino,
        page: usize,
        time: usize,
        size_time: usize,
        garbage: bool,
        stale: bool,
    ) -> Vec<u8> {
        let mut bytes = self.bytes(time, ino).to_vec();
        for later in time + 1..=size_time {
            let (before, after) = (
                self.bytes(later - 1, ino).len(),
                self.bytes(later, ino).len(),
            );
            let kept = if stale && after > page * PAGE {
                after.max(bytes.len())
            } else {
                after
            };
            bytes.resize(kept, 0);
            let written = self.written(later, ino);
            if garbage && written.end > before {
                bytes[written.start.max(before)..after].fill(0xFF);
            }
        }
        bytes.resize((page + 1) * PAGE, 0);
        bytes.split_off(page * PAGE)
    }
}
