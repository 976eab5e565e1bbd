//! `crashgate events`, as users run it.

mod support;

use rusqlite::Connection;
use serde_json::{Value, json};
use support::{Ran, Sandbox, files_under};

fn row(sequence: u64, event_type: &str, data: Value) -> Value {
    json!({
        "id": format!("e{sequence}"), "thread_id": "t", "turn_id": "turn1", "provider_thread_id": "p",
        "sequence": sequence, "type": event_type, "created_at": 1000 + sequence,
        "item_id": data["item"].get("id").or(data.get("itemId")), "item_kind": data["item"].get("type"),
        "data": data.to_string(),
    })
}

/// A request, then a turn in which a command (4 to 7) and a message (5 to 9) overlap.
fn history() -> Vec<Value> {
    let command = |status: &str, output: &str| {
        json!({"item": {"type": "commandExecution", "id": "c", "command": "ls", "cwd": "/", "status": status,
            "approvalStatus": null, "aggregatedOutput": output}})
    };
    let message = |text: &str| json!({"item": {"type": "agentMessage", "id": "m", "text": text}});
    let mut rows = vec![
        row(
            1,
            "client/turn/requested",
            json!({"requestId": "r1", "initiator": "user"}),
        ),
        row(2, "turn/started", json!({})),
        row(3, "turn/input/accepted", json!({"clientRequestId": "r1"})),
        row(4, "item/started", command("pending", "")),
        row(5, "item/started", message("")),
        row(
            6,
            "item/commandExecution/outputDelta",
            json!({"itemId": "c", "delta": "a.rs"}),
        ),
        row(7, "item/completed", command("completed", "a.rs\n")),
        row(
            8,
            "item/agentMessage/delta",
            json!({"itemId": "m", "delta": "héllo\u{2028}"}),
        ),
        row(9, "item/completed", message("héllo\u{2028}世界")),
        row(10, "turn/completed", json!({"status": "completed"})),
    ];
    rows[0]["turn_id"] = Value::Null;
    rows
}

fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

fn imported(rows: &[Value]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run_with("events import db", lines(rows)).exits(0);
    sandbox
}

fn swept() -> Sandbox {
    let sandbox = imported(&history());
    sandbox
        .run("events sweep db")
        .exits(0)
        .says("Removed 4 rows");
    sandbox
}

/// The printed rows, with their payloads parsed.
fn rows_of(ran: Ran) -> Vec<Value> {
    let parse = |line| {
        let mut row: Value = serde_json::from_str(line).unwrap();
        row["data"] =
            serde_json::from_str(row["data"].as_str().unwrap()).unwrap_or(row["data"].clone());
        row
    };
    ran.exits(0).stdout.lines().map(parse).collect()
}

fn timeline(sandbox: &Sandbox) -> Vec<Value> {
    rows_of(sandbox.run("events timeline db --thread t"))
}

fn column(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row[name].clone()).collect()
}

fn cursor_of(ran: &Ran) -> Option<String> {
    ran.stderr
        .split_once("--cursor ")
        .map(|(_, cursor)| cursor.trim().into())
}

fn sql(sandbox: &Sandbox) -> Connection {
    Connection::open(sandbox.path("db")).unwrap()
}

fn query<T: rusqlite::types::FromSql>(sandbox: &Sandbox, query: &str) -> T {
    sql(sandbox).query_row(query, (), |row| row.get(0)).unwrap()
}

/// The history in a database as a released bb has it: more tables, and no metadata column.
fn released() -> Sandbox {
    let sandbox = imported(&history());
    let changes = "
        ALTER TABLE events DROP COLUMN completed_item_history;
        DROP TABLE thread_pruning_cursors;
        PRAGMA foreign_keys = OFF;
        DROP TABLE threads;
        CREATE TABLE threads (id TEXT PRIMARY KEY, project_id TEXT NOT NULL);
        INSERT INTO threads VALUES ('t', 'project'), ('u', 'project');
        CREATE TABLE thread_search_segments (thread_id TEXT, source_seq INTEGER);
        INSERT INTO thread_search_segments VALUES ('t', 1), ('t', 9), ('t', NULL), ('u', 9);";
    sql(&sandbox).execute_batch(changes).unwrap();
    sandbox
}

#[test]
fn a_sweep_loses_only_the_text_of_command_deltas() {
    let sandbox = imported(&history());
    let mut expected = timeline(&sandbox);
    expected[5]["data"]["delta"] = json!("");
    sandbox.run("events sweep db").exits(0);
    assert_eq!(timeline(&sandbox), expected);
    assert_eq!(
        rows_of(sandbox.run("events timeline db --thread t --through 6")),
        expected[..6]
    );

    let physical = rows_of(
        sandbox
            .run("events export db --thread t")
            .says("see --with-history"),
    );
    assert_eq!(
        column(&physical, "id"),
        json!(["e1", "e2", "e3", "e7", "e9", "e10"])
    );
    assert_eq!(column(&physical, "sequence"), json!([1, 2, 3, 4, 5, 10]));
    assert_eq!(
        rows_of(sandbox.run("events timeline db --thread t --latest-output")),
        physical[4..5]
    );
    sandbox
        .run("events sweep db")
        .exits(0)
        .says("Removed 0 rows");
}

#[test]
fn pages_join_into_the_timeline_at_every_budget() {
    let sandbox = swept();
    for (flag, limit) in (1..=10)
        .map(|limit| ("--budget", limit))
        .chain([("--byte-budget", 300)])
    {
        let (mut joined, mut resume) = (Vec::new(), Some(String::new()));
        while let Some(cursor) = resume {
            let ran = sandbox.run(&format!(
                "events timeline db --thread t {flag} {limit} {cursor}"
            ));
            resume = cursor_of(&ran).map(|cursor| format!("--cursor {cursor}"));
            let page = rows_of(ran);
            assert!((1..=limit).contains(&page.len()));
            joined.splice(..0, page);
        }
        assert_eq!(joined, timeline(&sandbox), "{flag} {limit}");
    }
}

#[test]
fn a_rewrite_makes_cursors_stale_and_an_append_does_not() {
    let mut rows = history();
    let gap = rows.remove(2);
    for (command, input, exit) in [
        ("import db", lines(&[row(11, "note", json!({}))]), 0),
        ("import db", lines(&[gap]), 2),
        ("sweep db", String::new(), 2),
        ("rewind db --thread t --cutoff 10", String::new(), 2),
    ] {
        let sandbox = imported(&rows);
        let cursor = cursor_of(&sandbox.run("events timeline db --thread t --budget 3")).unwrap();
        sandbox
            .run_with(&format!("events {command}"), input)
            .exits(0);
        sandbox
            .run(&format!("events timeline db --thread t --cursor {cursor}"))
            .exits(exit);
        sandbox
            .run(&format!("events timeline db --thread u --cursor {cursor}"))
            .exits(2);
    }
}

#[test]
fn repeating_an_import_is_harmless_even_after_a_sweep() {
    let sandbox = swept();
    let before = timeline(&sandbox);
    let mut unnumbered = history();
    for row in &mut unnumbered {
        (row["sequence"], row["created_at"]) = (Value::Null, Value::Null);
    }
    let exported = |flag| {
        sandbox
            .run(&format!("events export db --thread t {flag}"))
            .stdout
    };
    for input in [
        lines(&history()),
        lines(&unnumbered),
        exported(""),
        exported("--with-history"),
    ] {
        sandbox
            .run_with("events import db", input)
            .exits(0)
            .says("Imported 0 rows");
    }
    assert_eq!(timeline(&sandbox), before);

    sandbox
        .run_with("events import copy", exported("--with-history"))
        .exits(0);
    assert_eq!(
        rows_of(sandbox.run("events timeline copy --thread t")),
        before
    );
}

#[test]
fn an_id_or_sequence_of_another_event_refuses_the_batch_even_if_that_event_is_folded() {
    for (id, sequence) in [
        ("e1", 12),
        ("e6", 12),
        ("e7", 12),
        ("new", 2),
        ("new", 6),
        ("new", 7),
        ("e11", 12),
    ] {
        let sandbox = swept();
        let mut clash = row(sequence, "note", json!({}));
        clash["id"] = json!(id);
        let input = lines(&[row(11, "note", json!({})), clash]);
        sandbox
            .run_with("events import db", &input)
            .exits(2)
            .says("line 2")
            .says("a different row");
        assert_eq!(timeline(&sandbox).len(), 10);
        let done = sandbox
            .run_with("events import db --skip-invalid --json", &input)
            .exits(0)
            .json();
        assert_eq!(done, json!({"imported": 1, "duplicates": 0, "skipped": 1}));
    }
}

#[test]
fn a_bad_line_is_named_and_creates_nothing() {
    let sandbox = Sandbox::new();
    for (line, cause) in [
        (r#"{"thread_id":"t","type":"x"}"#, "\"id\" is missing"),
        (
            r#"{"id":"a","thread_id":"t","type":"x","sequence":0}"#,
            "at least 1",
        ),
        (
            r#"{"id":"a","thread_id":"t","type":"x","scope_kind":"turn"}"#,
            "scope_kind",
        ),
        (r#"{"id":"a","threadId":"t","type":"x"}"#, "not a column"),
        (
            r#"{"id":"a","thread_id":"t","type":"item/completed","completed_item_history":"[2]"}"#,
            "malformed",
        ),
    ] {
        sandbox
            .run_with("events import db", format!("\n{line}"))
            .exits(2)
            .says("line 2")
            .says(cause);
    }
    sandbox
        .run("events timeline db --thread t")
        .exits(2)
        .says("no such database");
    sandbox
        .run("events sweep db")
        .exits(2)
        .says("no such database");
    assert!(files_under(&sandbox.path("")).is_empty());
}

#[test]
fn a_skipped_bad_line_is_counted() {
    let input = format!("not json\n{}", lines(&[row(1, "note", json!({}))]));
    let done = Sandbox::new()
        .run_with("events import db --skip-invalid --json", input)
        .exits(0)
        .json();
    assert_eq!(done, json!({"imported": 1, "duplicates": 0, "skipped": 1}));
}

#[test]
fn an_editor_s_file_and_an_odd_name_give_the_clean_result() {
    let sandbox = imported(&history());
    let saved = format!(
        "\u{feff}{}",
        lines(&history()).replace('\n', " \r\n\r\n").trim_end()
    );
    for name in [":memory:", "file:x?mode=memory", "new/folder/db"] {
        sandbox
            .run_with(&format!("events import {name}"), &saved)
            .exits(0);
        assert_eq!(
            rows_of(sandbox.run(&format!("events timeline {name} --thread t"))),
            timeline(&sandbox)
        );
    }
}

#[test]
fn a_malformed_payload_is_left_whole() {
    let with_extra = |extra: &str| format!(r#"{{"itemId":"m","delta":"","extra":{extra}}}"#);
    let deep = with_extra(&("[".repeat(256) + &"]".repeat(256)));
    for data in [
        "not JSON",
        "[]",
        r#"{"itemId":"m"}"#,
        &with_extra("1e999"),
        &deep,
    ] {
        let mut rows = history();
        rows[7]["data"] = json!(data);
        let sandbox = imported(&rows);
        let done = sandbox.run("events sweep db --json").exits(0).json();
        assert_eq!(
            (&done["removed"], &done["skipped"]),
            (&json!(2), &json!({"agentMessage:malformed-payload": 1}))
        );
        assert_eq!(
            query::<String>(&sandbox, "SELECT data FROM events WHERE id = 'e8'"),
            data
        );
        assert_eq!(timeline(&sandbox).len(), 10);
    }
}

#[test]
fn a_payload_at_the_nesting_limit_reads_back_from_metadata() {
    let mut rows = history();
    let nested = "[".repeat(255) + &"]".repeat(255);
    rows[7]["data"] = json!(format!(r#"{{"itemId":"m","delta":"","extra":{nested}}}"#));
    let sandbox = imported(&rows);
    let before = timeline(&sandbox);
    sandbox
        .run("events sweep db")
        .exits(0)
        .says("Removed 4 rows");
    assert_eq!(timeline(&sandbox)[7], before[7]);
}

#[test]
fn malformed_metadata_fails_the_read_and_names_the_row() {
    for (from, to, row) in [
        ("[1,9,", "[2,9,", "e9"),
        ("[1,9,", "[1,8,", "e9"),
        ("\"e5\",5", "\"e5\",6", "e9"),
        ("\"type\"", "\"missing\"", "e9"),
        ("\"type\"", "\"result\"", "e9"),
        ("item/started", "turn/started", "e9"),
        ("]]]]]]", "]]]]]", "e9"),
        ("\"e8\",8", "\"e8\",6", "e8"),
        ("\"e8\"", "\"e1\"", "e1"),
    ] {
        let sandbox = swept();
        let damage = "UPDATE events SET completed_item_history = replace(completed_item_history, ?, ?) WHERE id = 'e9'";
        sql(&sandbox).execute(damage, (from, to)).unwrap();
        let ran = sandbox
            .run("events timeline db --thread t")
            .exits(2)
            .says(&format!("event \"{row}\""));
        assert_eq!(ran.stdout, "");
        sandbox
            .run("events export db --thread t --with-history")
            .exits(0);
    }
}

#[test]
fn a_bounded_sweep_resumes_and_an_unbounded_one_visits_every_thread() {
    let sandbox = imported(&history());
    sandbox
        .run("events sweep db --row-limit 64 --max-advances 1")
        .exits(0)
        .says("Removed 2 rows")
        .says("Stopped");
    let in_earlier_thread = lines(&history())
        .replace("\"id\":\"e", "\"id\":\"a")
        .replace("\"t\"", "\"a\"");
    sandbox
        .run_with("events import db", in_earlier_thread)
        .exits(0);
    sandbox
        .run("events sweep db --max-time 0s")
        .exits(0)
        .says("Removed 2 rows in 1 advance");
    sandbox
        .run("events sweep db")
        .exits(0)
        .says("Removed 4 rows");
}

#[test]
fn a_sweep_gives_way_to_a_writer_and_readers_go_on() {
    let sandbox = imported(&history());
    let writer = sql(&sandbox);
    writer
        .execute_batch("BEGIN IMMEDIATE; DELETE FROM events")
        .unwrap();
    let done = sandbox
        .run("events sweep db --wait 10ms --json")
        .exits(2)
        .says("busy")
        .json();
    assert_eq!(
        (&done["end"], &done["advances"]),
        (&json!("busy"), &json!(0))
    );
    sandbox
        .run("events import db --wait 10ms")
        .exits(2)
        .says("another connection");
    sandbox
        .run("events sweep db --dry-run")
        .exits(0)
        .says("Would remove 4 rows");
    assert_eq!(timeline(&sandbox).len(), 10);
}

#[test]
fn reads_and_dry_runs_leave_the_files_as_they_were() {
    let (closed, live, crashed) = (
        imported(&history()),
        imported(&history()[..1]),
        Sandbox::new(),
    );
    let holder = sql(&live);
    holder.execute_batch("DELETE FROM events").unwrap();
    live.run_with("events import db", lines(&history()))
        .exits(0);
    crashed.copy_in(&live.path(""), ".");
    assert!(!crashed.read("db-wal").is_empty());

    for sandbox in [closed, crashed] {
        // SQLite rebuilds the shared-memory file from the log whenever it is the first to open it.
        let files = || {
            files_under(&sandbox.path(""))
                .into_iter()
                .map(|(name, bytes)| {
                    if name == "db-shm" {
                        (name, Vec::new())
                    } else {
                        (name, bytes)
                    }
                })
        };
        let before: Vec<_> = files().collect();
        assert_eq!(timeline(&sandbox).len(), 10);
        sandbox.run("events export db --thread t").exits(0);
        sandbox
            .run("events sweep db --dry-run")
            .exits(0)
            .says("Would remove 4 rows");
        sandbox
            .run("events fork db --thread t --dry-run")
            .exits(0)
            .says("Would copy 6 events");
        sandbox
            .run("events rewind db --thread t --cutoff 4 --dry-run")
            .exits(0)
            .says("Would delete 7 rows");
        assert!(files().eq(before));
    }
}

#[test]
fn a_released_database_reads_as_it_is_and_is_swept_only_after_migration() {
    let sandbox = released();
    let schema = || query::<String>(&sandbox, "SELECT group_concat(sql) FROM sqlite_schema");
    let before = schema();
    assert_eq!(timeline(&sandbox).len(), 10);
    sandbox
        .run("events sweep db")
        .exits(2)
        .says("events migrate");
    sandbox
        .run("events migrate db --dry-run")
        .exits(0)
        .says("Would add");
    sandbox
        .run("events fork db --thread t --into unknown")
        .exits(2)
        .says("not in the threads table");
    sandbox.run("events fork db --thread t --into u").exits(0);
    assert_eq!(schema(), before);

    sandbox.run("events migrate db").exits(0).says("Added");
    sandbox
        .run("events migrate db")
        .exits(0)
        .says("already has");
    assert_eq!(
        schema().replace(", completed_item_history TEXT", ""),
        before
    );
    sandbox
        .run("events sweep db")
        .exits(0)
        .says("Removed 4 rows");
    assert!(!schema().contains("thread_pruning_cursors"));
}

#[test]
fn a_rehearsal_sees_a_live_log_and_leaves_the_original_alone() {
    let sandbox = released();
    let holder = sql(&sandbox);
    holder
        .execute_batch("UPDATE events SET item_kind = 'onlyInTheLog' WHERE id = 'e9'")
        .unwrap();
    let files = || [sandbox.read("db"), sandbox.read("db-wal")];
    let before = files();
    sandbox
        .run("verify --from events=db --suite model --out out")
        .exits(0);
    let reached = &support::read_json(&sandbox.path("out/report.json"))["reached"];
    assert!(
        reached["events.skip.unsupported-kind"].as_u64() > Some(0),
        "{reached}"
    );
    assert_eq!(reached["events.folded-row"], 2);
    assert_eq!(files(), before);
}

#[test]
fn another_kind_of_file_is_refused_untouched() {
    let sandbox = Sandbox::new();
    sandbox.write("text", lines(&history()));
    sql(&sandbox)
        .execute_batch("CREATE TABLE notes (text)")
        .unwrap();
    let before = files_under(&sandbox.path(""));
    sandbox
        .run_with("events import text", lines(&history()))
        .exits(2)
        .says("not a SQLite database");
    sandbox
        .run_with("events import db", lines(&history()))
        .exits(2)
        .says("no table of bb events");
    assert_eq!(files_under(&sandbox.path("")), before);
}

#[test]
fn a_fork_restores_the_order_of_completions_and_copies_their_outputs() {
    let sandbox = swept();
    let mut later = [
        row(11, "client/turn/requested", json!({"requestId": "r2"})),
        row(12, "turn/started", json!({})),
    ];
    (later[0]["turn_id"], later[1]["turn_id"]) = (Value::Null, json!("turn2"));
    sandbox.run_with("events import db", lines(&later)).exits(0);
    sql(&sandbox)
        .execute_batch("INSERT INTO retained_event_outputs VALUES ('e7', 'path', 'long', 9)")
        .unwrap();

    sandbox
        .run("events fork db --thread t --into u --environment env")
        .exits(0)
        .says("Copied 6 events");
    let fork = rows_of(sandbox.run("events export db --thread u --with-history"));
    assert_eq!(
        column(&fork, "id"),
        json!(["u:1", "u:2", "u:3", "u:4", "u:5", "u:6"])
    );
    assert_eq!(
        column(&fork, "created_at"),
        json!([1001, 1002, 1003, 1007, 1009, 1010])
    );
    assert!(
        fork.iter()
            .all(|row| row["environment_id"] == "env" && row["provider_thread_id"].is_null())
    );
    assert_eq!(
        query::<String>(
            &sandbox,
            "SELECT value FROM retained_event_outputs WHERE event_id = 'u:4'"
        ),
        "long"
    );

    sandbox
        .run("events fork db --thread t --into u --environment env")
        .exits(0)
        .says("already");
    sandbox
        .run("events fork db --thread t --into u")
        .exits(2)
        .says("other events");
    sandbox
        .run("events fork db --thread t --turn turn2")
        .exits(2)
        .says("no completed turn");
}

#[test]
fn a_rewind_never_cuts_a_folded_lifecycle_however_its_metadata_is_spelled() {
    for start in ["[1,", "[ 1,"] {
        let sandbox = swept();
        let respell =
            "UPDATE events SET completed_item_history = ? || substr(completed_item_history, 4)";
        sql(&sandbox).execute(respell, [start]).unwrap();
        for cutoff in 5..=9 {
            sandbox
                .run(&format!("events rewind db --thread t --cutoff {cutoff}"))
                .exits(2)
                .says("inside");
        }
        sandbox
            .run("events rewind db --thread t --cutoff 10")
            .exits(0)
            .says("Deleted 1 row ");
        sandbox
            .run("events rewind db --thread t --cutoff 4")
            .exits(0)
            .says("Deleted 2 rows");
        assert_eq!(column(&timeline(&sandbox), "sequence"), json!([1, 2, 3]));
    }
}

#[test]
fn a_rewind_takes_the_search_rows_of_what_it_deletes() {
    let sandbox = released();
    sandbox
        .run("events rewind db --thread t --cutoff 4")
        .exits(0);
    let left =
        "SELECT group_concat(thread_id || coalesce(source_seq, '')) FROM thread_search_segments";
    assert_eq!(query::<String>(&sandbox, left), "t1,t,u9");
}

#[test]
fn a_sweep_that_removes_nothing_frees_nothing() {
    let sweep = swept().run("events sweep db --json").exits(0).json();
    assert_eq!([&sweep["removed"], &sweep["freed_bytes"]], [0, 0]);
}

#[test]
fn a_byte_budget_ends_a_page_before_the_row_that_would_pass_it() {
    let sandbox = swept();
    let bytes: usize = query(
        &sandbox,
        "SELECT sum(octet_length(data) + coalesce(octet_length(completed_item_history), 0)) FROM events WHERE sequence >= 5",
    );
    for (budget, first) in [(0, 6), (bytes - 1, 6), (bytes, 5)] {
        let page = rows_of(sandbox.run(&format!(
            "events timeline db --thread t --byte-budget {budget}"
        )));
        assert_eq!(
            column(&page, "sequence"),
            (first..=10).collect::<Value>(),
            "{budget}"
        );
    }
}

#[test]
fn the_latest_output_is_the_last_message_that_has_text() {
    let sandbox = imported(&history());
    for (newest, id) in [
        (
            row(
                11,
                "item/completed",
                json!({"item": {"type": "agentMessage", "text": ""}}),
            ),
            "e9",
        ),
        (
            row(12, "system/manager/user_message", json!({"text": "x"})),
            "e12",
        ),
        (
            row(
                13,
                "system/manager/user_message",
                json!({"item": {"text": "x"}}),
            ),
            "e12",
        ),
    ] {
        sandbox
            .run_with("events import db", lines(&[newest]))
            .exits(0);
        assert_eq!(
            rows_of(sandbox.run("events timeline db --thread t --latest-output"))[0]["id"],
            id
        );
    }
}

#[test]
fn only_folding_excuses_a_difference_in_a_repeated_row() {
    let (whole, swept) = (imported(&history()), swept());
    for (position, from, to, is_excused) in [
        (5, "a.rs", "b.rs", true),
        (7, "héllo", "hello", false),
        (4, "\\\"text\\\":", "\\\"text\\\": ", true),
        (4, "1005", "1006", false),
        (4, "\"sequence\":5", "\"sequence\":55", false),
    ] {
        let repeated = lines(&history()[position..=position]).replace(from, to);
        whole
            .run_with("events import db", &repeated)
            .exits(2)
            .says("a different row");
        swept
            .run_with("events import db", &repeated)
            .exits(if is_excused { 0 } else { 2 });
    }
    let exported = swept
        .run("events export db --thread t --with-history")
        .stdout;
    let done = whole
        .run_with("events import db --json", &exported)
        .exits(0)
        .json();
    assert_eq!(done, json!({"imported": 0, "duplicates": 6, "skipped": 0}));
    imported(&history()[4..5])
        .run_with("events import db", &exported)
        .exits(2)
        .says("\"e5\" belongs to");
    released()
        .run_with(
            "events import db",
            exported.replace("\"e", "\"f").replace("\"t\"", "\"u\""),
        )
        .exits(2);
}

#[test]
fn a_row_without_a_sequence_goes_after_every_event_even_a_folded_one() {
    let (sandbox, note) = (swept(), r#"{"id":"note","thread_id":"t","type":"note"}"#);
    sandbox
        .run("events rewind db --thread t --cutoff 10")
        .exits(0);
    sandbox.run_with("events import db", note).exits(0);
    let last = timeline(&sandbox).pop().unwrap();
    assert!(
        last["sequence"] == 10
            && last["created_at"].as_i64() > Some(0)
            && last["data"] == json!({})
    );

    let highest = imported(&[row((1 << 53) - 1001, "note", json!({}))]);
    sql(&highest)
        .execute_batch("UPDATE events SET sequence = sequence + 1000")
        .unwrap();
    highest
        .run_with("events import db", note)
        .exits(2)
        .says("no sequence left");
}

#[test]
fn a_fork_needs_a_name_of_its_own_and_leaves_out_what_was_not_accepted_or_completed() {
    let mut rows = history();
    rows[2]["data"] = json!({"clientRequestId": "another"});
    rows[6]["turn_id"] = json!("unfinished");
    let sandbox = imported(&rows);
    for into in ["--into=", "--into=t"] {
        sandbox
            .run(&format!("events fork db --thread t {into}"))
            .exits(2)
            .says("id of its own");
    }
    sandbox
        .run("events fork db --thread t --turn turn1 --into u")
        .exits(0);
    let fork = rows_of(sandbox.run("events timeline db --thread u"));
    assert_eq!(column(&fork, "created_at"), json!([1002, 1003, 1009, 1010]));
}

#[test]
fn a_rewind_that_deletes_nothing_leaves_cursors_good() {
    let sandbox = swept();
    let cursor = cursor_of(&sandbox.run("events timeline db --thread t --budget 3")).unwrap();
    sandbox
        .run("events rewind db --thread t --cutoff 11")
        .exits(0);
    sandbox.run("events sweep db").exits(0);
    sandbox
        .run(&format!("events timeline db --thread t --cursor {cursor}"))
        .exits(0);
}

#[test]
fn a_first_import_waits_for_a_writer_of_the_blank_database() {
    let sandbox = Sandbox::new();
    let other = Connection::open(sandbox.path("db")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let line = r#"{"id":"e","thread_id":"t","type":"x"}"#;
    sandbox
        .run_with("events import db --wait 10ms", line)
        .exits(2)
        .says("another connection");
    std::thread::scope(|scope| {
        let import = scope.spawn(|| sandbox.run_with("events import db", line));
        std::thread::sleep(std::time::Duration::from_millis(300));
        other.execute_batch("ROLLBACK").unwrap();
        import.join().unwrap().exits(0);
    });
}
