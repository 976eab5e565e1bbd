//! The faults of a simulated disk. Calls are counted and struck as the recorder's are.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::explore::NamedFault;
use crate::{FallibleCall, Fault, FaultKind, Faults};

/// Behind a mutex because reading a disk takes only `&self`, and a read can fail too.
#[derive(Debug)]
pub(super) struct Injector(Mutex<Progress>);

#[derive(Clone, Debug)]
pub(super) struct Progress {
    /// `None` once it has been repaired.
    fault: Option<Fault>,
    strikes_twice: bool,
    /// A fault whose call has no number until it comes, and how many calls like it are to come first.
    awaited: Option<(NamedFault, usize)>,
    pub calls: Vec<FallibleCall>,
    pub has_struck: bool,
}

impl Injector {
    /// `None` if there is nothing to list or inject.
    pub(super) fn new(faults: Faults) -> Option<Self> {
        let progress = Progress {
            fault: faults.fault(),
            strikes_twice: faults.ends_at_second_strike(),
            awaited: None,
            calls: Vec::new(),
            has_struck: false,
        };
        (faults != Faults::Off).then(|| Self(Mutex::new(progress)))
    }

    pub(super) fn awaiting(fault: NamedFault) -> Self {
        let calls_to_come = fault.occurrence;
        Self(Mutex::new(Progress {
            fault: None,
            strikes_twice: false,
            awaited: Some((fault, calls_to_come)),
            calls: Vec::new(),
            has_struck: false,
        }))
    }

    pub(super) fn progress(&self) -> MutexGuard<'_, Progress> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lists a call, and says what goes wrong at it.
    pub(super) fn meet(&self, call: FallibleCall) -> Option<FaultKind> {
        let mut progress = self.progress();
        let position = progress.calls.len();
        match &mut progress.awaited {
            Some((named, 0)) if named.is_like(&call) => {
                let mut fault = named.numbered;
                fault.call = position;
                (progress.fault, progress.awaited) = (Some(fault), None);
            }
            Some((named, calls_to_come)) if named.is_like(&call) => *calls_to_come -= 1,
            _ => {}
        }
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
