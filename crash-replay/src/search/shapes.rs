//! Crash points grouped by what the code was doing, so that the one odd step of a long run is never left to luck.
//!
//! The *shape* of a crash point is the site of the call before it and of the one before that, the sites of all calls
//! that are unsynced then, and how those writes lie on pages and sectors.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::history::{History, Stamp};
use super::page::SECTOR_BYTES;
use crate::site::{Site, site_of};
use crate::{OpKind, PAGE_BYTES};

pub(super) struct Shape {
    /// Its first and its last crash point, or the only one.
    pub instances: Vec<usize>,
    /// How many crash points have it.
    count: usize,
}

pub(super) struct Shapes {
    /// The rarest first.
    pub shapes: Vec<Shape>,
    /// For each operation: its site and, for a write, how it lies.
    pub classes: Vec<Site>,
    /// For each operation, the crash point from which all of it is synced.
    pub synced_at: Vec<usize>,
}

impl History {
    pub fn sites(&self) -> &[Site] {
        self.sites.get_or_init(|| self.trace.sites())
    }

    /// Whether a write grows its file or replaces bytes, and which edges it crosses.
    fn geometry(&self, op: usize) -> [bool; 4] {
        let OpKind::Write { offset, data, .. } = &self.trace.ops[op].kind else {
            return [false; 4];
        };
        let end = offset + data.len() as u64;
        let crosses = |unit: u64| offset / unit != end.saturating_sub(1) / unit;
        let values = self.effects[op].iter().map(|it| self.version(*it).value);
        let len_before = values.filter_map(|it| it.len_before_write()).next();
        let len_before = len_before.unwrap_or(0);
        [
            end > len_before,
            *offset < len_before,
            crosses(SECTOR_BYTES as u64),
            crosses(PAGE_BYTES),
        ]
    }
}

impl Shapes {
    /// The shapes of these crash points. Each of `suspects` is a shape of its own.
    pub fn of(
        history: &History,
        points: std::ops::RangeInclusive<usize>,
        suspects: &[usize],
    ) -> Self {
        let class = |(op, site): (usize, &Site)| site_of((site, history.geometry(op)));
        let classes: Vec<Site> = history.sites().iter().enumerate().map(class).collect();
        let synced_at = history.effects.iter().map(|effects| {
            let stamp = |effect: &_| history.version(*effect).stamped_at[Stamp::Synced as usize];
            effects.iter().map(stamp).max().unwrap_or(0)
        });
        let synced_at: Vec<usize> = synced_at.collect();

        let mut unsynced = UnsyncedClasses::default();
        let mut by_key: HashMap<Site, Shape> = HashMap::default();
        for point in 0..=*points.end() {
            let [last, before_last] = [1, 2].map(|back| point.checked_sub(back));
            if let Some(op) = last {
                unsynced.add(classes[op], synced_at[op]);
            }
            unsynced.settle(point);
            if !points.contains(&point) {
                continue;
            }
            let suspect = suspects.contains(&point).then_some(point);
            let call = last.map(|op| classes[op]);
            let previous_call = before_last.map(|op| history.sites()[op]);
            let key = site_of((call, previous_call, unsynced.sum, suspect));
            let shape = by_key.entry(key).or_insert_with(|| Shape {
                instances: Vec::new(),
                count: 0,
            });
            shape.instances.truncate(1);
            shape.instances.push(point);
            shape.count += 1;
        }
        let mut shapes: Vec<Shape> = by_key.into_values().collect();
        shapes.sort_by_key(|shape| (shape.count, shape.instances[0]));
        Self {
            shapes,
            classes,
            synced_at,
        }
    }
}

/// The set of classes of which some operation is unsynced, as one number.
#[derive(Default)]
struct UnsyncedClasses {
    counts: HashMap<Site, usize>,
    /// The classes of operations, by the crash point from which they are synced.
    due: BTreeMap<usize, Vec<Site>>,
    sum: u64,
}

impl UnsyncedClasses {
    fn add(&mut self, class: Site, synced_at: usize) {
        let count = self.counts.entry(class).or_default();
        if *count == 0 {
            self.sum = self.sum.wrapping_add(class);
        }
        *count += 1;
        self.due.entry(synced_at).or_default().push(class);
    }

    /// Forgets what is synced by `point`.
    fn settle(&mut self, point: usize) {
        while let Some(first) = self.due.first_entry().filter(|it| *it.key() <= point) {
            for class in first.remove() {
                let count = self.counts.get_mut(&class).expect("it was added");
                *count -= 1;
                if *count == 0 {
                    self.sum = self.sum.wrapping_sub(class);
                }
            }
        }
    }
}
