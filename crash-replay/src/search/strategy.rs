//! Ways to answer the questions that a walk asks: which version of this cell, and does this write tear?

use foldhash::HashSet;
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::choice::Choice;
use super::history::{CellId, History};
use super::rules::Bounds;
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
    Single(Single),
    /// As near to an earlier choice as the bounds allow.
    Like(&'a Choice),
}

/// One operation, or its effect on one cell, treated the opposite way to all others.
#[derive(Clone, Copy)]
pub(super) struct Single {
    pub op: usize,
    pub cell: Option<CellId>,
    /// Whether it is kept alone, or lost alone.
    pub kept: bool,
}

impl Single {
    pub fn concerns(self, cell: CellId) -> bool {
        self.cell.is_none_or(|only| only == cell)
    }
}

impl Strategy<'_> {
    /// A version of `cell` within its bounds.
    pub fn pick(&mut self, history: &History, cell: CellId, bounds: Bounds) -> usize {
        let Bounds { oldest, newest } = bounds;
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
            Self::Single(single) => {
                let before = history.cells[cell].at(single.op);
                let after = history.cells[cell].at(single.op + 1);
                let is_singled_out = before < after && single.concerns(cell);
                match (is_singled_out, single.kept) {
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
            Self::Oldest | Self::Newest | Self::Single(_) => false,
        }
    }

    /// What to use in its place for a side file, which is either all old or all new.
    pub fn for_side_file(&mut self) -> Option<Strategy<'static>> {
        let is_new = match self {
            Self::Every(odometer) => odometer.turn(2) == 0,
            Self::Random { rng, .. } => rng.random(),
            Self::Single(single) => !single.kept,
            Self::Oldest | Self::Newest | Self::Like(_) => return None,
        };
        Some(if is_new {
            Strategy::Newest
        } else {
            Strategy::Oldest
        })
    }
}

/// Counts through the answers of successive walks, the last question fastest.
#[derive(Default)]
pub(super) struct Odometer {
    wheels: Vec<Wheel>,
    /// How many questions this walk has asked.
    asked: usize,
    /// Until more questions than this are asked, the walk is in a place that was already checked.
    checked: usize,
    /// Two walks that reach the same place with the same files so far have the same ways to go on.
    places: HashSet<(u64, Digest)>,
}

/// One question.
struct Wheel {
    answer: usize,
    answers: usize,
}

impl Odometer {
    /// This walk's answer to its next question, which has so many.
    pub fn turn(&mut self, answers: usize) -> usize {
        if self.asked == self.wheels.len() {
            self.wheels.push(Wheel { answer: 0, answers });
        }
        let wheel = &self.wheels[self.asked];
        assert_eq!(
            wheel.answers, answers,
            "the same answers lead to the same question"
        );
        self.asked += 1;
        wheel.answer
    }

    /// Whether the walk should go on from here.
    pub fn is_new_place(&mut self, place: impl FnOnce() -> (u64, Digest)) -> bool {
        if self.asked <= self.checked {
            return true;
        }
        self.checked = self.asked;
        self.places.insert(place())
    }

    /// Sets up the next walk. After the last it returns false, and is ready for another cut.
    pub fn advance(&mut self) -> bool {
        self.asked = 0;
        let is_spent = |wheel: &mut Wheel| wheel.answer + 1 == wheel.answers;
        while self.wheels.pop_if(is_spent).is_some() {}
        self.checked = self.wheels.len().saturating_sub(1);
        match self.wheels.last_mut() {
            Some(wheel) => wheel.answer += 1,
            None => self.places.clear(),
        }
        !self.wheels.is_empty()
    }
}
