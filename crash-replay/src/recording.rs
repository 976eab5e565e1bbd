//! What the recorder learns of an unmodified program.

use std::path::{Path, PathBuf};

use crate::text::{listed, shown_path};
use crate::{Caller, Content, FallibleCall, Image, Output, Run, Trace};

/// A recording is refused when it passes this many operations.
pub const RECORDED_OPS_MAX: usize = 100_000;
/// Past this many stores into shared mappings, their order is no longer followed. Each costs as much as five calls.
pub(crate) const ORDERED_STORES_MAX: usize = 20_000;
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
    /// The position in `calls` of the first that it struck.
    pub(crate) first_struck: Option<usize>,
    /// Who made that call.
    pub struck_caller: Caller,
    /// Paths outside the directory that it changed, temporary files left out. They are not recorded.
    /// In a sandbox, only those that it was allowed to write really changed.
    pub outside: Vec<PathBuf>,
    /// The same in full, with the writes that were refused.
    pub(crate) strays: crate::outside::Changes,
    /// Files that it changed through a shared mapping, by stores whose order is not known. There were too many to
    /// follow one by one, so they were seen at its next recorded call.
    pub mapped: Vec<PathBuf>,
    /// Whether its threads or processes could have changed the files in another order. Only a check looks.
    pub(crate) has_overlap: bool,
    /// How often a call overtook a sync, if several syncs were ever under way at once. Only a check looks.
    pub(crate) overtakings: Option<usize>,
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

/// Whether the path is that of the `-shm` file beside a SQLite database.
pub(crate) fn is_sqlite_index(path: &Path, files: &Image) -> bool {
    let database = path.to_str().and_then(|path| path.strip_suffix("-shm"));
    let content = database.and_then(|path| files.file(path));
    content.is_some_and(is_sqlite)
}

pub(crate) fn is_sqlite(content: &Content) -> bool {
    const MAGIC: &[u8] = b"SQLite format 3\0";
    *content.bytes(0..MAGIC.len() as u64) == *MAGIC
}

/// Why there is no pass, if these files took stores whose order is not known.
pub(crate) fn unordered_stores<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> String {
    format!(
        "the order of the stores into the mapping of {} is not known, as happens past {ORDERED_STORES_MAX} stores or \
         when a call writes into a mapping that threads share; check a smaller operation",
        listed(paths.into_iter().map(|path| shown_path(path)))
    )
}
