//! The oracles: which legal result a state shows, if any.
//!
//! An oracle only says what it sees. Whether that honours what the program had promised is decided in one place, the
//! panel, for all of them. To add an oracle, implement [`Oracle`] in a file here and list it in [`invariants`].
//! Its settings come from `OracleSpec`, which is saved with each finding.

mod assert;
mod files;
mod items;
mod next_write;
mod one_line;
mod read;
mod reader;
mod reading;

use super::commands::Commands;
use super::promise::{Commit, Promise};
use crate::sandbox::Sandbox;
use crate::{Digest, Image, NoVerdict, Output, Program};
use assert::AssertOracle;
pub(super) use assert::assert_command;
use files::FilesOracle;
pub(super) use items::{Records, holds_word};
pub(super) use read::{ReadOracle, SavedResult};
pub(super) use reader::{Observation, Reader};
pub(super) use reading::{Mask, Reading, failure, server_failure};

/// One way of judging a state.
pub(super) trait Oracle: Sync {
    /// Which one it is.
    fn kind(&self) -> OracleKind;

    /// What the files show. It may depend on no more of the promise than [`sees`](Self::sees) covers.
    fn observe(&self, files: &Image, promise: &Promise) -> Result<Observed, NoVerdict>;

    /// A digest of all that it uses of a promise. An observation is reused for equal files and equal digests.
    fn sees(&self, _promise: &Promise) -> Digest {
        Digest::default()
    }

    /// The command with which it opens a state, if it runs one. What that changes is a recovery.
    fn opener(&self, _sandbox: &Sandbox, _promise: &Promise) -> Result<Option<Program>, NoVerdict> {
        Ok(None)
    }
}

/// The oracles that there are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OracleKind {
    Read,
    Assert,
    /// The comparison of bytes.
    Files,
}

/// A legal result that a state looks like.
#[derive(Clone, Copy)]
pub(super) struct Likeness {
    pub commit: Commit,
    /// Whether it may hold the write of `--then` too.
    pub has_next_write: bool,
}

/// What an oracle made of a state.
#[derive(Clone)]
pub(super) struct Observed {
    pub shown: Shown,
    /// Whether it may have changed the files as it opened them.
    pub has_recovered: bool,
}

/// What a state shows. Each text says what the oracle saw.
#[derive(Clone)]
pub(super) enum Shown {
    /// Any of these results, which all look the same. With no `words`, the commit says enough.
    Legal {
        like: Vec<Likeness>,
        words: Option<String>,
    },
    /// An invariant holds, which says nothing of how far the program had come.
    Holds,
    /// The read succeeds, and prints no legal result.
    Wrong(String),
    /// The oracle refuses it.
    Refused(String),
    /// The read is right, and `--then` goes wrong on the same files.
    WrongAfterNextWrite(String),
    /// A command never ended.
    Hung(String),
}

impl Shown {
    /// A legal result, to an oracle that has no way to miss the write of `--then`.
    pub fn legal(commit: Commit, words: impl Into<String>) -> Self {
        let likeness = Likeness {
            commit,
            has_next_write: true,
        };
        Self::Legal {
            like: vec![likeness],
            words: Some(words.into()),
        }
    }
}

/// The states of the clean run from which the oracles learn what is legal.
pub(super) struct References<'a> {
    pub before: &'a Image,
    pub after: &'a Image,
    /// What the whole run promised. Absent for a saved finding, whose oracles were tried on the clean run before.
    pub promise: Option<&'a Promise>,
    /// What `--read` printed while the server still ran. Its files are a crash state even then, since it is killed.
    pub live_read: Option<&'a Output>,
}

/// The oracles that the user asked for, in the order in which they judge. It refuses those that reject a clean run.
pub(super) fn build<'a>(
    commands: &'a Commands,
    references: &References,
    read: Option<&'a ReadOracle>,
) -> Result<Vec<Box<dyn Oracle + 'a>>, NoVerdict> {
    let mut oracles: Vec<Box<dyn Oracle>> = Vec::new();
    if let Some(read) = read {
        oracles.push(Box::new(read));
    }
    oracles.extend(invariants(commands, references)?);
    if oracles.is_empty() {
        let ignored = commands.spec.ignored_paths()?;
        oracles.push(Box::new(FilesOracle::new(references, ignored)));
    }
    Ok(oracles)
}

/// The oracles that judge a state by itself, with no legal results to compare it with. So they judge the end of a
/// race too, whose legal results are those of the serial orders.
pub(super) fn invariants<'a>(
    commands: &'a Commands,
    references: &References,
) -> Result<Vec<Box<dyn Oracle + 'a>>, NoVerdict> {
    let mut oracles: Vec<Box<dyn Oracle>> = Vec::new();
    if let Some(command) = &commands.spec.assert {
        oracles.push(Box::new(AssertOracle::new(commands, command, references)?));
    }
    Ok(oracles)
}
