//! Rows merged in memory, before any of them is written.

use std::path::Path;

use indexmap::map::Entry;

use super::log::{ByKey, keep_alive};
use super::rules::{Record, Schema, session_row};
use crate::store::disk::Lock;
use crate::store::jsonl::{LINE_BYTES_MAX, too_long};
use crate::{Error, Result};

/// Finds the committed row of a log number and a key.
pub(super) type StoredRows<'a> = dyn Fn(usize, &str) -> Result<Option<String>> + 'a;

/// For a draft that builds on no log.
pub(super) fn no_stored_rows(_log: usize, _key: &str) -> Result<Option<String>> {
    Ok(None)
}

struct Row {
    text: String,
    /// The line that its log has for this key.
    stored: Option<String>,
}

/// By log number, the rows that records have touched, in the order of the first touch.
pub(super) struct Draft<'a> {
    pub schema: &'a Schema,
    /// The store, for errors.
    root: &'a Path,
    logs: Vec<ByKey<Row>>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(schema: &'a Schema, root: &'a Path) -> Draft<'a> {
        let logs = schema.logs.iter().map(|_| ByKey::default()).collect();
        Draft { schema, root, logs }
    }

    /// Starts from a row that is to be written whether or not it changes.
    pub(super) fn insert(&mut self, log: usize, key: String, text: String) {
        self.logs[log].insert(key, Row { text, stored: None });
    }

    /// The row here, or else the stored one.
    pub(super) fn current(
        &self,
        log: usize,
        key: &str,
        stored: &StoredRows<'_>,
    ) -> Result<Option<String>> {
        match self.logs[log].get(key) {
            Some(row) => Ok(Some(row.text.clone())),
            None => stored(log, key),
        }
    }

    /// Merges records over the rows here, or else over the stored ones.
    pub(super) fn merge<'r>(
        &mut self,
        records: impl IntoIterator<Item = &'r Record>,
        stored: &StoredRows<'_>,
        lock: Option<&Lock>,
    ) -> Result<()> {
        let schema = self.schema;
        for (count, record) in (1..).zip(records) {
            keep_alive(lock, count)?;
            self.add_session(record.session.spelling(), stored)?;
            if let Some((log, key)) = &record.place {
                self.update(*log, key, stored, |row| {
                    schema.rules.merge(schema.logs[*log], row, &record.text)
                })?;
            }
        }
        Ok(())
    }

    pub(super) fn add_session(&mut self, session: &str, stored: &StoredRows<'_>) -> Result<()> {
        let sessions = self.schema.sessions();
        if !self.logs[sessions].contains_key(session) {
            let row = Row {
                text: session_row(session),
                stored: stored(sessions, session)?,
            };
            self.logs[sessions].insert(session.into(), row);
        }
        Ok(())
    }

    /// Replaces the current row of `key` with what `change` makes of it.
    pub(super) fn update(
        &mut self,
        log: usize,
        key: &str,
        stored: &StoredRows<'_>,
        change: impl FnOnce(Option<&str>) -> String,
    ) -> Result<()> {
        let row = match self.logs[log].entry(key.into()) {
            Entry::Occupied(held) => {
                let row = held.into_mut();
                row.text = change(Some(&row.text));
                row
            }
            Entry::Vacant(free) => {
                let stored = stored(log, key)?;
                free.insert(Row {
                    text: change(stored.as_deref()),
                    stored,
                })
            }
        };
        // Such a row would be damage to the next reader, and no rebuild could mend it.
        let fault = if row.text.len() > LINE_BYTES_MAX {
            format!("be {}", too_long())
        } else if row.text.contains('\n') || self.schema.key(log, &row.text).as_deref() != Ok(key) {
            "not be one line of JSON with the key of its record".into()
        } else {
            return Ok(());
        };
        Err(Error::refused(
            self.root,
            format!("a row of {} would {fault}", self.schema.logs[log]),
        ))
    }

    /// Keeps only the rows of `log` whose keys pass.
    pub(super) fn retain(&mut self, log: usize, keeps: impl Fn(&str) -> bool) {
        self.logs[log].retain(|key, _| keeps(key));
    }

    /// Sorts the rows of `log`. Those of equal rank keep their order.
    pub(super) fn sort(&mut self, log: usize, rank: impl Fn(&str) -> usize) {
        self.logs[log].sort_by_cached_key(|key, _| rank(key));
    }

    /// The key and text of each row of `log` that differs from its stored line.
    pub(super) fn changes(&self, log: usize) -> impl Iterator<Item = (&str, &str)> {
        let changed = self.logs[log]
            .iter()
            .filter(|(_, row)| row.stored.as_ref() != Some(&row.text));
        changed.map(|(key, row)| (key.as_str(), row.text.as_str()))
    }

    /// Whether `bytes` are exactly those rows, each on a line.
    pub(super) fn fills(&self, log: usize, bytes: &[u8]) -> bool {
        let rest = self.changes(log).try_fold(bytes, |rest, (_, row)| {
            rest.strip_prefix(row.as_bytes())?.strip_prefix(b"\n")
        });
        rest.is_some_and(<[u8]>::is_empty)
    }

    /// The changes of all logs, in their order.
    pub(super) fn all_changes(&self) -> impl Iterator<Item = (usize, &str, &str)> {
        (0..self.logs.len())
            .flat_map(|log| self.changes(log).map(move |(key, row)| (log, key, row)))
    }

    pub(super) fn has_changes(&self) -> bool {
        self.all_changes().next().is_some()
    }
}
