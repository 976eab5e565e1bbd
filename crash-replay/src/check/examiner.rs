//! Puts the crash states of a trace before the judge, several at a time.

use std::io;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::Progress;
use super::judge::{Judge, Promise};
use super::outcome::{Failure, Harm, ModelOutcome};
use crate::{Coverage, InvalidTrace, NoVerdict, Options, State, Summary, Trace, search, shrink};

pub(super) struct Examiner<'a> {
    pub judge: &'a Judge<'a>,
    pub options: Options,
    pub jobs: usize,
    pub cancel: &'a AtomicBool,
    pub progress: &'a (dyn Fn(Progress) + Sync),
}

/// A state that fails.
#[derive(Clone)]
pub(super) struct Failing {
    pub state: State,
    pub failure: Failure,
}

/// Every state of a trace, judged.
pub(super) struct Survey {
    pub passing: Vec<State>,
    pub failing: Vec<Failing>,
    pub models: Vec<ModelOutcome>,
}

impl Survey {
    pub fn coverage(&self) -> Coverage {
        self.models
            .iter()
            .map(|model| model.coverage)
            .max()
            .unwrap_or(Coverage::Exhaustive)
    }
}

impl From<InvalidTrace> for NoVerdict {
    fn from(cause: InvalidTrace) -> Self {
        io::Error::other(cause).into()
    }
}

pub(super) fn all_states(
    trace: &Trace,
    options: &Options,
) -> Result<(Vec<State>, Summary), NoVerdict> {
    let mut states = Vec::new();
    let summary = search(trace, options, |state| {
        states.push(state);
        ControlFlow::Continue(())
    })?;
    Ok((states, summary))
}

impl Examiner<'_> {
    /// `None` if the judge has given up.
    fn verdict(&self, state: &State) -> Result<Option<Option<Failure>>, NoVerdict> {
        let promise = Promise::at(state.trace(), state.point());
        match self.judge.recall(state.data_digest(), &promise) {
            None if !self.judge.has_given_up() => self
                .judge
                .judge(state.data_digest(), &promise, &state.image())
                .map(Some),
            known => Ok(known),
        }
    }

    pub fn survey(&self, trace: &Trace, stage: &'static str) -> Result<Survey, NoVerdict> {
        let (states, summary) = all_states(trace, &self.options)?;
        let verdicts = self.in_parallel(stage, &states, |state| self.verdict(state), |_| false)?;
        let mut models = Vec::new();
        for searched in summary.models {
            let own = || {
                states
                    .iter()
                    .zip(&verdicts)
                    .filter(|(state, _)| state.models().contains(searched.model))
            };
            let count = |kind| {
                own()
                    .filter(|(_, it)| matches!(it, Some(Some(failure)) if failure.kind == kind))
                    .count()
            };
            let judged = || own().filter(|(_, verdict)| verdict.is_some());
            let coverage = match searched.coverage {
                _ if judged().count() < own().count() => Coverage::CutShort,
                Coverage::Exhaustive if !searched.all_tears => Coverage::Sampled,
                coverage => coverage,
            };
            models.push(ModelOutcome {
                fs: searched.model,
                states: judged().count(),
                tears: judged().filter(|(state, _)| state.is_tear()).count(),
                exhaustive: coverage == Coverage::Exhaustive,
                coverage,
                corrupt: count(Harm::Corrupt),
                undone: count(Harm::Undone),
            });
        }
        let mut survey = Survey {
            passing: Vec::new(),
            failing: Vec::new(),
            models,
        };
        for (state, verdict) in states.into_iter().zip(verdicts) {
            match verdict {
                Some(Some(failure)) => survey.failing.push(Failing { state, failure }),
                Some(None) => survey.passing.push(state),
                None => {}
            }
        }
        Ok(survey)
    }

    /// The failing states that `wanted` accepts, among those already judged. If there is none, the others are
    /// judged until one turns up, so an empty answer covers the whole search.
    pub fn some_failing(
        &self,
        trace: &Trace,
        wanted: &(dyn Fn(&Failing) -> bool + Sync),
    ) -> Result<Vec<Failing>, NoVerdict> {
        let (states, _) = all_states(trace, &self.options)?;
        let keep = |state: &State, verdict: Option<Option<Failure>>| {
            verdict
                .flatten()
                .map(|failure| Failing {
                    state: state.clone(),
                    failure,
                })
                .filter(wanted)
        };
        let recall = |state: &State| {
            self.judge
                .recall(state.data_digest(), &Promise::at(trace, state.point()))
        };
        let known: Vec<_> = states
            .iter()
            .filter_map(|state| keep(state, recall(state)))
            .collect();
        if !known.is_empty() {
            return Ok(known);
        }
        let found = self.in_parallel(
            "finding fixes",
            &states,
            |state| Ok(keep(state, self.verdict(state)?)),
            Option::is_some,
        )?;
        Ok(found.into_iter().flatten().take(1).collect())
    }

    /// The simplest state like this one that fails in the same way and that `wanted` accepts.
    pub fn simplify(
        &self,
        failing: &Failing,
        wanted: &dyn Fn(&Failing) -> bool,
    ) -> Result<Failing, NoVerdict> {
        let mut error = None;
        let mut fails = |state: &State| {
            let failure = self
                .verdict(state)
                .map_err(|cause| error = Some(cause))
                .ok()???;
            Some(Failing {
                state: state.clone(),
                failure,
            })
            .filter(|it| it.failure.kind == failing.failure.kind && wanted(it))
        };
        let simplest = shrink(&failing.state, |state| fails(state).is_some());
        let simplest = fails(&simplest).unwrap_or_else(|| failing.clone());
        error.map_or(Ok(simplest), Err)
    }

    /// The results for `items` in order, up to and a little past the first that `is_last` accepts.
    pub fn in_parallel<T: Sync, R: Send>(
        &self,
        stage: &'static str,
        items: &[T],
        work: impl Fn(&T) -> Result<R, NoVerdict> + Sync,
        is_last: impl Fn(&R) -> bool + Sync,
    ) -> Result<Vec<R>, NoVerdict> {
        let (next, stop) = (AtomicUsize::new(0), AtomicBool::new(false));
        let worker = || {
            let mut results = Vec::new();
            while !stop.load(Ordering::Relaxed) {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(item) = items.get(index) else { break };
                (self.progress)(Progress {
                    stage,
                    done: index,
                    total: items.len(),
                });
                let result = if self.cancel.load(Ordering::Relaxed) {
                    Err(NoVerdict::Cancelled)
                } else {
                    work(item)
                };
                stop.fetch_or(result.as_ref().map_or(true, &is_last), Ordering::Relaxed);
                results.push((index, result));
            }
            results
        };
        let mut results = std::thread::scope(|scope| {
            let others: Vec<_> = (1..self.jobs.min(items.len()))
                .map(|_| scope.spawn(worker))
                .collect();
            let mut results = worker();
            for other in others {
                results.extend(
                    other
                        .join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                );
            }
            results
        });
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}
