//! Finding out, once, whether this host lets us trace a program, and what is missing if it does not.
//!
//! Emulators, sandboxes and hardened kernels each break another step of tracing, and the error that a
//! real run would meet points nowhere. So a child process goes through the steps one by one.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::{ForkResult, Pid, fork};

use super::arch::Registers;
use super::filter::Filter;
use super::ptrace::{self, Event};
use super::syscalls::Group;
use super::tracee::{Fields, Tracee};
use crate::{Exit, NoVerdict};

const SANDBOX_ADVICE: &str = "sandboxes such as gVisor lack this; run on a Linux kernel, as Docker's default \
                              runtime does";
const PROFILE_ADVICE: &str = "this container's seccomp profile forbids it, as Docker's did before 19.03; update \
                              it, or run with --cap-add SYS_PTRACE";

/// Succeeds if programs can be recorded here.
pub fn check() -> Result<(), NoVerdict> {
    static RESULT: OnceLock<Result<(), String>> = OnceLock::new();
    let result = RESULT.get_or_init(probe).clone();
    result.map_err(NoVerdict::CannotTrace)
}

fn probe() -> Result<(), String> {
    let filter = Filter::new(Group::Writes.into(), 0);
    let own_status = File::open("/proc/self/status")
        .map_err(|cause| format!("/proc cannot be read ({cause}); mount it"))?;
    // A real fork, since emulators turn the cheaper kinds into one without saying so.
    // SAFETY: the child makes only system calls, and never returns.
    let child = match unsafe { fork() } {
        Ok(ForkResult::Parent { child }) => child,
        Ok(ForkResult::Child) => be_probed(&filter),
        Err(errno) => return Err(format!("no process can be started ({})", errno.desc())),
    };
    let mut is_alive = true;
    let mut next_event = || {
        let event = ptrace::next_event(Some(child), true)
            .ok()
            .flatten()
            .map(|it| it.1);
        is_alive = !matches!(event, None | Some(Event::Ended(_)));
        event
    };
    let result = follow(child, &mut next_event).and_then(|()| look_into(child, &own_status));
    if is_alive {
        let _ = kill(child, Signal::SIGKILL);
        let _ = ptrace::next_event(Some(child), true);
    }
    result
}

/// Exits with the errno of the first step that fails.
fn be_probed(filter: &Filter) -> ! {
    let steps = || {
        nix::sys::ptrace::traceme()?;
        raise(Signal::SIGSTOP)?;
        filter.install()
    };
    let code = steps().map_or_else(|errno| errno as i32, |()| 0);
    // SAFETY: neither call touches memory. The filter stops the first, whose descriptor is no file.
    unsafe {
        if code == 0 {
            libc::fsync(-1);
        }
        libc::_exit(code)
    }
}

/// Takes the child as far as its stop at a filtered call.
fn follow(child: Pid, next_event: &mut impl FnMut() -> Option<Event>) -> Result<(), String> {
    match next_event() {
        Some(Event::Signalled(_)) => {}
        Some(Event::Ended(Exit::Code(errno))) => return Err(why_no_ptrace(Errno::from_raw(errno))),
        // A seccomp profile may kill where it could have refused.
        _ => return Err(format!("ptrace is not allowed: {PROFILE_ADVICE}")),
    }
    ptrace::follow(child)
        .and_then(|()| ptrace::resume(child, 0))
        .map_err(|cause| {
            format!("ptrace cannot follow seccomp filters ({cause}): {SANDBOX_ADVICE}")
        })?;
    loop {
        match next_event() {
            Some(Event::CallStarts) => return Ok(()),
            // Such as a change in the size of our terminal.
            Some(Event::Signalled(_)) if ptrace::resume(child, 0).is_ok() => {}
            _ => {
                return Err(format!(
                    "seccomp filters cannot stop a program: {SANDBOX_ADVICE}"
                ));
            }
        }
    }
}

/// Looks at the stopped child in each way that the recorder does. It has `inherited` open.
fn look_into(child: Pid, inherited: &File) -> Result<(), String> {
    static KNOWN: u64 = 1;
    let tracee = Tracee(child);
    let lacking = |what: &'static str| {
        move |cause: io::Error| match cause.kind() {
            io::ErrorKind::PermissionDenied if is_under_seccomp() => {
                format!("{what} is not allowed: {PROFILE_ADVICE}")
            }
            _ => format!("{what} does not work ({cause}): {SANDBOX_ADVICE}"),
        }
    };
    Registers::read(child).map_err(lacking("reading a program's registers"))?;
    let address = &raw const KNOWN as u64;
    tracee
        .words(address, 1)
        .map_err(lacking("process_vm_readv"))?;
    tracee
        .cursor(inherited.as_raw_fd())
        .map_err(lacking("/proc/PID/fdinfo"))?;
    fs::read_link(tracee.proc("root")).map_err(lacking("/proc/PID/root"))?;
    Ok(())
}

fn why_no_ptrace(errno: Errno) -> String {
    let tracer = own_status_field("TracerPid").filter(|id| id != "0");
    let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let yama = yama.trim();
    if errno == Errno::ENOSYS {
        "there is no ptrace, as under qemu-user or Rosetta, which run a container that was built for \
         another processor; use an image for this machine's own, or a full virtual machine"
            .into()
    } else if let Some(tracer) = tracer {
        format!(
            "we are traced ourselves, by process {tracer}; run without the debugger or strace -f"
        )
    } else if yama == "2" || yama == "3" {
        format!(
            "Yama forbids ptrace (kernel.yama.ptrace_scope is {yama}); it must be 0 or 1, or 2 for root"
        )
    } else if is_under_seccomp() {
        format!("ptrace is not allowed: {PROFILE_ADVICE}")
    } else {
        format!(
            "ptrace is not allowed ({}); look at the SELinux or AppArmor policy",
            errno.desc()
        )
    }
}

fn is_under_seccomp() -> bool {
    own_status_field("Seccomp").is_some_and(|mode| mode != "0")
}

fn own_status_field(name: &str) -> Option<String> {
    let status = Fields::read("/proc/thread-self/status").ok()?;
    status.get(name).map(Into::into)
}
