//! Hands out crash states one at a time, the likeliest first and spread over the whole run.
//!
//! Several sources take turns: the listing of the models that fit the budget, and plans for those that do not.
//! A state is handed out once, whichever sources come upon it.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::choice::{Key, Walked};
use super::cut::Stretch;
use super::history::History;
use super::listing::{Found, Listing};
use super::options::{Options, Tears};
use super::required::{Part, Required};
use super::sample::{Pick, Plan, Planner, Plans};
use super::shapes::Shapes;
use super::spread::spread;
use super::state::State;
use super::strategy::Strategy;
use super::summary::{Coverage, ModelSummary, Summary};
use super::walk::Walker;
use crate::{InvalidTrace, Model, ModelSet, Trace};

/// A source gives up after this many walks for each state that it may draw.
const WALKS_PER_STATE_MAX: usize = 4;
/// A source that finds nothing new passes its turn on once its walks have covered so many cells. A walk of ten
/// thousand files takes milliseconds, and thousands of them in vain would hold up every other source.
const CELLS_PER_TURN_MAX: usize = 1 << 18;
/// The likeliest states get this many turns for each one that another source gets.
const LIKELIEST_TURNS: usize = 4;
/// A loose model inherits the states drawn for stricter ones. At least one part in this many of its budget is
/// drawn for itself, or what only it allows would hardly be tried.
const OWN_SHARE: usize = 4;

/// The crash states of a trace.
pub struct StateSpace {
    pub(super) history: Arc<History>,
    options: Options,
    stretches: Vec<Stretch>,
    /// Present in a search by shapes.
    shapes: Option<Shapes>,
}

impl StateSpace {
    /// Takes the trace apart, at a cost that follows its length. No state is made yet.
    pub fn new(trace: &Trace, options: &Options) -> Result<Self, InvalidTrace> {
        let history = History::new(trace, options.models, options.side_files.clone())?;
        let stretches = history.stretches(options.points.clone());
        let ends = stretches.first().zip(stretches.last());
        let points = ends.filter(|_| options.by_shapes && !options.models.is_empty());
        let shapes = points
            .map(|(first, last)| Shapes::of(&history, first.first..=last.last, &options.suspects));
        Ok(Self {
            stretches,
            shapes,
            history: Arc::new(history),
            options: options.clone(),
        })
    }

    /// Each distinct pair of crash state and phase once, the likeliest first. However few are taken, they are
    /// spread over the whole trace. The same trace and options give the same states in the same order.
    pub fn states(&self) -> States<'_> {
        States::new(self, true)
    }

    /// How many shapes its crash points have, in a search by shapes.
    pub fn shapes(&self) -> usize {
        self.shapes.as_ref().map_or(0, |it| it.shapes.len())
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    /// As [`states`](Self::states), for a caller that takes them all and needs no order.
    pub(super) fn states_as_listed(&self) -> States<'_> {
        let may_be_cut = self.options.states_max != usize::MAX;
        States::new(self, may_be_cut)
    }
}

/// The iterator of [`StateSpace::states`].
pub struct States<'a> {
    space: &'a StateSpace,
    walker: Walker<'a>,
    rng: ChaCha8Rng,
    listing: Listing,
    /// The positions in the listing, in the order in which they are handed out.
    listed: VecDeque<usize>,
    /// What comes before the sources, until it is spent.
    required: Option<Box<dyn Iterator<Item = (Plan, Part)> + Send + 'a>>,
    sources: VecDeque<Source<'a>>,
    /// What was handed out, and with which models.
    seen: HashMap<Key, ModelSet>,
    total: Counts,
    counts: HashMap<Model, Counts>,
    /// How many states the plans for each model have brought.
    drawn: HashMap<Model, Counts>,
    /// Whether a prefix was passed over, or was handed out without the kill that leaves it.
    misses_a_prefix: bool,
    is_cut_short: bool,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    states: usize,
    tears: usize,
}

impl Counts {
    fn add(&mut self, is_tear: bool) {
        self.tears += usize::from(is_tear);
        self.states += usize::from(!is_tear);
    }
}

struct Source<'a> {
    kind: SourceKind,
    plans: Plans<'a>,
    models: ModelSet,
    walks_left: usize,
    turns_taken: usize,
}

/// What one turn of a source gives.
enum Turn {
    New(Found),
    Passed,
    Spent,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SourceKind {
    Likeliest,
    /// Has no plans, and takes from the listing.
    Listed,
    Prefixes,
    Singles,
    Random,
    Tears,
}

impl<'a> States<'a> {
    fn new(space: &'a StateSpace, is_ordered: bool) -> Self {
        let options = &space.options;
        let mut walker = Walker::new(&space.history);
        walker.seed = options.seed;
        let listing = Listing::of(&space.history, options, &space.stretches, &mut walker);
        let listed = match is_ordered {
            true => spread_by_simplicity(&listing.found, options.seed),
            false => (0..listing.found.len()).collect(),
        };
        let required = space.shapes.as_ref().map(|shapes| {
            let plans = Required::plans(&space.history, shapes, &space.stretches, options.models);
            Box::new(plans) as Box<dyn Iterator<Item = _> + Send>
        });
        let mut states = Self {
            space,
            required,
            walker,
            rng: ChaCha8Rng::seed_from_u64(!options.seed),
            listing,
            listed,
            sources: VecDeque::new(),
            seen: HashMap::default(),
            total: Counts::default(),
            counts: HashMap::default(),
            drawn: HashMap::default(),
            misses_a_prefix: false,
            is_cut_short: false,
        };
        if !space.stretches.is_empty() && !options.models.is_empty() {
            states.open_sources(is_ordered);
        }
        states
    }

    fn open_sources(&mut self, is_ordered: bool) {
        let options = &self.space.options;
        let planner = Planner {
            history: &self.space.history,
            stretches: &self.space.stretches,
            seed: options.seed,
        };
        let data_only = options.is_data_only();
        // A kill has no states but the prefixes.
        let sampled = options
            .models
            .without(self.listing.untorn | Model::Kill.into());
        let unlisted = options.models.without(self.listing.torn);
        let (tearing, tears_per_effect): (ModelSet, _) = match options.tears {
            Tears::None => (ModelSet::EMPTY, 0),
            Tears::Seeded(count) => (unlisted.iter().filter(|it| it.tears()).collect(), count),
            Tears::All => (
                unlisted.iter().filter(|it| it.tears()).collect(),
                usize::MAX,
            ),
        };

        let likely = if is_ordered { options.models } else { sampled };
        self.open(SourceKind::Likeliest, likely, planner.likeliest(likely));
        self.open(
            SourceKind::Listed,
            options.models,
            Box::new(std::iter::empty()),
        );
        if !self.listing.has_prefixes {
            self.open(SourceKind::Prefixes, Model::Kill.into(), planner.prefixes());
        }
        self.open(SourceKind::Singles, sampled, planner.singles(sampled));
        let random = planner.random(sampled, data_only, |keep| Pick::Random { keep });
        self.open(SourceKind::Random, sampled, random);
        let torn_writes = planner.torn_writes(tearing, tears_per_effect);
        self.open(SourceKind::Tears, tearing, torn_writes);
        let random_tears = planner.random(tearing, data_only, |keep| Pick::RandomTear { keep });
        self.open(SourceKind::Tears, tearing, random_tears);
    }

    fn open(&mut self, kind: SourceKind, models: ModelSet, plans: Plans<'a>) {
        if models.is_empty() {
            return;
        }
        let walks_per_model = self.limit(kind).saturating_mul(WALKS_PER_STATE_MAX);
        self.sources.push_back(Source {
            kind,
            plans,
            models,
            walks_left: walks_per_model.saturating_mul(models.len()),
            turns_taken: 0,
        });
    }

    /// How many states a model may have before a source of this kind stops drawing for it.
    fn limit(&self, kind: SourceKind) -> usize {
        let options = &self.space.options;
        match kind {
            SourceKind::Random | SourceKind::Tears => options.states_per_model(),
            _ => options.budget.max(options.simple_states_max),
        }
    }

    fn has_enough(&self, kind: SourceKind, model: Model) -> bool {
        let limit = self.limit(kind);
        let count = self.counts.get(&model).copied().unwrap_or_default();
        let drawn = self.drawn.get(&model).copied().unwrap_or_default();
        match kind {
            SourceKind::Tears => count.tears >= limit,
            SourceKind::Prefixes => drawn.states >= limit,
            _ => count.states >= limit && drawn.states >= limit / OWN_SHARE,
        }
    }

    fn draw(&mut self, source: &mut Source) -> Turn {
        if source.kind == SourceKind::Listed {
            return self.next_listed().map_or(Turn::Spent, Turn::New);
        }
        let walks_max = CELLS_PER_TURN_MAX.div_ceil(self.space.history.cells.len());
        for _ in 0..walks_max {
            let Some(plan) = source.plans.next() else {
                return Turn::Spent;
            };
            let wants_more = source
                .models
                .iter()
                .any(|it| !self.has_enough(source.kind, it));
            if !wants_more || source.walks_left == 0 || self.space.options.is_cancelled() {
                self.misses_a_prefix |= source.kind == SourceKind::Prefixes;
                return Turn::Spent;
            }
            source.walks_left -= 1;
            if !self.has_enough(source.kind, plan.cut.model)
                && let Some(found) = self.follow(plan)
            {
                return Turn::New(found);
            }
        }
        Turn::Passed
    }

    /// The next new state of the required part, or `None` once that is over.
    fn next_required(&mut self) -> Option<State> {
        let options = &self.space.options;
        while let Some((plan, part)) = self.required.as_mut()?.next() {
            let found = self.follow(plan);
            let is_full = self.seen.len() >= options.states_max;
            self.is_cut_short = options.is_cancelled() || is_full && found.is_some();
            if self.is_cut_short {
                break;
            } else if let Some(found) = found {
                let mut state = self.hand_out(found);
                state.part = part;
                return Some(state);
            }
        }
        self.required = None;
        None
    }

    /// Whether every state of every model is among those that it hands out.
    pub(crate) fn is_whole(&self) -> bool {
        self.listing.exhausted == self.space.options.models
    }

    fn next_listed(&mut self) -> Option<Found> {
        loop {
            let position = self.listed.pop_front()?;
            let walked = &self.listing.found[position].walked;
            if !self
                .seen
                .contains_key(&walked.key(self.space.options.is_data_only()))
            {
                return Some(self.listed_at(position));
            }
        }
    }

    fn listed_at(&self, position: usize) -> Found {
        let found = &self.listing.found[position];
        Found {
            walked: found.walked.clone(),
            models: found.models,
        }
    }

    /// Makes a planned walk. Returns its state, if that is new.
    fn follow(&mut self, plan: Plan) -> Option<Found> {
        let model = plan.cut.model;
        let walked = self.walk(plan)?;
        let key = walked.key(self.space.options.is_data_only());
        if let Some(models) = self.seen.get(&key) {
            self.misses_a_prefix |= model == Model::Kill && !models.contains(Model::Kill);
            return None;
        }
        self.drawn.entry(model).or_default().add(walked.is_tear());
        let mut found = match self.listing.positions.get(&key) {
            Some(position) => self.listed_at(*position),
            None => Found {
                walked,
                models: ModelSet::EMPTY,
            },
        };
        found.models |= model.into();
        Some(found)
    }

    fn walk(&mut self, Plan { cut, pick }: Plan) -> Option<Walked> {
        let rng = &mut self.rng;
        let mut strategy = match &pick {
            Pick::Oldest => Strategy::Oldest,
            Pick::Newest => Strategy::Newest,
            Pick::Single(single) => Strategy::Single(*single),
            Pick::Random { keep } | Pick::RandomTear { keep } => {
                Strategy::Random { rng, keep: *keep }
            }
            Pick::Like(choice) => Strategy::Like(choice),
        };
        self.walker.walk_data(cut, &mut strategy)?;
        if self.space.options.is_data_only() {
            let rng = &mut self.rng;
            strategy = Strategy::Random { rng, keep: 0.0 };
        }
        self.walker.walk_side(&mut strategy)?;
        let mut walked = self.walker.outcome();
        if let Pick::RandomTear { .. } = pick {
            walked.choice.tear = Some(self.walker.random_tear(&mut self.rng)?);
            self.walker.walk(cut, &mut Strategy::Like(&walked.choice))?;
            walked = self.walker.outcome();
        }
        Some(walked)
    }

    /// Credits a state to every model that allows it, and counts it.
    fn hand_out(&mut self, Found { walked, models }: Found) -> State {
        let space = self.space;
        let is_tear = walked.is_tear();
        // The listing has already said whether each model that it covers allows the state.
        let settled = match is_tear {
            true => self.listing.exhausted,
            false => self.listing.untorn,
        };
        let unsettled = space.options.models.without(settled);
        let others = (self.walker).models_allowing(&walked, models, unsettled, &space.stretches);
        let models = (models | others) & space.options.models;
        assert!(!models.is_empty(), "a requested model allows the state");

        let key = walked.key(space.options.is_data_only());
        let earlier = self.seen.insert(key, models);
        assert!(earlier.is_none(), "a state is handed out once");
        self.total.add(is_tear);
        for model in models.iter() {
            self.counts.entry(model).or_default().add(is_tear);
        }
        State::new(space.history.clone(), walked, models, &space.stretches)
    }

    /// What was handed out so far. A model is cut short if states that were wanted of it are still to come.
    pub fn summary(&self) -> Summary {
        let options = &self.space.options;
        let is_waiting = |found: &&Found| {
            !self
                .seen
                .contains_key(&found.walked.key(options.is_data_only()))
        };
        let waiting = self.listing.found.iter().filter(is_waiting);
        let unfinished = waiting.fold(ModelSet::EMPTY, |all, found| all | found.models);
        let has_ended = self.sources.is_empty() && !self.is_cut_short;
        let is_budget_lowered = options.states_max < options.budget;

        let of_model = |model: Model| {
            let has_every_prefix = model == Model::Kill && has_ended && !self.misses_a_prefix;
            let coverage = if unfinished.contains(model) {
                Coverage::CutShort
            } else if self.listing.exhausted.contains(model) || has_every_prefix {
                Coverage::Exhaustive
            } else if self.listing.torn.contains(model) || has_ended && !is_budget_lowered {
                Coverage::Sampled
            } else {
                Coverage::CutShort
            };
            let counts = self.counts.get(&model).copied().unwrap_or_default();
            ModelSummary {
                model,
                states: counts.states,
                tears: counts.tears,
                coverage,
                all_tears: !model.tears() || coverage == Coverage::Exhaustive,
            }
        };
        Summary {
            models: options.models.iter().map(of_model).collect(),
            states: self.total.states,
            tears: self.total.tears,
        }
    }
}

impl Iterator for States<'_> {
    type Item = State;

    fn next(&mut self) -> Option<State> {
        if let Some(required) = self.next_required() {
            return Some(required);
        }
        let options = &self.space.options;
        while !self.is_cut_short {
            let mut source = self.sources.pop_front()?;
            let found = match self.draw(&mut source) {
                Turn::New(found) => Some(found),
                Turn::Spent => None,
                Turn::Passed => {
                    self.sources.push_back(source);
                    continue;
                }
            };
            let is_full = self.seen.len() >= options.states_max;
            self.is_cut_short = options.is_cancelled() || is_full && found.is_some();
            let Some(found) = found.filter(|_| !self.is_cut_short) else {
                continue;
            };
            source.turns_taken += 1;
            let goes_again = source.kind == SourceKind::Likeliest
                && !source.turns_taken.is_multiple_of(LIKELIEST_TURNS);
            if goes_again {
                self.sources.push_front(source);
            } else {
                self.sources.push_back(source);
            }
            return Some(self.hand_out(found));
        }
        None
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let is_all_listed = self.listing.torn == self.space.options.models;
        let listed = self.listing.found.len().saturating_sub(self.seen.len());
        (0, is_all_listed.then_some(listed))
    }
}

/// The positions of listed states: prefixes, then other untorn states, then tears, and each kind spread over the run.
fn spread_by_simplicity(found: &[Found], seed: u64) -> VecDeque<usize> {
    let mut positions: Vec<usize> = spread(found.len(), seed).collect();
    positions.sort_by_key(|position| {
        let walked = &found[*position].walked;
        (walked.is_tear(), walked.model != Model::Kill)
    });
    positions.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Image, SimDisk};

    /// A write of one byte cannot tear, so the search for random tears finds nothing in this run.
    #[test]
    fn a_source_that_finds_nothing_holds_up_no_other() {
        let mut disk = SimDisk::new(Image::default());
        for number in 0..2000 {
            let file = disk.create(number.to_string()).unwrap();
            disk.append(file, b"x").unwrap();
        }
        let options = Options {
            budget: 100,
            ..Options::default()
        };
        let space = StateSpace::new(&disk.take_trace().unwrap(), &options).unwrap();
        let mut states = space.states();
        assert_eq!(states.by_ref().take(20).count(), 20);
        let is_still_open = |source: &Source| source.kind == SourceKind::Tears;
        assert!(states.sources.iter().any(is_still_open));
    }
}
