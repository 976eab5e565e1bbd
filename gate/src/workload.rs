//! What the gate tries on a layout: named scenarios, random cases, races and planted bugs.
//!
//! Every bound is a count and never a time, so a seed fixes the result on any machine.

use std::path::Path;
use std::sync::Arc;

use arbitrary::Unstructured;

use crate::bugs::PlantedBug;
use crate::case::{Actor, Case};
use crate::error::Result;
use crate::explore::closure::{Bounds, Moves};
use crate::generate::{DamageKind, Family, Generator};
use crate::layout::Layout;
use crate::mount::Files;
use crate::report::Profile;
use crate::suites::binary::CommandLine;

/// The cases that a [`Layout`] is tried on.
pub trait Workload: Layout {
    /// Its name in reports and on the command line.
    const NAME: &'static str;
    /// The kinds of random case. The first serves every suite; the others add model and crash checks.
    const FAMILIES: &'static [Family];
    /// Named steps and [`Env::note`](crate::Env::note)s that a run must reach, or it is incomplete.
    const MUST_REACH: &'static [&'static str] = &[];
    /// Named syncs whose loss no scenario can show, each with the reason.
    const REDUNDANT_SYNCS: &'static [(&'static str, &'static str)] = &[];
    /// What the report must say that the gate leaves out.
    const NOT_CHECKED: &'static [&'static str] = &[];

    /// One small case for each step of each protocol. These are searched whole, unless
    /// [`Effort::sample`] is set.
    fn scenarios() -> Vec<Scenario<Self>>;
    /// The stores that are searched until no move leads to a new state. Each profile has the same names.
    fn closures(_profile: Profile) -> Vec<Closure<Self>> {
        Vec::new()
    }
    /// Cases whose operations are made by the program's [commands](Layout::commands), in any order.
    fn typed_cases() -> Vec<Case<Self>> {
        Vec::new()
    }
    /// Cases past every size at which the store changes its ways. Each meets a small sample of crashes and faults.
    fn large_cases(_profile: Profile) -> Vec<Case<Self>> {
        Vec::new()
    }
    /// Cases in which an injected error reaches the store as another than the gate's own, such as `EBUSY`. Each of
    /// their operations meets every fault, with kills and power cuts in its handling.
    fn cases_with_other_errors(_profile: Profile) -> Vec<Case<Self>> {
        Vec::new()
    }
    /// Other settings, in each of which every scenario meets its crashes and faults again. Each comes with the words
    /// that end the name of its check, such as "on several threads".
    fn variants(&self) -> Vec<(&'static str, Self)> {
        Vec::new()
    }
    /// The cases of the locks suite.
    fn races() -> Vec<Race<Self>> {
        Vec::new()
    }
    /// Bugs that the scenarios must catch. The gate adds one for each named sync that they make.
    fn planted_bugs() -> Vec<PlantedBug> {
        Vec::new()
    }
    /// Settings and starting files for a random case of the named family.
    fn arbitrary_start(family: &str, u: &mut Unstructured<'_>) -> arbitrary::Result<(Self, Files)>;
    /// A random operation to follow the `earlier` ones.
    fn arbitrary_op(
        &self,
        earlier: &[&Self::Op],
        u: &mut Unstructured<'_>,
    ) -> arbitrary::Result<Self::Op>;
    /// How much to do in a profile.
    fn effort(profile: Profile) -> Effort {
        Effort::of(profile)
    }
}

/// For the fuzz suite: raw bytes, put before every reader of a layout.
pub trait RawInputs: Workload {
    /// A case in which `bytes` are in the files, or in an operation, or both.
    fn raw_case(bytes: &[u8]) -> Case<Self>;
    /// Inputs that are worth mutating.
    fn seeds() -> Vec<Vec<u8>>;
}

/// Maintenance, rehearsed on a copy of a user's own store.
pub trait Rehearsal: Workload {
    /// The case for the store at `path`, which is only read. `key` is the selection's, or empty.
    fn rehearsal(path: &Path, key: &[String]) -> Result<Case<Self>>;
    /// A part of a rehearsal that is too large to crash whole, for the crash and faults suites.
    fn excerpt(_rehearsal: &Case<Self>) -> Result<Option<Case<Self>>> {
        Ok(None)
    }
}

pub(crate) fn generator_of<L: Workload>(family: &'static Family) -> Generator<L> {
    Generator {
        setup: family.setup.clone(),
        ops: family.ops.clone(),
        damage: DamageKind::Textual,
        is_created_first: false,
        start: Arc::new(|u| L::arbitrary_start(family.name, u)),
        op: Arc::new(L::arbitrary_op),
    }
}

/// A small case with a name, which every suite but the locks suite tries.
pub struct Scenario<L: Layout> {
    pub(crate) name: &'static str,
    pub(crate) case: Case<L>,
    pub(crate) adopts_unsynced_work: bool,
    pub(crate) command: Option<CommandLine>,
}

impl<L: Layout> Scenario<L> {
    /// `name` becomes the name of its checks.
    pub fn new(name: &'static str, case: Case<L>) -> Self {
        Scenario {
            name,
            case,
            adopts_unsynced_work: false,
            command: None,
        }
    }

    /// Also crash-tests a [`CommandLine`] of the real program, on the files that the setup leaves. That needs
    /// the feature `check`.
    pub fn also_typed(mut self, arguments: &str, stdin: &str, read: &str) -> Self {
        self.command = Some(CommandLine {
            arguments: arguments.into(),
            stdin: stdin.into(),
            read: read.into(),
        });
        self
    }

    /// Also runs the case twice, first by a writer that never syncs. The second run finds nothing to
    /// change, and must make it durable all the same.
    pub fn adopting_unsynced_work(mut self) -> Self {
        self.adopts_unsynced_work = true;
        self
    }
}

/// A small store, and all that may happen to it. The case's operations are made in any order and any number of
/// times, from where its setup ends.
pub struct Closure<L: Layout> {
    pub(crate) name: &'static str,
    pub(crate) case: Case<L>,
    pub(crate) bounds: Bounds,
}

impl<L: Layout> Closure<L> {
    /// `name` becomes the name of its check. The layout's [`has_room`](Layout::has_room) keeps the store within
    /// `records_max` records. No move is made from a state with more than `unsynced_max` unsynced changes.
    pub fn new(
        name: &'static str,
        case: Case<L>,
        moves: Moves,
        records_max: usize,
        unsynced_max: usize,
    ) -> Self {
        let bounds = Bounds {
            moves,
            holds: Some((records_max, unsynced_max)),
            depth_max: None,
        };
        Closure { name, case, bounds }
    }

    /// For a store whose bytes never repeat, so that no search of it ends: every path of up to `depth` moves.
    pub fn to_depth(name: &'static str, case: Case<L>, moves: Moves, depth: usize) -> Self {
        let bounds = Bounds::to_depth(moves, depth);
        Closure { name, case, bounds }
    }
}

/// Processes that run at once, after the case's setup. Each write should hold one record.
pub struct Race<L: Layout> {
    /// The name of its check.
    pub name: &'static str,
    /// Holds the operations that the actors name by position.
    pub case: Case<L>,
    /// At most four, which is loom's limit.
    pub actors: Vec<Actor>,
}

/// One layout's share of a run. Start from [`Effort::of`].
#[derive(Clone, Copy)]
pub struct Effort {
    /// Random sequences that are compared with the model.
    pub model_sequences: usize,
    /// The same on the real disk.
    pub real_sequences: usize,
    /// Mutations of the [`RawInputs::seeds`].
    pub raw_inputs: usize,
    /// Walks of each family: long random paths of operations and failures.
    pub walks: usize,
    /// The moves of each walk.
    pub walk_moves: usize,
    /// Random sequences with a fault at each of their calls.
    pub fault_sequences: usize,
    /// Past this many faults in one case, a seeded sample of them is tried.
    pub faults_per_case: usize,
    /// How many faults, and how many crash states, a scenario meets in each [variant](Workload::variants).
    pub failures_per_variant: usize,
    /// How many errors are injected into a real process, for each scenario of a simulated store.
    pub real_faults_per_case: usize,
    /// How many signals are sent to a real process, for each scenario.
    pub signals_per_case: usize,
    /// Past this many calls in one case, the process is killed after a seeded sample of them.
    pub kills_per_case: usize,
    /// For a store whose scenarios have too many crash states to search whole.
    pub sample: Option<Sample>,
    /// How many states of a random sequence are searched before the rest is sampled.
    pub random_states: usize,
    /// From how many of a scenario's crash states the recovery is crashed again.
    pub second_crashes: usize,
    /// How often loom may take the processor from a process that could go on, in a race of two
    /// processes and in one of more.
    pub preemptions: [usize; 2],
}

/// How many crash states are judged.
#[derive(Clone, Copy)]
pub struct Sample {
    /// Of a named scenario.
    pub per_scenario: usize,
    /// After each fault, kill or first crash.
    pub per_mishap: usize,
}

impl Effort {
    /// What suits a small store on the simulated disk.
    pub fn of(profile: Profile) -> Effort {
        Effort {
            model_sequences: profile.pick([300, 4000, 12_000]),
            real_sequences: profile.pick([8, 40, 100]),
            raw_inputs: profile.pick([1000, 15_000, 50_000]),
            walks: profile.pick([8, 80, 1000]),
            walk_moves: profile.pick([12, 20, 30]),
            fault_sequences: profile.pick([2, 20, 60]),
            faults_per_case: usize::MAX,
            failures_per_variant: profile.pick([6, 150, 2000]),
            real_faults_per_case: profile.pick([9, 60, 400]),
            signals_per_case: profile.pick([2, 8, 40]),
            kills_per_case: usize::MAX,
            sample: None,
            random_states: profile.pick([300, 1000, 2000]),
            second_crashes: profile.pick([10, 60, 200]),
            // Each further preemption costs about five times as much, and races are to leave time for crashes.
            preemptions: profile.pick([[2, 2], [3, 2], [5, 3]]),
        }
    }
}
