//! The soak: real processes share real stores, and are killed at random while they work.
//!
//! Each store has two writers, a maintainer and a reader, each a [`worker`] in a [`process`] of its own.
//! A [`round`] is one store's life. A killed holder may leave a lease that takes seconds to break, so
//! many rounds run at once.

mod oracle;
mod process;
mod round;
mod worker;
mod workloads;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Instant;

use crash_replay::Image;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::json;
use tempfile::TempDir;

use self::round::{Aim, Round, Tally};
pub(crate) use self::worker::{PLANTS, work};
use self::workloads::{WORKLOADS, Workload};
use super::violation::{Stop, Violation};
use crate::report::evidence::{Evidence, Job, Table, grouped};

const TABLE_ABOUT: &str = "\
Each store has two writers, a maintainer and a reader. A kill counts only if SIGKILL ended a process inside an \
operation, after it had got its lock where it takes one; the others were late. Every read must hold all that was \
acknowledged and nothing unwritten, and each store must settle to the model's bytes. A kill loses no cached write, so \
this says nothing of power loss.";

pub(crate) struct Soak {
    /// The `crashgate` binary.
    pub binary: PathBuf,
    pub layouts: Vec<String>,
    pub kills: u64,
    pub seed: u64,
    pub plant: Option<String>,
    /// Where a copy of a store that fails is kept.
    pub failures_dir: PathBuf,
    pub interrupted: Arc<AtomicBool>,
}

/// One layout's share of the soak.
struct Share<'a> {
    soak: &'a Soak,
    workload: &'static dyn Workload,
    kills_left: AtomicU64,
    has_stopped: AtomicBool,
    on_kill: &'a (dyn Fn() + Sync),
}

pub(crate) fn layout_names() -> impl Iterator<Item = &'static str> {
    WORKLOADS.iter().map(|workload| workload.layout())
}

impl Soak {
    pub(crate) fn run(&self, on_kill: &(dyn Fn() + Sync)) -> Evidence {
        let started = Instant::now();
        let chosen: Vec<_> = WORKLOADS
            .into_iter()
            .filter(|it| self.layouts.iter().any(|name| name == it.layout()))
            .collect();
        let kills_left = self.kills.div_ceil(chosen.len() as u64);
        let share = |workload| Share {
            soak: self,
            workload,
            kills_left: kills_left.into(),
            has_stopped: false.into(),
            on_kill,
        };
        let results = side_by_side(chosen, |workload| {
            (workload.layout(), share(workload).run())
        });

        let (mut failures, mut gaps, mut total, mut rows) =
            (Vec::new(), Vec::new(), Tally::default(), Vec::new());
        for (layout, (tally, stop)) in results {
            match stop {
                Some(Stop::Violation(it)) => failures.push(self.describe(layout, &it)),
                Some(Stop::Unable(why)) => gaps.push(format!("{layout}: {why}")),
                Some(Stop::Interrupted) => gaps.push("interrupted".into()),
                None => {}
            }
            let Tally {
                stores,
                kills: [writers, maintainers, readers],
                late_kills,
                writes,
                reads,
            } = tally;
            rows.push([
                json!(layout),
                json!(stores),
                json!(writers),
                json!(maintainers),
                json!(readers),
                json!(late_kills),
                json!(writes),
                json!(reads),
            ]);
            total.add(tally);
        }
        gaps.dedup();
        gaps.extend(
            self.plant
                .iter()
                .map(|plant| format!("the planted bug {plant} was not caught")),
        );
        let outcome = if failures.is_empty() {
            "nothing acknowledged was lost"
        } else {
            "it stopped at a violation"
        };
        let mut evidence = Evidence::new(Job::Soak, failures, gaps);
        evidence.summary = format!(
            "{} kills of working processes, over {} acknowledged writes to {} stores; {outcome}.",
            grouped(total.kills.iter().sum()),
            grouped(total.writes),
            grouped(total.stores),
        );
        let columns = [
            "Layout",
            "Stores",
            "Writers killed",
            "Maintainers killed",
            "Readers killed",
            "Late kills",
            "Writes acknowledged",
            "Reads checked",
        ];
        evidence.tables.push(Table::new(TABLE_ABOUT, columns, rows));
        (evidence.command, evidence.seconds) = (self.command(), started.elapsed().as_secs_f64());
        evidence
    }

    /// Also keeps a copy of the store, since no seed brings the same interleaving back.
    fn describe(&self, layout: &str, violation: &Violation) -> String {
        let keep = |store: &Image| {
            let copy =
                TempDir::with_prefix_in(format!("soak-{layout}-"), &self.failures_dir).ok()?;
            store.write_to(copy.path()).ok()?;
            Some(format!("; the store is in {}", copy.keep().display()))
        };
        let copy = violation.state.as_ref().and_then(keep).unwrap_or_default();
        format!(
            "{layout}: {}: {}{copy}",
            violation.property, violation.message
        )
    }

    fn command(&self) -> String {
        let Soak {
            kills,
            seed,
            layouts,
            ..
        } = self;
        let plant = self
            .plant
            .as_ref()
            .map(|plant| format!(" --plant {plant}"))
            .unwrap_or_default();
        format!(
            "crashgate soak --kills {kills} --seed {seed} --layout {}{plant}",
            layouts.join(",")
        )
    }
}

impl Share<'_> {
    fn run(&self) -> (Tally, Option<Stop>) {
        let lanes = self
            .workload
            .stores_at_once()
            .min(self.kills_left.load(Ordering::Relaxed));
        let (mut total, mut stops) = (Tally::default(), Vec::new());
        for (tally, stop) in side_by_side(0..lanes, |lane| self.run_lane(lane)) {
            total.add(tally);
            stops.extend(stop);
        }
        (
            total,
            stops
                .into_iter()
                .min_by_key(|stop| !matches!(stop, Stop::Violation(_))),
        )
    }

    /// One round after another, until the kills run out.
    fn run_lane(&self, lane: u64) -> (Tally, Option<Stop>) {
        let mut random = ChaCha8Rng::seed_from_u64(self.soak.seed);
        random.set_stream(lane);
        let (mut tally, mut aim) = (Tally::default(), Aim::new(random));
        while self.take_a_kill() {
            if let Err(stop) = Round::run(self, &mut aim, &mut tally) {
                self.has_stopped.store(true, Ordering::Relaxed);
                return (tally, Some(stop));
            }
        }
        (tally, None)
    }

    fn take_a_kill(&self) -> bool {
        let take = |left: u64| left.checked_sub(1);
        !self.has_stopped.load(Ordering::Relaxed)
            && self
                .kills_left
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take)
                .is_ok()
    }
}

/// Gives each item a thread. They mostly wait, so a pool with one for each core would not do.
fn side_by_side<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    thread::scope(|scope| {
        let threads: Vec<_> = items
            .into_iter()
            .map(|item| scope.spawn(|| work(item)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("a soak thread panicked"))
            .collect()
    })
}
