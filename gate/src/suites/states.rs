//! Searching a trace for crash states and judging each. The first to fail is shrunk before it is shown.

use std::ops::{ControlFlow, RangeInclusive};

use crash_replay::{Coverage, ModelSet, OpKind, Options, SideFiles, SideMode, State, Tears, Trace};
use serde::{Deserialize, Serialize};

use super::tally::Tally;
use super::{account, diagnosis};
use crate::judge::{Judge, Phase};
use crate::layout::{Layout, is_side_path};
use crate::violation::Stop;

/// Every crash point of a trace.
pub(super) const ANYWHERE: RangeInclusive<usize> = 0..=usize::MAX;
/// Far above what any small scenario leaves.
const WHOLE_BUDGET: usize = 1_000_000;

/// How far one search goes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Depth {
    pub models: ModelSet,
    pub seed: u64,
    /// Past this many states, a model is sampled.
    pub budget: usize,
    /// Past this many states in all, a seeded sample of them is judged.
    pub judged_max: usize,
    /// Whether to cut each small write at every byte, or at one.
    pub every_tear: bool,
    /// Whether to try each lease and temporary file absent, empty and whole, or one seeded way.
    pub every_side_file: bool,
}

impl Depth {
    pub(crate) fn whole(models: ModelSet, seed: u64) -> Depth {
        Depth {
            every_tear: true,
            every_side_file: true,
            ..Depth::sampled(models, seed, WHOLE_BUDGET)
        }
    }

    /// About `budget` states of each model.
    pub(crate) fn sampled(models: ModelSet, seed: u64, budget: usize) -> Depth {
        Depth {
            models,
            seed,
            budget,
            judged_max: usize::MAX,
            every_tear: false,
            every_side_file: false,
        }
    }

    /// No more than `states` in all, for a store whose states are dear to judge.
    pub(crate) fn judging(models: ModelSet, seed: u64, states: usize) -> Depth {
        Depth {
            judged_max: states,
            ..Depth::sampled(models, seed, states)
        }
    }

    /// A sample that is `factor` times as large.
    pub(crate) fn times(self, factor: usize) -> Depth {
        Depth {
            budget: self.budget.saturating_mul(factor),
            judged_max: self.judged_max.saturating_mul(factor),
            ..self
        }
    }

    fn options<L: Layout>(&self, points: RangeInclusive<usize>) -> Options {
        let side_mode = if self.every_side_file {
            SideMode::EveryVariant
        } else {
            SideMode::OneVariant
        };
        let mut options = Options::default();
        options.models = self.models;
        options.seed = self.seed;
        options.points = points;
        options.budget = self.budget;
        options.tears = if self.every_tear {
            Tears::All
        } else {
            Tears::Seeded(1)
        };
        options.side_files = Some(SideFiles::new(side_mode, is_side_path::<L>));
        options
    }
}

/// The crash states of `trace`, the simplest of each phase first.
pub(super) fn find<L: Layout>(
    trace: &Trace,
    points: RangeInclusive<usize>,
    depth: &Depth,
    tally: &mut Tally,
) -> Result<Vec<State>, Stop> {
    let mut states = Vec::new();
    let summary = crash_replay::search(trace, &depth.options::<L>(points), |state| {
        states.push(state);
        ControlFlow::Continue(())
    });
    tally.is_sampled |= summary.map_err(Stop::unable)?.coverage() != Coverage::Exhaustive;
    Ok(tally.at_most(states, depth.judged_max, depth.seed))
}

/// Judges the crash states of a trace that begins in `phase`.
pub(super) fn judge_all<L: Layout>(
    judge: &mut Judge<'_, L>,
    trace: &Trace,
    phase: Phase<L>,
    points: RangeInclusive<usize>,
    depth: &Depth,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let timeline = judge.timeline_from(phase, trace);
    let timeline = timeline.map_err(|stop| stop.after(account::of_trace(judge.case, trace)))?;
    for state in find::<L>(trace, points.clone(), depth, tally)? {
        let phase = timeline.of(&state);
        if let Err(stop) = judge.state(phase, &state.image()) {
            let mut stop = shrunk_and_told(judge, phase, &state, stop);
            if judge.context.diagnoses {
                let options = depth.options::<L>(points);
                stop = stop.amend(|violation| {
                    violation.causes = diagnosis::causes(judge, &timeline, &state, &options);
                });
            }
            return Err(stop);
        }
        let digest = state.data_digest().0 as u64;
        if state.is_tear() {
            tally.tears.push(digest);
        } else {
            tally.cases.push(digest);
        }
    }
    Ok(())
}

/// Judges a loss of power at the end of a case's trace, and right after its last acknowledgement:
/// a store may sync as it closes, which must not hide that it acknowledged too soon.
pub(super) fn judge_the_end<L: Layout>(
    judge: &mut Judge<'_, L>,
    trace: &Trace,
    depth: &Depth,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let mut points = vec![after_last_mark(trace), trace.ops.len()];
    points.dedup();
    for point in points {
        let phase = judge.first_phase.clone();
        judge_all(judge, trace, phase, point..=point, depth, tally)?;
    }
    Ok(())
}

pub(super) fn after_last_mark(trace: &Trace) -> usize {
    let last_mark = trace
        .ops
        .iter()
        .rposition(|op| matches!(op.kind, OpKind::Mark(_)));
    last_mark.map_or(0, |mark| mark + 1)
}

/// Moves a violation to the simplest state that shows one, and adds the account of that state.
fn shrunk_and_told<L: Layout>(
    judge: &mut Judge<'_, L>,
    phase: &Phase<L>,
    state: &State,
    stop: Stop,
) -> Stop {
    if !stop.is_violation() {
        return stop;
    }
    let mut violation_in = |state: &State| {
        let stop = judge.state(phase, &state.image()).err();
        stop.filter(Stop::is_violation)
    };
    let simplest = crash_replay::shrink(state, |simpler| violation_in(simpler).is_some());
    let stop = violation_in(&simplest).unwrap_or(stop);
    let crash = account::illustrate(judge.case, &simplest);
    stop.after(account::of_crash::<L>(&crash))
        .amend(|violation| violation.crash = Some(crash))
}
