//! Where a crash falls, and how far the journal had got by then.
//!
//! The end of the journal is the one choice that ties cells together. Once it is made, each cell has bounds of
//! its own.

use std::ops::RangeInclusive;

use super::history::History;
use crate::model::Journal;
use crate::{Model, OpKind};

/// Crash points with no sync or mark between them. A power loss at the last can leave whatever one at any
/// of the others can, so only the last is searched.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Stretch {
    /// The first crash point of its phase.
    pub phase: usize,
    pub first: usize,
    pub last: usize,
}

impl Stretch {
    /// A single crash point of the phase that starts at `phase`.
    pub fn at(phase: usize, point: usize) -> Self {
        Self {
            phase,
            first: point,
            last: point,
        }
    }
}

/// A crash under one model, with the end of the journal decided.
#[derive(Clone, Copy, Debug)]
pub(super) struct JournalCut {
    pub model: Model,
    pub stretch: Stretch,
    /// The number of operations that the journal covers.
    pub prefix: usize,
    /// The last of them is a write that stopped before this page.
    pub stop: Option<u64>,
}

impl History {
    /// The stretches that cover these crash points, in order.
    pub fn stretches(&self, points: RangeInclusive<usize>) -> Vec<Stretch> {
        let end = self.trace.ops.len();
        let first = end.min(*points.start());
        let last = end.min(*points.end());
        if first > last {
            return Vec::new();
        }
        let mut stretches = Vec::new();
        let mut open = Stretch::at(self.phase_start(first), first);
        for point in first + 1..=last {
            let phase = match self.trace.ops[point - 1].kind {
                OpKind::Mark(_) => point,
                OpKind::Sync { .. } | OpKind::SyncAll | OpKind::SyncFailed { .. } => open.phase,
                _ => {
                    open.last = point;
                    continue;
                }
            };
            stretches.push(open);
            open = Stretch::at(phase, point);
        }
        stretches.push(open);
        stretches
    }

    /// The first crash point of the phase that `point` lies in.
    pub fn phase_start(&self, point: usize) -> usize {
        let mut earlier = self.trace.ops[..point].iter();
        let mark = earlier.rposition(|op| matches!(op.kind, OpKind::Mark(_)));
        mark.map_or(0, |index| index + 1)
    }

    /// The cut whose journal is as near to `prefix` as the syncs allow.
    pub fn cut(&self, model: Model, stretch: Stretch, prefix: usize) -> JournalCut {
        let committed = self.committed[stretch.last];
        let journal = model.rules().journal;
        let shortest = match journal {
            Journal::PageCache | Journal::None => stretch.last,
            Journal::DataAndMetadata => committed.with_data,
            Journal::Metadata => committed.metadata,
            Journal::CopyOnWrite => committed.by_sync_all,
        };
        let mut prefix = prefix.clamp(shortest, stretch.last);
        if journal == Journal::CopyOnWrite {
            // As in `cuts`, the journal ends only before metadata. Ending it at a write would let a logged
            // size pass that write's pages.
            let next_metadata = (prefix..stretch.last).find(|op| self.changes_metadata(*op));
            prefix = next_metadata.unwrap_or(stretch.last);
        }
        JournalCut {
            model,
            stretch,
            prefix,
            stop: None,
        }
    }

    pub fn changes_metadata(&self, op: usize) -> bool {
        let mut effects = self.effects[op].iter();
        effects.any(|effect| self.version(*effect).is_metadata())
    }

    /// Every cut of a stretch, the longest journal first. With `data_only`, those are left out that differ from
    /// a longer one only in side files.
    pub fn cuts(&self, model: Model, stretch: Stretch, data_only: bool) -> Vec<JournalCut> {
        let longest = self.cut(model, stretch, stretch.last);
        let shortest = self.cut(model, stretch, 0);
        let ending_at = |prefix| JournalCut { prefix, ..longest };
        let mut cuts = vec![longest];
        for op in (shortest.prefix..stretch.last).rev() {
            if model.is_sequential() {
                cuts.extend(self.stopped_writes(ending_at(op + 1)));
            }
            let can_end_journal = self.effects[op].iter().any(|effect| {
                let is_journalled = model.is_sequential() || self.version(*effect).is_metadata();
                is_journalled && !(data_only && self.cells[effect.cell].is_side_name())
            });
            if can_end_journal {
                cuts.push(ending_at(op));
            }
        }
        cuts
    }

    /// The ways in which the last operation of a journal can have stopped partway.
    pub fn stopped_writes(&self, whole: JournalCut) -> impl Iterator<Item = JournalCut> + use<> {
        let stops = self.stops[whole.prefix - 1].clone();
        stops.map(move |stop| JournalCut {
            stop: Some(stop),
            ..whole
        })
    }

    /// What a killed program leaves at `point`, which lies in `stretch`.
    pub fn kill_at(&self, stretch: Stretch, point: usize) -> JournalCut {
        self.cut(Model::Kill, Stretch::at(stretch.phase, point), point)
    }
}
