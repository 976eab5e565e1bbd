//! How the gate drives one store beside its model. Every suite is generic over this trait.

use std::fmt::{Debug, Display};
use std::path::Path;

use arbitrary::Unstructured;
use crash_replay::explore::Version;
use crashgate_vfs::Vfs;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::case::Damage;
use crate::command::Command;
use crate::env::Env;
use crate::error::Result;
use crate::fixed::FixedCase;
use crate::mount::{Files, Mount, in_store};

/// What an operation tells its caller, in any form that the store and the model agree on.
/// The model gives `None` where it has no opinion.
pub type Answer = Option<String>;

/// How the gate sees what a store does to its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// The store does its own I/O on [`Env::path`]. It runs in a child process under the recorder,
    /// which needs Linux, and each crash state is written to real files.
    Recorded,
    /// The store does all its I/O through [`Env::open`] or [`Env::vfs`]. It runs in memory, where
    /// loom can interleave its calls.
    Simulated,
}

/// A lock that is a file or a directory, as another program takes it.
pub struct Lease {
    /// Relative to the store's folder.
    pub path: String,
    /// What the file holds. `None` if the lease is a directory.
    pub content: Option<String>,
}

/// Whether the model expects the store to refuse some files or an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    /// It must not.
    Forbidden,
    /// The format leaves it to the store.
    Allowed,
    /// It must.
    Required,
}

/// A store whose files the model can read, driven side by side with that model.
///
/// A value holds one case's settings, such as a key or a threshold. Paths are relative to the
/// store's folder. Where a method returns `Err(String)`, that is why a property does not hold.
pub trait Layout: Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// How its I/O is seen.
    const BACKEND: Backend;
    /// How the names of its leases end. Accounts leave leases out.
    const LEASE_SUFFIX: Option<&'static str> = None;
    /// How the names of its temporary files end. An operation that fails must leave none behind.
    const TEMPORARY_SUFFIX: Option<&'static str> = None;
    /// Whether the gate knows the store only by its calls, and the model cannot read its files.
    ///
    /// Only a new process can then show what was kept. Its folder is made for it, its runs need not
    /// repeat call for call, and each trial gets a process of its own, in case the store hangs or aborts.
    const IS_BLACK_BOX: bool = false;
    /// Its checks that need no model.
    const FIXED_CASES: &'static [FixedCase] = &[];

    /// An operation. It displays as a few words, for accounts of failures.
    type Op: Clone + Debug + Display + Serialize + DeserializeOwned + Send + Sync;
    /// One process's handle.
    type Store;
    /// All that a reader gets.
    type View: Debug + Send;
    /// What the store should hold.
    type Model: Clone + Send + Sync;

    /// False for leases and temporary files, which no count or comparison includes.
    fn is_data(path: &str) -> bool;
    /// Whether random damage may strike this file.
    fn may_damage(path: &str) -> bool {
        Self::is_data(path)
    }

    /// Whether no other program ever writes a file of this name, so that none can leave it unsynced.
    fn is_ours_alone(_name: &str) -> bool {
        false
    }

    /// Random damage of the layout's own, or `None` for the gate's.
    fn arbitrary_damage(&self, _u: &mut Unstructured<'_>) -> arbitrary::Result<Option<Damage>> {
        Ok(None)
    }

    /// The symbolic links that a case starts with, each with its target.
    fn links(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    // The store.

    /// A new process's handle. This must not touch the disk: opening is part of the first operation.
    fn open(&self, env: &Env) -> Self::Store;
    /// Makes one operation. `Ok` acknowledges it.
    fn apply(&self, store: &mut Self::Store, op: &Self::Op) -> Result<Answer>;
    /// Reads everything, with no repair first.
    fn observe(&self, store: &mut Self::Store) -> Result<Self::View>;
    /// Whether the format lets this handle overlook damage done now. If so, it is opened anew after any.
    fn may_overlook_damage(_store: &Self::Store) -> bool {
        false
    }
    /// What a restarted process does first, if anything.
    fn recover(&self) -> Option<Self::Op> {
        None
    }
    /// The maintenance that brings the files to their canonical bytes, if there is one.
    fn settle(&self) -> Option<Self::Op> {
        None
    }
    /// A write that shows whether a recovered store still works. No case should make the same one.
    fn probe(&self) -> Self::Op;
    /// The lease that another program would take for `op`, as the process that `vfs` belongs to.
    fn foreign_lease(&self, _op: &Self::Op, _vfs: &dyn Vfs) -> Option<Lease> {
        None
    }

    // The program that the gate runs in, if it has commands for this store.

    /// Each way to type `op` with these settings, its dry runs and refusals, and any reads to try beside it.
    /// A flag and its value are one word.
    fn commands(&self, _op: &Self::Op) -> Vec<Command> {
        Vec::new()
    }
    /// Reads everything by commands. `run` takes arguments that are parted by spaces, and returns the output.
    fn observe_by_commands(
        &self,
        _run: &mut dyn FnMut(&str) -> Result<String>,
    ) -> Result<Self::View> {
        Err("this layout has no command that reads".into())
    }

    // The model.

    /// The model of whatever is on disk, at the start and after damage.
    fn load(&self, disk: &Mount) -> Result<Self::Model, String>;
    /// Makes one operation on the model.
    fn step(&self, model: &mut Self::Model, op: &Self::Op) -> Answer;
    /// Whether acknowledging `op` on `before` promises that all which it found is durable, a killed process's work
    /// too. A read or a refusal changes nothing, and promises nothing.
    fn vouches(&self, _before: &Self::Model, _op: &Self::Op) -> bool {
        true
    }
    /// Kept: `disk` holds all of `before`, each record in flight whole or not at all, and nothing
    /// else. Returns the model with the records that landed.
    fn landed(
        &self,
        before: &Self::Model,
        in_flight: Option<&Self::Op>,
        disk: &Mount,
    ) -> Result<Self::Model, String>;
    /// The same where earlier work was never synced, so that one power cut may have shaped both. `before` is then
    /// one of the things that the earlier work may have left by itself, and parts of the `unfinished` operations
    /// may be back.
    fn landed_on_unsynced_work(
        &self,
        before: &Self::Model,
        in_flight: Option<&Self::Op>,
        _unfinished: &[Self::Op],
        disk: &Mount,
    ) -> Result<Self::Model, String> {
        self.landed(before, in_flight, disk)
    }
    /// Readable: a reader may see `view`.
    fn accepts(&self, model: &Self::Model, view: &Self::View) -> Result<(), String>;
    /// Takes note of an accepted `view`, in a model that could not tell from the files what had landed.
    fn learn(&self, _model: &mut Self::Model, _view: &Self::View) {}
    /// Convergent: `disk` holds the canonical bytes of a model that has just settled.
    fn is_canonical(&self, model: &Self::Model, disk: &Mount) -> Result<(), String>;
    /// Stable: what a second settle must leave as it is.
    fn fingerprint(&self, disk: &Mount) -> Result<Files, String> {
        disk.files(Self::is_data)
    }
    /// For raw inputs: whether the store is to refuse `op`, or a read if that is `None`, on these data
    /// `files`. A refusal must change none of them.
    fn refusal(&self, _files: &Files, _op: Option<&Self::Op>) -> Refusal {
        Refusal::Forbidden
    }

    // Telling states apart. The paths of a `Version` begin with the name of the store's folder.

    /// Bytes that two models share only if they are equal, so that a state is judged once whatever led to it.
    /// Without them no search of this layout merges its states.
    fn identify(&self, _model: &Self::Model) -> Option<Vec<u8>> {
        None
    }
    /// For a closure: rewrites the counters and times that grow for ever, and that neither the store nor the
    /// model tells from others in the same order.
    fn rename(_files: &mut [Version]) {}
    /// For a closure: rewrites what the model tells apart, though the store acts alike on it, such as the bytes of
    /// a torn line. Every such state is judged, and moves are made from one of them.
    fn merge(_files: &mut [Version]) {}
    /// For a closure: whether `op` may be made on these files, if they are to hold at most `records_max` records.
    fn has_room(_op: &Self::Op, _files: &[Version], _records_max: usize) -> bool {
        true
    }
}

/// Whether a path of an image is a lease, a temporary file or a bare folder.
pub(crate) fn is_side_path<L: Layout>(path: &Path) -> bool {
    !in_store(path).is_some_and(L::is_data)
}

/// Whether a path, or a line that describes a call, names a lease.
pub(crate) fn names_a_lease<L: Layout>(text: &str) -> bool {
    L::LEASE_SUFFIX.is_some_and(|suffix| text.contains(suffix))
}
