//! The checks of a [`Subject`]. It has no named scenarios, so every case is random, and every count is
//! of a sample.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arbitrary::Unstructured;
use crash_replay::{Image, Model};

use super::black_box::{BlackBox, Call, Subject, first_model};
use crate::action::Retry;
use crate::bugs::PlantedBug;
use crate::case::{Actor, Case};
use crate::context::Context;
use crate::error::Result;
use crate::explore::closure::{Bounds, Moves};
use crate::explore::script::{Depth, Kinds};
use crate::generate::{DamageKind, Generator, noise};
use crate::job::{Batch, Cases, Goal, Job, Task};
use crate::layout::Backend;
use crate::mount::Files;
use crate::report::{Check, Selection, Suite};
use crate::subprocess;
use crate::suites::locks;
use crate::suites::tally::Tally;
use crate::trial::Trial;

/// A job that fails shrinks its case, so more jobs would only find the same bug more often.
const CASES_PER_JOB: usize = 25;
/// How many operations are drawn in search of one that changes an empty store.
const PROBE_DRAWS_MAX: u64 = 64;
/// Operations are few, so that most of a search is spent on each one's own states.
const SETUP: RangeInclusive<usize> = 0..=6;
const OPS: RangeInclusive<usize> = 1..=4;
const WALK_OPS: RangeInclusive<usize> = 6..=12;
/// Sequences with no crash are cheap, and length is what takes a store past its thresholds.
const LONG_SETUP: RangeInclusive<usize> = 0..=40;

pub(super) type DrawOp<Op> =
    Arc<dyn Fn(&mut Unstructured<'_>) -> arbitrary::Result<Op> + Send + Sync>;

/// Where a subject's cases come from.
pub(super) struct Draw<Op> {
    pub op: DrawOp<Op>,
    /// Whether no failure strikes the store's creation.
    pub is_created_first: bool,
}

type SharedCase<S> = Arc<Case<BlackBox<S>>>;

pub(super) struct Planner<'a, S: Subject> {
    pub selection: &'a Selection,
    pub context: &'a Context,
    pub draw: &'a Draw<S::Op>,
    /// Multiplies the number of sequences of each check.
    pub scale: f64,
    pub has_races: bool,
    pub tears_sectors: bool,
    /// The most steps that come before a crash, if the profile's own number is not wanted.
    pub history: Option<usize>,
}

/// Random cases with a setup and operations of these lengths.
pub(super) fn generator<S: Subject>(
    draw: &Draw<S::Op>,
    setup: RangeInclusive<usize>,
    ops: RangeInclusive<usize>,
) -> Generator<BlackBox<S>> {
    let draw_probe = draw.op.clone();
    let draw_op = draw.op.clone();
    Generator {
        setup,
        ops,
        damage: DamageKind::None,
        is_created_first: draw.is_created_first,
        start: Arc::new(move |u| {
            // The gate has said already why a folder cannot be read.
            let files = first_files::<S>().map_err(|_| arbitrary::Error::IncorrectFormat)?;
            Ok((with_a_probe::<S>(&draw_probe, u.arbitrary()?)?, files))
        }),
        op: Arc::new(move |_, _, u| draw_op(u).map(Call::Apply)),
    }
}

pub(super) fn usual_cases<S: Subject>(draw: &Draw<S::Op>) -> Generator<BlackBox<S>> {
    generator::<S>(draw, SETUP, OPS)
}

pub(super) fn cases_with_junk<S: Subject>(draw: &Draw<S::Op>) -> Generator<BlackBox<S>> {
    Generator {
        damage: DamageKind::Binary,
        ..usual_cases::<S>(draw)
    }
}

/// The files of the folder that every case starts from.
pub(super) fn first_files<S: Subject>() -> Result<Files> {
    let Some((folder, _)) = S::start() else {
        return Ok(Files::new());
    };
    let image = Image::load(&folder)
        .map_err(|error| format!("cannot start from {}: {error}", folder.display()))?;
    let files = image.files().into_iter();
    let named = files.map(|(path, bytes)| (path.to_string_lossy().into(), bytes.to_vec()));
    Ok(named.collect())
}

/// The probe is an operation that changes a new store, and so most likely any other. Only the loss of such a
/// one can be seen.
fn with_a_probe<S: Subject>(draw: &DrawOp<S::Op>, seed: u64) -> arbitrary::Result<BlackBox<S>> {
    let draw_from = |seed: u64| draw(&mut Unstructured::new(&noise(seed)));
    let drawn = || (1..PROBE_DRAWS_MAX).filter_map(|it| draw_from(seed.wrapping_add(it)).ok());
    let after = |before: &S::Model, op: &S::Op| {
        let mut model = before.clone();
        S::step(&mut model, op);
        model
    };
    let first = first_model::<S>();
    let probe = drawn().find(|op| after(&first, op) != first);
    let probe = probe.map_or_else(|| draw_from(seed), Ok)?;
    let probed = after(&first, &probe);
    let is_a_flush = |op: &S::Op| S::is_barrier(op) && after(&probed, op) == probed;
    let flush = (!S::is_barrier(&probe)).then(|| drawn().find(is_a_flush));
    let flush = flush.flatten();
    Ok(BlackBox { probe, flush })
}

fn tasks<S: Subject>(
    check: &Check,
    trial: &Trial,
    cases: &[SharedCase<S>],
) -> Vec<Task<BlackBox<S>>> {
    let task = |case: &SharedCase<S>| Task {
        scenario: check.scenario.clone(),
        cases: Cases::Large(case.clone()),
        trial: trial.clone(),
    };
    cases.iter().map(task).collect()
}

impl<S: Subject> Planner<'_, S> {
    pub(super) fn checks(&self) -> Vec<Job> {
        let mut jobs = Vec::new();
        // Of two like findings the first is kept. Other checks meet a race of threads by chance, and this one repeats it.
        if S::BACKEND == Backend::Recorded {
            self.add_thread_jobs(&mut jobs);
        }
        self.add_model_and_fuzz_jobs(&mut jobs);
        self.add_fault_jobs(&mut jobs);
        self.add_crash_jobs(&mut jobs);
        self.add_paths_and_walks(&mut jobs);
        if self.has_races {
            for (check, trial) in self.races() {
                jobs.extend(self.jobs(check, [2, 10, 40], self.racing_cases(), trial));
            }
        }
        jobs
    }

    fn add_thread_jobs(&self, jobs: &mut Vec<Job>) {
        let (orders, seed) = (self.pick([4, 8, 16]), self.selection.seed);
        let history = self.history();
        let bounds =
            format!("up to {history} steps first; up to {orders} seeded orders a sequence");
        let check = self.check(Suite::Model, "orders of its own threads", &bounds);
        let cases = generator::<S>(self.draw, history / 2..=history, OPS);
        jobs.extend(self.jobs(
            check,
            [6, 25, 100],
            cases,
            Trial::OwnThreads { orders, seed },
        ));
    }

    fn history(&self) -> usize {
        self.history.unwrap_or(self.pick([40, 100, 300]))
    }

    fn add_model_and_fuzz_jobs(&self, jobs: &mut Vec<Job>) {
        let bounds = format!("up to {} steps", LONG_SETUP.end() + OPS.end());
        let check = self.check(Suite::Model, "random sequences", &bounds);
        let cases = generator::<S>(self.draw, LONG_SETUP, OPS);
        jobs.extend(self.jobs(
            check,
            [25, 250, 2000],
            cases,
            Trial::Sequence { real_disk: false },
        ));

        let check = self.check(
            Suite::Fuzz,
            "junk in the files",
            "no panic or hang; not coverage-guided",
        );
        let cases = cases_with_junk::<S>(self.draw);
        jobs.extend(self.jobs(check, [50, 500, 5000], cases, Trial::Junk));
    }

    fn add_fault_jobs(&self, jobs: &mut Vec<Job>) {
        let faults_max = self.pick([24, 60, 150]);
        let bounds = format!("up to {faults_max} faults a sequence, once and lasting");
        for (name, retry) in [
            ("fail, go on, cut the power", Retry::SameHandleOrReopen),
            ("fail, reopen, write, cut the power", Retry::Reopen),
        ] {
            let depth = self.after_mishap();
            let trial = Trial::FailedCalls {
                kinds: Kinds::Errors,
                faults_max,
                retry,
                depth,
            };
            let check = self.check(Suite::Faults, name, &bounds);
            jobs.extend(self.jobs(check, [6, 25, 100], usual_cases::<S>(self.draw), trial));
        }
    }

    fn add_crash_jobs(&self, jobs: &mut Vec<Job>) {
        let usual = || usual_cases::<S>(self.draw);
        let [(crash_check, crash), (kill_check, kill)] = self.crashes();
        let check = self.check(Suite::Crash, "a new store", &crash_check.bounds);
        if !self.draw.is_created_first {
            jobs.extend(self.jobs(check, [2, 5, 20], self.new_stores(), crash.clone()));
        }
        let history = self.history();
        let bounds = format!("up to {history} steps first; {}", crash_check.bounds);
        let check = self.check(Suite::Crash, "after a long history", &bounds);
        let cases = generator::<S>(self.draw, history / 2..=history, WALK_OPS);
        jobs.extend(self.jobs(check, [1, 8, 40], cases, crash.clone()));
        jobs.extend(self.jobs(crash_check, [6, 40, 300], usual(), crash));
        jobs.extend(self.jobs(kill_check, [2, 10, 60], usual(), kill));

        let first_crashes = self.pick([4, 10, 20]);
        let bounds = format!("up to {first_crashes} first crashes a sequence");
        let check = self.check(Suite::Crash, "a second crash inside the recovery", &bounds);
        let depth = self.judging(self.pick([15, 30, 50]));
        let trial = Trial::SecondCrash {
            first_crashes,
            depth,
        };
        jobs.extend(self.jobs(check, [4, 15, 60], usual(), trial));

        if self.tears_sectors {
            let tears_max = self.pick([16, 40, 80]);
            let bounds = format!("up to {tears_max} tears a sequence, each with a second crash");
            let check = self.check(Suite::Crash, "a write torn inside a sector", &bounds);
            let depth = self.judging(self.pick([3, 6, 16]));
            let trial = Trial::SectorTears { tears_max, depth };
            jobs.extend(self.jobs(check, [5, 15, 60], usual(), trial));
        }
    }

    /// Failures in any order: every short path of two operations and their kills, and long random paths of all.
    fn add_paths_and_walks(&self, jobs: &mut Vec<Job>) {
        let models = self.selection.fs;
        let bounds = Bounds::to_depth(Moves::Kills, self.pick([1, 2, 2]));
        let check = self.check(Suite::Crash, "every short path", &bounds.in_words(2));
        if let Ok(case) = generator::<S>(self.draw, 2..=2, 2..=2).case_of_seed(self.selection.seed)
        {
            let cases = Cases::Large(Arc::new(case));
            jobs.push(Job::for_check(
                check,
                cases,
                Trial::Closure { bounds, models },
            ));
        }

        let moves = self.pick([6, 12, 24]);
        let bounds = format!("{moves} moves each, with crashes and faults");
        let check = self.check(Suite::Faults, "walks", &bounds);
        let count = (self.pick([2.0, 15.0, 100.0]) * self.scale).ceil() as usize;
        for batch in Batch::split(&check, self.selection.seed, count, CASES_PER_JOB) {
            let cases = Cases::Drawn(generator::<S>(self.draw, SETUP, WALK_OPS), batch);
            jobs.push(Job::for_check(
                check.clone(),
                cases,
                Trial::Walk { moves, models },
            ));
        }
    }

    /// The two checks that can show whether a sync is needed.
    fn crashes(&self) -> [(Check, Trial); 2] {
        let states = self.pick([60, 200, 500]);
        let bounds = format!("up to {states} states a sequence");
        let crash_check = self.check(Suite::Crash, "random sequences", &bounds);
        let crash = Trial::Crash {
            depth: self.judging(states),
        };
        let kills_max = self.pick([4, 15, 30]);
        let bounds = format!("up to {kills_max} kills a sequence");
        let kill_check = self.check(Suite::Crash, "kill, retry, then power loss", &bounds);
        let depth = self.after_mishap();
        let kill = Trial::KillAndRetry { kills_max, depth };
        [(crash_check, crash), (kill_check, kill)]
    }

    fn races(&self) -> [(Check, Trial); 2] {
        let preemptions = self.pick([1, 2, 2]);
        let race = |name, actors: Vec<Actor>| {
            let orders_max = self.pick([15, 40, 200]);
            let (bounds, trial) = match S::BACKEND {
                Backend::Simulated => (
                    locks::bounds(actors.len(), preemptions),
                    Trial::Race {
                        actors,
                        preemptions,
                    },
                ),
                Backend::Recorded => (
                    locks::traced_bounds(preemptions, orders_max),
                    Trial::TracedRace {
                        actors,
                        preemptions,
                        orders_max,
                    },
                ),
            };
            (self.check(Suite::Locks, name, &bounds), trial)
        };
        let writer = |number| Actor::Writer(vec![number]);
        [
            race("two writers", vec![writer(0), writer(1)]),
            race("a writer and a reader", vec![writer(0), Actor::Reader]),
        ]
    }

    /// A job for each sync and lock that some cases were seen to make, which tries to do without it.
    /// One more drops every sync, and one every write. Unless both are caught, the checks have shown nothing.
    pub(super) fn hunts(&self) -> Vec<Job> {
        let cases = self.cases_to_hunt_in();
        let mut jobs = self.controls(&cases);
        jobs.push(self.hunt(PlantedBug::dropping_every_write(), &cases));
        // A kill loses nothing that was written, synced or not.
        if self.selection.fs.iter().any(|model| model != Model::Kill) {
            jobs.push(self.hunt(PlantedBug::dropping_every_sync(), &cases));
        }
        for (name, cases) in self.survey(&cases) {
            let bug = PlantedBug::seen(&name).expect("the survey gives only such names");
            if bug.suite != Suite::Locks || self.has_races {
                jobs.push(self.hunt(bug, &cases));
            }
        }
        jobs
    }

    fn cases_to_hunt_in(&self) -> Vec<SharedCase<S>> {
        let count = (self.pick([5.0, 12.0, 30.0]) * self.scale).ceil().max(2.0) as u64;
        let mut cases = Vec::new();
        for number in 1..=count {
            // The last makes a new store. Each has enough operations for a race.
            let setup = if number == count {
                0..=0
            } else {
                2..=*SETUP.end()
            };
            let generator = generator::<S>(self.draw, setup, 2..=*OPS.end());
            let case = generator.case_of_seed(self.selection.seed.wrapping_add(number));
            cases.extend(case.ok().map(Arc::new));
        }
        cases
    }

    /// The name of each bug that could drop something, with the cases that make what it drops.
    fn survey(&self, cases: &[SharedCase<S>]) -> BTreeMap<String, Vec<SharedCase<S>>> {
        let mut makers = BTreeMap::<_, Vec<_>>::new();
        for case in cases {
            let mut tally = Tally::default();
            // The controls report why a case cannot run.
            if subprocess::run(&Trial::Survey, case, self.context, &mut tally).is_err() {
                break;
            }
            for name in tally.droppable {
                makers.entry(name).or_default().push(case.clone());
            }
        }
        makers
    }

    /// A bug counts as caught when a case fails with it. That means nothing unless the same case passes
    /// without it, so these cases are among the checks too.
    fn controls(&self, cases: &[SharedCase<S>]) -> Vec<Job> {
        let mut trials = Vec::from(self.crashes());
        if self.has_races {
            trials.extend(self.races());
        }
        let control = |(check, trial): (Check, Trial)| {
            let tasks = tasks(&check, &trial, cases);
            Job::new(Goal::Check(check), tasks)
        };
        trials.into_iter().map(control).collect()
    }

    fn hunt(&self, bug: PlantedBug, cases: &[SharedCase<S>]) -> Job {
        let trials = match bug.suite {
            Suite::Locks => self.races(),
            _ => self.crashes(),
        };
        let tasks = trials
            .iter()
            .flat_map(|(check, trial)| tasks(check, trial, cases));
        Job::new(Goal::Catch(bug), tasks.collect())
    }

    /// What these checks leave out, for the report.
    pub(super) fn not_checked(&self) -> Vec<&'static str> {
        let mut gaps = vec![
            "Operations that the generator does not make, and sizes or lengths of history that it does not reach.",
            "What a read gives after junk is put into the files. It must only not panic or hang.",
            "What follows a failed sync whose write nobody can undo, because its writer was killed first.",
            "Several callers of one open store, leases, signals and errors from close.",
            "Races of the store's own threads between two of their file calls, on the simulated disk, or together with a crash or a fault.",
        ];
        gaps.push(match self.has_races {
            false => "Races between processes, and so locks: Gate::races adds them.",
            true => "Races of more than two processes, or beyond their preemption bound.",
        });
        if self.draw.is_created_first {
            gaps.push("Crashes and faults while a new store is made: Gate::create_without_failures leaves them out.");
        }
        if !self.tears_sectors {
            gaps.push("A write that is torn inside a sector: Gate::tear_sectors adds it.");
        }
        if S::settle().is_none() {
            gaps.push("Maintenance after each recovery: Subject::settle adds it.");
        }
        if S::settle().is_none() || S::canonical(&S::Model::default()).is_none() {
            gaps.push("The bytes of the files: Subject::canonical adds them, after a settle.");
        }
        gaps
    }

    fn jobs(
        &self,
        check: Check,
        counts: [usize; 3],
        cases: Generator<BlackBox<S>>,
        trial: Trial,
    ) -> Vec<Job> {
        let count = (self.pick(counts) as f64 * self.scale).ceil() as usize;
        let job = |batch| {
            Job::for_check(
                check.clone(),
                Cases::Random(cases.clone(), batch),
                trial.clone(),
            )
        };
        Batch::split(&check, self.selection.seed, count, CASES_PER_JOB)
            .map(job)
            .collect()
    }

    fn check(&self, suite: Suite, name: &str, bounds: &str) -> Check {
        Check::new(suite, &self.context.layout, name, bounds)
    }

    fn new_stores(&self) -> Generator<BlackBox<S>> {
        generator::<S>(self.draw, 0..=0, 1..=1)
    }

    fn racing_cases(&self) -> Generator<BlackBox<S>> {
        generator::<S>(self.draw, 0..=2, 2..=2)
    }

    fn after_mishap(&self) -> Depth {
        self.judging(self.pick([4, 8, 16]))
    }

    fn judging(&self, states: usize) -> Depth {
        Depth::judging(self.selection.fs, self.selection.seed, states)
    }

    fn pick<T: Copy>(&self, values: [T; 3]) -> T {
        self.selection.profile.pick(values)
    }
}
