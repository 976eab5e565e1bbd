//! The findings of a check as its stages make them, each marked at once as known or new.
//!
//! A new finding ends the stages that would only show it again. A known one shortens nothing: they all go on, and
//! pass over the states that it explains.

use std::path::PathBuf;

use super::baseline::Baseline;
use super::identity::LastingNames;
use super::session::{Evidence, Session};

pub(super) struct Findings<'a> {
    session: &'a Session<'a>,
    pub baseline: Baseline,
    pub evidence: Vec<Evidence>,
    root: PathBuf,
}

impl<'a> Findings<'a> {
    pub fn new(session: &'a Session, baseline: Baseline) -> Self {
        Self {
            session,
            baseline,
            evidence: Vec::new(),
            root: session.check.root.clone().unwrap_or(".".into()),
        }
    }

    pub fn add(&mut self, found: impl IntoIterator<Item = Evidence>) {
        let clean = self.session.clean;
        let names = std::cell::LazyCell::new(|| LastingNames::of(clean.before(), &clean.after));
        for mut evidence in found {
            let finding = &mut evidence.finding;
            finding.locate(&self.root);
            names.identify(finding, &self.root);
            finding.known = self.baseline.excuse(finding);
            if finding.known {
                let sites = finding.culprits.iter().filter_map(|it| it.site);
                self.session.pass_over(sites);
            }
            self.evidence.push(evidence);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.evidence.is_empty()
    }

    /// Whether there is one that the baseline lacks.
    pub fn has_new(&self) -> bool {
        self.evidence.iter().any(|it| !it.finding.known)
    }
}
