//! Cuts of real file systems, which check the persistence models themselves. No power is cut: a cut is a
//! copy of a loop device's image, taken while it is mounted.
//!
//! Every state that a real file system leaves must be in its model. Where the workload is one of a
//! layout's scenarios, the state must pass the gate's judge as well.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::Instant;

use crash_replay::conformance::{
    Cut, KernelError, Outside, RealDisk, Tally, kernel_release, litmus, random_trace,
};
use crash_replay::{Model, Trace};
use itertools::Itertools;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::case::Case;
use crate::context::{Context, Host};
use crate::judge::Judge;
use crate::layout::Layout;
use crate::report::evidence::{Evidence, Job, Table};
use crate::report::text::grouped;
use crate::threads::side_by_side;
use crate::violation::Stop;

/// A fresh file system costs about as much as a cut, so each is cut this often.
const CUTS_PER_RUN: usize = 4;
const RANDOM_TRACE_OPS: usize = 10;
const GROUPS: usize = 3;

const STATES_ABOUT: &str = "\
Distinct states that the cuts left, beside all that the model allows at the same crash points. Each \
state of a store workload was also judged by the gate.";
const STATES_COLUMNS: [&str; 7] = [
    "File system",
    "Workloads",
    "Played",
    "Cuts",
    "States seen",
    "States in the model",
    "Outside",
];

/// What to cut. It needs root and loop devices.
pub struct KernelRun {
    /// The file systems to make.
    pub file_systems: Vec<Model>,
    /// In all. It is rounded up to give each file system and kind of workload an equal share.
    pub cuts: usize,
    /// Decides the workloads, the cuts and the background work.
    pub seed: u64,
}

type JudgeCuts = Box<dyn Fn(&[Cut]) -> Result<(), Stop> + Send + Sync>;

/// One of a layout's named scenarios, ready to be played on a real file system.
pub(crate) struct RecordedScenario {
    name: String,
    trace: Trace,
    judge: JudgeCuts,
}

pub(crate) fn record<L: Layout>(
    name: &str,
    case: Case<L>,
    context: &Context,
) -> Result<RecordedScenario, Stop> {
    let trace = Judge::new(&case, context)?.record_case()?.trace;
    let name = format!("{} {name}", context.layout);
    let played = trace.clone();
    let context = context.clone();
    let judge = Box::new(move |cuts: &[Cut]| {
        let mut judge = Judge::new(&case, &context)?;
        let timeline = judge.timeline(&played)?;
        for cut in cuts {
            let judged = judge.state(timeline.at(cut.point), &cut.image);
            judged.map_err(|stop| stop.after([format!("cut after #{}", cut.point)]))?;
        }
        Ok(())
    });
    Ok(RecordedScenario { name, trace, judge })
}

/// The cuts of one trace, over all its runs.
struct Played<'a> {
    name: String,
    trace: Trace,
    cuts: Vec<Cut>,
    judge: Option<&'a JudgeCuts>,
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

/// The workloads of one file system, in their groups.
#[derive(Default)]
struct Workloads<'a> {
    litmus: Vec<Played<'a>>,
    random: Vec<Played<'a>>,
    store: Vec<Played<'a>>,
}

#[derive(Default)]
struct Results {
    failures: Vec<String>,
    gaps: Vec<String>,
    rows: Vec<[Value; STATES_COLUMNS.len()]>,
    litmus_rows: Vec<[Value; 2]>,
    cuts: usize,
    /// The file systems whose cuts were all made and judged.
    judged: BTreeSet<Model>,
    outside: Vec<(Model, Outside)>,
}

impl KernelRun {
    /// The number of cuts that will be made.
    pub fn planned_cuts(&self) -> usize {
        self.runs_per_group() * self.cuts_per_round()
    }

    /// The cuts of one run of each group on each file system.
    fn cuts_per_round(&self) -> usize {
        self.file_systems.len() * GROUPS * CUTS_PER_RUN
    }

    fn runs_per_group(&self) -> usize {
        self.cuts.div_ceil(self.cuts_per_round())
    }

    pub(crate) fn run(
        &self,
        layouts: impl Iterator<Item = (&'static str, Result<Vec<RecordedScenario>, Stop>)>,
        host: &Host,
        progress: impl Fn(usize) + Sync,
    ) -> (Evidence, Vec<(Model, Outside)>) {
        let started = Instant::now();
        let mut results = Results::default();
        let mut scenarios = Vec::new();
        for (layout, recorded) in layouts {
            match recorded {
                Ok(recorded) => scenarios.extend(recorded),
                Err(stop) => results.stopped(layout, stop),
            }
        }
        // Most of a cut is spent waiting for the kernel, so the file systems go side by side.
        let played = side_by_side(&self.file_systems, |&model| {
            RealDisk::with(model, |disk| {
                self.play(disk, model, &scenarios, host, &progress)
            })
        });
        for (&model, workloads) in self.file_systems.iter().zip(played) {
            match workloads.and_then(|workloads| results.judge(model, &workloads)) {
                Ok(()) => {}
                Err(KernelError::Skipped(why)) => {
                    results.gaps.push(format!("{model} skipped: {why}"))
                }
                Err(cause) => results.gaps.push(format!("{model} cut short: {cause}")),
            }
        }
        if host.interrupted.load(Ordering::Relaxed) {
            results.gaps.push("cut short by an interrupt".into());
        }

        let summary = results.summary();
        let mut evidence = Evidence::new(Job::Kernel, results.failures, results.gaps);
        evidence.command = format!(
            "crashgate kernel --cuts {} --fs {} --seed {}",
            self.cuts,
            self.file_systems.iter().format(","),
            self.seed
        );
        evidence.seconds = started.elapsed().as_secs_f64();
        evidence.summary =
            format!("{summary} To pass, no cut may leave a state that the model forbids.");
        let litmus_about = "The litmus outcomes that really happened.";
        evidence.tables = vec![
            Table::new(STATES_ABOUT, STATES_COLUMNS, results.rows),
            Table::new(litmus_about, ["File system", "Seen"], results.litmus_rows),
        ];
        (evidence, results.outside)
    }

    fn play<'a>(
        &self,
        disk: &RealDisk,
        model: Model,
        scenarios: &'a [RecordedScenario],
        host: &Host,
        progress: impl Fn(usize),
    ) -> Result<Workloads<'a>, KernelError> {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        random.set_stream(model as u64);
        let mut workloads = Workloads::default();
        for case in litmus() {
            workloads.litmus.push(Played::new(case.name, case.trace));
        }
        for _ in 0..self.runs_per_group() {
            let seed = random.random();
            let trace = random_trace(seed, RANDOM_TRACE_OPS);
            workloads
                .random
                .push(Played::new(format!("random sequence {seed}"), trace));
        }
        for scenario in scenarios {
            workloads.store.push(Played {
                judge: Some(&scenario.judge),
                ..Played::new(&scenario.name, scenario.trace.clone())
            });
        }

        // A litmus test's outcome shows only at its end.
        let groups: [_; GROUPS] = [
            (&mut workloads.litmus, false),
            (&mut workloads.random, true),
            (&mut workloads.store, true),
        ];
        for (group, cuts_midway) in groups {
            group.shuffle(&mut random);
            for turn in (0..group.len()).cycle().take(self.runs_per_group()) {
                if host.interrupted.load(Ordering::Relaxed) {
                    break;
                }
                let played = &mut group[turn];
                let end = played.trace.ops.len();
                let mut points = [end; CUTS_PER_RUN];
                if cuts_midway {
                    points[1..].fill_with(|| random.random_range(1..=end));
                }
                let cuts = disk.cut(&played.trace, &points, random.random())?;
                played.cuts.extend(cuts);
                progress(CUTS_PER_RUN);
            }
        }
        Ok(workloads)
    }
}

impl Results {
    fn stopped(&mut self, what: &str, stop: Stop) {
        match stop {
            Stop::Violation(violation) => {
                let account = violation.account.join("; ");
                self.failures
                    .push(format!("{what}: {account}: {}", violation.message));
            }
            Stop::Unable(cause) => self.gaps.push(format!("{what}: {cause}")),
            Stop::Interrupted => {}
        }
    }

    fn judge(&mut self, model: Model, workloads: &Workloads<'_>) -> Result<(), KernelError> {
        self.judge_group(model, "litmus", &workloads.litmus)?;
        self.judge_group(model, "random", &workloads.random)?;
        self.judge_group(model, "store", &workloads.store)?;

        let mut shown = Vec::new();
        for case in litmus() {
            let runs = workloads
                .litmus
                .iter()
                .filter(|played| played.name == case.name);
            let mut cuts = runs.flat_map(|played| &played.cuts);
            if cuts.any(|cut| (case.outcome)(&cut.image)) {
                shown.push(case.name);
            }
        }
        self.litmus_rows
            .push([json!(model), json!(shown.join(", "))]);
        self.judged.insert(model);
        Ok(())
    }

    fn judge_group(
        &mut self,
        model: Model,
        name: &str,
        group: &[Played<'_>],
    ) -> Result<(), KernelError> {
        let mut tally = Tally::default();
        let were_cut: Vec<&Played> = group.iter().filter(|it| !it.cuts.is_empty()).collect();
        for played in &were_cut {
            tally.add(model, &played.name, &played.trace, &played.cuts)?;
            if let Some(judge) = played.judge
                && let Err(stop) = judge(&played.cuts)
            {
                self.stopped(&format!("{} on {model}", played.name), stop);
            }
        }
        let in_model = if tally.states_uncounted {
            json!(format!("over {}", tally.states_in_model))
        } else {
            json!(tally.states_in_model)
        };
        self.rows.push([
            json!(model),
            json!(name),
            json!(format!("{} of {}", were_cut.len(), group.len())),
            json!(tally.cuts),
            json!(tally.states_seen),
            in_model,
            json!(tally.outside.len()),
        ]);
        self.cuts += tally.cuts;
        for outside in tally.outside {
            self.failures.push(format!(
                "{model} left a state outside its model: {}, cut after #{}",
                outside.workload, outside.cut.point
            ));
            self.outside.push((model, outside));
        }
        Ok(())
    }

    fn summary(&self) -> String {
        if self.cuts == 0 {
            return "no cut was judged".into();
        }
        format!(
            "{} copies of a loop device's image, of {} on Linux {}, stood in for power cuts; {} held a state that \
             the file system's model does not allow.",
            grouped(self.cuts as u64),
            self.judged.iter().format(", "),
            kernel_release(),
            self.outside.len()
        )
    }
}
