//! Findings that a team already knows, so that a check fails only on new ones.
//!
//! A finding is known if the baseline has one of the same check, harm and cause, on at least the same models, with at
//! least the same calls at fault and the same words from the oracle. Whatever is not recognised counts as new: a false
//! alarm, never a pass.

use std::fs;
use std::path::Path;

use serde::Deserialize;

use super::identity::steady_words;
use crate::text::{printable, shown_path};
use crate::{Finding, Harm, ModelSet, NoVerdict};

/// The findings of an earlier run: its `report.json`, or a serialized [`Outcome`](super::Outcome).
#[derive(Default, Deserialize)]
pub(super) struct Baseline {
    findings: Vec<KnownFinding>,
}

/// Reports of earlier releases lack the optional members, and are compared on what they have.
#[derive(Deserialize)]
struct KnownFinding {
    check: Option<String>,
    kind: Harm,
    fs: ModelSet,
    summary: String,
    key: Option<String>,
    sites: Option<Vec<String>>,
    said: Option<Vec<String>>,
    #[serde(skip)]
    is_seen: bool,
}

impl KnownFinding {
    fn covers(&self, finding: &Finding) -> bool {
        let is_same_cause = match &self.key {
            Some(key) => steady_words(key) == finding.key,
            None => self.summary == finding.summary,
        };
        let has_all = |known: &Option<Vec<String>>, found: &[String]| match known {
            Some(known) => found.iter().all(|it| known.contains(it)),
            // With nothing to tell two findings apart, it stands for one only.
            None => !self.is_seen,
        };
        is_same_cause
            && self.kind == finding.kind
            && finding.fs.without(self.fs).is_empty()
            && has_all(&self.sites, &finding.sites)
            && has_all(&self.said, &finding.said)
    }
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
        // The narrowest entry that fits is taken first, which leaves the wider ones for those that need them.
        findings.sort_by_key(|known| known.fs.len());
        Ok(baseline)
    }

    /// Whether `finding` is known. If so, its entry counts as seen.
    pub fn excuse(&mut self, finding: &Finding) -> bool {
        let covering = self.findings.iter_mut().filter(|it| it.covers(finding));
        let entry = covering.min_by_key(|known| known.is_seen);
        entry.map(|known| known.is_seen = true).is_some()
    }

    /// A sentence for each entry that no finding has matched.
    pub fn not_seen(&self) -> impl Iterator<Item = String> {
        let unseen = self.findings.iter().filter(|known| !known.is_seen);
        unseen.map(|known| {
            let summary = printable(&known.summary);
            format!("In the baseline, and not seen now: {summary}.")
        })
    }
}
