//! What the recorder learns of an unmodified program.

use std::path::PathBuf;

use crate::{Caller, FallibleCall, Output, Run, Trace};

/// A recording is refused when it passes this many operations.
pub const RECORDED_OPS_MAX: usize = 100_000;
/// A recording is refused when its writes pass this many bytes. Holes and reserved space do not count.
pub const RECORDED_BYTES_MAX: u64 = 512 << 20;

/// What a program did to one directory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recording {
    /// Its operations, with a [`Mark`](crate::Mark) for each write to a command's stdout and for each
    /// command's exit. A signal
    /// `n` is marked as exit code `128 + n`.
    pub trace: Trace,
    /// How each command ended, and what it printed.
    pub run: Run,
    /// The calls into which a fault can be injected, in order. Empty under [`Faults::Off`](crate::Faults::Off).
    pub calls: Vec<FallibleCall>,
    /// Whether the fault that was asked for struck.
    pub injected: bool,
    /// Who made the first call that it struck.
    pub struck_caller: Caller,
    /// Paths outside the directory that it changed, temporary files left out. They are not recorded.
    /// In a sandbox, only those that it was allowed to write really changed.
    pub outside: Vec<PathBuf>,
    /// The same in full, with the writes that were refused.
    pub(crate) strays: crate::outside::Changes,
    /// Files that it could change through a shared mapping. Stores are seen at its next recorded call, so
    /// their order since the call before is not known.
    pub mapped: Vec<PathBuf>,
    /// Whether its threads or processes could have changed the files in another order. Only a check looks.
    pub(crate) has_overlap: bool,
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
