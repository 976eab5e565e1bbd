//! A unit of work that any thread or shard can run, with the subject's type erased.

use std::sync::Arc;

use super::case::Case;
use super::context::Context;
use super::generate::{Stopped, noise, try_random_cases};
use super::plants::Plant;
use super::saved::SavedFinding;
use super::subject::{Family, Subject};
use super::suites::fuzz::mutation;
use super::trial::{Tally, Trial};
use super::violation::Stop;
use crate::report::{Check, Coverage, Suite};

#[derive(Clone)]
pub(crate) enum Cases<S: Subject> {
    /// A named scenario, whose crash search has to be whole.
    One(Arc<Case<S>>),
    /// A user's store, or a scenario that is known to be too large for that.
    Given(Arc<Case<S>>),
    Random {
        family: &'static Family,
        seed: u64,
        count: usize,
    },
    /// The subject's seeds, and mutations of them.
    Mutated { seed: u64, count: usize },
    /// Cases spelled by random bytes.
    Spelled { seed: u64, count: usize },
}

#[derive(Clone)]
pub(crate) struct Task<S: Subject> {
    pub scenario: String,
    pub cases: Cases<S>,
    pub trial: Trial,
}

pub(crate) enum Goal {
    /// To add to the counts of this check.
    Check(Check),
    /// To fail, with this bug switched on.
    Catch { layout: &'static str, plant: Plant },
}

/// How a job ended.
pub(crate) struct Outcome {
    pub tally: Tally,
    pub coverage: Coverage,
    /// Why it was skipped or cut short.
    pub note: Option<String>,
    pub finding: Option<SavedFinding>,
}

type Work = dyn Fn(&Context, Suite) -> Outcome + Send + Sync;

pub(crate) struct Job {
    pub goal: Goal,
    work: Box<Work>,
}

impl Goal {
    pub(super) fn check<S: Subject>(suite: Suite, scenario: &str, bounds: &str) -> Goal {
        Goal::Check(Check::new(suite, S::LAYOUT, scenario, bounds))
    }

    pub(super) fn suite(&self) -> Suite {
        match self {
            Goal::Check(check) => check.suite,
            Goal::Catch { plant, .. } => plant.suite,
        }
    }
}

impl Job {
    /// A job that runs `tasks` in order, until one of them stops.
    pub(super) fn new<S: Subject>(goal: Goal, tasks: Vec<Task<S>>) -> Job {
        let work = move |context: &Context, suite| {
            let mut outcome = Outcome {
                tally: Tally::default(),
                coverage: Coverage::Exhaustive,
                note: None,
                finding: None,
            };
            for task in &tasks {
                let result = task.run(context, &mut outcome.tally);
                outcome.coverage = outcome.coverage.max(task.coverage(&outcome.tally));
                let Err(stopped) = result else { continue };
                (outcome.coverage, outcome.note) = match *stopped {
                    (_, Stop::Unable(why)) => (Coverage::Skipped, Some(why)),
                    (_, Stop::Interrupted) => (Coverage::CutShort, Some("interrupted".into())),
                    (case, Stop::Violation(violation)) => {
                        outcome.finding =
                            Some(SavedFinding::new(suite, task, &case, *violation, context));
                        (Coverage::CutShort, Some("stopped at a violation".into()))
                    }
                };
                break;
            }
            outcome
        };
        Job {
            goal,
            work: Box::new(work),
        }
    }

    pub(super) fn run(&self, context: &Context) -> Outcome {
        (self.work)(context, self.goal.suite())
    }
}

impl<S: Subject> Task<S> {
    fn run(&self, context: &Context, tally: &mut Tally) -> Result<(), Box<Stopped<S>>> {
        let mut try_one = |case: &Case<S>| {
            self.trial
                .run(case, context, tally)
                .map_err(|stop| Box::new((case.clone(), stop)))
        };
        let numbered = |seed: u64, count: usize| {
            (0..count as u64).map(move |number| seed.wrapping_add(number))
        };
        match self.cases {
            Cases::One(ref case) | Cases::Given(ref case) => try_one(case),
            Cases::Random {
                family,
                seed,
                count,
            } => try_random_cases(family, seed, count, tally, |case, tally| {
                self.trial.run(case, context, tally)
            }),
            Cases::Mutated { seed, count } => {
                let seeds = S::seeds();
                let mutations = numbered(seed, count).map(|seed| mutation(&seeds, seed));
                seeds
                    .iter()
                    .cloned()
                    .chain(mutations)
                    .try_for_each(|bytes| try_one(&S::raw_case(&bytes)))
            }
            Cases::Spelled { seed, count } => {
                let spell =
                    |seed: u64| Case::from_bytes(&[noise(seed), noise(!seed)].concat()).ok();
                numbered(seed, count)
                    .filter_map(spell)
                    .try_for_each(|case| try_one(&case))
            }
        }
    }

    fn coverage(&self, tally: &Tally) -> Coverage {
        match self.cases {
            Cases::One(_) | Cases::Given(_) if !tally.sampled => Coverage::Exhaustive,
            Cases::One(_) if matches!(self.trial, Trial::Crash { .. }) => Coverage::CutShort,
            _ => Coverage::Sampled,
        }
    }
}
