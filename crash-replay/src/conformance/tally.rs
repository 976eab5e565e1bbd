//! Compares what cuts left with what a model allows.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use super::cut::Cut;
use crate::{Coverage, Digest, InvalidTrace, Model, Options, Tears, Trace, allows, search};

/// A model's states at one crash point are counted up to this many.
const STATES_COUNTED_MAX: usize = 20_000;

/// A state that the kernel left and the model forbids.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outside {
    /// The name given to [`Tally::add`].
    pub workload: String,
    /// The operations before the cut.
    pub trace: Trace,
    /// The cut.
    pub cut: Cut,
}

/// The account of many cuts under one model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tally {
    /// How many cuts were judged.
    pub cuts: usize,
    /// The distinct states that they left within the model, summed over the crash points.
    pub states_seen: usize,
    /// The states that the model allows, summed over the same points.
    pub states_in_model: usize,
    /// Whether some point had too many states to count, so that `states_in_model` is a lower bound.
    pub states_uncounted: bool,
    /// Each of these is a mistake in the model.
    pub outside: Vec<Outside>,
}

impl Tally {
    /// Judges all the cuts of one trace. Membership is exact, whatever the size of the model.
    pub fn add(
        &mut self,
        model: Model,
        workload: &str,
        trace: &Trace,
        cuts: &[Cut],
    ) -> Result<(), InvalidTrace> {
        let mut seen: BTreeMap<usize, BTreeSet<Digest>> = BTreeMap::new();
        for cut in cuts {
            let trace = trace.cut(cut.point);
            let seen = seen.entry(cut.point).or_default();
            if allows(&trace, model, cut.point, &cut.image)? {
                seen.insert(cut.image.digest());
            } else {
                self.outside.push(Outside {
                    workload: workload.into(),
                    trace,
                    cut: cut.clone(),
                });
            }
        }
        self.cuts += cuts.len();
        for (point, seen) in seen {
            let options = Options {
                models: model.into(),
                points: point..=point,
                // A copy of an image has no torn sectors.
                tears: Tears::None,
                budget: usize::MAX,
                states_max: STATES_COUNTED_MAX,
                ..Options::default()
            };
            let summary = search(&trace.cut(point), &options, |_| ControlFlow::Continue(()))?;
            self.states_seen += seen.len();
            self.states_in_model += summary.states;
            self.states_uncounted |= summary.coverage() != Coverage::Exhaustive;
        }
        Ok(())
    }
}
