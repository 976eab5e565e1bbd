//! Stands in for `callers` in a build without `check`, which takes no stacks.

use std::io;
use std::path::Path;

use super::call::Call;
use super::stopped::StoppedCall;
use super::tracee::Tracee;
use crate::Caller;

pub struct Callers;

impl Callers {
    pub fn new(_: &Path, _: &Path, _: Option<&Path>) -> Self {
        Self
    }
}

pub fn started(_: &mut Callers, _: Tracee) -> io::Result<()> {
    Ok(())
}

pub fn ended(_: &mut Callers, _: Tracee) {}

pub fn is_of_hook(_: &mut Callers, _: &mut StoppedCall, _: &Call) -> bool {
    false
}

pub fn caller(_: &mut Callers, _: &StoppedCall, _: &Call) -> Caller {
    Caller::default()
}
