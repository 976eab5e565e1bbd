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
    /// It was resumed with [`resume_until_edge`], and a call returns or the next one [is entered](is_entering).
    CallEdge,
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
        (0, CALL_STOP) => Event::CallEdge,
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

/// Whether a [`Event::CallEdge`] is the start of a call.
pub fn is_entering(task: Pid) -> io::Result<bool> {
    const PTRACE_EVENTMSG_SYSCALL_ENTRY: i64 = 1;
    Ok(message(task)? == PTRACE_EVENTMSG_SYSCALL_ENTRY)
}

/// The address that a task which is stopped at `SIGSEGV` was not allowed to touch, though it is mapped.
pub fn denied_address(task: Pid) -> io::Result<Option<u64>> {
    const SEGV_ACCERR: i32 = 2;
    let signal = ptrace::getsiginfo(task)?;
    // SAFETY: with this code, the kernel has filled in the address.
    Ok((signal.si_code == SEGV_ACCERR).then(|| unsafe { signal.si_addr() } as u64))
}

/// The type of a request differs between C libraries.
///
/// # Safety
/// `address` and `data` must be what the request takes.
unsafe fn request(
    request: impl Into<libc::c_long>,
    task: Pid,
    address: usize,
    data: usize,
) -> io::Result<()> {
    let task = libc::c_long::from(task.as_raw());
    // SAFETY: the caller vouches for the arguments.
    let result = unsafe { libc::syscall(libc::SYS_ptrace, request.into(), task, address, data) };
    Ok(Errno::result(result).map(drop)?)
}

/// Lets a task go on, with this signal unless it is 0.
pub fn resume(task: Pid, signal: i32) -> io::Result<()> {
    // SAFETY: this request reads no memory.
    unsafe { request(libc::PTRACE_CONT, task, 0, signal as usize) }
}

/// As [`resume`], but it stops again when it next enters or leaves a call.
pub fn resume_until_edge(task: Pid, signal: i32) -> io::Result<()> {
    // SAFETY: this request reads no memory.
    unsafe { request(libc::PTRACE_SYSCALL, task, 0, signal as usize) }
}

/// Lets a task run one instruction.
pub fn step(task: Pid) -> io::Result<()> {
    Ok(ptrace::step(task, None)?)
}

pub fn signal_mask(task: Pid) -> io::Result<u64> {
    let mut mask = 0_u64;
    // SAFETY: the kernel fills in a live mask of the size that it is told.
    unsafe {
        request(
            libc::PTRACE_GETSIGMASK,
            task,
            size_of::<u64>(),
            &raw mut mask as usize,
        )
    }?;
    Ok(mask)
}

pub fn set_signal_mask(task: Pid, mask: u64) -> io::Result<()> {
    // SAFETY: the kernel reads a live mask of the size that it is told.
    unsafe {
        request(
            libc::PTRACE_SETSIGMASK,
            task,
            size_of::<u64>(),
            &raw const mask as usize,
        )
    }
}

/// Makes a task that we trace report `SIGSTOP` before it runs more of its program.
pub fn interrupt(task: Pid) {
    // SAFETY: the call takes no pointer. We have not reaped the task, so its id cannot have passed to another.
    unsafe { libc::syscall(libc::SYS_tkill, task.as_raw(), libc::SIGSTOP) };
}

/// As [`next_event`] for one task, but its end is an error, and stays to be collected.
pub fn next_stop(task: Pid, block: bool) -> io::Result<Option<Event>> {
    let options = libc::WEXITED | libc::WSTOPPED | if block { 0 } else { libc::WNOHANG };
    match peek(task, options).map(|report| report.si_code) {
        Ok(0) | Err(Errno::EINTR) => Ok(None),
        // Without WEXITED, this takes no end that has come since.
        Ok(libc::CLD_TRAPPED) => {
            let report = wait_for(task, libc::WSTOPPED | libc::WNOHANG)?;
            // SAFETY: a report of a stop has a status, and an empty one is all zeros.
            let status = unsafe { report.si_status() };
            Ok((status != 0).then(|| event_of(status << 8 | 0x7F)))
        }
        _ => Err(Errno::ESRCH.into()),
    }
}

/// Whether this thread traces the task, and has not yet reaped it.
pub fn is_ours(task: Pid) -> bool {
    peek(task, libc::WEXITED | libc::WNOHANG).is_ok()
}

/// The task's report, which stays to be collected.
fn peek(task: Pid, options: i32) -> nix::Result<libc::siginfo_t> {
    wait_for(task, options | libc::WNOWAIT)
}

/// The report is all zeros if there is none.
fn wait_for(task: Pid, options: i32) -> nix::Result<libc::siginfo_t> {
    // SAFETY: all zeros is a valid `siginfo_t`.
    let mut report: libc::siginfo_t = unsafe { std::mem::zeroed() };
    let options = options | libc::__WALL | libc::__WNOTHREAD;
    let id = task.as_raw() as libc::id_t;
    // SAFETY: the pointer is to a live `siginfo_t`.
    Errno::result(unsafe { libc::waitid(libc::P_PID, id, &mut report, options) })?;
    Ok(report)
}
