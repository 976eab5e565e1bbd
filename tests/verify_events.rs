//! The events layout in the gate, through the binary.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use std::time::Duration;

use crash_replay::{Exit, Program};
use serde_json::{Value, json};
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

/// A sweep is killed before it syncs its commit, a second operation ends, and the power fails.
#[test]
fn a_killed_commit_may_vanish_after_a_refusal_but_not_after_a_success() {
    let import = |id: &str| {
        json!({"Import": [{
            "id": id, "thread_id": "a", "sequence": 1, "type": "note", "data": "{}", "created_at": 1, "scope_kind": "thread"
        }]})
    };
    let step = |number: usize, ending: Value| json!({"action": {"write": {"by": "new", "numbers": [number], "retry": "never"}}, "ending": ending});
    // The leeway moves the kill and the power cut to every other place.
    let path = json!({"leeway": 5000, "models": ["posix"], "moves": [
        step(0, json!({"killed": {"after": 0}})),
        step(1, json!({"power-cut": {"marks": 0, "state": "0"}})),
    ]});
    let sweep = json!({"Sweep": {"max_advances": 1, "row_limit": 500, "byte_budget": 1000}});
    let replay = |second: Value, plant: Option<&str>| {
        let finding = json!({
            "schema": 1, "source": "verify", "suite": "fuzz", "layout": "events", "scenario": "a path",
            "plant": plant, "property": "kept", "summary": "", "account": [], "trial": {"path": path},
            "case": {"subject": {}, "files": {}, "setup": [{"Do": import("first")}, {"Do": "Settle"}], "ops": [sweep, second]},
        });
        let sandbox = Sandbox::new();
        sandbox.write("finding.json", finding.to_string());
        sandbox.run("replay finding.json")
    };

    let fork_into_itself = json!({"Fork": {"thread": "a", "into": "a"}});
    for refused in [import("of a taken sequence"), fork_into_itself] {
        replay(refused, None).exits(0).says("no longer reproduces");
    }
    replay(import("first"), Some("unsynced-retry"))
        .exits(1)
        .says("not kept: the sweep is at");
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
