//! `--faults`: the program runs again with each fault at each call in turn, and each of those runs is judged.
//!
//! A run in which the fault never strikes, or that never ends, is not judged, and never counts as passed. A
//! required fault must strike, or there is no pass.

mod advice;
mod plan;
mod run;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use super::acks::NAME_THE_ITEMS;
use super::budget::Stage;
use super::outcome::FaultRuns;
use super::recovery::Restarts;
use super::session::{Evidence, Session};
use crate::text::printable;
use crate::{Coverage, NoVerdict};
pub(super) use advice::Mishap;
use plan::{Injection, Plan};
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
    let injector = Injector::new(session, restarts, is_clean_run_safe)?;
    let check = session.check;
    let Plan {
        injections: mut plan,
        required,
    } = Plan::new(&session.clean.recording, check.seed, session.sample());
    let possible = plan.len();
    let wanted = possible.min(session.sample().max(required));
    plan.truncate(wanted.min(check.max_states));

    let mut tally = Tally::new(session);
    let clock = session.budget.begin(Stage::Faults);
    let work = |(position, injection): (usize, Injection)| {
        Ok((injection, injector.run(injection, position < required)?))
    };
    session.workers.in_order(
        plan.iter().copied().enumerate(),
        work,
        |(injection, run)| {
            let expected = clock.steps_expected(tally.tried, required, plan.len());
            check.report_progress("injecting faults", tally.tried, expected);
            if tally.tried < required && matches!(run, FaultedRun::Unjudged(Unjudged::NotStruck)) {
                let call = &session.clean.recording.calls[injection.call];
                tally.missed.get_or_insert(printable(&call.to_string()));
            }
            tally.add(injection, run)?;
            let is_required = tally.tried < required || tally.tried == plan.len();
            let next = clock.admit(is_required, check.damage);
            next.map_break(|ending| tally.coverage = tally.coverage.max(ending.into()))
        },
    )?;

    let is_none_judged = tally.summary.runs == 0 && possible > 0;
    if plan.len() < wanted || is_none_judged {
        tally.coverage = Coverage::CutShort;
    } else if tally.summary.runs < possible {
        tally.coverage = tally.coverage.max(Coverage::Sampled);
    }
    Ok(tally.finish())
}

struct Tally {
    tried: usize,
    summary: FaultRuns,
    coverage: Coverage,
    unjudged: BTreeMap<Unjudged, usize>,
    /// The first call at which a required fault never struck.
    missed: Option<String>,
    failed: Vec<(Injection, Evidence)>,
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
            missed: None,
            failed: Vec::new(),
        }
    }

    fn add(&mut self, injection: Injection, run: FaultedRun) -> ControlFlow<()> {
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
                    .extend(failure.map(|evidence| (injection, *evidence)));
            }
        }
        ControlFlow::Continue(())
    }

    fn finish(mut self) -> Injected {
        self.failed.sort_by_key(|(injection, _)| *injection);
        let mut shown = BTreeSet::new();
        let mut evidence: Vec<Evidence> = Vec::new();
        for (injection, mut new) in self.failed {
            // Making a fault last tells nothing new where once was enough.
            if !shown.insert((injection.call, injection.kind)) {
                continue;
            }
            let has_same_fix = |known: &&mut Evidence| known.finding.fix == new.finding.fix;
            let Some(known) = evidence.iter_mut().find(has_same_fix) else {
                evidence.push(new);
                continue;
            };
            if known.finding.kind > new.finding.kind {
                std::mem::swap(known, &mut new);
            }
            // One is shown, and a baseline must know the calls of both.
            known.finding.culprits.extend(new.finding.culprits);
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
        let of_missed = self.missed.map(|call| {
            format!(
                "the fault did not strike at `{call}`, since the program did not make that call when it was run again; \
                 --faults needs a program that makes the same kinds of call each time"
            )
        });
        Injected {
            doubt: doubt.or(of_missed),
            summary: self.summary,
            coverage: self.coverage,
            evidence,
            warnings: self.unjudged.into_iter().map(warning).collect(),
        }
    }
}
