//! The time of a check, and how its stages share it.
//!
//! Each stage has a *required* part, which counts bound and no clock does. After that it judges a sample for as long
//! as its share of the budget lasts. A limit that the user gave with `--max-time` is another matter: a stage that
//! meets it is cut short, which is never a pass.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::builder::Check;
use crate::survey::Ending;

/// How often the caller's flag and the deadline are looked at.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);
pub(super) const BUDGET_DEFAULT: Duration = Duration::from_secs(60);
/// The required part of a stage whose steps have no shapes.
const STEPS_REQUIRED: usize = 100;
/// Once a state has failed, more states only add to the counts, so a stage gets no more than this part of the budget.
const SHARE_AFTER_A_FAILURE: f64 = 1.0 / 6.0;
/// The most of the budget that the samples of a diagnosis get.
const DIAGNOSIS_SHARE: f64 = 1.0 / 3.0;
/// Under `--max-time`, the part of the remaining time that a stage takes if other work is waiting for it.
const STAGE_SHARE: f64 = 0.6;

/// A part of a check that judges many states, in the order in which they run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Crashes,
    Recoveries,
    Races,
    Faults,
    Damage,
}

impl Stage {
    /// The most of the budget that it gets. If the stages of a check want more than there is, they share by this.
    fn weight(self) -> f64 {
        match self {
            Self::Crashes => 0.6,
            Self::Recoveries => 0.25,
            Self::Races => 0.5,
            Self::Faults => 1.0,
            Self::Damage => 0.35,
        }
    }
}

pub(super) struct Budget {
    /// Set when the caller cancels or the deadline passes. Whatever runs then is ended.
    pub stop: Arc<AtomicBool>,
    started: Instant,
    deadline: Option<Instant>,
    /// The time for samples. `None` if the user chose their size, or a deadline, instead.
    time: Option<Duration>,
    stages: Vec<Stage>,
    /// Dropping it ends the thread that sets `stop`.
    _watching: mpsc::Sender<()>,
}

impl Budget {
    pub fn start(check: &Check) -> Self {
        let started = Instant::now();
        let deadline = check.max_time.and_then(|time| started.checked_add(time));
        let stop = Arc::new(AtomicBool::new(check.cancel.load(Ordering::Relaxed)));
        let (watching, dropped) = mpsc::channel();
        let cancel = check.cancel.clone();
        let flag = stop.clone();
        std::thread::spawn(move || {
            while dropped.recv_timeout(WATCH_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                let is_late = deadline.is_some_and(|deadline| Instant::now() >= deadline);
                if is_late || cancel.load(Ordering::Relaxed) {
                    return flag.store(true, Ordering::Relaxed);
                }
            }
        });
        let has_other_limit =
            check.sample.is_some() || check.max_states != usize::MAX || check.max_time.is_some();
        let stages = [
            (Stage::Crashes, true),
            (Stage::Recoveries, check.crashes > 1),
            (Stage::Races, check.race.is_asked_for()),
            (Stage::Faults, check.faults),
            (Stage::Damage, check.damage),
        ];
        Self {
            stop,
            started,
            deadline,
            time: check
                .budget
                .or((!has_other_limit).then_some(BUDGET_DEFAULT)),
            stages: stages
                .into_iter()
                .filter(|it| it.1)
                .map(|it| it.0)
                .collect(),
            _watching: watching,
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    fn time_until_deadline(&self) -> Option<Duration> {
        Some(self.deadline?.saturating_duration_since(Instant::now()))
    }

    /// What one piece of work may take of the time until the deadline.
    fn share_of_deadline(&self) -> Option<Duration> {
        Some(self.time_until_deadline()?.mul_f64(STAGE_SHARE))
    }

    /// When this part of the time between the start and the deadline will have passed.
    pub fn part_way(&self, part: f64) -> Option<Instant> {
        Some(self.started + (self.deadline? - self.started).mul_f64(part))
    }

    /// The time of a stage that begins now.
    pub fn begin(&self, stage: Stage) -> StageClock {
        let later = self.stages.iter().filter(|it| **it > stage);
        let wanted_later: f64 = later.map(|it| it.weight()).sum();
        let for_sample = |time: Duration| {
            let left = time.saturating_sub(self.started.elapsed());
            let fair_share = left.mul_f64(stage.weight() / (stage.weight() + wanted_later));
            fair_share.min(time.mul_f64(stage.weight()))
        };
        // Recoveries take what is left, and no stage is cut short for their sake.
        let is_awaiting = |other: &Stage| *other > stage.max(Stage::Recoveries);
        StageClock {
            started: Instant::now(),
            time: self.time.map(for_sample),
            time_after_a_failure: self.time.map(|it| it.mul_f64(SHARE_AFTER_A_FAILURE)),
            share: self.share_of_deadline(),
            time_until_cut: match self.stages.iter().any(is_awaiting) {
                true => self.share_of_deadline(),
                false => self.time_until_deadline(),
            },
        }
    }

    /// The time for the samples of a diagnosis, from now.
    pub fn for_diagnosis(&self) -> Duration {
        let usual = self.time.unwrap_or(BUDGET_DEFAULT).mul_f64(DIAGNOSIS_SHARE);
        let left = self
            .time
            .map(|it| it.saturating_sub(self.started.elapsed()));
        self.share_of_deadline()
            .unwrap_or(usual)
            .min(left.unwrap_or(Duration::MAX))
    }
}

#[derive(Clone, Copy)]
pub(super) struct StageClock {
    started: Instant,
    /// How long after its start the stage may still sample.
    time: Option<Duration>,
    time_after_a_failure: Option<Duration>,
    /// How long after its start it is cut short, if other work is waiting.
    share: Option<Duration>,
    /// How long after its start `--max-time` is expected to end it.
    time_until_cut: Option<Duration>,
}

impl StageClock {
    /// How many steps the stage will make in all, at the pace of the `done` so far. It has `total`, and makes the
    /// `required` ones whatever its budget.
    pub fn steps_expected(&self, done: usize, required: usize, total: usize) -> usize {
        let elapsed = self.started.elapsed();
        let steps_in = |time: Option<Duration>| match time.filter(|_| done > 0) {
            Some(time) => (done as f64 * time.div_duration_f64(elapsed)) as usize,
            None => usize::MAX,
        };
        let cut_short_at = steps_in(self.time_until_cut);
        total
            .min(steps_in(self.time).max(required))
            .min(cut_short_at)
    }

    /// As [`steps_expected`](Self::steps_expected), for a stage that goes by [`next`](Self::next).
    pub fn expected(&self, done: usize, total: usize) -> usize {
        self.steps_expected(done, STEPS_REQUIRED, total)
    }

    /// A clock that runs out when this one does, for work of another pace that begins now.
    pub fn restarted(self) -> Self {
        let elapsed = self.started.elapsed();
        let left = |time: Option<Duration>| time.map(|it| it.saturating_sub(elapsed));
        Self {
            started: Instant::now(),
            time: left(self.time),
            time_after_a_failure: left(self.time_after_a_failure),
            share: left(self.share),
            time_until_cut: left(self.time_until_cut),
        }
    }

    /// The clock of the same stage once a state has failed.
    pub fn after_a_failure(self) -> Self {
        let time = self.time.min(self.time_after_a_failure);
        Self { time, ..self }
    }

    /// Whether the stage goes on to a step that is required, or one of its sample. `is_awaited`: a diagnosis or a
    /// later stage needs time too.
    pub fn admit(&self, is_required: bool, is_awaited: bool) -> ControlFlow<Ending> {
        let elapsed = self.started.elapsed();
        if is_awaited && self.share.is_some_and(|share| elapsed >= share) {
            ControlFlow::Break(Ending::CutShort)
        } else if !is_required && self.time.is_some_and(|time| elapsed >= time) {
            ControlFlow::Break(Ending::Enough)
        } else {
            ControlFlow::Continue(())
        }
    }

    /// As [`admit`](Self::admit), after `steps` steps of a stage that requires just a number of them.
    pub fn next(&self, steps: usize, is_awaited: bool) -> ControlFlow<Ending> {
        self.admit(steps < STEPS_REQUIRED, is_awaited)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// So long that no delay of the test itself changes a count.
    const DAY: Duration = Duration::from_secs(86_400);

    #[test]
    fn the_steps_expected_are_those_that_fit_the_budget_and_the_deadline() {
        let expected = |budget_days: Option<f64>, deadline_days: Option<f64>, required| {
            let clock = StageClock {
                started: Instant::now() - DAY,
                time: budget_days.map(|it| DAY.mul_f64(it)),
                time_after_a_failure: None,
                share: None,
                time_until_cut: deadline_days.map(|it| DAY.mul_f64(it)),
            };
            clock.steps_expected(10, required, 1000)
        };
        assert_eq!(expected(None, None, 0), 1000);
        assert_eq!(expected(Some(3.05), None, 0), 30);
        assert_eq!(expected(Some(3.05), None, 100), 100);
        assert_eq!(expected(Some(3.05), Some(5.05), 100), 50);
        assert_eq!(expected(Some(500.0), None, 100), 1000);
    }
}
