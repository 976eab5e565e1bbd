//! One bounded step of compaction in one thread.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use super::Thread;
use super::eligibility::Examination;
use super::row::{ITEM_COMPLETED, Row};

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

impl Thread {
    pub(super) fn advance(&mut self, after: i64, through: i64, limits: Limits) -> Advance {
        let page_size = (limits.rows / 64).clamp(1, 8);
        let candidates: Vec<Row> = self
            .physical()
            .filter(|row| row.is(ITEM_COMPLETED) && after < row.sequence && row.sequence <= through)
            .take(page_size)
            .cloned()
            .collect();
        let mut advance = Advance {
            scanned: candidates.len(),
            next_sequence: after,
            complete: candidates.len() < page_size,
            ..Advance::default()
        };
        for candidate in &candidates {
            if advance.processed_bytes >= limits.bytes.get() {
                advance.complete = false;
                break;
            }
            advance.next_sequence = candidate.sequence;
            match (Examination {
                thread: self,
                candidate,
                limits,
                advance: &mut advance,
            })
            .sources()
            {
                Ok(sources) => {
                    advance.removed += sources.len();
                    advance.removed_bytes += sources
                        .iter()
                        .map(|source| source.data.len() as i64)
                        .sum::<i64>();
                    advance.removed_bytes -= self.fold(candidate, sources) as i64;
                }
                Err(reason) => {
                    let kind = candidate.item_kind.as_deref().unwrap_or("unknown");
                    *advance
                        .skipped
                        .entry(format!("{kind}:{reason}"))
                        .or_default() += 1;
                }
            }
        }
        self.generation += u64::from(advance.removed > 0);
        advance
    }
}
