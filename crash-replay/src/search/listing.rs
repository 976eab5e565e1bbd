//! Every state of the models that have few enough, each with exactly the models that allow it.
//!
//! An enumeration that passes the budget is thrown away whole. What it reached differs only in the last few
//! cells, so it would make a poor sample.

use std::ops::ControlFlow::{self, Break, Continue};

use foldhash::HashMap;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::choice::{Key, Walked};
use super::cut::{JournalCut, Stretch};
use super::history::History;
use super::options::{Options, Tears};
use super::strategy::{Odometer, Strategy};
use super::walk::Walker;
use crate::{Model, ModelSet};

/// A state, with models that are known to allow it.
pub(super) struct Found {
    pub walked: Walked,
    pub models: ModelSet,
}

#[derive(Default)]
pub(super) struct Listing {
    /// In the order of discovery, which puts the simplest first.
    pub found: Vec<Found>,
    pub positions: HashMap<Key, usize>,
    /// Whether every prefix of the trace is here. Every model allows those.
    pub has_prefixes: bool,
    /// The models whose every untorn state is here.
    pub untorn: ModelSet,
    /// Of those, the models that have here all the tears that the options ask for.
    pub torn: ModelSet,
    /// Of those, the models that have no other tear either.
    pub exhausted: ModelSet,
}

impl Listing {
    pub fn of<'h>(
        history: &'h History,
        options: &'h Options,
        stretches: &'h [Stretch],
        walker: &mut Walker<'h>,
    ) -> Self {
        let mut lister = Lister {
            history,
            options,
            stretches,
            walker,
            rng: ChaCha8Rng::seed_from_u64(options.seed),
            listing: Self::default(),
        };
        if lister.list_prefixes().is_break() {
            return Self::default();
        }
        lister.listing.has_prefixes = true;
        let room = options.states_per_model() - lister.listing.found.len();
        lister.list_models(room);
        lister.listing
    }
}

struct Lister<'h, 'w> {
    history: &'h History,
    options: &'h Options,
    stretches: &'h [Stretch],
    walker: &'w mut Walker<'h>,
    rng: ChaCha8Rng,
    listing: Listing,
}

impl Lister<'_, '_> {
    fn insert(&mut self, walked: Walked, models: ModelSet) -> usize {
        let position = self.listing.found.len();
        let key = walked.key(self.options.is_data_only());
        let earlier = self.listing.positions.insert(key, position);
        assert!(earlier.is_none(), "a state is listed once");
        self.listing.found.push(Found { walked, models });
        position
    }

    /// Lists what a kill leaves at each moment. Breaks if that alone passes the budget.
    fn list_prefixes(&mut self) -> ControlFlow<()> {
        let history = self.history;
        // For each state, the number of moments at which the data looked like it.
        let mut sightings = Vec::new();
        for &stretch in self.stretches {
            for point in stretch.first..=stretch.last {
                let whole = history.kill_at(stretch, point);
                let stopped = (point > stretch.first).then(|| history.stopped_writes(whole));
                for cut in stopped.into_iter().flatten().chain([whole]) {
                    self.add_prefix(cut, &mut sightings);
                    let is_over_budget = sightings.len() > self.options.states_per_model();
                    if is_over_budget || self.options.is_cancelled() {
                        return Break(());
                    }
                }
            }
        }
        Continue(())
    }

    fn add_prefix(&mut self, cut: JournalCut, sightings: &mut Vec<u32>) {
        self.walker.walk(cut, &mut Strategy::Newest);
        let walked = self.walker.outcome();
        let key = walked.key(self.options.is_data_only());
        let Some(&position) = self.listing.positions.get(&key) else {
            sightings.push(1);
            self.insert(walked, self.options.models);
            return;
        };
        // Each moment at which the data looked like this has an equal chance to lend its side files.
        let known = &mut self.listing.found[position].walked;
        if known.digests.all != walked.digests.all {
            sightings[position] += 1;
            if self.rng.random_ratio(1, sightings[position]) {
                *known = walked;
            }
        }
    }

    /// Lists each model that has at most `room` states besides the prefixes, and then the tears of those.
    /// Tears come last, so that a state counts as a tear only if no model leaves it untorn.
    fn list_models(&mut self, room: usize) {
        let mut most_tears = Vec::new();
        let mut too_large = Vec::new();
        for model in self.options.models.iter() {
            self.walker.most_tears_met = 0;
            let is_hopeless = too_large.iter().any(|stricter| model.includes(*stricter));
            if model == Model::Kill || !is_hopeless && self.try_to_list(model, Tears::None, room) {
                self.listing.untorn |= model.into();
                most_tears.push((model, self.walker.most_tears_met));
            } else {
                too_large.push(model);
            }
        }
        for (model, most_tears) in most_tears {
            let wanted = match self.options.tears {
                Tears::None => 0,
                Tears::Seeded(count) => count.min(most_tears),
                Tears::All => most_tears,
            };
            let room = self.options.states_per_model();
            if wanted == 0 || self.try_to_list(model, self.options.tears, room) {
                self.listing.torn |= model.into();
                if wanted == most_tears {
                    self.listing.exhausted |= model.into();
                }
            }
        }
    }

    /// Adds the untorn states of a model or, unless `tears` is none, its torn ones. If they are more than `room`,
    /// it adds nothing and returns false.
    fn try_to_list(&mut self, model: Model, tears: Tears, room: usize) -> bool {
        let listed_before = self.listing.found.len();
        let mut claimed = Vec::new();
        self.walker.tears = tears;
        let fits = self.enumerate(model, room, &mut claimed).is_continue();
        self.walker.tears = Tears::None;
        if !fits {
            let listing = &mut self.listing;
            for position in claimed {
                let found = &mut listing.found[position];
                found.models = found.models.without(model.into());
            }
            listing.found.truncate(listed_before);
            listing.positions.retain(|_, at| *at < listed_before);
        }
        fits
    }

    /// `claimed` gains the position of each state that is credited to the model.
    fn enumerate(
        &mut self,
        model: Model,
        room: usize,
        claimed: &mut Vec<usize>,
    ) -> ControlFlow<()> {
        let data_only = self.options.is_data_only();
        let mut odometer = Odometer::default();
        for &stretch in self.stretches {
            for cut in self.history.cuts(model, stretch, data_only) {
                loop {
                    claimed.extend(self.add(cut, &mut Strategy::Every(&mut odometer)));
                    if claimed.len() > room || self.options.is_cancelled() {
                        return Break(());
                    }
                    if !odometer.advance() {
                        break;
                    }
                }
            }
        }
        Continue(())
    }

    /// Walks once. Returns the position of the state, if it is new to the model.
    fn add(&mut self, cut: JournalCut, strategy: &mut Strategy) -> Option<usize> {
        let data_only = self.options.is_data_only();
        let digest = if data_only {
            self.walker.walk_data(cut, strategy)?
        } else {
            self.walker.walk(cut, strategy)?.all
        };
        let known = self.listing.positions.get(&(cut.stretch.phase, digest));
        if let Some(&position) = known {
            let models = &mut self.listing.found[position].models;
            let is_new = !models.contains(cut.model);
            *models |= cut.model.into();
            return is_new.then_some(position);
        }
        debug_assert!(
            self.walker.tears == Tears::None || self.walker.is_torn(),
            "the untorn states were all listed"
        );
        if data_only {
            let rng = &mut self.rng;
            self.walker
                .walk_side(&mut Strategy::Random { rng, keep: 0.0 });
        }
        Some(self.insert(self.walker.outcome(), cut.model.into()))
    }
}
