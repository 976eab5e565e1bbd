//! One store's life: bursts of concurrent work with a kill in each, and then a settle.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crash_replay::Image;
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::load::{Soak, SoakWrite};
use super::oracle::{Oracle, Progress, WRITERS, writes};
use super::process::Process;
use super::worker::Order;
use crate::child::{Child, WorkKind};
use crate::context::Context;
use crate::mount::Mount;
use crate::panics::catching;
use crate::report::Property;
use crate::session::Session;
use crate::violation::Stop;

/// A store is replaced after this many kills, so that reading all of it stays cheap.
const KILLS_PER_STORE: usize = 10;
const LATE_KILLS_IN_A_ROW_MAX: usize = 1000;

// The places of the processes: the writers, and then these two.
const MAINTAINER: usize = WRITERS;
const READER: usize = WRITERS + 1;
const PROCESSES: usize = WRITERS + 2;

/// One layout's share of the soak, which all its rounds draw on.
pub(super) struct Share<'a> {
    pub context: &'a Context,
    pub seed: u64,
    pub drops_last_row: bool,
    pub kills_left: AtomicU64,
    pub has_stopped: AtomicBool,
    pub on_kill: &'a (dyn Fn() + Sync),
}

impl Share<'_> {
    pub(super) fn kills_left(&self) -> u64 {
        self.kills_left.load(Relaxed)
    }

    pub(super) fn take_a_kill(&self) -> bool {
        let take = |left: u64| left.checked_sub(1);
        !self.has_stopped.load(Relaxed)
            && self.kills_left.fetch_update(Relaxed, Relaxed, take).is_ok()
    }

    /// Ends every round of this layout at its next kill.
    pub(super) fn stop(&self) {
        self.has_stopped.store(true, Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Counts {
    pub stores: u64,
    pub writers_killed: u64,
    pub maintainers_killed: u64,
    pub readers_killed: u64,
    pub late_kills: u64,
    pub writes: u64,
    pub reads: u64,
}

impl Counts {
    pub(super) fn add(&mut self, other: &Counts) {
        self.stores += other.stores;
        self.writers_killed += other.writers_killed;
        self.maintainers_killed += other.maintainers_killed;
        self.readers_killed += other.readers_killed;
        self.late_kills += other.late_kills;
        self.writes += other.writes;
        self.reads += other.reads;
    }
}

/// Chooses whom to kill, and when.
pub(super) struct Aim {
    random: ChaCha8Rng,
    /// For each process, the longest wait between its starting work and the kill.
    delays_max: [Duration; PROCESSES],
}

impl Aim {
    pub(super) fn new(random: ChaCha8Rng) -> Aim {
        let delays_max = [Duration::from_millis(3); PROCESSES];
        Aim { random, delays_max }
    }

    fn delay(&mut self, victim: usize) -> Duration {
        self.delays_max[victim].mul_f64(self.random.random())
    }

    /// Keeps about one kill in four late, so that on any machine the kills span the whole operation.
    fn adjust(&mut self, victim: usize, has_struck: bool) {
        let factor = if has_struck { 1.1 } else { 0.75 };
        let delay = self.delays_max[victim].mul_f64(factor);
        self.delays_max[victim] =
            delay.clamp(Duration::from_micros(50), Duration::from_millis(200));
    }
}

pub(super) struct Round<'a, L: Soak> {
    layout: L,
    share: &'a Share<'a>,
    aim: &'a mut Aim,
    counts: &'a mut Counts,
    processes: Vec<Process>,
    worker: Child<'a>,
    oracle: Oracle,
    acknowledged: Progress,
}

impl<'a, L: Soak> Round<'a, L> {
    /// The caller has taken the first kill from the share.
    pub(super) fn run(
        share: &'a Share<'a>,
        aim: &'a mut Aim,
        counts: &'a mut Counts,
    ) -> Result<(), Stop> {
        let mount =
            Mount::folder(&Image::default(), &std::env::temp_dir()).map_err(Stop::unable)?;
        let worker = share.context.child(WorkKind::Soak, &mount.root())?;
        let processes = (0..PROCESSES).map(|_| Process::start(worker.command()));
        counts.stores += 1;
        let mut round = Round {
            layout: L::for_soak(),
            share,
            aim,
            counts,
            processes: processes.collect::<Result<_, _>>()?,
            worker,
            oracle: Oracle::default(),
            acknowledged: Progress::default(),
        };
        let lived = round.live();
        round.processes.clear();
        let store = Image::load(mount.root()).ok();
        let settled = lived.and_then(|()| round.settle(mount));
        settled.map_err(|stop| stop.amend(|violation| violation.state = store))
    }

    fn live(&mut self) -> Result<(), Stop> {
        for writer in 0..WRITERS {
            self.one_operation(writer)?;
        }
        self.kill_one()?;
        for _ in 1..KILLS_PER_STORE {
            if !self.share.take_a_kill() {
                break;
            }
            self.kill_one()?;
        }
        self.one_operation(READER)
    }

    fn kill_one(&mut self) -> Result<(), Stop> {
        for _ in 0..LATE_KILLS_IN_A_ROW_MAX {
            self.share.context.go_on()?;
            let victim = self.aim.random.random_range(0..PROCESSES);
            let has_struck = self.burst(victim)?;
            self.aim.adjust(victim, has_struck);
            if !has_struck {
                self.counts.late_kills += 1;
                continue;
            }
            match victim {
                READER => self.counts.readers_killed += 1,
                MAINTAINER => self.counts.maintainers_killed += 1,
                _ => self.counts.writers_killed += 1,
            }
            (self.share.on_kill)();
            return Ok(());
        }
        Err(Stop::unable("no kill strikes a process at work"))
    }

    /// Sets everyone to work, and kills `victim`. True if that struck it inside an operation.
    fn burst(&mut self, victim: usize) -> Result<bool, Stop> {
        for bystander in (0..PROCESSES).filter(|place| *place != victim) {
            let orders = self.aim.random.random_range(0..=1);
            self.give_orders(bystander, orders)?;
        }
        self.give_orders(victim, 2)?;
        self.processes[victim].wait_until_working()?;
        thread::sleep(self.aim.delay(victim));
        let has_struck = self.processes[victim].kill()?;
        let begun = self.collect(Some(victim))?;

        self.processes[victim] = Process::start(self.worker.command())?;
        if victim != READER {
            // A reader must need no repair, so it goes before the successor. That one breaks any lease
            // that was left, so that the next kill does not strike a process that only waits for it.
            self.give_orders(READER, 1)?;
            self.processes[READER].wait_until_done()?;
            self.judge_reads(self.acknowledged, begun)?;
            self.one_operation(victim)?;
        }
        Ok(has_struck)
    }

    /// A writer goes on after its last acknowledged write, and so repeats one that was cut off.
    fn give_orders(&mut self, place: usize, count: u64) -> Result<(), Stop> {
        for ahead in 1..=count {
            let order = match place {
                READER => Order::Read,
                MAINTAINER => Order::Apply(self.layout.maintenance(self.aim.random.random())),
                writer => {
                    let number = self.acknowledged[writer] + ahead;
                    Order::Apply(self.write(SoakWrite { writer, number }))
                }
            };
            self.processes[place].order(&order)?;
        }
        Ok(())
    }

    fn write(&mut self, write: SoakWrite) -> L::Op {
        let mut records = L::records(write);
        self.oracle.learn(write, &records);
        if self.share.drops_last_row {
            records.pop();
        }
        self.layout.write(&records)
    }

    fn one_operation(&mut self, place: usize) -> Result<(), Stop> {
        self.give_orders(place, 1)?;
        self.collect(None).map(drop)
    }

    /// Waits for the living, and judges what was read meanwhile. Returns the writes that may have begun.
    fn collect(&mut self, dead: Option<usize>) -> Result<Progress, Stop> {
        let before = self.acknowledged;
        let mut begun = before;
        for (place, process) in self.processes.iter_mut().enumerate() {
            if Some(place) != dead {
                process.wait_until_done()?;
            }
            if place < WRITERS {
                let done = process.done.drain(..).count() as u64;
                self.counts.writes += done;
                self.acknowledged[place] += done;
                begun[place] += done + u64::from(process.pending > 0);
            }
        }
        self.judge_reads(before, begun)?;
        Ok(begun)
    }

    fn judge_reads(&mut self, acknowledged: Progress, begun: Progress) -> Result<(), Stop> {
        for read in self.processes[READER].done.drain(..) {
            self.counts.reads += 1;
            let accepted = self.oracle.accepts(&read, acknowledged, begun);
            accepted.map_err(|why| Property::Kept.broken(why))?;
        }
        Ok(())
    }

    /// Every write that was cut off has been repeated, so the store must now hold exactly the
    /// acknowledged ones. It is then held to the same properties as a state of any other suite.
    fn settle(&self, mount: Mount) -> Result<(), Stop> {
        let layout = &self.layout;
        let without_bug = Context::default();
        let mut session = Session::start(layout, mount, &without_bug)?;
        session.check_convergent(None)?;

        let mut reader = layout.open(&without_bug.env(&session.mount));
        let read = catching(|| layout.read_records(&mut reader));
        let read = read.map_err(|failure| failure.breaks(Property::Readable, "reading"))?;
        let accepted = self
            .oracle
            .accepts(&read, self.acknowledged, self.acknowledged);
        accepted.map_err(|why| Property::Kept.broken(format!("after settling, {why}")))?;
        let explained = layout.is_explained_by(&writes(self.acknowledged), &session.mount);
        explained.map_err(|why| Property::Convergent.broken(why))?;
        session.check_stable()
    }
}
