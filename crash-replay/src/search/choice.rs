//! A crash state in few words: the versions at which it departs from what the program saw.

use super::history::{CellId, Effect, History};
use super::paths::Digests;
use super::tears::Tear;
use crate::{Digest, Model};

/// A version for every cell, told as the difference from what a running program saw at the crash point.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Choice {
    pub point: usize,
    /// The cells that are at an older version, sorted.
    pub behind: Vec<Effect>,
    /// Where lost writes do not read as zeros: the size of a file that shows garbage, or a page that shows cut bytes.
    pub exposed: Vec<CellId>,
    pub tear: Option<Tear>,
}

impl Choice {
    pub fn version(&self, history: &History, cell: CellId) -> usize {
        match self
            .behind
            .binary_search_by_key(&cell, |effect| effect.cell)
        {
            Ok(position) => self.behind[position].version,
            Err(_) => history.cells[cell].at(self.point),
        }
    }

    pub fn effect(&self, history: &History, cell: CellId) -> Effect {
        let version = self.version(history, cell);
        Effect { cell, version }
    }

    pub fn tear_at(&self, effect: Effect) -> Option<Tear> {
        self.tear.filter(|tear| tear.effect == effect)
    }
}

/// The result of one walk.
#[derive(Clone)]
pub(super) struct Walked {
    pub choice: Choice,
    pub digests: Digests,
    /// The model whose bounds it kept to.
    pub model: Model,
    /// The first crash point of its phase.
    pub phase: usize,
}

/// What tells the states of one search apart: the first crash point of the phase, and the files.
pub(super) type Key = (usize, Digest);

impl Walked {
    pub fn key(&self, data_only: bool) -> Key {
        (self.phase, self.digests.of(data_only))
    }

    pub fn is_tear(&self) -> bool {
        self.choice.tear.is_some()
    }
}
