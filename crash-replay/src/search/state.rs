//! One crash state: its files, and the account of how it came about.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use foldhash::{HashSet, HashSetExt};
use serde::{Deserialize, Serialize};

use super::Walked;
use super::history::{CellId, Effect, History, Inode, PageView, Place, Stamp};
use super::tears::Tear;
use crate::{
    Body, Content, Digest, Image, Ino, Mark, Model, ModelSet, Node, OpKind, PAGE_BYTES, Trace,
};

/// A version for every cell, told as the difference from what a running program saw at the crash point.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Choice {
    pub point: usize,
    /// The cells that are at an older version, sorted.
    pub behind: Vec<Effect>,
    /// Where lost writes do not read as zeros: the size of a file that shows garbage, or a page that shows cut bytes.
    pub exposed: Vec<CellId>,
    pub tear: Option<Tear>,
}

impl Choice {
    pub fn version(&self, history: &History, cell: CellId) -> usize {
        match self
            .behind
            .binary_search_by_key(&cell, |effect| effect.cell)
        {
            Ok(position) => self.behind[position].version,
            Err(_) => history.cells[cell].at(self.point),
        }
    }

    fn effect(&self, history: &History, cell: CellId) -> Effect {
        Effect {
            cell,
            version: self.version(history, cell),
        }
    }

    fn tear_at(&self, effect: Effect) -> Option<Tear> {
        self.tear.filter(|tear| tear.effect == effect)
    }
}

/// What became of an operation that was not yet durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    /// It reached the disk.
    Kept,
    /// None of it did.
    Lost,
    /// Some did: part of a write, its size without its bytes, or the new name of a rename beside the old.
    Partly,
    /// It makes no difference, since the file or directory that it changed is not in this state.
    Moot,
}

/// A state that a crash can leave. It is small and shares its trace, so it is cheap to keep and to send.
#[derive(Clone)]
pub struct State {
    pub(super) history: Arc<History>,
    pub(super) walked: Walked,
    pub(super) models: ModelSet,
    /// The crash points of its phase that were searched.
    pub(super) points: (usize, usize),
}

impl State {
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

    /// Every requested model that can leave it in this phase.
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
        self.walked.choice.tear.is_some()
    }

    /// Builds its files, with the modification times of the crash point. The cost follows what the trace touched.
    pub fn image(&self) -> Image {
        let (history, choice) = (&*self.history, &self.walked.choice);
        let mut image = history.trace.start.clone();
        let occupant = |cell| history.version(choice.effect(history, cell)).ino();
        let present = self.present();
        for ino in &present {
            let inode = &history.inodes[ino];
            if image.node(*ino).is_none() {
                image.put(
                    *ino,
                    Node::new(inode.first.body.clone(), 0, Default::default()),
                );
            }
            let node = image.node_mut(*ino).expect("just put");
            node.mode = history.version(choice.effect(history, inode.mode)).mode();
            node.mtime = inode.times[inode
                .times
                .partition_point(|(since, _)| *since <= choice.point)
                - 1]
            .1;
            if let Body::File(content) = &mut node.body {
                self.rewrite(inode, content);
            }
        }
        // A directory that is gone must let go of what was moved out of it.
        for cell in history
            .cells
            .iter()
            .filter(|cell| matches!(cell.place, Place::Name { .. }))
        {
            if cell.versions[0].ino().is_some() && !present.contains(&cell.owner) {
                image.bind(cell.entry(), None);
            }
        }
        for cell in present.iter().flat_map(|dir| &history.inodes[dir].names) {
            image.bind(history.cells[*cell].entry(), occupant(*cell));
        }
        image
    }

    /// The touched inodes that can be reached from the root.
    fn present(&self) -> BTreeSet<Ino> {
        let history = &*self.history;
        let mut present = BTreeSet::new();
        let mut pending = vec![Ino::ROOT];
        while let Some(ino) = pending.pop() {
            if present.insert(ino) {
                let names = history.inodes[&ino].names.iter();
                pending.extend(names.filter_map(|cell| {
                    history
                        .version(self.walked.choice.effect(history, *cell))
                        .ino()
                }));
            }
        }
        present
    }

    fn len(&self, inode: &Inode) -> u64 {
        let size = self.walked.choice.effect(&self.history, inode.size);
        self.walked
            .choice
            .tear_at(size)
            .and_then(Tear::len)
            .unwrap_or(self.history.version(size).size())
    }

    /// Turns a file's first content into its content here.
    fn rewrite(&self, inode: &Inode, content: &mut Content) {
        let (history, choice) = (&*self.history, &self.walked.choice);
        let size_since = history.version(choice.effect(history, inode.size)).since;
        let len = self.len(inode);
        if len != content.len() as u64 {
            content.set_len(len);
        }
        for (&index, &cell) in inode.pages.range(..len.div_ceil(PAGE_BYTES)) {
            let page = choice.effect(history, cell);
            let view = PageView {
                cell,
                version: page.version,
                reach: history.cells[cell].at(size_since),
                garbage: choice.exposed.contains(&inode.size),
                stale: choice.exposed.contains(&cell),
                sectors_lost: choice.tear_at(page).map_or(0, Tear::sectors_lost),
            };
            if view.version.max(view.reach) > 0 {
                let mut page = vec![0; (len - index * PAGE_BYTES).min(PAGE_BYTES) as usize];
                history.render_page(view, &mut page);
                content.write_bytes(index * PAGE_BYTES, &page);
            }
        }
    }

    /// What became of each operation before the crash that no sync had covered, by its index in the trace.
    pub fn fates(&self) -> Vec<(usize, Fate)> {
        let history = &*self.history;
        let present = self.present();
        let is_synced = |effect: &Effect| {
            history.version(*effect).stamped_at[Stamp::Synced as usize] <= self.point()
        };
        let unsynced = history.effects[..self.point()]
            .iter()
            .enumerate()
            .filter(|(_, all)| !all.iter().all(is_synced));
        let fates = unsynced.map(|(op, effects)| {
            let visible = effects
                .iter()
                .filter(|effect| present.contains(&history.cells[effect.cell].owner));
            let fates = visible.filter_map(|effect| self.fate(op, *effect));
            (
                op,
                fates
                    .reduce(|a, b| if a == b { a } else { Fate::Partly })
                    .unwrap_or(Fate::Moot),
            )
        });
        fates.collect()
    }

    fn fate(&self, op: usize, effect: Effect) -> Option<Fate> {
        let (history, choice) = (&*self.history, &self.walked.choice);
        let cell = &history.cells[effect.cell];
        let kept = choice.version(history, effect.cell) >= effect.version;
        let inode = &history.inodes[&cell.owner];
        let kept = match (&cell.place, &history.trace.ops[op].kind) {
            (Place::Page(index), OpKind::Write { offset, .. })
                if (index * PAGE_BYTES).max(*offset) >= self.len(inode) =>
            {
                // Past the end: either the file never grew that far, or a later truncate removed it.
                history.version(choice.effect(history, inode.size)).since > op + 1
            }
            // A truncate shows in the size; its pages matter only when they got ahead of that.
            (Place::Page(_), OpKind::Truncate { .. })
                if choice.version(history, inode.size) >= history.cells[inode.size].at(op + 1) =>
            {
                return None;
            }
            _ => kept,
        };
        Some(match (kept, choice.tear_at(effect)) {
            (_, Some(_)) => Fate::Partly,
            (true, None) => Fate::Kept,
            (false, None) => Fate::Lost,
        })
    }

    /// Whether ext4 leaves this state only in a narrow window. Its `auto_da_alloc` starts writing a file out when
    /// it is renamed over another, or closed after a truncate to nothing, and that applies to every write lost here.
    pub fn is_narrow_on_ext4(&self) -> bool {
        let history = &*self.history;
        let ops = &history.trace.ops[..self.point()];
        let exited = self
            .trace()
            .marks(self.point())
            .any(|mark| matches!(mark, Mark::Exit(_)));
        let is_flushed = |write: usize, ino: Ino| {
            let inode = &history.inodes[&ino];
            let replaces = |effect: &Effect| {
                let (versions, since) = (
                    &history.cells[effect.cell].versions,
                    history.version(*effect).since,
                );
                (write + 1..=ops.len()).contains(&since)
                    && matches!(ops[since - 1].kind, OpKind::Rename { .. })
                    && versions[effect.version].ino() == Some(ino)
                    && versions[effect.version - 1].ino().is_some()
            };
            let emptied = ops[..write]
                .iter()
                .any(|op| op.kind == OpKind::Truncate { ino, len: 0 });
            !inode.preallocated && (inode.naming.iter().any(replaces) || emptied && exited)
        };
        let mut verdicts = HashSet::new();
        for (index, fate) in self.fates() {
            if let (OpKind::Write { ino, .. }, Fate::Lost | Fate::Partly) = (&ops[index].kind, fate)
            {
                verdicts.insert(is_flushed(index, *ino));
            }
        }
        self.models.contains(Model::Ext4)
            && !self.models.contains(Model::Kill)
            && verdicts == HashSet::from_iter([true])
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} at point {} under {}, fates {:?}",
            self.image(),
            self.point(),
            self.models,
            self.fates()
        )
    }
}
