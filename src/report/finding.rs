//! A violation that the gate found, as a reviewer reads it.

use std::fmt;

use crash_replay::ModelSet;
use serde::{Deserialize, Serialize};

use super::Suite;

/// How much of each version of a file a finding shows.
const SHOWN_BYTES_MAX: usize = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Finding {
    pub suite: Suite,
    pub layout: String,
    pub scenario: String,
    /// The bug that was switched on, if any.
    pub plant: Option<String>,
    pub property: Property,
    pub summary: String,
    /// The steps that led to it.
    pub account: Vec<String>,
    pub crash: Option<Crash>,
    /// Where it is saved, for `crashgate replay`.
    pub folder: Option<String>,
}

/// What the gate asserts of every state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Property {
    Kept,
    Readable,
    Convergent,
    Stable,
    /// No panic, deadlock, swallowed error or stray temporary file.
    Sound,
}

/// A failing crash state, and what of its trace reached the disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Crash {
    pub fs: ModelSet,
    pub operations: Vec<TracedOperation>,
    pub file: Option<FileVersions>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TracedOperation {
    pub text: String,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Fate {
    /// A sync covered it, or it is a sync.
    Durable,
    /// It reached the disk with no sync.
    Kept,
    Partly,
    Lost,
    /// It is something that the outside world saw.
    Mark,
    /// The crash came first.
    NotReached,
}

/// The file that shows a finding best. `None` is a missing file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FileVersions {
    pub path: String,
    pub before: Option<String>,
    pub after: Option<String>,
    pub crashed: Option<String>,
}

impl FileVersions {
    pub(crate) fn new(path: &str, versions: [Option<&[u8]>; 3]) -> FileVersions {
        let show = |bytes: &[u8]| {
            let (shown, rest) = bytes.split_at(bytes.len().min(SHOWN_BYTES_MAX));
            let more =
                if rest.is_empty() { String::new() } else { format!("… and {} more bytes", rest.len()) };
            String::from_utf8_lossy(shown).into_owned() + &more
        };
        let [before, after, crashed] = versions.map(|version| version.map(show));
        FileVersions { path: path.into(), before, after, crashed }
    }
}

impl fmt::Display for Property {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "not {}", format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}, {} suite, {}", self.layout, self.suite, self.scenario)?;
        self.account.iter().try_for_each(|step| writeln!(f, "     {step}"))?;
        writeln!(f, "   {}: {}", self.property, self.summary)?;
        self.folder
            .iter()
            .try_for_each(|folder| writeln!(f, "   crashgate replay {}", super::text::shell_word(folder)))
    }
}
