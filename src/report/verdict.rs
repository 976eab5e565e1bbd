//! Whether something holds.

use std::fmt;

use crash_replay::check;
use serde::{Deserialize, Serialize};

/// The answer of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// All that was asked for ran, and held.
    Pass,
    /// Something does not hold.
    Fail,
    /// Nothing failed, but not all of it ran.
    Incomplete,
}

impl Verdict {
    /// The verdict, and the reasons for it.
    pub(crate) fn of(failures: Vec<String>, gaps: Vec<String>) -> (Verdict, Vec<String>) {
        match (failures.is_empty(), gaps.is_empty()) {
            (false, _) => (Verdict::Fail, failures),
            (true, false) => (Verdict::Incomplete, gaps),
            (true, true) => (Verdict::Pass, Vec::new()),
        }
    }
}

impl From<check::Verdict> for Verdict {
    fn from(verdict: check::Verdict) -> Verdict {
        match verdict {
            check::Verdict::Pass => Verdict::Pass,
            check::Verdict::Fail => Verdict::Fail,
            check::Verdict::Incomplete => Verdict::Incomplete,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Verdict::Pass => "PASS",
            Verdict::Fail => "FAIL",
            Verdict::Incomplete => "INCOMPLETE",
        })
    }
}
