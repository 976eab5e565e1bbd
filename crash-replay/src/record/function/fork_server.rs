//! Runners that wait at a checkpoint, and fork a copy of themselves for each call.
//!
//! A server lives in one namespace, and ends with it. It has a socket to us. It sends four bytes when it is ready. For
//! each byte that we send, it runs one copy to its end, and sends that one's wait status. A copy finds the values of its
//! call in a file that it shares with us, and its input in another.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Instant;

use enumset::EnumSet;
use foldhash::HashMap;
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{MemfdFlags, memfd_create};

use super::probe::Checkpoint;
use super::{Function, Words, attach, probe};
use crate::poison::lock;
use crate::program::Input;
use crate::record::capture::{Capture, wait_for_input};
use crate::record::filter::Filter;
use crate::record::launch::Launch;
use crate::record::network::Network;
use crate::record::notify::Listener;
use crate::record::site::Site;
use crate::record::spawn::exit_of;
use crate::record::supervise::{self, POLL_INTERVAL};
use crate::record::syscalls::Group;
use crate::{Exit, NoVerdict, Output, Program};

const ADDON: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/addon.node"));
/// Each oracle, and each operation of a store, needs a server. Further commands start anew each time.
const SERVERS_MAX: usize = 32;
/// The requests for a copy that runs by itself, and for one that first waits for [a tracer](attach).
const RUN: &[u8] = b".";
const AWAIT_TRACER: &[u8] = b"t";

/// All that a function can learn before its checkpoint.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    arguments: Vec<OsString>,
    /// With the values that each copy sets for itself left blank.
    environment: Vec<(OsString, OsString)>,
    has_input: bool,
    has_terminal: bool,
    is_traced: bool,
    node_hook: Option<PathBuf>,
}

/// What the probes of one sandbox have found. It outlives the sandbox's namespaces.
pub struct Checkpoints {
    /// The folders whose files depend on the state.
    varying: Vec<PathBuf>,
    /// `None` for a function that cannot be copied.
    found: Mutex<HashMap<Key, Option<Arc<Checkpoint>>>>,
}

/// The servers of one namespace.
pub struct ForkServers {
    checkpoints: Arc<Checkpoints>,
    /// Each with the pipes or the terminal to which all of its copies print.
    idle: Mutex<HashMap<Key, (ForkServer, Capture)>>,
}

pub struct ForkServer {
    key: Key,
    control: UnixStream,
    values: File,
    /// The standard input of every copy.
    input: File,
    /// What it printed before its checkpoint, as a new process would each time.
    prologue: [Vec<u8>; 2],
    /// Absent if it may reach any server, or if a tracer sees to that.
    listener: Option<Listener>,
    /// The id of the process to which all orphans fall.
    supervisor: Arc<AtomicI32>,
    thread: Option<JoinHandle<()>>,
}

/// A copy that the calling thread traces. Its server is to be [taken back](ForkServers::take_back) once it has ended.
pub struct TracedCopy {
    pub process: Pid,
    pub capture: Capture,
    pub server: ForkServer,
}

impl Checkpoints {
    pub fn new(varying: Vec<PathBuf>) -> Self {
        Self {
            varying,
            found: Mutex::default(),
        }
    }

    /// Probes a function the first time that it is asked.
    fn of(
        &self,
        site: Site,
        function: &Function,
        key: &Key,
    ) -> Result<Option<Arc<Checkpoint>>, NoVerdict> {
        let mut found = lock(&self.found);
        if !found.contains_key(key) && found.len() < SERVERS_MAX {
            let checkpoint = probe::last_checkpoint(site, function, &self.varying)?;
            found.insert(key.clone(), checkpoint.map(Arc::new));
        }
        Ok(found.get(key).cloned().flatten())
    }

    /// From now on this function runs as a new process.
    fn give_up(&self, key: Key) {
        lock(&self.found).insert(key, None);
    }
}

impl ForkServers {
    pub fn new(checkpoints: Arc<Checkpoints>) -> Self {
        Self {
            checkpoints,
            idle: Mutex::default(),
        }
    }

    /// Runs a command in a copy. `None` if it is no function, or must run as a new process.
    pub fn call(
        &self,
        site: Site,
        program: &Program,
        network: &mut Network,
    ) -> Result<Option<Output>, NoVerdict> {
        let Some((mut server, mut capture)) = self.ready_for(site, program, Some(network))? else {
            return Ok(None);
        };
        server.control.write_all(RUN)?;
        let exit = server.wait(site, program, &mut capture, Some(network))?;
        let exit = exit.ok_or_else(|| {
            io::Error::other(format!("the process that runs `{program}` has died"))
        })?;
        let mut output = capture.take(exit);
        output.stdout.splice(..0, server.prologue[0].clone());
        output.stderr.splice(..0, server.prologue[1].clone());
        if !output.exit.is_at_limit() {
            self.keep(server, capture);
        }
        Ok(Some(output))
    }

    /// Starts a command in a copy, which stops at the calls of `groups`. `None` as for [`call`](Self::call).
    pub fn start_traced(
        &self,
        site: Site,
        program: &Program,
        groups: EnumSet<Group>,
    ) -> Result<Option<TracedCopy>, NoVerdict> {
        // A server stays on the processor on which it started.
        if !program.may_be_copied || program.runs_threads_singly {
            return Ok(None);
        }
        let Some((mut server, capture)) = self.ready_for(site, program, None)? else {
            return Ok(None);
        };
        // A copy has no exec of ours to let pass, and no environment lies at this address.
        let filter = Filter::new(groups, u64::MAX);
        server.control.write_all(AWAIT_TRACER)?;
        let Some(process) = attach::attach(&mut server.control, &filter)? else {
            self.checkpoints.give_up(server.key.clone());
            return Ok(None);
        };
        Ok(Some(TracedCopy {
            process,
            capture,
            server,
        }))
    }

    /// Takes back the server of a traced copy whose tasks are all gone.
    pub fn take_back(&self, mut server: ForkServer, capture: Capture) {
        // The tracer knows the status already.
        if server.control.read_exact(&mut [0; 4]).is_ok() {
            self.keep(server, capture);
        }
    }

    fn keep(&self, server: ForkServer, capture: Capture) {
        // To end the server is to end all that its copy has left running.
        if !server.has_orphans() {
            lock(&self.idle).insert(server.key.clone(), (server, capture));
        }
    }

    /// A server whose next copy will run `program`. With no `network` to vet its calls, the copy must be traced.
    fn ready_for(
        &self,
        site: Site,
        program: &Program,
        network: Option<&mut Network>,
    ) -> Result<Option<(ForkServer, Capture)>, NoVerdict> {
        let (blank, values) = program.without_values();
        let Some(function) = Function::of(&blank)? else {
            return Ok(None);
        };
        // What an earlier command has left in the home folder could bear on an import.
        let is_clean = site.namespace().is_some_and(|it| it.is_clean());
        let needs_shell = matches!(function.words, Words::ForShell(_));
        if !is_clean || needs_shell || matches!(program.input, Input::Inherited) {
            return Ok(None);
        }
        let key = Key {
            arguments: blank.arguments.clone(),
            environment: blank.environment.clone(),
            has_input: matches!(program.input, Input::Bytes(_)),
            has_terminal: program.terminal,
            is_traced: network.is_none(),
            node_hook: site.node_hook.map(PathBuf::from),
        };
        let checkpoint = self.checkpoints.of(site, &function, &key)?;
        let is_unseen = |it: &Arc<Checkpoint>| {
            site.watched
                .is_some_and(|changes| it.may_depend_on(changes))
        };
        let Some(checkpoint) = checkpoint.filter(|it| !is_unseen(it)) else {
            return Ok(None);
        };
        let idle = lock(&self.idle).remove(&key);
        let ready = match idle {
            Some(ready) => Some(ready),
            None => {
                let runner = function.for_copying(site, "CRASHGATE_FORK_AT", &checkpoint.name);
                self.start(site, &runner, key, network)?
            }
        };
        let Some((mut server, capture)) = ready else {
            return Ok(None);
        };
        let values = values.iter().map(|it| [it.as_bytes(), b"\0"].concat());
        refill(&mut server.values, &values.collect::<Vec<_>>().concat())?;
        if let Input::Bytes(bytes) = &program.input {
            refill(&mut server.input, bytes)?;
        }
        Ok(Some((server, capture)))
    }

    fn start(
        &self,
        site: Site,
        runner: &Program,
        key: Key,
        network: Option<&mut Network>,
    ) -> Result<Option<(ForkServer, Capture)>, NoVerdict> {
        let mut capture = Capture::new(key.has_terminal)?;
        let mut server = ForkServer::start(site, runner, key.clone(), &capture)?;
        let ready = server.wait(site, runner, &mut capture, network)?;
        let printed = ready.filter(|it| it.success()).map(|it| capture.take(it));
        // A trace has a place for each thing that was printed, and a prologue would have none.
        let is_silent = |it: &Output| it.stdout.is_empty() && it.stderr.is_empty();
        let Some(Output { stdout, stderr, .. }) =
            printed.filter(|it| !key.is_traced || is_silent(it))
        else {
            self.checkpoints.give_up(key);
            return Ok(None);
        };
        server.prologue = [stdout, stderr];
        Ok(Some((server, capture)))
    }
}

/// A server and its copies share the file's offset with us.
fn refill(file: &mut File, bytes: &[u8]) -> io::Result<()> {
    file.set_len(0)?;
    file.write_all_at(bytes, 0)?;
    file.rewind()
}

impl ForkServer {
    fn start(site: Site, runner: &Program, key: Key, capture: &Capture) -> io::Result<Self> {
        let (control, theirs) = UnixStream::pair()?;
        // The folders that commands can read may forbid running what is in them.
        let mut addon = File::from(memfd_create("crashgate-addon", MemfdFlags::CLOEXEC)?);
        addon.write_all(ADDON)?;
        let values = File::from(memfd_create("crashgate-values", MemfdFlags::CLOEXEC)?);
        let mut launch = Launch::new(&site, runner, capture.command_ends())?;
        launch.pass([addon.as_fd(), theirs.as_fd(), values.as_fd()])?;
        let input = launch.input().try_clone_to_owned()?.into();

        let supervisor = Arc::new(AtomicI32::new(0));
        let (its_id, is_traced) = (supervisor.clone(), key.is_traced);
        let needs_listener = !runner.reaches_network && !is_traced;
        let (send_listener, listeners) = mpsc::channel();
        let thread = std::thread::Builder::new().spawn(move || {
            // A copy may be given a filter only if it has inherited this.
            let can_be_filtered = !is_traced || nix::sys::prctl::set_no_new_privs().is_ok();
            // If any step fails, the socket is closed, and the function runs as a new process.
            if can_be_filtered
                && let Ok(listener) = needs_listener.then(Listener::install).transpose()
            {
                let _ = send_listener.send(listener);
                let _ = supervise::run_until_hangup(&launch, theirs.as_fd(), &its_id);
            }
            let _ = theirs.shutdown(Shutdown::Both);
        })?;
        Ok(Self {
            key,
            control,
            values,
            input,
            prologue: Default::default(),
            listener: listeners.recv().ok().flatten(),
            supervisor,
            thread: Some(thread),
        })
    }

    /// Waits for the next status, up to the program's limits. `None` if the server has died.
    fn wait(
        &mut self,
        site: Site,
        program: &Program,
        capture: &mut Capture,
        mut network: Option<&mut Network>,
    ) -> Result<Option<Exit>, NoVerdict> {
        let started = Instant::now();
        loop {
            let mut watched = vec![PollFd::new(&self.control, PollFlags::IN)];
            watched.extend(self.listener.as_ref().map(Listener::pollable));
            watched.extend(capture.pollable());
            wait_for_input(&mut watched, POLL_INTERVAL);
            if !watched[0].revents().is_empty() {
                let mut status = [0; 4];
                let was_sent = self.control.read_exact(&mut status).is_ok();
                return Ok(was_sent.then(|| exit_of(i32::from_le_bytes(status))));
            }
            if let Some((listener, network)) = self.listener.as_ref().zip(network.as_mut()) {
                listener.answer_if_asked(&watched[1], network);
            }
            capture.drain();
            if site.is_cancelled() {
                return Err(NoVerdict::Cancelled);
            } else if capture.is_full() {
                return Ok(Some(Exit::Flooded));
            } else if started.elapsed() >= program.time_limit() {
                return Ok(Some(Exit::TimedOut));
            }
        }
    }

    fn has_orphans(&self) -> bool {
        let id = self.supervisor.load(Ordering::Relaxed);
        let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children"));
        children.is_ok_and(|it| it.split_whitespace().count() > 1)
    }
}

impl Drop for ForkServer {
    fn drop(&mut self) {
        let _ = self.control.shutdown(Shutdown::Both);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
