//! The soak: real processes share real stores, and are killed at random while they work.
//!
//! It drives the same [`Layout`](crate::Layout)s as the suites do, on the real disk and with the real
//! scheduler. Each store has two writers, a maintainer and a reader, each a [`worker`] in a
//! [`process`] of its own. A [`round`] is one store's life. A killed holder may leave a lease that
//! takes seconds to break, so many rounds run at once.

mod load;
mod oracle;
mod process;
mod round;
mod worker;

use std::io;
use std::path::PathBuf;
use std::time::Instant;

use crash_replay::Image;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tempfile::TempDir;

pub use self::load::{Record, Soak, SoakWrite};
use self::round::{Aim, Counts, Round, Share};
use crate::context::Context;
use crate::report::evidence::{Evidence, Job, Table};
use crate::report::text::grouped;
use crate::threads::side_by_side;
use crate::violation::{Stop, Violation};

const TABLE_ABOUT: &str = "\
Each store has two writers, a maintainer and a reader. A kill counts only if SIGKILL ended a process inside an \
operation, after it had got its lock where it takes one; the others were late. Every read must hold all that was \
acknowledged and nothing unwritten, and each store must settle to the model's bytes. A kill loses no cached write, so \
this says nothing of power loss.";
const COLUMNS: [&str; 8] = [
    "Layout",
    "Stores",
    "Writers killed",
    "Maintainers killed",
    "Readers killed",
    "Late kills",
    "Writes acknowledged",
    "Reads checked",
];

/// What to soak.
pub struct SoakRun {
    /// The names of the layouts.
    pub layouts: Vec<String>,
    /// How many processes to kill at work, shared evenly among the layouts.
    pub kills: u64,
    /// Decides the random choices, but not how the processes interleave.
    pub seed: u64,
    /// [`DROP_LAST_ROW`](Self::DROP_LAST_ROW), or a planted bug of the layouts.
    pub plant: Option<String>,
    /// Where a copy of a store that fails is kept.
    pub failures_dir: PathBuf,
}

/// A layout's two sides of the soak, with its type erased.
#[derive(Clone, Copy)]
pub(crate) struct SoakSource {
    run: fn(&Share<'_>) -> Ending,
    pub serve: fn(Value, &Context) -> io::Result<()>,
}

/// What some rounds counted, and why they stopped early, if they did.
#[derive(Default)]
struct Ending {
    counts: Counts,
    stop: Option<Stop>,
}

pub(crate) fn source<L: Soak>() -> SoakSource {
    SoakSource {
        run: run_lanes::<L>,
        serve: worker::serve::<L>,
    }
}

impl SoakRun {
    /// The bug that acknowledges a write after a part of it, in any layout.
    pub const DROP_LAST_ROW: &str = "drop-last-row";

    pub(crate) fn run(
        &self,
        layouts: Vec<(SoakSource, Context)>,
        on_kill: &(dyn Fn() + Sync),
    ) -> Evidence {
        let started = Instant::now();
        let kills_each = self.kills.div_ceil(layouts.len().max(1) as u64);
        let endings = side_by_side(&layouts, |(source, context)| {
            (source.run)(&Share {
                context,
                seed: self.seed,
                drops_last_row: self.plant.as_deref() == Some(Self::DROP_LAST_ROW),
                kills_left: kills_each.into(),
                has_stopped: false.into(),
                on_kill,
            })
        });

        let mut failures = Vec::new();
        let mut gaps = Vec::new();
        let mut total = Counts::default();
        let mut rows = Vec::new();
        for ((_, context), Ending { counts, stop }) in layouts.iter().zip(endings) {
            let layout = &context.layout;
            match stop {
                Some(Stop::Violation(violation)) => {
                    failures.push(self.describe(layout, &violation))
                }
                Some(Stop::Unable(why)) => gaps.push(format!("{layout}: {why}")),
                Some(Stop::Interrupted) => gaps.push("interrupted".into()),
                None => {}
            }
            rows.push(table_row(layout, &counts));
            total.add(&counts);
        }
        gaps.dedup();
        if layouts.is_empty() {
            gaps.push("no selected layout has a soak".into());
        }
        // A gap decides the verdict only where nothing failed.
        if let Some(bug) = &self.plant {
            gaps.push(format!("the planted bug {bug} was not caught"));
        }
        let outcome = if failures.is_empty() {
            "nothing acknowledged was lost"
        } else {
            "it stopped at a violation"
        };
        let mut evidence = Evidence::new(Job::Soak, failures, gaps);
        evidence.summary = format!(
            "{} kills of working processes, over {} acknowledged writes to {} stores; {outcome}. \
             To pass, no row may be lost or made up.",
            grouped(total.writers_killed + total.maintainers_killed + total.readers_killed),
            grouped(total.writes),
            grouped(total.stores),
        );
        evidence.tables.push(Table::new(TABLE_ABOUT, COLUMNS, rows));
        evidence.command = self.command();
        evidence.seconds = started.elapsed().as_secs_f64();
        evidence
    }

    fn describe(&self, layout: &str, violation: &Violation) -> String {
        let Violation {
            property,
            message,
            state,
            ..
        } = violation;
        let copy = state.as_ref().map(|store| self.keep_copy(layout, store));
        let place = match copy {
            Some(Ok(folder)) => format!("; the store is in {}", folder.display()),
            Some(Err(error)) => format!("; the store could not be kept: {error}"),
            None => String::new(),
        };
        format!("{layout}: {property}: {message}{place}")
    }

    /// No seed brings the same interleaving back, so the files are all that there is to look at.
    fn keep_copy(&self, layout: &str, store: &Image) -> io::Result<PathBuf> {
        let copy = TempDir::with_prefix_in(format!("soak-{layout}-"), &self.failures_dir)?;
        store.write_to(copy.path())?;
        Ok(copy.keep())
    }

    fn command(&self) -> String {
        let SoakRun { kills, seed, .. } = self;
        let layouts = self.layouts.join(",");
        let command = format!("crashgate soak --kills {kills} --seed {seed} --layout {layouts}");
        match &self.plant {
            Some(bug) => format!("{command} --plant {bug}"),
            None => command,
        }
    }
}

fn table_row(layout: &str, counts: &Counts) -> [Value; COLUMNS.len()] {
    [
        json!(layout),
        json!(counts.stores),
        json!(counts.writers_killed),
        json!(counts.maintainers_killed),
        json!(counts.readers_killed),
        json!(counts.late_kills),
        json!(counts.writes),
        json!(counts.reads),
    ]
}

/// Each lane lives through one store after another.
fn run_lanes<L: Soak>(share: &Share<'_>) -> Ending {
    let lanes = L::STORES_AT_ONCE.min(share.kills_left());
    let mut whole = Ending::default();
    for ending in side_by_side(0..lanes, |lane| run_lane::<L>(share, lane)) {
        whole.counts.add(&ending.counts);
        // A violation outranks any other stop.
        if ending.stop.is_some() && !whole.stop.as_ref().is_some_and(Stop::is_violation) {
            whole.stop = ending.stop;
        }
    }
    whole
}

fn run_lane<L: Soak>(share: &Share<'_>, lane: u64) -> Ending {
    let mut random = ChaCha8Rng::seed_from_u64(share.seed);
    random.set_stream(lane);
    let mut aim = Aim::new(random);
    let mut ending = Ending::default();
    while share.take_a_kill() {
        if let Err(stop) = Round::<L>::run(share, &mut aim, &mut ending.counts) {
            share.stop();
            ending.stop = Some(stop);
        }
    }
    ending
}
