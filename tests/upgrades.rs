//! What each release wrote must open in every later one. Add a folder to `fixtures` when a format changes,
//! and never edit one that is there.

mod support;

use std::fs;

use support::Sandbox;
use support::fixtures::{self, LAYOUTS, Layout};

/// Runs `test` on a copy of the files of each release that has this `fixture`.
fn in_each_release(fixture: &str, test: impl Fn(&Sandbox)) {
    let releases = fs::read_dir(fixtures::folder()).unwrap();
    let mut releases: Vec<_> = releases.map(|release| release.unwrap().path()).collect();
    releases.retain(|release| release.join(fixture).exists());
    assert!(!releases.is_empty());
    for release in releases {
        let sandbox = Sandbox::new();
        sandbox.copy_in(&release, ".");
        test(&sandbox);
    }
}

#[test]
fn each_store_reads_as_it_did_before_and_after_maintenance_and_takes_its_input_again() {
    in_each_release("queue", |sandbox| {
        for Layout {
            name: layout,
            read,
            maintain,
            write,
        } in LAYOUTS
        {
            let expected = String::from_utf8(sandbox.read(&format!("{layout}.expected"))).unwrap();
            assert_eq!(sandbox.run(read).exits(0).stdout, expected, "{layout}");
            for command in [maintain, write] {
                sandbox
                    .run_with(command, sandbox.read(&format!("{layout}.input")))
                    .exits(0);
                assert_eq!(
                    sandbox.run(read).exits(0).stdout,
                    expected,
                    "after {command}"
                );
            }
        }
    });
}

#[test]
fn a_finding_of_the_gate_still_reproduces() {
    in_each_release("gate-finding", |sandbox| {
        _ = sandbox
            .run("replay gate-finding")
            .exits(1)
            .says("Reproduced")
    });
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn a_finding_of_check_still_reproduces() {
    in_each_release("check-finding", |sandbox| {
        _ = sandbox
            .run("replay check-finding")
            .exits(1)
            .says("Reproduced")
    });
}

#[test]
fn a_report_still_renders_and_serves_as_a_baseline() {
    in_each_release("report.json", |sandbox| {
        _ = sandbox
            .run("report merge report.json --baseline report.json")
            .exits(0)
    });
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn a_finding_of_each_kind_of_trial_still_reproduces() {
    in_each_release("gate-findings", |sandbox| {
        for file in fs::read_dir(sandbox.path("gate-findings")).unwrap() {
            let name = file.unwrap().file_name();
            sandbox
                .run(&format!("replay gate-findings/{}", name.display()))
                .exits(1)
                .says("Reproduced");
        }
    });
}

#[test]
fn shards_still_merge() {
    in_each_release("shard-1.json", |sandbox| {
        let merged = sandbox.run("report merge shard-1.json shard-2.json --json");
        assert_eq!(merged.exits(0).json()["merged_shards"], 2);
    });
}
