//! Findings that need no crash: the clean run itself breaks a promise.

use super::case::{Objection, broken_read, changed_read};
use super::promise::Promise;
use super::session::{Evidence, Session};
use crate::diagnose::{Account, TraceLabels, log_left_behind, sync_targets};
use crate::{Failure, Finding, Harm, Mark, NoVerdict, OpKind};

const SUSPECTS_NOTED_MAX: usize = 4;

/// A run after which the read fails, though it had worked before.
pub(super) fn broken_result(session: &Session) -> Option<Evidence> {
    let failure = broken_read(session.read?.breakage()?);
    let summary = "a whole run, with no crash, breaks the read";
    let fix = "leave the files in a form that the reader knows, and keep all that they refer to";
    Some(Evidence {
        objection: Objection::BrokenRead,
        ..of_finished_files(session, failure, summary, fix)
    })
}

/// Under `--unchanged`, a run that changes what the read shows.
pub(super) fn changed_result(session: &Session) -> Option<Evidence> {
    let read = session.read.filter(|_| session.check.unchanged)?;
    let difference = read.change()?;
    let summary = "a whole run, with no crash, changes what the read shows";
    let [old, new] = read.old_and_new();
    let fix = match (old.lines_beyond(new), new.lines_beyond(old)) {
        (None, Some(_)) => {
            "nothing is lost, and something is added; if that had been deleted, keep each deletion, such as a \
             tombstone, for as long as any older copy of its record is kept"
        }
        _ => {
            "carry over all that the read showed before, the contents of any log or journal included"
        }
    };
    Some(Evidence {
        objection: Objection::ChangedRead,
        ..of_finished_files(session, changed_read(difference), summary, fix)
    })
}

/// A run that acknowledges an item which the read lacks at its end.
pub(super) fn lost_item(session: &Session) -> Result<Option<Evidence>, NoVerdict> {
    let clean = session.clean;
    // A server is killed in the end, so its last files are a crash state like any other.
    if clean.promise.items.is_empty() || session.check.spec.serve.is_some() {
        return Ok(None);
    }
    let ruling = session.panel.rule_on(&clean.after, &clean.promise)?;
    let summary = "a whole run, with no crash, loses an item that it acknowledged";
    let fix = "keep each item that was acknowledged; if the program is meant to remove it, or the read \
               prints it in another form, let --ack capture only what the read goes on showing";
    Ok(ruling.failure.map(|mut failure| {
        failure.kind = Harm::Corrupt;
        of_finished_files(session, failure, summary, fix)
    }))
}

/// A finding about the finished files, which points out where the run took data away.
fn of_finished_files(session: &Session, failure: Failure, summary: &str, fix: &str) -> Evidence {
    let clean = session.clean;
    let mut finding = Finding::new(failure, session.check.models, summary);
    finding.fix = vec![log_left_behind(clean.before(), &clean.after).unwrap_or(fix.into())];
    let labels = TraceLabels::new(&clean.trace);
    let takes_away = |index: &usize| {
        matches!(
            labels.op(*index),
            OpKind::Rename { .. } | OpKind::Unlink { .. } | OpKind::Truncate { .. }
        )
    };
    let suspects = (0..clean.trace.ops.len()).filter(takes_away);
    let note = |index| (index, "moves or removes data".into());
    let notes: Vec<_> = suspects.take(SUSPECTS_NOTED_MAX).map(note).collect();
    let account = Account::with_no_loss(clean.trace.ops.len());
    finding.steps = labels.steps(&account, &notes);
    Evidence::new(finding, clean.after.clone(), clean.promise.clone())
}

/// Under `--ack`, an acknowledgement that is printed before its write. The search cannot see that: the result at
/// the acknowledgement is legal by definition.
pub(super) fn early_acknowledgement(session: &Session) -> Result<Option<Evidence>, NoVerdict> {
    let Some(commit) = session.commits.early_acknowledgement() else {
        return Ok(None);
    };
    let trace = &session.clean.trace;
    let mark = OpKind::Mark(Mark::Acknowledged(commit));
    let index = trace.ops.iter().position(|op| op.kind == mark);
    let index = index.expect("a result comes from an acknowledgement");
    let write = (index..trace.ops.len()).find(|op| !sync_targets(&trace.ops[*op].kind).is_empty());

    let symptom =
        format!("at acknowledgement {commit}, read shows nothing new; more follows the last one");
    let summary = format!("commit {commit} is acknowledged before it is written");
    let mut finding = Finding::new(
        Failure::new(Harm::Undone, symptom),
        session.check.models,
        summary,
    );
    finding.fix =
        vec!["write and sync each commit, and only then print its acknowledgement".into()];
    let mut notes = vec![(index, "comes too early".into())];
    notes.extend(write.map(|op| (op, "is what it should have waited for".into())));
    finding.steps = TraceLabels::new(trace).steps(&Account::with_no_loss(index + 1), &notes);

    // What was really promised is the next result.
    let promise = Promise {
        acknowledged: commit + 1,
        ..Promise::at_end_of(&trace.cut(index + 1))
    };
    Ok(Some(Evidence {
        objection: Objection::EarlyAcknowledgement,
        ..Evidence::new(finding, trace.image_at(index)?, promise)
    }))
}
