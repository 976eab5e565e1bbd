//! What a check found, as plain data. The serialized form only ever gains members.

use serde::{Deserialize, Serialize};

use super::builder::Check;
use super::case::Case;
use super::commands::Commands;
use super::store::StoreRuns;
use crate::{Containment, Coverage, Finding, Image, ModelOutcome, Proof, ShapeCounts, Verdict};

/// The result of a [`Check`](super::Check).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// Whether the program holds.
    pub verdict: Verdict,
    /// How many recorded operations changed or synced a file.
    pub operations: usize,
    /// How many commits the program acknowledged.
    #[serde(default)]
    pub commits: usize,
    /// What the whole run, and each commit that loses a line, did to the read. Each is a sentence.
    #[serde(default)]
    pub effects: Vec<String>,
    /// The starting and the finished files, whose data those sentences quote. They are not serialized.
    #[serde(skip)]
    pub clean_states: Vec<Image>,
    /// How many states of the first crash were judged. One that several models share counts once.
    pub states: usize,
    /// The shapes of step of the first crash.
    #[serde(default)]
    pub shapes: ShapeCounts,
    /// The worst coverage of anything that was searched: a model, the recoveries, the faults or the damage.
    pub coverage: Coverage,
    /// One for each model asked for.
    pub models: Vec<ModelOutcome>,
    /// One for each cause, the worst first.
    pub findings: Vec<Finding>,
    /// For each finding, its example state, to save or judge again. They are not serialized.
    #[serde(skip)]
    pub cases: Vec<Case>,
    /// Whether states that are undone were accepted.
    #[serde(default)]
    pub allows_undone: bool,
    /// The search again, with the fixes applied. Absent if no fix can be applied to a recording.
    pub proof: Option<Proof>,
    /// Present if a recovery was crashed.
    #[serde(default)]
    pub recovery: Option<RecoveryCrashes>,
    /// Whether second crashes were turned off.
    #[serde(default)]
    pub crashes_once: bool,
    /// Present if faults were injected.
    pub faults: Option<FaultRuns>,
    /// Present if the finished files were damaged.
    #[serde(default)]
    pub damage: Option<DamageRuns>,
    /// Present if commands or threads were raced.
    #[serde(default)]
    pub races: Option<RaceRuns>,
    /// Present if a whole store was checked. The counts of a single run are then all 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub store: Option<StoreRuns>,
    /// Where and how the commands ran.
    #[serde(default)]
    pub containment: Option<Containment>,
    /// What the verdict does not cover.
    pub warnings: Vec<String>,
    /// What to add to a check whose pass is weaker than it looks.
    #[serde(default)]
    pub hints: Vec<String>,
    /// Why no pass may be given. With no finding either, there is no verdict.
    #[serde(skip)]
    pub(super) doubts: Vec<String>,
}

impl Outcome {
    /// The outcome before anything is run.
    pub(super) fn new(check: &Check, commands: &Commands) -> Self {
        Self {
            verdict: Verdict::Incomplete,
            operations: 0,
            commits: 0,
            effects: Vec::new(),
            clean_states: Vec::new(),
            states: 0,
            shapes: ShapeCounts::default(),
            coverage: Coverage::CutShort,
            models: Vec::new(),
            findings: Vec::new(),
            cases: Vec::new(),
            allows_undone: check.allow_undone,
            proof: None,
            recovery: None,
            crashes_once: check.crashes == 1,
            faults: None,
            damage: None,
            races: None,
            store: None,
            containment: Some(commands.sandboxes.describe()),
            warnings: Vec::new(),
            hints: Vec::new(),
            doubts: Vec::new(),
        }
    }

    /// For tests.
    ///
    /// # Panics
    /// With the findings in words, unless the verdict is [`Verdict::Pass`].
    #[track_caller]
    pub fn assert_pass(&self) {
        let findings = self.findings.iter().map(Finding::to_string);
        let details: Vec<String> = findings.chain(self.warnings.clone()).collect();
        assert!(
            self.verdict == Verdict::Pass,
            "crash check: {}\n{}",
            self.verdict,
            details.join("\n")
        );
    }
}

/// The second crashes, during what an oracle or a server changed as it opened a crash state.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RecoveryCrashes {
    /// How many recoveries were recorded and crashed.
    pub recoveries: usize,
    /// How many states those crashes left and were judged.
    pub states: usize,
    /// Whether that was every state of every recovery.
    pub coverage: Coverage,
    /// How many of them fail.
    pub failing: usize,
}

/// The runs with an injected fault.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FaultRuns {
    /// How many calls can fail.
    pub calls: usize,
    /// In how many runs a fault struck and the result was judged.
    pub runs: usize,
    /// How many crash states of those runs were judged.
    #[serde(default)]
    pub states: usize,
    /// Whether that was every fault at every call, once and lasting, and every crash state of each run.
    pub exhaustive: bool,
    /// How many runs left a state that fails.
    pub failing: usize,
}

/// The reads of finished files with one place damaged.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DamageRuns {
    /// How many places there are: each byte, and each block.
    pub places: u64,
    /// How many were tried.
    pub tried: u64,
    /// Whether that was all of them, a sample, or cut short.
    pub coverage: Coverage,
    /// At how many the damage went unnoticed.
    pub unnoticed: u64,
}

/// The orders of a race that were run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RaceRuns {
    /// How many orders were run and judged.
    pub schedules: usize,
    /// The bound: no order interrupts a command or a thread more often than this.
    pub preemptions: usize,
    /// Whether every order within the bound was run, or cannot differ from one that was.
    pub exhaustive: bool,
    /// The highest bound of which that is true, if any.
    pub exhaustive_up_to: Option<usize>,
    /// False if a higher bound would add no order.
    pub bound_matters: bool,
    /// How many crash states of those orders were judged. They are a sample, chosen by shape.
    #[serde(default)]
    pub crash_states: usize,
}
