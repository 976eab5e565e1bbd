//! Changes to a recording that stand for changes to the program, so that they can be searched.

use std::ops::RangeInclusive;

use foldhash::HashMap;

use crate::{Entry, Fate, Image, Ino, Op, OpKind, State, Trace};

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

/// The files and directories whose `fsync` makes an operation durable.
pub(super) fn sync_targets(op: &OpKind) -> Vec<Ino> {
    match op {
        OpKind::Create { at: Some(at), .. }
        | OpKind::Mkdir { at, .. }
        | OpKind::Symlink { at, .. }
        | OpKind::Link { at, .. }
        | OpKind::Unlink { at }
        | OpKind::Rmdir { at } => vec![at.dir],
        OpKind::Rename { from, to } | OpKind::Exchange { a: from, b: to } => vec![to.dir, from.dir],
        OpKind::Truncate { ino, .. }
        | OpKind::Fallocate { ino, .. }
        | OpKind::Chmod { ino, .. }
        | OpKind::Write { ino, .. } => vec![*ino],
        _ => Vec::new(),
    }
}

/// Syncs that make each of these operations durable before the next begins.
pub(super) fn sync_each(trace: &Trace, ops: impl IntoIterator<Item = usize>) -> Vec<AddedSync> {
    let after = |index: usize| {
        sync_targets(&trace.ops[index].kind)
            .into_iter()
            .map(move |ino| AddedSync {
                before: index + 1,
                ino,
            })
    };
    ops.into_iter().flat_map(after).collect()
}

/// A recording with changes.
pub(super) struct Edited {
    pub trace: Trace,
    /// For each operation, its index in the recording; `None` for one that was added.
    origins: Vec<Option<usize>>,
}

/// A crash state, told in terms of the recording.
pub(super) struct Account {
    /// How many of the recorded operations had begun.
    pub point: usize,
    /// What became of those that no sync had covered.
    pub fates: Vec<(usize, Fate)>,
}

impl Account {
    pub fn of_recorded(state: &State) -> Self {
        Self {
            point: state.point(),
            fates: state.fates(),
        }
    }

    pub fn lost(&self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        self.fates
            .iter()
            .filter(|(_, fate)| matches!(fate, Fate::Lost | Fate::Partly))
            .map(|(op, _)| *op)
    }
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
                editor.push(OpKind::fsync(sync.ino), None);
            }
        }
        editor.edited
    }

    /// For a state of this trace.
    pub fn account(&self, state: &State) -> Account {
        let point = self.origins[..state.point()]
            .iter()
            .rev()
            .find_map(|origin| Some((*origin)? + 1));
        let fates = state
            .fates()
            .into_iter()
            .filter_map(|(op, fate)| Some((self.origins[op]?, fate)));
        Account {
            point: point.unwrap_or(0),
            fates: fates.collect(),
        }
    }
}

impl Rework {
    fn ops(&self) -> &RangeInclusive<usize> {
        let (Self::Replace { ops, .. } | Self::RemoveLast { ops }) = self;
        ops
    }
}

struct Editor<'a> {
    recorded: &'a Trace,
    edited: Edited,
    /// The files as the edited trace leaves them so far.
    live: Image,
    time: crate::Timestamp,
    /// The temporary file that has taken the place of a recorded one.
    successors: HashMap<Ino, Ino>,
    unused_ino: u32,
    /// The name that the temporary file being written will take.
    destination: Option<Entry>,
}

impl<'a> Editor<'a> {
    fn new(recorded: &'a Trace) -> Self {
        Self {
            recorded,
            edited: Edited {
                trace: Trace::new(recorded.start.clone()),
                origins: Vec::new(),
            },
            live: recorded.start.clone(),
            time: Default::default(),
            successors: HashMap::default(),
            // Each operation makes at most one inode.
            unused_ino: recorded.start.next_ino().0 + recorded.ops.len() as u32,
            destination: None,
        }
    }

    fn push(&mut self, mut kind: OpKind, origin: Option<usize>) {
        if let OpKind::Link { ino, .. }
        | OpKind::Truncate { ino, .. }
        | OpKind::Fallocate { ino, .. }
        | OpKind::Chmod { ino, .. }
        | OpKind::Touch { ino, .. }
        | OpKind::Write { ino, .. }
        | OpKind::Sync { ino, .. } = &mut kind
        {
            *ino = self.current(*ino);
        }
        let op = Op {
            time: self.time,
            kind,
        };
        // An edit that makes the trace impossible is reported by the search.
        let _ = self.live.apply(&op);
        self.edited.trace.ops.push(op);
        self.edited.origins.push(origin);
    }

    fn current(&self, ino: Ino) -> Ino {
        self.successors.get(&ino).copied().unwrap_or(ino)
    }

    fn keep(&mut self, index: usize) {
        self.push(self.recorded.ops[index].kind.clone(), Some(index));
    }

    fn replace(&mut self, ino: Ino, ops: &RangeInclusive<usize>, index: usize) {
        let temporary =
            |name: &Entry| Entry::new(name.dir, [&*name.name, "tmp".as_ref()].join(".".as_ref()));
        match self.recorded.ops[index].kind.clone() {
            _ if index != *ops.start() => self.keep(index),
            OpKind::Create {
                at: Some(name),
                mode,
                ..
            } => {
                self.push(
                    OpKind::Create {
                        ino,
                        at: Some(temporary(&name)),
                        mode,
                    },
                    Some(index),
                );
                self.destination = Some(name);
            }
            first => {
                let old = self.live[self.current(ino)].clone();
                self.destination = old.names().first().cloned();
                self.successors.insert(ino, Ino(self.unused_ino));
                let at = self.destination.as_ref().map(temporary);
                self.push(
                    OpKind::Create {
                        ino: Ino(self.unused_ino),
                        at,
                        mode: old.mode,
                    },
                    None,
                );
                self.unused_ino += 1;
                if !matches!(first, OpKind::Truncate { len: 0, .. }) {
                    self.push(
                        OpKind::Write {
                            ino,
                            offset: 0,
                            data: old.content().cloned().unwrap_or_default(),
                        },
                        None,
                    );
                    self.keep(index);
                }
            }
        }
        if let Some(to) = self.destination.take_if(|_| index == *ops.end()) {
            let dir = to.dir;
            for kind in [
                OpKind::fsync(ino),
                OpKind::Rename {
                    from: temporary(&to),
                    to,
                },
                OpKind::fsync(dir),
            ] {
                self.push(kind, None);
            }
        }
    }

    fn remove_last(&mut self, ops: &RangeInclusive<usize>, index: usize) {
        if index != *ops.start() {
            self.keep(index);
        }
        if index == *ops.end() {
            let sync = |editor: &mut Self, ops| {
                let mut targets: Vec<_> = sync_each(editor.recorded, ops)
                    .into_iter()
                    .map(|sync| sync.ino)
                    .collect();
                targets.sort_unstable();
                targets.dedup();
                targets
                    .into_iter()
                    .for_each(|ino| editor.push(OpKind::fsync(ino), None));
            };
            sync(self, ops.clone());
            self.keep(*ops.start());
            sync(self, *ops.start()..=*ops.start());
        }
    }
}
