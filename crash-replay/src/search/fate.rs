//! The account of a crash state: what became of each operation that was not yet durable.

use serde::{Deserialize, Serialize};

use super::history::{Effect, Place, Stamp};
use super::state::State;
use crate::{Ino, Mark, Model, OpKind, PAGE_BYTES};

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

impl Fate {
    /// Whether any of the operation is missing.
    pub fn is_loss(self) -> bool {
        matches!(self, Self::Lost | Self::Partly)
    }
}

impl State {
    /// What became of each operation before the crash that no sync had covered, by its index in the trace.
    pub fn fates(&self) -> Vec<(usize, Fate)> {
        let history = &*self.history;
        let present = self.present();
        let is_synced = |effect: &Effect| {
            history.version(*effect).stamped_at[Stamp::Synced as usize] <= self.point()
        };
        let mut fates = Vec::new();
        for (op, effects) in history.effects[..self.point()].iter().enumerate() {
            if effects.iter().all(is_synced) {
                continue;
            }
            let is_visible = |effect: &&Effect| present.contains(&history.cells[effect.cell].owner);
            let parts = effects.iter().filter(is_visible);
            let whole = parts
                .filter_map(|effect| self.fate(op, *effect))
                .reduce(|a, b| if a == b { a } else { Fate::Partly });
            fates.push((op, whole.unwrap_or(Fate::Moot)));
        }
        fates
    }

    /// The indices of the operations of which anything is missing.
    pub(crate) fn lost_ops(&self) -> Vec<usize> {
        let lost = self.fates().into_iter().filter(|(_, fate)| fate.is_loss());
        lost.map(|(op, _)| op).collect()
    }

    /// `None` for an effect that says nothing of its operation.
    fn fate(&self, op: usize, effect: Effect) -> Option<Fate> {
        let history = &*self.history;
        let choice = &self.walked.choice;
        let cell = &history.cells[effect.cell];
        let inode = &history.inodes[&cell.owner];
        let size = choice.effect(history, inode.size);
        let is_kept = match (&cell.place, &history.trace.ops[op].kind) {
            // Past the end: either the file never grew that far, or a later truncate removed it.
            (Place::Page(index), OpKind::Write { offset, .. })
                if (index * PAGE_BYTES).max(*offset) >= self.len(inode) =>
            {
                history.version(size).since > op + 1
            }
            // A truncate shows in the size; its pages matter only when they got ahead of that.
            (Place::Page(_), OpKind::Truncate { .. })
                if size.version >= history.cells[inode.size].at(op + 1) =>
            {
                return None;
            }
            _ => choice.version(history, effect.cell) >= effect.version,
        };
        Some(if self.is_torn(effect) {
            Fate::Partly
        } else if is_kept {
            Fate::Kept
        } else {
            Fate::Lost
        })
    }

    /// Whether the state's tear takes bytes from an effect. Stale sectors may miss earlier writes to their page too.
    fn is_torn(&self, effect: Effect) -> bool {
        let Some(tear) = self.walked.choice.tear else {
            return false;
        };
        if tear.effect.cell != effect.cell || tear.len().is_some() {
            return tear.effect == effect;
        }
        let stale = tear.stale_sectors();
        let is_newer = (stale.version + 1..=tear.effect.version).contains(&effect.version);
        is_newer && self.history.sectors_written(effect) & stale.mask != 0
    }

    /// Whether ext4 leaves this state only in a narrow window. Its `auto_da_alloc` starts writing a file out when
    /// it is renamed over another, or closed after a truncate to nothing, and that applies to every write lost here.
    pub fn is_narrow_on_ext4(&self) -> bool {
        if !self.models.contains(Model::Ext4) || self.models.contains(Model::Kill) {
            return false;
        }
        let written_file = |op: usize| match self.trace().ops[op].kind {
            OpKind::Write { ino, .. } => Some((op, ino)),
            _ => None,
        };
        let lost_writes: Vec<_> = self
            .lost_ops()
            .into_iter()
            .filter_map(written_file)
            .collect();
        let all_flushed = lost_writes
            .iter()
            .all(|(op, ino)| self.is_flushed_by_ext4(*op, *ino));
        !lost_writes.is_empty() && all_flushed
    }

    fn is_flushed_by_ext4(&self, write: usize, ino: Ino) -> bool {
        let history = &*self.history;
        let ops = &history.trace.ops[..self.point()];
        let inode = &history.inodes[&ino];
        let replaces_a_file = |effect: &Effect| {
            let versions = &history.cells[effect.cell].versions;
            let since = versions[effect.version].since;
            (write + 1..=ops.len()).contains(&since)
                && matches!(ops[since - 1].kind, OpKind::Rename { .. })
                && versions[effect.version].ino() == Some(ino)
                && versions[effect.version - 1].ino().is_some()
        };
        // The trace has no closes, but an exit closes every file.
        let is_closed_after_emptying = || {
            let emptied = OpKind::Truncate { ino, len: 0 };
            let mut marks = self.trace().marks(self.point());
            marks.any(|mark| matches!(mark, Mark::Exit(_)))
                && ops[..write].iter().any(|op| op.kind == emptied)
        };
        !inode.preallocated
            && (inode.naming.iter().any(replaces_a_file) || is_closed_after_emptying())
    }
}
