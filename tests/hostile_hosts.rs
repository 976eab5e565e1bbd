//! Every layout's commands, where the surroundings are against them: no panic, no hang, and a clear cause.

mod support;

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use support::fixtures::{self, LAYOUTS, Layout, WORK};
use support::{BINARY, Ran, Sandbox, files_under};

const NOBODY: u32 = 65534;

fn with_stores() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.copy_in(&fixtures::folder().join("0.1"), ".");
    sandbox
}

#[test]
fn a_closed_pipe_is_no_error() {
    let sandbox = with_stores();
    for Layout { read, .. } in LAYOUTS {
        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(
            Ran::of(sandbox.command(BINARY).args(read.split(' ')).stdout(closed))
                .exits(0)
                .stderr,
            ""
        );
    }
}

#[test]
fn a_held_lock_is_named_when_the_wait_is_over() {
    let sandbox = with_stores();
    let folders = ["queue", "ledger", &format!("rows/work/{WORK}")]
        .map(|dir| File::open(sandbox.path(dir)).unwrap());
    folders.iter().for_each(|folder| folder.lock().unwrap());
    let database = rusqlite::Connection::open(sandbox.path("events/db")).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    for Layout {
        name: layout,
        write,
        ..
    } in LAYOUTS
    {
        let input = sandbox.read(&format!("{layout}.input"));
        sandbox
            .run_with(&format!("{write} --wait 50ms"), input)
            .exits(2)
            .says(layout)
            .says("cannot use");
    }
}

#[test]
fn a_read_only_store_is_read_if_it_can_be_and_refuses_a_write() {
    let sandbox = with_stores();
    // Root may write anywhere, and nobody else may be able to reach the build.
    fs::copy(BINARY, sandbox.path("crashgate")).unwrap();
    fs::set_permissions(sandbox.path(".."), Permissions::from_mode(0o755)).unwrap();
    let chmod = |mode| Ran::of(sandbox.command("chmod").args(["-R", mode, "."])).exits(0);
    let run = |arguments: &str, input: Stdio| {
        let mut command = sandbox.command("sh");
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        Ran::of(
            command
                .args(["-c", &format!("./crashgate {arguments}")])
                .stdin(input),
        )
    };
    chmod("a=rX");
    let before = files_under(&sandbox.path(""));
    for Layout {
        name: layout,
        write,
        read,
        ..
    } in LAYOUTS
    {
        match run(read, Stdio::null()) {
            ran if layout == "events" => {
                _ = ran.exits(2).says("needs to write beside a WAL database")
            }
            ran => assert_ne!(ran.exits(0).stdout, ""),
        }
        run(
            write,
            File::open(sandbox.path(&format!("{layout}.input")))
                .unwrap()
                .into(),
        )
        .exits(2)
        .says(layout);
    }
    assert!(files_under(&sandbox.path("")) == before);
    chmod("u+w");
}

#[test]
#[cfg(target_os = "linux")]
fn an_endless_line_and_endless_nesting_are_refused_within_caps_on_memory_and_time() {
    let sandbox = with_stores();
    sandbox.write("nested", format!(r#"{{"a":{}"#, "[".repeat(5_000_000)));
    for Layout { write, .. } in LAYOUTS {
        for (input, cause) in [
            ("/dev/zero", "line 1: longer than the limit"),
            ("nested", "line 1: nested deeper"),
        ] {
            let capped = format!("ulimit -v 600000; ulimit -t 20; exec \"$0\" {write} < {input}");
            Ran::of(sandbox.command("sh").args(["-c", &capped, BINARY]))
                .exits(2)
                .says(cause);
        }
    }
}

#[test]
fn input_as_editors_save_it_gives_the_clean_result_in_any_locale_and_zone() {
    let (clean, sandbox) = (with_stores(), Sandbox::new());
    for Layout {
        name: layout,
        write,
        read,
        ..
    } in LAYOUTS
    {
        let input = String::from_utf8(clean.read(&format!("{layout}.input"))).unwrap();
        sandbox.write(
            "my input",
            format!(
                "\u{feff}\r\n{}",
                input.trim_end().replace('\n', "  \r\n\r\n\t")
            ),
        );
        let mut command = sandbox.command(BINARY);
        command
            .args(write.split(' '))
            .envs([("LC_ALL", "tr_TR.ISO-8859-9"), ("TZ", "Pacific/Kiritimati")]);
        Ran::of(command.stdin(File::open(sandbox.path("my input")).unwrap())).exits(0);
        if layout == "events" {
            sandbox.run("events sweep events/db").exits(0); // As the fixture was.
        }
        let values = |sandbox: &Sandbox| -> Vec<serde_json::Value> {
            sandbox
                .run(read)
                .exits(0)
                .stdout
                .lines()
                .map(|line| serde_json::from_str(line).unwrap())
                .collect()
        };
        assert_eq!(values(&sandbox), values(&clean), "{layout}");

        let utf16: Vec<u8> = format!("\u{feff}{input}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        sandbox.run_with(write, utf16).exits(2).says("UTF-16");
        sandbox
            .run_with(write, "[\n{}\n]")
            .exits(2)
            .says("a JSON array");
        sandbox
            .run_with(write, "{\n  \"a\": 1\n}")
            .exits(2)
            .says("pretty-printed");
    }
}
