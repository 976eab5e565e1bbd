//! A [`Subject`], and the [`Layout`] that the suites see it as.
//!
//! Nobody but the store can read its files. So where an operation was cut off, or returned an error,
//! the model holds both outcomes, and keeps both until a read shows which one came about. An operation
//! that is repeated may thus have happened twice, and one that is not idempotent raises no false alarm.

use std::fmt::{self, Debug, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::difference::{difference, window};
use super::watchdog::watch;
use crate::bugs::NO_WRITE;
use crate::compare::same_files;
use crate::env::Env;
use crate::error::Result;
use crate::layout::{Answer, Backend, Layout};
use crate::mount::{Files, Mount};

/// An account shows this many characters of an operation.
const OP_CHARACTERS_MAX: usize = 72;

/// A store, and a model of what it should hold. See [`Gate`](crate::Gate) for an example.
pub trait Subject: 'static {
    /// How the gate sees its I/O. The default suits a store that is given a path.
    const BACKEND: Backend = Backend::Recorded;

    /// One change, which the store must make whole or not at all. A finding stores it as JSON.
    type Op: Clone + Debug + Serialize + DeserializeOwned + Send + Sync;
    /// An open store. Dropping it closes it.
    type Store;
    /// All that the store holds, as plain data. The default is what a new store holds.
    type Model: Clone + Debug + Default + PartialEq + Send + Sync;

    /// Opens the store in `env`'s folder, which is empty the first time. This is also the recovery.
    fn open(env: &Env) -> Result<Self::Store>;
    /// Makes a change. `Ok` acknowledges it: from then on no crash may lose it.
    ///
    /// The gate takes any error that it did not cause for a violation. So where an operation does not
    /// apply, as in removing a key that is not there, do nothing and return `Ok`.
    fn apply(store: &mut Self::Store, op: &Self::Op) -> Result<()>;
    /// Makes the same change to the model.
    fn step(model: &mut Self::Model, op: &Self::Op);
    /// Reads all that the store holds.
    fn observe(store: &mut Self::Store) -> Result<Self::Model>;

    /// Whether this operation, once acknowledged, makes itself and all before it durable. By default every one does.
    ///
    /// After a crash or an error, the store may hold any state that it has had since the last barrier. A store that
    /// is closed cleanly must still keep everything.
    fn is_barrier(_op: &Self::Op) -> bool {
        true
    }
    /// As [`apply`](Subject::apply), with what the operation returned in any form that
    /// [`expected_answer`](Subject::expected_answer) shares. The gate calls only this one.
    fn apply_and_answer(store: &mut Self::Store, op: &Self::Op) -> Result<Answer> {
        Self::apply(store, op).map(|()| None)
    }
    /// What the operation must return on a store that holds `model`. `None` accepts any answer.
    fn expected_answer(_model: &Self::Model, _op: &Self::Op) -> Answer {
        None
    }
    /// A folder that every case starts from, such as one that an older version wrote, and what it holds. Its files
    /// are copied, and its first opening is crashed like any other.
    fn start() -> Option<(PathBuf, Self::Model)> {
        None
    }
    /// Maintenance, such as a compaction, to make after every recovery.
    fn settle() -> Option<Self::Op> {
        None
    }
    /// The files that [`settle`](Subject::settle) must leave for this model, whatever the history.
    fn canonical(_model: &Self::Model) -> Option<Files> {
        None
    }
    /// False for lock files and temporary files. They are left out of comparisons, get no junk, and are
    /// tried absent, empty and whole but not torn, which saves much time.
    fn is_data(_path: &str) -> bool {
        true
    }
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct BlackBox<S: Subject> {
    pub probe: S::Op,
    /// A barrier to follow a probe that is none, since only the loss of what is durable can be seen.
    #[serde(default)]
    pub flush: Option<S::Op>,
}

/// What a store holds before any operation.
pub(super) fn first_model<S: Subject>() -> S::Model {
    S::start().map(|(_, model)| model).unwrap_or_default()
}

/// Opening is an operation of its own, since it recovers, and so can be crashed and failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Call<Op> {
    Open,
    Apply(Op),
    /// An operation, and then a barrier that changes nothing.
    Flushed(Op, Op),
}

impl<Op> Call<Op> {
    fn ops(&self) -> Vec<&Op> {
        match self {
            Call::Open => Vec::new(),
            Call::Apply(op) => vec![op],
            Call::Flushed(op, flush) => vec![op, flush],
        }
    }
}

/// One process. It opens the store when it first needs it.
pub(super) struct Process<S: Subject> {
    env: Env,
    store: Option<S::Store>,
    /// Set for the length of each call, so it stays set after one that panicked.
    is_in_a_call: bool,
}

/// What the store may hold.
#[derive(Clone)]
pub(super) struct Possible<Model> {
    /// Never empty.
    now: Vec<Model>,
    /// What it has held since its last barrier, and may hold again after a crash.
    unflushed: Vec<Model>,
}

impl<Model> Possible<Model> {
    fn only(model: Model) -> Self {
        let (now, unflushed) = (vec![model], Vec::new());
        Possible { now, unflushed }
    }
}

/// A model need not be `Hash` or `Ord`.
fn add_new<Model: Clone + PartialEq>(models: &mut Vec<Model>, more: &[Model]) {
    for model in more {
        if !models.contains(model) {
            models.push(model.clone());
        }
    }
}

impl<S: Subject> Process<S> {
    fn store(&mut self) -> Result<&mut S::Store> {
        let store = match self.store.take() {
            Some(store) => store,
            None => {
                let _watched = watch("opening");
                S::open(&self.env)?
            }
        };
        Ok(self.store.insert(store))
    }

    /// Makes one call on the open store.
    fn call<T>(
        &mut self,
        what: &'static str,
        call: impl FnOnce(&mut S::Store) -> Result<T>,
    ) -> Result<T> {
        self.is_in_a_call = true;
        let result = self.store().and_then(|store| {
            let _watched = watch(what);
            call(store)
        });
        self.is_in_a_call = false;
        result
    }
}

impl<S: Subject> Drop for Process<S> {
    fn drop(&mut self) {
        let _watched = watch("closing");
        let close = AssertUnwindSafe(|| self.store = None);
        match self.is_in_a_call {
            // Its locks are poisoned now. A second panic would take the place of the first, and lose its story.
            true => _ = catch_unwind(close),
            false => close(),
        }
    }
}

impl<S: Subject> Layout for BlackBox<S> {
    const BACKEND: Backend = S::BACKEND;
    const IS_BLACK_BOX: bool = true;

    type Op = Call<S::Op>;
    type Store = Process<S>;
    type View = S::Model;
    type Model = Possible<S::Model>;

    fn is_data(path: &str) -> bool {
        S::is_data(path)
    }

    fn open(&self, env: &Env) -> Process<S> {
        let env = env.clone();
        Process {
            env,
            store: None,
            is_in_a_call: false,
        }
    }

    fn apply(&self, process: &mut Process<S>, call: &Self::Op) -> Result<Answer> {
        let drops_writes = process.env.planted_bug() == Some(NO_WRITE);
        process.store()?;
        let mut answer = None;
        for op in call.ops().into_iter().filter(|_| !drops_writes) {
            answer = process.call("an operation", |store| S::apply_and_answer(store, op))?;
        }
        Ok(answer)
    }

    fn observe(&self, process: &mut Process<S>) -> Result<S::Model> {
        process
            .store()
            .map_err(|error| format!("the store does not open: {error}"))?;
        process.call("reading", S::observe)
    }

    fn recover(&self) -> Option<Self::Op> {
        Some(Call::Open)
    }

    fn settle(&self) -> Option<Self::Op> {
        S::settle().map(Call::Apply)
    }

    fn probe(&self) -> Self::Op {
        match self.flush.clone() {
            Some(flush) => Call::Flushed(self.probe.clone(), flush),
            None => Call::Apply(self.probe.clone()),
        }
    }

    /// Every case starts from the same files, and no model outlives damage.
    fn load(&self, _: &Mount) -> Result<Self::Model, String> {
        Ok(Possible::only(first_model::<S>()))
    }

    fn step(&self, possible: &mut Self::Model, call: &Self::Op) -> Answer {
        let mut answer = None;
        for op in call.ops() {
            let answers = possible.now.iter().map(|it| S::expected_answer(it, op));
            answer = answers.into_iter().all_equal_value().ok().flatten();
            match S::is_barrier(op) {
                true => possible.unflushed.clear(),
                false => add_new(&mut possible.unflushed, &possible.now),
            }
            possible.now.iter_mut().for_each(|it| S::step(it, op));
        }
        answer
    }

    fn landed(
        &self,
        before: &Self::Model,
        in_flight: Option<&Self::Op>,
        _: &Mount,
    ) -> Result<Self::Model, String> {
        let mut possible = before.clone();
        add_new(&mut possible.now, &before.unflushed);
        if let Some(call) = in_flight {
            let mut after = before.clone();
            self.step(&mut after, call);
            add_new(&mut possible.now, &after.now);
        }
        Ok(possible)
    }

    fn accepts(&self, possible: &Self::Model, view: &S::Model) -> Result<(), String> {
        if possible.now.contains(view) {
            return Ok(());
        }
        Err(difference(view, &possible.now))
    }

    fn learn(&self, possible: &mut Self::Model, view: &S::Model) {
        *possible = Possible::only(view.clone());
    }

    fn is_canonical(&self, possible: &Self::Model, disk: &Mount) -> Result<(), String> {
        let mut compared = Ok(());
        for expected in possible.now.iter().filter_map(S::canonical) {
            compared = same_files(&expected, &disk.files(S::is_data)?);
            if compared.is_ok() {
                break;
            }
        }
        compared
    }

    /// Only a store that has canonical bytes promises that a second settle leaves its files alone.
    fn fingerprint(&self, disk: &Mount) -> Result<Files, String> {
        match S::canonical(&S::Model::default()) {
            Some(_) => disk.files(S::is_data),
            None => Ok(Files::new()),
        }
    }
}

impl<Op: Debug> Display for Call<Op> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let brief = |op: &Op| window(&format!("{op:?}"), 0, OP_CHARACTERS_MAX);
        match self {
            Call::Open => f.write_str("open"),
            _ => f.write_str(&self.ops().into_iter().map(brief).join(", then ")),
        }
    }
}

// By hand, since deriving these would ask them of `S`, which is only a name.

impl<S: Subject> Clone for BlackBox<S> {
    fn clone(&self) -> Self {
        let (probe, flush) = (self.probe.clone(), self.flush.clone());
        BlackBox { probe, flush }
    }
}

impl<S: Subject> Debug for BlackBox<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlackBox")
            .field("probe", &self.probe)
            .finish()
    }
}
