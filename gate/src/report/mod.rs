//! The result of a run, as plain data, and its renderings.
//!
//! A [`Report`] holds only counts and words, and its verdict is worked out from those. So shards can be
//! merged, and a stored report judged again, with no store at hand. Members of its JSON are only ever
//! added.

mod baseline;
pub mod checkout;
mod counts;
pub mod evidence;
mod files;
mod finding;
mod first_screen;
pub mod junit;
mod known;
mod merge;
mod of_test;
mod outline;
pub mod page;
mod project;
mod selection;
mod terminal;
pub mod text;
mod verdict;

use std::collections::BTreeMap;

use crash_replay::Verdict;
use serde::{Deserialize, Serialize};

pub(crate) use self::counts::{Check, Coverage, Distinct};
use self::evidence::Evidence;
pub use self::files::{prepare_findings, prepare_folder, write_renderings};
pub(crate) use self::finding::Crash;
pub use self::finding::{Fate, Finding, Property, Repeats, TracedOperation};
pub(crate) use self::known::{Known, read_baseline};
pub use self::merge::{Part, merge, merge_each_test};
pub(crate) use self::of_test::UNKNOWN;
pub(crate) use self::outline::checks_listed_in;
pub use self::project::{Defect, Project};
pub(crate) use self::selection::command_of_test;
pub use self::selection::{Profile, Selection, Shard, Source, Suite};
pub use self::verdict::in_capitals;
use self::verdict::verdict_of;

pub(crate) const SCHEMA: u32 = 1;

/// What no run of the gate shows, whatever the store.
const NEVER_CHECKED: [&str; 2] = [
    "Stale disk blocks that happen to parse, a device that ignores flushes, and bit rot inside a valid record.",
    "File systems other than the models named above, such as ZFS, f2fs and NFS.",
];

/// All that one run of the gate found. Its JSON is `report.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub(crate) schema: u32,
    pub(crate) verdict: Verdict,
    /// Why the verdict is not a pass.
    pub(crate) reasons: Vec<String>,
    /// The name of the package whose test this is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) package: Option<String>,
    /// What a pass shows, in the user's words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) claim: Option<String>,
    pub(crate) version: String,
    /// The commit that the binary was built from.
    pub(crate) commit: String,
    /// The libraries that the store's guarantees rest on, each with its version.
    #[serde(default)]
    pub(crate) libraries: Vec<String>,
    pub(crate) selection: Selection,
    pub(crate) shard: Option<Shard>,
    /// How many shards it was merged from. `seconds` is then their sum.
    pub(crate) merged_shards: Option<usize>,
    pub(crate) seconds: f64,
    /// The UTC day on which the run began, as `2026-10-01`.
    #[serde(default)]
    pub(crate) date: Option<String>,
    /// How long the jobs of each layout took, summed over the threads.
    #[serde(default)]
    pub(crate) layout_seconds: BTreeMap<String, f64>,
    pub(crate) checks: Vec<Check>,
    /// The sums for each layout and suite, in which a state that two checks reach counts once.
    pub(crate) matrix: Vec<Check>,
    /// Each breadth-first search, and how far it got.
    #[serde(default)]
    pub(crate) explored: Vec<Explored>,
    pub(crate) planted: Planted,
    /// How often the store got to each named place.
    pub(crate) reached: BTreeMap<String, u64>,
    pub(crate) not_checked: Vec<String>,
    pub(crate) findings: Vec<Finding>,
    /// The findings that a test's baseline accepts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) known: Vec<Known>,
    pub(crate) defects: Vec<Defect>,
    pub(crate) evidence: Vec<Evidence>,
    pub(crate) baseline: Option<baseline::Comparison>,
}

/// One breadth-first search of one store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Explored {
    pub store: String,
    /// The name of its check.
    pub scenario: String,
    pub bounds: String,
    /// Each is counted once, by its key. Leases and what a handle remembers make no new state.
    pub states: u64,
    pub transitions: u64,
    /// The length up to which every path was tried.
    pub depth: usize,
    /// Whether no move within the bounds leads to a new state.
    pub closed: bool,
    /// Present if it crashes every operation anywhere, and bounds only what the store holds.
    pub capacity: Option<Capacity>,
}

/// The bounds of a search, as figures.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Capacity {
    pub operations: usize,
    pub records: usize,
    pub unsynced: usize,
    pub has_faults: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Planted {
    pub total: usize,
    pub caught: usize,
    pub bugs: Vec<Hunt>,
    pub redundant: Vec<RedundantSync>,
}

/// The search for one planted bug.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hunt {
    pub name: String,
    pub layout: String,
    pub about: String,
    /// The suite and scenario that failed.
    pub caught_by: Option<String>,
    /// Why the hunt for it did not finish, or why the violation that it found does not count.
    pub unfinished: Option<String>,
}

impl Hunt {
    fn is_same_bug(&self, other: &Hunt) -> bool {
        (&self.layout, &self.name) == (&other.layout, &other.name)
    }

    fn fate(&self) -> String {
        match (&self.caught_by, &self.unfinished) {
            (Some(by), _) => by.clone(),
            (None, Some(why)) => format!("not caught: {why}"),
            (None, None) => "survived".into(),
        }
    }
}

/// A sync or lock whose loss no check shows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    pub(crate) fn new(project: Project, selection: Selection, shard: Option<Shard>) -> Report {
        let mut not_checked = Vec::from(NEVER_CHECKED.map(String::from));
        not_checked.extend(project.not_checked);
        Report {
            schema: SCHEMA,
            verdict: Verdict::Incomplete,
            reasons: Vec::new(),
            package: None,
            claim: None,
            version: project.version,
            commit: project.commit,
            libraries: project.libraries,
            selection,
            shard,
            merged_shards: None,
            seconds: 0.0,
            date: Some(jiff::Timestamp::now().strftime("%F").to_string()),
            layout_seconds: BTreeMap::new(),
            checks: Vec::new(),
            matrix: Vec::new(),
            explored: Vec::new(),
            planted: Planted::default(),
            reached: BTreeMap::new(),
            not_checked,
            findings: Vec::new(),
            known: Vec::new(),
            defects: project.defects,
            evidence: Vec::new(),
            baseline: None,
        }
    }

    /// Whether all that was selected ran, and held.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// For tests.
    ///
    /// # Panics
    /// With the findings in words, unless the verdict is a pass.
    #[track_caller]
    pub fn assert_pass(&self) {
        assert!(self.verdict == Verdict::Pass, "\n{self}");
    }

    /// The names of the syncs and locks that no check needed.
    pub fn unneeded(&self) -> impl Iterator<Item = &str> {
        self.planted.redundant.iter().map(|it| it.step.as_str())
    }

    /// The violations that no baseline accepts. A [`Gate`](crate::Gate) gives one for each cause, and a
    /// [`Matrix`](crate::Matrix) the first of each layout and suite.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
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
        // The order must not depend on which shard made which search, or hunted which bug.
        self.explored
            .sort_by_key(|it| (place(&it.store), it.scenario.clone()));
        self.planted
            .bugs
            .sort_by_key(|bug| (place(&bug.layout), bug.name.clone()));
        self.planted
            .redundant
            .sort_by_key(|it| (place(&it.layout), it.step.clone()));
        self.planted.redundant.dedup();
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
        for cell in &mut self.matrix {
            cell.count();
            cell.count_exhaustive(&self.checks);
        }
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
        (self.verdict, self.reasons) = verdict_of(self.failures(), self.gaps());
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
                in_capitals(it.verdict),
                it.reasons.first().unwrap_or(&it.summary)
            )
        };
        self.evidence
            .iter()
            .filter(move |it| it.verdict == verdict)
            .map(reason)
    }

    fn survivors(&self) -> impl Iterator<Item = &Hunt> {
        self.planted
            .bugs
            .iter()
            .filter(|bug| bug.caught_by.is_none())
    }

    fn failures(&self) -> Vec<String> {
        let mut failures = Vec::new();
        for Check { suite, layout, .. } in self.matrix.iter().filter(|cell| cell.violations > 0) {
            failures.push(format!("the {suite} suite found a violation in {layout}"));
        }
        // A bug that the selection switched on may be one that no selected check could see.
        if self.selection.plant.is_none() {
            for Hunt { name, layout, .. } in self.survivors().filter(|it| it.unfinished.is_none()) {
                failures.push(format!("the planted bug {name} survived in {layout}"));
            }
        }
        failures.extend(self.evidence_that_is(Verdict::Fail));
        for loss in self
            .baseline
            .iter()
            .flat_map(|comparison| &comparison.shrunk)
        {
            failures.push(format!("coverage shrank: {loss}"));
        }
        failures
    }

    fn gaps(&self) -> Vec<String> {
        // A shard cannot know what the others will reach.
        let is_whole = self.shard.is_none();
        let mut gaps = Vec::new();
        if self.checks.is_empty() {
            gaps.push("the selection matches no check".into());
        }
        for check in &self.checks {
            let state = if check.coverage >= Coverage::CutShort {
                check.coverage_in_words()
            } else if is_whole && check.cases == 0 {
                "empty".into()
            } else {
                continue;
            };
            gaps.push(format!(
                "a {} check of {} was {state}",
                check.suite, check.layout
            ));
        }
        gaps.dedup();
        for Hunt {
            name,
            layout,
            unfinished,
            ..
        } in self.survivors()
        {
            let why = unfinished
                .as_deref()
                .unwrap_or("no selected check can see it");
            gaps.push(format!(
                "the planted bug {name} was not caught in {layout}: {why}"
            ));
        }
        for (place, &count) in &self.reached {
            if is_whole && count == 0 {
                gaps.push(format!("{place} was never reached"));
            }
        }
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
}
