//! The outside of a soak's process: starting it, hearing from it and killing it.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde::Serialize;

use super::worker::{Order, PATIENCE, Reply};
use crate::child::replies;
use crate::report::Property;
use crate::violation::Stop;

pub(super) struct Process {
    child: std::process::Child,
    /// A socket, since a read from a pipe cannot time out.
    output: BufReader<UnixStream>,
    /// How many orders it has not acknowledged. It begins only the first of them.
    pub pending: usize,
    /// For each one that it has, the records that it read.
    pub done: Vec<Vec<String>>,
    is_working: bool,
}

impl Process {
    pub(super) fn start(command: Command) -> Result<Process, Stop> {
        Process::spawn(command)
            .map_err(|error| Stop::Unable(format!("cannot start a worker: {error}")))
    }

    fn spawn(mut command: Command) -> io::Result<Process> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE * 2))?;
        // In a group of its own, Ctrl-C reaches it only through us, and is not taken for a crash.
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(OwnedFd::from(theirs));
        Ok(Process {
            child: command.spawn()?,
            output: BufReader::new(ours),
            pending: 0,
            done: Vec::new(),
            is_working: false,
        })
    }

    pub(super) fn order(&mut self, order: &Order<impl Serialize>) -> Result<(), Stop> {
        self.pending += 1;
        let line = serde_json::to_string(order).map_err(Stop::unable)? + "\n";
        let input = self
            .child
            .stdin
            .as_mut()
            .expect("it was started with a pipe");
        input
            .write_all(line.as_bytes())
            .map_err(|_| ended_by_itself())
    }

    /// Takes in one line. False once the process has ended.
    fn listen(&mut self) -> Result<bool, Stop> {
        let mut line = Vec::new();
        if let Err(error) = self.output.read_until(b'\n', &mut line) {
            return Err(Property::Sound.broken(format!("a process stopped answering: {error}")));
        }
        for reply in replies(&line)? {
            match reply {
                Reply::Working => self.is_working = true,
                Reply::Returned => self.is_working = false,
                Reply::Done(records) => {
                    self.pending -= 1;
                    self.done.push(records);
                }
                Reply::Failed(error) => {
                    return Err(Property::Sound.broken(format!("an operation failed: {error}")));
                }
            }
        }
        Ok(line.ends_with(b"\n"))
    }

    fn listen_until(&mut self, is_enough: impl Fn(&Process) -> bool) -> Result<(), Stop> {
        while self.pending > 0 && !is_enough(self) {
            if !self.listen()? {
                return Err(ended_by_itself());
            }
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
        self.child.kill().map_err(Stop::unable)?;
        let status = self.child.wait().map_err(Stop::unable)?;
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
