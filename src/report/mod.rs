//! The result of a run, as plain data, and its renderings.

mod baseline;
mod counts;
mod defects;
pub mod evidence;
mod finding;
mod junit;
mod merge;
mod outline;
mod page;
mod program;
mod selection;
mod terminal;
mod text;
mod verdict;

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

pub(crate) use self::counts::{Check, Coverage, Distinct};
use self::evidence::Evidence;
pub(crate) use self::finding::{Crash, Fate, Finding, Property, TracedOperation};
pub(crate) use self::merge::{Part, merge};
pub(crate) use self::outline::checks_listed_in;
pub(crate) use self::program::{Checked, ProgramReport};
pub(crate) use self::selection::{Profile, Selection, Shard, Source, Suite};
pub(crate) use self::text::counted;
pub(crate) use self::verdict::Verdict;

const SCHEMA: u32 = 1;
/// The commit that this binary was built from. The build script sets it for release builds.
const COMMIT: &str = match option_env!("CRASHGATE_COMMIT") {
    Some(commit) => commit,
    None => "unknown",
};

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
    /// How many shards it was merged from. `seconds` is then their sum.
    pub merged_shards: Option<usize>,
    pub seconds: f64,
    pub checks: Vec<Check>,
    /// The sums for each layout and suite, in which a state that two checks reach counts once.
    pub matrix: Vec<Check>,
    pub planted: Planted,
    /// How often the store got to each named place.
    pub reached: BTreeMap<String, u64>,
    pub not_checked: Vec<String>,
    pub findings: Vec<Finding>,
    pub defects: Vec<defects::Defect>,
    pub evidence: Vec<Evidence>,
    pub baseline: Option<baseline::Comparison>,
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

impl PlantedBug {
    fn is_same_bug(&self, other: &PlantedBug) -> bool {
        (&self.layout, &self.name) == (&other.layout, &other.name)
    }

    fn fate(&self) -> String {
        match (&self.caught_by, &self.unfinished) {
            (Some(by), _) => by.clone(),
            (None, Some(why)) => format!("not tried in full: {why}"),
            (None, None) => "survived".into(),
        }
    }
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
        RedundantSync {
            layout: layout.into(),
            step: step.into(),
            reason: reason.into(),
        }
    }
}

impl Report {
    pub(crate) fn new(selection: Selection, shard: Option<Shard>) -> Report {
        Report {
            schema: SCHEMA,
            verdict: Verdict::Incomplete,
            reasons: Vec::new(),
            version: env!("CARGO_PKG_VERSION").into(),
            commit: COMMIT.into(),
            selection,
            shard,
            merged_shards: None,
            seconds: 0.0,
            checks: Vec::new(),
            matrix: Vec::new(),
            planted: Planted::default(),
            reached: BTreeMap::new(),
            not_checked: Vec::new(),
            findings: Vec::new(),
            defects: defects::all(),
            evidence: Vec::new(),
            baseline: None,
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
        let place = |name: &String| {
            self.selection
                .layouts
                .iter()
                .position(|layout| layout == name)
        };
        self.checks
            .sort_by_key(|check| (place(&check.layout), check.suite));
        // The order must not depend on which shard hunted which bug.
        self.planted
            .bugs
            .sort_by_key(|bug| (place(&bug.layout), bug.name.clone()));
        self.matrix.clear();
        for check in &mut self.checks {
            check.count();
            counts::add(
                &mut self.matrix,
                Check {
                    scenario: "all".into(),
                    bounds: String::new(),
                    ..check.clone()
                },
            );
        }
        self.matrix.iter_mut().for_each(Check::count);
        self.matrix.iter_mut().for_each(Check::forget_digests);
        if self.shard.is_none() {
            self.forget_digests();
        }
        self.planted.total = self.planted.bugs.len();
        self.planted.caught = self
            .planted
            .bugs
            .iter()
            .filter(|bug| bug.caught_by.is_some())
            .count();
        self.judge();
    }

    /// Only a shard's digests are needed again, to be merged.
    pub(crate) fn forget_digests(&mut self) {
        self.checks.iter_mut().for_each(Check::forget_digests);
    }

    /// Works out the verdict from the sums.
    pub(crate) fn judge(&mut self) {
        (self.verdict, self.reasons) = Verdict::of(self.failures(), self.gaps());
    }

    /// Whether a job ran on another commit than the gate did.
    pub(crate) fn is_stale(&self, evidence: &Evidence) -> bool {
        evidence.commit != self.commit
    }

    fn evidence_that_is(&self, verdict: Verdict) -> impl Iterator<Item = String> {
        let reason = |it: &Evidence| {
            format!(
                "the {} evidence is {}: {}",
                it.job,
                it.verdict,
                it.reasons.first().unwrap_or(&it.summary)
            )
        };
        self.evidence
            .iter()
            .filter(move |it| it.verdict == verdict)
            .map(reason)
    }

    fn survivors(&self) -> impl Iterator<Item = &PlantedBug> {
        self.planted
            .bugs
            .iter()
            .filter(|bug| bug.caught_by.is_none())
    }

    fn failures(&self) -> Vec<String> {
        let violated = self.matrix.iter().filter(|cell| cell.violations > 0);
        let violated = violated.map(|cell| {
            format!(
                "the {} suite found a violation in {}",
                cell.suite, cell.layout
            )
        });
        let survived = self
            .survivors()
            .filter(|bug| bug.unfinished.is_none() && self.selection.plant.is_none());
        violated
            .chain(
                survived
                    .map(|bug| format!("the planted bug {} survived in {}", bug.name, bug.layout)),
            )
            .chain(self.evidence_that_is(Verdict::Fail))
            .chain(
                self.baseline
                    .iter()
                    .flat_map(|it| &it.shrunk)
                    .map(|loss| format!("coverage shrank: {loss}")),
            )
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
            let why = check
                .note
                .as_ref()
                .map(|note| format!(": {note}"))
                .unwrap_or_default();
            gaps.push(format!(
                "a {} check of {} was {what}{why}",
                check.suite, check.layout
            ));
        }
        gaps.dedup();
        for bug in self.survivors() {
            let why = bug
                .unfinished
                .as_deref()
                .unwrap_or("no selected check can see it");
            gaps.push(format!(
                "the planted bug {} was not caught in {}: {why}",
                bug.name, bug.layout
            ));
        }
        let missed = self
            .reached
            .iter()
            .filter(|(_, count)| whole && **count == 0);
        gaps.extend(missed.map(|(place, _)| format!("{place} was never reached")));
        gaps.extend(self.evidence_that_is(Verdict::Incomplete));
        gaps
    }

    /// The sum of one figure over a suite's column of the matrix.
    pub(crate) fn total(&self, suite: Suite, figure: impl Fn(&Check) -> u64) -> u64 {
        self.matrix
            .iter()
            .filter(|cell| cell.suite == suite)
            .map(figure)
            .sum()
    }

    /// Writes every rendering into `dir`.
    pub(crate) fn write(&self, dir: &Path) -> io::Result<()> {
        write_renderings(dir, self, &self.page(), &self.junit())
    }
}

fn write_renderings(
    dir: &Path,
    data: &impl Serialize,
    page: &page::Page,
    junit: &str,
) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    fs::write(
        dir.join("report.json"),
        serde_json::to_string_pretty(data)? + "\n",
    )?;
    fs::write(dir.join("REPORT.md"), page.markdown())?;
    fs::write(dir.join("report.html"), page.html())?;
    fs::write(dir.join("junit.xml"), junit)
}
