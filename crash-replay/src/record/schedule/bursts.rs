//! Seeded turns for threads that have too many orders to search.
//!
//! A coin at every turn keeps all threads about level, and most races need one to fall far behind: a flush that
//! stands still through many writes. So a thread keeps the turn for a burst, and the seed says how long bursts are.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// The mean lengths of a burst, in calls. Seeds that follow each other take them in turn.
const BURST_CALLS: [u32; 4] = [256, 4, 64, 16];

pub struct Bursts {
    random: ChaCha8Rng,
    mean_calls: u32,
}

impl Bursts {
    pub fn new(seed: u64) -> Self {
        Self {
            random: ChaCha8Rng::seed_from_u64(seed),
            mean_calls: BURST_CALLS[(seed % BURST_CALLS.len() as u64) as usize],
        }
    }

    /// The one of the `ready` actors that follows `mover`.
    pub fn next(&mut self, mover: Option<usize>, ready: &[usize]) -> Option<usize> {
        let (own, others): (Vec<usize>, Vec<usize>) =
            ready.iter().partition(|it| Some(**it) == mover);
        // No number is drawn where there is no choice, so that a call more or less there changes nothing later.
        let is_over =
            !others.is_empty() && (own.is_empty() || self.random.random_ratio(1, self.mean_calls));
        match is_over {
            true => others.choose(&mut self.random).copied(),
            false => own.first().copied(),
        }
    }
}
