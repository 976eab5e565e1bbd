//! Searches of edited recordings, within the diagnosis's own time.
//!
//! Most states of an edit are states of the recording too, so a judgement is remembered and never asked for twice.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::edit::Edited;
use crate::survey::{Ending, StateId};
use crate::{
    Coverage, Judge, JudgedStates, Judgement, Options, Rejected, State, StateSpace, Trace, shrink,
};

/// So many known failures are enough to choose an example from, and to name the file systems.
const KNOWN_FAILURES_MAX: usize = 50;
/// A search that runs out of time with fewer states than this is no sample.
const SAMPLE_STATES_MIN: usize = 100;

/// Accepts the rejected states of an edit that an experiment is about.
pub(super) type Wanted<'a> = &'a (dyn Fn(&Edited, &Rejected) -> bool + Sync);

pub(super) struct Experiments<'a, J> {
    pub recorded: &'a Trace,
    /// False if the search of the recording was a sample. An experiment that finds nothing then shows little.
    pub is_conclusive: bool,
    options: &'a Options,
    judge: &'a mut J,
    judgements: HashMap<StateId, Judgement>,
    started: Instant,
    /// The time that the current step may run until, counted from the start.
    pub time: Duration,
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
            is_conclusive: judged.coverage() != Coverage::Sampled,
            options: &judged.options,
            judge,
            judgements: judged.judgements.clone(),
            started: Instant::now(),
            time,
            has_judge_stopped: false,
        }
    }

    pub fn options(&self) -> &'a Options {
        self.options
    }

    pub fn is_out_of_time(&self) -> bool {
        self.has_judge_stopped || self.options.is_cancelled() || self.started.elapsed() >= self.time
    }

    /// The same search as that of the recording, over the same crash points.
    fn space(&self, edited: &Edited) -> StateSpace {
        let mut options = self.options.clone();
        let points = &self.options.points;
        options.points = edited.point_after(*points.start())..=edited.point_after(*points.end());
        StateSpace::new(&edited.trace, &options).expect("the edit can be replayed")
    }

    /// Shows each judged state of an edit to `visit`, and says how much of the edit that was.
    pub fn survey(
        &mut self,
        edited: &Edited,
        mut visit: impl FnMut(&State, &Judgement) -> ControlFlow<Ending> + Send,
    ) -> Result<Coverage, J::Error> {
        if self.is_out_of_time() {
            return Ok(Coverage::CutShort);
        }
        let space = self.space(edited);
        let started = self.started;
        let time = self.time;
        let mut count = 0;
        let mut remembering = Remembering {
            judge: self.judge,
            judgements: &self.judgements,
            options: self.options,
        };
        let judged = JudgedStates::survey(&space, &mut remembering, |state, judgement| {
            visit(state, judgement)?;
            count += 1;
            if started.elapsed() < time {
                ControlFlow::Continue(())
            } else if count < SAMPLE_STATES_MIN {
                ControlFlow::Break(Ending::CutShort)
            } else {
                ControlFlow::Break(Ending::Enough)
            }
        })?;
        let coverage = judged.coverage();
        self.judgements.extend(judged.judgements);
        Ok(coverage)
    }

    /// The wanted failures of an edit among the states that were judged before. It asks the judge nothing.
    pub fn known_failures(&self, edited: &Edited, is_wanted: Wanted) -> Vec<Rejected> {
        if self.is_out_of_time() {
            return Vec::new();
        }
        let recall = |state: State| match self.judgements.get(&StateId::of(&state, self.options))? {
            Judgement::Rejected(failure) => {
                let failure = failure.clone();
                Some(Rejected { state, failure })
            }
            _ => None,
        };
        let space = self.space(edited);
        let in_time = space.states().take_while(|_| !self.is_out_of_time());
        let wanted = in_time
            .filter_map(recall)
            .filter(|it| is_wanted(edited, it));
        wanted.take(KNOWN_FAILURES_MAX).collect()
    }

    /// Some wanted failures of an edit. If none is known, its states are judged until one turns up.
    pub fn some_failures(
        &mut self,
        edited: &Edited,
        is_wanted: Wanted,
    ) -> Result<Vec<Rejected>, J::Error> {
        let mut found = self.known_failures(edited, is_wanted);
        if !found.is_empty() {
            return Ok(found);
        }
        self.survey(edited, |state, judgement| {
            if let Judgement::Rejected(failure) = judgement {
                let rejected = Rejected {
                    state: state.clone(),
                    failure: failure.clone(),
                };
                if is_wanted(edited, &rejected) {
                    found.push(rejected);
                    return ControlFlow::Break(Ending::Enough);
                }
            }
            ControlFlow::Continue(())
        })?;
        Ok(found)
    }

    fn judge(&mut self, state: &State) -> Result<Judgement, J::Error> {
        let id = StateId::of(state, self.options);
        if let Some(known) = self.judgements.get(&id) {
            return Ok(known.clone());
        } else if self.is_out_of_time() {
            return Ok(Judgement::Skipped);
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

    /// Works in rounds, so that the judge gets several new states at once. In a round, the known ones come first.
    fn judge_each(
        &mut self,
        states: &mut (dyn Iterator<Item = State> + Send),
        each: &mut (dyn FnMut(State, Judgement) -> ControlFlow<()> + Send),
    ) -> Result<(), J::Error> {
        const ROUND_STATES: usize = 64;
        let judgements = self.judgements;
        let options = self.options;
        loop {
            let round: Vec<State> = (&mut *states).take(ROUND_STATES).collect();
            if round.is_empty() {
                return Ok(());
            }
            let mut unknown = Vec::new();
            for state in round {
                match judgements.get(&StateId::of(&state, options)) {
                    Some(known) if each(state.clone(), known.clone()).is_break() => return Ok(()),
                    Some(_) => {}
                    None => unknown.push(state),
                }
            }
            let mut next = ControlFlow::Continue(());
            self.judge
                .judge_each(&mut unknown.into_iter(), &mut |state, judgement| {
                    next = each(state, judgement);
                    next
                })?;
            if next.is_break() {
                return Ok(());
            }
        }
    }
}
