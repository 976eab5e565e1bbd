//! Searches of edited recordings.
//!
//! Most states of an edit are states of the recording too, so a judgement is remembered and never asked for twice.
//!
//! Causes must be the same on any machine. So each experiment judges the core of its search by shapes however long
//! that takes, and goes by what fails there. Time only buys a sample beyond that, which can show what the core did not.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::edit::Edited;
use crate::search::{Part, Picker};
use crate::survey::{Ending, StateId};
use crate::{
    Coverage, Judge, JudgedStates, Judgement, Model, Options, Rejected, State, StateSpace, Trace,
    shrink,
};

/// So many known failures are enough to choose an example from, and to name the file systems.
const KNOWN_FAILURES_MAX: usize = 50;
/// However late it is, a diagnosis goes on until it has asked about this many states that the recording's own core lacks.
const ASKED_STATES_MIN: usize = 400;

/// Accepts the rejected states of an edit that an experiment is about.
pub(super) type Wanted<'a> = &'a (dyn Fn(&Edited, &Rejected) -> bool + Sync);

pub(super) struct Experiments<'a, J> {
    pub recorded: &'a Trace,
    /// False if the recording has too many states to list. An experiment that finds nothing then shows little.
    pub is_conclusive: bool,
    options: &'a Options,
    judge: &'a mut J,
    judgements: HashMap<StateId, Judgement>,
    started: Instant,
    /// The time that samples may run until, counted from the start.
    pub time: Duration,
    /// The states that causes rest on so far, whether or not they had been judged before.
    asked: HashSet<StateId>,
    asked_max: usize,
    has_judge_stopped: bool,
}

impl<'a, J: Judge> Experiments<'a, J> {
    pub fn new(
        judged: &'a JudgedStates,
        recorded: &'a Trace,
        judge: &'a mut J,
        time: Duration,
    ) -> Self {
        Self {
            recorded,
            is_conclusive: judged.is_listed_whole,
            options: &judged.options,
            judge,
            judgements: judged.judgements.clone(),
            started: Instant::now(),
            time,
            asked: HashSet::default(),
            asked_max: judged.core_states + ASKED_STATES_MIN,
            has_judge_stopped: false,
        }
    }

    pub fn options(&self) -> &'a Options {
        self.options
    }

    /// Whether the judge has been told to stop.
    pub fn is_stopped(&self) -> bool {
        self.has_judge_stopped || self.options.is_cancelled()
    }

    /// Whether to begin no further experiment: the least count is reached, and the time is over too.
    pub fn is_spent(&self) -> bool {
        let is_late = self.started.elapsed() >= self.time;
        self.is_stopped() || is_late && self.asked.len() >= self.asked_max
    }

    /// The same search as that of the recording, over the same crash points.
    pub fn space(&self, edited: &Edited) -> StateSpace {
        let mut options = self.options.clone();
        let points = &self.options.points;
        options.points = edited.point_after(*points.start())..=edited.point_after(*points.end());
        options.by_shapes = true;
        options.suspects = (options.suspects.iter())
            .map(|it| edited.point_after(*it))
            .collect();
        StateSpace::new(&edited.trace, &options).expect("the edit can be replayed")
    }

    /// Shows each judged state of an edit to `visit`, and says how much of the edit that was.
    pub fn survey(
        &mut self,
        edited: &Edited,
        visit: impl FnMut(&State, &Judgement) -> ControlFlow<Ending> + Send,
    ) -> Result<Coverage, J::Error> {
        self.survey_until(&self.space(edited), self.time, visit)
    }

    /// Judges the core of a search, and more until `time` after the start.
    fn survey_until(
        &mut self,
        space: &StateSpace,
        time: Duration,
        mut visit: impl FnMut(&State, &Judgement) -> ControlFlow<Ending> + Send,
    ) -> Result<Coverage, J::Error> {
        if self.is_stopped() {
            return Ok(Coverage::CutShort);
        }
        let started = self.started;
        let mut remembering = Remembering {
            judge: self.judge,
            judgements: &self.judgements,
            options: self.options,
        };
        let is_wanted = move |state: &State| is_core(state) || started.elapsed() < time;
        let judged =
            JudgedStates::survey_while(space, &mut remembering, is_wanted, |state, judgement| {
                if is_core(state) {
                    self.asked.insert(StateId::of(state, self.options));
                }
                visit(state, judgement)
            })?;
        let coverage = judged.coverage();
        self.judgements.extend(judged.judgements);
        Ok(coverage)
    }

    /// The wanted failures of an edit: those in its core or, if there are none, those among the states that were
    /// judged before.
    pub fn plain_failures(
        &mut self,
        edited: &Edited,
        is_wanted: Wanted,
    ) -> Result<Vec<Rejected>, J::Error> {
        let space = self.space(edited);
        let wanted = |state: &State, judgement: &Judgement| {
            Rejected::of(state, judgement).filter(|it| is_wanted(edited, it))
        };
        let mut found = Vec::new();
        self.survey_until(&space, Duration::ZERO, |state, judgement| {
            found.extend(wanted(state, judgement));
            ControlFlow::Continue(())
        })?;
        if found.is_empty() {
            let recall = |state: State| {
                wanted(
                    &state,
                    self.judgements.get(&StateId::of(&state, self.options))?,
                )
            };
            let states = space.states().take_while(|_| !self.is_stopped());
            found.extend(states.filter_map(recall).take(KNOWN_FAILURES_MAX));
        }
        Ok(found)
    }

    /// Some wanted failures of an edit. If none is plain, its sample is judged until one turns up.
    pub fn some_failures(
        &mut self,
        edited: &Edited,
        is_wanted: Wanted,
    ) -> Result<Vec<Rejected>, J::Error> {
        let mut found = self.plain_failures(edited, is_wanted)?;
        if found.is_empty() && self.started.elapsed() < self.time {
            self.survey(edited, |state, judgement| {
                found.extend(Rejected::of(state, judgement).filter(|it| is_wanted(edited, it)));
                match found.is_empty() {
                    true => ControlFlow::Continue(()),
                    false => ControlFlow::Break(Ending::Enough),
                }
            })?;
        }
        Ok(found)
    }

    /// The judgement of the recording stopped at `point`, with nothing lost. `picker` is that of the recording.
    pub fn judge_prefix(
        &mut self,
        picker: &mut Picker,
        point: usize,
    ) -> Result<Judgement, J::Error> {
        match picker.oldest(Model::Kill, point) {
            Some(state) => self.judge(&state),
            None => Ok(Judgement::Skipped),
        }
    }

    /// The judgement of the files that an edit leaves at its end, with nothing lost.
    pub fn judge_end(&mut self, edited: &Edited) -> Result<Judgement, J::Error> {
        let end = edited.trace.ops.len();
        let options = Options {
            points: end..=end,
            by_shapes: false,
            ..self.options.clone()
        };
        match StateSpace::new(&edited.trace, &options) {
            Ok(space) => self.judge_prefix(&mut space.picker(), end),
            // An edit may take away what a later operation needs.
            Err(_) => Ok(Judgement::Skipped),
        }
    }

    fn judge(&mut self, state: &State) -> Result<Judgement, J::Error> {
        let id = StateId::of(state, self.options);
        if self.is_spent() && !self.asked.contains(&id) {
            return Ok(Judgement::Skipped);
        }
        self.asked.insert(id);
        if let Some(known) = self.judgements.get(&id) {
            return Ok(known.clone());
        }
        let judgement = self.judge.judge(state)?;
        match judgement {
            Judgement::Skipped => self.has_judge_stopped = true,
            _ => _ = self.judgements.insert(id, judgement.clone()),
        }
        Ok(judgement)
    }

    /// The simplest state like this one that fails in the same way, and that `is_wanted` accepts.
    pub fn simplify(
        &mut self,
        rejected: &Rejected,
        is_wanted: &dyn Fn(&Rejected) -> bool,
    ) -> Result<Rejected, J::Error> {
        let mut error = None;
        let mut fails_alike = |state: &State| match self.judge(state) {
            Ok(Judgement::Rejected(failure)) if failure.kind == rejected.failure.kind => {
                let state = state.clone();
                Some(Rejected { state, failure }).filter(is_wanted)
            }
            Ok(_) => None,
            Err(cause) => {
                error = Some(cause);
                self.has_judge_stopped = true;
                None
            }
        };
        let simplest = shrink(&rejected.state, |state| fails_alike(state).is_some());
        let simplest = fails_alike(&simplest).unwrap_or_else(|| rejected.clone());
        error.map_or(Ok(simplest), Err)
    }
}

fn is_core(state: &State) -> bool {
    matches!(state.part, Part::Core(_))
}

/// A judge that is asked only about the states that have no judgement yet.
struct Remembering<'a, J> {
    judge: &'a mut J,
    judgements: &'a HashMap<StateId, Judgement>,
    options: &'a Options,
}

impl<J: Judge> Judge for Remembering<'_, J> {
    type Error = J::Error;

    fn judge(&mut self, state: &State) -> Result<Judgement, J::Error> {
        match self.judgements.get(&StateId::of(state, self.options)) {
            Some(known) => Ok(known.clone()),
            None => self.judge.judge(state),
        }
    }

    /// Works in rounds, so that the judge gets several new states at once. They are passed on in their order, so
    /// that what was judged before changes nothing but the time.
    fn judge_each(
        &mut self,
        states: &mut (dyn Iterator<Item = State> + Send),
        each: &mut (dyn FnMut(State, Judgement) -> ControlFlow<()> + Send),
    ) -> Result<(), J::Error> {
        const NEW_STATES_PER_ROUND: usize = 8;
        let known = |state: &State| self.judgements.get(&StateId::of(state, self.options));
        loop {
            let mut round = Vec::new();
            let mut unknown = Vec::new();
            while unknown.len() < NEW_STATES_PER_ROUND
                && let Some(state) = states.next()
            {
                unknown.extend(known(&state).is_none().then(|| state.clone()));
                round.push(state);
            }
            if round.is_empty() {
                return Ok(());
            }
            let mut fresh = Vec::new();
            self.judge
                .judge_each(&mut unknown.into_iter(), &mut |_, judgement| {
                    fresh.push(judgement);
                    ControlFlow::Continue(())
                })?;
            let mut fresh = fresh.into_iter();
            for state in round {
                let judgement = known(&state).cloned().or_else(|| fresh.next());
                if each(state, judgement.unwrap_or(Judgement::Skipped)).is_break() {
                    return Ok(());
                }
            }
        }
    }
}
