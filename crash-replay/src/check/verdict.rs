//! From what the stages found to the outcome: each finding with the case that replays it, and the verdict.

use std::path::Path;

use super::builder::Check;
use super::case::{Case, Objection, SavedOracles};
use super::commands::Commands;
use super::findings::Findings;
use super::oracle::ReadOracle;
use super::outcome::Outcome;
use super::spec::OracleSpec;
use crate::{Coverage, FileView, Harm, NoVerdict, Verdict};

/// `original` is the path at which commands saw the files.
pub(super) fn conclude(
    check: &Check,
    commands: &Commands,
    read: Option<&ReadOracle>,
    mut outcome: Outcome,
    findings: Findings,
    original: Option<&Path>,
) -> Result<Outcome, NoVerdict> {
    let ignored = check.spec.ignored_paths()?;
    for evidence in findings.evidence {
        let mut finding = evidence.finding;
        for model in outcome
            .models
            .iter_mut()
            .filter(|it| finding.fs.contains(it.fs))
        {
            model.finding = Some(
                model
                    .finding
                    .map_or(finding.kind, |it| it.min(finding.kind)),
            );
        }
        let [before, after] = evidence
            .trees
            .unwrap_or([findings.before.clone(), findings.after.clone()]);
        if finding.kind != Harm::Race {
            finding.file = FileView::most_telling([&before, &after, &evidence.files], |path| {
                !ignored.contains(path)
            });
        }
        outcome.findings.push(finding);
        outcome.cases.push(Case {
            // A path is run again from its start.
            before: match evidence.objection {
                Objection::Path(_) => findings.before.clone(),
                _ => before,
            },
            after,
            crashed: evidence.files,
            oracles: SavedOracles {
                spec: OracleSpec {
                    timeout: Some(commands.time_limit()),
                    ..check.spec.clone()
                },
                promise: evidence.promise,
                results: read.map(ReadOracle::results_to_save).unwrap_or_default(),
                records: read.and_then(ReadOracle::records).cloned(),
                objection: evidence.objection,
                sensitivity: commands.sensitivity(),
                withheld: Vec::new(),
                dir: original.map(|dir| dir.to_string_lossy().into_owned()),
                namespace: check.namespace,
            },
        });
    }
    match commands.sandboxes.opened() {
        Some(opened) => outcome.cases.iter_mut().for_each(|case| case.withhold_all_but(&opened)),
        None if outcome.cases.is_empty() => {}
        None => outcome.warnings.push(
            "the findings hold every file of the data directory, since inotify could not tell which were opened".into(),
        ),
    }
    outcome.warnings.extend(commands.sandboxes.refused_writes());
    if commands.has_given_up() {
        outcome
            .warnings
            .push("commands kept hanging, so the search was cut short".into());
    }
    if outcome.findings.iter().any(|finding| finding.known) {
        outcome
            .hints
            .push("A known finding can hide a new one in the states that it spoils.".into());
    }
    if outcome.coverage != Coverage::CutShort {
        outcome.hints.extend(findings.baseline.not_seen());
    }

    let doubts = &outcome.doubts;
    outcome.verdict = if outcome.findings.iter().any(|finding| !finding.known) {
        Verdict::Fail
    } else if !doubts.is_empty() {
        return Err(NoVerdict::Unjudgeable(doubts.join("\n  and: ")));
    } else if outcome.coverage == Coverage::CutShort {
        Verdict::Incomplete
    } else {
        Verdict::Pass
    };
    Ok(outcome)
}
