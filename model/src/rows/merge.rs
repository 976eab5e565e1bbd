//! The rules by which a cost or a commit meets the row that is already there.

use super::links;
use super::ordered::Ordered;
use crate::json::{Object, Value};

/// Weakest first.
const MATCH_METHODS: [&str; 3] = ["file-hunks", "path-blob", "file-chain"];

/// The row after a `request_cost` item.
pub(super) fn cost(row: Option<&Object>, item: &Object) -> Object {
    let old = row.cloned().unwrap_or_default();
    let mut merged = old.overlaid(item);
    let took_incoming = keep_newer("billingLookup", &old, item, &mut merged);
    let neither_has_lookup =
        old.object("billingLookup").is_none() && item.get("billingLookup").is_none();
    if let (Some(known), Some(incoming)) = (old.array("billingRows"), item.array("billingRows")) {
        let mut united = Ordered::default();
        for entry in known {
            united.set(billing_key(entry), entry.clone());
        }
        for entry in incoming {
            if took_incoming || neither_has_lookup || united.get(&billing_key(entry)).is_none() {
                united.set(billing_key(entry), entry.clone());
            }
        }
        merged.set("billingRows", united.into_values());
    }
    merged
}

fn billing_key(entry: &Value) -> String {
    match entry.as_object().and_then(|entry| entry.text("id")) {
        Some(id) => format!("id {id}"),
        None => format!("value {entry}"),
    }
}

/// The row after a `commit` item.
pub(super) fn commit(row: Option<&Object>, item: &Object) -> Object {
    let old = row.cloned().unwrap_or_default();
    let mut merged = old.overlaid(item);
    if merged.get("fileMatches").is_some() {
        merged.set(
            "fileMatches",
            file_matches(&elements("fileMatches", [&old, item])),
        );
    }
    if merged.get("pullRequests").is_some() {
        merged.set(
            "pullRequests",
            links::merge(&elements("pullRequests", [&old, item])),
        );
    }
    keep_newer("prLookup", &old, item, &mut merged);
    for name in ["paths", "transitionIds"] {
        let union = distinct_strings(&elements(name, [&old, item]));
        if row.is_some() && !union.is_empty() {
            merged.set(name, union);
        }
    }
    merged
}

/// Gives `merged` the newer of the two lookups, or none, and says whether it is the incoming one.
fn keep_newer(name: &str, old: &Object, item: &Object, merged: &mut Object) -> bool {
    let checked_ms = |side: &Object| links::checked_ms(side.object(name)?);
    let takes_incoming =
        checked_ms(item).is_some_and(|new| checked_ms(old).is_none_or(|old| old <= new));
    match if takes_incoming { item } else { old }.object(name) {
        Some(lookup) => merged.set(name, lookup.clone()),
        None => merged.remove(name),
    }
    takes_incoming
}

/// The elements of each side's member in turn. A member that is not an array has none.
pub(super) fn elements<'a>(
    name: &str,
    sides: impl IntoIterator<Item = &'a Object>,
) -> Vec<&'a Value> {
    sides
        .into_iter()
        .filter_map(|side| side.array(name))
        .flatten()
        .collect()
}

fn distinct_strings(values: &[&Value]) -> Vec<Value> {
    let mut distinct = Ordered::default();
    for value in values.iter().filter(|value| value.as_text().is_some()) {
        distinct.set(value.to_string(), (*value).clone());
    }
    distinct.into_values()
}

fn file_matches(entries: &[&Value]) -> Vec<Object> {
    let strength = |entry: &Object| {
        MATCH_METHODS
            .iter()
            .position(|method| entry.has_one_of("method", &[method]))
    };
    let mut best = Ordered::<Object>::default();
    for entry in entries.iter().filter_map(|entry| entry.as_object()) {
        let (Some(path), Some(worktree), Some(_)) =
            (entry.text("path"), entry.text("worktree"), strength(entry))
        else {
            continue;
        };
        let key = format!("{path}{worktree}");
        let sources = match best.get(&key) {
            Some(held) if strength(held) > strength(entry) => continue,
            Some(held) if strength(held) == strength(entry) => vec![held, entry],
            _ => vec![entry],
        };
        let mut kept = entry.pick(&["path", "worktree", "method"]);
        kept.set(
            "transitionIds",
            distinct_strings(&elements("transitionIds", sources)),
        );
        best.set(key, kept);
    }
    best.into_values()
}
