//! The manifest's `latest`, recomputed from all live rows.

use super::log::Log;
use crate::json::{Object, Value};
use crate::time::Time;

/// The member of `latest`, the log that it comes from, and the field that a row must have.
const RECORDED: [(&str, Log, &str); 4] = [
    ("plan", Log::Plans, "snapshotPath"),
    ("commit", Log::Commits, "repository"),
    ("edit", Log::FileTransitions, "repository"),
    ("branch", Log::FileTransitions, "branch"),
];

/// The times that count as activity, in processing order.
const ACTIVITY: [(Log, &str); 3] = [
    (Log::Requests, "startedAt"),
    (Log::Plans, "recordedAt"),
    (Log::FileTransitions, "recordedAt"),
];

pub(super) fn latest<'a>(rows_of: impl Fn(Log) -> Vec<&'a Object>) -> Object {
    let rows_of = |log| rows_of(log).into_iter();
    let mut latest = Object::default();
    let activity = ACTIVITY.iter().flat_map(|(log, time)| {
        rows_of(*log).filter_map(|row| Some((epoch_ms(row, time)?, row.get(time)?)))
    });
    // Of equal elements, `min_by_key` gives the first and `max_by_key` the last.
    if let Some((_, text)) = activity.min_by_key(|(ms, _)| -ms) {
        latest.set("activityAt", text.clone());
    }
    if let Some(row) = newest(rows_of(Log::Requests), "startedAt") {
        let repository = row
            .object("scope")
            .and_then(|scope| scope.get("repository"));
        let fields = [
            ("startedAt", row.get("startedAt")),
            ("repository", repository),
            ("cwd", row.get("cwd")),
        ];
        latest.set("request", strings_only(&fields));
    }
    for (member, log, field) in RECORDED {
        if let Some(row) = newest(
            rows_of(log).filter(|row| row.text(field).is_some()),
            "recordedAt",
        ) {
            latest.set(
                member,
                strings_only(&[
                    ("recordedAt", row.get("recordedAt")),
                    (field, row.get(field)),
                ]),
            );
        }
    }
    latest
}

/// The member's instant, if it is a time by the strict rule.
fn epoch_ms(object: &Object, name: &str) -> Option<i64> {
    Time::parse(object.text(name)?)
        .filter(|time| time.is_strict)
        .map(|time| time.epoch_ms)
}

fn newest<'a>(rows: impl Iterator<Item = &'a Object>, time: &str) -> Option<&'a Object> {
    rows.max_by_key(|row| epoch_ms(row, time).unwrap_or(0))
}

fn strings_only(fields: &[(&str, Option<&Value>)]) -> Object {
    fields
        .iter()
        .filter_map(|(name, value)| Some((*name, Value::String((*value)?.as_text()?.clone()))))
        .collect()
}
