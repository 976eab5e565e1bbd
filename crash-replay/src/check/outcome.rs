//! What a check found, as plain data.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Case;
use crate::{Content, Coverage, Fate, Fault, Model, ModelSet};

/// The result of a [`Check`](super::Check).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// Whether the program holds.
    pub verdict: Verdict,
    /// How many recorded operations changed or synced a file.
    pub operations: usize,
    /// How many crash states were judged. One that several models share counts once.
    pub states: usize,
    /// The worst coverage of any model.
    pub coverage: Coverage,
    /// One for each model asked for.
    pub models: Vec<ModelOutcome>,
    /// One for each cause, the worst first.
    pub findings: Vec<Finding>,
    /// The search again, with the fixes applied. Absent if no fix can be applied to a recording.
    pub proof: Option<Proof>,
    /// Present if faults were injected.
    pub faults: Option<FaultRuns>,
    /// What the verdict does not cover, and signs that the check proves little.
    pub warnings: Vec<String>,
}

impl Outcome {
    /// For tests.
    ///
    /// # Panics
    /// With the findings in words, unless the verdict is [`Verdict::Pass`].
    #[track_caller]
    pub fn assert_pass(&self) {
        let findings: String = self
            .findings
            .iter()
            .map(|finding| format!("\n{finding}"))
            .collect();
        assert!(
            self.verdict == Verdict::Pass,
            "crash check: {}{findings}",
            self.verdict
        );
    }
}

/// Whether a program holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// No state that was judged fails. See the coverage for whether that was all of them.
    Pass,
    /// There is a finding.
    Fail,
    /// No finding, but the search was cut short.
    Incomplete,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Incomplete => "incomplete",
        })
    }
}

/// The crash states of one model.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelOutcome {
    /// The model.
    pub fs: Model,
    /// How many were judged, `tears` included.
    pub states: usize,
    /// How many of them differ from another only by a write cut inside a page.
    pub tears: usize,
    /// Whether `coverage` is exhaustive.
    pub exhaustive: bool,
    /// Whether they were all, a sample, or cut short.
    pub coverage: Coverage,
    /// How many an oracle rejects.
    pub corrupt: usize,
    /// How many are the old state although the program had exited 0, allowed or not.
    pub undone: usize,
}

/// How a state fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Harm {
    /// It is neither the old state nor the new one.
    Corrupt,
    /// It is the old state, although the program had exited 0.
    Undone,
}

impl fmt::Display for Harm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Corrupt => "corrupt",
            Self::Undone => "undone",
        })
    }
}

/// An oracle's objection to a state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// How bad it is.
    pub kind: Harm,
    /// What the oracle saw: `read exits 1: Unexpected end of JSON input`.
    pub symptom: String,
    /// Whether the read succeeded, and only printed something else.
    #[serde(skip)]
    pub(super) is_readable: bool,
}

/// One cause of failing states, with the simplest state that shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// How bad it is.
    pub kind: Harm,
    /// The models under which it can happen.
    pub fs: ModelSet,
    /// Whether ext4 starts the missing writes by itself, which makes the loss rare there but not impossible.
    pub narrow_on_ext4: bool,
    /// The cause, in one line.
    pub summary: String,
    /// What the oracle saw in the example state.
    pub symptom: String,
    /// What to change. All lines are needed, except one that starts with "or".
    pub fix: Vec<String>,
    /// The injected fault that leads to it; absent for a crash.
    pub fault: Option<Fault>,
    /// The recorded operations, with what became of each in the example state. Of a long recording, only
    /// those near the ones that have a note.
    pub steps: Vec<Step>,
    /// The file that differs most tellingly in the example state.
    pub file: Option<FileView>,
    /// The example state, to save or judge again. It is not serialized.
    #[serde(skip)]
    #[doc(hidden)]
    pub case: Option<Case>,
}

/// Several lines, without a last newline.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.summary)?;
        let involved = self
            .steps
            .iter()
            .filter_map(|step| Some((step.label(), step.note.as_ref()?)));
        let width = involved
            .clone()
            .map(|(label, _)| label.chars().count())
            .max()
            .unwrap_or(0);
        for (label, note) in involved {
            write!(f, "\n     {label:width$}   {note}")?;
        }
        write!(f, "\n   {}\n   on: {}", self.symptom, self.fs)?;
        if self.narrow_on_ext4 {
            f.write_str(" (narrow window on ext4)")?;
        }
        self.fix
            .iter()
            .try_for_each(|fix| write!(f, "\n   fix: {fix}"))
    }
}

/// One recorded operation, in one state.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    /// Its position, from 1.
    pub number: usize,
    /// `write todos.json.tmp, 412 bytes`.
    pub operation: String,
    /// What of it reached the disk; absent if the crash came before it.
    pub fate: Option<Fate>,
    /// Its part in the finding, if it has one: `never synced`.
    pub note: Option<String>,
}

impl Step {
    /// `#2 write todos.json.tmp, 412 bytes`.
    pub fn label(&self) -> String {
        format!("#{} {}", self.number, self.operation)
    }
}

/// One file at three moments. A side is absent where the file is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileView {
    /// Relative to the data directory.
    pub path: String,
    /// Before the program.
    pub before: Option<Excerpt>,
    /// After a whole run.
    pub after: Option<Excerpt>,
    /// In the failing state.
    pub crashed: Option<Excerpt>,
}

/// At most 2 KiB of a file, from shortly before the first byte at which its failing state departs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Excerpt {
    /// The length of the whole file.
    pub len: usize,
    /// Where `bytes` start.
    pub offset: usize,
    /// Percent-encoded when serialized.
    pub bytes: Content,
}

/// The result of searching again with fixes applied to the recording.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Proof {
    /// The findings, numbered from 1, whose fixes were applied.
    pub findings: Vec<usize>,
    /// How many states still fail, those of the other findings aside.
    pub failing: usize,
    /// How complete that search was.
    pub coverage: Coverage,
}

/// The runs with an injected fault.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FaultRuns {
    /// How many calls can fail.
    pub calls: usize,
    /// In how many runs a fault struck and the result was judged.
    pub runs: usize,
    /// Whether that was every fault at every call, once and lasting.
    pub exhaustive: bool,
    /// How many runs left a state that fails.
    pub failing: usize,
}
