//! Causes that no sync can cure: spans of a program during which the files are wrong even if every operation is
//! durable at once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{ControlFlow, RangeInclusive};

use foldhash::HashSet;

use super::bystanders;
use super::draft::{Cause, DraftFinding, Fix, SpanShape, example_rank};
use super::edit::{Account, AddedSync, Edited, Rework, sync_each, sync_targets};
use super::experiment::Experiments;
use super::labels::TraceLabels;
use crate::survey::StateId;
use crate::{
    Harm, Judge, JudgedStates, Judgement, ModelSet, OpKind, Options, PAGE_BYTES, Rejected, Trace,
};

/// The sample in the search for spans may take one part in this many of the diagnosis's time.
const TIME_SHARE: u32 = 3;

/// From the operation that makes the files wrong to the one that makes them right again.
struct NonAtomicSpan {
    ops: RangeInclusive<usize>,
    draft: DraftFinding,
}

impl NonAtomicSpan {
    fn is_reworked(&self) -> bool {
        self.draft.can_be_proved()
    }
}

pub(super) struct NonAtomicSpans<'a> {
    recorded: &'a Trace,
    options: &'a Options,
    spans: Vec<NonAtomicSpan>,
    /// The states that fail although everything before their last operation is durable.
    incurable: HashSet<StateId>,
}

/// What is known of the run with every operation durable at once.
#[derive(Default)]
struct SyncedRun {
    /// By the operation that was last or under way.
    failing_during: BTreeMap<usize, Failures>,
    /// The operations after which the files are right.
    right_after: BTreeSet<usize>,
    incurable: HashSet<StateId>,
}

struct Failures {
    example: Rejected,
    account: Account,
    fs: ModelSet,
}

impl Failures {
    fn merge(mut self, other: Self) -> Self {
        let fs = self.fs | other.fs;
        if example_rank(&other.example) < example_rank(&self.example) {
            self = other;
        }
        Self { fs, ..self }
    }
}

impl SyncedRun {
    fn add(&mut self, example: Rejected, account: Account, options: &Options) {
        self.incurable.insert(StateId::of(&example.state, options));
        let last = account.point.saturating_sub(1);
        let failures = Failures {
            fs: example.state.models(),
            example,
            account,
        };
        let merged = match self.failing_during.remove(&last) {
            Some(known) => known.merge(failures),
            None => failures,
        };
        self.failing_during.insert(last, merged);
    }

    fn explore<J: Judge>(
        judged: &JudgedStates,
        experiments: &mut Experiments<J>,
        harms: &[Harm],
    ) -> Result<Self, J::Error> {
        let recorded = experiments.recorded;
        let options = experiments.options();
        let mut run = Self::default();
        let synced = Edited::new(recorded, &sync_each(recorded, 0..recorded.ops.len()), &[]);
        let whole_time = experiments.time;
        experiments.time /= TIME_SHARE;
        experiments.survey(&synced, |state, judgement| {
            match judgement {
                Judgement::Rejected(failure) if harms.contains(&failure.kind) => {
                    let example = Rejected {
                        state: state.clone(),
                        failure: failure.clone(),
                    };
                    run.add(example, synced.account(state), options);
                }
                _ if state.loses_nothing() => {
                    run.right_after
                        .extend(synced.recorded_point(state).checked_sub(1));
                }
                _ => {}
            }
            ControlFlow::Continue(())
        })?;
        experiments.time = whole_time;

        // That search may have been a sample, or have had no time at all. The first search shows some of the same.
        let legal_points = judged.legal_points.iter();
        run.right_after
            .extend(legal_points.filter_map(|point| point.checked_sub(1)));
        for rejected in judged
            .rejected
            .iter()
            .filter(|it| harms.contains(&it.failure.kind))
        {
            let account = Account::of_recorded(&rejected.state);
            let is_known = run
                .incurable
                .contains(&StateId::of(&rejected.state, options));
            if !is_known && account.lost().all(|lost| lost + 1 == account.point) {
                run.add(rejected.clone(), account, options);
            }
        }
        Ok(run)
    }
}

impl<'a> NonAtomicSpans<'a> {
    pub fn find<J: Judge>(
        labels: &TraceLabels,
        judged: &JudgedStates,
        experiments: &mut Experiments<'a, J>,
        harms: &[Harm],
    ) -> Result<Self, J::Error> {
        let mut run = SyncedRun::explore(judged, experiments, harms)?;
        let mut spans = Vec::new();
        let recording = experiments.space(&Edited::new(labels.trace, &[], &[]));
        let mut picker = recording.picker();
        let mut is_right_at = |point: usize| {
            Ok(match experiments.judge_prefix(&mut picker, point)? {
                Judgement::Accepted => Some(true),
                Judgement::Rejected(failure) => Some(!harms.contains(&failure.kind)),
                Judgement::Skipped => None,
            })
        };
        let end = labels.trace.ops.len();
        let mut earliest = (*judged.options.points.start()).min(end - 1);
        while let Some((&seen, _)) = run.failing_during.first_key_value() {
            // The search may have come upon any step of the span, so its ends are looked for on both sides.
            let steps_back = nearest(seen.saturating_sub(earliest), |back| {
                is_right_at(seen - back)
            })?;
            let first = seen - steps_back.unwrap_or(0);
            let steps_on = nearest(end - 1 - seen, |on| is_right_at(seen + on + 1))?;
            let right_again = run.right_after.range(seen..).next().copied();
            let last = steps_on
                .map(|on| seen + on)
                .or(right_again)
                .unwrap_or(end - 1);
            earliest = last + 1;
            let later = run.failing_during.split_off(&(last + 1));
            let inside = std::mem::replace(&mut run.failing_during, later);
            let failures = inside.into_values().reduce(Failures::merge);
            let failures = failures.expect("a span starts with a failing state");
            spans.push((first..=last, failures));
        }
        let idle = bystanders::find(labels, spans.iter().map(|(ops, _)| ops), experiments)?;
        labels.bystanders.get_or_init(|| idle);
        let classified = |(ops, failures)| span(labels, ops, failures);
        let spans = spans.into_iter().map(classified).collect();
        Ok(Self {
            recorded: experiments.recorded,
            options: experiments.options(),
            spans,
            incurable: run.incurable,
        })
    }

    pub fn drafts(&self) -> impl Iterator<Item = &DraftFinding> {
        self.spans.iter().map(|span| &span.draft)
    }

    /// A sync after each operation of the spans in which data is corrupt. Whatever else goes wrong inside such a span
    /// is part of the same cause, and these keep it from showing as another.
    pub fn shields(&self) -> Vec<AddedSync> {
        let corrupt = self
            .spans
            .iter()
            .filter(|it| it.draft.kind() == Harm::Corrupt);
        sync_each(self.recorded, corrupt.flat_map(|span| span.ops.clone()))
    }

    pub fn has_unfixed(&self) -> bool {
        !self.spans.iter().all(NonAtomicSpan::is_reworked)
    }

    /// The operations of the corrupting spans that no edit of the recording mends.
    pub fn unfixed_ops(&self) -> impl Iterator<Item = usize> {
        let unfixed = self.spans.iter().filter(|span| !span.is_reworked());
        let corrupt = unfixed.filter(|span| span.draft.kind() == Harm::Corrupt);
        corrupt.flat_map(|span| span.ops.clone())
    }

    /// Whether a span accounts for a failing state of an edit.
    pub fn explain(&self, edited: &Edited, rejected: &Rejected) -> bool {
        let last_op = edited.recorded_point(&rejected.state).saturating_sub(1);
        let holds_it = |span: &NonAtomicSpan| {
            span.ops.contains(&last_op) && span.draft.kind() == rejected.failure.kind
        };
        self.incurable
            .contains(&StateId::of(&rejected.state, self.options))
            || self.spans.iter().any(holds_it)
    }
}

/// The least distance up to `most` at which `is_right` holds, or `most` if it holds nowhere. `None` once it cannot tell.
///
/// The first few distances are all tried, and then ever fewer, so a long span costs a logarithm.
fn nearest<E>(
    most: usize,
    mut is_right: impl FnMut(usize) -> Result<Option<bool>, E>,
) -> Result<Option<usize>, E> {
    const SINGLE_STEPS: usize = 12;
    // Every distance that was tried below `low` is wrong.
    let mut low = 0;
    let mut high = most;
    let mut has_found_right = false;
    while low < high {
        let distance = match has_found_right {
            true => low.midpoint(high),
            false if low < SINGLE_STEPS => low,
            false => (2 * low).min(high - 1),
        };
        match is_right(distance)? {
            Some(true) => (high, has_found_right) = (distance, true),
            Some(false) => low = distance + 1,
            None => return Ok(None),
        }
    }
    Ok(Some(high))
}

fn span(labels: &TraceLabels, ops: RangeInclusive<usize>, failures: Failures) -> NonAtomicSpan {
    let shape = classify(labels, &ops);
    let fixes = match (&shape, labels.ino(*ops.start())) {
        (SpanShape::RemovedEarly, _) => vec![Fix::Rework(Rework::RemoveLast { ops: ops.clone() })],
        (SpanShape::Truncated | SpanShape::UnderFinalName | SpanShape::Overwritten, Some(ino)) => {
            let ops = ops.clone();
            vec![Fix::Rework(Rework::Replace { ino, ops })]
        }
        _ => vec![Fix::Advice(shape.clone(), ops.clone())],
    };
    let cause = Cause::NonAtomic {
        ops: ops.clone(),
        shape,
    };
    let mut draft = DraftFinding::new(failures.example, failures.account, cause, fixes);
    draft.fs = failures.fs;
    NonAtomicSpan { ops, draft }
}

/// The operations of a span that change a file or a name, and play a part.
pub(super) fn changes(
    labels: &TraceLabels,
    ops: &RangeInclusive<usize>,
) -> impl Iterator<Item = usize> + Clone {
    ops.clone()
        .filter(|index| !sync_targets(labels.op(*index)).is_empty() && !labels.is_bystander(*index))
}

fn classify(labels: &TraceLabels, ops: &RangeInclusive<usize>) -> SpanShape {
    let first = *ops.start();
    let changes = || changes(labels, ops);
    if matches!(labels.op(first), OpKind::Mark(_)) {
        return SpanShape::EarlyPromise;
    }
    let is_transient = labels
        .path(first)
        .is_some_and(|path| labels.end.exactly(path).is_none());
    let is_creation = matches!(
        labels.op(first),
        OpKind::Create { .. }
            | OpKind::Mkdir { .. }
            | OpKind::Symlink { .. }
            | OpKind::Mknod { .. }
    );
    if is_creation && is_transient {
        return SpanShape::LeftBehind;
    }
    // Before any shape that would move or replace one of its steps, which only the engine can do.
    if let Some(database) = changes().find_map(|index| labels.database(index)) {
        let is_all_inside = changes().all(|index| labels.database(index) == Some(database));
        if is_all_inside && changes().count() == 1 {
            return SpanShape::TornInsideEngine(database.engine);
        } else if is_all_inside {
            return SpanShape::InsideEngine(database.engine);
        } else if labels.database(first).is_some() {
            return SpanShape::BesideEngine;
        }
    }

    // A file that was renamed into place, or filled, does harm for as long as it is there.
    let removes_it = |index: usize| {
        matches!(labels.op(index), OpKind::Unlink { .. })
            && labels.path(index) == labels.path(first)
    };
    let is_placed = matches!(
        labels.op(first),
        OpKind::Rename { .. } | OpKind::Write { .. }
    );
    if is_placed && is_transient && changes().last().is_some_and(removes_it) {
        return SpanShape::LeftBehind;
    }

    let vacated = match labels.op(first) {
        OpKind::Unlink { at } | OpKind::Rename { from: at, .. } => {
            let before = labels.trace.image_at(first).unwrap_or_default();
            before.entry_path(at)
        }
        _ => None,
    };
    if let Some(path) = vacated
        && labels.trace.start.exactly(&path).is_some()
        && changes()
            .skip(1)
            .any(|index| labels.path(index) == Some(&path))
    {
        return SpanShape::PathLeftEmpty(path);
    }
    let is_written_again = changes()
        .skip(1)
        .any(|index| labels.ino(index) == labels.ino(first));
    let takes_data_away = match labels.op(first) {
        OpKind::Unlink { .. } => true,
        OpKind::Truncate { len: 0, .. } => !is_written_again,
        _ => false,
    };
    // A further removal puts nothing in place of what went first.
    let is_removal = |index| {
        matches!(
            labels.op(index),
            OpKind::Unlink { .. } | OpKind::Rmdir { .. }
        )
    };
    if takes_data_away && !changes().skip(1).all(is_removal) {
        return SpanShape::RemovedEarly;
    }

    let edits_first_file = |index: usize| {
        let creates_it = index == first && matches!(labels.op(index), OpKind::Create { .. });
        creates_it || sync_targets(labels.op(index)).first().copied() == labels.ino(first)
    };
    if changes().all(edits_first_file) {
        classify_edit(labels, ops)
    } else if changes().any(|index| labels.database(index).is_some()) {
        SpanShape::BesideEngine
    } else {
        SpanShape::SeveralFiles
    }
}

/// For a span that changes one file. Only a file that is rewritten whole can be replaced by a rename; for a log or a
/// page file that would copy all the data for each record.
fn classify_edit(labels: &TraceLabels, ops: &RangeInclusive<usize>) -> SpanShape {
    let first = *ops.start();
    let ino = labels.ino(first);
    let is_write = |index: &usize| matches!(labels.op(*index), OpKind::Write { .. });
    let is_sync = |index: &usize| matches!(labels.op(*index), OpKind::Sync { .. });
    let is_new = ino.is_some_and(|ino| labels.trace.start.node(ino).is_none());
    let of_file = |index: &usize| labels.ino(*index) == ino;
    let mut after_a_sync = (0..labels.trace.ops.len())
        .filter(of_file)
        .skip_while(|it| !is_sync(it));
    let is_written_in_commits = after_a_sync.any(|index| is_write(&index));
    let len_before = labels.len_before(first);

    match labels.op(first) {
        OpKind::Truncate { len, .. } if *len < len_before => SpanShape::Truncated,
        _ if is_new && !is_written_in_commits => SpanShape::UnderFinalName,
        _ if !ops.clone().any(|index| labels.overwrites(index)) => {
            let mut inside = ops.clone().skip_while(|index| !is_sync(index));
            match inside.any(|index| is_write(&index)) {
                true => SpanShape::AppendedInSteps,
                false => SpanShape::Appended,
            }
        }
        _ => {
            let written = ops.clone().map(|index| match labels.op(index) {
                OpKind::Write { data, .. } => data.len() as u64,
                _ => 0,
            });
            let is_small = len_before <= PAGE_BYTES && !is_written_in_commits;
            match is_small || written.sum::<u64>() >= len_before {
                true => SpanShape::Overwritten,
                false => SpanShape::PagesOverwritten,
            }
        }
    }
}
