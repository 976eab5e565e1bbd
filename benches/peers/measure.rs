//! Timing commands and closures.

use std::ffi::OsStr;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::{NamedTempFile, TempDir};

use crate::table::{Amount, Target, row};

pub const BINARY: &str = env!("CARGO_BIN_EXE_crashgate");
pub const BASELINES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/baselines");
/// Cargo sets this, and so slows every spawn.
pub const LIBRARIES: &str = "LD_LIBRARY_PATH";

/// What one process cost.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    pub time: Duration,
    pub peak_bytes: u64,
}

pub fn tmpfs() -> Result<TempDir> {
    TempDir::new_in("/dev/shm").context("cannot write in /dev/shm")
}

pub fn crashgate(arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments.split(' '));
    command
}

pub fn baseline(interpreter: impl AsRef<OsStr>, script: &str) -> Command {
    let mut command = Command::new(interpreter);
    command.arg(Path::new(BASELINES).join(script));
    command
}

pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(Duration, T)> {
    let started = Instant::now();
    work().map(|result| (started.elapsed(), result))
}

/// The cost of a whole process, and what it prints.
pub fn process(command: &Command, input: Option<&Path>) -> Result<(Cost, String)> {
    let (peak, home) = (NamedTempFile::new()?, TempDir::new()?);
    // A child of ours would start with our own peak.
    let mut measured = Command::new("time");
    measured
        .args(["-f", "%M", "-o"])
        .arg(peak.path())
        .arg(command.get_program())
        .args(command.get_args());
    measured.env("HOME", home.path()).env_remove(LIBRARIES);
    measured.stdin(input.map_or(Ok(Stdio::null()), |input| {
        fs::File::open(input).map(Stdio::from)
    })?);
    let (time, output) = timed(|| measured.output().context("cannot run GNU time"))?;
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    let peak_bytes = fs::read_to_string(peak)?.trim().parse::<u64>()? * 1024;
    Ok((Cost { time, peak_bytes }, String::from_utf8(output.stdout)?))
}

/// A baseline prints the seconds that its work took, which leaves out its interpreter's start.
pub fn peer(command: &Command, input: Option<&Path>) -> Result<Cost> {
    let (cost, seconds) = process(command, input)?;
    Ok(Cost {
        time: Duration::from_secs_f64(seconds.trim().parse()?),
        ..cost
    })
}

/// The median result of each contender. They take turns, so that all meet the same machine.
pub fn medians<T: Ord, const COUNT: usize>(
    rounds: usize,
    mut contender: impl FnMut(usize) -> Result<T>,
) -> Result<[T; COUNT]> {
    let mut results = [const { Vec::new() }; COUNT];
    for number in (0..COUNT).cycle().take(rounds * COUNT) {
        results[number].push(contender(number)?);
    }
    Ok(results.map(|mut own| {
        own.sort();
        own.swap_remove(rounds / 2)
    }))
}

/// Reports how memory grows with a job of ten times the size. It may grow `growth_max` times.
pub fn memory_growth(work: &str, large: Cost, usual: Cost, growth_max: f64) {
    let bytes = |cost: Cost| Amount::Bytes(cost.peak_bytes);
    row(
        &format!("{work}: memory"),
        bytes(large),
        ("a tenth", bytes(usual)),
        Target::AtMost(growth_max),
    );
}

/// A number that looks random, and is the same in every run.
pub fn scramble(seed: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    hasher.finish()
}

/// A digest of the names and bytes of a folder's JSON Lines files.
pub fn digest(dir: &Path) -> Result<u64> {
    let mut sum = 0u64;
    for entry in dir.read_dir()? {
        let path = entry?.path();
        if path
            .extension()
            .is_some_and(|extension| extension == "jsonl")
        {
            sum = sum.wrapping_add(scramble((path.file_name(), fs::read(&path)?)));
        }
    }
    Ok(sum)
}

/// A new folder beside `dir` with the same files. They are linked, so they must be replaced and never changed.
pub fn linked_copy(dir: &Path) -> Result<TempDir> {
    let copy = TempDir::new_in(dir.parent().context("the folder has no parent")?)?;
    for entry in dir.read_dir()? {
        let entry = entry?;
        fs::hard_link(entry.path(), copy.path().join(entry.file_name()))?;
    }
    Ok(copy)
}
