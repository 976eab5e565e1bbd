//! Racing programs in a folder of the caller's, who judges each run. [`Check`](crate::check::Check) has its own oracle.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::{Branch, Order, Orders, PATIENCE_MIN, Played, Rules, Wrong, explain, preemptions};
use crate::real_files::{failed, remove_tree};
use crate::recorder::race_in_place;
use crate::{Digest, Image, NoVerdict, Output, Program};

/// Programs that run at once, in one order of their calls after another. Nothing confines them.
///
/// ```
/// # #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))] {
/// use std::ops::ControlFlow;
/// use crash_replay::{Image, Program, race::Race};
///
/// let dir = tempfile::tempdir()?;
/// let add = Program::shell("read v < n; echo $((v + 1)) > n");
/// let start = Image::from_files([("n", "0\n")]);
/// let lost = Race::new([add.clone(), add]).explore(dir.path(), &start, |run| {
///     match &**run.files().file("n").unwrap() {
///         b"2\n" => ControlFlow::Continue(()),
///         _ => ControlFlow::Break(run.order()),
///     }
/// })?;
/// assert_eq!(lost.break_value().unwrap().preemptions, 1);
/// # }
/// # Ok::<(), crash_replay::NoVerdict>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Race {
    programs: Vec<Program>,
    /// How often one order may interrupt a program that could have gone on. The default is 2.
    pub preemptions: usize,
    /// Whether to skip orders that differ only in calls that do not conflict, as by default.
    pub prunes: bool,
    /// Past this many orders, those that were run are a sample.
    pub orders_max: usize,
    /// Decides that sample.
    pub seed: u64,
}

/// One run of a [`Race`].
pub struct RaceRun {
    played: Played,
    id: Digest,
}

/// What a [`Race`] covered.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Explored {
    /// How many orders were run.
    pub orders: usize,
    /// Whether every order within the bound was run, or cannot differ from one that was.
    pub is_exhaustive: bool,
}

impl Race {
    /// A run in which no program makes a call on the data for the longest of their timeouts has hung.
    pub fn new(programs: impl IntoIterator<Item = Program>) -> Self {
        Self {
            programs: programs.into_iter().collect(),
            preemptions: 2,
            prunes: true,
            orders_max: usize::MAX,
            seed: 0,
        }
    }

    /// Runs each order on a fresh copy of `start` in `dir`, the fewest preemptions first, until `judge` breaks.
    ///
    /// # Errors
    /// Unless `dir` is an empty folder, and as for [`record`](crate::record).
    pub fn explore<B>(
        &self,
        dir: &Path,
        start: &Image,
        mut judge: impl FnMut(&RaceRun) -> ControlFlow<B>,
    ) -> Result<ControlFlow<B, Explored>, NoVerdict> {
        expect_empty(dir)?;
        let rules = self.rules();
        let script = rules.script(&self.programs);
        let mut orders = Orders::new(self.preemptions, self.prunes);
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        let mut explored = Explored {
            orders: 0,
            is_exhaustive: true,
        };
        while let Some(mut wave) = orders.next_wave() {
            wave.branches.shuffle(&mut random);
            for branch in wave.branches {
                if explored.orders == self.orders_max {
                    explored.is_exhaustive = false;
                    return Ok(ControlFlow::Continue(explored));
                }
                for entry in fs::read_dir(dir)? {
                    remove_tree(&entry?.path())?;
                }
                start.write_to(dir)?;
                let schedule = branch.schedule();
                let played = race_in_place(dir, &script, rules, &schedule)?;
                orders.learn(&schedule, &played.turns);
                explored.orders += 1;
                explored.is_exhaustive &= !played.has_diverged && !played.has_guessed;
                let id = branch.id();
                if let ControlFlow::Break(found) = judge(&RaceRun { played, id }) {
                    return Ok(ControlFlow::Break(found));
                }
            }
        }
        Ok(ControlFlow::Continue(explored))
    }

    /// Runs the programs once on a copy of `start` in `dir`. Their threads take turns too, in the order that `seed`
    /// chooses, with any number of preemptions. Threads that meet only at their calls on the data repeat that order.
    ///
    /// # Errors
    /// As for [`explore`](Self::explore).
    pub fn run_threads(&self, dir: &Path, start: &Image, seed: u64) -> Result<RaceRun, NoVerdict> {
        expect_empty(dir)?;
        start.write_to(dir)?;
        let rules = Rules {
            threads: true,
            // A store's own threads agree on who reads what, so half a write would only double the turns.
            is_fine_grained: false,
            seed: Some(seed),
            ..self.rules()
        };
        let played = race_in_place(dir, &rules.script(&self.programs), rules, &[])?;
        let id = Branch::id_of(played.schedule());
        Ok(RaceRun { played, id })
    }

    fn rules(&self) -> Rules {
        let time_limits = self.programs.iter().map(Program::time_limit);
        Rules {
            takes_stacks: false,
            is_serial: false,
            threads: false,
            is_fine_grained: true,
            second_looks: 0,
            pause: Duration::ZERO,
            patience: PATIENCE_MIN,
            time_limit: time_limits.max().unwrap_or_default(),
            seed: None,
        }
    }
}

/// The folder is emptied before each order, so it must hold nothing of anybody's.
fn expect_empty(dir: &Path) -> Result<(), NoVerdict> {
    match fs::read_dir(dir).map_err(failed("read", dir))?.next() {
        Some(_) => Err(NoVerdict::Unjudgeable(format!(
            "{} is not empty",
            dir.display()
        ))),
        None => Ok(()),
    }
}

impl RaceRun {
    /// What each program printed, and how it ended. In a deadlock, that is [`Exit::TimedOut`](crate::Exit::TimedOut).
    pub fn outputs(&self) -> &[Output] {
        &self.played.outputs
    }

    /// The files that the programs left.
    pub fn files(&self) -> &Image {
        &self.played.files
    }

    /// With none, the programs ran one after another, unless one waited for another.
    pub fn preemptions(&self) -> usize {
        preemptions(&self.played.turns)
    }

    /// Whether there ever was a choice of who goes next. If not, every order is this one.
    pub fn had_a_choice(&self) -> bool {
        self.played.turns.iter().any(|turn| turn.ready.len() > 1)
    }

    /// Differs from that of every run that took other turns.
    pub fn id(&self) -> Digest {
        self.id
    }

    /// Its calls as columns, with notes on what most likely went wrong.
    pub fn order(&self) -> Order {
        let wrong = if self.played.has_hung() {
            Wrong::Hang
        } else {
            Wrong::Data
        };
        explain(&self.played, wrong).order
    }
}
