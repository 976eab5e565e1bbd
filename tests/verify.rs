//! The gate, through the binary.

mod support;

use std::fs;

use serde_json::{Value, json};
use support::{BINARY, Ran, Sandbox, files_under, golden_cases};

/// What must not vary between two runs with one seed.
fn counts(report: &Value) -> [&Value; 5] {
    [
        &report["explored"],
        &report["checks"],
        &report["planted"],
        &report["reached"],
        &report["verdict"],
    ]
}

#[test]
fn the_gate_passes_and_a_seed_fixes_its_counts() {
    let sandbox = Sandbox::new();
    let first = sandbox
        .run("verify --layout queue --seed 7 --json --report copy.md")
        .exits(0)
        .json();
    assert_eq!(
        (&first["schema"], &first["verdict"]),
        (&json!(1), &json!("pass"))
    );
    assert!(
        first["planted"]["total"].as_u64() > Some(8)
            && first["planted"]["total"] == first["planted"]["caught"]
    );
    for suite in ["model", "fuzz", "faults", "crash", "locks"] {
        assert!(
            first["checks"]
                .as_array()
                .unwrap()
                .iter()
                .any(|check| check["suite"] == suite && check["cases"].as_u64() > Some(0))
        );
    }
    let searches = first["explored"].as_array().unwrap();
    assert!(
        searches.iter().all(|it| it["closed"] == true),
        "{searches:?}"
    );
    assert!(
        searches
            .iter()
            .any(|it| it["states"].as_u64() > Some(10_000))
    );
    let markdown = String::from_utf8(sandbox.read("copy.md")).unwrap();
    assert!(markdown.contains("queue: With at most "));
    assert!(markdown.contains("kills, power cuts and I/O errors, of any length, loses data."));
    assert_eq!(
        sandbox.read("copy.md"),
        sandbox.read("crashgate-out/REPORT.md")
    );

    // Neither the number of threads nor the settings that loom and fail read may matter.
    let mut again = sandbox.command(BINARY);
    again.args("verify --layout queue --seed 7 --json --jobs 1".split(' '));
    again.envs([
        ("LOOM_MAX_PERMUTATIONS", "1"),
        ("LOOM_CHECKPOINT_INTERVAL", "1"),
        ("FAILPOINTS", "queue.append.sync-file=panic"),
    ]);
    assert_eq!(counts(&Ran::of(&mut again).exits(0).json()), counts(&first));
}

#[test]
fn random_checks_never_claim_to_be_exhaustive() {
    let report = Sandbox::new()
        .run("verify --layout ledger --suite crash --json")
        .exits(0)
        .json();
    for check in report["checks"].as_array().unwrap() {
        let scenario = check["scenario"].as_str().unwrap();
        let is_sampled = ["random", "the binary"]
            .iter()
            .any(|words| scenario.contains(words));
        let is_fixed = check["coverage"] == "fixed";
        assert_eq!(check["exhaustive"], !is_sampled && !is_fixed, "{check}");
    }
}

#[test]
fn each_planted_bug_fails_the_run_with_an_account_that_replay_reproduces() {
    for (plant, suite, account) in [
        ("no-file-sync", "crash", "only part reaches the disk"),
        ("no-dir-sync", "crash", "never reaches the disk"),
        ("swallow-errors", "faults", "inject "),
        ("no-lock", "locks", "A writes queue.jsonl.crashgate.tmp"),
    ] {
        let sandbox = Sandbox::new();
        sandbox
            .run(&format!(
                "verify --layout queue --suite {suite} --plant {plant}"
            ))
            .exits(1)
            .says(account)
            .says("not kept")
            .says("again in 2 of 2 further runs");
        sandbox
            .run("replay crashgate-out/findings/1 --into broken")
            .exits(1)
            .says("Reproduced")
            .says(account);
        assert!(sandbox.path("broken").is_dir(), "{plant}");
    }
}

#[test]
fn without_locks_an_append_is_lost_between_the_temporary_write_and_the_rename() {
    let report = Sandbox::new()
        .run("verify --layout queue --suite locks --plant no-lock --json")
        .exits(1)
        .json();
    let (finding, account) = (
        &report["findings"][0],
        report["findings"][0]["account"].as_array().unwrap(),
    );
    let place = |step: &str| {
        account
            .iter()
            .position(|line| line.as_str().unwrap().trim() == step)
            .expect(step)
    };
    let order = [
        "A writes queue.jsonl.crashgate.tmp",
        "B writes queue.jsonl",
        "A renames its temporary file over queue.jsonl",
    ];
    assert!(order.map(place).is_sorted(), "{finding}");
    assert!(
        finding["summary"]
            .as_str()
            .unwrap()
            .contains(r#"lacks `{"id":"c","total":4}`"#),
        "{finding}"
    );
}

#[test]
fn a_stale_handle_is_told_by_its_shortest_path_and_that_path_replays() {
    let sandbox = Sandbox::new();
    sandbox
        .run("verify --layout queue --suite faults --plant stale-length")
        .exits(1)
        .says("a handle acts on what it remembers");
    let mut finding = support::read_json(&sandbox.path("crashgate-out/findings/1/finding.json"));
    // The handle is used, another process writes, and the handle is used again.
    let moves = finding["trial"]["path"]["moves"].as_array().unwrap();
    assert_eq!(moves.len(), 3, "{finding}");
    sandbox
        .run("replay crashgate-out/findings/1")
        .exits(1)
        .says("Reproduced");

    finding["plant"] = Value::Null;
    sandbox.write("fixed.json", finding.to_string());
    sandbox
        .run("replay fixed.json")
        .exits(0)
        .says("no longer reproduces");
}

#[test]
fn a_finding_whose_bug_is_gone_replays_as_a_pass() {
    let sandbox = Sandbox::new();
    sandbox
        .run("verify --layout queue --suite model --plant lose-row")
        .exits(1);
    let mut finding = support::read_json(&sandbox.path("crashgate-out/findings/1/finding.json"));
    finding["plant"] = Value::Null;
    sandbox.write("fixed.json", finding.to_string());
    sandbox
        .run("replay fixed.json")
        .exits(0)
        .says("no longer reproduces");
}

#[test]
fn a_read_that_fails_with_no_fault_is_a_violation() {
    let finding = json!({
        "schema": 1, "source": "verify", "suite": "faults", "layout": "queue", "scenario": "append",
        "property": "readable", "summary": "", "account": [], "trial": "failed-reads",
        "plant": "readers-refused",
        "case": {"subject": {"key": ["id"]}, "files": {}, "setup": [], "ops": [{"Append": "{\"id\":1}"}]},
    });
    let sandbox = Sandbox::new();
    sandbox.write("finding.json", finding.to_string());
    sandbox
        .run("replay finding.json")
        .exits(1)
        .says("reading fails");
}

#[test]
fn damage_that_a_warm_rows_writer_may_overlook_is_no_violation() {
    let apply = |session: &str, writer: usize| {
        let record = json!({"version": 1, "type": "request", "workId": "11111111-2222-4333-8444-555555555555",
            "sessionId": session, "requestId": session});
        json!({"Apply": {"lines": record.to_string(), "per_commit": 1, "writer": writer}})
    };
    let damage = json!({"path_has": "sessions", "pick": 0, "edit": {"Zero": 3}});
    let finding = json!({
        "schema": 1, "source": "verify", "suite": "model", "layout": "rows", "scenario": "random sequences",
        "property": "kept", "summary": "", "account": [], "trial": {"sequence": {"real_disk": false}},
        "case": {
            "subject": {"waste_bytes": 0, "cached_rows": 100, "only_commits": false}, "files": {},
            "setup": [{"Do": apply("a", 1)}, {"Do": apply("b", 0)}, {"Damage": damage}], "ops": [apply("c", 1)],
        },
    });
    let sandbox = Sandbox::new();
    sandbox.write("finding.json", finding.to_string());
    sandbox
        .run("replay finding.json")
        .exits(0)
        .says("no longer reproduces");
}

#[test]
fn a_run_that_checks_nothing_is_incomplete() {
    let sandbox = Sandbox::new();
    sandbox
        .run("verify --layout queue --plant old-day-first")
        .exits(2)
        .says("INCOMPLETE")
        .says("matches no check");
    sandbox
        .run("verify --layout queue --suite locks --plant no-file-sync")
        .exits(2)
        .says("no selected check can see it");
    sandbox
        .run("verify --plant nonsense")
        .exits(2)
        .says("--list");
    sandbox
        .run("verify --from queue=missing.jsonl")
        .exits(2)
        .says("missing.jsonl");
}

#[test]
fn a_rehearsal_uses_the_key_and_leaves_the_file_alone() {
    let (sandbox, text) = (
        Sandbox::new(),
        "{\"job\":1}\ntorn\n{\"job\":1,\"done\":true}",
    );
    sandbox.write("data/jobs.jsonl", text);
    let report = sandbox
        .run("verify --from queue=data/jobs.jsonl --key job --json")
        .exits(0)
        .json();
    assert!(report["reached"]["queue.compact"].as_u64() > Some(0));
    sandbox
        .run("verify --from queue=data/jobs.jsonl --key job --plant no-file-sync")
        .exits(1);
    assert_eq!(
        files_under(&sandbox.path("data")),
        [("jobs.jsonl".into(), text.into())].into()
    );
}

#[test]
#[ignore = "needs the outside test data"]
fn golden_inputs_pass_a_rehearsal() {
    let sandbox = Sandbox::new();
    for (layout, input) in [("queue", "input/queue.jsonl"), ("ledger", "input/ledger")] {
        for path in golden_cases(layout)
            .into_iter()
            .map(|case| case.join(input))
            .filter(|path| fs::exists(path).unwrap())
        {
            Ran::of(sandbox.command(BINARY).args([
                "verify",
                "--from",
                &format!("{layout}={}", path.display()),
            ]))
            .exits(0);
        }
    }
}

/// Their removal was once left unsynced, which is the bug that is planted here.
#[test]
fn generations_that_a_settle_deleted_stay_deleted() {
    let gate = "verify --layout rows --suite crash";
    Sandbox::new().run(gate).exits(0);
    Sandbox::new()
        .run(&format!("{gate} --plant drop:rows.sweep.sync-dir"))
        .exits(1)
        .says("settle was acknowledged");
}

/// The folder that the link leads to was once left unsynced by a retry, which is the bug that is planted here.
#[test]
fn a_day_behind_a_link_is_durable_before_its_calls_leave_another() {
    Sandbox::new()
        .run("verify --layout ledger --suite crash --plant drop:ledger.linked.sync-dir")
        .exits(1)
        .says("a call was lost");
}
