//! What each release wrote must open in every later one. Add a folder to `fixtures` when a format changes,
//! and never edit one that is there.

mod support;

use std::fs;

use support::Sandbox;
use support::fixtures::{self, LAYOUTS, Layout};

/// Runs `test` on a copy of each release's files.
fn in_each_release(test: impl Fn(&Sandbox)) {
    let releases = fs::read_dir(fixtures::folder()).unwrap();
    let releases: Vec<_> = releases.map(|release| release.unwrap().path()).collect();
    assert!(!releases.is_empty());
    for release in releases {
        let sandbox = Sandbox::new();
        sandbox.copy_in(&release, ".");
        test(&sandbox);
    }
}

#[test]
fn each_store_reads_as_it_did_before_and_after_maintenance_and_takes_its_input_again() {
    in_each_release(|sandbox| {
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
    in_each_release(|sandbox| {
        _ = sandbox
            .run("replay gate-finding")
            .exits(1)
            .says("Reproduced")
    });
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn a_finding_of_check_still_reproduces() {
    in_each_release(|sandbox| {
        _ = sandbox
            .run("replay check-finding")
            .exits(1)
            .says("Reproduced")
    });
}

#[test]
fn a_report_still_renders_and_serves_as_a_baseline() {
    in_each_release(|sandbox| {
        _ = sandbox
            .run("report merge report.json --baseline report.json")
            .exits(0)
    });
}
