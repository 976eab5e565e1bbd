//! What some trials covered.

use rand::SeedableRng;
use rand::seq::IteratorRandom;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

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
}

impl Tally {
    pub(crate) fn add(&mut self, other: Tally) {
        self.cases.extend(other.cases);
        self.tears.extend(other.tears);
        self.sequences.extend(other.sequences);
        self.droppable.extend(other.droppable);
        self.is_sampled |= other.is_sampled;
    }

    /// All of `items`, or a seeded sample of `max` of them in their order.
    pub(super) fn at_most<T>(&mut self, items: Vec<T>, max: usize, seed: u64) -> Vec<T> {
        if items.len() <= max {
            return items;
        }
        self.is_sampled = true;
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut chosen = items
            .into_iter()
            .enumerate()
            .choose_multiple(&mut random, max);
        chosen.sort_unstable_by_key(|(position, _)| *position);
        chosen.into_iter().map(|(_, item)| item).collect()
    }
}

/// Tells apart the faults or schedules of one case, and those of different cases.
pub(crate) fn digest_within(case_digest: u64, part: impl AsRef<[u8]>) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(part.as_ref(), case_digest)
}
