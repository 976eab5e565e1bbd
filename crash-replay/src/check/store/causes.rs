//! One finding for each cause, of the many paths that show it.
//!
//! A store that one crash can harm also fails on most paths that have a crash and something else. Such a path is
//! dropped if every call at fault in it is at fault in a simpler finding. No baseline has a say in that, so the report
//! of one run is a whole baseline for the next.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::time::Duration;

use super::SavedPath;
use super::blame::representatives;
use super::explain::{Cause, twin_path};
use super::jobs::Ground;
use super::node::Node;
use super::odd_values::as_typed;
use super::pairs::Pair;
use super::system::Found;
use crate::check::builder::Check;
use crate::check::case::Objection;
use crate::check::identity::steady_words;
use crate::check::promise::Promise;
use crate::check::session::Evidence;
use crate::check::workers::Workers;
use crate::site::Site;
use crate::text::printable;
use crate::{Finding, Image, NoVerdict, Source};

/// Each violation is run again before it is believed. A read that prints the time shows that only after a second.
const CLOCK_TICK: Duration = Duration::from_millis(1100);

pub(super) struct Causes<'a> {
    ground: &'a Ground<'a>,
    /// What each finding saves, but for its path.
    saved: &'a SavedPath,
    evidence: Vec<Evidence>,
}

fn sites_at_fault(finding: &Finding) -> impl Iterator<Item = Site> {
    finding.culprits.iter().filter_map(|it| it.site)
}

/// Whether each line behind a call at fault in `new` is behind one in `known` too, and there is any. Of the user's own
/// line and the library's, `pick` chooses one.
fn has_same_lines(known: &Finding, new: &Finding, pick: fn(&[Source]) -> Option<&Source>) -> bool {
    let [known, new] = [known, new].map(|finding| {
        let at_sites = finding.culprits.iter().filter(|it| it.site.is_some());
        let sources = at_sites.filter_map(|it| pick(&it.caller.origin().sources).cloned());
        Vec::from_iter(sources.filter(|it| it.line.is_some()))
    });
    !new.is_empty() && new.iter().all(|it| known.contains(it))
}

/// The summary without the files that it is about.
fn summary_of_any_file(finding: &Finding) -> Vec<&str> {
    let operands = |word: &str| {
        let mut calls = finding.culprits.iter();
        calls.any(|it| it.call.split([' ', ',']).skip(1).any(|it| it == word))
    };
    let words = finding.summary.split([' ', ',']);
    words.filter(|word| !operands(word)).collect()
}

fn is_same_cause(known: &Finding, new: &Finding) -> bool {
    let is_told_alike = match (known.fault, new.fault) {
        // Each error at each call has a summary of its own.
        (Some(_), Some(_)) => known.fix == new.fix,
        // One missing sync may show as an empty file, or as half of one.
        (None, None) if sites_at_fault(new).next().is_some() => true,
        (None, None) => steady_words(&known.summary) == steady_words(&new.summary),
        _ => false,
    };
    let sites: BTreeSet<Site> = sites_at_fault(known).collect();
    let is_same_place = sites_at_fault(new).all(|it| sites.contains(&it));
    // A site holds the whole stack and the file, so one line has a site for each operation and each key that reach it.
    let is_same_lines = || match steady_words(&known.summary) == steady_words(&new.summary) {
        true => has_same_lines(known, new, <[_]>::last),
        false => {
            summary_of_any_file(known) == summary_of_any_file(new)
                && has_same_lines(known, new, <[_]>::first)
        }
    };
    known.kind == new.kind && is_told_alike && (is_same_place || is_same_lines())
}

impl<'a> Causes<'a> {
    pub fn new(ground: &'a Ground, saved: &'a SavedPath) -> Self {
        Self {
            ground,
            saved,
            evidence: Vec::new(),
        }
    }

    /// The worst first.
    pub fn take(&mut self) -> Vec<Evidence> {
        self.evidence.sort_by_key(|it| it.finding.kind);
        std::mem::take(&mut self.evidence)
    }

    pub fn add_race(&mut self, finding: Finding, files: Image, node: &Node, pair: Pair) {
        let saved = SavedPath {
            path: node.trail.iter().flat_map(|it| it.path()).collect(),
            pair: Some(pair),
            ..self.saved.clone()
        };
        self.add(finding, files, [node.disk.files(); 2], saved);
    }

    /// Each path comes with whether none can be shorter.
    pub fn explain(
        &mut self,
        mut found: Vec<(Found, bool)>,
        check: &Check,
        workers: &Workers,
    ) -> Result<(), NoVerdict> {
        let ground = self.ground;
        if !found.is_empty() {
            std::thread::sleep(CLOCK_TICK);
        }
        found.sort_by_key(|(it, _)| (it.class.has_mishap, it.trail.length));
        let calls = &ground.runner.calls;
        let wrong = Vec::from_iter(found.iter().filter_map(|it| it.0.class.call));
        let blamed = BTreeMap::from_iter(representatives(&calls[..ground.runner.read], &wrong));
        found.retain(|(it, _)| it.class.call.is_none_or(|call| blamed.contains_key(&call)));
        let (total, mut done) = (found.len(), 0);
        let (simple, compound): (Vec<_>, Vec<_>) = found
            .into_iter()
            .partition(|(it, _)| it.trail.mishaps() <= 1);
        for round in [simple, compound] {
            let known: BTreeSet<Site> = self
                .evidence
                .iter()
                .flat_map(|it| sites_at_fault(&it.finding))
                .collect();
            let shows_nothing_new = |found: &Found| {
                if known.is_empty() || found.trail.mishaps() <= 1 {
                    return Ok::<_, NoVerdict>(false);
                }
                let causes = ground.causes_in_last_crash(found)?;
                let is_known =
                    |it: &Cause| sites_at_fault(&it.finding).any(|site| known.contains(&site));
                Ok(!causes.is_empty() && causes.iter().all(is_known))
            };
            let explain = |(found, is_shortest): (Found, bool)| {
                if shows_nothing_new(&found)? || !ground.confirm(&found)? {
                    return Ok(None);
                }
                let value = |call: usize| Some(&calls[call].values[blamed[&call]?]);
                let value = found.class.call.and_then(value);
                let found = if is_shortest {
                    found
                } else {
                    ground.shrink(found)?
                };
                // Until it is shrunk, a path with several failures would have the last of them blamed.
                let is_stopped = ground.runner.watch.is_some_and(|it| it.is_stopped());
                if is_stopped && found.trail.mishaps() > 1 {
                    return Err(NoVerdict::Cancelled);
                }
                let mut causes = ground.explain(&found)?;
                if let (Some((name, value)), [Cause { finding, .. }]) = (value, &mut causes[..]) {
                    let value = printable(&as_typed(value));
                    finding.summary = format!("given {name}={value}, {}", finding.summary);
                }
                Ok(Some((causes, found)))
            };
            let mut explained = Vec::new();
            let ended = workers.in_order(round.into_iter(), explain, |it| {
                explained.extend(it);
                done += 1;
                check.report_progress("finding causes and fixes", done, total);
                ControlFlow::Continue(())
            });
            explained.sort_by_key(|(_, it)| (it.trail.mishaps(), it.trail.length));
            explained
                .into_iter()
                .for_each(|(causes, found)| self.add_path(causes, &found));
            ended?;
        }
        Ok(())
    }

    fn add_path(&mut self, causes: Vec<Cause>, found: &Found) {
        let saved = SavedPath {
            path: found.trail.path(),
            twin: twin_path(found),
            ..self.saved.clone()
        };
        let violation = &found.violation;
        for Cause { finding, files } in causes {
            let trees = [found.trail.before.disk.files(), &violation.expected];
            self.add(finding, files, trees, saved.clone());
        }
    }

    /// Operations share their code, so many paths show one cause. The first stands for them all.
    fn add(&mut self, finding: Finding, files: Image, trees: [&Image; 2], saved: SavedPath) {
        let mut findings = self.evidence.iter_mut().map(|it| &mut it.finding);
        let Some(known) = findings.find(|known| is_same_cause(known, &finding)) else {
            return self.evidence.push(Evidence {
                objection: Objection::Path(Box::new(saved)),
                trees: Some(trees.map(Image::clone)),
                ..Evidence::new(finding, files, Promise::default())
            });
        };
        // A baseline must know the calls of each.
        known.fs |= finding.fs;
        known.culprits.extend(finding.culprits);
        known.other_symptoms.push(finding.symptom);
    }
}
