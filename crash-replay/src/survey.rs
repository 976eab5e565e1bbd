//! Judging the crash states of a trace, and counting what was really judged.
//!
//! A [`Judge`] is the one thing in which the gate and `check` differ: one asks a model, and one runs commands.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::search::Part;
use crate::{Coverage, Digest, Failure, Harm, Model, ModelSummary, Options, State, StateSpace};

/// So many rejected states of each kind are kept as examples. A state can be as large as its trace is long.
const EXAMPLES_PER_HARM_MAX: usize = 100;

/// What a judge makes of a state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Judgement {
    /// It is legal.
    Accepted,
    /// It is not.
    Rejected(Failure),
    /// The judge has been told to stop, or has given up. That ends a search, and is never a pass.
    Skipped,
}

/// Decides whether crash states are legal.
///
/// The states may come from an edit of the recorded trace, in which the operations have other indices. Every edit
/// keeps the marks and their order, so a judge should go by those.
pub trait Judge {
    /// Why no judgement could be reached.
    type Error;

    /// Judges one state.
    fn judge(&mut self, state: &State) -> Result<Judgement, Self::Error>;

    /// Judges states and passes them to `each` in their order, until that breaks. A judge that can work on several
    /// at once overrides this.
    fn judge_each(
        &mut self,
        states: &mut (dyn Iterator<Item = State> + Send),
        each: &mut (dyn FnMut(State, Judgement) -> ControlFlow<()> + Send),
    ) -> Result<(), Self::Error> {
        for state in states {
            let judgement = self.judge(&state)?;
            if each(state, judgement).is_break() {
                break;
            }
        }
        Ok(())
    }
}

/// A state that a judge has rejected.
#[derive(Clone, Debug)]
pub struct Rejected {
    /// The state.
    pub state: State,
    /// The objection to it.
    pub failure: Failure,
}

impl Rejected {
    pub(crate) fn of(state: &State, judgement: &Judgement) -> Option<Self> {
        let Judgement::Rejected(failure) = judgement else {
            return None;
        };
        Some(Self {
            state: state.clone(),
            failure: failure.clone(),
        })
    }
}

/// The crash states of one model.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelOutcome {
    /// The model.
    pub fs: Model,
    /// How many were judged, `tears` included.
    pub states: usize,
    /// How many of them differ from another only by a write cut inside a page.
    pub tears: usize,
    /// Whether `coverage` is exhaustive.
    pub exhaustive: bool,
    /// Whether they were all, a sample, or cut short.
    pub coverage: Coverage,
    /// How many are no legal result.
    pub corrupt: usize,
    /// How many are an earlier result than the program had promised, allowed or not.
    pub undone: usize,
    /// The worst harm of the findings, of any stage, that name this model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finding: Option<Harm>,
}

impl ModelOutcome {
    pub(crate) fn new(fs: Model) -> Self {
        Self {
            fs,
            states: 0,
            tears: 0,
            exhaustive: false,
            coverage: Coverage::CutShort,
            corrupt: 0,
            undone: 0,
            finding: None,
        }
    }

    fn count(&mut self, state: &State, harm: Option<Harm>) {
        self.states += 1;
        self.tears += usize::from(state.is_tear());
        self.corrupt += usize::from(harm == Some(Harm::Corrupt));
        self.undone += usize::from(harm == Some(Harm::Undone));
    }

    /// `found` is what the search handed out. A state that was found and not judged does not count as covered.
    fn set_coverage(&mut self, found: &ModelSummary, ending: Ending) {
        let is_all_judged = self.states == found.states + found.tears;
        self.coverage = match found.coverage {
            Coverage::Exhaustive | Coverage::Sampled if is_all_judged => found.coverage,
            _ => ending.into(),
        };
        self.exhaustive = self.coverage == Coverage::Exhaustive;
    }
}

/// How many shapes of step a run has, and how many of them were crashed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ShapeCounts {
    /// How many it has.
    pub seen: usize,
    /// How many were tried. A pass needs all of them.
    pub tried: usize,
    /// How many states that took. The others of the search are its sample.
    pub states: usize,
}

/// Why a survey stops before its search does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// What was judged is the sample that was wanted.
    Enough,
    /// More was wanted.
    CutShort,
}

impl From<Ending> for Coverage {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Enough => Self::Sampled,
            Ending::CutShort => Self::CutShort,
        }
    }
}

/// Tells a state from all others, whichever edit of the recording it came from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct StateId {
    marks: usize,
    files: Digest,
}

impl StateId {
    pub fn of(state: &State, options: &Options) -> Self {
        Self {
            marks: state.trace().marks(state.point()).count(),
            files: match options.is_data_only() {
                true => state.data_digest(),
                false => state.digest(),
            },
        }
    }
}

/// The crash states of a trace that were judged.
pub struct JudgedStates {
    pub(crate) options: Options,
    pub(crate) models: Vec<ModelOutcome>,
    /// One that several models share counts once.
    pub(crate) count: usize,
    /// The first few of each kind.
    pub(crate) rejected: Vec<Rejected>,
    pub(crate) judgements: HashMap<StateId, Judgement>,
    pub(crate) shapes: ShapeCounts,
    /// How many states the first round of the required part had.
    pub(crate) core_states: usize,
    /// Whether the search had few enough states to list them all, whether or not there was time to judge them.
    pub(crate) is_listed_whole: bool,
    /// The crash points at which what the program saw was accepted.
    pub(crate) legal_points: BTreeSet<usize>,
}

impl JudgedStates {
    fn new(options: &Options) -> Self {
        Self {
            options: options.clone(),
            models: options.models.iter().map(ModelOutcome::new).collect(),
            count: 0,
            rejected: Vec::new(),
            judgements: HashMap::default(),
            shapes: ShapeCounts::default(),
            core_states: 0,
            is_listed_whole: true,
            legal_points: BTreeSet::new(),
        }
    }

    /// Just one rejected state of a search with these options, for a caller that stops at the first.
    pub fn of_one(rejected: Rejected, options: &Options) -> Self {
        let mut judged = Self::new(options);
        judged.add(rejected.state, Judgement::Rejected(rejected.failure));
        judged
    }

    /// Judges the states of `space`, the likeliest first, and shows each to `visit` until that breaks.
    pub(crate) fn survey<J: Judge>(
        space: &StateSpace,
        judge: &mut J,
        visit: impl FnMut(&State, &Judgement) -> ControlFlow<Ending> + Send,
    ) -> Result<Self, J::Error> {
        Self::survey_while(space, judge, |_| true, visit)
    }

    /// As [`survey`](Self::survey), and it has enough at the first state that `is_wanted` refuses.
    pub(crate) fn survey_while<J: Judge>(
        space: &StateSpace,
        judge: &mut J,
        is_wanted: impl Fn(&State) -> bool + Send + Sync,
        mut visit: impl FnMut(&State, &Judgement) -> ControlFlow<Ending> + Send,
    ) -> Result<Self, J::Error> {
        let mut judged = Self::new(space.options());
        let mut states = space.states();
        let mut ending = None;
        let mut last_part = Part::Core(0);
        let mut has_enough = false;
        let mut wanted = states.by_ref().take_while(|state| {
            has_enough = !is_wanted(state);
            !has_enough
        });
        judge.judge_each(&mut wanted, &mut |state, judgement| {
            if judgement == Judgement::Skipped {
                ending = Some(Ending::CutShort);
                return ControlFlow::Break(());
            }
            let next = visit(&state, &judgement);
            last_part = state.part;
            judged.shapes.states += usize::from(state.part != Part::Sample);
            judged.core_states += usize::from(matches!(state.part, Part::Core(_)));
            judged.add(state, judgement);
            next.map_break(|why| ending = Some(why))
        })?;
        let ending = ending.or(has_enough.then_some(Ending::Enough));
        let ending = ending.unwrap_or(Ending::CutShort);
        for (outcome, found) in judged.models.iter_mut().zip(states.summary().models) {
            outcome.set_coverage(&found, ending);
        }
        judged.is_listed_whole = states.is_whole();
        judged.shapes.seen = space.shapes();
        judged.shapes.tried = match last_part {
            Part::Core(rank) if judged.coverage() == Coverage::CutShort => rank,
            _ => space.shapes(),
        };
        Ok(judged)
    }

    fn add(&mut self, state: State, judgement: Judgement) {
        let id = StateId::of(&state, &self.options);
        self.judgements.insert(id, judgement.clone());
        self.count += 1;
        let failure = match judgement {
            Judgement::Rejected(failure) => Some(failure),
            Judgement::Accepted | Judgement::Skipped => None,
        };
        let harm = failure.as_ref().map(|failure| failure.kind);
        for outcome in &mut self.models {
            if state.models().contains(outcome.fs) {
                outcome.count(&state, harm);
            }
        }
        match failure {
            Some(failure) if self.rejected_as(failure.kind).count() < EXAMPLES_PER_HARM_MAX => {
                self.rejected.push(Rejected { state, failure });
            }
            None if state.loses_nothing() => _ = self.legal_points.insert(state.point()),
            _ => {}
        }
    }

    /// The examples of one kind of harm.
    pub(crate) fn rejected_as(&self, harm: Harm) -> impl Iterator<Item = &Rejected> + Clone {
        self.rejected
            .iter()
            .filter(move |it| it.failure.kind == harm)
    }

    /// Whether a state was rejected with one of these harms.
    pub(crate) fn shows_any(&self, harms: &[Harm]) -> bool {
        self.rejected
            .iter()
            .any(|it| harms.contains(&it.failure.kind))
    }

    /// The worst coverage of any model.
    pub(crate) fn coverage(&self) -> Coverage {
        let each = self.models.iter().map(|model| model.coverage);
        each.max().unwrap_or(Coverage::Exhaustive)
    }
}
