//! What a long job beside the gate found. Each job writes one such file, for `report merge`.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use crash_replay::Verdict;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::selection::named_as_in_json;
use super::verdict::{in_capitals, verdict_of};

/// The jobs that a whole report cites.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Job {
    /// Real processes, killed at random.
    Soak,
    /// Fuzzing that is guided by coverage.
    Fuzz,
    /// Mutants of the code of the store and of the checkers.
    Mutants,
    /// Real file systems, in copies of a loop device's image.
    Kernel,
    /// The lines of the store that the gate reaches.
    Coverage,
}

named_as_in_json!(Job);

impl Job {
    pub(crate) const ALL: [Job; 5] = [
        Job::Soak,
        Job::Fuzz,
        Job::Mutants,
        Job::Kernel,
        Job::Coverage,
    ];

    pub(super) fn title(self) -> &'static str {
        [
            "Soak",
            "Coverage-guided fuzzing",
            "Mutants",
            "Kernel cuts",
            "Line coverage",
        ][self as usize]
    }
}

/// One job's result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Evidence {
    schema: u32,
    pub(crate) job: Job,
    /// Whether it holds.
    pub verdict: Verdict,
    pub(crate) reasons: Vec<String>,
    /// The commit that it ran on.
    pub commit: String,
    /// The command that runs it again.
    pub command: String,
    /// How long it took.
    pub seconds: f64,
    /// Its figures in one sentence.
    pub summary: String,
    /// Its figures in full.
    pub tables: Vec<Table>,
}

/// Figures, with a sentence that says what they are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    pub(super) about: String,
    pub(super) columns: Vec<String>,
    pub(super) rows: Vec<Vec<Value>>,
}

impl Table {
    /// Each cell is a string or a number.
    pub fn new<const N: usize>(
        about: &str,
        columns: [&str; N],
        rows: impl IntoIterator<Item = [Value; N]>,
    ) -> Table {
        let rows = rows.into_iter().map(Vec::from).collect();
        Table {
            about: about.into(),
            columns: columns.map(String::from).into(),
            rows,
        }
    }
}

impl Evidence {
    /// A result with no commit or figures yet. It passes if there is no failure and no gap.
    pub fn new(job: Job, failures: Vec<String>, gaps: Vec<String>) -> Evidence {
        let (verdict, reasons) = verdict_of(failures, gaps);
        Evidence {
            schema: super::SCHEMA,
            job,
            verdict,
            reasons,
            commit: String::new(),
            command: String::new(),
            seconds: 0.0,
            summary: String::new(),
            tables: Vec::new(),
        }
    }

    /// Writes it into `dir`, in a file that is named after its job.
    pub fn write(&self, dir: &Path) -> io::Result<PathBuf> {
        let file = dir.join(format!("{}.json", self.job));
        fs::create_dir_all(dir)?;
        fs::write(&file, serde_json::to_string_pretty(self)? + "\n")?;
        Ok(file)
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{}: {} ({:.0} s)",
            in_capitals(self.verdict),
            self.summary,
            self.seconds
        )?;
        self.reasons
            .iter()
            .try_for_each(|reason| writeln!(f, "  {reason}"))
    }
}
