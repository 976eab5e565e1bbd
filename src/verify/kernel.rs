//! Real power cuts: every state that a real file system leaves must be in its model, and where the
//! workload is one of the store's scenarios, it must pass the gate's judge as well.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use crash_replay::conformance::{
    Cut, KernelError, Outside, RealDisk, Tally, kernel_release, litmus, random_trace,
};
use crash_replay::{Model, Trace};
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use super::context::Context;
use super::judge::Judge;
use super::subject::Subject;
use super::subjects::LAYOUTS;
use super::violation::Stop;
use crate::report::evidence::{Evidence, Job, Table};

/// A fresh file system costs about as much as a cut, so each is cut this often.
const CUTS_PER_RUN: usize = 4;
const RANDOM_TRACE_OPS: usize = 10;

type Judging = Box<dyn Fn(&[Cut]) -> Result<(), Stop> + Send + Sync>;

/// One of the store's named scenarios, recorded.
pub(crate) struct Workload {
    name: String,
    trace: Trace,
    judge: Judging,
}

pub(super) fn workloads<S: Subject>(context: &Context) -> Result<Vec<Workload>, Stop> {
    let recorded = S::scenarios().into_iter().map(|scenario| {
        let trace = Judge::new(&scenario.case, context)?.record_case()?.trace;
        let (case, played, context) = (scenario.case, trace.clone(), context.clone());
        let judge = move |cuts: &[Cut]| {
            let mut judge = Judge::new(&case, &context)?;
            let timeline = judge.timeline(&played, judge.first_phase.clone())?;
            cuts.iter().try_for_each(|cut| {
                let place = format!("cut after #{}", cut.point);
                judge
                    .state(timeline.at(cut.point), &cut.image)
                    .map_err(|stop| stop.after([place]))
            })
        };
        Ok(Workload {
            name: format!("{} {}", S::LAYOUT, scenario.name),
            trace,
            judge: Box::new(judge),
        })
    });
    recorded.collect()
}

/// The cuts of one trace, over all its runs.
struct Played<'a> {
    name: String,
    trace: Trace,
    cuts: Vec<Cut>,
    judge: Option<&'a Judging>,
}

impl Played<'_> {
    fn new(name: impl ToString, trace: Trace) -> Self {
        Played {
            name: name.to_string(),
            trace,
            cuts: Vec::new(),
            judge: None,
        }
    }
}

/// The workloads of one file system, in the order of [`GROUPS`].
type Groups<'a> = [Vec<Played<'a>>; 3];
const GROUPS: [&str; 3] = ["litmus", "random", "store"];

/// What to cut.
pub(crate) struct KernelRun {
    pub file_systems: Vec<Model>,
    /// In all. It is rounded up to give each file system and group an equal share.
    pub cuts: usize,
    pub seed: u64,
    /// The `crashgate` binary, for layouts that are recorded in a child process.
    pub binary: Option<PathBuf>,
    pub interrupted: Arc<AtomicBool>,
}

#[derive(Default)]
struct Results {
    failures: Vec<String>,
    gaps: Vec<String>,
    rows: Vec<[serde_json::Value; 7]>,
    litmus_rows: Vec<[serde_json::Value; 2]>,
    cuts: usize,
    outside: Vec<(Model, Outside)>,
}

impl Results {
    fn stopped(&mut self, what: &str, stop: Stop) {
        match stop {
            Stop::Violation(it) => {
                self.failures
                    .push(format!("{what}: {}: {}", it.account.join("; "), it.message));
            }
            Stop::Unable(cause) => self.gaps.push(format!("{what}: {cause}")),
            Stop::Interrupted => {}
        }
    }

    fn judge(&mut self, model: Model, groups: &Groups) -> Result<(), KernelError> {
        for (group, all) in GROUPS.iter().zip(groups) {
            let mut tally = Tally::default();
            let played: Vec<&Played> = all
                .iter()
                .filter(|played| !played.cuts.is_empty())
                .collect();
            for Played {
                name,
                trace,
                cuts,
                judge,
            } in &played
            {
                tally.add(model, name, trace, cuts)?;
                if let Some(Err(stop)) = judge.map(|judge| judge(cuts)) {
                    self.stopped(&format!("{name} on {model}"), stop);
                }
            }
            let in_model = match tally.states_uncounted {
                true => json!(format!("over {}", tally.states_in_model)),
                false => json!(tally.states_in_model),
            };
            let workloads = json!(format!("{} of {}", played.len(), all.len()));
            let [cuts, seen, outside] =
                [tally.cuts, tally.states_seen, tally.outside.len()].map(|it| json!(it));
            self.rows.push([
                json!(model),
                json!(group),
                workloads,
                cuts,
                seen,
                in_model,
                outside,
            ]);
            self.cuts += tally.cuts;
            for outside in tally.outside {
                let Outside { workload, cut, .. } = &outside;
                self.failures.push(format!(
                    "{model} left a state outside its model: {workload}, cut after #{}",
                    cut.point
                ));
                self.outside.push((model, outside));
            }
        }
        let shown = litmus().into_iter().filter(|case| {
            let cuts = groups[0]
                .iter()
                .filter(|played| played.name == case.name)
                .flat_map(|played| &played.cuts);
            cuts.into_iter().any(|cut| (case.outcome)(&cut.image))
        });
        self.litmus_rows.push([
            json!(model),
            json!(shown.map(|case| case.name).collect::<Vec<_>>().join(", ")),
        ]);
        Ok(())
    }
}

impl KernelRun {
    fn runs_per_group(&self) -> usize {
        self.cuts
            .div_ceil(self.file_systems.len() * GROUPS.len() * CUTS_PER_RUN)
    }

    /// The number of cuts that will be made.
    pub(crate) fn planned_cuts(&self) -> usize {
        self.runs_per_group() * self.file_systems.len() * GROUPS.len() * CUTS_PER_RUN
    }

    /// Returns the evidence, and each state that was outside its model. `progress` is told of cuts as they are made.
    pub(crate) fn run(&self, progress: impl Fn(usize) + Sync) -> (Evidence, Vec<(Model, Outside)>) {
        let began = Instant::now();
        let mut results = Results::default();
        let context = Context {
            binary: self.binary.clone(),
            interrupted: self.interrupted.clone(),
            ..Context::default()
        };
        let mut store = Vec::new();
        for layout in LAYOUTS {
            match layout.workloads(&context) {
                Ok(workloads) => store.extend(workloads),
                Err(stop) => results.stopped(layout.about().name, stop),
            }
        }
        // Most of a cut is spent waiting for the kernel, so the file systems go side by side.
        let played: Vec<_> = std::thread::scope(|scope| {
            let (store, progress) = (&store, &progress);
            let start = |&model| {
                scope.spawn(move || {
                    RealDisk::with(model, |disk| self.play(disk, model, store, progress))
                })
            };
            let threads: Vec<_> = self.file_systems.iter().map(start).collect();
            threads
                .into_iter()
                .map(|it| {
                    it.join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })
                .collect()
        });
        let mut judged = BTreeSet::new();
        for (&model, groups) in self.file_systems.iter().zip(played) {
            match groups.and_then(|groups| results.judge(model, &groups)) {
                Ok(()) => _ = judged.insert(model),
                Err(KernelError::Skipped(why)) => {
                    results.gaps.push(format!("{model} skipped: {why}"))
                }
                Err(cause) => results.gaps.push(format!("{model} cut short: {cause}")),
            }
        }
        if context.go_on().is_err() {
            results.gaps.push("cut short by an interrupt".into());
        }

        let mut evidence = Evidence::new(Job::Kernel, results.failures, results.gaps);
        let names = |models: &mut dyn Iterator<Item = &Model>, between| {
            models.map(|it| it.name()).collect::<Vec<_>>().join(between)
        };
        evidence.command = format!(
            "crashgate kernel --cuts {} --fs {} --seed {}",
            self.cuts,
            names(&mut self.file_systems.iter(), ","),
            self.seed
        );
        evidence.seconds = began.elapsed().as_secs_f64();
        evidence.summary = match results.cuts {
            0 => "no real cut was judged".into(),
            cuts => format!(
                "{cuts} real cuts of {} on Linux {}, {} outside the model",
                names(&mut judged.iter(), ", "),
                kernel_release(),
                results.outside.len()
            ),
        };
        evidence.tables = vec![
            Table::new(
                "Distinct states that the cuts left, beside all that the model allows at the same crash points. \
                 Each state of a store workload was also judged by the gate.",
                [
                    "File system",
                    "Workloads",
                    "Played",
                    "Cuts",
                    "States seen",
                    "States in the model",
                    "Outside",
                ],
                results.rows,
            ),
            Table::new(
                "The litmus outcomes that really happened.",
                ["File system", "Seen"],
                results.litmus_rows,
            ),
        ];
        (evidence, results.outside)
    }

    fn play<'a>(
        &self,
        disk: &RealDisk,
        model: Model,
        store: &'a [Workload],
        progress: impl Fn(usize),
    ) -> Result<Groups<'a>, KernelError> {
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        rng.set_stream(model as u64);
        let random = |seed| {
            Played::new(
                format!("random sequence {seed}"),
                random_trace(seed, RANDOM_TRACE_OPS),
            )
        };
        let recorded = |it: &'a Workload| Played {
            judge: Some(&it.judge),
            ..Played::new(&it.name, it.trace.clone())
        };
        let mut groups: Groups = [
            litmus()
                .into_iter()
                .map(|case| Played::new(case.name, case.trace))
                .collect(),
            (0..self.runs_per_group())
                .map(|_| random(rng.random()))
                .collect(),
            store.iter().map(recorded).collect(),
        ];
        for (group, all) in GROUPS
            .iter()
            .zip(&mut groups)
            .filter(|(_, all)| !all.is_empty())
        {
            all.shuffle(&mut rng);
            for turn in (0..all.len())
                .cycle()
                .take(self.runs_per_group())
                .take_while(|_| !self.interrupted.load(Ordering::Relaxed))
            {
                let played = &mut all[turn];
                let mut points = [played.trace.ops.len(); CUTS_PER_RUN];
                if *group != "litmus" {
                    points[1..].fill_with(|| rng.random_range(1..=played.trace.ops.len()));
                }
                played
                    .cuts
                    .extend(disk.cut(&played.trace, &points, rng.random())?);
                progress(CUTS_PER_RUN);
            }
        }
        Ok(groups)
    }
}

#[cfg(test)]
mod tests {
    use crash_replay::{Ino, OpKind};

    use super::*;
    use crate::verify::layout_named;

    #[test]
    #[ignore = "needs root and loop devices"]
    fn a_store_that_never_syncs_fails_a_real_cut() {
        let workload = layout_named("queue")
            .unwrap()
            .workloads(&Context::default())
            .ok()
            .unwrap()
            .remove(0);
        let mut trace = workload.trace;
        for op in trace
            .ops
            .iter_mut()
            .filter(|op| matches!(op.kind, OpKind::Sync { .. }))
        {
            op.kind = OpKind::Touch {
                ino: Ino::ROOT,
                mtime: Default::default(),
            };
        }
        let cut = |disk: &RealDisk| {
            (0..6)
                .map(|seed| disk.cut(&trace, &[usize::MAX], seed))
                .collect()
        };
        let runs: Vec<Vec<Cut>> = RealDisk::with(Model::Ext4, cut).unwrap();
        let played = Played {
            name: workload.name,
            trace,
            cuts: runs.concat(),
            judge: Some(&workload.judge),
        };
        let mut results = Results::default();
        results
            .judge(Model::Ext4, &[Vec::new(), Vec::new(), vec![played]])
            .unwrap();
        assert_eq!((results.failures.len(), results.outside.len()), (1, 0));
    }
}
