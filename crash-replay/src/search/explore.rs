//! Gathers the distinct states of every requested model: all of them within the budget, a sample beyond it.

use std::ops::ControlFlow::{self, Break, Continue};

use foldhash::{HashMap, HashMapExt};
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::history::{History, Stamp};
use super::rules::{Stretch, Window};
use super::state::Choice;
use super::strategy::{Odometer, Strategy};
use super::walk::Walker;
use super::{Coverage, Options, SideMode, Tears, Walked};
use crate::{Digest, Model, ModelSet};

/// Sampling gives up after this many walks for each state of the budget.
const SAMPLE_TRIES_PER_STATE: usize = 4;

pub(super) struct Found {
    pub walked: Walked,
    pub models: ModelSet,
}

pub(super) struct Explorer<'h> {
    history: &'h History,
    options: &'h Options,
    walker: Walker<'h>,
    stretches: Vec<Stretch>,
    /// Whether states that differ only in side files count as one.
    data_only: bool,
    rng: ChaCha8Rng,
    /// In the order of discovery, which puts the simplest first.
    pub found: Vec<Found>,
    positions: HashMap<(usize, Digest), usize>,
    /// How many of `found`, from the start, are prefixes of the trace, which every model allows.
    prefixes: usize,
    /// States found for the model being searched, besides the prefixes.
    count: usize,
    /// The states to tear, as the walk that first met each had them.
    tear_bases: Vec<(usize, Choice)>,
    prefix_tear_bases: usize,
}

impl<'h> Explorer<'h> {
    pub fn new(history: &'h History, options: &'h Options) -> Self {
        Self {
            history,
            options,
            walker: Walker::new(history),
            stretches: history.stretches(options.points.clone()),
            data_only: options
                .side_files
                .as_ref()
                .is_some_and(|side| side.mode == SideMode::OneVariant),
            rng: ChaCha8Rng::seed_from_u64(options.seed),
            found: Vec::new(),
            positions: HashMap::new(),
            prefixes: 0,
            count: 0,
            tear_bases: Vec::new(),
            prefix_tear_bases: 0,
        }
    }

    /// Finds the states of every model, and says how completely.
    pub fn explore(&mut self) -> Vec<(Model, Coverage)> {
        let prefixes = self.add_prefixes();
        (self.prefixes, self.prefix_tear_bases) = (self.found.len(), self.tear_bases.len());
        let coverage: Vec<_> = (self.options.models.iter())
            .map(|model| match (prefixes, model) {
                (Break(()), _) => (model, Coverage::CutShort),
                (_, Model::Kill) => (model, Coverage::Exhaustive),
                _ => (model, self.add_model(model)),
            })
            .collect();
        for (model, _) in coverage
            .iter()
            .filter(|(_, coverage)| *coverage == Coverage::Sampled)
        {
            self.claim_states_of_others(*model);
        }
        coverage
    }

    fn wants_tears(&self) -> bool {
        self.options.tears != Tears::None && self.options.models.iter().any(Model::tears)
    }

    fn key(&self, walked: &Walked) -> (usize, Digest) {
        (
            walked.phase,
            if self.data_only {
                walked.digests.data
            } else {
                walked.digests.all
            },
        )
    }

    fn insert(&mut self, walked: Walked, models: ModelSet) {
        self.positions.insert(self.key(&walked), self.found.len());
        self.found.push(Found { walked, models });
    }

    fn add_prefixes(&mut self) -> ControlFlow<()> {
        let history = self.history;
        let mut sightings = Vec::new();
        for stretch in self.stretches.clone() {
            for point in stretch.first..=stretch.last {
                let whole = history.window(Model::Kill, stretch.narrowed_to(point), point);
                let stopped = (point > stretch.first).then(|| history.stopped_writes(whole));
                for window in stopped.into_iter().flatten().chain([whole]) {
                    self.walker.walk(window, &mut Strategy::Newest);
                    let walked = self.walker.outcome();
                    match self.positions.get(&self.key(&walked)) {
                        None if self.found.len() > self.options.states_max => return Break(()),
                        None => {
                            self.tear_bases.extend(
                                self.wants_tears()
                                    .then(|| (walked.phase, walked.choice.clone())),
                            );
                            sightings.push(1);
                            self.insert(walked, self.options.models);
                        }
                        // Each moment at which the data looked like this has an equal chance to lend its side files.
                        Some(&position)
                            if self.found[position].walked.digests.all != walked.digests.all =>
                        {
                            sightings[position] += 1;
                            if self.rng.random_ratio(1, sightings[position]) {
                                self.found[position].walked = walked;
                            }
                        }
                        Some(_) => {}
                    }
                }
            }
        }
        Continue(())
    }

    fn add_model(&mut self, model: Model) -> Coverage {
        let budget = self.options.budget.min(self.options.states_max);
        let (found_before, bases_before) = (self.found.len(), self.tear_bases.len());
        self.count = 0;
        if self.enumerate(model, budget).is_continue() {
            return Coverage::Exhaustive;
        }
        // What the enumeration reached is all alike, so it makes a poor sample.
        self.found.truncate(found_before);
        self.positions
            .retain(|_, position| *position < found_before);
        self.tear_bases.truncate(bases_before);
        for found in &mut self.found[self.prefixes..] {
            found.models = found
                .models
                .iter()
                .filter(|other| *other != model)
                .collect();
        }
        self.count = 0;
        if self.add_simple_states(model).is_break() {
            return Coverage::CutShort;
        }
        self.add_random_states(model, budget);
        if budget < self.options.budget {
            Coverage::CutShort
        } else {
            Coverage::Sampled
        }
    }

    /// Walks once, and breaks if that takes the model past `limit` states.
    fn add(&mut self, window: Window, strategy: &mut Strategy, limit: usize) -> ControlFlow<()> {
        let digest = if self.data_only {
            self.walker.walk_data(window, strategy)
        } else {
            self.walker
                .walk(window, strategy)
                .map(|digests| digests.all)
        };
        let Some(digest) = digest else {
            return Continue(());
        };
        let known = self.positions.get(&(window.stretch.phase, digest)).copied();
        if known.is_some_and(|position| self.found[position].models.contains(window.model)) {
            return Continue(());
        }
        let is_base =
            window.model.tears() && self.wants_tears() && !self.walker.tearable().is_empty();
        if self.data_only && (known.is_none() || is_base) {
            self.walker.walk_side(&mut Strategy::Random {
                rng: &mut self.rng,
                keep: 0.0,
            });
        }
        self.tear_bases
            .extend(is_base.then(|| (window.stretch.phase, self.walker.outcome().choice)));
        match known {
            Some(position) => self.found[position].models |= window.model.into(),
            None => self.insert(self.walker.outcome(), window.model.into()),
        }
        self.count += 1;
        if self.prefixes + self.count > limit {
            Break(())
        } else {
            Continue(())
        }
    }

    fn enumerate(&mut self, model: Model, limit: usize) -> ControlFlow<()> {
        let mut odometer = Odometer::default();
        for stretch in self.stretches.clone() {
            for window in self.history.windows(model, stretch, self.data_only) {
                loop {
                    self.add(window, &mut Strategy::Every(&mut odometer), limit)?;
                    if !odometer.advance() {
                        break;
                    }
                }
            }
        }
        Continue(())
    }

    /// Nothing unsynced kept; then each unsynced operation, and each of its effects, lost alone and kept alone.
    fn add_simple_states(&mut self, model: Model) -> ControlFlow<()> {
        let (history, limit) = (self.history, self.options.states_max);
        for stretch in self.stretches.clone() {
            let window = |prefix| history.window(model, stretch, prefix);
            self.add(window(0), &mut Strategy::Oldest, limit)?;
            self.add(window(stretch.last), &mut Strategy::Oldest, limit)?;
            for (op, effects) in history.effects[..stretch.last].iter().enumerate() {
                let mut unsynced = effects.clone();
                unsynced.retain(|it| {
                    history.version(*it).stamped_at[Stamp::Synced as usize] > stretch.last
                });
                unsynced.dedup_by_key(|effect| effect.cell);
                let journalled = model.is_sequential()
                    || unsynced.iter().any(|it| history.version(*it).is_metadata());
                let whole = (unsynced.len() > 1).then_some(None);
                for cell in whole
                    .into_iter()
                    .chain(unsynced.iter().map(|effect| Some(effect.cell)))
                {
                    let without = if journalled { op } else { stretch.last };
                    for (prefix, kept) in [(without, false), (0, true), (op + 1, true)] {
                        self.add(
                            window(prefix),
                            &mut Strategy::Single { op, cell, kept },
                            limit,
                        )?;
                    }
                }
            }
        }
        Continue(())
    }

    fn add_random_states(&mut self, model: Model, budget: usize) {
        let mut rng = ChaCha8Rng::from_rng(&mut self.rng);
        for _ in 0..budget.saturating_mul(SAMPLE_TRIES_PER_STATE) {
            if self.prefixes + self.count >= budget {
                break;
            }
            let stretch = self.stretches[rng.random_range(0..self.stretches.len())];
            let windows = self.history.windows(model, stretch, self.data_only);
            let window = windows[rng.random_range(0..windows.len())];
            // Varied from walk to walk, so that states with few losses are as likely as those with many.
            let keep = rng.random();
            _ = self.add(
                window,
                &mut Strategy::Random {
                    rng: &mut rng,
                    keep,
                },
                budget,
            );
        }
    }

    /// A sample misses states that the other models found, and they must still name every model that allows them.
    fn claim_states_of_others(&mut self, model: Model) {
        for found in self
            .found
            .iter_mut()
            .filter(|found| !found.models.contains(model))
        {
            if self
                .walker
                .reproduces(model, &found.walked, &self.stretches)
            {
                found.models |= model.into();
            }
        }
    }

    /// Adds the byte-tear variants, and returns whether that was all of them.
    pub fn add_tears(&mut self) -> bool {
        let Some(model) = self.options.models.iter().find(|model| model.tears()) else {
            return true;
        };
        let mut complete = self.wants_tears();
        let limit = self
            .found
            .len()
            .saturating_add(self.options.budget.min(self.options.states_max));
        let mut bases = std::mem::take(&mut self.tear_bases);
        let (prefixes, others) = bases.split_at_mut(self.prefix_tear_bases);
        prefixes.shuffle(&mut self.rng);
        others.shuffle(&mut self.rng);
        for (phase, mut choice) in bases {
            let stretch = Stretch {
                phase,
                first: choice.point,
                last: choice.point,
            };
            let window = self.history.window(model, stretch, choice.point);
            self.walker.walk_data(window, &mut Strategy::Like(&choice));
            for effect in self.walker.tearable().to_vec() {
                let mut tears = self.history.tears_of(effect);
                if let Tears::Seeded(count) = self.options.tears {
                    complete &= tears.len() <= count;
                    tears = tears.partial_shuffle(&mut self.rng, count).0.to_vec();
                }
                for tear in tears {
                    choice.tear = Some(tear);
                    self.walker.walk(window, &mut Strategy::Like(&choice));
                    let walked = self.walker.outcome();
                    if !self.positions.contains_key(&self.key(&walked)) {
                        if self.found.len() >= limit {
                            return false;
                        }
                        self.insert(walked, model.into());
                    }
                }
            }
        }
        complete
    }
}
