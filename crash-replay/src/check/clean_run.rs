//! The one run with no crash: its starting files, its recording, and that recording made ready for the search.

use std::path::{Path, PathBuf};

use foldhash::HashSet;

use super::acks::MarkFilter;
use super::builder::Check;
use super::commands::Commands;
use super::oracle::{failure, server_failure};
use super::promise::Promise;
use super::scripts::Scripts;
use super::session::Session;
use super::strays;
use crate::diagnose::sync_targets;
use crate::image::identity::Identity;
use crate::program::Input;
use crate::real_files::Permission;
use crate::recording::{is_sqlite, unordered_stores};
use crate::sandbox::refuse_if_too_large;
use crate::script::Script;
use crate::text::{listed, printable};
use crate::{
    Entry, Exit, Faults, Image, Ino, Mark, NoVerdict, Op, OpKind, Output, Program, Recording, Trace,
};

/// A server is left alone for this many seconds before it is killed, so that what it does on a timer is recorded.
const SERVER_IDLE_SECONDS: &str = "1.1";

pub(super) struct CleanRun {
    /// The program, ready to run again.
    pub program: Program,
    /// As it was recorded, with all output.
    pub recording: Recording,
    /// As it is searched.
    pub trace: Trace,
    pub after: Image,
    pub promise: Promise,
    pub filter: MarkFilter,
}

/// Reads the user's directory, having first made sure that it fits.
pub(super) fn load_original(dir: &Path) -> Result<Image, NoVerdict> {
    refuse_if_too_large(dir)?;
    Ok(Image::load_with(dir, Permission::AsItIs, &mut |real| {
        Some(Identity::of(real))
    })?)
}

/// The starting files: `copy`, after `--setup`.
pub(super) fn set_up(check: &Check, commands: &Commands, copy: Image) -> Result<Image, NoVerdict> {
    let Some(setup) = &check.setup else {
        return Ok(copy);
    };
    commands.sandboxes.show_identities(true);
    let start = commands.sandboxes.with(&copy, |sandbox| {
        // It runs once, and on no damaged data.
        let setup = Program {
            reaches_network: true,
            ..commands.shell(setup)
        };
        let run = sandbox.run(&setup.into())?;
        let output = run.last_output();
        if !output.exit.success() {
            return Err(NoVerdict::Unjudgeable(format!(
                "--setup {}",
                failure(output)
            )));
        }
        sandbox.load_start()
    })?;
    commands.scripts().data = start.clone();
    Ok(start)
}

impl CleanRun {
    /// Records the program, and refuses a run with nothing to judge.
    pub fn record(check: &Check, commands: &Commands, start: &Image) -> Result<Self, NoVerdict> {
        let filter = MarkFilter::new(check)?;
        let program = commands.scripts().in_program(check.program.clone());
        let mut program = commands.prepare(program).under_test();
        let mut script = script_of(program.clone(), commands);
        let faults = if check.faults {
            Faults::List
        } else {
            Faults::Off
        };
        let record = |script: &Script| {
            commands.sandboxes.with(start, |sandbox| {
                Ok((sandbox.record(script, faults)?, sandbox.paths_read()))
            })
        };
        let (mut recording, paths_read) = record(&script)?;
        // If syncs ran side by side, the one that nobody waits for may have returned first. It shows by being overtaken.
        if recording.overtakings.is_some() {
            let again = &mut script.commands[0];
            again.favours_children = true;
            // Our own input serves only once. A program that needs it does less work without it.
            let lacks_input = matches!(again.input, Input::Inherited);
            if lacks_input {
                again.input = Input::Empty;
            }
            let (other, _) = record(&script)?;
            let does_the_same = refusal(&other, false).is_none()
                && !(lacks_input && writes(&other) < writes(&recording));
            if does_the_same && other.overtakings > recording.overtakings {
                program.favours_children = true;
                recording = other;
            }
        }
        if !recording.mapped.is_empty() {
            commands.note_all_reads();
        }
        if script.server.is_some() {
            keep_marks_of_client(&mut recording);
        }
        // Maintenance may rightly decide to leave the files alone, but it must have looked at them.
        let may_write_nothing = check.unchanged && paths_read.is_some_and(|it| !it.is_empty());
        if let Some(why) = refusal(&recording, may_write_nothing) {
            return Err(NoVerdict::Unjudgeable(with_notes(
                why,
                &recording,
                &program,
                &commands.scripts(),
            )));
        }

        strays::weigh(&mut recording, &check.spec)?;

        let trace = filter.apply(&recording.trace);
        let promise = Promise::at_end_of(&trace);
        if let (Some(pattern), 0) = (&check.ack, promise.acknowledged) {
            let pattern = printable(pattern);
            let why = format!("no line of the program's stdout matches --ack `{pattern}`");
            return Err(NoVerdict::Unjudgeable(why));
        }
        if promise.items.iter().any(String::is_empty) {
            let why = "a line matches --ack, and its group `item` captures nothing of it";
            return Err(NoVerdict::Unjudgeable(why.into()));
        }
        Ok(Self {
            program,
            after: trace.end()?,
            promise,
            trace,
            recording,
            filter,
        })
    }

    pub fn before(&self) -> &Image {
        &self.trace.start
    }

    /// What `--read` printed while the server still ran.
    pub fn live_read(&self) -> Option<&Output> {
        self.recording.run.outputs.get(1)
    }

    /// Why there is no pass, if an oracle looks at a file that took stores whose order is not known.
    pub fn doubt_of_stores(&self, session: &Session) -> Option<String> {
        let read = session.commands.paths_read();
        let is_looked_at = |path: &&PathBuf| match session.check.spec.has_commands() {
            true => read.as_ref().is_none_or(|read| read.contains(*path)),
            // A temporary file is compared only under the name that it is given.
            false => {
                let is_there = |files: &Image| files.exactly(path).is_some();
                !session.ignored.contains(path)
                    && (is_there(self.before()) || is_there(&self.after))
            }
        };
        let mut paths = self.recording.mapped.iter().filter(is_looked_at).peekable();
        paths.peek().is_some().then(|| unordered_stores(paths))
    }

    /// The number of operations that changed or synced a file.
    pub fn operations(&self) -> usize {
        self.trace.ops.len() - self.trace.marks(usize::MAX).count()
    }
}

fn writes(recording: &Recording) -> usize {
    let ops = recording.trace.ops.iter();
    ops.filter(|op| matches!(op.kind, OpKind::Write { .. }))
        .count()
}

/// The program, and what follows it if it is a server's client.
pub(super) fn script_of(program: Program, commands: &Commands) -> Script {
    let mut programs = vec![program];
    // A server is asked what it holds before it is killed: that, not its files, is what it promised.
    if commands.spec.serve.is_some() {
        programs.extend(
            commands
                .spec
                .read
                .as_deref()
                .map(|line| commands.shell(line)),
        );
        programs.push(Program::new("sleep").args([SERVER_IDLE_SECONDS]));
    }
    commands.script(programs)
}

/// Leaves out the marks of the commands that follow a server's client, which promise nothing. What the server does
/// meanwhile stays: a crash or a fault can strike that as well.
pub(super) fn keep_marks_of_client(recording: &mut Recording) {
    let ops = &mut recording.trace.ops;
    let is_mark = |op: &Op| matches!(op.kind, OpKind::Mark(_));
    let is_exit = |op: &Op| matches!(op.kind, OpKind::Mark(Mark::Exit(_)));
    if let Some(exit) = ops.iter().position(is_exit) {
        let later_marks: Vec<usize> = (exit + 1..ops.len())
            .filter(|it| is_mark(&ops[*it]))
            .collect();
        for call in &mut recording.calls {
            call.point -= later_marks.partition_point(|mark| *mark < call.point);
        }
        let later = ops.split_off(exit + 1);
        ops.extend(later.into_iter().filter(|op| !is_mark(op)));
    }
}

fn refusal(recording: &Recording, may_write_nothing: bool) -> Option<String> {
    if let Some(how) = &recording.run.server_failure {
        return Some(format!("with no crash, {}", server_failure(how)));
    }
    let output = &recording.run.outputs[0];
    let changes_a_file = |op: &Op| !sync_targets(&op.kind).is_empty();
    if output.exit == Exit::TimedOut {
        Some("the program did not finish in time; raise --timeout".into())
    } else if !output.exit.success() {
        Some(format!(
            "the program fails with no crash: it {}",
            failure(output)
        ))
    } else if !may_write_nothing && !recording.trace.ops.iter().any(changes_a_file) {
        Some("nothing was written in the data directory; name the one that the program uses with --dir".into())
    } else {
        None
    }
}

/// A refusal, with whatever may have led to it.
fn with_notes(why: String, recording: &Recording, program: &Program, scripts: &Scripts) -> String {
    let mut lines = vec![why];
    lines.extend(recording.notes.clone());
    if !recording.outside.is_empty() {
        let paths = listed(
            recording
                .outside
                .iter()
                .map(|it| printable(&it.to_string_lossy())),
        );
        lines.push(format!(
            "the program wrote to {paths}, outside the data directory"
        ));
    }
    // Arguments are not ours to rewrite, but one that names a file outside the copy is a likely cause.
    let mut arguments = program.arguments[1..].iter();
    if let Some(path) = arguments.find_map(|word| scripts.only_in_project(word.as_ref())) {
        lines.push(format!(
            "the program runs in the data directory; to name {}, give that whole path",
            path.display()
        ));
    }
    lines.join("\n  note: ")
}

/// The operations of a trace, without those on the `-shm` file beside a SQLite database. SQLite rebuilds that index
/// whenever it is the first to open the database, so nothing in it survives a crash.
pub(super) fn without_sqlite_index(trace: &Trace) -> Vec<Op> {
    let end = trace.end().expect("the recorder has replayed it");
    let is_index = |at: &Entry| {
        let Some(stem) = at.name.to_str().and_then(|name| name.strip_suffix("-shm")) else {
            return false;
        };
        let has_database = |files: &Image| {
            let content = files
                .child(at.dir, stem.as_ref())
                .and_then(|ino| files[ino].content());
            content.is_some_and(is_sqlite)
        };
        has_database(&trace.start) || has_database(&end)
    };
    let at_start = trace.start.walk().into_iter().map(|(_, ino)| ino);
    let mut indices: HashSet<Ino> = at_start
        .filter(|ino| trace.start[*ino].names().iter().any(is_index))
        .collect();
    let mut kept = Vec::new();
    for op in &trace.ops {
        let concerns_index = match &op.kind {
            OpKind::Create {
                ino, at: Some(at), ..
            } => is_index(at) && indices.insert(*ino),
            OpKind::Unlink { at } => is_index(at),
            OpKind::Truncate { ino, .. }
            | OpKind::Fallocate { ino, .. }
            | OpKind::Chmod { ino, .. }
            | OpKind::SetAttributes { ino, .. }
            | OpKind::Touch { ino, .. }
            | OpKind::Write { ino, .. } => indices.contains(ino),
            _ => false,
        };
        kept.extend((!concerns_index).then(|| op.clone()));
    }
    // A program that moves or syncs the index, or its directory, treats it as more than that.
    let without = Trace {
        start: trace.start.clone(),
        ops: kept,
    };
    match without.end() {
        Ok(_) => without.ops,
        Err(_) => trace.ops.clone(),
    }
}
