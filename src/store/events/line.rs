//! One line of an import: a table row, as a JSON object with the column names.

use super::history::History;
use super::{Event, StoredEvent};
use crate::store::json::{Raw, scan_object};

const NAMES: [&str; 14] = [
    "id",
    "thread_id",
    "environment_id",
    "scope_kind",
    "turn_id",
    "provider_thread_id",
    "sequence",
    "type",
    "item_id",
    "item_kind",
    "parent_tool_call_id",
    "data",
    "completed_item_history",
    "created_at",
];

/// A row on its way in. Where it has no sequence or time, `row` holds 0.
pub(super) struct Incoming {
    pub row: StoredEvent,
    pub has_sequence: bool,
    pub has_time: bool,
}

impl Incoming {
    /// The logical events that it stands for.
    pub(super) fn events(&self) -> Result<Vec<Event>, String> {
        let owner = self.row.event.clone();
        let mut events = Vec::new();
        match &self.row.completed_item_history {
            Some(metadata) => History::decode(metadata, &owner)?.unfold(owner, &mut events),
            None => events.push(owner),
        }
        Ok(events)
    }
}

/// A null member counts as missing.
struct Columns<'a>([Option<Raw<'a>>; NAMES.len()]);

impl<'a> Columns<'a> {
    fn of(line: &'a str) -> Result<Columns<'a>, String> {
        let mut values = [None; NAMES.len()];
        let mut unknown = None;
        let scanned = scan_object(line, |name, value| {
            match NAMES.iter().position(|&it| it == name.spelling()) {
                Some(index) => values[index] = Some(value).filter(|value| !value.is_null()),
                None => _ = unknown.get_or_insert(name),
            }
        });
        scanned.map_err(|error| error.to_string())?;
        match unknown {
            Some(name) => Err(format!(
                "\"{}\" is not a column; they are {}",
                name.spelling(),
                NAMES.join(", ")
            )),
            None => Ok(Columns(values)),
        }
    }

    fn get(&self, name: &str) -> Option<Raw<'a>> {
        self.0[NAMES
            .iter()
            .position(|&it| it == name)
            .expect("a column's name")]
    }

    fn text(&self, name: &str) -> Result<Option<String>, String> {
        let cause = || format!("\"{name}\" must be a string of valid Unicode");
        self.get(name)
            .map(|value| value.as_string().ok_or_else(cause))
            .transpose()
    }

    fn name(&self, name: &str) -> Result<String, String> {
        self.text(name)?
            .filter(|text| !text.is_empty())
            .ok_or_else(|| format!("\"{name}\" is missing or empty"))
    }

    fn integer(&self, name: &str) -> Result<Option<i64>, String> {
        let cause = || format!("\"{name}\" must be a whole number below 2^53");
        self.get(name)
            .map(|value| value.as_integer().ok_or_else(cause))
            .transpose()
    }
}

pub(super) fn parse(line: &str) -> Result<Incoming, String> {
    let columns = Columns::of(line)?;
    let sequence = columns.integer("sequence")?;
    let created_at = columns.integer("created_at")?;
    if sequence.is_some_and(|sequence| sequence < 1) {
        return Err("\"sequence\" must be at least 1".into());
    }
    let turn_id = columns.text("turn_id")?;
    let scope_kind = if turn_id.is_some() { "turn" } else { "thread" };
    if columns
        .text("scope_kind")?
        .is_some_and(|given| given != scope_kind)
    {
        return Err(
            "\"scope_kind\" must be \"turn\" with a turn_id, or \"thread\" without one".into(),
        );
    }
    let data = match columns.get("data") {
        Some(object) if object.source().starts_with('{') => object.source().into(),
        _ => columns.text("data")?.unwrap_or_else(|| "{}".into()),
    };
    let event = Event {
        id: columns.name("id")?,
        thread_id: columns.name("thread_id")?,
        environment_id: columns.text("environment_id")?,
        scope_kind: scope_kind.into(),
        turn_id,
        provider_thread_id: columns.text("provider_thread_id")?,
        sequence: sequence.unwrap_or(0),
        event_type: columns.name("type")?,
        item_id: columns.text("item_id")?,
        item_kind: columns.text("item_kind")?,
        parent_tool_call_id: columns.text("parent_tool_call_id")?,
        data,
        created_at: created_at.unwrap_or(0),
    };
    if let Some(metadata) = columns.text("completed_item_history")? {
        History::decode(&metadata, &event)?;
        let row = StoredEvent {
            event,
            completed_item_history: Some(metadata),
        };
        return Ok(Incoming {
            row,
            has_sequence: true,
            has_time: created_at.is_some(),
        });
    }
    let row = StoredEvent {
        event,
        completed_item_history: None,
    };
    Ok(Incoming {
        row,
        has_sequence: sequence.is_some(),
        has_time: created_at.is_some(),
    })
}
