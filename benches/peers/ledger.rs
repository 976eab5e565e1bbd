//! The ledger beside the same algorithm in Node.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tempfile::{NamedTempFile, TempDir};

use crate::measure::{
    Cost, baseline, crashgate, digest, linked_copy, medians, memory_growth, peer, process, scramble,
};
use crate::table::{Target, row};

const DAYS: i64 = 30;
const CALLS: i64 = 265_000;
const DAY_MS: i64 = 86_400_000;
/// 2026-09-01, so that 30 days are one month.
const START_MS: i64 = 1_788_220_800_000;
/// How much of a time names a day's file, and a month's.
const BY_DAY: usize = 10;
const BY_MONTH: usize = 7;

pub fn run() -> Result<()> {
    let incoming = NamedTempFile::new()?;
    fs::write(
        &incoming,
        call(-1, START_MS + DAYS * DAY_MS / 2 + 12_345)?.1 + "\n",
    )?;
    let (days, month, input) = (
        generate(1, BY_DAY)?,
        generate(1, BY_MONTH)?,
        Some(incoming.path()),
    );
    let race = |work: &str, dir: &TempDir, verb: &str, rounds, speedup| {
        let mut outputs = BTreeSet::new();
        let [ours, node] = medians(rounds, |contender| {
            let copy = linked_copy(dir.path())?;
            let cost = match contender {
                0 => process(crashgate("ledger").arg(verb).arg(copy.path()), input)?.0,
                _ => peer(
                    baseline("node", "ledger.mjs").arg(verb).arg(copy.path()),
                    input,
                )?,
            };
            outputs.insert(digest(copy.path())?);
            Ok(cost)
        })?;
        ensure!(outputs.len() == 1, "the ledgers differ after: {work}");
        row(
            work,
            ours.time,
            ("Node", node.time),
            Target::Faster(speedup),
        );
        Ok(ours)
    };
    race(
        "Ledger: ingesting one call into 265,000 calls over 30 days",
        &days,
        "ingest",
        9,
        5.0,
    )?;
    let settle = race("Ledger: settle", &days, "settle", 3, 5.0)?;
    race(
        "Ledger: splitting a month into days",
        &month,
        "ingest",
        5,
        6.0,
    )?;

    let many_days = generate(10, BY_DAY)?;
    let [many, few] = medians(21, |which| {
        on_a_copy("ingest", [&many_days, &days][which].path(), input)
    })?;
    row(
        "Ledger: ingesting one call into 300 days",
        many.time,
        ("30 days", few.time),
        Target::AtMost(1.2),
    );
    let [large] = medians(3, |_| on_a_copy("settle", many_days.path(), None))?;
    memory_growth(
        "Ledger: settle of 300 days of 8,833 calls",
        large,
        settle,
        2.0,
    );
    Ok(())
}

fn on_a_copy(verb: &str, dir: &Path, input: Option<&Path>) -> Result<Cost> {
    let copy = linked_copy(dir)?;
    Ok(process(crashgate("ledger").arg(verb).arg(copy.path()), input)?.0)
}

fn generate(scale: i64, name_length: usize) -> Result<TempDir> {
    let (dir, mut open) = (TempDir::new()?, None::<(String, BufWriter<File>)>);
    let close = |(_, file): (String, BufWriter<File>)| anyhow::Ok(file.into_inner()?.sync_all()?);
    for number in 0..CALLS * scale {
        let (at, line) = call(number, START_MS + number * DAYS * DAY_MS / CALLS)?;
        let name = &at[..name_length];
        open.take_if(|(current, _)| current != name)
            .map(close)
            .transpose()?;
        let (_, file) = match &mut open {
            Some(open) => open,
            none => none.insert((
                name.into(),
                BufWriter::new(File::create(dir.path().join(format!("{name}.jsonl")))?),
            )),
        };
        writeln!(file, "{line}")?;
    }
    open.map(close).transpose()?;
    Ok(dir)
}

/// Its time and its line.
fn call(number: i64, instant_ms: i64) -> Result<(String, String)> {
    let at = format!("{:.3}", Timestamp::from_millisecond(instant_ms)?);
    let [key, session, count] = [
        scramble(number),
        scramble(("session", number / 200)),
        scramble((number, 1)),
    ];
    let (input, output, read, written) = (count % 90, count % 4001, count % 180_001, count % 9001);
    let line = format!(
        r#"{{"tool":"claude-code","tool_version":"2.1.7","session_id":"{session:016x}{session:016x}","at":"{at}","reasoning":null,"cwd":"/home/dev/projects/shop","git_branch":"main","key":"msg_{key:016x}:req_{count:016x}","agent":"main","model":"large-model-4.5","input":{input},"output":{output},"cache_read":{read},"cache_write":{written},"cache_write_1h":0,"repository_id":"example.com/dev/shop"}}"#
    );
    Ok((at, line))
}
