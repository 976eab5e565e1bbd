//! Changes to a recording that stand for changes to the program, so that they can be searched.
//!
//! Each operation of an edit remembers which recorded one it is. Findings speak only of those, with their numbers
//! and their origins, whichever edit showed the failure.

use std::ops::RangeInclusive;

use foldhash::HashMap;

use crate::{Attributes, Entry, Fate, Image, Ino, Op, OpKind, State, Timestamp, Trace};

/// An `fsync` of a file or directory, just before the operation at index `before`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct AddedSync {
    pub before: usize,
    pub ino: Ino,
}

/// A change that no sync can stand in for. Ranges are indices of operations.
#[derive(Clone, Debug)]
pub(super) enum Rework {
    /// Make these changes to a temporary file, sync it, rename it into place, and sync the directory.
    Replace {
        ino: Ino,
        ops: RangeInclusive<usize>,
    },
    /// Make the first operation, a removal, after the others are durable.
    RemoveLast { ops: RangeInclusive<usize> },
}

impl Rework {
    fn ops(&self) -> &RangeInclusive<usize> {
        let (Self::Replace { ops, .. } | Self::RemoveLast { ops }) = self;
        ops
    }
}

/// The files and directories whose `fsync` makes an operation durable. None, if it changes nothing that can be lost.
pub(crate) fn sync_targets(op: &OpKind) -> Vec<Ino> {
    match op {
        OpKind::Create { at: Some(at), .. }
        | OpKind::Mkdir { at, .. }
        | OpKind::Symlink { at, .. }
        | OpKind::Mknod { at, .. }
        | OpKind::Link { at, .. }
        | OpKind::Unlink { at }
        | OpKind::Rmdir { at } => vec![at.dir],
        OpKind::Rename { from, to } | OpKind::Exchange { a: from, b: to } => vec![to.dir, from.dir],
        OpKind::Truncate { ino, .. }
        | OpKind::Fallocate { ino, .. }
        | OpKind::Chmod { ino, .. }
        | OpKind::SetAttributes { ino, .. }
        | OpKind::Touch { ino, .. }
        | OpKind::Write { ino, .. } => vec![*ino],
        _ => Vec::new(),
    }
}

/// Syncs that make each of these operations durable before the next begins.
pub(super) fn sync_each(trace: &Trace, ops: impl IntoIterator<Item = usize>) -> Vec<AddedSync> {
    let mut syncs = Vec::new();
    for index in ops {
        let before = index + 1;
        let targets = sync_targets(&trace.ops[index].kind).into_iter();
        syncs.extend(targets.map(|ino| AddedSync { before, ino }));
    }
    syncs
}

/// A crash state, told in terms of the recording.
#[derive(Clone, Default)]
pub(crate) struct Account {
    /// How many of the recorded operations had begun.
    pub point: usize,
    /// What became of those that no sync had covered, by index and sorted.
    fates: Vec<(usize, Fate)>,
}

impl Account {
    /// For a state of the recording itself.
    pub fn of_recorded(state: &State) -> Self {
        Self {
            point: state.point(),
            fates: state.fates(),
        }
    }

    /// For the files as the program saw them at `point`.
    pub fn with_no_loss(point: usize) -> Self {
        Self {
            point,
            ..Self::default()
        }
    }

    pub fn fate(&self, op: usize) -> Option<Fate> {
        let position = self.fates.binary_search_by_key(&op, |(op, _)| *op).ok()?;
        Some(self.fates[position].1)
    }

    /// The operations of which anything is missing.
    pub fn lost(&self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        let losses = self.fates.iter().filter(|(_, fate)| fate.is_loss());
        losses.map(|(op, _)| *op)
    }
}

/// A recording with changes.
pub(super) struct Edited {
    pub trace: Trace,
    /// For each operation, its index in the recording; `None` for one that was added.
    recorded_indices: Vec<Option<usize>>,
}

impl Edited {
    pub fn new(recorded: &Trace, syncs: &[AddedSync], reworks: &[Rework]) -> Self {
        let mut syncs = syncs.to_vec();
        syncs.sort_unstable();
        syncs.dedup();
        let mut syncs = syncs.into_iter().peekable();
        let mut editor = Editor::new(recorded);
        for (index, op) in recorded.ops.iter().enumerate() {
            editor.time = op.time;
            match reworks.iter().find(|rework| rework.ops().contains(&index)) {
                Some(Rework::Replace { ino, ops }) => editor.replace(*ino, ops, index),
                Some(Rework::RemoveLast { ops }) => editor.remove_last(ops, index),
                None => editor.keep(index),
            }
            while let Some(sync) = syncs.next_if(|sync| sync.before == index + 1) {
                editor.add(OpKind::fsync(sync.ino));
            }
        }
        editor.edited
    }

    /// The first `point` operations of a recording, without those that `is_left_out` accepts.
    pub fn without(recorded: &Trace, point: usize, is_left_out: impl Fn(usize) -> bool) -> Self {
        let mut editor = Editor::new(recorded);
        for index in (0..point).filter(|index| !is_left_out(*index)) {
            editor.time = recorded.ops[index].time;
            editor.keep(index);
        }
        editor.edited
    }

    /// The crash point that follows the same recorded operation as `recorded_point` does.
    pub fn point_after(&self, recorded_point: usize) -> usize {
        let Some(op) = recorded_point.checked_sub(1) else {
            return 0;
        };
        let position = self.recorded_indices.iter().position(|it| *it == Some(op));
        position.map_or(usize::MAX, |position| position + 1)
    }

    /// The crash point in the recording, for a state of this trace.
    pub fn recorded_point(&self, state: &State) -> usize {
        let mut begun = self.recorded_indices[..state.point()].iter().flatten();
        begun.next_back().map_or(0, |last| last + 1)
    }

    /// For a state of this trace.
    pub fn account(&self, state: &State) -> Account {
        let recorded = |(op, fate): (usize, Fate)| Some((self.recorded_indices[op]?, fate));
        let mut fates: Vec<_> = state.fates().into_iter().filter_map(recorded).collect();
        fates.sort_by_key(|(op, _)| *op);
        Account {
            point: self.recorded_point(state),
            fates,
        }
    }
}

struct Editor<'a> {
    recorded: &'a Trace,
    edited: Edited,
    /// The files as the edited trace leaves them so far.
    live: Image,
    time: Timestamp,
    /// The temporary file that has taken the place of a recorded one.
    successors: HashMap<Ino, Ino>,
    unused_ino: u32,
    /// The name that the temporary file being written will take.
    destination: Option<Entry>,
    /// What the next temporary file takes over from the file that it replaces.
    inherited: Option<Attributes>,
}

impl<'a> Editor<'a> {
    fn new(recorded: &'a Trace) -> Self {
        let created = recorded.ops.iter().filter_map(|op| match op.kind {
            OpKind::Create { ino, .. }
            | OpKind::Mkdir { ino, .. }
            | OpKind::Mknod { ino, .. }
            | OpKind::Symlink { ino, .. } => Some(ino.0 + 1),
            _ => None,
        });
        Self {
            recorded,
            edited: Edited {
                trace: Trace::new(recorded.start.clone()),
                recorded_indices: Vec::new(),
            },
            live: recorded.start.clone(),
            time: Timestamp::default(),
            successors: HashMap::default(),
            unused_ino: created.fold(recorded.start.next_ino().0, u32::max),
            destination: None,
            inherited: None,
        }
    }

    fn push(&mut self, mut kind: OpKind, recorded_index: Option<usize>) {
        if let OpKind::Link { ino, .. }
        | OpKind::Truncate { ino, .. }
        | OpKind::Fallocate { ino, .. }
        | OpKind::Chmod { ino, .. }
        | OpKind::SetAttributes { ino, .. }
        | OpKind::Touch { ino, .. }
        | OpKind::Write { ino, .. }
        | OpKind::Sync { ino, .. }
        | OpKind::SyncFailed { ino } = &mut kind
        {
            *ino = self.current(*ino);
        }
        let mut op = Op::new(self.time, kind);
        op.born_with = match recorded_index {
            Some(index) => self.recorded.ops[index].born_with.clone(),
            None => self.inherited.take().map(Box::new),
        };
        if let Some(index) = recorded_index {
            op.syscall = self.recorded.ops[index].syscall;
            op.caller = self.recorded.ops[index].caller.clone();
        }
        // A rework can make the trace impossible. Its caller replays the result to find out.
        let _ = self.live.apply(&op);
        self.edited.trace.ops.push(op);
        self.edited.recorded_indices.push(recorded_index);
    }

    fn add(&mut self, kind: OpKind) {
        self.push(kind, None);
    }

    fn keep(&mut self, index: usize) {
        self.push(self.recorded.ops[index].kind.clone(), Some(index));
    }

    fn current(&self, ino: Ino) -> Ino {
        self.successors.get(&ino).copied().unwrap_or(ino)
    }

    /// Makes the operation at `index` part of the replacement of `ino`.
    fn replace(&mut self, ino: Ino, ops: &RangeInclusive<usize>, index: usize) {
        if index == *ops.start() {
            self.begin_replacement(ino, index);
        } else {
            self.keep(index);
        }
        if let Some(to) = self.destination.take_if(|_| index == *ops.end()) {
            let dir = to.dir;
            let from = temporary_name(&to);
            self.add(OpKind::fsync(ino));
            self.add(OpKind::Rename { from, to });
            self.add(OpKind::fsync(dir));
        }
    }

    fn begin_replacement(&mut self, ino: Ino, index: usize) {
        let first = self.recorded.ops[index].kind.clone();
        if let OpKind::Create {
            at: Some(name),
            mode,
            ..
        } = first
        {
            let at = Some(temporary_name(&name));
            self.push(OpKind::Create { ino, at, mode }, Some(index));
            self.destination = Some(name);
            return;
        }
        let old = self.live[self.current(ino)].clone();
        let successor = Ino(self.unused_ino);
        self.unused_ino += 1;
        self.successors.insert(ino, successor);
        self.destination = old.names().first().cloned();
        self.inherited = Some(old.attributes.clone());
        self.add(OpKind::Create {
            ino: successor,
            at: self.destination.as_ref().map(temporary_name),
            mode: old.mode,
        });
        // Unless the program empties the file, the temporary one starts as a copy.
        if !matches!(first, OpKind::Truncate { len: 0, .. }) {
            let data = old.content().cloned().unwrap_or_default();
            self.add(OpKind::Write {
                ino,
                offset: 0,
                data,
            });
            self.keep(index);
        }
    }

    /// Makes the operation at `index` part of a span whose first operation is moved to its end.
    fn remove_last(&mut self, ops: &RangeInclusive<usize>, index: usize) {
        let removal = *ops.start();
        if index != removal {
            self.keep(index);
        }
        if index == *ops.end() {
            self.sync_all_of(ops.clone());
            self.keep(removal);
            self.sync_all_of(removal..=removal);
        }
    }

    fn sync_all_of(&mut self, ops: RangeInclusive<usize>) {
        let syncs = sync_each(self.recorded, ops).into_iter();
        let targets: std::collections::BTreeSet<Ino> = syncs.map(|sync| sync.ino).collect();
        for ino in targets {
            self.add(OpKind::fsync(ino));
        }
    }
}

fn temporary_name(name: &Entry) -> Entry {
    let mut temporary = name.name.to_os_string();
    temporary.push(".tmp");
    Entry::new(name.dir, temporary)
}
