//! Cutting off the end of a thread, as editing a message does.

use serde::Serialize;

use super::Events;
use super::connection::Access;
use super::failure::Failure;
use super::schema::has_column;
use crate::Result;

/// bb's tables that point into a thread, and the column of each that holds a sequence.
const DERIVED: [(&str, &str); 2] = [
    ("thread_search_segments", "source_seq"),
    ("prompt_history_entries", "request_sequence"),
];

/// What a rewind deleted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Rewound {
    /// Physical rows of the events table.
    pub removed: u64,
}

impl Events {
    /// Deletes the thread's events from sequence `cutoff` on. It refuses to cut a folded lifecycle
    /// in two, which a cutoff at a user's request never does.
    pub fn rewind(&mut self, thread: &str, cutoff: i64) -> Result<Rewound> {
        self.write(Access::Write, |tx| {
            let last_kept = cutoff.saturating_sub(1);
            if let Some([first, .., completion]) =
                tx.lifecycles(thread, last_kept, last_kept)?.first().map(Vec::as_slice)
            {
                return Err(Failure::Refused(format!(
                    "sequence {cutoff} lies inside the folded lifecycle of event {:?}, which spans {} to {}",
                    completion.id, first.sequence, completion.sequence
                )));
            }
            let range = (thread, cutoff, tx.last_sequence(thread)?);
            let delete = |table: &str, column: &str| {
                tx.sql.execute(
                    &format!("DELETE FROM {table} WHERE thread_id = ? AND {column} BETWEEN ? AND ?"),
                    range,
                )
            };
            for (table, column) in DERIVED {
                if has_column(tx.sql, table, column)? {
                    delete(table, column)?;
                }
            }
            let removed = delete("events", "sequence")? as u64;
            if removed > 0 {
                tx.raise_generation(thread)?;
            }
            Ok(Rewound { removed })
        })
    }
}
