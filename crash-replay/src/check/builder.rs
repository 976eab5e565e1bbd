//! The options of a check. Each is also an option of the command line, and a key of `crashgate.toml`.

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::race::RaceSpec;
use super::spec::OracleSpec;
use super::store::{Effort, Store};
use crate::{Failure, ModelSet, Program};

/// A model with more states than this is sampled, unless [`Check::sample`] says otherwise.
pub(super) const SAMPLE_DEFAULT: usize = 1000;
pub(super) const ROOT_VARIABLE: &str = "CRASHGATE_ROOT";

/// How far a check has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// What it is doing: `judging crash states`.
    pub stage: &'static str,
    /// How many steps of the stage have begun.
    pub done: usize,
    /// How many it has. For a sample this is an estimate, and while there is none it is one more than `done`.
    pub total: usize,
}

/// A program, its starting files, and how to judge what a crash leaves of its work.
///
/// With neither [`read`](Self::read) nor [`assert`](Self::assert), each file must hold its old or its new bytes.
#[must_use]
pub struct Check {
    pub(super) program: Program,
    /// If present, it takes the place of the program.
    pub(super) store: Option<(Store, Effort)>,
    pub(super) name: Option<String>,
    pub(super) baseline: Option<PathBuf>,
    pub(super) dir: Option<PathBuf>,
    pub(super) root: Option<PathBuf>,
    pub(super) setup: Option<String>,
    pub(super) spec: OracleSpec,
    pub(super) ack: Option<String>,
    pub(super) unchanged: bool,
    pub(super) models: ModelSet,
    pub(super) crashes: usize,
    pub(super) faults: bool,
    pub(super) damage: bool,
    pub(super) race: RaceSpec,
    pub(super) allow_undone: bool,
    pub(super) sample: Option<usize>,
    pub(super) budget: Option<Duration>,
    pub(super) max_states: usize,
    pub(super) max_time: Option<Duration>,
    pub(super) seed: u64,
    pub(super) jobs: usize,
    pub(super) namespace: bool,
    pub(super) source_lines: bool,
    pub(super) cancel: Arc<AtomicBool>,
    pub(super) progress: Box<dyn Fn(Progress) + Send + Sync>,
    pub(super) first_failure: Box<dyn Fn(&Failure) + Send + Sync>,
}

impl Check {
    /// A check of `program` in an empty directory, under every model.
    pub fn new(program: Program) -> Self {
        Self {
            spec: OracleSpec {
                timeout: program.timeout,
                ..OracleSpec::default()
            },
            program,
            store: None,
            name: None,
            baseline: None,
            dir: None,
            root: None,
            setup: None,
            ack: None,
            unchanged: false,
            models: ModelSet::ALL,
            crashes: 2,
            faults: false,
            damage: false,
            race: RaceSpec::default(),
            allow_undone: false,
            sample: None,
            budget: None,
            max_states: usize::MAX,
            max_time: None,
            seed: 0,
            jobs: std::thread::available_parallelism().map_or(1, NonZero::get),
            namespace: true,
            source_lines: true,
            cancel: Arc::default(),
            progress: Box::new(|_| {}),
            first_failure: Box::new(|_| {}),
        }
    }

    /// A check of every sequence of a store's operations, with crashes, faults and races between and inside them.
    ///
    /// It needs a [`read`](Self::read). The options that describe one run of one program, such as
    /// [`ack`](Self::ack), [`then`](Self::then) and [`budget`](Self::budget), have no effect on it.
    pub fn of_store(store: Store, effort: Effort) -> Self {
        Self {
            store: Some((store, effort)),
            ..Self::new(Program::new("true"))
        }
    }

    /// Starts from a copy of this directory, which commands see at the same path. It is never changed.
    pub fn dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.dir = Some(dir.into());
        self
    }

    /// The folder of the project, which commands know as `$CRASHGATE_ROOT`. A program or a script that the data
    /// directory lacks is looked up here. The default is the current directory, and no variable.
    pub fn root(mut self, root: impl Into<PathBuf>) -> Self {
        let root = root.into();
        self.root = Some(root.clone());
        self.env(ROOT_VARIABLE, root.to_string_lossy())
    }

    /// Fails only on findings that this file lacks. It is the `report.json` of an earlier run, or an
    /// [`Outcome`](super::Outcome) as JSON.
    pub fn baseline(mut self, file: impl Into<PathBuf>) -> Self {
        self.baseline = Some(file.into());
        self
    }

    /// The name under which the baseline lists this check, as in `crashgate.toml`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Whether findings name the line behind each operation. They do by default, and on the command line.
    pub fn source_lines(mut self, source_lines: bool) -> Self {
        self.source_lines = source_lines;
        self
    }

    /// Runs this command first. The files that it leaves are the start, and count as durable.
    pub fn setup(mut self, command: impl Into<String>) -> Self {
        self.setup = Some(command.into());
        self
    }

    /// Demands all or nothing: this command must exit and print as before the program, or as after it.
    pub fn read(mut self, command: impl Into<String>) -> Self {
        self.spec.read = Some(command.into());
        self
    }

    /// Demands that this command exits 0. `$CRASHGATE_STDOUT` names a file of what the program had printed by
    /// the crash, and `$CRASHGATE_EXITED` is 1 once it had exited 0.
    pub fn assert(mut self, command: impl Into<String>) -> Self {
        self.spec.assert = Some(command.into());
        self
    }

    /// After the read, writes again with this command and reads again. The result must be that of the same steps
    /// on the legal state that the first read showed. An [`assert`](Self::assert) must hold before and after it.
    pub fn then(mut self, command: impl Into<String>) -> Self {
        self.spec.then = Some(command.into());
        self
    }

    /// Says that each line of the program's output that matches this regular expression acknowledges a commit. A
    /// state must then read as the files did at the last acknowledgement before the crash, or at a later one.
    pub fn ack(mut self, pattern: impl Into<String>) -> Self {
        self.ack = Some(pattern.into());
        self
    }

    /// Demands that the read shows the same before and after the program, as for a compaction or a migration.
    pub fn unchanged(mut self, unchanged: bool) -> Self {
        self.unchanged = unchanged;
        self
    }

    /// Starts this server before the program, which is its client, and kills it when that ends. It is started
    /// again on each state. `$CRASHGATE_PORT` is a free port.
    pub fn serve(mut self, command: impl Into<String>) -> Self {
        self.spec.serve = Some(command.into());
        self
    }

    /// Waits until this command exits 0 before the server's clients run. By default, until the server listens.
    pub fn ready(mut self, command: impl Into<String>) -> Self {
        self.spec.ready = Some(command.into());
        self
    }

    /// Leaves what this regular expression matches out of each line that the read prints.
    pub fn ignore(mut self, pattern: impl Into<String>) -> Self {
        self.spec.ignore.push(pattern.into());
        self
    }

    /// Says that the paths that match this glob are not data. They are not compared, and unless a command reads
    /// them, they are tried only absent, at their oldest and at their newest.
    pub fn ignore_path(mut self, glob: impl Into<String>) -> Self {
        self.spec.ignore_path.push(glob.into());
        self
    }

    /// Lets the program and every command really change this path outside the copy. All states share it.
    pub fn allow_write(mut self, path: impl Into<PathBuf>) -> Self {
        self.spec.allow_write.push(path.into());
        self
    }

    /// Lets the program and every command reach servers that they did not start. They run hundreds of times, on
    /// damaged data, so by default only [`setup`](Self::setup) may.
    pub fn allow_network(mut self, allow_network: bool) -> Self {
        self.spec.allow_network = allow_network;
        self
    }

    /// How long after a crash the next command starts. By default it starts at once, so a lock that expires by its
    /// age is still fresh.
    pub fn restart_after(mut self, time: Duration) -> Self {
        self.spec.restart_after = time;
        self
    }

    /// Sets a variable for the program and every command.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.spec.environment.push((name.into(), value.into()));
        self
    }

    /// The time limit of the program and of each command. The default is the program's own, if it has one, or else
    /// scales with the clean run.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.spec.timeout = Some(timeout);
        self
    }

    /// The models to search. The default is all.
    pub fn models(mut self, models: impl Into<ModelSet>) -> Self {
        self.models = models.into();
        self
    }

    /// With 2, the default, what an oracle or a server changes as it opens a state is crashed too. 1 turns that off.
    pub fn crashes(mut self, crashes: usize) -> Self {
        self.crashes = crashes;
        self
    }

    /// Also runs the program again with each fault and signal at each call, and crashes those runs.
    pub fn faults(mut self, faults: bool) -> Self {
        self.faults = faults;
        self
    }

    /// Also flips a bit, or zeroes a block, at each place in the finished files. The read must then fail, or show
    /// the new data or the old.
    pub fn damage(mut self, damage: bool) -> Self {
        self.damage = damage;
        self
    }

    /// Also runs this command at the same time as the program, in each order of their calls on the data. The read,
    /// and the output of each command that exits 0, must be as if they had run one after another.
    pub fn race(mut self, command: impl Into<String>) -> Self {
        self.race.rivals.push(command.into());
        self
    }

    /// Also tries the orders of the program's own threads and children. The legal results are those of the runs in
    /// which none is interrupted.
    pub fn race_threads(mut self, threads: bool) -> Self {
        self.race.threads = threads;
        self
    }

    /// In a race, a command whose output matches this regular expression has given way to another. It may fail,
    /// and must have had no effect.
    pub fn busy(mut self, pattern: impl Into<String>) -> Self {
        self.spec.busy = Some(pattern.into());
        self
    }

    /// In a race, also holds one for this long while another waits or polls, so that timeouts run out and locks
    /// grow old.
    pub fn pause(mut self, pause: Duration) -> Self {
        self.race.pause = pause;
        self
    }

    /// How often one order of a race may interrupt a command that could have gone on. The default is 2.
    pub fn preemptions(mut self, preemptions: usize) -> Self {
        self.race.preemptions = preemptions;
        self
    }

    /// With `false`, a race also tries the orders that differ only in calls that do not conflict. That is for
    /// commands that affect each other outside the data directory too.
    pub fn prune(mut self, prunes: bool) -> Self {
        self.race.prunes = prunes;
        self
    }

    /// Accepts that a crash brings back an earlier legal state than the program had promised.
    pub fn allow_undone(mut self, allow_undone: bool) -> Self {
        self.allow_undone = allow_undone;
        self
    }

    /// The time for samples, in all. The default is a minute. Each shape of step is tried first, however long that
    /// takes, so a budget that runs out is still a pass.
    pub fn budget(mut self, time: Duration) -> Self {
        self.budget = Some(time);
        self
    }

    /// Samples a model that has more states than this, and as many recovery states, runs with a fault and damaged
    /// places. By default it is 1,000 for each minute of the [`budget`](Self::budget), or what fits into that time.
    pub fn sample(mut self, sample: usize) -> Self {
        self.sample = Some(sample);
        self
    }

    /// Cuts the search short at this many states. With no finding by then, the verdict is incomplete.
    pub fn max_states(mut self, max_states: usize) -> Self {
        self.max_states = max_states;
        self
    }

    /// Cuts the check short after this long. With no finding by then, the verdict is incomplete.
    pub fn max_time(mut self, max_time: Duration) -> Self {
        self.max_time = Some(max_time);
        self
    }

    /// Decides every sample. The default is 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// How many states are judged at once. The default is one for each core.
    pub fn jobs(mut self, jobs: usize) -> Self {
        self.jobs = jobs.max(1);
        self
    }

    /// With `false`, works as on a host that forbids namespaces, where the tracer contains the commands.
    pub fn namespace(mut self, namespace: bool) -> Self {
        self.namespace = namespace;
        self
    }

    /// Ends the check and its processes soon after `cancel` is set. It gives the findings that it has by then, or
    /// [`NoVerdict::Cancelled`](crate::NoVerdict::Cancelled).
    pub fn cancel_on(mut self, cancel: Arc<AtomicBool>) -> Self {
        self.cancel = cancel;
        self
    }

    /// Calls `progress` as the work goes on, from several threads.
    pub fn on_progress(mut self, progress: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.progress = Box::new(progress);
        self
    }

    /// Calls `tell` as soon as a crash state fails, before its cause is known.
    pub fn on_first_failure(mut self, tell: impl Fn(&Failure) + Send + Sync + 'static) -> Self {
        self.first_failure = Box::new(tell);
        self
    }

    pub(super) fn report_progress(&self, stage: &'static str, done: usize, total: usize) {
        (self.progress)(Progress {
            stage,
            done,
            total: total.max(done + 1),
        });
    }
}
