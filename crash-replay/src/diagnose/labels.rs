//! What each recorded operation concerns: its file, its path at that moment, and the database that made it.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use foldhash::{HashMap, HashSet};

use super::edit::Account;
use super::engines::Database;
use crate::finding::Culprit;
use crate::origin::Origin;
use crate::site::Site;
use crate::text::{printable, shown_path};
use crate::{Fate, Image, Ino, Kind, Mark, OpKind, Step, Trace};

/// A finding lists the whole of a recording of up to this many operations.
const STEPS_WHOLE_MAX: usize = 200;
/// Of a longer one, it lists this many on each side of those that it notes.
const STEPS_AROUND: usize = 20;

/// The part that an operation plays in a finding, by its index.
pub(crate) type Note = (usize, String);

pub(crate) struct TraceLabels<'a> {
    pub trace: &'a Trace,
    /// The files after the last operation.
    pub end: Image,
    operations: Vec<String>,
    subjects: Vec<Subject>,
    sites: OnceLock<Vec<Site>>,
    /// The changes inside spans that an experiment has shown to play no part.
    pub(super) bystanders: OnceLock<HashSet<usize>>,
}

#[derive(Default)]
struct Subject {
    ino: Option<Ino>,
    /// The path that the operation gives, changes or removes.
    path: Option<PathBuf>,
    /// The length of the file before the operation.
    len_before: u64,
    database: Option<Database>,
}

impl Subject {
    fn of(kind: &OpKind, files: &Image) -> Self {
        let (ino, path) = match kind {
            OpKind::Create { ino, at, .. } => {
                (Some(*ino), at.as_ref().and_then(|at| files.entry_path(at)))
            }
            OpKind::Mkdir { ino, at, .. }
            | OpKind::Symlink { ino, at, .. }
            | OpKind::Mknod { ino, at, .. }
            | OpKind::Link { ino, at } => (Some(*ino), files.entry_path(at)),
            OpKind::Unlink { at } | OpKind::Rmdir { at } => {
                (files.child(at.dir, &at.name), files.entry_path(at))
            }
            OpKind::Rename { from, to } | OpKind::Exchange { a: from, b: to } => {
                (files.child(from.dir, &from.name), files.entry_path(to))
            }
            OpKind::Truncate { ino, .. }
            | OpKind::Fallocate { ino, .. }
            | OpKind::Chmod { ino, .. }
            | OpKind::SetAttributes { ino, .. }
            | OpKind::Touch { ino, .. }
            | OpKind::Write { ino, .. }
            | OpKind::Sync { ino, .. }
            | OpKind::SyncFailed { ino } => (Some(*ino), files.paths(*ino).pop()),
            _ => (None, None),
        };
        let content = ino.and_then(|ino| files.node(ino)?.content());
        Self {
            ino,
            path,
            len_before: content.map_or(0, |content| content.len() as u64),
            database: None,
        }
    }
}

impl<'a> TraceLabels<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let mut files = trace.start.clone();
        let mut subjects = Vec::new();
        for op in &trace.ops {
            subjects.push(Subject::of(&op.kind, &files));
            files.apply(op).expect("the trace has been replayed before");
        }
        let unnumbered = |line: &String| printable(line.split_once(' ').map_or("", |it| it.1));
        let mut labels = Self {
            trace,
            end: files,
            operations: trace.describe().iter().map(unnumbered).collect(),
            subjects,
            sites: OnceLock::new(),
            bystanders: OnceLock::new(),
        };
        labels.find_databases();
        labels
    }

    /// A program may copy or move a database file by itself. It is the engine at work only if it overwrites the
    /// file or touches a log beside it, and then not in the changes to the file's own name.
    fn find_databases(&mut self) {
        let mut known = HashMap::default();
        let mut in_use = HashSet::default();
        for index in 0..self.subjects.len() {
            let Some(path) = self.subjects[index].path.clone() else {
                continue;
            };
            let find = || {
                Database::at(&path, &self.end).or_else(|| Database::at(&path, &self.trace.start))
            };
            let Some(database) = known.entry(path.clone()).or_insert_with(find).clone() else {
                continue;
            };
            let is_main_file = database.is_one_file() && database.path == path;
            if !is_main_file || self.overwrites(index) {
                in_use.insert(database.path.clone());
            }
            let names_it = matches!(
                self.op(index),
                OpKind::Rename { .. } | OpKind::Link { .. } | OpKind::Unlink { .. }
            );
            self.subjects[index].database = Some(database).filter(|_| !(is_main_file && names_it));
        }
        for subject in &mut self.subjects {
            subject.database.take_if(|it| !in_use.contains(&it.path));
        }
    }

    pub fn op(&self, index: usize) -> &'a OpKind {
        &self.trace.ops[index].kind
    }

    /// `write todos.json.tmp, 412 bytes`.
    pub fn operation(&self, index: usize) -> &str {
        &self.operations[index]
    }

    pub(super) fn origin(&self, index: usize) -> Origin {
        self.trace.ops[index].caller.origin()
    }

    /// The stock command that made an operation, if one did.
    pub(super) fn file_command(&self, index: usize) -> Option<&str> {
        self.trace.ops[index].caller.file_command()
    }

    pub(super) fn is_bystander(&self, index: usize) -> bool {
        self.bystanders.get().is_some_and(|it| it.contains(&index))
    }

    pub(super) fn culprit(&self, index: usize) -> Culprit {
        Culprit {
            call: self.operation(index).into(),
            caller: self.trace.ops[index].caller.clone(),
            site: Some(self.sites.get_or_init(|| self.trace.sites())[index]),
        }
    }

    pub fn ino(&self, index: usize) -> Option<Ino> {
        self.subjects[index].ino
    }

    pub fn path(&self, index: usize) -> Option<&Path> {
        self.subjects[index].path.as_deref()
    }

    /// The length of an operation's file just before it.
    pub fn len_before(&self, index: usize) -> u64 {
        self.subjects[index].len_before
    }

    /// Whether an operation is a write that replaces bytes.
    pub fn overwrites(&self, index: usize) -> bool {
        matches!(self.op(index), OpKind::Write { offset, .. } if *offset < self.len_before(index))
    }

    /// The database whose engine made an operation.
    pub(super) fn database(&self, index: usize) -> Option<&Database> {
        self.subjects[index].database.as_ref()
    }

    /// The file that an operation concerns, in words.
    pub fn name(&self, index: usize) -> String {
        match (self.path(index), self.ino(index)) {
            (Some(path), _) => shown_path(path),
            (None, Some(ino)) => self.name_at(ino, index),
            (None, None) => "the data".into(),
        }
    }

    /// A file or directory just before an operation, in words. One with no name then is told by the name that it
    /// is about to get, or had.
    pub fn name_at(&self, ino: Ino, index: usize) -> String {
        let files = self.trace.image_at(index).unwrap_or_default();
        if let Some(path) = files.paths(ino).pop() {
            return shown_path(&path);
        }
        let named_at = |op: usize| self.path(op).filter(|_| self.ino(op) == Some(ino));
        if let Some(path) = (index..self.subjects.len()).find_map(named_at) {
            format!("the file that becomes {}", shown_path(path))
        } else if let Some(path) = (0..index).rev().find_map(named_at) {
            format!("the file that was {}", shown_path(path))
        } else {
            "a temporary file".into()
        }
    }

    /// Whether two operations belong to different runs of the program.
    pub fn restarts_between(&self, earlier: usize, later: usize) -> bool {
        (earlier..later).any(|index| *self.op(index) == OpKind::Mark(Mark::Restart))
    }

    pub fn is_directory(&self, ino: Ino) -> bool {
        self.end[ino].kind() == Kind::Dir
    }

    /// The operations, with what became of each and the part that some play.
    pub fn steps(&self, account: &Account, notes: &[Note]) -> Vec<Step> {
        let is_short = self.operations.len() <= STEPS_WHOLE_MAX;
        let is_listed = |index: &usize| {
            let mut noted = notes.iter().map(|(noted, _)| *noted);
            is_short || noted.any(|noted| noted.abs_diff(*index) <= STEPS_AROUND)
        };
        let step = |index: usize| {
            let fate = (index < account.point).then(|| account.fate(index).unwrap_or(Fate::Kept));
            let mut step = Step::new(index + 1, self.operation(index), fate);
            step.caller = self.trace.ops[index].caller.clone();
            let note = notes.iter().find(|(noted, _)| *noted == index);
            step.note = note.map(|(_, note)| note.clone());
            step
        };
        (0..self.operations.len())
            .filter(is_listed)
            .map(step)
            .collect()
    }
}
