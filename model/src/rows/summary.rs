//! What a reader sees of a work, and the files that a rebuild derives from it.

use std::collections::BTreeMap;

use super::journal::Record;
use super::log::Log;
use super::ordered::Ordered;
use super::{latest, links, merge};
use crate::json::{Object, Value};
use crate::lines;

/// The live rows of a work. Two summaries are equal when their JSON texts are.
#[derive(Clone, Debug)]
pub struct Summary {
    work_id: String,
    logs: BTreeMap<Log, Ordered<Object>>,
}

/// A live row.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// The key's members as a JSON array, with `null` for an absent one.
    pub key: String,
    /// The row as `JSON.stringify` prints it.
    pub json: String,
}

/// A work's logs and manifest, without generation numbers and `updatedAt`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Derived {
    /// The logs that are not empty.
    pub logs: BTreeMap<Log, LogFile>,
    /// The manifest's `latest` as JSON. Its member order depends on history, so here names are sorted.
    pub latest: String,
    /// The manifest's `pullRequests` as JSON.
    pub pull_requests: String,
}

/// A log file and its entry in the manifest.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogFile {
    /// The whole file, any uncommitted tail included.
    pub contents: Vec<u8>,
    /// The manifest's committed length.
    pub bytes: u64,
    /// The manifest's count of keys.
    pub rows: u64,
}

impl Summary {
    pub(super) fn new(work_id: &str) -> Self {
        Self {
            work_id: work_id.to_owned(),
            logs: BTreeMap::new(),
        }
    }

    /// The rows of a log, in the order in which their keys were first seen.
    pub fn rows(&self, log: Log) -> Vec<Row> {
        self.entries(log)
            .map(|(key, row)| Row {
                key: key.clone(),
                json: row.to_string(),
            })
            .collect()
    }

    /// Compact JSON: `version` (1), `workId`, `sessions` as strings, then the other logs in processing order.
    pub fn to_json(&self) -> String {
        let sessions: Vec<Value> = self
            .objects(Log::Sessions)
            .filter_map(|row| row.get("sessionId").cloned())
            .collect();
        let mut summary = Object::default();
        summary.set("version", Value::Number(1.0));
        summary.set("workId", self.work_id.as_str());
        summary.set("sessions", sessions);
        for log in Log::ALL.into_iter().filter(|log| *log != Log::Sessions) {
            summary.set(log.name(), self.objects(log).cloned().collect::<Vec<_>>());
        }
        summary.to_string()
    }

    /// What a rebuild writes for these rows: one line per key.
    ///
    /// `pullRequests` is one link merge over the links of all commit rows, end to end.
    pub fn rebuilt(&self) -> Derived {
        let log_file = |log| {
            let rows = self.rows(log);
            let contents = lines::join(rows.iter().map(|row| &row.json));
            LogFile {
                bytes: contents.len() as u64,
                rows: rows.len() as u64,
                contents,
            }
        };

        Derived {
            logs: self.logs.keys().map(|log| (*log, log_file(*log))).collect(),
            latest: sorted(&latest::latest(|log| self.objects(log).collect())).to_string(),
            pull_requests: self.pull_requests(),
        }
    }

    /// Folds one record in, and returns the keys that it touched.
    pub(super) fn merge(&mut self, record: &Record) -> Vec<(Log, String)> {
        let session = record.object.pick(&["sessionId"]);
        let session_key = Log::Sessions.key_of(&session);
        if self.get(Log::Sessions, &session_key).is_none() {
            self.put(Log::Sessions, session);
        }
        let mut keys = vec![(Log::Sessions, session_key)];
        if let Some(key) = record.key() {
            let row = record.merged_over(self.get(record.log, &key));
            self.put(record.log, row.unwrap_or_default());
            keys.push((record.log, key));
        }
        keys
    }

    /// These rows with `records` folded in.
    pub(super) fn merged<'a>(&self, records: impl IntoIterator<Item = &'a Record>) -> Self {
        let mut rows = self.clone();
        for record in records {
            rows.merge(record);
        }
        rows
    }

    /// The same work with no rows.
    pub(super) fn emptied(&self) -> Self {
        Self::new(&self.work_id)
    }

    /// The rows whose keys `other` has too.
    pub(super) fn among(&self, other: &Self) -> Self {
        let mut rows = self.emptied();
        for log in Log::ALL {
            for (_, row) in self
                .entries(log)
                .filter(|(key, _)| other.get(log, key).is_some())
            {
                rows.put(log, row.clone());
            }
        }
        rows
    }

    /// Puts the rows of `log` in the order that their keys have in `other`, and the rest after them.
    pub(super) fn reorder(&mut self, log: Log, other: &Self) {
        let Some(old) = self.logs.remove(&log) else {
            return;
        };
        let first = other.entries(log).filter_map(|(key, _)| old.get(key));
        for row in first.chain(old.iter().map(|(_, row)| row)) {
            self.put(log, row.clone());
        }
    }

    pub(super) fn pull_requests(&self) -> String {
        Value::from(links::merge(&merge::elements(
            "pullRequests",
            self.objects(Log::Commits),
        )))
        .to_string()
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = (Log, &str)> {
        Log::ALL
            .into_iter()
            .flat_map(|log| self.entries(log).map(move |(key, _)| (log, key.as_str())))
    }

    pub(super) fn get(&self, log: Log, key: &str) -> Option<&Object> {
        self.logs.get(&log)?.get(key)
    }

    pub(super) fn put(&mut self, log: Log, row: Object) {
        self.logs.entry(log).or_default().set(log.key_of(&row), row);
    }

    pub(super) fn objects(&self, log: Log) -> impl Iterator<Item = &Object> {
        self.entries(log).map(|(_, row)| row)
    }

    fn entries(&self, log: Log) -> impl Iterator<Item = &(String, Object)> {
        self.logs.get(&log).into_iter().flat_map(Ordered::iter)
    }
}

impl PartialEq for Summary {
    fn eq(&self, other: &Self) -> bool {
        self.to_json() == other.to_json()
    }
}

impl Eq for Summary {}

/// The object with its names sorted, and those of the objects within it.
pub(super) fn sorted(object: &Object) -> Object {
    let by_name: BTreeMap<_, _> = object.members().cloned().collect();
    by_name
        .into_iter()
        .map(|(name, value)| {
            (
                name,
                value.as_object().map(sorted).map_or(value, Value::from),
            )
        })
        .collect()
}
