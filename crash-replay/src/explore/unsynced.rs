//! The changes that a power cut may still undo, by the rules of POSIX.
//!
//! This decides no crash state; the search does that, from the trace. It says how much of a trace must be kept
//! for the search, and it gives that part a key that does not depend on how it came about.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::Role;
use crate::{Content, Entry, Image, Ino, OpKind, PAGE_BYTES};

/// After so many edits of one file in a row, a write that goes on where the last one ended counts as part of it.
/// Each edit keeps a version of the file, so thousands of small writes would take gigabytes. No search that claims
/// to be whole goes on from so many unsynced changes.
const EDITS_IN_A_ROW_MAX: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Unsynced {
    /// Oldest first.
    pub names: Vec<OldName>,
    /// Oldest first.
    pub edits: Vec<Edit>,
}

/// What a name of a data file or a folder led to before a change.
#[derive(Clone)]
pub(super) struct OldName {
    /// The index of the change in the trace.
    pub index: usize,
    pub dir: Ino,
    pub path: Arc<Path>,
    pub role: Role,
    pub before: Option<Ino>,
}

/// A change to the bytes of a file, or a sync that did not leave them safe.
#[derive(Clone)]
pub(super) struct Edit {
    /// Its index in the trace.
    pub index: usize,
    pub ino: Ino,
    pub kind: EditKind,
    pub before: Content,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum EditKind {
    Write { start: u64, end: u64 },
    Resize { len: u64 },
    FailedSync,
    Sync,
}

impl EditKind {
    /// Leaves out the offsets, which the bytes before and after it show.
    pub fn tag(self) -> u64 {
        match self {
            EditKind::Write { .. } => 5,
            EditKind::Resize { .. } => 6,
            EditKind::FailedSync => 7,
            EditKind::Sync => 8,
        }
    }
}

/// The names that an operation changes.
pub(super) fn entries_of(kind: &OpKind) -> [Option<&Entry>; 2] {
    match kind {
        OpKind::Create { at, .. } => [at.as_ref(), None],
        OpKind::Mkdir { at, .. }
        | OpKind::Symlink { at, .. }
        | OpKind::Mknod { at, .. }
        | OpKind::Link { at, .. }
        | OpKind::Unlink { at }
        | OpKind::Rmdir { at } => [Some(at), None],
        OpKind::Rename { from: a, to: b } | OpKind::Exchange { a, b } => [Some(a), Some(b)],
        _ => [None, None],
    }
}

impl Unsynced {
    /// Takes note of the operation with this `index`, which is about to be made on `files`.
    pub fn note(
        &mut self,
        index: usize,
        kind: &OpKind,
        files: &Image,
        role: &dyn Fn(&Path) -> Role,
    ) {
        match *kind {
            OpKind::Write {
                ino,
                offset,
                ref data,
            } => {
                let (start, end) = (offset, offset + data.len() as u64);
                match self.end_of_long_row(ino) {
                    Some(last_end) if *last_end == start => *last_end = end,
                    _ => self.edit(index, ino, EditKind::Write { start, end }, files),
                }
            }
            OpKind::Truncate { ino, len } => self.edit(index, ino, EditKind::Resize { len }, files),
            OpKind::Fallocate {
                ino, offset, len, ..
            } => {
                let (start, end) = (offset, offset + len);
                self.edit(index, ino, EditKind::Write { start, end }, files);
            }
            OpKind::SyncFailed { ino } => self.mark(index, ino, EditKind::FailedSync, files),
            // A sync of a range is taken to cover nothing. That only keeps more of the trace.
            OpKind::Sync {
                ino, range: None, ..
            } => {
                self.names.retain(|name| name.dir != ino);
                self.sync(index, ino, files);
            }
            OpKind::SyncAll => {
                self.names.clear();
                for ino in BTreeSet::from_iter(self.edits.iter().map(|edit| edit.ino)) {
                    self.sync(index, ino, files);
                }
            }
            _ => self.rename(index, kind, files, role),
        }
    }

    fn rename(&mut self, index: usize, kind: &OpKind, files: &Image, role: &dyn Fn(&Path) -> Role) {
        let entries = entries_of(kind).into_iter().flatten();
        let occupant = |entry: &Entry| files.child(entry.dir, &entry.name);
        let is_of_a_folder = matches!(kind, OpKind::Mkdir { .. })
            || (entries.clone().filter_map(occupant)).any(|ino| files.directory(ino).is_ok());
        for entry in entries {
            let Some(path) = files.entry_path(entry) else {
                continue;
            };
            let role = role(&path);
            // Whether a temporary file has a name loses no data, and a kill leaves it both ways.
            if role == Role::Data || is_of_a_folder {
                self.names.push(OldName {
                    index,
                    dir: entry.dir,
                    path: path.into(),
                    role,
                    before: occupant(entry),
                });
            }
        }
    }

    fn edit(&mut self, index: usize, ino: Ino, kind: EditKind, files: &Image) {
        let before = files.content(ino).cloned().unwrap_or_default();
        self.edits.push(Edit {
            index,
            ino,
            kind,
            before,
        });
    }

    /// Where the last edit ends, if it is a write that [later ones may join](EDITS_IN_A_ROW_MAX).
    fn end_of_long_row(&mut self, ino: Ino) -> Option<&mut u64> {
        let row = self.edits.last_chunk_mut::<EDITS_IN_A_ROW_MAX>()?;
        let is_of_this_file = row.iter().all(|edit| edit.ino == ino);
        match &mut row.last_mut()?.kind {
            EditKind::Write { end, .. } if is_of_this_file => Some(end),
            _ => None,
        }
    }

    /// A sync means nothing on a file that is safe, or right after another that ended in the same way.
    fn mark(&mut self, index: usize, ino: Ino, kind: EditKind, files: &Image) {
        let last = self.edits_of(ino).next_back().map(|edit| edit.kind);
        if last.is_some_and(|last| last != kind) {
            self.edit(index, ino, kind, files);
        }
    }

    fn sync(&mut self, index: usize, ino: Ino, files: &Image) {
        if self.is_safe_after_a_sync(ino) {
            self.edits.retain(|edit| edit.ino != ino);
        } else {
            self.mark(index, ino, EditKind::Sync, files);
        }
    }

    /// Not while a failed sync has dropped a page that was not written again. Nor after a cut inside a page,
    /// whose old bytes may come back when the file grows.
    fn is_safe_after_a_sync(&self, ino: Ino) -> bool {
        let mut dirty_pages = BTreeSet::new();
        let mut dropped_pages = BTreeSet::new();
        let mut is_cut_inside_a_page = false;
        for edit in self.edits_of(ino) {
            match edit.kind {
                EditKind::Write { start, end } => {
                    for page in start / PAGE_BYTES..end.div_ceil(PAGE_BYTES) {
                        dropped_pages.remove(&page);
                        dirty_pages.insert(page);
                    }
                    is_cut_inside_a_page &= end < edit.before.len() as u64;
                }
                EditKind::Resize { len } => {
                    dirty_pages.retain(|page| page * PAGE_BYTES < len);
                    dropped_pages.retain(|page| page * PAGE_BYTES < len);
                    is_cut_inside_a_page |= len < edit.before.len() as u64 && len % PAGE_BYTES != 0;
                }
                EditKind::FailedSync => dropped_pages.append(&mut dirty_pages),
                EditKind::Sync => dirty_pages.clear(),
            }
        }
        dropped_pages.is_empty() && !is_cut_inside_a_page
    }

    pub fn edits_of(&self, ino: Ino) -> impl DoubleEndedIterator<Item = &Edit> {
        self.edits.iter().filter(move |edit| edit.ino == ino)
    }

    /// Forgets the edits of files that no name leads to, or can come to lead to.
    pub fn forget_unreachable(&mut self, files: &Image) {
        let Unsynced { names, edits } = self;
        edits.retain(|edit| {
            let may_return = names.iter().any(|name| name.before == Some(edit.ino));
            may_return || !files[edit.ino].names().is_empty()
        });
    }

    /// The index of the oldest change that is not safe.
    pub fn oldest(&self) -> Option<usize> {
        let of_names = self.names.first().map(|name| name.index);
        let of_edits = self.edits.first().map(|edit| edit.index);
        of_names.into_iter().chain(of_edits).min()
    }

    /// The trace has lost this many operations from its start.
    pub fn shift(&mut self, count: usize) {
        self.names.iter_mut().for_each(|name| name.index -= count);
        self.edits.iter_mut().for_each(|edit| edit.index -= count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_row_of_small_writes_keeps_few_versions_and_forgets_no_page() {
        let files = Image::from_files([("log", "")]);
        let ino = files.lookup("log").unwrap();
        let write = |offset, len| OpKind::Write {
            ino,
            offset,
            data: vec![b'x'; len].into(),
        };
        let mut unsynced = Unsynced::default();
        let note = |unsynced: &mut Unsynced, kind| unsynced.note(0, &kind, &files, &|_| Role::Data);
        (0..1000).for_each(|number| note(&mut unsynced, write(number * 7, 7)));
        assert_eq!(unsynced.edits.len(), EDITS_IN_A_ROW_MAX);

        // Only writes that were joined reached the second page.
        note(&mut unsynced, OpKind::SyncFailed { ino });
        note(&mut unsynced, write(0, PAGE_BYTES as usize));
        assert!(!unsynced.is_safe_after_a_sync(ino));
        note(&mut unsynced, write(PAGE_BYTES, 1));
        assert!(unsynced.is_safe_after_a_sync(ino));
    }
}
