//! Telling a trace, or one of its crash states, to a reader: in the store's own words, and briefly.

use std::path::Path;

use crash_replay::FileView;
use crash_replay::{Mark, OpKind, State, Trace};

use crate::case::Case;
use crate::layout::{Layout, is_side_path, names_a_lease};
use crate::mount::{STORE, in_store};
use crate::report::{Crash, Fate, TracedOperation};

/// An account shows no more of the end of a trace than this.
const LINES_MAX: usize = 14;
/// Before those lines, it shows this many of the earlier operations that were lost.
const EARLIER_LOSSES_MAX: usize = 3;

struct Line {
    text: String,
    is_loss: bool,
}

/// The account of a trace that no crash cut.
pub(super) fn of_trace<L: Layout>(case: &Case<L>, trace: &Trace) -> Vec<String> {
    let lines = describe(case, trace).into_iter().map(|text| Line {
        text,
        is_loss: false,
    });
    abridge::<L>(lines.collect())
}

/// The account of a crash state.
pub(super) fn of_crash<L: Layout>(crash: &Crash) -> Vec<String> {
    let begun = crash
        .operations
        .iter()
        .filter(|op| op.fate != Fate::NotReached);
    let lines = begun.map(|op| {
        let text = match op.fate {
            Fate::Lost => format!("{}: never reaches the disk", op.text),
            Fate::Partly => format!("{}: only part reaches the disk", op.text),
            _ => op.text.clone(),
        };
        let is_loss = op.fate.is_loss();
        Line { text, is_loss }
    });
    let mut account = abridge::<L>(lines.collect());
    account.push(format!("crash, as on {}", crash.fs));
    account
}

/// One operation of a trace, in words.
pub(super) fn call<L: Layout>(case: &Case<L>, trace: &Trace, index: usize) -> String {
    let line = describe(case, trace).swap_remove(index);
    let without_number = line.trim_start().split_once(' ');
    format!("`{}`", without_number.map_or("", |(_, call)| call))
}

/// A power cut in a few lines: where it came, and what it undid.
pub(super) fn of_losses<L: Layout>(case: &Case<L>, state: &State) -> Vec<String> {
    let call = |index| call(case, state.trace(), index);
    let is_a_call = |index: &usize| !matches!(state.trace().ops[*index].kind, OpKind::Mark(_));
    let mut lines = vec![match (0..state.point()).rfind(is_a_call) {
        Some(last) => format!("  the power fails after {}", call(last)),
        None => "  the power fails".into(),
    }];
    for (index, fate) in state.fates() {
        match Fate::from(fate) {
            Fate::Lost => lines.push(format!("  {} never reaches the disk", call(index))),
            Fate::Partly => lines.push(format!("  only part of {} reaches the disk", call(index))),
            _ => {}
        }
    }
    lines.retain(|line| line.contains("the power fails") || !names_a_lease::<L>(line));
    lines
}

/// What became of each operation in `state`, and the file that shows it best.
pub(super) fn illustrate<L: Layout>(case: &Case<L>, state: &State) -> Crash {
    let trace = state.trace();
    let unsynced = state.fates();
    let fate_of = |index: usize| {
        if index >= state.point() {
            return Fate::NotReached;
        }
        match unsynced.iter().find(|(op, _)| *op == index) {
            Some((_, fate)) => Fate::from(*fate),
            None if matches!(trace.ops[index].kind, OpKind::Mark(_)) => Fate::Mark,
            None => Fate::Durable,
        }
    };
    let texts = describe(case, trace).into_iter().enumerate();
    let operations = texts.map(|(index, text)| TracedOperation {
        text,
        fate: fate_of(index),
        note: None,
        place: None,
    });
    Crash {
        fs: state.models(),
        operations: operations.collect(),
        file: most_telling_file::<L>(state),
    }
}

fn most_telling_file<L: Layout>(state: &State) -> Option<FileView> {
    let trace = state.trace();
    let trees = [&trace.start, &trace.end().ok()?, &state.image()];
    let mut file = FileView::most_telling(trees, |path| !is_side_path::<L>(path))?;
    file.path = in_store(Path::new(&file.path))?.into();
    Some(file)
}

/// Each operation of a trace in words, with paths as the store knows them.
fn describe<L: Layout>(case: &Case<L>, trace: &Trace) -> Vec<String> {
    let folder = format!(" {STORE}/");
    let lines = trace.ops.iter().zip(trace.describe());
    let in_words = lines.map(|(op, line)| match op.kind {
        OpKind::Mark(Mark::Began(number)) => case.op(number).to_string(),
        OpKind::Mark(Mark::Acknowledged(_)) => "acknowledged".into(),
        _ => format!("  {}", line.replace(&folder, " ")),
    });
    in_words.collect()
}

/// Leaves out the lease's comings and goings, and all but the end of a long trace.
fn abridge<L: Layout>(mut lines: Vec<Line>) -> Vec<String> {
    lines.retain(|line| !names_a_lease::<L>(&line.text));
    let extra = lines.len().saturating_sub(LINES_MAX);
    // One line is not worth a line that says it was left out.
    if extra <= 1 {
        return lines.into_iter().map(|line| line.text).collect();
    }
    let late = lines.split_off(extra);
    let earlier_losses = lines.into_iter().filter(|line| line.is_loss);
    let mut account: Vec<_> = earlier_losses
        .take(EARLIER_LOSSES_MAX)
        .map(|line| line.text)
        .collect();
    account.push(format!("… ({extra} earlier steps in all)"));
    account.extend(late.into_iter().map(|line| line.text));
    account
}
