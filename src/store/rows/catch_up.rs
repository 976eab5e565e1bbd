//! Adding to a work's rows what its journals hold and they lack. Recovery and rebuilds share this.
//!
//! A stored row keeps its place, and changes only by a record that is proven to be missing from it.
//! Replay order decides only for a key that has no row.

use indexmap::IndexMap;

use super::draft::{Draft, StoredRows};
use super::journal::Journalled;
use super::reconcile::{History, has_other_members, members};
use super::rules::Schema;
use crate::Result;
use crate::store::disk::Lock;

/// How far to trust the stored rows.
#[derive(Clone, Copy)]
pub(super) struct Policy {
    /// Whether the files are undamaged. Only then does a session with no row prove that none of its
    /// records was merged.
    pub is_sound: bool,
    /// Whether to drop from a row what no journal gives.
    pub prune: bool,
}

/// How one key's stored row compared with its records.
pub(super) struct KeyReport<'r> {
    pub log: usize,
    pub key: &'r str,
    pub has_several_journals: bool,
    pub state: RowState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RowState {
    /// There was no row, so the records were merged in replay order.
    Absent,
    Current,
    /// It lacked some records, and has them now.
    Behind,
    /// It holds a value that no journal gives.
    Unexplained,
}

/// One key's records, in replay order.
#[derive(Default)]
struct KeyRecords<'r> {
    /// Those that the row may hold already.
    maybe_merged: Vec<&'r Journalled>,
    /// Those of sessions that the logs have never heard of.
    unmerged: Vec<&'r Journalled>,
}

impl Draft<'_> {
    /// `records` are all those of the work, in replay order. Reports each key, in that order too.
    pub(super) fn catch_up<'r>(
        &mut self,
        records: &'r [Journalled],
        stored: &StoredRows<'_>,
        policy: Policy,
        lock: Option<&Lock>,
    ) -> Result<Vec<KeyReport<'r>>> {
        let schema = self.schema;
        let mut by_key: IndexMap<(usize, &str), KeyRecords> = IndexMap::new();
        for journalled in records {
            let session = journalled.record.session.spelling();
            let Some((log, key)) = &journalled.record.place else {
                continue;
            };
            let of_key = by_key.entry((*log, key)).or_default();
            if policy.is_sound && self.current(schema.sessions(), session, stored)?.is_none() {
                of_key.unmerged.push(journalled);
            } else {
                of_key.maybe_merged.push(journalled);
            }
        }
        for journalled in records {
            self.add_session(journalled.record.session.spelling(), stored)?;
        }

        let mut reports = Vec::new();
        for ((log, key), of_key) in by_key {
            lock.map_or(Ok(()), Lock::keep_alive)?;
            let old = self.current(log, key, stored)?;
            let (row, state) = of_key.caught_up(schema, log, old.as_deref(), policy);
            if old.as_ref() != Some(&row) {
                self.update(log, key, stored, |_| row)?;
            }
            let mut journals = of_key
                .maybe_merged
                .iter()
                .chain(&of_key.unmerged)
                .map(|it| &it.journal);
            let first_journal = journals.next();
            let has_several_journals = journals.any(|journal| Some(journal) != first_journal);
            reports.push(KeyReport {
                log,
                key,
                has_several_journals,
                state,
            });
        }
        Ok(reports)
    }
}

impl KeyRecords<'_> {
    fn caught_up(
        &self,
        schema: &Schema,
        log: usize,
        stored: Option<&str>,
        policy: Policy,
    ) -> (String, RowState) {
        let by_journal = self.maybe_merged.chunk_by(|a, b| a.journal == b.journal);
        let history = History {
            rules: &*schema.rules,
            log: schema.logs[log],
            journals: by_journal.map(texts).collect(),
        };
        let with_unmerged = |row: Option<String>| {
            let row = history.fold(row.as_deref(), &texts(&self.unmerged));
            row.expect("a key is listed for having a record")
        };
        let Some(stored) = stored else {
            return (with_unmerged(history.replayed()), RowState::Absent);
        };

        let respelled = schema.extras.respelled(stored);
        let reconciled = history.reconcile(&respelled);
        let is_explained = reconciled.order.is_some();
        let kept = match reconciled.order {
            _ if !policy.prune => Some(reconciled.row),
            None => history.replayed(),
            Some(order) => history.fold(None, &order).map(|journalled| {
                let has_more = has_other_members(&members(&reconciled.row), &members(&journalled));
                if has_more { journalled } else { reconciled.row }
            }),
        };
        let row = with_unmerged(kept);
        let state = match row == respelled {
            _ if !is_explained => RowState::Unexplained,
            true => RowState::Current,
            false => RowState::Behind,
        };
        // A row that has not changed is not written again just to be spelled our way.
        (if row == respelled { stored.into() } else { row }, state)
    }
}

fn texts<'r>(records: &[&'r Journalled]) -> Vec<&'r str> {
    records
        .iter()
        .map(|journalled| journalled.record.text.as_str())
        .collect()
}
