//! Runners that wait at a checkpoint, and fork a copy of themselves for each call.
//!
//! A server lives in one namespace, and ends with it. It has a socket to us. It sends four bytes when it is ready. For
//! each byte that we send, it runs one copy to its end, and sends that one's wait status.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::Instant;

use foldhash::HashMap;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{MemfdFlags, memfd_create};

use super::{Function, Words, probe};
use crate::program::Input;
use crate::record::capture::{Capture, wait_for_input};
use crate::record::launch::Launch;
use crate::record::network::Network;
use crate::record::notify::Listener;
use crate::record::site::Site;
use crate::record::spawn::exit_of;
use crate::record::supervise::{self, POLL_INTERVAL};
use crate::{Exit, NoVerdict, Output, Program};

const ADDON: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/addon.node"));
/// Each oracle needs a server for each set of variables that it is given. Further commands start anew each time.
const SERVERS_MAX: usize = 8;

/// All that a function can learn before its checkpoint: its arguments, and its variables.
type Key = (Vec<OsString>, Vec<(OsString, OsString)>);

/// What the probes of one sandbox have found. It outlives the sandbox's namespaces.
pub struct Checkpoints {
    /// The folders whose files depend on the state.
    varying: Vec<PathBuf>,
    /// `None` for a function that cannot be copied.
    found: Mutex<HashMap<Key, Option<String>>>,
}

/// The servers of one namespace.
pub struct ForkServers {
    checkpoints: Arc<Checkpoints>,
    idle: Mutex<HashMap<Key, ForkServer>>,
}

struct ForkServer {
    control: UnixStream,
    /// All copies print to the server's own pipes.
    capture: Capture,
    /// What it printed before its checkpoint, as a new process would each time.
    prologue: [Vec<u8>; 2],
    /// Absent if it may reach any server.
    listener: Option<Listener>,
    /// The id of the process to which all orphans fall.
    supervisor: Arc<AtomicI32>,
    thread: Option<JoinHandle<()>>,
}

impl Checkpoints {
    pub fn new(varying: Vec<PathBuf>) -> Self {
        Self {
            varying,
            found: Mutex::default(),
        }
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
        let Some(function) = Function::of(program)? else {
            return Ok(None);
        };
        // What an earlier command has left in the home folder could bear on an import.
        let is_clean = site.namespace().is_some_and(|it| it.is_clean());
        if !is_clean
            || !matches!(
                (&function.words, &program.input),
                (Words::Plain(_), Input::Empty)
            )
        {
            return Ok(None);
        }
        let key = (program.arguments.clone(), program.environment.clone());
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let server = match idle.remove(&key) {
            Some(server) => Some(server),
            None => self.start(site, &function, &key, network)?,
        };
        let Some(mut server) = server else {
            return Ok(None);
        };
        server.control.write_all(b".")?;
        let exit = server.wait(site, program, network)?;
        let exit = exit.ok_or_else(|| {
            io::Error::other(format!("the process that runs `{program}` has died"))
        })?;
        let mut output = server.capture.take(exit);
        output.stdout.splice(..0, server.prologue[0].clone());
        output.stderr.splice(..0, server.prologue[1].clone());
        // To end the server is to end all that the copy has left running.
        if !output.exit.is_at_limit() && !server.has_orphans() {
            idle.insert(key, server);
        }
        Ok(Some(output))
    }

    fn start(
        &self,
        site: Site,
        function: &Function,
        key: &Key,
        network: &mut Network,
    ) -> Result<Option<ForkServer>, NoVerdict> {
        let mut found = self
            .checkpoints
            .found
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if !found.contains_key(key) && found.len() < SERVERS_MAX {
            let checkpoint = probe::last_checkpoint(site, function, &self.checkpoints.varying)?;
            found.insert(key.clone(), checkpoint);
        }
        let Some(Some(checkpoint)) = found.get(key) else {
            return Ok(None);
        };
        let runner = function.for_copying("CRASHGATE_FORK_AT", checkpoint);
        let mut server = ForkServer::start(site, &runner)?;
        let Some(ready) = server
            .wait(site, &runner, network)?
            .filter(|it| it.success())
        else {
            found.insert(key.clone(), None);
            return Ok(None);
        };
        let Output { stdout, stderr, .. } = server.capture.take(ready);
        server.prologue = [stdout, stderr];
        Ok(Some(server))
    }
}

impl ForkServer {
    fn start(site: Site, runner: &Program) -> io::Result<Self> {
        let (control, theirs) = UnixStream::pair()?;
        let capture = Capture::new(false)?;
        // The folders that commands can read may forbid running what is in them.
        let mut addon = File::from(memfd_create("crashgate-addon", MemfdFlags::CLOEXEC)?);
        addon.write_all(ADDON)?;
        let mut launch = Launch::new(&site, runner, capture.command_ends())?;
        launch.pass([addon.as_fd(), theirs.as_fd()])?;

        let supervisor = Arc::new(AtomicI32::new(0));
        let (its_id, is_kept_in) = (supervisor.clone(), !runner.reaches_network);
        let (send_listener, listeners) = mpsc::channel();
        let thread = std::thread::Builder::new().spawn(move || {
            // If either step fails, the socket is closed, and the function runs as a new process.
            if let Ok(listener) = is_kept_in.then(Listener::install).transpose() {
                let _ = send_listener.send(listener);
                let _ = supervise::run_until_hangup(&launch, theirs.as_fd(), &its_id);
            }
            let _ = theirs.shutdown(Shutdown::Both);
        })?;
        Ok(Self {
            control,
            capture,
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
        network: &mut Network,
    ) -> Result<Option<Exit>, NoVerdict> {
        let started = Instant::now();
        loop {
            let mut watched = vec![PollFd::new(&self.control, PollFlags::IN)];
            watched.extend(self.listener.as_ref().map(Listener::pollable));
            watched.extend(self.capture.pollable());
            wait_for_input(&mut watched, POLL_INTERVAL);
            if !watched[0].revents().is_empty() {
                let mut status = [0; 4];
                let was_sent = self.control.read_exact(&mut status).is_ok();
                return Ok(was_sent.then(|| exit_of(i32::from_le_bytes(status))));
            }
            if let Some(listener) = &self.listener {
                listener.answer_if_asked(&watched[1], network);
            }
            self.capture.drain();
            if site.is_cancelled() {
                return Err(NoVerdict::Cancelled);
            } else if self.capture.is_full() {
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
