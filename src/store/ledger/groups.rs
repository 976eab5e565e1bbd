//! Dividing a ledger into groups of days that a settle can hold one at a time.
//!
//! The groups cover the calendar with no gap or overlap. A day's file is in the group of that day,
//! and a month's file in the one group that has all of the month's days.

use std::collections::BTreeSet;

use super::calendar::{Day, Period, first_of_month, month_of};
use super::plan::Scope;

/// A day or month file in the listing.
#[derive(Clone, Copy)]
pub(super) struct Member<'n> {
    pub name: &'n str,
    pub period: Period,
    pub len: u64,
}

pub(super) struct Group<'n> {
    pub files: Vec<Member<'n>>,
    pub first: Day,
    /// The next group's first day.
    end: Day,
}

impl Group<'_> {
    fn starting(first: Day) -> Self {
        Group {
            files: Vec::new(),
            first,
            end: Day::MAX,
        }
    }

    pub(super) fn scope(&self) -> Scope {
        Scope::Days {
            first: self.first,
            end: self.end,
        }
    }
}

/// `files` are sorted by name. A group is over `bytes_max` only if it cannot be divided.
pub(super) fn divide<'n>(files: &[Member<'n>], bytes_max: u64) -> Vec<Group<'n>> {
    let months = files.iter().filter(|file| file.period == Period::Month);
    let unsplit: BTreeSet<&str> = months.map(|file| month_of(file.name)).collect();
    let is_in_unsplit_month = |file: &Member<'_>| unsplit.contains(month_of(file.name));
    let stay_together = |a: &Member<'_>, b: &Member<'_>| {
        is_in_unsplit_month(a) && month_of(a.name) == month_of(b.name)
    };

    let mut groups = Vec::new();
    let mut group = Group::starting(Day::MIN);
    let mut group_bytes = 0;
    for unit in files.chunk_by(stay_together) {
        let unit_bytes: u64 = unit.iter().map(|file| file.len).sum();
        // A name that is no date cannot start a group.
        let first_day = match unit[0].period {
            Period::Day(day) if !is_in_unsplit_month(&unit[0]) => day,
            _ => first_of_month(unit[0].name),
        };
        let is_full = group_bytes > 0 && group_bytes + unit_bytes > bytes_max;
        if let Some(first_day) = first_day.filter(|_| is_full) {
            group.end = first_day;
            groups.push(group);
            group = Group::starting(first_day);
            group_bytes = 0;
        }
        group.files.extend(unit);
        group_bytes += unit_bytes;
    }
    groups.push(group);
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_stays_with_its_days_and_a_group_starts_on_a_real_day() {
        let names = "01-01 01-02 01-03 01-32 02-00 02-09 02 03-05 13"
            .split(' ')
            .map(|name| format!("1970-{name}.jsonl"));
        let names: Vec<_> = names.collect();
        let member = |name| Member {
            name,
            period: Period::of(name).unwrap(),
            len: 5,
        };
        let files: Vec<_> = names.iter().map(String::as_str).map(member).collect();
        let groups = divide(&files, 10);
        let found: Vec<_> = groups
            .iter()
            .map(|group| (group.first.0, group.end.0, group.files.len()))
            .collect();
        assert_eq!(
            found,
            [(i64::MIN, 2, 2), (2, 31, 2), (31, 63, 3), (63, i64::MAX, 2)]
        );
    }
}
