//! The disk of a node: the files that a process sees, and the part of their history that is still at risk.

use std::path::Path;
use std::sync::Arc;

use super::unsynced::{Unsynced, entries_of};
use super::{Role, Version};
use crate::{Entry, Image, Ino, InvalidTrace, Node, Op, OpKind, Trace};

/// Files, and what in them is unsynced. It is cheap to clone.
#[derive(Clone)]
pub struct Disk {
    files: Image,
    /// The trace that leads to the files, but for leases, and how many of its operations were made. Every landing
    /// of one run shares it. `None` if all is durable.
    history: Option<(Arc<Trace>, usize)>,
    unsynced: Unsynced,
    now_ms: i64,
}

impl Disk {
    /// Files that are all durable, at a time in milliseconds since 1970.
    pub fn durable(files: Image, now_ms: i64) -> Disk {
        Disk {
            files,
            history: None,
            unsynced: Unsynced::default(),
            now_ms,
        }
    }

    /// What a process sees.
    pub fn files(&self) -> &Image {
        &self.files
    }

    /// The clock, in milliseconds since 1970.
    pub fn now_ms(&self) -> i64 {
        self.now_ms
    }

    /// A trace at whose end a power cut leaves what it would leave of this disk. `None` if all is durable.
    pub fn at_risk(&self) -> Option<Trace> {
        let (trace, made) = self.history.as_ref()?;
        Some(trace.cut(*made))
    }

    /// How many changes to names and bytes a power cut may still undo.
    pub fn unsynced_changes(&self) -> usize {
        self.unsynced.names.len() + self.unsynced.edits.len()
    }

    /// Drops the history that is older than every unsynced change, so that a long path costs no more than a
    /// short one. The names of temporary files count as durable from then on.
    pub fn fold(&mut self) -> Result<(), InvalidTrace> {
        self.unsynced.forget_unreachable(&self.files);
        let history = self.history.take();
        if let Some(((trace, made), oldest)) = history.zip(self.unsynced.oldest()) {
            let folded = Trace {
                start: trace.image_at(oldest)?,
                ops: trace.ops[oldest..made].to_vec(),
            };
            self.unsynced.shift(oldest);
            self.history = Some((Arc::new(folded), made - oldest));
        }
        Ok(())
    }

    /// If all is durable, frees the files that have no name. No process may have one open.
    pub fn free_unnamed_files(&mut self) {
        if self.history.is_some() {
            return;
        }
        let copy = |node: &Node| node.detached(node.body.clone());
        let mut named = Image::default();
        named.put(Ino::ROOT, copy(&self.files[Ino::ROOT]));
        let mut unlisted = vec![Ino::ROOT];
        while let Some(dir) = unlisted.pop() {
            for (name, ino) in self.files.entries(dir) {
                if named.node(ino).is_none() {
                    named.put(ino, copy(&self.files[ino]));
                }
                let name = name.clone();
                named.bind(&Entry { dir, name }, Some(ino));
                unlisted.push(ino);
            }
        }
        self.files = named;
    }

    /// The older versions of data files and folders that a power cut may bring back, one for each unsynced change.
    /// With [`Version::list`] of its files, they are all that its future depends on.
    pub fn older_versions(&self, role: impl Fn(&Path) -> Role) -> Vec<Version> {
        /// A tag has room for a type, the number of an edit, and the number of a change of name.
        const EDIT: u64 = 1 << 8;
        const RENAMING: u64 = 1 << 32;
        let Disk {
            files, unsynced, ..
        } = self;
        let edits_of = |ino, path: &Path, renaming: u64| {
            let blank = Version::of(path, Role::Data, None);
            let numbered = (1..).zip(unsynced.edits_of(ino));
            numbered.map(move |(number, edit)| Version {
                bytes: edit.before.clone(),
                tag: renaming * RENAMING + number * EDIT + edit.kind.tag(),
                ..blank.clone()
            })
        };

        let mut versions = Vec::new();
        let mut edited: Vec<Ino> = unsynced.edits.iter().map(|edit| edit.ino).collect();
        edited.sort_unstable();
        edited.dedup();
        for ino in edited {
            for path in files.paths(ino) {
                if role(&path) == Role::Data {
                    versions.extend(edits_of(ino, &path, 0));
                }
            }
        }
        for (position, name) in unsynced.names.iter().enumerate() {
            let so_far = unsynced.names[..=position].iter();
            let renaming = so_far.filter(|other| other.path == name.path).count() as u64;
            let mut version = Version::of(&name.path, name.role, name.before.map(|it| &files[it]));
            version.tag += renaming * RENAMING;
            versions.push(version);
            if let Some(ino) = name.before {
                versions.extend(edits_of(ino, &name.path, renaming));
            }
        }
        versions
    }
}

/// A disk on which the operations of a run are made one by one.
pub(super) struct Player<'a> {
    disk: Disk,
    trace: Trace,
    /// The leases that the run has made.
    leases: Vec<Ino>,
    role: &'a dyn Fn(&Path) -> Role,
}

/// A disk at one moment of a run, before the run's trace is whole.
pub(super) struct Snapshot {
    disk: Disk,
    made: usize,
}

impl<'a> Player<'a> {
    /// `now_ms` is the clock of every disk that it gives.
    pub fn new(disk: &Disk, now_ms: i64, role: &'a dyn Fn(&Path) -> Role) -> Self {
        let trace = disk.at_risk();
        Player {
            trace: trace.unwrap_or_else(|| Trace::new(disk.files.clone())),
            disk: Disk {
                history: None,
                now_ms,
                ..disk.clone()
            },
            leases: Vec::new(),
            role,
        }
    }

    pub fn files(&self) -> &Image {
        &self.disk.files
    }

    /// The history so far.
    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    /// Makes an operation. False if it was on a lease, which is kept out of the history.
    pub fn play(&mut self, op: &Op) -> Result<bool, InvalidTrace> {
        let index = self.trace.ops.len();
        let is_kept = !self.is_on_a_lease(&op.kind);
        let Disk {
            files, unsynced, ..
        } = &mut self.disk;
        if is_kept {
            unsynced.note(index, &op.kind, files, self.role);
            self.trace.ops.push(op.clone());
        } else if let OpKind::Create { ino, .. } | OpKind::Mkdir { ino, .. } = op.kind {
            self.leases.push(ino);
        }
        let applied = files.apply(op);
        applied.map_err(|cause| InvalidTrace { index, cause })?;
        Ok(is_kept)
    }

    fn is_on_a_lease(&self, kind: &OpKind) -> bool {
        let files = &self.disk.files;
        let is_a_lease = |entry: &Entry| {
            let path = files.entry_path(entry);
            path.is_some_and(|path| (self.role)(&path) == Role::Lease)
        };
        match kind {
            OpKind::Write { ino, .. }
            | OpKind::Truncate { ino, .. }
            | OpKind::Chmod { ino, .. }
            | OpKind::SetAttributes { ino, .. }
            | OpKind::Touch { ino, .. }
            | OpKind::Sync { ino, .. }
            | OpKind::SyncFailed { ino } => self.leases.contains(ino),
            _ => entries_of(kind).into_iter().flatten().any(is_a_lease),
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            disk: self.disk.clone(),
            made: self.trace.ops.len(),
        }
    }

    /// The disk at the end of the run, and its whole history.
    pub fn finish(self) -> (Snapshot, Arc<Trace>) {
        let (disk, made) = (self.disk, self.trace.ops.len());
        (Snapshot { disk, made }, Arc::new(self.trace))
    }
}

impl Snapshot {
    pub fn within(self, history: &Arc<Trace>) -> Disk {
        Disk {
            history: Some((history.clone(), self.made)),
            ..self.disk
        }
    }
}
