//! What the gate needs to know about a store. A subject is a row of the gate's matrix.

use std::fmt::{Debug, Display};
use std::ops::RangeInclusive;
use std::path::Path;

use arbitrary::Unstructured;
pub(crate) use crashgate_model::Files;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::case::Case;
use super::plants::Plant;
use super::profile::{Effort, Profile};
use super::stage::{Mount, Site, Stage};
use super::suites::binary::CommandLine;
use crate::store::disk::LeaseKind;

/// What an operation tells its caller, in any form that the store and the model agree on.
/// The model gives `None` where it has no opinion.
pub(crate) type Answer = Option<String>;

/// A layout, driven as a real store and as a reference model side by side.
///
/// A value holds one case's settings, such as a key or a threshold. Paths are relative to the
/// store's folder. Where a method returns `Err(String)`, that is why a property does not hold.
pub(crate) trait Subject:
    Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static
{
    /// Its name on the command line.
    const LAYOUT: &'static str;
    /// The kinds of random case. The first serves every suite; the others add crash checks.
    const FAMILIES: &'static [Family];
    /// Steps and [`Site::note`]s that a run must reach, or its verdict is `incomplete`.
    const MUST_REACH: &'static [&'static str];
    /// Syncs whose loss no scenario can show, each with the reason.
    const REDUNDANT_SYNCS: &'static [(&'static str, &'static str)] = &[];
    /// What the report must say that the gate leaves out.
    const NOT_CHECKED: &'static [&'static str] = &[];

    type Stage: Stage;
    /// Displays as a few words, for accounts of failures.
    type Op: Clone + Debug + Display + Serialize + DeserializeOwned + Send + Sync;
    /// One process's handle.
    type Store;
    /// All that a reader gets.
    type View: Debug + Send;
    type Model: Clone + Send + Sync;

    /// False for leases and temporary files, which no count or comparison includes.
    fn is_data(path: &str) -> bool;

    // The store.

    /// Must not touch the disk: opening is part of the first operation.
    fn open(&self, site: &Site) -> Self::Store;
    fn apply(&self, store: &mut Self::Store, op: &Self::Op) -> crate::Result<Answer>;
    /// Reads with no repair first.
    fn observe(&self, store: &mut Self::Store) -> crate::Result<Self::View>;
    /// Whether the format lets this handle overlook damage done now. If so, it is opened anew after any.
    fn may_overlook_damage(_store: &Self::Store) -> bool {
        false
    }
    /// What a restarted process does first, if anything.
    fn recover(&self) -> Option<Self::Op> {
        None
    }
    fn settle(&self) -> Self::Op;
    /// A write of one record that no scenario or generator uses.
    fn probe(&self) -> Self::Op;
    /// The path of the lease that `op` takes.
    fn lease(&self, _op: &Self::Op) -> Option<(String, LeaseKind)> {
        None
    }

    // The model.

    /// The model of whatever is on disk, at the start and after damage.
    fn load(&self, disk: &Mount) -> Result<Self::Model, String>;
    fn step(&self, model: &mut Self::Model, op: &Self::Op) -> Answer;
    /// Kept: `disk` holds all of `before`, each record in flight whole or not at all, and nothing
    /// else. Returns the model with the records that landed.
    fn landed(
        &self,
        before: &Self::Model,
        in_flight: Option<&Self::Op>,
        disk: &Mount,
    ) -> Result<Self::Model, String>;
    /// Readable: a reader may see `view`.
    fn accepts(&self, model: &Self::Model, view: &Self::View) -> Result<(), String>;
    /// Convergent: `disk` holds the canonical bytes of a model that has just settled.
    fn is_canonical(&self, model: &Self::Model, disk: &Mount) -> Result<(), String>;
    /// Stable: what a second settle must leave as it is.
    fn fingerprint(&self, disk: &Mount) -> Result<Files, String> {
        disk.files(Self::is_data)
    }

    // Cases.

    /// One small case for each step of each protocol. These are searched whole, unless [`Effort::sample`] is set.
    fn scenarios() -> Vec<Scenario<Self>>;
    fn races() -> Vec<Race<Self>>;
    fn plants() -> Vec<Plant>;
    /// Settings and starting files for a random case of the named family.
    fn arbitrary_start(family: &str, u: &mut Unstructured<'_>) -> arbitrary::Result<(Self, Files)>;
    fn arbitrary_op(
        &self,
        earlier: &[&Self::Op],
        u: &mut Unstructured<'_>,
    ) -> arbitrary::Result<Self::Op>;
    /// Whether random damage may strike this file.
    fn may_damage(path: &str) -> bool {
        Self::is_data(path)
    }
    /// A case that puts raw bytes before every reader.
    fn raw_case(bytes: &[u8]) -> Case<Self>;
    /// Inputs for [`raw_case`](Subject::raw_case) that are worth mutating.
    fn seeds() -> Vec<Vec<u8>>;
    /// Maintenance on a copy of a user's own store. `key` is `--key`, or empty.
    fn rehearsal(path: &Path, key: &[String]) -> crate::Result<Case<Self>>;

    /// A part of a rehearsal that is too large to crash whole, for the crash and faults suites.
    fn excerpt(_rehearsal: &Case<Self>) -> crate::Result<Option<Case<Self>>> {
        Ok(None)
    }

    fn effort(profile: Profile) -> Effort {
        Effort::of(profile)
    }
}

/// A kind of random case.
pub(crate) struct Family {
    pub name: &'static str,
    /// How many operations, restarts and acts of damage lead up to the recorded operations.
    pub setup: RangeInclusive<usize>,
    pub ops: RangeInclusive<usize>,
    /// How many cases the crash suite searches in the quick, ci and nightly profiles.
    pub crash_sequences: [usize; 3],
}

pub(crate) struct Scenario<S: Subject> {
    pub name: &'static str,
    pub case: Case<S>,
    /// Whether to also run it twice, first by a writer that never syncs, as the originals do not.
    /// The second run finds nothing to change, and must make it durable all the same.
    pub adopts_unsynced_work: bool,
    /// A command to put through `crashgate check`, on the files that the setup leaves.
    pub command: Option<CommandLine>,
}

impl<S: Subject> Scenario<S> {
    pub(crate) fn new(name: &'static str, case: Case<S>) -> Self {
        Scenario {
            name,
            case,
            adopts_unsynced_work: false,
            command: None,
        }
    }

    /// See [`CommandLine`].
    pub(crate) fn also_typed(self, arguments: &str, stdin: &str, read: &str) -> Self {
        Scenario {
            command: Some(CommandLine {
                arguments: arguments.into(),
                stdin: stdin.into(),
                read: read.into(),
            }),
            ..self
        }
    }

    pub(crate) fn adopting_unsynced_work(self) -> Self {
        Scenario {
            adopts_unsynced_work: true,
            ..self
        }
    }
}

/// Processes that run at once, after the case's setup. Each write should hold one record.
pub(crate) struct Race<S: Subject> {
    pub name: &'static str,
    pub case: Case<S>,
    /// At most four.
    pub actors: Vec<Actor>,
}

/// The numbers are positions in the case's operations.
#[derive(Clone, Debug, Serialize, serde::Deserialize)]
pub(crate) enum Actor {
    Writer(Vec<usize>),
    /// Knows only the lease, and gives up if it is taken.
    Foreign(usize),
    Reader,
}
