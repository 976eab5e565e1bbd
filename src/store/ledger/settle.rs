//! Settling a ledger while holding one group of its days at a time.
//!
//! A group can be settled alone once it knows the winners of the *contested* identities: those with
//! a copy in another group too, or with a record that belongs in another. So:
//!
//! 1. A survey reads each group, and keeps a fingerprint of each identity.
//! 2. The groups that share a fingerprint, or hold another's record, are read again for those winners.
//! 3. Each group with something to do takes in its contested winners, as an ingest would. All groups'
//!    arrivals are committed before any group's departures, so a crash finds the protocol of one update.
//!
//! Fingerprints only say where to look. Winners are chosen by whole identities, so a collision costs
//! a read and changes nothing. A settled ledger is read once.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::quality::FixedState;
use indexmap::IndexMap;

use super::calendar::Period;
use super::fold::{Found, Loaded};
use super::groups::{Group, Member, divide};
use super::plan::{Plan, Scope};
use super::{Changes, Ledger, Record, Rules};
use crate::Result;
use crate::store::disk::Lock;

/// What a first reading showed of a group.
struct Survey {
    /// Whether it needs no change, unless another group has a say.
    is_settled: bool,
    holds_strays: bool,
    /// Its figures, if so.
    changes: Changes,
}

/// The winners of the contested identities.
struct Contested {
    winners: IndexMap<Vec<u8>, Record<'static>, foldhash::fast::RandomState>,
    /// By group, the positions of the winners that it has a copy of, or that belong in it.
    of_group: Vec<BTreeSet<usize>>,
}

impl<R: Rules> Ledger<R> {
    /// `names` is the directory's listing. Without a lock this is a dry run.
    pub(super) fn settle_listed(&self, names: &[String], lock: Option<&Lock>) -> Result<Changes> {
        let mut files = Vec::new();
        for name in names {
            if let Some(period) = Period::of(name) {
                let stat = self.disk.stat(&self.dir.join(name))?;
                let len = stat.map_or(0, |stat| stat.len);
                files.push(Member { name, period, len });
            }
        }
        if let Some(lock) = lock {
            // A settle that succeeds vouches for every day, and the original never syncs what it writes.
            for file in &files {
                lock.keep_alive()?;
                self.sync_unchanged(file.name)?;
            }
        }
        let groups = divide(&files, self.disk.sizes.ledger_group_bytes);
        if groups.len() == 1 {
            return self.update(names, Vec::new(), Scope::ALL, lock);
        }

        let mut surveys = Vec::new();
        let mut fingerprints = Vec::new();
        let mut damage = BTreeSet::new();
        for group in &groups {
            self.with_group(group, lock, |loaded| {
                surveys.push(Survey::of(&loaded, &self.rules, group.scope()));
                fingerprints.push(fingerprints_of(&loaded));
                damage.extend(loaded.damage.iter().map(|line| line.to_vec()));
                Ok(())
            })?;
        }
        let contested = self.find_contested(&groups, &surveys, fingerprints, lock)?;

        if let Some(lock) = lock {
            let damage = damage.iter().map(Vec::as_slice).collect();
            self.prepare(names, files.iter().map(|file| file.name), &damage, lock)?;
        }
        self.settle_groups(&groups, surveys, &contested, lock)
    }

    fn find_contested(
        &self,
        groups: &[Group<'_>],
        surveys: &[Survey],
        fingerprints: Vec<Vec<u64>>,
        lock: Option<&Lock>,
    ) -> Result<Contested> {
        let shared = shared_among(&fingerprints);
        let mut contested = Contested {
            winners: IndexMap::default(),
            of_group: vec![BTreeSet::new(); groups.len()],
        };
        for (number, (group, own)) in groups.iter().zip(fingerprints).enumerate() {
            if !surveys[number].holds_strays && !own.iter().any(|it| shared.contains(it)) {
                continue;
            }
            self.with_group(group, lock, |loaded| {
                for record in loaded.into_winners(&self.rules) {
                    let is_stray = !group.scope().covers(record.day());
                    if is_stray || shared.contains(&fingerprint(&record)) {
                        contested.add(number, record, &self.rules);
                    }
                }
                Ok(())
            })?;
        }
        for (position, winner) in contested.winners.values().enumerate() {
            let home = groups.partition_point(|group| group.first <= winner.day()) - 1;
            contested.of_group[home].insert(position);
        }
        Ok(contested)
    }

    fn settle_groups(
        &self,
        groups: &[Group<'_>],
        surveys: Vec<Survey>,
        contested: &Contested,
        lock: Option<&Lock>,
    ) -> Result<Changes> {
        let with_plan = |number: usize, act: &mut dyn FnMut(&Loaded, &Plan) -> Result<()>| {
            let group = &groups[number];
            self.with_group(group, lock, |loaded| {
                let mut loaded: Loaded<'_> = loaded;
                loaded.found.extend(contested.incoming(number));
                act(&loaded, &Plan::new(&loaded, &self.rules, group.scope()))
            })
        };

        let mut changes = Changes::default();
        let mut departing = Vec::new();
        for (number, survey) in surveys.into_iter().enumerate() {
            if survey.is_settled && contested.of_group[number].is_empty() {
                changes.add_group(survey.changes);
                continue;
            }
            with_plan(number, &mut |loaded, plan| {
                changes.add_group(Changes::of(loaded, plan));
                if !plan.departures.is_empty() {
                    departing.push(number);
                }
                lock.map_or(Ok(()), |lock| self.write_arrivals(plan, lock))
            })?;
        }
        changes.removed.sort_by_key(|name| match Period::of(name) {
            Some(Period::Day(Some(_))) => 0,
            Some(Period::Day(None)) => 1,
            _ => 2,
        });

        let Some(lock) = lock else {
            return Ok(changes);
        };
        self.commit_arrivals()?;
        if !departing.is_empty() || !changes.removed.is_empty() {
            // An arrival keeps the records that are leaving, so the second plan has the same departures.
            for number in departing {
                with_plan(number, &mut |_, plan| self.write_departures(plan, lock))?;
            }
            self.finish_departures(&changes.removed, lock)?;
        }
        Ok(changes)
    }

    /// Reads a group's files, which are held until `visit` returns.
    fn with_group(
        &self,
        group: &Group<'_>,
        lock: Option<&Lock>,
        visit: impl FnOnce(Loaded<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut contents = Vec::new();
        for file in &group.files {
            lock.map_or(Ok(()), Lock::keep_alive)?;
            let bytes = self.disk.read(&self.dir.join(file.name))?;
            contents.push(bytes.unwrap_or_default());
        }
        let mut loaded = Loaded::new(self.disk.sizes);
        for (file, bytes) in group.files.iter().zip(&contents) {
            loaded.add_file(&self.rules, &self.dir, file.name, file.period, bytes)?;
        }
        visit(loaded)
    }
}

impl Survey {
    fn of(loaded: &Loaded<'_>, rules: &impl Rules, scope: Scope) -> Survey {
        let plan = Plan::new(loaded, rules, scope);
        let is_stray = |found: &Found<'_>| !scope.covers(found.record.day());
        Survey {
            is_settled: plan.is_empty(),
            holds_strays: loaded.found.iter().any(is_stray),
            changes: Changes::of(loaded, &plan),
        }
    }
}

impl Contested {
    /// Notes the best record of an identity in group `number`.
    fn add(&mut self, number: usize, record: Record<'_>, rules: &impl Rules) {
        let record = Record {
            text: Cow::Owned(record.text.into_owned()),
            ..record
        };
        let entry = self.winners.entry(record.identity.clone());
        self.of_group[number].insert(entry.index());
        let holder = entry.or_insert_with(|| record.clone());
        if record.text != holder.text && rules.beats(&record, holder) {
            *holder = record;
        }
    }

    /// A winner that the group holds itself comes too. It loses the tie, which tells the plan that a
    /// copy is about to go, and that the winner's day must be durable first.
    fn incoming<'a>(&self, number: usize) -> impl Iterator<Item = Found<'a>> {
        self.of_group[number].iter().map(|&position| Found {
            record: self.winners[position].clone(),
            file: None,
        })
    }
}

impl Changes {
    /// Nothing is added or updated, whatever a group's plan made of the winners that it was given.
    fn add_group(&mut self, group: Changes) {
        self.records += group.records;
        self.damaged += group.damaged;
        self.written.extend(group.written);
        self.removed.extend(group.removed);
        self.bytes_before += group.bytes_before;
        self.bytes_after += group.bytes_after;
    }
}

/// With a fixed seed, so that the same files always lead to the same reads.
fn fingerprint(record: &Record<'_>) -> u64 {
    FixedState::default().hash_one(&record.identity)
}

/// Sorted and distinct.
fn fingerprints_of(loaded: &Loaded<'_>) -> Vec<u64> {
    let records = loaded.found.iter().map(|found| &found.record);
    let mut fingerprints: Vec<u64> = records.map(fingerprint).collect();
    fingerprints.sort_unstable();
    fingerprints.dedup();
    fingerprints
}

/// The fingerprints that are in more than one of these sorted lists.
fn shared_among(lists: &[Vec<u64>]) -> HashSet<u64> {
    let mut rests: Vec<&[u64]> = lists.iter().map(Vec::as_slice).collect();
    let mut shared = HashSet::default();
    let mut seen = HashSet::default();
    // One first byte at a time, since a table of them all would be larger than the lists.
    for first_byte in 0..=u8::MAX {
        seen.clear();
        for rest in &mut rests {
            let count = rest.partition_point(|it| it.to_be_bytes()[0] == first_byte);
            let (slice, later) = rest.split_at(count);
            shared.extend(slice.iter().filter(|&&it| !seen.insert(it)));
            *rest = later;
        }
    }
    shared
}
