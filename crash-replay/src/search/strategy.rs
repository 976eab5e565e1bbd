//! Ways to answer the questions that a walk asks: which version of this cell?

use foldhash::HashSet;
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::history::{CellId, History};
use super::state::Choice;
use crate::Digest;

pub(super) enum Strategy<'a> {
    /// Each combination in turn, over repeated walks.
    Every(&'a mut Odometer),
    /// Keeps a cell's newest version with this probability, or else takes any.
    Random {
        rng: &'a mut ChaCha8Rng,
        keep: f64,
    },
    Oldest,
    Newest,
    /// Treats one operation, or its effect on one cell, the opposite way to all others.
    Single {
        op: usize,
        cell: Option<CellId>,
        kept: bool,
    },
    /// As near to an earlier choice as the bounds allow.
    Like(&'a Choice),
}

impl Strategy<'_> {
    pub fn pick(
        &mut self,
        history: &History,
        cell: CellId,
        (oldest, newest): (usize, usize),
    ) -> usize {
        if oldest >= newest {
            return newest;
        }
        let wanted = match self {
            Self::Every(odometer) => newest - odometer.turn(newest - oldest + 1),
            Self::Random { rng, keep } => {
                if rng.random_bool(*keep) {
                    newest
                } else {
                    rng.random_range(oldest..=newest)
                }
            }
            Self::Oldest => oldest,
            Self::Newest => newest,
            Self::Single {
                op,
                cell: only,
                kept,
            } => {
                let (before, after) =
                    (history.cells[cell].at(*op), history.cells[cell].at(*op + 1));
                match (
                    before < after && only.is_none_or(|only| only == cell),
                    *kept,
                ) {
                    (true, true) => after,
                    (true, false) => before,
                    (false, true) => oldest,
                    (false, false) => newest,
                }
            }
            Self::Like(choice) => choice.version(history, cell),
        };
        wanted.clamp(oldest, newest)
    }

    /// Whether a cell is among the [`Choice::exposed`].
    pub fn exposes(&mut self, cell: CellId) -> bool {
        match self {
            Self::Every(odometer) => odometer.turn(2) == 1,
            Self::Random { rng, .. } => rng.random(),
            Self::Like(choice) => choice.exposed.contains(&cell),
            Self::Oldest | Self::Newest | Self::Single { .. } => false,
        }
    }

    /// What to use in its place for a side file, which is either all old or all new.
    pub fn coarse(&mut self) -> Option<Strategy<'static>> {
        let newest = match self {
            Self::Every(odometer) => odometer.turn(2) == 0,
            Self::Random { rng, .. } => rng.random(),
            Self::Single { kept, .. } => !*kept,
            Self::Oldest | Self::Newest | Self::Like(_) => return None,
        };
        Some(if newest {
            Strategy::Newest
        } else {
            Strategy::Oldest
        })
    }
}

/// Counts through the answers of successive walks, the last question fastest.
#[derive(Default)]
pub(super) struct Odometer {
    /// The answer to each question so far, and how many there are.
    wheels: Vec<(usize, usize)>,
    asked: usize,
    /// Until more questions than this are asked, the walk is in a place that was already checked.
    checked: usize,
    /// Two walks that reach the same place with the same files so far have the same ways to go on.
    places: HashSet<(u64, Digest)>,
}

impl Odometer {
    fn turn(&mut self, answers: usize) -> usize {
        if self.asked == self.wheels.len() {
            self.wheels.push((0, answers));
        }
        self.asked += 1;
        self.wheels[self.asked - 1].0
    }

    /// Whether the walk should go on from here.
    pub fn is_new_place(&mut self, place: impl FnOnce() -> (u64, Digest)) -> bool {
        if self.asked <= self.checked {
            return true;
        }
        self.checked = self.asked;
        self.places.insert(place())
    }

    /// Sets up the next walk. After the last it returns false, and is ready for another window.
    pub fn advance(&mut self) -> bool {
        self.asked = 0;
        while self
            .wheels
            .pop_if(|(answer, answers)| *answer + 1 == *answers)
            .is_some()
        {}
        self.checked = self.wheels.len().saturating_sub(1);
        match self.wheels.last_mut() {
            Some((answer, _)) => *answer += 1,
            None => self.places.clear(),
        }
        !self.wheels.is_empty()
    }
}
