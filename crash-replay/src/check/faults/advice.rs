//! A mishandled fault in words: what the program did after it, and what it should have done.

use super::plan::Span;
use crate::diagnose::{Account, Note, TraceLabels, sync_targets};
use crate::finding::Culprit;
use crate::text::printable;
use crate::{
    Caller, Exit, Failure, FallibleCall, Fault, FaultKind, Finding, Harm, ModelSet, OpKind, Trace,
};

/// So many of the removals, renames and truncates that follow a fault are pointed out.
const SEQUELS_NOTED_MAX: usize = 4;

/// A fault, as it struck one run.
pub(in crate::check) struct Mishap {
    pub fault: Fault,
    pub(super) span: Span,
    /// The call, in words.
    pub call: String,
    pub caller: Caller,
    /// How many operations came before it.
    pub point: usize,
    pub exit: Exit,
}

/// Where the harm shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Aftermath {
    /// In the files that the program leaves.
    FilesLeft,
    /// The program never ends.
    Hang,
    /// Once the cache has forgotten what a failed sync dropped.
    DroppedPages,
    /// After a crash.
    Crash,
    /// After a restart and a power cut.
    Restart,
}

impl Mishap {
    /// A fault that strikes once, or lasts to the end of the run.
    pub fn of(fault: Fault, call: &FallibleCall, caller: Caller, point: usize, exit: Exit) -> Self {
        Self {
            fault,
            span: if fault.lasting {
                Span::Lasting
            } else {
                Span::Once
            },
            call: printable(&call.to_string()),
            caller,
            point,
            exit,
        }
    }

    /// For harm that shows in the files that the run leaves, or in a power cut after it.
    pub fn finding_at_the_end(
        &self,
        trace: &Trace,
        is_crashed: bool,
        failure: Failure,
        fs: ModelSet,
    ) -> Finding {
        let aftermath = match (self.exit, is_crashed) {
            (Exit::TimedOut, _) => Aftermath::Hang,
            (_, true) if self.fault.kind.drops_pages() && self.exit.success() => {
                Aftermath::DroppedPages
            }
            (_, true) => Aftermath::Crash,
            (_, false) => Aftermath::FilesLeft,
        };
        self.finding(
            aftermath,
            trace,
            &Account::with_no_loss(trace.ops.len()),
            failure,
            fs,
        )
    }

    pub(super) fn finding(
        &self,
        aftermath: Aftermath,
        trace: &Trace,
        account: &Account,
        failure: Failure,
        fs: ModelSet,
    ) -> Finding {
        let labels = TraceLabels::new(trace);
        let summary = self.summary(aftermath, failure.kind);
        let mut finding = Finding::new(failure, fs, summary);
        finding.fix = vec![self.fix(aftermath, &labels).into()];
        finding.fault = Some(self.fault);
        finding.fault_caller = self.caller.clone();
        finding.culprits = vec![Culprit {
            call: self.call.clone(),
            caller: self.caller.clone(),
            site: None,
        }];
        finding.steps = labels.steps(account, &self.notes(&labels, account));
        finding
    }

    fn summary(&self, aftermath: Aftermath, harm: Harm) -> String {
        let lasting = match self.span {
            Span::Once => "",
            Span::Twice | Span::UntilOutput => ", for a while,",
            Span::Lasting => ", lasting,",
        };
        let cause = format!("{}{lasting} at `{}`", self.fault.kind, self.call);
        let result = match harm {
            Harm::Undone => "the update is lost",
            _ => "the data is damaged",
        };
        match (aftermath, self.exit) {
            (Aftermath::Hang, _) => format!("after {cause} the program never ends"),
            (Aftermath::Restart, _) => {
                format!(
                    "after {cause}, a restart trusts what never reached the disk; at the next power cut {result}"
                )
            }
            (Aftermath::Crash, exit) => {
                format!("after {cause} the program {exit}, and at a crash {result}")
            }
            (_, exit) if self.fault.kind.is_signal() => {
                format!("after {cause} the program {exit}, and {result}")
            }
            (_, Exit::Code(0)) => {
                format!("{cause} goes unreported: the program exits 0, and {result}")
            }
            (_, exit) => format!("after {cause} the program {exit}, but {result}"),
        }
    }

    /// The operations after the fault that take data away or publish it.
    fn sequels<'l>(&self, labels: &'l TraceLabels) -> impl Iterator<Item = usize> + use<'l> {
        (self.point..labels.trace.ops.len()).filter(|index| {
            matches!(
                labels.op(*index),
                OpKind::Unlink { .. }
                    | OpKind::Rmdir { .. }
                    | OpKind::Rename { .. }
                    | OpKind::Truncate { .. }
            )
        })
    }

    fn notes(&self, labels: &TraceLabels, account: &Account) -> Vec<Note> {
        let kind = self.fault.kind;
        let follows = || format!("follows {kind}");
        let mut notes = Vec::new();
        if self.point < labels.trace.ops.len() {
            let note = match labels.op(self.point) {
                OpKind::SyncFailed { .. } => "what it should have written is dropped".into(),
                OpKind::Write { .. } if kind == FaultKind::ShortWrite => {
                    "takes only part of its bytes".into()
                }
                _ if kind.is_signal() && labels.trace.ops[self.point].caller.is(&self.caller) => {
                    format!("succeeds, and {kind} comes as it returns")
                }
                _ => follows(),
            };
            notes.push((self.point, note));
        }
        let sequels = self.sequels(labels).filter(|index| *index < account.point);
        notes.extend(
            sequels
                .take(SEQUELS_NOTED_MAX)
                .map(|index| (index, follows())),
        );
        let losses = account.lost().take(SEQUELS_NOTED_MAX);
        notes.extend(losses.map(|index| (index, "does not reach the disk whole".into())));
        notes
    }

    fn fix(&self, aftermath: Aftermath, labels: &TraceLabels) -> &'static str {
        let kind = self.fault.kind;
        let is_removal = |index: usize| {
            matches!(
                labels.op(index),
                OpKind::Unlink { .. } | OpKind::Rmdir { .. }
            )
        };
        let changes =
            || (0..labels.trace.ops.len()).filter(|it| !sync_targets(labels.op(*it)).is_empty());
        let is_append = |index: usize| {
            matches!(labels.op(index), OpKind::Write { .. }) && !labels.overwrites(index)
        };
        // It took the error for an answer, even if it fails later for some other reason.
        let writes_on = (self.point..labels.trace.ops.len())
            .any(|index| matches!(labels.op(index), OpKind::Write { .. }));
        match (aftermath, kind) {
            (Aftermath::Hang, _) => {
                "give up after a few tries, release any lock, and exit with an error"
            }
            (Aftermath::Restart, _) if kind.drops_pages() => {
                "after a failed fsync, cut the file back to what was last synced, or write the rest again; \
                 the next run reads those pages from the cache, though they never reached the disk"
            }
            (Aftermath::Restart, _) => {
                "have the next run sync what it finds, before it builds on that"
            }
            _ if kind.is_signal() => {
                "install a signal handler that only sets a flag, in place of any cleanup on an interrupt; then either finish the update or leave the old data alone, \
                 and exit with an error"
            }
            (_, FaultKind::ReadError | FaultKind::TooManyFiles)
                if self.exit.success() || writes_on =>
            {
                "take only ENOENT for \"no file\"; on any other error of open, read or stat, stop before you write"
            }
            (_, FaultKind::FailedClose) => {
                "check the result of close, or fsync before it, and stop before any rename"
            }
            (_, FaultKind::FailedSync) if self.exit.success() => {
                "treat a failed fsync as final: a retry succeeds without writing the lost pages, so write them \
                 again or exit with an error"
            }
            (Aftermath::Crash, _) => {
                "make the path that handles this error as safe as the usual one, or exit with the error"
            }
            (_, FaultKind::ShortWrite) if self.exit.success() => {
                "check the count that each write returns, and write the rest or fail"
            }
            _ if self.exit.success() => {
                "check the result of every call; on an error, stop before any rename or unlink, and exit with an error"
            }
            _ if self.sequels(labels).any(is_removal) => {
                "a call that fails may still have taken effect: remove nothing that the data may now refer to, \
                 and leave the cleanup to the next start"
            }
            _ if changes().all(is_append) => {
                "cut the file back to its length before the failed append, and have readers skip a torn tail"
            }
            _ => {
                "keep the old data until the new is whole: write it beside the old, and switch only if every \
                 write and sync succeeded"
            }
        }
    }
}
