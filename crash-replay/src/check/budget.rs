//! The time of a check, and how its stages share it.
//!
//! With no limit given, each stage fits itself to a usual time, and what it judged by then is its sample. A limit
//! that the user gave is another matter: a stage that meets it is cut short, which is never a pass.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use crate::survey::Ending;

/// How often the caller's flag and the deadline are looked at.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);

/// A part of a check that judges many states.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Crashes,
    Recoveries,
    Faults,
    Damage,
    Races,
}

impl Stage {
    fn usual_time(self) -> Duration {
        Duration::from_secs(match self {
            Self::Crashes => 35,
            Self::Recoveries => 15,
            Self::Damage => 20,
            Self::Races => 30,
            Self::Faults => 60,
        })
    }

    /// The least that makes a sample, however slow the commands or busy the machine.
    fn steps_min(self) -> usize {
        match self {
            Self::Crashes | Self::Faults | Self::Damage | Self::Races => 100,
            Self::Recoveries => 4,
        }
    }
}

/// Once a state has failed, more states only add to the counts, so a stage needs less time and no minimum.
const TIME_WITH_A_FAILURE: Duration = Duration::from_secs(10);
const DIAGNOSIS_TIME: Duration = Duration::from_secs(20);
/// Under `--max-time`, the part of the remaining time that a stage takes if other work is waiting for it.
const STAGE_SHARE: f64 = 0.6;

pub(super) struct Budget {
    /// Set when the caller cancels or the deadline passes. Whatever runs then is ended.
    pub stop: Arc<AtomicBool>,
    deadline: Option<Instant>,
    /// False if the user chose the time or the size of the search.
    fits_itself: bool,
    /// Dropping it ends the thread that sets `stop`.
    _watching: mpsc::Sender<()>,
}

impl Budget {
    pub fn start(
        cancel: &Arc<AtomicBool>,
        max_time: Option<Duration>,
        is_size_chosen: bool,
    ) -> Self {
        let deadline = max_time.and_then(|time| Instant::now().checked_add(time));
        let stop = Arc::new(AtomicBool::new(cancel.load(Ordering::Relaxed)));
        let (watching, dropped) = mpsc::channel();
        let cancel = cancel.clone();
        let flag = stop.clone();
        std::thread::spawn(move || {
            while dropped.recv_timeout(WATCH_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                let is_late = deadline.is_some_and(|deadline| Instant::now() >= deadline);
                if is_late || cancel.load(Ordering::Relaxed) {
                    return flag.store(true, Ordering::Relaxed);
                }
            }
        });
        Self {
            stop,
            deadline,
            fits_itself: max_time.is_none() && !is_size_chosen,
            _watching: watching,
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    fn remaining(&self) -> Option<Duration> {
        self.deadline
            .map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// The time of a stage that begins now.
    pub fn begin(&self, stage: Stage) -> StageClock {
        StageClock {
            stage,
            started: Instant::now(),
            fits_itself: self.fits_itself,
            share: self.remaining().map(|time| time.mul_f64(STAGE_SHARE)),
        }
    }

    /// The time for finding causes and fixes, from now.
    pub fn for_diagnosis(&self) -> Duration {
        let share = self.remaining().map(|time| time.mul_f64(STAGE_SHARE));
        share.unwrap_or(DIAGNOSIS_TIME)
    }
}

#[derive(Clone, Copy)]
pub(super) struct StageClock {
    stage: Stage,
    started: Instant,
    fits_itself: bool,
    share: Option<Duration>,
}

impl StageClock {
    /// How many steps the stage will make in all at the pace of its first `steps`, if its time is what ends it.
    pub fn steps_expected(&self, steps: usize) -> usize {
        let elapsed = self.started.elapsed();
        if !self.fits_itself || steps == 0 {
            return usize::MAX;
        }
        let at_this_pace = steps as f64 * self.stage.usual_time().div_duration_f64(elapsed);
        (at_this_pace as usize).max(self.stage.steps_min())
    }

    /// Whether a stage in which a state has failed goes on. Its diagnosis needs time too.
    pub fn next_after_a_failure(&self, steps: usize) -> ControlFlow<Ending> {
        if self.fits_itself && self.started.elapsed() >= TIME_WITH_A_FAILURE {
            return ControlFlow::Break(Ending::Enough);
        }
        self.next(steps, true)
    }

    /// Whether the stage goes on after `steps` steps. `is_awaited`: a diagnosis or a later stage needs time too.
    pub fn next(&self, steps: usize, is_awaited: bool) -> ControlFlow<Ending> {
        let elapsed = self.started.elapsed();
        if is_awaited && self.share.is_some_and(|share| elapsed >= share) {
            ControlFlow::Break(Ending::CutShort)
        } else if self.fits_itself
            && elapsed >= self.stage.usual_time()
            && steps >= self.stage.steps_min()
        {
            ControlFlow::Break(Ending::Enough)
        } else {
            ControlFlow::Continue(())
        }
    }
}
