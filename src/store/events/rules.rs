//! The decisions that the gate replaces, one at a time, to prove that it would notice.

use rusqlite::Connection;

use super::event::StoredEvent;
use crate::store::json::{Json, Object};

/// The rewrite of one lifecycle.
pub(crate) struct Fold {
    pub owner_id: String,
    pub source_ids: Vec<String>,
    pub source_bytes: u64,
    pub first_sequence: i64,
    pub metadata: String,
}

pub(crate) trait Rules: Send + Sync {
    /// Makes each commit on a new connection durable. With a rollback journal, FULL would not sync the
    /// unlink that commits. With a write-ahead log the two are the same. On macOS only `fullfsync`
    /// reaches past the drive's cache.
    fn configure(&self, sql: &Connection) -> rusqlite::Result<()> {
        sql.execute_batch("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")
    }

    /// Whether history may be cut at the request or operation with this payload.
    fn is_edit_boundary(&self, data: &str) -> bool {
        let Ok(payload) = Object::parse(data) else {
            return true;
        };
        let has = |name, value| payload.get(name).and_then(Json::as_str) == Some(value);
        has("initiator", "user")
            || (has("operation", "context_clear") && has("status", "completed"))
    }

    /// Puts the completion where its sources were, in the transaction that deleted them.
    fn move_owner(&self, sql: &Connection, fold: &Fold) -> rusqlite::Result<()> {
        sql.prepare_cached(
            "UPDATE events SET sequence = ?, completed_item_history = ? WHERE id = ?",
        )?
        .execute((fold.first_sequence, &fold.metadata, &fold.owner_id))
        .map(drop)
    }

    /// Whether what was restored from `metadata` and `data` still holds for `owner`.
    fn is_cache_hit(&self, metadata: &str, data: &str, owner: &StoredEvent) -> bool {
        owner.completed_item_history.as_deref() == Some(metadata) && owner.event.data == data
    }
}

/// The rules as they should be.
pub(crate) struct Original;

impl Rules for Original {}
