//! A unit of work that any thread or shard can run, with the layout's type erased.
//!
//! A job depends on nothing but its own seed, so the counts of a run do not depend on how its jobs
//! are shared out.

use std::sync::Arc;
use std::time::Instant;

use crate::bugs::PlantedBug;
use crate::case::Case;
use crate::context::Context;
use crate::finder::Finder;
use crate::generate::{Generator, Stopped, mutation};
use crate::layout::Layout;
use crate::report::{Check, Coverage, Suite};
use crate::saved::SavedFinding;
use crate::suites::tally::Tally;
use crate::trial::Trial;
use crate::violation::Stop;

/// Where a task's cases come from.
#[derive(Clone)]
pub(crate) enum Cases<L: Layout> {
    /// A named scenario, whose crash search has to be whole.
    Whole(Arc<Case<L>>),
    /// A user's store, or a scenario that is known to be too large for that.
    Large(Arc<Case<L>>),
    /// The case of a finding that is being replayed.
    Saved(Arc<Case<L>>, Arc<SavedFinding>),
    /// The case of a finding that was mended. Nothing is claimed of it but that it does not show.
    Regression(Arc<Case<L>>, Arc<SavedFinding>),
    Random(Generator<L>, Batch),
    /// Random cases for a trial that shrinks what it finds by itself.
    Drawn(Generator<L>, Batch),
    /// The seeds of raw input, and mutations of them.
    Mutated(RawSource<L>, Batch),
}

/// Some of the random cases of a check.
#[derive(Clone, Copy)]
pub(crate) struct Batch {
    pub seed: u64,
    pub count: usize,
}

/// The functions of a layout's `RawInputs`.
#[derive(Clone)]
pub(crate) struct RawSource<L: Layout> {
    pub seeds: fn() -> Vec<Vec<u8>>,
    pub case: fn(&[u8]) -> Case<L>,
}

/// One trial of some cases.
#[derive(Clone)]
pub(crate) struct Task<L: Layout> {
    pub scenario: String,
    pub cases: Cases<L>,
    pub trial: Trial,
}

pub(crate) enum Goal {
    /// To add to the counts of this check.
    Check(Check),
    /// To fail, with this bug switched on.
    Catch(PlantedBug),
}

/// How a job ended.
pub(crate) struct Outcome {
    pub tally: Tally,
    pub coverage: Coverage,
    /// Why it was skipped or cut short.
    pub note: Option<String>,
    pub findings: Vec<SavedFinding>,
    pub seconds: f64,
}

pub(crate) struct Job {
    pub goal: Goal,
    tasks: Box<dyn Tasks>,
}

trait Tasks: Send + Sync {
    fn run(&self, goal: &Goal, context: &Context) -> Outcome;
    fn has_a_closure(&self) -> bool;
    fn has_a_regression(&self) -> bool;
    fn confirmed(&self, saved: SavedFinding, context: &Context) -> SavedFinding;
    fn doubt(&self, saved: &SavedFinding, bug: &PlantedBug, context: &Context) -> Option<String>;
}

impl Goal {
    fn suite(&self) -> Suite {
        match self {
            Goal::Check(check) => check.suite,
            Goal::Catch(bug) => bug.suite,
        }
    }
}

impl Batch {
    /// Divides `count` cases into batches of a fixed size, each with a seed of its own.
    pub(crate) fn split(
        check: &Check,
        run_seed: u64,
        count: usize,
        per_batch: usize,
    ) -> impl Iterator<Item = Batch> {
        (0..count).step_by(per_batch).map(move |start| {
            let identity = format!("{} {} {start}", check.suite, check.scenario);
            Batch {
                seed: xxhash_rust::xxh3::xxh3_64_with_seed(identity.as_bytes(), run_seed),
                count: per_batch.min(count - start),
            }
        })
    }

    fn seeds(self) -> impl Iterator<Item = u64> {
        (0..self.count as u64).map(move |number| self.seed.wrapping_add(number))
    }
}

impl Job {
    /// A job that runs `tasks` in order, until one of them stops.
    pub(crate) fn new<L: Layout>(goal: Goal, tasks: Vec<Task<L>>) -> Job {
        let tasks = Box::new(tasks);
        Job { goal, tasks }
    }

    /// A job that adds one trial of some cases to `check`.
    pub(crate) fn for_check<L: Layout>(check: Check, cases: Cases<L>, trial: Trial) -> Job {
        let task = Task {
            scenario: check.scenario.clone(),
            cases,
            trial,
        };
        Job::new(Goal::Check(check), vec![task])
    }

    /// A job that runs a finding's trial again.
    pub(crate) fn replaying<L: Layout>(saved: &SavedFinding) -> serde_json::Result<Job> {
        let found = &saved.finding;
        let check = Check::new(
            found.suite,
            &found.layout,
            &found.scenario,
            "one saved case",
        );
        let cases = Cases::<L>::Saved(Arc::new(saved.case()?), Arc::new(saved.clone()));
        Ok(Job::for_check(check, cases, saved.trial.clone()))
    }

    /// A job that runs the trial of the mended finding in the folder with this `name`.
    pub(crate) fn regression<L: Layout>(
        name: &str,
        saved: SavedFinding,
    ) -> serde_json::Result<Job> {
        let (found, trial) = (&saved.finding, saved.trial.clone());
        let scenario = format!("the saved finding {name}");
        let check = Check::new(found.suite, &found.layout, &scenario, "one saved case");
        let cases = Cases::<L>::Regression(Arc::new(saved.case()?), Arc::new(saved));
        Ok(Job::for_check(check, cases, trial))
    }

    pub(crate) fn suite(&self) -> Suite {
        self.goal.suite()
    }

    pub(crate) fn is_a_regression(&self) -> bool {
        self.tasks.has_a_regression()
    }

    /// Whether it is a check that searches a closure, which one thread does from start to end.
    pub(crate) fn is_a_closure(&self) -> bool {
        matches!(self.goal, Goal::Check(_)) && self.tasks.has_a_closure()
    }

    pub(crate) fn run(&self, context: &Context) -> Outcome {
        let started = Instant::now();
        let outcome = self.tasks.run(&self.goal, context);
        Outcome {
            seconds: started.elapsed().as_secs_f64(),
            ..outcome
        }
    }

    /// See [`SavedFinding::confirmed`].
    pub(crate) fn confirmed(&self, saved: SavedFinding, context: &Context) -> SavedFinding {
        self.tasks.confirmed(saved, context)
    }

    /// See [`SavedFinding::doubt`].
    pub(crate) fn doubt(
        &self,
        saved: &SavedFinding,
        bug: &PlantedBug,
        context: &Context,
    ) -> Option<String> {
        self.tasks.doubt(saved, bug, context)
    }
}

impl<L: Layout> Tasks for Vec<Task<L>> {
    fn has_a_closure(&self) -> bool {
        (self.iter()).any(|task| matches!(task.trial, Trial::Closure { .. }))
    }

    fn has_a_regression(&self) -> bool {
        (self.iter()).any(|task| matches!(task.cases, Cases::Regression(..)))
    }

    fn confirmed(&self, saved: SavedFinding, context: &Context) -> SavedFinding {
        let is_saved_already =
            (self.iter()).any(|it| matches!(it.cases, Cases::Saved(..) | Cases::Regression(..)));
        // Proptest has shrunk the cases of a layout, whose operations may depend on those before them.
        let saved = match L::IS_BLACK_BOX && !is_saved_already {
            true => saved.shrunk::<L>(context),
            false => saved,
        };
        saved.confirmed::<L>(context)
    }

    fn doubt(&self, saved: &SavedFinding, bug: &PlantedBug, context: &Context) -> Option<String> {
        saved.doubt::<L>(bug, context)
    }

    fn run(&self, goal: &Goal, context: &Context) -> Outcome {
        let mut outcome = Outcome {
            tally: Tally::default(),
            coverage: Coverage::Exhaustive,
            note: None,
            findings: Vec::new(),
            seconds: 0.0,
        };
        // Our own store has no known findings to live with, and a hunt needs only one.
        let goes_on = L::IS_BLACK_BOX && matches!(goal, Goal::Check(_));
        let finder = Finder::new(goal.suite(), goes_on, context);
        for task in self {
            let result = task.run(&finder, &mut outcome.tally);
            outcome.coverage = outcome.coverage.max(task.coverage(&outcome.tally));
            let Err(stopped) = result else { continue };
            let (coverage, note) = match stopped.stop {
                Stop::Unable(why) => (Coverage::Skipped, why),
                Stop::Interrupted => (Coverage::CutShort, "interrupted".into()),
                Stop::Violation(violation) => {
                    let saved = SavedFinding::new(
                        goal.suite(),
                        &task.scenario,
                        &task.trial,
                        &stopped.case,
                        *violation,
                        &finder.context(),
                    );
                    if let Goal::Catch(bug) = goal
                        && let Some(doubt) = saved.doubt::<L>(bug, context)
                    {
                        // A later task may still catch it.
                        (outcome.coverage, outcome.note) = (Coverage::CutShort, Some(doubt));
                        continue;
                    }
                    outcome.findings.push(saved);
                    (Coverage::CutShort, "stopped at a violation".into())
                }
            };
            outcome.coverage = coverage;
            outcome.note = Some(note);
            break;
        }
        outcome.findings.splice(..0, finder.into_findings());
        outcome
    }
}

impl<L: Layout> Task<L> {
    fn run(&self, finder: &Finder, tally: &mut Tally) -> Result<(), Box<Stopped<L>>> {
        let trial = |case: &Case<L>, tally: &mut Tally| finder.try_case(self, case, tally);
        let stopped_on = |case: &Case<L>, stop| {
            let case = case.clone();
            Box::new(Stopped { case, stop })
        };
        let mut try_one =
            |case: &Case<L>| trial(case, tally).map_err(|stop| stopped_on(case, stop));
        match &self.cases {
            Cases::Whole(case) | Cases::Large(case) => try_one(case),
            Cases::Saved(case, saved) => saved
                .look_again(case, &finder.context(), tally)
                .map_err(|stop| stopped_on(case, stop)),
            Cases::Regression(case, saved) => saved
                .try_again(case, &finder.context(), tally)
                .map_err(|stop| stopped_on(case, stop)),
            Cases::Random(generator, batch) => {
                generator.try_cases(batch.seed, batch.count, tally, trial)
            }
            Cases::Drawn(generator, batch) => {
                let mut cases =
                    (batch.seeds()).filter_map(|seed| generator.case_of_seed(seed).ok());
                cases.try_for_each(|case| try_one(&case))
            }
            Cases::Mutated(source, batch) => {
                let seeds = (source.seeds)();
                let mutations = batch.seeds().map(|seed| mutation(&seeds, seed));
                let mut inputs = seeds.iter().cloned().chain(mutations);
                inputs.try_for_each(|bytes| try_one(&(source.case)(&bytes)))
            }
        }
    }

    fn coverage(&self, tally: &Tally) -> Coverage {
        let is_a_search = !matches!(
            self.trial,
            Trial::Fixed { .. } | Trial::Sequence { .. } | Trial::SameTrace
        );
        match self.cases {
            Cases::Whole(_) | Cases::Large(_) if !is_a_search => Coverage::Fixed,
            Cases::Whole(_) | Cases::Large(_) if !tally.is_sampled => Coverage::Exhaustive,
            // The plan promises that these are searched whole, so a sample is a broken promise.
            Cases::Whole(_) if matches!(self.trial, Trial::Crash { .. }) => Coverage::CutShort,
            _ => Coverage::Sampled,
        }
    }
}
