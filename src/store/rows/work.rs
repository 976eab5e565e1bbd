//! One work under its lock: loading it, committing to it and compacting it.

use std::path::PathBuf;

use super::draft::Draft;
use super::journal::{Incoming, Selection};
use super::log::{LOGS_DIR, Log};
use super::manifest::{Found, MANIFEST, Manifest};
use super::rebuild::Rebuild;
use super::rules::{Record, session_row};
use super::{Changes, DIR_MODE, FILE_MODE, Store};
use crate::store::disk::{LeaseKind, Lock, Open, iso_time};
use crate::store::json::{Object, Text};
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
    pub(super) fn open(store: &'a Store, id: &'a str, dry_run: bool) -> Result<Work<'a>> {
        let (disk, dir) = (&store.disk, store.work_dir(id)?);
        if dry_run {
            return Ok(Work {
                store,
                id,
                dir,
                lock: None,
                found: store.read_manifest(id)?,
                first_pass: true,
            });
        }
        let folders = [store.journals(), dir.clone(), dir.join(LOGS_DIR)];
        let was_tidy = store.memory().tidy_works.remove(id);
        let first_pass = !was_tidy
            || disk
                .stat(&folders[0])?
                .and(disk.stat(&folders[2])?)
                .is_none();
        if first_pass {
            folders
                .iter()
                .try_for_each(|folder| disk.make_dir(folder, DIR_MODE))?;
        }
        let mut lease = disk
            .resolve(&dir)?
            .components()
            .collect::<PathBuf>()
            .into_os_string();
        lease.push(".lock");
        let lock = disk.lock(&dir, lease.as_ref(), LeaseKind::Rows)?;
        Ok(Work {
            store,
            id,
            dir,
            lock: Some(lock),
            found: store.read_manifest(id)?,
            first_pass,
        })
    }

    /// Journals a batch and commits its rows, rebuilding the work if it is new or damaged.
    pub(super) fn apply(&self, batch: &[&Incoming], changes: &mut Changes) -> Result<()> {
        let records = || batch.iter().map(|incoming| &incoming.record);
        // Merging comes first, so that a record which it refuses never reaches a journal.
        let merged = unless_damaged(self.merge(records()))?;
        if merged.is_err() {
            Draft::new(self.store).merge(records(), self.lock.as_ref(), |_, _| Ok(None))?;
        }
        if let Some(lock) = &self.lock {
            self.store.journal(batch, lock)?;
        }
        let Err(damage) = unless_damaged(merged.and_then(|merged| self.commit(merged, changes)))?
        else {
            return Ok(());
        };
        let selection = Selection {
            work: Some(self.id),
            dry_run: self.lock.is_none(),
            ..Selection::default()
        };
        let mut replay = self.store.replay(selection, self.lock.as_ref())?;
        let mut journalled = replay.take(self.id);
        if self.lock.is_none() {
            journalled.extend(records().cloned());
        }
        journalled.extend(records().cloned());
        if self.rebuild(
            &journalled,
            Rebuild::Damaged {
                damage,
                batch: batch.len(),
            },
            changes,
        )? {
            changes.note_damage(replay);
        }
        Ok(())
    }

    /// Opens and checks the logs. Of a log that is cached, only new lines are read.
    pub(super) fn load(&self) -> Result<State<'a>> {
        let mut state = State::new(self.found.current(&self.dir)?.clone());
        for (log, entry) in self.found.current(&self.dir)?.entries() {
            let cached = self.store.memory().take_index(self.id, log);
            state.logs[log] = Some(Log::open(
                self.store,
                &self.dir,
                (log, entry),
                cached,
                self.lock.as_ref(),
            )?);
        }
        Ok(state)
    }

    /// Merges records over the committed rows.
    pub(super) fn merge<'r>(
        &self,
        records: impl IntoIterator<Item = &'r Record>,
    ) -> Result<(State<'a>, Draft<'a>)> {
        let (state, mut draft, sessions) = (
            self.load()?,
            Draft::new(self.store),
            self.store.schema.sessions(),
        );
        for session in state
            .manifest
            .inline_sessions
            .iter()
            .flatten()
            .map(Text::spelling)
        {
            draft.insert(sessions, session.into(), session_row(session));
        }
        draft.merge(records, self.lock.as_ref(), |log, key| {
            match &state.logs[log] {
                Some(open) if log == sessions => Ok(open
                    .index
                    .positions
                    .contains_key(key)
                    .then(|| session_row(key))),
                Some(open) => open.row(key),
                None => Ok(None),
            }
        })?;
        Ok((state, draft))
    }

    /// Appends the changed rows, commits them, and compacts the logs that are due.
    pub(super) fn commit(
        &self,
        (mut state, draft): (State<'a>, Draft<'a>),
        changes: &mut Changes,
    ) -> Result<()> {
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
        // kimchi syncs no folder, and a tool that copied the store may have synced nothing.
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
        Log::create(self.store, &self.dir, log, generation)
    }

    /// Commits the state durably. True if it has a new generation.
    pub(super) fn publish(&self, state: &mut State<'a>, lock: &Lock) -> Result<bool> {
        let (disk, created) = (&self.store.disk, std::mem::take(&mut state.created));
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
        let (ratio, waste_bytes) = self.store.compaction;
        log != self.store.schema.sessions()
            && state.logs[log]
                .as_ref()
                .map(|open| &open.index)
                .is_some_and(|index| {
                    index.bytes as f64 > ratio * index.live_bytes as f64
                        && index.bytes - index.live_bytes > waste_bytes
                })
    }

    /// Copies the live lines of each due log to its next generation, and commits those.
    fn compact(&self, state: &mut State<'a>, lock: &Lock, changes: &mut Changes) -> Result<()> {
        let Store { disk, schema, .. } = self.store;
        disk.begin("rows.compact", &self.dir)?;
        let (mut latest, mut reclaimed) = (Object::default(), 0);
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
        memory.tidy_works.insert(self.id.into());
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
