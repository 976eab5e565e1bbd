//! The tables of a new database, and what an existing one turns out to have.

use rusqlite::Connection;

/// The columns of an event, in its order.
pub(super) const COLUMNS: &str = "id, thread_id, environment_id, scope_kind, turn_id, provider_thread_id, \
                                  sequence, type, item_id, item_kind, parent_tool_call_id, data, created_at";

pub(super) const CREATE_EVENTS: &str = "
CREATE TABLE threads (id TEXT PRIMARY KEY NOT NULL) WITHOUT ROWID;
CREATE TABLE environments (id TEXT PRIMARY KEY NOT NULL) WITHOUT ROWID;
CREATE TABLE events (
    id TEXT PRIMARY KEY NOT NULL,
    thread_id TEXT NOT NULL REFERENCES threads (id) ON DELETE CASCADE,
    environment_id TEXT REFERENCES environments (id) ON DELETE SET NULL,
    scope_kind TEXT NOT NULL,
    turn_id TEXT,
    provider_thread_id TEXT,
    sequence INTEGER NOT NULL,
    type TEXT NOT NULL,
    item_id TEXT,
    item_kind TEXT,
    parent_tool_call_id TEXT,
    data TEXT NOT NULL DEFAULT '{}',
    completed_item_history TEXT,
    created_at INTEGER NOT NULL,
    CHECK (scope_kind = 'turn' AND turn_id IS NOT NULL OR scope_kind = 'thread' AND turn_id IS NULL)
);
CREATE UNIQUE INDEX events_thread_sequence_idx ON events (thread_id, sequence);
CREATE INDEX events_thread_type_sequence_idx ON events (thread_id, type, sequence);
CREATE INDEX events_thread_turn_type_item_sequence_idx ON events (thread_id, turn_id, type, item_id, sequence);
CREATE TABLE retained_event_outputs (
    event_id TEXT PRIMARY KEY NOT NULL REFERENCES events (id) ON DELETE CASCADE,
    output_path TEXT NOT NULL,
    value TEXT NOT NULL,
    expires_at INTEGER NOT NULL
) WITHOUT ROWID;";

pub(super) const ADD_HISTORY: &str = "ALTER TABLE events ADD COLUMN completed_item_history TEXT";

pub(super) const CURSORS: &str = "thread_pruning_cursors";
/// Stands in for [`CURSORS`] where that is missing. bb's own migration fails if we take its name.
const OUR_CURSORS: &str = "crashgate_cursors";

pub(super) fn create_cursors(table: &str) -> String {
    format!(
        "CREATE TABLE IF NOT EXISTS {table} (
    policy TEXT NOT NULL,
    scope TEXT NOT NULL DEFAULT '',
    thread_id TEXT,
    version INTEGER NOT NULL,
    last_thread_id TEXT NOT NULL DEFAULT '',
    current_thread_id TEXT,
    sequence INTEGER NOT NULL DEFAULT 0,
    upper_sequence INTEGER NOT NULL DEFAULT 0,
    cycle INTEGER NOT NULL DEFAULT 0,
    updated_at INTEGER NOT NULL,
    PRIMARY KEY (policy, scope)
) WITHOUT ROWID"
    )
}

/// What a database has, as of one schema version.
#[derive(Clone, Copy)]
pub(super) struct Schema {
    version: i64,
    /// No table at all: a new database, or one whose creation was cut short.
    pub is_blank: bool,
    pub has_events: bool,
    /// A column that every row needs, and that an old version of bb did not have.
    pub missing_column: Option<&'static str>,
    pub has_history: bool,
    /// The table for sweep progress and rewrite generations.
    pub cursors: &'static str,
    pub has_cursors: bool,
}

impl Schema {
    /// Call it inside a transaction, since another process may migrate between two.
    pub(super) fn current(sql: &Connection, known: Option<Schema>) -> rusqlite::Result<Schema> {
        let version = sql
            .prepare_cached("PRAGMA schema_version")?
            .query_row((), |row| row.get(0))?;
        if let Some(known) = known.filter(|known| known.version == version) {
            return Ok(known);
        }
        let cursors = if has_column(sql, CURSORS, "scope")? {
            CURSORS
        } else {
            OUR_CURSORS
        };
        Ok(Schema {
            version,
            is_blank: !sql.prepare("SELECT 1 FROM sqlite_schema")?.exists(())?,
            has_events: has_column(sql, "events", "thread_id")?,
            missing_column: missing_column(sql)?,
            has_history: has_column(sql, "events", "completed_item_history")?,
            cursors,
            has_cursors: has_column(sql, cursors, "scope")?,
        })
    }
}

fn missing_column(sql: &Connection) -> rusqlite::Result<Option<&'static str>> {
    for column in COLUMNS.split(", ") {
        if !has_column(sql, "events", column)? {
            return Ok(Some(column));
        }
    }
    Ok(None)
}

pub(super) fn has_column(sql: &Connection, table: &str, column: &str) -> rusqlite::Result<bool> {
    sql.prepare_cached("SELECT 1 FROM pragma_table_info(?) WHERE name = ?")?
        .exists((table, column))
}
