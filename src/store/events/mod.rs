//! Events in SQLite, where a settled item's start and deltas fold into its completion's row.
//!
//! - Each import, sweep advance, fork and rewind is one transaction, durable when it returns.
//! - A timeline reads the same before and after a sweep, but for the text of command deltas.
//! - A lifecycle that breaks a rule is left whole. Metadata that cannot be read fails the read.
//!
//! ```
//! use crashgate::Batch;
//! use crashgate::events::{Events, SweepOptions};
//!
//! # let folder = tempfile::tempdir()?;
//! let mut events = Events::at(folder.path().join("events.db"));
//! let row = |id: &str, kind: &str, rest: &str| {
//!     format!(r#"{{"id":"{id}","thread_id":"t","turn_id":"1","provider_thread_id":"p","type":"{kind}",{rest}}}"#)
//! };
//! let item = r#""item_id":"m","item_kind":"agentMessage","data":{"item":{"type":"agentMessage","id":"m","text":"hi"}}"#;
//! events.import(&Batch::from_lines([
//!     row("a", "item/started", item),
//!     row("b", "item/completed", item),
//!     row("c", "turn/completed", r#""data":{"status":"completed"}"#),
//! ]))?;
//! assert_eq!(events.sweep(&SweepOptions::default())?.work.removed, 1);
//! assert_eq!(events.timeline("t")?.len(), 3);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod advance;
mod cache;
mod connection;
mod durability;
mod eligibility;
mod event;
mod failure;
mod fork;
mod history;
mod import;
mod line;
mod lookups;
mod page;
mod payload;
mod progress;
mod reader;
mod rewind;
mod row;
mod rules;
mod schema;
mod sweep;
#[cfg(test)]
#[cfg(feature = "verify")]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use advance::Advance;
use cache::Cache;
use connection::Access;
use durability::Link;
#[cfg(feature = "verify")]
pub(crate) use eligibility::Skip;
pub use event::{Event, StoredEvent};
pub use fork::{ForkOptions, Forked};
pub use import::Imported;
pub use lookups::Work;
pub use page::{Cursor, Page, PageOptions};
pub use rewind::Rewound;
pub(crate) use rules::{Fold, Original, Rules};
pub use sweep::{Sweep, SweepEnd, SweepOptions};

use crate::Result;
use crate::store::disk::Disk;

/// The version of the SQLite that is built in, such as `3.51.3`.
pub fn sqlite_version() -> &'static str {
    rusqlite::version()
}

/// One connection to an events database, opened when it is first needed.
///
/// Any number of handles and processes may share a database.
pub struct Events {
    disk: Disk,
    path: PathBuf,
    rules: Arc<dyn Rules>,
    link: Option<Link>,
    cache: Cache,
}

impl Events {
    /// The database at `path`. Only [`import`](Events::import) creates it.
    pub fn at(path: impl Into<PathBuf>) -> Events {
        Events::on(Disk::real(), path.into(), Arc::new(Original))
    }

    /// SQLite does its own I/O, so `disk` sees only what we do beside it.
    pub(crate) fn on(disk: Disk, path: PathBuf, rules: Arc<dyn Rules>) -> Events {
        Events {
            cache: Cache::holding(disk.sizes.cached_events),
            disk,
            path,
            rules,
            link: None,
        }
    }

    /// Sets how long to wait for another writer. The default is a minute.  
    pub fn waiting(mut self, patience: Duration) -> Events {
        self.disk.patience = patience;
        self
    }

    /// Adds the metadata column that sweeping needs, and nothing else. False if it was there.
    ///
    /// Once swept, the database reads whole only in programs that know this column.
    pub fn migrate(&mut self) -> Result<bool> {
        self.write(Access::Write, |tx| {
            if !tx.schema.has_history {
                tx.sql.execute_batch(schema::ADD_HISTORY)?;
            }
            Ok(!tx.schema.has_history)
        })
    }
}
