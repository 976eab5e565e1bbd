//! Applying a batch: each record is durable in its journal before any row rests on it.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};

use super::draft::no_stored_rows;
use super::journal::{Journalled, Replay, Selection};
use super::manifest::Found;
use super::rebuild::Rebuild;
use super::work::{Work, unless_damaged};
use super::{Applied, Changes, DIR_MODE, Store};
use crate::{Batch, Result};

/// The journals as they were before a batch, for its works that have no manifest.
///
/// Such a work may have records that a crash left, in any journal. Reading all journals for each one
/// would be quadratic, so they are read once. What another writer adds later either comes with a
/// manifest, or is left for recovery.
struct NewWorks<'a> {
    ids: HashSet<&'a str>,
    replay: Option<Replay>,
}

impl Store {
    /// Journals records and commits their rows, creating the store if it is missing.
    ///
    /// After an error, some of the records may be stored. Applying them again is safe.
    pub fn apply(&self, batch: &Batch) -> Result<Applied> {
        let (records, skipped) = batch.validate(|line| self.admit(line))?;
        if records.is_empty() && !self.dry_run {
            self.disk.make_dir(&self.journals(), DIR_MODE)?;
        }
        let mut new_works = self.new_works(&records)?;
        // With nothing written, a later group would not see the rows of an earlier one.
        let group_size = if self.dry_run {
            usize::MAX
        } else {
            self.records_per_commit
        };
        let mut changes = Changes::default();
        for group in records.chunks(group_size) {
            let mut by_work: IndexMap<&str, Vec<_>> = IndexMap::new();
            for incoming in group {
                by_work
                    .entry(&incoming.record.work)
                    .or_default()
                    .push(incoming);
            }
            for (id, batch) in by_work {
                Work::open(self, id)?.apply(&batch, &mut new_works, &mut changes)?;
            }
        }
        Ok(Applied {
            applied: records.len() as u64,
            skipped,
            changes,
        })
    }

    /// This also refuses a work of a later version, before any other work has changed.
    fn new_works<'a>(&self, records: &'a [Journalled]) -> Result<NewWorks<'a>> {
        let works: IndexSet<&str> = records
            .iter()
            .map(|incoming| incoming.record.work.as_str())
            .collect();
        let mut ids = HashSet::new();
        for (position, &id) in works.iter().enumerate() {
            // The first is about to be read under its lock, so a batch for one work reads nothing here.
            if position == 0 || matches!(self.read_manifest(id)?, Found::Missing) {
                ids.insert(id);
            }
        }
        Ok(NewWorks { ids, replay: None })
    }
}

impl Work<'_> {
    /// Journals a batch and commits its rows, rebuilding the work if it is new or damaged.
    fn apply(
        &self,
        batch: &[&Journalled],
        new_works: &mut NewWorks<'_>,
        changes: &mut Changes,
    ) -> Result<()> {
        let records = || batch.iter().map(|incoming| &incoming.record);
        let journal = || {
            self.lock
                .as_ref()
                .map_or(Ok(()), |lock| self.store.journal(batch, lock))
        };
        // Merging comes first, so that a record which it refuses never reaches a journal.
        let (damage, mut replay) = match unless_damaged(self.merge(records()))? {
            Ok(merged) => {
                journal()?;
                let Err(damage) = unless_damaged(self.commit(merged, changes))? else {
                    return Ok(());
                };
                (damage, self.replay()?)
            }
            Err(damage) => {
                self.draft()
                    .merge(records(), &no_stored_rows, self.lock.as_ref())?;
                let mut replay = self.history(new_works)?;
                journal()?;
                replay.add(batch);
                (damage, replay)
            }
        };
        if self.rebuild(
            &replay.take(self.id),
            Rebuild::Damaged { damage, batch },
            changes,
        )? {
            changes.note_damage(replay);
        }
        Ok(())
    }

    /// The work's records from before this batch.
    fn history(&self, new_works: &mut NewWorks<'_>) -> Result<Replay> {
        if !matches!(self.found, Found::Missing) || !new_works.ids.contains(self.id) {
            return self.replay();
        }
        let all = match &mut new_works.replay {
            Some(all) => all,
            unread => {
                let selection = Selection {
                    works: Some(&new_works.ids),
                    stamp: None,
                };
                unread.insert(self.store.replay(selection, self.lock.as_ref())?)
            }
        };
        // From now on the work has records that this replay lacks.
        new_works.ids.remove(self.id);
        Ok(all.split_off(self.id))
    }
}
