//! A whole store: its journals byte for byte, and the rows that each work may have.
//!
//! The rule that matters most is stated here with no reference to how a store keeps it: if every record of a work
//! was acknowledged, then recovering or settling leaves its rows exactly as they are.

use std::collections::{BTreeMap, BTreeSet};

use super::catch_up::Journals;
use super::journal::{FOLDERS, Journal, Record, is_work_id, journals};
use super::log::Log;
use super::reader::{Manifest, read_derived};
use super::stored::{Stored, log_file};
use super::summary::{Derived, Summary};
use crate::Earlier;
use crate::Files;

/// Something that a writer does.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Operation {
    /// Commits in turn, each of some records of one work.
    Apply(Vec<Vec<Record>>),
    /// Adds what the journals hold and the rows lack, and rebuilds damaged works.
    Recover,
    /// Recovers from all journals, and leaves one line for each key.
    Settle {
        /// Whether rows that no journal holds go.
        prune: bool,
    },
}

/// The journals and works of a store.
#[derive(Clone, Debug, PartialEq)]
pub struct Store {
    journals: Files,
    /// A recovery may skip old journals, so a work can have more than one right state.
    works: BTreeMap<String, Vec<Stored>>,
    /// Records in the journals that the next recovery must not skip.
    unmerged: Vec<Record>,
    /// Works that were found in files, or have had a commit cut short. The rows of any other hold all its records.
    in_doubt: BTreeSet<String>,
    /// Works whose manifest was found with a `pullRequests` that their rows do not give.
    stale_links: BTreeSet<String>,
}

fn is_journal(path: &str) -> bool {
    let is_name = |name: &str| name.ends_with(".jsonl") && !name.contains('/');
    FOLDERS
        .iter()
        .any(|folder| path.strip_prefix(folder).is_some_and(is_name))
}

/// The work whose manifest or row log this is.
fn work_of(path: &str) -> Option<&str> {
    let (id, name) = path.strip_prefix("work/")?.split_once('/')?;
    (name == "work.json" || name.strip_prefix("rows/").and_then(log_file).is_some())
        .then_some(id)
        .filter(|id| is_work_id(id))
}

/// Whether `path` is a journal, a manifest or a row log.
pub fn is_data_file(path: &str) -> bool {
    is_journal(path) || work_of(path).is_some()
}

impl Store {
    /// The store that `files` hold. Unless a recovery has left its stamp, no record is known to be merged.
    pub fn load(files: &Files, is_stamped: bool) -> Self {
        let journals = files
            .iter()
            .filter(|(path, bytes)| is_journal(path) && !bytes.is_empty());
        let ids: BTreeSet<_> = files.keys().filter_map(|path| work_of(path)).collect();
        let mut store = Self {
            journals: journals
                .map(|(path, bytes)| (path.clone(), bytes.clone()))
                .collect(),
            works: ids
                .into_iter()
                .map(|id| (id.to_owned(), vec![Stored::read(files, id)]))
                .collect(),
            unmerged: Vec::new(),
            in_doubt: BTreeSet::new(),
            stale_links: BTreeSet::new(),
        };
        for (id, states) in &store.works {
            let listed = || {
                Manifest::read(files, id)
                    .ok()
                    .map(|manifest| manifest.pull_requests)
            };
            if states[0]
                .shown()
                .is_some_and(|rows| Some(rows.pull_requests()) != listed())
            {
                store.stale_links.insert(id.clone());
            }
        }
        store.in_doubt = store.work_ids();
        if !is_stamped {
            store.unmerged = store.records();
        }
        store
    }

    /// Makes an operation whole.
    pub fn step(&mut self, operation: &Operation) {
        if let Operation::Apply(commits) = operation {
            return commits.iter().for_each(|batch| self.commit(batch));
        }
        let prune = matches!(operation, Operation::Settle { prune: true });
        for id in self.work_ids() {
            if prune {
                self.in_doubt.insert(id.clone());
            } else if !self.in_doubt.contains(&id) {
                continue;
            }
            let journals = self.journals_of(&id);
            let mut next = Vec::new();
            for state in self.states(&id) {
                let caught_up = state.caught_up(&id, &journals, prune);
                if let (Operation::Recover, Stored::Sound(rows), Stored::Sound(recovered)) =
                    (operation, &state, &caught_up)
                    && self.may_skip(&id, rows, recovered)
                {
                    next.push(state);
                }
                next.push(caught_up);
            }
            self.set_states(&id, next);
        }
        self.unmerged.clear();
    }

    /// The store that `files` hold, if a crash during `in_flight` can have left them.
    ///
    /// # Errors
    /// What is lost, or was never written.
    pub fn explain(
        &self,
        in_flight: Option<&Operation>,
        files: &Files,
        earlier: Earlier<'_>,
    ) -> Result<Self, String> {
        let mut found = Self::load(files, true);
        if let Some(id) = found.stale_links.difference(&self.stale_links).next() {
            return Err(format!(
                "the manifest of {id} lists other pull requests than its commits do"
            ));
        }
        let mut before = self.clone();
        let mut why_not = String::new();
        let stages = match in_flight {
            Some(Operation::Apply(commits)) if !commits.is_empty() => commits
                .iter()
                .map(|batch| Some(Operation::Apply(vec![batch.clone()])))
                .collect(),
            whole => vec![whole.cloned()],
        };
        for stage in stages {
            match before.explain_stage(stage.as_ref(), &found, earlier) {
                Ok(unmerged) => {
                    found.in_doubt.clone_from(&self.in_doubt);
                    let is_pruning = matches!(stage, Some(Operation::Settle { prune: true }));
                    found
                        .in_doubt
                        .extend(self.work_ids().into_iter().filter(|_| is_pruning));
                    found
                        .in_doubt
                        .extend(unmerged.iter().map(|record| record.work_id().to_owned()));
                    found.unmerged = unmerged;
                    found.stale_links.clone_from(&self.stale_links);
                    return Ok(found);
                }
                Err(why) => why_not = why,
            }
            stage.iter().for_each(|stage| before.step(stage));
        }
        Err(why_not)
    }

    /// For one commit or one pass over the works. Returns the records that are then unmerged.
    fn explain_stage(
        &self,
        stage: Option<&Operation>,
        found: &Self,
        earlier: Earlier<'_>,
    ) -> Result<Vec<Record>, String> {
        let batch = if let Some(Operation::Apply(commits)) = stage {
            commits.concat()
        } else {
            Vec::new()
        };
        let mut unmerged = self.unmerged.clone();
        for path in self
            .journals
            .keys()
            .chain(found.journals.keys())
            .collect::<BTreeSet<_>>()
        {
            let old = self.journal(path);
            let new = found.journal(path);
            if old != new {
                let own: Vec<_> = batch
                    .iter()
                    .filter(|it| it.journal_path().as_ref() == Some(path))
                    .cloned()
                    .collect();
                old.explain_append(&own, new.file(), earlier)
                    .map_err(|why| format!("{path}: {why}"))?;
                unmerged.extend(new.records().into_iter().skip(old.records().len()));
            }
        }
        // A writer cuts the rows of an unfinished commit off their logs. If the same power cut ruins a manifest that
        // another program never synced, they no longer remain, which is no loss while the journals have them.
        let mut uncommitted = Vec::new();
        if let Earlier::Unsynced(unfinished) = earlier {
            uncommitted.extend(
                found
                    .journals
                    .keys()
                    .flat_map(|path| found.journal(path).records()),
            );
            uncommitted.retain(|record| unfinished.contains(&record.to_json().into_bytes()));
        }
        let mut after = None;
        for id in self
            .works
            .keys()
            .chain(found.works.keys())
            .collect::<BTreeSet<_>>()
        {
            let state = &found.states(id)[0];
            let was_there = |state: &Stored| self.states(id).iter().any(|old| old.admits(state));
            if was_there(state) || was_there(&state.with_remains_of(&of_work(&uncommitted, id))) {
                continue;
            }
            let after = after.get_or_insert_with(|| {
                let mut after = self.clone();
                stage.into_iter().for_each(|stage| after.step(stage));
                after
            });
            if !after.states(id).contains(state) {
                return Err(difference(id, after.states(id)[0].shown(), state.shown()));
            }
            if after.journals != found.journals {
                return Err(format!(
                    "{id} has rows whose records are not whole in the journals"
                ));
            }
            unmerged.retain(|record| record.work_id() != id);
            unmerged.extend(of_work(&after.unmerged, id));
        }
        Ok(unmerged)
    }

    /// For each work, what a reader may get: its rows, or `None` for no summary.
    pub fn views(&self) -> BTreeMap<&str, Vec<Option<&Summary>>> {
        self.works
            .iter()
            .map(|(id, states)| (id.as_str(), states.iter().map(Stored::shown).collect()))
            .collect()
    }

    /// For each work that has a manifest, the files that it may have just after a settle.
    pub fn settled(&self) -> BTreeMap<String, Vec<Derived>> {
        let derived = |states: &[Stored]| {
            states
                .iter()
                .filter_map(Stored::shown)
                .map(Summary::rebuilt)
                .collect::<Vec<_>>()
        };
        self.works
            .iter()
            .map(|(id, states)| (id.clone(), derived(states)))
            .filter(|(_, all)| !all.is_empty())
            .collect()
    }

    /// Whether the works among `files` are as [`settled`](Self::settled) gave them, with no other generation.
    ///
    /// # Errors
    /// The first difference.
    pub fn check_settled(
        settled: &BTreeMap<String, Vec<Derived>>,
        files: &Files,
    ) -> Result<(), String> {
        let mut expected_files = 0;
        for (id, allowed) in settled {
            let found = read_derived(files, id)?;
            if !allowed.contains(&found) {
                let text = |derived: &Derived| {
                    let logs = derived
                        .logs
                        .values()
                        .map(|log| String::from_utf8_lossy(&log.contents));
                    format!(
                        "{:?} with {} and {}",
                        logs.collect::<String>(),
                        derived.latest,
                        derived.pull_requests
                    )
                };
                return Err(format!(
                    "{id} holds {} instead of {}",
                    text(&found),
                    text(&allowed[0])
                ));
            }
            expected_files += 1 + found.logs.len();
        }
        let derived: Vec<_> = files
            .keys()
            .filter(|path| work_of(path).is_some())
            .collect();
        if derived.len() == expected_files {
            Ok(())
        } else {
            Err(format!("no manifest names some of {derived:?}"))
        }
    }

    fn commit(&mut self, batch: &[Record]) {
        let Some(id) = batch.first().map(Record::work_id) else {
            return;
        };
        for (record, path) in batch
            .iter()
            .filter_map(|record| Some((record, record.journal_path()?)))
        {
            let mut journal = self.journal(&path);
            journal.append(record);
            self.journals
                .insert(path, journal.file().unwrap_or_default().to_vec());
        }
        let mut next = Vec::new();
        for state in self.states(id) {
            let sound = match state {
                Stored::Sound(_) => state,
                Stored::Unsound { .. } => state.caught_up(id, &self.journals_of(id), false),
            };
            next.extend(sound.shown().map(|rows| Stored::Sound(rows.merged(batch))));
        }
        self.set_states(id, next);
    }

    /// Whether a recovery that read only the recent journals can have left `rows` as they were.
    fn may_skip(&self, id: &str, rows: &Summary, recovered: &Summary) -> bool {
        let text = |rows: &Summary, log, key| rows.get(log, key).map(ToString::to_string);
        let touched = Summary::new(id).merged(&of_work(&self.unmerged, id));
        touched
            .keys()
            .all(|(log, key)| text(rows, log, key) == text(recovered, log, key))
    }

    /// The works that have a record or a file.
    fn work_ids(&self) -> BTreeSet<String> {
        let journalled = self
            .records()
            .into_iter()
            .map(|record| record.work_id().to_owned());
        journalled.chain(self.works.keys().cloned()).collect()
    }

    fn journals_of(&self, id: &str) -> Journals {
        journals(&self.journals)
            .iter()
            .map(|(_, journal)| of_work(&journal.records(), id))
            .collect()
    }

    fn journal(&self, path: &str) -> Journal {
        Journal::new(self.journals.get(path).cloned())
    }

    fn records(&self) -> Vec<Record> {
        journals(&self.journals)
            .iter()
            .flat_map(|(_, journal)| journal.records())
            .collect()
    }

    fn states(&self, id: &str) -> Vec<Stored> {
        self.works
            .get(id)
            .cloned()
            .unwrap_or_else(|| vec![Stored::absent(id)])
    }

    fn set_states(&mut self, id: &str, states: Vec<Stored>) {
        let mut distinct = Vec::new();
        for state in states {
            if !distinct.contains(&state) {
                distinct.push(state);
            }
        }
        self.works.insert(id.to_owned(), distinct);
    }
}

fn of_work(records: &[Record], id: &str) -> Vec<Record> {
    records
        .iter()
        .filter(|record| record.work_id() == id)
        .cloned()
        .collect()
}

fn difference(id: &str, expected: Option<&Summary>, found: Option<&Summary>) -> String {
    let (Some(expected), Some(found)) = (expected, found) else {
        return format!(
            "{id} {}",
            if found.is_some() {
                "has rows that nobody committed"
            } else {
                "cannot be read"
            }
        );
    };
    for log in Log::ALL {
        let [expected, found] = [expected, found].map(|rows| {
            rows.rows(log)
                .into_iter()
                .map(|row| row.json)
                .collect::<Vec<_>>()
        });
        if expected != found {
            return format!(
                "the {} of {id} are [{}] instead of [{}]",
                log.name(),
                found.join(","),
                expected.join(",")
            );
        }
    }
    format!("a writer cannot build on {id}")
}
