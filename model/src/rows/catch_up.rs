//! What maintenance makes of rows that may lack some records of their journals.
//!
//! A key with no row gets its records in replay order. A row that is there keeps its place, and changes only:
//! 1. by the records of a session that a sound work has no row for, which come last;
//! 2. with one journal, to the fold of all its records, if the row is the fold of its first ones;
//! 3. by a record that *does not fit* and is *provably missing*, as [`explained`] defines them.

use super::journal::Record;
use super::log::Log;
use super::summary::Summary;
use crate::json::Object;
use crate::lines;

/// The records of one work: for each journal in replay order, its own in file order.
pub(super) type Journals = Vec<Vec<Record>>;

/// `rows` with what `journals` hold and they lack. With `prune`, without what no journal holds.
pub(super) fn caught_up(
    rows: &Summary,
    journals: &Journals,
    is_sound: bool,
    prune: bool,
) -> Summary {
    let is_unmerged = |record: &&Record| {
        is_sound
            && rows
                .get(Log::Sessions, &Log::Sessions.key_of(&record.object))
                .is_none()
    };
    let replayed = rows.emptied().merged(journals.iter().flatten());
    let mut result = if prune {
        rows.among(&replayed)
    } else {
        rows.clone()
    };
    for (log, key) in replayed.keys() {
        let stored = rows.get(log, key);
        if log == Log::Sessions {
            result.put(
                log,
                stored
                    .or(replayed.get(log, key))
                    .cloned()
                    .unwrap_or_default(),
            );
            continue;
        }
        let mut unmerged = Vec::new();
        let mut history = Vec::new();
        for journal in journals {
            let of_key = journal
                .iter()
                .filter(|record| record.log == log && record.key().as_deref() == Some(key));
            let (new, old): (Vec<_>, Vec<_>) = of_key.partition(is_unmerged);
            unmerged.extend(new);
            history.extend((!old.is_empty()).then_some(old));
        }
        let all = history.concat();
        let row = match stored.map(|row| explained(printed(row), history)) {
            None => fold(None, &all),
            Some((row, _)) if !prune => Some(row),
            Some((_, None)) => fold(None, &all),
            Some((row, Some(order))) => fold(None, &order).map(|journalled| {
                if has_other_members(&row, &journalled) {
                    journalled
                } else {
                    row
                }
            }),
        };
        result.put(log, fold(row, &unmerged).unwrap_or_default());
    }
    result
}

/// The row with its missing records, and an order of all the records that gives it, if there is one.
///
/// Records are taken off the journals' ends. Some *fit* if, merged over the row and followed by those taken
/// before, they give the row. Each journal in turn gives up all its records, or else half, a quarter and so
/// on, if they fit. When none does, a journal's last record is *provably missing* if merging it so adds a
/// member, or failing that if it changes only values that the row had after earlier records of that journal.
fn explained(mut row: Object, mut journals: Vec<Vec<&Record>>) -> (Object, Option<Vec<&Record>>) {
    let all = journals.concat();
    if all.is_empty() {
        return (row, None);
    }
    if [None, Some(row.clone())]
        .into_iter()
        .any(|start| fold(start, &all).as_ref() == Some(&row))
    {
        return (row, Some(all));
    }
    if journals.len() == 1 && versions(&all).contains(&row) {
        return (fold(None, &all).unwrap_or(row), Some(all));
    }

    let mut taken: Vec<&Record> = Vec::new();
    loop {
        let with = |row: &Object, records: &[&Record], taken: &[&Record]| {
            fold(Some(row.clone()), &[records, taken].concat()).unwrap_or_default()
        };
        let taken_before = taken.len();
        for journal in &mut journals {
            let mut count = journal.len();
            while count > 0 && with(&row, &journal[journal.len() - count..], &taken) != row {
                count /= 2;
            }
            taken = [journal.split_off(journal.len() - count), taken].concat();
        }
        if taken.len() > taken_before {
            continue;
        }

        let adds_a_member = |journal: &Vec<&Record>| {
            journal
                .last()
                .is_some_and(|last| has_other_members(&with(&row, &[last], &taken), &row))
        };
        let overwrites_only_its_own = |journal: &Vec<&Record>| {
            journal.split_last().is_some_and(|(last, earlier)| {
                let mut own = versions(earlier);
                own.push(with(&row, &[last], &taken));
                row.members().all(|(name, value)| {
                    own.iter()
                        .any(|version| version.member(name) == Some(value))
                })
            })
        };
        let missing = journals
            .iter()
            .position(adds_a_member)
            .or_else(|| journals.iter().position(overwrites_only_its_own));
        let Some(record) = missing.and_then(|journal| journals[journal].pop()) else {
            return (row, journals.iter().all(Vec::is_empty).then_some(taken));
        };
        row = with(&row, &[record], &taken);
        taken.insert(0, record);
    }
}

fn fold(start: Option<Object>, records: &[&Record]) -> Option<Object> {
    records.iter().fold(start, |row, record| {
        record.merged_over(row.as_ref()).as_ref().map(printed)
    })
}

/// The row after each of `records`, starting from none.
fn versions(records: &[&Record]) -> Vec<Object> {
    (1..=records.len())
        .filter_map(|count| fold(None, &records[..count]))
        .collect()
}

/// As it reads back from a log, where a number that overflowed is `null`.
fn printed(row: &Object) -> Object {
    lines::object(row.to_string().as_bytes()).unwrap_or_default()
}

fn has_other_members(row: &Object, other: &Object) -> bool {
    row.members().any(|(name, _)| other.member(name).is_none())
}
