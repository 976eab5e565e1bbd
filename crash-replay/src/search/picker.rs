//! Particular crash states, for a caller that knows which it wants.

use super::cut::Stretch;
use super::state::State;
use super::states::StateSpace;
use super::strategy::Strategy;
use super::walk::Walker;
use crate::Model;

/// Makes single states of a [`StateSpace`]. Each is credited only to the model that was asked for.
pub(crate) struct Picker<'a> {
    space: &'a StateSpace,
    walker: Walker<'a>,
}

impl StateSpace {
    pub(crate) fn picker(&self) -> Picker<'_> {
        Picker {
            space: self,
            walker: Walker::new(&self.history),
        }
    }
}

impl Picker<'_> {
    /// What a crash at `point` leaves if the disk has only what the model guarantees. For a kill, that is all.
    pub fn oldest(&mut self, model: Model, point: usize) -> Option<State> {
        let history = &self.space.history;
        let stretch = Stretch::at(history.phase_start(point), point);
        let cut = history.cut(model, stretch, 0);
        self.walker.walk(cut, &mut Strategy::Oldest)?;
        let walked = self.walker.outcome();
        Some(State::new(
            history.clone(),
            walked,
            model.into(),
            &[stretch],
        ))
    }
}
