//! The same run, had one command's syncs been slow.
//!
//! A sync takes no turn, so in a recorded run nothing comes between a change and the sync that follows it. No other
//! command can tell when a sync returns. So the sync, and all that its command does afterwards, can be moved behind the
//! calls of the others, up to the first call that conflicts with something that is moved.

use std::ops::Range;

use super::footprint::Footprint;
use super::search::moves_others;
use super::turn::{Ending, Played, Turn};
use crate::{Op, OpKind, Trace};

/// A turn up to its first sync, or the rest of it.
struct Piece<'a> {
    /// `None` for the rest.
    turn: Option<&'a Turn>,
    ops: Range<usize>,
}

impl Piece<'_> {
    fn conflicts_with(&self, footprint: &Footprint) -> bool {
        self.turn
            .is_some_and(|it| it.touched.conflicts_with(footprint))
    }
}

impl Played {
    /// The turns and the trace with each sync of `command` as late as it can be. `None` if none can be later.
    pub fn with_slow_syncs(&self, command: usize) -> Option<(Vec<Turn>, Trace)> {
        let ops = &self.trace.ops;
        let mut pieces: Vec<Piece> = Vec::new();
        let mut held: Vec<Piece> = Vec::new();
        let mut has_overtaken = false;
        let mut start = 0;
        for (index, turn) in self.turns.iter().enumerate() {
            let next = self.turns.get(index + 1);
            let end = next.map_or(ops.len(), |it| it.point.max(start));
            let mut piece = Piece {
                turn: Some(turn),
                ops: start..end,
            };
            start = end;
            let is_own = self.commands[turn.actor] == command;
            if turn.pauses() || is_own && !self.is_plain(index, &ops[piece.ops.clone()]) {
                pieces.append(&mut held);
                pieces.push(piece);
            } else if is_own {
                let sync = piece.ops.clone().find(|op| ops[*op].is_sync());
                let rest = sync.map(|sync| sync..end);
                let rest = rest.filter(|it| !ops[it.clone()].iter().any(|op| op.kind.is_change()));
                piece.ops.end = rest.as_ref().map_or(end, |it| it.start);
                match held.is_empty() {
                    true => pieces.push(piece),
                    false => held.push(piece),
                }
                held.extend(rest.map(|ops| Piece { turn: None, ops }));
            } else {
                let last_seen = held.iter().rposition(|it| it.conflicts_with(&turn.touched));
                pieces.extend(held.drain(..last_seen.map_or(0, |it| it + 1)));
                has_overtaken |= !held.is_empty() && !piece.ops.is_empty();
                pieces.push(piece);
            }
        }
        pieces.append(&mut held);

        let mut turns = Vec::new();
        let mut trace = Trace::new(self.trace.start.clone());
        for piece in pieces {
            turns.extend(piece.turn.map(|turn| Turn {
                point: trace.ops.len(),
                ..turn.clone()
            }));
            trace.ops.extend_from_slice(&ops[piece.ops]);
        }
        (has_overtaken && trace.end().is_ok()).then_some((turns, trace))
    }

    /// Whether a turn did no more than its call says, so that it freed no lock by ending, and woke nobody.
    fn is_plain(&self, index: usize, ops: &[Op]) -> bool {
        let turn = &self.turns[index];
        let is_of_another =
            |op: &Op| matches!(op.kind, OpKind::Mark(_)) && op.job != self.commands[turn.actor];
        !turn.has_side_effects
            && turn.call.ending != Ending::Waits
            && !moves_others(&self.turns, index)
            && !ops.iter().any(is_of_another)
    }
}
