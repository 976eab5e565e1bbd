//! Writing a work's logs anew, with one line for each key.
//!
//! A rebuild starts from the rows that are left, since only they know in which order several journals
//! wrote a key, and they are the only copy of what a lost journal held. The journals fill in the rest.

use indexmap::IndexSet;

use super::catch_up::{KeyReport, Policy, RowState};
use super::draft::{Draft, no_stored_rows};
use super::journal::Journalled;
use super::log::Log;
use super::manifest::{Found, Manifest};
use super::rules::Schema;
use super::salvage::Salvage;
use super::work::{State, Work, unless_damaged};
use super::{Changes, Rebuilt};
use crate::{Error, Result};

pub(super) enum Rebuild<'b> {
    /// Every log gets a new generation. `batch` is being applied: it is among the journals' records,
    /// and is merged once more at the end, since it is known to be the newest.
    Damaged {
        damage: Error,
        batch: &'b [&'b Journalled],
    },
    /// Only what differs is written.
    Settle { prune: bool },
}

/// A work's committed logs, each checked in full.
struct CheckedLogs<'a> {
    /// By log number, those that are as the manifest says.
    intact: Vec<Option<Log<'a>>>,
    /// The numbers of those that are not.
    damaged: Vec<usize>,
    first_damage: Option<Error>,
}

impl<'a> Work<'a> {
    /// `records` are all those of the work, in replay order.
    ///
    /// True if it changed a work that was there before, and said so in `changes`.
    pub(super) fn rebuild(
        &self,
        records: &[Journalled],
        why: Rebuild<'_>,
        changes: &mut Changes,
    ) -> Result<bool> {
        let checked = self.check_logs()?;
        let is_settling = matches!(why, Rebuild::Settle { .. });
        let (damage, batch, prune) = match why {
            Rebuild::Damaged { damage, batch } => (Some(damage), batch, false),
            Rebuild::Settle { prune } => (checked.first_damage, &[][..], prune),
        };
        let mut salvage = self.salvage()?;
        let has_history = records.len() > batch.len() || salvage.rows.has_changes();
        let is_new = matches!(self.found, Found::Missing) && !has_history;

        let policy = Policy {
            is_sound: damage.is_none(),
            prune,
        };
        let mut report = self.complete(&mut salvage, records, policy, &checked.damaged)?;
        let Salvage {
            mut rows, bytes, ..
        } = salvage;
        rows.merge(
            batch.iter().map(|it| &it.record),
            &no_stored_rows,
            self.lock.as_ref(),
        )?;

        let mut state = State::new(summarize(&self.store.schema, &rows));
        for (log, open) in checked.intact.into_iter().enumerate() {
            if let Some(open) = open.filter(|_| is_settling && rows.fills(log, &bytes[log])) {
                state.manifest.logs[log] = Some(open.entry());
                state.logs[log] = Some(open);
            }
        }
        let to_write: Vec<_> = (0..state.logs.len())
            .filter(|&log| state.logs[log].is_none())
            .collect();
        let rows_written: usize = to_write.iter().map(|&log| rows.changes(log).count()).sum();
        let is_unchanged =
            rows_written == 0 && (is_new || (is_settling && self.is_described_by(&state.manifest)));
        let bytes_after: usize = rows.all_changes().map(|(_, _, row)| row.len() + 1).sum();
        let bytes_reclaimed = self.bytes_on_disk()?.saturating_sub(bytes_after as u64);

        if let Some(lock) = &self.lock {
            self.prepare(&mut state, lock)?;
            if is_unchanged {
                self.finish(state, true, lock)?;
            } else {
                if damage.is_some() && !is_new {
                    self.store.disk.begin("rows.rebuild", &self.dir)?;
                }
                for log in to_write {
                    self.write(&mut state, log, &rows, lock)?;
                }
                state.manifest.updated_at = self.now();
                self.publish(&mut state, lock)?;
                self.tidy(state, true, lock)?;
            }
        }

        changes.rows_written += rows_written as u64;
        changes.bytes_reclaimed += bytes_reclaimed;
        let is_reported = !is_new && (!is_unchanged || report.unjournalled_rows > 0);
        if is_reported {
            report.damage = damage.map(|damage| damage.to_string());
            report.rewritten = !is_unchanged;
            changes.rebuilt.push(report);
        }
        Ok(is_reported)
    }

    /// Completes the salvaged rows from the journals, and says how the two compared.
    fn complete(
        &self,
        salvage: &mut Salvage<'_>,
        records: &[Journalled],
        policy: Policy,
        damaged_logs: &[usize],
    ) -> Result<Rebuilt> {
        let schema = &*self.store.schema;
        let rows = &mut salvage.rows;
        let keys = rows.catch_up(records, &no_stored_rows, policy, self.lock.as_ref())?;

        let mut report = Rebuilt {
            work: self.id.into(),
            ..Rebuilt::default()
        };
        // By log number, the keys that have a record, in replay order.
        let mut journalled = vec![IndexSet::new(); schema.logs.len()];
        journalled[schema.sessions()].extend(records.iter().map(|it| it.record.session.spelling()));
        for KeyReport {
            log,
            key,
            has_several_journals,
            state,
        } in keys
        {
            journalled[log].insert(key);
            report.corrected_rows += u64::from(state == RowState::Behind);
            report.unjournalled_rows += u64::from(state == RowState::Unexplained);
            let was_replayed =
                state == RowState::Absent || (state == RowState::Unexplained && policy.prune);
            // In a damaged log, the line that is left of a key need not be its last.
            if has_several_journals && (was_replayed || damaged_logs.contains(&log)) {
                report.reordered_keys.push(format!(
                    "{} {}",
                    schema.logs[log],
                    key.trim_end_matches(',')
                ));
            }
        }
        report.reordered_rows = report.reordered_keys.len() as u64;

        for (log, journalled) in journalled.iter().enumerate() {
            let orphans = rows
                .changes(log)
                .filter(|(key, _)| !journalled.contains(key));
            report.unjournalled_rows += orphans.count() as u64;
            if policy.prune {
                rows.retain(log, |key| journalled.contains(key));
            }
            if salvage.has_unreadable_line[log] {
                rows.sort(log, |key| {
                    journalled.get_index_of(key).unwrap_or(usize::MAX)
                });
            }
        }
        Ok(report)
    }

    fn check_logs(&self) -> Result<CheckedLogs<'a>> {
        let mut checked = CheckedLogs {
            intact: self.store.schema.logs.iter().map(|_| None).collect(),
            damaged: Vec::new(),
            first_damage: None,
        };
        let manifest = match self.found.current(&self.dir) {
            Ok(manifest) => manifest,
            Err(damage) => {
                return Ok(CheckedLogs {
                    first_damage: Some(damage),
                    ..checked
                });
            }
        };
        for (log, entry) in manifest.entries() {
            let opened = Log::open(self.store, &self.dir, log, entry, None, self.lock.as_ref());
            match unless_damaged(opened)? {
                Ok(open) => checked.intact[log] = Some(open),
                Err(damage) => {
                    checked.damaged.push(log);
                    checked.first_damage.get_or_insert(damage);
                }
            }
        }
        Ok(checked)
    }

    fn bytes_on_disk(&self) -> Result<u64> {
        let mut bytes = 0;
        for (log, generation) in self.store.log_files(&self.dir)? {
            let path = self.store.log_path(&self.dir, log, generation);
            bytes += self.store.disk.stat(&path)?.map_or(0, |stat| stat.len);
        }
        Ok(bytes)
    }

    /// Whether the stored manifest says all that `new` does.
    fn is_described_by(&self, new: &Manifest) -> bool {
        let Found::Current(old) = &self.found else {
            return false;
        };
        old.inline_sessions.is_none()
            && old.logs == new.logs
            && old.latest == new.latest
            && old.pull_requests == new.pull_requests
    }
}

/// A manifest with no logs yet, which sums up `rows`.
fn summarize(schema: &Schema, rows: &Draft<'_>) -> Manifest {
    let mut manifest = Manifest::empty(schema);
    let mut links = Vec::new();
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
