//! The row logs against what kimchi's own storage code produces.

mod support;

use std::fs;

use crashgate::Batch;
use crashgate::rows::Store;
use serde_json::{Value, json};
use support::{Sandbox, files_under, golden_cases, read_json};

const WORK: &str = "11111111-2222-4333-8444-555555555555";

fn without(member: &str, mut value: Value) -> Value {
    value.as_object_mut().map(|object| object.remove(member));
    value
}

fn shown(sandbox: &Sandbox) -> Value {
    let ran = sandbox.run(&format!("rows show store {WORK}"));
    if ran.code == 0 {
        without("version", ran.json())
    } else {
        Value::Null
    }
}

#[test]
#[ignore = "needs the golden cases"]
fn every_case_matches() {
    for case in golden_cases("rows-") {
        let (sandbox, name) = (Sandbox::new(), case.display());
        let expected = |file: &str| without("version", read_json(&case.join(file)));
        sandbox.copy_in(&case.join("before"), "store");
        if case.join("before").exists() {
            assert_eq!(
                shown(&sandbox),
                expected("expected-read-before.json"),
                "{name}"
            );
        }
        sandbox
            .run_with(
                "rows apply store",
                fs::read(case.join("records.jsonl")).unwrap(),
            )
            .exits(0);
        assert_eq!(shown(&sandbox), expected("expected-summary.json"), "{name}");

        let [mut ours, mut theirs] =
            [sandbox.path("store/work"), case.join("after/work")].map(|it| files_under(&it));
        let [our_manifest, their_manifest] = [&mut ours, &mut theirs].map(|files| {
            without(
                "updatedAt",
                serde_json::from_slice(&files.remove(&format!("{WORK}/work.json")).unwrap())
                    .unwrap(),
            )
        });
        assert_eq!(our_manifest, their_manifest, "{name}");
        assert!(ours == theirs, "{name}: the logs differ");
    }
}

#[test]
#[ignore = "needs the golden cases"]
fn compaction_comes_at_the_same_update() {
    let (case, sandbox) = (&golden_cases("rows-compaction")[0], Sandbox::new());
    let store = Store::at(sandbox.path("store"));
    let records = fs::read_to_string(case.join("records.jsonl")).unwrap();
    let steps = records.lines().map(|record| {
        store.apply(&Batch::from_lines([record])).unwrap();
        let log =
            &read_json(&sandbox.path(&format!("store/work/{WORK}/work.json")))["logs"]["requests"];
        json!([log["generation"], log["bytes"], log["rows"]])
    });
    assert_eq!(
        steps.collect::<Value>(),
        read_json(&case.join("expected-requests-log-steps.json"))
    );
}

#[test]
#[ignore = "needs the golden cases"]
fn maintenance_can_be_rehearsed_on_a_damaged_store() {
    for case in ["rows-short-log", "rows-torn-append"] {
        let sandbox = Sandbox::new();
        sandbox.copy_in(&golden_cases(case)[0].join("before"), "store");
        let before = files_under(&sandbox.path("store"));
        assert_eq!(
            sandbox
                .run("verify --from rows=store --json")
                .exits(0)
                .json()["verdict"],
            "pass"
        );
        assert_eq!(files_under(&sandbox.path("store")), before);
    }
}
