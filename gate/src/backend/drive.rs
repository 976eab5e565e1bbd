//! Making a case's operations as one process would, whichever backend it runs on.

use std::collections::VecDeque;
use std::fmt;

use crash_replay::{FallibleCall, Fault, Faults, Mark, Trace};
use crashgate_vfs::Step;
use serde::{Deserialize, Serialize};

use crate::case::Case;
use crate::env::Env;
use crate::layout::Layout;
use crate::panics::{CallFailure, catching};

/// What one process is to do, and what is done to it.
#[derive(Clone)]
pub(crate) struct Script {
    /// The numbers of its operations.
    pub numbers: Vec<usize>,
    pub mishap: Option<Mishap>,
    pub retry: Retry,
    /// Whether to list the calls that can fail even with no mishap, which slows a recording down.
    pub lists_calls: bool,
}

/// Something that goes wrong once in a run. It is over when the operation that it struck returns.
#[derive(Clone, Copy)]
pub(crate) enum Mishap {
    Fault(Fault),
    /// The failpoint of this named step, counting from 0, returns an error.
    FailedStep(usize),
}

/// What a process does when an operation fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Retry {
    /// It ends.
    Never,
    /// It recovers and repeats the operation on the same handle, which must work.
    #[default]
    SameHandle,
    /// It repeats the operation on the same handle. A store may refuse that until it is opened anew.
    SameHandleOrReopen,
    /// It opens the store anew, and repeats the operation.
    Reopen,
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
    /// The calls that a [`Fault`] counts, if the script asked for them.
    pub calls: Vec<FallibleCall>,
    /// Every named step, in order. Only the simulated backend hears of them.
    pub steps: Vec<Step>,
    /// Whether the script's fault found its call.
    pub has_struck: bool,
}

impl Script {
    /// Operations to which nothing happens.
    pub(crate) fn new(numbers: Vec<usize>) -> Script {
        Script {
            numbers,
            mishap: None,
            retry: Retry::Never,
            lists_calls: false,
        }
    }

    pub(super) fn faults(&self) -> Faults {
        match self.mishap {
            Some(Mishap::Fault(fault)) => Faults::InjectUntilOutput(fault),
            _ if self.lists_calls => Faults::List,
            _ => Faults::Off,
        }
    }
}

impl Retry {
    /// How many failures a process gets over.
    pub(crate) fn failures_max(self) -> usize {
        match self {
            Retry::Never => 0,
            Retry::SameHandle | Retry::Reopen => 1,
            Retry::SameHandleOrReopen => 2,
        }
    }

    fn reopens_after(self, failures: usize) -> bool {
        self != Retry::SameHandle && failures == self.failures_max()
    }
}

impl fmt::Display for Mishap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Mishap::Fault(fault) => {
                let lasting = if fault.lasting { ", lasting" } else { "" };
                write!(f, "{} at call {}{lasting}", fault.kind, fault.call + 1)
            }
            Mishap::FailedStep(step) => write!(f, "an error at named step {}", step + 1),
        }
    }
}

/// Makes the operations with these `numbers`, and tells `announce` of each beginning and each end.
pub(crate) fn drive<L: Layout>(
    case: &Case<L>,
    env: &Env,
    numbers: &[usize],
    retry: Retry,
    mut announce: impl FnMut(Event),
) {
    let mut store = case.layout.open(env);
    let mut remaining: VecDeque<usize> = numbers.iter().copied().collect();
    let mut failures = 0;
    while let Some(number) = remaining.pop_front() {
        let op = case.op(number);
        announce(Event::Mark(Mark::Began(number)));
        let Err(cause) = catching(|| case.layout.apply(&mut store, &op)) else {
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
            store = case.layout.open(env);
        }
        for again in case.after_restart([number]).into_iter().rev() {
            remaining.push_front(again);
        }
    }
}
