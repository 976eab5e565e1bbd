//! Runs the user's commands on a state, with the server, the variables and the time limit that they all share.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use super::scripts::Scripts;
use super::sensitivity::Sensitivity;
use super::spec::OracleSpec;
use crate::poison::lock;
use crate::sandbox::{Sandbox, Sandboxes};
use crate::script::{Script, Server};
use crate::{Exit, Image, NoVerdict, Program, Run, ServerFailure};

/// Each hang costs a whole timeout, and a few are enough for a finding.
const HANGS_MAX: usize = 4;
/// With no `--timeout`, a command on undamaged files gets this long.
const CLEAN_TIME_LIMIT: Duration = Duration::from_secs(120);
/// A later one gets this many times as long as the slowest of those took, and at least the minimum.
const TIME_LIMIT_FACTOR: u32 = 10;
const TIME_LIMIT_MIN: Duration = Duration::from_secs(10);

pub(super) struct Commands<'a> {
    pub spec: &'a OracleSpec,
    pub sandboxes: &'a Sandboxes,
    /// Set once the clean runs are over.
    scaled_limit: OnceLock<Duration>,
    /// Set before any state is judged.
    sensitivity: OnceLock<Sensitivity>,
    scripts: Mutex<Scripts>,
    slowest: Mutex<Duration>,
    hangs: AtomicUsize,
    notes_reads: AtomicBool,
    /// The files that any command has read. `None` once that is not known.
    paths_read: Mutex<Option<BTreeSet<PathBuf>>>,
}

/// What some commands did on one state.
pub(super) struct Visit {
    pub run: Run,
    /// Whether the first command, or the server, may have changed the files as it opened them.
    pub has_recovered: bool,
}

impl<'a> Commands<'a> {
    pub fn new(spec: &'a OracleSpec, sandboxes: &'a Sandboxes, start: &Image) -> Self {
        let scripts = Scripts {
            root: spec.root().map(PathBuf::from).unwrap_or_default(),
            data: start.clone(),
        };
        Self {
            scripts: Mutex::new(scripts),
            spec,
            sandboxes,
            scaled_limit: OnceLock::new(),
            sensitivity: OnceLock::new(),
            slowest: Mutex::default(),
            hangs: AtomicUsize::new(0),
            notes_reads: AtomicBool::new(!spec.ignore_path.is_empty()),
            paths_read: Mutex::new(Some(BTreeSet::new())),
        }
    }

    /// Where a script is looked for, and the starting files in which it is looked for first.
    pub fn scripts(&self) -> MutexGuard<'_, Scripts> {
        lock(&self.scripts)
    }

    /// The time limit of the next command.
    pub fn time_limit(&self) -> Duration {
        let scaled = self.scaled_limit.get().copied();
        self.spec.timeout.or(scaled).unwrap_or(CLEAN_TIME_LIMIT)
    }

    /// The time limit of something that took `clean_time` when nothing went wrong.
    pub fn time_limit_after(&self, clean_time: Duration) -> Duration {
        let scaled = TIME_LIMIT_MIN.max(clean_time * TIME_LIMIT_FACTOR);
        self.spec.timeout.unwrap_or(scaled)
    }

    /// Scales the time limit from the commands that have run so far, which met no crash state.
    pub fn end_clean_runs(&self) {
        let slowest = *lock(&self.slowest);
        self.scaled_limit
            .get_or_init(|| self.time_limit_after(slowest));
    }

    /// From now on, shows states as these oracles need them.
    pub fn adapt_to(&self, sensitivity: Sensitivity) {
        self.sandboxes
            .show_identities(sensitivity.sees_inode_numbers);
        self.sensitivity.get_or_init(|| sensitivity);
    }

    pub fn sensitivity(&self) -> Sensitivity {
        self.sensitivity.get().cloned().unwrap_or_default()
    }

    /// Gives a program the shared variables and time limit.
    pub fn prepare(&self, mut program: Program) -> Program {
        for (name, value) in &self.spec.environment {
            program = program.env(name, value);
        }
        program.reaches_network = self.spec.allow_network;
        program.timeout(self.time_limit())
    }

    /// A command line of the user's, ready to run.
    pub fn shell(&self, line: &str) -> Program {
        let line = self.scripts().in_line(line);
        self.prepare(Program::shell(line))
    }

    /// These commands, under the server if there is one.
    pub fn script(&self, commands: Vec<Program>) -> Script {
        let server = self.spec.serve.as_deref().map(|line| Server {
            program: self.shell(line),
            ready: self.spec.ready.as_deref().map(|line| self.shell(line)),
        });
        Script { server, commands }
    }

    /// Shows a state in a sandbox for the length of `work`, as it would be `--restart-after` its crash.
    pub fn with<T>(
        &self,
        files: &Image,
        work: impl FnOnce(&Sandbox) -> Result<T, NoVerdict>,
    ) -> Result<T, NoVerdict> {
        let restart_after = self.spec.restart_after;
        let aged = || match self.sensitivity.get() {
            Some(sensitivity) => sensitivity.locks.aged(files, restart_after),
            None => files.clone(),
        };
        self.sandboxes.with_made(aged, |sandbox| {
            let result = work(sandbox);
            if self.notes_reads.load(Ordering::Relaxed) {
                self.note_reads(sandbox);
            }
            result
        })
    }

    /// Keeps [`paths_read`](Self::paths_read) from now on, even if no path is ignored.
    pub fn note_all_reads(&self) {
        self.notes_reads.store(true, Ordering::Relaxed);
    }

    fn note_reads(&self, sandbox: &Sandbox) {
        let mut all = lock(&self.paths_read);
        match (all.as_mut(), sandbox.paths_read()) {
            (Some(all), Some(paths)) => all.extend(paths),
            _ => *all = None,
        }
    }

    /// The files that commands have read so far; `None` if any may have been.
    pub fn paths_read(&self) -> Option<BTreeSet<PathBuf>> {
        lock(&self.paths_read).clone()
    }

    /// Runs commands one after another. The first opens the state.
    pub fn run(&self, sandbox: &Sandbox, mut commands: Vec<Program>) -> Result<Visit, NoVerdict> {
        // With no server to keep running, the first can run alone, and what it changed shows apart from the rest.
        let later = match self.spec.serve {
            Some(_) => Vec::new(),
            None => commands.split_off(1),
        };
        let mut run = self.run_script(sandbox, commands)?;
        let has_recovered = sandbox.has_changed();
        if !later.is_empty() && !has_hung(&run) {
            run.outputs.extend(self.run_script(sandbox, later)?.outputs);
        }
        Ok(Visit { run, has_recovered })
    }

    fn run_script(&self, sandbox: &Sandbox, commands: Vec<Program>) -> Result<Run, NoVerdict> {
        let run = sandbox.run(&self.script(commands))?;
        let mut slowest = lock(&self.slowest);
        *slowest = run.elapsed.max(*slowest);
        if has_hung(&run) {
            self.note_hang();
        }
        Ok(run)
    }

    pub fn note_hang(&self) {
        self.hangs.fetch_add(1, Ordering::Relaxed);
    }

    /// Whether so many commands have hung that no more states should be judged.
    pub fn has_given_up(&self) -> bool {
        self.hangs.load(Ordering::Relaxed) >= HANGS_MAX
    }
}

/// Whether a command or the server used up its time limit.
pub(super) fn has_hung(run: &Run) -> bool {
    matches!(run.server_failure, Some(ServerFailure::NeverReady(_)))
        || run
            .outputs
            .iter()
            .any(|output| output.exit == Exit::TimedOut)
}
