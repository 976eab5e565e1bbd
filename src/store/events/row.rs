//! Reading rows of the events table.

use std::ops::ControlFlow;

use rusqlite::types::FromSql;
use rusqlite::{Params, Row};

use super::connection::Tx;
use super::event::{Event, StoredEvent};
use super::failure::{Attempt, Failure};
use super::schema::COLUMNS;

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
