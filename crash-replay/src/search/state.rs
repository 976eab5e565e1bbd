//! One crash state, and the files that it stands for.
//!
//! Building them costs as much as the trace touched. Whatever a write or the start supplies whole is shared.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, LazyLock};

use super::choice::Walked;
use super::cut::Stretch;
use super::history::{CellId, History, Inode, Place};
use super::page::{GARBAGE, PageView};
use super::required::Part;
use super::tears::Tear;
use crate::site::{Patterns, Site, site_of};
use crate::{Body, Content, Digest, Image, Ino, Mark, Model, ModelSet, PAGE_BYTES, Trace};

/// A state that a crash can leave. It is small and shares its trace, so it is cheap to keep and to send.
#[derive(Clone)]
pub struct State {
    pub(super) history: Arc<History>,
    pub(super) walked: Walked,
    pub(super) models: ModelSet,
    /// The crash points of its phase that were searched.
    pub(super) points: RangeInclusive<usize>,
    pub(crate) part: Part,
}

impl State {
    /// `stretches` are those of the search that found it.
    pub(super) fn new(
        history: Arc<History>,
        walked: Walked,
        models: ModelSet,
        stretches: &[Stretch],
    ) -> Self {
        let first = stretches.partition_point(|stretch| stretch.phase < walked.phase);
        let end = stretches.partition_point(|stretch| stretch.phase <= walked.phase);
        Self {
            history,
            walked,
            models,
            points: stretches[first].first..=stretches[end - 1].last,
            part: Part::Sample,
        }
    }

    /// The trace that it came from.
    pub fn trace(&self) -> &Trace {
        &self.history.trace
    }

    /// The number of operations that had been made, counting a write that was under way.
    pub fn point(&self) -> usize {
        self.walked.choice.point
    }

    /// The index in [`Trace::ops`] of the last mark before the crash.
    pub fn phase(&self) -> Option<usize> {
        self.walked.phase.checked_sub(1)
    }

    /// The last mark before the crash.
    pub fn mark(&self) -> Option<&Mark> {
        self.trace().marks(self.walked.phase).next_back()
    }

    /// Every requested model that can leave it in this phase. In a sample, one may be missing.
    pub fn models(&self) -> ModelSet {
        self.models
    }

    /// Equal to the [`Image::digest`] of its image.
    pub fn digest(&self) -> Digest {
        self.walked.digests.all
    }

    /// As [`digest`](Self::digest), leaving out the side files.
    pub fn data_digest(&self) -> Digest {
        self.walked.digests.data
    }

    /// Whether it is only a variant of another state, with one write cut inside a page.
    pub fn is_tear(&self) -> bool {
        self.walked.is_tear()
    }

    /// Whether a kill can leave it, so that it is the run itself, stopped at some moment.
    pub(crate) fn is_prefix(&self) -> bool {
        self.walked.model == Model::Kill || self.models.contains(Model::Kill)
    }

    /// Whether it is what the program saw at the crash point, with no write under way.
    pub(crate) fn loses_nothing(&self) -> bool {
        self.walked.choice.behind.is_empty() && !self.is_tear()
    }

    /// The sites of the operations that it loses, and of the last change before its crash.
    pub(crate) fn sites_involved(&self) -> impl Iterator<Item = Site> {
        let ops = &self.trace().ops[..self.point()];
        let last_change = ops.iter().rposition(|op| op.kind.is_change());
        let involved = self.lost_ops().into_iter().chain(last_change);
        involved.map(|op| self.history.sites()[op])
    }

    /// Equal for states that a recovery probably treats alike: the same kinds of file, damaged in the same way.
    pub(crate) fn outline(&self, patterns: &Patterns) -> Site {
        let history = &*self.history;
        let names = self
            .present()
            .into_iter()
            .flat_map(|dir| &history.inodes[&dir].names);
        let occupied = names.filter(|name| self.occupant(**name).is_some());
        let names = occupied.map(|name| patterns.of_name(&history.cells[*name].entry().name));
        let sites: BTreeSet<Site> = names.chain(self.sites_involved()).collect();
        site_of((sites, self.is_tear(), self.fates().is_empty()))
    }

    /// Builds its files, with the modification times of the crash point unless the state has its own.
    /// The cost follows what the trace touched.
    pub fn image(&self) -> Image {
        let history = &*self.history;
        let choice = &self.walked.choice;
        let mut image = history.trace.start.clone();
        let present = self.present();
        for ino in &present {
            let inode = &history.inodes[ino];
            if image.node(*ino).is_none() {
                let body = inode.first.body.clone();
                image.put(*ino, inode.first.detached(body));
            }
            let node = image.node_mut(*ino).expect("just put");
            let (header, _) = history.header(choice.effect(history, inode.header));
            node.mode = header.mode;
            node.attributes = header.attributes.clone();
            node.mtime = header.date.unwrap_or(inode.mtime_at(choice.point));
            if let Body::File(content) = &mut node.body {
                self.rewrite(inode, content);
            }
        }
        // A directory that is gone must let go of what was moved out of it.
        for cell in &history.cells {
            let was_occupied =
                matches!(cell.place, Place::Name { .. }) && cell.versions[0].ino().is_some();
            if was_occupied && !present.contains(&cell.owner) {
                image.bind(cell.entry(), None);
            }
        }
        for cell in present.iter().flat_map(|dir| &history.inodes[dir].names) {
            image.bind(history.cells[*cell].entry(), self.occupant(*cell));
        }
        image
    }

    fn occupant(&self, name: CellId) -> Option<Ino> {
        let effect = self.walked.choice.effect(&self.history, name);
        self.history.version(effect).ino()
    }

    /// The touched inodes that can be reached from the root.
    pub(super) fn present(&self) -> BTreeSet<Ino> {
        let mut present = BTreeSet::new();
        let mut pending = vec![Ino::ROOT];
        while let Some(ino) = pending.pop() {
            if present.insert(ino) {
                let names = self.history.inodes[&ino].names.iter();
                pending.extend(names.filter_map(|name| self.occupant(*name)));
            }
        }
        present
    }

    /// The length of a file here.
    pub(super) fn len(&self, inode: &Inode) -> u64 {
        let size = self.walked.choice.effect(&self.history, inode.size);
        let torn_len = self.walked.choice.tear_at(size).and_then(Tear::len);
        torn_len.unwrap_or(self.history.version(size).size())
    }

    /// Turns a file's first content into its content here.
    fn rewrite(&self, inode: &Inode, content: &mut Content) {
        let history = &*self.history;
        let choice = &self.walked.choice;
        let size_since = history.version(choice.effect(history, inode.size)).since;
        let len = self.len(inode);
        content.set_len(len);

        let mut run: Option<Run> = None;
        for (&index, &cell) in inode.pages.range(..len.div_ceil(PAGE_BYTES)) {
            let page = choice.effect(history, cell);
            let view = PageView {
                cell,
                version: page.version,
                reach: history.cells[cell].at(size_since),
                garbage: choice.exposed.contains(&inode.size),
                keeps_cut_bytes: choice.exposed.contains(&cell),
                stale_sectors: choice
                    .tear_at(page)
                    .map(Tear::stale_sectors)
                    .unwrap_or_default(),
            };
            if view.version.max(view.reach) == 0 {
                continue;
            }
            let offset = index * PAGE_BYTES;
            let page_len = (len - offset).min(PAGE_BYTES);
            let Some((source, start)) = history.sole_write(view, page_len as usize) else {
                let mut bytes = [0; PAGE_BYTES as usize];
                let bytes = &mut bytes[..page_len as usize];
                history.render_page(view, bytes);
                set_page(content, index, bytes);
                continue;
            };
            let next = Run {
                offset,
                source,
                range: start..start + page_len,
            };
            match &mut run {
                Some(run) if run.is_followed_by(&next) => run.range.end = next.range.end,
                _ => run
                    .replace(next)
                    .into_iter()
                    .for_each(|it| it.write_to(content)),
            }
        }
        run.into_iter().for_each(|run| run.write_to(content));
    }
}

/// Neighbouring pages that come from one write.
struct Run<'h> {
    offset: u64,
    source: &'h Content,
    range: Range<u64>,
}

impl Run<'_> {
    fn is_followed_by(&self, next: &Self) -> bool {
        std::ptr::eq(self.source, next.source) && self.range.end == next.range.start
    }

    fn write_to(self, content: &mut Content) {
        content.write(self.offset, self.source, self.range);
    }
}

/// The lost pages of a large write are all zeros or all garbage, and neither takes memory of its own.
fn set_page(content: &mut Content, index: u64, bytes: &[u8]) {
    static GARBAGE_PAGE: LazyLock<Content> =
        LazyLock::new(|| vec![GARBAGE; PAGE_BYTES as usize].into());
    if *bytes == **GARBAGE_PAGE {
        content.write(index * PAGE_BYTES, &GARBAGE_PAGE, 0..PAGE_BYTES);
    } else if *bytes != *content.page(index) {
        content.write_bytes(index * PAGE_BYTES, bytes);
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let image = self.image();
        let point = self.point();
        let fates = self.fates();
        write!(
            f,
            "{image:?} at point {point} under {}, fates {fates:?}",
            self.models
        )
    }
}
