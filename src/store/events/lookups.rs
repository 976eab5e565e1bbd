//! The reads and writes of one advance, each charged to its budgets as bb charges it.
//!
//! The budgets decide which lifecycles fold, so the order and size of the lookups are part of the format.

use std::collections::BTreeMap;

use rusqlite::Params;
use serde::Serialize;

use super::connection::Tx;
use super::event::ITEM_COMPLETED;
use super::failure::Attempt;
use super::row::column;
use super::rules::Fold;

const LOOKUP_ROWS_MAX: u64 = 8;
/// What support lookups must leave of the row limit, for the boundary lookups after them.
const BOUNDARY_ROWS_RESERVED: u64 = 2;

macro_rules! select_heads {
    ($filter:literal) => {
        concat!(
            "SELECT id, sequence, item_kind, parent_tool_call_id, environment_id, provider_thread_id,
                 octet_length(data), completed_item_history IS NOT NULL, turn_id, item_id
             FROM events WHERE thread_id = ? AND type = ? AND ",
            $filter,
            " ORDER BY sequence"
        )
    };
}

/// What sweeping looked at and reclaimed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Work {
    /// Rows charged to the row limit.
    pub scanned: u64,
    /// Rows deleted.
    pub removed: u64,
    /// Their payload bytes less the metadata written. It can be negative.
    pub removed_bytes: i64,
    /// Payload bytes charged to the byte budget.
    pub processed_bytes: u64,
    /// Lifecycles left whole, counted under `<kind>:<reason>`.
    pub skipped: BTreeMap<String, u64>,
}

impl Work {
    pub(super) fn add(&mut self, other: Work) {
        self.scanned += other.scanned;
        self.removed += other.removed;
        self.removed_bytes += other.removed_bytes;
        self.processed_bytes += other.processed_bytes;
        for (reason, count) in other.skipped {
            *self.skipped.entry(reason).or_default() += count;
        }
    }
}

/// A row without its payload, which is read only once it has been paid for.
pub(super) struct Head {
    pub id: String,
    pub sequence: i64,
    pub event_type: &'static str,
    pub item_kind: Option<String>,
    pub parent: Option<String>,
    pub environment: Option<String>,
    pub provider: Option<String>,
    pub data_bytes: u64,
    pub has_history: bool,
    pub turn_id: Option<String>,
    pub item_id: Option<String>,
}

/// What one advance may spend.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    pub row_limit: u64,
    pub byte_budget: u64,
}

/// The reads of one advance, charged to its budgets.
pub(super) struct Lookups<'a, 'tx> {
    pub tx: &'a Tx<'tx>,
    pub thread: &'a str,
    pub budget: Budget,
    pub work: Work,
}

impl Lookups<'_, '_> {
    /// The thread's first `count` completions in `(after, through]`.
    pub(super) fn completions(
        &mut self,
        after: i64,
        through: i64,
        count: u64,
    ) -> Attempt<Vec<Head>> {
        let query = select_heads!("sequence > ? AND sequence <= ?");
        let parameters = (self.thread, ITEM_COMPLETED, after, through);
        let heads = self.heads(query, ITEM_COMPLETED, parameters, count)?;
        self.work.scanned += heads.len() as u64;
        Ok(heads)
    }

    /// A turn's rows of one type and item. `None` if they overflow the lookup.
    pub(super) fn in_turn(
        &mut self,
        turn: &str,
        event_type: &'static str,
        item: Option<&str>,
    ) -> Attempt<Option<Vec<Head>>> {
        let query = select_heads!("turn_id = ? AND item_id IS ?");
        self.capped(
            BOUNDARY_ROWS_RESERVED,
            query,
            event_type,
            (self.thread, event_type, turn, item),
        )
    }

    /// The thread's rows of one type strictly between two sequences. `None` if they overflow the lookup.
    pub(super) fn between(
        &mut self,
        event_type: &'static str,
        low: i64,
        high: i64,
    ) -> Attempt<Option<Vec<Head>>> {
        let query = select_heads!("sequence > ? AND sequence < ?");
        self.capped(0, query, event_type, (self.thread, event_type, low, high))
    }

    fn capped(
        &mut self,
        reserved: u64,
        query: &str,
        event_type: &'static str,
        parameters: impl Params,
    ) -> Attempt<Option<Vec<Head>>> {
        let cap = self
            .budget
            .row_limit
            .saturating_sub(self.work.scanned + reserved)
            .min(LOOKUP_ROWS_MAX);
        if cap == 0 {
            return Ok(None);
        }
        let heads = self.heads(query, event_type, parameters, cap)?;
        // A lookup that finds nothing still costs a row, and a full one may have missed some.
        self.work.scanned += heads.len().max(1) as u64;
        Ok((heads.len() as u64 != cap).then_some(heads))
    }

    fn heads(
        &self,
        query: &str,
        event_type: &'static str,
        parameters: impl Params,
        cap: u64,
    ) -> Attempt<Vec<Head>> {
        let mut statement = self.tx.sql.prepare_cached(query)?;
        let heads = statement.query_and_then(parameters, |row| {
            Ok(Head {
                id: row.get(0)?,
                sequence: column(row, 1)?,
                event_type,
                item_kind: column(row, 2)?,
                parent: column(row, 3)?,
                environment: column(row, 4)?,
                provider: column(row, 5)?,
                data_bytes: column(row, 6)?,
                has_history: column(row, 7)?,
                turn_id: column(row, 8)?,
                item_id: column(row, 9)?,
            })
        })?;
        heads.take(cap as usize).collect()
    }

    /// Charges the rows' payloads to the byte budget. False, and no charge, if they do not fit.
    pub(super) fn charge<'h>(&mut self, heads: impl IntoIterator<Item = &'h Head>) -> bool {
        let total =
            self.work.processed_bytes + heads.into_iter().map(|head| head.data_bytes).sum::<u64>();
        let fits = total <= self.budget.byte_budget;
        if fits {
            self.work.processed_bytes = total;
        }
        fits
    }

    /// A row's payload and time. `None` unless they are text and an integer.
    pub(super) fn body(&self, head: &Head) -> Attempt<Option<(String, i64)>> {
        let mut statement = self
            .tx
            .sql
            .prepare_cached("SELECT data, created_at FROM events WHERE id = ?")?;
        Ok(statement.query_row([&head.id], |row| Ok(row.try_into().ok()))?)
    }

    /// Deletes the sources of a lifecycle, and moves its completion into their place.
    pub(super) fn apply(&mut self, fold: &Fold) -> Attempt<()> {
        let mut delete = self
            .tx
            .sql
            .prepare_cached("DELETE FROM events WHERE id = ?")?;
        for id in &fold.source_ids {
            self.work.removed += delete.execute([id])? as u64;
        }
        self.tx.rules.move_owner(self.tx.sql, fold)?;
        self.work.removed_bytes += fold.source_bytes as i64 - fold.metadata.len() as i64;
        Ok(())
    }
}
