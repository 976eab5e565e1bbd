//! The findings of a check as its stages make them, each marked at once as known or new.
//!
//! A new finding ends the stages that would only show it again. A known one shortens nothing: they all go on, and
//! pass over the states that it explains.

use std::path::PathBuf;
use std::sync::{PoisonError, RwLock};

use foldhash::HashSet;

use super::baseline::Baseline;
use super::builder::Check;
use super::identity::LastingNames;
use super::session::Evidence;
use crate::site::Site;
use crate::{Image, NoVerdict, State};

pub(super) struct Findings<'a> {
    pub before: Image,
    /// The files after a whole run, for evidence that has none of its own to be held against.
    pub after: Image,
    pub baseline: Baseline,
    pub evidence: Vec<Evidence>,
    known_sites: &'a KnownSites,
    root: PathBuf,
}

/// The sites of the operations at fault in the findings that the baseline knows.
#[derive(Default)]
pub(super) struct KnownSites(RwLock<HashSet<Site>>);

impl KnownSites {
    /// Whether a state loses or interrupts an operation of these sites. Its like, in which that operation is whole,
    /// is judged as ever.
    pub fn explain(&self, state: &State) -> bool {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner);
        !known.is_empty() && state.sites_involved().any(|site| known.contains(&site))
    }

    fn extend(&self, sites: impl Iterator<Item = Site>) {
        self.0
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(sites);
    }
}

impl<'a> Findings<'a> {
    /// Reads the baseline, if the check has one.
    pub fn new(check: &Check, known_sites: &'a KnownSites) -> Result<Self, NoVerdict> {
        let load = |file| Baseline::load(file, check.name.as_deref());
        Ok(Self {
            before: Image::default(),
            after: Image::default(),
            baseline: check
                .baseline
                .as_deref()
                .map(load)
                .transpose()?
                .unwrap_or_default(),
            evidence: Vec::new(),
            known_sites,
            root: check.root.clone().unwrap_or(".".into()),
        })
    }

    pub fn add(&mut self, found: impl IntoIterator<Item = Evidence>) {
        let names = std::cell::LazyCell::new(|| LastingNames::of(&self.before, &self.after));
        for mut evidence in found {
            let finding = &mut evidence.finding;
            finding.locate(&self.root);
            match &evidence.trees {
                Some([before, after]) => {
                    LastingNames::of(before, after).identify(finding, &self.root)
                }
                None => names.identify(finding, &self.root),
            }
            finding.known = self.baseline.excuse(finding);
            if finding.known {
                self.known_sites
                    .extend(finding.culprits.iter().filter_map(|it| it.site));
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
