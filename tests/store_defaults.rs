//! What every layout promises under its default settings: success means stored, exactly; nothing
//! reads as empty by mistake; a rewrite keeps who may read; a crash never bars the door.

mod support;

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::time::Duration;

use rusqlite::Connection;
use serde_json::json;
use support::{BINARY, Ran, Sandbox, files_under};

const WORK: &str = "11111111-2222-4333-8444-555555555555";
const DAY: &str = "store/2026-01-01.jsonl";
const JOURNAL: &str = "store/work-attribution/s.jsonl";

/// One layout, with its store at `store`.
struct Layout {
    write: &'static str,
    read: &'static str,
    maintain: &'static str,
    /// The file that holds its records.
    file: &'static str,
    /// A record with this id, and these further members.
    record: fn(&str, &str) -> String,
}

const QUEUE: Layout = Layout {
    write: "queue append store/q",
    read: "queue read store/q --key id",
    maintain: "queue compact store/q --key id",
    file: "store/q",
    record: |id, more| format!("{{\"id\":\"{id}\"{more}}}\n"),
};
const LEDGER: Layout = Layout {
    write: "ledger ingest store",
    read: "ledger read store",
    maintain: "ledger settle store",
    file: DAY,
    record: |id, more| call(id, "2026-01-01T10:00Z", more),
};
const ROWS: Layout = Layout {
    write: "rows apply store",
    read: "rows show store 11111111-2222-4333-8444-555555555555",
    maintain: "rows settle store",
    file: JOURNAL,
    record: |id, more| {
        format!(
            r#"{{"version":1,"type":"request","workId":"{WORK}","sessionId":"s","requestId":"{id}"{more}}}"#
        ) + "\n"
    },
};
const EVENTS: Layout = Layout {
    write: "events import store/db",
    read: "events timeline store/db --thread t",
    maintain: "events sweep store/db",
    file: "store/db",
    record: |id, more| {
        format!(r#"{{"id":"{id}","thread_id":"t","type":"note","data":{{"a":0{more}}}}}"#) + "\n"
    },
};
const ALL: [Layout; 4] = [QUEUE, LEDGER, ROWS, EVENTS];
const JSON_LINES: [Layout; 3] = [QUEUE, LEDGER, ROWS];

fn call(key: &str, at: &str, more: &str) -> String {
    let names = r#""tool":"codex","agent":"main","session_id":"s","repository_id":"r""#;
    let labels = r#""tool_version":null,"model":null,"cwd":null,"git_branch":null"#;
    let counts = r#""input":1,"output":1,"cache_read":0,"cache_write":0,"cache_write_1h":null,"reasoning":null"#;
    format!(r#"{{"key":"{key}","at":"{at}",{names},{labels},{counts}{more}}}"#) + "\n"
}

impl Layout {
    fn add(&self, sandbox: &Sandbox, id: &str, more: &str) -> Ran {
        sandbox.run_with(self.write, (self.record)(id, more))
    }

    /// A store that holds the record `first`.
    fn store(&self) -> Sandbox {
        let sandbox = Sandbox::new();
        self.add(&sandbox, "first", "").exits(0);
        sandbox
    }
}

fn shell(sandbox: &Sandbox, script: &str) -> Ran {
    Ran::of(
        sandbox
            .command("bash")
            .env("crashgate", BINARY)
            .args(["-c", script]),
    )
}

/// Before 3.51.3, two connections that checkpoint at once can lose commits.
#[test]
fn sqlite_is_past_the_wal_reset_bug() {
    assert!(rusqlite::version_number() >= 3_051_003);
    assert_eq!(crashgate::events::sqlite_version(), rusqlite::version());
}

#[test]
fn a_number_is_stored_exactly_or_refused_by_name() {
    for number in ["9007199254740993", "1e999", "0.1234567890123456789"] {
        for (layout, keeps) in ALL.iter().zip([true, false, false, true]) {
            let sandbox = layout.store();
            let ran = layout.add(&sandbox, "big", &format!(r#","n":[{number}]"#));
            if keeps {
                ran.exits(0);
                sandbox.run(layout.maintain).exits(0);
                sandbox.run(layout.read).says(number);
            } else {
                ran.exits(2).says("line 1").says(number);
            }
        }
    }
    let sandbox = ROWS.store();
    sandbox.write("costs", r#"{"nano":9007199254740993}"#);
    sandbox
        .run(&format!(
            "rows costs store {WORK} --totals costs --report costs"
        ))
        .exits(2)
        .says("rounded");
}

/// A message's start and completion, in a turn that has ended.
fn lifecycle(more_in_start: &str) -> String {
    let item = r#""item":{"type":"agentMessage","id":"m","text":""}"#;
    let rows = [
        ("item/started", format!("{{{item}{more_in_start}}}")),
        ("item/completed", format!("{{{item}}}")),
        ("turn/completed", r#"{"status":"completed"}"#.into()),
    ];
    let line = |(kind, data): (&str, String)| {
        let mut row = json!({"id": kind, "type": kind, "data": data, "thread_id": "t", "turn_id": "1", "provider_thread_id": "p"});
        if kind.starts_with("item") {
            row["item_id"] = json!("m");
            row["item_kind"] = json!("agentMessage");
        }
        format!("{row}\n")
    };
    rows.map(line).concat()
}

#[test]
fn a_sweep_does_not_fold_what_it_would_round() {
    for (number, removed) in [("9007199254740992", 1), ("9007199254740993", 0)] {
        let sandbox = Sandbox::new();
        sandbox
            .run_with(EVENTS.write, lifecycle(&format!(r#","n":{number}"#)))
            .exits(0);
        assert_eq!(
            sandbox.run("events sweep store/db --json").json()["removed"],
            removed
        );
        sandbox.run(EVENTS.read).says(number);
    }
}

#[test]
fn an_item_that_bb_folded_reads_back_however_deep_it_nests() {
    let sandbox = Sandbox::new();
    sandbox
        .run_with(EVENTS.write, lifecycle(r#","deep":"here""#))
        .exits(0);
    sandbox.run(EVENTS.maintain).exits(0);
    let deep = "[".repeat(1900) + &"]".repeat(1900);
    let deepen = "UPDATE events SET completed_item_history = replace(completed_item_history, '\"here\"', ?1),
        data = replace(data, '\"text\"', '\"more\":' || ?1 || ',\"text\"')";
    Connection::open(sandbox.path(EVENTS.file))
        .unwrap()
        .execute(deepen, [&deep])
        .unwrap();
    assert_eq!(
        sandbox
            .run(EVENTS.read)
            .exits(0)
            .stdout
            .matches(&deep)
            .count(),
        2
    );
}

#[test]
fn a_call_is_stored_in_any_spelling_of_an_instant_and_refused_without_one() {
    let sandbox = Sandbox::new();
    let dated = call("a", "2026-01-02 00:30:00+0100", "");
    let batch = dated.clone() + &call("b", "2026-01-01T10:00", "");
    sandbox
        .run_with(LEDGER.write, &batch)
        .exits(2)
        .says("line 2: it is undated");
    assert!(!sandbox.path("store").exists());
    let counts = sandbox
        .run_with("ledger ingest store --skip-invalid --json", &batch)
        .exits(0)
        .json();
    assert_eq!(
        [&counts["added"], &counts["undated"], &counts["skipped"]],
        [1, 1, 0]
    );
    assert_eq!(
        sandbox.read(DAY),
        call("a", "2026-01-02T00:30:00+01:00", "").as_bytes()
    );
}

#[test]
fn a_lookup_is_kept_however_its_time_is_spelled() {
    for at in [
        "2026-01-05T10:00Z",
        "2026-01-05 10:00:00+0100",
        "2026-01-05T10:00:00",
        "2026-01-05",
    ] {
        let sandbox = Sandbox::new();
        let commit = format!(
            r#","type":"commit","sha":"a","repository":"r","worktree":"w","prLookup":{{"checkedAt":"{at}"}}"#
        );
        let cost = format!(r#","type":"request_cost","billingLookup":{{"checkedAt":"{at}"}}"#);
        for more in [commit, cost] {
            ROWS.add(&sandbox, "r", &more).exits(0);
        }
        assert_eq!(sandbox.run(ROWS.read).stdout.matches(at).count(), 2, "{at}");
    }
}

#[test]
fn a_record_of_a_newer_version_stays_where_that_version_looks() {
    let sandbox = LEDGER.store();
    let newer = call("new", "2026-01-01T11:00Z", "").replace("main", "reviewer");
    sandbox
        .run_with(LEDGER.write, &newer)
        .exits(2)
        .says("agent must be one of");
    sandbox.write(DAY, [newer.as_bytes(), &sandbox.read(DAY)].concat());
    sandbox.run(LEDGER.maintain).exits(0);
    assert!(sandbox.read(DAY).ends_with(newer.as_bytes()));
    assert!(!sandbox.path("store/damaged.log").exists());
    let shown = sandbox.run(LEDGER.read).says("1 record of a newer version");
    assert_eq!(shown.stdout.lines().count(), 1);

    let sandbox = ROWS.store();
    sandbox.write(
        "store/work-attribution/t.jsonl",
        (ROWS.record)("r", r#","type":"work_checkpoint""#),
    );
    assert_eq!(
        sandbox.run("rows settle store --json").json()["damaged_lines"],
        0
    );
}

#[test]
fn a_dangling_link_is_not_an_empty_store() {
    let manifest = format!("store/work/{WORK}/work.json");
    let files = ALL.iter().zip([QUEUE.file, DAY, &manifest, EVENTS.file]);
    for (layout, path) in files.chain(ALL.iter().zip(["store"; 4])) {
        let sandbox = layout.store();
        fs::rename(sandbox.path(path), sandbox.path("away")).unwrap();
        symlink(sandbox.path("unmounted"), sandbox.path(path)).unwrap();
        for command in [layout.read, layout.maintain, layout.write] {
            sandbox
                .run_with(command, (layout.record)("second", ""))
                .exits(2)
                .says("a symbolic link to");
        }
        assert!(sandbox.path(path).is_symlink() && !sandbox.path("unmounted").exists());
    }
}

#[test]
fn a_pipe_is_not_an_empty_store() {
    let sandbox = Sandbox::new();
    for command in [
        "queue read",
        "queue compact",
        "queue doctor",
        "ledger read",
        "rows list",
        "events sweep",
    ] {
        shell(&sandbox, &format!("$crashgate {command} <(echo '{{}}')")).exits(2);
    }
}

#[test]
fn a_file_of_another_format_is_never_written_to() {
    let database = EVENTS.store().read(EVENTS.file);
    for (bytes, name) in [
        (&database[..], "SQLite"),
        (b"\x1f\x8b\x08\0\n{}\n{}\n", "gzip"),
        (b"{}\r{}\r", "CR alone"),
    ] {
        for layout in JSON_LINES {
            let sandbox = Sandbox::new();
            sandbox.write(layout.file, bytes);
            layout.add(&sandbox, "first", "").exits(2).says(name);
            sandbox.run(layout.maintain);
            assert_eq!(sandbox.read(layout.file), bytes);
        }
    }
    for text in ["\n", "{\"id\":1}\n"] {
        let sandbox = Sandbox::new();
        sandbox.write(EVENTS.file, text);
        EVENTS
            .add(&sandbox, "first", "")
            .exits(2)
            .says("not a SQLite database");
        assert_eq!(sandbox.read(EVENTS.file), text.as_bytes());
    }
}

#[test]
fn a_queue_behind_a_link_honours_the_lease_beside_either_name() {
    for lease in ["store/sync.lock", "other/sync.lock"] {
        let sandbox = QUEUE.store();
        fs::create_dir(sandbox.path("other")).unwrap();
        symlink("../store/q", sandbox.path("other/q")).unwrap();
        sandbox.write(lease, r#"{"pid":7,"host":"elsewhere"}"#);
        sandbox
            .run_with("queue append other/q --wait 0s", "{}")
            .exits(2)
            .says(lease);
        fs::remove_file(sandbox.path(lease)).unwrap();
        sandbox
            .run_with("queue append other/q --wait 0s", "{}")
            .exits(0);
    }
}

/// An ACL as Linux stores it, which lets user 4321 read and write, and the file's group do nothing.
fn acl() -> Vec<u8> {
    let entries: [(u16, u16, u32); 5] = [
        (1, 6, !0),
        (2, 6, 4321),
        (4, 0, !0),
        (16, 6, !0),
        (32, 0, !0),
    ];
    let mut bytes = 2_u32.to_le_bytes().to_vec();
    for (tag, rights, id) in entries {
        bytes.extend(
            [
                &tag.to_le_bytes()[..],
                &rights.to_le_bytes(),
                &id.to_le_bytes(),
            ]
            .concat(),
        );
    }
    bytes
}

#[test]
#[ignore = "needs a file system with ACLs and extended attributes"]
fn a_rewrite_keeps_the_acl_and_attributes_and_gains_none() {
    const ACL: &str = "system.posix_acl_access";
    let log = |generation| format!("store/work/{WORK}/rows/requests.{generation}.jsonl");
    for (layout, before, after) in [
        (QUEUE, QUEUE.file.into(), QUEUE.file.into()),
        (LEDGER, "store/2026-01.jsonl".into(), DAY.into()),
        (ROWS, log(1), log(2)),
    ] {
        for has_acl in [true, false] {
            let sandbox = layout.store();
            layout.add(&sandbox, "first", r#","n":2"#).exits(0);
            let before = sandbox.path(&before);
            if !before.exists() {
                fs::rename(sandbox.path(DAY), &before).unwrap();
            }
            fs::set_permissions(&before, fs::Permissions::from_mode(0o660)).unwrap();
            xattr::set(&before, "user.note", b"x").unwrap();
            if has_acl {
                xattr::set(&before, ACL, &acl()).unwrap();
            } else {
                xattr::set(before.parent().unwrap(), "system.posix_acl_default", &acl()).unwrap();
            }
            let old_inode = before.metadata().unwrap().ino();

            sandbox.run(layout.maintain).exits(0);
            let after = sandbox.path(&after);
            assert_ne!(after.metadata().unwrap().ino(), old_inode);
            assert_eq!(after.metadata().unwrap().mode() & 0o777, 0o660);
            assert_eq!(xattr::get(&after, ACL).unwrap(), has_acl.then(acl));
            assert_eq!(xattr::get(&after, "user.note").unwrap().unwrap(), b"x");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn what_root_adds_to_a_user_s_store_is_the_user_s() {
    for layout in JSON_LINES {
        let sandbox = Sandbox::new();
        fs::create_dir(sandbox.path("store")).unwrap();
        chown(sandbox.path("store"), Some(1234), Some(5678)).unwrap();
        for more in ["", r#","n":2"#] {
            layout.add(&sandbox, "first", more).exits(0);
        }
        sandbox.run(layout.maintain).exits(0);
        assert_eq!(
            shell(&sandbox, "find store -printf '%U:%G\\n' | sort -u").stdout,
            "1234:5678\n"
        );
    }
}

#[test]
fn a_zeroed_tail_past_the_line_limit_is_one_damaged_line() {
    for layout in JSON_LINES {
        let sandbox = layout.store();
        let file = File::options()
            .write(true)
            .open(sandbox.path(layout.file))
            .unwrap();
        file.set_len(65 << 20).unwrap();
        layout.add(&sandbox, "second", "").exits(0);
        sandbox.run(layout.maintain).exits(0);
        sandbox
            .run(layout.read)
            .exits(0)
            .says("first")
            .says("second");
    }
}

#[test]
fn a_damaged_first_line_blocks_nothing() {
    for layout in JSON_LINES {
        for damage in ["[", "[{", "{"] {
            let sandbox = Sandbox::new();
            sandbox.write(
                layout.file,
                format!("{damage}\n{}", (layout.record)("first", "")),
            );
            layout.add(&sandbox, "second", "").exits(0);
            sandbox.run(layout.maintain).exits(0);
            sandbox
                .run(layout.read)
                .exits(0)
                .says("first")
                .says("second");
        }
    }
    let sandbox = ROWS.store();
    sandbox.write("store/work-attribution/array.jsonl", "[\n{},\n{}\n]\n");
    sandbox
        .run(ROWS.maintain)
        .exits(0)
        .says("array.jsonl, line 1");
}

#[test]
fn a_file_size_limit_is_named_and_loses_nothing() {
    for layout in ALL {
        let sandbox = layout.store();
        let before = sandbox.run(layout.read).stdout;
        sandbox.write(
            "batch",
            (layout.record)("big", &format!(r#","pad":"{}""#, "x".repeat(300_000))),
        );
        shell(
            &sandbox,
            &format!("ulimit -f 200; $crashgate {} < batch", layout.write),
        )
        .exits(2)
        .says("File too large");
        assert_eq!(sandbox.run(layout.read).stdout, before);
    }
}

#[test]
fn input_that_is_almost_json_is_named_for_what_it_is() {
    for layout in ALL {
        let sandbox = Sandbox::new();
        let line = (layout.record)("first", "");
        for (input, cause) in [
            (line.repeat(2).replace('\n', "\r"), "CR alone"),
            ((layout.record)("a", r#","n":NaN"#), "NaN"),
            ((layout.record)("a", r#","n":-Infinity"#), "Infinity"),
            ((layout.record)("a", ","), "trailing comma"),
            (format!("// exported\n{line}"), "a comment"),
            (line.replace('\n', " # note\n"), "a comment"),
            (format!("```json\n{line}```\n"), "code fence"),
        ] {
            sandbox.run_with(layout.write, input).exits(2).says(cause);
        }
    }
}

#[test]
fn a_database_of_an_old_bb_is_named_and_not_altered() {
    let sandbox = EVENTS.store();
    let to_old = "ALTER TABLE events DROP completed_item_history; ALTER TABLE events DROP parent_tool_call_id";
    Connection::open(sandbox.path(EVENTS.file))
        .unwrap()
        .execute_batch(to_old)
        .unwrap();
    let before = files_under(&sandbox.path("store"));
    for command in ["events migrate store/db", EVENTS.read, EVENTS.maintain] {
        sandbox
            .run(command)
            .exits(2)
            .says("no column parent_tool_call_id")
            .says("too old");
    }
    assert_eq!(files_under(&sandbox.path("store")), before);
}

#[test]
fn a_sweep_waits_for_another_writer_as_long_as_it_is_told_to() {
    let sandbox = EVENTS.store();
    let other = Connection::open(sandbox.path(EVENTS.file)).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    for bound in ["--wait 0s", "--max-time 10ms"] {
        sandbox
            .run(&format!("events sweep store/db {bound}"))
            .exits(2)
            .says("busy");
    }
    std::thread::scope(|scope| {
        scope.spawn(move || {
            std::thread::sleep(Duration::from_millis(500));
            drop(other);
        });
        sandbox.run(EVENTS.maintain).exits(0);
    });
}
