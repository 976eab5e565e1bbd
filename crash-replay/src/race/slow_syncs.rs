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
            // The command's exit may be noticed only once another's turn has begun. It must still follow its own calls.
            let is_its_mark = |op: &Op| matches!(op.kind, OpKind::Mark(_)) && op.job == command;
            let follows_all_held = match is_own {
                true => !self.is_plain(index, &ops[piece.ops.clone()]),
                false => ops[piece.ops.clone()].iter().any(is_its_mark),
            };
            if turn.pauses() || follows_all_held {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Image, Mark};

    /// Command 0 syncs, and command 1 then takes a turn and exits. That turn begins at the point `second_turn`.
    fn syncs_before_its_exit(second_turn: usize) -> bool {
        let op = |kind, job| Op {
            job,
            ..Op::new(Default::default(), kind)
        };
        let exit = |job| op(OpKind::Mark(Mark::Exit(0)), job);
        let mut trace = Trace::new(Image::default());
        trace.ops = vec![op(OpKind::SyncAll, 0), exit(0), exit(1)];
        let turn = |actor, point| Turn {
            actor,
            point,
            ready: vec![1],
            ..Turn::default()
        };
        let played = Played {
            turns: vec![turn(0, 0), turn(1, second_turn)],
            commands: vec![0, 1],
            outputs: Vec::new(),
            trace,
            files: Image::default(),
            has_diverged: false,
            has_guessed: false,
            is_deadlocked: false,
            refused: Default::default(),
            second_looks: 0,
            unordered: Vec::new(),
        };
        let slowed = played.with_slow_syncs(0).map(|(_, trace)| trace);
        let ops = slowed.map_or(played.trace.ops, |trace| trace.ops);
        let sync = ops.iter().position(Op::is_sync);
        sync < ops.iter().position(|it| !it.is_sync() && it.job == 0)
    }

    #[test]
    fn an_exit_never_overtakes_the_command_s_own_sync() {
        // The second turn begins after that exit has been noted, or on a busy machine just before.
        assert!(syncs_before_its_exit(2));
        assert!(syncs_before_its_exit(1));
    }
}
