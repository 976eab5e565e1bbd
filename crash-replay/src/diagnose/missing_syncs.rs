//! Causes that syncs cure, found by adding the sync that each failing state lacks until none is left.

use std::mem::discriminant;

use foldhash::{HashMap, HashSet};

use super::draft::{Cause, DraftFinding, Fix, MissingSync, Overtaker, example_rank};
use super::edit::{Account, AddedSync, Edited, sync_targets};
use super::engines::Database;
use super::experiment::{Experiments, Wanted};
use super::labels::TraceLabels;
use crate::{Ino, Judge, OpKind, Rejected};

/// A program that needs more experiments than this gets the first syncs, and a proof that says how much is left.
const EXPERIMENTS_MAX: usize = 100;
/// A sync that is missing in this many like places is missing in a loop, and is added in all of them at once.
const LOOP_SIGHTINGS: usize = 3;

/// A missing sync, and the state that shows it.
struct Sighting {
    missing: MissingSync,
    /// The same mistake in the other turns of a loop.
    repeats: Vec<MissingSync>,
    example: Rejected,
    account: Account,
}

impl Sighting {
    fn syncs(&self) -> impl Iterator<Item = MissingSync> {
        std::iter::once(self.missing).chain(self.repeats.iter().copied())
    }
}

/// The search for syncs that rule out the wanted failures.
pub(super) struct SyncSearch<'s, 'a, J> {
    labels: &'s TraceLabels<'a>,
    experiments: &'s mut Experiments<'a, J>,
    /// Syncs that are taken as made.
    given: Vec<AddedSync>,
    is_wanted: Wanted<'s>,
    sightings: Vec<Sighting>,
}

impl<'s, 'a, J: Judge> SyncSearch<'s, 'a, J> {
    pub fn new(
        labels: &'s TraceLabels<'a>,
        experiments: &'s mut Experiments<'a, J>,
        given: Vec<AddedSync>,
        is_wanted: Wanted<'s>,
    ) -> Self {
        Self {
            labels,
            experiments,
            given,
            is_wanted,
            sightings: Vec::new(),
        }
    }

    /// One finding for each way in which the program gets ahead of the disk.
    pub fn run(&mut self) -> Result<Vec<DraftFinding>, J::Error> {
        while self.sightings.len() < EXPERIMENTS_MAX
            && !self.experiments.is_spent()
            && self.add_one()?
        {}
        self.drop_repeated();
        self.drop_needless()?;
        self.sightings.sort_by_key(|it| it.missing.sync);

        let mut overtakers = Vec::new();
        for sighting in &self.sightings {
            let by = overtaker(self.labels, sighting.missing);
            if !overtakers.contains(&by) {
                overtakers.push(by);
            }
        }
        overtakers.into_iter().map(|by| self.draft(by)).collect()
    }

    /// The recording with the given syncs, and those of the sightings that `keeps` accepts by position.
    fn edited(&self, keeps: impl Fn(usize) -> bool) -> Edited {
        let kept = (0..self.sightings.len()).filter(|position| keeps(*position));
        let found = kept.flat_map(|position| self.sightings[position].syncs());
        let mut syncs: Vec<_> = found.map(|missing| missing.sync).collect();
        syncs.extend(&self.given);
        Edited::new(self.experiments.recorded, &syncs, &[])
    }

    /// Finds a state that still fails, and the sync that it lacks. Returns false if there is none.
    fn add_one(&mut self) -> Result<bool, J::Error> {
        let edited = self.edited(|_| true);
        let failures = self.experiments.some_failures(&edited, self.is_wanted)?;
        let Some(example) = failures.iter().min_by_key(|it| example_rank(it)) else {
            return Ok(false);
        };
        let is_wanted = |simpler: &Rejected| (self.is_wanted)(&edited, simpler);
        let example = self.experiments.simplify(example, &is_wanted)?;
        let account = edited.account(&example.state);
        let Some(missing) = lacking(self.labels, &account).find(|it| !self.has(it.sync)) else {
            return Ok(false);
        };

        let like = self
            .sightings
            .iter()
            .filter(|it| are_alike(self.labels, it.missing, missing));
        let mut repeats = Vec::new();
        if like.count() + 1 >= LOOP_SIGHTINGS {
            repeats = like_places(self.labels, missing);
            repeats.retain(|it| it.sync != missing.sync && !self.has(it.sync));
        }
        self.sightings.push(Sighting {
            missing,
            repeats,
            example,
            account,
        });
        Ok(true)
    }

    fn has(&self, sync: AddedSync) -> bool {
        let mut known = self.sightings.iter().flat_map(Sighting::syncs);
        known.any(|missing| missing.sync == sync)
    }

    /// Leaves out each sync that follows another of the same file with no change between. That takes no search.
    fn drop_repeated(&mut self) {
        let all = self.sightings.iter().flat_map(Sighting::syncs);
        let all: Vec<AddedSync> = all.map(|missing| missing.sync).collect();
        let is_repeat = |later: AddedSync| {
            let changes_it = |op: &usize| sync_targets(self.labels.op(*op)).contains(&later.ino);
            let unchanged_from = (0..later.before).rfind(changes_it).map_or(0, |op| op + 1);
            let is_between = |it: &AddedSync| (unchanged_from..later.before).contains(&it.before);
            all.iter().any(|it| it.ino == later.ino && is_between(it))
        };
        self.sightings
            .retain(|sighting| !sighting.syncs().all(|it| is_repeat(it.sync)));
    }

    /// Leaves out each sync that the others make needless. A sample cannot show that, so then all stay.
    fn drop_needless(&mut self) -> Result<(), J::Error> {
        for position in (0..self.sightings.len()).rev() {
            let can_tell = self.experiments.is_conclusive && !self.experiments.is_spent();
            if self.sightings.len() == 1 || !can_tell {
                break;
            }
            let without = self.edited(|other| other != position);
            let failures = self.experiments.some_failures(&without, self.is_wanted)?;
            if failures.is_empty() && !self.experiments.is_stopped() {
                self.sightings.remove(position);
            }
        }
        Ok(())
    }

    fn draft(&mut self, by: Overtaker) -> Result<DraftFinding, J::Error> {
        let is_member = |sighting: &Sighting| overtaker(self.labels, sighting.missing) == by;
        let members = || self.sightings.iter().filter(|sighting| is_member(sighting));
        let shown = members().min_by_key(|sighting| example_rank(&sighting.example));
        let shown = shown.expect("a group has a member");

        let mut syncs: Vec<MissingSync> = members().flat_map(Sighting::syncs).collect();
        syncs.sort_by_key(|missing| (*missing != shown.missing, missing.sync));
        let mut draft = overtaken(
            self.labels,
            shown.example.clone(),
            shown.account.clone(),
            syncs,
        );

        // The file systems on which it fails even with the syncs of all other causes.
        let others_fixed = self.edited(|position| !is_member(&self.sightings[position]));
        let remaining = self
            .experiments
            .plain_failures(&others_fixed, self.is_wanted)?;
        for rejected in remaining.iter().chain(members().map(|it| &it.example)) {
            draft.fs |= rejected.state.models();
        }
        Ok(draft)
    }
}

/// A finding from one state of the recording alone, with no experiment to bear it out.
pub(super) fn guess(labels: &TraceLabels, example: Rejected) -> DraftFinding {
    let account = Account::of_recorded(&example.state);
    // What an engine loses matters more than its lock file or its log of messages.
    let is_beside_an_engine = |it: &MissingSync| labels.database(it.lost).is_none();
    let first = lacking(labels, &account).min_by_key(is_beside_an_engine);
    match first {
        Some(missing) => overtaken(labels, example, account, vec![missing]),
        None => DraftFinding::new(example, account, Cause::Unexplained, Vec::new()),
    }
}

/// The syncs that would rule out a state. In a simplest state, the last operation is the one that got ahead.
fn lacking(labels: &TraceLabels, account: &Account) -> impl Iterator<Item = MissingSync> {
    let is_the_programs = |op: &usize| !labels.op(*op).is_our_own_mark();
    let before = (0..account.point).rfind(is_the_programs).unwrap_or(0);
    let earlier_losses = account.lost().filter(move |lost| *lost < before);
    earlier_losses.flat_map(move |lost| {
        let targets = sync_targets(labels.op(lost)).into_iter();
        targets.map(move |ino| MissingSync {
            sync: AddedSync { before, ino },
            lost,
        })
    })
}

/// `syncs` starts with the one that the example shows.
fn overtaken(
    labels: &TraceLabels,
    example: Rejected,
    account: Account,
    syncs: Vec<MissingSync>,
) -> DraftFinding {
    let mut in_order = syncs.clone();
    in_order.sort_by_key(|missing| missing.sync);
    let fix = |missing: MissingSync| match labels.database(missing.lost) {
        // The engine would have synced, had it lived. No setting makes the next process do that for it.
        Some(database)
            if labels.restarts_between(missing.lost, missing.sync.before)
                && does_sync(labels, database) =>
        {
            Fix::Sync(missing.sync)
        }
        Some(database) if !is_covered(labels, database, missing.lost) => {
            Fix::Uncovered(database.engine, missing.lost)
        }
        Some(database)
            if database.engine.syncs_all_or_nothing && is_synced_later(labels, missing) =>
        {
            Fix::InsideEngine(database.engine, missing.sync)
        }
        Some(database) if is_beyond_settings(labels, database, missing.sync) => {
            Fix::BeyondSettings(database.engine, missing.sync)
        }
        Some(database) => Fix::Setting(database.engine),
        None if is_inside_a_command(labels, missing) => Fix::AroundCommand(missing),
        None => Fix::Sync(missing.sync),
    };
    let by = overtaker(labels, syncs[0]);
    let fixes = in_order.into_iter().map(fix).collect();
    DraftFinding::new(example, account, Cause::Overtaken { by, syncs }, fixes)
}

/// Whether an engine lacks the sync of a directory although it does sync. To name its setting would then tell the
/// user to turn on what is on.
fn is_beyond_settings(labels: &TraceLabels, database: &Database, sync: AddedSync) -> bool {
    // An engine that syncs only some of its files may sync a few of them with its setting off.
    let is_setting_on = || match database.has_uncovered_files() {
        true => syncs_all_that_is_covered(labels, database),
        false => does_sync(labels, database),
    };
    labels.is_directory(sync.ino) && !database.engine.sets_directory_syncs && is_setting_on()
}

fn is_covered(labels: &TraceLabels, database: &Database, op: usize) -> bool {
    labels.path(op).is_none_or(|path| database.is_covered(path))
}

fn syncs_all_that_is_covered(labels: &TraceLabels, database: &Database) -> bool {
    let mut unsynced = HashSet::default();
    let of_database = |op: &usize| labels.database(*op) == Some(database);
    for op in (0..labels.trace.ops.len()).filter(of_database) {
        match labels.op(op) {
            OpKind::Write { ino, .. } if is_covered(labels, database, op) => unsynced.insert(ino),
            OpKind::Sync { ino, .. } => unsynced.remove(ino),
            _ => false,
        };
    }
    unsynced.is_empty() && does_sync(labels, database)
}

/// Whether the file is synced after all, before the program next tells anyone of its progress.
fn is_synced_later(labels: &TraceLabels, missing: MissingSync) -> bool {
    let later = labels.trace.ops[missing.sync.before..].iter();
    let mut of_this_commit = later.take_while(|op| !matches!(op.kind, OpKind::Mark(_)));
    of_this_commit.any(|op| matches!(op.kind, OpKind::Sync { ino, .. } if ino == missing.sync.ino))
}

fn is_inside_a_command(labels: &TraceLabels, missing: MissingSync) -> bool {
    let [earlier, later] = [missing.lost, missing.sync.before].map(|op| labels.file_command(op));
    // What a command prints, or its exit, can be followed by a sync.
    let is_a_change = labels.op(missing.sync.before).is_change();
    earlier.is_some() && earlier == later && is_a_change
}

fn does_sync(labels: &TraceLabels, database: &Database) -> bool {
    (0..labels.trace.ops.len()).any(|index| {
        matches!(labels.op(index), OpKind::Sync { .. }) && labels.database(index) == Some(database)
    })
}

pub(super) fn overtaker(labels: &TraceLabels, missing: MissingSync) -> Overtaker {
    let ahead = missing.sync.before;
    match labels.op(ahead) {
        OpKind::Mark(_) => Overtaker::Promise,
        OpKind::Unlink { .. } | OpKind::Rmdir { .. } => Overtaker::Removal,
        OpKind::Rename { .. } | OpKind::Link { .. } | OpKind::Exchange { .. }
            if labels.ino(ahead) == Some(missing.sync.ino) =>
        {
            Overtaker::OwnName
        }
        _ => Overtaker::Change,
    }
}

/// Whether two operations could be the same line of a loop: the same call, on names that differ only in digits.
fn is_same_call(labels: &TraceLabels, first: usize, second: usize) -> bool {
    let letters = |index: usize| {
        let path = labels
            .path(index)
            .map(|it| it.as_os_str().as_encoded_bytes());
        path.into_iter().flatten().filter(|it| !it.is_ascii_digit())
    };
    discriminant(labels.op(first)) == discriminant(labels.op(second))
        && letters(first).eq(letters(second))
}

fn are_alike(labels: &TraceLabels, first: MissingSync, second: MissingSync) -> bool {
    is_same_call(labels, first.lost, second.lost)
        && is_same_call(labels, first.sync.before, second.sync.before)
}

/// Every place where a call like the one that got ahead follows an unsynced call like the one that was lost.
fn like_places(labels: &TraceLabels, pattern: MissingSync) -> Vec<MissingSync> {
    let mut unsynced: HashMap<Ino, usize> = HashMap::default();
    let mut places = Vec::new();
    for index in 0..labels.trace.ops.len() {
        if is_same_call(labels, index, pattern.sync.before) {
            places.extend(unsynced.drain().map(|(ino, lost)| MissingSync {
                sync: AddedSync { before: index, ino },
                lost,
            }));
        }
        match labels.op(index) {
            OpKind::Sync { ino, .. } => _ = unsynced.remove(ino),
            OpKind::SyncAll => unsynced.clear(),
            op if is_same_call(labels, index, pattern.lost) => {
                unsynced.extend(sync_targets(op).into_iter().map(|ino| (ino, index)));
            }
            _ => {}
        }
    }
    places
}
