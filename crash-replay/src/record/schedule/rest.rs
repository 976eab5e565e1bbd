//! When a turn is over: every task stands before a call on the data, or cannot go on by itself.
//!
//! The answer must not depend on how busy the machine is, or a schedule would not repeat. So a task that waits for a
//! processor counts as running, a sleep is judged by the length that was asked for, and a task that never comes to
//! rest is given processor time, not time on the clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::record::call::Nap;
use crate::record::tasks::Tasks;

/// The next stop of a running task is usually this near, and looking at every task costs more than waiting for it.
const STOP_INTERVAL: Duration = Duration::from_micros(300);
/// Processor time is counted only in a turn that has lasted this long.
const LONG_TURN: Duration = Duration::from_millis(20);
/// The processor time that busy tasks get beside an actor that is ready. It is halved whenever it runs out.
const BYSTANDER_PATIENCE: Duration = Duration::from_millis(400);
const BYSTANDER_PATIENCE_MIN: Duration = Duration::from_millis(2);
/// A timed wait for an event is sat out twice, and for this long besides. After that it is waiting for somebody.
const EVENT_PATIENCE: Duration = Duration::from_millis(100);
/// A longer time between two looks was ours, spent waiting for a processor.
pub(super) const LOOK_INTERVAL_MAX: Duration = Duration::from_millis(10);
/// A thread that sleeps this briefly, so many times in a row, is spinning until another has done something. It is
/// hardly ever seen asleep, so by time alone it would keep its turn past any timeout.
const SPIN_NAP_MAX: Duration = Duration::from_millis(1);
const SPIN_NAPS_MIN: usize = 32;
/// What a sleep returns, unseen by the program, when a signal breaks in and the kernel will take it up again.
const RESTART_BLOCK: i64 = -516;

pub struct Rest {
    patience: Duration,
    bystander_patience: Duration,
    /// The timed waits that are under way, and the job of each.
    naps: BTreeMap<Pid, (Nap, usize)>,
    /// How many brief sleeps each task has begun since its last other call.
    brief_naps: BTreeMap<Pid, usize>,
    /// The jobs that have set a timer, whose signal can end any wait.
    timers: BTreeSet<usize>,
    /// Whether some task sleeps again and again while the actor is ready, and so is not waited for any more.
    has_ticker: bool,
    /// Whether a turn was ended though its actor might have gone on.
    pub has_guessed: bool,
    last_event: Instant,
    turn: TurnClock,
}

struct TurnClock {
    started: Instant,
    last_look: Instant,
    /// The time for which all tasks were seen asleep.
    idle: Duration,
    processor_times: Option<BTreeMap<Pid, Duration>>,
    used: Duration,
}

/// The actor whose turn it is.
#[derive(Clone, Copy)]
pub struct Mover {
    pub job: Option<usize>,
    /// Whether it has come to its next call, or to a wait for a lock.
    pub has_arrived: bool,
    /// Whether the other tasks of its job can become actors, so that their sleeps matter even then.
    pub has_rivals: bool,
}

impl TurnClock {
    fn start() -> Self {
        Self {
            started: Instant::now(),
            last_look: Instant::now(),
            idle: Duration::ZERO,
            processor_times: None,
            used: Duration::ZERO,
        }
    }

    fn processor_time_used(&mut self, tasks: &Tasks) -> Duration {
        if self.started.elapsed() >= LONG_TURN {
            let times = self
                .processor_times
                .get_or_insert_with(|| tasks.processor_times().collect());
            for (process, now) in tasks.processor_times() {
                self.used += now.saturating_sub(times.insert(process, now).unwrap_or_default());
            }
        }
        self.used
    }
}

impl Rest {
    pub fn new(patience: Duration) -> Self {
        Self {
            patience,
            bystander_patience: BYSTANDER_PATIENCE,
            naps: BTreeMap::new(),
            brief_naps: BTreeMap::new(),
            timers: BTreeSet::new(),
            has_ticker: false,
            has_guessed: false,
            last_event: Instant::now(),
            turn: TurnClock::start(),
        }
    }

    pub fn begin_turn(&mut self) {
        self.turn = TurnClock::start();
    }

    /// The task has made a call or has ended, so any sleep of its is over.
    pub fn note_awake(&mut self, task: Pid) {
        self.last_event = Instant::now();
        self.naps.remove(&task);
    }

    pub fn note_nap(&mut self, task: Pid, job: usize, nap: Nap) {
        self.naps.insert(task, (nap, job));
        match nap.time <= SPIN_NAP_MAX {
            true => *self.brief_naps.entry(task).or_default() += 1,
            false => self.note_progress(task),
        }
    }

    /// The task has ended, or has made a call that is no brief sleep.
    pub fn note_progress(&mut self, task: Pid) {
        self.brief_naps.remove(&task);
    }

    pub fn note_timer(&mut self, job: usize) {
        self.timers.insert(job);
    }

    /// If the call that returned was a timed wait, and its time ran out, gives its job.
    pub fn note_return(&mut self, task: Pid, result: i64) -> Option<usize> {
        self.last_event = Instant::now();
        if result == RESTART_BLOCK {
            return None;
        }
        let (nap, job) = self.naps.remove(&task)?;
        (result == nap.result_at_timeout).then_some(job)
    }

    /// Whether time alone can make a waiting job go on.
    pub fn has_deadline(&self, job: usize) -> bool {
        self.timers.contains(&job) || self.naps.values().any(|(_, owner)| *owner == job)
    }

    /// Whether the turn is over. The tasks in `held` are stopped by us.
    pub fn has_come(&mut self, tasks: &Tasks, held: &[Pid], mover: Mover) -> bool {
        if !mover.has_arrived && self.last_event.elapsed() < STOP_INTERVAL {
            return false;
        }
        let since_last_look = std::mem::replace(&mut self.turn.last_look, Instant::now()).elapsed();
        // A spinning thread is at rest only while there is another to take the turn.
        let has_a_successor = mover.has_rivals && !held.is_empty();
        let spinning = self
            .brief_naps
            .iter()
            .filter(|(_, naps)| has_a_successor && **naps >= SPIN_NAPS_MIN);
        let spinning: Vec<Pid> = spinning.map(|(task, _)| *task).collect();
        if !tasks.are_asleep(&[held, &spinning].concat()) {
            return self.is_out_of_processor_time(tasks, mover);
        }
        self.turn.idle += since_last_look.min(LOOK_INTERVAL_MAX);
        let is_over = !self.awaits_a_nap(mover, &spinning);
        self.has_guessed |= is_over && !spinning.is_empty();
        is_over
    }

    fn is_out_of_processor_time(&mut self, tasks: &Tasks, mover: Mover) -> bool {
        let used = self.turn.processor_time_used(tasks);
        if mover.has_arrived && used > self.bystander_patience {
            self.bystander_patience = BYSTANDER_PATIENCE_MIN.max(self.bystander_patience / 2);
            self.has_guessed |= mover.has_rivals;
            return true;
        }
        let is_out = used > self.patience;
        self.has_guessed |= is_out;
        is_out
    }

    fn awaits_a_nap(&mut self, mover: Mover, spinning: &[Pid]) -> bool {
        if mover.has_arrived && (!mover.has_rivals || self.has_ticker) {
            return false;
        }
        let own = self
            .naps
            .iter()
            .filter(|(task, (_, job))| Some(*job) == mover.job && !spinning.contains(task))
            .map(|(_, nap)| nap);
        let mut is_out_of_patience = false;
        for (nap, _) in own.filter(|(nap, _)| nap.time <= self.patience) {
            let allowed = match nap.is_plain {
                true => self.patience,
                false if mover.has_arrived => continue,
                false => self.patience.min(EVENT_PATIENCE + 2 * nap.time),
            };
            if self.turn.idle <= allowed {
                return true;
            }
            is_out_of_patience = true;
        }
        self.has_ticker |= is_out_of_patience && mover.has_arrived;
        false
    }
}
