//! Choosing a file's size and pages, and whether one of its writes tears.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::FixedState;
use rand::Rng;
use rand::seq::IndexedRandom;

use super::{FilePosition, Walker};
use crate::model::{Growth, Zeroing};
use crate::search::history::{Cell, CellId, Effect, Inode, Value};
use crate::search::options::Tears;
use crate::search::page::PageView;
use crate::search::paths::PathId;
use crate::search::rules::Bounds;
use crate::search::spread::spread;
use crate::search::strategy::Strategy;
use crate::search::tears::Tear;
use crate::{Digest, PAGE_BYTES};

impl Walker<'_> {
    /// Picks a file's bytes, and returns their digest.
    pub(super) fn content(
        &mut self,
        inode: &Inode,
        path: PathId,
        strategy: &mut Strategy,
    ) -> Option<Digest> {
        let history = self.history;
        let rules = self.cut.model.rules();
        let size_bounds = self.bounds(inode.size);
        let size = self.pick(inode.size, size_bounds, strategy);
        let size_version = history.version(size);
        let untorn_len = size_version.size();
        self.on_target(path, |target, found| {
            let content = found.and_then(|ino| target[ino].content());
            content.is_some_and(|content| content.len() as u64 == untorn_len)
        })?;

        let page_count = untorn_len.div_ceil(PAGE_BYTES);
        let mut len = untorn_len;
        let mut sum = inode.untouched;
        let mut position = FilePosition {
            size_version: size.version,
            ..FilePosition::default()
        };
        for (&index, &cell_id) in inode.pages.range(..page_count) {
            let cell = &history.cells[cell_id];
            let reach = cell.at(size_version.since);
            let ends_append = !size_version.is_metadata() && index + 1 == page_count;
            let alone = self.bounds(cell_id);
            let mut bounds = before_reallocation(cell, alone, reach);
            // A page that a failed sync dropped is missing whatever the size says.
            if ends_append && !cell.is_doubtful(self.cut.stretch.last) {
                bounds.oldest = oldest_under_size(rules.growth, alone.oldest, reach, position);
            }
            let page = self.pick(cell_id, bounds, strategy);
            position.page = cell_id;
            position.any_written |=
                rules.growth == Growth::WithFirstPage && page.version > alone.oldest;

            let mut view = PageView {
                cell: cell_id,
                version: page.version,
                reach,
                ..PageView::default()
            };
            if may_keep_cut_bytes(rules.zeroing, cell, view) {
                view.keeps_cut_bytes = self.exposes(cell_id, strategy);
            }
            let lags_size = page.version < reach;
            if rules.shows_garbage && lags_size {
                let ask = || self.exposes(inode.size, strategy);
                view.garbage = *position.garbage.get_or_insert_with(ask);
            }
            let is_size_unsynced = size.version > size_bounds.oldest;
            if rules.tears_appends && ends_append && is_size_unsynced && !lags_size {
                let tear = self.tear_at(size, size.version - 1, sum, strategy);
                len = tear.and_then(Tear::len).unwrap_or(len);
            }
            if rules.tears_overwrites && cell.was_overwritten && page.version > bounds.oldest {
                // A page that the size has waited for was written out since its sync.
                let has_waited = bounds.oldest > alone.oldest;
                let durable = if has_waited {
                    page.version - 1
                } else {
                    alone.oldest
                };
                let tear = self.tear_at(page, durable, sum, strategy);
                view.stale_sectors = tear.map(Tear::stale_sectors).unwrap_or_default();
            }

            let page_len = (len - index * PAGE_BYTES).min(PAGE_BYTES) as usize;
            let digest = self.page_digests.of(history, view, page_len);
            self.on_target(path, |target, found| {
                let content = found.and_then(|ino| target[ino].content());
                content.is_some_and(|it| Digest::of_page(&it.page(index), index) == digest)
            })?;
            sum = sum.plus(digest);
            // Two tears of trailing zeros differ in nothing but the length.
            let so_far = sum.plus(Digest(len.into()));
            self.proceed(strategy, path, Some((position, so_far)))?;
        }
        Some(sum.plus(Digest::of_len(len)))
    }

    fn exposes(&mut self, cell: CellId, strategy: &mut Strategy) -> bool {
        let exposes = strategy.exposes(cell);
        if exposes {
            self.walk.exposed.push(cell);
        }
        exposes
    }

    /// Asks whether an unsynced effect tears. `pages` is the digest of the file so far.
    ///
    /// A tear is a question like any other, so it is tried in every state that has the write, even one whose
    /// untorn bytes were seen before.
    fn tear_at(
        &mut self,
        effect: Effect,
        durable: usize,
        pages: Digest,
        strategy: &mut Strategy,
    ) -> Option<Tear> {
        if self.walk.in_side_stage || self.walk.tear.is_some() {
            return None;
        }
        self.walk.tearable.push((effect, durable));
        self.walk.tear = match strategy {
            Strategy::Like(choice) => {
                let wanted = choice.tear_at(effect)?;
                Some(wanted).filter(|it| self.tears_of(effect, durable).contains(it))
            }
            Strategy::Every(odometer) => {
                let tears = self.tears_of(effect, durable);
                self.most_tears_met = self.most_tears_met.max(tears.len());
                let offered = match self.tears {
                    Tears::None => 0,
                    Tears::Seeded(count) => count.min(tears.len()),
                    Tears::All => tears.len(),
                };
                if offered == 0 {
                    return None;
                }
                // The first answer is no tear. Each state draws its own few, and the same on every walk.
                let nth = odometer.turn(offered + 1).checked_sub(1)?;
                let state = (effect, self.walk.digests.all, pages);
                let seed = FixedState::with_seed(self.seed).hash_one(state);
                spread(tears.len(), seed).nth(nth).map(|at| tears[at])
            }
            _ => None,
        };
        self.walk.tear
    }

    fn tears_of(&mut self, effect: Effect, durable: usize) -> Arc<[Tear]> {
        let known = self.known_tears.entry((effect, durable));
        let tears = known.or_insert_with(|| self.history.tears_of(effect, durable).into());
        tears.clone()
    }

    /// A random tear of one of the unsynced writes of the state just walked.
    pub fn random_tear(&mut self, rng: &mut impl Rng) -> Option<Tear> {
        let (effect, durable) = *self.walk.tearable.choose(rng)?;
        self.tears_of(effect, durable).choose(rng).copied()
    }
}

/// What is written after a truncate freed the page goes to a new block, which an older size knows nothing of.
fn before_reallocation(cell: &Cell, bounds: Bounds, reach: usize) -> Bounds {
    if !cell.was_cut {
        return bounds;
    }
    let frees = |version: &usize| cell.versions[*version].value == Value::Cut { from: 0 };
    match (reach + 1..=bounds.newest).find(frees) {
        Some(freed) => Bounds::new(bounds.oldest, freed - 1),
        None => bounds,
    }
}

/// The oldest version of the last page of an append, given that the append's size has persisted.
fn oldest_under_size(growth: Growth, synced: usize, reach: usize, position: FilePosition) -> usize {
    match growth {
        Growth::AfterLastPage => synced.max(reach),
        // No earlier page carried the size out, so this one did.
        Growth::WithFirstPage if !position.any_written => synced.max(reach.min(synced + 1)),
        Growth::WithFirstPage | Growth::Independent => synced,
    }
}

/// Whether the file's size is past a truncate inside this page whose zeroing may not have reached the disk.
fn may_keep_cut_bytes(rule: Zeroing, cell: &Cell, view: PageView) -> bool {
    if !cell.was_cut {
        return false;
    }
    let zeroed_up_to = match rule {
        Zeroing::OnRegrowth if view.version < view.reach => cell.last_written(view.version),
        Zeroing::WithPage => view.version,
        Zeroing::OnRegrowth | Zeroing::WithSize => view.reach,
    };
    (zeroed_up_to + 1..=view.reach).any(|version| cell.versions[version].is_cut_inside())
}
