//! A violation that the gate found, as a reviewer reads it.

use std::fmt;

use crash_replay::ModelSet;
use crash_replay::{FileView, Step};
use serde::{Deserialize, Serialize};

use super::Suite;
use super::selection::{command_of_test, named_as_in_json};
use crate::signature::Signature;

/// A violation, and where in the matrix it showed. It displays as a short account.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// The suite that found it.
    pub suite: Suite,
    /// The name of the store.
    pub layout: String,
    /// The name of the case, or of its kind.
    pub scenario: String,
    /// The bug that was switched on, if any.
    pub plant: Option<String>,
    /// What does not hold.
    pub property: Property,
    /// What was seen.
    pub summary: String,
    /// The steps that led to it.
    pub account: Vec<String>,
    pub(crate) crash: Option<Crash>,
    /// Why it happens and what to change, as `check` would say it. Empty in a report of version 0.1.
    #[serde(default)]
    pub causes: Vec<crash_replay::Finding>,
    /// What tells it from other findings. Only that of a [`Subject`](crate::Subject) has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) signature: Option<Signature>,
    /// How often it repeats. `None` in a finding of version 0.1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeats: Option<Repeats>,
    /// Where it is saved, to be replayed.
    pub folder: Option<String>,
    /// The test that found it, if a [`Gate`](crate::Gate) did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) test: Option<String>,
    /// The content of its `finding.json`.
    #[serde(skip)]
    pub(crate) saved: Option<Vec<u8>>,
}

/// What the gate asserts of every state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Property {
    /// All that was acknowledged is there, what was in flight is whole or absent, and nothing else appears.
    Kept,
    /// A reader sees that with no repair first.
    Readable,
    /// Recovering, repeating the interrupted operation and settling gives the model's bytes.
    Convergent,
    /// A second settle changes nothing, and a further write is kept.
    Stable,
    /// No panic, hang, deadlock, swallowed error or stray temporary file.
    Sound,
}

impl Property {
    pub(crate) const ALL: [Property; 5] = [
        Property::Kept,
        Property::Readable,
        Property::Convergent,
        Property::Stable,
        Property::Sound,
    ];
}

/// How a finding fared when its case was run again, before it was saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Repeats {
    /// How often it was run again.
    pub runs: u32,
    /// In how many of those runs it showed.
    pub failures: u32,
}

/// A failing crash state, and what of its trace reached the disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Crash {
    pub fs: ModelSet,
    pub operations: Vec<TracedOperation>,
    pub file: Option<FileView>,
}

/// One line of a timeline.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TracedOperation {
    /// The operation in words.
    pub text: String,
    /// What became of it.
    pub fate: Fate,
    /// Its part in the finding.
    pub note: Option<String>,
    /// Where it was made: `at store.py:12 in save`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
}

/// How a timeline labels an operation in one crash state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    /// A sync covered it, or it is a sync.
    Durable,
    /// It reached the disk, whether or not a sync promised that.
    Kept,
    /// Some of it reached the disk.
    Partly,
    /// None of it did.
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
    pub(crate) fn is_loss(self) -> bool {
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
            place: crash_replay::Source::in_words(&step.sources),
        }
    }
}

impl Finding {
    /// Whether `other` would tell a reader nothing more. With no signatures, one for each layout and suite is kept.
    pub(crate) fn stands_for(&self, other: &Finding) -> bool {
        self.layout == other.layout
            && match (&self.signature, &other.signature) {
                (Some(ours), Some(theirs)) => ours.covers(theirs),
                _ => self.suite == other.suite,
            }
    }

    /// Sorts it before those that it may stand for. Of two equal ones, that of the crash suite gets a proved fix.
    pub(crate) fn rank(&self) -> Option<(usize, bool)> {
        let signature = self.signature.as_ref()?;
        Some((signature.needs_count(), self.suite == Suite::Faults))
    }

    /// Its causes, their fixes, and how often it repeats.
    pub(super) fn remarks(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for cause in &self.causes {
            lines.push(format!("cause: {}", cause.summary));
            let label = cause.fix_label();
            lines.extend(cause.fix.iter().map(|fix| format!("{label}: {fix}")));
        }
        lines.extend(self.repeats.map(|repeats| format!("it showed {repeats}")));
        lines
    }

    /// The command that runs it again, once it is saved.
    pub(super) fn replay_command(&self) -> Option<String> {
        let folder = shell_words::quote(self.folder.as_ref()?);
        Some(match &self.test {
            Some(test) => format!("CRASHGATE_REPLAY={folder} {}", command_of_test(test)),
            None => format!("crashgate replay {folder}"),
        })
    }
}

impl fmt::Display for Repeats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "again in {} of {} further runs",
            self.failures, self.runs
        )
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
        for step in &self.account {
            writeln!(f, "     {step}")?;
        }
        writeln!(f, "   {}: {}", self.property, self.summary)?;
        for line in self.remarks() {
            writeln!(f, "   {line}")?;
        }
        if let Some(command) = self.replay_command() {
            writeln!(f, "   {command}")?;
        }
        Ok(())
    }
}
