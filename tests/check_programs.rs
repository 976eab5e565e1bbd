//! Eight programs with a known crash bug, and their fixed twins.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use support::{Sandbox, shared};

/// `cause` must be in the first finding's summary, and `fix` among the fixes.
fn judge(name: &str, cause: &str, fix: &str) {
    let path = |file| {
        shared()
            .join("programs")
            .join(name)
            .join(file)
            .display()
            .to_string()
    };
    let (setup, read) = (path("setup"), path("read"));
    let options = [
        "--setup",
        &setup,
        "--read",
        &read,
        "--fs",
        "kill,posix",
        "--sample",
        "150",
        "--timeout",
        "60s",
    ];
    let sandbox = Sandbox::new();
    let (verdicts, report) = sandbox.verdicts(&options, &path("fixed"));
    assert_eq!(verdicts, "ok ok");
    // This twin's reader mends the log by an append, which a second crash can tear.
    let survives_two_crashes = name != "glued-jsonl-tail";
    let findings = report["findings"].as_array().unwrap();
    assert_eq!(findings.is_empty(), survives_two_crashes, "{findings:#?}");

    let (verdicts, report) = sandbox.verdicts(&options, &path("buggy"));
    let expected = std::fs::read_to_string(path("expect.txt")).unwrap();
    for (model, verdict) in ["kill", "posix"].into_iter().zip(verdicts.split(' ')) {
        let line = format!("{model}: {}", if verdict == "ok" { "pass" } else { "fail" });
        assert!(expected.contains(&line), "got {line}");
    }
    let findings = &report["findings"];
    assert!(findings.as_array().unwrap().len() <= 3, "{findings:#}");
    assert!(
        findings[0]["summary"].as_str().unwrap().contains(cause)
            && findings.to_string().contains(fix),
        "{findings:#}"
    );
    let proof = &report["checks"][0]["outcome"]["proof"];
    // These fixes are advice, which no edit of a recording stands for.
    let is_advice = [
        "glued-jsonl-tail",
        "sqlite-sync-off",
        "stale-cursor-compaction",
    ]
    .contains(&name);
    assert!(proof["failing"] == 0 || is_advice, "{proof}");
}

macro_rules! programs {
    ($($test:ident: $cause:literal, $fix:literal;)*) => {$(
        #[test]
        #[ignore = "needs the shared programs, Node and Python"]
        fn $test() {
            judge(&stringify!($test).replace('_', "-"), $cause, $fix);
        }
    )*};
}

programs! {
    glued_jsonl_tail: "history.jsonl can be left with part of the append", "torn tail";
    manifest_before_data: "manifest.json can reach the disk before readings.jsonl", "fsync readings.jsonl between";
    migration_deletes_source: "notes.json is removed before notes.db", "unlink notes.json only after";
    missing_dir_fsync: "can vanish after exit 0", "fsync . (the directory) after";
    rename_without_fsync: "state.json can come back empty", "fsync state.json.";
    sqlite_sync_off: "shop.db-journal", "PRAGMA synchronous";
    stale_cursor_compaction: "queue-1.jsonl and cursor.json takes several steps", "single rename";
    truncate_in_place: "settings.json is truncated and rewritten in place", "temporary file";
}
