//! Picks one crash state, going down from the root.
//!
//! Only what can be reached is ever asked about, so unnamed files and removed directories cost nothing.
//! Data comes first and side files after, so that a search can stop once it knows the data.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashMapExt};

use super::history::{CellId, Effect, History, Inode, PageView, Value, Version};
use super::paths::{Digests, PathId, Paths, ROOT_PATH};
use super::rules::{Stretch, Window};
use super::state::Choice;
use super::strategy::Strategy;
use super::tears::Tear;
use super::{SideMode, Walked};
use crate::{Digest, Image, Ino, Kind, Model, PAGE_BYTES};

/// A walk returns `None` when it is abandoned, having met a known place or missed its target.
pub(super) struct Walker<'h> {
    pub history: &'h History,
    /// Walks that cannot end in this image are abandoned early.
    pub target: Option<&'h Image>,
    paths: Paths,
    page_digests: HashMap<(PageView, usize), Digest>,
    window: Window,
    run: Run,
}

/// The walk in progress.
#[derive(Default)]
struct Run {
    digests: Digests,
    in_side_stage: bool,
    /// Names left for the side stage, with their inode if that is already chosen.
    deferred: Vec<(PathId, Option<Ino>)>,
    /// Names whose bounds other choices have tightened. A decided name is pinned to its version.
    narrowed: HashMap<CellId, Narrowed>,
    /// Files that may be met again under another name, with their digest and mode.
    aliased: Vec<(Ino, Digest, u32)>,
    chosen: Vec<Effect>,
    /// The crash point by which the ties that this walk ignored had lapsed.
    not_before: usize,
    exposed: Vec<CellId>,
    tearable: Vec<Effect>,
    tear: Option<Tear>,
    torn: bool,
}

#[derive(Clone, Copy)]
struct Narrowed {
    bounds: (usize, usize),
    decided: bool,
}

impl<'h> Walker<'h> {
    pub fn new(history: &'h History) -> Self {
        let window = history.window(
            Model::Kill,
            Stretch {
                phase: 0,
                first: 0,
                last: 0,
            },
            0,
        );
        Self {
            history,
            target: None,
            paths: Paths::new(),
            page_digests: HashMap::new(),
            window,
            run: Run::default(),
        }
    }

    /// Both stages with one strategy.
    pub fn walk(&mut self, window: Window, strategy: &mut Strategy) -> Option<Digests> {
        self.walk_data(window, strategy)?;
        self.walk_side(strategy)
    }

    /// The first stage, which settles the data digest.
    pub fn walk_data(&mut self, window: Window, strategy: &mut Strategy) -> Option<Digest> {
        self.window = window;
        let run = &mut self.run;
        (run.digests, run.in_side_stage, run.torn, run.not_before) = Default::default();
        run.deferred.clear();
        run.narrowed.clear();
        run.aliased.clear();
        run.chosen.clear();
        run.exposed.clear();
        run.tearable.clear();
        run.tear = if let Strategy::Like(choice) = strategy {
            choice.tear
        } else {
            None
        };
        if let Strategy::Single { op, cell: only, .. } = *strategy {
            // Pinned now, since a name met earlier in the walk could otherwise force it the other way.
            for effect in &self.history.effects[op] {
                let is_name = matches!(self.history.version(*effect).value, Value::Name(_));
                if is_name && only.is_none_or(|only| only == effect.cell) {
                    let version =
                        strategy.pick(self.history, effect.cell, self.name_bounds(effect.cell));
                    self.narrow(effect.cell, (version, version));
                }
            }
        }
        self.directory(Ino::ROOT, ROOT_PATH, strategy)?;
        Some(self.run.digests.data)
    }

    pub fn walk_side(&mut self, strategy: &mut Strategy) -> Option<Digests> {
        self.run.in_side_stage = true;
        while let Some((path, ino)) = self.run.deferred.pop() {
            match ino {
                Some(ino) => self.inode(ino, path, strategy)?,
                None => self.name(path, strategy)?,
            }
        }
        Some(self.run.digests)
    }

    /// The state just walked, placed at the first crash point that can leave it.
    pub fn outcome(&self) -> Walked {
        let (history, run) = (self.history, &self.run);
        let newest = run
            .chosen
            .iter()
            .map(|effect| history.version(*effect).since)
            .max()
            .unwrap_or(0);
        let point = newest.max(run.not_before).max(self.window.stretch.first);
        let mut behind = run.chosen.clone();
        behind.retain(|effect| effect.version < history.cells[effect.cell].at(point));
        behind.sort_unstable();
        let choice = Choice {
            point,
            behind,
            exposed: run.exposed.clone(),
            tear: run.tear.filter(|_| run.torn),
        };
        Walked {
            choice,
            digests: run.digests,
            model: self.window.model,
            phase: self.window.stretch.phase,
        }
    }

    /// The unsynced writes that are newest in the data files of the state just walked.
    pub fn tearable(&self) -> &[Effect] {
        &self.run.tearable
    }

    fn bounds(&self, cell: CellId) -> (usize, usize) {
        self.window.bounds(self.history, &self.history.cells[cell])
    }

    fn name_bounds(&self, cell: CellId) -> (usize, usize) {
        self.run
            .narrowed
            .get(&cell)
            .map_or_else(|| self.bounds(cell), |narrowed| narrowed.bounds)
    }

    /// Tightens a name's bounds, and those of the names that renames tie to it. Ties never point forward in
    /// time, so every version left within the bounds can still be chosen.
    fn narrow(&mut self, cell: CellId, bounds: (usize, usize)) {
        let mut next = Some((cell, bounds));
        let mut pending = Vec::new();
        while let Some((cell, (at_least, at_most))) = next {
            let (oldest, newest) = self.name_bounds(cell);
            let bounds = (oldest.max(at_least), newest.min(at_most));
            if bounds != (oldest, newest) {
                let versions = &self.history.cells[cell].versions;
                let (history, run) = (self.history, &mut self.run);
                let mut holds = |cause: &Version| {
                    let lapsed = cause.implies_until <= self.window.stretch.last;
                    run.not_before =
                        run.not_before
                            .max(if lapsed { cause.implies_until } else { 0 });
                    !lapsed
                };
                for version in &versions[oldest + 1..bounds.0 + 1] {
                    let kept = version.implies.filter(|_| holds(version));
                    pending.extend(kept.map(|other| (other.cell, (other.version, usize::MAX))));
                }
                for version in &versions[bounds.1 + 1..newest + 1] {
                    let lost = version
                        .implied_by
                        .filter(|cause| holds(history.version(*cause)));
                    pending.extend(lost.map(|other| (other.cell, (0, other.version - 1))));
                }
                self.run.narrowed.insert(
                    cell,
                    Narrowed {
                        bounds,
                        decided: false,
                    },
                );
            }
            next = pending.pop();
        }
    }

    fn pick(&mut self, cell: CellId, bounds: (usize, usize), strategy: &mut Strategy) -> Effect {
        let effect = Effect {
            cell,
            version: strategy.pick(self.history, cell, bounds),
        };
        if self.history.cells[cell].versions.len() > 1 {
            self.run.chosen.push(effect);
        }
        effect
    }

    fn directory(&mut self, dir: Ino, at: PathId, strategy: &mut Strategy) -> Option<()> {
        let history = self.history;
        self.run.digests.add(self.paths.untouched(history, dir, at));
        for &cell in &history.inodes[&dir].names {
            let path = self.paths.child(history, at, cell);
            if history.cells[cell].is_side_name() && !self.run.in_side_stage {
                self.run.deferred.push((path, None));
            } else {
                self.name(path, strategy)?;
            }
        }
        Some(())
    }

    fn name(&mut self, path: PathId, strategy: &mut Strategy) -> Option<()> {
        let cell = self.paths.known[path].cell;
        let bounds = self.name_bounds(cell);
        let effect = self.pick(cell, bounds, strategy);
        if bounds.0 < bounds.1 {
            self.narrow(cell, (effect.version, effect.version));
        }
        if let Some(narrowed) = self.run.narrowed.get_mut(&cell) {
            narrowed.decided = true;
        }
        let ino = self.history.version(effect).ino();
        self.on_target(path, |target, found| {
            found.map(|ino| target[ino].kind())
                == ino.map(|ino| self.history.inodes[&ino].first.kind())
        })?;
        match ino {
            Some(ino) => self.inode(ino, path, strategy),
            None => self.proceed(strategy, (path, None), Digest(0)),
        }
    }

    fn inode(&mut self, ino: Ino, path: PathId, strategy: &mut Strategy) -> Option<()> {
        let inode = &self.history.inodes[&ino];
        let kind = inode.first.kind();
        if self.paths.known[path].side && kind == Kind::File && !self.run.in_side_stage {
            self.run.deferred.push((path, Some(ino)));
            return Some(());
        }
        let (body, mode) = match self.run.aliased.iter().find(|known| known.0 == ino) {
            Some(known) => (known.1, known.2),
            None => {
                let mut coarse = (self.run.in_side_stage && kind == Kind::File)
                    .then(|| strategy.coarse())
                    .flatten();
                let (body, mode) = match &mut coarse {
                    Some(coarse) => self.body_and_mode(inode, path, coarse),
                    None => self.body_and_mode(inode, path, strategy),
                }?;
                self.run
                    .aliased
                    .extend(inode.aliased.then_some((ino, body, mode)));
                (body, mode)
            }
        };
        self.on_target(path, |target, found| {
            found.is_some_and(|ino| (target[ino].body_digest(), target[ino].mode) == (body, mode))
        })?;
        self.run
            .digests
            .add(self.paths.known[path].holding(body, mode));
        if kind == Kind::Dir {
            self.directory(ino, path, strategy)?;
        }
        self.proceed(strategy, (path, None), Digest(0))
    }

    fn body_and_mode(
        &mut self,
        inode: &Inode,
        path: PathId,
        strategy: &mut Strategy,
    ) -> Option<(Digest, u32)> {
        let body = match inode.first.kind() {
            Kind::File => self.content(inode, path, strategy)?,
            Kind::Dir | Kind::Symlink => inode.untouched,
        };
        let mode = self.pick(inode.mode, self.bounds(inode.mode), strategy);
        Some((body, self.history.version(mode).mode()))
    }

    fn content(&mut self, inode: &Inode, path: PathId, strategy: &mut Strategy) -> Option<Digest> {
        let history = self.history;
        let model = self.window.model;
        let size_bounds = self.bounds(inode.size);
        let size = self.pick(inode.size, size_bounds, strategy);
        let (whole_len, size_since) = (history.version(size).size(), history.version(size).since);
        let grown = !history.version(size).is_metadata();
        self.on_target(path, |target, found| {
            found
                .and_then(|ino| target[ino].content())
                .is_some_and(|content| content.len() as u64 == whole_len)
        })?;
        let mut len = whole_len;
        let mut sum = inode.untouched;
        let mut garbage = None;
        let mut any_written = false;
        for (&index, &cell_id) in inode.pages.range(..whole_len.div_ceil(PAGE_BYTES)) {
            let cell = &history.cells[cell_id];
            let reach = cell.at(size_since);
            let at_grown_end = grown && index == (whole_len - 1) / PAGE_BYTES;
            let (floor, mut newest) = self.bounds(cell_id);
            // What is written after a truncate freed the page goes to a new block, which the old size knows nothing of.
            if let Some(freed) =
                (reach + 1..=newest).find(|at| cell.versions[*at].value == Value::Cut { from: 0 })
            {
                newest = freed - 1;
            }
            let oldest = match model {
                _ if !at_grown_end || cell.is_doubtful(self.window.stretch.last) => floor,
                // The size follows the page at the new end.
                Model::Xfs => floor.max(reach),
                // The whole size goes out with whichever page is written first.
                Model::Btrfs if !any_written => floor.max(reach.min(floor + 1)),
                _ => floor,
            };
            let page = self.pick(cell_id, (oldest, newest), strategy);
            any_written |= model == Model::Btrfs && page.version > floor;

            let mut view = PageView {
                cell: cell_id,
                version: page.version,
                reach,
                garbage: false,
                stale: false,
                sectors_lost: 0,
            };
            let zeroed_up_to = match model {
                Model::Btrfs | Model::Posix if page.version < reach => {
                    cell.last_written(page.version)
                }
                Model::Xfs => page.version,
                _ => reach,
            };
            if (zeroed_up_to + 1..=reach).any(|at| cell.versions[at].is_cut_inside()) {
                view.stale = self.exposes(cell_id, strategy);
            }
            if model.tears() {
                if page.version < reach {
                    view.garbage =
                        *garbage.get_or_insert_with(|| self.exposes(inode.size, strategy));
                }
                if at_grown_end && size.version > size_bounds.0 && page.version >= reach {
                    len = self.tear_at(size).and_then(Tear::len).unwrap_or(len);
                }
                if page.version > floor {
                    view.sectors_lost = self.tear_at(page).map_or(0, Tear::sectors_lost);
                }
            }
            let digest = self.page_digest(
                view,
                index,
                (len - index * PAGE_BYTES).min(PAGE_BYTES) as usize,
            );
            self.on_target(path, |target, found| {
                let content = found.and_then(|ino| target[ino].content());
                content
                    .is_some_and(|content| Digest::of_page(&content.page(index), index) == digest)
            })?;
            sum = sum.plus(digest);
            self.proceed(
                strategy,
                (path, Some((page.cell, size.version, garbage, any_written))),
                sum,
            )?;
        }
        Some(sum.plus(Digest::of_len(len)))
    }

    fn exposes(&mut self, cell: CellId, strategy: &mut Strategy) -> bool {
        let exposes = strategy.exposes(cell);
        self.run.exposed.extend(exposes.then_some(cell));
        exposes
    }

    /// Notes that an effect can tear, and returns the tear that this walk wants there.
    fn tear_at(&mut self, effect: Effect) -> Option<Tear> {
        if self.run.in_side_stage {
            return None;
        }
        self.run.tearable.push(effect);
        let tear = self.run.tear.filter(|tear| tear.effect == effect);
        self.run.torn |= tear.is_some();
        tear
    }

    fn page_digest(&mut self, view: PageView, index: u64, len: usize) -> Digest {
        *self.page_digests.entry((view, len)).or_insert_with(|| {
            let mut page = [0; PAGE_BYTES as usize];
            self.history.render_page(view, &mut page[..len]);
            Digest::of_page(&page[..len], index)
        })
    }

    fn on_target(
        &self,
        path: PathId,
        matches: impl FnOnce(&Image, Option<Ino>) -> bool,
    ) -> Option<()> {
        self.target
            .is_none_or(|target| matches(target, target.lookup(&self.paths.known[path].path).ok()))
            .then_some(())
    }

    /// Abandons an enumerating walk if another has been here with the same files and the same choices left.
    fn proceed(
        &self,
        strategy: &mut Strategy,
        position: (PathId, Option<PagePosition>),
        file: Digest,
    ) -> Option<()> {
        let Strategy::Every(odometer) = strategy else {
            return Some(());
        };
        let place = || {
            let (run, hasher) = (&self.run, FixedState::default());
            let with_side = self
                .history
                .side_files
                .as_ref()
                .is_some_and(|it| it.mode == SideMode::EveryVariant);
            let open = (run.narrowed.iter())
                .filter(|(cell, it)| {
                    !it.decided && (with_side || !self.history.cells[**cell].is_side_name())
                })
                .fold(0u64, |sum, (cell, it)| {
                    sum.wrapping_add(hasher.hash_one((cell, it.bounds)))
                });
            let deferred = with_side.then_some((run.in_side_stage, &run.deferred));
            (
                hasher.hash_one((position, open, deferred, &run.aliased)),
                run.digests.all.plus(file),
            )
        };
        odometer.is_new_place(place).then_some(())
    }
}

/// Within a file: the page just chosen, the version of the size, the answer on garbage so far, and
/// whether an unsynced page was kept.
type PagePosition = (CellId, usize, Option<bool>, bool);
