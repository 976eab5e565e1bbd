//! Explaining a failure that comes from a modification time: a stamp that is set before its data is in place.

use super::promise::Promise;
use super::session::{Evidence, Session, unless_cancelled};
use crate::diagnose::{Account, TraceLabels};
use crate::{Finding, JudgedStates, NoVerdict, OpKind};

/// The finding for a rejected state that a kill leaves just after a time was set, if the moment before passes.
/// No sync can mend that, and every later state would be blamed on its files.
pub(super) fn set_too_early(
    session: &Session,
    judged: &JudgedStates,
) -> Result<Option<Evidence>, NoVerdict> {
    let trace = &session.clean.trace;
    for rejected in &judged.rejected {
        let state = &rejected.state;
        let Some(last) = state.point().checked_sub(1) else {
            continue;
        };
        let follows_a_touch =
            state.loses_nothing() && matches!(trace.ops[last].kind, OpKind::Touch { .. });
        if !follows_a_touch || !session.harms().contains(&rejected.failure.kind) {
            continue;
        }
        let promise = Promise::default().until(state);
        let before = unless_cancelled(session.panel.rule_on(&trace.image_at(last)?, &promise))?;
        if before.is_none_or(|ruling| ruling.failure.is_some()) {
            continue;
        }
        let labels = TraceLabels::new(trace);
        let name = labels.name(last);
        let summary = format!("the time of {name} changes before what it stands for is in place");
        let mut finding = Finding::new(rejected.failure.clone(), state.models(), summary);
        finding.fix = vec![format!(
            "set the time of {name} last, once the data is synced"
        )];
        let notes = [(last, "comes too early".into())];
        finding.steps = labels.steps(&Account::with_no_loss(state.point()), &notes);
        return Ok(Some(Evidence::new(finding, state.image(), promise)));
    }
    Ok(None)
}
