//! A recording in words: the paths that each operation concerns, and the evidence shown with a finding.

use std::path::{Path, PathBuf};

use super::files_oracle::body_at;
use super::judge::Judge;
use super::outcome::{Excerpt, FileView, Step};
use super::reading::{printable, shown_path};
use super::remedy::Account;
use crate::{Body, Fate, Image, Ino, OpKind, Trace};

/// A finding lists the whole of a recording of up to this many operations.
const STEPS_WHOLE_MAX: usize = 200;
/// Of a longer one, it lists this many on each side of those that it notes.
const STEPS_AROUND: usize = 20;
const EXCERPT_BYTES_MAX: usize = 2048;
const NAMES_LISTED_BYTES_MAX: usize = 60;

pub(super) struct Story<'a> {
    pub trace: &'a Trace,
    operations: Vec<String>,
    /// For each operation, the file that it concerns and the path that it gives, changes or removes.
    subjects: Vec<(Option<Ino>, Option<PathBuf>)>,
}

impl<'a> Story<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let mut image = trace.start.clone();
        let mut subjects = Vec::new();
        for op in &trace.ops {
            subjects.push(match &op.kind {
                OpKind::Create { ino, at, .. } => {
                    (Some(*ino), at.as_ref().and_then(|at| image.entry_path(at)))
                }
                OpKind::Mkdir { ino, at, .. }
                | OpKind::Symlink { ino, at, .. }
                | OpKind::Link { ino, at } => (Some(*ino), image.entry_path(at)),
                OpKind::Unlink { at } | OpKind::Rmdir { at } => {
                    (image.child(at.dir, &at.name), image.entry_path(at))
                }
                OpKind::Rename { from, to } | OpKind::Exchange { a: from, b: to } => {
                    (image.child(from.dir, &from.name), image.entry_path(to))
                }
                OpKind::Truncate { ino, .. }
                | OpKind::Fallocate { ino, .. }
                | OpKind::Chmod { ino, .. }
                | OpKind::Write { ino, .. }
                | OpKind::Sync { ino, .. }
                | OpKind::SyncFailed { ino } => (Some(*ino), image.paths(*ino).pop()),
                _ => (None, None),
            });
            // The recorder has replayed it already.
            let _ = image.apply(op);
        }
        let unnumbered =
            |line: &String| printable(line.split_once(' ').map_or("", |(_, words)| words));
        Self {
            trace,
            operations: trace.describe().iter().map(unnumbered).collect(),
            subjects,
        }
    }

    pub fn op(&self, index: usize) -> &'a OpKind {
        &self.trace.ops[index].kind
    }

    /// `write todos.json.tmp, 412 bytes`.
    pub fn operation(&self, index: usize) -> &str {
        &self.operations[index]
    }

    pub fn ino(&self, index: usize) -> Option<Ino> {
        self.subjects[index].0
    }

    pub fn path(&self, index: usize) -> Option<&Path> {
        self.subjects[index].1.as_deref()
    }

    /// The path that an operation concerns, in words.
    pub fn name(&self, index: usize) -> String {
        self.path(index)
            .map_or_else(|| format!("the file of #{}", index + 1), shown_path)
    }

    /// The path of a file or directory just before an operation, in words.
    pub fn name_at(&self, ino: Ino, index: usize) -> String {
        let path = self
            .trace
            .image_at(index)
            .ok()
            .and_then(|image| image.paths(ino).pop());
        path.map_or_else(|| "the unnamed file".into(), |path| shown_path(&path))
    }

    /// The operations, with what became of each and the part that some play.
    pub fn steps(&self, account: &Account, notes: &[(usize, String)]) -> Vec<Step> {
        let is_listed = |index: &usize| {
            self.operations.len() <= STEPS_WHOLE_MAX
                || notes
                    .iter()
                    .any(|(noted, _)| noted.abs_diff(*index) <= STEPS_AROUND)
        };
        let fate = |index| {
            account
                .fates
                .iter()
                .find(|(op, _)| *op == index)
                .map_or(Fate::Kept, |(_, fate)| *fate)
        };
        let step = |index: usize| Step {
            number: index + 1,
            operation: self.operations[index].clone(),
            fate: (index < account.point).then(|| fate(index)),
            note: notes
                .iter()
                .find(|(noted, _)| *noted == index)
                .map(|(_, note)| note.clone()),
        };
        (0..self.operations.len())
            .filter(is_listed)
            .map(step)
            .collect()
    }
}

/// `a`, `a and b`, or `a, b, c and 2 more`, without repeats.
pub(super) fn listed(names: impl IntoIterator<Item = String>) -> String {
    let mut distinct: Vec<String> = Vec::new();
    for name in names {
        if !distinct.contains(&name) {
            distinct.push(name);
        }
    }
    let fits = |count: &usize| distinct[..*count].concat().len() <= NAMES_LISTED_BYTES_MAX;
    let shown = (2..=distinct.len()).take_while(fits).last().unwrap_or(1);
    if distinct.len() > shown + 1 {
        let more = distinct.drain(shown..).count();
        distinct.push(format!("{more} more"));
    }
    match distinct.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => distinct.concat(),
    }
}

/// The data file that is neither old nor new or, failing that, not new.
pub(super) fn file_view(judge: &Judge, crashed: &Image) -> Option<FileView> {
    let sides = |path: &Path| {
        [&judge.before, &judge.after, crashed].map(|image| match body_at(image, path) {
            Some(Body::File(content)) => Some(&**content),
            _ => None,
        })
    };
    let rank = |path: &PathBuf| match sides(path) {
        [_, after, crashed] if after == crashed => None,
        [None, None, _] => Some(2),
        [before, _, crashed] => Some(u8::from(before == crashed)),
    };
    let paths = crashed
        .changes_from(&judge.after)
        .into_iter()
        .map(|change| change.path);
    let (_, path) = paths
        .filter(|path| !judge.ignored.contains(path))
        .filter_map(|path| Some((rank(&path)?, path)))
        .min()?;
    Some(FileView::new(shown_path(&path), sides(&path)))
}

impl FileView {
    /// Excerpts of a file's bytes before the program, after it, and in a failing state.
    pub fn new(path: String, [before, after, crashed]: [Option<&[u8]>; 3]) -> Self {
        let pairs = after
            .unwrap_or_default()
            .iter()
            .zip(crashed.unwrap_or_default());
        let agreeing = pairs.take_while(|(a, b)| a == b).count();
        let excerpt = |bytes: &[u8]| {
            let offset = agreeing
                .saturating_sub(EXCERPT_BYTES_MAX / 2)
                .min(bytes.len().saturating_sub(EXCERPT_BYTES_MAX));
            Excerpt {
                len: bytes.len(),
                offset,
                bytes: bytes[offset..bytes.len().min(offset + EXCERPT_BYTES_MAX)].into(),
            }
        };
        Self {
            path,
            before: before.map(excerpt),
            after: after.map(excerpt),
            crashed: crashed.map(excerpt),
        }
    }
}
