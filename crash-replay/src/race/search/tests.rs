//! The pruned search against a naive enumeration, on seeded random programs.
//!
//! The programs branch on what they read, so a run does not show all the calls that another order would make. The
//! enumeration shares only the interpreter with the search.

use std::collections::BTreeSet;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::Orders;
use crate::Ino;
use crate::race::{Choice, Footprint, Mode, Resource, Turn, preemptions};

const FILES: usize = 4;
const LOCKS: usize = 2;

#[derive(Clone, Copy, Debug)]
enum Instruction {
    Read(usize),
    /// Reads, and skips the next instruction if the value is odd.
    ReadAndBranch(usize),
    /// Writes a value that depends on all that the actor has read.
    Write(usize),
    /// Waits for a lock, which is handed over in order of arrival.
    Lock(usize),
    /// Ends the actor if the lock is busy.
    TryLock(usize),
    Unlock(usize),
}

/// The files and all that each actor has seen. Waiting actors make it a deadlock.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Machine {
    files: [u32; FILES],
    /// For each lock, its holder and then those who wait.
    queues: [Vec<usize>; LOCKS],
    positions: Vec<usize>,
    seen: Vec<u32>,
}

type Programs = [Vec<Instruction>];

fn lock_resource(lock: usize) -> Resource {
    Resource::Lock {
        file: (0, lock as u64),
        bytes: 0..1,
    }
}

impl Instruction {
    fn footprint(self) -> Footprint {
        let content = |file| Resource::Content(Ino(file as u32));
        let mut footprint = Footprint::default();
        match self {
            Self::Read(file) | Self::ReadAndBranch(file) => {
                footprint.add(content(file), Mode::Read)
            }
            Self::Write(file) => footprint.add(content(file), Mode::Write),
            Self::Lock(lock) | Self::TryLock(lock) | Self::Unlock(lock) => {
                footprint.add(lock_resource(lock), Mode::Write)
            }
        };
        footprint
    }
}

impl Machine {
    fn new(programs: &Programs) -> Self {
        Self {
            files: [0; FILES],
            queues: Default::default(),
            positions: vec![0; programs.len()],
            seen: (1..).take(programs.len()).collect(),
        }
    }

    fn is_waiting(&self, actor: usize) -> bool {
        let mut queues = self.queues.iter();
        queues.any(|queue| queue.iter().skip(1).any(|it| *it == actor))
    }

    fn ready(&self, programs: &Programs) -> Vec<usize> {
        let can_go = |actor: &usize| {
            self.positions[*actor] < programs[*actor].len() && !self.is_waiting(*actor)
        };
        (0..programs.len()).filter(can_go).collect()
    }

    /// Gives the locks that were dropped because their holders ended.
    fn step(&mut self, programs: &Programs, actor: usize) -> Footprint {
        let instruction = programs[actor][self.positions[actor]];
        self.positions[actor] += 1;
        match instruction {
            Instruction::Read(file) | Instruction::ReadAndBranch(file) => {
                let value = self.files[file];
                self.seen[actor] = self.seen[actor].wrapping_mul(31).wrapping_add(value);
                let skips = matches!(instruction, Instruction::ReadAndBranch(_)) && value % 2 == 1;
                self.positions[actor] += usize::from(skips);
            }
            Instruction::Write(file) => self.files[file] = self.seen[actor],
            Instruction::Lock(lock) | Instruction::TryLock(lock)
                if self.queues[lock].contains(&actor) => {}
            Instruction::TryLock(lock) if !self.queues[lock].is_empty() => {
                self.positions[actor] = usize::MAX;
            }
            Instruction::Lock(lock) | Instruction::TryLock(lock) => self.queues[lock].push(actor),
            Instruction::Unlock(lock) => self.queues[lock].retain(|it| *it != actor),
        }
        let mut dropped = Footprint::default();
        while let Some(lock) = (0..LOCKS).find(|lock| {
            self.queues[*lock].first().is_some_and(|holder| {
                self.positions[*holder] >= programs[*holder].len() && !self.is_waiting(*holder)
            })
        }) {
            self.queues[lock].remove(0);
            dropped.add(lock_resource(lock), Mode::Write);
        }
        dropped
    }
}

fn play(programs: &Programs, schedule: &[Choice]) -> (Vec<Turn>, Machine) {
    let mut machine = Machine::new(programs);
    let mut turns: Vec<Turn> = Vec::new();
    loop {
        let ready = machine.ready(programs);
        if ready.is_empty() {
            return (turns, machine);
        }
        let last = turns.last().map(|turn| turn.actor);
        let last = last.filter(|actor| ready.contains(actor));
        let free = last.map_or(ready.clone(), |actor| vec![actor]);
        let actor = schedule.get(turns.len()).map_or(free[0], |it| it.actor);
        let announced = |actor: usize| programs[actor][machine.positions[actor]].footprint();
        let preempted = last.filter(|it| *it != actor).map(|it| (it, announced(it)));
        let mut touched = announced(actor);
        let has_side_effects = touched.merge(&machine.step(programs, actor));
        turns.push(Turn {
            actor,
            ready,
            free,
            touched,
            has_side_effects,
            preempted,
            ..Turn::default()
        });
    }
}

/// The number of orders, and the ends that they reach.
fn search(programs: &Programs, bound: usize, prunes: bool) -> (usize, BTreeSet<Machine>) {
    let mut orders = Orders::new(bound, prunes);
    let mut count = 0;
    let mut ends = BTreeSet::new();
    while let Some(wave) = orders.next_wave() {
        for branch in wave.branches {
            let schedule = branch.schedule();
            let (turns, end) = play(programs, &schedule);
            assert_eq!(preemptions(&turns), wave.preemptions);
            orders.learn(&schedule, &turns);
            count += 1;
            ends.insert(end);
        }
    }
    (count, ends)
}

/// Every order with at most `spare` more preemptions, by plain recursion.
fn enumerate(
    programs: &Programs,
    machine: &Machine,
    last: Option<usize>,
    spare: usize,
    ends: &mut BTreeSet<Machine>,
) -> usize {
    let ready = machine.ready(programs);
    if ready.is_empty() {
        ends.insert(machine.clone());
        return 1;
    }
    let mut count = 0;
    for &actor in &ready {
        let preempts = last.is_some_and(|last| last != actor && ready.contains(&last));
        if let Some(spare) = spare.checked_sub(preempts.into()) {
            let mut next = machine.clone();
            next.step(programs, actor);
            count += enumerate(programs, &next, Some(actor), spare, ends);
        }
    }
    count
}

fn random_programs(seed: u64) -> Vec<Vec<Instruction>> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let actors = random.random_range(2..=3);
    let length_max = if actors == 2 { 7 } else { 4 };
    let mut program = || {
        let length = random.random_range(1..=length_max);
        let instruction = |_| {
            let file = random.random_range(0..FILES);
            let lock = random.random_range(0..LOCKS);
            match random.random_range(0..12) {
                0..2 => Instruction::Read(file),
                2..4 => Instruction::ReadAndBranch(file),
                4..8 => Instruction::Write(file),
                8..10 => Instruction::Lock(lock),
                10 => Instruction::TryLock(lock),
                _ => Instruction::Unlock(lock),
            }
        };
        (0..length).map(instruction).collect()
    };
    (0..actors).map(|_| program()).collect()
}

fn compare(seeds: std::ops::Range<u64>) {
    let mut pruned_total = 0;
    let mut naive_total = 0;
    for seed in seeds {
        let programs = random_programs(seed);
        for bound in [0, 1, 2, 3] {
            let mut expected = BTreeSet::new();
            let start = Machine::new(&programs);
            let naive = enumerate(&programs, &start, None, bound, &mut expected);
            let (pruned, ends) = search(&programs, bound, true);
            assert_eq!(ends, expected, "seed {seed}, bound {bound}: {programs:?}");
            if bound == 2 {
                assert_eq!(search(&programs, bound, false), (naive, expected));
                pruned_total += pruned;
                naive_total += naive;
            }
        }
    }
    println!("with up to 2 preemptions: {pruned_total} orders pruned, {naive_total} naive");
    assert!(pruned_total * 2 < naive_total, "the pruning does little");
}

#[test]
fn pruning_reaches_every_end_within_the_bound() {
    compare(0..1500);
}

#[test]
fn calls_that_never_conflict_need_only_the_serial_orders() {
    let programs = [0, 1].map(|file| vec![Instruction::Read(2), Instruction::Write(file)]);
    assert_eq!(search(&programs, 2, true).0, 2);
    assert_eq!(search(&programs, 2, false).0, 6);
}
