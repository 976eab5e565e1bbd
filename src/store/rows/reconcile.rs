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
        if self.journals.len() == 1 && self.versions(&all).any(|earlier| is_the_row(&earlier)) {
            return Reconciled {
                row: replayed,
                order: Some(all),
            };
        }
        Search::new(self, row).run()
    }

    /// The row after each of `records`, starting from none.
    fn versions(&self, records: &[&'a str]) -> impl Iterator<Item = String> {
        records
            .iter()
            .scan(None, |row: &mut Option<String>, record| {
                *row = self.fold(row.as_deref(), [record]);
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
}

impl<'h, 'a> Search<'h, 'a> {
    fn new(history: &'h History<'a>, row: &str) -> Self {
        Search {
            history,
            row: row.into(),
            remaining: history.journals.iter().map(Vec::as_slice).collect(),
            taken: VecDeque::new(),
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
            while count > 0 && members(&self.row_with(journal, count)) != target {
                count /= 2;
            }
            self.take(journal, count);
        }
        self.taken.len() > taken_before
    }

    /// False if no journal's last record is provably missing.
    fn merge_a_missing_record(&mut self) -> bool {
        for proof in [Proof::AddsAMember, Proof::OverwritesOnlyItsOwnJournal] {
            let found = (0..self.remaining.len()).find(|&journal| self.proves(proof, journal));
            if let Some(journal) = found {
                self.row = self.row_with(journal, 1);
                self.take(journal, 1);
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
        let after = members(&self.row_with(journal, 1));
        match proof {
            Proof::AddsAMember => has_other_members(&after, &before),
            Proof::OverwritesOnlyItsOwnJournal => {
                let mut overwritten: Vec<_> = before
                    .iter()
                    .filter(|&(name, value)| after.get(name.spelling()) != Some(value))
                    .collect();
                for version in self.history.versions(earlier) {
                    let version = members(&version);
                    overwritten
                        .retain(|&(name, value)| version.get(name.spelling()) != Some(value));
                }
                overwritten.is_empty()
            }
        }
    }

    /// The row, had the last `count` remaining records of `journal` come just before those taken.
    fn row_with(&self, journal: usize, count: usize) -> String {
        let remaining = self.remaining[journal];
        let records = remaining[remaining.len() - count..]
            .iter()
            .chain(&self.taken);
        self.history
            .fold(Some(&self.row), records)
            .expect("a fold that starts from a row ends in one")
    }

    fn take(&mut self, journal: usize, count: usize) {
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
