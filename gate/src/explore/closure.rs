//! Closure: every move from every state of a small store, until no move leads to a new one.

use crash_replay::explore::{Cuts, Failures, Limits, Offer, Role, Version};
use crash_replay::{FaultKind, Model, ModelSet};
use serde::{Deserialize, Serialize};

use super::node::Node;
use super::path;
use super::system::{ERRORS, Mode, Store, Unit, power_cuts};
use crate::action::{Action, Process};
use crate::case::Case;
use crate::context::Context;
use crate::keys::{self, Sameness};
use crate::layout::{Backend, Layout};
use crate::report::text::counted;
use crate::report::{Capacity, Suite};
use crate::suites::tally::{Reach, Tally};
use crate::violation::Stop;

/// What may happen in a closure, beside the case's operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Moves {
    /// A kill after any call. This suits a store whose power cuts leave too many states to try them all.
    Kills,
    /// Kills, power cuts anywhere, and torn appends.
    Crashes,
    /// Those, and every fault at every call of a write or a read, with kills and power cuts in its handling too.
    Faults,
    /// A handle stays open across a fault of its own, or across an operation of another process, which may fail,
    /// be killed or never sync. Its next operation is followed by a power cut.
    Handles,
    /// Another program, which never syncs, makes operations too. Each of ours is followed by a power cut.
    Foreign,
}

/// What a closure may hold and do.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Bounds {
    pub moves: Moves,
    /// The most records, and the most unsynced changes to data. A state with more of those is judged, and no
    /// move is made from it.
    pub holds: Option<(usize, usize)>,
    /// No path is longer.
    pub depth_max: Option<usize>,
}

impl Bounds {
    pub(crate) fn to_depth(moves: Moves, depth: usize) -> Bounds {
        Bounds {
            moves,
            holds: None,
            depth_max: Some(depth),
        }
    }

    fn holds(self) -> (usize, usize) {
        self.holds.unwrap_or((usize::MAX, usize::MAX))
    }

    fn capacity(self, operations: usize) -> Option<Capacity> {
        let (records, unsynced) = self.holds?;
        matches!(self.moves, Moves::Crashes | Moves::Faults).then_some(Capacity {
            operations,
            records,
            unsynced,
            has_faults: self.moves == Moves::Faults,
        })
    }

    /// For a case with so many operations.
    pub(crate) fn in_words(self, operations: usize) -> String {
        let operations = counted(operations, "operation");
        let mut words = format!("{operations} in any order, with {}", self.moves.in_words());
        if let Some((records, unsynced)) = self.holds {
            let [records, unsynced] = [(records, "record"), (unsynced, "unsynced change")]
                .map(|(count, unit)| counted(count, unit));
            words += &format!("; at most {records} and {unsynced}");
        }
        if let Some(depth) = self.depth_max {
            words += &format!("; at most {}", counted(depth, "move"));
        }
        words
    }
}

impl Moves {
    pub(crate) fn suite(self) -> Suite {
        match self {
            Moves::Kills | Moves::Crashes | Moves::Foreign => Suite::Crash,
            Moves::Faults | Moves::Handles => Suite::Faults,
        }
    }

    fn in_words(self) -> &'static str {
        match self {
            Moves::Kills => "kills",
            Moves::Crashes => "kills and power cuts",
            Moves::Faults => "kills, power cuts and faults",
            Moves::Handles => {
                "a handle that stays open across one fault or one move of another process"
            }
            Moves::Foreign => {
                "a writer that never syncs, and a power cut after each operation of ours"
            }
        }
    }
}

/// One closure of one case, whose operations may be made in any order and any number of times.
pub(crate) struct Search<'a, L: Layout> {
    pub case: &'a Case<L>,
    pub bounds: Bounds,
    pub models: ModelSet,
    pub context: &'a Context,
}

impl<L: Layout> Search<'_, L> {
    /// With `merges` off it tries every path by itself, which is the test of the layout's keys.
    pub(crate) fn run(&self, merges: bool, tally: &mut Tally) -> Result<(), Stop> {
        let Search {
            case,
            bounds,
            models,
            context,
        } = *self;
        let mode = Mode::Closure {
            unsynced_max: bounds.holds().1,
        };
        let mut explorer = Store::explorer(case, context, mode, models, |node| self.offers(node))?;
        let store = &mut explorer.system;
        store.judge.shares_stable = true;
        if L::BACKEND == Backend::Simulated && !L::IS_BLACK_BOX {
            store.shares_runs = merges;
            let sees_leases = bounds.moves == Moves::Faults;
            store.judge.sameness = Sameness::Renamed { sees_leases };
        }
        let counts_faults = bounds.moves.suite() == Suite::Faults;
        if counts_faults {
            store.unit = Unit::Faults;
        }

        let mut limits = Limits::default();
        limits.depth_max = bounds.depth_max.unwrap_or(usize::MAX);
        limits.merges = merges;
        let (start, key) = store.start();
        let searched = explorer.breadth_first(start, key, limits);

        let (store, progress) = (explorer.system, explorer.progress);
        // A key says what POSIX leaves at risk. A journal may tell apart two disks that have the same one.
        let has_sound_keys = models.contains(Model::Posix) || models == Model::Kill.into();
        let mut states = store.kept;
        states.sort_unstable();
        states.dedup();
        tally.is_sampled |= progress.is_sampled || !has_sound_keys;
        tally.add(store.tally);
        if !counts_faults {
            tally.cases.extend(&states);
        }
        tally.reach = Some(Reach {
            states,
            transitions: progress.transitions,
            depth: progress.depth,
            is_closed: progress.is_closed && has_sound_keys,
            capacity: bounds
                .capacity(case.ops.len())
                .filter(|_| models.contains(Model::Posix)),
            time_in_operations: store.time_in_operations,
        });
        searched.map_err(|found| path::conclude(case, found, true, models, context))
    }

    fn offers(&self, node: &Node<L>) -> Vec<Offer<Action>> {
        let files = Version::list(node.disk.files(), keys::role::<L>);
        let has_room =
            |number: &usize| L::has_room(&self.case.ops[*number], &files, self.bounds.holds().0);
        let numbers: Vec<usize> = (0..self.case.ops.len()).filter(has_room).collect();
        let writes = |by: Process, failures: Failures| {
            let offer = move |&number| Offer {
                action: Action::write(by, vec![number]),
                failures: failures.clone(),
            };
            numbers.iter().map(offer)
        };
        let read = |by: Process, failures: Failures| Offer {
            action: Action::Read { by },
            failures,
        };
        let cuts = |cuts| power_cuts::<L>(self.models, cuts);
        let with_kills = |mut failures: Failures| {
            failures.kills_max = usize::MAX;
            failures
        };
        let with_faults = |mut failures: Failures, kinds: &[FaultKind]| {
            failures.fault_kinds = kinds.into();
            failures.faults_max = usize::MAX;
            failures
        };
        let mut crashes = with_kills(cuts(Cuts::Anywhere));
        crashes.torn_writes_max = usize::MAX;
        let is_durable = node.disk.unsynced_changes() == 0;

        match self.bounds.moves {
            Moves::Kills => writes(Process::New, with_kills(Failures::default())).collect(),
            Moves::Crashes => writes(Process::New, crashes).collect(),
            Moves::Faults => {
                let mut everything = with_faults(crashes, &ERRORS);
                (everything.kills_at_leases, everything.lasting_faults) = (true, true);
                let mut failed_reads = with_faults(Failures::default(), &ERRORS);
                failed_reads.lasting_faults = true;
                let reading = read(Process::New, failed_reads);
                writes(Process::New, everything).chain([reading]).collect()
            }
            Moves::Foreign => {
                let foreign = writes(Process::Foreign, Failures::default()).filter(|_| is_durable);
                writes(Process::New, cuts(Cuts::AtTheEnd))
                    .chain(foreign)
                    .collect()
            }
            Moves::Handles => {
                let handle = |stays_open| Process::Handle {
                    number: 0,
                    stays_open,
                };
                let failed_changes = [FaultKind::NoSpace, FaultKind::FailedSync];
                let failing = with_faults(Failures::default(), &failed_changes);
                let Some(last_use) = &node.handles[0] else {
                    // What a crash leaves is another closure's business, so a handle opens on a tidy store.
                    let is_in_the_way = |file: &Version| {
                        let is_temporary =
                            L::TEMPORARY_SUFFIX.is_some_and(|it| file.path.ends_with(it));
                        file.role == Role::Lease || is_temporary
                    };
                    if !is_durable || files.iter().any(is_in_the_way) {
                        return writes(Process::New, Failures::default()).collect();
                    }
                    let reading = read(handle(true), Failures::default());
                    return writes(handle(true), failing).chain([reading]).collect();
                };
                let mut offers: Vec<_> = writes(handle(false), cuts(Cuts::AtTheEnd)).collect();
                offers.push(read(handle(false), Failures::default()));
                if last_use.moves == node.moves && last_use.fault.is_none() {
                    offers.extend(writes(Process::New, with_kills(failing)));
                    offers.extend(
                        writes(Process::Foreign, Failures::default()).filter(|_| is_durable),
                    );
                }
                offers
            }
        }
    }
}
