//! A [`Subject`], and the [`Layout`] that the suites see it as.
//!
//! Nobody but the store can read its files. So where an operation was cut off, or returned an error,
//! the model holds both outcomes, and keeps both until a read shows which one came about. An operation
//! that is repeated may thus have happened twice, and one that is not idempotent raises no false alarm.

use std::fmt::{self, Debug, Display};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::watchdog::watch;
use crate::bugs::NO_WRITE;
use crate::compare::same_files;
use crate::env::Env;
use crate::error::Result;
use crate::layout::{Answer, Backend, Layout};
use crate::mount::{Files, Mount};

/// An account shows this many characters of an operation.
const OP_CHARACTERS_MAX: usize = 72;
/// A difference is shown with this many characters before it, and after it.
const CONTEXT_CHARACTERS: [usize; 2] = [24, 48];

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
}

/// Opening is an operation of its own, since it recovers, and so can be crashed and failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Call<Op> {
    Open,
    Apply(Op),
}

/// One process. It opens the store when it first needs it.
pub(super) struct Process<S: Subject> {
    env: Env,
    store: Option<S::Store>,
}

/// What the store may hold. Never empty.
#[derive(Clone)]
pub(super) struct Possible<Model>(Vec<Model>);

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
}

impl<S: Subject> Drop for Process<S> {
    fn drop(&mut self) {
        let _watched = watch("closing");
        self.store = None;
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
        Process { env, store: None }
    }

    fn apply(&self, process: &mut Process<S>, call: &Self::Op) -> Result<Answer> {
        let drops_writes = process.env.planted_bug() == Some(NO_WRITE);
        let store = process.store()?;
        if let (Call::Apply(op), false) = (call, drops_writes) {
            let _watched = watch("an operation");
            S::apply(store, op)?;
        }
        Ok(None)
    }

    fn observe(&self, process: &mut Process<S>) -> Result<S::Model> {
        let store = process
            .store()
            .map_err(|error| format!("the store does not open: {error}"))?;
        let _watched = watch("reading");
        S::observe(store)
    }

    fn recover(&self) -> Option<Self::Op> {
        Some(Call::Open)
    }

    fn settle(&self) -> Option<Self::Op> {
        S::settle().map(Call::Apply)
    }

    fn probe(&self) -> Self::Op {
        Call::Apply(self.probe.clone())
    }

    /// Every case starts from an empty folder, and no model outlives damage.
    fn load(&self, _: &Mount) -> Result<Self::Model, String> {
        Ok(Possible(vec![S::Model::default()]))
    }

    fn step(&self, possible: &mut Self::Model, call: &Self::Op) -> Answer {
        if let Call::Apply(op) = call {
            for model in &mut possible.0 {
                S::step(model, op);
            }
        }
        None
    }

    fn landed(
        &self,
        before: &Self::Model,
        in_flight: Option<&Self::Op>,
        _: &Mount,
    ) -> Result<Self::Model, String> {
        let mut possible = before.clone();
        if let Some(call) = in_flight {
            let mut after = before.clone();
            self.step(&mut after, call);
            after.0.retain(|model| !before.0.contains(model));
            possible.0.extend(after.0);
        }
        Ok(possible)
    }

    fn accepts(&self, possible: &Self::Model, view: &S::Model) -> Result<(), String> {
        if possible.0.contains(view) {
            return Ok(());
        }
        Err(difference(view, &possible.0))
    }

    fn learn(&self, possible: &mut Self::Model, view: &S::Model) {
        *possible = Possible(vec![view.clone()]);
    }

    fn is_canonical(&self, possible: &Self::Model, disk: &Mount) -> Result<(), String> {
        let mut compared = Ok(());
        for expected in possible.0.iter().filter_map(S::canonical) {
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

/// Where `found` departs from the nearest of the `possible` models, as `Debug` prints them.
fn difference<Model: Debug>(found: &Model, possible: &[Model]) -> String {
    let found = format!("{found:?}");
    let agreeing = |expected: &String| {
        let pairs = found.chars().zip(expected.chars());
        pairs.take_while(|(a, b)| a == b).count()
    };
    let printed = possible.iter().map(|model| format!("{model:?}"));
    let nearest = printed
        .max_by_key(agreeing)
        .expect("some model is always possible");
    let [before, after] = CONTEXT_CHARACTERS;
    let start = agreeing(&nearest).saturating_sub(before);
    let [found, nearest] = [&found, &nearest].map(|text| window(text, start, before + after));
    let others = match possible.len() {
        1 => String::new(),
        count => format!(", in the nearest of {count} legal outcomes"),
    };
    format!("the store holds `{found}` where the model has `{nearest}`{others}")
}

/// `len` characters from `start`, with an ellipsis where more is left out.
fn window(text: &str, start: usize, len: usize) -> String {
    let mut characters = text.chars().skip(start);
    let mut window = String::from(if start > 0 { "…" } else { "" });
    window.extend(characters.by_ref().take(len));
    window.extend(characters.next().map(|_| '…'));
    window
}

impl<Op: Debug> Display for Call<Op> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Call::Open => f.write_str("open"),
            Call::Apply(op) => f.write_str(&window(&format!("{op:?}"), 0, OP_CHARACTERS_MAX)),
        }
    }
}

// By hand, since deriving these would ask them of `S`, which is only a name.

impl<S: Subject> Clone for BlackBox<S> {
    fn clone(&self) -> Self {
        let probe = self.probe.clone();
        BlackBox { probe }
    }
}

impl<S: Subject> Debug for BlackBox<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlackBox")
            .field("probe", &self.probe)
            .finish()
    }
}
