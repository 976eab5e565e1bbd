//! Which commits had reached the disk by each moment, for `--allow undone`.
//!
//! That option excuses a crash that undoes what was never durable. A state that lacks a commit which had been on the
//! disk lost it to the program, and is corrupt.

use std::collections::BTreeMap;

use super::panel::Panel;
use super::promise::{Commit, Promise, START};
use crate::{Mark, Model, ModelSet, NoVerdict, OpKind, Options, StateSpace, Trace};

/// Adds a [`Mark::Durable`] wherever a sync or an acknowledgement raises what a crash is sure to leave. Returns the
/// crash points, in the trace as it was, at which it added them.
pub(super) fn mark_durable_commits(
    trace: &mut Trace,
    panel: &Panel,
    models: ModelSet,
) -> Result<Vec<usize>, NoVerdict> {
    let options = Options {
        models,
        ..Options::default()
    };
    let space = StateSpace::new(trace, &options)?;
    let mut picker = space.picker();
    let mut durable: BTreeMap<Model, Commit> = models.iter().map(|it| (it, START)).collect();
    let mut promise = Promise::default();
    let mut marks = Vec::new();
    for (point, op) in (1..).zip(&trace.ops) {
        match &op.kind {
            OpKind::Mark(mark) => promise = promise.followed_by([mark].into_iter()),
            kind if kind.is_change() => continue,
            _ => {}
        }
        let mut raised: BTreeMap<Commit, ModelSet> = BTreeMap::new();
        let lagging = durable.iter_mut().filter(|it| *it.1 < promise.acknowledged);
        for (&model, on_disk) in lagging {
            let Some(state) = picker.oldest(model, point) else {
                continue;
            };
            let ruling = panel.rule(state.digest(), || state.image(), &promise)?;
            let shown = ruling.commit.unwrap_or(START).min(promise.acknowledged);
            if shown > *on_disk {
                *on_disk = shown;
                *raised.entry(shown).or_default() |= model.into();
            }
        }
        let mark = |(commit, models)| (point, Mark::Durable { models, commit });
        marks.extend(raised.into_iter().map(mark));
    }
    let points = marks.iter().map(|(point, _)| *point).collect();
    for (point, mark) in marks.into_iter().rev() {
        trace.insert(point, OpKind::Mark(mark));
    }
    Ok(points)
}
