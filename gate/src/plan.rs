//! One layout's row of the matrix, as a list of jobs.
//!
//! The same selection always gives the same list. Shards rely on that: each takes every n-th job.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crash_replay::FaultKind;
use crashgate_vfs::Action;

use crate::action::Retry;
use crate::bugs::{COMMANDS_CHECK, PlantedBug};
use crate::case::Case;
use crate::context::Context;
use crate::explore::closure::{Bounds, Moves};
use crate::explore::script::{Depth, Kinds};
use crate::job::{Batch, Cases, Goal, Job, RawSource, Task};
use crate::judge::Judge;
use crate::layout::{Backend, Layout};
use crate::report::{Check, Profile, Property, Selection, Suite};
use crate::suites::locks;
use crate::trial::Trial;
use crate::workload::{Closure, Effort, Race, Scenario, Workload, generator_of};

/// Random cases go in jobs of a fixed size, which keeps the counts independent of the threads.
const CASES_PER_JOB: usize = 25;
/// Raw inputs, and sequences in memory with no crash.
const CHEAP_CASES_PER_JOB: usize = 200;
/// A case with a fault at each call is hundreds of runs.
const FAULTED_CASES_PER_JOB: usize = 2;
const WALKS_PER_JOB: usize = 10;
/// How many operations a walk chooses among. With few, it often makes the same one again.
const OPS_PER_WALK: RangeInclusive<usize> = 3..=6;
/// A random case may make thousands of calls.
const FAULTS_PER_RANDOM_CASE_MAX: usize = 200;

const SIGNALS_CHECK: &str = "a failed close, SIGINT or SIGTERM in a real process";
const LARGE_CHECK: &str = "crashes and faults in a large input";
pub(crate) const FAULT_BOUNDS: &str = "at calls, once and lasting";

/// How far the searches of one layout go.
#[derive(Clone, Copy)]
pub(crate) struct Depths {
    /// For a named scenario.
    pub scenario: Depth,
    /// As that, with one seeded tear and one seeded state of the side files.
    pub data_only: Depth,
    /// For the states after each of many faults, kills or first crashes.
    pub after_mishap: Depth,
    /// For a random sequence.
    random: Depth,
    random_after_fault: Depth,
}

impl Depths {
    pub(crate) fn new(selection: &Selection, effort: &Effort) -> Depths {
        let judging = |states| Depth::judging(selection.fs, selection.seed, states);
        if let Some(sample) = effort.sample {
            return Depths {
                scenario: judging(sample.per_scenario),
                data_only: judging(sample.per_scenario),
                after_mishap: judging(sample.per_mishap),
                random: judging(effort.random_states),
                random_after_fault: judging(sample.per_mishap),
            };
        }
        let whole = Depth::whole(selection.fs, selection.seed);
        let data_only = Depth {
            every_tear: false,
            every_side_file: false,
            ..whole
        };
        let random = Depth::sampled(selection.fs, selection.seed, effort.random_states);
        Depths {
            scenario: whole,
            data_only,
            after_mishap: data_only,
            random,
            random_after_fault: random,
        }
    }
}

pub(crate) struct Planner<'a, L: Workload> {
    selection: &'a Selection,
    effort: Effort,
    depths: Depths,
    scenarios: Vec<Scenario<L>>,
}

/// A task on a scenario or a race, and the check that it counts towards.
struct NamedTask<L: Layout> {
    check: Check,
    task: Task<L>,
}

impl<'a, L: Workload> Planner<'a, L> {
    pub(crate) fn new(selection: &'a Selection) -> Self {
        let effort = L::effort(selection.profile);
        Planner {
            selection,
            effort,
            depths: Depths::new(selection, &effort),
            scenarios: L::scenarios(),
        }
    }

    /// The jobs that must all pass.
    pub(crate) fn checks(&self, raw_inputs: Option<&RawSource<L>>) -> Vec<Job> {
        let named = self.named_tasks().into_iter();
        let mut jobs: Vec<Job> = named
            .map(|named| Job::new(Goal::Check(named.check), vec![named.task]))
            .collect();
        self.add_model_jobs(&mut jobs);
        self.add_fuzz_jobs(raw_inputs, &mut jobs);
        self.add_fault_and_crash_jobs(&mut jobs);
        jobs
    }

    fn named_tasks(&self) -> Vec<NamedTask<L>> {
        let closures = L::closures(self.selection.profile).into_iter();
        let mut named: Vec<_> = closures.map(|it| self.closure_task(it)).collect();
        for scenario in &self.scenarios {
            let case = Arc::new(scenario.case.clone());
            let cases = match self.effort.sample {
                None => Cases::Whole(case),
                Some(_) => Cases::Large(case),
            };
            let trials = [
                self.trials_of(scenario),
                self.trials_of_surroundings(scenario),
            ];
            for (check, trial) in trials.into_iter().flatten() {
                let task = Task {
                    scenario: scenario.name.into(),
                    cases: cases.clone(),
                    trial,
                };
                named.push(NamedTask { check, task });
            }
        }
        named.extend(self.scenarios.iter().flat_map(|it| self.variant_tasks(it)));
        named.extend(self.large_tasks());
        named.extend(self.tasks_with_other_errors());
        named.extend(self.typed_tasks());
        named.extend(L::races().into_iter().map(|race| self.race_task(race)));
        if L::BACKEND == Backend::Recorded {
            named.extend(
                L::races()
                    .into_iter()
                    .map(|race| self.traced_race_task(race)),
            );
        }
        if let Some(scenario) = self.scenarios.first() {
            // A fixed case makes its own files, but a finding has to carry some case.
            let case = Arc::new(Case::new(
                scenario.case.layout.clone(),
                Default::default(),
                Vec::new(),
            ));
            named.extend(L::FIXED_CASES.iter().map(|fixed| NamedTask {
                check: Check::new(
                    fixed.suite,
                    L::NAME,
                    fixed.name,
                    "fixed cases on real files",
                ),
                task: Task {
                    scenario: fixed.name.into(),
                    cases: Cases::Whole(case.clone()),
                    trial: Trial::Fixed {
                        name: fixed.name.into(),
                        profile: self.selection.profile,
                    },
                },
            }));
        }
        named
    }

    /// The crashes and faults of one named scenario.
    fn trials_of(&self, scenario: &Scenario<L>) -> Vec<(Check, Trial)> {
        let mut trials = Vec::new();
        let mut add = |suite, name: &str, bounds: &str, trial| {
            trials.push((Check::new(suite, L::NAME, name, bounds), trial));
        };
        let is_simulated = L::BACKEND == Backend::Simulated;
        let depth = self.depths.after_mishap;

        let trial = Trial::Sequence { real_disk: true };
        add(Suite::Model, "named scenarios", "on the real disk", trial);

        let whole = self.depths.scenario;
        let bounds = match self.effort.sample {
            None => "every crash point".into(),
            Some(sample) => format!("up to {} states", sample.per_scenario),
        };
        add(
            Suite::Crash,
            scenario.name,
            &bounds,
            Trial::Crash { depth: whole },
        );

        let kills_max = self.effort.kills_per_case;
        let bounds = match kills_max {
            usize::MAX => "a kill after each call".into(),
            _ => format!("up to {kills_max} kills a scenario"),
        };
        let trial = Trial::KillAndRetry { kills_max, depth };
        add(Suite::Crash, "kill, retry, then power loss", &bounds, trial);

        if scenario.adopts_unsynced_work {
            let name = "a retry after a writer that never syncs";
            let trial = Trial::UnsyncedWork { depth };
            add(Suite::Crash, name, "power loss after the retry", trial);
        }

        // No bug can be planted in the program's own commands.
        if let (Some(command), None) = (scenario.command.clone(), &self.selection.plant) {
            let budget = self.selection.profile.pick([40, 400, 2000]);
            let depth = Depth { budget, ..whole };
            let name = "the binary under crashgate check";
            let trial = Trial::Command { command, depth };
            add(Suite::Crash, name, "the cases are commands", trial);
            if is_simulated {
                let name = "a real process makes the simulated trace";
                add(Suite::Model, name, "under the recorder", Trial::SameTrace);
            }
        }

        let first_crashes = self.effort.second_crashes;
        let bounds = format!("up to {first_crashes} first crashes a scenario");
        let trial = Trial::SecondCrash {
            first_crashes,
            depth,
        };
        add(
            Suite::Crash,
            "a second crash inside the recovery",
            &bounds,
            trial,
        );

        add(
            Suite::Faults,
            scenario.name,
            FAULT_BOUNDS,
            failed_calls(
                Kinds::Errors,
                self.effort.faults_per_case,
                Retry::SameHandle,
                depth,
            ),
        );
        if is_simulated {
            let trial = Trial::FailedSteps { depth };
            add(
                Suite::Faults,
                "an error at each named step",
                "failpoints",
                trial,
            );
            let bounds = "a real process on real files";
            add(
                Suite::Faults,
                "an abort at each named step",
                bounds,
                Trial::AbortedSteps,
            );
        }
        trials
    }

    /// What the kernel, the clock and other processes do to one named scenario.
    fn trials_of_surroundings(&self, scenario: &Scenario<L>) -> Vec<(Check, Trial)> {
        let mut trials = Vec::new();
        let mut add = |suite, name: &str, bounds: &str, trial| {
            trials.push((Check::new(suite, L::NAME, name, bounds), trial));
        };
        let Effort {
            faults_per_case,
            real_faults_per_case,
            signals_per_case,
            ..
        } = self.effort;
        let depth = self.depths.after_mishap;
        let is_simulated = L::BACKEND == Backend::Simulated;
        if is_simulated && L::LEASE_SUFFIX.is_some() {
            let bounds = "at each call but the one after a look at the lease";
            add(
                Suite::Locks,
                "a lease that lapses under its holder",
                bounds,
                Trial::LapsingLease,
            );
        }
        if is_simulated {
            add(
                Suite::Faults,
                "a failed call in a read",
                FAULT_BOUNDS,
                Trial::FailedReads,
            );
        }
        // A real process costs a hundred times what a simulated one does.
        let is_recorded = scenario.command.is_some() || self.selection.profile != Profile::Quick;
        if is_simulated || is_recorded {
            let trial = failed_calls(
                Kinds::Only(FaultKind::FailedSync),
                faults_per_case,
                Retry::Reopen,
                depth,
            );
            add(
                Suite::Faults,
                "a failed sync, a reopening, then power loss",
                FAULT_BOUNDS,
                trial,
            );
        }
        if !is_recorded {
            return trials;
        }

        let real = |trial| Trial::InRealProcess(Box::new(trial));
        let errors = |kinds, max| real(failed_calls(kinds, max, Retry::SameHandle, depth));
        let name = SIGNALS_CHECK;
        let bounds =
            format!("closes of unsynced files, and up to {signals_per_case} signals a scenario");
        add(
            Suite::Faults,
            name,
            &bounds,
            errors(Kinds::Only(FaultKind::FailedClose), faults_per_case),
        );
        add(
            Suite::Faults,
            name,
            &bounds,
            real(Trial::Signals {
                signals_max: signals_per_case,
                depth,
            }),
        );
        if !is_simulated {
            let bounds = format!("up to {faults_per_case} faults a scenario, once and lasting");
            let trial = Trial::FailedRealReads {
                faults_max: faults_per_case,
                seed: self.selection.seed,
            };
            add(Suite::Faults, "a failed call in a read", &bounds, trial);
            return trials;
        }

        let name = "faults in a real process";
        let bounds =
            format!("each short write, and up to {real_faults_per_case} other faults a scenario");
        add(
            Suite::Faults,
            name,
            &bounds,
            errors(Kinds::Only(FaultKind::ShortWrite), usize::MAX),
        );
        add(
            Suite::Faults,
            name,
            &bounds,
            errors(Kinds::Errors, real_faults_per_case),
        );
        let crash = real(Trial::Crash {
            depth: self.depths.data_only,
        });
        add(
            Suite::Crash,
            "crashes of a real process",
            "every crash point, with one tear",
            crash,
        );
        if scenario.command.is_some() && L::LEASE_SUFFIX.is_some() {
            add(
                Suite::Locks,
                locks::KERNEL_LOCK_CHECK,
                "two processes",
                Trial::TwoRealProcesses,
            );
        }
        trials
    }

    fn variant_tasks(&self, scenario: &Scenario<L>) -> Vec<NamedTask<L>> {
        let tasks = |(surroundings, layout)| {
            let name = format!("crashes and faults {surroundings}");
            let case = Case {
                layout,
                ..scenario.case.clone()
            };
            let (failures_max, depth) =
                (self.effort.failures_per_variant, self.depths.after_mishap);
            self.sampled_tasks(&name, scenario.name, case, failures_max, depth)
        };
        let variants = scenario.case.layout.variants().into_iter();
        variants.flat_map(tasks).collect()
    }

    fn tasks_with_other_errors(&self) -> Vec<NamedTask<L>> {
        let name = "other errors in place of EIO";
        let (bounds, models) = (Bounds::to_depth(Moves::Faults, 1), self.selection.fs);
        let task = |case| NamedTask {
            check: Check::new(
                Suite::Faults,
                L::NAME,
                name,
                "each at every call, with crashes in its handling",
            ),
            task: Task {
                scenario: name.into(),
                cases: Cases::Large(Arc::new(case)),
                trial: Trial::AsOneCase(Box::new(Trial::Closure { bounds, models })),
            },
        };
        L::cases_with_other_errors(self.selection.profile)
            .into_iter()
            .map(task)
            .collect()
    }

    fn large_tasks(&self) -> Vec<NamedTask<L>> {
        let Selection {
            profile, fs, seed, ..
        } = *self.selection;
        let failures_max = profile.pick([2, 6, 60]);
        // A store that has synced all that it acknowledged leaves only one state at its end.
        let depth = Depth::judging(fs, seed, 2);
        let tasks = |case| self.sampled_tasks(LARGE_CHECK, LARGE_CHECK, case, failures_max, depth);
        L::large_cases(profile)
            .into_iter()
            .flat_map(tasks)
            .collect()
    }

    /// Up to `failures_max` crash states of a case, as many faults in its writes, and as many in a read after them.
    /// The power fails after each fault, as far as `depth` says.
    fn sampled_tasks(
        &self,
        check: &str,
        scenario: &str,
        case: Case<L>,
        failures_max: usize,
        depth: Depth,
    ) -> [NamedTask<L>; 3] {
        let bounds = format!("up to {failures_max} of each a case, by file and occurrence");
        let case = Arc::new(case);
        let failed_reads = match L::BACKEND {
            Backend::Simulated => Trial::SampledReads {
                faults_max: failures_max,
                depth,
            },
            Backend::Recorded => Trial::FailedRealReads {
                faults_max: failures_max,
                seed: depth.seed,
            },
        };
        let trials = [
            failed_calls(Kinds::Errors, failures_max, Retry::SameHandle, depth),
            failed_reads,
            Trial::Crash {
                depth: Depth::judging(depth.models, depth.seed, failures_max),
            },
        ];
        trials.map(|trial| NamedTask {
            check: Check::new(Suite::Faults, L::NAME, check, &bounds),
            task: Task {
                scenario: scenario.into(),
                cases: Cases::Large(case.clone()),
                trial: Trial::AsOneCase(Box::new(trial)),
            },
        })
    }

    fn typed_tasks(&self) -> Vec<NamedTask<L>> {
        // No other bug can be planted in the program's own commands.
        let is_of_commands =
            |name: &String| PlantedBug::of_commands().iter().any(|it| it.name == *name);
        if !self.selection.plant.as_ref().is_none_or(is_of_commands) {
            return Vec::new();
        }
        let [faults_max, moves] = self.selection.profile.pick([[3, 4], [24, 60], [200, 1500]]);
        let bounds =
            format!("each with up to {faults_max} faults, and then a walk of {moves} moves");
        let task = |case| NamedTask {
            check: Check::new(Suite::Faults, L::NAME, COMMANDS_CHECK, &bounds),
            task: Task {
                scenario: COMMANDS_CHECK.into(),
                cases: Cases::Whole(Arc::new(case)),
                trial: Trial::Commands {
                    faults_max,
                    moves,
                    models: self.selection.fs,
                    seed: self.selection.seed,
                },
            },
        };
        L::typed_cases().into_iter().map(task).collect()
    }

    fn closure_task(&self, Closure { name, case, bounds }: Closure<L>) -> NamedTask<L> {
        let models = self.selection.fs;
        let in_words = bounds.in_words(case.ops.len());
        NamedTask {
            check: Check::new(bounds.moves.suite(), L::NAME, name, &in_words),
            task: Task {
                scenario: name.into(),
                cases: Cases::Whole(Arc::new(case)),
                trial: Trial::Closure { bounds, models },
            },
        }
    }

    fn race_task(&self, race: Race<L>) -> NamedTask<L> {
        let Race { name, case, actors } = race;
        let preemptions = self.effort.preemptions[usize::from(actors.len() > 2)];
        let (bounds, trial) = match L::BACKEND {
            Backend::Simulated => (
                locks::bounds(actors.len(), preemptions),
                Trial::Race {
                    actors,
                    preemptions,
                },
            ),
            Backend::Recorded => (
                "every order of whole transactions".into(),
                Trial::Turns { actors },
            ),
        };
        NamedTask {
            check: Check::new(Suite::Locks, L::NAME, name, &bounds),
            task: Task {
                scenario: name.into(),
                cases: Cases::Whole(Arc::new(case)),
                trial,
            },
        }
    }

    fn traced_race_task(&self, race: Race<L>) -> NamedTask<L> {
        let Race { name, case, actors } = race;
        let name = format!("{name}, at every call");
        let preemptions = self.effort.preemptions[usize::from(actors.len() > 2)];
        let orders_max = self.selection.profile.pick([12, 50, 1000]);
        let bounds = locks::traced_bounds(preemptions, orders_max);
        NamedTask {
            check: Check::new(Suite::Locks, L::NAME, &name, &bounds),
            task: Task {
                scenario: name,
                cases: Cases::Large(Arc::new(case)),
                trial: Trial::TracedRace {
                    actors,
                    preemptions,
                    orders_max,
                },
            },
        }
    }

    /// The jobs for `count` random cases of one check.
    fn in_batches(
        &self,
        check: Check,
        count: usize,
        trial: Trial,
        cases: impl Fn(Batch) -> Cases<L>,
    ) -> Vec<Job> {
        let per_job = match trial {
            Trial::Sequence { real_disk: false } | Trial::RawBytes => CHEAP_CASES_PER_JOB,
            Trial::FailedCalls { .. } => FAULTED_CASES_PER_JOB,
            Trial::Walk { .. } => WALKS_PER_JOB,
            _ => CASES_PER_JOB,
        };
        Batch::split(&check, self.selection.seed, count, per_job)
            .map(|batch| Job::for_check(check.clone(), cases(batch), trial.clone()))
            .collect()
    }

    fn add_model_jobs(&self, jobs: &mut Vec<Job>) {
        let family = &L::FAMILIES[0];
        let bounds = format!("up to {} steps", family.setup.end() + family.ops.end());
        for (name, count, real_disk) in [
            ("random sequences", self.effort.model_sequences, false),
            (
                "random sequences on the real disk",
                self.effort.real_sequences,
                true,
            ),
        ] {
            let check = Check::new(Suite::Model, L::NAME, name, &bounds);
            let cases = |batch| Cases::Random(generator_of(family), batch);
            jobs.extend(self.in_batches(check, count, Trial::Sequence { real_disk }, cases));
        }
        for family in L::FAMILIES {
            let bounds = format!("up to {} steps", family.setup.end() + family.ops.end());
            let check = Check::new(Suite::Model, L::NAME, family.name, &bounds);
            let count = self.selection.profile.pick(family.model_sequences);
            let cases = |batch| Cases::Random(generator_of(family), batch);
            jobs.extend(self.in_batches(check, count, Trial::Sequence { real_disk: false }, cases));
        }
    }

    fn add_fuzz_jobs(&self, raw_inputs: Option<&RawSource<L>>, jobs: &mut Vec<Job>) {
        let check = |name| Check::new(Suite::Fuzz, L::NAME, name, "not coverage-guided");
        if let Some(source) = raw_inputs {
            let count = self.effort.raw_inputs;
            let cases = |batch| Cases::Mutated(source.clone(), batch);
            jobs.extend(self.in_batches(check("raw bytes"), count, Trial::RawBytes, cases));
        }
        let Effort {
            walks, walk_moves, ..
        } = self.effort;
        let trial = Trial::Walk {
            moves: walk_moves,
            models: self.selection.fs,
        };
        for family in L::FAMILIES {
            let name = format!("walks over {}", family.name);
            let bounds = format!("{walk_moves} moves each, with crashes and faults");
            let check = Check::new(Suite::Fuzz, L::NAME, &name, &bounds);
            let mut generator = generator_of(family);
            generator.ops = OPS_PER_WALK;
            let cases = |batch| Cases::Drawn(generator.clone(), batch);
            jobs.extend(self.in_batches(check, walks, trial.clone(), cases));
        }
    }

    fn add_fault_and_crash_jobs(&self, jobs: &mut Vec<Job>) {
        let check = Check::new(Suite::Faults, L::NAME, "random sequences", FAULT_BOUNDS);
        let faults_max = self.effort.faults_per_case.min(FAULTS_PER_RANDOM_CASE_MAX);
        let trial = failed_calls(
            Kinds::Errors,
            faults_max,
            Retry::SameHandle,
            self.depths.random_after_fault,
        );
        let cases = |batch| Cases::Random(generator_of(&L::FAMILIES[0]), batch);
        jobs.extend(self.in_batches(check, self.effort.fault_sequences, trial, cases));

        let depth = self.depths.random;
        let bounds = format!("about {} states a sequence at most", depth.budget);
        for family in L::FAMILIES {
            let check = Check::new(Suite::Crash, L::NAME, family.name, &bounds);
            let count = self.selection.profile.pick(family.crash_sequences);
            let cases = |batch| Cases::Random(generator_of(family), batch);
            jobs.extend(self.in_batches(check, count, Trial::Crash { depth }, cases));
        }
    }

    /// The layout's own bugs, and one for each named sync that the scenarios make.
    pub(crate) fn planted_bugs(&self) -> Vec<PlantedBug> {
        let scenarios = self.scenarios.iter();
        let mut syncs: BTreeSet<String> = scenarios.flat_map(|it| syncs_of(&it.case)).collect();
        for (redundant, _reason) in L::REDUNDANT_SYNCS {
            syncs.remove(*redundant);
        }
        let mut bugs = L::planted_bugs();
        if !L::typed_cases().is_empty() {
            bugs.extend(PlantedBug::of_commands());
        }
        syncs.retain(|sync| bugs.iter().all(|bug| bug.dropped_sync() != Some(sync)));
        bugs.extend(syncs.iter().map(|sync| PlantedBug::dropping_step(sync)));
        bugs
    }

    /// For each planted bug, a job that runs its suite's named scenarios until one fails.
    pub(crate) fn hunts(&self) -> Vec<Job> {
        let named = self.named_tasks();
        let scenarios = self.scenarios.iter();
        let syncs: Vec<_> = scenarios.map(|it| (it, syncs_of(&it.case))).collect();
        let hunt = |bug: PlantedBug| {
            let is_hunter = |it: &&NamedTask<L>| match bug.check {
                Some(name) => it.check.scenario == name,
                None => it.check.suite == bug.suite && is_worth_hunting_with(&it.task.trial),
            };
            let hunters = named.iter().filter(is_hunter);
            let mut tasks: Vec<Task<L>> = hunters.map(|it| it.task.clone()).collect();
            // The scenarios that make a sync are the likeliest to miss it.
            if let Some(dropped) = bug.dropped_sync() {
                let is_likely = |task: &Task<L>| {
                    syncs.iter().any(|(scenario, made)| {
                        scenario.name == task.scenario
                            && (scenario.adopts_unsynced_work || made.contains(dropped))
                    })
                };
                tasks.sort_by_key(|task| !is_likely(task));
            }
            Job::new(Goal::Catch(bug), self.cheapest_first(tasks))
        };
        self.planted_bugs().into_iter().map(hunt).collect()
    }

    /// For each planted crash and fault bug, a job that runs the closures alone until one fails. Each runs to a
    /// small depth first, so that none is searched whole for a bug that only another can see.
    pub(crate) fn hunts_by_closure(&self) -> Vec<Job> {
        let mut tasks = Vec::new();
        for depth in [Some(1), Some(2), Some(3), None] {
            for mut closure in L::closures(self.selection.profile) {
                closure.bounds.depth_max = depth.or(closure.bounds.depth_max);
                tasks.push(self.closure_task(closure));
            }
        }
        let hunt = |bug: PlantedBug| {
            let is_named = |it: &NamedTask<L>| bug.check == Some(&it.check.scenario);
            let names_a_closure = tasks.iter().any(is_named);
            let is_hunter = |it: &&NamedTask<L>| match names_a_closure {
                true => is_named(it),
                false => it.check.suite == bug.suite,
            };
            let hunters = tasks.iter().filter(is_hunter).map(|it| it.task.clone());
            // A closure may come upon another harm first than the scenario that the bug was made for.
            let bug = bug.clone().breaking(&Property::ALL);
            Job::new(Goal::Catch(bug), hunters.collect())
        };
        // The simulated disk has no signals, no failed close and no command line.
        let is_simulated = |bug: &PlantedBug| {
            matches!(bug.suite, Suite::Crash | Suite::Faults)
                && !matches!(bug.check, Some(SIGNALS_CHECK | COMMANDS_CHECK))
        };
        let bugs = self.planted_bugs().into_iter();
        bugs.filter(is_simulated).map(hunt).collect()
    }

    /// Most bugs show without tears and leases, or with one preemption, and the rest is most of a search's
    /// cost. So each search runs first without them, and whole only when all else has passed. Closures come last.
    fn cheapest_first(&self, tasks: Vec<Task<L>>) -> Vec<Task<L>> {
        let is_search =
            |task: &Task<L>| matches!(task.trial, Trial::Crash { .. } | Trial::Race { .. });
        let (whole, others): (Vec<_>, Vec<_>) = tasks.into_iter().partition(is_search);
        let is_a_closure = |task: &Task<L>| matches!(task.trial, Trial::Closure { .. });
        let (closures, others): (Vec<_>, Vec<_>) = others.into_iter().partition(is_a_closure);
        let mut coarse = whole.clone();
        for task in &mut coarse {
            match &mut task.trial {
                Trial::Crash { depth } => *depth = self.depths.data_only,
                Trial::Race { preemptions, .. } => *preemptions = 1,
                _ => {}
            }
        }
        [coarse, others, whole, closures].concat()
    }
}

fn failed_calls(kinds: Kinds, faults_max: usize, retry: Retry, depth: Depth) -> Trial {
    Trial::FailedCalls {
        kinds,
        faults_max,
        retry,
        depth,
    }
}

/// The others start processes or search twice over, so they hunt only the bugs that name them.
fn is_worth_hunting_with(trial: &Trial) -> bool {
    !matches!(
        trial,
        Trial::AbortedSteps
            | Trial::SecondCrash { .. }
            | Trial::Command { .. }
            | Trial::Commands { .. }
            | Trial::AsOneCase(_)
            | Trial::SameTrace
            | Trial::InRealProcess(_)
            | Trial::TwoRealProcesses
            | Trial::LapsingLease
            | Trial::FailedRealReads { .. }
            | Trial::Fixed { .. }
    )
}

/// The names of the sync steps that a case makes. None if it cannot run, which its own check reports.
fn syncs_of<L: Layout>(case: &Case<L>) -> BTreeSet<String> {
    if L::BACKEND == Backend::Recorded {
        return BTreeSet::new();
    }
    let context = Context::default();
    let Ok(run) = Judge::new(case, &context).and_then(|judge| judge.record_case()) else {
        return BTreeSet::new();
    };
    let steps = run.steps.into_iter();
    let syncs = steps.filter(|step| matches!(step.action, Action::SyncFile | Action::SyncDir));
    syncs.map(|step| step.to_string()).collect()
}
