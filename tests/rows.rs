//! `crashgate rows` and its library, as users use them.

mod support;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crashgate::rows::{Rules, Store};
use crashgate::{Batch, Error};
use serde_json::{Value, json};
use support::{Ran, Sandbox, files_under, read_json};

const WORK: &str = "11111111-2222-4333-8444-555555555555";
const OTHER: &str = "AAAAAAAA-2222-8333-B444-555555555555";

fn record(session: &str, members: Value) -> String {
    let mut record = json!({"version": 1, "type": "request", "workId": WORK, "sessionId": session});
    record
        .as_object_mut()
        .unwrap()
        .extend(members.as_object().unwrap().clone());
    format!("{record}\n")
}

fn request(id: &str, n: u32) -> String {
    record("s", json!({"requestId": id, "n": n}))
}

fn in_work(name: &str) -> String {
    format!("store/work/{WORK}/{name}")
}

fn apply(sandbox: &Sandbox, records: impl AsRef<[u8]>) -> Ran {
    sandbox.run_with("rows apply store", records).exits(0)
}

/// A store in which `a` was written twice and `b` once.
fn small_store() -> Sandbox {
    let sandbox = Sandbox::new();
    apply(
        &sandbox,
        request("a", 1) + &request("b", 2) + &request("a", 3),
    );
    sandbox
}

fn show(sandbox: &Sandbox) -> Ran {
    sandbox.run(&format!("rows show store {WORK}"))
}

/// The `n` of each request.
fn values(sandbox: &Sandbox) -> Value {
    show(sandbox).exits(0).json()["requests"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["n"].clone())
        .collect()
}

fn logs(sandbox: &Sandbox) -> Vec<String> {
    files_under(&sandbox.path(&in_work("rows")))
        .into_keys()
        .collect()
}

fn edit(sandbox: &Sandbox, file: &str, change: impl FnOnce(String) -> String) {
    sandbox.write(file, change(String::from_utf8(sandbox.read(file)).unwrap()));
}

#[test]
fn the_last_line_gives_the_row_and_the_first_its_place() {
    let sandbox = small_store();
    assert_eq!(values(&sandbox), json!([3, 2]));
    let mode = |path: &str| {
        fs::metadata(sandbox.path(path))
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    };
    assert_eq!(
        [mode(&in_work("rows")), mode(&in_work("work.json"))],
        [0o700, 0o600]
    );

    let before = files_under(&sandbox.path("store/work"));
    apply(&sandbox, request("a", 3)).says("No row changed");
    assert_eq!(files_under(&sandbox.path("store/work")), before);
}

#[test]
fn a_batch_writes_one_line_for_each_changed_key() {
    let sandbox = Sandbox::new();
    let records = request("a", 1)
        + &record("t", json!({"workId": OTHER, "requestId": "x"}))
        + &request("a", 2);
    let done = sandbox
        .run_with("rows apply store --batch 10 --json", records)
        .exits(0)
        .json();
    assert_eq!(
        (&done["applied"], &done["rows_written"]),
        (&json!(3), &json!(4))
    );
    assert_eq!(sandbox.run("rows list store").stdout.lines().count(), 2);
}

#[test]
fn one_bad_line_refuses_the_batch_unless_it_is_skipped() {
    let sandbox = Sandbox::new();
    let records = request("a", 1) + &record("s", json!({"type": "plan"}));
    sandbox
        .run_with("rows apply store", &records)
        .exits(2)
        .says("line 2: path must be a string");
    assert!(!sandbox.path("store").exists());
    sandbox
        .run_with("rows apply store --skip-invalid", &records)
        .exits(0)
        .says("Skipped 1 invalid line");
    assert_eq!(values(&sandbox), json!([1]));
}

#[test]
fn files_as_editors_save_them_give_the_same_rows() {
    let (clean, saved) = (small_store(), Sandbox::new());
    let messy = |text: String| {
        format!(
            "\u{feff}{}",
            text.trim_end().replace('\n', "\r\n\r\n").replace(',', ", ")
        )
    };
    apply(
        &saved,
        messy(request("a", 1) + &request("b", 2) + &request("a", 3)),
    );
    let journal = "store/work-attribution/s.jsonl";
    assert_eq!(saved.read(journal), clean.read(journal));

    edit(&saved, journal, messy);
    fs::remove_dir_all(saved.path("store/work")).unwrap();
    assert_eq!(saved.run("rows recover store").exits(0).stderr, "");
    assert_eq!(show(&saved).stdout, show(&clean).stdout);
}

#[test]
fn no_id_leads_out_of_the_store() {
    let sandbox = Sandbox::new();
    for session in ["../../x", "/x", "..", "", "transitions/x", "é\0"] {
        apply(&sandbox, record(session, json!({"type": "work"})));
    }
    let journals: Vec<_> = files_under(&sandbox.path("store/work-attribution"))
        .into_keys()
        .collect();
    let expected = [
        "%2Fx",
        "%C3%A9%00",
        "..%2F..%2Fx",
        "..",
        "",
        "transitions%2Fx",
    ]
    .map(|name| format!("{name}.jsonl"));
    assert_eq!(journals, expected);

    let before = files_under(&sandbox.path(".."));
    sandbox
        .run_with("rows apply store", record("s", json!({"workId": "../x"})))
        .exits(2)
        .says("not a UUID");
    sandbox
        .run_with(
            "rows apply store",
            record(&"x".repeat(300), json!({"type": "work"})),
        )
        .exits(2)
        .says("limit");
    sandbox
        .run("rows show store ../..")
        .exits(2)
        .says("not a UUID");
    sandbox
        .run("rows costs store ../..")
        .exits(2)
        .says("not a UUID");
    assert_eq!(files_under(&sandbox.path("..")), before);
}

#[test]
fn an_unfinished_commit_is_ignored_and_then_cut_off() {
    let sandbox = small_store();
    edit(&sandbox, &in_work("rows/requests.1.jsonl"), |log| {
        log + "{\"requestId\":\"ghost\",\"sessionId\":\"s\"}\n{\"req"
    });
    sandbox.write(&in_work("rows/plans.4.jsonl"), "{");
    sandbox.write(&in_work("rows/notes.txt"), "mine");
    assert_eq!(values(&sandbox), json!([3, 2]));
    apply(&sandbox, request("c", 4));
    assert_eq!(values(&sandbox), json!([3, 2, 4]));
    assert_eq!(
        logs(&sandbox),
        ["notes.txt", "requests.1.jsonl", "sessions.1.jsonl"]
    );
}

#[test]
fn every_kind_of_damage_is_named_and_then_rebuilt() {
    let (log, manifest) = (in_work("rows/requests.1.jsonl"), in_work("work.json"));
    type Damage = Option<fn(String) -> String>;
    let cases: [(&str, Damage, &str); 6] = [
        (&log, None, "it is missing"),
        (&log, Some(|log| log[..20].into()), "it has 20 of its"),
        (&log, Some(|log| log.replacen("\n{", "\n?", 1)), "line 2"),
        (&log, Some(|log| log.replacen('{', "[", 1)), "line 1"),
        (&manifest, None, "no manifest"),
        (
            &manifest,
            Some(|manifest| manifest.replace("latest", "newest")),
            "latest",
        ),
    ];
    for (file, damage, cause) in cases {
        for mend in ["recover", "settle", "apply"] {
            let sandbox = small_store();
            sandbox.run("rows recover store").exits(0);
            match damage {
                Some(damage) => edit(&sandbox, file, damage),
                None => fs::remove_file(sandbox.path(file)).unwrap(),
            }
            show(&sandbox).exits(2).says(cause);
            let before = files_under(&sandbox.path("store"));
            sandbox
                .run_with(&format!("rows {mend} store --dry-run"), request("b", 2))
                .exits(0)
                .says("Would rebuild");
            assert_eq!(files_under(&sandbox.path("store")), before);
            sandbox
                .run_with(&format!("rows {mend} store"), request("b", 2))
                .exits(0)
                .says("Rebuilt");
            assert_eq!(values(&sandbox), json!([3, 2]), "{cause}, {mend}");
            assert_eq!(logs(&sandbox)[0], "requests.2.jsonl");
        }
    }
}

#[test]
fn recovery_merges_what_only_a_journal_holds_and_reports_damage() {
    let sandbox = small_store();
    edit(&sandbox, "store/work-attribution/s.jsonl", |journal| {
        journal + "{\"torn\n" + request("c", 4).trim_end()
    });
    sandbox.write(
        "store/work-attribution/transitions/t.jsonl",
        request("d", 5),
    );
    sandbox
        .run("rows recover store")
        .exits(0)
        .says("Wrote 2 rows")
        .says("s.jsonl, line 4");
    assert_eq!(values(&sandbox), json!([3, 2, 4, 5]));
    let stamp = read_json(&sandbox.path("store/work-attribution/.recovered.json"));
    assert!(stamp["version"] == 5 && stamp["summaries"][WORK].is_string());
}

/// Merging only the recent journal gave a value that was neither the live one nor the replay's.
#[test]
fn a_recent_journal_does_not_undo_an_older_one() {
    let sandbox = small_store();
    apply(&sandbox, record("z", json!({"requestId": "a", "n": 9})));
    sandbox.run("rows recover store").exits(0);
    let old = fs::File::open(sandbox.path("store/work-attribution/z.jsonl")).unwrap();
    old.set_modified(std::time::UNIX_EPOCH).unwrap();
    sandbox.run("rows recover store").exits(0);
    assert_eq!(values(&sandbox), json!([9, 2]));
}

#[test]
fn settling_keeps_values_unless_it_prunes_and_rewrites_only_what_differs() {
    let sandbox = small_store();
    apply(&sandbox, record("r", json!({"requestId": "a", "n": 7})));
    edit(&sandbox, &in_work("rows/requests.1.jsonl"), |log| {
        log.replace("\"n\":2", "\"n\":8")
    });
    sandbox
        .run("rows settle store")
        .exits(0)
        .says("1 row that no journal holds: kept");
    assert_eq!(values(&sandbox), json!([7, 8]));
    sandbox.run("rows settle store --prune").exits(0);
    assert_eq!(values(&sandbox), json!([7, 2]));

    let settled = files_under(&sandbox.path("store"));
    sandbox
        .run("rows settle store")
        .exits(0)
        .says("No row changed");
    assert_eq!(files_under(&sandbox.path("store")), settled);
    apply(&sandbox, request("b", 5));
    sandbox.run("rows settle store").exits(0);
    assert_eq!(logs(&sandbox), ["requests.4.jsonl", "sessions.1.jsonl"]);
}

#[test]
fn rows_outlive_their_journals_unless_pruned() {
    for manifest_too in [false, true] {
        let sandbox = small_store();
        fs::remove_dir_all(sandbox.path("store/work-attribution")).unwrap();
        if manifest_too {
            fs::remove_file(sandbox.path(&in_work("work.json"))).unwrap();
        }
        sandbox
            .run("rows settle store")
            .exits(0)
            .says("3 rows that no journal holds: kept");
        apply(
            &sandbox,
            record("s", json!({"requestId": "a", "extra": true})),
        );
        sandbox
            .run("rows settle store")
            .exits(0)
            .says("1 row that no journal holds: kept");
        assert_eq!(values(&sandbox), json!([3, 2]));
        sandbox
            .run("rows settle store --prune")
            .exits(0)
            .says("deleted");
        assert_eq!(values(&sandbox), json!([null]));
    }
}

#[test]
fn version_1_is_reported_by_readers_and_replaced_by_writers() {
    let sandbox = Sandbox::new();
    let row = json!({"requestId": "old", "sessionId": "gone", "n": 1});
    let summary = json!({"version": 1, "workId": WORK, "sessions": ["gone"], "requests": [row], "plans": [], "commits": []});
    sandbox.write(&in_work("work.json"), format!("{summary:#}"));
    assert_eq!(
        sandbox
            .run("rows list store")
            .exits(0)
            .says("still version 1")
            .json()["version"],
        1
    );
    assert_eq!(
        show(&sandbox).exits(0).says("still version 1").json()["requests"],
        summary["requests"]
    );
    assert_eq!(read_json(&sandbox.path(&in_work("work.json"))), summary);

    apply(&sandbox, request("a", 2));
    assert_eq!(
        (values(&sandbox), &show(&sandbox).json()["version"]),
        (json!([1, 2]), &json!(2))
    );
}

#[test]
fn a_later_version_is_refused_and_left_alone() {
    let sandbox = small_store();
    edit(&sandbox, &in_work("work.json"), |manifest| {
        manifest.replace("\"version\":2", "\"version\":3")
    });
    let before = files_under(&sandbox.path("store"));
    let records = record("s", json!({"workId": OTHER, "requestId": "x"})) + &request("a", 4);
    for command in ["apply", "recover", "settle"] {
        sandbox
            .run_with(&format!("rows {command} store"), &records)
            .exits(2)
            .says("version 3 is newer");
    }
    sandbox
        .run("rows list store")
        .exits(0)
        .says("version 3 is newer");
    assert_eq!(files_under(&sandbox.path("store")), before);
}

#[test]
fn inline_sessions_are_read_and_then_moved_into_their_log() {
    let sandbox = small_store();
    edit(&sandbox, &in_work("work.json"), |manifest| {
        manifest.replacen('{', "{\n \"sessions\": [\"x\", \"s\"],", 1)
    });
    assert_eq!(show(&sandbox).json()["sessions"], json!(["x", "s"]));
    apply(&sandbox, request("a", 3));
    assert_eq!(show(&sandbox).json()["sessions"], json!(["x", "s"]));
    assert_eq!(
        read_json(&sandbox.path(&in_work("work.json"))).get("sessions"),
        None
    );
    assert_eq!(logs(&sandbox), ["requests.1.jsonl", "sessions.2.jsonl"]);
}

#[test]
fn a_stale_cache_notices_another_writers_appends_and_compactions() {
    let sandbox = Sandbox::new();
    let open = || Store::at(sandbox.path("store")).compacting_above(1.5, 200);
    let writers = [open(), open(), open().caching(1)];
    let mut reclaimed = 0;
    for n in 0..30 {
        let line = record(
            "s",
            json!({"requestId": "a", "n": n, format!("by{}", n % 3): n}),
        );
        reclaimed += writers[n % 3]
            .apply(&Batch::from_lines([line]))
            .unwrap()
            .changes
            .bytes_reclaimed;
    }
    let row = json!({"sessionId": "s", "requestId": "a", "n": 29, "by0": 27, "by1": 28, "by2": 29});
    assert_eq!(show(&sandbox).json()["requests"], json!([row]));
    assert!(reclaimed > 0 && logs(&sandbox).len() == 2);
}

#[test]
fn processes_that_share_a_journal_lose_nothing() {
    let sandbox = Sandbox::new();
    std::thread::scope(|scope| {
        for (writer, work) in [WORK, OTHER, WORK].into_iter().enumerate() {
            let line = |n| {
                record(
                    "s",
                    json!({"workId": work, "requestId": format!("{writer}-{n}")}),
                )
            };
            let (sandbox, records) = (&sandbox, (0..15).map(line).collect::<String>());
            scope.spawn(move || apply(sandbox, records));
        }
    });
    assert_eq!(values(&sandbox).as_array().unwrap().len(), 30);
    sandbox
        .run("rows settle store")
        .exits(0)
        .says("No row changed");
}

#[test]
fn kimchis_lock_is_honoured_until_it_is_stale() {
    let sandbox = small_store();
    let lock = sandbox.path(&format!("store/work/{WORK}.lock"));
    fs::create_dir(&lock).unwrap();
    let set_modified = |time| fs::File::open(&lock).unwrap().set_modified(time).unwrap();
    set_modified(std::time::SystemTime::now() + std::time::Duration::from_secs(600));
    sandbox
        .run_with("rows apply store --wait 50ms", request("a", 4))
        .exits(2)
        .says("still holds it");
    assert_eq!(values(&sandbox), json!([3, 2]));
    set_modified(std::time::UNIX_EPOCH);
    apply(&sandbox, request("a", 4));
    assert!(!lock.exists());
}

#[test]
fn totals_are_published_each_time_and_the_report_when_due() {
    let sandbox = small_store();
    let costs = format!("rows costs store {WORK}");
    assert_eq!(
        sandbox.run(&costs).exits(0).says("unknown").json(),
        Value::Null
    );
    sandbox.write("t.json", r#"{"version":1,"group":[]}"#);
    sandbox
        .run(&format!("{costs} --totals t.json --report t.json"))
        .exits(0);
    assert_eq!(
        sandbox.read(&in_work("cost-totals.json")),
        b"{\n  \"version\": 1,\n  \"group\": []\n}\n"
    );
    assert_eq!(
        sandbox.run("rows list store").json()["costTotals"],
        sandbox.run(&costs).json()
    );

    let store = Store::at(sandbox.path("store"));
    let publish = |n: u32| {
        store.publish_costs(
            WORK,
            &json!({"n": n}).to_string(),
            &json!({"n": n}).to_string(),
        )
    };
    let stored = || {
        ["cost-totals.json", "costs.json"]
            .map(|file| read_json(&sandbox.path(&in_work(file)))["n"].clone())
    };
    assert!(publish(1).unwrap().report && !publish(2).unwrap().report);
    assert_eq!(stored(), [2, 1]);
    fs::remove_file(sandbox.path(&in_work("cost-totals.json"))).unwrap();
    assert!(publish(3).unwrap().report);
    assert!(
        store.publish_costs(WORK, "{}", "[]").is_err()
            && store.publish_costs(OTHER, "{}", "{}").is_err()
    );
    assert_eq!(stored(), [3, 3]);
}

/// Keeps the last record, but prints it on several lines when asked to.
struct Careless;

impl Rules for Careless {
    fn logs(&self) -> &[&'static str] {
        &["all"]
    }
    fn place(&self, _: &str) -> Result<Option<(&'static str, String)>, String> {
        Ok(Some(("all", String::new())))
    }
    fn key(&self, _: &str, _: &str) -> Result<String, String> {
        Ok(String::new())
    }
    fn merge(&self, _: &str, _: Option<&str>, record: &str) -> String {
        record.replace("\"break\"", "\n0")
    }
}

#[test]
fn own_rules_can_neither_leave_the_store_nor_damage_a_log() {
    let sandbox = Sandbox::new();
    let store = Store::at(sandbox.path("store")).with_rules(Careless);
    let apply = |work: &str, n: Value| {
        store.apply(&Batch::from_lines([record(
            "s",
            json!({"workId": work, "n": n}),
        )]))
    };
    assert!(matches!(apply("../x", json!(1)), Err(Error::Line { .. })));
    assert!(matches!(
        apply("w", json!("break")),
        Err(Error::Refused { .. })
    ));
    apply("w", json!(1)).unwrap();
    assert!(matches!(
        apply("w", json!("break")),
        Err(Error::Refused { .. })
    ));
    store.settle().unwrap();
    assert!(store.show("w").unwrap().unwrap().rows("all")[0].ends_with("\"n\":1}"));
}
