//! The ptrace loop: follows a program's threads and children, and shows each watched call to an observer.
//!
//! Calls that touch the data run one at a time, so the trace has the order in which they took effect,
//! and a sync covers exactly what precedes it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use libc::user_regs_struct;
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::call::{self, Call};
use super::capture::Capture;
use super::filter::{FOREIGN_ARCHITECTURE, Filter};
use super::launch::{Launch, STACK_BYTES, cannot_start, exit_of};
use super::observer::{Decision, Observer, Pending};
use super::tracee::Tracee;
use crate::recording::Site;
use crate::{Exit, NoVerdict, Output, Program};

/// Runs `program` under `observer` until it and its children are gone.
pub fn trace(site: &Site, program: &Program, observer: &mut Observer) -> Result<Output, NoVerdict> {
    let (mut capture, ends) = Capture::new()?;
    observer.set_stdout(ends[0].as_fd())?;
    let (done, mut tell_done) = io::pipe()?;
    let family = Mutex::default();
    let (exit, cut_short) = std::thread::scope(|scope| {
        // A thread of its own has no other children, so it can wait for "any child" of that thread.
        let tracing = scope.spawn(|| {
            let exit = start(site, program, &ends)
                .and_then(|main| Tracer::new(main, &family, observer).run());
            tell_done.write_all(b".").map_err(NoVerdict::from).and(exit)
        });
        let cut_short = capture.until(done.as_fd(), program, || tracing.is_finished());
        let main_ran = lock(&family).end();
        let exit = tracing
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        (exit, cut_short.map(|reason| (reason, main_ran)))
    });
    if program.is_cancelled() {
        return Err(NoVerdict::Cancelled);
    }
    Ok(capture.finish(match (exit?, cut_short) {
        (_, Some((reason, true))) => reason,
        (exit, Some(_)) => {
            observer
                .note("a background process was still running at the timeout, and was ended there");
            exit
        }
        (exit, None) => exit,
    }))
}

fn start(site: &Site, program: &Program, ends: &[OwnedFd; 2]) -> Result<Pid, NoVerdict> {
    let filter = Filter::new(site.exposed_original().is_some());
    let refused = std::cell::Cell::new(false);
    let be_traced = || {
        ptrace::traceme()
            .and_then(|()| filter.install())
            .inspect_err(|_| refused.set(true))
    };
    Launch::new(site, program, ends)?
        .start(&mut vec![0; STACK_BYTES], be_traced)
        .map_err(|errno| {
            if !refused.get() {
                return cannot_start(program)(errno);
            }
            io::Error::other(format!(
            "cannot trace a program here ({errno}): ptrace is forbidden, or we are traced ourselves"
        ))
        .into()
        })
}

/// The threads that we trace, shared with the thread that keeps the time limit.
#[derive(Default)]
struct Family {
    threads: HashSet<Pid>,
    main_exited: bool,
    ending: bool,
}

impl Family {
    /// Kills every member, now and as more appear. Tells whether the program itself was still running.
    fn end(&mut self) -> bool {
        self.ending = true;
        for &thread in &self.threads {
            let _ = kill(thread, Signal::SIGKILL);
        }
        !self.main_exited
    }

    /// Tells whether the thread is new.
    fn admit(&mut self, thread: Pid) -> bool {
        if self.ending {
            let _ = kill(thread, Signal::SIGKILL);
        }
        self.threads.insert(thread)
    }
}

fn lock(family: &Mutex<Family>) -> MutexGuard<'_, Family> {
    family.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A call that has begun.
struct InFlight {
    pending: Pending,
    /// What the registers held before we changed them.
    original: Option<user_regs_struct>,
}

struct Tracer<'a, 'site> {
    main: Pid,
    family: &'a Mutex<Family>,
    observer: &'a mut Observer<'site>,
    in_flight: HashMap<Pid, InFlight>,
    /// The thread whose call has the data to itself, and those stopped at a call of their own meanwhile.
    holder: Option<Pid>,
    waiting: VecDeque<Pid>,
    failure: Option<NoVerdict>,
}

impl<'a, 'site> Tracer<'a, 'site> {
    fn new(main: Pid, family: &'a Mutex<Family>, observer: &'a mut Observer<'site>) -> Self {
        let (in_flight, waiting) = Default::default();
        Self {
            main,
            family,
            observer,
            in_flight,
            holder: None,
            waiting,
            failure: None,
        }
    }

    fn run(mut self) -> Result<Exit, NoVerdict> {
        let mut exit = Exit::Signal(libc::SIGKILL);
        while let Some((thread, status)) = wait_for_any() {
            let result = if libc::WIFSTOPPED(status) {
                self.stopped(thread, status)
            } else {
                self.forget(thread);
                if thread == self.main {
                    exit = exit_of(status);
                    self.main_exited(exit)
                } else {
                    Ok(())
                }
            };
            self.settle(result);
            while self.holder.is_none()
                && let Some(thread) = self.waiting.pop_front()
            {
                let result = self.begin_call(thread);
                self.settle(result);
            }
        }
        self.failure.map_or(Ok(exit), Err)
    }

    fn settle(&mut self, result: Result<(), NoVerdict>) {
        match result {
            Ok(()) => {}
            // The thread was killed under us. If a write went with it, the final comparison says so.
            Err(NoVerdict::Io(cause)) if cause.raw_os_error() == Some(libc::ESRCH) => {}
            Err(failure) => {
                self.failure.get_or_insert(failure);
                lock(self.family).end();
            }
        }
    }

    fn main_exited(&mut self, exit: Exit) -> Result<(), NoVerdict> {
        let mut family = lock(self.family);
        family.main_exited = true;
        if !self.observer.is_recording() {
            family.end();
        }
        self.observer.exited(exit)
    }

    fn forget(&mut self, thread: Pid) {
        lock(self.family).threads.remove(&thread);
        self.in_flight.remove(&thread);
        self.waiting.retain(|waiter| *waiter != thread);
        self.holder.take_if(|holder| *holder == thread);
    }

    fn stopped(&mut self, thread: Pid, status: i32) -> Result<(), NoVerdict> {
        const CALL_RETURNED: i32 = libc::SIGTRAP | 0x80;
        if status >> 16 == libc::PTRACE_EVENT_EXEC {
            // A thread that execs takes the id of its leader, and neither is heard of again.
            self.forget(Pid::from_raw(
                ptrace::getevent(thread).map_err(io::Error::from)? as i32,
            ));
            self.forget(thread);
            lock(self.family).admit(thread);
        } else if lock(self.family).admit(thread) {
            // Its first stop is ours: a SIGTRAP after the program's exec, or a SIGSTOP in a new thread.
            if thread == self.main {
                let follow = Options::PTRACE_O_TRACEFORK
                    | Options::PTRACE_O_TRACEVFORK
                    | Options::PTRACE_O_TRACECLONE;
                let stops = Options::PTRACE_O_TRACESECCOMP
                    | Options::PTRACE_O_TRACESYSGOOD
                    | Options::PTRACE_O_TRACEEXEC;
                ptrace::setoptions(thread, follow | stops | Options::PTRACE_O_EXITKILL)
                    .map_err(io::Error::from)?;
                return resume(thread, 0);
            }
        }
        match (status >> 16, libc::WSTOPSIG(status)) {
            (libc::PTRACE_EVENT_SECCOMP, _) => {
                self.waiting.push_back(thread);
                Ok(())
            }
            (0, CALL_RETURNED) => self.end_call(thread),
            (0, signal) if signal != libc::SIGSTOP => resume(thread, signal),
            _ => resume(thread, 0),
        }
    }

    fn begin_call(&mut self, thread: Pid) -> Result<(), NoVerdict> {
        if self.failure.is_some() {
            return Ok(());
        }
        let original = ptrace::getregs(thread).map_err(io::Error::from)?;
        if ptrace::getevent(thread) == Ok(FOREIGN_ARCHITECTURE.into()) {
            return Err(NoVerdict::MissedWrite(
                "32-bit programs cannot be traced".into(),
            ));
        }
        let call = match Call::decode(Tracee(thread), &original) {
            Ok(call) => call,
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                return Err(super::observer::opaque());
            }
            // A bad pointer, descriptor or path: the kernel will refuse the call too.
            Err(_) => Call::Harmless,
        };
        let mut registers = original;
        let pending = match self.observer.begin(Tracee(thread), call)? {
            Decision::Ignore => return resume(thread, 0),
            Decision::Refuse(errno) => {
                registers.orig_rax = u64::MAX;
                registers.rax = -(errno as i64) as u64;
                ptrace::setregs(thread, registers).map_err(io::Error::from)?;
                return resume(thread, 0);
            }
            Decision::Watch(pending) => pending,
            Decision::Shorten(pending) => {
                call::shorten(&mut registers, pending.buffers());
                ptrace::setregs(thread, registers).map_err(io::Error::from)?;
                pending
            }
        };
        ptrace::syscall(thread, None).map_err(io::Error::from)?;
        self.holder = pending.is_exclusive().then_some(thread);
        self.in_flight.insert(
            thread,
            InFlight {
                pending,
                original: (registers != original).then_some(original),
            },
        );
        Ok(())
    }

    fn end_call(&mut self, thread: Pid) -> Result<(), NoVerdict> {
        self.holder.take_if(|holder| *holder == thread);
        if let Some(InFlight { pending, original }) = self.in_flight.remove(&thread) {
            let result = ptrace::getregs(thread).map_err(io::Error::from)?.rax;
            if let Some(original) = original {
                ptrace::setregs(
                    thread,
                    user_regs_struct {
                        rax: result,
                        ..original
                    },
                )
                .map_err(io::Error::from)?;
            }
            if result as i64 >= 0 {
                self.observer.succeeded(Tracee(thread), pending, result)?;
            }
        }
        resume(thread, 0)
    }
}

/// The next thread to stop or end, with its wait status; `None` when none is left.
fn wait_for_any() -> Option<(Pid, i32)> {
    // Being woken on another core costs more than handling a stop, and the next stop is usually this near.
    const POLLING: Duration = Duration::from_micros(150);
    let (mut status, started) = (0, Instant::now());
    loop {
        let polling = if started.elapsed() < POLLING {
            libc::WNOHANG
        } else {
            0
        };
        let options = libc::__WALL | libc::__WNOTHREAD | polling;
        // SAFETY: the pointer is to a live integer. nix's wrapper cannot report real-time signals.
        match Errno::result(unsafe { libc::waitpid(-1, &mut status, options) }) {
            Ok(0) | Err(Errno::EINTR) => std::thread::yield_now(),
            Ok(thread) => return Some((Pid::from_raw(thread), status)),
            Err(_) => return None,
        }
    }
}

fn resume(thread: Pid, signal: i32) -> Result<(), NoVerdict> {
    // SAFETY: PTRACE_CONT reads no memory. nix's wrapper cannot pass on real-time signals.
    let result =
        unsafe { libc::ptrace(libc::PTRACE_CONT, thread.as_raw(), 0_usize, signal as usize) };
    Ok(Errno::result(result).map(drop).map_err(io::Error::from)?)
}
