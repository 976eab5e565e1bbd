//! The likely cause and the usual fix of a violation that no edit of a trace explains.
//!
//! These are never proved, so they are always labelled as suggestions.

use crash_replay::{Failure, FaultKind, Finding, Harm, ModelSet};

use crate::report::{Property, Suite};
use crate::violation::{Circumstance, Violation};

const WITH_NO_FAILURE: (&str, &str) = (
    "the store and the model disagree with no crash or fault at all",
    "follow the steps above in both, and correct the one that is wrong",
);

pub(crate) fn suggestion(suite: Suite, violation: &Violation) -> Finding {
    let is_unsound = violation.property == Property::Sound;
    let circumstance = violation.circumstance.filter(|_| !is_unsound);
    let (cause, fix) = match (violation.fault, suite, violation.property) {
        _ if circumstance == Some(Circumstance::StaleHandle) => (
            "a handle acts on what it remembers, after another process has changed the files",
            "once the lock is held, compare what is remembered with the files, and sync what another writer left",
        ),
        _ if violation.circumstance == Some(Circumstance::OrderOfThreads) => (
            "the outcome depends on how far one of the store's own threads has come",
            "before that thread publishes its work, check under a lock that what it began from is still current",
        ),
        (Some(fault), _, property) => after_a_fault(fault.kind, property),
        _ if circumstance == Some(Circumstance::InheritedWork) => (
            "a process builds on the unfinished or unsynced work of another",
            "cut off what is not whole, and sync the files and folders that are kept before acknowledging anything",
        ),
        _ if circumstance == Some(Circumstance::NoFailure) => WITH_NO_FAILURE,
        (None, Suite::Locks, Property::Sound) => (
            "the processes wait for each other, or one of them panics",
            "take locks in one order, and release each on every path",
        ),
        (None, Suite::Locks, _) => (
            "one process acts on what another is changing",
            "hold one lock from the first read of an update to its last write, and have readers take it or start over",
        ),
        (None, Suite::Faults, Property::Sound) => after_a_fault(FaultKind::Io, Property::Sound),
        (None, _, Property::Sound) => (
            "the store does not cope with these files or operations",
            "check each length and offset that is read from a file, and return an error",
        ),
        (None, Suite::Model | Suite::Fuzz, _) if violation.crash.is_none() => WITH_NO_FAILURE,
        (None, ..) => (
            "the recovery does not undo or finish what was cut off",
            "have it cut off what is not whole, and sync what it keeps before it builds on that",
        ),
    };
    let failure = Failure::new(Harm::Corrupt, &violation.message);
    let models = violation
        .crash
        .as_ref()
        .map_or(ModelSet::EMPTY, |crash| crash.fs);
    let mut finding = Finding::new(failure, models, cause);
    finding.fix.push(fix.into());
    finding.fault = violation.fault;
    finding
}

fn after_a_fault(kind: FaultKind, broken: Property) -> (&'static str, &'static str) {
    match (kind, broken) {
        (_, Property::Sound) => (
            "the path that handles this error is not finished",
            "return the error to the caller, after removing any temporary file",
        ),
        (FaultKind::FailedSync, _) => (
            "the store relies on pages that a failed sync dropped; they can still be read, but no later sync writes them",
            "after a failed sync, acknowledge nothing until those bytes are cut off or written again, by this handle or the next",
        ),
        (FaultKind::ReadError | FaultKind::TooManyFiles, _) => (
            "a file that could not be read is taken for missing or ended",
            "go on without a file only if the error is NotFound",
        ),
        _ => (
            "a change that failed is counted as made, or a part of it stays behind",
            "return the error, and cut the file back to its last whole record before the next write",
        ),
    }
}
