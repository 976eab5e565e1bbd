//! `check` beside a bare spawn, and its recorder beside strace.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use crash_replay::check::{Check, Progress};
use crash_replay::{Image, Program};

use crate::measure::{LIBRARIES, medians, timed, tmpfs};
use crate::table::{Target, row};

/// The argument with which this program does the work that is recorded.
pub const WORKLOAD: &str = "--workload";
const READ: &str = "cat f";
/// Each tear of the temporary file is a state.
const SAVE: &str = "for n in 1 2 3 4; do printf '%0250d\\n' $n >> t; done; sync t; mv t f; sync .";
/// Those of the recorder's calls that the workload makes.
const CALLS: &str = "trace=openat,write,fsync,rename,unlink";

pub fn per_state() -> Result<()> {
    let (small, large) = (tmpfs()?, tmpfs()?);
    for dir in [&small, &large] {
        fs::write(dir.path().join("f"), "old\n")?;
    }
    for number in 0..10_000u32 {
        fs::write(
            large.path().join(format!("untouched-{number}")),
            number.to_le_bytes().repeat(25_000),
        )?;
    }
    let [(alone, whole_alone), (beside, whole_beside), (bare, _)] =
        medians(3, |contender| match contender {
            0 => judge(small.path()),
            1 => judge(large.path()),
            _ => spawn(small.path()),
        })?;
    row(
        "`check`, per state, with `--read 'cat f'`",
        alone,
        ("just starting that command", bare),
        Target::AtMost(1.2),
    );
    row(
        "The same, with 1 GB in 10,000 other files in the data directory",
        beside,
        ("without them", alone),
        Target::AtMost(2.0),
    );
    row(
        "The whole of that check, with the copying of those files",
        whole_beside,
        ("without them", whole_alone),
        Target::None,
    );
    Ok(())
}

fn judge(dir: &Path) -> Result<(Duration, Duration)> {
    time_of_a_state(dir, SAVE, READ, 500)
}

/// The time for each state on one core, and for the whole check.
pub fn time_of_a_state(
    dir: &Path,
    save: &str,
    read: &str,
    states_min: usize,
) -> Result<(Duration, Duration)> {
    let begun = Arc::new(Mutex::new(Vec::new()));
    let noted = begun.clone();
    let note = move |progress: Progress| {
        noted
            .lock()
            .unwrap()
            .extend((progress.stage == "judging crash states").then(Instant::now));
    };
    let check = Check::new(Program::shell(save))
        .dir(dir)
        .read(read)
        .env(LIBRARIES, "")
        .jobs(1)
        .on_progress(note);
    let (whole, outcome) = timed(|| Ok(check.run()?))?;
    outcome.assert_pass();
    let begun = begun.lock().unwrap();
    ensure!(
        begun.len() > states_min,
        "only {} states were judged",
        begun.len()
    );
    Ok((
        (begun[begun.len() - 1] - begun[0]) / (begun.len() as u32 - 1),
        whole,
    ))
}

fn spawn(dir: &Path) -> Result<(Duration, Duration)> {
    const SPAWNS: u32 = 1000;
    let once = |_| {
        let output = Command::new("/bin/sh")
            .args(["-c", READ])
            .env(LIBRARIES, "")
            .current_dir(dir)
            .output()?;
        ensure!(output.stdout == b"old\n", "the read failed");
        Ok(())
    };
    timed(|| (0..SPAWNS).try_for_each(once)).map(|(whole, ())| (whole / SPAWNS, whole))
}

pub fn recording() -> Result<()> {
    let (program, mut outputs) = (std::env::current_exe()?, Vec::new());
    let [ours, strace] = medians(5, |contender| {
        let (dir, log) = (tmpfs()?, tmpfs()?);
        let (time, succeeded) = timed(|| {
            if contender == 0 {
                let workload = Program::new(&program)
                    .args([WORKLOAD])
                    .timeout(Duration::from_secs(300));
                return Ok(
                    crash_replay::record(dir.path(), &workload, crash_replay::Faults::Off)?
                        .output()
                        .exit
                        .success(),
                );
            }
            let mut strace = Command::new("strace");
            strace
                .args(["-f", "--seccomp-bpf", "-e", CALLS, "-o"])
                .arg(log.path().join("calls"));
            Ok(strace
                .arg(&program)
                .arg(WORKLOAD)
                .current_dir(dir.path())
                .status()?
                .success())
        })?;
        ensure!(succeeded, "the workload failed");
        let image = Image::load(dir.path())?;
        outputs.push(
            image
                .files()
                .into_iter()
                .map(|(path, bytes)| (path, bytes.to_vec()))
                .collect::<Vec<_>>(),
        );
        Ok(time)
    })?;
    ensure!(
        outputs.windows(2).all(|pair| pair[0] == pair[1]),
        "the workload left different files"
    );
    row(
        "Recording 7,000 calls",
        ours,
        ("`strace -f --seccomp-bpf`", strace),
        Target::AtMost(1.0),
    );
    Ok(())
}

/// Saves files the usual way: seven recorded calls each.
pub fn workload() -> Result<()> {
    for number in 0..1000 {
        let mut file = File::create("new")?;
        (0..4).try_for_each(|_| file.write_all(&[number as u8; 200]))?;
        file.sync_all()?;
        fs::rename("new", format!("file-{}", number % 20))?;
    }
    Ok(())
}
