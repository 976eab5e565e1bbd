//! The moves that led to a node, kept so that a violation can be told. Words are made only for the one that fails.

use std::sync::Arc;

use crash_replay::explore::{Ending, NamedFault};
use crash_replay::{FaultKind, State, Trace};
use itertools::Itertools;

use super::account;
use crate::action::{Action, Process};
use crate::case::Case;
use crate::layout::Layout;
use crate::mount::STORE;
use crate::violation::{Circumstance, Stop};

/// One move, and those before it.
pub(super) struct Story {
    pub earlier: Option<Arc<Story>>,
    pub action: Action,
    pub fault: Option<NamedFault>,
    pub ending: Ending,
    pub trace: Arc<Trace>,
    /// What an operation returned, or what damage did.
    pub remark: Option<String>,
    /// What the recorder remarked on.
    pub notes: Vec<String>,
    /// What a power cut left.
    pub state: Option<State>,
}

impl Story {
    /// Adds the account of this story, and its circumstances, to a violation that came in its last move.
    pub(super) fn tell<L: Layout>(&self, case: &Case<L>, stop: Stop) -> Stop {
        let moves = self.moves();
        let mut lines = Vec::new();
        for earlier in &moves[..moves.len() - 1] {
            lines.push(earlier.headline(case));
            lines.extend(earlier.injection().map(|line| format!("  {line}")));
            lines.extend(earlier.end(case));
        }

        let is_typed = matches!(self.action, Action::Command { .. });
        let is_plain = self.action.by() == Some(Process::New) && moves.len() == 1 && !is_typed;
        if !is_plain || self.trace.ops.is_empty() {
            lines.push(self.headline(case));
        }
        lines.extend(self.injection());
        let crash = (self.state.as_ref()).map(|state| account::illustrate(case, state));
        let calls = match (&crash, self.ending) {
            (Some(crash), _) => account::of_crash::<L>(crash),
            (None, Ending::Killed { after: made } | Ending::Torn { write: made, .. }) => {
                account::of_trace(case, &self.trace.cut(made))
            }
            (None, _) => account::of_trace(case, &self.trace),
        };
        if !is_plain && !calls.is_empty() {
            lines.push("call by call:".into());
        }
        lines.extend(calls);
        if crash.is_none() {
            lines.extend(self.end(case));
        }

        lines.extend(self.notes.iter().map(|note| format!("note: {note}")));

        let last_fault = moves.iter().rev().find_map(|it| it.fault.as_ref());
        stop.after(lines).amend(|violation| {
            violation.crash = crash;
            violation.fault = last_fault.map(|fault| fault.numbered);
            violation.circumstance = circumstance(&moves);
            violation.needs = self.needs(case);
            violation.operations = self.operations(case);
        })
    }

    /// From the first to this one.
    pub(super) fn moves(&self) -> Vec<&Story> {
        let mut moves: Vec<&Story> =
            std::iter::successors(Some(self), |it| it.earlier.as_deref()).collect();
        moves.reverse();
        moves
    }

    fn headline<L: Layout>(&self, case: &Case<L>) -> String {
        let who = match self.action.by() {
            None | Some(Process::New) => String::new(),
            Some(Process::Foreign) => "another program, which never syncs: ".into(),
            Some(Process::Handle { number, .. }) => format!("open handle {}: ", number + 1),
        };
        match &self.action {
            Action::Write { numbers, .. } => {
                let ops = numbers.iter().map(|&number| case.op(number));
                format!("{who}{}", ops.format(", then "))
            }
            &Action::Command { number, spelling } => match case.command(number, spelling) {
                Some(command) => format!("the command {command}, for {}", case.op(number)),
                None => "a command".into(),
            },
            Action::Read { .. } => format!("{who}read"),
            Action::Damage(_) => format!("damage: {}", self.remark.as_deref().unwrap_or("none")),
        }
    }

    fn injection(&self) -> Option<String> {
        if let Action::Write {
            failed_step: Some(step),
            ..
        } = self.action
        {
            return Some(format!("inject an error at named step {}", step + 1));
        }
        let fault = self.fault.as_ref()?;
        let is_a_signal = FaultKind::is_signal(fault.numbered.kind);
        let verb = if is_a_signal { "send" } else { "inject" };
        Some(format!("{verb} {fault}").replace(&format!(" {STORE}/"), " "))
    }

    /// How the move ended, unless it went well.
    fn end<L: Layout>(&self, case: &Case<L>) -> Vec<String> {
        let call = |index: usize| account::call(case, &self.trace, index);
        match (self.ending, &self.state) {
            (_, Some(state)) => account::of_losses(case, state),
            (Ending::Killed { after }, _) => {
                vec![format!("  the process is killed after {}", call(after - 1))]
            }
            (
                Ending::Torn {
                    write,
                    skipped,
                    bytes,
                },
                _,
            ) => {
                let write = call(write);
                let which = if skipped > 0 { "only the last " } else { "" };
                vec![format!(
                    "  the power fails, and leaves {which}{bytes} bytes of {write}"
                )]
            }
            _ if matches!(self.action, Action::Damage(_)) => Vec::new(),
            _ => Vec::from_iter(self.remark.iter().map(|error| format!("  error: {error}"))),
        }
    }
}

/// What a path needed in order to fail. It is as short as it can be, so each of its moves plays a part.
fn circumstance(moves: &[&Story]) -> Option<Circumstance> {
    let handle_of = |story: &Story| match story.action.by() {
        Some(Process::Handle { number, .. }) => Some(number),
        _ => None,
    };
    let is_reused = |(position, story): (usize, &&Story)| {
        let handle = handle_of(story);
        let mut after_the_next = moves.iter().skip(position + 2);
        handle.is_some() && after_the_next.any(|later| handle_of(later) == handle)
    };
    let is_unfinished = |story: &&Story| matches!(story.ending, Ending::Killed { .. });
    let is_foreign = |story: &&Story| story.action.by() == Some(Process::Foreign);
    let earlier = &moves[..moves.len() - 1];
    let has_a_mishap = |story: &&Story| story.ending != Ending::Completed || story.fault.is_some();
    if moves.iter().enumerate().any(is_reused) {
        Some(Circumstance::StaleHandle)
    } else if earlier.iter().any(|it| is_unfinished(it) || is_foreign(it)) {
        Some(Circumstance::InheritedWork)
    } else if !moves.iter().any(has_a_mishap) {
        Some(Circumstance::NoFailure)
    } else {
        None
    }
}
