//! Making a stopped task run single instructions and calls of our choosing, and putting it back as it was.

use std::fs;
use std::io;
use std::ops::Range;

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::arch::{CALL_INSTRUCTION, Registers};
use super::ptrace::{self, Event};
use super::tracee::{Fields, Tracee};

/// The kernel forgets a program's handler for one of these if it comes while it is blocked.
const FAULTS: [Signal; 5] = [
    Signal::SIGTRAP,
    Signal::SIGSEGV,
    Signal::SIGBUS,
    Signal::SIGILL,
    Signal::SIGFPE,
];

/// A task that is stopped at a signal, and that runs none of its handlers for as long as we have it.
pub struct Puppet {
    task: Pid,
    /// The address of an instruction that makes a system call.
    call_site: u64,
    signal_mask: u64,
    /// The other threads of its process.
    siblings: Vec<Pid>,
}

impl Puppet {
    /// One of `call_sites` must be an instruction that makes a system call in the task's process.
    pub fn take(task: Pid, call_sites: &[u64]) -> io::Result<Self> {
        let makes_call = |address: &&u64| {
            let code = Tracee(task).bytes(**address, CALL_INSTRUCTION.len());
            code.is_ok_and(|code| code == CALL_INSTRUCTION)
        };
        let call_site = call_sites.iter().rfind(makes_call).ok_or_else(|| {
            io::Error::other("a program has unloaded the code with which it mapped a file")
        })?;
        let puppet = Self {
            task,
            call_site: *call_site,
            signal_mask: ptrace::signal_mask(task)?,
            siblings: siblings(task)?,
        };
        let faults: u64 = FAULTS.iter().map(|it| 1 << (*it as u32 - 1)).sum();
        ptrace::set_signal_mask(task, !faults)?;
        Ok(puppet)
    }

    pub fn siblings(&self) -> &[Pid] {
        &self.siblings
    }

    /// Stops the other threads that are running. The tracer lets them go on when it next looks at them.
    pub fn halt_siblings(&self) {
        let is_running = |task: &&Pid| state_of(**task) == Some('R');
        let running: Vec<&Pid> = self.siblings.iter().filter(is_running).collect();
        running.iter().for_each(|task| ptrace::interrupt(**task));
        while running.iter().any(is_running) {
            std::thread::yield_now();
        }
    }

    /// Runs one instruction. Gives the signal that it raised, if it failed.
    pub fn step(&self) -> io::Result<Option<i32>> {
        loop {
            ptrace::step(self.task)?;
            match self.next_stop()? {
                Event::Signalled(libc::SIGTRAP) => return Ok(None),
                Event::Signalled(libc::SIGSTOP) | Event::CallStarts => {}
                Event::Signalled(signal) => return Ok(Some(signal)),
                other => return Err(io::Error::other(format!("{other:?} during one step"))),
            }
        }
    }

    /// Has the task call `mprotect`. Tells whether that succeeded.
    pub fn protect(&self, addresses: &Range<u64>, protection: i32) -> io::Result<bool> {
        let saved = Registers::read(self.task)?;
        let length = addresses.end - addresses.start;
        let arguments = [addresses.start, length, protection as u64, 0, 0, 0];
        let calling = saved.about_to_call(self.call_site, libc::SYS_mprotect, arguments);
        calling.write(self.task)?;
        let has_run = self.step()?.is_none();
        let result = Registers::read(self.task)?.result();
        saved.write(self.task)?;
        Ok(has_run && result == 0)
    }

    /// If the task is killed meanwhile, its end is left for the tracer to collect.
    fn next_stop(&self) -> io::Result<Event> {
        // A main thread reports its end only after the others, so we could wait for it for ever.
        let may_block = self.siblings.is_empty();
        for looks in 1_u64.. {
            if let Some(event) = ptrace::next_stop(self.task, may_block)? {
                return Ok(event);
            }
            if looks.is_multiple_of(64) && matches!(state_of(self.task), None | Some('Z')) {
                break;
            }
            std::thread::yield_now();
        }
        Err(nix::Error::ESRCH.into())
    }
}

impl Drop for Puppet {
    fn drop(&mut self) {
        // This fails only if the task has been killed.
        let _ = ptrace::set_signal_mask(self.task, self.signal_mask);
    }
}

fn siblings(task: Pid) -> io::Result<Vec<Pid>> {
    let threads = fs::read_dir(Tracee(task).proc("task"))?.flatten();
    let ids = threads.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(ids.map(Pid::from_raw).filter(|it| *it != task).collect())
}

fn state_of(task: Pid) -> Option<char> {
    let status = Fields::read(Tracee(task).proc("status")).ok()?;
    status.get("State")?.chars().next()
}
