//! One order of a race beside a plain recording of its commands.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use crash_replay::race::Race;
use crash_replay::{Faults, Image, Program};

use crate::measure::{LIBRARIES, medians, timed, tmpfs};
use crate::table::{Target, row};

const ORDERS_TIMED: u32 = 10;

/// Each adds one to `n` under a lock, with a temporary file.
const COUNTERS: [(&str, &str); 3] = [
    (
        "shell scripts",
        "exec 9< .; flock 9; v=$(cat n); echo $((v + 1)) > t.$$; sync t.$$; mv t.$$ n; sync .",
    ),
    (
        "Python programs",
        r#"exec python3 -c 'import fcntl, os
fcntl.flock(os.open(".", 0), fcntl.LOCK_EX)
v = int(open("n").read())
with open("t", "w") as t: print(v + 1, file=t, flush=True); os.fsync(t.fileno())
os.rename("t", "n")'"#,
    ),
    (
        "Node programs",
        r#"exec flock . node -e 'const fs = require("fs/promises");
fs.readFile("n").then(v => fs.writeFile("t", `${+v + 1}\n`)).then(() => fs.rename("t", "n"))'"#,
    ),
];

pub fn run() -> Result<()> {
    for (name, script) in COUNTERS {
        let program = Program::shell(script).env(LIBRARIES, "");
        let [raced, recorded] = medians(5, |contender| match contender {
            0 => time_of_one_order(&program),
            _ => time_of_recording(&program),
        })?;
        row(
            &format!("One order of a race of two {name}"),
            raced,
            ("recording each", recorded),
            Target::AtMost(2.0),
        );
    }
    Ok(())
}

fn start() -> Image {
    Image::from_files([("n", "0\n")])
}

fn counts_two(files: &Image) -> bool {
    files.file("n").is_some_and(|bytes| **bytes == *b"2\n")
}

fn twice(program: &Program) -> Race {
    Race::new([program.clone(), program.clone()])
}

/// Gives the number of orders.
fn explore(race: &Race) -> Result<usize> {
    let explored = race.explore(tmpfs()?.path(), &start(), |run| {
        match counts_two(run.files()) {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        }
    })?;
    Ok(explored
        .continue_value()
        .context("an update was lost")?
        .orders)
}

fn time_of_one_order(program: &Program) -> Result<Duration> {
    let mut race = twice(program);
    race.orders_max = ORDERS_TIMED as usize;
    let (time, orders) = timed(|| explore(&race))?;
    Ok(time / orders as u32)
}

fn time_of_recording(program: &Program) -> Result<Duration> {
    let record_both = |_| {
        let dir = tmpfs()?;
        start().write_to(dir.path())?;
        crash_replay::record(dir.path(), program, Faults::Off)?;
        let second = crash_replay::record(dir.path(), program, Faults::Off)?;
        ensure!(counts_two(&second.trace.end()?), "an update was lost");
        Ok(())
    };
    let (time, ()) = timed(|| (0..ORDERS_TIMED).try_for_each(record_both))?;
    Ok(time / ORDERS_TIMED)
}
