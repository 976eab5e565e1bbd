//! What to add to a check whose pass is true, and weaker than it looks.

use super::promise::Promise;
use super::session::Session;
use crate::diagnose::{TraceLabels, is_of_an_engine, sync_targets};
use crate::text::shown_path;
use crate::{Mark, NoVerdict, Op, OpKind, State};

/// The tears of one append are all alike, so a few tell.
const TEARS_INSPECTED_MAX: usize = 20;

/// `survivors` are crash states that passed.
pub(super) fn for_a_pass(session: &Session, survivors: &[State]) -> Result<Vec<String>, NoVerdict> {
    let check = session.check;
    let mut hints = Vec::new();
    if check.spec.then.is_none()
        && let Some(log) = torn_tail_left_in_place(session, survivors)?
    {
        hints.push(format!(
            "A torn tail of {log} is skipped, but stays in the file, where it can swallow a record that is appended after it. \
             Add --then with a command that writes one."
        ));
    }
    if check.ack.is_none()
        && check.spec.assert.is_none()
        && prints_between_writes(&session.clean.recording.trace.ops)
    {
        hints.push(
            "The program prints between its writes. If those lines report commits, add --ack."
                .into(),
        );
    }
    if !check.unchanged && session.read.is_some_and(|read| read.change().is_none()) {
        hints.push(
            "The read shows the same before and after. For maintenance, demand that with --unchanged; \
             otherwise make the read show the update."
                .into(),
        );
    }
    if !check.spec.has_commands()
        && let Some(name) = filled_under_its_final_name(session)
    {
        hints.push(format!(
            "A crash can leave {name} partial, which a comparison of bytes accepts in a new file. \
             If a later run could take it for whole, add --read."
        ));
    }
    let untried = [
        (
            !check.race.is_asked_for() && check.spec.serve.is_none(),
            "a second command at the same time (--race)",
        ),
        (!check.faults, "I/O errors (--faults)"),
    ];
    let untried: Vec<_> = untried.iter().filter(|it| it.0).map(|it| it.1).collect();
    if !untried.is_empty() {
        hints.push(format!("Not tried: {}.", untried.join(" and ")));
    }
    Ok(hints)
}

/// A new file that is there, under the name that it keeps, before it is whole.
fn filled_under_its_final_name(session: &Session) -> Option<String> {
    let labels = TraceLabels::new(&session.clean.trace);
    let is_one = |op: &usize| {
        let Some(path) = labels.path(*op) else {
            return false;
        };
        matches!(labels.op(*op), OpKind::Write { .. })
            && session.clean.before().exactly(path).is_none()
            && labels.end.exactly(path) == labels.ino(*op)
            && !session.ignored.contains(path)
    };
    let write = (0..labels.trace.ops.len()).find(is_one)?;
    Some(labels.name(write))
}

/// The name of a file that a passing state has part of an append in, which no oracle cut off.
fn torn_tail_left_in_place(
    session: &Session,
    survivors: &[State],
) -> Result<Option<String>, NoVerdict> {
    let clean = session.clean;
    for state in survivors
        .iter()
        .filter(|it| it.is_tear())
        .take(TEARS_INSPECTED_MAX)
    {
        let ruling = session.rule(state, &Promise::default().until(state))?;
        if ruling.is_none_or(|ruling| !ruling.recovering.is_empty()) {
            continue;
        }
        let files = state.image();
        for path in files
            .changes_from(clean.before())
            .into_iter()
            .map(|change| change.path)
        {
            let lengths =
                [clean.before(), &files, &clean.after].map(|it| it.file(&path).map(|it| it.len()));
            if let [Some(before), Some(now), Some(after)] = lengths
                && (before + 1..after).contains(&now)
                // A file that is replaced whole has no tail, whatever its length in between.
                && clean.before().exactly(&path) == clean.after.exactly(&path)
                && !session.ignored.contains(&path)
                // An engine looks after its own tails.
                && !is_of_an_engine(&path, &clean.after)
            {
                return Ok(Some(shown_path(&path)));
            }
        }
    }
    Ok(None)
}

fn prints_between_writes(ops: &[Op]) -> bool {
    let is_write = |op: &&Op| !sync_targets(&op.kind).is_empty();
    let is_output = |op: &&Op| matches!(op.kind, OpKind::Mark(Mark::Output(_)));
    let mut rest = ops.iter();
    rest.find(is_write).is_some() && rest.find(is_output).is_some() && rest.find(is_write).is_some()
}
