//! Random operations. Histories are mostly pruned and well formed, as bb leaves them.

use std::collections::VecDeque;

use arbitrary::{Result, Unstructured};
use crashgate_model::events::{Row, Thread};

use super::op::{Line, Op};
use super::script::{FLAWS, KINDS, Script, TIGHT_BYTE_BUDGET, VARIATIONS, item};
use super::state::State;

const THREADS: [&str; 5] = ["a", "a", "a", "b", "é'; --"];
const TEXTS: [&str; 5] = ["done", "does \"it\"\n", "🙂 世界\u{2028}", "a\u{0}b", ""];

pub(super) fn op(earlier: &[&Op], u: &mut Unstructured<'_>) -> Result<Op> {
    let mut state = State::default();
    earlier.iter().for_each(|op| _ = state.step(op));
    let name = *u.choose(&THREADS)?;
    let thread = state
        .events
        .threads()
        .get(name)
        .cloned()
        .unwrap_or_default();
    let history: Vec<&Row> = thread.timeline(i64::MAX).collect();
    let script = Script::new(name).after(history.last().map_or(0, |row| row.sequence));
    if history.is_empty() {
        return turns(script, u);
    }
    let some_row = *u.choose(&history)?;
    Ok(match u.int_in_range(0..=23)? {
        ..=5 => turns(script, u)?,
        6..=13 => Op::Sweep {
            max_advances: *u.choose(&[None, None, Some(1), Some(2)])?,
            row_limit: *u.choose(&[500, 500, 500, 500, 128, 64, 64, 12, 9, 2])?,
            byte_budget: *u.choose(&[
                1 << 20,
                1 << 20,
                TIGHT_BYTE_BUDGET,
                TIGHT_BYTE_BUDGET,
                300,
            ])?,
        },
        14 => Op::Checkpoint,
        15..=16 => {
            let turn = some_row
                .turn_id
                .clone()
                .filter(|_| u.arbitrary().unwrap_or(false));
            Op::Fork {
                thread: name.into(),
                into: (*u.choose(&["b", "fork", "fork"])?).into(),
                turn,
            }
        }
        17..=18 => {
            let last_request = history
                .iter()
                .rfind(|row| row.event_type == "client/turn/requested");
            let at = if u.arbitrary()? {
                some_row
            } else {
                last_request.unwrap_or(&some_row)
            };
            Op::Rewind {
                thread: name.into(),
                cutoff: at.sequence,
            }
        }
        19..=20 => (*u.choose(earlier)?).clone(),
        // Ends a turn late, or once more.
        21 => script
            .with(|script| script.end_turn(some_row.turn_id.clone()))
            .import(),
        // Fills a gap, or else takes a sequence that is in use.
        22 => {
            let gap = history
                .windows(2)
                .find(|pair| pair[0].sequence + 1 < pair[1].sequence);
            let below = gap.map_or(some_row.sequence - 1, |pair| pair[0].sequence);
            script.after(below).with(|script| script.note(1)).import()
        }
        _ => copy_of(&thread, u.choose(&["copy", name])?),
    })
}

/// The thread's physical rows, as `export --with-history` gives them.
fn copy_of(thread: &Thread, into: &str) -> Op {
    let renamed = |row: &Row| {
        let rename =
            |text: &str| text.replace(&format!("\"{}-", row.thread_id), &format!("\"{into}-"));
        let (id, metadata) = (
            row.id.replacen(&row.thread_id, into, 1),
            row.completed_item_history.as_deref(),
        );
        Line(Row {
            id,
            thread_id: into.into(),
            completed_item_history: metadata.map(rename),
            ..row.clone()
        })
    };
    Op::Import(thread.physical().map(renamed).collect())
}

fn turns(mut script: Script, u: &mut Unstructured<'_>) -> Result<Op> {
    for _ in 0..u.int_in_range(1..=2)? {
        script.begin_turn(u.ratio(5, 6)?);
        let ids = (0..u.int_in_range(1..=4)?).map(|number| format!("i{number}"));
        let mut open = ids
            .map(|id| lifecycle(&id, u))
            .collect::<Result<Vec<_>>>()?;
        while !open.is_empty() {
            // Mostly one item at a time, and sometimes several at once.
            let next = if u.ratio(1, 4)? {
                u.choose_index(open.len())?
            } else {
                0
            };
            script.last_sequence += i64::from(u.ratio(1, 10)?);
            open[next]
                .pop_front()
                .into_iter()
                .for_each(|row| script.push(row));
            open.retain(|rows| !rows.is_empty());
        }
        if u.ratio(9, 10)? {
            script.end_turn(None);
        }
    }
    Ok(script.import())
}

fn lifecycle(id: &str, u: &mut Unstructured<'_>) -> Result<VecDeque<Row>> {
    let quirk = match u.int_in_range(0..=2)? {
        0 => None,
        1 => Some(u.choose(&VARIATIONS)?),
        _ => Some(u.choose(&FLAWS)?),
    };
    let any_kind = u.choose_index(KINDS.len())?;
    let mut rows = item(
        quirk.and_then(|(kind, _)| *kind).unwrap_or(any_kind),
        id,
        u.choose(&TEXTS)?,
    );
    quirk.iter().for_each(|(_, change)| change(&mut rows));
    Ok(rows.into())
}
