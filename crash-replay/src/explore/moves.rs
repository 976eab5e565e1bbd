//! The steps of a path. They are plain data, so that a finding can hold them.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Digest, FallibleCall, Fault};

/// One step from a node to the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move<Action> {
    /// What the system does.
    pub action: Action,
    /// What goes wrong while it does that.
    pub fault: Option<Box<NamedFault>>,
    /// How the run ends.
    pub ending: Ending,
}

/// How the run of an action ends. Operations are counted from the start of that run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Ending {
    /// It runs to its end. What it has not synced stays at risk.
    Completed,
    /// The process dies. What it has not synced stays at risk.
    Killed {
        /// How many operations it had made.
        after: usize,
    },
    /// The power fails in the middle of a write, and all that came before it has reached the disk.
    Torn {
        /// The index of the write.
        write: usize,
        /// How many of its first bytes are lost. That is none, unless it is torn inside a sector.
        skipped: usize,
        /// How many of its bytes are left after those.
        bytes: usize,
    },
    /// The power fails, and leaves one of the states that a file system may.
    PowerCut {
        /// How many marks the run had made.
        marks: usize,
        /// The digest of that state.
        state: Digest,
    },
}

/// A fault that names its call by the file and the occurrence. Threads may change the number of a call from one
/// run to the next, and they leave that name alone. It displays as `ENOSPC at the 2nd write of queue.jsonl`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NamedFault {
    /// The same fault, with the number that its call had in a run with no fault.
    pub numbered: Fault,
    /// What the call does, as [`FallibleCall::verb`] has it.
    pub verb: String,
    /// Its file, as [`FallibleCall::path`] has it.
    pub path: PathBuf,
    /// How many calls with that verb and that file come before it.
    pub occurrence: usize,
}

impl<Action> Move<Action> {
    /// How many things go wrong in it.
    pub(super) fn mishaps(&self) -> usize {
        usize::from(self.fault.is_some()) + usize::from(self.ending != Ending::Completed)
    }
}

impl NamedFault {
    /// Names a fault among the `calls` that its number counts.
    pub fn new(numbered: Fault, calls: &[FallibleCall]) -> NamedFault {
        let call = &calls[numbered.call];
        let mut named = NamedFault {
            numbered,
            verb: call.verb.into(),
            path: call.path.clone(),
            occurrence: 0,
        };
        let earlier = calls[..numbered.call].iter();
        named.occurrence = earlier.filter(|call| named.is_like(call)).count();
        named
    }

    /// Whether a call has this fault's verb and file.
    pub(crate) fn is_like(&self, call: &FallibleCall) -> bool {
        call.verb == self.verb && call.path.as_os_str() == self.path.as_os_str()
    }
}

impl fmt::Display for NamedFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Fault { kind, lasting, .. } = self.numbered;
        let lasting = if lasting { " and from then on" } else { "" };
        let nth = self.occurrence + 1;
        let suffix = match (nth % 10, nth % 100) {
            (_, 11..=13) | (0 | 4.., _) => "th",
            (1, _) => "st",
            (2, _) => "nd",
            (3, _) => "rd",
        };
        let (verb, path) = (self.verb.trim_end_matches(" of"), self.path.display());
        write!(f, "{kind} at the {nth}{suffix} {verb} of {path}{lasting}")
    }
}
