//! What surrounds a trial: the planted bug, the tally of places reached, and the stop signal.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::plants::Plant;
use super::subject::Subject;
use super::violation::Stop;

#[derive(Clone, Default)]
pub(crate) struct Context {
    pub plant: Option<Plant>,
    pub reached: Reached,
    pub interrupted: Arc<AtomicBool>,
    /// The `crashgate` binary, for checks that need a child process.
    pub binary: Option<PathBuf>,
    /// Where to write each crash state out and judge it on real files, as the benchmark's baseline does.
    pub states_in: Option<PathBuf>,
}

impl Context {
    pub(crate) fn planted<S: Subject>(name: Option<&str>) -> Result<Context, String> {
        let find = |name| {
            Plant::named::<S>(name).ok_or(format!("{} has no planted bug named {name}", S::LAYOUT))
        };
        Ok(Context {
            plant: name.map(find).transpose()?,
            ..Context::default()
        })
    }

    pub(crate) fn binary(&self) -> Result<&Path, Stop> {
        self.binary
            .as_deref()
            .ok_or_else(|| Stop::unable("only the crashgate binary can start child processes"))
    }

    pub(crate) fn go_on(&self) -> Result<(), Stop> {
        if self.interrupted.load(Ordering::Relaxed) {
            Err(Stop::Interrupted)
        } else {
            Ok(())
        }
    }
}

/// How often the store got to each named place.
#[derive(Clone, Default)]
pub(crate) struct Reached(Arc<Mutex<BTreeMap<String, u64>>>);

impl Reached {
    pub(crate) fn add(&self, place: &str, times: u64) {
        let mut counts = self.0.lock().unwrap();
        match counts.get_mut(place) {
            Some(count) => *count += times,
            None => _ = counts.insert(place.into(), times),
        }
    }

    pub(crate) fn counts(&self) -> BTreeMap<String, u64> {
        self.0.lock().unwrap().clone()
    }
}
