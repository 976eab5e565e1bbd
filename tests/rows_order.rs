//! Maintenance never rolls a row back.
//!
//! Journals replay by name. `recover` and `settle` once merged every record again in that order, so an
//! old value from session `zed` replaced the acknowledged one from session `amy`.

mod support;

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use crashgate::Batch;
use crashgate::rows::Store;
use serde_json::{Value, json};
use support::Sandbox;

const WORK: &str = "11111111-2222-4333-8444-555555555555";
const MAINTENANCE: [&str; 2] = ["rows recover store", "rows settle store"];

fn request(session: &str, id: &str, members: Value) -> String {
    let mut record = json!({"version": 1, "type": "request", "workId": WORK, "sessionId": session, "requestId": id});
    for (name, value) in members.as_object().unwrap() {
        record[name] = value.clone();
    }
    format!("{record}\n")
}

fn state(session: &str, state: &str) -> String {
    request(session, "r", json!({"state": state}))
}

fn store_of(records: &[String]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox
        .run_with("rows apply store", records.concat())
        .exits(0);
    sandbox
}

fn show(sandbox: &Sandbox) -> Value {
    sandbox
        .run(&format!("rows show store {WORK}"))
        .exits(0)
        .json()
}

fn journal(session: &str) -> String {
    format!("store/work-attribution/{session}.jsonl")
}

fn in_work(name: &str) -> String {
    format!("store/work/{WORK}/{name}")
}

/// As a crash between the journal and the logs leaves it.
fn journal_only(sandbox: &Sandbox, session: &str, record: &str) {
    let old = fs::read_to_string(sandbox.path(&journal(session))).unwrap_or_default();
    sandbox.write(&journal(session), old + record);
}

fn backdate(sandbox: &Sandbox, file: &str, days: u64) {
    let time = SystemTime::now() - Duration::from_secs(days * 86_400);
    File::open(sandbox.path(file))
        .unwrap()
        .set_modified(time)
        .unwrap();
}

#[test]
fn no_order_of_three_sessions_is_changed_by_maintenance() {
    // Each number is one history: its digits in base 3 say which session wrote each of four records.
    for history in 0..81_usize {
        let sandbox = Sandbox::new();
        let store = Store::at(sandbox.path("store")).committing_every(9);
        let records = (0..4).map(|n| {
            let session = ["a", "b", "c"][history / 3_usize.pow(n) % 3];
            request(
                session,
                "r",
                json!({"every": n, format!("pair{}", n / 2): n, format!("parity{}", n % 2): n}),
            )
        });
        store.apply(&Batch::from_lines(records)).unwrap();
        let acknowledged = store.show(WORK).unwrap();
        for maintain in [Store::recover, Store::settle, Store::settle_and_prune] {
            maintain(&store).unwrap();
            assert_eq!(store.show(WORK).unwrap(), acknowledged, "history {history}");
        }
    }
}

#[test]
fn a_record_that_never_reached_the_logs_is_added_and_nothing_else_changes() {
    let cost = request("zed", "r", json!({"cost": 3}));
    for (session, missing, expected) in [
        ("amy", state("amy", "billed"), json!(["billed", null])),
        ("bob", state("bob", "billed"), json!(["billed", null])),
        ("zed", cost, json!(["done", 3])),
    ] {
        for command in MAINTENANCE {
            let sandbox = store_of(&[state("zed", "pending"), state("amy", "done")]);
            journal_only(&sandbox, session, &missing);
            sandbox.run(command).exits(0);
            let row = &show(&sandbox)["requests"][0];
            assert_eq!(
                json!([row["state"], row["cost"]]),
                expected,
                "{session}, {command}"
            );
        }
    }
}

#[test]
fn a_lost_manifest_or_journal_rolls_nothing_back() {
    let losses: [fn(&Sandbox); 4] = [
        |sandbox| fs::remove_file(sandbox.path(&in_work("work.json"))).unwrap(),
        |sandbox| fs::remove_file(sandbox.path(&in_work("rows/sessions.1.jsonl"))).unwrap(),
        |sandbox| fs::remove_file(sandbox.path(&journal("amy"))).unwrap(),
        |sandbox| sandbox.write(&journal("amy"), state("amy", "running") + "{\"damaged\n"),
    ];
    for (number, lose) in losses.into_iter().enumerate() {
        for command in MAINTENANCE {
            let sandbox = store_of(&[
                state("zed", "pending"),
                state("amy", "running"),
                state("amy", "done"),
            ]);
            lose(&sandbox);
            sandbox.run(command).exits(0);
            assert_eq!(
                show(&sandbox)["requests"][0]["state"],
                "done",
                "loss {number}, {command}"
            );
        }
    }
}

#[test]
fn where_a_log_is_lost_each_key_that_replay_order_decides_is_named() {
    for command in MAINTENANCE {
        let alone = request("amy", "alone", json!({}));
        let sandbox = store_of(&[state("zed", "pending"), state("amy", "done"), alone]);
        fs::remove_file(sandbox.path(&in_work("rows/requests.1.jsonl"))).unwrap();
        let ran = sandbox.run(&format!("{command} --json")).exits(0);
        assert_eq!(
            ran.json()["rebuilt"][0]["reordered_keys"],
            json!(["requests \"r\""])
        );
        ran.says("requests \"r\" may show an older value");
    }
}

#[test]
fn recovery_sees_a_journal_or_a_work_that_was_restored_with_an_old_time() {
    let first = request("s", "first", json!({}));
    let second = request("s", "second", json!({}));
    let requests = |sandbox: &Sandbox| show(sandbox)["requests"].as_array().unwrap().len();

    let sandbox = store_of(std::slice::from_ref(&first));
    sandbox.run("rows recover store").exits(0);
    journal_only(&sandbox, "s", &second);
    backdate(&sandbox, &journal("s"), 1);
    sandbox.run("rows recover store").exits(0);
    assert_eq!(requests(&sandbox), 2);

    let backup = store_of(&[first]);
    for name in [
        "work.json",
        "rows/requests.1.jsonl",
        "rows/sessions.1.jsonl",
    ] {
        sandbox.write(&in_work(name), backup.read(&in_work(name)));
        backdate(&sandbox, &in_work(name), 2);
    }
    sandbox.run("rows recover store").exits(0);
    assert_eq!(requests(&sandbox), 2);
}
