//! Recovery after a crash, and settling.
//!
//! Neither changes what a read shows, except to add records that never reached the logs, or to bring
//! back the rows of a damaged work.

use std::collections::BTreeSet;

use super::catch_up::Policy;
use super::journal::{Journalled, Replay, Selection};
use super::manifest::{Found, MANIFEST};
use super::rebuild::Rebuild;
use super::stamp::{Stamp, Stats};
use super::work::{Work, unless_damaged};
use super::{Changes, Store};
use crate::Result;

impl Store {
    /// Merges what the journals hold and the logs lack, and rebuilds the works that are damaged.
    ///
    /// Call it once when your program starts. It reads only the journals that changed since the
    /// last recovery, unless it finds something to mend.
    pub fn recover(&self) -> Result<Changes> {
        let started_ms = self.disk.now_ms();
        let manifests = self.manifests()?;
        let stamp = self.read_stamp(started_ms, &manifests)?;
        let recent = self.replay(
            Selection {
                works: None,
                stamp: stamp.as_ref(),
            },
            None,
        )?;
        let ids = work_ids(self, &recent)?;
        let mut recovery = Recovery {
            store: self,
            manifests,
            stamp,
            recent,
            all: None,
            changes: Changes::default(),
        };
        mend_each(ids, |id| recovery.recover(id))?;

        let Recovery {
            recent,
            all,
            mut changes,
            ..
        } = recovery;
        if !self.dry_run && self.disk.stat(&self.journals())?.is_some() {
            self.write_stamp(started_ms, &self.manifests()?, &recent.journals)?;
        }
        changes.note_damage(all.unwrap_or(recent));
        Ok(changes)
    }

    /// Recovers from all the journals, and compacts every log to one line for each key.
    ///
    /// A row or a value that no journal holds is kept, and counted.
    pub fn settle(&self) -> Result<Changes> {
        self.settle_all(false)
    }

    /// Settles, and deletes the rows and values that no journal holds.
    pub fn settle_and_prune(&self) -> Result<Changes> {
        self.settle_all(true)
    }

    fn settle_all(&self, prune: bool) -> Result<Changes> {
        let manifests = self.manifests()?;
        let mut replay = self.replay(Selection::default(), None)?;
        let mut changes = Changes::default();
        mend_each(work_ids(self, &replay)?, |id| {
            let mut work = Work::open(self, id)?;
            // Settled bytes must be durable, whatever this process remembers of the work.
            work.first_pass = true;
            let records = if work.has_committed_since(&manifests)? {
                work.replay()?.take(id)
            } else {
                self.take_records(&mut replay, id, work.lock.as_ref())?
            };
            work.rebuild(&records, Rebuild::Settle { prune }, &mut changes)?;
            Ok(())
        })?;
        changes.note_damage(replay);
        Ok(changes)
    }

    /// The manifests that there are.
    fn manifests(&self) -> Result<Stats> {
        let mut manifests = Stats::new();
        for id in self.work_ids()? {
            if let Some(stat) = self.disk.stat(&self.work_dir(&id)?.join(MANIFEST))? {
                manifests.insert(id, stat);
            }
        }
        Ok(manifests)
    }
}

struct Recovery<'a> {
    store: &'a Store,
    /// As they were before the journals were read.
    manifests: Stats,
    stamp: Option<Stamp>,
    /// The journals that the stamp does not cover.
    recent: Replay,
    /// Every journal, once some work has needed that.
    all: Option<Replay>,
    changes: Changes,
}

impl Recovery<'_> {
    fn recover(&mut self, id: &str) -> Result<()> {
        let recent = self.store.take_records(&mut self.recent, id, None)?;
        let may_be_restored = self.may_be_restored(id, !recent.is_empty());
        if recent.is_empty() && !may_be_restored && self.looks_intact(id) {
            return Ok(());
        }
        let work = Work::open(self.store, id)?;
        if !may_be_restored
            && let Ok(merged) = unless_damaged(work.merge(recent.iter().map(|it| &it.record)))?
            && !merged.draft.has_changes()
        {
            return work.commit(merged, &mut self.changes);
        }

        // Which records a row lacks can be told only from all of them.
        let records = self.all_records(&work, recent)?;
        let policy = Policy {
            is_sound: true,
            prune: false,
        };
        let caught_up = work.draft_over_logs(|draft, stored| {
            draft
                .catch_up(&records, stored, policy, work.lock.as_ref())
                .map(drop)
        });
        let committed = caught_up.and_then(|merged| work.commit(merged, &mut self.changes));
        if let Err(damage) = unless_damaged(committed)? {
            work.rebuild(
                &records,
                Rebuild::Damaged { damage, batch: &[] },
                &mut self.changes,
            )?;
        }
        Ok(())
    }

    fn all_records(&mut self, work: &Work<'_>, recent: Vec<Journalled>) -> Result<Vec<Journalled>> {
        if work.has_committed_since(&self.manifests)? {
            return Ok(work.replay()?.take(work.id));
        }
        if !self.recent.has_skipped_a_journal {
            return Ok(recent);
        }
        let all = match &mut self.all {
            Some(all) => all,
            unread => unread.insert(
                self.store
                    .replay(Selection::default(), work.lock.as_ref())?,
            ),
        };
        self.store.take_records(all, work.id, work.lock.as_ref())
    }

    /// Whether the manifest has changed in a way that no recent commit accounts for. It may then be an
    /// older one from a backup, which lacks records of the journals that the stamp covers.
    fn may_be_restored(&self, id: &str, has_recent_records: bool) -> bool {
        let (Some(stamp), Some(manifest)) = (&self.stamp, self.manifests.get(id)) else {
            return false;
        };
        !stamp.covers_manifest(id, manifest) && (!has_recent_records || stamp.is_older(manifest))
    }

    /// Whether a work's logs have their committed lengths, and are as the last recovery saw them.
    fn looks_intact(&self, id: &str) -> bool {
        let store = self.store;
        let Some(stamp) = &self.stamp else {
            return false;
        };
        // An error here comes again, and is reported, when the work is opened.
        let Ok(Found::Current(manifest)) = store.read_manifest(id) else {
            return false;
        };
        let dir = store.works().join(id);
        manifest.entries().all(|(log, entry)| {
            let stat = store
                .disk
                .stat(&store.log_path(&dir, log, entry.generation));
            matches!(stat, Ok(Some(stat)) if stat.len == entry.bytes && stamp.is_older(&stat))
        })
    }
}

impl Work<'_> {
    /// Records are read before their work is locked. After a commit in between, they must be read again.
    fn has_committed_since(&self, manifests: &Stats) -> Result<bool> {
        let now = self.store.disk.stat(&self.dir.join(MANIFEST))?;
        Ok(now.as_ref() != manifests.get(self.id))
    }
}

fn work_ids(store: &Store, replay: &Replay) -> Result<BTreeSet<String>> {
    let journalled = replay.work_ids().cloned();
    Ok(store.work_ids()?.into_iter().chain(journalled).collect())
}

/// One work that fails does not keep the others from being mended. The first error is returned.
fn mend_each(ids: BTreeSet<String>, mut mend: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let results: Vec<_> = ids.iter().map(|id| mend(id)).collect();
    results.into_iter().collect()
}
