//! Handing work to a second process of the same program, and hearing back from it.
//!
//! The work is in a file that an environment variable names, so the child's arguments stay free for
//! whatever leads it back to the gate. Replies are marked lines of JSON on standard output, since a
//! test harness or the store itself may print there too.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;

use crash_replay::{Exit, Program};
use rustix::process::Signal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::report::Property;
use crate::violation::Stop;

const WORK_VARIABLE: &str = "CRASHGATE_WORK";
const REPLY_PREFIX: &str = "@crashgate ";
/// A child that finds itself hanging ends with this code.
pub(crate) const HANG_EXIT_CODE: i32 = 124;
const STDERR_LINES_SHOWN: usize = 4;

/// How to start this program again so that it calls [`Matrix::serve`](crate::Matrix::serve).
#[derive(Clone, Debug)]
pub struct Launcher {
    /// The program's file.
    pub program: PathBuf,
    /// The arguments that lead it there.
    pub arguments: Vec<OsString>,
}

/// One piece of work for a child.
#[derive(Serialize, Deserialize)]
pub(crate) struct Work {
    pub layout: String,
    pub bug: Option<String>,
    pub kind: WorkKind,
    /// Its type depends on the kind and the layout.
    pub details: serde_json::Value,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum WorkKind {
    /// Make some operations on real files.
    Operations,
    /// Read real files twice, on one handle.
    Reads,
    /// Run a whole trial.
    Trial,
    /// Be one process of a race on real files.
    Race,
    /// Play a whole case beside its model, on real files.
    Sequence,
    /// Take the soak's orders until killed.
    Soak,
}

impl Work {
    /// The work that this process was started for, if it is one of our children.
    pub(crate) fn of_this_process() -> io::Result<Option<Work>> {
        let Some(file) = std::env::var_os(WORK_VARIABLE) else {
            return Ok(None);
        };
        Ok(Some(serde_json::from_slice(&fs::read(file)?)?))
    }
}

/// A child that is ready to start. Keep this until it has ended, since it owns the child's `HOME`.
pub(crate) struct Child<'a> {
    launcher: &'a Launcher,
    home: TempDir,
}

impl<'a> Child<'a> {
    pub(crate) fn new(launcher: &'a Launcher, work: &Work) -> io::Result<Self> {
        let child = Child {
            launcher,
            home: private_home()?,
        };
        fs::write(child.work_file(), serde_json::to_vec(work)?)?;
        Ok(child)
    }

    fn work_file(&self) -> PathBuf {
        self.home.path().join("work.json")
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.launcher.program);
        command
            .args(&self.launcher.arguments)
            .env(WORK_VARIABLE, self.work_file())
            .env("HOME", self.home.path());
        command
    }

    /// The same command, for the recorder.
    pub(crate) fn program(&self) -> Program {
        Program::new(&self.launcher.program)
            .args(&self.launcher.arguments)
            .env(WORK_VARIABLE, self.work_file())
            .env("HOME", self.home.path())
    }
}

pub(crate) fn private_home() -> io::Result<TempDir> {
    TempDir::with_prefix("crashgate-home-")
}

/// The child's side. One write, so that the recorder sees the reply at one point of the trace.
pub(crate) fn reply(message: &impl Serialize) -> io::Result<()> {
    let line = format!("\n{REPLY_PREFIX}{}\n", serde_json::to_string(message)?);
    io::stdout().write_all(line.as_bytes())
}

/// The replies among what a child printed. One that its death cut off does not count.
pub(crate) fn replies<T: DeserializeOwned>(output: &[u8]) -> Result<Vec<T>, Stop> {
    output
        .split_inclusive(|&byte| byte == b'\n')
        .filter_map(|line| line.strip_prefix(REPLY_PREFIX.as_bytes()))
        .filter(|json| json.ends_with(b"\n"))
        .map(|json| serde_json::from_slice(json).map_err(Stop::unable))
        .collect()
}

/// What it means that a child ended before its work was done.
///
/// Once it `has_begun` to drive the store, that is the store's doing, unless it was stopped from outside.
pub(crate) fn ended_early(exit: Exit, stderr: &[u8], has_begun: bool) -> Stop {
    let is_alarmed = exit == Exit::Signal(Signal::ALARM.as_raw());
    let exit = if is_alarmed { Exit::TimedOut } else { exit };
    let stderr = String::from_utf8_lossy(stderr);
    let lines: Vec<&str> = stderr.trim().lines().collect();
    let last_lines = &lines[lines.len().saturating_sub(STDERR_LINES_SHOWN)..];
    // A child that finds itself hanging says so last. Any panic before that was caught, and has been survived.
    let has_said_why = exit == Exit::Code(HANG_EXIT_CODE);
    let said = match (crate::panics::last_printed(&lines), last_lines) {
        (_, [.., last]) if has_said_why => format!("the process {exit}: {last}"),
        (Some(panic), _) => format!("the process {exit}: {panic}"),
        (None, []) => format!("the process {exit}, and prints nothing"),
        (None, _) => format!("the process {exit}: {}", last_lines.join(" ")),
    };
    let from_outside = [Signal::KILL, Signal::INT, Signal::TERM, Signal::HUP];
    let was_stopped = from_outside
        .iter()
        .any(|signal| exit == Exit::Signal(signal.as_raw()));
    if has_begun && !was_stopped {
        let is_hang = [Exit::TimedOut, Exit::Code(HANG_EXIT_CODE)].contains(&exit);
        Property::Sound
            .broken(said)
            .amend(|violation| violation.is_hang = is_hang)
    } else {
        Stop::Unable(said)
    }
}
