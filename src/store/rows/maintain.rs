//! Bringing every work into line with the journals: recovery after a crash, and settling.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::journal::{Replay, Selection};
use super::manifest::{Found, MANIFEST};
use super::rebuild::Rebuild;
use super::rules::Record;
use super::work::{Work, unless_damaged};
use super::{Changes, FILE_MODE, Store};
use crate::Result;
use crate::store::disk::{Sharing, Stat};
use crate::store::json::Json;

const STAMP: &str = ".recovered.json";
const STAMP_VERSION: i64 = 5;
/// Some file systems round modification times down by this much.
const CLOCK_SLACK_MS: i64 = 2000;

/// Each work's manifest, as it was before the journals were read.
type Manifests = BTreeMap<String, Option<Stat>>;

impl Store {
    /// Merges what the journals hold and the logs lack, and rebuilds the works that are damaged.
    ///
    /// Call it once when your program starts. It reads only the journals that changed since the
    /// last recovery, unless it finds something to mend.
    pub fn recover(&self) -> Result<Changes> {
        let (started_ms, manifests) = (self.disk.now_ms(), self.manifests()?);
        let since_ms = self
            .stamped_ms(started_ms, &manifests)?
            .map(|stamped_ms| stamped_ms - CLOCK_SLACK_MS);
        let selection = Selection {
            work: None,
            modified_since_ms: since_ms,
            dry_run: self.dry_run,
        };
        let mut recent = self.replay(selection, None)?;
        let mut older: Option<Replay> = None;
        let mut changes = Changes::default();
        each(work_ids(&manifests, &recent), |id| {
            let records = recent.take(id);
            if records.is_empty()
                && since_ms.is_some_and(|since_ms| self.looks_intact(id, since_ms))
            {
                return Ok(());
            }
            let work = Work::open(self, id, self.dry_run)?;
            let mut merged = unless_damaged(work.merge(&records))?;
            if merged
                .as_ref()
                .is_ok_and(|(_, draft)| draft.all_changes().next().is_none())
            {
                return work.commit(merged?, &mut changes);
            }
            // The recent journals alone could undo what an older one wrote after them in replay order.
            let mut whole = self.reread(&work, &manifests)?;
            if whole.is_none() && recent.skipped_older {
                let all = Selection {
                    modified_since_ms: None,
                    ..selection
                };
                let all = older
                    .take()
                    .map_or_else(|| self.replay(all, work.lock.as_ref()), Ok)?;
                whole = Some(older.insert(all).take(id));
            }
            if let (Some(whole), Ok(_)) = (&whole, &merged) {
                merged = unless_damaged(work.merge(whole))?;
            }
            let records = whole.unwrap_or(records);
            if let Err(damage) =
                unless_damaged(merged.and_then(|merged| work.commit(merged, &mut changes)))?
            {
                work.rebuild(
                    &records,
                    Rebuild::Damaged { damage, batch: 0 },
                    &mut changes,
                )?;
            }
            Ok(())
        })?;
        changes.note_damage(older.unwrap_or(recent));
        if !self.dry_run && self.disk.stat(&self.journals())?.is_some() {
            self.write_stamp(started_ms)?;
        }
        Ok(changes)
    }

    /// Rebuilds every work from all the journals, and rewrites what differs from the result.
    ///
    /// A row that no journal holds is kept, and counted. The same journals always settle to the
    /// same rows, each on one line.
    pub fn settle(&self) -> Result<Changes> {
        self.settle_all(false)
    }

    /// Settles, and deletes the rows that no journal holds.
    pub fn settle_and_prune(&self) -> Result<Changes> {
        self.settle_all(true)
    }

    fn settle_all(&self, prune: bool) -> Result<Changes> {
        let (manifests, mut changes) = (self.manifests()?, Changes::default());
        let mut replay = self.replay(
            Selection {
                dry_run: self.dry_run,
                ..Selection::default()
            },
            None,
        )?;
        each(work_ids(&manifests, &replay), |id| {
            let mut work = Work::open(self, id, self.dry_run)?;
            // Settled bytes must be durable, whatever this process remembers of the work.
            work.first_pass = true;
            let records = self
                .reread(&work, &manifests)?
                .unwrap_or_else(|| replay.take(id));
            work.rebuild(&records, Rebuild::Settle { prune }, &mut changes)
                .map(drop)
        })?;
        changes.note_damage(replay);
        Ok(changes)
    }

    fn manifests(&self) -> Result<Manifests> {
        let with_stat = |id: String| {
            Ok((
                id.clone(),
                self.disk.stat(&self.work_dir(&id)?.join(MANIFEST))?,
            ))
        };
        self.work_ids()?.into_iter().map(with_stat).collect()
    }

    /// Records are read before their work is locked. If it had a commit meanwhile, they are read again.
    fn reread(&self, work: &Work<'_>, before: &Manifests) -> Result<Option<Vec<Record>>> {
        if self.disk.stat(&work.dir.join(MANIFEST))? == before.get(work.id).copied().flatten() {
            return Ok(None);
        }
        let selection = Selection {
            work: Some(work.id),
            modified_since_ms: None,
            dry_run: self.dry_run,
        };
        Ok(Some(
            self.replay(selection, work.lock.as_ref())?.take(work.id),
        ))
    }

    /// Whether a work's logs have their committed lengths, and are as the last recovery saw them.
    fn looks_intact(&self, id: &str, since_ms: i64) -> bool {
        let dir = self.works().join(id);
        let fits = |path: &Path, bytes| matches!(self.disk.stat(path), Ok(Some(stat)) if stat.len == bytes && stat.modified_ms() < since_ms);
        // An error here comes again, and is reported, when the work is opened.
        matches!(self.read_manifest(id), Ok(Found::Current(manifest))
            if manifest.entries().all(|(log, entry)| fits(&self.log_path(&dir, log, entry.generation), entry.bytes)))
    }

    /// When the last whole recovery started, if its stamp can be trusted.
    fn stamped_ms(&self, now_ms: i64, manifests: &Manifests) -> Result<Option<i64>> {
        let Some(Ok(stamp)) = self.read_document(&self.journals().join(STAMP))? else {
            return Ok(None);
        };
        let integer = |name| stamp.get(name).and_then(Json::as_integer);
        let all_there = stamp
            .get("summaries")
            .and_then(Json::as_object)
            .is_some_and(|listed| {
                listed
                    .iter()
                    .all(|(id, _)| manifests.get(id.spelling()).is_some_and(Option::is_some))
            });
        Ok(integer("startedAt")
            .filter(|&at| at <= now_ms && all_there && integer("version") == Some(STAMP_VERSION)))
    }

    /// Losing the stamp only makes the next recovery longer, so its folder is not synced.
    fn write_stamp(&self, started_ms: i64) -> Result<()> {
        let fingerprint = |(id, stat): (String, Option<Stat>)| {
            stat.map(|stat| format!(r#""{id}":"{}:{}""#, stat.len, stat.modified_ms()))
        };
        let summaries = self
            .manifests()?
            .into_iter()
            .filter_map(fingerprint)
            .collect::<Vec<_>>()
            .join(",");
        let stamp = format!(
            r#"{{"version":{STAMP_VERSION},"startedAt":{started_ms},"summaries":{{{summaries}}}}}"#
        );
        let _journals = self.disk.lock_dir(&self.journals(), Sharing::Exclusive)?;
        self.replace_unleased(&self.journals().join(STAMP), &stamp, "rows.stamp")
    }

    /// Replaces a file that no lease covers. The caller holds a kernel lock.
    pub(super) fn replace_unleased(
        &self,
        path: &Path,
        text: &str,
        site: &'static str,
    ) -> Result<()> {
        let mut replacement = self.disk.begin_replacement(path, FILE_MODE, site)?;
        replacement.write(text.as_bytes())?;
        replacement.sync()?;
        replacement.rename()
    }
}

fn work_ids(manifests: &Manifests, replay: &Replay) -> BTreeSet<String> {
    manifests
        .keys()
        .chain(replay.works.keys())
        .cloned()
        .collect()
}

/// One work that fails does not keep the others from being mended. The first error is returned.
fn each(ids: BTreeSet<String>, mut mend: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let results: Vec<_> = ids.iter().map(|id| mend(id)).collect();
    results.into_iter().collect()
}
