//! Starting a program without copying our address space.
//!
//! `std::process::Command` can enter a namespace only after a full `fork`, whose cost grows with
//! the data we hold. A `vfork`-style child costs the same whatever we hold.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{CString, OsStr, c_char};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal};
use nix::unistd::Pid;

use super::namespace::Namespace;
use crate::program::Input;
use crate::recording::Site;
use crate::{Exit, NoVerdict, Program};

/// Stack for one `vfork` child. `execvpe` puts a copy of `PATH` and of the argument list on it.
pub const STACK_BYTES: usize = 96 << 10;

/// Runs `body` in a child process that shares our memory, and returns when it execs or exits.
///
/// The child starts with every signal blocked. `body` must not allocate, lock or panic: if we are
/// killed meanwhile, nobody would release a lock that another thread of ours held.
pub fn vfork(stack: &mut [u8], flags: CloneFlags, mut body: impl FnMut()) -> nix::Result<Pid> {
    extern "C" fn enter(body: *mut libc::c_void) -> libc::c_int {
        // SAFETY: the pointer is to the closure below, whose owner is suspended until we are gone.
        unsafe { (*body.cast::<&mut dyn FnMut()>())() };
        0
    }
    let mut body: &mut dyn FnMut() = &mut body;
    let flags = (flags | CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK).bits() | libc::SIGCHLD;
    let top = stack.as_mut_ptr_range().end.map_addr(|end| end & !15);
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: the child has a stack of its own, and CLONE_VFORK keeps this thread, whose
    // thread-local storage the child borrows, from running until the child is done with both.
    let child =
        Errno::result(unsafe { libc::clone(enter, top.cast(), flags, (&raw mut body).cast()) });
    mask.thread_set_mask()?;
    child.map(Pid::from_raw)
}

/// Collects a child that has exited or is about to, and gives its wait status.
pub fn reap(child: Pid) -> i32 {
    let mut status = 0;
    // SAFETY: the pointer is to a live integer. nix's wrapper loses the status of a real-time signal.
    while Errno::result(unsafe { libc::waitpid(child.as_raw(), &mut status, 0) })
        == Err(Errno::EINTR)
    {}
    status
}

/// Reads the wait status of a process that has ended.
pub fn exit_of(status: i32) -> Exit {
    if libc::WIFEXITED(status) {
        Exit::Code(libc::WEXITSTATUS(status))
    } else {
        Exit::Signal(libc::WTERMSIG(status))
    }
}

pub fn cannot_start(program: &Program) -> impl FnOnce(Errno) -> NoVerdict {
    |errno| NoVerdict::CannotStart {
        program: program.arguments[0].display().to_string(),
        cause: errno.into(),
    }
}

/// A program with everything converted ahead, so that starting it allocates nothing.
pub struct Launch<'a> {
    arguments: CStrings,
    environment: CStrings,
    dir: CString,
    namespace: Option<&'a Namespace>,
    input: OwnedFd,
    outputs: &'a [OwnedFd; 2],
}

impl<'a> Launch<'a> {
    pub fn new(site: &Site<'a>, program: &Program, outputs: &'a [OwnedFd; 2]) -> io::Result<Self> {
        let mut variables: BTreeMap<_, _> = std::env::vars_os().collect();
        variables.extend(program.environment.iter().cloned());
        variables.extend(["PWD", "CRASHGATE_DIR"].map(|name| (name.into(), site.seen.into())));
        let assignments = variables
            .iter()
            .map(|(name, value)| [&**name, value].join(OsStr::new("=")));
        let input = match &program.input {
            Input::Empty => File::open("/dev/null")?.into(),
            Input::Inherited => io::stdin().as_fd().try_clone_to_owned()?,
            Input::Bytes(bytes) => {
                let file = tempfile::tempfile()?;
                file.write_all_at(bytes, 0)?;
                file.into()
            }
        };
        Ok(Self {
            arguments: CStrings::new(&program.arguments)?,
            environment: CStrings::new(assignments)?,
            dir: CString::new(site.seen.as_os_str().as_bytes())?,
            namespace: site.namespace,
            input,
            outputs,
        })
    }

    /// Starts the program as the leader of a new session. `last_step` runs in the child just before
    /// the exec, under the rules of [`vfork`].
    pub fn start(
        &self,
        stack: &mut [u8],
        last_step: impl Fn() -> nix::Result<()>,
    ) -> nix::Result<Pid> {
        let mut failure = None;
        let child = vfork(stack, CloneFlags::empty(), || {
            let Err(errno) = self.exec(&last_step);
            failure = Some(errno);
        })?;
        match failure {
            None => Ok(child),
            Some(errno) => {
                reap(child);
                Err(errno)
            }
        }
    }

    fn exec(&self, last_step: &impl Fn() -> nix::Result<()>) -> nix::Result<Infallible> {
        nix::unistd::setsid()?;
        if let Some(namespace) = self.namespace {
            namespace.enter()?;
        }
        nix::unistd::chdir(self.dir.as_c_str())?;
        for (target, source) in (0..).zip([&self.input, &self.outputs[0], &self.outputs[1]]) {
            // SAFETY: the child has its own descriptor table, in which nothing owns 0, 1 or 2.
            Errno::result(unsafe { libc::dup2(source.as_raw_fd(), target) })?;
        }
        // SAFETY: no handler is installed. Rust ignores SIGPIPE, and programs expect the default.
        unsafe { nix::sys::signal::signal(Signal::SIGPIPE, SigHandler::SigDfl) }?;
        SigSet::empty().thread_set_mask()?;
        last_step()?;
        let (arguments, environment) = (&self.arguments.pointers, &self.environment.pointers);
        // SAFETY: both lists end in a null pointer and point into strings that `self` keeps alive.
        unsafe { libc::execvpe(arguments[0], arguments.as_ptr(), environment.as_ptr()) };
        Err(Errno::last())
    }
}

/// A list of strings in the form that exec takes.
struct CStrings {
    pointers: Vec<*const c_char>,
    _strings: Vec<CString>,
}

impl CStrings {
    fn new(items: impl IntoIterator<Item = impl AsRef<OsStr>>) -> io::Result<Self> {
        let strings: Vec<_> = items
            .into_iter()
            .map(|item| CString::new(item.as_ref().as_bytes()))
            .collect::<Result<_, _>>()?;
        let pointers = strings
            .iter()
            .map(|string| string.as_ptr())
            .chain([std::ptr::null()])
            .collect();
        Ok(Self {
            pointers,
            _strings: strings,
        })
    }
}
