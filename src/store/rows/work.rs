//! One work under its lock: loading it, committing to it and compacting it.

use std::path::PathBuf;

use super::draft::{Draft, StoredRows};
use super::journal::Replay;
use super::log::{LOGS_DIR, Log};
use super::manifest::{Found, MANIFEST, Manifest};
use super::rules::{Record, session_row};
use super::{Changes, DIR_MODE, FILE_MODE, Store};
use crate::store::disk::{Lock, Open, with_suffix};
use crate::store::json::{Object, Text};
use crate::store::lease::LeaseKind;
use crate::store::time::iso_time;
use crate::{Error, Result};

/// A generation above this was never made by counting, and its successor might not be valid.
const GENERATION_MAX: u64 = 1 << 52;

pub(super) struct Work<'a> {
    pub store: &'a Store,
    pub id: &'a str,
    pub dir: PathBuf,
    /// `None` in a dry run, which stops short of every write.
    pub lock: Option<Lock>,
    pub found: Found,
    /// Whether another process, or a failed update, may have left files behind.
    pub first_pass: bool,
}

/// A manifest, and the logs that it names or is about to.
pub(super) struct State<'a> {
    pub manifest: Manifest,
    pub logs: Vec<Option<Log<'a>>>,
    /// Whether a log file was created since the last commit.
    created: bool,
}

/// Rows that are ready to commit, and the logs that they were merged over.
pub(super) struct Merged<'a> {
    state: State<'a>,
    pub draft: Draft<'a>,
}

impl<'a> State<'a> {
    pub(super) fn new(manifest: Manifest) -> State<'a> {
        State {
            logs: manifest.logs.iter().map(|_| None).collect(),
            manifest,
            created: false,
        }
    }
}

impl<'a> Work<'a> {
    pub(super) fn open(store: &'a Store, id: &'a str) -> Result<Work<'a>> {
        let disk = &store.disk;
        let dir = store.work_dir(id)?;
        if store.dry_run {
            return Ok(Work {
                store,
                id,
                dir,
                lock: None,
                found: store.read_manifest(id)?,
                first_pass: true,
            });
        }
        let journals = store.journals();
        let logs = dir.join(LOGS_DIR);
        let logs_as_left = store.memory().tidy_works.remove(id);
        let first_pass = logs_as_left.is_none()
            || disk.stat(&journals)?.is_none()
            || disk.stat(&logs)?.is_none();
        if first_pass {
            // Another program may have made the store's own folder, and not synced it.
            let is_first_work = store.memory().tidy_works.is_empty();
            if is_first_work {
                disk.make_dir(&store.root, DIR_MODE)?;
            }
            for folder in [&journals, &dir, &logs] {
                disk.make_dir(folder, DIR_MODE)?;
            }
        }
        // The original puts its lease beside the real folder. A link's target may end in a slash.
        let real_dir: PathBuf = disk.resolve(&dir)?.components().collect();
        let lock = disk.lock(&dir, &with_suffix(&real_dir, ".lock"), LeaseKind::Rows)?;
        let found = store.read_manifest(id)?;
        // Whoever has committed since may be the original, and our next manifest would count its unsynced rows.
        let is_as_left =
            matches!(&found, Found::Current(now) if logs_as_left.as_ref() == Some(&now.logs));
        Ok(Work {
            store,
            id,
            dir,
            lock: Some(lock),
            found,
            first_pass: first_pass || !is_as_left,
        })
    }

    /// Reads this work's records from all the journals.
    pub(super) fn replay(&self) -> Result<Replay> {
        self.store.replay_work(self.id, self.lock.as_ref())
    }

    pub(super) fn draft(&self) -> Draft<'a> {
        Draft::new(&self.store.schema, &self.store.root)
    }

    /// Opens and checks the logs. Of a log that is cached, only new lines are read.
    pub(super) fn load(&self) -> Result<State<'a>> {
        let manifest = self.found.current(&self.dir)?;
        let mut state = State::new(manifest.clone());
        for (log, entry) in manifest.entries() {
            let cached = self.store.memory().take_index(self.id, log);
            let open = Log::open(
                self.store,
                &self.dir,
                log,
                entry,
                cached,
                self.lock.as_ref(),
            )?;
            state.logs[log] = Some(open);
        }
        Ok(state)
    }

    /// Merges records over the committed rows.
    pub(super) fn merge<'r>(
        &self,
        records: impl IntoIterator<Item = &'r Record>,
    ) -> Result<Merged<'a>> {
        self.draft_over_logs(|draft, stored| draft.merge(records, stored, self.lock.as_ref()))
    }

    /// Lets `fill` make a draft that builds on the committed rows.
    pub(super) fn draft_over_logs(
        &self,
        fill: impl FnOnce(&mut Draft<'a>, &StoredRows<'_>) -> Result<()>,
    ) -> Result<Merged<'a>> {
        let state = self.load()?;
        let sessions = self.store.schema.sessions();
        let mut draft = self.draft();
        for session in state.manifest.inline_sessions.iter().flatten() {
            let session = session.spelling();
            draft.insert(sessions, session.into(), session_row(session));
        }
        fill(&mut draft, &|log, key| match &state.logs[log] {
            // A session's row is nothing but its key, so it need not be read.
            Some(open) if log == sessions => Ok(open
                .index
                .positions
                .contains_key(key)
                .then(|| session_row(key))),
            Some(open) => open.row(key),
            None => Ok(None),
        })?;
        Ok(Merged { state, draft })
    }

    /// Appends the changed rows, commits them, and compacts the logs that are due.
    pub(super) fn commit(&self, merged: Merged<'a>, changes: &mut Changes) -> Result<()> {
        let Merged { mut state, draft } = merged;
        let written = draft.all_changes().count() as u64;
        changes.rows_written += written;
        let Some(lock) = &self.lock else {
            return Ok(());
        };
        self.prepare(&mut state, lock)?;
        if written == 0 && state.manifest.inline_sessions.is_none() {
            return self.finish(state, false, lock);
        }
        let Store { schema, .. } = self.store;
        let mut links_changed = false;
        for (log, key, row) in draft.all_changes() {
            let held = state.logs[log]
                .as_ref()
                .and_then(|open| open.index.positions.get(key));
            links_changed |= held.and_then(|it| it.links.as_ref())
                != schema.extras.links(schema.logs[log], row).as_ref();
            schema
                .extras
                .fold_latest(&mut state.manifest.latest, schema.logs[log], row);
        }
        (0..schema.logs.len()).try_for_each(|log| self.write(&mut state, log, &draft, lock))?;
        if links_changed {
            let positions = state
                .logs
                .iter()
                .flatten()
                .flat_map(|log| log.index.positions.values());
            state.manifest.pull_requests = schema
                .extras
                .pull_requests(&mut positions.filter_map(|it| it.links.as_deref()));
        }
        state.manifest.updated_at = self.now();
        let mut superseded = self.publish(&mut state, lock)?;
        if (0..schema.logs.len()).any(|log| self.is_due(&state, log)) {
            self.compact(&mut state, lock, changes)?;
            superseded = true;
        }
        self.tidy(state, superseded, lock)
    }

    /// Makes the logs that are kept fit to build on.
    pub(super) fn prepare(&self, state: &mut State<'a>, lock: &Lock) -> Result<()> {
        state
            .logs
            .iter_mut()
            .flatten()
            .try_for_each(|log| log.cut_tail(lock))?;
        // The original syncs no folder, and a tool that copied the store may have synced nothing.
        if self.first_pass {
            state.logs.iter().flatten().try_for_each(Log::adopt)?;
            self.store
                .disk
                .sync_dir(&self.dir.join(LOGS_DIR), "rows.adopt")?;
        }
        Ok(())
    }

    pub(super) fn now(&self) -> Text<'static> {
        Text::new(&iso_time(self.store.disk.now_ms()))
    }

    /// Durably adds a draft's changes to one log, which is created if the state lacks it.
    pub(super) fn write(
        &self,
        state: &mut State<'a>,
        log: usize,
        draft: &Draft<'_>,
        lock: &Lock,
    ) -> Result<()> {
        if draft.changes(log).next().is_none() {
            return Ok(());
        }
        let mut open = state.logs[log]
            .take()
            .map_or_else(|| self.create(state, log), Ok)?;
        draft
            .changes(log)
            .try_for_each(|(key, row)| open.push(key, row, lock))?;
        state.logs[log].insert(open).sync(lock)
    }

    /// No name that a reader or a cache may still know is ever used again.
    fn create(&self, state: &mut State<'a>, log: usize) -> Result<Log<'a>> {
        let files = self.store.log_files(&self.dir)?;
        let on_disk = files.iter().filter(|file| file.0 == log).map(|file| file.1);
        let named = self.found.generation(&self.store.schema, log);
        let highest = on_disk
            .chain(named)
            .filter(|&generation| generation <= GENERATION_MAX)
            .max();
        let mut generation = highest.unwrap_or(0) + 1;
        while files.contains(&(log, generation)) {
            generation += 1;
        }
        state.created = true;
        let committed = named.filter(|&named| files.contains(&(log, named)));
        let newest = files.iter().rfind(|file| file.0 == log).map(|file| file.1);
        Log::create(self.store, &self.dir, log, generation, committed.or(newest))
    }

    /// Commits the state durably. True if it has a new generation.
    pub(super) fn publish(&self, state: &mut State<'a>, lock: &Lock) -> Result<bool> {
        let disk = &self.store.disk;
        let created = std::mem::take(&mut state.created);
        if created {
            disk.sync_dir(&self.dir.join(LOGS_DIR), "rows.log")?;
        }
        state.manifest.logs = state
            .logs
            .iter()
            .map(|log| log.as_ref().map(Log::entry))
            .collect();
        let manifest = state.manifest.encode(&self.store.schema, self.id);
        // The commit point: from this rename on, readers see the new rows.
        disk.replace(
            &self.dir.join(MANIFEST),
            manifest.as_bytes(),
            FILE_MODE,
            lock,
            "rows.commit",
        )?;
        disk.sync_dir(&self.dir, "rows.commit")?;
        Ok(created)
    }

    fn is_due(&self, state: &State<'_>, log: usize) -> bool {
        let store = self.store;
        let Some(Log { index, .. }) = &state.logs[log] else {
            return false;
        };
        let is_over_ratio = index.bytes as f64 > store.compaction_ratio * index.live_bytes as f64;
        let is_over_waste = index.bytes - index.live_bytes > store.compaction_waste_bytes;
        log != store.schema.sessions() && is_over_ratio && is_over_waste
    }

    /// Copies the live lines of each due log to its next generation, and commits those.
    fn compact(&self, state: &mut State<'a>, lock: &Lock, changes: &mut Changes) -> Result<()> {
        let Store { disk, schema, .. } = self.store;
        disk.begin("rows.compact", &self.dir)?;
        let mut latest = Object::default();
        let mut reclaimed = 0;
        for log in 0..schema.sessions() {
            let mut next = self
                .is_due(state, log)
                .then(|| self.create(state, log))
                .transpose()?;
            let Some(open) = &mut state.logs[log] else {
                continue;
            };
            open.for_each_live(lock, |key, row| {
                schema
                    .extras
                    .fold_latest(&mut latest, schema.logs[log], row);
                next.as_mut()
                    .map_or(Ok(()), |next| next.push(key, row, lock))
            })?;
            if let Some(mut next) = next {
                next.sync(lock)?;
                reclaimed += open.index.bytes - next.index.bytes;
                *open = next;
            }
        }
        state.manifest.latest = latest;
        self.publish(state, lock)?;
        changes.bytes_reclaimed += reclaimed;
        Ok(())
    }

    /// Ends an update that wrote no manifest.
    pub(super) fn finish(&self, state: State<'a>, sweep: bool, lock: &Lock) -> Result<()> {
        let disk = &self.store.disk;
        if self.first_pass
            && let Some((manifest, _)) = disk.open(&self.dir.join(MANIFEST), Open::Read)?
        {
            disk.sync_file(&manifest, "rows.adopt")?;
        }
        // A killed writer may have renamed the manifest that we rely on, and not synced.
        disk.sync_dir(&self.dir, "rows.unchanged")?;
        disk.sync_dir_behind_link(&self.dir.join(MANIFEST), "rows.unchanged")?;
        if sweep || self.first_pass {
            disk.sweep_temporary(&disk.resolve(&self.dir.join(MANIFEST))?)?;
        }
        self.tidy(state, sweep, lock)
    }

    /// Deletes the generations that the durable manifest does not name, and caches the indexes.
    pub(super) fn tidy(&self, state: State<'a>, sweep: bool, lock: &Lock) -> Result<()> {
        let store = self.store;
        let mut strays = if sweep || self.first_pass {
            store.log_files(&self.dir)?
        } else {
            Vec::new()
        };
        strays.retain(|&(log, generation)| {
            state.manifest.logs[log].is_none_or(|it| it.generation != generation)
        });
        for &(log, generation) in &strays {
            lock.confirm()?;
            store
                .disk
                .remove(&store.log_path(&self.dir, log, generation), "rows.sweep")?;
        }
        // Or space that was reported as reclaimed, and rows that were pruned, could come back.
        if !strays.is_empty() {
            store
                .disk
                .sync_dir(&self.dir.join(LOGS_DIR), "rows.sweep")?;
        }
        let logs = state.logs.into_iter().enumerate();
        let indexes: Vec<_> = logs
            .filter_map(|(log, open)| Some((log, open?.index)))
            .collect();
        let mut memory = store.memory();
        for (log, index) in indexes {
            memory.keep_index(self.id, log, index, store.cached_rows_max);
        }
        memory
            .tidy_works
            .insert(self.id.into(), state.manifest.logs);
        Ok(())
    }
}

/// Sets damage, which a rebuild mends, apart from errors that fail the update.
pub(super) fn unless_damaged<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Ok(_) | Err(Error::Damaged { .. }) => Ok(result),
        Err(error) => Err(error),
    }
}
