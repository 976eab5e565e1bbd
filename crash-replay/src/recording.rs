//! Recording an unmodified program.

use std::path::{Path, PathBuf};

use crate::{FallibleCall, Faults, Image, NoVerdict, Output, Program, Run, Trace, platform};

/// A recording is refused when it passes this many operations.
pub const RECORDED_OPS_MAX: usize = 100_000;
/// A recording is refused when its writes and the growth of its files pass this many bytes.
pub const RECORDED_BYTES_MAX: u64 = 512 << 20;

/// What a program did to one directory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recording {
    /// Its operations, with a [`Mark`](crate::Mark) for each write to stdout and one for its exit. A signal
    /// `n` is marked as exit code `128 + n`.
    pub trace: Trace,
    /// How each command ended, and what it printed.
    pub run: Run,
    /// The calls into which a fault can be injected, in order. Empty under [`Faults::Off`].
    pub calls: Vec<FallibleCall>,
    /// Whether the fault that was asked for struck.
    pub injected: bool,
    /// Paths outside the directory that it changed, temporary files left out. They are not recorded.
    pub outside: Vec<PathBuf>,
    /// Files that it could change through a shared mapping. Stores are seen at its next recorded call, so
    /// their order since the call before is not known.
    pub mapped: Vec<PathBuf>,
    /// What else a reader of the verdict should know, such as a call that we refused or do not know.
    pub notes: Vec<String>,
    /// Why the program may act otherwise outside the recorder, so that no pass may rest on this recording.
    pub doubts: Vec<String>,
}

impl Recording {
    /// How the program ended, and what it printed.
    pub fn output(&self) -> &Output {
        self.run.last_output()
    }
}

/// Runs `program` in `dir`, which it really changes, and records what it does there.
///
/// Threads and children are followed until they end or the program's timeout ends them. The files found
/// in `dir` count as durable. Any number of threads may record at once.
///
/// # Errors
/// [`NoVerdict::MissedWrite`] if replaying the trace does not give the files that the program really left.
/// A program that fails is not an error: see [`Recording::output`].
pub fn record(
    dir: impl AsRef<Path>,
    program: &Program,
    faults: impl Into<Faults>,
) -> Result<Recording, NoVerdict> {
    let start = Image::load(&dir)?;
    let dir = dir.as_ref().canonicalize()?;
    platform::record(
        &Site {
            real: &dir,
            seen: &dir,
            namespace: None,
            original: None,
        },
        start,
        program,
        faults.into(),
    )
}

/// The directory in which a command runs.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    /// Its path for us.
    pub real: &'a Path,
    /// Its path for the command.
    pub seen: &'a Path,
    pub namespace: Option<&'a platform::Namespace>,
    /// The directory of which it is a copy, and which must not change.
    pub original: Option<&'a Path>,
}

impl Site<'_> {
    /// The original, if a command can still reach it.
    pub fn exposed_original(&self) -> Option<&Path> {
        self.original.filter(|original| *original != self.seen)
    }
}
