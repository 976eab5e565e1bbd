//! What changed since an earlier report, and whether coverage shrank.

use serde::{Deserialize, Serialize};

use super::text::grouped;
use super::{Check, Coverage, Profile, Report, Suite};

/// Real processes do not make the same calls in every run, so a sample of their crash states varies a little
/// even with one seed.
const SAME_SEED_CRASH_SPREAD: f64 = 0.05;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Comparison {
    /// The commit of the earlier report.
    pub commit: String,
    /// What it had checked. `None` in a report of version 0.1.
    pub extent: Option<Extent>,
    /// Each of these fails the verdict.
    pub shrunk: Vec<String>,
    pub changed: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub profile: Profile,
    pub crash_states: u64,
}

impl Report {
    /// Notes what changed since `baseline`, and fails the verdict if coverage shrank.
    pub fn compare_with(&mut self, baseline: &Report) {
        let mut shrunk = Vec::new();
        let mut changed = Vec::new();
        let is_reseeded = self.selection.seed != baseline.selection.seed;
        for old in &baseline.checks {
            let Some(new) = self.checks.iter().find(|new| new.is_same_check(old)) else {
                shrunk.push(format!("{} is gone", old.name()));
                continue;
            };
            if old.exhaustive != new.exhaustive {
                let list = if new.coverage == Coverage::Sampled {
                    &mut shrunk
                } else {
                    &mut changed
                };
                list.push(format!(
                    "{} was {} and is {}",
                    old.name(),
                    old.coverage,
                    new.coverage
                ));
            }
            // A check that did not finish spoils the verdict already, and its count means nothing.
            if new.coverage < Coverage::CutShort && new.cases != old.cases {
                let list = if new.cases < fewest_cases(old, is_reseeded) {
                    &mut shrunk
                } else {
                    &mut changed
                };
                let unit = old.suite.unit();
                let [old_cases, new_cases] = [old.cases, new.cases].map(grouped);
                list.push(format!(
                    "{} went from {old_cases} to {new_cases} {unit}",
                    old.name()
                ));
            }
        }
        let added = self
            .checks
            .iter()
            .filter(|new| !baseline.checks.iter().any(|old| old.is_same_check(new)));
        changed.extend(added.map(|check| format!("{} is new", check.name())));
        shrunk.extend(
            baseline
                .extras_beside(self)
                .map(|what| format!("{what} is gone")),
        );
        changed.extend(
            self.extras_beside(baseline)
                .map(|what| format!("{what} is new")),
        );
        self.baseline = Some(Comparison {
            commit: baseline.commit.clone(),
            extent: Some(Extent {
                profile: baseline.selection.profile,
                crash_states: baseline.total(Suite::Crash, |cell| cell.cases),
            }),
            shrunk,
            changed,
        });
        self.judge();
    }

    /// The planted bugs and file system models that `other` lacks.
    fn extras_beside(&self, other: &Report) -> impl Iterator<Item = String> {
        let bugs = self.planted.bugs.iter();
        let bugs = bugs.filter(|bug| !other.planted.bugs.iter().any(|it| it.is_same_bug(bug)));
        let models = self
            .selection
            .fs
            .iter()
            .filter(|model| !other.selection.fs.contains(*model));
        bugs.map(|bug| format!("the planted bug {} in {}", bug.name, bug.layout))
            .chain(models.map(|model| format!("the file system model {model}")))
    }
}

/// The count below which a check has shrunk.
///
/// A seed fixes nearly every count. A fresh one moves a sum over n random sequences by about 1/√n of itself.
fn fewest_cases(old: &Check, is_reseeded: bool) -> u64 {
    let explained = match (is_reseeded, old.exhaustive) {
        (false, false) if old.suite == Suite::Crash => SAME_SEED_CRASH_SPREAD,
        (false, _) => 0.0,
        (true, true) => 0.1,
        (true, false) => (0.1 + 3.0 / (old.sequences as f64).sqrt()).min(0.9),
    };
    (old.cases as f64 * (1.0 - explained)) as u64
}
