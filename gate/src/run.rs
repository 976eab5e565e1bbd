//! Running the planned jobs, and gathering what they found into a report.
//!
//! Outcomes enter the report in the order of the plan, whichever thread finished first, so the same
//! selection gives the same report.

use std::sync::Mutex;
use std::time::Instant;

use itertools::Itertools;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use rayon::iter::{IntoParallelIterator, ParallelBridge, ParallelIterator};

use crate::bugs::PlantedBug;
use crate::context::{Context, Host};
use crate::env::Reached;
use crate::job::{Goal, Job, Outcome};
use crate::report::{Coverage, Distinct, Explored, Hunt, RedundantSync, Report, Suite};
use crate::saved::SavedFinding;
use crate::signature::Scope;
use crate::suites::locks::KERNEL_LOCK_CHECK;

/// So many different findings are saved.
const FINDINGS_MAX: usize = 20;

/// The jobs of one run, ready to [`execute`](Run::execute).
pub struct Run {
    /// Lists every check with no counts, whichever shard runs it.
    blank: Report,
    jobs: Vec<PlannedJob>,
    pub(crate) scope: Scope,
}

struct PlannedJob {
    job: Job,
    layout: String,
    /// The bug that the selection switches on for every check of this layout.
    selected_bug: Option<PlantedBug>,
}

impl Run {
    pub(crate) fn new(blank: Report) -> Run {
        let (jobs, scope) = Default::default();
        Run { blank, jobs, scope }
    }

    /// Adds those of a layout's `jobs` whose suite is selected. False if there is none.
    pub(crate) fn add(&mut self, layout: &str, jobs: Vec<Job>, bug: Option<PlantedBug>) -> bool {
        let before = self.jobs.len();
        for job in jobs {
            if !self.blank.selection.suites.contains(&job.suite()) {
                continue;
            }
            if let Goal::Check(check) = &job.goal {
                self.blank.add_check(check.clone());
            }
            self.jobs.push(PlannedJob {
                job,
                layout: layout.into(),
                selected_bug: bug.clone(),
            });
        }
        self.jobs.len() > before
    }

    /// The report of this run before it has done anything.
    pub(crate) fn blank_report(&mut self) -> &mut Report {
        &mut self.blank
    }

    /// Runs this shard's jobs on rayon's current pool.
    ///
    /// At the start and after each job, `progress` is told the name of the stage, and how many of how
    /// many of its jobs are done.
    pub fn execute(
        &self,
        host: &Host,
        progress: impl Fn(&'static str, usize, usize) + Sync,
    ) -> Report {
        let started = Instant::now();
        let reached = Reached::default();
        let mut report = self.blank.clone();
        let mut violations = Vec::new();
        for (planned, outcome) in self.run_jobs(host, &reached, &progress) {
            let findings = planned.record(outcome, &mut report);
            violations.extend(findings.into_iter().map(|saved| (planned, saved)));
        }
        // A race shows what is lost, and so makes a better finding than a lock that merely fails to exclude.
        violations.sort_by_key(|(planned, _)| {
            matches!(&planned.job.goal, Goal::Check(check) if check.scenario == KERNEL_LOCK_CHECK)
        });
        let context_of = |planned| self.context(planned, host, &Reached::default());
        if let Some(bug) = self.jobs.iter().find_map(|it| it.selected_bug.as_ref()) {
            violations.sort_by_key(|(planned, _)| planned.job.suite() != bug.suite);
            let mut doubt = None;
            let catch = violations.iter().position(|(planned, saved)| {
                let own_bug = planned.selected_bug.as_ref().unwrap_or(bug);
                doubt = planned.job.doubt(saved, own_bug, &context_of(planned));
                doubt.is_none()
            });
            // The violation that catches the bug is the one to show.
            if let Some(position) = catch {
                violations[..=position].rotate_right(1);
            }
            let layouts = self.jobs.iter().map(|it| &it.layout).dedup().join(", ");
            let caught = catch.map(|_| &violations[0].1);
            report
                .planted
                .bugs
                .push(hunt_for(bug, &layouts, caught, doubt));
        }
        let mut violations = different(violations);
        violations.truncate(FINDINGS_MAX);
        let (all, done) = (violations.len(), Mutex::new(0));
        let confirm = |(planned, saved): (&PlannedJob, SavedFinding)| {
            let context = self.context(planned, host, &Reached::default());
            let saved = planned.job.confirmed(saved, &context);
            let mut done = done.lock().unwrap();
            *done += 1;
            progress("findings", *done, all);
            ((), saved)
        };
        // Shrinking may show that two of them are one.
        let confirmed = different(violations.into_par_iter().map(confirm).collect());
        let findings = Vec::from_iter(confirmed.into_iter().map(|(_, saved)| saved));
        report.add_reached(reached.counts());
        report.findings = findings.iter().map(SavedFinding::for_report).collect();
        report.seconds = started.elapsed().as_secs_f64();
        report.conclude();
        report
    }

    /// Returns the outcomes in the order of the plan.
    fn run_jobs(
        &self,
        host: &Host,
        reached: &Reached,
        progress: impl Fn(&'static str, usize, usize) + Sync,
    ) -> Vec<(&PlannedJob, Outcome)> {
        let is_ours = |place: &usize| self.blank.shard.is_none_or(|shard| shard.has(*place));
        let mut places: Vec<usize> = (0..self.jobs.len()).filter(is_ours).collect();
        // In mixed order, the share of a stage's jobs that are done is a fair estimate of its time spent.
        places.shuffle(&mut ChaCha8Rng::seed_from_u64(0));
        // The longest jobs must not come last.
        let is_a_closure = |place: &usize| self.jobs[*place].job.is_a_closure();
        let is_long =
            |place: &usize| is_a_closure(place) || self.jobs[*place].job.suite() == Suite::Locks;
        places.sort_by_key(|place| (!is_long(place), !is_a_closure(place)));

        let long = places.partition_point(is_long);
        places.sort_by_key(|place| !self.jobs[*place].job.is_a_regression());
        let all = places.len();
        let finished = Mutex::new(0);
        let count_finished = |jobs: usize| {
            let mut finished = finished.lock().unwrap();
            *finished += jobs;
            let (name, done, total) = stage(*finished, long, all);
            progress(name, done, total);
        };
        count_finished(0);
        let run_job = |place: usize| {
            let planned = &self.jobs[place];
            let outcome = planned.job.run(&self.context(planned, host, reached));
            count_finished(1);
            (place, outcome)
        };
        let mut outcomes: Vec<_> = places.into_iter().par_bridge().map(run_job).collect();
        outcomes.sort_unstable_by_key(|(place, _)| *place);
        let with_its_job = |(place, outcome)| (&self.jobs[place], outcome);
        outcomes.into_iter().map(with_its_job).collect()
    }

    fn context(&self, planned: &PlannedJob, host: &Host, reached: &Reached) -> Context {
        let mut context = Context::new(host, &planned.layout);
        context.test = self.blank.selection.test.clone();
        context.scope = self.scope.clone();
        match &planned.job.goal {
            Goal::Check(_) => {
                context.bug = planned.selected_bug.clone();
                context.reached = reached.clone();
            }
            // What a store with a bug reaches says nothing of the real one, so it is not counted.
            Goal::Catch(bug) => context.bug = Some(bug.clone()),
        }
        context
    }
}

impl PlannedJob {
    /// Adds the job's outcome to the report. Returns its findings, unless it was hunting for one.
    fn record(&self, outcome: Outcome, report: &mut Report) -> Vec<SavedFinding> {
        let Outcome {
            tally,
            coverage,
            note,
            findings,
            seconds,
        } = outcome;
        *report
            .layout_seconds
            .entry(self.layout.clone())
            .or_default() += seconds;
        match &self.job.goal {
            Goal::Check(check) => {
                let mut check = check.clone();
                report.explored.extend(tally.reach.map(|reach| Explored {
                    store: self.layout.clone(),
                    scenario: check.scenario.clone(),
                    bounds: check.bounds.clone(),
                    states: reach.states.len() as u64,
                    transitions: reach.transitions,
                    depth: reach.depth,
                    closed: reach.is_closed,
                    capacity: reach.capacity,
                }));
                check.distinct = Distinct::new(tally.cases, tally.tears, tally.sequences);
                check.coverage = coverage;
                check.note = note;
                check.violations = findings.len() as u64;
                report.add_check(check);
                report.count_known(&tally.passed_over);
                findings
            }
            Goal::Catch(bug) if bug.may_survive && note.is_none() => {
                let reason = "No check that ran failed without it.";
                let unneeded = RedundantSync::new(&self.layout, &bug.name, reason);
                report.planted.redundant.push(unneeded);
                Vec::new()
            }
            // That bug is there to show that a loss at a power cut would be seen. The checks, which come first, saw one.
            Goal::Catch(bug)
                if bug.drops_every_sync()
                    && findings.is_empty()
                    && report.has_met_a_known_loss() =>
            {
                let reason = "Even with its syncs the store loses acknowledged data at a power cut, as a known finding shows.";
                let unneeded = RedundantSync::new(&self.layout, &bug.name, reason);
                report.planted.redundant.push(unneeded);
                Vec::new()
            }
            Goal::Catch(bug) => {
                let unfinished =
                    note.filter(|_| findings.is_empty() && coverage >= Coverage::CutShort);
                let hunt = hunt_for(bug, &self.layout, findings.first(), unfinished);
                report.planted.bugs.push(hunt);
                Vec::new()
            }
        }
    }
}

/// Leaves out each finding that another stands for.
fn different<T>(mut found: Vec<(T, SavedFinding)>) -> Vec<(T, SavedFinding)> {
    found.sort_by_key(|(_, saved)| saved.finding.rank());
    let mut kept: Vec<(T, SavedFinding)> = Vec::new();
    for (job, saved) in found {
        if !kept
            .iter()
            .any(|(_, it)| it.finding.stands_for(&saved.finding))
        {
            kept.push((job, saved));
        }
    }
    kept
}

fn hunt_for(
    bug: &PlantedBug,
    layout: &str,
    caught: Option<&SavedFinding>,
    unfinished: Option<String>,
) -> Hunt {
    let finding = caught.map(|saved| &saved.finding);
    Hunt {
        name: bug.name.clone(),
        layout: layout.into(),
        about: bug.about.clone(),
        caught_by: finding.map(|finding| format!("{}: {}", finding.suite, finding.scenario)),
        unfinished,
    }
}

/// A stage's name, and how many of how many of its jobs are done. Closures and races come first, and take
/// so much longer than other jobs that their pace says nothing of the rest.
fn stage(finished: usize, long: usize, all: usize) -> (&'static str, usize, usize) {
    if long == 0 || long == all {
        ("jobs", finished, all)
    } else if finished < long {
        ("stage 1 of 2, closures and races", finished, long)
    } else {
        ("stage 2 of 2, other jobs", finished - long, all - long)
    }
}

#[cfg(test)]
mod tests {
    use super::stage;

    #[test]
    fn the_long_jobs_are_counted_apart_from_the_other_jobs() {
        assert_eq!(
            stage(24, 70, 5000),
            ("stage 1 of 2, closures and races", 24, 70)
        );
        assert_eq!(stage(70, 70, 5000), ("stage 2 of 2, other jobs", 0, 4930));
        assert_eq!([stage(3, 0, 9), stage(3, 9, 9)], [("jobs", 3, 9); 2]);
    }
}
