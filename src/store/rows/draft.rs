//! Rows merged in memory, before any of them is written.

use indexmap::map::Entry;

use super::Store;
use super::log::ByKey;
use super::rules::{Record, session_row};
use crate::store::disk::Lock;
use crate::store::json::LINE_BYTES_MAX;
use crate::{Error, Result};

pub(super) struct Row {
    pub text: String,
    /// The line that its log has for this key.
    stored: Option<String>,
}

/// By log number, the rows that records have touched, in the order of the first touch.
pub(super) struct Draft<'a> {
    store: &'a Store,
    logs: Vec<ByKey<Row>>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(store: &'a Store) -> Draft<'a> {
        Draft {
            store,
            logs: store.schema.logs.iter().map(|_| ByKey::default()).collect(),
        }
    }

    /// Starts from a row that no log holds.
    pub(super) fn insert(&mut self, log: usize, key: String, text: String) {
        self.logs[log].insert(key, Row { text, stored: None });
    }

    pub(super) fn get(&self, log: usize, key: &str) -> Option<&str> {
        self.logs[log].get(key).map(|row| row.text.as_str())
    }

    /// Merges records over the rows here, or else over those that `stored` finds by log and key.
    pub(super) fn merge<'r>(
        &mut self,
        records: impl IntoIterator<Item = &'r Record>,
        lock: Option<&Lock>,
        stored: impl Fn(usize, &str) -> Result<Option<String>>,
    ) -> Result<()> {
        let Store { schema, root, .. } = self.store;
        for (count, record) in (1..).zip(records) {
            super::keep_alive(lock, count)?;
            let (sessions, session) = (schema.sessions(), record.session.spelling());
            if !self.logs[sessions].contains_key(session) {
                let row = Row {
                    text: session_row(session),
                    stored: stored(sessions, session)?,
                };
                self.logs[sessions].insert(session.into(), row);
            }
            let Some((log, ref key)) = record.place else {
                continue;
            };
            let merged =
                |row: Option<&str>| schema.rules.merge(schema.logs[log], row, &record.text);
            let row = match self.logs[log].entry(key.clone()) {
                Entry::Occupied(mut held) => {
                    held.get_mut().text = merged(Some(&held.get().text));
                    held.into_mut()
                }
                Entry::Vacant(free) => {
                    let stored = stored(log, key)?;
                    free.insert(Row {
                        text: merged(stored.as_deref()),
                        stored,
                    })
                }
            };
            // Such a row would be damage to the next reader, and no rebuild could mend it.
            let fault = if row.text.len() > LINE_BYTES_MAX {
                format!("be longer than the limit of {} MiB", LINE_BYTES_MAX >> 20)
            } else if row.text.contains('\n') || schema.key(log, &row.text).as_ref() != Ok(key) {
                "not be one line of JSON with the key of its record".into()
            } else {
                continue;
            };
            return Err(Error::refused(
                root,
                format!("a row of {} would {fault}", schema.logs[log]),
            ));
        }
        Ok(())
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
}
