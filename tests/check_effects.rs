//! All that a program leaves is part of a crash state, and the copy of a state is like the real thing.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use support::{Ran, Sandbox};

const SAFE: &str = "echo new > t; sync t; mv t f; sync .";
const OLD: [&str; 2] = ["--setup", "echo old > f"];
const KILL: [&str; 2] = ["--fs", "kill"];

fn check(options: &[&[&str]], script: &str) -> Ran {
    Sandbox::new().check(&options.concat(), script)
}

#[test]
fn a_pipe_or_socket_that_a_kill_leaves_is_in_the_state() {
    let blocked = ["--assert", "test ! -p busy && test -s f"];
    check(
        &[&OLD, &KILL, &blocked],
        &format!("mkfifo busy; {SAFE}; rm busy"),
    )
    .exits(1)
    .says("mkfifo busy");
    let kept = [
        "--setup",
        "echo old > f; mkfifo p",
        "--assert",
        "test -p p && test -s f",
    ];
    check(&[&kept], SAFE).exits(0);
}

#[test]
#[ignore = "needs root, and Python"]
fn owners_and_extended_attributes_are_in_the_state() {
    let owned = [
        "--setup",
        "echo old > f; chown 1234 f",
        "--read",
        "cat f; stat -c %u f",
    ];
    check(&[&owned], &format!("{SAFE}; chown 1234 f; sync f"))
        .exits(1)
        .says("chown f");
    check(
        &[&owned],
        "echo new > t; chown 1234 t; sync t; mv t f; sync .",
    )
    .exits(0);

    let set = |file| format!(r#"python3 -Sc 'import os; os.setxattr("{file}", "user.v", b"2")'"#);
    let read = r#"cat f; python3 -Sc 'import os; print(os.listxattr("f"))'"#;
    let options = [&OLD[..], &KILL, &["--read", read]];
    check(&options, &format!("{SAFE}; {}", set("f")))
        .exits(1)
        .says("extended attribute");
    check(&options, &format!("echo new > t; {}; mv t f", set("t"))).exits(0);
}

#[test]
fn a_time_can_reach_the_disk_before_the_data_that_it_stands_for() {
    let build = [
        "--fs",
        "ext4",
        "--setup",
        "echo old > out; echo new > src; echo ok > stamp; touch -d 2001-01-01 stamp",
        "--assert",
        "test -e src && { [ src -nt stamp ] || cmp src out; }",
    ];
    let copy = "dd if=src of=out conv=notrunc status=none";
    for stamp in ["touch stamp", "echo ok 1<> stamp"] {
        check(&[&build], &format!("{copy}; {stamp}; sync stamp; sync out")).exits(1);
        check(&[&build], &format!("{copy}; sync out; {stamp}; sync stamp")).exits(0);
    }
}

#[test]
fn the_time_of_a_write_can_reach_the_disk_before_its_bytes() {
    let build = [
        "--fs",
        "ext4",
        "--setup",
        "echo old > out; echo new > src; touch -d 2001-01-01 out",
        "--assert",
        "test -e src && { [ src -nt out ] || cmp src out; }",
    ];
    check(
        &[&build],
        "dd if=src of=out conv=notrunc status=none; sync out",
    )
    .exits(1);
    check(&[&build], "cat src > t; sync t; mv t out; sync .").exits(0);
}

#[test]
fn a_lock_is_as_old_as_the_restart_is_late() {
    let removed = (
        r#"[ -z "$(find . -name lock -newermt '-1 second')" ] && cat f"#,
        format!("mkdir lock; {SAFE}; rmdir lock"),
    );
    let rewritten = (
        r#"{ ! grep -qs held lock || [ -z "$(find . -name lock -newermt '-1 second')" ]; } && cat f"#,
        format!("echo held > lock; {SAFE}; echo free > lock"),
    );
    for (read, script) in [removed, rewritten] {
        let sandbox = Sandbox::new();
        let options = [&OLD[..], &KILL, &["--read", read]].concat();
        sandbox
            .check(&options, &format!("{script}; sleep 1.1"))
            .exits(1);
        sandbox.run("replay crashgate-out/findings/1").exits(1);
        check(&[&options, &["--restart-after", "1m"]], &script).exits(0);
    }
}

#[test]
fn a_time_that_the_program_stored_survives_the_ageing_of_its_lock() {
    let fresh = r#"[ -z "$(find . -name lock -mmin -10)" ]"#;
    let assert = format!(
        r#"{fresh} && test -s f && {{ test ! -e m || test "$(stat -c %y f)" = "$(cat m)"; }}"#
    );
    let script = format!("mkdir lock; {SAFE}; stat -c %y f > t; sync t; mv t m; rmdir lock");
    let options = ["--assert", &assert, "--restart-after", "11m"];
    check(&[&OLD, &KILL, &options], &script).exits(0);
}
