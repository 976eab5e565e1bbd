//! Where the sweep stands, and how often each thread was rewritten. Both are rows of the cursor table.

use rusqlite::OptionalExtension;

use super::connection::Tx;
use super::failure::Attempt;
use super::schema::create_cursors;

const SWEEP_POLICY: &str = "completed-items";
/// One row per rewritten thread, scoped to it, with the generation in `cycle`. bb has no such policy.
const GENERATION_POLICY: &str = "crashgate-generation";

#[derive(Default)]
pub(super) struct Progress {
    pub last_thread: String,
    pub current_thread: Option<String>,
    pub sequence: i64,
    pub upper_sequence: i64,
    pub cycle: i64,
}

impl Tx<'_> {
    /// A cursor of another version counts as none.
    pub(super) fn progress(&mut self) -> Attempt<Progress> {
        let query = format!(
            "SELECT last_thread_id, current_thread_id, sequence, upper_sequence, cycle FROM {}
             WHERE policy = '{SWEEP_POLICY}' AND scope = '' AND version = 1",
            self.cursor_table()?
        );
        let found = self.sql.prepare_cached(&query)?.query_row((), |row| {
            let (last_thread, current_thread, sequence, upper_sequence, cycle) = row.try_into()?;
            Ok(Progress {
                last_thread,
                current_thread,
                sequence,
                upper_sequence,
                cycle,
            })
        });
        Ok(found.optional()?.unwrap_or_default())
    }

    pub(super) fn save_progress(&mut self, progress: &Progress) -> Attempt<()> {
        let statement = format!(
            "INSERT INTO {} (policy, scope, version, last_thread_id, current_thread_id, sequence, upper_sequence,
                 cycle, updated_at) VALUES ('{SWEEP_POLICY}', '', 1, ?1, ?2, ?3, ?4, ?5, ?6)
             ON CONFLICT (policy, scope) DO UPDATE SET version = 1, last_thread_id = ?1, current_thread_id = ?2,
                 sequence = ?3, upper_sequence = ?4, cycle = ?5, updated_at = max(?6, updated_at + 1)",
            self.cursor_table()?
        );
        let Progress {
            last_thread,
            current_thread,
            sequence,
            upper_sequence,
            cycle,
        } = progress;
        let values = (
            last_thread,
            current_thread,
            sequence,
            upper_sequence,
            cycle,
            self.now_ms,
        );
        self.sql.prepare_cached(&statement)?.execute(values)?;
        Ok(())
    }

    pub(super) fn generation(&self, thread: &str) -> Attempt<i64> {
        if !self.schema.has_cursors {
            return Ok(0);
        }
        let table = self.schema.cursors;
        let query =
            format!("SELECT cycle FROM {table} WHERE policy = '{GENERATION_POLICY}' AND scope = ?");
        Ok(self
            .sql
            .prepare_cached(&query)?
            .query_row([thread], |row| row.get(0))
            .optional()?
            .unwrap_or(0))
    }

    /// Makes every paging cursor of the thread stale.
    pub(super) fn raise_generation(&mut self, thread: &str) -> Attempt<()> {
        let statement = format!(
            "INSERT INTO {} (policy, scope, thread_id, version, cycle, updated_at)
             VALUES ('{GENERATION_POLICY}', ?1, ?1, 1, 1, 0)
             ON CONFLICT (policy, scope) DO UPDATE SET cycle = cycle + 1",
            self.cursor_table()?
        );
        self.sql.prepare_cached(&statement)?.execute([thread])?;
        Ok(())
    }

    fn cursor_table(&mut self) -> Attempt<&'static str> {
        if !self.schema.has_cursors {
            self.sql
                .execute_batch(&create_cursors(self.schema.cursors))?;
            self.schema.has_cursors = true;
        }
        Ok(self.schema.cursors)
    }
}
