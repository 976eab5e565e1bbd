//! What a search visited, and what it left out.

use serde::{Deserialize, Serialize};

use crate::{Model, ModelSet};

/// How much of a model was visited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Coverage {
    /// Every state, tears included.
    Exhaustive,
    /// A sample, since there were more states or tears than [`Options`](crate::Options) asked for.
    Sampled,
    /// Fewer than were wanted, because of a limit, a signal or the visitor.
    CutShort,
}

/// What a search visited under one model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelSummary {
    /// The model.
    pub model: Model,
    /// Distinct pairs of state and phase, not counting tears.
    pub states: usize,
    /// Variants with a write cut inside a page.
    pub tears: usize,
    /// How complete `states` and `tears` are.
    pub coverage: Coverage,
    /// Whether `tears` is all that [`Tears::All`](crate::Tears::All) lists.
    pub all_tears: bool,
}

/// What a search visited.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// For each requested model, in the order of [`Model::ALL`].
    pub models: Vec<ModelSummary>,
    /// Visits that were not tears. A state that several models share counts once.
    pub states: usize,
    /// Visits to tears.
    pub tears: usize,
}

impl Summary {
    /// The worst coverage of any model.
    pub fn coverage(&self) -> Coverage {
        let each = self.models.iter().map(|model| model.coverage);
        each.max().unwrap_or(Coverage::Exhaustive)
    }

    /// Uncounts a state of these models that was found, and then not visited after all.
    pub(crate) fn take_back(&mut self, models: ModelSet, is_tear: bool) {
        let tears = usize::from(is_tear);
        self.tears -= tears;
        self.states -= 1 - tears;
        for summary in &mut self.models {
            if models.contains(summary.model) {
                summary.tears -= tears;
                summary.states -= 1 - tears;
                summary.coverage = Coverage::CutShort;
                summary.all_tears &= !is_tear;
            }
        }
    }
}
