//! What some trials covered.

use std::time::Duration;

use crash_replay::State;
use serde::{Deserialize, Serialize};

use crate::report::Capacity;
use crate::signature::Scope;
use crate::violation::Stop;

/// Cases are kept as digests, so that sums over jobs and shards count each once.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub cases: Vec<u64>,
    /// Crash states that differ from a case only by a write cut inside a page.
    pub tears: Vec<u64>,
    pub sequences: Vec<u64>,
    /// Whether anything within the bounds was left out.
    pub is_sampled: bool,
    /// The planted bugs that would each drop a sync or lock that a survey saw.
    pub droppable: Vec<String>,
    /// For each violation that the search went on past, its position among the known findings.
    pub passed_over: Vec<usize>,
    /// How far a closure got.
    pub reach: Option<Reach>,
}

/// The extent of one breadth-first search.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reach {
    /// The key of each state that it kept, sorted. Leases and what a handle remembers are no part of a key.
    pub states: Vec<u64>,
    pub transitions: u64,
    pub depth: usize,
    pub is_closed: bool,
    pub capacity: Option<Capacity>,
    /// How long the store's own operations took, which no search can do without.
    pub time_in_operations: Duration,
}

impl Tally {
    pub(crate) fn add(&mut self, other: Tally) {
        self.cases.extend(other.cases);
        self.tears.extend(other.tears);
        self.sequences.extend(other.sequences);
        self.droppable.extend(other.droppable);
        self.passed_over.extend(other.passed_over);
        self.is_sampled |= other.is_sampled;
        self.reach = other.reach.or(self.reach.take());
    }

    /// Whether `stop` is a known finding. If so, it is counted.
    pub(crate) fn passes_over(&mut self, stop: &Stop, scope: &Scope) -> bool {
        let known = scope.recognise(stop);
        self.passed_over.extend(known);
        self.is_sampled |= known.is_some();
        known.is_some()
    }

    /// For a case that may come millions of times.
    pub(crate) fn add_case(&mut self, digest: u64) {
        let cases = &mut self.cases;
        if cases.len() == cases.capacity() {
            cases.sort_unstable();
            cases.dedup();
            cases.reserve(cases.len());
        }
        cases.push(digest);
    }

    pub(crate) fn add_crash_state(&mut self, state: &State) {
        let digest = state.data_digest().0 as u64;
        if state.is_tear() {
            self.tears.push(digest);
        } else {
            self.cases.push(digest);
        }
    }
}

/// Tells apart the faults or schedules of one case, and those of different cases.
pub(crate) fn digest_within(case_digest: u64, part: impl AsRef<[u8]>) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(part.as_ref(), case_digest)
}
