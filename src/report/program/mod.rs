//! The result of `crashgate check`, as plain data, and its renderings.

mod outline;
mod terminal;

use std::io;
use std::path::Path;

use crash_replay::check::{FaultRuns, Harm, ModelOutcome, Outcome, Proof, Verdict};
use crash_replay::{Coverage, ModelSet};
use serde::{Deserialize, Serialize};

use super::text::counted;

/// All that one run of `crashgate check` found. Its JSON is `report.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ProgramReport {
    pub schema: u32,
    /// `check`. The gate's report shares the file's name.
    pub source: String,
    pub verdict: Verdict,
    /// The sums over all checks.
    pub models: Vec<ModelOutcome>,
    /// The findings of all checks in brief. The evidence is under `checks`.
    pub findings: Vec<Brief>,
    pub checks: Vec<Checked>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Brief {
    pub check: Option<String>,
    pub kind: Harm,
    pub fs: ModelSet,
    pub summary: String,
    pub fix: Vec<String>,
    pub folder: String,
}

/// One check. It has either an outcome or an error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Checked {
    /// Its name in `crashgate.toml`.
    pub name: Option<String>,
    pub command: String,
    pub dir: Option<String>,
    pub seconds: f64,
    pub outcome: Option<Outcome>,
    /// Why there is no verdict.
    pub error: Option<String>,
    /// Where each finding is saved.
    pub folders: Vec<String>,
}

impl ProgramReport {
    pub(crate) fn new(checks: Vec<Checked>) -> ProgramReport {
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
                    fix: finding.fix.clone(),
                    folder: folder.clone(),
                },
            ));
        }
        models.sort_by_key(|model| model.fs);
        let any = |verdict| checks.iter().any(|check| check.verdict() == verdict);
        let verdict = [Verdict::Fail, Verdict::Incomplete]
            .into_iter()
            .find(|it| any(*it))
            .unwrap_or(Verdict::Pass);
        ProgramReport {
            schema: 1,
            source: "check".into(),
            verdict,
            models,
            findings,
            checks,
        }
    }

    /// Writes every rendering into `dir`.
    pub(crate) fn write(&self, dir: &Path) -> io::Result<()> {
        super::write_renderings(dir, self, &self.page(), &self.junit())
    }
}

impl Checked {
    pub(crate) fn verdict(&self) -> Verdict {
        self.outcome
            .as_ref()
            .map_or(Verdict::Incomplete, |outcome| outcome.verdict)
    }

    fn recorded_sentence(&self, outcome: &Outcome) -> String {
        let place = self
            .dir
            .as_ref()
            .map_or("in a scratch directory".into(), |dir| {
                format!("on a copy of {dir}")
            });
        format!(
            "Recorded {} {place}.",
            counted(outcome.operations, "operation")
        )
    }
}

/// The worst that can happen under a model.
fn model_verdict(model: &ModelOutcome) -> &'static str {
    match model.coverage {
        _ if model.corrupt > 0 => "corrupt",
        _ if model.undone > 0 => "undone",
        Coverage::CutShort => "unknown",
        _ => "ok",
    }
}

fn coverage_words(coverage: Coverage) -> &'static str {
    match coverage {
        Coverage::Exhaustive => "all tried",
        Coverage::Sampled => "sampled",
        Coverage::CutShort => "cut short",
    }
}

/// What follows the findings, one sentence each.
fn conclusions(outcome: &Outcome) -> Vec<String> {
    let has_undone = outcome.models.iter().any(|model| model.undone > 0);
    let is_allowed = has_undone
        && !outcome
            .findings
            .iter()
            .any(|it| it.kind == Harm::Undone && it.fault.is_none());
    let verdict = match (outcome.verdict, outcome.coverage) {
        (Verdict::Fail, _) => None,
        (Verdict::Incomplete, _) => {
            Some("No verdict: nothing failed, but the search was cut short.")
        }
        (Verdict::Pass, Coverage::Exhaustive) => Some("Pass: no state fails."),
        (Verdict::Pass, _) => {
            Some("Pass: no sampled state fails. Try more with --sample or another --seed.")
        }
    };
    let sentences = [
        outcome
            .proof
            .as_ref()
            .map(|proof| proof_sentence(proof, outcome)),
        outcome.faults.as_ref().map(faults_sentence),
        is_allowed.then(|| "A crash can undo the update, which --allow undone accepts.".into()),
        verdict.map(Into::into),
    ];
    sentences.into_iter().flatten().collect()
}

fn proof_sentence(proof: &Proof, outcome: &Outcome) -> String {
    let numbers: Vec<_> = proof.findings.iter().map(usize::to_string).collect();
    let is_partial = numbers.len()
        < outcome
            .findings
            .iter()
            .filter(|finding| finding.fault.is_none())
            .count();
    let cured = if is_partial {
        "only the other findings remain"
    } else {
        "no state fails"
    };
    let fixes = match numbers.len() {
        count if count < outcome.findings.len() => format!("the fix for {}", numbers.join(" and ")),
        1 => "this fix".into(),
        2 => "both fixes".into(),
        count => format!("all {count} fixes"),
    };
    let result = match (proof.failing, proof.coverage) {
        (0, Coverage::Exhaustive) => cured.into(),
        (0, coverage) => format!("{cured} ({})", coverage_words(coverage)),
        (1, _) => "1 state still fails".into(),
        (failing, _) => format!("{} still fail", counted(failing, "state")),
    };
    format!("With {fixes} applied to the recording, {result}.")
}

fn faults_sentence(faults: &FaultRuns) -> String {
    let coverage = if faults.exhaustive {
        Coverage::Exhaustive
    } else {
        Coverage::Sampled
    };
    let (runs, calls) = (counted(faults.runs, "run"), counted(faults.calls, "call"));
    format!(
        "I/O faults: {runs} over {calls}, {}; {} ended badly.",
        coverage_words(coverage),
        faults.failing
    )
}
