//! The rows model where the golden cases are silent.

use crashgate_model::Earlier;
use crashgate_model::Files;
use crashgate_model::rows::{
    Journal, Log, Record, Store, Summary, Works, journal_path, read_summary,
};
use serde_json::{Value, json};

const WORK: &str = "11111111-2222-4333-8444-555555555555";
const EARLY: &str = "2026-01-05T10:00:00Z";
const LATE: &str = "2026-01-05T11:00:00Z";

fn line(kind: &str, members: &Value) -> String {
    let mut record = json!({"type": kind, "version": 1, "workId": WORK, "sessionId": "s"});
    record
        .as_object_mut()
        .unwrap()
        .extend(members.as_object().unwrap().clone());
    record.to_string()
}

fn files<const N: usize>(files: [(&str, String); N]) -> Files {
    files
        .map(|(path, text)| (path.to_owned(), text.into_bytes()))
        .into()
}

fn replayed(lines: &[String]) -> Summary {
    Works::replay(&files([("work-attribution/s.jsonl", lines.join("\n"))])).by_id()[WORK]
        .summary()
        .clone()
}

fn first_row(summary: &Summary, log: Log) -> Value {
    serde_json::from_str(&summary.rows(log)[0].json).unwrap()
}

#[test]
fn journals_are_named_appended_and_checked() {
    assert_eq!(
        journal_path("a/é (1)%"),
        "work-attribution/a%2F%C3%A9%20(1)%25.jsonl"
    );
    let (valid, invalid) = (line("work", &json!({})), line("plan", &json!({})));
    let record = Record::parse(format!(" {valid}\r").as_bytes()).unwrap();
    let old = Journal::new(Some(invalid.clone().into()));
    let mut new = old.clone();
    new.append(&record);
    assert_eq!(
        new.file().unwrap(),
        format!("{invalid}\n{valid}\n").as_bytes()
    );
    assert_eq!((new.records().len(), new.damaged().len()), (1, 1));
    assert!(
        old.explain_append(&[record], new.file(), Earlier::Durable)
            .is_ok()
    );
    assert!(
        old.explain_append(&[], new.file(), Earlier::Durable)
            .is_err()
    );
}

#[test]
fn transitions_replay_last_and_contest_keys() {
    let request = |n| line("request", &json!({"requestId": "r", "sessionId": n}));
    let works = Works::replay(&files([
        ("work-attribution/transitions/a.jsonl", request("last")),
        ("work-attribution/z.jsonl", request("first")),
        ("work-attribution/other/z.jsonl", request("ignored")),
    ]));
    let work = &works.by_id()[WORK];
    assert_eq!(
        first_row(work.summary(), Log::Requests)["sessionId"],
        "last"
    );
    assert_eq!(work.summary().rows(Log::Sessions).len(), 2);
    assert_eq!(
        work.contested_keys(),
        [(Log::Requests, r#"["r"]"#.to_owned())].into()
    );
}

#[test]
fn a_stale_cost_adds_entries_but_replaces_none() {
    let cost = |at, rows| {
        line(
            "request_cost",
            &json!({"requestId": "r", "billingRows": rows, "billingLookup": {"checkedAt": at}}),
        )
    };
    let merged = |first, second| {
        let lines = [
            cost(first, json!([{"id": "a", "n": 1}])),
            cost(second, json!([7, {"id": "a", "n": 2}])),
        ];
        first_row(&replayed(&lines), Log::Requests)
    };
    assert_eq!(
        merged(LATE, EARLY)["billingRows"],
        json!([{"id": "a", "n": 1}, 7])
    );
    assert_eq!(merged(LATE, EARLY)["billingLookup"]["checkedAt"], LATE);
    assert_eq!(
        merged(LATE, LATE)["billingRows"],
        json!([{"id": "a", "n": 2}, 7])
    );
    assert_eq!(merged("never", "never").get("billingLookup"), None);
}

#[test]
fn a_link_that_gains_an_id_moves_to_the_end() {
    let link = |url, id: Value| json!({"url": url, "host": "h", "checkedAt": EARLY, "id": id});
    let links = [
        link("a", json!(null)),
        link("b", json!("2")),
        link("a", json!("1")),
        link("a", json!("3")),
    ];
    let commit = json!({"sha": "", "repository": "", "worktree": "", "pullRequests": links});
    let row = first_row(&replayed(&[line("commit", &commit)]), Log::Commits);
    assert_eq!(row["pullRequests"], json!(links[1..]));
}

#[test]
fn ties_go_to_the_later_row_but_the_earlier_activity() {
    let request = |id, at| line("request", &json!({"requestId": id, "startedAt": at}));
    let summary = replayed(&[
        request("a", EARLY),
        request("b", "2026-01-05T11:00:00+01:00"),
        request("c", "2027-01-01T00:00Z"),
    ]);
    let latest =
        json!({"activityAt": EARLY, "request": {"startedAt": "2026-01-05T11:00:00+01:00"}});
    assert_eq!(summary.rebuilt().latest, latest.to_string());
}

#[test]
fn inline_sessions_replace_the_log() {
    let mut manifest = json!({
        "version": 2, "workId": WORK, "updatedAt": "", "latest": {}, "pullRequests": [],
        "logs": {"sessions": {"generation": 1, "bytes": 18, "rows": 1}},
    });
    let read = |manifest: &Value| {
        read_summary(
            &files([(&format!("work/{WORK}/work.json"), format!("{manifest:#}"))]),
            WORK,
        )
    };
    assert!(
        read(&manifest)
            .unwrap_err()
            .contains("sessions.1.jsonl is missing")
    );
    manifest["sessions"] = json!(["s"]);
    assert_eq!(
        read(&manifest).unwrap(),
        replayed(&[line("work", &json!({}))])
    );
    manifest["logs"]["sessions"]["rows"] = 18.into();
    assert!(read(&manifest).is_err());
}

#[test]
fn a_ruined_manifest_may_outlast_a_tail_only_if_its_record_was_unfinished_and_is_journalled() {
    let record = line("request", &json!({"requestId": "b"}));
    let unfinished = [Record::parse(record.trim_end().as_bytes())
        .unwrap()
        .to_json()
        .into_bytes()];
    let (manifest, log) = (
        format!("work/{WORK}/work.json"),
        format!("work/{WORK}/rows/requests.1.jsonl"),
    );
    let sessions = format!("work/{WORK}/rows/sessions.1.jsonl");
    let is_explained = |journal: &str, earlier| {
        let with_tail = |tail: &str| {
            files([
                ("work-attribution/s.jsonl", journal.to_owned()),
                (&manifest, "\0\0\0".into()),
                (&sessions, "{\"sessionId\":\"s\"}\n".into()),
                (
                    &log,
                    format!("{{\"sessionId\":\"s\",\"requestId\":\"a\"}}\n{tail}"),
                ),
            ])
        };
        let before = Store::load(
            &with_tail("{\"sessionId\":\"s\",\"requestId\":\"b\"}\n"),
            false,
        );
        before.explain(None, &with_tail(""), earlier).is_ok()
    };
    assert!(is_explained(&record, Earlier::Unsynced(&unfinished)));
    assert!(!is_explained(&record, Earlier::Unsynced(&[])));
    assert!(!is_explained(&record, Earlier::Durable));
    assert!(!is_explained("", Earlier::Unsynced(&unfinished)));
}
