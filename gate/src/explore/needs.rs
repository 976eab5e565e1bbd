//! What went wrong in a story, in words that are the same for any data. They are part of a [signature](crate::signature),
//! so a baseline holds them.

use std::collections::BTreeSet;

use crash_replay::explore::Ending;
use crash_replay::{FaultKind, Mark, Op, OpKind, State};

use super::story::Story;
use crate::action::Action;
use crate::case::Case;
use crate::layout::Layout;
use crate::report::Fate;
use crate::syncs::call_and_file;

impl Story {
    pub(super) fn needs<L: Layout>(&self, case: &Case<L>) -> BTreeSet<String> {
        let moves = self.moves();
        let faults = moves.iter().filter_map(|it| it.fault.as_ref());
        let mut needs = Vec::from_iter(faults.map(|fault| match fault.numbered.kind {
            FaultKind::FailedSync => "a failed sync",
            FaultKind::ReadError | FaultKind::TooManyFiles => "a failed read",
            _ => "a failed write",
        }));
        let crashes = moves.iter().filter(|it| it.ending != Ending::Completed);
        needs.extend(["a crash", "a second crash"].iter().take(crashes.count()));
        if (moves.iter()).any(|it| matches!(it.ending, Ending::Torn { .. })) {
            needs.push("a torn write");
        }
        if case.setup.is_empty() && moves[0].is_cut_off_in_its_first_operation() {
            needs.push("a failure in the first opening");
        }
        let losses = self.state.as_ref().map(losses).unwrap_or_default();
        // Writes that a false sync was meant to save are another matter than those that nothing was.
        let notes = self.notes.iter().filter(|_| !losses.is_empty());
        let false_syncs = notes.filter(|note| note.contains("counted as no sync"));
        needs.extend(false_syncs.map(|_| "a call that is no sync"));
        needs.into_iter().map(String::from).chain(losses).collect()
    }

    pub(super) fn operations<L: Layout>(&self, case: &Case<L>) -> BTreeSet<String> {
        let moves = self.moves();
        let numbers = moves.iter().flat_map(|it| match &it.action {
            Action::Write { numbers, .. } => numbers.as_slice(),
            Action::Command { number, .. } => std::slice::from_ref(number),
            Action::Read { .. } | Action::Damage(_) => &[],
        });
        case.kinds_of_operation(numbers.copied())
    }

    fn is_cut_off_in_its_first_operation(&self) -> bool {
        let (trace, made) = match (&self.state, self.ending) {
            (Some(state), _) => (state.trace(), state.point()),
            (_, Ending::Killed { after: made } | Ending::Torn { write: made, .. }) => {
                (&*self.trace, made)
            }
            _ => (&*self.trace, self.trace.ops.len()),
        };
        let is_a_mark = |op: &&Op| matches!(op.kind, OpKind::Mark(_));
        let second_mark = trace.ops[..made].iter().filter(is_a_mark).nth(1);
        let has_a_mishap = self.ending != Ending::Completed || self.fault.is_some();
        has_a_mishap && !second_mark.is_some_and(is_an_acknowledgement)
    }
}

fn is_an_acknowledgement(op: &Op) -> bool {
    matches!(op.kind, OpKind::Mark(Mark::Acknowledged(_)))
}

/// Each kind of call that a power cut undid, with its file.
fn losses(state: &State) -> Vec<String> {
    let trace = state.trace();
    let descriptions = trace.describe();
    let last_acknowledgement = trace.ops[..state.point()]
        .iter()
        .rposition(is_an_acknowledgement);
    let fates = state.fates().into_iter();
    let lost = fates.filter(|(_, fate)| Fate::from(*fate).is_loss());
    let in_words = |(index, _): (usize, _)| {
        let when = match last_acknowledgement {
            Some(last) if index < last => "acknowledged",
            _ => "unacknowledged",
        };
        format!(
            "the loss of an {when} {}",
            call_and_file(&descriptions[index])
        )
    };
    lost.map(in_words).collect()
}
