//! `crashgate check` on shell scripts: oracles, findings, faults, saved checks and saved findings.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use serde_json::json;
use support::{BINARY, Ran, Sandbox};

const OLD: [&str; 2] = ["--setup", "echo old > f"];
const SAFE: &str = "echo new > t; sync t; mv t f; sync .";
const UNSYNCED: &str = "echo new > t; mv t f";

fn check(options: &[&str], script: &str) -> Ran {
    Sandbox::new().check(&[&OLD, options].concat(), script)
}

fn verdicts(options: &[&str], script: &str) -> String {
    Sandbox::new().verdicts(&[&OLD, options].concat(), script).0
}

#[test]
fn an_unsynced_replace_has_two_causes_with_proved_fixes() {
    let ran = check(&["--read", "cat f"], UNSYNCED).exits(1);
    let findings = ran.stdout.split_once("\n\n1. ").unwrap().1;
    assert_eq!(
        findings,
        "corrupt: f can come back empty or zero-filled
     #2 write t, 4 bytes   never synced
        by `sh -ec 'echo new > t; mv t f'`
     #3 rename t → f       reaches the disk first
        by `mv t f`
   read prints nothing
   on: ext4, xfs, btrfs, posix (narrow window on ext4)
   fix: fsync t between #2 and #3: `sync t`
2. undone: the update can vanish after exit 0; the old data is intact
     #3 rename t → f   never synced
        by `mv t f`
     #4 exit 0         comes before that is durable
   read shows the old data
   on: ext4-journal, ext4, xfs, btrfs, posix
   fix: fsync . (the directory) after #3: `sync .`
   fix: or accept it with --allow undone

With both fixes applied to the recording, no state fails.
Look at one: crashgate replay crashgate-out/findings/1 --into broken/
"
    );
    check(&["--read", "cat f"], SAFE).exits(0).says("all tried");
}

#[test]
fn json_keeps_to_the_contract() {
    let (verdicts, report) = Sandbox::new().verdicts(&OLD, UNSYNCED);
    assert_eq!(verdicts, "ok undone corrupt corrupt corrupt corrupt");
    assert_eq!(
        (&report["schema"], &report["verdict"]),
        (&json!(1), &json!("fail"))
    );
    let kill = &report["models"][0];
    assert_eq!(
        (&kill["fs"], &kill["states"], &kill["exhaustive"]),
        (&json!("kill"), &json!(5), &json!(true))
    );
    let finding = &report["findings"][0];
    assert_eq!(
        (&finding["kind"], &finding["fix"]),
        (
            &json!("corrupt"),
            &json!(["fsync t between #2 and #3: `sync t`"])
        )
    );
    assert_eq!(finding["fs"], json!(["ext4", "xfs", "btrfs", "posix"]));
    let evidence = &report["checks"][0]["outcome"]["findings"][0];
    assert_eq!(evidence["steps"][1]["fate"], "lost");
    assert_eq!(
        ["before", "after", "crashed"].map(|side| &evidence["file"][side]["bytes"]),
        ["old%0A", "new%0A", ""]
    );
}

#[test]
fn undone_can_be_allowed_but_corrupt_cannot() {
    let no_directory_sync = "echo new > t; sync t; mv t f";
    assert_eq!(
        verdicts(&[], no_directory_sync),
        "ok undone undone undone undone undone"
    );
    check(&["--allow", "undone"], no_directory_sync)
        .exits(0)
        .says("--allow undone accepts");
    check(&["--allow", "undone"], UNSYNCED).exits(1);
}

#[test]
fn causes_that_no_sync_cures_say_what_does() {
    check(&[], "echo new > f; sync f")
        .exits(1)
        .says("rewritten in place")
        .says("temporary file")
        .says("no state fails");
    check(&["--read", "cat f"], "echo more >> f; sync f")
        .exits(1)
        .says("part of the append");
    check(&[], "rm f; echo new > t; sync t; mv t g; sync .")
        .exits(1)
        .says("f is removed before g")
        .says("no state fails");
    check(&[], &format!("mv f f.bak; {SAFE}"))
        .exits(1)
        .says("f is taken away");
}

#[test]
fn two_bugs_make_two_findings() {
    let each_is_whole = "grep -qx -e old -e new f && grep -qx -e old -e new g";
    let options = ["--setup", "echo old | tee f > g", "--assert", each_is_whole];
    let (_, report) =
        Sandbox::new().verdicts(&options, &format!("echo new > g; sync g; {UNSYNCED}"));
    let summaries: Vec<_> = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["summary"].as_str().unwrap()[..14])
        .collect();
    assert_eq!(summaries, ["g is truncated", "f can come bac"]);
}

#[test]
fn several_commits_need_assert() {
    let twice = format!("echo half > t; sync t; mv t f; sync .; {SAFE}");
    check(&["--read", "cat f"], &twice)
        .exits(1)
        .says("commits several times")
        .says("--assert");
    check(&["--assert", "grep -qx -e old -e half -e new f"], &twice).exits(0);
}

#[test]
fn assert_sees_what_was_printed_and_whether_the_program_exited() {
    let printed = [
        "--assert",
        r#"! grep -q saved "$CRASHGATE_STDOUT" || grep -q new f"#,
    ];
    check(&printed, "echo new >> f; sync f; echo saved").exits(0);
    check(&printed, "echo new >> f; echo saved; sync f")
        .exits(1)
        .says("fsync f between #1 and #2");
    let exited = ["--assert", "[ $CRASHGATE_EXITED = 0 ] || grep -q new f"];
    assert_eq!(
        verdicts(&exited, "echo new >> f"),
        "ok corrupt corrupt corrupt corrupt corrupt"
    );
}

#[test]
fn then_finds_what_only_the_next_write_shows() {
    let read = ["--read", "grep -ax -e old -e new -e next f"];
    let append = "echo new >> f; sync f";
    let without_a_newline = ["--then", "echo next >> f"];
    check(&read, append).exits(0);
    check(&[read, without_a_newline].concat(), append)
        .exits(1)
        .says("after --then");
    let with_a_newline = [read, ["--then", r"printf '\nnext\n' >> f"]].concat();
    check(&[&with_a_newline[..], &["--crashes", "1"]].concat(), append).exits(0);
    // The read took `new` without its newline, and a second crash can put a zero there.
    check(&with_a_newline, append)
        .exits(1)
        .says("showed more after the first crash");
    check(
        &[read, ["--then", "mkdir lock"]].concat(),
        &format!("mkdir lock; {SAFE}; rmdir lock; sync ."),
    )
    .exits(1)
    .says("leave lock behind");
    check(&without_a_newline, append)
        .exits(2)
        .says("--then needs --read");
}

#[test]
fn with_no_oracle_a_source_may_go_only_once_its_copy_is_whole() {
    assert_eq!(
        verdicts(&[], "cp f g; rm f"),
        "ok undone corrupt corrupt corrupt corrupt"
    );
    assert_eq!(verdicts(&[], "cp f g; sync g .; rm f"), "ok ok ok ok ok ok");
    assert_eq!(
        verdicts(&[], "cp f g"),
        "ok undone undone undone undone undone"
    );
}

#[test]
fn ignored_paths_are_not_data() {
    let with_a_log = format!("mkdir logs; echo began > logs/today; {SAFE}");
    check(&[], &with_a_log).exits(1);
    check(&["--ignore-path", "logs"], &with_a_log).exits(0);
}

#[test]
fn no_verdict_comes_with_its_reason() {
    check(&[], "cat f").exits(2).says("nothing was written");
    check(&[], "echo x > g; echo broke >&2; exit 3")
        .exits(2)
        .says("exits 3: broke");
    check(&["--timeout", "300ms"], "sleep 60")
        .exits(2)
        .says("--timeout");
    check(&["--read", "cat missing"], SAFE)
        .exits(2)
        .says("--read fails after a whole run");
    check(&["--assert", "false"], SAFE)
        .exits(2)
        .says("--assert fails");
    check(&["--read", "yes"], SAFE)
        .exits(2)
        .says("more than the limit");
    check(&["--read", "cat f", "--ignore", "("], SAFE)
        .exits(2)
        .says("bad --ignore");
    check(&["--fs", "zfs"], SAFE).exits(2).says("choose from");
    check(&["--dir", "absent"], SAFE).exits(2).says("absent");
    check(&[], "truncate -s 1T f")
        .exits(2)
        .says("limit of 4 GiB");
    assert_eq!(
        check(&["--json", "--max-states", "2"], SAFE)
            .exits(2)
            .json()["verdict"],
        "incomplete"
    );
    Sandbox::new()
        .check(&["--setup", "false"], SAFE)
        .exits(2)
        .says("--setup exits 1");
}

#[test]
fn an_unrepeatable_read_shows_the_line_and_can_be_masked() {
    let read = ["--read", "date +now=%s%N; cat f"];
    check(&read, SAFE).exits(2).says("`now=").says("--ignore");
    // A pattern never takes more than it matches, since the rest of its line may be the data.
    check(&[read, ["--ignore", "^now"]].concat(), SAFE)
        .exits(2)
        .says("not repeatable");
    for pattern in ["[0-9]{12,}", "^now.*"] {
        check(&[read, ["--ignore", pattern]].concat(), SAFE).exits(0);
        check(&[read, ["--ignore", pattern]].concat(), UNSYNCED).exits(1);
    }
}

#[test]
fn a_sample_is_said() {
    let (_, report) =
        Sandbox::new().verdicts(&["--sample", "5"], "seq 5000 > t; sync t; mv t f; sync .");
    assert_eq!(
        (&report["verdict"], &report["models"][5]["coverage"]),
        (&json!("pass"), &json!("sampled"))
    );
}

#[test]
fn a_hung_read_is_a_finding() {
    check(
        &[
            "--timeout",
            "2s",
            "--fs",
            "kill",
            "--jobs",
            "1",
            "--read",
            "[ -s f ] || sleep 60; cat f",
        ],
        "echo new > f",
    )
    .exits(1)
    .says("read hangs");
}

#[test]
fn faults_catch_an_ignored_write_error_and_pass_the_careful_twin() {
    let careless = "echo new > t || true; sync t; mv t f; sync .";
    check(&[], careless).exits(0);
    check(&["--faults"], careless)
        .exits(1)
        .says("ENOSPC at `write t, 4 bytes` goes unreported");
    check(&["--faults"], SAFE)
        .exits(0)
        .says("all tried; 0 ended badly");
}

#[test]
fn faults_that_never_strike_give_no_verdict() {
    let count =
        r#"echo >> "$CRASHGATE_ROOT/runs"; [ $(wc -l < "$CRASHGATE_ROOT/runs") -le 2 ] || exit 0"#;
    check(
        &["--faults", "--allow-write", "."],
        &format!("{count}; {SAFE}"),
    )
    .exits(2)
    .says("the fault did not strike");
}

/// A lasting short write once made the rename fail too, which hid programs that take it for a whole write.
#[test]
fn a_disk_that_fills_during_a_write_still_renames() {
    let takes_any_bytes = "echo new > t || [ -s t ]; sync t; mv t f; sync .";
    check(&["--faults"], takes_any_bytes)
        .exits(1)
        .says("follows a short write");
}

#[test]
fn faults_catch_a_retried_sync_and_a_swallowed_rename() {
    check(
        &["--faults"],
        "echo new > t; sync t || sync t; mv t f; sync .",
    )
    .exits(1)
    .says("treat a failed fsync as final");
    check(
        &["--faults", "--allow", "undone"],
        "echo new > t; sync t; mv t f || true; sync .",
    )
    .exits(1)
    .says("the update is lost");
    check(&["--faults"], "date +%s%N > t; sync t; mv t f; sync .")
        .exits(2)
        .says("same result each time");
}

#[test]
fn faults_pass_our_own_binary_which_reads_the_input_piped_to_us() {
    let sandbox = Sandbox::new();
    sandbox.write("data/q.jsonl", "{\"id\":1,\"v\":1}\n{\"id\":1,\"v\":2}\n");
    sandbox.write("record", "{\"id\":2}\n");
    for verb in ["append", "compact"] {
        let mut check = sandbox.command(BINARY);
        check.args([
            "check",
            "--faults",
            "--dir",
            "data",
            "--read",
            &format!("'{BINARY}' queue read q.jsonl --key id"),
        ]);
        check.args(["--", BINARY, "queue", verb, "q.jsonl", "--key", "id"]);
        Ran::of(check.stdin(std::fs::File::open(sandbox.path("record")).unwrap()))
            .exits(0)
            .says("0 ended badly");
    }
}

#[test]
fn a_saved_finding_is_judged_again_and_written_out() {
    let sandbox = Sandbox::new();
    sandbox.write("reader", "cat f");
    sandbox
        .check(
            &[OLD, ["--read", r#"sh "$CRASHGATE_ROOT/reader""#]].concat(),
            UNSYNCED,
        )
        .exits(1);
    assert!(
        String::from_utf8(sandbox.read("crashgate-out/REPORT.md"))
            .unwrap()
            .contains("### 1. corrupt")
    );
    sandbox
        .run("replay crashgate-out/findings/1 --into broken")
        .exits(1)
        .says("read prints nothing");
    assert_eq!(sandbox.read("broken/f"), b"");
    sandbox
        .run("replay crashgate-out/findings/2")
        .exits(1)
        .says("undone");

    sandbox.write("reader", "[ -s f ] && cat f || echo new");
    sandbox.run("replay crashgate-out/findings/1").exits(0);
    sandbox.check(&OLD, SAFE).exits(0);
    assert!(!sandbox.path("crashgate-out/findings/1").exists());
}

#[test]
fn saved_checks_run_by_name_or_all_together() {
    let sandbox = Sandbox::new();
    sandbox.run("check").exits(2).says("crashgate.toml");
    sandbox.write("data/f", "old\n");
    let config = format!(
        "\u{feff}[check.safe]\r\ndir = 'data'\r\nrun = '{SAFE}'\r\ntimeout = '20s'\r\n\r\n\
         [check.careless]\r\ndir = 'data'\r\nread = 'cat f'\r\nrun = ['sh', '-c', '{UNSYNCED}']"
    );
    sandbox.write("crashgate.toml", &config);
    sandbox.run("check safe").exits(0);
    sandbox.run("check careless --fs kill").exits(0);
    sandbox
        .run("check")
        .exits(1)
        .says("== safe: pass")
        .says("== careless: fail");
    assert_eq!(
        sandbox.run("check --json").json()["findings"][0]["check"],
        "careless"
    );
    sandbox
        .run("check other")
        .exits(2)
        .says("only careless, safe");
    sandbox.write("crashgate.toml", config + "\nraed = 'x'");
    sandbox.run("check").exits(2).says("line 10").says("raed");
}
