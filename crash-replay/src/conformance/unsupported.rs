//! Stands in for loop devices on platforms that have none.

use std::io;

use super::cut::Cut;
use super::error::KernelError;
use crate::{Model, Trace};

pub enum LoopDisk {}

impl LoopDisk {
    pub fn with<T>(
        _: Model,
        _: impl FnOnce(Self) -> Result<T, KernelError>,
    ) -> Result<T, KernelError> {
        Err(KernelError::Skipped(
            "cutting a real file system needs Linux on x86-64".into(),
        ))
    }

    pub fn cut(&self, _: &Trace, _: &[usize], _: u64) -> io::Result<Vec<Cut>> {
        match *self {}
    }
}
