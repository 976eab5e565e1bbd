//! `crashgate report`, and the files that a run writes.

mod support;

use serde_json::{Value, json};
use support::{Sandbox, read_json};

const SMALL: &str = "verify --layout queue --suite model,crash --fs kill,ext4-journal";
const TINY: &str = "verify --layout queue --suite model";

fn text(sandbox: &Sandbox, file: &str) -> String {
    String::from_utf8(sandbox.read(file)).unwrap()
}

/// Writes a changed copy of a JSON file.
fn edit(sandbox: &Sandbox, from: &str, to: &str, change: impl FnOnce(&mut Value)) {
    let mut json = read_json(&sandbox.path(from));
    change(&mut json);
    sandbox.write(to, json.to_string());
}

fn with_a_run() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{TINY} --out run")).exits(0);
    sandbox
}

fn evidence(job: &str, verdict: &str, commit: &Value) -> String {
    let table =
        json!({"about": "By layout.", "columns": ["Layout", "Kills"], "rows": [["<queue>", 1234]]});
    json!({"schema": 1, "job": job, "verdict": verdict, "reasons": [], "commit": commit, "command": "again",
        "seconds": 1, "summary": "Some figures.", "tables": [table]})
    .to_string()
}

#[test]
fn four_shards_merge_into_the_counts_of_one_run() {
    let sandbox = Sandbox::new();
    let whole = sandbox.run(&format!("{SMALL} --json"));
    for shard in 1..=4 {
        let printed = sandbox
            .run(&format!("{SMALL} --json --shard {shard}/4 --out {shard}"))
            .stdout;
        assert!(!printed.contains("\"distinct\""));
        sandbox.write(&format!("printed-{shard}.json"), printed);
    }
    let merged = "report merge 3/report.json 1/report.json 4/report.json 2/report.json --json";
    let (merged, whole) = (sandbox.run(merged).exits(whole.code).json(), whole.json());
    assert!(whole["matrix"][1]["cases"].as_u64().unwrap() > 100);
    for member in [
        "verdict", "reasons", "checks", "explored", "matrix", "planted", "reached", "shard",
    ] {
        assert_eq!(merged[member], whole[member], "{member}");
    }

    let with = |last: &str| {
        sandbox
            .run(&format!(
                "report merge 1/report.json 2/report.json 4/report.json {last} --out no"
            ))
            .exits(2)
    };
    assert_eq!(
        with("--json").says("shard 3/4 is missing").json()["verdict"],
        "incomplete"
    );
    with("3/report.json 2/report.json").says("shard 2/4 is repeated");
    with("printed-3.json").says("lacks the digests");
    with("crashgate-out/report.json").says("a whole run against one of 4 shards");
    for (member, value, why) in [
        ("/selection/seed", json!(2), "--seed 2"),
        ("/commit", json!("other"), "against commit other"),
        ("/shard/count", json!(5), "one of 5 shards"),
        ("/checks/0/scenario", json!("other"), "different checks"),
        ("/schema", json!(2), "its schema is 2"),
    ] {
        edit(&sandbox, "3/report.json", "odd.json", |it| {
            *it.pointer_mut(member).unwrap() = value
        });
        with("odd.json").says(why);
    }
    with("3/REPORT.md").says("3/REPORT.md is not a report");
    assert!(!sandbox.path("no").exists());
}

#[test]
fn a_shards_finding_fails_the_merge_and_still_replays() {
    let sandbox = Sandbox::new();
    for shard in 1..=2 {
        sandbox.run(&format!(
            "{SMALL} --plant no-dir-sync --shard {shard}/2 --out elsewhere"
        ));
        std::fs::rename(sandbox.path("elsewhere"), sandbox.path(&shard.to_string())).unwrap();
    }
    let merged = sandbox
        .run("report merge 1/report.json 2/report.json --json")
        .exits(1)
        .json();
    assert_eq!(
        [&merged["planted"]["total"], &merged["planted"]["caught"]],
        [1, 1]
    );
    sandbox
        .run("report merge crashgate-out/report.json")
        .exits(1);
    sandbox
        .run("replay crashgate-out/findings/1")
        .exits(1)
        .says("Reproduced");
    assert!(text(&sandbox, "crashgate-out/junit.xml").contains("<failure"));
    let page = text(&sandbox, "crashgate-out/report.html");
    assert!(
        page.contains(r#"<li class="lost">"#) && page.contains("queue.jsonl before"),
        "{page}"
    );
}

#[test]
fn one_seed_explains_a_few_fewer_sampled_crash_states_and_no_more() {
    let sandbox = Sandbox::new();
    sandbox
        .run("verify --layout queue --suite crash --out run")
        .exits(0);
    for (percent_before, code) in [(103, 0), (110, 1)] {
        edit(&sandbox, "run/report.json", "old.json", |report| {
            for check in report["checks"].as_array_mut().unwrap() {
                if check["suite"] == "crash" && check["exhaustive"] == false {
                    check["cases"] = json!(check["cases"].as_u64().unwrap() * percent_before / 100);
                }
            }
        });
        sandbox
            .run("report merge run/report.json --baseline old.json")
            .exits(code);
    }
    assert!(text(&sandbox, "crashgate-out/REPORT.md").contains("a run of the quick profile, with"));
}

#[test]
fn a_baseline_fails_the_merge_only_when_coverage_shrank() {
    let sandbox = with_a_run();
    let against = |change: &dyn Fn(&mut Value)| {
        edit(&sandbox, "run/report.json", "old.json", change);
        sandbox.run("report merge run/report.json --baseline old.json")
    };
    let report: Value = serde_json::from_str(&text(&sandbox, "run/report.json")).unwrap();
    let [named, random] = ["named scenarios", "random sequences"].map(|scenario| {
        let mut checks = report["checks"].as_array().unwrap().iter();
        checks.position(|it| it["scenario"] == scenario).unwrap()
    });
    let more = |it: &mut Value| {
        it["checks"][random]["cases"] = json!(it["checks"][random]["cases"].as_u64().unwrap() + 1)
    };
    against(&|_| {}).exits(0);
    against(&more)
        .exits(1)
        .says("coverage shrank: the model check “random sequences” of queue went from");
    let reseeded = |it: &mut Value| it["selection"]["seed"] = json!(2);
    against(&|it| {
        [&more as &dyn Fn(&mut Value), &reseeded]
            .iter()
            .for_each(|change| change(it))
    })
    .exits(0);
    against(&|it| {
        reseeded(it);
        it["checks"][random]["cases"] = json!(100_000);
    })
    .exits(1);
    against(&|it| it["checks"][named]["scenario"] = json!("older"))
        .exits(1)
        .says("“older” of queue is gone");
    against(&|it| it["planted"]["bugs"][0]["name"] = json!("older"))
        .exits(1)
        .says("bug older in queue is gone");
    against(&|it| {
        (
            it["checks"][random]["exhaustive"],
            it["checks"][random]["coverage"],
        ) = (json!(true), json!("exhaustive"));
    })
    .exits(1)
    .says("was exhaustive and is sampled");
    against(&|it| _ = it["checks"].as_array_mut().unwrap().remove(named)).exits(0);
    let report = text(&sandbox, "crashgate-out/report.json");
    assert!(report.contains("“named scenarios” of queue is new"));
}

#[test]
fn evidence_is_labelled_and_decides_the_verdict_too() {
    let sandbox = with_a_run();
    let commit = &read_json(&sandbox.path("run/report.json"))["commit"];
    sandbox.write("soak.json", evidence("soak", "pass", commit));
    sandbox.write("fuzz.json", evidence("fuzz", "pass", &json!("older")));
    sandbox
        .run("report merge soak.json run/report.json fuzz.json")
        .exits(0);
    let markdown = text(&sandbox, "crashgate-out/REPORT.md");
    for line in [
        "- Soak: PASS.",
        "fuzzing: stale, from commit older.",
        "- Mutants: not run for this report.",
        r"| \<queue\> | 1,234 |",
    ] {
        assert!(markdown.contains(line), "{line}:\n{markdown}");
    }
    for (verdict, code) in [("fail", 1), ("incomplete", 2), ("pass", 0)] {
        sandbox.write("mutants.json", evidence("mutants", verdict, commit));
        let merged = sandbox
            .run("report merge crashgate-out/report.json mutants.json --json")
            .exits(code);
        assert_eq!(merged.json()["evidence"].as_array().unwrap().len(), 3);
    }
    sandbox
        .run("report merge run/report.json soak.json soak.json")
        .exits(2)
        .says("repeated");
    sandbox
        .run("report merge soak.json")
        .exits(2)
        .says("none of the files");
}

/// The report of a small run, made to look like one of the whole gate.
fn with_a_whole_report() -> Sandbox {
    let sandbox = with_a_run();
    let listed = sandbox.run("verify --list --json").exits(0).json();
    edit(&sandbox, "run/report.json", "whole.json", |it| {
        let mut checks = listed["checks"].as_array().unwrap().clone();
        for check in &mut checks {
            let mut counted = it["checks"][0].as_object().unwrap().clone();
            counted.extend(check.as_object().unwrap().clone());
            *check = counted.into();
        }
        let mut layouts: Vec<_> = checks.iter().map(|check| check["layout"].clone()).collect();
        layouts.dedup();
        it["selection"]["suites"] = json!(["model", "fuzz", "faults", "crash", "locks"]);
        (it["selection"]["layouts"], it["checks"], it["commit"]) =
            (layouts.into(), checks.into(), json!("abc"));
    });
    sandbox
}

#[test]
fn a_report_is_current_only_while_it_lists_the_gates_checks() {
    let sandbox = with_a_whole_report();
    sandbox
        .run("report merge whole.json --report REPORT.md")
        .exits(0);
    let markdown = text(&sandbox, "REPORT.md");
    sandbox.write("REPORT.md", markdown.replace('\n', "\r\n"));
    sandbox.run("report current").exits(0);
    sandbox.write(
        "REPORT.md",
        markdown.replace("| queue | fuzz | raw bytes |", "| queue | fuzz | older |"),
    );
    let stale = sandbox.run("report current").exits(1);
    stale
        .says("lacks the check queue / fuzz / raw bytes")
        .says("no longer has the check queue / fuzz / older");
    sandbox.run("report current missing.md").exits(2);
}

#[test]
fn a_release_needs_a_whole_pass_of_its_own_commit() {
    let sandbox = with_a_whole_report();
    let require = |rest: &str| sandbox.run(&format!("report require {rest}"));
    require("whole.json --commit abc").exits(0);
    require("whole.json --commit abd")
        .exits(1)
        .says("it is of commit abc");
    require("whole.json --commit abc --profile ci")
        .exits(1)
        .says("its profile is quick");
    require("whole.json --commit abc --evidence soak")
        .exits(1)
        .says("soak evidence is absent");
    require("run/report.json --commit abc")
        .exits(1)
        .says("not the whole gate");
    edit(&sandbox, "whole.json", "failed.json", |it| {
        it["matrix"][0]["violations"] = json!(1)
    });
    require("failed.json --commit abc")
        .exits(1)
        .says("found a violation");
    for (commit, code) in [("abc", 0), ("older", 1)] {
        sandbox.write("soak.json", evidence("soak", "pass", &json!(commit)));
        sandbox.run("report merge whole.json soak.json").exits(0);
        require("crashgate-out/report.json --commit abc --evidence soak").exits(code);
    }
}
