//! The keyed queue, through the binary.

mod support;

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use serde_json::json;
use support::{BINARY, Ran, Sandbox, files_under, golden_cases, read_json};

const SUPERSEDED: &str = "{\"id\":1,\"v\":1}\n{\"id\":2}\n{\"id\":1,\"v\":2}\n";
const COMPACTED: &str = "{\"id\":2}\n{\"id\":1,\"v\":2}\n";

fn holding(text: impl AsRef<[u8]>) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("q.jsonl", text);
    sandbox
}

fn names(sandbox: &Sandbox) -> Vec<String> {
    files_under(&sandbox.path("")).into_keys().collect()
}

#[test]
fn append_creates_the_file_and_its_folders() {
    let sandbox = Sandbox::new();
    sandbox
        .run_with("queue append a/b/q.jsonl", SUPERSEDED)
        .exits(0)
        .says("Appended 3 rows.");
    assert_eq!(
        sandbox
            .run("queue read a/b/q.jsonl --key id")
            .exits(0)
            .stdout,
        COMPACTED
    );
    assert_eq!(names(&sandbox), ["a/b/q.jsonl"]);
}

#[test]
fn compaction_says_what_it_reclaims_and_a_dry_run_changes_nothing() {
    let sandbox = holding(SUPERSEDED);
    sandbox
        .run("queue compact q.jsonl --key id --dry-run")
        .exits(0)
        .says("Would drop 1 superseded row")
        .says("15 reclaimed");
    assert_eq!(sandbox.read("q.jsonl"), SUPERSEDED.as_bytes());
    let done = sandbox
        .run("queue compact q.jsonl --key id --json")
        .exits(0)
        .json();
    let before =
        json!({"bytes": 39, "rows": 3, "damaged": 0, "keys": 2, "keyless": 0, "superseded": 1});
    assert_eq!(
        done,
        json!({"changed": true, "before": before, "bytes_after": 24})
    );
    assert_eq!(sandbox.read("q.jsonl"), COMPACTED.as_bytes());
}

#[test]
fn a_wrong_key_cannot_collapse_a_file() {
    let sandbox = holding(SUPERSEDED);
    let inode = fs::metadata(sandbox.path("q.jsonl")).unwrap().ino();
    sandbox
        .run("queue compact q.jsonl")
        .exits(0)
        .says("Nothing superseded")
        .says("3 rows without the key");
    assert_eq!(fs::metadata(sandbox.path("q.jsonl")).unwrap().ino(), inode);
    assert_eq!(sandbox.run("queue read q.jsonl").stdout, SUPERSEDED);
}

#[test]
fn files_as_people_save_them_read_like_a_clean_one() {
    let crlf = SUPERSEDED.replace('\n', "\r\n");
    for saved in [
        format!("\u{feff}{SUPERSEDED}"),
        crlf,
        SUPERSEDED.replace('\n', "\n \u{2028}\n\n"),
        SUPERSEDED.trim_end().into(),
    ] {
        let read = holding(&saved).run("queue read q.jsonl --key id").exits(0);
        assert_eq!(
            (read.stdout.as_str(), read.stderr.as_str()),
            (COMPACTED, ""),
            "{saved:?}"
        );
        let sandbox = Sandbox::new();
        sandbox.run_with("queue append q.jsonl", &saved).exits(0);
        assert_eq!(sandbox.read("q.jsonl"), SUPERSEDED.as_bytes(), "{saved:?}");
    }
}

#[test]
fn other_formats_are_named_and_never_rewritten() {
    let utf16: Vec<u8> = format!("\u{feff}{SUPERSEDED}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let array = b"[\n{\"id\":1},\n{\"id\":1}\n]\n".to_vec();
    for (bytes, cause) in [
        (utf16, "UTF-16"),
        (array, "a JSON array"),
        (b"{\n  \"id\": 1\n}\n".to_vec(), "pretty-printed"),
    ] {
        let sandbox = holding(&bytes);
        for command in ["read", "compact", "doctor", "append"] {
            sandbox
                .run_with(&format!("queue {command} q.jsonl"), COMPACTED)
                .exits(2)
                .says("q.jsonl")
                .says(cause);
        }
        assert_eq!(sandbox.read("q.jsonl"), bytes);
        sandbox
            .run_with("queue append new.jsonl --skip-invalid", &bytes)
            .exits(2)
            .says(cause);
    }
}

#[test]
fn one_bad_line_refuses_the_batch_unless_asked_to_skip_it() {
    let (sandbox, batch) = (holding(COMPACTED), "{\"id\":3}\n\nnull\n");
    sandbox
        .run_with("queue append q.jsonl", batch)
        .exits(2)
        .says("standard input, line 3: not a JSON object");
    assert_eq!(sandbox.read("q.jsonl"), COMPACTED.as_bytes());
    let done = sandbox
        .run_with("queue append q.jsonl --skip-invalid --json", batch)
        .exits(0)
        .json();
    assert_eq!(
        (&done["appended"], &done["skipped"]),
        (&json!(1), &json!(1))
    );
}

#[test]
fn a_null_line_is_damage_and_is_kept() {
    let sandbox = holding(format!("null\n{SUPERSEDED}"));
    assert_eq!(
        sandbox
            .run("queue read q.jsonl --key id")
            .exits(0)
            .says("1 damaged line")
            .stdout,
        COMPACTED
    );
    sandbox.run("queue compact q.jsonl --key id").exits(0);
    assert_eq!(
        sandbox.read("q.jsonl"),
        format!("null\n{COMPACTED}").as_bytes()
    );
    sandbox
        .run("queue doctor q.jsonl --strict")
        .exits(1)
        .says("line 1: not a JSON object");
}

#[test]
fn lines_longer_than_one_read_survive_an_append_and_a_compaction() {
    let long = format!("{{\"id\":0,\"pad\":\"{}\"}}", "x".repeat(700_000));
    let keyless: String = (0..30_000).map(|n| format!("{{\"n\":{n}}}\n")).collect();
    let sandbox = holding(format!("{SUPERSEDED}{keyless}{long}"));
    sandbox
        .run_with("queue append q.jsonl", "{\"id\":9}")
        .exits(0);
    sandbox.run("queue compact q.jsonl --key id").exits(0);
    assert!(
        sandbox.read("q.jsonl") == format!("{COMPACTED}{keyless}{long}\n{{\"id\":9}}\n").as_bytes()
    );
}

#[test]
fn a_line_past_the_limit_is_refused() {
    let sandbox = Sandbox::new();
    let endless = fs::File::open("/dev/zero").unwrap();
    Ran::of(
        sandbox
            .command(BINARY)
            .args(["queue", "append", "q.jsonl"])
            .stdin(endless),
    )
    .exits(2)
    .says("line 1: longer than the limit of 64 MiB");
    sandbox.write("q.jsonl", "{}\n".to_owned() + &"x".repeat(65 << 20));
    sandbox
        .run("queue read q.jsonl")
        .exits(2)
        .says("q.jsonl, line 2: longer than the limit");
    sandbox
        .run_with("queue append q.jsonl", "{}")
        .exits(2)
        .says("longer than the limit");
}

#[test]
fn compaction_is_recommended_past_the_threshold_and_runs_only_when_asked() {
    let rows = |count: usize, keys: usize| {
        (0..count)
            .map(|n| format!("{{\"id\":{}}}\n", n % keys))
            .collect::<String>()
    };
    for (count, keys, due) in [(4999, 10, false), (5000, 2501, false), (5000, 2500, true)] {
        let sandbox = Sandbox::new();
        sandbox
            .run_with("queue append q.jsonl --key id", rows(count, keys))
            .exits(0);
        assert_eq!(
            sandbox
                .run("queue read q.jsonl --key id")
                .stderr
                .contains("recommended"),
            due
        );
        sandbox
            .run("queue append q.jsonl --key id --auto-compact")
            .exits(0);
        assert_eq!(sandbox.read("q.jsonl").len() < rows(count, keys).len(), due);
    }
}

#[test]
fn doctor_checks_sums_signs_and_buckets() {
    let row = |source: &str, at: &str, counts: &str| {
        format!(
            "{{\"source\":\"{source}\",\"model\":\"m\",\"hour_start\":\"2026-05-14T{at}\",{counts}}}\n"
        )
    };
    let reasoning =
        r#""output_tokens":5,"reasoning_output_tokens":2,"input_tokens":null,"total_tokens":5"#;
    let healthy =
        holding(row("Codex", "09:30:00.000Z", reasoning) + &row("every-code", "09:00", reasoning));
    healthy
        .run("queue doctor q.jsonl --strict")
        .exits(0)
        .says("ok: 0 problems in 2 rows");

    let broken = row("claude", "09:00Z", reasoning)
        + &row("", "09:01Z", r#""input_tokens":-1,"output_tokens":"1""#)
        + &row("x", "?", "\"a\":0");
    let found = holding(broken)
        .run("queue doctor q.jsonl --json")
        .exits(0)
        .json();
    assert_eq!(
        (&found["status"], &found["problems"]),
        (&json!("warn"), &json!(6))
    );
    let second = "row 2 (?|m|2026-05-14T09:01Z) on line 2";
    let examples = json!([
        "row 1 (claude|m|2026-05-14T09:00Z) on line 1: total_tokens is 5, but the columns add up to 7",
        format!("{second}: input_tokens is negative (-1)"),
        format!("{second}: output_tokens is not a number (\"1\")"),
        format!("{second}: total_tokens is 0, but the columns add up to -1"),
        format!("{second}: hour_start is not on a 30-minute UTC boundary"),
    ]);
    assert_eq!(found["examples"], examples);
}

#[test]
fn a_replaced_file_keeps_its_mode_its_owner_and_the_link_to_it() {
    let sandbox = Sandbox::new();
    sandbox.write("real/q.jsonl", SUPERSEDED);
    let real = sandbox.path("real/q.jsonl");
    fs::set_permissions(&real, fs::Permissions::from_mode(0o662)).unwrap();
    _ = std::os::unix::fs::chown(&real, Some(1234), Some(5678)); // Only root may.
    let attributes = || {
        fs::metadata(&real)
            .map(|it| (it.mode(), it.uid(), it.gid()))
            .unwrap()
    };
    let before = attributes();
    symlink("real/q.jsonl", sandbox.path("link.jsonl")).unwrap();
    symlink("q.jsonl", sandbox.path("real/beside.jsonl")).unwrap();
    sandbox.run("queue compact link.jsonl --key id").exits(0);
    sandbox
        .run("queue compact real/beside.jsonl --key id --wait 0s")
        .exits(0);
    assert!(sandbox.path("link.jsonl").is_symlink());
    assert_eq!(
        (sandbox.read("real/q.jsonl"), attributes()),
        (COMPACTED.into(), before)
    );
}

#[test]
fn an_orphaned_temporary_file_is_swept() {
    for text in [SUPERSEDED, COMPACTED] {
        let sandbox = holding(text);
        sandbox.write("q.jsonl.crashgate.tmp", "half");
        sandbox.run("queue compact q.jsonl --key id").exits(0);
        assert_eq!(names(&sandbox), ["q.jsonl"]);
    }
}

/// A limit on file size makes the kernel refuse writes as a full disk does.
#[test]
fn a_refused_write_leaves_the_original_whole_and_no_temporary_file() {
    let text = SUPERSEDED.to_owned() + &"{\"no\":\"key\"}\n".repeat(300);
    let sandbox = holding(&text);
    let limited = |command: &str| {
        let script = format!("trap '' XFSZ; ulimit -f {command}");
        Ran::of(sandbox.command("sh").args(["-c", &script, BINARY]))
            .exits(2)
            .says("File too large")
    };
    limited("2; \"$0\" queue compact q.jsonl --key id").says("cannot write q.jsonl.crashgate.tmp");
    limited("8; cat q.jsonl q.jsonl | \"$0\" queue append q.jsonl").says("cannot write q.jsonl");
    assert_eq!(
        (names(&sandbox), sandbox.read("q.jsonl")),
        (vec!["q.jsonl".to_owned()], text.into())
    );
}

#[test]
fn a_held_lock_is_waited_for_and_then_named() {
    let sandbox = holding(SUPERSEDED);
    let folder = fs::File::open(sandbox.path("")).unwrap();
    folder.lock().unwrap();
    sandbox
        .run("queue compact q.jsonl --key id --wait 20ms")
        .exits(2)
        .says("another process still holds it");
    folder.unlock().unwrap();
    sandbox.write("sync.lock", r#"{"pid":4242,"host":"elsewhere"}"#);
    sandbox
        .run("queue compact q.jsonl --key id --wait 20ms")
        .exits(2)
        .says("sync.lock: process 4242 still holds it");
    assert_eq!(sandbox.read("q.jsonl"), SUPERSEDED.as_bytes());
}

#[test]
fn a_closed_pipe_is_no_error() {
    let sandbox = holding("{}\n".repeat(100_000));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(
        Ran::of(
            sandbox
                .command(BINARY)
                .args(["queue", "read", "q.jsonl"])
                .stdout(writer)
        )
        .exits(0)
        .stderr,
        ""
    );
}

#[test]
#[ignore = "needs the outside test data"]
fn golden_cases_match() {
    for case in golden_cases("queue-") {
        let input = fs::read(case.join("input/queue.jsonl")).unwrap();
        let (sandbox, results) = (
            holding(&input),
            read_json(&case.join("expected/results.json")),
        );
        let read_before = sandbox.run("queue read q.jsonl").exits(0).stdout;
        let doctor = sandbox.run("queue doctor q.jsonl --json").exits(0).json();
        let compaction = sandbox.run("queue compact q.jsonl --json").exits(0).json();
        assert_eq!(
            sandbox.run("queue read q.jsonl").stdout,
            read_before,
            "{case:?}"
        );
        if case.ends_with("queue-null-line") {
            // The original throws. We keep the null line and drop the first row, which the last supersedes.
            let kept: Vec<_> = input
                .split_inclusive(|&byte| byte == b'\n')
                .skip(1)
                .collect();
            assert_eq!(sandbox.read("q.jsonl"), kept.concat());
            continue;
        }
        assert_eq!(
            sandbox.read("q.jsonl"),
            fs::read(case.join("expected/queue.jsonl")).unwrap(),
            "{case:?}"
        );
        let (ours, theirs) = (&compaction["before"], &results["compact"]);
        for (our_name, their_name) in [
            ("rows", "parseable"),
            ("damaged", "malformed"),
            ("keys", "uniqueKeys"),
            ("superseded", "superseded"),
            ("bytes", "bytesBefore"),
        ] {
            assert_eq!(ours[our_name], theirs[their_name], "{case:?} {our_name}");
        }
        assert_eq!(
            [&compaction["changed"], &compaction["bytes_after"]],
            [&theirs["changed"], &theirs["bytesAfter"]]
        );
        assert_eq!(json!(read_before.lines().count()), theirs["uniqueKeys"]);

        let findings = results["findings"].as_array().unwrap();
        let row_of = |finding: &serde_json::Value| {
            finding
                .as_str()
                .unwrap()
                .split(')')
                .next()
                .unwrap()
                .to_owned()
        };
        assert_eq!(
            [&doctor["status"], &doctor["problems"]],
            [&results["doctor"]["status"], &json!(findings.len())],
            "{case:?}"
        );
        assert!(
            doctor["examples"]
                .as_array()
                .unwrap()
                .iter()
                .map(row_of)
                .eq(findings.iter().take(5).map(row_of))
        );
    }
}

#[test]
fn a_file_that_the_cores_share_compacts_as_a_small_one_does() {
    let line = |number: usize| match number % 1000 {
        0 => format!("torn {number}"),
        1 => format!(r#"{{"keyless":"{}"}}"#, "x".repeat(number)),
        _ => format!(r#"{{"id":{},"n":{number}}}"#, number % 3000),
    };
    let (sandbox, count) = (Sandbox::new(), 90_000);
    sandbox.write(
        "q",
        (0..count)
            .map(|number| line(number) + "\n")
            .collect::<String>(),
    );
    let before = sandbox
        .run("queue compact q --key id --json")
        .exits(0)
        .json()["before"]
        .clone();
    assert_eq!(
        [&before["keys"], &before["keyless"], &before["damaged"]],
        [2994, 90, 90]
    );
    let kept = (0..count).filter(|number| number % 1000 < 2 || *number >= count - 3000);
    assert!(
        sandbox.read("q")
            == kept
                .map(|number| line(number) + "\n")
                .collect::<String>()
                .into_bytes()
    );

    let overlong = [sandbox.read("q"), vec![b'x'; (64 << 20) + 1]].concat();
    sandbox.write("q", overlong);
    sandbox
        .run("queue compact q --key id")
        .exits(2)
        .says("line 3175: longer than");
}

#[test]
fn a_compaction_never_makes_the_file_look_like_another_format() {
    for damage in [&b"[\n{\"id\":2},"[..], b"{\n  \"id\": 2\n}", b"\xff\xfe"] {
        let text = [b"{\"id\":1}\n", damage, b"\n{\"id\":1}\n"].concat();
        let sandbox = holding(&text);
        for flags in ["", "--dry-run"] {
            sandbox
                .run(&format!("queue compact q.jsonl --key id {flags}"))
                .exits(2)
                .says("a damaged line first");
        }
        assert_eq!(
            (names(&sandbox), sandbox.read("q.jsonl")),
            (vec!["q.jsonl".to_owned()], text)
        );
        sandbox
            .run("queue doctor q.jsonl")
            .exits(0)
            .says("line 2: ");
        sandbox
            .run("verify --from queue=q.jsonl --key id")
            .exits(2)
            .says("a damaged line first");
    }
}

fn expect_a_row_after(damage: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("queue.jsonl");
    std::fs::write(&path, damage).unwrap();
    let queue = crashgate::queue::Queue::at(path);
    queue.append(&crashgate::Batch::from_lines(["{}"])).unwrap();
    assert_eq!(queue.read().unwrap(), ["{}"]);
}

/// With any third byte, this is how MPEG audio starts.
#[test]
fn an_append_never_completes_the_magic_number_of_another_format() {
    expect_a_row_after(&[0xff, 0xf3]);
}

/// 0xFF and LF are the magic number of JPEG XL.
#[test]
fn a_torn_first_byte_never_looks_like_another_format() {
    expect_a_row_after(&[0xff]);
}

#[test]
fn doctor_points_to_a_whole_row_inside_a_damaged_line() {
    for (line, cause, byte) in [
        (&b"\0\0\0{\"id\":2,\"a\":{}}"[..], "a zero byte", 4),
        (b"{\"id\":2}{\"id\":3}", "a second object on the line", 9),
        (b"{\"id\":2,\"a{\"id\":3}", "not valid JSON", 11),
        (b"\xff\xff{\"id\":3}", "not UTF-8", 3),
    ] {
        let sandbox = holding([b"{\"id\":1}\n", line, b"\n"].concat());
        let said = sandbox.run("queue doctor q.jsonl --key id").exits(0);
        said.says(cause)
            .says(&format!("the whole row at byte {byte} "));
    }
    let torn = holding("{\"id\":1,\"a\":{\"b\":2}\n").run("queue doctor q.jsonl --key id");
    assert!(!torn.stdout.contains("whole row"));
}
