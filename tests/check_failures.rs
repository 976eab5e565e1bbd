//! Failures beyond one crash: a second one in the recovery, mishandled faults and signals, and damage.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use support::{Ran, Sandbox};

const SAFE: &str = "echo new > t; sync t; mv t f; sync .";

fn check(options: &[&str], script: &str) -> Ran {
    Sandbox::new().check(&[&["--setup", "echo old > f"], options].concat(), script)
}

/// Commits by publishing `intent`, which the next reader moves into `f`.
const COMMIT_INTENT: &str = "echo new > t; sync t; mv t intent; sync .";

fn recovering_read(recovery: &str) -> String {
    format!("if [ -e intent ]; then {recovery}; fi; cat f")
}

#[test]
fn a_recovery_is_crashed_too() {
    let careless = recovering_read("v=$(cat intent); rm intent; echo $v > f; sync f .");
    let careful = recovering_read("sync .; cat intent > f; sync f; rm intent");
    let sandbox = Sandbox::new();
    sandbox
        .check(
            &["--setup", "echo old > f", "--read", &careless],
            COMMIT_INTENT,
        )
        .exits(1)
        .says("in the restart after");
    sandbox.run("replay crashgate-out/findings/1").exits(1);
    check(&["--read", &careless, "--crashes", "1"], COMMIT_INTENT).exits(0);
    check(&["--read", &careful], COMMIT_INTENT)
        .exits(0)
        .says("Second crashes:");
}

/// Each power cut alone is safe, since the reader checks the intent. After a kill, the intent passes that check in
/// the page cache, and takes the place of the only durable copy.
#[test]
fn a_restart_after_a_kill_must_not_trust_the_page_cache() {
    let program = "echo new > intent; sync intent; mv intent f; sync .";
    let adopt = |sync: &str| {
        format!(
            "if grep -qsax new intent && [ $(wc -c < intent) = 4 ]; then {sync} mv intent f; sync .; fi; cat f"
        )
    };
    check(&["--read", &adopt("")], program)
        .exits(1)
        .says("after a kill");
    check(&["--read", &adopt("sync intent;")], program).exits(0);
}

#[test]
fn a_reader_that_changes_nothing_has_no_second_crash() {
    let report = check(&["--json", "--read", "cat f"], SAFE).exits(0).json();
    assert!(report["checks"][0]["outcome"]["recovery"].is_null());
}

/// The failed record ends at a page edge, so the next append does not write its page again.
#[test]
fn a_reopened_log_must_not_build_on_pages_that_a_failed_sync_dropped() {
    let page = |letter: char| format!(r#"printf '%4095s\n' {letter} >> log"#);
    let read = r#"head -c $(($(wc -c < log) / 4096 * 4096)) log | awk '!/^ +[a-z]$/ { exit } { print $1 }'"#;
    let with = |on_failure: &str| {
        let then = format!(
            "truncate -s $(($({read} | wc -l) * 4096)) log; {}; sync log",
            page('z')
        );
        let options = [
            "--setup",
            ": > log",
            "--fs",
            "ext4-journal",
            "--faults",
            "--read",
            read,
            "--then",
            &then,
        ];
        let program = format!(
            "v=$(printf '%4095s' a); /bin/echo \"$v\" >> log && sync log || {{ {on_failure} exit 1; }}"
        );
        Sandbox::new().check(&options, &program)
    };
    with("")
        .exits(1)
        .says("a restart trusts what never reached the disk");
    with("truncate -s 0 log;").exits(0);
}

#[test]
fn a_faulted_run_is_crashed() {
    let options = ["--faults", "--read", "cat f"];
    check(&options, "echo new > t; sync t; mv t f; sync . || true")
        .exits(1)
        .says("a failed sync at `fsync .`");
    check(
        &options,
        "echo new > t; sync t; mv t f || { cat t > f; sync f; }; sync .",
    )
    .exits(1)
    .says("as safe as the usual one");
}

#[test]
fn a_run_that_hangs_after_a_fault_is_no_pass() {
    let options = ["--faults", "--timeout", "2s", "--read", "cat f"];
    check(&options, "echo new > t; sync t; mv t f || sleep 60; sync .")
        .exits(1)
        .says("the program never ends");
}

#[test]
fn a_read_error_is_not_a_missing_file() {
    let append = |load: &str| format!("v=$({load}); echo \"$v more\" > t; sync t; mv t f; sync .");
    let options = ["--faults", "--read", "cat f"];
    check(&options, &append("cat f || true"))
        .exits(1)
        .says("only ENOENT");
    check(&options, &append("cat f")).exits(0);
}

#[test]
fn a_signal_handler_must_not_publish_half_the_work() {
    let program = "trap 'mv t f; exit 1' INT TERM; echo first > t; echo second >> t; sync t; trap - INT TERM; mv t f; sync .";
    check(&["--faults", "--read", "cat f"], program)
        .exits(1)
        .says("after SIG");
}

#[test]
fn cleanup_after_a_fault_is_shown() {
    let program = "echo new > next; sync next .; ln -sfn next f; sync . || { rm next; exit 1; }";
    Sandbox::new()
        .check(
            &[
                "--setup",
                "echo old > first; ln -s first f",
                "--faults",
                "--read",
                "cat f",
            ],
            program,
        )
        .exits(1)
        .says("unlink next")
        .says("may still have taken effect");
}

#[test]
fn damage_must_be_noticed() {
    let sandbox = Sandbox::new();
    sandbox
        .check(
            &["--setup", "echo old > f", "--damage", "--read", "cat f"],
            SAFE,
        )
        .exits(1)
        .says("of f goes unnoticed");
    sandbox.run("replay crashgate-out/findings/1").exits(1);
    check(&["--damage", "--read", "grep -ax -e old -e new f"], SAFE)
        .exits(0)
        .says("5 of 5 places, all tried");
    check(&["--damage"], SAFE)
        .exits(2)
        .says("--damage needs --read");
}

#[test]
fn damage_may_cost_a_log_its_last_commit_and_no_more() {
    let until_the_first_bad_line = "awk '$0 != \"record\" { exit } { print }' log";
    let with = |count: usize| {
        let options = [
            "--setup",
            ": > log",
            "--damage",
            "--ack",
            "ok",
            "--read",
            until_the_first_bad_line,
        ];
        let program =
            format!("for n in $(seq {count}); do echo record >> log; sync log; echo ok; done");
        Sandbox::new().check(&options, &program)
    };
    with(1).exits(0);
    with(2).exits(1).says("goes unnoticed");
}

#[test]
fn a_warning_names_each_power_cut_that_an_unsafe_next_write_leaves_out() {
    for (then, left_out) in [
        ("echo x > f", "not cut inside it or after it\n"),
        ("echo x > f; sync f .", "not cut inside it\n"),
    ] {
        check(&["--read", "cat f", "--then", then], SAFE)
            .exits(0)
            .says(left_out);
    }
}
