//! The faults of a simulated disk. Calls are counted and struck as the recorder's are.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{FallibleCall, Fault, FaultKind, Faults};

/// Behind a mutex because reading a disk takes only `&self`, and a read can fail too.
#[derive(Debug)]
pub(super) struct Injector(Mutex<Progress>);

#[derive(Clone, Debug)]
pub(super) struct Progress {
    /// `None` once it has been repaired.
    fault: Option<Fault>,
    strikes_twice: bool,
    pub calls: Vec<FallibleCall>,
    pub has_struck: bool,
}

impl Injector {
    /// `None` if there is nothing to list or inject.
    pub(super) fn new(faults: Faults) -> Option<Self> {
        let progress = Progress {
            fault: faults.fault(),
            strikes_twice: faults.ends_at_second_strike(),
            calls: Vec::new(),
            has_struck: false,
        };
        (faults != Faults::Off).then(|| Self(Mutex::new(progress)))
    }

    pub(super) fn progress(&self) -> MutexGuard<'_, Progress> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lists a call, and says what goes wrong at it.
    pub(super) fn meet(&self, call: FallibleCall) -> Option<FaultKind> {
        let mut progress = self.progress();
        let position = progress.calls.len();
        let struck = progress
            .fault
            .and_then(|fault| fault.at(position, call.class));
        if progress.strikes_twice && progress.has_struck && struck.is_some() {
            progress.fault = None;
        }
        progress.has_struck |= struck.is_some();
        progress.calls.push(call);
        struck
    }

    pub(super) fn repair(&self) {
        let mut progress = self.progress();
        if progress.has_struck {
            progress.fault = None;
        }
    }
}

impl Clone for Injector {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.progress().clone()))
    }
}
