//! From a failing state to the simplest one that still fails.

use foldhash::{HashMap, HashMapExt};

use super::Walked;
use super::history::Effect;
use super::rules::Stretch;
use super::state::{Choice, Fate, State};
use super::strategy::Strategy;
use super::walk::Walker;
use crate::{Digest, Model, ModelSet};

/// Simplifies a state for as long as `fails` holds: no tear, then the fewest lost operations, then the earliest
/// crash point. No single further step of those kinds leaves a state that fails.
///
/// The result lies in the same phase and range of crash points, under the strictest model that allowed `state`.
/// `fails` is asked once for each distinct image, and never about that of `state`.
pub fn shrink(state: &State, mut fails: impl FnMut(&State) -> bool) -> State {
    let history = state.history.clone();
    let stretches = state.stretches();
    let mut walker = Walker::new(&history);
    let mut verdicts: HashMap<Digest, bool> = HashMap::new();
    verdicts.insert(state.digest(), true);
    let mut best = state.clone();
    loop {
        let cost = best.cost();
        let simpler = best.simpler_choices().into_iter().find_map(|choice| {
            let stretch = Stretch {
                phase: state.walked.phase,
                first: choice.point,
                last: choice.point,
            };
            let walked = walker.nearest(state.walked.model, stretch, &choice);
            let mut candidate = State {
                walked,
                ..state.clone()
            };
            if candidate.cost() >= cost {
                return None;
            }
            if candidate.digest() != state.digest() {
                let allows =
                    |model: &Model| walker.reproduces(*model, &candidate.walked, &stretches);
                candidate.models = history.models.iter().filter(allows).collect::<ModelSet>()
                    | state.walked.model.into();
                candidate.models = candidate.models & history.models;
            }
            verdicts
                .entry(candidate.digest())
                .or_insert_with(|| fails(&candidate))
                .then_some(candidate)
        });
        match simpler {
            Some(simpler) => best = simpler,
            None => return best,
        }
    }
}

impl State {
    pub(super) fn stretches(&self) -> Vec<Stretch> {
        self.history.stretches(self.points.0..=self.points.1)
    }

    fn lost_ops(&self) -> Vec<usize> {
        let lost = self
            .fates()
            .into_iter()
            .filter(|(_, fate)| matches!(fate, Fate::Lost | Fate::Partly));
        lost.map(|(op, _)| op).collect()
    }

    fn cost(&self) -> impl Ord + use<> {
        let choice = &self.walked.choice;
        (
            self.is_tear(),
            self.lost_ops().len(),
            choice.point,
            choice.behind.len(),
            choice.exposed.len(),
        )
    }

    /// The boldest first.
    fn simpler_choices(&self) -> Vec<Choice> {
        let (history, choice) = (&*self.history, &self.walked.choice);
        let mut choices = vec![Choice {
            tear: None,
            ..choice.clone()
        }];
        choices.extend((self.points.0..choice.point).map(|point| Choice {
            point,
            ..choice.clone()
        }));
        choices.push(Choice {
            behind: Vec::new(),
            ..choice.clone()
        });
        for op in self.lost_ops() {
            let mut kept = choice.clone();
            for behind in kept
                .behind
                .iter_mut()
                .filter(|it| history.effects[op].iter().any(|own| own.cell == it.cell))
            {
                behind.version = behind.version.max(history.cells[behind.cell].at(op + 1));
            }
            choices.push(kept);
        }
        for position in 0..choice.behind.len() {
            let mut kept = choice.clone();
            kept.behind.remove(position);
            choices.push(kept);
        }
        choices.push(Choice {
            exposed: Vec::new(),
            ..choice.clone()
        });
        choices
    }
}

impl Walker<'_> {
    /// The state of `model` in `stretch` that is most like `choice`.
    fn nearest(&mut self, model: Model, stretch: Stretch, choice: &Choice) -> Walked {
        let history = self.history;
        // The longest journal that leaves out what the choice lost puts the fewest limits on the rest.
        let first_lost = |effect: &Effect| {
            let lost = &history.cells[effect.cell].versions[effect.version + 1..];
            lost.iter()
                .find(|it| model.is_sequential() || it.is_metadata())
                .map(|it| it.since - 1)
        };
        let prefix = choice
            .behind
            .iter()
            .filter_map(first_lost)
            .fold(choice.point, usize::min);
        self.walk(
            history.window(model, stretch, prefix),
            &mut Strategy::Like(choice),
        );
        self.outcome()
    }

    /// Whether `model` allows the same choice, at its crash point or later in its phase.
    pub(super) fn reproduces(
        &mut self,
        model: Model,
        walked: &Walked,
        stretches: &[Stretch],
    ) -> bool {
        let point = walked.choice.point;
        stretches
            .iter()
            .filter(|stretch| stretch.phase == walked.phase && stretch.last >= point)
            .any(|stretch| {
                let stretch = if model == Model::Kill {
                    stretch.narrowed_to(point.max(stretch.first))
                } else {
                    *stretch
                };
                self.nearest(model, stretch, &walked.choice).digests.all == walked.digests.all
            })
    }
}
