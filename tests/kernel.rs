//! `crashgate kernel`, on disk images that it makes.

mod support;

use support::{BINARY, Ran, Sandbox, read_json};

#[test]
#[ignore = "needs root, loop devices, xfsprogs and btrfs-progs"]
fn a_brief_run_finds_every_state_in_its_model() {
    let sandbox = Sandbox::new();
    let evidence = sandbox.run("kernel --cuts 144 --json").exits(0).json();
    assert_eq!(
        evidence,
        read_json(&sandbox.path("crashgate-out/kernel.json"))
    );
    let summary = evidence["summary"].as_str().unwrap();
    assert!(
        summary.starts_with(
            "144 copies of a loop device's image, of ext4-journal, ext4, xfs, btrfs on Linux"
        ),
        "{summary}"
    );
}

#[test]
fn a_machine_that_cannot_make_images_skips_and_does_not_pass() {
    let sandbox = Sandbox::new();
    Ran::of(
        sandbox
            .command(BINARY)
            .args(["kernel", "--fs", "xfs"])
            .env("PATH", sandbox.path("")),
    )
    .exits(2)
    .says("xfs skipped");
    assert_eq!(
        read_json(&sandbox.path("crashgate-out/kernel.json"))["verdict"],
        "incomplete"
    );
}

#[test]
fn a_model_with_no_file_system_behind_it_is_refused() {
    Sandbox::new()
        .run("kernel --fs posix")
        .exits(2)
        .says("ext4-journal, ext4, xfs, btrfs");
}
