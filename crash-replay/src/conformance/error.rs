//! Why a real file system gave no result.

use std::io;

use crate::InvalidTrace;

/// Why there is no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KernelError {
    /// This machine cannot do it: no root, no loop devices, or no such file system.
    #[error("{0}")]
    Skipped(String),
    /// It broke down partway.
    #[error(transparent)]
    Failed(#[from] io::Error),
    /// The trace is wrong.
    #[error(transparent)]
    Trace(#[from] InvalidTrace),
}
