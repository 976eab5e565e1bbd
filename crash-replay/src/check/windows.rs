//! Causes that no sync can cure: stretches of a program during which the files are wrong even if every
//! operation is durable at once.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::diagnose::Cause;
use super::examiner::Survey;
use super::remedy::{Edited, Rework, sync_targets};
use super::story::{Story, listed};
use crate::{Mark, ModelSet, OpKind};

/// From the operation that makes the files wrong to the one that makes them right again.
pub(super) struct Window {
    pub ops: RangeInclusive<usize>,
    pub rework: Option<Rework>,
    pub cause: Cause,
}

/// `survey` is of `synced`, the recording with a sync after every operation.
pub(super) fn find(story: &Story, synced: &Edited, survey: &Survey) -> Vec<Window> {
    let mut failing_during = BTreeMap::<_, Vec<_>>::new();
    for failing in &survey.failing {
        let last = synced.account(&failing.state).point.saturating_sub(1);
        failing_during.entry(last).or_default().push(failing);
    }
    let whole = survey
        .passing
        .iter()
        .filter(|state| !state.is_tear())
        .map(|state| synced.account(state));
    let mut right_after: Vec<_> = whole
        .filter(|it| it.lost().next().is_none())
        .filter_map(|it| it.point.checked_sub(1))
        .collect();
    right_after.sort_unstable();

    let mut windows = Vec::new();
    while let Some((&first, _)) = failing_during.first_key_value() {
        let last = right_after
            .get(right_after.partition_point(|op| *op < first))
            .copied();
        let last = last.unwrap_or(story.trace.ops.len() - 1);
        let later = failing_during.split_off(&(last + 1));
        let inside: Vec<_> = std::mem::replace(&mut failing_during, later)
            .into_values()
            .flatten()
            .collect();
        // The state that the most file systems share makes the best example.
        let rank = |index: &usize| {
            let failing = inside[*index];
            (
                failing.failure.kind,
                std::cmp::Reverse(failing.state.models().iter().count()),
                failing.state.is_tear(),
            )
        };
        let example = inside[(0..inside.len())
            .min_by_key(rank)
            .expect("a window starts with a failing state")];
        let mut cause = Cause::new(example.clone(), synced.account(&example.state));
        cause.fs = inside
            .iter()
            .fold(ModelSet::EMPTY, |all, failing| all | failing.state.models());
        let rework = explain(story, first..=last, &mut cause);
        windows.push(Window {
            ops: first..=last,
            rework,
            cause,
        });
    }
    windows
}

fn explain(story: &Story, ops: RangeInclusive<usize>, cause: &mut Cause) -> Option<Rework> {
    let (first, last) = (*ops.start(), *ops.end());
    let changes = || {
        ops.clone()
            .filter(|index| !sync_targets(story.op(*index)).is_empty())
    };
    let (name, last_name) = (story.name(first), story.name(last));
    let [first_number, last_number] = [first + 1, last + 1];
    let edits_one_file = changes().all(|index| {
        let is_edit = sync_targets(story.op(index)).first().copied() == story.ino(first);
        is_edit || (index == first && matches!(story.op(index), OpKind::Create { .. }))
    });
    let is_whole = cause.account.lost().next().is_none();
    let commits_inside = is_whole
        && ops
            .clone()
            .any(|index| matches!(story.op(index), OpKind::Sync { .. }));
    let via_temporary =
        format!("write a temporary file, fsync it, rename it to {name}, then fsync the directory");
    let replace = story.ino(first).map(|ino| Rework::Replace {
        ino,
        ops: ops.clone(),
    });
    let before = story.trace.image_at(first).unwrap_or_default();
    let len = |ino| {
        before
            .node(ino)
            .and_then(|node| node.content())
            .map_or(0, |content| content.len() as u64)
    };
    let vacated = match story.op(first) {
        OpKind::Unlink { at } | OpKind::Rename { from: at, .. } => before.entry_path(at),
        _ => None,
    };
    let vacated = vacated.filter(|path| story.trace.start.exactly(path).is_some());
    let refilled = vacated.filter(|path| {
        changes()
            .skip(1)
            .any(|index| story.path(index) == Some(path))
    });

    let end = story.trace.end().unwrap_or_default();
    let is_transient = story
        .path(first)
        .is_some_and(|path| end.exactly(path).is_none());
    let destroys = refilled.is_some()
        || matches!(
            story.op(first),
            OpKind::Truncate { .. } | OpKind::Create { .. }
        );
    cause.may_be_a_step = is_whole && !destroys && cause.failing.failure.is_readable;

    let (summary, first_note, fix, rework) = match (story.op(first), refilled) {
        (OpKind::Mark(mark), _) => {
            let tells = if matches!(mark, Mark::Exit(_)) { "exits" } else { "reports success" };
            let fix = format!("finish and sync #{last_number} before #{first_number}");
            (format!("the program {tells} before {last_name} is written"), "comes too early", vec![fix], None)
        }
        (_, Some(path)) => {
            let name = super::reading::shown_path(&path);
            let fix = format!("leave {name} in place: write a temporary file, fsync it, rename it over {name}, then fsync the directory");
            (format!("{name} is taken away before its new version is in place"), "leaves the name empty", vec![fix], None)
        }
        (OpKind::Create { .. } | OpKind::Mkdir { .. } | OpKind::Symlink { .. }, _) if is_transient => (
            format!("a crash can leave {name} behind, and the next run does not cope"),
            "is meant to go again",
            vec![format!("have the next run ignore or remove a stale {name}; for a lock, prefer flock, which ends with its holder")],
            None,
        ),
        (OpKind::Unlink { .. }, _) if first < last => (
            format!("{name} is removed before {last_name} is in place"),
            "comes too early",
            vec![format!("unlink {name} only after #{last_number}, once {last_name} and its directory are synced; then fsync the directory")],
            Some(Rework::RemoveLast { ops: ops.clone() }),
        ),
        (OpKind::Truncate { .. }, _) if edits_one_file => (
            format!("{name} is truncated and rewritten in place, so it can be left empty or partial"),
            "destroys the only copy",
            vec![via_temporary],
            replace,
        ),
        (OpKind::Create { ino, .. } | OpKind::Write { ino, .. }, _)
            if edits_one_file && story.trace.start.node(*ino).is_none() => (
            format!("{name} is written under its final name, so it can be left empty or partial"),
            "shows the file before it is whole",
            vec![via_temporary],
            replace,
        ),
        (OpKind::Write { ino, offset, .. }, _) if edits_one_file && !commits_inside && *offset >= len(*ino) => (
            format!("{name} can be left with part of the append, and the reader does not cope"),
            "can stop part way",
            vec![
                via_temporary,
                "or have readers skip an unfinished tail, and writers cut it off or end its line before they append".into(),
            ],
            replace,
        ),
        (OpKind::Write { .. } | OpKind::Fallocate { .. }, _) if edits_one_file && !commits_inside => (
            format!("{name} is overwritten in place, so it can be left part old and part new"),
            "changes the only copy",
            vec![via_temporary],
            replace,
        ),
        _ => {
            let lasting = |index: &usize| {
                let is_renamed_later = |later| matches!(story.op(later), OpKind::Rename { .. }) && story.ino(later) == story.ino(*index);
                !(index + 1..=last).any(is_renamed_later)
            };
            let names = listed(changes().filter(lasting).map(|index| story.name(index)));
            let fix = "commit in one step: write the new data under new names, then switch to it with a single rename";
            (format!("the update of {names} takes several steps, and a crash between them leaves a mix"), "takes effect first", vec![fix.into()], None)
        }
    };
    cause.summary = summary;
    cause.fix = fix;
    cause.notes = vec![(first, first_note.into())];
    if first < last {
        cause
            .notes
            .push((last, "the data is wrong until this is done".into()));
    }
    rework
}
