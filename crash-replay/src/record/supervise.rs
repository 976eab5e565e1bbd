//! Running an untraced command so that nothing it starts outlives it.
//!
//! A short-lived supervisor process stands between us and the command. Orphans become its children,
//! even daemons that left the session, so it can end them all. It also does so if we are killed.

use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sched::CloneFlags;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::stat::Mode;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpid, getppid};
use rustix::process::{PidfdFlags, pidfd_open};

use super::capture::Capture;
use super::launch::{Launch, STACK_BYTES, cannot_start, exit_of, reap, vfork};
use crate::recording::Site;
use crate::{Exit, NoVerdict, Output, Program};

/// Runs `program` to its end or its time limit.
pub fn run(site: &Site, program: &Program) -> Result<Output, NoVerdict> {
    let (mut capture, ends) = Capture::new()?;
    let launch = Launch::new(site, program, &ends)?;
    let mut stacks = vec![0; 2 * STACK_BYTES];
    let (supervisor_stack, command_stack) = stacks.split_at_mut(STACK_BYTES);
    let us = getpid();
    let mut exit = Err(Errno::EINTR);
    let mut supervise = || {
        nix::sys::prctl::set_child_subreaper(true)?;
        let command = launch.start(command_stack, || Ok(()))?;
        let pid = rustix::process::Pid::from_raw(command.as_raw()).ok_or(Errno::ESRCH)?;
        let cut_short = pidfd_open(pid, PidfdFlags::empty())
            .map(|exited| capture.until(exited.as_fd(), program, || getppid() != us))
            .map_err(|errno| Errno::from_raw(errno.raw_os_error()));
        let exit = end_all(command);
        Ok(cut_short?.unwrap_or(exit))
    };
    // With a descriptor table of its own, the supervisor would hold open every pipe and lock of
    // our other threads for as long as the command runs.
    let supervisor = vfork(supervisor_stack, CloneFlags::CLONE_FILES, || {
        exit = supervise()
    });
    let exit = supervisor
        .map(reap)
        .and(exit)
        .map_err(cannot_start(program))?;
    Ok(capture.finish(exit))
}

/// Ends the command and all that it started, and tells how the command itself ended.
fn end_all(command: Pid) -> Exit {
    // The command is not reaped yet, so the group's id cannot have passed to anyone else.
    let _ = killpg(command, Signal::SIGKILL);
    let exit = exit_of(reap(command));
    while waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL)) != Err(Errno::ECHILD) {
        match kill_children() {
            Ok(0) => {}
            Ok(_) => drop(waitpid(None, Some(WaitPidFlag::__WALL))),
            Err(_) => break,
        }
    }
    exit
}

fn kill_children() -> nix::Result<usize> {
    let list = open(
        c"/proc/thread-self/children",
        OFlag::O_RDONLY | OFlag::O_CLOEXEC,
        Mode::empty(),
    )?;
    let mut buffer = [0; 4096];
    let length = nix::unistd::read(list, &mut buffer)?;
    // Each id ends in a space. One without it was cut by the buffer, and waits for the next round.
    let ids = buffer[..length]
        .split_inclusive(|&byte| byte == b' ')
        .filter_map(|id| id.strip_suffix(b" "));
    ids.filter_map(|id| str::from_utf8(id).ok()?.parse().ok())
        .try_fold(0, |count, id| {
            kill(Pid::from_raw(id), Signal::SIGKILL).map(|()| count + 1)
        })
}
