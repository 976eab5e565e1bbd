//! Sandboxes with real commands, in both modes. This very binary serves as the server and its client.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::Sandboxes;
use crate::sandbox::Settings;
use crate::script::{Script, Server};
use crate::{Exit, Faults, Image, NoVerdict, Program, Run, ServerFailure};

const ROLE: &str = "SANDBOX_TEST_ROLE";

fn in_both_modes(settings: Settings, test: impl Fn(&Sandboxes)) {
    for namespaces in [true, false] {
        let settings = Settings {
            count: 1,
            namespaces,
            ..settings.clone()
        };
        test(&Sandboxes::new(settings, &start()).unwrap());
    }
}

fn with_network() -> Settings {
    Settings {
        own_network: true,
        ..Settings::default()
    }
}

fn start() -> Image {
    Image::from_files([("f", "old\n")])
}

fn run(sandboxes: &Sandboxes, state: &Image, script: &Script) -> Run {
    sandboxes
        .with(state, |sandbox| sandbox.run(script))
        .unwrap()
}

fn shell(command: &str) -> Script {
    Program::shell(command).into()
}

fn stdout(run: &Run) -> String {
    String::from_utf8_lossy(&run.last_output().stdout).into()
}

/// The calling test as a program in one of these roles, which it plays instead if it is that program.
fn player() -> impl Fn(&str) -> Program {
    if let Ok(role) = std::env::var(ROLE) {
        let port: u16 = std::env::var("CRASHGATE_PORT").unwrap().parse().unwrap();
        match role.as_str() {
            "server" => serve(port),
            _ => ask(port),
        }
        std::process::exit(0);
    }
    let test = std::thread::current().name().unwrap().to_owned();
    move |role| {
        let program = Program::new(std::env::current_exe().unwrap());
        program
            .args(["--exact", "--nocapture", &test])
            .env(ROLE, role)
    }
}

/// Replies before it syncs.
fn serve(port: u16) {
    let mut log = std::fs::File::options().append(true).open("f").unwrap();
    for client in TcpListener::bind(("127.0.0.1", port)).unwrap().incoming() {
        log.write_all(b"x").unwrap();
        println!("this is no acknowledgement");
        client.unwrap().write_all(b"saved\n").unwrap();
        log.sync_all().unwrap();
    }
}

fn ask(port: u16) {
    let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
    println!(
        "{}",
        BufReader::new(server).lines().next().unwrap().unwrap()
    );
}

#[test]
fn a_server_is_recorded_with_its_clients() {
    let play = player();
    in_both_modes(with_network(), |sandboxes| {
        let script = Script {
            server: Some(Server {
                program: play("server"),
                ready: None,
            }),
            commands: vec![play("client").under_test(), Program::shell("exit 3")],
        };
        for _ in 0..2 {
            let recording =
                sandboxes.with(&start(), |sandbox| sandbox.record(&script, Faults::Off));
            let recording = recording.unwrap();
            assert_eq!(recording.run.server_failure, None);
            assert!(recording.run.outputs[0].stdout.ends_with(b"\nsaved\n"));
            let lines = recording.trace.describe();
            let steps: Vec<_> = lines
                .iter()
                .map(|line| line.split_once(' ').unwrap().1)
                .collect();
            assert_eq!(
                steps[1..4],
                ["write f, 1 byte at 4", "print 6 bytes", "exit 0"]
            );
            assert!(steps.contains(&"exit 3"));
        }
    });
}

#[test]
fn a_server_is_probed_until_it_is_ready_and_then_killed() {
    let server = "trap 'echo clean > f' TERM INT HUP; sleep 0.1; echo up > /tmp/$CRASHGATE_PORT.up; sleep 100";
    let script = Script {
        server: Some(Server {
            program: Program::shell(server),
            ready: Some(Program::shell("grep up /tmp/$CRASHGATE_PORT.up")),
        }),
        commands: vec![Program::shell("cat /tmp/$CRASHGATE_PORT.up")],
    };
    in_both_modes(with_network(), |sandboxes| {
        let test = |sandbox: &super::Sandbox| {
            assert_eq!(stdout(&sandbox.run(&script)?), "up\n");
            assert!(!sandbox.has_changed());
            Ok(())
        };
        sandboxes.with(&start(), test).unwrap();
    });
}

#[test]
fn a_server_that_exits_or_never_gets_ready_runs_no_command() {
    in_both_modes(with_network(), |sandboxes| {
        let failure = |server: Program| {
            let script = Script {
                server: Some(Server {
                    program: server,
                    ready: None,
                }),
                commands: vec![Program::shell("true")],
            };
            let run = run(sandboxes, &start(), &script);
            assert_eq!(run.outputs, []);
            run.server_failure.unwrap()
        };
        let exited = failure(Program::shell("echo bad log >&2; exit 1"));
        assert!(matches!(&exited, ServerFailure::Exited(it) if it.stderr == b"bad log\n"));
        let hung = failure(Program::shell("sleep 100").timeout(Duration::from_millis(100)));
        assert!(matches!(hung, ServerFailure::NeverReady(_)));
    });
}

#[test]
fn no_process_id_of_an_earlier_command_still_answers() {
    // One child is killed, and one has ended without its parent reaping it.
    let leave = Program::shell(
        "sh -c 'true & echo $! > ids; sleep 100 & echo $! $$ >> ids; exec sleep 100' & sleep 0.2",
    );
    let script = Script {
        server: None,
        commands: vec![
            leave,
            Program::shell("for id in $(cat ids); do ls -d /proc/$id; done"),
        ],
    };
    in_both_modes(Settings::default(), |sandboxes| {
        for _ in 0..2 {
            assert_eq!(stdout(&run(sandboxes, &start(), &script)), "");
        }
    });
}

#[test]
fn a_command_that_hangs_is_the_last() {
    let hang = Program::shell("sleep 100").timeout(Duration::from_millis(50));
    let script = Script {
        server: None,
        commands: vec![Program::shell("false"), hang, Program::shell("true")],
    };
    in_both_modes(Settings::default(), |sandboxes| {
        // A command is traced on its first run only.
        for _ in 0..2 {
            let outputs = run(sandboxes, &start(), &script).outputs;
            let exits: Vec<_> = outputs.iter().map(|output| output.exit).collect();
            assert_eq!(exits, [Exit::Code(1), Exit::TimedOut]);
        }
    });
}

#[test]
fn only_the_program_under_test_has_a_terminal_and_its_bytes_are_unchanged() {
    let program = Program::shell(r"test -t 1 && echo terminal $PAGER; printf 'a\r\n\t\0\3\377'");
    in_both_modes(Settings::default(), |sandboxes| {
        let printed = |program: Program| {
            run(sandboxes, &start(), &program.into())
                .outputs
                .remove(0)
                .stdout
        };
        assert_eq!(printed(program.clone()), b"a\r\n\t\0\x03\xff");
        assert_eq!(
            printed(program.clone().under_test()),
            b"terminal cat\na\r\n\t\0\x03\xff"
        );
    });
}

#[test]
fn cancelling_ends_what_runs() {
    let cancel = Arc::new(AtomicBool::new(false));
    let settings = Settings {
        cancel: cancel.clone(),
        ..Settings::default()
    };
    let script = Script::from(Program::shell("sleep 1000").timeout(Duration::MAX));
    in_both_modes(settings, |sandboxes| {
        for _ in 0..2 {
            cancel.store(false, Ordering::Relaxed);
            let result = std::thread::scope(|scope| {
                let running =
                    scope.spawn(|| sandboxes.with(&start(), |sandbox| sandbox.run(&script)));
                std::thread::sleep(Duration::from_millis(50));
                cancel.store(true, Ordering::Relaxed);
                running.join().unwrap()
            });
            assert!(matches!(result, Err(NoVerdict::Cancelled)));
        }
    });
}

#[test]
fn knows_what_a_command_has_read_and_whether_it_changed_anything() {
    let state = Image::from_files([("f", "old\n"), ("d/g", "other")]);
    in_both_modes(Settings::default(), |sandboxes| {
        for (command, has_changed, read) in [
            ("ls -R; stat f", false, &[][..]),
            ("cat 0<> d/g", false, &["d/g"]),
            ("echo old > f", true, &[]),
            (": > t; rm t", true, &[]),
        ] {
            let test = |sandbox: &super::Sandbox| {
                sandbox.record(&shell(command), Faults::Off)?;
                assert_eq!(sandbox.has_changed(), has_changed, "{command}");
                assert_eq!(
                    sandbox.paths_read(),
                    Some(read.iter().map(Into::into).collect()),
                    "{command}"
                );
                Ok(())
            };
            sandboxes.with(&state, test).unwrap();
        }
    });
}

/// Some changes to a few names, most of which work on most states.
fn random_changes(random: &mut ChaCha8Rng, count: usize) -> String {
    let mut script = String::new();
    for _ in 0..count {
        let mut name = || ["a", "f", "z", "d", "d/a", "d/f", "d/d"][random.random_range(0..7)];
        let first = name();
        let second = name();
        let number = random.random_range(1..20_000);
        script += &match random.random_range(0..11) {
            0 => format!("seq {number} > {first}"),
            1 => format!("echo {number} >> {first}"),
            2 => format!("printf x | dd of={first} bs=1 seek={number} conv=notrunc"),
            3 => format!("truncate -s {number}0 {first}"),
            4 => format!("mv -T {first} {second}"),
            5 => format!("ln -T {first} {second}"),
            6 => format!("ln -sT missing/{number} {first}"),
            7 => format!("rm -r {first}"),
            8 => format!("chmod 7{}0 {first}", number % 8),
            9 => format!("touch -d @{number}.123456789 {first}"),
            _ => format!("mkdir {first}"),
        };
        script += "\n";
    }
    script
}

#[test]
fn what_a_command_sees_does_not_depend_on_earlier_states_or_commands() {
    // In the order of the listing, with times to the nanosecond.
    let look = shell("find . -printf '%p %y %m %n %T@ %l\n' -type f -exec cksum {} +");
    let settings = Settings {
        count: 1,
        namespaces: true,
        ..Settings::default()
    };
    let used = Sandboxes::new(settings.clone(), &start()).unwrap();
    let reference = Sandboxes::new(settings, &start()).unwrap();
    let mut random = ChaCha8Rng::seed_from_u64(1);
    for _ in 0..4 {
        let program = shell(&random_changes(&mut random, 30));
        let recording = used.with(&start(), |sandbox| sandbox.record(&program, Faults::Off));
        let trace = recording.unwrap().trace;
        for _ in 0..20 {
            let state = trace
                .image_at(random.random_range(0..=trace.ops.len()))
                .unwrap();
            // With nothing in common, the reference is written from scratch.
            reference.with(&Image::default(), |_| Ok(())).unwrap();
            let expected = stdout(&run(&reference, &state, &look));
            let test = |sandbox: &super::Sandbox| {
                assert_eq!(stdout(&sandbox.run(&look)?), expected);
                let count = random.random_range(0..4);
                sandbox.run(&shell(&random_changes(&mut random, count)))
            };
            used.with(&state, test).unwrap();
        }
    }
}

#[test]
fn a_change_through_a_passing_hard_link_is_undone() {
    in_both_modes(Settings::default(), |sandboxes| {
        let script = shell("cat f; ln f g; echo spoilt >> g; rm g");
        let state = start();
        for _ in 0..2 {
            assert_eq!(stdout(&run(sandboxes, &state, &script)), "old\n");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_server_may_become_the_user_who_owns_the_files() {
    let append = "setpriv --reuid 1234 --regid 1234 --clear-groups sh -ec 'echo x >> $CRASHGATE_DIR/f; mktemp -p /tmp'";
    in_both_modes(Settings::default(), |sandboxes| {
        let set_up = |sandbox: &super::Sandbox| {
            sandbox.run(&shell("chown -R 1234:1234 .; chmod 700 ."))?;
            sandbox.load_start()
        };
        let state = sandboxes.with(&start(), set_up).unwrap();
        let run = run(sandboxes, &state, &shell(append));
        assert_eq!(run.last_output().exit, Exit::Code(0), "{run:?}");
    });
}
