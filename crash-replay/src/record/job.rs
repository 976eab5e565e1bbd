//! One traced program with its threads and children: its output, its time limit, and how it ended.

use std::cell::Cell;
use std::time::{Duration, Instant};

use enumset::EnumSet;
use nix::unistd::Pid;

use super::capture::Capture;
use super::filter::Filter;
use super::function::ForkServer;
use super::launch::{Launch, cannot_start};
use super::site::Site;
use super::spawn::STACK_BYTES;
use super::syscalls::Group;
use super::tasks::Role;
use crate::{Exit, NoVerdict, Output, Program};

pub struct Job {
    /// The process that we started, until it is gone.
    pub main: Option<Pid>,
    /// Whether the main process has stopped after its exec, from which point it reports all events.
    pub is_followed: bool,
    pub capture: Capture,
    /// How the main process ended, once it has or we have decided that it must.
    pub exit: Option<Exit>,
    /// Whether its tasks are to be killed, now and as more appear.
    pub is_ending: bool,
    /// The limit at which we ended it, if we did.
    limit_reached: Option<Exit>,
    started: Instant,
    /// A server has none of its own: it runs for as long as the commands do.
    time_limit: Option<Duration>,
    awaits_children: bool,
    /// The server of which the main process is a copy, if it is one.
    fork_server: Option<ForkServer>,
}

impl Job {
    /// Starts `program`, traced by the calling thread and stopping at the calls of `groups`.
    pub fn start(
        site: &Site,
        program: &Program,
        role: Role,
        groups: EnumSet<Group>,
    ) -> Result<Self, NoVerdict> {
        let copy = match site.namespace() {
            Some(namespace) => (namespace.fork_servers).start_traced(*site, program, groups)?,
            None => None,
        };
        let (main, capture, fork_server) = match copy {
            Some(copy) => (copy.process, copy.capture, Some(copy.server)),
            None => {
                let capture = Capture::new(program.terminal)?;
                (start_anew(site, program, groups, &capture)?, capture, None)
            }
        };
        let is_server = role == Role::Server;
        Ok(Self {
            main: Some(main),
            is_followed: fork_server.is_some(),
            fork_server,
            capture,
            exit: None,
            is_ending: false,
            limit_reached: None,
            started: Instant::now(),
            time_limit: (!is_server).then(|| program.time_limit()),
            awaits_children: program.awaits_children,
        })
    }

    pub fn main_exited(&mut self, exit: Exit, role: Role) {
        self.exit.get_or_insert(exit);
        // A server that exits 0 may have left a daemon in its place.
        let goes_on = self.awaits_children || (role == Role::Server && exit.success());
        self.is_ending |= !goes_on;
    }

    /// Keeps this much time from counting against its limit.
    pub fn grant(&mut self, time: Duration) {
        self.time_limit = self.time_limit.map(|limit| limit.saturating_add(time));
    }

    pub fn run_out_of_time(&mut self) {
        self.time_limit = Some(Duration::ZERO);
    }

    /// Collects its output, and marks it as ending if it has passed a limit.
    pub fn watch_limits(&mut self) {
        self.capture.drain();
        let is_late = self
            .time_limit
            .is_some_and(|it| self.started.elapsed() >= it);
        if self.is_ending || !(is_late || self.capture.is_full()) {
            return;
        }
        self.is_ending = true;
        self.limit_reached = Some(if is_late {
            Exit::TimedOut
        } else {
            Exit::Flooded
        });
        // If the main process is still there, the limit is how the job ended, and not our signal.
        self.exit = self.exit.or(self.limit_reached);
    }

    /// Whether the main process ended by itself, and something that it left behind ran into the time limit.
    pub fn was_outlived(&self) -> bool {
        self.limit_reached.is_some() && self.exit != self.limit_reached
    }

    /// To be called when all of its tasks are gone.
    pub fn finish(mut self, site: &Site) -> Output {
        let exit = self.exit.expect("the main process is gone");
        let output = self.capture.take(exit);
        let lender = site.namespace().filter(|_| self.limit_reached.is_none());
        if let Some((namespace, server)) = lender.zip(self.fork_server) {
            namespace.fork_servers.take_back(server, self.capture);
        }
        output
    }
}

fn start_anew(
    site: &Site,
    program: &Program,
    groups: EnumSet<Group>,
    capture: &Capture,
) -> Result<Pid, NoVerdict> {
    let launch = Launch::new(site, program, capture.command_ends())?;
    let filter = Filter::new(groups, launch.environment_address());
    let was_refused = Cell::new(false);
    let be_traced = || {
        let result = nix::sys::ptrace::traceme().and_then(|()| filter.install());
        was_refused.set(result.is_err());
        result
    };
    match launch.start(&mut vec![0; STACK_BYTES], be_traced) {
        Ok(main) => Ok(main),
        Err(errno) if was_refused.get() => Err(NoVerdict::CannotTrace(errno.desc().into())),
        Err(errno) => Err(cannot_start(program)(errno)),
    }
}
