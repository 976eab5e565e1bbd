//! Stands in for the recorder and the sandbox's system calls on platforms that have neither.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use crate::recording::Site;
use crate::{Faults, Image, NoVerdict, Output, Program, Recording};

pub const SUPPORTED: bool = false;

pub fn record(_: &Site, _: Image, _: &Program, _: Faults) -> Result<Recording, NoVerdict> {
    Err(NoVerdict::Unsupported)
}

pub fn run(_: &Site, _: &Program) -> Result<Output, NoVerdict> {
    Err(NoVerdict::Unsupported)
}

pub fn memory_backed_dir(_bytes_needed: u64) -> Option<PathBuf> {
    None
}

pub struct Namespace;

impl Namespace {
    pub fn showing(_copy: &Path, _at: &Path) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub struct Watcher;

impl Watcher {
    pub fn new() -> Self {
        Self
    }

    pub fn watch(&mut self, _root: &Path, _dir: &Path) {}

    pub fn take_changes(&mut self) -> Option<BTreeSet<PathBuf>> {
        None
    }
}
