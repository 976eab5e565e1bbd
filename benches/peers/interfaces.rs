//! The same check through the Rust API, the npm package and the wheel, each beside the command line.

use std::env::consts::ARCH;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use crash_replay::check::{Check, Effort, Operation, Store, Suite};
use crash_replay::{Program, Verdict};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::measure::{BASELINES, BINARY, baseline, crashgate, medians, peer, process, timed};
use crate::table::{Target, row};

const PACKAGING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging");
const SETUP: &str = "echo 0 > f";
const READ: &str = "cat f";
const ACK: &str = "^saved";

/// One piece of work, as each interface is asked for it.
struct Job {
    name: String,
    rounds: usize,
    arguments: Vec<String>,
    check: Check,
    /// The packages' function, and its options.
    call: (&'static str, Value),
}

/// The two packages, installed round the binary that is measured.
struct Packages(TempDir);

pub fn run() -> Result<()> {
    let packages = Packages::install()?;
    for job in [saves(1, 9), saves(300, 3), store()] {
        let [command_line, rust, npm, wheel] = medians(job.rounds, |interface| match interface {
            0 => job.on_the_command_line(),
            1 => job.in_rust(),
            2 => job.through(packages.npm()),
            _ => job.through(packages.wheel()),
        })?;
        for (name, time) in [
            ("the Rust API", rust),
            ("the npm package", npm),
            ("the wheel", wheel),
        ] {
            row(
                &format!("{}, through {name}", job.name),
                time,
                ("the command line", command_line),
                Target::AtMost(1.2),
            );
        }
    }
    Ok(())
}

/// With no budget only the required part is judged, which is the same at every speed.
fn saves(count: usize, rounds: usize) -> Job {
    let run = format!(
        "for n in $(seq {count}); do echo $n > t; sync t; mv t f; sync .; echo saved; done"
    );
    let options = [
        "--setup",
        SETUP,
        "--read",
        READ,
        "--ack",
        ACK,
        "--budget=0s",
    ];
    let arguments = [&["check"], &options[..], &["--", "sh", "-c", &run]].concat();
    let check = Check::new(Program::shell(&run)).setup(SETUP).read(READ);
    Job {
        name: match count {
            1 => "`check` of one save".into(),
            _ => format!("`check` of {count} saves"),
        },
        rounds,
        arguments: arguments.into_iter().map(String::from).collect(),
        check: check.ack(ACK).budget(Duration::ZERO),
        call: (
            "check",
            json!({"run": run, "setup": SETUP, "read": READ, "ack": ACK, "budget": "0s"}),
        ),
    }
}

fn store() -> Job {
    let [read, add] = ["read", "add"].map(|name| format!("call:'{BASELINES}/store.py':{name}"));
    let table = json!({"read": read, "ops": {"add": add}});
    let (mut store, mut operation, mut effort) =
        (Store::default(), Operation::default(), Effort::default());
    operation.run = add.clone();
    store.operations.insert("add".into(), operation);
    effort.suites = vec![Suite::Model];
    let arguments = ["verify", "--suite=model", &format!("--store={table}")];
    Job {
        name: "The model suite of `verify` on a Python store".into(),
        rounds: 3,
        arguments: arguments.map(String::from).into(),
        check: Check::of_store(store, effort).read(&read),
        call: (
            "verify",
            json!({"read": read, "ops": {"add": add}, "suite": ["model"]}),
        ),
    }
}

impl Job {
    fn on_the_command_line(&self) -> Result<Duration> {
        let out = TempDir::new()?;
        let mut command = crashgate(&self.arguments[0]);
        command.arg("--out").arg(out.path());
        Ok(process(command.args(&self.arguments[1..]), None)?.0.time)
    }

    fn in_rust(&self) -> Result<Duration> {
        let (time, outcome) = timed(|| Ok(self.check.run()?))?;
        ensure!(outcome.verdict == Verdict::Pass, "{} fails", self.name);
        Ok(time)
    }

    /// The script fails unless the check passes.
    fn through(&self, mut script: Command) -> Result<Duration> {
        let (function, options) = &self.call;
        Ok(peer(script.arg(function).arg(options.to_string()), None)?.time)
    }
}

impl Packages {
    fn install() -> Result<Packages> {
        let dir = TempDir::new()?;
        let run = |command: &Command| anyhow::Ok(process(command, None)?.1);

        fs::create_dir(dir.path().join("bin"))?;
        let script = Path::new(PACKAGING).join("npm/index.js");
        fs::copy(script, dir.path().join("index.js"))?;
        let cpu = run(Command::new("node").args(["--print", "process.arch"]))?;
        let binary = format!("bin/crashgate-{}", cpu.trim_end());
        symlink(BINARY, dir.path().join(binary))?;

        let wheel = run(Command::new("python3")
            .arg(Path::new(PACKAGING).join("python/build_wheel.py"))
            .args([BINARY.as_ref(), dir.path()])
            .args([env!("CARGO_PKG_VERSION"), &format!("linux_{ARCH}")]))?;
        let venv = dir.path().join("venv");
        run(Command::new("python3").args(["-m", "venv"]).arg(&venv))?;
        run(Command::new(venv.join("bin/pip")).args(["install", "--no-index", wheel.trim_end()]))?;
        Ok(Packages(dir))
    }

    fn npm(&self) -> Command {
        let mut script = baseline("node", "through_npm.mjs");
        script.arg(self.0.path().join("index.js"));
        script
    }

    fn wheel(&self) -> Command {
        baseline(self.0.path().join("venv/bin/python"), "through_wheel.py")
    }
}
