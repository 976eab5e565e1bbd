//! The six models, as bounds on the version of each cell.

use std::ops::RangeInclusive;

use super::history::{Cell, History, Place, Stamp, Value};
use crate::{Model, OpKind, PAGE_BYTES};

/// Crash points with no sync or mark between them. A power loss at the last can leave whatever one at any
/// of the others can, so only the last is searched.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stretch {
    /// The first crash point of its phase.
    pub phase: usize,
    pub first: usize,
    pub last: usize,
}

impl Stretch {
    pub fn narrowed_to(self, point: usize) -> Self {
        Self {
            first: point,
            last: point,
            ..self
        }
    }
}

/// A crash, with the one choice that ties cells together already made: how far the journal got.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    pub model: Model,
    pub stretch: Stretch,
    /// The number of operations that the journal covers.
    pub prefix: usize,
    /// The last of them is a write that stopped before this page.
    pub stop: Option<u64>,
}

impl Model {
    /// Whether data and metadata persist together, in the order of the calls.
    pub(super) fn is_sequential(self) -> bool {
        matches!(self, Self::Kill | Self::Ext4Journal)
    }

    /// Whether writes may tear inside a page, and expose what the disk held before.
    pub(super) fn tears(self) -> bool {
        self == Self::Posix
    }
}

impl Window {
    /// The oldest and newest version that `cell` may have.
    pub fn bounds(&self, history: &History, cell: &Cell) -> (usize, usize) {
        if cell.versions.len() == 1 {
            return (0, 0);
        }
        let point = self.stretch.last;
        let committed = self.committed(cell);
        let floor = |stamp| cell.floor(stamp, point);
        let in_place = || {
            cell.at(point)
                .min(cell.versions.partition_point(|it| it.needs <= self.prefix) - 1)
        };
        match (self.model, &cell.place) {
            (Model::Ext4Journal, Place::Page(_)) if cell.is_doubtful(point) => {
                (floor(Stamp::Synced).min(committed), committed)
            }
            (Model::Kill | Model::Ext4Journal, _) => (committed, committed),
            (Model::Posix, _) => (floor(Stamp::Synced), cell.at(point)),
            (_, Place::Size) => {
                let synced = floor(Stamp::Synced);
                let set = (synced..=committed).rfind(|at| cell.versions[*at].is_metadata());
                let logged = if self.model == Model::Btrfs {
                    floor(Stamp::Loggable)
                } else {
                    synced
                };
                (set.unwrap_or(synced), committed.max(logged))
            }
            (Model::Btrfs, Place::Page(_)) => {
                let newest = if history.inodes[&cell.owner].preallocated {
                    in_place()
                } else {
                    committed
                };
                (floor(Stamp::Synced), newest.max(floor(Stamp::Synced)))
            }
            (Model::Btrfs, _) => (
                committed.max(floor(Stamp::Logged)),
                committed.max(floor(Stamp::Loggable)),
            ),
            (Model::Ext4 | Model::Xfs, Place::Page(_)) => (floor(Stamp::Synced), in_place()),
            (Model::Ext4 | Model::Xfs, _) => (committed, committed),
        }
    }

    fn committed(&self, cell: &Cell) -> usize {
        let whole = cell.at(self.prefix);
        let Some(stop) = self.stop else { return whole };
        let is_past_stop = |at: &usize| {
            let version = &cell.versions[*at];
            version.since == self.prefix
                && match (&cell.place, version.value) {
                    (Place::Page(index), _) => *index >= stop,
                    (_, Value::GrownSize(len)) => len > stop * PAGE_BYTES,
                    _ => false,
                }
        };
        (0..=whole).rfind(|at| !is_past_stop(at)).unwrap_or(0)
    }
}

impl History {
    pub fn stretches(&self, points: RangeInclusive<usize>) -> Vec<Stretch> {
        let last = self.trace.ops.len().min(*points.end());
        let first = self.trace.ops.len().min(*points.start());
        let mut stretches = Vec::new();
        let mut open = Stretch {
            phase: self.phase_start(first),
            first,
            last: first,
        };
        for point in first + 1..=last {
            let phase = match self.trace.ops[point - 1].kind {
                OpKind::Mark(_) => point,
                OpKind::Sync { .. } | OpKind::SyncAll | OpKind::SyncFailed { .. } => open.phase,
                _ => {
                    open.last = point;
                    continue;
                }
            };
            stretches.push(std::mem::replace(
                &mut open,
                Stretch {
                    phase,
                    first: point,
                    last: point,
                },
            ));
        }
        stretches.extend((first <= last).then_some(open));
        stretches
    }

    /// The window whose journal is as near to `prefix` as the syncs allow.
    pub fn window(&self, model: Model, stretch: Stretch, prefix: usize) -> Window {
        let committed = self.committed[stretch.last];
        let floor = match model {
            Model::Kill | Model::Posix => stretch.last,
            Model::Ext4Journal => committed.with_data,
            Model::Ext4 | Model::Xfs => committed.metadata,
            Model::Btrfs => committed.by_sync_all,
        };
        let mut prefix = prefix.clamp(floor, stretch.last);
        if model == Model::Btrfs {
            // As in `windows`, a journal ends only before metadata. Ending it at a write would let a logged
            // size pass that write's pages.
            let is_metadata = |op: &usize| {
                self.effects[*op]
                    .iter()
                    .any(|it| self.version(*it).is_metadata())
            };
            prefix = (prefix..stretch.last)
                .find(is_metadata)
                .unwrap_or(stretch.last);
        }
        Window {
            model,
            stretch,
            prefix,
            stop: None,
        }
    }

    /// Every window of a stretch, the longest journal first. With `data_only`, those are left out that
    /// differ from a longer one only in side files.
    pub fn windows(&self, model: Model, stretch: Stretch, data_only: bool) -> Vec<Window> {
        let longest = self.window(model, stretch, stretch.last);
        let mut windows = vec![longest];
        for op in (self.window(model, stretch, 0).prefix..stretch.last).rev() {
            if model.is_sequential() {
                windows.extend(self.stopped_writes(Window {
                    prefix: op + 1,
                    ..longest
                }));
            }
            let ends_journal = self.effects[op].iter().any(|effect| {
                (model.is_sequential() || self.version(*effect).is_metadata())
                    && !(data_only && self.cells[effect.cell].is_side_name())
            });
            if ends_journal {
                windows.push(Window {
                    prefix: op,
                    ..longest
                });
            }
        }
        windows
    }

    /// The ways in which the last operation of a journal can have stopped partway.
    pub fn stopped_writes(&self, whole: Window) -> impl Iterator<Item = Window> + use<> {
        self.stops[whole.prefix - 1]
            .clone()
            .map(move |stop| Window {
                stop: Some(stop),
                ..whole
            })
    }
}
