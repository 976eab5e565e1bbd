//! `crashgate check` leaves the user's files as they were, and no process or file behind.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, geteuid, kill_process};
use support::{BINARY, Ran, Sandbox, files_under};

const SAFE: &str = "echo new > t; sync t; mv t f; sync .";
const MODES: [&[&str]; 2] = [&[], &["--no-namespace"]];
const NOBODY: u32 = 65534;

fn with_data() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("my data/f", "old\n");
    sandbox
}

fn assert_untouched(sandbox: &Sandbox) {
    assert_eq!(
        files_under(&sandbox.path("my data")),
        [("f".to_owned(), b"old\n".to_vec())].into()
    );
}

fn is_running(id: &str) -> bool {
    fs::read(format!("/proc/{id}/cmdline")).is_ok_and(|line| !line.is_empty())
}

#[test]
#[ignore = "needs a host that allows user namespaces"]
fn an_unprivileged_user_can_check_a_program_that_uses_the_absolute_path() {
    let sandbox = with_data();
    sandbox.write("my data/read-only/kept", "kept");
    fs::copy(BINARY, sandbox.path("crashgate")).unwrap();
    for (path, mode) in [("..", 0o755), ("", 0o777), ("my data/read-only", 0o555)] {
        fs::set_permissions(sandbox.path(path), fs::Permissions::from_mode(mode)).unwrap();
    }
    let before = files_under(&sandbox.path("my data"));
    let check = |script: &str| {
        let mut command = sandbox.command(sandbox.path("crashgate").to_str().unwrap());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.env("D", sandbox.path("my data")).args([
            "check",
            "--dir",
            "my data",
            "--read",
            r#"cat "$D/f""#,
        ]);
        Ran::of(command.args(["--", "sh", "-ec", script]))
    };
    check(r#"echo new > "$D/t"; mv "$D/t" "$D/f""#)
        .exits(1)
        .says("f can come back empty");
    check(r#"cd /; echo new > "$D/t"; sync "$D/t"; mv "$D/t" "$D/f"; sync "$D""#).exits(0);
    assert_eq!(files_under(&sandbox.path("my data")), before);
    fs::set_permissions(
        sandbox.path("my data/read-only"),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();
}

#[test]
fn the_path_of_the_original_leads_to_the_copy() {
    let sandbox = with_data();
    symlink(sandbox.path("my data"), sandbox.path("alias")).unwrap();
    for mode in MODES {
        let check = |options: &[&str], script: &str| {
            sandbox.check(&[mode, &["--dir", "my data"], options].concat(), script)
        };
        for script in [
            r#"echo new > "$CRASHGATE_ROOT/my data/f""#,
            r#"echo new 1<> "$CRASHGATE_ROOT/alias/f""#,
            r#"echo new > "../my data/f""#,
            r#"cd "$CRASHGATE_ROOT/alias"; rm f; echo new > f"#,
        ] {
            check(&[], script).exits(1);
            check(&["--setup", script], SAFE).exits(0);
        }
        for oracle in [
            ["--read", r#"cat "$CRASHGATE_DIR/f""#],
            ["--read", r#"cat "$CRASHGATE_ROOT/alias/f""#],
            ["--assert", r#"test -s "$CRASHGATE_ROOT/alias/f""#],
            [
                "--read",
                r#"cat f; ls "$CRASHGATE_ROOT/my data" | grep -x f"#,
            ],
        ] {
            check(&oracle, SAFE).exits(0);
            check(&oracle, "rm f; echo new > f").exits(1);
        }
        check(
            &[],
            r#"mv "$CRASHGATE_ROOT/my data" "$CRASHGATE_ROOT/moved""#,
        )
        .exits(2)
        .says("just before it changed the original");
    }
    assert_untouched(&sandbox);
}

#[test]
fn reports_never_land_in_the_data_directory() {
    let sandbox = with_data();
    sandbox
        .check(&["--dir", "my data", "--out", "my data/out"], SAFE)
        .exits(2)
        .says("must not change");
    let mut inside = sandbox.command(BINARY);
    inside
        .current_dir(sandbox.path("my data"))
        .env("TMPDIR", sandbox.path(""));
    Ran::of(inside.args(["check", "--dir", ".", "--", "sh", "-c", "echo new > f"]))
        .exits(1)
        .says("instead");
    assert_untouched(&sandbox);
}

#[test]
fn commands_read_the_real_home_and_change_a_fresh_private_one() {
    // It fails unless it finds the real files, and then its own changes.
    let use_home = r#"(set -e; cd
        test "$(cat history .config/app/settings)" = "$(printf 'one\nkept')"; test ! -e .cache
        echo two >> history; test "$(wc -l < history)" = 2
        mkdir -p .cache/app; echo x > .cache/app/t; mv .cache/app/t .cache/app/c; mv .cache/app .cache/moved
        ln .cache/moved/c linked; ln -s history link; echo three >> link; grep -q three "$HOME/history"
        printf '#!/bin/sh\necho ran' > tool; chmod +x tool; test "$(./tool)" = ran
        test "$(ls | xargs)" = "history link linked tool"
        chmod 600 .config/app/settings; ! rmdir .config/app 2> /dev/null || exit 1
        rm -r .config; test ! -e .config/app/settings; mkdir .config; test -z "$(ls -A .config)"
        test ! -e "$CRASHGATE_ROOT/beside"; echo x > "$CRASHGATE_ROOT/beside"; rm "$(mktemp)")"#;
    for mode in MODES {
        let sandbox = with_data();
        sandbox.write("../home/history", "one\n");
        sandbox.write("../home/.config/app/settings", "kept\n");
        let before = files_under(&sandbox.path("../home"));
        let assert = format!("{use_home}; test $? = 0 && grep -qx -e old -e new f");
        let beside = sandbox.path("beside");
        let options = [
            mode,
            &["--dir", "my data", "--setup", use_home, "--assert", &assert],
            &[
                "--ignore-path",
                "~/",
                "--ignore-path",
                beside.to_str().unwrap(),
            ],
            &["--fs", "kill"],
        ]
        .concat();
        sandbox
            .check(&options, &format!("{use_home}; {SAFE}"))
            .exits(0);
        assert_eq!(files_under(&sandbox.path("../home")), before);
        assert!(!sandbox.path("beside").exists());
    }
}

#[test]
fn any_other_write_fails_unless_it_is_allowed() {
    // Not the home folder, and not the temporary one.
    let elsewhere = tempfile::tempdir_in("/var/tmp").unwrap();
    let folder = elsewhere.path().to_str().unwrap();
    let log = format!("{folder}/log");
    let append = format!("echo x >> {log}");
    for mode in MODES {
        fs::write(&log, "").unwrap();
        let sandbox = with_data();
        let check = |options: &[&str], script: &str| {
            sandbox.check(&[mode, &["--dir", "my data"], options].concat(), script)
        };
        for change in [&append, &format!("rm {log}"), &format!("chmod 0 {log}")] {
            let refused = check(&[], &format!("{change}; {SAFE}")).exits(2);
            refused.says(&log).says("--allow-write");
        }
        let read = format!("{append}; cat f");
        check(&["--read", &read], SAFE)
            .says(&log)
            .says("--allow-write");
        check(&[], &format!("mkdir -p {folder}; echo > /dev/null; {SAFE}")).exits(0);
        assert_eq!(fs::read(&log).unwrap(), b"");

        check(&["--allow-write", folder, "--read", &read], SAFE).exits(0);
        assert!(fs::read_to_string(&log).unwrap().lines().count() > 2);
        check(
            &["--allow-write", "not yet"],
            &format!("echo x > '../not yet'; {SAFE}"),
        )
        .exits(0);
        assert_eq!(sandbox.read("not yet"), b"x\n");
        check(&["--allow-write", "my data/f"], SAFE)
            .exits(2)
            .says("must not change");
        check(&["--allow-write", "."], SAFE).exits(0);
        assert_untouched(&sandbox);
    }
}

#[test]
fn a_saved_check_allows_writes_from_its_own_folder() {
    let sandbox = with_data();
    sandbox.write("logs/log", "");
    let run = format!("echo x > $CRASHGATE_ROOT/logs/log; {SAFE}");
    let saved = format!("[check.one]\ndir = 'my data'\nallow-write = ['logs']\nrun = '{run}'");
    sandbox.write("crashgate.toml", saved);
    let mut command = sandbox.command(BINARY);
    Ran::of(command.current_dir(sandbox.path("logs")).arg("check")).exits(0);
    assert_eq!(sandbox.read("logs/log"), b"x\n");
}

#[test]
fn reports_are_as_private_as_the_data() {
    let sandbox = Sandbox::new();
    let is_readable_by_others = |setup: &str| {
        let check = format!(
            "umask 022; exec {BINARY} check --report r.md --setup '{setup}' -- sh -c 'echo new > f'"
        );
        Ran::of(sandbox.command("sh").args(["-c", &check])).exits(1);
        [
            "r.md",
            "crashgate-out/report.html",
            "crashgate-out/findings/1",
        ]
        .map(|path| sandbox.path(path).metadata().unwrap().permissions().mode() & 0o044 != 0)
    };
    assert_eq!(is_readable_by_others("echo old > f"), [true; 3]);
    assert_eq!(
        is_readable_by_others("echo old > f; chmod 600 f"),
        [false; 3]
    );
}

#[test]
fn a_plain_user_can_check_files_that_it_cannot_read() {
    let sandbox = Sandbox::new();
    fs::copy(BINARY, sandbox.path("crashgate")).unwrap();
    for (path, mode) in [("..", 0o755), ("", 0o777)] {
        fs::set_permissions(sandbox.path(path), fs::Permissions::from_mode(mode)).unwrap();
    }
    if geteuid().is_root() {
        std::os::unix::fs::chown(sandbox.path("../home"), Some(NOBODY), Some(NOBODY)).unwrap();
    }
    let setup = "echo old > f; mkdir d; echo k > d/key; chmod 000 d/key d";
    let script = format!("echo x > ~/cache; (umask 777; cat f > copy); {SAFE}");
    for mode in MODES {
        let mut command = sandbox.command(sandbox.path("crashgate").to_str().unwrap());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.arg("check").args(mode);
        command.args([
            "--setup", setup, "--read", "cat f", "--", "sh", "-ec", &script,
        ]);
        Ran::of(&mut command).exits(0);
        assert!(!sandbox.path("../home/cache").exists());
    }
}

#[test]
fn a_program_that_falls_back_from_a_rename_into_the_data_gets_no_pass() {
    let script = "t=$(mktemp); echo new > $t; ln $t t || cp $t t; sync t; mv t f; sync .";
    for mode in MODES {
        let options = [mode, &["--dir", "my data"]].concat();
        with_data().check(&options, script).exits(2).says("EXDEV");
    }
}

#[test]
fn each_state_gets_fresh_files_with_modes_and_links() {
    let setup = "echo old > f; mkdir -p d/e; echo a > d/e/one; chmod 640 d/e/one; ln d/e/one two; ln -s two link";
    let read = "cat f link; find . ! -name t -printf '%p %m %y\n' | sort; stat -c %h two
                echo spoilt >> two; chmod 600 two; mv d moved; mkdir d; rm link; : > litter";
    for mode in MODES {
        let options = [
            &["--setup", setup, "--read", read, "--dir", "my data"],
            &["--crashes", "1"][..],
            mode,
        ]
        .concat();
        with_data().check(&options, SAFE).exits(0);
    }
    let is_kept = "[ two -ef d/e/one ] && [ -L link ] && [ $(stat -c %a two) = 640 ] && rm two";
    Sandbox::new()
        .check(
            &["--setup", setup, "--assert", is_kept, "--crashes", "1"],
            SAFE,
        )
        .exits(0);
}

#[test]
fn daemons_are_ended_and_scratch_files_removed() {
    let sandbox = with_data();
    fs::create_dir(sandbox.path("tmp")).unwrap();
    let daemon = r#"setsid sleep 600 & echo $! >> "$CRASHGATE_ROOT/ids"; cat f"#;
    let mut check = sandbox.command(BINARY);
    check.env("TMPDIR", sandbox.path("tmp")).args([
        "check",
        "--dir",
        "my data",
        "--allow-write",
        ".",
        "--setup",
        daemon,
        "--read",
        daemon,
    ]);
    Ran::of(check.args(["--", "sh", "-ec", SAFE])).exits(0);
    let ids = String::from_utf8(sandbox.read("ids")).unwrap();
    assert!(ids.lines().count() > 5 && !ids.lines().any(is_running));
    assert_eq!(fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0);
}

#[test]
fn nothing_outlives_an_interrupted_or_killed_check() {
    let hang = r#"setsid sleep 600 & echo $! > "$CRASHGATE_ROOT/t"; mv "$CRASHGATE_ROOT/t" "$CRASHGATE_ROOT/id"; wait"#;
    for (signal, read, program) in [
        (Signal::INT, hang, SAFE),
        (Signal::KILL, hang, SAFE),
        (Signal::INT, "", hang),
        (Signal::KILL, "", hang),
    ] {
        let sandbox = Sandbox::new();
        fs::create_dir(sandbox.path("tmp")).unwrap();
        let mut check = sandbox.command(BINARY);
        check
            .env("TMPDIR", sandbox.path("tmp"))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut check = check
            .args([
                "check",
                "--allow-write",
                ".",
                "--timeout",
                "10m",
                "--read",
                read,
                "--",
                "sh",
                "-c",
                program,
            ])
            .spawn()
            .unwrap();
        let eventually = |holds: &dyn Fn() -> bool| {
            (0..3000).any(|_| {
                holds() || {
                    std::thread::sleep(Duration::from_millis(10));
                    false
                }
            })
        };
        assert!(eventually(&|| sandbox.path("id").exists()));
        kill_process(Pid::from_child(&check), signal).unwrap();
        let status = check.wait().unwrap();
        let id = String::from_utf8(sandbox.read("id")).unwrap();
        assert!(
            eventually(&|| !is_running(id.trim())),
            "{signal:?} during {program}"
        );
        let has_left_no_copy = || fs::read_dir(sandbox.path("tmp")).unwrap().count() == 0;
        if signal == Signal::INT {
            assert_eq!((status.code(), has_left_no_copy()), (Some(2), true));
        } else {
            assert!(eventually(&has_left_no_copy));
        }
    }
}
