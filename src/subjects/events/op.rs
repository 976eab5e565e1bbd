//! What can be done to an events database, and how the store and the model say what came of it.

use std::collections::BTreeMap;
use std::fmt;

use crash_replay::Content;
use crashgate_model::events::Row;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) const REFUSED: &str = "refused";
pub(super) const STALE: &str = "stale cursor";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Op {
    Import(Vec<Line>),
    /// Imports rows as a person writes them: with no sequence, so that new ones go last.
    Append(Vec<Line>),
    /// As another program may have set the database up. Only before a restart.
    UseRollbackJournal,
    /// Imports any bytes into a private copy, and reads them back. The model has no opinion.
    Garbage(Content),
    Sweep {
        max_advances: Option<u64>,
        row_limit: u64,
        byte_budget: u64,
    },
    /// Migrates, and sweeps until a whole cycle removes nothing.
    Settle,
    Checkpoint,
    Fork {
        thread: String,
        into: String,
        turn: Option<String>,
    },
    Rewind {
        thread: String,
        cutoff: i64,
    },
    Migrate,
    /// Drops the metadata column and the cursor table, as in a released bb. Only before any rewrite.
    Downgrade,
    /// Goes on reading in pages, or starts over. The model follows one reader, who never restarts.
    NextPage {
        thread: String,
        budget: usize,
    },
}

impl Op {
    /// A sweep with bb's budgets.
    pub(super) fn sweep(max_advances: Option<u64>) -> Op {
        Op::Sweep {
            max_advances,
            row_limit: 500,
            byte_budget: 1 << 20,
        }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Op::UseRollbackJournal => f.write_str("switch to a rollback journal"),
            Op::Import(lines) | Op::Append(lines) => match (lines.first(), lines.last()) {
                (Some(Line(first)), Some(Line(last))) => {
                    write!(f, "import {} to {}", first.id, last.id)
                }
                _ => f.write_str("import nothing"),
            },
            Op::Garbage(bytes) => write!(f, "import {} raw bytes", bytes.len()),
            Op::Sweep {
                max_advances: None, ..
            } => f.write_str("sweep"),
            Op::Sweep {
                max_advances: Some(most),
                ..
            } => write!(f, "sweep --max-advances {most}"),
            Op::Settle => f.write_str("settle"),
            Op::Checkpoint => f.write_str("checkpoint"),
            Op::Fork { thread, into, .. } => write!(f, "fork {thread} into {into}"),
            Op::Rewind { thread, cutoff } => write!(f, "rewind {thread} from {cutoff}"),
            Op::Migrate => f.write_str("migrate"),
            Op::Downgrade => f.write_str("drop the metadata column"),
            Op::NextPage { thread, .. } => write!(f, "read the next page of {thread}"),
        }
    }
}

/// A row, which serializes as a line of an import.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Line(#[serde(with = "Columns")] pub Row);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Row")]
struct Columns {
    id: String,
    thread_id: String,
    sequence: i64,
    #[serde(rename = "type")]
    event_type: String,
    completed_item_history: Option<String>,
    data: String,
    created_at: i64,
    environment_id: Option<String>,
    scope_kind: String,
    turn_id: Option<String>,
    provider_thread_id: Option<String>,
    item_id: Option<String>,
    item_kind: Option<String>,
    parent_tool_call_id: Option<String>,
}

pub(super) fn line(row: &Row) -> String {
    serde_json::to_string(&Line(row.clone())).expect("a row is plain data")
}

/// A line with no sequence and no scope, whose payload is an object and not a string.
pub(super) fn terse_line(row: &Row) -> String {
    let mut columns = serde_json::json!(Line(row.clone()));
    if let Some(columns) = columns.as_object_mut() {
        columns.retain(|name, _| !["sequence", "scope_kind", "data"].contains(&name.as_str()));
    }
    columns
        .to_string()
        .replacen('{', &format!(r#"{{"data":{},"#, row.data), 1)
}

/// The answer to a sweep.
#[derive(Debug, Default)]
pub(super) struct Totals {
    pub advances: u64,
    pub scanned: u64,
    pub removed: u64,
    pub removed_bytes: i64,
    pub processed_bytes: u64,
    pub skipped: BTreeMap<String, u64>,
}

/// The answer to a paged read, with payloads in one spelling.
pub(super) fn page_answer<'a>(rows: impl Iterator<Item = &'a Row>, has_more: bool) -> String {
    let in_one_spelling = |row: &Row| {
        let mut data = serde_json::from_str(&row.data).unwrap_or(Value::from(&*row.data));
        data.sort_all_objects();
        format!("{} at {}: {data}", row.id, row.sequence)
    };
    format!(
        "{:?}, more: {has_more}",
        rows.map(in_one_spelling).collect::<Vec<_>>()
    )
}
