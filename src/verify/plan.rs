//! One layout's row of the matrix, as a list of jobs. The same options give the same list.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::case::Case;
use super::context::Context;
use super::job::{Cases, Goal, Job, Task};
use super::judge::Judge;
use super::plants::Plant;
use super::profile::Effort;
use super::subject::{Scenario, Subject};
use super::suites::crash::Depth;
use super::suites::scheduler;
use super::trial::Trial;
use crate::report::{Selection, Suite};
use crate::store::disk::Action;
use crate::verify::stage::Stage;

/// Random cases go in jobs of this many. A fixed size keeps the counts independent of `--jobs`.
const CASES_PER_JOB: usize = 25;
/// Rehearsing a user's store judges about this many bytes of states for each check.
const REHEARSAL_BYTES: usize = 150 << 20;

pub(super) struct Planner<'a, S: Subject> {
    selection: &'a Selection,
    effort: Effort,
    scenarios: Vec<Scenario<S>>,
}

/// A named scenario's task, and the check that it counts towards.
struct Named<S: Subject> {
    suite: Suite,
    check: String,
    bounds: String,
    task: Task<S>,
}

impl<'a, S: Subject> Planner<'a, S> {
    pub(super) fn new(selection: &'a Selection) -> Self {
        Planner {
            selection,
            effort: S::effort(selection.profile),
            scenarios: S::scenarios(),
        }
    }

    fn whole(&self) -> Depth {
        let whole = Depth::whole(self.selection.fs, self.selection.seed);
        self.effort
            .sample
            .map_or(whole, |sample| self.judging(sample.per_scenario))
    }

    fn judging(&self, states: usize) -> Depth {
        Depth {
            judged_max: states,
            ..Depth::sampled(self.selection.fs, self.selection.seed, states)
        }
    }

    /// For the states after each of many faults, kills or first crashes.
    fn after_mishap(&self) -> Depth {
        self.effort
            .sample
            .map_or(self.data_only(), |sample| self.judging(sample.per_mishap))
    }

    /// Every state of the data, with one seeded tear and one seeded state of the side files.
    fn data_only(&self) -> Depth {
        Depth {
            every_tear: false,
            every_side_file: false,
            ..self.whole()
        }
    }

    fn named(&self) -> Vec<Named<S>> {
        let (mut named, whole, data_only) = (Vec::new(), self.whole(), self.after_mishap());
        let is_whole = self.effort.sample.is_none();
        for Scenario {
            name,
            case,
            adopts_unsynced_work,
            command,
        } in &self.scenarios
        {
            let case = Arc::new(case.clone());
            let mut add = |suite, check: &str, bounds: &str, trial| {
                let cases = if is_whole {
                    Cases::One(case.clone())
                } else {
                    Cases::Given(case.clone())
                };
                let task = Task {
                    scenario: name.to_string(),
                    cases,
                    trial,
                };
                named.push(Named {
                    suite,
                    check: check.into(),
                    bounds: bounds.into(),
                    task,
                });
            };
            add(
                Suite::Model,
                "named scenarios",
                "on the real disk",
                Trial::Sequence { real_disk: true },
            );
            let bounds = if is_whole {
                "every crash point".into()
            } else {
                format!("up to {} states", whole.judged_max)
            };
            add(Suite::Crash, name, &bounds, Trial::Crash { depth: whole });
            let kills_max = self.effort.kills_per_case;
            let bounds = match kills_max {
                usize::MAX => "a kill after each call".into(),
                _ => format!("up to {kills_max} kills a scenario"),
            };
            add(
                Suite::Crash,
                "kill, retry, then power loss",
                &bounds,
                Trial::KillAndRetry {
                    kills_max,
                    depth: data_only,
                },
            );
            if *adopts_unsynced_work {
                let trial = Trial::UnsyncedWork { depth: data_only };
                add(
                    Suite::Crash,
                    "a retry after a writer that never syncs",
                    "power loss after the retry",
                    trial,
                );
            }
            // No bug can be planted in the binary's own commands.
            if let Some(command) = command.clone().filter(|_| self.selection.plant.is_none()) {
                let depth = Depth {
                    budget: self.selection.profile.pick([40, 400, 2000]),
                    ..whole
                };
                add(
                    Suite::Crash,
                    "the binary under crashgate check",
                    "the cases are commands",
                    Trial::Command { command, depth },
                );
                if S::Stage::IN_PROCESS {
                    add(
                        Suite::Model,
                        "a real process makes the simulated trace",
                        "under the recorder",
                        Trial::SameTrace,
                    );
                }
            }
            let first_crashes = self.effort.second_crashes;
            let bounds = format!("up to {first_crashes} first crashes a scenario");
            add(
                Suite::Crash,
                "a second crash inside the recovery",
                &bounds,
                Trial::SecondCrash {
                    first_crashes,
                    depth: data_only,
                },
            );
            let trial = Trial::FailedCalls {
                faults_max: self.effort.faults_per_case,
                depth: data_only,
            };
            add(Suite::Faults, name, "at calls, once and lasting", trial);
            if S::Stage::IN_PROCESS {
                add(
                    Suite::Faults,
                    "an error at each named step",
                    "failpoints",
                    Trial::FailedSteps { depth: data_only },
                );
                add(
                    Suite::Faults,
                    "an abort at each named step",
                    "a real process on real files",
                    Trial::AbortedSteps,
                );
            }
        }
        for race in S::races() {
            let actors = race.actors.len();
            let preemptions = self.effort.preemptions[usize::from(actors > 2)];
            let (trial, bounds) = match S::Stage::IN_PROCESS {
                true => (
                    Trial::Race {
                        actors: race.actors,
                        preemptions,
                    },
                    scheduler::bounds(actors, preemptions),
                ),
                false => (
                    Trial::Turns {
                        actors: race.actors,
                    },
                    "every order of whole transactions".into(),
                ),
            };
            let task = Task {
                scenario: race.name.into(),
                cases: Cases::One(Arc::new(race.case)),
                trial,
            };
            named.push(Named {
                suite: Suite::Locks,
                check: race.name.into(),
                bounds,
                task,
            });
        }
        named
    }

    pub(super) fn checks(&self) -> Vec<Job> {
        let named = self.named().into_iter().map(|it| {
            Job::new(
                Goal::check::<S>(it.suite, &it.check, &it.bounds),
                vec![it.task],
            )
        });
        let mut jobs: Vec<Job> = named.collect();
        let (effort, selection, first) = (self.effort, self.selection, &S::FAMILIES[0]);
        let mut add = |suite: Suite,
                       name: &str,
                       bounds: &str,
                       count: usize,
                       cases: &dyn Fn(u64, usize) -> Cases<S>,
                       trial: Trial| {
            // Fuzz inputs and sequences without crashes are cheap, and real syncs are slow.
            let per_job = match trial {
                Trial::Sequence { real_disk: false } | Trial::RawBytes => CASES_PER_JOB * 8,
                Trial::FailedCalls { .. } => 2,
                _ => CASES_PER_JOB,
            };
            for start in (0..count).step_by(per_job) {
                let seed = xxhash_rust::xxh3::xxh3_64_with_seed(
                    format!("{suite} {name} {start}").as_bytes(),
                    selection.seed,
                );
                let task = Task {
                    scenario: name.into(),
                    cases: cases(seed, per_job.min(count - start)),
                    trial: trial.clone(),
                };
                jobs.push(Job::new(Goal::check::<S>(suite, name, bounds), vec![task]));
            }
        };
        let random = |family| {
            move |seed, count| Cases::Random {
                family,
                seed,
                count,
            }
        };
        let length = format!("up to {} steps", first.setup.end() + first.ops.end());
        let [simulated, real] = [false, true].map(|real_disk| Trial::Sequence { real_disk });
        add(
            Suite::Model,
            "random sequences",
            &length,
            effort.model_sequences,
            &random(first),
            simulated,
        );
        add(
            Suite::Model,
            "random sequences on the real disk",
            &length,
            effort.real_sequences,
            &random(first),
            real,
        );
        let unguided = "not coverage-guided";
        add(
            Suite::Fuzz,
            "raw bytes",
            unguided,
            effort.raw_inputs,
            &|seed, count| Cases::Mutated { seed, count },
            Trial::RawBytes,
        );
        let name = if S::Stage::IN_PROCESS {
            "sequences with crashes"
        } else {
            "sequences"
        };
        add(
            Suite::Fuzz,
            name,
            unguided,
            effort.fuzz_sequences,
            &|seed, count| Cases::Spelled { seed, count },
            Trial::FuzzedSequence,
        );
        let depth = Depth::sampled(selection.fs, selection.seed, effort.random_states);
        let (depth, after_fault) = match effort.sample {
            Some(_) => (self.judging(depth.budget), self.after_mishap()),
            None => (depth, depth),
        };
        let trial = Trial::FailedCalls {
            faults_max: effort.faults_per_case,
            depth: after_fault,
        };
        add(
            Suite::Faults,
            "random sequences",
            "at calls, once and lasting",
            effort.fault_sequences,
            &random(first),
            trial,
        );
        for family in S::FAMILIES {
            let (bounds, count) = (
                format!("about {} states a sequence at most", depth.budget),
                selection.profile.pick(family.crash_sequences),
            );
            add(
                Suite::Crash,
                family.name,
                &bounds,
                count,
                &random(family),
                Trial::Crash { depth },
            );
        }
        jobs
    }

    /// The subject's bugs, and one for each sync that the named scenarios make.
    pub(super) fn plants(&self) -> Vec<Plant> {
        let syncs: BTreeSet<String> = self
            .scenarios
            .iter()
            .flat_map(|scenario| syncs_of(&scenario.case))
            .collect();
        let needed = syncs.iter().filter(|sync| {
            !S::REDUNDANT_SYNCS
                .iter()
                .any(|(redundant, _)| redundant == sync)
        });
        S::plants()
            .into_iter()
            .chain(needed.map(|sync| Plant::dropping_step(sync)))
            .collect()
    }

    /// For each planted bug, a job that runs its suite's named scenarios until one fails.
    pub(super) fn catches(&self) -> Vec<Job> {
        let job = |plant: Plant| {
            let useful = |it: &Named<S>| {
                it.suite == plant.suite
                    && !matches!(
                        it.task.trial,
                        Trial::AbortedSteps
                            | Trial::SecondCrash { .. }
                            | Trial::Command { .. }
                            | Trial::SameTrace
                    )
            };
            let mut tasks: Vec<_> = self
                .named()
                .into_iter()
                .filter(useful)
                .map(|it| it.task)
                .collect();
            if let Some(sync) = plant.dropped_step() {
                let makes_it = |it: &&Scenario<S>| {
                    it.adopts_unsynced_work || syncs_of(&it.case).iter().any(|made| made == sync)
                };
                let likely: Vec<_> = self
                    .scenarios
                    .iter()
                    .filter(makes_it)
                    .map(|scenario| scenario.name)
                    .collect();
                tasks.sort_by_key(|task| !likely.contains(&task.scenario.as_str()));
            }
            // Most bugs show without tears and leases, which are most of a whole search's cost.
            let coarse = tasks
                .iter()
                .filter(|task| matches!(task.trial, Trial::Crash { .. }));
            let coarse: Vec<_> = coarse
                .map(|task| Task {
                    trial: Trial::Crash {
                        depth: self.data_only(),
                    },
                    ..task.clone()
                })
                .collect();
            let (whole, others): (Vec<_>, Vec<_>) = tasks
                .into_iter()
                .partition(|task| matches!(task.trial, Trial::Crash { .. }));
            Job::new(
                Goal::Catch {
                    layout: S::LAYOUT,
                    plant,
                },
                [coarse, others, whole].concat(),
            )
        };
        self.plants().into_iter().map(job).collect()
    }

    /// Checks of maintenance on a copy of a user's store, sized so that a large one still ends soon.
    pub(super) fn rehearsal(&self, path: &Path) -> crate::Result<Vec<Job>> {
        let case = Arc::new(S::rehearsal(path, &self.selection.key)?);
        let excerpt = S::excerpt(&case)?.map(Arc::new);
        let affordable =
            (REHEARSAL_BYTES / excerpt.as_ref().unwrap_or(&case).bytes().max(1)).clamp(4, 2000);
        let affordable = affordable.min(self.whole().judged_max);
        let faults_max = self.effort.faults_per_case.min(affordable * 4);
        let depth = Depth {
            judged_max: affordable,
            budget: affordable,
            ..self.data_only()
        };
        let after_mishap = if self.effort.sample.is_some() {
            self.after_mishap()
        } else {
            depth
        };
        let mut trials = vec![
            (
                Suite::Model,
                "maintenance",
                "on the real disk",
                Trial::Sequence { real_disk: true },
            ),
            (
                Suite::Crash,
                "maintenance",
                "every crash point",
                Trial::Crash { depth },
            ),
            (
                Suite::Faults,
                "maintenance",
                "at calls, once and lasting",
                Trial::FailedCalls {
                    faults_max,
                    depth: after_mishap,
                },
            ),
        ];
        if affordable > 100 {
            let trial = Trial::SecondCrash {
                first_crashes: self.effort.second_crashes,
                depth: after_mishap,
            };
            trials.push((
                Suite::Crash,
                "a second crash inside the recovery",
                "after some first crashes",
                trial,
            ));
        }
        let job = |(suite, name, bounds, trial): (Suite, &str, &str, Trial)| {
            let (case, bounds) = match &excerpt {
                Some(excerpt) if suite != Suite::Model => {
                    (excerpt, format!("{bounds}, in an excerpt"))
                }
                _ => (&case, bounds.into()),
            };
            let task = Task {
                scenario: name.into(),
                cases: Cases::Given(case.clone()),
                trial,
            };
            Job::new(
                Goal::check::<S>(suite, &format!("{name} of your data"), &bounds),
                vec![task],
            )
        };
        Ok(trials.into_iter().map(job).collect())
    }
}

/// The names of the sync steps that a case makes. None if it cannot run, which its own check reports.
fn syncs_of<S: Subject>(case: &Case<S>) -> Vec<String> {
    if !S::Stage::IN_PROCESS {
        return Vec::new();
    }
    let steps = Judge::new(case, &Context::default())
        .and_then(|judge| judge.record_case())
        .map(|run| run.steps);
    let syncs = steps
        .into_iter()
        .flatten()
        .filter(|step| matches!(step.action, Action::SyncFile | Action::SyncDir));
    syncs.map(|step| step.to_string()).collect()
}
