//! A seeded case: a program, an oracle that suits it, and options that must not change the verdict.

use std::collections::{BTreeMap, BTreeSet};

use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::commands::{Assert, LOCK, Read, Then, View};
use crate::naive::{Bounds, CrashState, Force, Judge, Model, moments};
use crate::oracle::{Ack, Oracle};
use crate::places::MAIN_FILE;
use crate::program::Program;
use crate::random_program::{ALL_FILES, DATA_FILES, DIRS, LOG, pick, random_program};
use crate::random_store::{Plan, Store};

/// Larger programs are drawn again, since each state costs a few processes.
const STEPS_MAX: usize = 14;
const STATES_FOR_COMMANDS_MAX: usize = 24;
const STATES_OF_STORE_MAX: usize = 80;
const ORACLE_TRIES: usize = 4;

/// The models of `--fs`, each with the states that the naive judge finds at each crash point.
type Models = BTreeMap<Model, Vec<Bounds>>;

/// How much `check` is told to try.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    Usual,
    Sample(usize),
    /// `--budget 0s`.
    RequiredPart,
}

pub struct Case {
    pub program: Program,
    pub oracle: Oracle,
    pub models: Models,
    pub seed: u32,
    pub jobs: usize,
    pub namespace: bool,
    pub effort: Effort,
}

/// A program small enough to list all its states.
pub fn tiny_program(rng: &mut ChaCha8Rng) -> Program {
    loop {
        let program = random_program(rng);
        if (1..=STEPS_MAX).contains(&program.steps.len()) {
            return program;
        }
    }
}

impl Case {
    /// Any tiny program, under any oracle.
    pub fn tiny(seed: u64) -> Self {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let has_commands = rng.random_bool(0.7);
        let (program, models) = loop {
            let program = tiny_program(rng);
            let models = random_models(rng, &program);
            if !has_commands || most_states(&models) <= STATES_FOR_COMMANDS_MAX {
                break (program, models);
            }
        };
        // Only a pass can be a false pass, so about half of the cases look for an oracle that passes.
        let tries = if rng.random_bool(0.6) {
            ORACLE_TRIES
        } else {
            0
        };
        let mut oracle = random_oracle(rng, has_commands, &program, &models);
        for _ in 0..tries {
            if passes(&oracle, &program, &models) {
                break;
            }
            oracle = random_oracle(rng, has_commands, &program, &models);
        }
        let effort = match rng.random_bool(0.1) {
            true => Effort::Sample(rng.random_range(1..8)),
            false => Effort::Usual,
        };
        Self::new(rng, program, oracle, models, effort)
    }

    /// A short store, most often under `--ack`.
    pub fn store(seed: u64) -> Self {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let (store, models) = loop {
            let store = Plan::short(rng).build();
            let models = random_models(rng, &store.program);
            if most_states(&models) <= STATES_OF_STORE_MAX {
                break (store, models);
            }
        };
        let mut oracle = match rng.random_range(0..12) {
            0 => Oracle::default(),
            1 => store_oracle(rng, &store, None),
            2..7 => store_oracle(rng, &store, Some(Ack::Plain)),
            _ => store_oracle(rng, &store, Some(Ack::Items)),
        };
        oracle.allow_undone = rng.random_bool(0.2);
        Self::new(rng, store.program, oracle, models, Effort::Usual)
    }

    /// A long store with one odd step, and then its right twin.
    pub fn long_twins(seed: u64) -> [Self; 2] {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let odd = Plan::long(rng, seed);
        let right = odd.without_flaws();
        [odd, right].map(|plan| {
            // The twins get the same options.
            let rng = &mut rng.clone();
            let store = plan.build();
            let ack = pick(rng, &[Ack::Plain, Ack::Items]);
            let oracle = store_oracle(rng, &store, Some(ack));
            let models = with_moments(Model::ALL.into(), &store.program);
            Self::new(rng, store.program, oracle, models, Effort::RequiredPart)
        })
    }

    fn new(
        rng: &mut ChaCha8Rng,
        program: Program,
        oracle: Oracle,
        models: Models,
        effort: Effort,
    ) -> Self {
        Self {
            program,
            oracle,
            models,
            seed: rng.random(),
            jobs: rng.random_range(1..=3),
            namespace: rng.random_bool(0.6),
            effort,
        }
    }
}

fn with_moments(models: Vec<Model>, program: &Program) -> Models {
    let with_moments = |model| (model, moments(&program.history, model));
    models.into_iter().map(with_moments).collect()
}

fn random_models(rng: &mut ChaCha8Rng, program: &Program) -> Models {
    let count = pick(rng, &[1, 2, 3, 6, 6]);
    with_moments(Model::ALL.into_iter().choose_multiple(rng, count), program)
}

fn most_states(models: &Models) -> usize {
    let counts = models.values().map(|it| Bounds::union(it).at_least.len());
    counts.max().unwrap_or(0)
}

fn store_oracle(rng: &mut ChaCha8Rng, store: &Store, ack: Option<Ack>) -> Oracle {
    let is_on_one_line = store.paths.len() == 1 && rng.random_bool(0.3);
    let view = if is_on_one_line {
        View::Records
    } else {
        View::Lines
    };
    Oracle {
        read: Some(Read(store.paths.iter().cloned().map(view).collect())),
        ack,
        ..Oracle::default()
    }
}

fn passes(oracle: &Oracle, program: &Program, models: &Models) -> bool {
    let judge = Judge::new(program, oracle);
    let fails = |moments: &Vec<Bounds>| judge.is_finding(judge.worst(moments).at_least);
    !judge.fails_without_crash()
        && !models.values().any(fails)
        && judge
            .refusals()
            .iter()
            .all(|it| it.force == Force::Optional)
}

fn random_oracle(
    rng: &mut ChaCha8Rng,
    has_commands: bool,
    program: &Program,
    models: &Models,
) -> Oracle {
    let mut oracle = match has_commands {
        true => random_commands(rng, program, models),
        false => Oracle::default(),
    };
    oracle.allow_undone = rng.random_bool(0.3);
    for (name, chance) in [(LOCK, 0.7), (LOG, 0.5), ("d", 0.05), ("b", 0.05)] {
        if rng.random_bool(chance) {
            oracle.ignored.push(name);
        }
    }
    oracle
}

fn random_commands(rng: &mut ChaCha8Rng, program: &Program, models: &Models) -> Oracle {
    let mut oracle = Oracle::default();
    let kind = rng.random_range(0..10);
    if kind < 4 {
        let states = &Bounds::union(models.values().choose(rng).unwrap());
        oracle.assert = Some(assert_among(rng, program, states));
        return oracle;
    }
    if kind < 9 {
        oracle.read = Some(random_read(rng, program));
        let prints = !program.history.last().printed.is_empty();
        oracle.ack = (prints && rng.random_bool(0.7)).then_some(Ack::Plain);
        oracle.unchanged = oracle.ack.is_none() && rng.random_bool(0.15);
    }
    if kind >= 8 {
        oracle.assert = Some(match rng.random_bool(0.6) {
            true => Assert::KeepsPrinted(MAIN_FILE.into()),
            false => Assert::Opens(random_read(rng, program)),
        });
    }
    oracle.then = rng.random_bool(0.3).then(|| Then {
        path: MAIN_FILE.into(),
        obeys_lock: rng.random_bool(0.5),
        starts_line: rng.random_bool(0.6),
    });
    oracle
}

/// A read of the main file, and perhaps of other files that the program has.
fn random_read(rng: &mut ChaCha8Rng, program: &Program) -> Read {
    let snapshots = &program.history.snapshots;
    let is_used = |path: &str| snapshots.iter().any(|it| it.inode(path).is_some());
    let mut views = Vec::new();
    for path in DATA_FILES.into_iter().chain([LOG]) {
        if path == MAIN_FILE || is_used(path) && rng.random_bool(0.5) {
            views.push(match rng.random_range(0..12) {
                0..6 => View::Records(path.into()),
                6..9 => View::Bytes(vec![path.into()]),
                9 => View::Bytes(DATA_FILES.map(String::from).into()),
                10 => View::Required(path.into()),
                _ => View::Exists(path.into()),
            });
        }
    }
    if is_used(LOCK) && rng.random_bool(0.6) {
        views.push(pick(rng, &[View::Unlocked, View::BreakableLock]));
    }
    Read(views)
}

/// An assert that sees everything, and accepts these states, or all of them but one.
fn assert_among(rng: &mut ChaCha8Rng, program: &Program, states: &Bounds) -> Assert {
    let opens_lock = rng.random_bool(0.5);
    let files = ALL_FILES.map(|path| match path {
        LOCK if !opens_lock => View::Exists(path.into()),
        _ => View::Bytes(vec![path.into()]),
    });
    let dirs = DIRS.map(|path| View::Exists(path.into()));
    let read = Read(files.into_iter().chain(dirs).collect());

    let fingerprint = |it: &CrashState| read.fingerprint(&it.files, &it.printed, it.exited);
    let mut accepted: BTreeSet<u32> = states.at_most.iter().map(fingerprint).collect();
    // To reject the start or the finish would give no verdict.
    let is_start = |it: &CrashState| it.printed.is_empty() && it.files == program.start;
    let crashes = states
        .at_least
        .iter()
        .filter(|it| !it.exited && !is_start(it));
    if let Some(rejected) = crashes.choose(rng).filter(|_| rng.random_bool(0.5)) {
        accepted.remove(&fingerprint(rejected));
    }
    Assert::Among(read, accepted)
}
