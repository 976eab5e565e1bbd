//! Row logs committed by a manifest, and derived from journals.
//!
//! - A record is stored once its journal is synced. Every row can be made again from the journals,
//!   but only the logs know in which order two journals wrote a key, so maintenance starts from them.
//! - A row exists once the manifest's length for its log covers it. Renaming the manifest commits.
//! - Bytes below that length never change; damage there makes the next writer rebuild the work.
//! - Bytes past it are an unfinished commit; readers ignore them and the next writer cuts them off.
//!
//! ```
//! use crashgate::{Batch, rows::Store};
//!
//! # let folder = tempfile::tempdir()?;
//! let (store, work) = (Store::at(folder.path()), "11111111-2222-4333-8444-555555555555");
//! let record = |members| format!(r#"{{"version":1,"workId":"{work}","sessionId":"s","requestId":"r",{members}}}"#);
//! store.apply(&Batch::from_lines([r#""type":"request""#, r#""type":"request_response","ms":9"#].map(record)))?;
//! let summary = store.show(work)?.expect("the work exists");
//! assert_eq!(summary.rows("requests"), [r#"{"sessionId":"s","requestId":"r","ms":9}"#]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod apply;
mod catch_up;
mod costs;
mod document;
mod draft;
mod extents;
mod journal;
mod log;
mod maintain;
mod manifest;
mod memory;
mod read;
mod rebuild;
mod reconcile;
mod rules;
mod salvage;
mod stamp;
#[cfg(test)]
#[cfg(feature = "verify")]
mod tests;
mod work;
mod work_summary;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use costs::Published;

pub use read::{Listed, Summary};
pub use rules::Rules;
use serde::Serialize;

use self::journal::Replay;
use self::memory::Memory;
use self::rules::Schema;
use self::work_summary::WorkSummary;

use crate::store::disk::Disk;

const FILE_MODE: u32 = 0o600;
const DIR_MODE: u32 = 0o700;

/// A folder of works. It holds nothing open, so any number of handles and processes may share one.
///
/// A handle and its clones remember where rows lie, so keep one: an update then reads only the
/// rows that it changes.
#[derive(Clone)]
pub struct Store {
    disk: Disk,
    root: PathBuf,
    schema: Arc<Schema>,
    memory: Arc<Mutex<Memory>>,
    records_per_commit: usize,
    /// A log is compacted once it is both this many times its live size, and this many bytes over it.
    compaction_ratio: f64,
    compaction_waste_bytes: u64,
    cached_rows_max: usize,
    dry_run: bool,
}

/// What [`Store::apply`] stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Applied {
    /// Records journalled and merged.
    pub applied: u64,
    /// Invalid lines passed over, with [`Batch::skip_invalid`](crate::Batch::skip_invalid).
    pub skipped: u64,
    /// What that did to the logs.
    #[serde(flatten)]
    pub changes: Changes,
}

/// What an operation did to the logs, or would do in a dry run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Changes {
    /// Lines written for new, changed and rebuilt rows.
    pub rows_written: u64,
    /// Bytes freed by compactions and rebuilds.
    pub bytes_reclaimed: u64,
    /// The works that were made anew, or that hold rows which no journal does.
    pub rebuilt: Vec<Rebuilt>,
    /// Lines of the journals that were read and are not records. They stay where they are.
    pub damaged_lines: u64,
    /// The file, line and cause of the first ten.
    pub damage: Vec<String>,
}

/// How one work's stored rows compared with its journals.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Rebuilt {
    /// The work's id.
    pub work: String,
    /// Whether it got a new manifest.
    pub rewritten: bool,
    /// What was wrong with its files, if anything.
    pub damage: Option<String>,
    /// Rows that lacked some of their records.
    pub corrected_rows: u64,
    /// How many keys `reordered_keys` names.
    pub reordered_rows: u64,
    /// The log and key of each row that several journals wrote, and whose line was or may have been
    /// lost. The journals cannot tell which wrote last, so it may now show an older value.
    pub reordered_keys: Vec<String>,
    /// Rows that no journal holds, or with a value that none gives. Only [`Store::settle_and_prune`] drops those.
    pub unjournalled_rows: u64,
}

impl Changes {
    fn note_damage(&mut self, replay: Replay) {
        self.damaged_lines = replay.damaged_lines;
        self.damage = replay.damage;
    }
}

impl Store {
    /// The store in the folder `root`, with kimchi's records. A missing folder is an empty store.
    pub fn at(root: impl Into<PathBuf>) -> Store {
        Store::on(Disk::real(), root.into())
    }

    pub(crate) fn on(disk: Disk, root: PathBuf) -> Store {
        Store {
            disk,
            root,
            schema: Arc::new(Schema::new(Arc::new(WorkSummary), &WorkSummary)),
            memory: Arc::default(),
            records_per_commit: 1,
            compaction_ratio: 1.5,
            compaction_waste_bytes: 1 << 20,
            cached_rows_max: 200_000,
            dry_run: false,
        }
    }

    /// Uses your own kind of record instead of kimchi's.
    ///
    /// # Panics
    ///
    /// If [`Rules::logs`] repeats a name or gives one that is not allowed.
    pub fn with_rules(self, rules: impl Rules + 'static) -> Store {
        Store {
            schema: Arc::new(Schema::new(Arc::new(rules), &())),
            memory: Arc::default(),
            ..self
        }
    }

    /// Sets how long to wait for another process. The default is a minute.
    pub fn waiting(mut self, patience: Duration) -> Store {
        self.disk.patience = patience;
        self
    }

    /// Sets how many records of a batch share a commit. The default is 1.
    pub fn committing_every(self, records: usize) -> Store {
        Store {
            records_per_commit: records.max(1),
            ..self
        }
    }

    /// Compacts a log once it is over `ratio` times the size of its live rows, and over
    /// `waste_bytes` larger than them. The defaults are 1.5 and 1 MiB.
    pub fn compacting_above(self, ratio: f64, waste_bytes: u64) -> Store {
        Store {
            compaction_ratio: ratio,
            compaction_waste_bytes: waste_bytes,
            ..self
        }
    }

    /// Sets how many rows' positions are remembered, over all works. The default is 200,000.
    pub fn caching(self, rows: usize) -> Store {
        Store {
            cached_rows_max: rows,
            ..self
        }
    }

    /// Whether operations only say what they would do, and write nothing.
    pub fn dry_run(self, dry_run: bool) -> Store {
        Store { dry_run, ..self }
    }

    /// Never hold this across a call to the disk.
    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
