//! Why a trial ends early: a property does not hold, or the trial could not run.
//!
//! A violation is raised where it shows, with only a message. Each caller on the way out adds the
//! steps that it took, so the account is built only for the one case in millions that fails.

use std::collections::BTreeSet;
use std::fmt::Display;

use crash_replay::{Fault, Finding, Image, InvalidTrace};
use serde::{Deserialize, Serialize};

use crate::action::Path;
use crate::report::{Crash, Property};

#[derive(Serialize, Deserialize)]
pub(crate) enum Stop {
    Violation(Box<Violation>),
    /// The trial could not run here. That is never a pass.
    Unable(String),
    Interrupted,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Violation {
    pub property: Property,
    pub message: String,
    /// The store's own error or panic, if that is what showed.
    pub symptom: Option<String>,
    /// What went wrong on the way, for its [signature](crate::signature).
    pub needs: BTreeSet<String>,
    /// The kinds of operation that ran, also for its signature.
    pub operations: BTreeSet<String>,
    /// The steps that led to it, in order.
    pub account: Vec<String>,
    /// The files in which it shows.
    pub state: Option<Image>,
    pub crash: Option<Crash>,
    /// The fault that was injected before it.
    pub fault: Option<Fault>,
    /// What a diagnosis found, if one was asked for.
    pub causes: Vec<Finding>,
    /// Seeing a hang again takes a whole timeout, so its case is not shrunk.
    pub is_hang: bool,
    /// The moves that lead to it, if they can stand for the search that found it.
    pub path: Path,
    pub circumstance: Option<Circumstance>,
}

/// What the moves before a violation say of its cause.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Circumstance {
    /// A handle was used again after another process had moved.
    StaleHandle,
    /// A process found the unsynced work of one that was killed, or that never syncs.
    InheritedWork,
    /// The same operations pass in another order of the store's own threads.
    OrderOfThreads,
    /// Nothing went wrong but the store itself.
    NoFailure,
}

impl From<InvalidTrace> for Stop {
    fn from(invalid: InvalidTrace) -> Stop {
        Stop::unable(invalid)
    }
}

impl Stop {
    pub(crate) fn unable(cause: impl Display) -> Stop {
        Stop::Unable(cause.to_string())
    }

    pub(crate) fn is_violation(&self) -> bool {
        matches!(self, Stop::Violation(_))
    }

    /// Whether a smaller case could stop in the same way, and soon.
    pub(crate) fn is_worth_shrinking(&self) -> bool {
        matches!(self, Stop::Violation(violation) if !violation.is_hang)
    }

    /// Adds to a violation, and leaves other stops as they are.
    pub(crate) fn amend(mut self, amend: impl FnOnce(&mut Violation)) -> Stop {
        if let Stop::Violation(violation) = &mut self {
            amend(violation);
        }
        self
    }

    pub(crate) fn with_symptom(self, symptom: impl Display) -> Stop {
        self.amend(|violation| violation.symptom = Some(symptom.to_string()))
    }

    pub(crate) fn needing(self, needs: impl IntoIterator<Item = String>) -> Stop {
        self.amend(|violation| violation.needs.extend(needs))
    }

    /// Names the kinds of operation that ran, unless a step that knows them better has.
    pub(crate) fn among(self, operations: impl FnOnce() -> BTreeSet<String>) -> Stop {
        self.amend(|violation| {
            if violation.operations.is_empty() {
                violation.operations = operations();
            }
        })
    }

    /// Puts earlier steps before a violation's account.
    pub(crate) fn after(self, steps: impl IntoIterator<Item = impl ToString>) -> Stop {
        self.amend(|violation| {
            let earlier = steps.into_iter().map(|step| step.to_string());
            violation.account.splice(..0, earlier);
        })
    }

    /// Names the state, unless a later step has named one.
    pub(crate) fn in_state(self, state: Option<Image>) -> Stop {
        self.amend(|violation| violation.state = violation.state.take().or(state))
    }
}

/// For callers that have no report to put it in.
impl Display for Stop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Stop::Violation(violation) => {
                write!(f, "{}: {}", violation.property, violation.message)?;
                for step in &violation.account {
                    write!(f, "\n{step}")?;
                }
                Ok(())
            }
            Stop::Unable(why) => f.write_str(why),
            Stop::Interrupted => f.write_str("interrupted"),
        }
    }
}

impl Property {
    pub(crate) fn broken(self, message: impl Display) -> Stop {
        Stop::Violation(Box::new(Violation {
            property: self,
            message: message.to_string(),
            symptom: None,
            needs: BTreeSet::new(),
            operations: BTreeSet::new(),
            account: Vec::new(),
            state: None,
            crash: None,
            fault: None,
            causes: Vec::new(),
            is_hang: false,
            path: Vec::new(),
            circumstance: None,
        }))
    }
}
