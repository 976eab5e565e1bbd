//! From a failing state to a simplest one that still fails.

use foldhash::HashMap;

use super::choice::Choice;
use super::cut::Stretch;
use super::state::State;
use super::walk::Walker;
use crate::Digest;

/// Of a longer list of possible steps, only this many at its end are tried one by one. The rest are taken by
/// halves, so that a long trace costs a logarithm more and not a multiple.
const SINGLE_STEPS_MAX: usize = 32;

/// Simplifies a state for as long as `fails` holds: no tear, then the fewest lost operations, then the earliest
/// crash point. In a short trace, no single further step of those kinds leaves a state that fails.
///
/// The result lies in the same phase and range of crash points, under the strictest model that allowed `state`.
/// `fails` is asked once for each distinct image, and never about that of `state`.
pub fn shrink(state: &State, mut fails: impl FnMut(&State) -> bool) -> State {
    let history = &*state.history;
    let stretches = history.stretches(state.points.clone());
    let model = state.walked.model;
    let mut walker = Walker::new(history);
    let mut verdicts: HashMap<Digest, bool> = HashMap::default();
    verdicts.insert(state.digest(), true);

    let mut best = state.clone();
    loop {
        let cost = best.cost();
        let simpler = best.simpler_choices().into_iter().find_map(|choice| {
            walker.walk_nearest(
                model,
                Stretch::at(state.walked.phase, choice.point),
                &choice,
            );
            let mut candidate = State {
                history: state.history.clone(),
                walked: walker.outcome(),
                models: state.models,
                points: state.points.clone(),
                part: state.part,
            };
            if verdicts.get(&candidate.digest()) == Some(&false) || candidate.cost() >= cost {
                return None;
            }
            if candidate.digest() != state.digest() {
                candidate.models = walker.models_allowing(
                    &candidate.walked,
                    model.into(),
                    history.models,
                    &stretches,
                );
            }
            let verdict = verdicts.entry(candidate.digest());
            let still_fails = *verdict.or_insert_with(|| fails(&candidate));
            still_fails.then_some(candidate)
        });
        match simpler {
            Some(simpler) => best = simpler,
            None => return best,
        }
    }
}

/// What makes a state hard to understand, the weightiest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    is_tear: bool,
    lost_ops: usize,
    point: usize,
    cells_behind: usize,
    cells_exposed: usize,
}

impl State {
    fn cost(&self) -> Cost {
        let choice = &self.walked.choice;
        Cost {
            is_tear: self.is_tear(),
            lost_ops: self.lost_ops().len(),
            point: choice.point,
            cells_behind: choice.behind.len(),
            cells_exposed: choice.exposed.len(),
        }
    }

    /// The boldest first.
    fn simpler_choices(&self) -> Vec<Choice> {
        let choice = &self.walked.choice;
        let edited = |edit: &dyn Fn(&mut Choice)| {
            let mut edited = choice.clone();
            edit(&mut edited);
            edited
        };
        let mut choices = vec![edited(&|it| it.tear = None)];

        let earlier_points = Vec::from_iter(*self.points.start()..choice.point);
        for points in steps(&earlier_points) {
            choices.push(edited(&|it| it.point = points[0]));
        }
        choices.push(edited(&|it| it.behind.clear()));
        for ops in steps(&self.lost_ops()) {
            choices.push(edited(&|it| self.restore(it, ops)));
        }
        for effects in steps(&choice.behind) {
            let stays_behind = |effect: &_| effects.binary_search(effect).is_err();
            choices.push(edited(&|it| it.behind.retain(stays_behind)));
        }
        choices.push(edited(&|it| it.exposed.clear()));
        choices
    }

    /// Lets these operations reach the disk.
    fn restore(&self, choice: &mut Choice, ops: &[usize]) {
        for effect in ops.iter().flat_map(|op| &self.history.effects[*op]) {
            if let Ok(position) = choice
                .behind
                .binary_search_by_key(&effect.cell, |it| it.cell)
            {
                let behind = &mut choice.behind[position];
                behind.version = behind.version.max(effect.version);
            }
        }
    }
}

/// The first half, the next quarter and so on, and then the last few one by one.
fn steps<T>(items: &[T]) -> Vec<&[T]> {
    let mut steps = Vec::new();
    let mut rest = items;
    while rest.len() > SINGLE_STEPS_MAX {
        let (half, later) = rest.split_at(rest.len() / 2);
        steps.push(half);
        rest = later;
    }
    steps.extend(rest.chunks(1));
    steps
}
