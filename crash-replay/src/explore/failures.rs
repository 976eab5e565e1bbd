//! Which failures may strike an action, and how many of each are tried.

use rand::SeedableRng;
use rand::seq::IteratorRandom;
use rand_chacha::ChaCha8Rng;

use crate::{FallibleCall, Fault, FaultKind, Options};

/// What may go wrong in one action. The default is nothing. Past each `_max`, a seeded sample is tried.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Failures {
    /// After how many of its operations the process is killed.
    pub kills_max: usize,
    /// Whether it is killed after an operation on a lease too.
    pub kills_at_leases: bool,
    /// Whether it is killed only after its syncs.
    pub kills_only_at_syncs: bool,
    /// Where the power fails.
    pub cuts: Cuts,
    /// How the states of a power cut are searched for. The explorer sets the crash points.
    pub search: Options,
    /// How many of the states of each search are tried.
    pub states_max: usize,
    /// How many of its writes are torn, if they append to a data file: in the middle, and before the last byte.
    pub torn_writes_max: usize,
    /// How many ways are tried in which a write that replaces bytes stops inside a sector. No model of a file system
    /// allows that, so it is for a store that promises more than they ask.
    pub sector_tears_max: usize,
    /// The faults that may strike a call. Kills and power cuts then strike the handling of the error too.
    pub fault_kinds: Vec<FaultKind>,
    /// Whether each fault is also tried as one that lasts until the operation returns.
    pub lasting_faults: bool,
    /// How many faults are tried.
    pub faults_max: usize,
    /// Decides each sample.
    pub seed: u64,
}

/// Where in a run the power fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cuts {
    /// Nowhere.
    #[default]
    Never,
    /// Right after its last mark, and at its end. A store may sync as it closes, which must not hide that it
    /// acknowledged too soon.
    AtTheEnd,
    /// At every crash point.
    Anywhere,
}

impl Failures {
    pub(super) fn has_faults(&self) -> bool {
        self.faults_max > 0 && !self.fault_kinds.is_empty()
    }

    /// The faults to try among `calls`. Sets `is_sampled` if it leaves any out.
    pub fn faults_among(&self, calls: &[FallibleCall], is_sampled: &mut bool) -> Vec<Fault> {
        // Syncs are few among many writes, and writes among many reads, while the rarer failure is the
        // harder to survive. So a sample is shared evenly among the three.
        let [mut syncs, mut changes, mut reads] = [const { Vec::new() }; 3];
        for (call, fallible) in calls.iter().enumerate() {
            let kinds = fallible.faults.iter();
            for &kind in kinds.filter(|kind| self.fault_kinds.contains(kind)) {
                let group = match kind {
                    FaultKind::FailedSync => &mut syncs,
                    FaultKind::ReadError | FaultKind::TooManyFiles => &mut reads,
                    _ => &mut changes,
                };
                let fault = |lasting| Fault {
                    kind,
                    call,
                    lasting,
                };
                group.push(fault(false));
                if self.lasting_faults && !kind.is_signal() {
                    group.push(fault(true));
                }
            }
        }
        // The smallest group goes first, and leaves to the others what it cannot use.
        let mut groups = [syncs, changes, reads];
        groups.sort_by_key(Vec::len);
        let mut chosen = Vec::new();
        for (groups_left, group) in (1..=groups.len()).rev().zip(groups) {
            let share = (self.faults_max - chosen.len()).div_ceil(groups_left);
            chosen.extend(self.at_most(group, share, is_sampled));
        }
        chosen
    }

    /// All of `items`, or a seeded sample of `max` of them in their order.
    pub(super) fn at_most<T>(&self, items: Vec<T>, max: usize, is_sampled: &mut bool) -> Vec<T> {
        if items.len() <= max {
            return items;
        }
        *is_sampled = true;
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        let numbered = items.into_iter().enumerate();
        let mut chosen = numbered.choose_multiple(&mut random, max);
        chosen.sort_unstable_by_key(|(position, _)| *position);
        chosen.into_iter().map(|(_, item)| item).collect()
    }
}
