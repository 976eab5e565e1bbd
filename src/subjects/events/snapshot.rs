//! What a database holds, read with plain SQL so that no code of the store vouches for itself.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs;

use crashgate_gate::Mount;
use crashgate_model::events::{Cursor, Row};
use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::{DATA_FILES, DATABASE};

#[derive(Default)]
pub(super) struct Snapshot {
    /// By thread, then by sequence.
    pub rows: Vec<Row>,
    pub lacks_column: bool,
    pub cursor: Cursor,
    pub generations: BTreeMap<String, i64>,
}

impl Snapshot {
    pub(super) fn of(disk: &Mount) -> Result<Snapshot, String> {
        Snapshot::of_a_copy(disk)
            .map_err(|error| format!("SQLite cannot read the database: {error}"))
    }

    /// Opening the files themselves would recover them before the store has had to.
    fn of_a_copy(disk: &Mount) -> Result<Snapshot, Box<dyn Error>> {
        let copy = tempfile::tempdir_in(disk.top())?;
        for name in DATA_FILES
            .iter()
            .filter(|name| disk.root().join(name).exists())
        {
            fs::copy(disk.root().join(name), copy.path().join(name))?;
        }
        let sql = Connection::open(copy.path().join(DATABASE))?;
        sql.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // An exclusive connection needs no shared-memory file, which makes this much cheaper.
        sql.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
        match sql.query_row("PRAGMA integrity_check(1)", (), |row| {
            row.get::<_, String>(0)
        })? {
            verdict if verdict == "ok" => Ok(Snapshot::read(&sql)?),
            verdict => Err(verdict.into()),
        }
    }

    fn read(sql: &Connection) -> rusqlite::Result<Snapshot> {
        if !sql.table_exists(None, "events")? {
            return Ok(Snapshot::default());
        }
        let lacks_column = !sql.column_exists(None, "events", "completed_item_history")?;
        let history = if lacks_column {
            "NULL"
        } else {
            "completed_item_history"
        };
        let mut select = sql.prepare(&format!(
            "SELECT id, thread_id, environment_id, scope_kind, turn_id, provider_thread_id, sequence, type, item_id,
                 item_kind, parent_tool_call_id, data, {history}, created_at FROM events ORDER BY thread_id, sequence"
        ))?;
        let rows = select.query_map((), row_of)?.collect::<Result<_, _>>()?;
        let mut snapshot = Snapshot {
            rows,
            lacks_column,
            ..Snapshot::default()
        };
        for table in ["thread_pruning_cursors", "crashgate_cursors"] {
            if sql.column_exists(None, table, "scope")? {
                snapshot.read_cursors(sql, table)?;
                break;
            }
        }
        Ok(snapshot)
    }

    fn read_cursors(&mut self, sql: &Connection, table: &str) -> rusqlite::Result<()> {
        let mut select = sql.prepare(&format!(
            "SELECT policy, scope, nullif(last_thread_id, ''), current_thread_id, sequence, upper_sequence, cycle
             FROM {table} WHERE version = 1"
        ))?;
        for row in select.query_map((), |row| <(String, String, _, _, _, _, u64)>::try_from(row))? {
            let (policy, scope, last_thread_id, current_thread_id, sequence, upper_sequence, cycle) =
                row?;
            match (&*policy, &*scope) {
                ("completed-items", "") => {
                    self.cursor = Cursor {
                        last_thread_id,
                        current_thread_id,
                        sequence,
                        upper_sequence,
                        cycle,
                    };
                }
                ("crashgate-generation", _) => _ = self.generations.insert(scope, cycle as i64),
                _ => {}
            }
        }
        Ok(())
    }
}

fn row_of(row: &rusqlite::Row) -> rusqlite::Result<Row> {
    Ok(Row {
        id: row.get(0)?,
        thread_id: row.get(1)?,
        environment_id: row.get(2)?,
        scope_kind: row.get(3)?,
        turn_id: row.get(4)?,
        provider_thread_id: row.get(5)?,
        sequence: row.get(6)?,
        event_type: row.get(7)?,
        item_id: row.get(8)?,
        item_kind: row.get(9)?,
        parent_tool_call_id: row.get(10)?,
        data: row.get(11)?,
        completed_item_history: row.get(12)?,
        created_at: row.get(13)?,
    })
}
