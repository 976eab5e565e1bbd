//! All that a program leaves is part of a crash state, and the copy of a state is like the real thing.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use std::os::unix::fs::MetadataExt;

use support::{BINARY, Ran, Sandbox, files_under};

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

const MODES: [&[&str]; 2] = [&[], &["--no-namespace"]];
const READ: [&str; 2] = ["--read", "cat f"];

#[test]
fn an_oracle_that_looks_at_a_change_outside_the_data_gives_no_verdict() {
    let lock = "mkdir ~/.lock; rmdir ~/.lock";
    let spool = "mkdir -p ~/spool; echo x > ~/spool/job";
    for mode in MODES {
        for (change, look) in [
            (lock, lock),
            (
                ": > /tmp/crashgate-test.lock; rm /tmp/crashgate-test.lock",
                "test ! -e /tmp/crashgate-test.lock",
            ),
            (spool, "test ! -d ~/spool || cat ~/spool/*"),
            (spool, "mkdir -p ~/spool; ls ~/spool"),
            ("mkdir ~/t; : > ~/t/a; mv ~/t ~/done", "test ! -e ~/done/a"),
            // Only a damaged state makes it look.
            (
                "cp f ~/undo; echo new > f; rm ~/undo",
                "test -s f || cat ~/undo",
            ),
        ] {
            let read = ["--read", &format!("{look}; cat f")];
            check(&[mode, &OLD, &KILL, &read], &format!("{change}; {SAFE}"))
                .exits(2)
                .says("outside the data directory");
        }
    }
}

#[test]
fn a_change_outside_the_data_that_no_oracle_depends_on_costs_nothing() {
    let log = "mkdir -p ~/.app; echo x >> ~/.app/log; rm $(mktemp); : >> ~/flock";
    let scratch = "cat f > ~/scratch; cat ~/scratch > /dev/null";
    let cache = "cat ~/cache 2> /dev/null || echo x > ~/cache";
    let script = format!("{log}; {scratch}; {cache}; {SAFE}");
    let read = ["--read", &format!("{log}; {scratch}; {cache}; cat f")];
    for mode in MODES {
        check(
            &[mode, &OLD, &KILL, &read, &["--ignore-path", "~/cache"]],
            &script,
        )
        .exits(0)
        .says("was not checked");
    }
    check(&[&OLD, &KILL, &read, &["--ignore-path", "cache"]], &script).exits(2);
}

#[test]
fn data_that_lies_behind_a_link_or_leaves_the_directory_gets_no_pass() {
    let sandbox = Sandbox::new();
    sandbox.write("../home/conf", "old\n");
    let linked = ["--setup", "echo old > f; ln -s ~/conf conf"];
    for oracle in [&[][..], &["--read", "cat conf f"]] {
        let script = format!("echo new 1<> conf; {SAFE}");
        sandbox
            .check(&[&linked, oracle].concat(), &script)
            .exits(2)
            .says("home/conf");
    }
    check(&[&OLD], "cp f ~/archive; rm f; sync .")
        .exits(2)
        .says("archive");
    check(&[&OLD], &format!("echo x > ~/cache; {SAFE}")).exits(0);
}

#[test]
fn a_file_keeps_its_inode_number_and_device_in_every_state() {
    let sandbox = Sandbox::new();
    sandbox.write("data/f", "old\n");
    let real = sandbox.path("data/f").metadata().unwrap();
    sandbox.write("data/id", format!("{} {}\n", real.dev(), real.ino()));
    let note = "stat -c '%d %i' t > u; sync u; mv u id; sync .";
    let script = format!(
        "[ \"$(stat -c '%d %i' f)\" = \"$(cat id)\" ]; echo new > t; sync t .; {note}; mv t f; sync ."
    );
    let assert = r#"test -s f && stat -c '%d %i' * | grep -qxf id"#;
    for mode in MODES {
        let options = [mode, &["--dir", "data", "--assert", assert]].concat();
        sandbox.check(&options, &script).exits(0);
    }
    // No search finds this number in the files.
    let hashed = [
        "--setup",
        "echo old > f; echo 1 > log; ls -i log | cksum > id",
        "--assert",
        "test -s f && ls -i log | cksum | cmp id",
    ];
    check(&[&hashed], SAFE).exits(0);
}

#[test]
fn the_copy_does_not_seem_to_be_in_memory() {
    let in_memory =
        r#"[ $(stat -c %d t) = $(stat -c %d /dev/shm) ] || [ $(stat -fc %T .) = tmpfs ]"#;
    let script = format!("echo new > t; {in_memory} || sync t; mv t f; sync .");
    for mode in MODES {
        let sandbox = Sandbox::new();
        let mut command = sandbox.command(BINARY);
        command
            .env_remove("TMPDIR")
            .arg("check")
            .args([mode, &OLD, &READ].concat());
        Ran::of(command.args(["--", "sh", "-c", &script])).exits(0);
    }
}

#[test]
#[ignore = "needs root"]
fn full_scratch_space_is_no_finding() {
    let sandbox = Sandbox::new();
    // The read cleans up after itself, so the space is no longer full when it ends.
    let script = format!(
        r#"mkdir small; mount -t tmpfs -o size=4m test small; TMPDIR=$PWD/small exec {BINARY} check --jobs 1 \
           --fs kill --setup 'echo old > f' --read 'test ! -e t || head -c 5M /dev/zero > g 2>&- || {{ rm g; exit 1; }}; cat f' \
           -- sh -c '{SAFE}'"#
    );
    Ran::of(
        sandbox
            .command("unshare")
            .args(["-m", "sh", "-ec", &script]),
    )
    .exits(2)
    .says("scratch space");
}

#[test]
fn a_finding_holds_only_the_files_that_a_command_opened_or_changed() {
    let sandbox = Sandbox::new();
    for (name, text) in [
        ("f", "old\n"),
        ("schema", "opened\n"),
        (".env", "KEY=4711\n"),
    ] {
        sandbox.write(&format!("data/{name}"), text);
    }
    sandbox.write("read", "cat schema f; test -s .env");
    let options = ["--dir", "data", "--read", "sh $CRASHGATE_ROOT/read"];
    sandbox.check(&options, "echo new > f").exits(1);
    let saved = files_under(&sandbox.path("crashgate-out"));
    let holds = |text: &str| {
        saved
            .values()
            .any(|it| String::from_utf8_lossy(it).contains(text))
    };
    assert!(holds("opened\n") && !holds("KEY=4711"));

    let replay = || sandbox.run("replay crashgate-out/findings/1");
    sandbox.write("read", "cat schema f; grep -q KEY .env");
    replay().exits(1);
    std::fs::remove_file(sandbox.path("data/.env")).unwrap();
    replay().exits(2).says("now opens .env");
    sandbox.write("read", "cat schema f; test -s .env");
    replay().exits(1);
}

#[test]
fn the_copy_of_a_check_that_was_killed_with_its_cleaner_is_removed_by_the_next() {
    let sandbox = Sandbox::new();
    sandbox.write("tmp/crashgate-killed/scratch-of-a-check", "");
    sandbox.write("tmp/crashgate-running/scratch-of-a-check", "");
    sandbox.write("tmp/crashgate-out/REPORT.md", "");
    let claim =
        std::fs::File::open(sandbox.path("tmp/crashgate-running/scratch-of-a-check")).unwrap();
    rustix::fs::flock(&claim, rustix::fs::FlockOperation::LockExclusive).unwrap();
    let mut command = sandbox.command(BINARY);
    command
        .env("TMPDIR", sandbox.path("tmp"))
        .arg("check")
        .args(OLD);
    Ran::of(command.args(["--", "sh", "-c", SAFE])).exits(0);
    let left: Vec<_> = files_under(&sandbox.path("tmp")).into_keys().collect();
    assert_eq!(
        left,
        [
            "crashgate-out/REPORT.md",
            "crashgate-running/scratch-of-a-check"
        ]
    );
}
