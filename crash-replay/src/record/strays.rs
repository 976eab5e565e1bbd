//! Following the calls on paths outside the data directory: what a program changes there, and whether a later
//! command looks at it.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use libc::{O_ACCMODE, O_APPEND, O_CREAT, O_EXCL, O_TMPFILE, O_TRUNC, O_WRONLY};

use super::call::Action;
use super::places::Place;
use crate::outside::{Change, Changes};

/// One file that a call is about to change.
pub struct Subject {
    pub apparent: PathBuf,
    pub place: Place,
    /// `None` if there is no such file yet.
    pub real: Option<Metadata>,
    /// Whether its path led through a symbolic link in the data directory.
    pub is_linked: bool,
}

impl Changes {
    /// Notes a call that is about to change these files: one, or a source and a destination.
    pub(super) fn note(&mut self, action: &Action, subjects: &[Subject]) {
        let is_unnamed = matches!(action, Action::Open { flags } if flags & O_TMPFILE == O_TMPFILE);
        if is_unnamed || subjects[0].apparent.starts_with("/proc") {
            return;
        }
        for (position, subject) in subjects.iter().enumerate() {
            let is_destination = position == 1;
            if matches!(action, Action::Link) && !is_destination {
                continue;
            }
            let real = subject.real.as_ref();
            let change = self.0.entry(subject.apparent.clone()).or_insert(Change {
                existed: real.is_some(),
                is_refused: subject.place == Place::ReadOnly,
                is_allowed: subject.place == Place::Writable,
                ..Change::default()
            });
            change.is_linked |= subject.is_linked;
            change.is_gone = false;
            match action {
                Action::Open { flags } => {
                    // What a refused program would have gone on to write, we never learn.
                    change.is_written |=
                        change.is_refused || (real.is_some() && flags & O_TRUNC != 0);
                    change.is_overwritten |= change.existed && flags & O_APPEND == 0;
                }
                Action::Make { is_dir } => {
                    change.is_dir = *is_dir;
                    change.covers_tree |= !is_dir;
                    change.is_written |= !is_dir;
                }
                Action::Bind { .. } => change.is_socket = true,
                Action::Remove | Action::Rename { exchange: false } if !is_destination => {
                    change.covers_tree |= matches!(action, Action::Rename { .. });
                    change.is_socket |= real.is_some_and(|it| it.file_type().is_socket());
                    change.is_overwritten |= change.existed;
                    change.was_removed = true;
                    change.is_gone = true;
                }
                Action::Rename { .. } | Action::Link | Action::Truncate { .. } => {
                    change.covers_tree = true;
                    change.is_overwritten |= change.existed;
                    change.is_written = true;
                }
                _ => change.is_written = true,
            }
        }
    }

    /// Notes that bytes are about to go through a descriptor, or a mapping, of the file at this path.
    pub(super) fn note_write(&mut self, apparent: &Path) {
        if let Some(change) = self.0.get_mut(apparent) {
            change.is_written = true;
        }
    }
}

/// Finds out whether the commands of one run depend on any of a program's changes.
pub struct Lookout<'a> {
    watched: &'a Changes,
    /// The paths that these commands have made anew, so that what was there cannot matter any more.
    own: BTreeSet<PathBuf>,
    /// The changed paths that they have looked at.
    pub seen: BTreeSet<PathBuf>,
}

impl<'a> Lookout<'a> {
    pub fn new(watched: &'a Changes) -> Self {
        Self {
            watched,
            own: BTreeSet::new(),
            seen: BTreeSet::new(),
        }
    }

    /// Notes a call that names this path, as its only file or its source, or as its destination.
    pub fn note(&mut self, action: &Action, apparent: &Path, is_destination: bool) {
        let Some((path, change)) = self.watched.covering(apparent) else {
            return;
        };
        if self.own.contains(path) {
            return;
        }
        let creates = |flags: i32| flags & (O_CREAT | O_EXCL) == O_CREAT;
        let makes_anew = match *action {
            // A file that stays empty, as one for `flock` does, is the same whether it is found or made.
            Action::Open { flags } => {
                creates(flags) && (flags & O_TRUNC != 0 || !change.is_written)
            }
            Action::Rename { exchange: false } => is_destination,
            // A server clears the way for its socket.
            Action::Remove => change.is_socket,
            Action::Make { is_dir: true } if self.watched.is_container(path) => {
                // `mkdir -p` may have asked first whether it was there.
                self.seen.remove(path);
                true
            }
            _ => false,
        };
        let learns_nothing = match *action {
            Action::Open { flags } => {
                creates(flags) && flags & (O_ACCMODE | O_APPEND) == O_WRONLY | O_APPEND
            }
            // A socket that nobody listens on refuses a client, as a missing one does.
            Action::Reach { .. } => change.is_socket,
            _ => false,
        };
        if makes_anew && path == apparent {
            self.own.insert(path.into());
        } else if !learns_nothing {
            self.seen.insert(path.into());
        }
    }

    /// Notes that a folder is being listed.
    pub fn note_listing(&mut self, dir: &Path) {
        let entries = self.watched.entries_of(dir);
        self.seen
            .extend(entries.filter(|it| !self.own.contains(*it)).cloned());
    }
}
