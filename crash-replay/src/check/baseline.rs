//! Findings that a team already knows, so that a check fails only on new ones.
//!
//! A finding is known if the baseline has one of the same check, harm and cause, on at least the same models. Each
//! entry excuses one finding. Whatever is not recognised counts as new: a false alarm, never a pass.

use std::fs;
use std::path::Path;

use serde::Deserialize;

use super::Outcome;
use crate::text::{printable, shown_path};
use crate::{Coverage, Finding, Harm, Image, ModelSet, NoVerdict};

/// What stands in a key for a word that may differ from run to run.
const WILDCARD: &str = "*";
const MAY_HIDE: &str = "A known finding can hide a new one: in the states that it spoils, and in the \
    second crashes, which are searched only once the first pass.";

/// The findings of an earlier run: its `report.json`, or a serialized [`Outcome`].
#[derive(Deserialize)]
pub(super) struct Baseline {
    findings: Vec<KnownFinding>,
}

#[derive(Deserialize)]
struct KnownFinding {
    check: Option<String>,
    kind: Harm,
    fs: ModelSet,
    summary: String,
    key: Option<String>,
}

impl Baseline {
    /// Reads the findings that `file` holds for the check with this name.
    pub fn load(file: &Path, check: Option<&str>) -> Result<Self, NoVerdict> {
        let refuse = |cause: String| {
            NoVerdict::Unjudgeable(format!(
                "cannot use {} as a baseline: {cause}; give the report.json of an earlier check",
                shown_path(file)
            ))
        };
        let bytes = fs::read(file).map_err(|cause| refuse(cause.to_string()))?;
        let mut baseline: Self =
            serde_json::from_slice(&bytes).map_err(|cause| refuse(cause.to_string()))?;
        let findings = &mut baseline.findings;
        findings.retain(|known| known.check.as_deref() == check);
        // The narrowest entry that fits is spent first, which leaves the wider ones for those that need them.
        findings.sort_by_key(|known| known.fs.len());
        Ok(baseline)
    }

    /// Marks the findings that are known, and says what else the comparison shows.
    pub fn apply(mut self, outcome: &mut Outcome, was_stopped: bool) {
        for finding in &mut outcome.findings {
            finding.known = self.excuse(finding);
        }
        // A stage that never ran may have held a new finding.
        if was_stopped {
            outcome.coverage = Coverage::CutShort;
        }
        if outcome.findings.iter().any(|finding| finding.known) {
            outcome.hints.push(MAY_HIDE.into());
        }
        if outcome.coverage != Coverage::CutShort {
            let not_seen = |known: &KnownFinding| {
                format!(
                    "In the baseline, and not seen now: {}.",
                    printable(&known.summary)
                )
            };
            outcome.hints.extend(self.findings.iter().map(not_seen));
        }
    }

    /// Whether `finding` is known. If so, its entry is spent.
    fn excuse(&mut self, finding: &Finding) -> bool {
        let position = self.findings.iter().position(|known| {
            let is_same_cause = match &known.key {
                Some(key) => *key == finding.key,
                None => known.summary == finding.summary,
            };
            is_same_cause && known.kind == finding.kind && finding.fs.without(known.fs).is_empty()
        });
        position.map(|it| self.findings.remove(it)).is_some()
    }
}

/// A finding's summary without what changes between runs: the names of temporary files, and sizes.
pub(super) fn key(finding: &Finding, before: &Image, after: &Image) -> String {
    let lasting_paths = before.walk().into_iter().chain(after.walk());
    let lasting_names: Vec<_> = lasting_paths.map(|(path, _)| shown_path(&path)).collect();
    let lasting: foldhash::HashSet<_> = lasting_names.iter().flat_map(|it| words(it)).collect();

    // The summary of a fault quotes a call of the clean run, whose temporary files have names of their own.
    let quoted_calls = finding.summary.split('`').skip(1).step_by(2);
    let operations = finding.steps.iter().map(|step| step.operation.as_str());
    // An operation reads `write t, 4 bytes` or `rename t → f`. Its paths come before any comma.
    let paths = operations.chain(quoted_calls).filter_map(|operation| {
        let (_verb, rest) = operation.split_once(' ')?;
        rest.split(", ").next()
    });
    let operands: foldhash::HashSet<_> = paths.flat_map(words).collect();

    let steady_words = words(&finding.summary).map(|word| {
        let varies = operands.contains(word) || word.contains(|it: char| it.is_ascii_digit());
        match varies && !lasting.contains(word) && word != "→" {
            true => WILDCARD,
            false => word,
        }
    });
    steady_words.collect::<Vec<_>>().join(" ")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split([' ', ',', '`']).filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Failure;

    #[test]
    fn the_key_of_a_fault_keeps_data_files_and_drops_temporary_names_and_sizes() {
        let data = Image::from_files([("f1", ""), ("f2", "")]);
        let key_of = |call: &str| {
            let failure = Failure::new(Harm::Corrupt, "");
            let summary = format!("ENOSPC at `{call}` goes unreported");
            key(&Finding::new(failure, ModelSet::ALL, summary), &data, &data)
        };
        assert_eq!(
            key_of("write tAbc, 10 bytes"),
            key_of("write tXyz, 18 bytes")
        );
        assert_ne!(key_of("write f1, 10 bytes"), key_of("write f2, 10 bytes"));
        assert_ne!(key_of("write f1"), key_of("rename f1"));
    }
}
