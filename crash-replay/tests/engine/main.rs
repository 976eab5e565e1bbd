//! The simulated disk, the models and the search, through the public API.

mod brute_force;
mod content;
mod image;
mod models;
mod naive;
mod search;
mod sim_disk;

use std::ops::ControlFlow;

use crash_replay::conformance::random_trace;
use crash_replay::{Image, Mark, ModelSet, OpKind, Options, SimDisk, State, Summary, Tears, Trace};
use rand::{Rng, SeedableRng};

/// Options for a search that is never sampled, without tears.
fn whole(models: impl Into<ModelSet>) -> Options {
    let mut options = Options::default();
    (options.models, options.budget, options.tears) = (models.into(), usize::MAX, Tears::None);
    options
}

fn at(point: usize, mut options: Options) -> Options {
    options.points = point..=point;
    options
}

fn run(trace: &Trace, options: &Options) -> (Vec<State>, Summary) {
    let mut states = Vec::new();
    let summary = crash_replay::search(trace, options, |state| {
        states.push(state);
        ControlFlow::Continue(())
    });
    (states, summary.unwrap())
}

fn states(trace: &Trace, options: &Options) -> Vec<State> {
    run(trace, options).0
}

fn record(
    files: &[(&str, &str)],
    calls: impl FnOnce(&mut SimDisk) -> std::io::Result<()>,
) -> Trace {
    let mut disk = SimDisk::new(Image::from_files(files.iter().copied()));
    calls(&mut disk).unwrap();
    disk.take_trace().unwrap()
}

/// `$CRASH_REPLAY_SEEDS` asks for a longer run.
fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("CRASH_REPLAY_SEEDS").map_or(default, |count| count.parse().unwrap())
}

/// A random trace with marks and sync-all added.
fn marked_trace(seed: u64, len: usize) -> Trace {
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(!seed);
    let mut trace = random_trace(seed, len);
    if rng.random_ratio(1, 6) {
        trace.insert(rng.random_range(0..=len), OpKind::SyncAll);
    }
    for number in 0..rng.random_range(0..3) {
        trace.insert(
            rng.random_range(0..=len),
            OpKind::Mark(Mark::Acknowledged(number)),
        );
    }
    trace
}

/// As [`marked_trace`], with some syncs failed and some limited to a range.
fn troubled_trace(seed: u64, len: usize) -> Trace {
    let mut trace = marked_trace(seed, len);
    for index in (0..trace.ops.len()).rev() {
        if let OpKind::Sync { ino, range, .. } = &mut trace.ops[index].kind {
            let ino = *ino;
            match (seed as usize + index) % 4 {
                0 => trace.insert(index, OpKind::SyncFailed { ino }),
                1 => {
                    *range = Some(if seed.is_multiple_of(2) {
                        0..150
                    } else {
                        4096..5000
                    })
                }
                _ => {}
            }
        }
    }
    trace
}
