//! What the gate does to a store in one move. A finding holds these, so the names here are part of its format.

use crash_replay::explore::Move;
use serde::{Deserialize, Serialize};

/// The moves that lead to a node.
pub(crate) type Path = Vec<Move<Action>>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Action {
    /// A process makes the case's operations with these numbers.
    Write {
        by: Process,
        numbers: Vec<usize>,
        retry: Retry,
        /// The failpoint of this named step, counting from 0, returns an error.
        failed_step: Option<usize>,
    },
    /// The shipped program runs one of the [commands](crate::Layout::commands) of the operation with this number.
    Command { number: usize, spelling: usize },
    /// A process reads everything.
    Read { by: Process },
    /// The damage at this place of the case's setup happens again.
    Damage(usize),
}

/// Who acts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Process {
    /// One that starts for this action, and then ends.
    New,
    /// The same, but it is another program, which never syncs.
    Foreign,
    /// One of two that keep their handle open from one action to the next. It starts if it has to.
    Handle { number: usize, stays_open: bool },
}

/// What a process does when an operation fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Retry {
    /// It makes no further operation.
    Never,
    /// It recovers and repeats the operation on the same handle, which must work.
    #[default]
    SameHandle,
    /// It repeats the operation on the same handle. A store may refuse that until it is opened anew.
    SameHandleOrReopen,
    /// It opens the store anew, and repeats the operation.
    Reopen,
}

impl Action {
    /// Operations that are not repeated if they fail.
    pub(crate) fn write(by: Process, numbers: Vec<usize>) -> Action {
        Action::Write {
            by,
            numbers,
            retry: Retry::Never,
            failed_step: None,
        }
    }

    pub(crate) fn by(&self) -> Option<Process> {
        match self {
            Action::Write { by, .. } | Action::Read { by } => Some(*by),
            Action::Command { .. } => Some(Process::New),
            Action::Damage(_) => None,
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

    pub(crate) fn reopens_after(self, failures: usize) -> bool {
        self != Retry::SameHandle && failures == self.failures_max()
    }
}
