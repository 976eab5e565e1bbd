//! Tries one order after another, until one fails, none is left, or the time is up.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::course::written;
use super::referee::{Referee, Trial};
use crate::check::oracle::failure;
use crate::check::workers::Workers;
use crate::race::{Branch, Choice, Orders, Verb, Wrong, letter};
use crate::site::Site;
use crate::{Coverage, NoVerdict};

/// How often a schedule is run before we accept that it does not repeat.
const ATTEMPTS_MAX: usize = 3;
/// Runs are kept, to be crashed, until there are so many, or they have written so much.
const PASSED_MAX: usize = 1000;
const PASSED_BYTES_MAX: usize = 256 << 20;

#[derive(Default)]
pub(super) struct Searched {
    pub schedules: usize,
    pub failing: Option<(Trial, Wrong)>,
    /// Why the search ended early, and the preemptions of the orders that it was trying then.
    pub stop: Option<(Coverage, usize)>,
    pub has_met_bound: bool,
    pub has_diverged: bool,
    pub has_guessed: bool,
    /// Whether some order hung once, and not when it was run again.
    pub has_stray_hang: bool,
    /// The most actors that were ever ready at once.
    pub rivals: usize,
    /// The commands that made a call on the data.
    pub active: BTreeSet<usize>,
    /// The files that were mapped, shared.
    pub mapped: BTreeSet<String>,
    /// The files that took stores whose order is not known.
    pub unordered: BTreeSet<std::path::PathBuf>,
    /// How a command failed that fails in no serial order, the first time that one did.
    pub new_failure: Option<String>,
    /// The legal runs, one for each order of the calls that change or promise something.
    pub passed: Vec<Trial>,
    fingerprints_passed: BTreeSet<Site>,
    bytes_passed: usize,
}

pub(super) struct Search<'a> {
    pub referee: &'a Referee<'a>,
    pub workers: &'a Workers,
    pub orders: Orders,
    pub seed: u64,
}

impl Referee<'_> {
    /// Runs a schedule again if the run strays from it, as one may when a timer fires.
    pub fn follow(&self, schedule: &[Choice]) -> Result<Trial, NoVerdict> {
        for _ in 1..ATTEMPTS_MAX {
            let trial = self.run(schedule)?;
            if !trial.played.has_diverged {
                return Ok(trial);
            }
        }
        self.run(schedule)
    }

    /// The first of a few runs of a schedule that fails. One that follows the schedule and passes is the last.
    pub fn reproduce(&self, schedule: &[Choice]) -> Result<Option<(Trial, Wrong)>, NoVerdict> {
        for _ in 0..ATTEMPTS_MAX {
            let trial = self.run(schedule)?;
            match self.objection(&trial)? {
                Some(wrong) => return Ok(Some((trial, wrong))),
                None if trial.played.has_diverged => {}
                None => break,
            }
        }
        Ok(None)
    }
}

impl Search<'_> {
    /// `goes_on` is told the orders so far, those known by now and the preemptions of the last, and may end the search.
    pub fn run(
        mut self,
        mut goes_on: impl FnMut(usize, usize, usize) -> ControlFlow<Coverage> + Send,
    ) -> Result<Searched, NoVerdict> {
        let referee = self.referee;
        let mut searched = Searched::default();
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        let mut ending = None;
        while let Some(mut wave) = self.orders.next_wave() {
            if let Some(coverage) = ending {
                searched.stop = Some((coverage, wave.preemptions));
                break;
            }
            // If time runs out, what was tried is then spread over the whole run.
            wave.branches.shuffle(&mut random);
            let total = searched.schedules + wave.branches.len();
            let has_diverged = searched.has_diverged;
            let work = |branch: &Branch| {
                let schedule = branch.schedule();
                let trial = match has_diverged {
                    true => referee.run(&schedule)?,
                    false => referee.follow(&schedule)?,
                };
                Ok((schedule, trial))
            };
            let mut error = None;
            let take = |(schedule, trial): (Vec<Choice>, Trial)| {
                self.orders.learn(&schedule, &trial.played.turns);
                error = searched.add(referee, trial).err();
                if error.is_none() && searched.failing.is_none() {
                    ending = goes_on(searched.schedules, total, wave.preemptions).break_value();
                }
                match error.is_some() || searched.failing.is_some() || ending.is_some() {
                    true => ControlFlow::Break(()),
                    false => ControlFlow::Continue(()),
                }
            };
            match self
                .workers
                .in_order(wave.branches.iter(), work, take)
                .err()
                .or(error)
            {
                Some(NoVerdict::Cancelled) => {
                    searched.stop = Some((Coverage::CutShort, wave.preemptions))
                }
                Some(error) => return Err(error),
                None if searched.failing.is_some() => {
                    searched.stop = Some((Coverage::Sampled, wave.preemptions))
                }
                None if searched.schedules < total => {
                    searched.stop = ending.map(|it| (it, wave.preemptions))
                }
                None => continue,
            }
            break;
        }
        searched.has_met_bound = self.orders.has_met_bound();
        Ok(searched)
    }
}

impl Searched {
    fn add(&mut self, referee: &Referee, trial: Trial) -> Result<(), NoVerdict> {
        let played = &trial.played;
        let objection = referee.objection(&trial)?;
        self.schedules += 1;
        self.has_diverged |= played.has_diverged;
        self.has_guessed |= played.has_guessed;
        self.unordered.extend(played.unordered.iter().cloned());
        for turn in &played.turns {
            self.rivals = self.rivals.max(turn.ready.len());
            if turn.call.verb == Verb::Map {
                self.mapped.insert(turn.call.path.clone());
            }
            if turn.call.verb != Verb::Start {
                self.active.insert(played.commands[turn.actor]);
            }
        }
        match objection {
            // A hang is judged by the clock, so it counts only if it happens again.
            Some(Wrong::Hang) => {
                self.failing = referee.reproduce(&played.schedule())?;
                self.has_stray_hang |= self.failing.is_none();
            }
            Some(wrong) => self.failing = Some((trial, wrong)),
            None => {
                if let Some(command) = trial.result.as_ref().and_then(|it| referee.new_failure(it))
                {
                    let how =
                        || format!("{} {}", letter(command), failure(&played.outputs[command]));
                    self.new_failure.get_or_insert_with(how);
                }
                // Later schedules repeat only the beginnings of this run, and may be few.
                if self.schedules == 1 {
                    let schedule = played.schedule();
                    self.has_diverged |= referee.follow(&schedule)?.played.schedule() != schedule;
                }
                self.keep(referee, trial);
            }
        }
        Ok(())
    }

    fn keep(&mut self, referee: &Referee, trial: Trial) {
        if self.passed.len() >= PASSED_MAX || self.bytes_passed >= PASSED_BYTES_MAX {
            return;
        }
        let variants = referee.variants(&trial.played).into_iter();
        let fingerprints = variants.map(|(_, trace)| referee.fingerprints.of_trace(&trace));
        let known = self.fingerprints_passed.len();
        self.fingerprints_passed.extend(fingerprints);
        if self.fingerprints_passed.len() > known {
            let writes = trial.played.trace.ops.iter().filter_map(written);
            self.bytes_passed += writes.map(|(_, data)| data.len()).sum::<usize>();
            self.passed.push(trial);
        }
    }
}
