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
