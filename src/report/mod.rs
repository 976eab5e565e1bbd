//! The result of a run, as plain data, and its renderings.

mod counts;
mod finding;
mod markdown;
mod program;
mod selection;
mod terminal;
mod text;

use std::collections::BTreeMap;
use std::path::Path;
use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};

pub(crate) use self::counts::{Check, Coverage, Distinct};
pub(crate) use self::finding::{Crash, Fate, FileVersions, Finding, Property, TracedOperation};
pub(crate) use self::program::{Checked, ProgramReport};
pub(crate) use self::selection::{Profile, Selection, Shard, Source, Suite};

/// All that one run of the gate found. Its JSON is `report.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    pub schema: u32,
    pub verdict: Verdict,
    /// Why the verdict is not a pass.
    pub reasons: Vec<String>,
    pub version: String,
    /// The commit that the binary was built from.
    pub commit: String,
    pub selection: Selection,
    pub shard: Option<Shard>,
    pub seconds: f64,
    pub checks: Vec<Check>,
    /// The sums for each layout and suite, in which a state that two checks reach counts once.
    pub matrix: Vec<Check>,
    pub planted: Planted,
    /// How often the store got to each named place.
    pub reached: BTreeMap<String, u64>,
    pub not_checked: Vec<String>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Verdict {
    Pass,
    Fail,
    Incomplete,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Planted {
    pub total: usize,
    pub caught: usize,
    pub bugs: Vec<PlantedBug>,
    pub redundant: Vec<RedundantSync>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PlantedBug {
    pub name: String,
    pub layout: String,
    pub about: String,
    /// The suite and scenario that failed.
    pub caught_by: Option<String>,
    /// Why the hunt for it did not finish.
    pub unfinished: Option<String>,
}

/// A sync that is not dropped as a planted bug, since no scenario could show its loss.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RedundantSync {
    pub layout: String,
    pub step: String,
    pub reason: String,
}

impl RedundantSync {
    pub(crate) fn new(layout: &str, step: &str, reason: &str) -> Self {
        RedundantSync { layout: layout.into(), step: step.into(), reason: reason.into() }
    }
}

impl Report {
    pub(crate) fn new(selection: Selection, shard: Option<Shard>) -> Report {
        Report {
            schema: 1,
            verdict: Verdict::Incomplete,
            reasons: Vec::new(),
            version: env!("CARGO_PKG_VERSION").into(),
            commit: option_env!("CRASHGATE_COMMIT").unwrap_or("unknown").into(),
            selection,
            shard,
            seconds: 0.0,
            checks: Vec::new(),
            matrix: Vec::new(),
            planted: Planted::default(),
            reached: BTreeMap::new(),
            not_checked: Vec::new(),
            findings: Vec::new(),
        }
    }

    /// Adds a check, or adds its counts to those of the same check.
    pub(crate) fn add_check(&mut self, check: Check) {
        counts::add(&mut self.checks, check);
    }

    pub(crate) fn add_reached(&mut self, counts: BTreeMap<String, u64>) {
        for (place, count) in counts {
            *self.reached.entry(place).or_default() += count;
        }
    }

    /// Works out the sums and the verdict from all that was added.
    pub(crate) fn conclude(&mut self) {
        let layout_order = self.selection.layouts.clone();
        self.checks.sort_by_key(|check| {
            (layout_order.iter().position(|layout| *layout == check.layout), check.suite)
        });
        self.matrix.clear();
        for check in &mut self.checks {
            check.count();
            counts::add(
                &mut self.matrix,
                Check { scenario: "all".into(), bounds: String::new(), ..check.clone() },
            );
        }
        self.matrix.iter_mut().for_each(Check::count);
        // Only a shard's digests are needed again, to be merged.
        let spent = self.checks.iter_mut().filter(|_| self.shard.is_none());
        spent.chain(&mut self.matrix).for_each(|check| check.distinct = Distinct::default());

        self.planted.total = self.planted.bugs.len();
        self.planted.caught = self.planted.bugs.iter().filter(|bug| bug.caught_by.is_some()).count();
        let (failures, gaps) = (self.failures(), self.gaps());
        (self.verdict, self.reasons) = match (failures.is_empty(), gaps.is_empty()) {
            (false, _) => (Verdict::Fail, failures),
            (true, false) => (Verdict::Incomplete, gaps),
            (true, true) => (Verdict::Pass, Vec::new()),
        };
    }

    fn survivors(&self) -> impl Iterator<Item = &PlantedBug> {
        self.planted.bugs.iter().filter(|bug| bug.caught_by.is_none())
    }

    fn failures(&self) -> Vec<String> {
        let violated = self.matrix.iter().filter(|cell| cell.violations > 0);
        let violated =
            violated.map(|cell| format!("the {} suite found a violation in {}", cell.suite, cell.layout));
        let survived =
            self.survivors().filter(|bug| bug.unfinished.is_none() && self.selection.plant.is_none());
        violated
            .chain(survived.map(|bug| format!("the planted bug {} survived in {}", bug.name, bug.layout)))
            .collect()
    }

    fn gaps(&self) -> Vec<String> {
        let whole = self.shard.is_none();
        let mut gaps = Vec::new();
        if self.checks.is_empty() {
            gaps.push("the selection matches no check".into());
        }
        for check in self
            .checks
            .iter()
            .filter(|check| check.coverage >= Coverage::CutShort || (whole && check.cases == 0))
        {
            let what = if check.coverage >= Coverage::CutShort {
                check.coverage.to_string()
            } else {
                "empty".into()
            };
            let why = check.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
            gaps.push(format!("a {} check of {} was {what}{why}", check.suite, check.layout));
        }
        gaps.dedup();
        for bug in self.survivors() {
            let why = bug.unfinished.as_deref().unwrap_or("no selected check can see it");
            gaps.push(format!("the planted bug {} was not caught in {}: {why}", bug.name, bug.layout));
        }
        let missed = self.reached.iter().filter(|(_, count)| whole && **count == 0);
        gaps.extend(missed.map(|(place, _)| format!("{place} was never reached")));
        gaps
    }

    /// The sum of one figure over a suite's column of the matrix.
    pub(crate) fn total(&self, suite: Suite, figure: impl Fn(&Check) -> u64) -> u64 {
        self.matrix.iter().filter(|cell| cell.suite == suite).map(figure).sum()
    }

    /// Writes every rendering into `dir`.
    pub(crate) fn write(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir_all(dir)?;
        fs::write(dir.join("report.json"), serde_json::to_string_pretty(self)? + "\n")?;
        fs::write(dir.join("REPORT.md"), self.markdown())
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
