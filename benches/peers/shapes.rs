//! How many states are judged before the one odd step of a long run is found, with shapes and without.
//!
//! The runs are made on the simulated disk and searched with the options of `check`, so the counts are the same on any
//! machine.

use anyhow::{Context, Result};
use crash_replay::{Image, Mark, Options, SimDisk, State, StateSpace, Trace};

use crate::table::{Amount, Target, row};

const SEEDS: u64 = 10;
/// The default of `check`.
const SAMPLE: usize = 1000;
/// Each record is a number of this many digits.
const RECORD_BYTES: usize = 12;

/// A run with one bug, and the commit that its reader finds in some files.
struct Twin {
    name: &'static str,
    run: fn() -> Result<SimDisk>,
    read: fn(&Image) -> Option<usize>,
}

const TWINS: [Twin; 2] = [
    Twin {
        name: "one late sync in 2,000 saves",
        run: late_sync,
        read: |files| number(files.file("f")?),
    },
    Twin {
        name: "one bad checkpoint in 1,000 commits",
        run: bad_checkpoint,
        read: |files| {
            let log = files.file("log")?.chunks(RECORD_BYTES).map_while(number);
            let follow = |last: usize, next| if next == last + 1 { next } else { last };
            Some(log.fold(number(files.file("snapshot")?)?, follow))
        },
    },
];

pub fn run() -> Result<()> {
    for twin in &TWINS {
        let trace = (twin.run)()?.take_trace().context("it has no trace")?;
        let worst = |by_shapes| -> Result<(usize, u64)> {
            let (mut most, mut misses) = (0, 0);
            for seed in 0..SEEDS {
                let (judged, is_found) = search(twin, &trace, by_shapes, seed)?;
                most = judged.max(most);
                misses += u64::from(!is_found);
            }
            Ok((most, misses))
        };
        let [(ours, our_misses), (theirs, misses)] = [worst(true)?, worst(false)?];
        anyhow::ensure!(our_misses == 0, "{} was missed", twin.name);
        row(
            &format!(
                "States judged to find {}, under the worst of {SEEDS} seeds",
                twin.name
            ),
            Amount::Count(ours),
            (
                &format!("with no shapes, where {misses} seeds miss it"),
                Amount::Count(theirs),
            ),
            Target::AtMost(0.1),
        );
    }
    Ok(())
}

/// How many states were judged, and whether the last of them fails.
fn search(twin: &Twin, trace: &Trace, by_shapes: bool, seed: u64) -> Result<(usize, bool)> {
    let mut options = Options::default();
    options.by_shapes = by_shapes;
    options.seed = seed;
    options.budget = SAMPLE;
    options.simple_states_max = SAMPLE;
    let fails = |state: &State| {
        let acknowledged = state.trace().marks(state.point()).count();
        (twin.read)(&state.image()).is_none_or(|commit| commit < acknowledged)
    };
    let mut judged = 0;
    let space = StateSpace::new(trace, &options)?;
    let is_found = space.states().inspect(|_| judged += 1).any(|it| fails(&it));
    Ok((judged, is_found))
}

fn record(commit: usize) -> String {
    format!("{commit:0RECORD_BYTES$}")
}

fn number(record: &[u8]) -> Option<usize> {
    let text = str::from_utf8(record).ok()?;
    text.parse().ok().filter(|_| text.len() == RECORD_BYTES)
}

fn late_sync() -> Result<SimDisk> {
    let mut disk = SimDisk::new(Image::from_files([("f", &*record(0))]));
    for commit in 1..=2000 {
        let is_late = commit == 1234;
        let file = disk.create("t")?;
        disk.append(file, record(commit).as_bytes())?;
        if !is_late {
            disk.sync(file)?;
        }
        disk.rename("t", "f")?;
        if is_late {
            disk.sync(file)?;
        }
        disk.sync_dir(".")?;
        disk.mark(Mark::Acknowledged(commit));
    }
    Ok(disk)
}

/// The log is emptied before the new snapshot's name is durable.
fn bad_checkpoint() -> Result<SimDisk> {
    let mut disk = SimDisk::new(Image::from_files([("snapshot", &*record(0)), ("log", "")]));
    let log = disk.open("log")?;
    for commit in 1..=1000 {
        disk.append(log, record(commit).as_bytes())?;
        disk.sync_data(log)?;
        disk.mark(Mark::Acknowledged(commit));
        if commit == 683 {
            let file = disk.create("t")?;
            disk.append(file, record(commit).as_bytes())?;
            disk.sync(file)?;
            disk.rename("t", "snapshot")?;
            disk.set_len(log, 0)?;
            disk.sync(log)?;
            disk.sync_dir(".")?;
        }
    }
    Ok(disk)
}
