//! One row of the events table.

use std::ops::ControlFlow;

use rusqlite::types::FromSql;
use rusqlite::{Params, Row};
use serde::Serialize;

use super::connection::{Attempt, Failure, Tx};

pub(super) const ITEM_STARTED: &str = "item/started";
pub(super) const ITEM_COMPLETED: &str = "item/completed";
pub(super) const TURN_STARTED: &str = "turn/started";
pub(super) const TURN_COMPLETED: &str = "turn/completed";
pub(super) const TURN_REQUESTED: &str = "client/turn/requested";
pub(super) const MANAGER_MESSAGE: &str = "system/manager/user_message";

/// The columns of an [`Event`], in its order.
pub(super) const COLUMNS: &str = "id, thread_id, environment_id, scope_kind, turn_id, provider_thread_id, \
                                  sequence, type, item_id, item_kind, parent_tool_call_id, data, created_at";

/// An event. It serializes with the table's column names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// Unique among the table's rows, and within a timeline.
    pub id: String,
    /// The thread that it belongs to.
    pub thread_id: String,
    /// Where it ran.
    pub environment_id: Option<String>,
    /// `turn` if it has a turn id, or else `thread`.
    pub scope_kind: String,
    /// The turn that it belongs to.
    pub turn_id: Option<String>,
    /// The provider's name for the thread.
    pub provider_thread_id: Option<String>,
    /// Its place in the thread. Gaps are normal.
    pub sequence: i64,
    /// Such as `item/completed`.
    #[serde(rename = "type")]
    pub event_type: String,
    /// The item that it starts, continues or completes.
    pub item_id: Option<String>,
    /// Such as `agentMessage`, on starts and completions.
    pub item_kind: Option<String>,
    /// Set for nested work.
    pub parent_tool_call_id: Option<String>,
    /// The payload, as JSON text.
    pub data: String,
    /// Milliseconds since 1970.
    pub created_at: i64,
}

/// A physical row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct StoredEvent {
    /// The row as stored. A completion that others were folded into has the first one's sequence.
    #[serde(flatten)]
    pub event: Event,
    /// The metadata that holds the folded events.
    pub completed_item_history: Option<String>,
}

impl StoredEvent {
    fn from_row(row: &Row) -> Attempt<StoredEvent> {
        let event = Event {
            id: row.get(0)?,
            thread_id: column(row, 1)?,
            environment_id: column(row, 2)?,
            scope_kind: column(row, 3)?,
            turn_id: column(row, 4)?,
            provider_thread_id: column(row, 5)?,
            sequence: column(row, 6)?,
            event_type: column(row, 7)?,
            item_id: column(row, 8)?,
            item_kind: column(row, 9)?,
            parent_tool_call_id: column(row, 10)?,
            data: column(row, 11)?,
            created_at: column(row, 12)?,
        };
        Ok(StoredEvent {
            event,
            completed_item_history: column(row, 13)?,
        })
    }
}

/// A column of a row whose first column is its id.
pub(super) fn column<T: FromSql>(row: &Row, index: usize) -> Attempt<T> {
    row.get(index).or_else(|_| {
        let name = row.as_ref().column_name(index)?;
        Err(damaged(
            &row.get::<_, String>(0)?,
            &format!("its {name} has the wrong type or is not UTF-8"),
        ))
    })
}

pub(super) fn damaged(id: &str, cause: &str) -> Failure {
    Failure::Refused(format!("event {id:?} cannot be read: {cause}"))
}

impl Tx<'_> {
    /// Shows `visit` the rows that `filter`, an SQL condition and order, selects.
    pub(super) fn visit_rows(
        &mut self,
        filter: &'static str,
        parameters: impl Params,
        mut visit: impl FnMut(&mut Self, StoredEvent) -> Attempt<ControlFlow<()>>,
    ) -> Attempt<()> {
        let history = if self.schema.has_history {
            "completed_item_history"
        } else {
            "NULL"
        };
        let query = format!("SELECT {COLUMNS}, {history} FROM events WHERE {filter}");
        let mut statement = self.sql.prepare_cached(&query)?;
        let mut rows = statement.query(parameters)?;
        while let Some(row) = rows.next()? {
            if visit(self, StoredEvent::from_row(row)?)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn rows(
        &mut self,
        filter: &'static str,
        parameters: impl Params,
    ) -> Attempt<Vec<StoredEvent>> {
        let mut rows = Vec::new();
        self.visit_rows(filter, parameters, |_, row| {
            rows.push(row);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(rows)
    }

    /// The thread's highest physical sequence, or 0.
    pub(super) fn last_sequence(&self, thread: &str) -> Attempt<i64> {
        let query = "SELECT coalesce(max(sequence), 0) FROM events WHERE thread_id = ?";
        Ok(self
            .sql
            .prepare_cached(query)?
            .query_row([thread], |row| row.get(0))?)
    }
}
