//! One bounded step of compaction in one thread.

use super::budget::{Advance, Limits};
use super::eligibility::Examination;
use super::row::{ITEM_COMPLETED, Row};
use super::thread::Thread;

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
            let examination = Examination {
                thread: self,
                candidate,
                limits,
                advance: &mut advance,
            };
            match examination.sources() {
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
