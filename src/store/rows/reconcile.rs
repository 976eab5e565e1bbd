//! Telling which of a key's journal records its stored row lacks, without ever rolling the row back.
//!
//! Each journal is in order, but nothing says how two journals interleave, or how far the logs got.
//! Merging every record again would let an old record of one session overwrite a newer one of another.
//! So the row is the authority, and a record is merged only on proof that it is missing.
//!
//! The search works backwards from the row. It takes records off the journals' ends for as long as they
//! *fit*: merged before those already taken, they leave the row as it is. If all fit, nothing is missing.
//! A record that does not fit is missing if it adds a member, or if it overwrites only values that its
//! own journal wrote earlier. With no such proof, the row holds something that the journals have lost,
//! and it stays.

use std::collections::VecDeque;

use super::rules::Rules;
use crate::store::json::Object;

/// One key's records, and how they merge.
pub(super) struct History<'a> {
    pub rules: &'a dyn Rules,
    pub log: &'a str,
    /// The records of each journal that has any, with the journals in replay order.
    pub journals: Vec<Vec<&'a str>>,
}

/// A stored row, with the records that it lacked.
pub(super) struct Reconciled<'a> {
    pub row: String,
    /// An order of all the records that gives the row. `None` if the journals cannot account for it.
    pub order: Option<Vec<&'a str>>,
}

impl<'a> History<'a> {
    /// The row that `records` make of `start`.
    pub(super) fn fold<'r>(
        &self,
        start: Option<&str>,
        records: impl IntoIterator<Item = &'r &'r str>,
    ) -> Option<String> {
        let mut row = start.map(str::to_owned);
        for record in records {
            row = Some(self.rules.merge(self.log, row.as_deref(), record));
        }
        row
    }

    /// The row that the records alone give, in replay order.
    pub(super) fn replayed(&self) -> Option<String> {
        self.fold(None, self.journals.iter().flatten())
    }

    pub(super) fn reconcile(&self, row: &str) -> Reconciled<'a> {
        let all = self.journals.concat();
        let Some(replayed) = self.replayed() else {
            return Reconciled {
                row: row.into(),
                order: None,
            };
        };
        let is_the_row = |other: &str| other == row || members(other) == members(row);
        if is_the_row(&replayed)
            || self
                .fold(Some(row), &all)
                .is_some_and(|again| is_the_row(&again))
        {
            return Reconciled {
                row: row.into(),
                order: Some(all),
            };
        }
        // With one journal the order is known, so a row that some first records give lacks just the rest.
        if self.journals.len() == 1
            && self
                .versions(None, all.iter().copied())
                .any(|earlier| is_the_row(&earlier))
        {
            return Reconciled {
                row: replayed,
                order: Some(all),
            };
        }
        Search::new(self, row).run()
    }

    /// The row after each of `records`.
    fn versions(
        &self,
        start: Option<&str>,
        records: impl Iterator<Item = &'a str>,
    ) -> impl Iterator<Item = String> {
        records.scan(start.map(str::to_owned), |row, record| {
            *row = self.fold(row.as_deref(), [&record]);
            row.clone()
        })
    }
}

/// What shows that a record never reached the logs, strongest first.
#[derive(Clone, Copy)]
enum Proof {
    AddsAMember,
    OverwritesOnlyItsOwnJournal,
}

struct Search<'h, 'a> {
    history: &'h History<'a>,
    row: String,
    /// What is left of each journal.
    remaining: Vec<&'h [&'a str]>,
    /// The records taken so far, oldest first. Merged over the row, they give the row.
    taken: VecDeque<&'a str>,
    /// What the row is after each of those. A key of many sessions has as many journals, and merging all that was
    /// taken again for each would be quadratic.
    versions: VecDeque<String>,
}

/// What becomes of the row if some records come just before those taken.
struct Trial {
    /// The row after each of those records, and then after each taken one, up to where it is as without them.
    versions: Vec<String>,
    /// The row after all of them.
    row: String,
}

impl<'h, 'a> Search<'h, 'a> {
    fn new(history: &'h History<'a>, row: &str) -> Self {
        Search {
            history,
            row: row.into(),
            remaining: history.journals.iter().map(Vec::as_slice).collect(),
            taken: VecDeque::new(),
            versions: VecDeque::new(),
        }
    }

    fn run(mut self) -> Reconciled<'a> {
        while self.take_what_fits() || self.merge_a_missing_record() {}
        let is_complete = self.remaining.iter().all(|records| records.is_empty());
        Reconciled {
            row: self.row,
            order: is_complete.then(|| self.taken.into()),
        }
    }

    /// Goes once over the journals. False if nothing fitted.
    fn take_what_fits(&mut self) -> bool {
        let target = members(&self.row);
        let taken_before = self.taken.len();
        for journal in 0..self.remaining.len() {
            // All that is left, then half as many, and so on. One at a time would be quadratic.
            let mut count = self.remaining[journal].len();
            while count > 0 {
                let trial = self.try_with(journal, count);
                if members(&trial.row) == target {
                    self.take(journal, count, trial.versions);
                    break;
                }
                count /= 2;
            }
        }
        self.taken.len() > taken_before
    }

    /// False if no journal's last record is provably missing.
    fn merge_a_missing_record(&mut self) -> bool {
        for proof in [Proof::AddsAMember, Proof::OverwritesOnlyItsOwnJournal] {
            let found = (0..self.remaining.len()).find(|&journal| self.proves(proof, journal));
            if let Some(journal) = found {
                let trial = self.try_with(journal, 1);
                self.take(journal, 1, trial.versions);
                self.row = trial.row;
                self.versions = self
                    .history
                    .versions(Some(&self.row), self.taken.iter().copied())
                    .collect();
                return true;
            }
        }
        false
    }

    /// Whether `proof` holds of the last remaining record of `journal`.
    fn proves(&self, proof: Proof, journal: usize) -> bool {
        let Some((_, earlier)) = self.remaining[journal].split_last() else {
            return false;
        };
        let before = members(&self.row);
        let after = members(&self.try_with(journal, 1).row);
        match proof {
            Proof::AddsAMember => has_other_members(&after, &before),
            Proof::OverwritesOnlyItsOwnJournal => {
                let mut overwritten: Vec<_> = before
                    .iter()
                    .filter(|&(name, value)| after.get(name.spelling()) != Some(value))
                    .collect();
                for version in self.history.versions(None, earlier.iter().copied()) {
                    let version = members(&version);
                    overwritten
                        .retain(|&(name, value)| version.get(name.spelling()) != Some(value));
                }
                overwritten.is_empty()
            }
        }
    }

    /// Tries the last `count` remaining records of `journal` just before those taken.
    fn try_with(&self, journal: usize, count: usize) -> Trial {
        let remaining = self.remaining[journal];
        let records = remaining[remaining.len() - count..]
            .iter()
            .chain(&self.taken);
        let mut versions = Vec::new();
        for version in self.history.versions(Some(&self.row), records.copied()) {
            let without = versions
                .len()
                .checked_sub(count)
                .map(|taken| &self.versions[taken]);
            // From equal rows, the same records lead to equal rows.
            if without == Some(&version) {
                let row = self.versions.back().expect("it has that one").clone();
                return Trial { versions, row };
            }
            versions.push(version);
        }
        let row = versions
            .last()
            .expect("at least one record is tried")
            .clone();
        Trial { versions, row }
    }

    /// `versions` are those of the trial of these records.
    fn take(&mut self, journal: usize, count: usize, versions: Vec<String>) {
        self.versions.drain(..versions.len() - count);
        for version in versions.into_iter().rev() {
            self.versions.push_front(version);
        }
        let remaining = self.remaining[journal];
        let (left, last) = remaining.split_at(remaining.len() - count);
        self.remaining[journal] = left;
        for &record in last.iter().rev() {
            self.taken.push_front(record);
        }
    }
}

/// Rows compare as objects, since the order of their members depends on the order of the merges.
pub(super) fn members(row: &str) -> Object {
    Object::parse(row).unwrap_or_default()
}

/// Whether `row` has a member that `other` lacks.
pub(super) fn has_other_members(row: &Object, other: &Object) -> bool {
    row.iter()
        .any(|(name, _)| other.get(name.spelling()).is_none())
}
