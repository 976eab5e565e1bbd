//! What a check's caller sees of a store's searches, and how it ends them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use crate::check::builder::Check;

pub(super) struct Watch<'a> {
    check: &'a Check,
    stop: &'a AtomicBool,
    /// The stage whose commands are being counted, with their number.
    counted: Mutex<Option<(&'static str, usize)>>,
}

impl<'a> Watch<'a> {
    pub fn new(check: &'a Check, stop: &'a AtomicBool) -> Self {
        Self {
            check,
            stop,
            counted: Mutex::default(),
        }
    }

    /// A move on known files runs no command that would notice.
    pub fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// Reports each command from now on as a step of `stage`. Nobody knows how many moves will need one, so no
    /// total is given.
    pub fn count_commands_as(&self, stage: Option<&'static str>) {
        *self.counted.lock().unwrap_or_else(PoisonError::into_inner) =
            stage.map(|stage| (stage, 0));
    }

    pub fn note_command(&self) {
        if let Some((stage, count)) =
            &mut *self.counted.lock().unwrap_or_else(PoisonError::into_inner)
        {
            *count += 1;
            self.check.report_progress(stage, *count, 0);
        }
    }
}
