//! The pages that a failed sync drops. They still read as written, no later sync saves them, and nothing tells
//! another process of them. So only the process that wrote them and saw the failure can put things right.

use crash_replay::explore::{Disk, Ending, Move};
use crash_replay::{Ino, Op, OpKind, Trace};

use crate::action::Action;

/// What a move has done about them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DroppedPages {
    /// There are none, or their writer had its chance to cut them off and has not tried. It answers for them.
    Answered,
    /// Their writer has cut them off, or could sync nothing more. A power cut may still bring some back.
    Unsettled,
    /// Their writer was killed before it could cut them off, or was gone before the sync failed. Our own stores
    /// build on such pages, so the state is judged and no move is made from it. The report says so.
    Abandoned,
}

impl DroppedPages {
    /// For a move from the disk `before`, whose run made `trace`.
    pub(super) fn after(before: &Disk, step: &Move<Action>, trace: &Trace) -> DroppedPages {
        let (made, is_killed) = match step.ending {
            Ending::Completed => (&trace.ops[..], false),
            Ending::Killed { after } => (&trace.ops[..after], true),
            _ => return DroppedPages::Answered,
        };
        let failed_sync = |(index, op): (usize, &Op)| match op.kind {
            OpKind::SyncFailed { ino } => Some((index, ino)),
            _ => None,
        };
        let Some((failure, ino)) = made.iter().enumerate().find_map(failed_sync) else {
            return DroppedPages::Answered;
        };
        let is_synced_here = |op: &Op| matches!(op.kind, OpKind::Sync { ino: it, .. } if it == ino);
        let is_inherited = !made[..failure].iter().any(is_synced_here)
            && (before.at_risk()).is_some_and(|earlier| ends_unsynced(&earlier, ino));
        let is_a_cut = |op: &Op| matches!(op.kind, OpKind::Truncate { .. });
        let is_cut_off = made[failure..].iter().any(is_a_cut);
        let is_lasting = step.fault.as_ref().is_some_and(|it| it.numbered.lasting);
        if is_inherited || (is_killed && !is_cut_off) {
            DroppedPages::Abandoned
        } else if is_cut_off || is_lasting {
            DroppedPages::Unsettled
        } else {
            DroppedPages::Answered
        }
    }
}

/// Whether a trace writes to a file after its last sync of it.
fn ends_unsynced(trace: &Trace, file: Ino) -> bool {
    let is_a_write = trace.ops.iter().rev().find_map(|op| match op.kind {
        OpKind::Write { ino, .. } if ino == file => Some(true),
        OpKind::Sync { ino, .. } if ino == file => Some(false),
        _ => None,
    });
    is_a_write == Some(true)
}
