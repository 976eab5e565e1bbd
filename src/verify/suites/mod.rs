//! The five suites: the columns of the gate's matrix. Each is generic over subjects.

pub(super) mod binary;
pub(crate) mod crash;
pub(super) mod faults;
pub(super) mod fuzz;
pub(super) mod locks;
pub(super) mod model;
pub(super) mod scheduler;
mod states;
pub(super) mod turns;

use rand::SeedableRng;
use rand::seq::IteratorRandom;
use rand_chacha::ChaCha8Rng;

use super::trial::Tally;

/// All of `items`, or a seeded sample of `max` of them in their order, which the tally then admits to.
fn at_most<T>(items: Vec<T>, max: usize, seed: u64, tally: &mut Tally) -> Vec<T> {
    if items.len() <= max {
        return items;
    }
    tally.sampled = true;
    let mut chosen = items
        .into_iter()
        .enumerate()
        .choose_multiple(&mut ChaCha8Rng::seed_from_u64(seed), max);
    chosen.sort_unstable_by_key(|(position, _)| *position);
    chosen.into_iter().map(|(_, item)| item).collect()
}

/// Tells apart the faults or schedules of one case, and those of different cases.
fn digest_within(case_digest: u64, part: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(part, case_digest)
}
