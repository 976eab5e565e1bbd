//! Running the selected jobs, and gathering what they found into a report.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rayon::iter::{ParallelBridge, ParallelIterator};

use super::context::Context;
use super::job::{Goal, Job, Outcome};
use super::layout::Layout;
use super::plants::Plant;
use super::saved::SavedFinding;
use super::subjects::LAYOUTS;
use crate::report::{Coverage, PlantedBug, RedundantSync, Report, Selection, Shard, Suite};

/// One finding for each layout and suite says enough, and these are the first of those.
const FINDINGS_MAX: usize = 20;

const NOT_CHECKED: [&str; 5] = [
    "Stale disk blocks that happen to parse, a device that ignores flushes, and bit rot inside valid JSON.",
    "File systems other than the models named above, such as ZFS, f2fs and NFS.",
    "Leases and temporary files are tried absent, empty and whole, not torn at each byte.",
    "Races beyond their preemption bound, and a live process that pauses for longer than its lease lasts.",
    "The fuzz suite here replays seeds and random inputs. Only cargo-fuzz is guided by coverage.",
];

/// The jobs of one run.
pub(crate) struct Gate {
    selection: Selection,
    shard: Option<Shard>,
    layouts: Vec<&'static dyn Layout>,
    /// Each with the bug that `--plant` switches on for it.
    jobs: Vec<(Job, Option<Plant>)>,
}

impl Gate {
    pub(crate) fn plan(selection: Selection, shard: Option<Shard>) -> crate::Result<Gate> {
        let (mut layouts, mut jobs) = (Vec::new(), Vec::new());
        for layout in LAYOUTS.iter().copied().filter(|layout| {
            selection
                .layouts
                .iter()
                .any(|name| name == layout.about().name)
        }) {
            let plant = match &selection.plant {
                Some(name) => match layout
                    .plants(&selection)
                    .into_iter()
                    .find(|plant| plant.name == *name)
                {
                    None => continue,
                    plant => plant,
                },
                None => None,
            };
            let mut own = Vec::new();
            for source in selection
                .from
                .iter()
                .filter(|source| source.layout == layout.about().name)
            {
                own.extend(layout.rehearsal(&selection, &source.path)?);
            }
            if selection.from.is_empty() {
                own.extend(layout.checks(&selection));
                own.extend(if plant.is_none() {
                    layout.catches(&selection)
                } else {
                    Vec::new()
                });
            }
            own.retain(|job| selection.suites.contains(&job.goal.suite()));
            layouts.extend((!own.is_empty()).then_some(layout));
            jobs.extend(own.into_iter().map(|job| (job, plant.clone())));
        }
        Ok(Gate {
            selection,
            shard,
            layouts,
            jobs,
        })
    }

    /// The jobs of this shard, with their places in the whole run.
    fn share(&self) -> Vec<(usize, &(Job, Option<Plant>))> {
        self.jobs
            .iter()
            .enumerate()
            .filter(|(place, _)| self.shard.is_none_or(|shard| shard.has(*place)))
            .collect()
    }

    /// The report of a run that has done nothing yet. It lists every check, whichever shard runs it.
    pub(crate) fn blank_report(&self) -> Report {
        let mut report = Report::new(self.selection.clone(), self.shard);
        for (job, _) in &self.jobs {
            if let Goal::Check(check) = &job.goal {
                report.add_check(check.clone());
            }
        }
        report.not_checked.extend(NOT_CHECKED.map(String::from));
        // Only the crash suite's scenarios promise to get everywhere.
        let whole = self.selection.from.is_empty()
            && Suite::ALL
                .iter()
                .all(|suite| self.selection.suites.contains(suite));
        for about in self.layouts.iter().map(|layout| layout.about()) {
            report.reached.extend(
                about
                    .must_reach
                    .iter()
                    .filter(|_| whole)
                    .map(|place| (place.to_string(), 0)),
            );
            report
                .not_checked
                .extend(about.not_checked.iter().map(|gap| gap.to_string()));
            let redundant = about
                .redundant_syncs
                .iter()
                .map(|(step, reason)| RedundantSync::new(about.name, step, reason));
            report.planted.redundant.extend(redundant);
        }
        report
    }

    /// Runs the jobs on rayon's current pool, telling `progress` the [`stage`] at the start and after each.
    pub(crate) fn run(
        &self,
        binary: Option<PathBuf>,
        interrupted: Arc<AtomicBool>,
        progress: impl Fn(&'static str, usize, usize) + Sync,
    ) -> (Report, Vec<SavedFinding>) {
        let (started, shared) = (
            Instant::now(),
            Context {
                binary,
                interrupted,
                ..Context::default()
            },
        );
        // In mixed order, the share of a stage's jobs that are done is a fair estimate of its time spent.
        let mut share = self.share();
        share.shuffle(&mut rand_chacha::ChaCha8Rng::seed_from_u64(0));
        share.sort_by_key(|(_, (job, _))| job.goal.suite() != Suite::Locks); // The longest jobs must not come last.
        let races = share.partition_point(|(_, (job, _))| job.goal.suite() == Suite::Locks);
        let (all, finished) = (share.len(), Mutex::new(0));
        let advance = |jobs: usize| {
            let mut finished = finished.lock().unwrap();
            *finished += jobs;
            let (name, done, total) = stage(*finished, races, all);
            progress(name, done, total);
        };
        advance(0);
        let run = |(place, (job, plant)): (usize, &(Job, Option<Plant>))| {
            let context = match &job.goal {
                Goal::Check(_) => Context {
                    plant: plant.clone(),
                    ..shared.clone()
                },
                Goal::Catch { plant, .. } => Context {
                    plant: Some(plant.clone()),
                    reached: Default::default(),
                    ..shared.clone()
                },
            };
            let outcome = job.run(&context);
            advance(1);
            (place, outcome)
        };
        let mut outcomes: Vec<_> = share.into_iter().par_bridge().map(run).collect();
        outcomes.sort_unstable_by_key(|(place, _)| *place);

        let (mut report, mut findings) = (self.blank_report(), Vec::<SavedFinding>::new());
        for (place, outcome) in outcomes {
            let Some(saved) = record(&mut report, &self.jobs[place].0.goal, outcome) else {
                continue;
            };
            let (suite, layout) = (saved.finding.suite, &saved.finding.layout);
            if !findings
                .iter()
                .any(|known| known.finding.suite == suite && known.finding.layout == *layout)
            {
                findings.push(saved);
            }
        }
        findings.truncate(FINDINGS_MAX);
        if let Some(plant) = self.jobs.iter().find_map(|(_, plant)| plant.as_ref()) {
            let first = findings
                .iter()
                .find(|saved| saved.finding.suite == plant.suite)
                .or(findings.first());
            let layouts: Vec<_> = self
                .layouts
                .iter()
                .map(|layout| layout.about().name)
                .collect();
            report
                .planted
                .bugs
                .push(planted_bug(&layouts.join(", "), plant, first, None));
            findings.sort_by_key(|saved| saved.finding.suite != plant.suite);
        }
        report.add_reached(shared.reached.counts());
        report.findings = findings.iter().map(|saved| saved.finding.clone()).collect();
        report.seconds = started.elapsed().as_secs_f64();
        report.conclude();
        (report, findings)
    }
}

/// A stage's name, and how many of how many of its jobs are done. The races come first, and take
/// so much longer than other jobs that their pace says nothing of the rest.
fn stage(finished: usize, races: usize, all: usize) -> (&'static str, usize, usize) {
    if races == 0 || races == all {
        ("jobs", finished, all)
    } else if finished < races {
        ("stage 1 of 2, lock races", finished, races)
    } else {
        ("stage 2 of 2, other jobs", finished - races, all - races)
    }
}

/// Adds a job's outcome to the report. Returns its finding, unless that is of a bug that we planted.
fn record(
    report: &mut Report,
    goal: &Goal,
    Outcome {
        tally,
        coverage,
        note,
        finding,
    }: Outcome,
) -> Option<SavedFinding> {
    match goal {
        Goal::Check(check) => {
            let mut check = check.clone();
            check.distinct =
                crate::report::Distinct::new(tally.cases, tally.tears, tally.sequences);
            (check.coverage, check.note, check.violations) =
                (coverage, note, u64::from(finding.is_some()));
            report.add_check(check);
            finding
        }
        Goal::Catch { layout, plant } => {
            let unfinished = note.filter(|_| finding.is_none() && coverage >= Coverage::CutShort);
            report
                .planted
                .bugs
                .push(planted_bug(layout, plant, finding.as_ref(), unfinished));
            None
        }
    }
}

fn planted_bug(
    layout: &str,
    plant: &Plant,
    caught: Option<&SavedFinding>,
    unfinished: Option<String>,
) -> PlantedBug {
    let caught_by =
        caught.map(|saved| format!("{}: {}", saved.finding.suite, saved.finding.scenario));
    PlantedBug {
        name: plant.name.clone(),
        layout: layout.into(),
        about: plant.about.clone(),
        caught_by,
        unfinished,
    }
}

/// Saves findings as numbered folders in `dir`, and tells the report where they are.
pub(crate) fn save_findings(
    report: &mut Report,
    findings: &[SavedFinding],
    dir: &Path,
) -> std::io::Result<()> {
    for (number, (finding, saved)) in (1..).zip(report.findings.iter_mut().zip(findings)) {
        let folder = dir.join(format!("{number}"));
        saved.write(&folder)?;
        finding.folder = Some(folder.display().to_string());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::stage;

    #[test]
    fn the_races_are_counted_apart_from_the_other_jobs() {
        assert_eq!(stage(24, 70, 5000), ("stage 1 of 2, lock races", 24, 70));
        assert_eq!(stage(70, 70, 5000), ("stage 2 of 2, other jobs", 0, 4930));
        assert_eq!([stage(3, 0, 9), stage(3, 9, 9)], [("jobs", 3, 9); 2]);
    }
}
