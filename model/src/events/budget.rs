//! What one advance may spend, and what it did.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

/// The budgets of one advance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Rows that may be scanned: 500 by default.
    pub rows: usize,
    /// Bytes of `data` that may be processed: 1 MiB by default. With none, a sweep could never move on.
    pub bytes: NonZeroUsize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            rows: 500,
            bytes: const { NonZeroUsize::new(1 << 20).unwrap() },
        }
    }
}

/// What one advance did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Advance {
    /// The candidates, and each lookup's rows or at least 1. A lookup with no room is not made, and adds nothing.
    pub scanned: usize,
    /// Rows deleted.
    pub removed: usize,
    /// Their bytes of `data`, less the bytes of metadata written.
    pub removed_bytes: i64,
    /// Bytes of `data` charged.
    pub processed_bytes: usize,
    /// Skips, by `<kind>:<reason>`.
    pub skipped: BTreeMap<String, usize>,
    /// Where the last candidate taken up was before the advance, or `after` if there was none.
    pub next_sequence: i64,
    /// Whether the page of candidates was short, and all of it was taken up.
    pub complete: bool,
}
