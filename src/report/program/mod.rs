//! The result of `crashgate check`, or of `crashgate verify` on a user's stores, as plain data, and its renderings.

mod merge;
mod outline;
mod project;
mod provenance;
mod sarif;
mod sentences;
mod store;
mod terminal;

use std::io;
use std::path::Path;
use std::time::SystemTime;

use crash_replay::ModelSet;
use crash_replay::check::{Explored, Harm, ModelOutcome, Outcome, RaceRuns, Source, Verdict};
use crashgate_gate::report::{Report, Shard};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use self::project::project_at;
pub(crate) use self::provenance::not_checked;
use super::text::counted;

/// All that one run of checks or stores found. Its JSON is `report.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ProgramReport {
    pub schema: u32,
    /// `check`. The gate's report shares the file's name.
    pub source: String,
    pub verdict: Verdict,
    /// The name and the version of the project that was checked, if it has a manifest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// The commit of the project that was checked, if it is a git checkout.
    pub commit: Option<String>,
    /// crashgate's own.
    pub version: String,
    /// When the run ended, in UTC.
    pub date: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// How far every path of each store was tried.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub explored: Vec<ExploredStore>,
    /// The sums over all checks.
    pub models: Vec<ModelOutcome>,
    /// The findings of all checks in brief. The evidence is under `checks`.
    pub findings: Vec<Brief>,
    /// Over all checks that raced: the sum of the orders, and the weakest claim about them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub races: Option<RaceRuns>,
    pub checks: Vec<Checked>,
    /// The reports of the project's Rust tests that were merged into this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<Report>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ExploredStore {
    pub store: Option<String>,
    #[serde(flatten)]
    pub explored: Explored,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Brief {
    pub check: Option<String>,
    pub kind: Harm,
    pub fs: ModelSet,
    pub summary: String,
    /// What a baseline knows it by.
    pub key: String,
    #[serde(default)]
    pub sites: Vec<String>,
    #[serde(default)]
    pub said: Vec<String>,
    pub known: bool,
    pub fix: Vec<String>,
    #[serde(default)]
    pub sources: Vec<Source>,
    pub folder: String,
}

/// One check. It has either an outcome or an error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Checked {
    /// Its name in `crashgate.toml`.
    pub name: Option<String>,
    #[serde(default)]
    pub is_store: bool,
    /// What a pass shows, in the user's words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
    pub command: String,
    pub dir: Option<String>,
    /// Where the project's folder lies in its git checkout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project_folder: Option<String>,
    /// The options that were set, and the seed.
    pub options: Map<String, Value>,
    pub not_checked: Vec<String>,
    pub seconds: f64,
    pub outcome: Option<Outcome>,
    /// Why there is no verdict.
    pub error: Option<String>,
    /// Where each finding is saved.
    pub folders: Vec<String>,
}

impl ProgramReport {
    pub(crate) fn new(
        checks: Vec<Checked>,
        tests: Vec<Report>,
        commit: Option<String>,
        profile: Option<String>,
        shard: Option<Shard>,
    ) -> ProgramReport {
        let (mut models, mut findings) = (Vec::<ModelOutcome>::new(), Vec::new());
        for (check, outcome) in checks
            .iter()
            .filter_map(|check| Some((check, check.outcome.as_ref()?)))
        {
            for model in &outcome.models {
                match models.iter_mut().find(|sum| sum.fs == model.fs) {
                    None => models.push(model.clone()),
                    Some(sum) => {
                        sum.states += model.states;
                        sum.tears += model.tears;
                        sum.corrupt += model.corrupt;
                        sum.undone += model.undone;
                        sum.finding = sum.finding.into_iter().chain(model.finding).min();
                        sum.exhaustive &= model.exhaustive;
                        sum.coverage = sum.coverage.max(model.coverage);
                    }
                }
            }
            findings.extend(outcome.findings.iter().zip(&check.folders).map(
                |(finding, folder)| Brief {
                    check: check.name.clone(),
                    kind: finding.kind,
                    fs: finding.fs,
                    summary: finding.summary.clone(),
                    key: finding.key.clone(),
                    sites: finding.sites.clone(),
                    said: finding.said.clone(),
                    known: finding.known,
                    fix: finding.fix.clone(),
                    sources: finding.sources.clone(),
                    folder: folder.clone(),
                },
            ));
        }
        models.sort_by_key(|model| model.fs);
        let of_checks = checks.iter().map(Checked::verdict);
        let verdicts: Vec<_> = of_checks.chain(tests.iter().map(Report::verdict)).collect();
        let verdict = [Verdict::Fail, Verdict::Incomplete]
            .into_iter()
            .find(|it| verdicts.contains(it))
            .unwrap_or(Verdict::Pass);
        ProgramReport {
            schema: 1,
            source: "check".into(),
            verdict,
            project: tests.iter().find_map(Report::package),
            commit,
            version: env!("CARGO_PKG_VERSION").into(),
            date: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            profile,
            shard,
            explored: checks.iter().filter_map(Checked::explored).collect(),
            models,
            findings,
            races: races_of(&checks),
            checks,
            tests,
        }
    }

    /// Writes every rendering into `dir`.
    pub(crate) fn write(&self, dir: &Path) -> io::Result<()> {
        super::write_renderings(dir, self, &self.page(), &self.junit())?;
        std::fs::write(dir.join(sarif::FILE), format!("{:#}\n", self.sarif()))
    }
}

fn races_of(checks: &[Checked]) -> Option<RaceRuns> {
    let all = checks
        .iter()
        .filter_map(|check| check.outcome.as_ref()?.races.clone());
    all.reduce(|mut sum, races| {
        sum.schedules += races.schedules;
        sum.crash_states += races.crash_states;
        sum.preemptions = sum.preemptions.min(races.preemptions);
        sum.exhaustive &= races.exhaustive;
        sum.exhaustive_up_to = sum.exhaustive_up_to.min(races.exhaustive_up_to);
        sum.bound_matters |= races.bound_matters;
        sum
    })
}

impl Checked {
    pub(crate) fn verdict(&self) -> Verdict {
        self.outcome
            .as_ref()
            .map_or(Verdict::Incomplete, |outcome| outcome.verdict)
    }

    fn explored(&self) -> Option<ExploredStore> {
        Some(ExploredStore {
            store: self.name.clone(),
            explored: self.outcome.as_ref()?.store.as_ref()?.explored.clone()?,
        })
    }

    /// Such as `add: pass (sampled)`, for a check with a name.
    fn heading(&self) -> Option<String> {
        Some(format!(
            "{}: {}",
            self.name.as_ref()?,
            self.qualified_verdict()
        ))
    }

    fn qualified_verdict(&self) -> String {
        let verdict = self.verdict();
        format!(
            "{verdict}{}",
            provenance::qualifiers(verdict, self.outcome.iter(), &[])
        )
    }

    fn recorded_sentence(&self, outcome: &Outcome) -> String {
        let place = self
            .dir
            .as_ref()
            .map_or("in a scratch directory".into(), |dir| {
                format!("on a copy of {dir}")
            });
        let operations = counted(outcome.operations, "operation");
        match outcome.commits {
            0 => format!("Recorded {operations} {place}."),
            commits => format!(
                "Recorded {operations} and {} {place}.",
                counted(commits, "commit")
            ),
        }
    }
}
