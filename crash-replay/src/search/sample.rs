//! Plans for walks, for when a model has too many states to list.
//!
//! Each kind of plan is made on demand and is spread over the whole run, so the first few of each are a fair
//! sample however early the search is stopped.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::choice::Choice;
use super::cut::{JournalCut, Stretch};
use super::history::{Effect, History, NEVER, Place, Stamp};
use super::spread::{round_robin, spread};
use super::strategy::Single;
use crate::{Model, ModelSet};

/// One walk to make.
pub(super) struct Plan {
    pub cut: JournalCut,
    pub pick: Pick,
}

/// How that walk chooses.
pub(super) enum Pick {
    Oldest,
    Newest,
    Single(Single),
    /// Keeps a cell's newest version with this probability.
    Random {
        keep: f64,
    },
    /// The same, and then tears one of the writes that were kept.
    RandomTear {
        keep: f64,
    },
    Like(Choice),
}

pub(super) type Plans<'h> = Box<dyn Iterator<Item = Plan> + Send + 'h>;

#[derive(Clone, Copy)]
pub(super) struct Planner<'h> {
    pub history: &'h History,
    /// Never empty.
    pub stretches: &'h [Stretch],
    pub seed: u64,
}

impl<'h> Planner<'h> {
    fn spread<T>(self, items: &'h [T]) -> impl Iterator<Item = &'h T> + Clone + Send
    where
        T: Sync,
    {
        spread(items.len(), self.seed).map(move |index| &items[index])
    }

    /// What a power cut most often leaves: no unsynced data, with none of the unsynced metadata or with all of it.
    /// Crashes just after a mark come first, since a mark is a promise.
    pub fn likeliest(self, models: ModelSet) -> Plans<'h> {
        let history = self.history;
        let at = move |after_mark: bool| {
            let stretches = self.spread(self.stretches);
            stretches.filter(move |stretch| (stretch.first == stretch.phase) == after_mark)
        };
        let oldest = move |model, stretch: &Stretch, prefix| Plan {
            cut: history.cut(model, *stretch, prefix),
            pick: Pick::Oldest,
        };
        let both_places = move |model| {
            [true, false].into_iter().flat_map(move |after_mark| {
                let bare = at(after_mark).map(move |stretch| oldest(model, stretch, 0));
                let named = at(after_mark).map(move |stretch| oldest(model, stretch, stretch.last));
                bare.chain(named)
            })
        };
        // The loosest model loses the most.
        Box::new(models.iter().rev().flat_map(both_places))
    }

    /// The operations that a crash in the searched points can interrupt, each with the stretch that it ends in.
    fn operations(self) -> impl Iterator<Item = (usize, Stretch)> + Send + 'h {
        let first = self.stretches[0].first;
        let last = self.stretches[self.stretches.len() - 1].last;
        spread(last - first, self.seed).map(move |offset| {
            let op = first + offset;
            let position = self.stretches.partition_point(|stretch| stretch.last <= op);
            (op, self.stretches[position])
        })
    }

    /// What a kill leaves: the run up to each operation, and up to each page of a write.
    pub fn prefixes(self) -> Plans<'h> {
        let history = self.history;
        let of_operation = move |(op, stretch): (usize, Stretch)| {
            let whole = history.kill_at(stretch, op + 1);
            let stops = history.stops[op].clone();
            let stopped = spread(stops.clone().count(), self.seed).map(move |offset| JournalCut {
                stop: Some(stops.start + offset as u64),
                ..whole
            });
            std::iter::once(whole).chain(stopped)
        };
        let start = history.kill_at(self.stretches[0], self.stretches[0].first);
        let cuts = std::iter::once(start).chain(round_robin(self.operations().map(of_operation)));
        Box::new(cuts.map(|cut| Plan {
            cut,
            pick: Pick::Newest,
        }))
    }

    /// Each unsynced operation, and each of its effects, lost alone and kept alone.
    pub fn singles(self, models: ModelSet) -> Plans<'h> {
        let of_operation = move |op: usize| {
            let in_stretch = move |stretch: &Stretch| self.singles_of(op, *stretch, models);
            // The last stretch first: there the most has happened that may depend on the operation.
            let at_risk = self.stretches_at_risk(op);
            round_robin(spread(at_risk.len(), 0).map(move |index| in_stretch(&at_risk[index])))
        };
        let end = self.stretches[self.stretches.len() - 1].last;
        Box::new(round_robin(spread(end, self.seed).map(of_operation)))
    }

    fn synced_at(self, effect: Effect) -> usize {
        self.history.version(effect).stamped_at[Stamp::Synced as usize]
    }

    /// The stretches in which an operation has been made, and is not yet wholly synced.
    fn stretches_at_risk(self, op: usize) -> &'h [Stretch] {
        let effects = self.history.effects[op].iter();
        let synced_at = effects.map(|effect| self.synced_at(*effect)).max();
        let ends_before = |point| self.stretches.partition_point(|it| it.last < point);
        let first = ends_before(op + 1);
        let end = match synced_at {
            Some(NEVER) => self.stretches.len(),
            synced_at => ends_before(synced_at.unwrap_or(0)),
        };
        &self.stretches[first..end.max(first)]
    }

    fn singles_of(
        self,
        op: usize,
        stretch: Stretch,
        models: ModelSet,
    ) -> impl Iterator<Item = Plan> + Send + use<'h> {
        let history = self.history;
        let mut unsynced = history.effects[op].clone();
        unsynced.retain(|effect| self.synced_at(*effect) > stretch.last);
        unsynced.dedup_by_key(|effect| effect.cell);
        let is_metadata = unsynced.iter().any(|it| history.version(*it).is_metadata());
        let whole = (unsynced.len() > 1).then_some(None);
        let parts = spread(unsynced.len(), self.seed).map(move |at| Some(unsynced[at].cell));

        let under = move |model: Model, cell| {
            // To lose what a journal orders, the journal must end before it.
            let is_journalled = model.is_sequential() || is_metadata;
            let without = if is_journalled { op } else { stretch.last };
            [(without, false), (0, true), (op + 1, true)].map(|(prefix, kept)| Plan {
                cut: history.cut(model, stretch, prefix),
                pick: Pick::Single(Single { op, cell, kept }),
            })
        };
        let under_each = move |cell| {
            models
                .iter()
                .rev()
                .flat_map(move |model| under(model, cell))
        };
        whole.into_iter().chain(parts).flat_map(under_each)
    }

    /// Endless random states of the models in turn. `pick` gets the share of unsynced effects to keep.
    pub fn random(self, models: ModelSet, data_only: bool, pick: fn(f64) -> Pick) -> Plans<'h> {
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        Box::new(models.iter().cycle().map(move |model| {
            let stretch = *self.stretches.choose(&mut rng).expect("there is a stretch");
            let cuts = self.history.cuts(model, stretch, data_only);
            Plan {
                cut: *cuts.choose(&mut rng).expect("a stretch has a cut"),
                // Varied from walk to walk, so that states with few losses are as likely as those with many.
                pick: pick(rng.random()),
            }
        }))
    }

    /// Each write torn while it is under way, with all before it kept. Every write gets one tear before any gets
    /// a second, and no part of a write gets more than `per_effect`.
    pub fn torn_writes(self, models: ModelSet, per_effect: usize) -> Plans<'h> {
        let of_operation = move |(op, stretch): (usize, Stretch)| {
            let effects = self.spread(&self.history.effects[op]);
            let at_write = Stretch::at(stretch.phase, op + 1);
            round_robin(
                effects.map(move |it| self.tears_of(*it, at_write, models).take(per_effect)),
            )
        };
        Box::new(round_robin(self.operations().map(of_operation)))
    }

    fn tears_of(
        self,
        effect: Effect,
        stretch: Stretch,
        models: ModelSet,
    ) -> impl Iterator<Item = Plan> + Send + use<'h> {
        let history = self.history;
        let cell = &history.cells[effect.cell];
        let is_append = matches!(cell.place, Place::Size);
        let model = models.iter().rfind(|model| match is_append {
            true => model.rules().tears_appends,
            false => model.rules().tears_overwrites,
        });
        let tears = history.tears_of(effect, cell.floor(Stamp::Synced, stretch.last));
        // An append of several pages is torn in an earlier step of its growth.
        let behind = Vec::from_iter((effect.version < cell.at(stretch.last)).then_some(effect));
        spread(tears.len(), self.seed).filter_map(move |index| {
            let choice = Choice {
                point: stretch.last,
                behind: behind.clone(),
                exposed: Vec::new(),
                tear: Some(tears[index]),
            };
            Some(Plan {
                cut: history.cut(model?, stretch, stretch.last),
                pick: Pick::Like(choice),
            })
        })
    }
}
