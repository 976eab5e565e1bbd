//! Making a case's operations as one process would, whichever backend it runs on.

use std::collections::VecDeque;

use crash_replay::explore::NamedFault;
use crash_replay::{FallibleCall, Image, Mark, Trace};
use crashgate_vfs::Step;
use serde::{Deserialize, Serialize};

use crate::action::Retry;
use crate::case::Case;
use crate::env::Env;
use crate::layout::Layout;
use crate::panics::{CallFailure, catching};

/// What one process is to do, and what is done to it.
#[derive(Clone)]
pub(crate) struct Script {
    /// The numbers of its operations.
    pub numbers: Vec<usize>,
    /// It is over when the operation that it struck returns.
    pub fault: Option<NamedFault>,
    /// The failpoint of this named step, counting from 0, returns an error.
    pub failed_step: Option<usize>,
    pub retry: Retry,
    /// Whether to list the calls that can fail, which slows a recording down.
    pub lists_calls: bool,
    /// A simulated clock starts no earlier.
    pub now_ms: i64,
}

/// An operation that returned an error, or panicked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub number: usize,
    pub cause: CallFailure,
}

/// What the world outside the process learns, as it happens.
#[derive(Serialize, Deserialize)]
pub(crate) enum Event {
    Mark(Mark),
    Failure(Failure),
}

/// What one process did.
pub(crate) struct ProcessRun {
    /// With a mark where each operation began, and where it was acknowledged.
    pub trace: Trace,
    pub failures: Vec<Failure>,
    /// The calls that a fault counts, if the script asked for them.
    pub calls: Vec<FallibleCall>,
    /// Every named step, in order. Only the simulated backend hears of them.
    pub steps: Vec<Step>,
    /// Whether the script's fault found its call.
    pub has_struck: bool,
    /// What the recorder remarked on, such as a call that looks like a sync and is none.
    pub notes: Vec<String>,
    /// The simulated clock at its end.
    pub now_ms: i64,
}

impl Script {
    /// Operations to which nothing happens.
    pub(crate) fn new(numbers: Vec<usize>) -> Script {
        Script {
            numbers,
            fault: None,
            failed_step: None,
            retry: Retry::Never,
            lists_calls: false,
            now_ms: 0,
        }
    }
}

impl ProcessRun {
    /// No process ran on these files.
    pub(crate) fn of_nothing(files: Image, now_ms: i64) -> ProcessRun {
        ProcessRun {
            trace: Trace::new(files),
            failures: Vec::new(),
            calls: Vec::new(),
            steps: Vec::new(),
            has_struck: false,
            notes: Vec::new(),
            now_ms,
        }
    }
}

/// Makes the operations with these `numbers` on `store`, and tells `announce` of each beginning and each end.
pub(crate) fn drive<L: Layout>(
    case: &Case<L>,
    env: &Env,
    store: &mut L::Store,
    numbers: &[usize],
    retry: Retry,
    mut announce: impl FnMut(Event),
) {
    let mut remaining: VecDeque<usize> = numbers.iter().copied().collect();
    let mut failures = 0;
    while let Some(number) = remaining.pop_front() {
        let op = case.op(number);
        announce(Event::Mark(Mark::Began(number)));
        let Err(cause) = catching(|| case.layout.apply(store, &op)) else {
            announce(Event::Mark(Mark::Acknowledged(number)));
            continue;
        };
        failures += 1;
        let gives_up = cause.is_panic() || failures > retry.failures_max();
        announce(Event::Failure(Failure { number, cause }));
        if gives_up {
            return;
        }
        if retry.reopens_after(failures) {
            *store = case.layout.open(env);
        }
        for again in case.after_restart([number]).into_iter().rev() {
            remaining.push_front(again);
        }
    }
}
