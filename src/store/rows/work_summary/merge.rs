//! How a record changes its row: an overlay, after the rules for billing and for commits.

use indexmap::{IndexMap, IndexSet};

use super::links::{self, checked_ms};
use crate::store::json::{Json, Object};

/// From weakest to strongest.
const MATCH_METHODS: [&str; 3] = ["file-hunks", "path-blob", "file-chain"];

pub(super) fn merged(row: Option<Object>, mut item: Object) -> Object {
    let is_new = row.is_none();
    let mut row = row.unwrap_or_default();
    match item.string("type") {
        Some("work") => return if is_new { continuation(&item) } else { row },
        Some("request_cost") => apply_billing(&mut row, &mut item),
        Some("commit") => apply_commit(&mut row, &mut item, is_new),
        _ => {}
    }
    for envelope in ["type", "version", "workId"] {
        item.set(envelope, None);
    }
    row.assign(item);
    row
}

fn continuation(record: &Object) -> Object {
    let mut row = record.pick(&["sessionId", "cwd", "recordedAt"]);
    if let Some(continuation) = record.get("continuation").and_then(Json::as_object) {
        row.assign(continuation.pick(&["source", "evidence"]));
    }
    row
}

/// Leaves the newer lookup in the item, or none on either side. True if that is the item's own.
fn keep_newer(row: &mut Object, item: &mut Object, name: &'static str) -> bool {
    let lookup_ms = |side: &Object| checked_ms(side.get(name)?.as_object()?);
    let incoming_wins = lookup_ms(item).is_some() && lookup_ms(item) >= lookup_ms(row);
    if !incoming_wins {
        let old = row
            .get(name)
            .filter(|old| old.as_object().is_some())
            .cloned();
        row.set(name, old.clone());
        item.set(name, old);
    }
    incoming_wins
}

fn elements<'a>(object: &'a Object, name: &str) -> &'a [Json] {
    object
        .get(name)
        .and_then(Json::as_array)
        .unwrap_or_default()
}

fn apply_billing(row: &mut Object, item: &mut Object) {
    let no_lookups = row.get("billingLookup").and_then(Json::as_object).is_none()
        && item.get("billingLookup").is_none();
    let replaces = keep_newer(row, item, "billingLookup") || no_lookups;
    let (Some(Json::Array(old)), Some(Json::Array(new))) =
        (row.get("billingRows"), item.get("billingRows"))
    else {
        return;
    };
    let identity = |entry: &Json| match entry.as_object().and_then(|entry| entry.string("id")) {
        Some(id) => format!("id {id}"),
        None => entry.to_string(),
    };
    let mut united: IndexMap<_, _> = old.iter().map(|entry| (identity(entry), entry)).collect();
    for entry in new {
        let known = united.entry(identity(entry)).or_insert(entry);
        if replaces {
            *known = entry;
        }
    }
    let united = united.into_values().cloned().collect();
    item.set("billingRows", Some(Json::Array(united)));
}

fn apply_commit(row: &mut Object, item: &mut Object, is_new: bool) {
    for name in ["fileMatches", "pullRequests"] {
        if row.get(name).or(item.get(name)).is_some() {
            let both = elements(row, name).iter().chain(elements(item, name));
            let united = if name == "fileMatches" {
                strongest_matches(both)
            } else {
                links::united(both)
            };
            item.set(name, Some(united));
        }
    }
    keep_newer(row, item, "prLookup");
    for name in ["paths", "transitionIds"] {
        let union = distinct_strings(elements(row, name).iter().chain(elements(item, name)));
        if !is_new && !union.is_empty() {
            item.set(name, Some(Json::Array(union)));
        }
    }
}

fn distinct_strings<'a>(values: impl Iterator<Item = &'a Json>) -> Vec<Json> {
    let distinct: IndexSet<_> = values.filter_map(Json::as_text).collect();
    distinct.into_iter().cloned().map(Json::String).collect()
}

/// The matches of one file that were found by its strongest method.
struct StrongestMatch<'a> {
    strength: usize,
    first: &'a Object,
    transitions: Vec<&'a Json>,
}

fn strongest_matches<'a>(matches: impl Iterator<Item = &'a Json>) -> Json {
    let mut strongest = IndexMap::new();
    for found in matches.filter_map(Json::as_object) {
        let strength = MATCH_METHODS
            .iter()
            .position(|&method| found.string("method") == Some(method));
        let (Some(path), Some(worktree), Some(strength)) =
            (found.string("path"), found.string("worktree"), strength)
        else {
            continue;
        };
        let new = || StrongestMatch {
            strength,
            first: found,
            transitions: Vec::new(),
        };
        let held = strongest.entry((path, worktree)).or_insert_with(new);
        if strength > held.strength {
            *held = new();
        }
        if strength == held.strength {
            held.transitions.extend(elements(found, "transitionIds"));
        }
    }
    let entries = strongest.into_values().map(|held| {
        let transitions = distinct_strings(held.transitions.into_iter());
        let mut entry = held.first.pick(&["path", "worktree", "method"]);
        entry.set("transitionIds", Some(Json::Array(transitions)));
        Json::Object(entry)
    });
    Json::Array(entries.collect())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn merge(kind: &str, row: Option<Value>, mut item: Value) -> Value {
        item["type"] = json!(kind);
        let object = |value: Value| Object::parse(&value.to_string()).unwrap();
        serde_json::from_str(&merged(row.map(object), object(item)).to_string()).unwrap()
    }

    fn lookup(hour: u32, by: &str) -> Value {
        json!({"checkedAt": format!("2026-01-05T{hour}:00:00Z"), "by": by})
    }

    #[test]
    fn billing_rows_are_replaced_only_under_a_lookup_that_is_not_older() {
        for (old, new, winner) in [
            (None, None, "new"),
            (None, Some(lookup(10, "new")), "new"),
            (Some(lookup(10, "old")), Some(lookup(10, "new")), "new"),
            (Some(lookup(11, "old")), Some(lookup(10, "new")), "old"),
            (Some(lookup(10, "old")), None, "old"),
            (None, Some(json!({})), "old"),
        ] {
            let side = |by: &str, lookup: &Option<Value>| {
                let mut side = json!({"billingRows": [{"id": "1", "by": by}, by, "both"]});
                lookup
                    .iter()
                    .for_each(|lookup| side["billingLookup"] = lookup.clone());
                side
            };
            let row = merge("request_cost", Some(side("old", &old)), side("new", &new));
            assert_eq!(
                row["billingRows"],
                json!([{"id": "1", "by": winner}, "old", "both", "new"])
            );
            assert_eq!(
                row.get("billingLookup"),
                if winner == "new" { new } else { old }.as_ref()
            );
        }
    }

    #[test]
    fn a_commit_keeps_the_strongest_match_of_each_file() {
        let found = |path: &str, method: &str, ids: &[&str]| json!({"path": path, "worktree": "w", "method": method, "transitionIds": ids});
        let old = [
            found("a", "file-hunks", &["1"]),
            found("b", "file-chain", &["2"]),
            found("c", "path-blob", &["3"]),
        ];
        let new = [
            found("a", "path-blob", &["4"]),
            found("b", "path-blob", &["5"]),
            found("c", "path-blob", &["3", "6"]),
        ];
        let row = merge(
            "commit",
            Some(json!({"fileMatches": old})),
            json!({"fileMatches": new}),
        );
        assert_eq!(row, json!({"fileMatches": [new[0], old[1], new[2]]}));
    }

    #[test]
    fn paths_are_united_only_from_the_second_record_on() {
        let first = json!({"paths": ["a", "a"]});
        assert_eq!(merge("commit", None, first.clone()), first);
        assert_eq!(
            merge("commit", Some(first), json!({"paths": ["b"]})),
            json!({"paths": ["a", "b"]})
        );
    }

    #[test]
    fn a_continuation_is_written_once() {
        let record = json!({"cwd": "new", "other": 1, "continuation": {"source": "s", "other": 1}});
        assert_eq!(
            merge("work", None, record.clone()),
            json!({"cwd": "new", "source": "s"})
        );
        assert_eq!(
            merge("work", Some(json!({"cwd": "old"})), record),
            json!({"cwd": "old"})
        );
    }
}
