//! Which commits had reached the disk by each moment, for `--allow undone`.
//!
//! That option excuses a crash that undoes what was never durable. A state that lacks a commit which had been on the
//! disk lost it to the program, and is corrupt.

use std::collections::BTreeMap;

use super::builder::Check;
use super::panel::Panel;
use super::promise::{Commit, Promise, START};
use crate::{Mark, Model, ModelSet, NoVerdict, OpKind, Options, State, StateSpace, Trace};

/// The last commit that a model is known to have on the disk, and the oldest state that was seen to show it.
struct OnDisk {
    commit: Commit,
    state: State,
}

/// Under `--allow undone`, adds a [`Mark::Durable`] wherever a sync or an acknowledgement raises what a crash is sure
/// to leave, whether or not that has been acknowledged yet. Returns the crash points, in the trace as it was, at which
/// it added them.
pub(super) fn mark_durable_commits(
    trace: &mut Trace,
    panel: &Panel,
    check: &Check,
) -> Result<Vec<usize>, NoVerdict> {
    // An assert knows no earlier and later results.
    let has_only_assert = check.spec.has_commands() && check.spec.read.is_none();
    if !check.allow_undone || has_only_assert {
        return Ok(Vec::new());
    }
    let options = Options {
        models: check.models,
        ..Options::default()
    };
    let space = StateSpace::new(trace, &options)?;
    let mut picker = space.picker();
    let mut durable: BTreeMap<Model, OnDisk> = BTreeMap::new();
    // With nothing promised before the exit, a kill takes back nothing that matters.
    let can_undo = |model: &Model| *model != Model::Kill || check.ack.is_some();
    for model in check.models.iter().filter(can_undo) {
        let commit = START;
        durable.extend(
            picker
                .oldest(model, 0)
                .map(|state| (model, OnDisk { commit, state })),
        );
    }
    // An item is on the disk whether or not its line has been printed.
    let every_item = Promise {
        items: Promise::at_end_of(trace).items,
        ..Promise::default()
    };
    let mut promise = Promise::default();
    let mut marks = Vec::new();
    for (point, op) in (1..).zip(&trace.ops) {
        match &op.kind {
            OpKind::Mark(mark) => promise = promise.followed_by([mark].into_iter()),
            kind if kind.is_change() => continue,
            _ => {}
        }
        let mut raised: BTreeMap<Commit, ModelSet> = BTreeMap::new();
        for (&model, on_disk) in &mut durable {
            let Some(state) = picker.oldest(model, point) else {
                continue;
            };
            let mut shown = None;
            if !every_item.items.is_empty() {
                shown = on_disk.passed_by(&state, panel, &every_item)?;
            }
            if every_item.items.is_empty() || shown.unwrap_or(on_disk.commit) < promise.acknowledged
            {
                shown = shown.max(on_disk.passed_by(&state, panel, &promise)?);
            }
            if let Some(commit) = shown {
                *on_disk = OnDisk { commit, state };
                *raised.entry(commit).or_default() |= model.into();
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

impl OnDisk {
    /// The commit that `state` shows, if that is a later one. A commit that only looks like this one is not.
    fn passed_by(
        &self,
        state: &State,
        panel: &Panel,
        promise: &Promise,
    ) -> Result<Option<Commit>, NoVerdict> {
        let shown_by = |state: &State| -> Result<Commit, NoVerdict> {
            let ruling = panel.rule(state.digest(), || state.image(), promise)?;
            Ok(ruling.commit.unwrap_or(START))
        };
        if state.digest() == self.state.digest() {
            return Ok(None);
        }
        let shown = shown_by(state)?;
        Ok((shown > self.commit && shown > shown_by(&self.state)?).then_some(shown))
    }
}
