//! Stands in for the sandboxes on platforms that have none.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use super::settings::{Containment, Settings};
use crate::race::{Choice, Played, Rules};
use crate::script::Script;
use crate::{Faults, Image, NoVerdict, Recording, Run};

/// There are none.
pub(crate) enum Sandbox {}

pub(crate) struct Sandboxes {
    pub count: usize,
    sandbox: Sandbox,
}

impl Sandboxes {
    pub fn new(_: Settings, _: &Image) -> Result<Self, NoVerdict> {
        Err(NoVerdict::Unsupported)
    }

    pub fn describe(&self) -> Containment {
        match self.sandbox {}
    }

    pub fn refused_writes(&self) -> Option<String> {
        match self.sandbox {}
    }

    pub fn show_identities(&self, _: bool) {
        match self.sandbox {}
    }

    pub fn opened(&self) -> Option<BTreeSet<crate::Ino>> {
        match self.sandbox {}
    }

    pub fn with_made<T>(
        &self,
        _: impl FnOnce() -> Image,
        _: impl FnOnce(&Sandbox) -> Result<T, NoVerdict>,
    ) -> Result<T, NoVerdict> {
        match self.sandbox {}
    }

    pub fn with<T>(
        &self,
        _: &Image,
        _: impl FnOnce(&Sandbox) -> Result<T, NoVerdict>,
    ) -> Result<T, NoVerdict> {
        match self.sandbox {}
    }
}

impl Sandbox {
    pub fn run(&self, _: &Script) -> Result<Run, NoVerdict> {
        match *self {}
    }

    pub fn record(&self, _: &Script, _: Faults) -> Result<Recording, NoVerdict> {
        match *self {}
    }

    pub fn race(&self, _: &Script, _: Rules, _: &[Choice]) -> Result<Played, NoVerdict> {
        match *self {}
    }

    pub fn has_changed(&self) -> bool {
        match *self {}
    }

    pub fn paths_read(&self) -> Option<BTreeSet<PathBuf>> {
        match *self {}
    }

    pub fn opened(&self) -> Option<Vec<crate::Ino>> {
        match *self {}
    }

    pub fn load_start(&self) -> Result<Image, NoVerdict> {
        match *self {}
    }

    pub fn write_aside(&self, _: &str, _: &[u8]) -> io::Result<PathBuf> {
        match *self {}
    }
}
