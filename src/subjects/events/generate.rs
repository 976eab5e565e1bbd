//! Random operations. Histories are mostly pruned and well formed, as bb leaves them.

use std::collections::VecDeque;

use arbitrary::{Result, Unstructured};
use crashgate_model::events::{Row, Thread};
use serde_json::{Value, json};

use super::op::{Line, Op};
use super::script::{
    FLAWS, KINDS, Script, TIGHT_BYTE_BUDGET, VARIATIONS, add_members, event, item, replace,
};
use super::state::State;
use crate::subjects::values;

const THREADS: [&str; 6] = ["a", "a", "a", "b", "A", "é'; --"];
const TEXTS: [&str; 5] = ["done", "does \"it\"\n", "🙂 世界\u{2028}", "a\u{0}b", ""];

/// Events that belong to no item. A fork inherits the first three.
const BYSTANDERS: [&str; 5] = [
    "thread/compacted",
    "item/backgroundTask/completed",
    "system/manager/user_message",
    "thread/tokenUsage/updated",
    "system/error",
];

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
    // Most that can go wrong takes a folded lifecycle, and a sequence at one of its ends.
    let edges = edges_of_folds(&thread, &history);
    let has_just_imported = matches!(earlier.last(), Some(Op::Import(_)));
    if edges.is_empty() && has_just_imported && u.arbitrary()? {
        return Ok(Op::sweep(None));
    }
    let some_row = match edges.is_empty() || u.arbitrary()? {
        true => *u.choose(&history)?,
        false => *u.choose(&edges)?,
    };
    Ok(match u.int_in_range(0..=30)? {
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
        23..=24 => Op::Append(bystanders(script, u)?),
        // The new row before it must be refused with it.
        25..=27 => {
            let mut rows = script.with(|script| script.note(2)).rows;
            rows.push(changed_in_one_column(some_row, u)?);
            Op::Import(rows.into_iter().map(Line).collect())
        }
        28..=29 => script
            .after(some_row.sequence - 1)
            .with(Script::stranger)
            .import(),
        _ => copy_of(&thread, u.choose(&["copy", name])?),
    })
}

/// The first and last event of each folded lifecycle, and those beside them.
fn edges_of_folds<'h>(thread: &Thread, history: &[&'h Row]) -> Vec<&'h Row> {
    let owners = thread
        .physical()
        .filter(|row| row.completed_item_history.is_some());
    let mut edges = Vec::new();
    for owner in owners {
        for (position, row) in history.iter().enumerate() {
            if row.id == owner.id || row.sequence == owner.sequence {
                let around = position.saturating_sub(1)..history.len().min(position + 2);
                edges.extend(&history[around]);
            }
        }
    }
    edges
}

fn bystander(u: &mut Unstructured<'_>) -> Result<Row> {
    let mut row = event(u.choose(&BYSTANDERS)?, json!({"text": u.choose(&TEXTS)?}));
    add_members(&mut row, &format!(r#""n":0{}"#, values::members(2, u)?));
    Ok(row)
}

fn bystanders(mut script: Script, u: &mut Unstructured<'_>) -> Result<Vec<Line>> {
    for _ in 0..u.int_in_range(1..=3)? {
        script.push(bystander(u)?);
    }
    Ok(script.rows.into_iter().map(Line).collect())
}

/// Another event with the same id, which an import must not pass over as a repeat.
fn changed_in_one_column(row: &Row, u: &mut Unstructured<'_>) -> Result<Row> {
    let mut row = row.clone();
    let other = Some("changed".to_owned());
    match u.int_in_range(0..=10)? {
        0 => row.sequence += 1000,
        1 => row.created_at += 1,
        2 => row.event_type += "2",
        3 => row.environment_id = other,
        4 => row.provider_thread_id = other,
        5 => row.item_id = other,
        6 => row.item_kind = other,
        7 => row.parent_tool_call_id = other,
        8 => (row.turn_id, row.scope_kind) = (other, "turn".into()),
        _ => add_members(&mut row, r#""changed":1"#),
    }
    Ok(row)
}

/// Gives the rows one member whose values are near twins, so that folding may share only some.
fn add_twins(rows: &mut [Row], u: &mut Unstructured<'_>) -> Result<()> {
    let twins = u.int_in_range(0..=255)?;
    let name = u.choose(&["x", "0", r#"q\"\n"#, "result", "resultText", "truncation"])?;
    let is_in_item = u.arbitrary()?;
    let usual = values::twin_value(twins, u)?;
    for row in rows {
        let value = if u.arbitrary()? {
            usual.clone()
        } else {
            values::twin_value(twins, u)?
        };
        let members = format!(r#""{name}":{value}{}"#, values::members(1, u)?);
        match (u.ratio(1, 6)?, is_in_item) {
            (true, _) => {}
            (false, true) => replace(row, r#""item":{"#, &format!(r#""item":{{{members},"#)),
            (false, false) => add_members(row, &members),
        }
    }
    Ok(())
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

/// Changes that nobody chose for a rule, so that the model alone says whether the lifecycle may fold.
fn vary_freely(rows: &mut Vec<Row>, text: &str, u: &mut Unstructured<'_>) -> Result<()> {
    if u.ratio(1, 3)? {
        rows.remove(0);
    }
    if u.arbitrary()? {
        vary_a_column(rows, u)?;
    }
    // A delta may lie anywhere in the whole text, overlap it, or hold more.
    let letters: Vec<char> = format!("<{text}>").chars().collect();
    for row in rows {
        let mut payload: Value = serde_json::from_str(&row.data).expect("a new item is JSON");
        if let Some(delta) = payload.get_mut("delta") {
            let from = u.int_in_range(0..=2)?;
            let to = letters.len() - u.int_in_range(0..=2)?;
            *delta = String::from_iter(&letters[from.min(to)..to]).into();
        }
        if u.ratio(1, 10)? {
            spoil_a_member(&mut payload, u)?;
        }
        row.data = payload.to_string();
    }
    Ok(())
}

/// Gives the rows one value in a column that folding keeps only once, and then one of them any value, or none.
fn vary_a_column(rows: &mut [Row], u: &mut Unstructured<'_>) -> Result<()> {
    let columns: [fn(&mut Row) -> &mut Option<String>; 3] = [
        |row| &mut row.environment_id,
        |row| &mut row.provider_thread_id,
        |row| &mut row.parent_tool_call_id,
    ];
    let values = [None, Some("one"), Some("two")];
    let (column, shared) = (u.choose(&columns)?, u.choose(&values[..2])?);
    for row in &mut *rows {
        *column(row) = shared.map(String::from);
    }
    *column(&mut rows[u.choose_index(rows.len())?]) = u.choose(&values)?.map(String::from);
    Ok(())
}

/// Removes one member of a payload or of its item, or gives it a value of any type.
fn spoil_a_member(payload: &mut Value, u: &mut Unstructured<'_>) -> Result<()> {
    let object = match payload.get("item").is_some() && u.ratio(3, 4)? {
        true => &mut payload["item"],
        false => payload,
    };
    let members = object.as_object_mut().expect("both are objects");
    let names: Vec<String> = members.keys().cloned().collect();
    let name = u.choose(&names)?;
    let values = [
        json!(null),
        json!(""),
        json!("other"),
        json!(7),
        json!([]),
        json!({}),
    ];
    match u.ratio(1, 3)? {
        true => members.shift_remove(name),
        false => members.insert(name.clone(), u.choose(&values)?.clone()),
    };
    Ok(())
}

fn lifecycle(id: &str, u: &mut Unstructured<'_>) -> Result<VecDeque<Row>> {
    let quirk = match u.int_in_range(0..=2)? {
        0 => None,
        1 => Some(u.choose(&VARIATIONS)?),
        _ => Some(u.choose(&FLAWS)?),
    };
    let any_kind = u.choose_index(KINDS.len())?;
    let text = u.choose(&TEXTS)?;
    let kind = quirk.and_then(|(kind, _)| *kind).unwrap_or(any_kind);
    let mut rows = item(kind, id, text);
    match quirk {
        Some((_, change)) => change(&mut rows),
        None => {
            vary_freely(&mut rows, text, u)?;
            add_twins(&mut rows, u)?;
        }
    }
    if u.ratio(1, 5)? {
        rows.insert(u.choose_index(rows.len())?, bystander(u)?);
    }
    Ok(rows.into())
}
