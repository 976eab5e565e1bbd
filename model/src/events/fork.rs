//! Which events a fork copies.

use std::collections::BTreeSet;

use super::Thread;
use super::row::{
    ITEM_COMPLETED, MANAGER_MESSAGE, Row, TURN_COMPLETED, TURN_REQUESTED, TURN_STARTED,
};

const INPUT_ACCEPTED: &str = "turn/input/accepted";
const COPIED_TYPES: [&str; 8] = [
    TURN_REQUESTED,
    TURN_STARTED,
    INPUT_ACCEPTED,
    ITEM_COMPLETED,
    "item/backgroundTask/completed",
    TURN_COMPLETED,
    "thread/compacted",
    MANAGER_MESSAGE,
];

/// The events to copy, or `None` if there is no such completed turn.
pub(super) fn copied_events<'a>(thread: &'a Thread, turn_id: Option<&str>) -> Option<Vec<&'a Row>> {
    let turn_id = completed_turns(thread, i64::MAX)
        .rfind(|completed| turn_id.is_none_or(|id| id == *completed))?;
    let end = thread
        .timeline(i64::MAX)
        .rfind(|row| row.turn_id.as_deref() == Some(turn_id))?
        .sequence;

    let completed: BTreeSet<&str> = completed_turns(thread, end).collect();
    let mut rows: Vec<&Row> = thread
        .timeline(end)
        .filter(|row| COPIED_TYPES.contains(&row.event_type.as_str()))
        .filter(|row| {
            row.turn_id
                .as_deref()
                .is_none_or(|id| completed.contains(id))
        })
        .collect();

    let text = |row: &Row, name| row.payload()?.text(name).cloned();
    let accepted: BTreeSet<_> = rows
        .iter()
        .filter(|row| row.is(INPUT_ACCEPTED))
        .filter_map(|row| text(row, "clientRequestId"))
        .collect();
    rows.retain(|row| {
        !row.is(TURN_REQUESTED) || text(row, "requestId").is_some_and(|id| accepted.contains(&id))
    });
    Some(rows)
}

fn completed_turns(thread: &Thread, through: i64) -> impl DoubleEndedIterator<Item = &str> {
    thread
        .timeline(through)
        .filter(|row| row.is(TURN_COMPLETED))
        .filter_map(|row| row.turn_id.as_deref())
}
