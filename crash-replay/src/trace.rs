//! What a program did to its files, by inode.

use std::io;
use std::path::PathBuf;

use foldhash::{HashMap, HashMapExt};
use serde::{Deserialize, Serialize};

use crate::text::bytes;
use crate::{Entry, Image, Ino, Mark, Op, OpKind, Special};

/// A durable starting state, and the successful calls made on it, one after another.
///
/// *Crash point* `k` lies after the first `k` operations. People see the operation with index `i` as `#i+1`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trace {
    /// The files before the first operation.
    pub start: Image,
    /// The operations.
    pub ops: Vec<Op>,
}

/// An operation that cannot follow those before it.
#[derive(Debug, thiserror::Error)]
#[error("operation #{} of the trace cannot be replayed: {cause}", index + 1)]
#[non_exhaustive]
pub struct InvalidTrace {
    /// Its index in the trace.
    pub index: usize,
    /// Why a file system would refuse it.
    pub cause: io::Error,
}

impl Trace {
    /// A trace with no operations yet.
    pub fn new(start: Image) -> Self {
        Self {
            start,
            ops: Vec::new(),
        }
    }

    /// What a running program sees after the first `point` operations.
    pub fn image_at(&self, point: usize) -> Result<Image, InvalidTrace> {
        let mut image = self.start.clone();
        for (index, op) in self.ops.iter().take(point).enumerate() {
            image
                .apply(op)
                .map_err(|cause| InvalidTrace { index, cause })?;
        }
        Ok(image)
    }

    /// What a running program sees after the last operation.
    pub fn end(&self) -> Result<Image, InvalidTrace> {
        self.image_at(self.ops.len())
    }

    /// The first `point` operations.
    pub fn cut(&self, point: usize) -> Self {
        Self {
            start: self.start.clone(),
            ops: self.ops.iter().take(point).cloned().collect(),
        }
    }

    /// Inserts an operation so that it becomes `ops[index]`, at the time of the one before it.
    pub fn insert(&mut self, index: usize, kind: OpKind) {
        let time = self.ops[..index]
            .last()
            .map(|op| op.time)
            .unwrap_or_default();
        self.ops.insert(index, Op::new(time, kind));
    }

    /// The marks among the first `point` operations.
    pub fn marks(&self, point: usize) -> impl DoubleEndedIterator<Item = &Mark> + Clone {
        self.ops[..point.min(self.ops.len())]
            .iter()
            .filter_map(|op| match &op.kind {
                OpKind::Mark(mark) => Some(mark),
                _ => None,
            })
    }

    /// Every operation in words, with the paths of its time: `#2 write todos.json.tmp, 412 bytes`.
    pub fn describe(&self) -> Vec<String> {
        let mut namer = Namer {
            image: self.start.clone(),
            last_paths: HashMap::new(),
            announces_operations: false,
        };
        let lines = self.ops.iter().enumerate().map(|(index, op)| {
            let words = namer.words(&op.kind);
            match namer.image.apply(op) {
                Ok(()) => format!("#{} {words}", index + 1),
                Err(cause) => format!("#{} {words} (impossible: {cause})", index + 1),
            }
        });
        lines.collect()
    }
}

struct Namer {
    image: Image,
    /// Names the inodes that are used after they were unlinked.
    last_paths: HashMap<Ino, String>,
    /// A store under the gate does. Of a program, only the commits are known.
    announces_operations: bool,
}

impl Namer {
    fn entry(&mut self, entry: &Entry) -> String {
        let path = self
            .image
            .entry_path(entry)
            .unwrap_or_else(|| PathBuf::from(&*entry.name));
        let path = path.display().to_string();
        if let Some(ino) = self.image.child(entry.dir, &entry.name) {
            self.last_paths.insert(ino, path.clone());
        }
        path
    }

    fn inode(&self, ino: Ino) -> String {
        match (self.image.paths(ino).first(), self.last_paths.get(&ino)) {
            _ if ino == Ino::ROOT => ".".into(),
            (Some(path), _) => path.display().to_string(),
            (None, Some(last)) => format!("{last} (deleted)"),
            (None, None) => "an unnamed file".into(),
        }
    }

    fn words(&mut self, kind: &OpKind) -> String {
        match kind {
            OpKind::Create { at: Some(at), .. } => format!("create {}", self.entry(at)),
            OpKind::Create { at: None, .. } => "create an unnamed file".into(),
            OpKind::Mkdir { at, .. } => format!("mkdir {}", self.entry(at)),
            OpKind::Symlink { at, target, .. } => {
                format!("symlink {} → {}", self.entry(at), target.display())
            }
            OpKind::Mknod { at, special, .. } => match special {
                Special::Socket => format!("bind a socket to {}", self.entry(at)),
                Special::Pipe => format!("mkfifo {}", self.entry(at)),
            },
            OpKind::Link { ino, at } => format!("link {} as {}", self.inode(*ino), self.entry(at)),
            OpKind::Unlink { at } => format!("unlink {}", self.entry(at)),
            OpKind::Rmdir { at } => format!("rmdir {}", self.entry(at)),
            OpKind::Rename { from, to } => {
                format!("rename {} → {}", self.entry(from), self.entry(to))
            }
            OpKind::Exchange { a, b } => format!("exchange {} ↔ {}", self.entry(a), self.entry(b)),
            OpKind::Truncate { ino, len } => {
                format!("truncate {} to {}", self.inode(*ino), bytes(*len))
            }
            OpKind::Fallocate { ino, len, .. } => {
                format!("fallocate {}, {}", self.inode(*ino), bytes(*len))
            }
            OpKind::Chmod { ino, mode } => format!("chmod {} to {mode:o}", self.inode(*ino)),
            OpKind::SetAttributes {
                ino, attributes, ..
            } => {
                let before = self.image.node(*ino).map(|node| node.attributes.owner);
                match before == Some(attributes.owner) {
                    true => format!("change an extended attribute of {}", self.inode(*ino)),
                    false => format!("chown {}", self.inode(*ino)),
                }
            }
            OpKind::Touch { ino, .. } => format!("touch {}", self.inode(*ino)),
            OpKind::Write { ino, offset, data } => {
                let place = if *offset == 0 {
                    String::new()
                } else {
                    format!(" at {offset}")
                };
                format!(
                    "write {}, {}{place}",
                    self.inode(*ino),
                    bytes(data.len() as u64)
                )
            }
            OpKind::Sync {
                ino,
                data_only,
                range,
                ..
            } => {
                let part = range
                    .as_ref()
                    .map(|it| format!(", bytes {} to {}", it.start, it.end));
                let call = if *data_only { "fdatasync" } else { "fsync" };
                format!("{call} {}{}", self.inode(*ino), part.unwrap_or_default())
            }
            OpKind::SyncAll => "sync everything".into(),
            OpKind::SyncFailed { ino } => format!("fsync {} fails", self.inode(*ino)),
            OpKind::Mark(Mark::Output(text)) => format!("print {}", bytes(text.len() as u64)),
            OpKind::Mark(Mark::Exit(code)) => format!("exit {code}"),
            OpKind::Mark(Mark::Item(item)) => format!("acknowledge `{item}`"),
            OpKind::Mark(Mark::Committing(number)) => format!("begin commit {number}"),
            OpKind::Mark(Mark::Durable { models, commit }) => match commit {
                &usize::MAX => format!("the new data is on the disk, on {models}"),
                _ => format!("commit {commit} is on the disk, on {models}"),
            },
            OpKind::Mark(Mark::Restart) => "restart".into(),
            OpKind::Mark(Mark::NextWrite) => "begin the next write".into(),
            OpKind::Mark(Mark::Began(number)) => {
                self.announces_operations = true;
                format!("begin operation {number}")
            }
            OpKind::Mark(Mark::Acknowledged(number)) if self.announces_operations => {
                format!("acknowledge operation {number}")
            }
            OpKind::Mark(Mark::Acknowledged(number)) => format!("acknowledge commit {number}"),
        }
    }
}
