//! Where commands run, and what holds them there.

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use super::identity::Identities;
use super::namespace::Namespace;
use super::places::Places;
use super::shadow::Shadow;
use crate::outside::Changes;

#[derive(Clone, Copy)]
pub struct Site<'a> {
    /// Where we find the data directory. Commands find it at `places.data`.
    pub real: &'a Path,
    pub places: &'a Places,
    /// `None` if commands may really change whatever they like.
    pub confinement: Option<&'a Confinement>,
    /// What `$CRASHGATE_PORT` is.
    pub port: Option<u16>,
    /// Where commands find the hook for Node. A recording takes stacks only if there is one.
    pub node_hook: Option<&'a Path>,
    /// The numbers that the files go by. With `None`, commands see those of the copy.
    pub identities: Option<&'a Mutex<Identities>>,
    /// What the program has changed outside the data directory, if the commands must not depend on that.
    pub watched: Option<&'a Changes>,
    pub cancel: &'a AtomicBool,
}

/// What enforces the [`Places`].
pub enum Confinement {
    Namespace(Namespace),
    /// The tracer does, so every command must run under it.
    Shadow(Box<Mutex<Shadow>>),
}

impl<'a> Site<'a> {
    pub fn namespace(&self) -> Option<&'a Namespace> {
        match self.confinement? {
            Confinement::Namespace(namespace) => Some(namespace),
            Confinement::Shadow(_) => None,
        }
    }

    pub fn shadow(&self) -> Option<&'a Mutex<Shadow>> {
        match self.confinement? {
            Confinement::Namespace(_) => None,
            Confinement::Shadow(shadow) => Some(shadow),
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancel.load(Ordering::Relaxed)
    }
}
