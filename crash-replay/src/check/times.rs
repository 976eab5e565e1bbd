//! Crashes at which only a modification time has changed.
//!
//! The search tells states apart by their names, modes and bytes. A program may also record progress in a time, as
//! `make` does with a stamp, so the moment after each call that sets one is judged by itself.

use std::ops::ControlFlow;

use super::promise::Promise;
use super::session::{Evidence, Session, unless_cancelled};
use crate::diagnose::{Account, TraceLabels};
use crate::search::spread;
use crate::{Coverage, Finding, Image, NoVerdict, OpKind};

/// The first such moment that fails, and whether all were tried. Unless `is_crash_safe`, a moment may fail for
/// another reason, so it counts only if the one before it passes.
pub(super) fn search(
    session: &Session,
    is_crash_safe: bool,
) -> Result<(Option<Evidence>, Coverage), NoVerdict> {
    let trace = &session.clean.trace;
    let sets_a_time = |index: &usize| matches!(trace.ops[*index].kind, OpKind::Touch { .. });
    let touches: Vec<usize> = (0..trace.ops.len()).filter(sets_a_time).collect();
    let wanted = touches.len().min(session.sample());
    let mut coverage = match wanted == touches.len() {
        true => Coverage::Exhaustive,
        false => Coverage::Sampled,
    };

    let judge = |position: usize| {
        let point = touches[position] + 1;
        let files = trace.image_at(point)?;
        let promise = Promise::default().followed_by(trace.marks(point));
        let rule = |files: &Image| unless_cancelled(session.panel.rule_afresh(files, &promise));
        let Some(mut ruling) = rule(&files)? else {
            return Ok(None);
        };
        if ruling.failure.is_some() && !is_crash_safe {
            let before = trace.image_at(point - 1)?;
            let passed_before = rule(&before)?.is_some_and(|it| it.failure.is_none());
            ruling.failure = ruling.failure.filter(|_| passed_before);
        }
        Ok(Some((point, files, promise, ruling.failure)))
    };
    let mut evidence = None;
    let positions = spread(touches.len(), session.check.seed).take(wanted);
    session.workers.in_order(positions, judge, |judged| {
        let Some((point, files, promise, failure)) = judged else {
            coverage = Coverage::CutShort;
            return ControlFlow::Break(());
        };
        let Some(failure) = failure.filter(|it| session.harms().contains(&it.kind)) else {
            return ControlFlow::Continue(());
        };
        let labels = TraceLabels::new(trace);
        let name = labels.name(point - 1);
        let summary = format!("the time of {name} changes before what it stands for is in place");
        let mut finding = Finding::new(failure, session.check.models, summary);
        finding.fix = vec![format!(
            "set the time of {name} last, once the data is synced"
        )];
        let notes = [(point - 1, "comes too early".into())];
        finding.steps = labels.steps(&Account::with_no_loss(point), &notes);
        evidence = Some(Evidence::new(finding, files, promise));
        ControlFlow::Break(())
    })?;
    Ok((evidence, coverage))
}
