//! The outside of a soak's process: starting it, hearing from it and killing it.

use std::io::{self, BufRead, BufReader, Write as _};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;
use serde::Serialize;

use super::worker::{Brief, Order, PATIENCE, Reply};
use crate::report::Property;
use crate::verify::violation::Stop;

pub(super) struct Process {
    child: Child,
    /// A socket, since a read from a pipe cannot time out.
    replies: BufReader<UnixStream>,
    /// How many orders it has not acknowledged. It begins only the first of them.
    pub pending: usize,
    /// For each one that it has, the rows that it read.
    pub done: Vec<Vec<String>>,
    is_working: bool,
}

impl Process {
    pub(super) fn start(binary: &Path, brief: &Brief) -> Result<Process, Stop> {
        let start = || {
            let (ours, theirs) = UnixStream::pair()?;
            ours.set_read_timeout(Some(PATIENCE * 2))?;
            // In a group of its own, Ctrl-C reaches it only through us, and is not taken for a crash.
            let mut command = Command::new(binary);
            command
                .arg("soak-worker")
                .process_group(0)
                .stdin(Stdio::piped())
                .stdout(OwnedFd::from(theirs));
            let (child, replies) = (command.spawn()?, BufReader::new(ours));
            Ok(Process {
                child,
                replies,
                pending: 0,
                done: Vec::new(),
                is_working: false,
            })
        };
        let cannot = |error: io::Error| Stop::unable(format!("cannot start a worker: {error}"));
        let mut process = start().map_err(cannot)?;
        process.send(brief)?;
        Ok(process)
    }

    fn send(&mut self, message: &impl Serialize) -> Result<(), Stop> {
        let line = serde_json::to_string(message).map_err(Stop::unable)? + "\n";
        let input = self
            .child
            .stdin
            .as_mut()
            .expect("it was started with a pipe");
        input
            .write_all(line.as_bytes())
            .map_err(|_| ended_by_itself())
    }

    pub(super) fn order(&mut self, order: Order) -> Result<(), Stop> {
        self.pending += 1;
        self.send(&order)
    }

    /// Takes in one reply. False once the process has ended.
    fn listen(&mut self) -> Result<bool, Stop> {
        let mut line = Vec::new();
        let silent =
            |error| Property::Sound.broken(format!("a process stopped answering: {error}"));
        self.replies.read_until(b'\n', &mut line).map_err(silent)?;
        if !line.ends_with(b"\n") {
            return Ok(false);
        }
        match serde_json::from_slice(&line).map_err(Stop::unable)? {
            Reply::Working => self.is_working = true,
            Reply::Returned => self.is_working = false,
            Reply::Done(rows) => {
                self.pending -= 1;
                self.done.push(rows);
            }
            Reply::Failed(error) => {
                return Err(Property::Sound.broken(format!("an operation failed: {error}")));
            }
        }
        Ok(true)
    }

    fn listen_until(&mut self, enough: impl Fn(&Process) -> bool) -> Result<(), Stop> {
        while self.pending > 0 && !enough(self) {
            self.listen()?.then_some(()).ok_or_else(ended_by_itself)?;
        }
        Ok(())
    }

    pub(super) fn wait_until_working(&mut self) -> Result<(), Stop> {
        self.listen_until(|process| process.is_working)
    }

    pub(super) fn wait_until_done(&mut self) -> Result<(), Stop> {
        self.listen_until(|_| false)
    }

    /// Sends SIGKILL, and takes in all that it had said. True if it died inside an operation.
    pub(super) fn kill(&mut self) -> Result<bool, Stop> {
        let status = self
            .child
            .kill()
            .and_then(|()| self.child.wait())
            .map_err(Stop::unable)?;
        if status.signal() != Some(Signal::KILL.as_raw()) {
            return Err(ended_by_itself());
        }
        while self.listen()? {}
        Ok(self.is_working)
    }
}

fn ended_by_itself() -> Stop {
    Property::Sound.broken("a process ended without being killed")
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
