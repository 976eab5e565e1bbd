//! Why a recording or a check could not be finished.

use std::io;
use std::path::PathBuf;

use crate::InvalidTrace;

/// A reason why nothing can be said, either way, about a program.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NoVerdict {
    /// This platform has no recorder.
    #[error(
        "recording a program is unsupported on this platform: it needs Linux on x86-64 or arm64"
    )]
    Unsupported,
    /// The host does not let us trace a program. The text says what is missing.
    #[error("cannot trace a program here: {0}")]
    CannotTrace(String),
    /// Our own work on files or processes failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The program could not be started.
    #[error("cannot run {program}: {cause}")]
    CannotStart {
        /// Its name.
        program: String,
        /// What the system said.
        cause: io::Error,
    },
    /// The program or its data is past a stated limit.
    #[error("{0}; check a smaller operation")]
    TooLarge(String),
    /// The program changed files in a way that the recording does not hold.
    #[error("the recording is not complete: {0}")]
    MissedWrite(String),
    /// A command was about to move the original directory, or to change it by a call that cannot be
    /// redirected to the copy.
    #[error(
        "stopped a command just before it changed the original, {}; only the files inside the copy may \
         change, which relative paths and $CRASHGATE_DIR always reach",
        .0.display()
    )]
    TouchesOriginal(PathBuf),
    /// A command looked at the original directory by a call that cannot be redirected to the copy.
    #[error(
        "a command reads the original, {}, in place of the crash state; without a mount namespace \
         the copy is reached by relative paths or $CRASHGATE_DIR",
        .0.display()
    )]
    ReadsOriginal(PathBuf),
    /// The commands given cannot tell a good state from a bad one. The text says why, and what to do.
    #[error("{0}")]
    Unjudgeable(String),
    /// The caller asked us to stop.
    #[error("interrupted")]
    Cancelled,
}

impl From<InvalidTrace> for NoVerdict {
    fn from(cause: InvalidTrace) -> Self {
        io::Error::other(cause).into()
    }
}
