//! `--faults`: the program runs again with each fault at each call in turn, and each of those runs is judged.
//!
//! A run in which the fault never strikes, or that never ends, is not judged, and never counts as passed.

mod advice;
mod run;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::acks::NAME_THE_ITEMS;
use super::budget::Stage;
use super::outcome::FaultRuns;
use super::recovery::Restarts;
use super::session::{Evidence, Session, unless_cancelled};
use crate::{Coverage, Fault, NoVerdict};
use run::{FaultedRun, Injector, Unjudged};

/// What became of all runs.
pub(super) struct Injected {
    pub summary: FaultRuns,
    pub coverage: Coverage,
    /// One for each way of mishandling a fault.
    pub evidence: Vec<Evidence>,
    pub warnings: Vec<String>,
    /// Why no pass may rest on these runs, if there is a reason.
    pub doubt: Option<String>,
}

/// `restarts` is absent if recoveries are not crashed. With `is_clean_run_safe` false, the program fails on a crash
/// with no fault at all, so its faulted runs are not crashed: they would only show that again.
pub(super) fn inject(
    session: &Session,
    restarts: Option<&Restarts>,
    is_clean_run_safe: bool,
) -> Result<Injected, NoVerdict> {
    let injector = Injector::new(session, restarts, is_clean_run_safe);
    unless_cancelled(injector.confirm_same_result())?;
    let check = session.check;
    let mut plan = every_fault(session);
    let possible = plan.len();
    let wanted = possible.min(session.sample());
    plan.truncate(wanted.min(check.max_states));

    let mut tally = Tally::new(session);
    let clock = session.budget.begin(Stage::Faults);
    let work = |fault: Fault| Ok((fault, injector.run(fault)?));
    session
        .workers
        .in_order(plan.iter().copied(), work, |(fault, run)| {
            check.report_progress("injecting faults", tally.tried, plan.len());
            tally.add(fault, run)?;
            let next = clock.next(tally.tried, check.damage);
            next.map_break(|ending| tally.coverage = tally.coverage.max(ending.into()))
        })?;

    let is_none_judged = tally.summary.runs == 0 && possible > 0;
    if plan.len() < wanted || is_none_judged {
        tally.coverage = Coverage::CutShort;
    } else if tally.summary.runs < possible {
        tally.coverage = tally.coverage.max(Coverage::Sampled);
    }
    Ok(tally.finish())
}

/// Every fault at every call, in an order of which any beginning is a fair sample. Passing faults come first, since
/// a lasting one seldom shows what they do not.
fn every_fault(session: &Session) -> Vec<Fault> {
    let mut plan = Vec::new();
    for (call, fallible) in session.clean.recording.calls.iter().enumerate() {
        for &kind in &fallible.faults {
            let passing = Fault {
                kind,
                call,
                lasting: false,
            };
            plan.push(passing);
            plan.extend((!kind.is_signal()).then_some(Fault {
                lasting: true,
                ..passing
            }));
        }
    }
    plan.shuffle(&mut ChaCha8Rng::seed_from_u64(session.check.seed));
    // Signals strike at every call, and would crowd the errors out of a sample.
    let mut signals = 0;
    plan.sort_by_cached_key(|fault| {
        signals += usize::from(fault.kind.is_signal());
        let is_surplus = fault.kind.is_signal() && signals > session.sample() / SIGNAL_SHARE;
        (is_surplus, fault.lasting)
    });
    plan
}

/// At most one part in this many of a sample goes to signals, while other faults are left.
const SIGNAL_SHARE: usize = 5;

struct Tally {
    tried: usize,
    summary: FaultRuns,
    coverage: Coverage,
    unjudged: BTreeMap<Unjudged, usize>,
    failed: Vec<(Fault, Evidence)>,
}

impl Tally {
    fn new(session: &Session) -> Self {
        Self {
            tried: 0,
            summary: FaultRuns {
                calls: session.clean.recording.calls.len(),
                runs: 0,
                states: 0,
                exhaustive: false,
                failing: 0,
            },
            coverage: Coverage::Exhaustive,
            unjudged: BTreeMap::new(),
            failed: Vec::new(),
        }
    }

    fn add(&mut self, fault: Fault, run: FaultedRun) -> ControlFlow<()> {
        self.tried += 1;
        match run {
            FaultedRun::Stopped => {
                self.coverage = Coverage::CutShort;
                return ControlFlow::Break(());
            }
            FaultedRun::Unjudged(why) => {
                *self.unjudged.entry(why).or_default() += 1;
                if why == Unjudged::NeverEnded {
                    self.coverage = Coverage::CutShort;
                }
            }
            FaultedRun::Judged {
                states,
                coverage,
                failure,
            } => {
                self.summary.runs += 1;
                self.summary.states += states;
                self.summary.failing += usize::from(failure.is_some());
                self.coverage = self.coverage.max(coverage);
                self.failed
                    .extend(failure.map(|evidence| (fault, *evidence)));
            }
        }
        ControlFlow::Continue(())
    }

    fn finish(mut self) -> Injected {
        self.failed
            .sort_by_key(|(fault, _)| (fault.lasting, fault.call, fault.kind));
        let mut shown = BTreeSet::new();
        let mut evidence: Vec<Evidence> = Vec::new();
        for (fault, new) in self.failed {
            // Making a fault last tells nothing new where once was enough.
            if !shown.insert((fault.call, fault.kind)) {
                continue;
            }
            match evidence
                .iter_mut()
                .find(|known| known.finding.fix == new.finding.fix)
            {
                Some(known) if known.finding.kind > new.finding.kind => *known = new,
                Some(_) => {}
                None => evidence.push(new),
            }
        }
        let warning = |(why, count): (Unjudged, usize)| {
            format!("in {count} of the runs with a fault, the program {why}; they were not judged")
        };
        self.summary.exhaustive = self.coverage == Coverage::Exhaustive;
        let doubt = self.unjudged.remove(&Unjudged::CarriedOn).map(|_| {
            let what = Unjudged::CarriedOn;
            format!(
                "the program {what}, so its lines cannot be matched to commits; {NAME_THE_ITEMS}"
            )
        });
        Injected {
            doubt,
            summary: self.summary,
            coverage: self.coverage,
            evidence,
            warnings: self.unjudged.into_iter().map(warning).collect(),
        }
    }
}
