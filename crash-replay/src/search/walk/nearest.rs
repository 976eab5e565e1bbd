//! Asking one model for the state that another walk found.
//!
//! A yes is proved by a walk. A no is not, since only the likeliest cut is tried.

use super::Walker;
use crate::search::choice::{Choice, Walked};
use crate::search::cut::Stretch;
use crate::search::history::Effect;
use crate::search::paths::Digests;
use crate::search::strategy::Strategy;
use crate::{Model, ModelSet};

impl Walker<'_> {
    /// Walks the state of `model` in `stretch` that is most like `choice`.
    pub fn walk_nearest(&mut self, model: Model, stretch: Stretch, choice: &Choice) -> Digests {
        let history = self.history;
        // The longest journal that leaves out what the choice lost puts the fewest limits on the rest.
        let first_lost = |effect: &Effect| {
            let mut lost = history.cells[effect.cell].versions[effect.version + 1..].iter();
            let journalled = lost.find(|version| model.is_sequential() || version.is_metadata());
            journalled.map(|version| version.since - 1)
        };
        let lost_ops = choice.behind.iter().filter_map(first_lost);
        let prefix = lost_ops.fold(choice.point, usize::min);
        let cut = history.cut(model, stretch, prefix);
        let digests = self.walk(cut, &mut Strategy::Like(choice));
        digests.expect("only an enumeration or a target abandons a walk")
    }

    /// Those of `candidates` that allow a state too, given that the models of `known` do. `stretches` are those of
    /// the search.
    pub fn models_allowing(
        &mut self,
        walked: &Walked,
        known: ModelSet,
        candidates: ModelSet,
        stretches: &[Stretch],
    ) -> ModelSet {
        // Later stretches of the phase have more synced, so they allow nothing of this state that its own does not.
        let own = stretches.partition_point(|stretch| stretch.last < walked.choice.point);
        let mut allowing = ModelSet::EMPTY;
        let mut refusing = ModelSet::EMPTY;
        // The loosest first, since its refusal spares the walks for those that it includes.
        for model in candidates.without(known).iter().rev() {
            let is_implied = known.iter().any(|stricter| model.includes(stricter));
            let is_ruled_out = refusing.iter().any(|looser| looser.includes(model))
                || walked.is_tear() && !model.tears();
            let allows =
                is_implied || !is_ruled_out && self.reproduces(model, walked, stretches[own]);
            if allows {
                allowing |= model.into();
            } else {
                refusing |= model.into();
            }
        }
        allowing | (known & candidates)
    }

    fn reproduces(&mut self, model: Model, walked: &Walked, stretch: Stretch) -> bool {
        assert_eq!(stretch.phase, walked.phase, "a state lies in its phase");
        // A kill loses nothing, so it must come at the very point.
        let stretch = match model {
            Model::Kill => Stretch::at(stretch.phase, walked.choice.point),
            _ => stretch,
        };
        self.walk_nearest(model, stretch, &walked.choice).all == walked.digests.all
    }
}
