//! Which files an update writes and removes, in an order that no crash can make lossy.
//!
//! Records first *arrive* in their own days, while every copy elsewhere stays. Only when that is
//! durable do the copies *leave*. So a day that both gains and loses is written twice, which is what
//! lets two calls swap days. In between, a reader folds the copies to the same winner.

use std::collections::{BTreeMap, BTreeSet};

use super::calendar::{Day, Period, month_of};
use super::fold::{Holdings, Sheet};
use super::{Record, Rules};

/// Which files to bring to their canonical bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// Those that the incoming records change, and those found damaged or unsettled.
    Touched,
    All,
}

#[derive(Default)]
pub(super) struct Plan<'a> {
    pub added: u64,
    pub updated: u64,
    pub records: u64,
    pub arrivals: Vec<(String, Vec<u8>)>,
    /// Days that are not written, though the update counts on a record in them.
    pub relied_on: Vec<&'a str>,
    pub departures: Vec<(String, Vec<u8>)>,
    /// Emptied days, then months.
    pub removals: Vec<&'a str>,
}

#[derive(Default)]
struct DayPlan<'h> {
    sheet: Option<&'h Sheet<'h>>,
    winners: Vec<&'h Record<'h>>,
    /// Records in this file whose winner belongs in another.
    leaving: Vec<&'h Record<'h>>,
    gains: bool,
    untidy: bool,
    relied_on: bool,
}

impl<'a> Plan<'a> {
    /// Every day that a winner belongs in must be among the sheets, or have no file.
    pub(super) fn new(holdings: &'a Holdings<'a>, rules: &impl Rules, scope: Scope) -> Plan<'a> {
        let Holdings { sheets, found, .. } = holdings;
        let winners = holdings.winners(rules);
        let mut plan = Plan::default();
        let mut days = BTreeMap::<Day, DayPlan>::new();
        let day_of = |sheet: &Sheet| {
            if let Period::Day(day) = sheet.period {
                day
            } else {
                None
            }
        };
        let months: Vec<_> = sheets
            .iter()
            .filter(|sheet| sheet.period == Period::Month)
            .collect();
        for sheet in sheets {
            let split = months
                .iter()
                .any(|month| month_of(month.name) == month_of(sheet.name));
            let untidy = scope == Scope::All || sheet.damaged || split;
            days.extend(day_of(sheet).map(|day| {
                (
                    day,
                    DayPlan {
                        sheet: Some(sheet),
                        untidy,
                        ..DayPlan::default()
                    },
                )
            }));
        }

        let mut displaced = BTreeSet::new();
        for (position, copy) in found.iter().enumerate() {
            let winner = &found[winners[position]];
            let home = days.entry(winner.record.day()).or_default();
            if winners[position] == position {
                home.winners.push(&copy.record);
                home.gains |= !holdings.is_home(copy);
                plan.records += 1;
                plan.added += u64::from(copy.sheet.is_none());
            } else {
                home.relied_on = true;
            }
            let Some(sheet) = copy.sheet else { continue };
            if winner.sheet.is_none() {
                displaced.insert(winners[position]);
            }
            if let Some(day) = day_of(&sheets[sheet])
                .filter(|&day| winners[position] != position || day != copy.record.day())
            {
                let filed = days.entry(day).or_default();
                filed.untidy = true;
                filed
                    .leaving
                    .extend((day != winner.record.day()).then_some(&copy.record));
            }
        }
        plan.updated = displaced.len() as u64;
        plan.added -= plan.updated;

        days.into_iter()
            .for_each(|(day, day_plan)| plan.add_day(day, day_plan));
        let unreal_days = sheets
            .iter()
            .filter(|sheet| sheet.period == Period::Day(None));
        plan.removals
            .extend(unreal_days.chain(months).map(|sheet| sheet.name));
        plan
    }

    fn add_day(
        &mut self,
        day: Day,
        DayPlan {
            sheet,
            winners,
            leaving,
            gains,
            untidy,
            relied_on,
        }: DayPlan<'a>,
    ) {
        let (arrivals, stored) = (self.arrivals.len(), sheet.map(|sheet| sheet.bytes));
        if winners.is_empty() {
            return self
                .removals
                .extend(sheet.filter(|_| untidy).map(|sheet| sheet.name));
        }
        if gains || (untidy && leaving.is_empty()) {
            let bytes = day_bytes([&winners[..], &leaving[..]].concat());
            if Some(&bytes[..]) != stored {
                self.arrivals.push((day.file_name(), bytes));
            }
        }
        if (relied_on || gains) && self.arrivals.len() == arrivals {
            self.relied_on.extend(sheet.map(|sheet| sheet.name));
        }
        if !leaving.is_empty() {
            self.departures.push((day.file_name(), day_bytes(winners)));
        }
    }
}

fn day_bytes(mut records: Vec<&Record<'_>>) -> Vec<u8> {
    // A stable sort is close to free on a day that was sorted already.
    records.sort_by(|a, b| (a.instant_ms, &a.identity).cmp(&(b.instant_ms, &b.identity)));
    let mut bytes = Vec::with_capacity(records.iter().map(|record| record.text.len() + 1).sum());
    for record in records {
        bytes.extend_from_slice(record.text.as_bytes());
        bytes.push(b'\n');
    }
    bytes
}
