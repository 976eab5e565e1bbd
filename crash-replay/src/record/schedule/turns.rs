//! The scheduler of a race: it holds every call on the data, and lets them go one at a time as a schedule says.
//!
//! - A turn is chosen only when all tasks have come to rest, so the same schedule meets the same situations.
//! - A call that waits for a lock waits in the kernel, which alone decides who gets it, as outside a check.
//! - An actor that polls gives up its turn until another changes something that it has looked at. Its further rounds
//!   are no turns, since their number depends on the clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use enumset::EnumSet;
use nix::unistd::Pid;

use super::actors::{Actors, Held};
use super::bursts::Bursts;
use super::describe::{Described, Describer, Holdings};
use super::half_write::{HalfWrite, UnknownBytes};
use super::refusals::Refusals;
use super::rest::{Mover, Rest};
use super::{Request, Scheduler, TaskEvent};
use crate::race::{Call, Choice, Ending, Footprint, Mode, Played, Resource, Rules, Turn, Verb};
use crate::record::builder::TraceBuilder;
use crate::record::call::Action;
use crate::record::observer::Examined;
use crate::record::recorder::Recorder;
use crate::record::syscalls::Group;
use crate::record::tasks::Tasks;
use crate::{Caller, Digest, Ino, NoVerdict, RECORDED_OPS_MAX, Recording};

/// All must be seen waiting for locks for this long, in case the holder is a process that we do not trace.
const DEADLOCK_TIME: Duration = Duration::from_millis(300);
/// A task that is running gets this many time limits, since it may only lack a processor.
const RUNNING_TIME_LIMITS: u32 = 3;

pub struct Turns<'a> {
    rules: Rules,
    schedule: &'a [Choice],
    bursts: Option<Bursts>,
    turns: Vec<Turn>,
    actors: Actors,
    rest: Rest,
    refusals: Refusals,
    second_looks: usize,
    /// By job.
    holdings: Vec<Holdings>,
    unstarted: BTreeSet<usize>,
    names: BTreeMap<Ino, String>,
    /// The digest of the data, and the length of the trace when it was taken.
    data: Option<(usize, Digest)>,
    /// How many calls have been let go.
    calls: usize,
    /// The last of them.
    current: Option<Move>,
    /// Its task, until it returns.
    in_flight: Option<Pid>,
    /// Whether the mover is making a further round of its polling.
    is_repeating: bool,
    /// The files that took a write which we could not cut, each with the actor that made it.
    uncut: BTreeSet<(Ino, usize)>,
    pause: Option<Pause>,
    last_turn: Instant,
    /// Since when all tasks have been waiting with no deadline.
    locked_since: Option<Instant>,
    has_diverged: bool,
    has_guessed: bool,
    is_deadlocked: bool,
}

struct Move {
    actor: usize,
    touched: Footprint,
    is_news: bool,
}

/// The others are being held while the mover waits or polls.
struct Pause {
    started: Instant,
    /// Set when the time is up. One more round follows, so that the mover has surely looked at the clock since.
    is_last_round: bool,
}

impl<'a> Turns<'a> {
    pub fn new(rules: Rules, schedule: &'a [Choice]) -> Self {
        Self {
            rules,
            schedule,
            bursts: rules.seed.map(Bursts::new),
            turns: Vec::new(),
            actors: Actors::default(),
            rest: Rest::new(rules.patience),
            refusals: Refusals::default(),
            second_looks: 0,
            holdings: Vec::new(),
            unstarted: BTreeSet::new(),
            names: BTreeMap::new(),
            data: None,
            calls: 0,
            current: None,
            in_flight: None,
            is_repeating: false,
            uncut: BTreeSet::new(),
            pause: None,
            last_turn: Instant::now(),
            locked_since: None,
            has_diverged: false,
            has_guessed: false,
            is_deadlocked: false,
        }
    }

    /// What came of the schedule, given the recording that was made under it.
    pub fn finish(self, recording: Recording) -> Result<Played, NoVerdict> {
        if self.turns.len() >= RECORDED_OPS_MAX {
            let why = format!(
                "the commands make more than the limit of {RECORDED_OPS_MAX} calls on the data"
            );
            return Err(NoVerdict::TooLarge(why));
        }
        for &(ino, writer) in &self.uncut {
            let reads_it = |turn: &&Turn| {
                turn.actor != writer && turn.touched.has(Resource::Content(ino), Mode::Read)
            };
            if let Some(reader) = self.turns.iter().find(reads_it) {
                return Err(NoVerdict::Unjudgeable(format!(
                    "one command reads {} while another splices bytes into it that cannot be known beforehand, so \
                     that write cannot be shown half done",
                    self.names.get(&ino).unwrap_or(&reader.call.path)
                )));
            }
        }
        Ok(Played {
            has_diverged: self.has_diverged || self.turns.len() < self.schedule.len(),
            has_guessed: self.has_guessed || self.rest.has_guessed,
            is_deadlocked: self.is_deadlocked,
            commands: self.actors.all.iter().map(|actor| actor.job).collect(),
            refused: self.refusals.jobs(),
            second_looks: self.second_looks,
            unordered: recording.mapped,
            turns: self.turns,
            files: recording.trace.end()?,
            trace: recording.trace,
            outputs: recording.run.outputs,
        })
    }

    fn mover(&self) -> Option<usize> {
        self.current.as_ref().map(|current| current.actor)
    }

    fn data(&self) -> Digest {
        self.data.unwrap_or_default().1
    }

    fn describe(&mut self, examined: &Examined, builder: &TraceBuilder) -> Option<Described> {
        let is_store = matches!(examined.call.action, Action::Store(_));
        if examined.stopped.is_answered() || (is_store && !self.rules.is_fine_grained) {
            return None;
        }
        let describer = Describer {
            tracee: examined.stopped.tracee,
            builder,
            holdings: &self.holdings[examined.job.number],
            names: &mut self.names,
            described: Described::default(),
        };
        describer.describe(&examined.call, examined.ino())
    }

    /// Adds to what the last call has touched.
    fn touch(&mut self, footprint: &Footprint) -> bool {
        let (Some(current), Some(turn)) = (&mut self.current, self.turns.last_mut()) else {
            return false;
        };
        current.touched.merge(footprint);
        turn.touched.merge(footprint)
    }

    fn has_come_to_rest(&mut self, tasks: &Tasks) -> bool {
        let actor = self.mover().map(|mover| &self.actors.all[mover]);
        let has_call = self
            .mover()
            .is_some_and(|it| self.actors.next_call(it).is_some());
        let is_waiting = actor.is_some_and(|actor| actor.waits_for_lock);
        let job = actor.map(|actor| actor.job);
        let is_new = |held: &Held| held.actor.is_none() && job.is_none_or(|job| job == held.job);
        let has_next = has_call || self.actors.held.values().any(is_new);
        let mover = Mover {
            job,
            has_arrived: has_next || is_waiting,
            has_rivals: self.rules.threads,
        };
        let held: Vec<Pid> = self.actors.held.keys().copied().collect();
        self.rest.has_come(tasks, &held, mover)
    }

    /// Takes stock of the last call, now that all that it set off is over. Gives the tasks of the new calls.
    fn end_move(&mut self) -> Vec<Pid> {
        let new = self.actors.assign(self.mover(), &self.rules);
        let data = self.data();
        let Some(current) = &self.current else {
            return new;
        };
        let next_call = self.actors.next_call(current.actor);
        let next_call = next_call.filter(|(task, _)| new.contains(task));
        let next_call = next_call.map(|(_, held)| held.described.call.clone());
        for (number, actor) in self.actors.all.iter_mut().enumerate() {
            if number != current.actor && current.is_news {
                actor.rounds.hear_of(&current.touched);
            }
        }
        let actor = &mut self.actors.all[current.actor];
        actor.rounds.note_touched(&current.touched);
        if let Some(call) = next_call {
            self.has_guessed |= actor.rounds.arrive(&call, data, &self.rules);
            self.second_looks = self.second_looks.max(actor.rounds.second_looks);
        }
        actor.has_waited |= actor.waits_for_lock;
        new
    }

    /// Whether the mover stands before a call of a further round, which is to go with no turn.
    fn goes_on_polling(&mut self, mover: usize) -> bool {
        let next_call = self.actors.next_call(mover);
        let Some((_, held)) = next_call.filter(|_| self.actors.can_move(mover)) else {
            return false;
        };
        let rounds = &self.actors.all[mover].rounds;
        if !rounds.is_polling {
            return self.is_repeating && rounds.is_repeat(&held.described.call, self.data());
        }
        let Some(pause) = &mut self.pause else {
            return false;
        };
        let is_over = pause.is_last_round;
        pause.is_last_round |= pause.started.elapsed() >= self.rules.pause;
        !is_over
    }

    /// Whether the mover is waiting, and time alone may make it do something else.
    fn could_time_out(&self, mover: usize, tasks: &Tasks) -> bool {
        let actor = &self.actors.all[mover];
        let is_alive = tasks.iter().any(|(_, job)| job.number == actor.job);
        let is_blocked = is_alive && self.actors.next_call(mover).is_none();
        actor.rounds.is_polling || (is_blocked && self.rest.has_deadline(actor.job))
    }

    fn decide(&mut self, tasks: &Tasks) -> Option<Pid> {
        let new = self.end_move();
        let mover = self.mover();
        if let Some(mover) = mover {
            if self.goes_on_polling(mover) {
                return self.let_go(mover, false);
            }
            let is_blocked =
                self.actors.next_call(mover).is_none() && self.could_time_out(mover, tasks);
            if is_blocked
                && self
                    .pause
                    .as_ref()
                    .is_some_and(|it| it.started.elapsed() < self.rules.pause)
            {
                return None;
            }
        }
        let ready = self.actors.ready();
        let longest_idle = |among: &[usize]| {
            among
                .iter()
                .copied()
                .min_by_key(|it| self.actors.all[*it].last_moved)
        };
        if ready.is_empty() {
            let with_call = |actor: &usize| self.actors.can_move(*actor);
            let polling: Vec<usize> = (0..self.actors.all.len()).filter(with_call).collect();
            return self.let_go(longest_idle(&polling)?, false);
        }

        let free = self.actors.free(mover, &ready, &new, self.rules.threads);
        let may_pause = mover.filter(|mover| {
            !self.rules.pause.is_zero()
                && self.pause.is_none()
                && self.could_time_out(*mover, tasks)
        });
        let situation = self.situation(&ready);
        let wanted = self.schedule.get(self.turns.len());
        let possible = wanted.filter(|choice| match choice.pauses {
            true => may_pause == Some(choice.actor),
            false => ready.contains(&choice.actor),
        });
        self.has_diverged |=
            wanted.is_some() && possible.is_none_or(|it| it.situation != situation);
        let by_default = match &mut self.bursts {
            Some(bursts) => bursts.next(mover, &ready),
            None => mover.filter(|it| free.contains(it)).or(longest_idle(&free)),
        };
        let actor = possible.map(|choice| choice.actor).or(by_default)?;
        let pauses = possible.is_some_and(|choice| choice.pauses);

        let preempted = mover.filter(|it| *it != actor && ready.contains(it));
        let announced = |actor| Some(self.actors.next_call(actor)?.1.described.footprint.clone());
        self.turns.push(Turn {
            actor,
            call: Call {
                verb: if pauses { Verb::Pause } else { Verb::Start },
                ..Call::default()
            },
            preempted: preempted.and_then(|it| Some((it, announced(it)?))),
            ready,
            free,
            may_pause,
            situation,
            point: self.data.map_or(0, |(point, _)| point),
            ..Turn::default()
        });
        self.last_turn = Instant::now();
        if pauses {
            self.pause = Some(Pause {
                started: Instant::now(),
                is_last_round: false,
            });
        }
        self.let_go(actor, !pauses)
    }

    fn situation(&self, ready: &[usize]) -> u32 {
        let shape = |actor: &usize| {
            Some(format!(
                "{actor} {}\n",
                self.actors.next_call(*actor)?.1.shape()
            ))
        };
        let shapes: String = ready.iter().filter_map(shape).collect();
        Digest::of(shapes.as_bytes(), 0).0 as u32
    }

    /// Lets an actor make its next call, if it has one.
    fn let_go(&mut self, actor: usize, is_turn: bool) -> Option<Pid> {
        let (task, held) = self.actors.next_call(actor)?;
        let call = held.described.call.clone();
        if self.mover() != Some(actor) {
            self.pause = None;
        }
        self.calls += 1;
        let data = self.data();
        let moved = &mut self.actors.all[actor];
        moved.task = task;
        moved.has_waited = false;
        moved.last_moved = self.calls;
        self.current = Some(Move {
            actor,
            touched: Footprint::default(),
            is_news: moved.rounds.make(&call, data),
        });
        self.is_repeating = !is_turn;
        self.actors.newborn.clear();
        self.actors.has_thread_ended = false;
        self.rest.begin_turn();
        Some(task)
    }

    fn note_return(&mut self, task: Pid, result: i64) {
        let napper = self.rest.note_return(task, result);
        let has_new_calls = self.actors.has_new_calls();
        let mover = self.mover();
        for (number, actor) in self.actors.all.iter_mut().enumerate() {
            // The sleeps of a runtime's own threads, while the actor stands at a call, say nothing about it.
            let is_its_nap = napper == Some(actor.job) && (actor.task == task || !has_new_calls);
            if is_its_nap && mover == Some(number) {
                actor.rounds.note_nap();
            }
            if actor.task == task {
                actor.waits_for_lock = false;
            }
        }
        let ending = match i32::try_from(-result).unwrap_or(0) {
            ..=0 => Ending::Done,
            libc::ENOENT => Ending::Missing,
            libc::EEXIST | libc::ENOTEMPTY | libc::EAGAIN => Ending::Taken,
            _ => Ending::Failed,
        };
        let Some(current) = self
            .current
            .as_ref()
            .filter(|_| self.in_flight == Some(task))
        else {
            return;
        };
        if ending == Ending::Taken {
            self.actors.all[current.actor].rounds.note_refusal();
        }
        if let Some(turn) = self.turns.last_mut().filter(|_| !self.is_repeating) {
            turn.call.ending = ending;
        }
    }

    fn note_end(&mut self, task: Pid, job: usize) {
        self.rest.note_awake(task);
        self.rest.note_progress(task);
        self.refusals.ended(task);
        self.actors.held.remove(&task);
        for actor in self
            .actors
            .all
            .iter_mut()
            .filter(|actor| actor.task == task)
        {
            actor.waits_for_lock = false;
        }
        if self.actors.family.is_thread(task) {
            let is_movers = self
                .mover()
                .is_some_and(|it| self.actors.all[it].task == task);
            self.actors.has_thread_ended |= is_movers;
        } else {
            // Any of its job's locks may have gone with it.
            let mut released = Footprint::default();
            for locks in self.holdings[job].locks.values() {
                released.merge(locks);
            }
            if self.touch(&released) {
                self.turns
                    .last_mut()
                    .expect("it has grown")
                    .has_side_effects = true;
            }
        }
    }
}

impl Scheduler for Turns<'_> {
    fn groups(&self) -> EnumSet<Group> {
        Group::Lookups | Group::Reads | Group::Waits
    }

    fn starts_all_at_once(&self) -> bool {
        !self.rules.is_serial
    }

    fn holds(&mut self, examined: &Examined, builder: Option<&TraceBuilder>) -> bool {
        let builder = builder.expect("a race is recorded");
        let task = examined.stopped.tracee.0;
        let job = examined.job.number;
        self.rest.note_awake(task);
        // Holding its first call, whatever that is, keeps a command from doing anything before its first turn.
        let start = self.unstarted.remove(&job).then(Described::default);
        let Some(described) = start.or_else(|| self.describe(examined, builder)) else {
            return false;
        };
        if self.data.is_none_or(|(point, _)| point != builder.point()) {
            self.data = Some((builder.point(), builder.image.digest()));
        }
        let held = Held {
            job,
            described,
            actor: None,
            since: self.calls,
            half: None,
        };
        self.actors.held.insert(task, held);
        true
    }

    fn choose(&mut self, waiting: &[Request], tasks: &Tasks) -> Option<usize> {
        let is_waiting = |task: &Pid| waiting.iter().any(|request| request.task == *task);
        self.actors.held.retain(|task, _| is_waiting(task));
        if !self.has_come_to_rest(tasks) {
            return None;
        }
        let task = self.decide(tasks)?;
        waiting.iter().position(|request| request.task == task)
    }

    fn splits(&mut self, examined: &Examined, recorder: Option<&Recorder>) -> bool {
        let recorder = recorder.expect("a race is recorded");
        let task = examined.stopped.tracee.0;
        let Some(ino) = examined.ino().filter(|_| self.rules.is_fine_grained) else {
            return false;
        };
        let is_on_this_file = |half: &HalfWrite| half.ino == ino;
        let mut all_held = self.actors.held.values();
        let is_half_done = all_held.any(|held| held.half.as_ref().is_some_and(is_on_this_file));
        if is_half_done || self.is_repeating || recorder.mappings.takes_stores(ino) {
            return false;
        }
        let Some(held) = self.actors.held.get_mut(&task) else {
            return false;
        };
        let position = self.turns.len().saturating_sub(1);
        let cut = self.schedule.get(position).map_or(0, |choice| choice.cut);
        // The first call of a command is held as its start, whatever it is.
        if held.described.call.verb == Verb::Write {
            match HalfWrite::make(examined, &recorder.builder, cut, position) {
                Ok(half) => held.half = half,
                Err(UnknownBytes(ino)) => _ = self.uncut.insert((ino, self.turns[position].actor)),
            }
        }
        if held.half.is_none() {
            return false;
        }
        held.since = self.calls;
        let Described {
            call, footprint, ..
        } = held.described.clone();
        self.touch(&footprint);
        let turn = self.turns.last_mut().expect("the call has a turn");
        turn.cut = cut;
        turn.call = Call {
            ending: Ending::Partly,
            ..call
        };
        true
    }

    fn begins(&mut self, examined: &Examined, builder: Option<&TraceBuilder>) -> bool {
        let task = examined.stopped.tracee.0;
        let job = examined.job.number;
        let held = self.actors.held.remove(&task);
        let may_be_refused = self.refusals.begins(examined);
        match examined.call.action {
            Action::Nap(nap) => self.rest.note_nap(task, job, nap),
            Action::SetTimer => self.rest.note_timer(job),
            _ => self.rest.note_progress(task),
        }
        let Some((held, mover)) = held.zip(self.mover()) else {
            return may_be_refused || matches!(examined.call.action, Action::Nap(_));
        };
        // Other turns may have changed what its path leads to.
        let builder = builder.expect("a race is recorded");
        let fresh = self.describe(examined, builder);
        let described = fresh.unwrap_or(held.described);
        // So it may now lead to a file that is half written, which must then be as the trace has it.
        for other in self.actors.held.values_mut() {
            let is_mapped = |ino| {
                described.call.verb == Verb::Map
                    && described.footprint.has(Resource::Content(ino), Mode::Write)
            };
            other
                .half
                .take_if(|half| described.changes(half.ino) || is_mapped(half.ino));
            // A mapping that can be written can be read too.
            let is_read = |half: &&HalfWrite| {
                let has = |mode| described.footprint.has(Resource::Content(half.ino), mode);
                has(Mode::Read) || has(Mode::Write)
            };
            if let Some(half) = other.half.as_ref().filter(is_read) {
                self.turns[half.turn].cuts_worth_trying = half.cuts;
            }
        }
        let holdings = &mut self.holdings[job];
        if let Some(file) = described.locks {
            holdings
                .locks
                .entry(file)
                .or_default()
                .merge(&described.footprint);
        }
        if described.call.verb == Verb::Map {
            holdings.mapped.merge(&described.footprint);
        }
        self.actors.all[mover].waits_for_lock = described.may_wait;
        self.touch(&described.footprint);
        if let Some(turn) = self.turns.last_mut().filter(|_| !self.is_repeating) {
            turn.call = described.call;
            turn.point = builder.point();
            if described.may_wait {
                // Its return puts this right, unless another turn has begun by then.
                turn.call.ending = Ending::Waits;
            }
        }
        self.in_flight = Some(task);
        true
    }

    fn place_for_caller(&mut self, task: Pid) -> Option<&mut Caller> {
        let is_turn = self.in_flight == Some(task) && !self.is_repeating;
        Some(&mut self.turns.last_mut().filter(|_| is_turn)?.caller)
    }

    fn notice(&mut self, event: TaskEvent) {
        match event {
            TaskEvent::Started { task, job } => {
                self.actors.family.add_main(task, job.number);
                self.actors.add(job.number, task);
                self.holdings.push(Holdings::default());
                self.unstarted.insert(job.number);
            }
            TaskEvent::Spawned { parent, child } => {
                self.actors.family.add_child(parent, child);
                self.actors.newborn.push(child);
            }
            TaskEvent::Returned { task, result } => {
                self.refusals.returned(task, result);
                self.note_return(task, result);
                self.in_flight.take_if(|it| *it == task);
            }
            TaskEvent::Ended { task, job } => self.note_end(task, job.number),
        }
    }

    fn gives_up(&mut self, tasks: &Tasks) -> bool {
        let held: Vec<Pid> = self.actors.held.keys().copied().collect();
        let actors = &self.actors.all;
        let lock_waiters = actors.iter().filter(|actor| actor.waits_for_lock).count();
        let is_locked = lock_waiters > 1
            && held.is_empty()
            && !actors.iter().any(|actor| self.rest.has_deadline(actor.job))
            && tasks.are_asleep(&held);
        self.locked_since = is_locked.then(|| self.locked_since.unwrap_or_else(Instant::now));

        let limit = self.rules.time_limit.saturating_add(self.rules.pause);
        let waited = self.last_turn.elapsed();
        let gives_up = self
            .locked_since
            .is_some_and(|since| since.elapsed() >= DEADLOCK_TIME)
            || (waited >= limit && tasks.are_asleep(&held))
            || waited >= limit.saturating_mul(RUNNING_TIME_LIMITS)
            || self.turns.len() >= RECORDED_OPS_MAX;
        self.is_deadlocked |= gives_up && (lock_waiters > 0 || self.is_repeating);
        gives_up
    }
}
