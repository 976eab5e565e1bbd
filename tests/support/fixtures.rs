//! The stores in `tests/fixtures`, and the commands that use a copy of them.

use std::path::{Path, PathBuf};

pub const WORK: &str = "11111111-2222-4333-8444-555555555555";

pub struct Layout {
    pub name: &'static str,
    /// Takes `NAME.input`.
    pub write: &'static str,
    /// Prints `NAME.expected`.
    pub read: &'static str,
    pub maintain: &'static str,
}

pub const LAYOUTS: [Layout; 4] = [
    Layout {
        name: "queue",
        write: "queue append queue/queue.jsonl",
        read: "queue read queue/queue.jsonl",
        maintain: "queue compact queue/queue.jsonl",
    },
    Layout {
        name: "ledger",
        write: "ledger ingest ledger",
        read: "ledger read ledger",
        maintain: "ledger settle ledger",
    },
    Layout {
        name: "rows",
        write: "rows apply rows",
        read: "rows show rows 11111111-2222-4333-8444-555555555555",
        maintain: "rows settle rows",
    },
    Layout {
        name: "events",
        write: "events import events/db",
        read: "events timeline events/db --thread t",
        maintain: "events sweep events/db",
    },
];

/// It holds a folder for each release.
pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}
