//! One long path, chosen by a seed or by a fuzzer's bytes.
//!
//! A system offers a walk small samples of failures. Each step judges all the moves of one offer, and goes on by
//! one of them.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::expand::{Explorer, Found};
use super::{Stopped, System};

/// The source of a walk's choices.
pub trait Dice {
    /// A number below `sides`, or `None` to end the walk.
    fn roll(&mut self, sides: usize) -> Option<usize>;
}

/// Choices that a seed decides. They never run out.
pub struct Seeded(ChaCha8Rng);

impl Seeded {
    /// The same seed gives the same choices.
    pub fn new(seed: u64) -> Seeded {
        Seeded(ChaCha8Rng::seed_from_u64(seed))
    }
}

impl Dice for Seeded {
    fn roll(&mut self, sides: usize) -> Option<usize> {
        (sides > 0).then(|| self.0.random_range(0..sides as u64) as usize)
    }
}

/// A byte for each choice, so that a fuzzer which changes one byte changes one move.
pub struct Spelled<'a>(pub &'a [u8]);

impl Dice for Spelled<'_> {
    fn roll(&mut self, sides: usize) -> Option<usize> {
        let (&byte, rest) = self.0.split_first()?;
        self.0 = rest;
        usize::from(byte).checked_rem(sides)
    }
}

impl<S: System> Explorer<S> {
    /// Makes up to `moves_max` moves from `start`.
    pub fn walk(
        &mut self,
        start: S::Node,
        dice: &mut dyn Dice,
        moves_max: usize,
    ) -> Result<(), Stopped<S::Stop, S::Action>> {
        self.progress.is_sampled = true;
        let mut node = start;
        let mut path = Vec::new();
        while path.len() < moves_max {
            let entered = self.system.enter(&mut node);
            entered.map_err(|stop| Found::<S>::here(stop).after(path.clone()))?;
            let mut offers = self.system.offers(&node);
            let Some((choice, seed)) = dice.roll(offers.len()).zip(dice.roll(256)) else {
                break;
            };
            let mut offer = offers.swap_remove(choice);
            offer.failures.seed ^= (path.len() * 256 + seed) as u64;
            let successors = self.expand(&node, &offer, None);
            let mut successors = successors.map_err(|found| found.after(path.clone()))?;
            // A walk that fails at every step gets nowhere. So it takes the first successor, in which nothing
            // went wrong, as often as all the others together.
            let Some(choice) = dice.roll(2 * successors.len()) else {
                break;
            };
            let next = successors.swap_remove(choice.saturating_sub(successors.len()));
            path.push(next.step);
            node = next.node;
            let kept = self.system.keep(&node);
            kept.map_err(|stop| Found::<S>::here(stop).after(path.clone()))?;
        }
        Ok(())
    }
}
