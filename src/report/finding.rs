//! A violation that the gate found, as a reviewer reads it.

use std::fmt;

use crash_replay::ModelSet;
use crash_replay::check::{FileView, Step};
use serde::{Deserialize, Serialize};

use super::Suite;
use super::selection::named_as_in_json;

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
    pub file: Option<FileView>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TracedOperation {
    pub text: String,
    pub fate: Fate,
    /// Its part in the finding.
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Fate {
    /// A sync covered it, or it is a sync.
    Durable,
    /// It reached the disk, whether or not a sync promised that.
    Kept,
    Partly,
    Lost,
    /// The file that it changed is not in this state.
    Moot,
    /// It is something that the outside world saw.
    Mark,
    /// The crash came first.
    NotReached,
}

named_as_in_json!(Fate);

impl Fate {
    pub(super) fn is_loss(self) -> bool {
        matches!(self, Fate::Partly | Fate::Lost)
    }

    pub(super) fn in_words(self) -> &'static str {
        match self {
            Fate::Durable => "synced",
            Fate::Kept => "took effect",
            Fate::Partly => "only in part",
            Fate::Lost => "lost",
            Fate::Moot => "its file is gone",
            Fate::Mark => "seen outside",
            Fate::NotReached => "not begun",
        }
    }
}

impl From<crash_replay::Fate> for Fate {
    fn from(fate: crash_replay::Fate) -> Fate {
        match fate {
            crash_replay::Fate::Kept => Fate::Kept,
            crash_replay::Fate::Partly => Fate::Partly,
            crash_replay::Fate::Lost => Fate::Lost,
            crash_replay::Fate::Moot => Fate::Moot,
        }
    }
}

impl From<&Step> for TracedOperation {
    fn from(step: &Step) -> TracedOperation {
        let fate = step.fate.map_or(Fate::NotReached, Fate::from);
        TracedOperation {
            text: step.label(),
            fate,
            note: step.note.clone(),
        }
    }
}

impl fmt::Display for Property {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "not {}", format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{}, {} suite, {}",
            self.layout, self.suite, self.scenario
        )?;
        self.account
            .iter()
            .try_for_each(|step| writeln!(f, "     {step}"))?;
        writeln!(f, "   {}: {}", self.property, self.summary)?;
        self.folder.iter().try_for_each(|folder| {
            writeln!(f, "   crashgate replay {}", super::text::shell_word(folder))
        })
    }
}
