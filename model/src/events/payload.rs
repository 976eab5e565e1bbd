//! The shapes that payloads must have before their lifecycle is compacted.

use super::row::{
    AGENT_MESSAGE, COMMAND, COMMAND_DELTA, FILE_CHANGE, ITEM_COMPLETED, ITEM_STARTED, KINDS,
    REASONING, Row, TURN_COMPLETED,
};
use crate::json::{Object, Value};
use crate::lines;

/// The payload of a start, delta, completion or settling row of `candidate`, if it is well formed.
pub(super) fn well_formed(row: &Row, candidate: &Row) -> Option<Object> {
    let payload = row.payload()?;
    let has_provider = row.provider_thread_id.is_some()
        || payload.text("providerThreadId").is_some()
        || (row.is(TURN_COMPLETED) && payload.get("providerThreadId") == Some(&Value::Null));
    let has_shape = match row.event_type.as_str() {
        ITEM_STARTED | ITEM_COMPLETED => payload.object("item").is_some_and(is_item),
        TURN_COMPLETED => is_turn_completion(&payload),
        _ => is_delta(&payload, row),
    };
    let agrees = |name, column: &Option<String>| {
        let column = column.as_deref().map(Value::from);
        payload
            .object("item")
            .and_then(|item| item.get(name))
            .is_none_or(|value| Some(value) == column.as_ref())
    };
    let is_foldable_kind = |kind: &String| KINDS.iter().any(|(name, _)| name == kind);
    let fits_metadata =
        row.is(TURN_COMPLETED) || row.item_kind.as_ref().is_none_or(is_foldable_kind);
    let is_well_formed = has_provider
        && fits_metadata
        && has_shape
        && agrees("id", &candidate.item_id)
        && agrees("type", &candidate.item_kind)
        && lines::has_exact_numbers(row.data.as_bytes());
    is_well_formed.then_some(payload)
}

fn is_string(value: &Value) -> bool {
    value.as_text().is_some()
}

fn strings(object: &Object, names: &[&str]) -> bool {
    names.iter().all(|name| object.text(name).is_some())
}

fn optional(object: &Object, names: &[&str], is_valid: impl Fn(&Value) -> bool) -> bool {
    names
        .iter()
        .filter_map(|name| object.get(name))
        .all(is_valid)
}

fn array_of(object: &Object, name: &str, is_valid: impl Fn(&Value) -> bool) -> bool {
    object
        .array(name)
        .is_some_and(|elements| elements.iter().all(is_valid))
}

fn is_delta(payload: &Object, row: &Row) -> bool {
    strings(payload, &["itemId", "delta"])
        && optional(payload, &["parentToolCallId"], is_string)
        && (!row.is(COMMAND_DELTA)
            || optional(payload, &["reset"], |reset| matches!(reset, Value::Bool(_))))
}

fn is_turn_completion(payload: &Object) -> bool {
    payload.has_one_of("status", &["completed", "failed", "interrupted"])
        && optional(payload, &["error"], |error| {
            error
                .as_object()
                .is_some_and(|error| strings(error, &["message"]))
        })
        && optional(payload, &["providerCheckpointId"], is_string)
}

fn is_item(item: &Object) -> bool {
    let has_statuses = item
        .has_one_of("status", &["pending", "completed", "failed", "interrupted"])
        && (item.get("approvalStatus") == Some(&Value::Null)
            || item.has_one_of("approvalStatus", &["waiting_for_approval", "denied"]));
    let has_fields = match item.text("type").and_then(|kind| kind.to_utf8()).as_deref() {
        Some(AGENT_MESSAGE) => strings(item, &["text"]),
        Some(REASONING) => {
            array_of(item, "summary", is_string) && array_of(item, "content", is_string)
        }
        Some(COMMAND) => {
            has_statuses
                && strings(item, &["command", "cwd"])
                && optional(item, &["aggregatedOutput"], is_string)
                && optional(item, &["exitCode", "durationMs"], |value| {
                    value.as_number().is_some()
                })
        }
        Some(FILE_CHANGE) => has_statuses && array_of(item, "changes", is_change),
        _ => false,
    };
    has_fields && strings(item, &["id"]) && optional(item, &["parentToolCallId"], is_string)
}

fn is_change(change: &Value) -> bool {
    change.as_object().is_some_and(|change| {
        strings(change, &["path"])
            && change.has_one_of("kind", &["add", "delete", "update"])
            && optional(change, &["movePath", "diff"], is_string)
    })
}
