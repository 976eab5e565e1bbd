//! The `completed_item_history` column.

use super::row::{FILE_DELTA, ITEM_COMPLETED, ITEM_STARTED, KINDS, Row};
use crate::json::{FOLDED_DEPTH_MAX, Object, Value};

const VERSION: Value = Value::Number(1.0);
/// The arrays that enclose a record's `rest`.
const WRAPPING_DEPTH: usize = 5;
const NEVER_SHARED: [&str; 1] = ["item"];
/// The owner's output may be truncated later.
const NEVER_SHARED_IN_ITEM: [&str; 4] = ["aggregatedOutput", "result", "resultText", "truncation"];

/// The metadata that lets `completion` stand for `sources` too. All their payloads are objects.
pub(super) fn encode(completion: &Row, sources: &[Row]) -> String {
    let owner = completion.payload().unwrap_or_default();
    let integer = |integer: i64| Value::Number(integer as f64);
    let record = |source: &Row| {
        let (mut rest, shared) =
            split(&source.payload().unwrap_or_default(), &owner, &NEVER_SHARED);
        let mut shared_in_item = Vec::new();
        if let (Some(item), Some(owner_item)) = (rest.object("item"), owner.object("item")) {
            let item_rest;
            (item_rest, shared_in_item) = split(item, owner_item, &NEVER_SHARED_IN_ITEM);
            rest.set("item", item_rest);
        }
        Value::Array(vec![
            source.id.as_str().into(),
            integer(source.sequence),
            integer(source.created_at),
            source.event_type.as_str().into(),
            source.item_kind.as_deref().map_or(Value::Null, Value::from),
            Value::Array(vec![rest.into(), shared.into(), shared_in_item.into()]),
        ])
    };
    let history = Value::Array(vec![
        VERSION,
        Value::Array(sources.iter().map(record).collect()),
    ]);
    Value::Array(vec![
        VERSION,
        integer(completion.sequence),
        integer(completion.created_at),
        history,
    ])
    .to_string()
}

/// The members that stay, and the names of those that `owner` has too.
fn split(object: &Object, owner: &Object, never_shared: &[&str]) -> (Object, Vec<Value>) {
    let (shared, rest): (Vec<_>, Vec<_>) = object.members().cloned().partition(|(name, value)| {
        !name.is_one_of(never_shared) && owner.member(name) == Some(value)
    });
    (
        rest.into_iter().collect(),
        shared
            .into_iter()
            .map(|(name, _)| Value::String(name))
            .collect(),
    )
}

/// The rows that `owner` stands for, its completion last, or `None` if they cannot be restored.
///
/// The caller checks that no id or sequence repeats.
pub(super) fn decode(owner: &Row, metadata: &str) -> Option<Vec<Row>> {
    let metadata =
        Value::parse(metadata, FOLDED_DEPTH_MAX + WRAPPING_DEPTH).filter(Value::is_finite)?;
    let [version, sequence, created_at, history] = metadata.as_array()? else {
        return None;
    };
    let [history_version, records] = history.as_array()? else {
        return None;
    };
    let completion = Row {
        sequence: sequence.as_safe_integer()?,
        created_at: created_at.as_safe_integer()?,
        completed_item_history: None,
        ..owner.clone()
    };
    let sources: Option<Vec<Row>> = records
        .as_array()?
        .iter()
        .map(|record| restore(record, &completion))
        .collect();
    let sources = sources?;
    let is_valid = [version, history_version] == [&VERSION; 2]
        && owner.is(ITEM_COMPLETED)
        && sources.len() <= 3
        && sources.iter().map(|source| source.sequence).min() == Some(owner.sequence);
    is_valid.then(|| [sources, vec![completion]].concat())
}

fn restore(record: &Value, completion: &Row) -> Option<Row> {
    let [id, sequence, created_at, event_type, kind, payload] = record.as_array()? else {
        return None;
    };
    let [rest, shared, shared_in_item] = payload.as_array()? else {
        return None;
    };
    let string = |value: &Value| value.as_text()?.to_utf8();
    let is_kind = |name: &String| KINDS.iter().any(|(kind, _)| kind == name);
    let is_delta =
        |name: &str| name != FILE_DELTA && KINDS.iter().any(|(_, deltas)| deltas.contains(&name));

    let owner = Value::parse(&completion.data, FOLDED_DEPTH_MAX)?
        .as_object()?
        .clone();
    let mut payload = rest.as_object()?.clone();
    if !shared_in_item.as_array()?.is_empty() {
        let item = rejoin(
            payload.object("item")?,
            shared_in_item,
            owner.object("item")?,
            &NEVER_SHARED_IN_ITEM,
        )?;
        payload.set("item", item);
    }
    Some(Row {
        id: string(id).filter(|id| !id.is_empty())?,
        sequence: sequence
            .as_safe_integer()
            .filter(|sequence| (1..completion.sequence).contains(sequence))?,
        created_at: created_at.as_safe_integer()?,
        event_type: string(event_type).filter(|name| name == ITEM_STARTED || is_delta(name))?,
        item_kind: if *kind == Value::Null {
            None
        } else {
            Some(string(kind).filter(is_kind)?)
        },
        data: rejoin(&payload, shared, &owner, &NEVER_SHARED)
            .map(Value::from)
            .filter(Value::is_finite)?
            .to_string(),
        ..completion.clone()
    })
}

fn rejoin(rest: &Object, shared: &Value, owner: &Object, never_shared: &[&str]) -> Option<Object> {
    let mut whole = rest.clone();
    for name in shared.as_array()? {
        let name = name
            .as_text()
            .filter(|name| !name.is_one_of(never_shared))?;
        whole.set(name.clone(), owner.member(name)?.clone());
    }
    Some(whole)
}
