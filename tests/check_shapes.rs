//! The required part of a search finds the one odd step with no time for a sample, and a baseline shortens nothing.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use support::{Ran, Sandbox};

const OLD: [&str; 4] = ["--setup", "echo v0 > f", "--read", "cat f"];
const NO_SAMPLE: [&str; 2] = ["--budget", "0s"];
const BASELINE: [&str; 2] = ["--baseline", "known.json"];
const SAVE: &str = "echo v$n > t; sync t; mv t f; sync .";

/// Thirty safe saves, but for the one numbered `odd`, which is `step`.
fn saves(odd: usize, step: &str) -> String {
    format!("for n in $(seq 30); do if [ $n = {odd} ]; then {step}; else {SAVE}; fi; echo ok; done")
}

fn check(sandbox: &Sandbox, options: &[&[&str]], script: &str) -> Ran {
    sandbox.check(&[&NO_SAMPLE[..], &options.concat()].concat(), script)
}

fn keep_as_baseline(sandbox: &Sandbox) {
    sandbox.write("known.json", sandbox.read("crashgate-out/report.json"));
}

#[test]
fn the_odd_step_is_found_with_no_sample_and_a_pass_counts_the_shapes() {
    let sandbox = Sandbox::new();
    let options: [&[&str]; 2] = [&OLD, &["--ack", "ok"]];
    for (step, cause) in [
        ("echo v$n > f; sync f", "truncated and rewritten in place"),
        ("echo v$n > t; mv t f; sync f .", "can come back empty"),
        ("echo v$n > t; sync t; mv t f", "commit 17 is lost"),
    ] {
        check(&sandbox, &options, &saves(17, step))
            .exits(1)
            .says(cause);
    }
    check(&sandbox, &options, &saves(0, ":"))
        .exits(0)
        .says("shapes of step");
    let report = support::read_json(&sandbox.path("crashgate-out/report.json"));
    let outcome = &report["checks"][0]["outcome"];
    assert_eq!(outcome["shapes"]["seen"], outcome["shapes"]["tried"]);
    assert!(
        (1..40).contains(&outcome["states"].as_u64().unwrap()),
        "{outcome}"
    );
}

#[test]
fn a_commit_that_cannot_be_read_is_found_though_its_calls_are_like_all_others() {
    let options = [
        "--setup",
        "echo v0 > f",
        "--read",
        "grep -v v17 f",
        "--ack",
        "ok",
    ];
    check(&Sandbox::new(), &[&options], &saves(0, ":"))
        .exits(1)
        .says("read exits 1");
}

#[test]
fn causes_and_models_do_not_depend_on_the_budget() {
    let findings = |budget: &str| {
        let options = [&OLD[..], &["--json", "--budget", budget]].concat();
        let ran = Sandbox::new()
            .check(&options, "echo new > t; mv t f")
            .exits(1);
        ran.json()["findings"].clone()
    };
    assert_eq!(findings("0s"), findings("1h"));
}

#[test]
fn the_rare_recovery_is_crashed() {
    let read = "echo >> opens; sync opens; if test -e odd; then x=$(cat f); echo $x > f; fi; cat f";
    let options = [
        "--setup",
        "echo v0 > f; : > opens",
        "--read",
        read,
        "--ack",
        "ok",
        "--fs",
        "kill",
    ];
    check(
        &Sandbox::new(),
        &[&options],
        &saves(17, &format!("mkdir odd; rmdir odd; {SAVE}")),
    )
    .exits(1)
    .says("in the restart after");
}

#[test]
fn a_disk_fills_and_then_has_room() {
    // A record that follows half of a failed one is lost.
    let script =
        "for n in one two; do if { printf '%s;\\n' $n; } >> log; then echo ok $n; fi; done";
    let read = [
        "--setup",
        ": > log",
        "--read",
        "grep -ax -e 'one;' -e 'two;' log; true",
    ];
    let options = ["--ack", r"ok (?<item>\w+)", "--faults", "--fs", "kill"];
    check(&Sandbox::new(), &[&read, &options], script)
        .exits(1)
        .says("a short write, for a while,");
}

#[test]
fn a_column_is_not_ok_if_a_later_stage_names_its_model() {
    let read = "x=$(cat f); if test -e t; then echo $x > f; fi; echo $x";
    let options = ["--setup", "echo v0 > f", "--read", read, "--fs", "kill"];
    check(&Sandbox::new(), &[&options], "echo new > t; mv t f")
        .exits(1)
        .says("verdict   corrupt");
}

#[test]
fn a_baseline_knows_the_calls_at_fault_and_what_the_oracle_said() {
    let sandbox = Sandbox::new();
    let both = [
        "--setup",
        "echo 0 > f; echo 0 > g",
        "--read",
        "cat f g",
        "--ack",
        "ok",
    ];
    let run = |sync: &str| {
        format!(
            "echo 1 > t; sync t; mv t f; echo ok; sync .; echo 1 > t; sync t; mv t g; {sync}; echo ok"
        )
    };
    check(&sandbox, &[&both], &run("sync .")).exits(1);
    keep_as_baseline(&sandbox);
    check(&sandbox, &[&both, &BASELINE], &run("sync .")).exits(0);
    check(&sandbox, &[&both, &BASELINE], &run(":")).exits(1);

    let failing = |error: &str| format!("grep . f || {{ echo {error} >&2; exit 1; }}");
    let [torn, other] = ["torn", "unknown version"].map(failing);
    let start = ["--setup", "echo old > f", "--fs", "kill", "--read"];
    check(&sandbox, &[&start, &[&torn]], "echo new > f").exits(1);
    keep_as_baseline(&sandbox);
    check(&sandbox, &[&start, &[&torn], &BASELINE], "echo newer > f").exits(0);
    check(&sandbox, &[&start, &[&other], &BASELINE], "echo new > f").exits(1);
}

#[test]
fn a_baseline_holds_when_generated_names_differ() {
    let sandbox = Sandbox::new();
    let setup = "echo old > $(cat /proc/sys/kernel/random/uuid).json";
    let options = ["--setup", setup, "--read", "cat *.json", "--fs", "kill"];
    let script = "for f in *.json; do echo new > $f; done";
    check(&sandbox, &[&options], script).exits(1);
    keep_as_baseline(&sandbox);
    check(&sandbox, &[&options, &BASELINE], script).exits(0);
}

#[test]
fn a_known_finding_hides_no_second_crash_and_raises_none() {
    let sandbox = Sandbox::new();
    let reader = |repair: &str| format!("x=$(cat f); if test -e t; then {repair}; fi; echo $x");
    let [safe, in_place] = ["rm t", "echo $x > f"].map(reader);
    let start = ["--setup", "echo old > f", "--fs", "ext4", "--read"];
    let script = "echo new > t; sync t; mv t f";
    check(&sandbox, &[&start, &[&safe]], script).exits(1);
    keep_as_baseline(&sandbox);
    check(&sandbox, &[&start, &[&safe], &BASELINE], script)
        .exits(0)
        .says("Second crashes");
    check(&sandbox, &[&start, &[&in_place], &BASELINE], script)
        .exits(1)
        .says("in the restart after");
}
