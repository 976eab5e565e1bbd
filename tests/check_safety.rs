//! `crashgate check` leaves the user's directory as it was, and no process or file behind.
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
    const NOBODY: u32 = 65534;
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
fn without_a_namespace_the_original_is_guarded() {
    let sandbox = with_data();
    symlink(sandbox.path("my data"), sandbox.path("alias")).unwrap();
    let check = |options: &[&str], script| {
        sandbox.check(
            &[&["--no-namespace", "--dir", "my data"], options].concat(),
            script,
        )
    };
    check(&["--read", r#"cat "$CRASHGATE_DIR/f""#], SAFE).exits(0);
    check(&["--read", "cat f"], "echo new > f").exits(1);
    for script in [
        r#"echo new > "$CRASHGATE_ROOT/my data/f""#,
        r#"echo new 1<> "$CRASHGATE_ROOT/alias/f""#,
        r#"cd "$CRASHGATE_ROOT/alias"; rm f"#,
        r#"mv "$CRASHGATE_ROOT/my data" "$CRASHGATE_ROOT/moved""#,
    ] {
        check(&[], script)
            .exits(2)
            .says("just before it changed the original");
        check(&["--setup", script], SAFE)
            .exits(2)
            .says("just before it changed the original");
        check(&["--read", script], SAFE)
            .exits(2)
            .says("just before it changed the original");
    }
    check(&["--read", r#"cat "$CRASHGATE_ROOT/alias/f""#], SAFE)
        .exits(2)
        .says("reads the original");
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
fn a_change_outside_is_warned_about() {
    let script = format!(r#"echo x > "$HOME/history"; {SAFE}"#);
    with_data()
        .check(&["--dir", "my data"], &script)
        .exits(0)
        .says("home/history, outside the data directory");
}

#[test]
fn each_state_gets_fresh_files_with_modes_and_links() {
    let setup = "echo old > f; mkdir -p d/e; echo a > d/e/one; chmod 640 d/e/one; ln d/e/one two; ln -s two link";
    let read = "cat f link; find . ! -name t -printf '%p %m %y\n' | sort; stat -c %h two
                echo spoilt >> two; chmod 600 two; mv d moved; mkdir d; rm link; : > litter";
    for mode in [&[][..], &["--no-namespace"]] {
        let options = [
            &["--setup", setup, "--read", read, "--dir", "my data"],
            mode,
        ]
        .concat();
        with_data().check(&options, SAFE).exits(0);
    }
    let is_kept = "[ two -ef d/e/one ] && [ -L link ] && [ $(stat -c %a two) = 640 ] && rm two";
    Sandbox::new()
        .check(&["--setup", setup, "--assert", is_kept], SAFE)
        .exits(0);
}

#[test]
fn daemons_are_ended_and_scratch_files_removed() {
    let sandbox = with_data();
    fs::create_dir(sandbox.path("tmp")).unwrap();
    let daemon = r#"setsid sleep 600 & echo $! >> "$CRASHGATE_ROOT/ids"; cat f"#;
    let mut check = sandbox.command(BINARY);
    check.env("TMPDIR", sandbox.path("tmp")).args([
        "check", "--dir", "my data", "--setup", daemon, "--read", daemon,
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
        if signal == Signal::INT {
            assert_eq!(
                (
                    status.code(),
                    fs::read_dir(sandbox.path("tmp")).unwrap().count()
                ),
                (Some(2), 0)
            );
        }
    }
}
