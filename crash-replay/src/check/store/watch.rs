//! What a check's caller sees of a store's searches, and how it ends them.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use crate::check::budget::Budget;
use crate::check::builder::Check;
use crate::poison::lock;

pub(super) struct Watch<'a> {
    check: &'a Check,
    budget: &'a Budget,
    has_violation: AtomicBool,
    /// When the stage under way must leave the rest of `max-time` to the later ones, if the store has failed.
    stage_end: Mutex<Option<Instant>>,
    /// The stage whose commands are being counted, with their number.
    counted: Mutex<Option<(&'static str, usize)>>,
}

impl<'a> Watch<'a> {
    pub fn new(check: &'a Check, budget: &'a Budget) -> Self {
        Self {
            check,
            budget,
            has_violation: AtomicBool::new(false),
            stage_end: Mutex::default(),
            counted: Mutex::default(),
        }
    }

    /// A move on known files runs no command that would notice. A store that may still pass gets all of its time for
    /// that. One that has failed needs some for finding the causes.
    pub fn is_stopped(&self) -> bool {
        let has_had_its_share = || lock(&self.stage_end).is_some_and(|end| Instant::now() >= end);
        self.budget.is_stopped()
            || self.has_violation.load(Ordering::Relaxed) && has_had_its_share()
    }

    pub fn note_violation(&self) {
        self.has_violation.store(true, Ordering::Relaxed);
    }

    /// Begins a stage that later ones wait for, and that may last until this `part` of `max-time` has passed. With a
    /// name, each of its commands is reported as a step. Nobody knows how many moves will need one, so no total is given.
    pub fn begin(&self, counted_as: Option<&'static str>, part: f64) {
        *lock(&self.counted) = counted_as.map(|stage| (stage, 0));
        // A baseline may know the violation, and then the store can still pass.
        let has_no_baseline = self.check.baseline.is_none();
        *lock(&self.stage_end) = self.budget.part_way(part).filter(|_| has_no_baseline);
    }

    /// What follows may take all the time that is left.
    pub fn end_stage(&self) {
        *lock(&self.counted) = None;
        *lock(&self.stage_end) = None;
    }

    pub fn note_command(&self) {
        if let Some((stage, count)) = &mut *lock(&self.counted) {
            *count += 1;
            self.check.report_progress(stage, *count, 0);
        }
    }
}
