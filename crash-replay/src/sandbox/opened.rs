//! Which files commands have opened, over any number of states.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use crate::Ino;

/// Holds `None` from the moment that any file may have been opened.
pub(crate) struct Opened(Mutex<Option<BTreeSet<Ino>>>);

impl Opened {
    pub fn nothing() -> Self {
        Self(Mutex::new(Some(BTreeSet::new())))
    }

    pub fn add(&self, more: Option<Vec<Ino>>) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match (all.as_mut(), more) {
            (Some(all), Some(more)) => all.extend(more),
            _ => *all = None,
        }
    }

    pub fn inodes(&self) -> Option<BTreeSet<Ino>> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}
