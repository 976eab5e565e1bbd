//! Picks one crash state, going down from the root.
//!
//! Only what can be reached is ever asked about, so unnamed files and removed directories cost nothing.
//! Data comes first and side files after, so that a search can stop once it knows the data.

mod file;
mod names;
mod nearest;
mod page_digests;

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::choice::{Choice, Walked};
use super::cut::{JournalCut, Stretch};
use super::history::{CellId, Effect, History, Inode};
use super::options::{SideMode, Tears};
use super::paths::{Digests, PathId, Paths, ROOT_PATH};
use super::rules::Bounds;
use super::strategy::Strategy;
use super::tears::Tear;
use crate::image::Links;
use crate::{Digest, Image, Ino, Kind};
use page_digests::PageDigests;

/// A walk returns `None` when it is abandoned, having met a known place or missed its target.
pub(super) struct Walker<'h> {
    history: &'h History,
    /// Walks that cannot end in this image are abandoned early.
    pub target: Option<&'h Image>,
    /// The tears that an enumerating walk tries.
    pub tears: Tears,
    /// Decides which those are, if not all.
    pub seed: u64,
    /// The most tears that any one write has offered a walk.
    pub most_tears_met: usize,
    paths: Paths,
    page_digests: PageDigests,
    /// By effect and the version that is durable.
    known_tears: HashMap<(Effect, usize), Arc<[Tear]>>,
    cut: JournalCut,
    walk: Walk,
}

/// The walk in progress.
#[derive(Default)]
struct Walk {
    digests: Digests,
    in_side_stage: bool,
    /// Names left for the side stage, with their inode if that is already chosen.
    deferred: Vec<(PathId, Option<Ino>)>,
    /// Names whose bounds other choices have tightened.
    narrowed: HashMap<CellId, Narrowed>,
    /// Files that may be met again under another name, with their digest and the key of their header.
    aliased: Vec<(Ino, Digest, u64)>,
    /// The paths under which such files have been met.
    links: Links,
    /// The chosen versions that are not the last of their cell, each with the crash point from which it is behind.
    outdated: Vec<(Effect, usize)>,
    /// The crash point by which all chosen versions exist, and the ties that this walk ignored had lapsed.
    not_before: usize,
    exposed: Vec<CellId>,
    /// The effects that could have torn, each with the version that is durable.
    tearable: Vec<(Effect, usize)>,
    tear: Option<Tear>,
}

#[derive(Clone, Copy)]
struct Narrowed {
    bounds: Bounds,
    /// Whether the walk has passed the name, which pins it to its version.
    decided: bool,
}

/// How far a walk has come within a file, with the choices that still bear on its later pages.
#[derive(Clone, Copy, Default, Hash)]
struct FilePosition {
    page: CellId,
    size_version: usize,
    /// Whether lost appends read as garbage, once that has been asked.
    garbage: Option<bool>,
    /// Whether an unsynced page was kept, where the size depends on that.
    any_written: bool,
}

impl Walk {
    fn add_link(&mut self, ino: Ino, path: Digest) {
        self.digests.all = self.digests.all.plus(self.links.add(ino, path));
    }

    /// Starts afresh, keeping the allocations.
    fn reset(&mut self) {
        self.digests = Digests::default();
        self.in_side_stage = false;
        self.deferred.clear();
        self.narrowed.clear();
        self.aliased.clear();
        self.links.clear();
        self.outdated.clear();
        self.not_before = 0;
        self.exposed.clear();
        self.tearable.clear();
        self.tear = None;
    }
}

impl<'h> Walker<'h> {
    pub fn new(history: &'h History) -> Self {
        Self {
            history,
            target: None,
            tears: Tears::None,
            seed: 0,
            most_tears_met: 0,
            paths: Paths::new(),
            page_digests: PageDigests::new(history),
            known_tears: HashMap::default(),
            cut: history.kill_at(Stretch::default(), 0),
            walk: Walk::default(),
        }
    }

    /// Both stages with one strategy.
    pub fn walk(&mut self, cut: JournalCut, strategy: &mut Strategy) -> Option<Digests> {
        self.walk_data(cut, strategy)?;
        self.walk_side(strategy)
    }

    /// The first stage, which settles the digest of the data.
    pub fn walk_data(&mut self, cut: JournalCut, strategy: &mut Strategy) -> Option<Digest> {
        self.cut = cut;
        self.walk.reset();
        if let Strategy::Single(single) = *strategy {
            self.pin_names(single, strategy);
        }
        self.directory(Ino::ROOT, ROOT_PATH, strategy)?;
        Some(self.walk.digests.data)
    }

    /// The second stage.
    pub fn walk_side(&mut self, strategy: &mut Strategy) -> Option<Digests> {
        self.walk.in_side_stage = true;
        while let Some((path, ino)) = self.walk.deferred.pop() {
            match ino {
                Some(ino) => self.inode(ino, path, strategy)?,
                None => self.name(path, strategy)?,
            }
        }
        Some(self.walk.digests)
    }

    /// Whether the last walk cut a write inside a page.
    pub fn is_torn(&self) -> bool {
        self.walk.tear.is_some()
    }

    /// The state just walked, placed at the first crash point that can leave it.
    pub fn outcome(&self) -> Walked {
        let walk = &self.walk;
        assert!(walk.deferred.is_empty(), "the walk has finished");
        let point = walk.not_before.max(self.cut.stretch.first);
        assert!(point <= self.cut.stretch.last, "a version from the future");

        let behind = walk.outdated.iter().filter(|(_, since)| *since <= point);
        let mut behind: Vec<Effect> = behind.map(|(effect, _)| *effect).collect();
        behind.shrink_to_fit();
        behind.sort_unstable();
        Walked {
            choice: Choice {
                point,
                behind,
                exposed: walk.exposed.clone(),
                tear: walk.tear,
            },
            digests: walk.digests,
            model: self.cut.model,
            phase: self.cut.stretch.phase,
        }
    }

    fn bounds(&self, cell: CellId) -> Bounds {
        self.cut.bounds(self.history, &self.history.cells[cell])
    }

    fn pick(&mut self, cell: CellId, bounds: Bounds, strategy: &mut Strategy) -> Effect {
        let version = strategy.pick(self.history, cell, bounds);
        let effect = Effect { cell, version };
        let versions = &self.history.cells[cell].versions;
        self.walk.not_before = self.walk.not_before.max(versions[version].since);
        if let Some(next) = versions.get(version + 1) {
            self.walk.outdated.push((effect, next.since));
        }
        effect
    }

    fn directory(&mut self, dir: Ino, at: PathId, strategy: &mut Strategy) -> Option<()> {
        let history = self.history;
        let untouched = self.paths.untouched(history, dir, at);
        self.walk.digests.add(untouched.digests);
        for &(ino, path) in &untouched.linked {
            self.walk.add_link(ino, path);
        }
        for &cell in &history.inodes[&dir].names {
            let path = self.paths.child(history, at, cell);
            if history.cells[cell].is_side_name() && !self.walk.in_side_stage {
                self.walk.deferred.push((path, None));
            } else {
                self.name(path, strategy)?;
            }
        }
        Some(())
    }

    fn name(&mut self, path: PathId, strategy: &mut Strategy) -> Option<()> {
        let ino = self.decide_name(self.paths.known[path].cell, strategy);
        self.on_target(path, |target, found| {
            let kind = ino.map(|ino| self.history.inodes[&ino].first.kind());
            found.map(|ino| target[ino].kind()) == kind
        })?;
        match ino {
            Some(ino) => self.inode(ino, path, strategy),
            None => self.proceed(strategy, path, None),
        }
    }

    fn inode(&mut self, ino: Ino, path: PathId, strategy: &mut Strategy) -> Option<()> {
        let inode = &self.history.inodes[&ino];
        let kind = inode.first.kind();
        if self.paths.known[path].side && kind == Kind::File && !self.walk.in_side_stage {
            self.walk.deferred.push((path, Some(ino)));
            return Some(());
        }
        let (body, header) = match self.walk.aliased.iter().find(|known| known.0 == ino) {
            Some(&(_, body, header)) => (body, header),
            None => {
                let is_side_file = self.walk.in_side_stage && kind == Kind::File;
                let substitute = is_side_file.then(|| strategy.for_side_file()).flatten();
                let (body, header) = match substitute {
                    Some(mut substitute) => self.body_and_header(inode, path, &mut substitute)?,
                    None => self.body_and_header(inode, path, strategy)?,
                };
                if inode.aliased {
                    self.walk.aliased.push((ino, body, header));
                }
                (body, header)
            }
        };
        self.on_target(path, |target, found| {
            found.is_some_and(|ino| {
                target[ino].body_digest() == body && target.header(ino).key() == header
            })
        })?;
        let digests = self.paths.known[path].holding(body, header);
        self.walk.digests.add(digests);
        if inode.aliased {
            self.walk.add_link(ino, self.paths.known[path].digest);
        }
        if kind == Kind::Dir {
            self.directory(ino, path, strategy)?;
        }
        self.proceed(strategy, path, None)
    }

    fn body_and_header(
        &mut self,
        inode: &Inode,
        path: PathId,
        strategy: &mut Strategy,
    ) -> Option<(Digest, u64)> {
        let body = match inode.first.kind() {
            Kind::File => self.content(inode, path, strategy)?,
            Kind::Dir | Kind::Symlink | Kind::Special => inode.untouched,
        };
        let header = self.pick(inode.header, self.bounds(inode.header), strategy);
        let (_, key) = self.history.header(header);
        Some((body, *key))
    }

    /// Abandons the walk unless `matches` accepts what the target has at `path`.
    fn on_target(
        &self,
        path: PathId,
        matches: impl FnOnce(&Image, Option<Ino>) -> bool,
    ) -> Option<()> {
        let Some(target) = self.target else {
            return Some(());
        };
        let found = target.lookup(&self.paths.known[path].path).ok();
        matches(target, found).then_some(())
    }

    /// Abandons an enumerating walk if another has been here with the same files and the same choices left.
    /// Inside a file, `within` has the position and the digest of its pages so far.
    ///
    /// Whatever bears on a later question must be part of the place, or states are lost.
    fn proceed(
        &self,
        strategy: &mut Strategy,
        path: PathId,
        within: Option<(FilePosition, Digest)>,
    ) -> Option<()> {
        let Strategy::Every(odometer) = strategy else {
            return Some(());
        };
        let place = || {
            let walk = &self.walk;
            let hasher = FixedState::default();
            let side_mode = self.history.side_files.as_ref().map(|side| side.mode);
            let enumerates_side = side_mode == Some(SideMode::EveryVariant);
            let still_open = walk.narrowed.iter().filter(|(cell, narrowed)| {
                !narrowed.decided && (enumerates_side || !self.history.cells[**cell].is_side_name())
            });
            // Summed, since the map has no order.
            let open_bounds = still_open
                .map(|(cell, narrowed)| hasher.hash_one((cell, narrowed.bounds)))
                .fold(0, u64::wrapping_add);
            let deferred = enumerates_side.then_some((walk.in_side_stage, &walk.deferred));
            let (position, pages) = within.unzip();
            let may_still_tear = walk.tear.is_none();
            let choices_left = (
                open_bounds,
                deferred,
                (&walk.aliased, walk.links.met),
                may_still_tear,
            );
            let files = walk.digests.all.plus(pages.unwrap_or_default());
            (hasher.hash_one((path, position, choices_left)), files)
        };
        odometer.is_new_place(place).then_some(())
    }
}
