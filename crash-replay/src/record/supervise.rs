//! Running an untraced command so that nothing it starts outlives it.
//!
//! A short-lived supervisor process stands between us and the command. Orphans become its children,
//! even daemons that left the session, so it can end them all. It also does so if we are killed.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sched::CloneFlags;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::stat::Mode;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpid, getppid};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{PidfdFlags, pidfd_open};

use super::capture::{Capture, wait_for_input};
use super::launch::{Launch, cannot_start};
use super::site::Site;
use super::spawn::{STACK_BYTES, exit_of, reap, vfork};
use crate::{Exit, NoVerdict, Output, Program};

/// How long a timeout or an interruption may go unnoticed.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Runs `program` to its end or its time limit.
pub fn run(site: &Site, program: &Program) -> Result<Output, NoVerdict> {
    let mut capture = Capture::new(program.terminal)?;
    let launch = Launch::new(site, program, capture.command_ends())?;
    let us = getpid();
    let is_abandoned = || site.is_cancelled() || getppid() != us;
    let watch = |command| watch(command, &mut capture, program.time_limit(), is_abandoned);
    let exit = supervise(&launch, watch).map_err(cannot_start(program))?;
    if site.is_cancelled() {
        return Err(NoVerdict::Cancelled);
    }
    Ok(capture.take(exit))
}

/// Runs a command until it ends, the other end of `socket` is shut down, or we are gone. `supervisor` is set to the id
/// of the process whose children are the command and its orphans.
pub fn run_until_hangup(
    launch: &Launch,
    socket: BorrowedFd,
    supervisor: &AtomicI32,
) -> nix::Result<Exit> {
    let us = getpid();
    supervise(launch, |command| {
        supervisor.store(getpid().as_raw(), Ordering::Relaxed);
        let exited = end_of(command)?;
        let mut watched = [
            PollFd::new(&exited, PollFlags::IN),
            PollFd::new(&socket, PollFlags::RDHUP),
        ];
        while getppid() == us && watched.iter().all(|it| it.revents().is_empty()) {
            wait_for_input(&mut watched, POLL_INTERVAL);
        }
        Ok(None)
    })
}

/// `watch` runs in the supervisor, under the rules of [`vfork`]. It gives the limit that the command has passed, if any.
fn supervise(
    launch: &Launch,
    mut watch: impl FnMut(Pid) -> nix::Result<Option<Exit>>,
) -> nix::Result<Exit> {
    let mut stacks = vec![0; 2 * STACK_BYTES];
    let (supervisor_stack, command_stack) = stacks.split_at_mut(STACK_BYTES);
    let mut exit = Err(Errno::EINTR);
    let mut supervise = || {
        nix::sys::prctl::set_child_subreaper(true)?;
        let command = launch.start(command_stack, || Ok(()))?;
        let cut_short = watch(command);
        let exit = end_all(command);
        Ok(cut_short?.unwrap_or(exit))
    };
    // With a descriptor table of its own, the supervisor would hold open every pipe and lock of
    // our other threads for as long as the command runs.
    let supervisor = vfork(supervisor_stack, CloneFlags::CLONE_FILES, || {
        exit = supervise()
    });
    supervisor.map(reap).and(exit)
}

/// A descriptor that can be read once the process has ended.
fn end_of(process: Pid) -> nix::Result<OwnedFd> {
    let pid = rustix::process::Pid::from_raw(process.as_raw()).ok_or(Errno::ESRCH)?;
    pidfd_open(pid, PidfdFlags::empty()).map_err(|errno| Errno::from_raw(errno.raw_os_error()))
}

/// Collects output until the command exits (`None`), or has to be stopped.
fn watch(
    command: Pid,
    capture: &mut Capture,
    time_limit: Duration,
    is_abandoned: impl Fn() -> bool,
) -> nix::Result<Option<Exit>> {
    let started = Instant::now();
    let exited = end_of(command)?;
    loop {
        let [stdout, stderr] = capture.pollable();
        let mut watched = [PollFd::new(&exited, PollFlags::IN), stdout, stderr];
        wait_for_input(&mut watched, POLL_INTERVAL);
        if !watched[0].revents().is_empty() {
            return Ok(None);
        }
        capture.drain();
        if capture.is_full() {
            return Ok(Some(Exit::Flooded));
        }
        if started.elapsed() >= time_limit || is_abandoned() {
            return Ok(Some(Exit::TimedOut));
        }
    }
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
