//! Which files an update writes and removes, in an order that no crash can make lossy.
//!
//! Records first *arrive* in their own days, while every copy elsewhere stays. Only when that is
//! durable do the copies *leave*. So a day that both gains and loses is written twice, which is what
//! lets two calls swap days. In between, a reader folds the copies to the same winner.

use std::collections::{BTreeMap, BTreeSet};

use super::calendar::{Day, Period, month_of};
use super::fold::{Loaded, LoadedFile};
use super::{Record, Rules};

/// Which files to bring to their canonical bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// Those that the incoming records change, and those found damaged or unsettled.
    Touched,
    /// All that were read, and no days but those from `first` up to `end`.
    Days { first: Day, end: Day },
}

impl Scope {
    pub(super) const ALL: Scope = Scope::Days {
        first: Day::MIN,
        end: Day::MAX,
    };

    pub(super) fn covers(self, day: Day) -> bool {
        match self {
            Scope::Touched => true,
            Scope::Days { first, end } => (first..end).contains(&day),
        }
    }
}

/// What a day's file is to hold.
pub(super) struct NewDay<'a> {
    pub name: String,
    /// In file order.
    records: Vec<&'a Record<'a>>,
    pub len: u64,
}

impl<'a> NewDay<'a> {
    fn new(day: Day, mut records: Vec<&'a Record<'a>>) -> NewDay<'a> {
        // A stable sort is close to free on a day that was sorted already.
        records.sort_by(|a, b| (a.instant_ms, &a.identity).cmp(&(b.instant_ms, &b.identity)));
        NewDay {
            name: day.file_name(),
            len: records.iter().map(|it| it.text.len() as u64 + 1).sum(),
            records,
        }
    }

    pub(super) fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.len as usize);
        for record in &self.records {
            bytes.extend_from_slice(record.text.as_bytes());
            bytes.push(b'\n');
        }
        bytes
    }

    fn equals(&self, stored: &[u8]) -> bool {
        let rest = self.records.iter().try_fold(stored, |rest, record| {
            rest.strip_prefix(record.text.as_bytes())?
                .strip_prefix(b"\n")
        });
        rest.is_some_and(<[u8]>::is_empty)
    }
}

#[derive(Default)]
pub(super) struct Plan<'a> {
    pub added: u64,
    pub updated: u64,
    pub records: u64,
    pub arrivals: Vec<NewDay<'a>>,
    /// Days that are not written, though the update counts on a record in them.
    pub relied_on: Vec<&'a str>,
    pub departures: Vec<NewDay<'a>>,
    /// Emptied days, then months.
    pub removals: Vec<&'a str>,
}

#[derive(Default)]
struct DayPlan<'h> {
    file: Option<&'h LoadedFile<'h>>,
    /// The records that belong in this day.
    winners: Vec<&'h Record<'h>>,
    /// Records in this file whose winner belongs in another.
    leaving: Vec<&'h Record<'h>>,
    /// Whether some winner is not in the file yet.
    gains: bool,
    /// Whether the file may differ from its canonical bytes for any other reason.
    needs_rewrite: bool,
    /// Whether one of its winners beat a copy, which may now be dropped.
    relied_on: bool,
}

impl<'a> Plan<'a> {
    /// Every day of the scope that a winner belongs in must be among the files, or have no file.
    pub(super) fn new(loaded: &'a Loaded<'a>, rules: &impl Rules, scope: Scope) -> Plan<'a> {
        let Loaded { files, found, .. } = loaded;
        let winners = loaded.winners(rules);
        let mut plan = Plan::default();
        let mut days = BTreeMap::<Day, DayPlan>::new();
        let day_of = |file: &LoadedFile| {
            if let Period::Day(day) = file.period {
                day
            } else {
                None
            }
        };
        let months: Vec<_> = files
            .iter()
            .filter(|file| file.period == Period::Month)
            .collect();
        for file in files {
            let split = months
                .iter()
                .any(|month| month_of(month.name) == month_of(file.name));
            let needs_rewrite = scope != Scope::Touched || file.damaged || split;
            if let Some(day) = day_of(file) {
                days.insert(
                    day,
                    DayPlan {
                        file: Some(file),
                        needs_rewrite,
                        ..DayPlan::default()
                    },
                );
            }
        }

        // The incoming winners that beat a stored record.
        let mut displaced = BTreeSet::new();
        for (position, copy) in found.iter().enumerate() {
            let winner = &found[winners[position]];
            let home = days.entry(winner.record.day()).or_default();
            if winners[position] == position {
                home.winners.push(&copy.record);
                home.gains |= !loaded.is_home(copy);
                plan.records += u64::from(!copy.record.is_newer && scope.covers(copy.record.day()));
                plan.added += u64::from(copy.file.is_none());
            } else {
                home.relied_on = true;
            }
            let Some(file) = copy.file else { continue };
            if winner.file.is_none() {
                displaced.insert(winners[position]);
            }
            let Some(day) = day_of(&files[file]) else {
                continue;
            };
            let stays = winners[position] == position && day == copy.record.day();
            if !stays {
                let filed = days.entry(day).or_default();
                filed.needs_rewrite = true;
                if day != winner.record.day() {
                    filed.leaving.push(&copy.record);
                }
            }
        }
        plan.updated = displaced.len() as u64;
        plan.added -= plan.updated;

        for (day, day_plan) in days {
            if scope.covers(day) {
                plan.add_day(day, day_plan);
            }
        }
        let unreal_days = files.iter().filter(|file| file.period == Period::Day(None));
        plan.removals
            .extend(unreal_days.chain(months).map(|file| file.name));
        plan
    }

    pub(super) fn is_empty(&self) -> bool {
        self.arrivals.is_empty()
            && self.relied_on.is_empty()
            && self.departures.is_empty()
            && self.removals.is_empty()
    }

    fn add_day(&mut self, day: Day, day_plan: DayPlan<'a>) {
        let DayPlan {
            file,
            winners,
            leaving,
            gains,
            needs_rewrite,
            relied_on,
        } = day_plan;
        let arrivals = self.arrivals.len();
        if winners.is_empty() {
            return self
                .removals
                .extend(file.filter(|_| needs_rewrite).map(|file| file.name));
        }
        // Records that are leaving stay for now: their winners are not durable in their own days yet.
        if gains || (needs_rewrite && leaving.is_empty()) {
            let new = NewDay::new(day, [&winners[..], &leaving[..]].concat());
            if !file.is_some_and(|file| new.equals(file.bytes)) {
                self.arrivals.push(new);
            }
        }
        // A day that is not written must still be durable before a copy of its records goes.
        if (relied_on || gains) && self.arrivals.len() == arrivals {
            self.relied_on.extend(file.map(|file| file.name));
        }
        if !leaving.is_empty() {
            self.departures.push(NewDay::new(day, winners));
        }
    }
}
