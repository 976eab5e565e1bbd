//! Searching a trace for crash states, judging each, and giving an account of the first to fail.

use std::ops::{ControlFlow, RangeInclusive};

use crash_replay::check::FileView;
use crash_replay::{Coverage, Mark, OpKind, Options, SideFiles, SideMode, State, Tears, Trace};

use super::at_most;
use super::crash::Depth;
use crate::report::{Crash, Fate, TracedOperation};
use crate::verify::case::Case;
use crate::verify::judge::{Judge, Phase, Timeline, is_side_path};
use crate::verify::stage::{STORE, store_files};
use crate::verify::subject::Subject;
use crate::verify::trial::Tally;
use crate::verify::violation::Stop;

/// An account shows no more of a trace than this.
const ACCOUNT_LINES_MAX: usize = 14;

/// Every crash point of a trace.
pub(super) const ANYWHERE: RangeInclusive<usize> = 0..=usize::MAX;

/// The crash states of `trace`, the simplest of each phase first.
pub(super) fn find<S: Subject>(
    trace: &Trace,
    points: RangeInclusive<usize>,
    depth: &Depth,
    tally: &mut Tally,
) -> Result<Vec<State>, Stop> {
    let mut options = Options::default();
    (options.models, options.seed, options.points, options.budget) =
        (depth.models, depth.seed, points, depth.budget);
    options.tears = if depth.every_tear {
        Tears::All
    } else {
        Tears::Seeded(1)
    };
    let side_mode = if depth.every_side_file {
        SideMode::EveryVariant
    } else {
        SideMode::OneVariant
    };
    options.side_files = Some(SideFiles::new(side_mode, is_side_path::<S>));
    let mut states = Vec::new();
    let summary = crash_replay::search(trace, &options, |state| {
        states.push(state);
        ControlFlow::Continue(())
    });
    tally.sampled |= summary.map_err(Stop::unable)?.coverage() != Coverage::Exhaustive;
    Ok(at_most(states, depth.judged_max, depth.seed, tally))
}

/// Judges the crash states of a trace that begins in `phase`.
pub(super) fn judge_all<S: Subject>(
    judge: &mut Judge<'_, S>,
    trace: &Trace,
    phase: Phase<S>,
    points: RangeInclusive<usize>,
    depth: &Depth,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let timeline = judge
        .timeline(trace, phase)
        .map_err(|stop| stop.after(story(judge.case, trace)))?;
    for state in find::<S>(trace, points, depth, tally)? {
        judge_one(judge, &timeline, &state)?;
        if state.is_tear() {
            &mut tally.tears
        } else {
            &mut tally.cases
        }
        .push(state.data_digest().0 as u64);
    }
    Ok(())
}

/// Judges a loss of power at the end of a case's trace, and right after its last acknowledgement:
/// a store may sync as it closes, which must not hide that it acknowledged too soon.
pub(super) fn judge_the_end<S: Subject>(
    judge: &mut Judge<'_, S>,
    trace: &Trace,
    depth: &Depth,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let mut points = vec![after_last_mark(trace), trace.ops.len()];
    points.dedup();
    points.into_iter().try_for_each(|point| {
        judge_all(
            judge,
            trace,
            judge.first_phase.clone(),
            point..=point,
            depth,
            tally,
        )
    })
}

pub(super) fn after_last_mark(trace: &Trace) -> usize {
    trace
        .ops
        .iter()
        .rposition(|op| matches!(op.kind, OpKind::Mark(_)))
        .map_or(0, |mark| mark + 1)
}

fn judge_one<S: Subject>(
    judge: &mut Judge<'_, S>,
    timeline: &Timeline<S>,
    state: &State,
) -> Result<(), Stop> {
    let phase = timeline.at(state.phase().map_or(0, |mark| mark + 1));
    let mut stop = match judge.state(phase, &state.image()) {
        Err(stop @ Stop::Violation(_)) => stop,
        other => return other,
    };
    let mut fails = |state: &State| {
        judge
            .state(phase, &state.image())
            .err()
            .filter(|stop| matches!(stop, Stop::Violation(_)))
    };
    let smallest = crash_replay::shrink(state, |simpler| fails(simpler).is_some());
    stop = fails(&smallest).unwrap_or(stop);
    let crash = illustrate(judge.case, &smallest);
    Err(stop
        .after(account(&crash))
        .amend(|violation| violation.crash = Some(crash)))
}

/// Each operation of a trace in words, with paths as the subject knows them.
fn describe<S: Subject>(case: &Case<S>, trace: &Trace) -> Vec<String> {
    let in_words = |(op, line): (&crash_replay::Op, String)| match op.kind {
        OpKind::Mark(Mark::Began(number)) => case.op(number).to_string(),
        OpKind::Mark(Mark::Acknowledged(_)) => "acknowledged".into(),
        _ => format!("  {}", line.replace(&format!(" {STORE}/"), " ")),
    };
    trace
        .ops
        .iter()
        .zip(trace.describe())
        .map(in_words)
        .collect()
}

/// The account of a trace that no crash cut.
pub(super) fn story<S: Subject>(case: &Case<S>, trace: &Trace) -> Vec<String> {
    abridge(describe(case, trace))
}

/// The account of a crash state.
pub(super) fn account_of<S: Subject>(case: &Case<S>, state: &State) -> Vec<String> {
    account(&illustrate(case, state))
}

fn account(crash: &Crash) -> Vec<String> {
    let line = |op: &TracedOperation| match op.fate {
        Fate::Lost => format!("{}: never reaches the disk", op.text),
        Fate::Partly => format!("{}: only part reaches the disk", op.text),
        Fate::Kept | Fate::Durable | Fate::Moot | Fate::Mark | Fate::NotReached => op.text.clone(),
    };
    let mut lines = abridge(
        crash
            .operations
            .iter()
            .filter(|op| op.fate != Fate::NotReached)
            .map(line)
            .collect(),
    );
    lines.push(format!("crash, as on {}", crash.fs));
    lines
}

/// Leaves out the lease's comings and goings, and all but the end of a long trace.
fn abridge(mut lines: Vec<String>) -> Vec<String> {
    lines.retain(|line| !line.contains(".lock"));
    if let Some(extra) = lines
        .len()
        .checked_sub(ACCOUNT_LINES_MAX)
        .filter(|&extra| extra > 1)
    {
        let (early, late) = lines.split_at(extra);
        let telling = early
            .iter()
            .filter(|line| line.ends_with("the disk"))
            .take(3)
            .cloned();
        lines = telling
            .chain([format!("… ({extra} earlier steps in all)")])
            .chain(late.iter().cloned())
            .collect();
    }
    lines
}

fn illustrate<S: Subject>(case: &Case<S>, state: &State) -> Crash {
    let (trace, fates) = (state.trace(), state.fates());
    let operations = describe(case, trace)
        .into_iter()
        .enumerate()
        .map(|(index, text)| {
            let fate = match fates.iter().find(|(unsynced, _)| *unsynced == index) {
                _ if index >= state.point() => Fate::NotReached,
                Some((_, fate)) => Fate::from(*fate),
                None if matches!(trace.ops[index].kind, OpKind::Mark(_)) => Fate::Mark,
                None => Fate::Durable,
            };
            TracedOperation {
                text,
                fate,
                note: None,
            }
        });
    let images = [
        trace.start.clone(),
        trace.end().unwrap_or_default(),
        state.image(),
    ];
    let [before, after, crashed] = images.map(|image| store_files(&image, S::is_data));
    let differing = || {
        crashed
            .keys()
            .chain(after.keys())
            .filter(|&path| crashed.get(path) != after.get(path))
    };
    let path = differing()
        .find(|&path| crashed.get(path) != before.get(path))
        .or(differing().next());
    let file = path.map(|path| {
        FileView::new(
            path.clone(),
            [&before, &after, &crashed].map(|files| files.get(path).map(Vec::as_slice)),
        )
    });
    Crash {
        fs: state.models(),
        operations: operations.collect(),
        file,
    }
}
