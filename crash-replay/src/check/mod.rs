//! Crash-testing an unmodified program: record it once, then judge every state that a crash could leave.
//!
//! ```no_run
//! use crash_replay::{Program, check::Check};
//!
//! Check::new(Program::new("todo").args(["add", "milk"]))
//!     .setup("todo add bread")
//!     .read("todo list")
//!     .run()?
//!     .assert_pass();
//! # Ok::<(), crash_replay::NoVerdict>(())
//! ```
//!
//! Commands run under `sh -c` in a private copy of the data directory, which `$CRASHGATE_DIR` names.

mod case;
mod diagnose;
mod examiner;
mod faults;
mod files_oracle;
mod judge;
mod outcome;
mod reading;
mod remedy;
mod session;
mod story;
mod syncs;
mod windows;

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::{ModelSet, NoVerdict, Program};
use judge::Oracles;
pub use outcome::{
    Excerpt, FaultRuns, FileView, Finding, Harm, ModelOutcome, Outcome, Proof, Step, Verdict,
};
#[doc(hidden)]
pub use {
    case::{Case, Trial},
    outcome::Failure,
};

/// The file that describes a saved finding, in its folder.
pub const FINDING_FILE: &str = "finding.json";

/// A model with more states than this is sampled, unless [`Check::sample`] says otherwise.
const SAMPLE_DEFAULT: usize = 1000;
/// The starting files are held in memory, and refused past this size.
const START_BYTES_MAX: u64 = 4 << 30;

/// How far a check has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// What it is doing: `judging crash states`.
    pub stage: &'static str,
    /// How many steps of the stage have begun.
    pub done: usize,
    /// How many it has.
    pub total: usize,
}

/// A program, its starting files, and how to judge what a crash leaves of its work.
///
/// With neither [`read`](Self::read) nor [`assert`](Self::assert), each file must hold its old or its new bytes.
#[must_use]
pub struct Check {
    program: Program,
    dir: Option<PathBuf>,
    root: Option<PathBuf>,
    setup: Option<String>,
    oracles: Oracles,
    models: ModelSet,
    faults: bool,
    allow_undone: bool,
    sample: usize,
    max_states: usize,
    seed: u64,
    jobs: usize,
    namespace: bool,
    allow_write: Vec<PathBuf>,
    cancel: Arc<AtomicBool>,
    progress: Box<dyn Fn(Progress) + Send + Sync>,
}

impl Check {
    /// A check of `program` in an empty directory, under every model.
    pub fn new(program: Program) -> Self {
        let (ignore, ignore_path, environment) = Default::default();
        let timeout = program.time_limit();
        Self {
            program,
            dir: None,
            root: None,
            setup: None,
            oracles: Oracles {
                read: None,
                assert: None,
                then: None,
                ignore,
                ignore_path,
                timeout,
                environment,
            },
            models: ModelSet::ALL,
            faults: false,
            allow_undone: false,
            sample: SAMPLE_DEFAULT,
            max_states: usize::MAX,
            seed: 0,
            jobs: std::thread::available_parallelism().map_or(1, NonZero::get),
            namespace: true,
            allow_write: Vec::new(),
            cancel: Arc::default(),
            progress: Box::new(|_| {}),
        }
    }

    /// Starts from a copy of this directory, which commands see at the same path. It is never changed.
    pub fn dir(self, dir: impl Into<PathBuf>) -> Self {
        Self {
            dir: Some(dir.into()),
            ..self
        }
    }

    /// The folder of the project, which commands know as `$CRASHGATE_ROOT`. A relative path to the program that
    /// the data directory lacks is looked up here. The default is the current directory, and no variable.
    pub fn root(self, root: impl Into<PathBuf>) -> Self {
        let root = root.into();
        Self {
            root: Some(root.clone()),
            ..self.env("CRASHGATE_ROOT", root.to_string_lossy())
        }
    }

    /// Runs this command first. The files that it leaves are the start, and count as durable.
    pub fn setup(self, command: impl Into<String>) -> Self {
        Self {
            setup: Some(command.into()),
            ..self
        }
    }

    /// Demands all or nothing: this command must exit and print as before the program, or as after it.
    pub fn read(mut self, command: impl Into<String>) -> Self {
        self.oracles.read = Some(command.into());
        self
    }

    /// Demands that this command exits 0. `$CRASHGATE_STDOUT` names a file of what the program had printed by
    /// the crash, and `$CRASHGATE_EXITED` is 1 once it had exited 0.
    pub fn assert(mut self, command: impl Into<String>) -> Self {
        self.oracles.assert = Some(command.into());
        self
    }

    /// After the read, writes again with this command and reads again. The result must be that of the same steps
    /// on the old or the new state, whichever the first read showed.
    pub fn then(mut self, command: impl Into<String>) -> Self {
        self.oracles.then = Some(command.into());
        self
    }

    /// Leaves what this regular expression matches out of each line that the read prints.
    pub fn ignore(mut self, pattern: impl Into<String>) -> Self {
        self.oracles.ignore.push(pattern.into());
        self
    }

    /// Says that the paths that match this glob are not data: they are not compared, and make no states of their own.
    pub fn ignore_path(mut self, glob: impl Into<String>) -> Self {
        self.oracles.ignore_path.push(glob.into());
        self
    }

    /// Sets a variable for the program and every command.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.oracles.environment.push((name.into(), value.into()));
        self
    }

    /// The time limit of the program and of each command. The default is the program's own.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.oracles.timeout = timeout;
        self
    }

    /// The models to search. The default is all.
    pub fn models(self, models: impl Into<ModelSet>) -> Self {
        Self {
            models: models.into(),
            ..self
        }
    }

    /// Also runs the program again with each I/O fault at each call.
    pub fn faults(self, faults: bool) -> Self {
        Self { faults, ..self }
    }

    /// Accepts that a crash brings back the old state after the program has exited 0.
    pub fn allow_undone(self, allow_undone: bool) -> Self {
        Self {
            allow_undone,
            ..self
        }
    }

    /// Samples a model that has more states than this, and as many runs with a fault. The default is 1,000.
    pub fn sample(self, sample: usize) -> Self {
        Self { sample, ..self }
    }

    /// Cuts the search short at this many states. With no finding by then, the verdict is incomplete.
    pub fn max_states(self, max_states: usize) -> Self {
        Self { max_states, ..self }
    }

    /// Decides every sample. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// How many states are judged at once. The default is one for each core.
    pub fn jobs(self, jobs: usize) -> Self {
        Self {
            jobs: jobs.max(1),
            ..self
        }
    }

    /// With `false`, works as on a host that forbids namespaces: the copy is at another path, one command runs
    /// at a time, and one that is about to change the original is stopped.
    #[doc(hidden)]
    pub fn namespace(self, namespace: bool) -> Self {
        Self { namespace, ..self }
    }

    /// Lets the program and every command really change this path. It is shared between states.
    pub fn allow_write(mut self, path: impl Into<PathBuf>) -> Self {
        self.allow_write.push(path.into());
        self
    }

    /// Ends the check and its processes soon after `cancel` is set, with [`NoVerdict::Cancelled`].
    pub fn cancel_on(self, cancel: Arc<AtomicBool>) -> Self {
        Self { cancel, ..self }
    }

    /// Calls `progress` as the work goes on, from several threads.
    pub fn on_progress(self, progress: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self {
            progress: Box::new(progress),
            ..self
        }
    }

    /// Records the program, judges its crash states, and explains those that fail.
    ///
    /// # Errors
    /// If the program fails or writes nothing, an oracle cannot tell states apart, or a write was missed.
    pub fn run(&self) -> Result<Outcome, NoVerdict> {
        session::run(self)
    }
}
