//! Making a work's logs anew from its journal records, with one line for each key.
//!
//! The journals are the truth, unless the logs hold a row that no journal does. Then some journal
//! is gone, and the logs are the only copy: the records are merged over them instead.

use std::collections::{HashMap, HashSet};

use super::draft::Draft;
use super::log::Log;
use super::manifest::{Found, Manifest};
use super::rules::{Record, session_row};
use super::work::{State, Work, unless_damaged};
use super::{Changes, Rebuilt, Store};
use crate::store::disk::Open;
use crate::store::json::{Json, Lines, as_text};
use crate::{Error, Result};

pub(super) enum Rebuild {
    /// Every log gets a new generation. The last `batch` records are being applied, and come
    /// earlier too, from their journals.
    Damaged { damage: Error, batch: usize },
    /// Only what differs is written.
    Settle { prune: bool },
}

/// The rows that a rebuild arrives at.
struct Outcome<'a> {
    rows: Draft<'a>,
    report: Rebuilt,
    /// Whether the work had no manifest, no rows and no records before this batch.
    is_new: bool,
}

impl<'a> Work<'a> {
    /// True if it changed a work that was there before, and said so in `changes`.
    pub(super) fn rebuild(
        &self,
        records: &[Record],
        why: Rebuild,
        changes: &mut Changes,
    ) -> Result<bool> {
        let (store, lock) = (self.store, self.lock.as_ref());
        let (settling, prune, batch) = match why {
            Rebuild::Damaged { batch, .. } => (false, false, batch),
            Rebuild::Settle { prune } => (true, prune, 0),
        };
        let stored = self.stored_bytes()?;
        let Outcome {
            rows,
            mut report,
            is_new,
        } = self.outcome(records, batch, prune, &stored)?;
        let mut state = State::new(digest(store, &rows));
        let mut damage = match why {
            Rebuild::Damaged { damage, .. } => Some(damage),
            Rebuild::Settle { .. } => self.keep_equal_logs(&mut state, &rows, &stored)?,
        };
        if is_new {
            damage = None;
        }
        let to_write: Vec<_> = (0..state.logs.len())
            .filter(|&log| state.logs[log].is_none())
            .collect();
        let written = to_write
            .iter()
            .map(|&log| rows.changes(log).count() as u64)
            .sum::<u64>();
        let unchanged = written == 0 && (is_new || (settling && self.is_described_by(&state)));
        let bytes_after: usize = rows.all_changes().map(|(_, _, row)| row.len() + 1).sum();
        let bytes_reclaimed = self.bytes_on_disk()?.saturating_sub(bytes_after as u64);
        if let Some(lock) = lock {
            self.prepare(&mut state, lock)?;
            if unchanged {
                self.finish(state, true, lock)?;
            } else {
                if damage.is_some() {
                    store.disk.begin("rows.rebuild", &self.dir)?;
                }
                to_write
                    .iter()
                    .try_for_each(|&log| self.write(&mut state, log, &rows, lock))?;
                state.manifest.updated_at = self.now();
                self.publish(&mut state, lock)?;
                self.tidy(state, true, lock)?;
            }
        }
        changes.rows_written += written;
        changes.bytes_reclaimed += bytes_reclaimed;
        let reported = !is_new && (!unchanged || report.unjournalled_rows > 0);
        if reported {
            (report.damage, report.rewritten) =
                (damage.map(|damage| damage.to_string()), !unchanged);
            changes.rebuilt.push(report);
        }
        Ok(reported)
    }

    fn outcome(
        &self,
        records: &[Record],
        batch: usize,
        prune: bool,
        stored: &[Vec<u8>],
    ) -> Result<Outcome<'a>> {
        let (store, lock) = (self.store, self.lock.as_ref());
        let history = earlier_sessions(records, batch);
        let mut rows = Draft::new(store);
        rows.merge(records, lock, |_, _| Ok(None))?;
        let is_settled = matches!(&self.found, Found::Current(manifest) if manifest.inline_sessions.is_none())
            && (0..stored.len()).all(|log| rows.fills(log, &stored[log]));
        let mut old = if is_settled {
            Draft::new(store)
        } else {
            self.readable_rows(stored)?
        };
        // Without a manifest nothing is committed, so the files count only if a journal is gone too.
        let is_known = |(session, _): (&str, &str)| history.contains(session);
        if self.is_uncommitted()
            && !history.is_empty()
            && old.changes(store.schema.sessions()).all(is_known)
        {
            old = Draft::new(store);
        }
        let is_new = matches!(self.found, Found::Missing)
            && history.is_empty()
            && old.all_changes().next().is_none();
        let report = compare(self.id, &old, &rows, records);
        if report.unjournalled_rows > 0 && !prune {
            rows = Draft::new(store);
            old.all_changes().for_each(|(log, key, row)| {
                rows.insert(log, key.into(), store.schema.extras.respelled(row))
            });
            rows.merge(records, lock, |_, _| Ok(None))?;
        }
        Ok(Outcome {
            rows,
            report,
            is_new,
        })
    }

    fn is_uncommitted(&self) -> bool {
        matches!(self.found, Found::Missing | Found::Invalid { .. })
    }

    /// By log number, the committed bytes that are still there, or with no manifest all of them.
    fn stored_bytes(&self) -> Result<Vec<Vec<u8>>> {
        let Store { disk, schema, .. } = self.store;
        let mut stored = vec![Vec::new(); schema.logs.len()];
        for (log, generation) in self.store.log_files(&self.dir)? {
            let committed = match &self.found {
                Found::Current(manifest) => manifest.logs[log]
                    .filter(|entry| entry.generation == generation)
                    .map(|entry| entry.bytes),
                _ => self.is_uncommitted().then_some(u64::MAX),
            };
            let Some(committed) = committed else { continue };
            if let Some((file, stat)) =
                disk.open(&self.store.log_path(&self.dir, log, generation), Open::Read)?
            {
                if !stored[log].is_empty() {
                    stored[log].push(b'\n');
                }
                disk.read_more(&file, 0..stat.len.min(committed), &mut stored[log])?;
            }
        }
        Ok(stored)
    }

    fn bytes_on_disk(&self) -> Result<u64> {
        let len = |(log, generation)| {
            self.store
                .disk
                .stat(&self.store.log_path(&self.dir, log, generation))
        };
        self.store
            .log_files(&self.dir)?
            .into_iter()
            .map(|file| Ok(len(file)?.map_or(0, |stat| stat.len)))
            .sum()
    }

    /// Every valid row of the logs and of the manifest itself, whatever damage lies between them.
    fn readable_rows(&self, stored: &[Vec<u8>]) -> Result<Draft<'a>> {
        let (schema, mut rows) = (&self.store.schema, Draft::new(self.store));
        let mut offer = |log: usize, row: &str| {
            if let Ok(key) = schema.checked_key(log, row) {
                rows.insert(log, key, row.into());
            }
        };
        for (log, bytes) in stored.iter().enumerate() {
            // A line past the limit is damage too, and ends what can be read.
            _ = Lines::of(schema.logs[log]).split(bytes, |line| {
                as_text(line.content())
                    .into_iter()
                    .for_each(|row| offer(log, row));
                super::keep_alive(self.lock.as_ref(), line.number)
            });
        }
        match &self.found {
            Found::Current(Manifest {
                inline_sessions: Some(sessions),
                ..
            }) => {
                sessions
                    .iter()
                    .for_each(|id| offer(schema.sessions(), &session_row(id.spelling())));
            }
            Found::Version1(summary) => {
                for (log, name) in schema.logs.iter().enumerate() {
                    for row in summary
                        .get(name)
                        .and_then(Json::as_array)
                        .unwrap_or_default()
                    {
                        let session = row.as_str().filter(|_| log == schema.sessions());
                        offer(log, &session.map_or_else(|| row.to_string(), session_row));
                    }
                }
            }
            _ => {}
        }
        Ok(rows)
    }

    /// Moves the logs that already hold exactly `rows` into `state`. Returns the first damage found.
    fn keep_equal_logs(
        &self,
        state: &mut State<'a>,
        rows: &Draft<'_>,
        stored: &[Vec<u8>],
    ) -> Result<Option<Error>> {
        let manifest = match self.found.current(&self.dir) {
            Ok(manifest) => manifest,
            Err(damage) => return Ok(Some(damage)),
        };
        let mut first_damage = None;
        for (log, entry) in manifest.entries() {
            match unless_damaged(Log::open(
                self.store,
                &self.dir,
                (log, entry),
                None,
                self.lock.as_ref(),
            ))? {
                Ok(open) if rows.fills(log, &stored[log]) => {
                    (state.manifest.logs[log], state.logs[log]) = (Some(entry), Some(open));
                }
                Ok(_) => {}
                Err(damage) => first_damage = first_damage.or(Some(damage)),
            }
        }
        Ok(first_damage)
    }

    fn is_described_by(&self, State { manifest: new, .. }: &State<'_>) -> bool {
        matches!(&self.found, Found::Current(old) if old.inline_sessions.is_none()
            && (&old.logs, &old.latest, &old.pull_requests) == (&new.logs, &new.latest, &new.pull_requests))
    }
}

/// The sessions that had records before the batch, which `records` holds twice.
fn earlier_sessions(records: &[Record], batch: usize) -> HashSet<&str> {
    let mut counts: HashMap<&str, isize> = HashMap::new();
    for (position, record) in records.iter().enumerate() {
        *counts.entry(record.session.spelling()).or_default() += if position < records.len() - batch
        {
            1
        } else {
            -1
        };
    }
    counts
        .into_iter()
        .filter(|&(_, count)| count > 0)
        .map(|(session, _)| session)
        .collect()
}

/// A manifest with no logs yet, which sums up `rows`.
fn digest(Store { schema, .. }: &Store, rows: &Draft<'_>) -> Manifest {
    let (mut manifest, mut links) = (Manifest::empty(schema), Vec::new());
    for (log, _, row) in rows.all_changes() {
        schema
            .extras
            .fold_latest(&mut manifest.latest, schema.logs[log], row);
        links.extend(schema.extras.links(schema.logs[log], row));
    }
    manifest.pull_requests = schema
        .extras
        .pull_requests(&mut links.iter().map(Box::as_ref));
    manifest
}

/// How the rows that were stored differ from those that the journals give.
fn compare(work: &str, old: &Draft<'_>, replayed: &Draft<'_>, records: &[Record]) -> Rebuilt {
    let (mut first_writer, mut shared) = (HashMap::new(), HashSet::new());
    for (record, (log, key)) in records
        .iter()
        .filter_map(|record| Some((record, record.place.as_ref()?)))
    {
        if *first_writer.entry((log, key)).or_insert(&record.session) != &record.session {
            shared.insert((*log, key.as_str()));
        }
    }
    let mut report = Rebuilt {
        work: work.into(),
        ..Rebuilt::default()
    };
    for (log, key, row) in old.all_changes() {
        match replayed.get(log, key) {
            None => report.unjournalled_rows += 1,
            Some(same) if same == row => {}
            Some(_) if shared.contains(&(log, key)) => report.reordered_rows += 1,
            Some(_) => report.corrected_rows += 1,
        }
    }
    report
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_that_only_the_batch_has_is_not_an_earlier_one() {
        let store = Store::at("unused");
        let record = |session: &str| {
            let work =
                r#""version":1,"type":"request","workId":"11111111-2222-4333-8444-555555555555""#;
            store
                .schema
                .record(format!(
                    r#"{{{work},"sessionId":"{session}","requestId":"r"}}"#
                ))
                .unwrap()
        };
        let records = ["old", "new", "old", "new", "old"].map(record);
        assert_eq!(earlier_sessions(&records, 2), HashSet::from(["old"]));
    }
}
