//! Causes and fixes in words. Nothing is decided here.
//!
//! Advice is part of the verdict: it must be something that the user can do, and that loses no data.

use std::ops::RangeInclusive;

use super::draft::{Cause, DraftFinding, Fix, MissingSync, Overtaker, SpanShape};
use super::edit::{Account, AddedSync, Rework, sync_targets};
use super::idioms;
use super::labels::{Note, TraceLabels};
use super::missing_syncs::overtaker;
use super::spans::changes;
use crate::origin::Origin;
use crate::text::{listed, printable, shown_path};
use crate::{Harm, Mark, OpKind, Rejected};

const SYNC_LINES_MAX: usize = 8;
const LOST_NOTED_MAX: usize = 3;
/// So much of the end of a file tells text from other bytes.
const TAIL_BYTES: u64 = 64;

/// The cause in one line.
pub(super) fn summary(labels: &TraceLabels, draft: &DraftFinding) -> String {
    match &draft.cause {
        Cause::NonAtomic { ops, shape } => span_summary(labels, ops, shape),
        _ if draft.kind() == Harm::Undone => undone_summary(labels, &draft.account).into(),
        Cause::Overtaken { by, syncs } => overtaken_summary(labels, *by, syncs),
        Cause::Unexplained => "a crash can leave files that are rejected".into(),
    }
}

fn undone_summary(labels: &TraceLabels, account: &Account) -> &'static str {
    let mut marks = labels.trace.marks(account.point);
    if marks.clone().any(|mark| *mark == Mark::NextWrite) {
        "the next write can vanish after it has succeeded"
    } else if marks.clone().any(|mark| *mark == Mark::Restart) {
        "a second crash can undo what the first left safe"
    } else if marks.any(Mark::is_acknowledgement) {
        "a commit can vanish after it was acknowledged; what remains is consistent"
    } else {
        "the update can vanish after exit 0; the old data is intact"
    }
}

fn overtaken_summary(labels: &TraceLabels, by: Overtaker, syncs: &[MissingSync]) -> String {
    let mut in_order = syncs.to_vec();
    // The finding for a database has every sync that it lacks. The summary tells of those like the example.
    in_order.retain(|missing| overtaker(labels, *missing) == by);
    in_order.sort_by_key(|missing| missing.sync);
    // A file that was written under a temporary name is known by the one that it has when it is overtaken.
    let name_behind = |it: &MissingSync| match labels.op(it.lost) {
        OpKind::Write { ino, .. } => labels.name_at(*ino, it.sync.before),
        _ => labels.name(it.lost),
    };
    let behind = listed(in_order.iter().map(name_behind));
    let ahead = listed(in_order.iter().map(|it| labels.name(it.sync.before)));
    let shown = syncs[0].sync;
    let is_one_file = |it: &MissingSync| name_behind(it) == labels.name(it.sync.before);

    match (by, labels.op(shown.before)) {
        (Overtaker::Promise, OpKind::Mark(Mark::Exit(_))) => {
            format!("the change to {behind} can be lost or partial after exit 0")
        }
        (Overtaker::Promise, _) => {
            format!("the change to {behind} can be lost after the program has reported it")
        }
        (Overtaker::OwnName, _) => {
            let writes_it = |op: &usize| matches!(labels.op(*op), OpKind::Write { ino, .. } if *ino == shown.ino);
            match (0..shown.before).filter(writes_it).count() {
                0 | 1 => format!("{ahead} can come back empty or zero-filled"),
                _ => format!("{ahead} can come back empty, partial or zero-filled"),
            }
        }
        (Overtaker::Removal, _) => format!("{ahead} can be gone before {behind} is on the disk"),
        (Overtaker::Change, _) if syncs.iter().any(is_one_file) => {
            let pair = |it: &MissingSync| [name_behind(it), labels.name(it.sync.before)];
            let names = listed(in_order.iter().flat_map(pair));
            format!("the unsynced changes to {names} can reach the disk out of order")
        }
        (Overtaker::Change, _) => format!("{ahead} can reach the disk before {behind}"),
    }
}

/// The files that a span changes. A database goes by its own name, and a file that is renamed by its last.
fn changed_names(labels: &TraceLabels, ops: &RangeInclusive<usize>) -> String {
    let renames = ops
        .clone()
        .filter(|op| matches!(labels.op(*op), OpKind::Rename { .. }));
    let renamed_at: foldhash::HashMap<_, _> = renames.map(|op| (labels.ino(op), op)).collect();
    let has_last_name = |op: &usize| {
        renamed_at
            .get(&labels.ino(*op))
            .is_none_or(|last| op >= last)
    };
    let name = |op: usize| match labels.database(op) {
        Some(database) => shown_path(&database.path),
        None => labels.name(op),
    };
    listed(changes(labels, ops).filter(has_last_name).map(name))
}

/// The last operation of a span that changes anything; its very last may be a sync or the exit.
fn last_change(labels: &TraceLabels, ops: &RangeInclusive<usize>) -> usize {
    changes(labels, ops).last().unwrap_or(*ops.end())
}

fn span_summary(labels: &TraceLabels, ops: &RangeInclusive<usize>, shape: &SpanShape) -> String {
    let name = labels.name(*ops.start());
    let last_name = labels.name(last_change(labels, ops));
    match shape {
        SpanShape::EarlyPromise => match labels.op(*ops.start()) {
            OpKind::Mark(Mark::Exit(_)) => {
                format!("the program exits before {last_name} is written")
            }
            _ => format!("the program reports success before {last_name} is written"),
        },
        SpanShape::PathLeftEmpty(path) => {
            format!(
                "{} is taken away before its new version is in place",
                shown_path(path)
            )
        }
        SpanShape::LeftBehind => {
            format!("a crash can leave {name} behind, and the next run does not cope")
        }
        SpanShape::RemovedEarly => match labels.op(*ops.start()) {
            OpKind::Truncate { .. } => format!("{name} is emptied before {last_name} is in place"),
            _ => format!("{name} is removed before {last_name} is in place"),
        },
        SpanShape::Truncated => {
            format!(
                "{name} is truncated and rewritten in place, so it can be left empty or partial"
            )
        }
        SpanShape::UnderFinalName => {
            format!("{name} is written under its final name, so it can be left empty or partial")
        }
        SpanShape::Appended => format!("{name} can be left with part of the append"),
        SpanShape::TornInsideEngine(engine) => format!(
            "{name} can be left with part of a write, and {} does not recover from that",
            engine.name
        ),
        SpanShape::AppendedInSteps => {
            format!("{name} can be left with only some of its new records")
        }
        SpanShape::Overwritten | SpanShape::PagesOverwritten => {
            format!("{name} is overwritten in place, so it can be left part old and part new")
        }
        SpanShape::SeveralFiles | SpanShape::BesideEngine | SpanShape::InsideEngine(_) => {
            let names = changed_names(labels, ops);
            format!(
                "the update of {names} takes several steps, and a crash between them leaves a mix"
            )
        }
    }
}

/// The part that some operations play.
pub(super) fn notes(labels: &TraceLabels, draft: &DraftFinding) -> Vec<Note> {
    let mut notes = match &draft.cause {
        Cause::Overtaken { by, syncs } => {
            let ahead = syncs[0].sync.before;
            // Others may be lost in the example too, such as the lines of a log that nobody reads.
            let is_cured = |lost: &usize| {
                let targets = sync_targets(labels.op(*lost));
                syncs.iter().any(|it| targets.contains(&it.sync.ino))
            };
            let mut notes = loss_notes(labels, draft.account.lost().filter(is_cured), ahead);
            let note = match by {
                Overtaker::Promise => "comes before that is durable",
                _ => "reaches the disk first",
            };
            notes.push((ahead, note.into()));
            notes
        }
        Cause::NonAtomic { ops, shape } => span_notes(labels, ops, shape),
        Cause::Unexplained => loss_notes(labels, draft.account.lost(), draft.account.point),
    };
    if let Some(torn) = write_cut_inside_a_character(labels, draft) {
        match notes.iter_mut().find(|(op, _)| *op == torn) {
            Some((_, note)) => note.push_str("; here it is cut inside a UTF-8 character"),
            None => notes.push((torn, "is cut inside a UTF-8 character".into())),
        }
    }
    notes
}

/// The write after which the example's file ends inside a character. A tear, the edge of a page and the edge of a
/// program's buffer can each leave it so.
fn write_cut_inside_a_character(labels: &TraceLabels, draft: &DraftFinding) -> Option<usize> {
    let account = &draft.account;
    let files = std::cell::LazyCell::new(|| draft.example.state.image());
    let ends_inside = |op: &usize| {
        let OpKind::Write { ino, offset, data } = labels.op(*op) else {
            return false;
        };
        let Some(content) = files.node(*ino).and_then(|node| node.content()) else {
            return false;
        };
        let len = content.len() as u64;
        let is_the_last = (offset + 1..=offset + data.len() as u64).contains(&len);
        is_the_last && is_cut_text(&content.bytes(len.saturating_sub(TAIL_BYTES)..len))
    };
    let mut suspects = account.lost().chain(account.point.checked_sub(1));
    suspects.find(ends_inside)
}

/// Whether the tail of a file is text, but for a last character that lacks some of its bytes.
fn is_cut_text(tail: &[u8]) -> bool {
    // The tail itself may begin inside a character.
    let is_cut = |skipped: usize| {
        let error = tail.get(skipped..).and_then(|it| str::from_utf8(it).err());
        error.is_some_and(|it| it.error_len().is_none())
    };
    !tail.contains(&0) && (0..4).any(is_cut)
}

/// Notes on the first operations before `ahead` that are lost.
fn loss_notes(labels: &TraceLabels, lost: impl Iterator<Item = usize>, ahead: usize) -> Vec<Note> {
    let note = |lost: usize| {
        let targets = sync_targets(labels.op(lost));
        let covers = |op: &usize| matches!(labels.op(*op), OpKind::Sync { ino, .. } if targets.contains(ino));
        match (ahead..labels.trace.ops.len()).find(covers) {
            Some(sync) => (lost, format!("not synced until #{}", sync + 1)),
            None => (lost, "never synced".into()),
        }
    };
    let losses = lost.filter(|lost| *lost < ahead);
    losses.take(LOST_NOTED_MAX).map(note).collect()
}

fn span_notes(labels: &TraceLabels, ops: &RangeInclusive<usize>, shape: &SpanShape) -> Vec<Note> {
    let first_note = match shape {
        SpanShape::EarlyPromise | SpanShape::RemovedEarly => "comes too early",
        SpanShape::PathLeftEmpty(_) => "leaves the name empty",
        SpanShape::LeftBehind => "is meant to go again",
        SpanShape::Truncated => "destroys the only copy",
        SpanShape::UnderFinalName => "shows the file before it is whole",
        SpanShape::Appended | SpanShape::TornInsideEngine(_) => "can stop part way",
        SpanShape::Overwritten | SpanShape::PagesOverwritten => "changes the only copy",
        SpanShape::AppendedInSteps
        | SpanShape::SeveralFiles
        | SpanShape::BesideEngine
        | SpanShape::InsideEngine(_) => "takes effect first",
    };
    let mut notes = vec![(*ops.start(), first_note.into())];
    let last = last_change(labels, ops);
    if last > *ops.start() {
        notes.push((last, "the data is wrong until this is done".into()));
    }
    notes
}

/// One line for each fix, with no repeats.
pub(super) fn fixes(labels: &TraceLabels, fixes: &[Fix]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut syncs = 0;
    for fix in fixes {
        syncs += usize::from(matches!(fix, Fix::Sync(_)));
        let line = match fix {
            Fix::Sync(_) if syncs > SYNC_LINES_MAX => continue,
            Fix::Sync(sync) => sync_fix(labels, *sync),
            Fix::Rework(rework) => rework_fix(labels, rework),
            Fix::Setting(engine) => format!("in {}, {}", engine.name, engine.setting),
            Fix::BeyondSettings(engine, sync) => format!(
                "{} has no setting that syncs {} (the directory) here; fsync it yourself once the database is \
                 open and before you report a commit, which narrows the risk",
                engine.name,
                labels.name_at(sync.ino, sync.before)
            ),
            Fix::Uncovered(engine, lost) => format!(
                "{} has no setting that syncs {}; keep a copy of that file, and run `sync -f .` right after \
                 the command, which narrows the risk",
                engine.name,
                labels.name(*lost)
            ),
            Fix::InsideEngine(engine, sync) => format!(
                "{name} syncs this commit already, so no setting helps; {name} itself must {}",
                sync_fix(labels, *sync),
                name = engine.name
            ),
            Fix::AroundCommand(missing) => format!(
                "no sync can go between the calls of `{}`: have it write to a temporary file of your own, \
                 sync that, move it into place, and sync the directory",
                printable(labels.file_command(missing.lost).unwrap_or_default())
            ),
            Fix::Advice(shape, ops) => advice(labels, shape, ops),
        };
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    if syncs > SYNC_LINES_MAX {
        lines.push(format!(
            "and {} more syncs of the same kind",
            syncs - SYNC_LINES_MAX
        ));
    }
    lines
}

fn sync_fix(labels: &TraceLabels, AddedSync { before, ino }: AddedSync) -> String {
    let mut what = labels.name_at(ino, before);
    if labels.is_directory(ino) {
        what.push_str(" (the directory)");
    }
    let changes_it = |op: &usize| sync_targets(labels.op(*op)).contains(&ino);
    let after = (0..before).rfind(changes_it);
    let after_number = after.map_or(0, |op| op + 1);
    let of_earlier = after.map(|op| labels.origin(op)).unwrap_or_default();
    let of_later = labels.origin(before);
    let line = |origin: &Origin| origin.sources.first()?.name_and_line();
    let lines = match (line(&of_earlier), line(&of_later)) {
        (Some(earlier), Some(later)) if earlier != later => format!(" ({earlier} and {later})"),
        (Some(earlier), None) => format!(" ({earlier})"),
        _ => String::new(),
    };
    let words = match (after, labels.op(before)) {
        // A sync right after the change would not do: the kill can come before that too.
        (Some(after), _) if labels.restarts_between(after, before) => {
            // Closing a file drops the locks that an engine in the same process holds on it.
            let is_locked = labels.database(after).is_some() && !labels.is_directory(ino);
            let when = match is_locked {
                true => "before it opens the database",
                false => "at its start",
            };
            format!(
                "have every run fsync {what} {when}, since one that was killed leaves #{after_number} unsynced \
                 and #{} relies on it{lines}",
                before + 1
            )
        }
        (_, OpKind::Mark(Mark::Exit(_))) => format!("fsync {what} after #{after_number}{lines}"),
        _ => format!(
            "fsync {what} between #{after_number} and #{}{lines}",
            before + 1
        ),
    };

    let language = of_earlier.language.or(of_later.language);
    let code = language.and_then(|language| {
        let path = labels.trace.image_at(before).ok()?.paths(ino).pop();
        match labels.is_directory(ino) {
            true => Some(idioms::sync_directory(language, &path?)),
            false => idioms::sync_file(language, path.as_deref()),
        }
    });
    words + &code.map_or_else(String::new, |code| format!(": {code}"))
}

fn rework_fix(labels: &TraceLabels, rework: &Rework) -> String {
    match rework {
        Rework::Replace { ops, .. } => {
            let name = labels.name(*ops.start());
            let replace = format!(
                "write a temporary file, fsync it, rename it to {name}, then fsync the directory"
            );
            let syscall = labels.trace.ops[*ops.start()].syscall;
            if syscall.follows_refused_move {
                stage_beside(&name)
            } else if syscall.is_under_lock {
                // A lock belongs to a file and not to its name, so a rename would let a second writer in.
                format!(
                    "move the lock from {name} to a file that is never replaced, such as {name}.lock; then {replace}"
                )
            } else {
                replace
            }
        }
        Rework::RemoveLast { ops } => {
            let last = last_change(labels, ops);
            let name = labels.name(*ops.start());
            let (verb, synced) = match labels.op(*ops.start()) {
                OpKind::Truncate { .. } => ("truncate", "it"),
                _ => ("unlink", "the directory"),
            };
            format!(
                "{verb} {name} only after #{}, once {} and its directory are synced; then fsync {synced}",
                last + 1,
                labels.name(last)
            )
        }
    }
}

/// For a program that has its temporary file and its rename already.
fn stage_beside(name: &str) -> String {
    format!(
        "make the temporary file beside {name}, fsync it, rename it, then fsync the directory; from another \
         file system the rename fails with EXDEV, and the move becomes a copy"
    )
}

fn advice(labels: &TraceLabels, shape: &SpanShape, ops: &RangeInclusive<usize>) -> String {
    let name = labels.name(*ops.start());
    let syncs_it = |op: usize| {
        matches!(labels.op(op), OpKind::Sync { .. }) && labels.ino(op) == labels.ino(*ops.start())
    };
    match shape {
        _ if labels.trace.ops[*ops.start()].syscall.follows_refused_move => stage_beside(&name),
        // What is synced is meant to outlast a crash, so to remove it could lose data.
        SpanShape::LeftBehind if (0..*ops.end()).any(syncs_it) => format!(
            "mend the recovery: if {name} is a log, have every reader replay each kind of record in it, also when \
             some have been applied already; if it holds no data, have the next run ignore or remove it"
        ),
        SpanShape::EarlyPromise => {
            let last = last_change(labels, ops);
            format!("finish and sync #{} before #{}", last + 1, ops.start() + 1)
        }
        SpanShape::PathLeftEmpty(path) => {
            let name = shown_path(path);
            format!(
                "leave {name} in place: write a temporary file, fsync it, rename it over {name}, \
                 then fsync the directory"
            )
        }
        SpanShape::LeftBehind => format!(
            "have the next run ignore or remove a stale {name}; for a lock, prefer flock, which ends with its holder"
        ),
        SpanShape::Appended => format!(
            "end each record with a terminator or a checksum; have readers skip a torn tail of {name}, \
             and every writer, start-up code included, cut the file back to its last whole record before it appends"
        ),
        SpanShape::AppendedInSteps => format!(
            "end the batch with a commit record; have readers skip the tail of {name} after the last one, \
             and writers cut it off before they append"
        ),
        SpanShape::PagesOverwritten => format!(
            "write an intent first: put the new pages in a checksummed journal, fsync it, and only then \
             overwrite {name}; replay a whole journal at the next start"
        ),
        SpanShape::BesideEngine => format!(
            "{} cannot commit together, so make the steps safe to repeat: write all the data and a \"done\" mark \
             in one transaction, and have a run that finds the mark do only the steps after it. \
             Before those steps, fsync the database's directory: a kill can leave a commit unsynced",
            changed_names(labels, ops)
        ),
        SpanShape::InsideEngine(engine) => format!(
            "make these changes one transaction; if they are one, in {}, {}",
            engine.name, engine.when_half_done
        ),
        SpanShape::TornInsideEngine(engine) => {
            format!("in {}, {}", engine.name, engine.when_half_done)
        }
        SpanShape::SeveralFiles
        | SpanShape::RemovedEarly
        | SpanShape::Truncated
        | SpanShape::UnderFinalName
        | SpanShape::Overwritten => format!(
            "commit in one step: write and sync the new {name} under a new name; switch with a single rename, \
             of a file that says which names are current; remove the old data last"
        ),
    }
}

/// A state that fails even with the fixes applied.
pub(super) fn remaining(account: &Account, rejected: &Rejected) -> String {
    let models = rejected.state.models();
    format!(
        "after #{} on {models}, {}",
        account.point, rejected.failure.symptom
    )
}
