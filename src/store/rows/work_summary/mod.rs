//! kimchi's work summaries: ten record types, and the logs that they feed.

mod latest;
mod links;
mod merge;

use std::fmt::Write;

use super::rules::{Extras, Rules, required_text};
use crate::store::json::{Json, Members, Object, Raw};

pub(super) struct WorkSummary;

const LOGS: [&str; 7] = [
    "workLinks",
    "requests",
    "plans",
    "commits",
    "fileTransitions",
    "fileObservations",
    "continuations",
];

const RECORD_TYPES: [&str; 10] = [
    "work",
    "work_link",
    "request",
    "request_dispatch",
    "request_response",
    "request_cost",
    "plan",
    "commit",
    "file_transition",
    "file_observation",
];

/// The members that make a log's key, and those that must be strings.
fn shape(log: &str) -> (&'static [&'static str], &'static [&'static str]) {
    match log {
        "workLinks" => (
            &[
                "linkId",
                "revision",
                "sourceWorkId",
                "targetWorkId",
                "requestIds",
                "scope",
                "status",
                "evidence",
            ],
            &["linkId", "sourceWorkId", "targetWorkId"],
        ),
        "requests" => (&["requestId"], &["requestId"]),
        "plans" => (&["sessionId", "path", "snapshotPath"], &["path"]),
        "commits" => (
            &["sessionId", "sha", "repository", "worktree"],
            &["sha", "repository", "worktree"],
        ),
        "fileTransitions" => (
            &["transitionId"],
            &[
                "transitionId",
                "toolCallId",
                "repository",
                "worktree",
                "path",
            ],
        ),
        "fileObservations" => (
            &["observationId"],
            &[
                "observationId",
                "toolCallId",
                "repository",
                "worktree",
                "source",
            ],
        ),
        "continuations" => (&["sessionId", "source", "evidence"], &["source"]),
        _ => (&[], &[]),
    }
}

/// Keys compare as serialized JSON, in which an absent member is null.
fn key_of<'a>(log: &str, member: impl Fn(&str) -> Option<Raw<'a>>) -> String {
    let mut key = String::with_capacity(48);
    for name in shape(log).0 {
        match member(name).map(|value| (value, value.as_text())) {
            Some((_, Some(text))) => key.extend(["\"", text.spelling(), "\","]),
            Some((value, None)) => _ = write!(key, "{},", value.to_json()),
            None => key.push_str("null,"),
        }
    }
    key
}

/// Demands a member whose text starts with one of `openings`.
fn require(members: &Members<'_>, name: &str, openings: &[char], kind: &str) -> Result<(), String> {
    let fits = members
        .get(name)
        .is_some_and(|value| value.source().starts_with(openings));
    if fits {
        Ok(())
    } else {
        Err(format!("{name} must be {kind}"))
    }
}

fn check_fields(log: &str, members: &Members<'_>) -> Result<(), String> {
    shape(log)
        .1
        .iter()
        .try_for_each(|name| required_text(members, name).map(drop))?;
    match log {
        "fileObservations" => require(members, "files", &['['], "an array"),
        "continuations" => require(members, "evidence", &['{'], "an object"),
        _ => Ok(()),
    }
}

fn members_of(text: &str) -> Result<Members<'_>, String> {
    Members::of(text).map_err(|syntax| syntax.to_string())
}

impl Rules for WorkSummary {
    fn logs(&self) -> &[&'static str] {
        &LOGS
    }

    fn place(&self, record: &str) -> Result<Option<(&'static str, String)>, String> {
        let record = members_of(record)?;
        if record.get("version").and_then(Raw::as_number) != Some(1.0) {
            return Err("version must be 1".into());
        }
        let log = match required_text(&record, "type")?.spelling() {
            "work" => {
                let log = "continuations";
                let continuation = record
                    .inner("continuation")
                    .filter(|it| check_fields(log, it).is_ok());
                let key = |inner: Members<'_>| {
                    key_of(log, |name| {
                        if name == "sessionId" {
                            record.get(name)
                        } else {
                            inner.get(name)
                        }
                    })
                };
                return Ok(continuation.map(|inner| (log, key(inner))));
            }
            "work_link" => {
                require(&record, "requestIds", &['['], "an array").map(|()| "workLinks")?
            }
            "request" | "request_dispatch" | "request_response" | "request_cost" => "requests",
            "plan" => "plans",
            "commit" => "commits",
            "file_transition" => "fileTransitions",
            "file_observation" => require(&record, "complete", &['t', 'f'], "true or false")
                .map(|()| "fileObservations")?,
            unknown => return Err(format!("unknown record type \"{unknown:.60}\"")),
        };
        check_fields(log, &record)?;
        Ok(Some((log, key_of(log, |name| record.get(name)))))
    }

    fn key(&self, log: &str, row: &str) -> Result<String, String> {
        let row = members_of(row)?;
        Ok(key_of(log, |name| row.get(name)))
    }

    fn merge(&self, _log: &str, row: Option<&str>, record: &str) -> String {
        let parse = |text| Object::parse(text).expect("only valid rows and records are merged");
        merge::merged(row.map(parse), parse(record)).to_string()
    }
}

impl Extras for WorkSummary {
    fn check_work_id(&self, id: &str) -> Result<(), String> {
        let fits = |(at, byte): (usize, u8)| match at {
            8 | 13 | 18 | 23 => byte == b'-',
            14 => matches!(byte, b'1'..=b'8'),
            19 => b"89abAB".contains(&byte),
            _ => byte.is_ascii_hexdigit(),
        };
        if id.len() == 36 && id.bytes().enumerate().all(fits) {
            return Ok(());
        }
        Err(format!("the work id \"{id:.60}\" is not a UUID"))
    }

    fn is_of_a_newer_version(&self, line: &str) -> bool {
        let Ok(record) = Members::of(line) else {
            return false;
        };
        let has_unknown_type = record
            .text("type")
            .is_some_and(|kind| !RECORD_TYPES.contains(&kind.spelling()));
        has_unknown_type && record.text("workId").is_some()
    }

    fn check_row(&self, log: &str, row: &Members<'_>, for_writing: bool) -> Result<(), String> {
        required_text(row, "sessionId")?;
        if for_writing {
            check_fields(log, row)
        } else {
            Ok(())
        }
    }

    fn key_of_members(&self, log: &str, row: &Members<'_>) -> Option<String> {
        Some(key_of(log, |name| row.get(name)))
    }

    fn respelled(&self, row: &str) -> String {
        Json::parse(row).map_or_else(|_| row.into(), |row| row.to_string())
    }

    fn fold_latest(&self, latest: &mut Object, log: &str, row: &str) {
        latest::fold(latest, log, row);
    }

    fn links(&self, log: &str, row: &str) -> Option<Box<str>> {
        if log != "commits" {
            return None;
        }
        let row = Members::of(row).ok()?;
        row.get("pullRequests").map(|links| links.source().into())
    }

    fn pull_requests(&self, links: &mut dyn Iterator<Item = &str>) -> String {
        let lists: Vec<_> = links.filter_map(|list| Json::parse(list).ok()).collect();
        links::united(lists.iter().filter_map(Json::as_array).flatten()).to_string()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_type_needs_its_members_and_has_its_key() {
        let all = json!({
            "version": 1, "sessionId": "s", "linkId": "l", "sourceWorkId": "f", "targetWorkId": "t", "requestIds": [],
            "requestId": "r", "path": "p", "sha": "h", "repository": "g", "worktree": "w", "transitionId": "i",
            "toolCallId": "c", "observationId": "o", "source": "x", "files": [], "complete": false,
        });
        for (kind, log, key, needs) in [
            (
                "work_link",
                "workLinks",
                r#""l",null,"f","t",[],null,null,null,"#,
                "linkId sourceWorkId targetWorkId requestIds",
            ),
            (
                "request_dispatch",
                "requests",
                r#""r","#,
                "requestId version",
            ),
            ("plan", "plans", r#""s","p",null,"#, "path"),
            (
                "commit",
                "commits",
                r#""s","h","g","w","#,
                "sha repository worktree",
            ),
            (
                "file_transition",
                "fileTransitions",
                r#""i","#,
                "transitionId toolCallId repository worktree path",
            ),
            (
                "file_observation",
                "fileObservations",
                r#""o","#,
                "observationId toolCallId source files complete",
            ),
        ] {
            let mut record = all.clone();
            record["type"] = json!(kind);
            let text = record.to_string();
            assert_eq!(WorkSummary.place(&text), Ok(Some((log, key.into()))));
            assert_eq!(WorkSummary.key(log, &text).ok(), Some(key.into()));
            assert_eq!(
                WorkSummary.key_of_members(log, &members_of(&text).unwrap()),
                Some(key.into())
            );
            for name in needs.split(' ') {
                let mut broken = record.clone();
                broken[name] = json!(2);
                assert!(
                    WorkSummary
                        .place(&broken.to_string())
                        .unwrap_err()
                        .starts_with(name),
                    "{kind} {name}"
                );
            }
        }
    }

    #[test]
    fn a_continuation_needs_a_source_and_evidence() {
        let place = |evidence| {
            let continuation = json!({"source": "x", "evidence": evidence});
            WorkSummary.place(
                &json!({"version": 1, "type": "work", "sessionId": "s", "continuation": continuation})
                    .to_string(),
            )
        };
        assert_eq!(
            place(json!({})),
            Ok(Some(("continuations", r#""s","x",{},"#.into())))
        );
        assert_eq!(place(json!([])), Ok(None));
    }

    #[test]
    fn a_reader_demands_less_of_a_row_than_a_writer() {
        let passes = |row, for_writing| {
            WorkSummary
                .check_row("plans", &members_of(row).unwrap(), for_writing)
                .is_ok()
        };
        assert!(
            passes(r#"{"sessionId":"s"}"#, false)
                && !passes(r#"{"sessionId":"s"}"#, true)
                && !passes("{}", false)
        );
    }
}
