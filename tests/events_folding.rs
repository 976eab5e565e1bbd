//! Which lifecycles a sweep folds, on either side of each rule and budget.

mod support;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use support::Sandbox;

const START: usize = 0;
const DELTA: usize = 1;
const COMPLETION: usize = 2;
const TURN_END: usize = 3;

/// A settled item at sequences 10, 20 and 30, and the end of its turn at 40.
fn lifecycle(kind: &str) -> Vec<Value> {
    let item = json!({
        "type": kind, "id": "i", "text": "x", "summary": ["x"], "content": [], "command": "ls", "cwd": "/",
        "aggregatedOutput": "xy", "exitCode": 0, "durationMs": 1, "status": "completed", "approvalStatus": null,
        "changes": [{"path": "a", "kind": "add", "movePath": "b", "diff": ""}], "parentToolCallId": "p",
    });
    let delta_type = match kind {
        "reasoning" => "item/reasoning/summaryTextDelta",
        "commandExecution" => "item/commandExecution/outputDelta",
        "agentMessage" => "item/agentMessage/delta",
        _ => "note",
    };
    let delta =
        json!({"itemId": "i", "delta": "x", "parentToolCallId": "p", "reset": true, "extra": 0});
    let end = json!({"status": "failed", "error": {"message": ""}, "providerCheckpointId": ""});
    vec![
        json!({"sequence": 10, "type": "item/started", "item_id": "i", "item_kind": kind, "data": {"item": item}}),
        json!({"sequence": 20, "type": delta_type, "item_id": "i", "data": delta}),
        json!({"sequence": 30, "type": "item/completed", "item_id": "i", "item_kind": kind, "data": {"item": item}}),
        json!({"sequence": 40, "type": "turn/completed", "data": end}),
    ]
}

/// Each list becomes a thread, named by its position.
fn imported(threads: &[Vec<Value>]) -> Sandbox {
    let (sandbox, mut lines) = (Sandbox::new(), String::new());
    for (thread, rows) in threads.iter().enumerate() {
        for row in rows {
            let id = format!("{thread}-{}", row["sequence"]);
            let mut full = json!({"id": id, "thread_id": thread.to_string(), "turn_id": "u", "provider_thread_id": "p"});
            full.as_object_mut()
                .unwrap()
                .extend(row.as_object().unwrap().clone());
            lines += &format!("{full}\n").replace("\"infinite\"", "1e999");
        }
    }
    sandbox.run_with("events import db", lines).exits(0);
    sandbox
}

fn sweep(sandbox: &Sandbox, flags: &str) -> Value {
    sandbox
        .run(&format!("events sweep db --json {flags}"))
        .exits(0)
        .json()
}

/// Sweeps all cases at once. Each is its rows, and whether they fold.
fn assert_folds(cases: Vec<(Vec<Value>, bool)>) {
    let sandbox = imported(&cases.iter().map(|case| case.0.clone()).collect::<Vec<_>>());
    sweep(&sandbox, "");
    let sql = rusqlite::Connection::open(sandbox.path("db")).unwrap();
    let mut owners = sql
        .prepare("SELECT thread_id FROM events WHERE completed_item_history NOTNULL")
        .unwrap();
    let folded: BTreeSet<String> = owners
        .query_map((), |row| row.get(0))
        .unwrap()
        .flatten()
        .collect();
    for (thread, (rows, folds)) in cases.iter().enumerate() {
        assert_eq!(folded.contains(&thread.to_string()), *folds, "{rows:#?}");
    }
}

#[test]
fn each_member_of_a_payload_is_required_optional_or_free() {
    let (required, optional, free) = ((false, false), (true, false), (true, true));
    let mut cases = Vec::new();
    for (kind, row, holder, names, (may_be_missing, may_be_anything)) in [
        ("agentMessage", START, "/item", "type id text", required),
        ("agentMessage", COMPLETION, "", "item", required),
        (
            "agentMessage",
            COMPLETION,
            "/item",
            "parentToolCallId",
            optional,
        ),
        (
            "agentMessage",
            COMPLETION,
            "/item",
            "status command summary",
            free,
        ),
        ("agentMessage", DELTA, "", "itemId delta", required),
        ("agentMessage", DELTA, "", "parentToolCallId", optional),
        ("agentMessage", DELTA, "", "reset extra", free),
        ("agentMessage", TURN_END, "", "status", required),
        (
            "agentMessage",
            TURN_END,
            "",
            "error providerCheckpointId",
            optional,
        ),
        ("agentMessage", TURN_END, "/error", "message", required),
        (
            "reasoning",
            COMPLETION,
            "/item",
            "summary content",
            required,
        ),
        (
            "commandExecution",
            START,
            "/item",
            "command cwd status approvalStatus",
            required,
        ),
        (
            "commandExecution",
            START,
            "/item",
            "aggregatedOutput exitCode durationMs",
            optional,
        ),
        ("commandExecution", DELTA, "", "reset", optional),
        (
            "fileChange",
            START,
            "/item",
            "changes status approvalStatus",
            required,
        ),
        (
            "fileChange",
            START,
            "/item/changes/0",
            "path kind",
            required,
        ),
        (
            "fileChange",
            START,
            "/item/changes/0",
            "movePath diff",
            optional,
        ),
    ] {
        for name in names.split(' ') {
            let (mut missing, mut wrong) = (lifecycle(kind), lifecycle(kind));
            missing[row]["data"]
                .pointer_mut(holder)
                .unwrap()
                .as_object_mut()
                .unwrap()
                .remove(name)
                .unwrap();
            wrong[row]["data"].pointer_mut(holder).unwrap()[name] = json!([1]);
            cases.extend([(missing, may_be_missing), (wrong, may_be_anything)]);
        }
    }
    assert_folds(cases);
}

#[test]
fn each_value_is_of_its_item_and_one_that_bb_knows() {
    let edited = |(kind, row, pointer, value, folds): (_, usize, _, _, _)| {
        let mut rows = lifecycle(kind);
        *rows[row].pointer_mut(pointer).unwrap() = value;
        (rows, folds)
    };
    let cases = [
        (
            "agentMessage",
            START,
            "/data/item/type",
            json!("reasoning"),
            false,
        ),
        (
            "agentMessage",
            START,
            "/data/item/id",
            json!("other"),
            false,
        ),
        (
            "agentMessage",
            START,
            "/item_kind",
            json!("reasoning"),
            false,
        ),
        (
            "agentMessage",
            DELTA,
            "/data/extra",
            json!([{"a": "infinite"}]),
            false,
        ),
        (
            "agentMessage",
            DELTA,
            "/data/extra",
            json!([{"a": 1.5}]),
            true,
        ),
        (
            "agentMessage",
            TURN_END,
            "/data/status",
            json!("pending"),
            false,
        ),
        ("agentMessage", TURN_END, "/sequence", json!(25), false),
        ("agentMessage", DELTA, "/sequence", json!(35), false),
        ("agentMessage", START, "/sequence", json!(1), true),
        (
            "agentMessage",
            COMPLETION,
            "/data/item/status",
            json!("pending"),
            true,
        ),
        (
            "commandExecution",
            COMPLETION,
            "/data/item/status",
            json!("pending"),
            false,
        ),
        (
            "commandExecution",
            COMPLETION,
            "/data/item/aggregatedOutput",
            json!(""),
            false,
        ),
        ("commandExecution", DELTA, "/data/delta", json!("z"), true),
        ("commandExecution", START, "/type", json!("note"), true),
        (
            "fileChange",
            COMPLETION,
            "/data/item/status",
            json!("pending"),
            false,
        ),
        (
            "fileChange",
            START,
            "/data/item/approvalStatus",
            json!("denied"),
            true,
        ),
        (
            "fileChange",
            START,
            "/data/item/approvalStatus",
            json!("granted"),
            false,
        ),
        (
            "fileChange",
            DELTA,
            "/type",
            json!("item/fileChange/outputDelta"),
            false,
        ),
    ];
    assert_folds(cases.map(edited).into());
}

#[test]
fn a_provider_is_named_by_its_column_or_by_each_payload() {
    let case = |(row, provider, folds): (usize, Value, bool)| {
        let mut rows = lifecycle("reasoning");
        for row in &mut rows {
            (row["provider_thread_id"], row["data"]["providerThreadId"]) =
                (Value::Null, json!("p"));
        }
        rows[row]["data"]["providerThreadId"] = provider;
        (rows, folds)
    };
    let cases = [
        (DELTA, json!("p"), true),
        (DELTA, Value::Null, false),
        (TURN_END, Value::Null, true),
        (TURN_END, json!(1), false),
    ];
    assert_folds(cases.map(case).into());
}

#[test]
fn the_rows_of_a_lifecycle_agree_in_their_columns() {
    let mut cases = Vec::new();
    for (rows_changed, column, folds) in [
        (DELTA..COMPLETION, "environment_id", false),
        (DELTA..COMPLETION, "provider_thread_id", false),
        (DELTA..COMPLETION, "parent_tool_call_id", false),
        (DELTA..COMPLETION, "item_kind", false),
        (START..TURN_END, "parent_tool_call_id", true),
        (START..4, "parent_tool_call_id", true),
        (TURN_END..4, "parent_tool_call_id", false),
        (TURN_END..4, "provider_thread_id", false),
    ] {
        let mut rows = lifecycle("reasoning");
        rows[rows_changed]
            .iter_mut()
            .for_each(|row| row[column] = json!("other"));
        cases.push((rows, folds));
    }
    assert_folds(cases);
}

#[test]
fn a_completion_moves_past_no_edit_and_a_message_past_no_other_output() {
    let cleared = |status| json!({"operation": "context_clear", "status": status});
    let case = |(kind, sequence, event_type, item_kind, data, folds): (
        _,
        u32,
        &str,
        Option<&str>,
        Value,
        _,
    )| {
        let other =
            json!({"sequence": sequence, "type": event_type, "item_kind": item_kind, "data": data});
        ([lifecycle(kind), vec![other]].concat(), folds)
    };
    let cases = [
        (
            "reasoning",
            15,
            "client/turn/requested",
            None,
            json!({"initiator": "user"}),
            false,
        ),
        (
            "reasoning",
            15,
            "client/turn/requested",
            None,
            json!({"initiator": "agent"}),
            true,
        ),
        (
            "reasoning",
            15,
            "client/turn/requested",
            None,
            json!("not JSON"),
            false,
        ),
        (
            "reasoning",
            15,
            "system/operation",
            None,
            cleared("completed"),
            false,
        ),
        (
            "reasoning",
            15,
            "system/operation",
            None,
            cleared("started"),
            true,
        ),
        (
            "reasoning",
            15,
            "system/operation",
            None,
            json!({"status": "completed"}),
            true,
        ),
        (
            "reasoning",
            15,
            "system/manager/user_message",
            None,
            json!({}),
            true,
        ),
        (
            "agentMessage",
            15,
            "system/manager/user_message",
            None,
            json!({}),
            false,
        ),
        (
            "agentMessage",
            15,
            "item/completed",
            Some("agentMessage"),
            json!({}),
            false,
        ),
        (
            "agentMessage",
            15,
            "item/completed",
            Some("reasoning"),
            json!({}),
            true,
        ),
        ("agentMessage", 5, "turn/started", None, json!({}), true),
        ("agentMessage", 45, "turn/started", None, json!({}), false),
    ];
    assert_folds(cases.map(case).into());
}

#[test]
fn a_lifecycle_folds_at_exactly_the_rows_and_bytes_that_it_needs() {
    let rows = lifecycle("agentMessage");
    let bytes: usize = rows.iter().map(|row| row["data"].to_string().len()).sum();
    let sandbox = imported(&[rows]);
    for (flags, skipped) in [
        (format!("--byte-budget {bytes} --row-limit 11"), json!({})),
        (
            format!("--byte-budget {}", bytes - 1),
            json!({"agentMessage:payload-budget": 1}),
        ),
        (
            "--row-limit 9".into(),
            json!({"agentMessage:boundary-budget": 1}),
        ),
        (
            "--row-limit 8".into(),
            json!({"agentMessage:support-budget": 1}),
        ),
    ] {
        assert_eq!(
            sweep(&sandbox, &format!("--dry-run {flags}"))["skipped"],
            skipped,
            "{flags}"
        );
    }
    for flag in ["--byte-budget", "--row-limit"] {
        sandbox
            .run(&format!("events sweep db {flag} 0"))
            .exits(2)
            .says("at least 1");
    }
}

#[test]
fn an_advance_takes_a_completion_for_every_64_rows_of_its_limit() {
    let completion = |sequence| json!({"sequence": sequence, "type": "item/completed"});
    let sandbox = imported(&[(1..=9).map(completion).collect()]);
    for (flags, next_sequence) in [
        ("--row-limit 127", 1),
        ("--row-limit 128", 2),
        ("", 7),
        ("--row-limit 999", 8),
    ] {
        let done = sweep(&sandbox, &format!("--dry-run --max-advances 1 {flags}"));
        assert_eq!(
            done["last"],
            json!({"thread": "0", "next_sequence": next_sequence, "complete": false})
        );
    }
    let done = sweep(&sandbox, "--row-limit 192");
    assert_eq!(
        [
            &done["advances"],
            &done["skipped"]["unknown:unsupported-kind"]
        ],
        [3, 9]
    );
}

#[test]
fn a_sweep_adds_up_its_advances_and_ends_where_it_is_told_to() {
    let mut rows = lifecycle("agentMessage");
    rows[START]["data"]["large"] = json!("x".repeat(100_000));
    rows[COMPLETION]["data"]["large"] = rows[START]["data"]["large"].clone();
    let sandbox = imported(&[rows.clone(), rows]);
    let [one, both] = ["--max-advances 1", "--max-time 1h"]
        .map(|flags| sweep(&sandbox, &format!("--dry-run {flags}")));
    for name in [
        "advances",
        "scanned",
        "removed",
        "removed_bytes",
        "processed_bytes",
    ] {
        assert_eq!(both[name], one[name].as_i64().unwrap() * 2, "{name}");
    }
    assert_eq!([&one["end"], &both["end"]], ["bounded", "complete"]);
    assert!(
        (180_000..220_000).contains(&both["freed_bytes"].as_i64().unwrap()),
        "{both}"
    );
    assert!(both["longest_transaction_us"].as_u64() > Some(0));

    sweep(&sandbox, "--max-advances 1");
    for (flags, advances) in [
        ("--max-advances 9", 1),
        ("", 3),
        ("--until-settled --max-advances 9", 3),
    ] {
        assert_eq!(
            sweep(&sandbox, &format!("--dry-run {flags}"))["advances"],
            advances,
            "{flags}"
        );
    }
    assert_eq!(
        sweep(&imported(&[lifecycle("reasoning")]), "--until-settled")["advances"],
        2
    );
}

#[test]
fn a_row_that_metadata_could_not_give_back_is_left_whole() {
    for change in [
        "id = '' WHERE sequence = 10",
        "sequence = 0 WHERE sequence = 10",
        "created_at = 1 << 53 WHERE sequence = 20",
        "sequence = sequence + (1 << 53) WHERE sequence >= 30",
        "completed_item_history = '' WHERE sequence = 20",
    ] {
        let sandbox = imported(&[lifecycle("reasoning")]);
        let sql = rusqlite::Connection::open(sandbox.path("db")).unwrap();
        sql.execute_batch(&format!("UPDATE events SET {change}"))
            .unwrap();
        assert_eq!(
            sweep(&sandbox, "")["skipped"],
            json!({"reasoning:malformed-payload": 1}),
            "{change}"
        );
    }
}

#[test]
fn a_folded_event_s_id_in_another_thread_loses_nothing() {
    let sandbox = imported(&[lifecycle("agentMessage")]);
    sweep(&sandbox, "");
    let of = |command: &str, thread: &str| {
        sandbox
            .run(&format!("events {command} --thread {thread}"))
            .exits(0)
            .stdout
    };
    let timeline = of("timeline db", "0");
    let reuse = r#"{"id":"0-10","thread_id":"other","type":"note"}"#;
    sandbox.run_with("events import db", reuse).exits(0);
    assert_eq!(of("timeline db", "0"), timeline);
    assert!(of("timeline db", "other").contains("0-10"));

    let [folded, reused] = ["0", "other"].map(|thread| of("export db --with-history", thread));
    for (copy, rows) in [
        ("a", folded.clone() + &reused),
        ("b", reused + &folded),
        ("db", folded),
    ] {
        sandbox
            .run_with(&format!("events import {copy}"), rows)
            .exits(0);
        for thread in ["0", "other"] {
            assert_eq!(
                of(&format!("timeline {copy}"), thread),
                of("timeline db", thread)
            );
        }
    }
}
