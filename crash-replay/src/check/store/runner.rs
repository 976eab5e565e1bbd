//! Runs the commands of a store, each at most once on the same files. All the jobs of a store share one runner.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use regex::bytes::Regex;

use super::calls::{Call, Kind};
use super::watch::Watch;
use crate::check::clean_run::without_sqlite_index;
use crate::check::commands::{Commands, has_hung};
use crate::check::oracle::{Mask, Reading, failure, server_failure};
use crate::check::sensitivity::{self, WholeRun};
use crate::check::spec::IgnoredPaths;
use crate::check::workers::Workers;
use crate::diagnose::sync_targets;
use crate::image::Dated;
use crate::poison::lock;
use crate::recording::unordered_stores;
use crate::site::Site;
use crate::{
    Caller, Digest, Exit, FallibleCall, Fault, Faults, Image, Mark, NoVerdict, Op, OpKind, Program,
    Trace,
};

/// What the read shows on some files.
pub(super) struct Look {
    pub reading: Reading,
    /// Whether it changed them as it opened them.
    pub has_recovered: bool,
}

/// One run of a call.
pub(super) struct Recorded {
    /// Its only mark is the exit.
    pub trace: Trace,
    pub after: Image,
    pub exit: Exit,
    /// How it ended, in words: `exits 1: the store is busy`.
    pub ending: String,
    pub calls: Vec<FallibleCall>,
    pub has_struck: bool,
    pub struck_caller: Caller,
    /// How many of its operations came before the fault.
    pub struck_point: usize,
    /// Equal for runs that make the same kinds of call.
    pub shape: Site,
}

/// What decides a run.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Request {
    pub call: usize,
    /// How often its operation has been begun, this time included.
    pub count: usize,
    pub fault: Option<Fault>,
    pub lists_calls: bool,
}

/// Works each value out once, however many threads ask for it at the same time.
struct Memo<Key, Value>(Mutex<HashMap<Key, Slot<Value>>>);

/// It stays locked while its value is worked out.
type Slot<Value> = Arc<Mutex<Option<Arc<Value>>>>;

impl<Key: Eq + Hash, Value> Memo<Key, Value> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn get(
        &self,
        key: Key,
        work: impl FnOnce() -> Result<Value, NoVerdict>,
    ) -> Result<Arc<Value>, NoVerdict> {
        let slot = lock(&self.0).entry(key).or_default().clone();
        let mut slot = lock(&slot);
        if slot.is_none() {
            *slot = Some(Arc::new(work()?));
        }
        Ok(slot.clone().expect("it was just filled"))
    }
}

pub(super) struct Runner<'a> {
    pub commands: &'a Commands<'a>,
    pub calls: Vec<Call>,
    /// The position of the read. The calls before it are those that the table lists.
    pub read: usize,
    pub ignored: IgnoredPaths,
    /// For each operation, whether its counter makes a difference.
    counts: Vec<bool>,
    mask: Mask,
    looks: Memo<Digest, Look>,
    runs: Memo<(Digest, Request), Recorded>,
    expectations: Memo<(Digest, Request), Reading>,
    patterns: Memo<Request, Option<Regex>>,
    /// Why no pass may rest on the recordings.
    doubts: Mutex<BTreeSet<String>>,
    /// What the recorder had to say of them.
    notes: Mutex<BTreeSet<String>>,
    sees_times: bool,
    sees_inode_numbers: bool,
    waits_out_faults: AtomicBool,
    /// Whether the calls that are functions are recorded in copies, and not in new processes.
    uses_copies: bool,
    /// Absent in a replay.
    pub watch: Option<&'a Watch<'a>>,
}

/// What an operation prints promises nothing. Only its exit does.
fn searched_ops(trace: &Trace) -> Vec<Op> {
    let mut ops = without_sqlite_index(trace);
    ops.retain(|op| !matches!(op.kind, OpKind::Mark(Mark::Output(_))));
    ops
}

impl Request {
    pub fn plain(call: usize, count: usize) -> Self {
        Self {
            call,
            count,
            fault: None,
            lists_calls: false,
        }
    }
}

impl<'a> Runner<'a> {
    /// Runs each operation on `start`, to learn whether it looks at its counter, and with `workers` at what else.
    pub fn new(
        commands: &'a Commands,
        workers: Option<&Workers>,
        calls: Vec<Call>,
        start: &Image,
    ) -> Result<Self, NoVerdict> {
        let read = calls.iter().position(|it| it.kind == Kind::Read);
        let read = read.expect("the read is a call");
        let operations = calls[read].number + 1;
        let mut runner = Self {
            commands,
            calls,
            read,
            ignored: commands.spec.ignored_paths()?,
            counts: vec![true; operations],
            mask: Mask::new(&commands.spec.ignore)?,
            looks: Memo::new(),
            runs: Memo::new(),
            expectations: Memo::new(),
            patterns: Memo::new(),
            doubts: Mutex::default(),
            notes: Mutex::default(),
            sees_times: false,
            sees_inode_numbers: false,
            waits_out_faults: AtomicBool::new(false),
            uses_copies: false,
            watch: None,
        };
        let mut counts = Vec::new();
        let mut first_runs = Vec::new();
        for (position, call) in runner.calls.iter().enumerate() {
            if call.number < counts.len() {
                continue;
            } else if call.kind == Kind::Read {
                counts.push(false);
                continue;
            }
            let run = |count| runner.run_afresh(start, Request::plain(position, count));
            let first = run(1)?;
            // A function, or a program that reads the variable by itself, names it in no text of ours.
            let tells_them_apart =
                || Ok::<_, NoVerdict>(first.after.digest() != run(2)?.after.digest());
            counts.push(call.names_counter() || call.is_modelled() && tells_them_apart()?);
            first_runs.push((position, first));
        }
        runner.counts = counts;
        if let Some(workers) = workers {
            let whole = first_runs.iter().map(|(position, run)| {
                let Recorded { trace, after, .. } = run;
                let program = runner.program(Request::plain(*position, 2));
                (program, WholeRun { trace, after })
            });
            sensitivity::learn_of_operations(commands, workers, &Vec::from_iter(whole))?;
        }
        let sensitivity = commands.sensitivity();
        runner.sees_times = sensitivity.sees_times;
        runner.sees_inode_numbers = sensitivity.sees_inode_numbers;
        runner.choose_copies(start, &first_runs)?;
        Ok(runner)
    }

    /// A copy of Node ends without the cleanup of its native addons, and any copy lacks the threads of a native library.
    /// So copies are used only if they make the calls that new processes made.
    fn choose_copies(
        &mut self,
        start: &Image,
        anew: &[(usize, Recorded)],
    ) -> Result<(), NoVerdict> {
        self.uses_copies = true;
        for (position, first) in anew {
            let request = Request::plain(*position, 1);
            if !self.calls[*position].operation.run.contains("call:") {
                continue;
            }
            let copy = self.run_afresh(start, request)?;
            if (copy.exit, copy.trace.rough_shape()) != (first.exit, first.trace.rough_shape()) {
                self.uses_copies = false;
                break;
            }
        }
        Ok(())
    }

    /// Equal for files that no command can tell apart.
    pub fn fingerprint(&self, files: &Image) -> Digest {
        let mut digest = files.digest();
        if self.sees_times {
            let mut dated = files.clone();
            dated.dated = Dated::EveryFileAnd(Arc::default());
            digest = dated.digest();
        }
        if self.sees_inode_numbers {
            let numbers = files.walk().into_iter().map(|(_, ino)| files.number(ino));
            digest = numbers.fold(digest, |digest, number| digest.joined(Digest(0), number));
        }
        digest
    }

    /// Whether an operation has waited for a lasting fault to pass. Each more such run would cost a whole timeout.
    pub fn waits_out_faults(&self) -> bool {
        self.waits_out_faults.load(Ordering::Relaxed)
    }

    pub fn notes(&self) -> Vec<String> {
        lock(&self.notes).iter().cloned().collect()
    }

    /// For each operation, the positions of the calls that the table lists.
    pub fn calls_by_operation(&self) -> Vec<Vec<usize>> {
        let positions = Vec::from_iter(0..self.read);
        let groups = positions.chunk_by(|a, b| self.calls[*a].number == self.calls[*b].number);
        groups.map(Vec::from).collect()
    }

    pub fn operations(&self) -> usize {
        self.counts.len()
    }

    pub fn is_counted(&self, operation: usize) -> bool {
        self.counts[operation]
    }

    /// The request without a count that makes no difference.
    pub fn essential(&self, request: Request) -> Request {
        match self.is_counted(self.calls[request.call].number) {
            true => request,
            false => Request {
                count: 1,
                ..request
            },
        }
    }

    pub fn add_doubt(&self, doubt: String) {
        lock(&self.doubts).insert(doubt);
    }

    pub fn doubts(&self) -> Vec<String> {
        lock(&self.doubts).iter().cloned().collect()
    }

    /// The same without the paths that are not data.
    pub fn data_digest(&self, files: &Image) -> Digest {
        match self.sees_times || self.sees_inode_numbers {
            true => self.fingerprint(files),
            false => files.digest_without(|path| self.ignored.contains(path)),
        }
    }

    /// A command of this call, with its values.
    fn with_values(&self, line: &str, request: Request) -> Program {
        let variables = self.calls[request.call].variables(request.count);
        variables.fold(self.commands.shell(line), |program, (name, value)| {
            program.value(&name, value)
        })
    }

    pub fn program(&self, request: Request) -> Program {
        let line = &self.calls[request.call].operation.run;
        Program {
            may_be_copied: self.uses_copies,
            ..self.with_values(line, request).under_test()
        }
    }

    pub fn look(&self, files: &Image) -> Result<Arc<Look>, NoVerdict> {
        self.looks
            .get(self.fingerprint(files), || self.look_afresh(files))
    }

    pub fn look_afresh(&self, files: &Image) -> Result<Look, NoVerdict> {
        let commands = self.commands;
        self.watch.iter().for_each(|it| it.note_command());
        let mut read = commands.shell(&self.calls[self.read].operation.run);
        read.may_be_copied = self.uses_copies;
        let visit = commands.with(files, |sandbox| commands.run(sandbox, vec![read]))?;
        // A read that a dying server has answered is no answer.
        let of_server = visit.run.server_failure.as_ref().map(|it| it.output());
        let output = of_server.unwrap_or(visit.run.last_output());
        Ok(Look {
            reading: Reading::new(output.clone(), &self.mask),
            has_recovered: visit.has_recovered,
        })
    }

    pub fn run(&self, files: &Image, request: Request) -> Result<Arc<Recorded>, NoVerdict> {
        let key = (self.fingerprint(files), self.essential(request));
        self.runs.get(key, || self.run_afresh(files, request))
    }

    pub fn run_afresh(&self, files: &Image, request: Request) -> Result<Recorded, NoVerdict> {
        let commands = self.commands;
        self.watch.iter().for_each(|it| it.note_command());
        let faults = match request.fault {
            Some(fault) => Faults::Inject(fault),
            None if request.lists_calls => Faults::List,
            None => Faults::Off,
        };
        let script = commands.script(vec![self.program(request)]);
        let recording = commands.with(files, |sandbox| sandbox.record(&script, faults))?;
        lock(&self.doubts).extend(recording.doubts.iter().cloned());
        lock(&self.doubts)
            .extend((!recording.mapped.is_empty()).then(|| unordered_stores(&recording.mapped)));
        lock(&self.notes).extend(recording.notes.iter().cloned());
        match request.fault.is_some_and(|it| it.lasting) {
            _ if !has_hung(&recording.run) => {}
            true => self.waits_out_faults.store(true, Ordering::Relaxed),
            false => commands.note_hang(),
        }

        let mut trace = Trace::new(recording.trace.start.clone());
        trace.ops = searched_ops(&recording.trace);
        let struck = request
            .fault
            .and_then(|fault| recording.calls.get(fault.call));
        let struck_point = struck.map_or(0, |call| {
            searched_ops(&recording.trace.cut(call.point)).len()
        });
        if self.calls[request.call].kind == Kind::Outside {
            let changed: BTreeSet<_> = trace
                .ops
                .iter()
                .flat_map(|op| sync_targets(&op.kind))
                .collect();
            for ino in changed {
                trace.insert(trace.ops.len(), OpKind::fsync(ino));
            }
        }
        let run = &recording.run;
        let (exit, ending) = match &run.server_failure {
            // However the server ended, the operation is not acknowledged.
            Some(how) => (
                Exit::Code(1),
                format!("fails, since {}", server_failure(how)),
            ),
            None => (run.last_output().exit, failure(run.last_output())),
        };
        if trace.marks(usize::MAX).next().is_none() {
            trace.insert(trace.ops.len(), OpKind::Mark(Mark::Exit(1)));
        }
        Ok(Recorded {
            after: trace.end()?,
            shape: trace.shape(),
            trace,
            exit,
            ending,
            calls: recording.calls,
            has_struck: recording.injected,
            struck_caller: recording.struck_caller,
            struck_point,
        })
    }

    /// Tells whether a call may take a line away.
    pub fn removable(&self, request: Request) -> Result<impl Fn(&[u8]) -> bool + use<>, NoVerdict> {
        let compile = || self.calls[request.call].removable(request.count);
        let pattern = self.patterns.get(self.essential(request), compile)?;
        Ok(move |line: &[u8]| (*pattern).as_ref().is_some_and(|it| it.is_match(line)))
    }

    /// What the user's model says that the read shows after a call, given what it showed before.
    pub fn expectation(
        &self,
        model: &str,
        before: &Reading,
        request: Request,
    ) -> Result<Arc<Reading>, NoVerdict> {
        let key = (before.digest(), self.essential(request));
        self.expectations.get(key, || {
            let program = self.with_values(model, request).stdin(before.stdout());
            let run = (self.commands).with(&Image::default(), |it| it.run(&program.into()))?;
            let output = run.last_output();
            if !output.exit.success() {
                let name = crate::text::printable(&self.calls[request.call].name);
                let why = format!("ops.{name}.expect {}", failure(output));
                return Err(NoVerdict::Unjudgeable(why));
            }
            Ok(Reading::new(output.clone(), &self.mask))
        })
    }
}
