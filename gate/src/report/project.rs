//! What a report says of the project whose store was checked.

use serde::{Deserialize, Serialize};

/// The project that a [`Matrix`](crate::Matrix) checks.
#[derive(Default)]
pub struct Project {
    /// Its version.
    pub version: String,
    /// The commit that it was built from.
    pub commit: String,
    /// The libraries that its guarantees rest on, each with its version.
    pub libraries: Vec<String>,
    /// What the gate leaves out for all its layouts, one sentence each.
    pub not_checked: Vec<String>,
    /// The real defects that its checkers have caught.
    pub defects: Vec<Defect>,
}

/// A real defect, as opposed to a planted bug.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Defect {
    /// The part of the project that had it.
    pub place: String,
    /// What went wrong.
    pub summary: String,
    /// The check that found it.
    pub caught_by: String,
    /// The commit that mended it. Empty in a report that did not record this.
    #[serde(default)]
    pub fixed_in: String,
    /// The file that holds its regression test.
    pub file: String,
    /// The name of that test.
    pub test: String,
}
