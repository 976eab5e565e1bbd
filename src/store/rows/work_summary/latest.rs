//! The manifest's `latest`: what a listing shows of a work without opening its logs.

use crate::store::json::{Json, Members, Object, Raw};
use crate::store::time;

/// Folds one row in. Of two rows with the same time, the one folded later wins.
pub(super) fn fold(latest: &mut Object, log: &str, row: &str) {
    let (time, shown): (_, &[_]) = match log {
        "requests" => ("startedAt", &[]),
        "plans" => ("recordedAt", &[("plan", "snapshotPath")]),
        "commits" => ("recordedAt", &[("commit", "repository")]),
        "fileTransitions" => (
            "recordedAt",
            &[("edit", "repository"), ("branch", "branch")],
        ),
        _ => return,
    };
    let Ok(row) = Members::of(row) else { return };
    let string = |value: Option<Raw<'_>>| value.filter(|value| value.is_string()).map(Raw::to_json);
    let at = string(row.get(time));
    let at_ms = instant_ms(at.as_ref());
    if log != "commits" && at_ms > instant_ms(latest.get("activityAt")) {
        latest.set("activityAt", at.clone());
    }
    let mut offer = |member: &'static str, fields: &[(&'static str, Option<Json>)]| {
        let held = latest.get(member).and_then(Json::as_object);
        if held.is_none_or(|held| at_ms.unwrap_or(0) >= instant_ms(held.get(time)).unwrap_or(0)) {
            let mut newest = Object::default();
            newest.set(time, at.clone());
            fields
                .iter()
                .for_each(|(name, value)| newest.set(name, value.clone()));
            latest.set(member, Some(Json::Object(newest)));
        }
    };
    if log == "requests" {
        let repository = string(row.inner("scope").and_then(|scope| scope.get("repository")));
        offer(
            "request",
            &[("repository", repository), ("cwd", string(row.get("cwd")))],
        );
    }
    for &(member, field) in shown {
        if let Some(value) = string(row.get(field)) {
            offer(member, &[(field, Some(value))]);
        }
    }
}

/// For `latest`, the original wants seconds, at most nine fraction digits, and an hour below 24.
fn instant_ms(at: Option<&Json>) -> Option<i64> {
    const WITH_SECONDS: usize = "2026-01-05T10:00:00".len();
    const WITH_NANOSECONDS: usize = "2026-01-05T10:00:00.123456789".len();
    let text = at?.as_str()?;
    let zone_start = text.rfind(['Z', '+', '-'])?;
    let is_strict =
        (WITH_SECONDS..=WITH_NANOSECONDS).contains(&zone_start) && !text.contains("T24");
    time::instant_ms(text).filter(|_| is_strict)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::store::json::Text;

    #[test]
    fn valid_times_are_exactly_those_of_the_format() {
        let ms = |text| instant_ms(Some(&Json::String(Text::new(text))));
        assert_eq!(ms("1970-01-01T02:00:01.234999999+02:00"), Some(1234));
        assert_eq!(ms("1969-12-31T23:30:00-00:30"), Some(0));
        for invalid in [
            "2026-02-30T10:00:00Z",
            "2026-01-05T10:00Z",
            "2026-01-05T10:00:60Z",
            "2026-01-05T10:00:00",
            "2026-01-05T10:00:00.Z",
            "2026-01-05T10:00:00.0123456789Z",
            "2026-01-05T10:00:00+24:00",
        ] {
            assert_eq!(ms(invalid), None, "{invalid}");
        }
    }

    #[test]
    fn the_newest_of_each_kind_is_shown_and_a_commit_is_no_activity() {
        let early = "2026-01-05T10:00:00Z";
        let late = "2026-01-05T11:00:00Z";
        let same = "2026-01-05T12:00:00+01:00";
        let mut latest = Object::default();
        for (log, row) in [
            (
                "plans",
                json!({"recordedAt": late, "snapshotPath": "first"}),
            ),
            ("plans", json!({"recordedAt": same, "snapshotPath": "tied"})),
            (
                "plans",
                json!({"recordedAt": early, "snapshotPath": "older"}),
            ),
            ("plans", json!({"recordedAt": late, "snapshotPath": 1})),
            (
                "commits",
                json!({"recordedAt": "2027-01-05T10:00:00Z", "repository": "c"}),
            ),
            (
                "fileTransitions",
                json!({"recordedAt": early, "repository": "e", "branch": "b"}),
            ),
            (
                "requests",
                json!({"startedAt": early, "scope": {"repository": "r"}, "cwd": "/"}),
            ),
        ] {
            fold(&mut latest, log, &row.to_string());
        }
        let expected = json!({
            "activityAt": late,
            "plan": {"recordedAt": same, "snapshotPath": "tied"},
            "commit": {"recordedAt": "2027-01-05T10:00:00Z", "repository": "c"},
            "edit": {"recordedAt": early, "repository": "e"},
            "branch": {"recordedAt": early, "branch": "b"},
            "request": {"startedAt": early, "repository": "r", "cwd": "/"},
        });
        assert_eq!(latest.to_string(), expected.to_string());
    }

    #[test]
    fn an_offset_may_be_just_short_of_a_day() {
        assert_eq!(
            instant_ms(Some(&Json::String(Text::new("1970-01-02T00:00:00+23:59")))),
            Some(60_000)
        );
    }
}
