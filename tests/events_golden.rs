//! The events layout against rows produced by a transcription of bb's own functions.

mod support;

use std::fs;

use serde_json::{Value, json};
use support::{Sandbox, golden_cases, read_json};

fn values(lines: &str) -> Vec<Value> {
    lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
#[ignore = "needs $CRASHGATE_SHARED"]
fn golden_cases_match() {
    for case in golden_cases("events-") {
        let sandbox = Sandbox::new();
        let expected = |name: &str| fs::read_to_string(case.join(name)).unwrap();
        sandbox
            .run_with("events import db", expected("events.jsonl"))
            .exits(0);

        for advance in read_json(&case.join("expected-advances.json"))
            .as_array()
            .unwrap()
        {
            let done = sandbox
                .run("events sweep db --max-advances 1 --json")
                .exits(0)
                .json();
            let found = json!({
                "scanned": done["scanned"],
                "removed": done["removed"],
                "removedBytes": done["removed_bytes"],
                "processedBytes": done["processed_bytes"],
                "skipped": done["skipped"],
                "nextSequence": done["last"]["next_sequence"],
                "complete": done["last"]["complete"],
            });
            assert_eq!(&found, advance, "{case:?}");
        }

        let physical = sandbox
            .run("events export db --thread thr_1 --with-history")
            .exits(0)
            .stdout;
        assert_eq!(
            values(&physical),
            values(&expected("expected-physical.jsonl")),
            "{case:?}"
        );
        let timeline = |flags| {
            sandbox
                .run(&format!("events timeline db --thread thr_1 {flags}"))
                .exits(0)
                .stdout
        };
        assert_eq!(timeline(""), expected("expected-logical.jsonl"), "{case:?}");
        if case.ends_with("events-four-kinds") {
            assert_eq!(
                timeline("--through 5"),
                expected("expected-logical-through-5.jsonl")
            );
        }

        for repeated in [
            "events.jsonl",
            "expected-physical.jsonl",
            "expected-logical.jsonl",
        ] {
            let done = sandbox
                .run_with("events import db --json", expected(repeated))
                .exits(0)
                .json();
            assert_eq!(done["imported"], 0, "{case:?}: {repeated}");
        }
    }
}
