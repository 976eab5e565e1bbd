//! A case: starting files and what is done to them. It is plain data, so a finding can carry it.

use std::collections::BTreeMap;
use std::fmt;

use crash_replay::{Content, Image};
use serde::{Deserialize, Serialize};

use super::stage::STORE;
use super::subject::{Files, Subject};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Case<S: Subject> {
    pub subject: S,
    pub files: BTreeMap<String, Content>,
    /// Checked against the model, but never crashed. What it leaves counts as durable.
    pub setup: Vec<Move<S::Op>>,
    /// Run by one process, and crashed or failed anywhere.
    pub ops: Vec<S::Op>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Move<Op> {
    Do(Op),
    Restart,
    Damage(Damage),
}

/// Something that happens to a file behind the store's back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Damage {
    /// It strikes one of the files that may be damaged and have this in their path, if there is one.
    pub path_has: String,
    /// Which of them, counting round.
    pub pick: usize,
    pub edit: Edit,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Edit {
    Append(Content),
    CutTail(usize),
    /// Zeroes the byte at this offset, counting round.
    Zero(usize),
    Remove,
}

impl<Op> Move<Op> {
    pub(crate) fn damage(path_has: &str, edit: Edit) -> Self {
        Move::Damage(Damage {
            path_has: path_has.into(),
            pick: 0,
            edit,
        })
    }
}

impl Edit {
    /// `None` if the file goes.
    pub(super) fn applied_to(&self, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
        match *self {
            Edit::Append(ref more) => bytes.extend_from_slice(more),
            Edit::CutTail(count) => bytes.truncate(bytes.len().saturating_sub(count)),
            Edit::Zero(offset) => {
                _ = offset
                    .checked_rem(bytes.len())
                    .map(|offset| bytes[offset] = 0)
            }
            Edit::Remove => return None,
        }
        Some(bytes)
    }
}

impl<S: Subject> Case<S> {
    pub(crate) fn new(subject: S, files: Files, ops: Vec<S::Op>) -> Self {
        let files = files
            .into_iter()
            .map(|(path, bytes)| (path, bytes.into()))
            .collect();
        Case {
            subject,
            files,
            setup: Vec::new(),
            ops,
        }
    }

    pub(crate) fn after(self, setup: Vec<Move<S::Op>>) -> Self {
        Case { setup, ..self }
    }

    pub(super) fn image(&self) -> Image {
        Image::from_files(
            self.files
                .iter()
                .map(|(path, bytes)| (format!("{STORE}/{path}"), &bytes[..])),
        )
    }

    pub(super) fn bytes(&self) -> usize {
        self.files.values().map(|bytes| bytes.len()).sum()
    }

    pub(super) fn digest(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(self).expect("a case is plain data"))
    }

    // A trace's marks name operations by number. The subject's own three follow the case's.

    pub(super) fn numbers(&self) -> Vec<usize> {
        (0..self.ops.len()).collect()
    }

    pub(super) fn settle_number(&self) -> usize {
        self.ops.len()
    }

    pub(super) fn probe_number(&self) -> usize {
        self.ops.len() + 1
    }

    /// The numbers that a restarted process runs, to go on with `numbers`.
    pub(super) fn after_restart(&self, numbers: impl IntoIterator<Item = usize>) -> Vec<usize> {
        self.subject
            .recover()
            .map(|_| self.ops.len() + 2)
            .into_iter()
            .chain(numbers)
            .collect()
    }

    pub(super) fn op(&self, number: usize) -> S::Op {
        match number.checked_sub(self.ops.len()) {
            None => self.ops[number].clone(),
            Some(0) => self.subject.settle(),
            Some(1) => self.subject.probe(),
            Some(_) => self
                .subject
                .recover()
                .expect("only a subject that recovers has this number"),
        }
    }
}

impl<Op: fmt::Display> fmt::Display for Move<Op> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Move::Do(op) => op.fmt(f),
            Move::Restart => f.write_str("restart"),
            Move::Damage(Damage { edit, .. }) => match edit {
                Edit::Append(bytes) => {
                    write!(f, "damage: a file gains \"{}\"", bytes.escape_ascii())
                }
                Edit::CutTail(count) => write!(f, "damage: a file loses its last {count} bytes"),
                Edit::Zero(_) => f.write_str("damage: a byte of a file is zeroed"),
                Edit::Remove => f.write_str("damage: a file is deleted"),
            },
        }
    }
}

/// Starting files, from paths and texts.
pub(crate) fn files<const N: usize>(files: [(&str, &str); N]) -> Files {
    files
        .into_iter()
        .map(|(path, text)| (path.into(), text.into()))
        .collect()
}
