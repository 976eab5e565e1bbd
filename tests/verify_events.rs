//! The events layout in the gate, through the binary.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use std::time::Duration;

use crash_replay::{Exit, Program};
use serde_json::Value;
use support::{BINARY, Sandbox};

#[test]
fn every_suite_passes_and_every_planted_bug_is_caught() {
    let sandbox = Sandbox::new();
    let report = sandbox.run("verify --layout events --json").exits(0).json();
    assert_eq!(
        (&report["planted"]["total"], &report["planted"]["caught"]),
        (&7.into(), &7.into())
    );
    assert!(
        report["checks"]
            .as_array()
            .unwrap()
            .iter()
            .all(|check| check["cases"].as_u64() > Some(0))
    );
    let search = &report["explored"][0];
    assert!(
        search["closed"] == false && search["depth"] == 1,
        "{search}"
    );
    let markdown = String::from_utf8(sandbox.read("crashgate-out/REPORT.md")).unwrap();
    assert!(
        markdown.contains("races within transactions are a sample")
            && markdown.contains("events.skip.empty-output")
    );
}

/// A process has one tracer at most, so under ours the gate cannot trace its children.
#[test]
fn without_tracing_the_crash_suite_is_skipped_and_never_passes() {
    let (sandbox, watched) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let gate = Program::new(BINARY)
        .args("verify --layout events --suite crash --json --out".split(' '))
        .args([sandbox.path("out")])
        .env("HOME", sandbox.path(""))
        .timeout(Duration::from_secs(600));
    let output = crash_replay::record(watched.path(), &gate, None)
        .unwrap()
        .output()
        .clone();
    assert_eq!(
        output.exit,
        Exit::Code(2),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["verdict"], "incomplete");
    assert!(
        report["checks"]
            .as_array()
            .unwrap()
            .iter()
            .all(|check| check["coverage"] == "skipped"),
        "{report}"
    );
}
