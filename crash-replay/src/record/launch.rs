//! Starting a program at a site, with the environment that every command gets.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString, c_char};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::sched::{CloneFlags, CpuSet, sched_getcpu, sched_setaffinity};
use nix::sys::signal::{SigHandler, SigSet, Signal};
use nix::unistd::Pid;

use super::function::Function;
use super::namespace::Entrance;
use super::site::Site;
use super::spawn::{reap, vfork};
use crate::program::Input;
use crate::{NoVerdict, Program};

/// A terminal makes programs print each line at once. These keep them from doing more than that.
const PLAIN_TERMINAL: [(&str, &str); 6] = [
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("PSQL_PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
];

fn environment(site: &Site, program: &Program) -> BTreeMap<OsString, OsString> {
    let mut variables: BTreeMap<_, _> = std::env::vars_os().collect();
    if program.terminal {
        variables.extend(PLAIN_TERMINAL.map(|(name, value)| (name.into(), value.into())));
    }
    variables.extend(program.environment.iter().cloned());
    // At exit the leak checker traces its own process, which fails in one that we trace.
    // AddressSanitizer reads this variable too.
    let leak_options = variables.entry("LSAN_OPTIONS".into()).or_default();
    leak_options.push(":detect_leaks=0");
    for name in ["PWD", "CRASHGATE_DIR"] {
        variables.insert(name.into(), site.places.data.clone().into());
    }
    if let Some(port) = site.port {
        variables.insert("CRASHGATE_PORT".into(), port.to_string().into());
    }
    variables
}

pub fn cannot_start(program: &Program) -> impl FnOnce(Errno) -> NoVerdict {
    |errno| NoVerdict::CannotStart {
        program: program.arguments[0].display().to_string(),
        cause: errno.into(),
    }
}

/// A program with everything converted ahead, so that starting it allocates nothing.
pub struct Launch {
    arguments: CStrings,
    environment: CStrings,
    dir: CString,
    namespace: Option<Entrance>,
    input: OwnedFd,
    outputs: [RawFd; 2],
    /// What the program gets as its descriptors from 3 up.
    passed: Vec<OwnedFd>,
    runs_threads_singly: bool,
}

impl Launch {
    pub fn new(site: &Site, program: &Program, outputs: [RawFd; 2]) -> io::Result<Self> {
        let runner = Function::of(program)?.map(|function| function.as_process());
        let program = runner.as_ref().unwrap_or(program);
        let variables = environment(site, program);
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
        if let Some(namespace) = site.namespace() {
            namespace.show_sockets(program.reaches_network)?;
        }
        Ok(Self {
            arguments: CStrings::new(&program.arguments)?,
            environment: CStrings::new(assignments)?,
            dir: CString::new(site.places.data.as_os_str().as_bytes())?,
            namespace: site
                .namespace()
                .map(|it| it.entrance(program.reaches_network)),
            input,
            outputs,
            passed: Vec::new(),
            runs_threads_singly: program.runs_threads_singly,
        })
    }

    /// Gives the program these as its descriptors 3, 4 and 5.
    pub fn pass(&mut self, descriptors: [BorrowedFd; 3]) -> io::Result<()> {
        for descriptor in descriptors {
            // Above those numbers, so that to set one cannot replace another.
            self.passed
                .push(rustix::io::fcntl_dupfd_cloexec(descriptor, 6)?);
        }
        Ok(())
    }

    /// The program's standard input.
    pub fn input(&self) -> BorrowedFd<'_> {
        self.input.as_fd()
    }

    /// The address of the environment that the exec is given, by which a filter can tell it from later ones.
    pub fn environment_address(&self) -> u64 {
        self.environment.pointers.as_ptr() as u64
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
        if let Some(namespace) = &self.namespace {
            namespace.enter()?;
        }
        nix::unistd::chdir(self.dir.as_c_str())?;
        let standard = [self.input.as_raw_fd(), self.outputs[0], self.outputs[1]];
        let passed = self.passed.iter().map(AsRawFd::as_raw_fd);
        for (target, source) in (0..).zip(standard.into_iter().chain(passed)) {
            // SAFETY: the child has its own descriptor table, and uses none of these numbers again.
            Errno::result(unsafe { libc::dup2(source, target) })?;
        }
        // Rust ignores the first, and a shell makes its background jobs ignore the second.
        for signal in [Signal::SIGPIPE, Signal::SIGINT, Signal::SIGTERM] {
            // SAFETY: no handler is installed.
            unsafe { nix::sys::signal::signal(signal, SigHandler::SigDfl) }?;
        }
        SigSet::empty().thread_set_mask()?;
        if self.runs_threads_singly {
            keep_threads_from_overlapping()?;
        }
        last_step()?;
        let (arguments, environment) = (&self.arguments.pointers, &self.environment.pointers);
        // SAFETY: both lists end in a null pointer and point into strings that `self` keeps alive.
        unsafe { libc::execvpe(arguments[0], arguments.as_ptr(), environment.as_ptr()) };
        Err(Errno::last())
    }
}

/// A thread that another wakes would race with it in memory, where the recorder sees nothing. On one processor and
/// under `SCHED_BATCH`, it starts only when the other has come to its next wait or recorded call.
fn keep_threads_from_overlapping() -> nix::Result<()> {
    let mut processors = CpuSet::new();
    processors.set(sched_getcpu()?)?;
    sched_setaffinity(Pid::from_raw(0), &processors)?;
    // SAFETY: all zeros are a valid `sched_param`, with the one priority that this policy has.
    let priority: libc::sched_param = unsafe { std::mem::zeroed() };
    // SAFETY: the call only reads `priority`. It is made directly, since musl's wrapper always fails.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_sched_setscheduler,
            0,
            libc::SCHED_BATCH,
            &priority,
        )
    })
    .map(drop)
}

/// A list of strings in the form that exec takes.
struct CStrings {
    pointers: Vec<*const c_char>,
    _strings: Vec<CString>,
}

// SAFETY: the pointers lead only into the strings that it owns, and never changes.
unsafe impl Send for CStrings {}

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
