//! Fixed paths with their failures left open: a case's own operations, and what follows each way of stopping them.

use crash_replay::explore::{Cuts, Explorer, Failures, Limits, Offer};
use crash_replay::{FaultKind, ModelSet, Options, SideFiles, SideMode, Tears};
use serde::{Deserialize, Serialize};

use super::node::Node;
use super::system::{ERRORS, Mode, Store, Unit};
use crate::action::{Action, Process, Retry};
use crate::case::Case;
use crate::context::Context;
use crate::judge::Judge;
use crate::layout::{Layout, is_side_path};
use crate::suites::tally::Tally;
use crate::violation::Stop;

/// Far above what any small scenario leaves.
const WHOLE_BUDGET: usize = 1_000_000;

/// Enough for every sync of most recoveries.
const RECOVERY_KILLS_MAX: usize = 8;

/// How far one search goes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Depth {
    pub models: ModelSet,
    pub seed: u64,
    /// Past this many states, a model is sampled.
    pub budget: usize,
    /// Past this many states in all, a seeded sample of them is judged.
    pub judged_max: usize,
    /// Whether to cut each small write at every byte, or at one.
    pub every_tear: bool,
    /// Whether to try each lease and temporary file absent, empty and whole, or one seeded way.
    pub every_side_file: bool,
}

impl Depth {
    pub(crate) fn whole(models: ModelSet, seed: u64) -> Depth {
        Depth {
            every_tear: true,
            every_side_file: true,
            ..Depth::sampled(models, seed, WHOLE_BUDGET)
        }
    }

    /// About `budget` states of each model.
    pub(crate) fn sampled(models: ModelSet, seed: u64, budget: usize) -> Depth {
        Depth {
            models,
            seed,
            budget,
            judged_max: usize::MAX,
            every_tear: false,
            every_side_file: false,
        }
    }

    /// No more than `states` in all, for a store whose states are dear to judge.
    pub(crate) fn judging(models: ModelSet, seed: u64, states: usize) -> Depth {
        Depth {
            judged_max: states,
            ..Depth::sampled(models, seed, states)
        }
    }

    /// A sample that is `factor` times as large.
    pub(crate) fn times(self, factor: usize) -> Depth {
        Depth {
            budget: self.budget.saturating_mul(factor),
            judged_max: self.judged_max.saturating_mul(factor),
            ..self
        }
    }

    fn options<L: Layout>(&self) -> Options {
        let side_mode = if self.every_side_file {
            SideMode::EveryVariant
        } else {
            SideMode::OneVariant
        };
        let mut options = Options::default();
        options.models = self.models;
        options.seed = self.seed;
        options.budget = self.budget;
        options.tears = if self.every_tear {
            Tears::All
        } else {
            Tears::Seeded(1)
        };
        options.side_files = Some(SideFiles::new(side_mode, is_side_path::<L>));
        options
    }

    /// Power cuts at these places, and no other failure.
    pub(super) fn cuts<L: Layout>(&self, cuts: Cuts) -> Failures {
        let mut failures = Failures::default();
        failures.cuts = cuts;
        failures.search = self.options::<L>();
        failures.states_max = self.judged_max;
        failures.seed = self.seed;
        failures
    }
}

/// Which faults a trial injects.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Kinds {
    /// Every error of a call but `close`, and short writes.
    #[default]
    Errors,
    Signals,
    Only(FaultKind),
}

impl Kinds {
    /// Adds a seeded sample of `faults_max` of these faults, once and lasting, to `failures`.
    pub(crate) fn added_to(self, mut failures: Failures, faults_max: usize) -> Failures {
        failures.fault_kinds = match self {
            Kinds::Errors => ERRORS.into(),
            Kinds::Signals => vec![FaultKind::Interrupt, FaultKind::Terminate],
            Kinds::Only(kind) => vec![kind],
        };
        failures.lasting_faults = true;
        failures.faults_max = faults_max;
        failures
    }
}

/// The searches of one case.
pub(crate) struct Scripted<'a, L: Layout> {
    pub case: &'a Case<L>,
    pub depth: &'a Depth,
    pub context: &'a Context,
}

impl<'a, L: Layout> Scripted<'a, L> {
    /// Cuts the power anywhere.
    pub(crate) fn crash(&self, tally: &mut Tally) -> Result<(), Stop> {
        let offer = self.offer(self.case.numbers(), Cuts::Anywhere);
        let mut explorer = self.explorer(Unit::CrashStates, move |_| vec![offer.clone()])?;
        explorer.system.judge.shares_stable = !self.depth.every_side_file && !L::IS_BLACK_BOX;
        search(explorer, 1, tally)
    }

    /// Cuts the power, and then again in the process that recovers, repeats the operation and settles.
    pub(crate) fn crash_twice(&self, first_crashes: usize, tally: &mut Tally) -> Result<(), Stop> {
        let case = self.case;
        let mut first = self.offer(case.numbers(), Cuts::Anywhere);
        first.failures.states_max = first.failures.states_max.min(first_crashes);
        // A store that never settles makes a further write in its place.
        let last = case.settle_number().unwrap_or(case.probe_number());
        self.then(first, tally, |node| {
            let numbers = case.after_restart(node.interrupted.into_iter().chain([last]));
            let offers = [self.offer(numbers, Cuts::Anywhere)].into_iter();
            offers.chain(self.killed_recovery()).collect()
        })
    }

    /// Stops a write inside a sector. Then does the same to the process that recovers, or cuts its power.
    pub(crate) fn tear_sectors(&self, tears_max: usize, tally: &mut Tally) -> Result<(), Stop> {
        let case = self.case;
        let torn = |numbers, cuts, tears_max| {
            let mut offer = self.offer(numbers, cuts);
            offer.failures.sector_tears_max = tears_max;
            offer
        };
        let recovery = case.after_restart([case.probe_number()]);
        self.then(torn(case.numbers(), Cuts::Never, tears_max), tally, |_| {
            let again = torn(recovery.clone(), Cuts::Anywhere, self.depth.judged_max);
            [again].into_iter().chain(self.killed_recovery()).collect()
        })
    }

    /// A black box's opening alone, killed after each of its syncs. Those are its steps, and they are few among the
    /// states of a whole run, so a sample of those seldom stops between two of them.
    fn killed_recovery(&self) -> Option<Offer<Action>> {
        let mut offer = self.offer(self.case.after_restart([]), Cuts::Never);
        offer.failures.kills_max = RECOVERY_KILLS_MAX;
        offer.failures.kills_only_at_syncs = true;
        L::IS_BLACK_BOX.then_some(offer)
    }

    /// Kills the process after each of its calls. The next one sees the unsynced work as if it were safe, and
    /// repeats the operation or makes another. Then the power fails.
    pub(crate) fn kill(&self, kills_max: usize, tally: &mut Tally) -> Result<(), Stop> {
        let case = self.case;
        let mut first = self.offer(case.numbers(), Cuts::Never);
        first.failures.kills_max = kills_max;
        self.then(first, tally, |node| {
            let next = node.interrupted.into_iter().chain([case.probe_number()]);
            let offer = |number| self.offer(case.after_restart([number]), Cuts::AtTheEnd);
            next.map(offer).collect()
        })
    }

    /// A writer that never syncs does the whole case. We repeat its last operation, and the power fails.
    pub(crate) fn adopt(&self, tally: &mut Tally) -> Result<(), Stop> {
        let case = self.case;
        let careless = Offer {
            action: Action::write(Process::Foreign, case.numbers()),
            failures: Failures::default(),
        };
        self.then(careless, tally, |_| {
            vec![self.offer(case.after_restart(case.numbers().pop()), Cuts::AtTheEnd)]
        })
    }

    /// Injects each fault at each call. An operation that fails is repeated, and then the power fails.
    pub(crate) fn fail_calls(
        &self,
        kinds: Kinds,
        faults_max: usize,
        retry: Retry,
        tally: &mut Tally,
    ) -> Result<(), Stop> {
        let mut offer = self.faulted(retry, None);
        offer.failures = kinds.added_to(offer.failures, faults_max);
        let explorer = self.explorer(Unit::Faults, move |_| vec![offer.clone()])?;
        search(explorer, 1, tally)
    }

    /// The same with an error at each named step.
    pub(crate) fn fail_steps(&self, tally: &mut Tally) -> Result<(), Stop> {
        let steps = Judge::new(self.case, self.context)?.record_case()?.steps;
        let fail = |step| self.faulted(Retry::SameHandle, Some(step));
        let offers: Vec<_> = (0..steps.len()).map(fail).collect();
        let explorer = self.explorer(Unit::Faults, move |_| offers.clone())?;
        search(explorer, 1, tally)
    }

    /// Reads what the case leaves, with each fault at each call. A read must then fail, or be whole.
    pub(crate) fn fail_reads(&self, faults_max: usize, tally: &mut Tally) -> Result<(), Stop> {
        let write = self.offer(self.case.numbers(), Cuts::Never);
        let read = Offer {
            action: Action::Read { by: Process::New },
            failures: Kinds::Errors.added_to(self.depth.cuts::<L>(Cuts::Never), faults_max),
        };
        let offers = |node: &Node<L>| vec![[&write, &read][node.moves].clone()];
        search(self.explorer(Unit::Faults, offers)?, 2, tally)
    }

    fn offer(&self, numbers: Vec<usize>, cuts: Cuts) -> Offer<Action> {
        Offer {
            action: Action::write(Process::New, numbers),
            failures: self.depth.cuts::<L>(cuts),
        }
    }

    fn faulted(&self, retry: Retry, failed_step: Option<usize>) -> Offer<Action> {
        let mut numbers = self.case.numbers();
        // A black box's operations are random and may change nothing, so a write follows whose loss would show.
        if L::IS_BLACK_BOX {
            numbers.push(self.case.probe_number());
        }
        let action = Action::Write {
            by: Process::New,
            numbers,
            retry,
            failed_step,
        };
        let failures = self.depth.cuts::<L>(Cuts::AtTheEnd);
        Offer { action, failures }
    }

    /// Two moves: `first`, and whatever `second` offers after it.
    fn then(
        &self,
        first: Offer<Action>,
        tally: &mut Tally,
        second: impl Fn(&Node<L>) -> Vec<Offer<Action>>,
    ) -> Result<(), Stop> {
        let offers = |node: &Node<L>| match node.moves {
            0 => vec![first.clone()],
            _ => second(node),
        };
        search(self.explorer(Unit::CrashStates, offers)?, 2, tally)
    }

    fn explorer<'s>(
        &'s self,
        unit: Unit,
        offers: impl Fn(&Node<L>) -> Vec<Offer<Action>> + 's,
    ) -> Result<Explorer<Store<'s, L>>, Stop> {
        let models = self.depth.models;
        let mut explorer = Store::explorer(self.case, self.context, Mode::Script, models, offers)?;
        explorer.system.unit = unit;
        Ok(explorer)
    }
}

fn search<L: Layout>(
    mut explorer: Explorer<Store<'_, L>>,
    moves: usize,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let (start, key) = explorer.system.start();
    let mut limits = Limits::default();
    limits.depth_max = moves;
    let searched = explorer.breadth_first(start, key, limits);
    tally.is_sampled |= explorer.progress.is_sampled;
    tally.add(explorer.system.tally);
    searched.map_err(|stopped| stopped.stop)
}
