//! The day ledger, through the binary.

mod support;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};
use support::{BINARY, Ran, Sandbox, files_under, golden_cases, read_json};

fn call(key: &str, at: &str, output: u64) -> String {
    let call = json!({
        "key": key, "at": at, "output": output, "tool": "codex", "agent": "main", "session_id": "s", "repository_id": "r",
        "tool_version": null, "model": null, "cwd": null, "git_branch": null,
        "input": 1, "cache_read": 10, "cache_write": 100, "cache_write_1h": 1000, "reasoning": null,
    });
    format!("{call}\n")
}

fn texts(sandbox: &Sandbox) -> BTreeMap<String, String> {
    files_under(&sandbox.path("l"))
        .into_iter()
        .map(|(name, bytes)| (name, String::from_utf8(bytes).unwrap()))
        .collect()
}

fn files<const N: usize>(files: [(&str, &str); N]) -> BTreeMap<String, String> {
    files
        .into_iter()
        .map(|(name, text)| (name.into(), text.into()))
        .collect()
}

#[test]
fn an_ingest_counts_what_it_did_and_keeps_its_files_private() {
    let (sandbox, a, b) = (
        Sandbox::new(),
        call("a", "2026-10-01T23:00Z", 2),
        call("b", "2026-10-01T23:00-02:00", 1),
    );
    sandbox
        .run_with("ledger ingest l", call("a", "2026-10-01T23:00Z", 1))
        .exits(0)
        .says("1 added, 0 updated");
    let batch = [
        a.as_str(),
        &b,
        &b,
        &call("c", "2026-02-30T10:00Z", 1),
        "{}\n",
    ]
    .concat();
    let plan = sandbox
        .run_with("ledger ingest l --skip-invalid --json --dry-run", &batch)
        .exits(0)
        .json();
    assert_eq!(texts(&sandbox).len(), 1);
    let expected = json!({
        "added": 1, "updated": 1, "undated": 2, "skipped": 0, "records": 2, "damaged": 0,
        "written": ["2026-10-01.jsonl", "2026-10-02.jsonl"], "removed": [], "bytes_before": a.len(), "bytes_after": a.len() + b.len(),
    });
    assert_eq!(
        [
            &plan,
            &sandbox
                .run_with("ledger ingest l --skip-invalid --json", &batch)
                .exits(0)
                .json()
        ],
        [&expected; 2]
    );
    assert_eq!(
        texts(&sandbox),
        files([("2026-10-01.jsonl", &a), ("2026-10-02.jsonl", &b)])
    );
    assert_eq!(
        ["l", "l/2026-10-02.jsonl"]
            .map(|path| fs::metadata(sandbox.path(path)).unwrap().mode() & 0o777),
        [0o700, 0o600]
    );
}

#[test]
fn an_invalid_call_refuses_the_batch_and_names_the_rule() {
    let (sandbox, good) = (Sandbox::new(), call("a", "2026-10-01T10:00Z", 1));
    for (from, to, cause) in [
        (
            "\"input\":1",
            "\"input\":1.5",
            "input must be a whole number",
        ),
        ("codex", "other", "tool must be one of claude-code, codex"),
        ("\"cwd\":null,", "", "the member cwd is missing"),
        ("\"cwd\":null", "\"cwd\":1", "cwd must be a string or null"),
        (
            "\"s\"",
            "\"\"",
            "session_id must be a string that is not empty",
        ),
    ] {
        sandbox
            .run_with("ledger ingest l", good.clone() + &good.replace(from, to))
            .exits(2)
            .says(&format!("line 2: {cause}"));
    }
    assert!(!sandbox.path("l").exists());
    sandbox
        .run_with("ledger ingest l --skip-invalid", good + "null\n")
        .exits(0)
        .says("1 added")
        .says("1 invalid");
}

#[test]
fn a_settle_repairs_everything_and_loses_nothing() {
    let sandbox = Sandbox::new();
    let (old, new) = (
        call("a", "2026-10-01T10:00Z", 1),
        call("a", "2026-10-20T10:00Z", 2),
    );
    let (monthly, stray) = (
        call("b", "2026-08-03T10:00Z", 1),
        call("c", "2026-07-03T10:00Z", 1),
    );
    sandbox.write("l/2026-10-01.jsonl", old + "torn");
    sandbox.write(
        "l/2026-10-20.jsonl",
        format!("\u{feff}{}", new.replace(',', ", ").replace('\n', "\r\n")),
    );
    sandbox.write(
        "l/2026-08.jsonl",
        [monthly.as_str(), "null\n", &stray].concat(),
    );
    sandbox.write("l/2026-10-01.jsonl.crashgate.tmp", "ours");
    sandbox.write("l/notes.txt", "theirs");
    let (before, read) = (
        texts(&sandbox),
        sandbox
            .run("ledger read l")
            .exits(0)
            .says("2 damaged lines")
            .stdout,
    );
    assert_eq!(read, [new.as_str(), &monthly, &stray].concat());

    sandbox
        .run("ledger settle l --dry-run")
        .exits(0)
        .says("Would write 3 files and remove 2");
    assert_eq!(texts(&sandbox), before);
    sandbox
        .run("ledger settle l")
        .exits(0)
        .says("3 calls")
        .says("reclaimed")
        .says("moved 2 damaged lines");
    let days = [
        ("2026-07-03.jsonl", &stray),
        ("2026-08-03.jsonl", &monthly),
        ("2026-10-20.jsonl", &new),
    ];
    let mut expected = files(days.map(|(name, text)| (name, text.as_str())));
    expected.extend(files([
        ("damaged.log", "null\ntorn\n"),
        ("notes.txt", "theirs"),
    ]));
    assert_eq!(texts(&sandbox), expected);
    assert_eq!(sandbox.run("ledger read l").stdout, read);
    sandbox
        .run("ledger settle l")
        .exits(0)
        .says("No file changes");
}

#[test]
fn the_report_is_the_same_in_every_time_zone() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "l/2026-10.jsonl",
        call("a", "2026-10-01T00:00Z", 2) + &call("b", "2026-10-01T23:59Z", 3),
    );
    let day = json!([{"day": "2026-10-01", "calls": 2, "input": 2, "output": 5, "cache_read": 20, "cache_write": 200, "total": 227}]);
    for zone in ["Pacific/Kiritimati", "America/Los_Angeles"] {
        let report = Ran::of(
            sandbox
                .command(BINARY)
                .args(["ledger", "report", "l", "--json"])
                .env("TZ", zone),
        )
        .exits(0)
        .json();
        assert_eq!(report["days"], day);
    }
    assert!(texts(&sandbox).keys().eq(["2026-10-01.jsonl"]));
}

#[test]
fn a_day_in_another_format_is_named_and_never_rewritten() {
    let (sandbox, array) = (
        Sandbox::new(),
        format!("[{}]", call("a", "2026-10-01T10:00Z", 1)),
    );
    sandbox.write("l/2026-10-01.jsonl", &array);
    sandbox
        .run("ledger settle l")
        .exits(2)
        .says("2026-10-01.jsonl")
        .says("a JSON array");
    assert_eq!(texts(&sandbox), files([("2026-10-01.jsonl", &array)]));
}

#[test]
#[ignore = "needs the outside test data"]
fn golden_cases_match() {
    for case in golden_cases("ledger-") {
        let (sandbox, results) = (
            Sandbox::new(),
            read_json(&case.join("expected/results.json")),
        );
        let golden = |path: &str| fs::read_to_string(case.join(path)).unwrap();
        // Where the original loses a misfiled record, or leaves a day that is not canonical, we do not.
        let (misfiled, reserialised) = (
            case.ends_with("ledger-misfiled"),
            case.ends_with("ledger-reserialise"),
        );
        let first_read = golden("expected/read-before.jsonl");
        let lines_with = |text: &str, part: &str| {
            text.split_inclusive('\n')
                .filter(|line| line.contains(part))
                .collect::<String>()
        };
        let assert_files = |stage: &str| {
            let mut expected = files_under(&case.join("expected").join(stage));
            if misfiled {
                expected.insert(
                    "2026-10-15.jsonl".into(),
                    lines_with(&first_read, "stray:1").into(),
                );
                expected.extend((stage == "after-settle").then(|| {
                    (
                        "2026-07-03.jsonl".into(),
                        lines_with(&first_read, "stray:2").into(),
                    )
                }));
            }
            if reserialised && stage == "after-settle" {
                let mut lines: Vec<_> = first_read
                    .split_inclusive('\n')
                    .filter(|line| line.contains("\"at\":\"2026-10-20"))
                    .collect();
                lines.sort_by_key(|line| line.split("\"at\":").nth(1).map(|rest| &rest[..25]));
                expected.insert("2026-10-20.jsonl".into(), lines.concat().into());
            }
            let mut found = files_under(&sandbox.path("l"));
            found.remove("damaged.log");
            assert!(
                found == expected,
                "{case:?} {stage}: {:#?}",
                texts(&sandbox)
            );
        };
        let assert_counts = |ours: &Value, theirs: &Value, names: &[&str]| {
            for name in names.iter().filter(|&&name| {
                !(misfiled || reserialised) || !["written", "records"].contains(&name)
            }) {
                assert_eq!(ours[name], theirs[name], "{case:?} {name}");
            }
        };

        sandbox.copy_in(&case.join("input/ledger"), "l");
        assert_eq!(
            sandbox.run("ledger read l").exits(0).stdout,
            first_read,
            "{case:?}"
        );
        for (number, theirs) in (1..).zip(results["ingests"].as_array().unwrap()) {
            let ours = sandbox
                .run_with(
                    "ledger ingest l --json",
                    golden(&format!("input/ingest-{number}.jsonl")),
                )
                .exits(0)
                .json();
            assert_counts(&ours, theirs, &["added", "updated", "written", "removed"]);
            assert_eq!(ours["damaged"], theirs["skippedLines"]);
            assert_files(&format!("after-ingest-{number}"));
        }
        for settle in ["settle", "secondSettle"] {
            assert_counts(
                &sandbox.run("ledger settle l --json").exits(0).json(),
                &results[settle],
                &["records", "written", "removed"],
            );
            assert_files("after-settle");
        }
        let strays = if misfiled {
            lines_with(&first_read, "stray:")
        } else {
            String::new()
        };
        assert_eq!(
            sandbox.run("ledger read l").stdout,
            golden("expected/read-after.jsonl") + &strays,
            "{case:?}"
        );
    }
}

#[test]
fn a_month_that_the_cores_share_is_split_whole() {
    let on = |day, number| {
        call(
            &format!("{number:05}"),
            &format!("2026-10-0{day}T10:00Z"),
            1,
        )
    };
    let (sandbox, count) = (Sandbox::new(), 4000);
    let month: String = (0..count)
        .map(|n| format!("{}torn {n}\r\n", on(1 + n % 2, n)))
        .collect();
    sandbox.write("l/2026-10.jsonl", month);
    let changes = sandbox.run("ledger settle l --json").exits(0).json();
    assert_eq!([&changes["records"], &changes["damaged"]], [count, count]);
    let second: String = (1..count).step_by(2).map(|n| on(2, n)).collect();
    assert!(texts(&sandbox)["2026-10-02.jsonl"] == second);
}
