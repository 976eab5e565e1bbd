//! A store as its user describes it: its commands, and what each may do to the read.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// The commands of a program that keeps data, for [`Check::of_store`](crate::check::Check::of_store). It is saved with
/// each finding, so its serialized form only ever gains members.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Store {
    /// What a user can do, by name.
    pub operations: BTreeMap<String, Operation>,
    /// Maintenance whose second run changes no data file.
    pub settle: Option<String>,
    /// Globs of the files that hold the same bytes, after a settle, in all states that read the same.
    pub canonical: Vec<String>,
    /// Whether the read depends only on which operations were made, and not on their order or repetition.
    pub any_order: bool,
}

impl Store {
    pub(in crate::check) fn commands_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let operations = self.operations.values_mut();
        let of_operations =
            operations.flat_map(|it| [&mut it.run].into_iter().chain(&mut it.expect));
        of_operations.chain(&mut self.settle)
    }
}

/// One command of a store. Exit 0 acknowledges it, and `$n` counts the times that it has been begun.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Operation {
    /// The command.
    pub run: String,
    /// The values to try for each variable, in every combination.
    pub with: BTreeMap<String, Vec<String>>,
    /// A pattern for the lines of the read that it may take away, in which `$key` is that variable's value.
    pub removes: Option<String>,
    /// A command that turns the read before the operation, on its stdin, into the read after it.
    pub expect: Option<String>,
    /// Whether it is maintenance, which changes no read, now or later.
    pub unchanged: bool,
    /// Whether it may be left half done, and is then run again.
    pub resumes: bool,
    /// Whether it is what the world does, such as input that arrives. That is durable, and never fails.
    pub outside: bool,
}

/// One way of reaching states.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Suite {
    /// Every order of operations, and long runs of them.
    Model,
    /// Kills and power cuts, anywhere in a sequence.
    Crash,
    /// I/O errors.
    Faults,
    /// Every pair of operations at once.
    Locks,
    /// Random sequences of operations, crashes and faults.
    Fuzz,
}

impl Suite {
    /// Every suite.
    pub const ALL: [Self; 5] = [
        Self::Model,
        Self::Crash,
        Self::Faults,
        Self::Locks,
        Self::Fuzz,
    ];

    /// As it is typed.
    pub fn name(self) -> &'static str {
        match self {
            Self::Model => "model",
            Self::Crash => "crash",
            Self::Faults => "faults",
            Self::Locks => "locks",
            Self::Fuzz => "fuzz",
        }
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How much of a store is tried. Only counts bound it, so it is the same on any machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Effort {
    /// Default: all.
    pub suites: Vec<Suite>,
    /// Multiplies every bound. Default: 1, which repeats each operation 300 times.
    pub scale: usize,
    /// This part, counted from 1, of so many. Default: the whole.
    pub shard: (usize, usize),
}

impl Default for Effort {
    fn default() -> Self {
        Self {
            suites: Suite::ALL.into(),
            scale: 1,
            shard: (1, 1),
        }
    }
}

/// What was tried of a store. Its serialized form only ever gains members.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StoreRuns {
    /// The suites that were asked for.
    pub suites: Vec<SuiteRuns>,
    /// The breadth-first searches, taken together. Absent if none ran.
    pub explored: Option<Explored>,
    /// How many shapes of run the long runs came upon. Each was crashed, faulted and raced where it first showed.
    pub shapes: usize,
    /// The file systems on which the power was cut, and `kill`.
    pub fs: crate::ModelSet,
    /// The parts of the work that were done, counted from 1.
    pub shards: Vec<usize>,
    /// Into how many parts the work was split.
    pub shard_count: usize,
}

/// What one suite tried.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SuiteRuns {
    /// The suite.
    pub suite: Suite,
    /// How many moves were made and judged. For the locks suite, how many orders of calls.
    pub moves: u64,
    /// The longest path.
    pub longest: usize,
    /// Whether it came upon a violation.
    pub has_failed: bool,
}

/// How far every path was tried.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Explored {
    /// Which moves were tried, in words.
    pub bounds: String,
    /// The distinct states of the search that had the most.
    pub states: usize,
    /// The moves of all the searches.
    pub transitions: u64,
    /// The length up to which every path was tried.
    pub depth: usize,
    /// Whether no move within the bounds leads to a new state.
    pub closed: bool,
}

impl StoreRuns {
    /// Adds what another shard, or another job, has tried.
    pub fn absorb(&mut self, other: Self) {
        for more in other.suites {
            match self.suites.iter_mut().find(|it| it.suite == more.suite) {
                Some(sum) => {
                    sum.moves += more.moves;
                    sum.longest = sum.longest.max(more.longest);
                    sum.has_failed |= more.has_failed;
                }
                None => self.suites.push(more),
            }
        }
        self.suites.sort_by_key(|it| it.suite);
        self.shards.extend(other.shards);
        let both = self.explored.take().into_iter().chain(other.explored);
        self.explored = both.reduce(|ours, theirs| Explored {
            states: ours.states.max(theirs.states),
            transitions: ours.transitions + theirs.transitions,
            // A search that is closed has tried the paths of every length.
            depth: match (ours.closed, theirs.closed) {
                (true, true) => ours.depth.max(theirs.depth),
                (true, false) => theirs.depth,
                (false, true) => ours.depth,
                (false, false) => ours.depth.min(theirs.depth),
            },
            closed: ours.closed && theirs.closed,
            bounds: ours.bounds,
        });
    }
}
