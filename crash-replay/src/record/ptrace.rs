//! The raw side of ptrace: what a task reports, and letting it go on.
//!
//! nix's wrappers cannot report or pass on real-time signals, which the C library uses.

use std::io;

use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;

use super::spawn::exit_of;
use crate::Exit;

/// Why a task has reported to us. Unless it has ended, it stays stopped until it is resumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The filter has stopped it at the start of a call.
    CallStarts,
    /// A call that was resumed with [`resume_until_return`] returns.
    CallReturns,
    /// It has started a thread or a process, whose id is its [`message`].
    Spawned,
    /// It has replaced its program. Its [`message`] is the id that it had before.
    Executed,
    /// It is about to get this signal.
    Signalled(i32),
    Ended(Exit),
}

/// The next report from a task that this thread has started or traces.
///
/// `Ok(None)` if none is ready and we are not to `block`. An error if no task is left.
pub fn next_event(task: Option<Pid>, block: bool) -> nix::Result<Option<(Pid, Event)>> {
    let options = libc::__WALL | libc::__WNOTHREAD | if block { 0 } else { libc::WNOHANG };
    let mut status = 0;
    loop {
        // SAFETY: the pointer is to a live integer.
        let result = unsafe { libc::waitpid(task.map_or(-1, Pid::as_raw), &mut status, options) };
        return match Errno::result(result) {
            Err(Errno::EINTR) => continue,
            Err(errno) => Err(errno),
            Ok(0) => Ok(None),
            Ok(task) => Ok(Some((Pid::from_raw(task), event_of(status)))),
        };
    }
}

fn event_of(status: i32) -> Event {
    const CALL_STOP: i32 = libc::SIGTRAP | 0x80;
    if !libc::WIFSTOPPED(status) {
        return Event::Ended(exit_of(status));
    }
    match (status >> 16, libc::WSTOPSIG(status)) {
        (0, CALL_STOP) => Event::CallReturns,
        (0, signal) => Event::Signalled(signal),
        (libc::PTRACE_EVENT_SECCOMP, _) => Event::CallStarts,
        (libc::PTRACE_EVENT_EXEC, _) => Event::Executed,
        _ => Event::Spawned,
    }
}

/// Makes a stopped task, and all that it starts, report the events above. They die if we do.
pub fn follow(task: Pid) -> io::Result<()> {
    let options = Options::PTRACE_O_TRACEFORK
        | Options::PTRACE_O_TRACEVFORK
        | Options::PTRACE_O_TRACECLONE
        | Options::PTRACE_O_TRACESECCOMP
        | Options::PTRACE_O_TRACESYSGOOD
        | Options::PTRACE_O_TRACEEXEC
        | Options::PTRACE_O_EXITKILL;
    Ok(ptrace::setoptions(task, options)?)
}

/// The number that comes with a task's last event.
pub fn message(task: Pid) -> io::Result<i64> {
    Ok(ptrace::getevent(task)?)
}

/// False once a stopped task has been killed, which it does not report until it is gone.
pub fn is_stopped(task: Pid) -> bool {
    ptrace::getevent(task).is_ok()
}

/// Lets a task go on, with this signal unless it is 0.
pub fn resume(task: Pid, signal: i32) -> io::Result<()> {
    // SAFETY: PTRACE_CONT reads no memory.
    let result =
        unsafe { libc::ptrace(libc::PTRACE_CONT, task.as_raw(), 0_usize, signal as usize) };
    Ok(Errno::result(result).map(drop)?)
}

pub fn resume_until_return(task: Pid) -> io::Result<()> {
    Ok(ptrace::syscall(task, None)?)
}

/// Whether this thread traces the task, and has not yet reaped it.
pub fn is_ours(task: Pid) -> bool {
    // SAFETY: all zeros is a valid `siginfo_t`.
    let mut report: libc::siginfo_t = unsafe { std::mem::zeroed() };
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL | libc::__WNOTHREAD;
    // SAFETY: the pointer is to a live `siginfo_t`. With WNOWAIT, a report stays to be collected.
    unsafe {
        libc::waitid(
            libc::P_PID,
            task.as_raw() as libc::id_t,
            &mut report,
            options,
        ) == 0
    }
}
