//! One store's life: bursts of concurrent work with a kill in each, and then a settle.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use crash_replay::Image;
use rand::Rng;
use rand_chacha::ChaCha8Rng;
use tempfile::TempDir;

use super::Share;
use super::oracle::{Oracle, Progress, WRITERS, writes};
use super::process::Process;
use super::worker::{Brief, Order};
use super::workloads::Write;
use crate::report::Property;
use crate::store::disk::Disk;
use crate::verify::stage::{STORE, store_files};
use crate::verify::violation::Stop;

/// A store is replaced after this many kills, so that reading all of it stays cheap.
const KILLS_PER_STORE: usize = 10;
const LATE_KILLS_IN_A_ROW_MAX: usize = 1000;
/// The places of the processes that follow the writers.
const MAINTAINER: usize = WRITERS;
const READER: usize = WRITERS + 1;

#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub stores: u64,
    /// Of writers, maintainers and readers.
    pub kills: [u64; 3],
    pub late_kills: u64,
    pub writes: u64,
    pub reads: u64,
}

impl Tally {
    pub(super) fn add(&mut self, other: Tally) {
        self.stores += other.stores;
        self.kills = std::array::from_fn(|role| self.kills[role] + other.kills[role]);
        self.late_kills += other.late_kills;
        self.writes += other.writes;
        self.reads += other.reads;
    }
}

/// Chooses whom to kill, and when.
pub(super) struct Aim {
    random: ChaCha8Rng,
    /// For each process, the longest wait between its starting work and the kill.
    windows: [Duration; READER + 1],
}

impl Aim {
    pub(super) fn new(random: ChaCha8Rng) -> Aim {
        Aim {
            random,
            windows: [Duration::from_millis(3); READER + 1],
        }
    }

    fn delay(&mut self, victim: usize) -> Duration {
        self.windows[victim].mul_f64(self.random.random())
    }

    /// Keeps about one kill in four late, so that on any machine the window spans the whole operation.
    fn adjust(&mut self, victim: usize, has_struck: bool) {
        let window = self.windows[victim].mul_f64(if has_struck { 1.1 } else { 0.75 });
        self.windows[victim] = window.clamp(Duration::from_micros(50), Duration::from_millis(200));
    }
}

pub(super) struct Round<'a> {
    share: &'a Share<'a>,
    aim: &'a mut Aim,
    tally: &'a mut Tally,
    brief: Brief,
    processes: Vec<Process>,
    oracle: Oracle,
    acknowledged: Progress,
}

impl<'a> Round<'a> {
    /// The caller has taken the first kill from the share.
    pub(super) fn run(
        share: &'a Share<'a>,
        aim: &'a mut Aim,
        tally: &'a mut Tally,
    ) -> Result<(), Stop> {
        let folder = TempDir::with_prefix("crashgate-soak-").map_err(Stop::unable)?;
        let (layout, plant) = (share.workload.layout(), share.soak.plant.clone());
        let brief = Brief {
            layout: layout.into(),
            root: folder.path().join(STORE),
            plant,
        };
        let processes = (0..=READER).map(|_| Process::start(&share.soak.binary, &brief));
        let processes = processes.collect::<Result<_, _>>()?;
        tally.stores += 1;
        let (oracle, acknowledged) = Default::default();
        let lived = Round {
            share,
            aim,
            tally,
            brief,
            processes,
            oracle,
            acknowledged,
        }
        .live(folder.path());
        lived.map_err(|stop| {
            stop.amend(|violation| violation.state = Image::load(folder.path().join(STORE)).ok())
        })
    }

    fn live(mut self, top: &Path) -> Result<(), Stop> {
        (0..WRITERS).try_for_each(|writer| self.one_operation(writer))?;
        for kills in 1..=KILLS_PER_STORE {
            self.kill_one()?;
            if kills < KILLS_PER_STORE && !self.share.take_a_kill() {
                break;
            }
        }
        self.one_operation(READER)?;
        self.processes.clear();
        self.settle(top)
    }

    fn kill_one(&mut self) -> Result<(), Stop> {
        for _ in 0..LATE_KILLS_IN_A_ROW_MAX {
            if self.share.soak.interrupted.load(Ordering::Relaxed) {
                return Err(Stop::Interrupted);
            }
            let victim = self.aim.random.random_range(0..=READER);
            let has_struck = self.burst(victim)?;
            self.aim.adjust(victim, has_struck);
            if has_struck {
                self.tally.kills[victim.saturating_sub(WRITERS - 1)] += 1;
                (self.share.on_kill)();
                return Ok(());
            }
            self.tally.late_kills += 1;
        }
        Err(Stop::unable("no kill strikes a process at work"))
    }

    /// Sets everyone to work, and kills `victim`. True if that struck it inside an operation.
    fn burst(&mut self, victim: usize) -> Result<bool, Stop> {
        for place in (0..=READER)
            .filter(|place| *place != victim)
            .chain([victim])
        {
            let count = if place == victim {
                2
            } else {
                self.aim.random.random_range(0..=1)
            };
            self.give_orders(place, count)?;
        }
        self.processes[victim].wait_until_working()?;
        thread::sleep(self.aim.delay(victim));
        let has_struck = self.processes[victim].kill()?;
        let begun = self.collect(Some(victim))?;

        self.processes[victim] = Process::start(&self.share.soak.binary, &self.brief)?;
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
                MAINTAINER => Order::Maintain(self.aim.random.random()),
                writer => {
                    let write = Write {
                        writer,
                        number: self.acknowledged[writer] + ahead,
                    };
                    self.oracle.learn(self.share.workload, write);
                    Order::Write(write)
                }
            };
            self.processes[place].order(order)?;
        }
        Ok(())
    }

    fn one_operation(&mut self, place: usize) -> Result<(), Stop> {
        self.give_orders(place, 1)?;
        self.collect(None).map(drop)
    }

    /// Waits for the living, and judges what was read meanwhile. Returns the writes that may have begun.
    fn collect(&mut self, dead: Option<usize>) -> Result<Progress, Stop> {
        let (before, mut begun) = (self.acknowledged, self.acknowledged);
        for (place, process) in self.processes.iter_mut().enumerate() {
            if Some(place) != dead {
                process.wait_until_done()?;
            }
            if place < WRITERS {
                let done = process.done.drain(..).count() as u64;
                self.tally.writes += done;
                self.acknowledged[place] += done;
                begun[place] += done + u64::from(process.pending > 0);
            }
        }
        self.judge_reads(before, begun).map(|()| begun)
    }

    fn judge_reads(&mut self, acknowledged: Progress, begun: Progress) -> Result<(), Stop> {
        for view in self.processes[READER].done.drain(..) {
            self.tally.reads += 1;
            self.oracle
                .accepts(&view, acknowledged, begun)
                .map_err(|why| Property::Kept.broken(why))?;
        }
        Ok(())
    }

    /// Every write that was cut off has been repeated, so the store must now hold exactly the acknowledged.
    fn settle(&self, top: &Path) -> Result<(), Stop> {
        let files = || {
            Image::load(top)
                .map(|image| store_files(&image, |_| true))
                .map_err(Stop::unable)
        };
        let failed = |error| Property::Convergent.broken(format!("settling fails: {error}"));
        let (workload, before) = (self.share.workload, files()?);
        let mut handle = workload.open(Disk::real(), &self.brief.root);
        let view = handle
            .settle()
            .and_then(|()| handle.read())
            .map_err(failed)?;
        self.oracle
            .accepts(&view, self.acknowledged, self.acknowledged)
            .map_err(|why| Property::Kept.broken(format!("after settling, {why}")))?;
        let writes: Vec<_> = writes(self.acknowledged).collect();
        handle
            .is_canonical(&writes, &before, &files()?)
            .map_err(|why| Property::Convergent.broken(why))
    }
}
