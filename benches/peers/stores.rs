//! A store of four operations, written as functions, under the `quick` profile.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use crash_replay::Verdict;
use crash_replay::check::{Check, Effort, Operation, Store, Suite};

use crate::measure::{BASELINES, timed};
use crate::table::{Target, row};

/// The unit of the times in `/proc`.
const TICK: Duration = Duration::from_millis(10);

pub fn run() -> Result<()> {
    for (language, file, has_locks) in [("Python", "store.py", true), ("Node", "store.mjs", false)]
    {
        let mut effort = Effort::default();
        effort
            .suites
            .retain(|suite| has_locks || *suite != Suite::Locks);
        let check = Check::of_store(store(file), effort)
            .root(BASELINES)
            .read(format!("call:{file}:read"));
        let before = cpu_times()?;
        let (time, outcome) = timed(|| Ok(check.run()?))?;
        ensure!(
            outcome.verdict == Verdict::Pass,
            "{file} has the verdict {}",
            outcome.verdict
        );
        let after = cpu_times()?;
        let [ours, commands] = [0, 1].map(|side| after[side] - before[side]);
        let work = format!("`verify` of four operations as {language} functions");
        row(
            &work,
            time,
            ("a minute", Duration::from_secs(60)),
            Target::AtMost(1.0),
        );
        row(
            "crashgate's own CPU time in it",
            ours,
            ("the whole", ours + commands),
            Target::AtMost(0.33),
        );
    }
    Ok(())
}

fn store(file: &str) -> Store {
    let mut store = Store::default();
    for name in ["add", "put", "remove", "compact"] {
        let mut operation = Operation::default();
        operation.run = format!("call:{file}:{name}");
        operation.unchanged = name == "compact";
        operation.removes = ["put", "remove"].contains(&name).then(|| "^.a ".into());
        if name == "put" {
            operation
                .with
                .insert("value".into(), vec!["1".into(), "2".into()]);
        }
        store.operations.insert(name.into(), operation);
    }
    store
}

/// That of this process, and that of the children that have ended.
fn cpu_times() -> Result<[Duration; 2]> {
    const FIELDS_BEFORE_TIMES: usize = 11;
    let status = fs::read_to_string("/proc/self/stat")?;
    let (_name, fields) = status
        .rsplit_once(") ")
        .context("no name in /proc/self/stat")?;
    let times = fields.split(' ').skip(FIELDS_BEFORE_TIMES).take(4);
    let ticks: Vec<u32> = times.map(str::parse).collect::<Result<_, _>>()?;
    Ok([TICK * (ticks[0] + ticks[1]), TICK * (ticks[2] + ticks[3])])
}
