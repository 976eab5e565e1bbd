//! `queue compact` beside DuckDB and Node, and an append beside a bare write and sync.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use crashgate::Batch;
use crashgate::queue::Queue;
use tempfile::{NamedTempFile, TempDir};

use crate::measure::{
    Cost, baseline, crashgate, digest, linked_copy, medians, memory_growth, peer, process,
    scramble, timed, tmpfs,
};
use crate::table::{Amount, Target, row};

const LINES: u64 = 1_000_000;
const FILE: &str = "queue.jsonl";

/// The members of a line that follow its key.
type Members = fn(u64) -> String;

pub fn run() -> Result<()> {
    let [ours, duckdb, node] = compare("1M lines of counts", generate(LINES, counts)?.path())?;
    let work = "The same compaction";
    row(work, ours.time, ("Node", node.time), Target::Faster(8.0));
    let [our_peak, their_peak] = [ours, duckdb].map(|cost| Amount::Bytes(cost.peak_bytes));
    row(
        "The memory of that compaction",
        our_peak,
        ("DuckDB", their_peak),
        Target::AtMost(0.2),
    );

    let large = generate(10 * LINES, counts)?;
    let [large] = medians(3, |_| compact(linked_copy(large.path())?.path()))?;
    let work = "`queue compact` of 10M such lines";
    row(
        work,
        large.time,
        ("a tenth", ours.time),
        Target::AtMost(10.0),
    );
    memory_growth(work, large, ours, 10.0);

    compare("2,000 such lines", generate(2000, counts)?.path())?;
    compare(
        "300,000 lines of nested objects and escaped text",
        generate(300_000, messages)?.path(),
    )?;
    append()
}

fn compact(dir: &Path) -> Result<Cost> {
    Ok(process(crashgate("queue compact").arg(dir.join(FILE)), None)?.0)
}

/// Reports our compaction beside the faster peer. Gives the costs of ours, DuckDB's and Node's.
fn compare(lines: &str, dir: &Path) -> Result<[Cost; 3]> {
    let mut outputs = BTreeSet::new();
    let costs = medians(5, |contender| {
        let copy = linked_copy(dir)?;
        let file = copy.path().join(FILE);
        let cost = match contender {
            0 => compact(copy.path())?,
            1 => peer(baseline("python3", "duckdb_queue.py").arg(file), None)?,
            _ => peer(baseline("node", "queue.mjs").arg(file), None)?,
        };
        outputs.insert(digest(copy.path())?);
        Ok(cost)
    })?;
    ensure!(outputs.len() == 1, "the compacted files differ");
    let [ours, duckdb, node] = costs.map(|cost| cost.time);
    let size = Amount::Bytes(dir.join(FILE).metadata()?.len());
    row(
        &format!("`queue compact` of {lines}, {size}, on tmpfs"),
        ours,
        std::cmp::min_by_key(("DuckDB", duckdb), ("Node", node), |peer| peer.1),
        Target::Faster(3.0),
    );
    Ok(costs)
}

fn append() -> Result<()> {
    let line = format!("{}\n", line_of(0, 0, counts)?);
    let (dir, input) = (TempDir::new()?, NamedTempFile::new()?);
    fs::write(&input, &line)?;
    let path = dir.path().join(FILE);
    let bare = || {
        let mut file = File::options().append(true).open(&path)?;
        file.write_all(line.as_bytes())?;
        Ok(file.sync_all()?)
    };
    let library = || Ok(Queue::at(&path).append(&Batch::from_lines([line.trim_end()]))?);
    let [command, library, bare] = medians(101, |contender| {
        Ok(match contender {
            0 => {
                process(crashgate("queue append").arg(&path), Some(input.path()))?
                    .0
                    .time
            }
            1 => timed(library)?.0,
            _ => timed(bare)?.0,
        })
    })?;
    for (interface, time) in [("command line", command), ("Rust API", library)] {
        row(
            &format!("Appending one line to a queue, through the {interface}"),
            time,
            ("only a write and a sync", bare),
            Target::None,
        );
    }
    Ok(())
}

/// Every key once, and then keys in no order. There are 16 keys for every 100 lines.
fn generate(lines: u64, members: Members) -> Result<TempDir> {
    let (dir, keys) = (tmpfs()?, lines * 16 / 100);
    let mut file = BufWriter::new(File::create(dir.path().join(FILE))?);
    for line in 0..lines {
        let key = if line < keys {
            line
        } else {
            scramble(line) % keys
        };
        writeln!(file, "{}", line_of(line, key, members)?)?;
    }
    file.flush()?;
    Ok(dir)
}

fn line_of(line: u64, key: u64, members: Members) -> Result<String> {
    let source = ["claude", "codex", "gemini", "cursor"][key as usize % 4];
    let (model, hour) = (
        key / 4 % 10,
        jiff::Timestamp::from_second((key / 40 * 1800) as i64 + 1_735_689_600)?,
    );
    Ok(format!(
        r#"{{"source":"{source}","model":"large-model-{model}.5-20260101-preview","hour_start":"{hour:.3}",{}}}"#,
        members(line)
    ))
}

/// What the scanner's fast path is made for.
fn counts(line: u64) -> String {
    let [input, cached, created, output, reasoning] =
        [900_000, 9_000_000, 900_000, 90_000, 9000].map(|most| scramble((line, most)) % most);
    let total = input + cached + created + output + reasoning;
    format!(
        r#""input_tokens":{input},"cached_input_tokens":{cached},"cache_creation_input_tokens":{created},"output_tokens":{output},"reasoning_output_tokens":{reasoning},"total_tokens":{total},"billable_total_tokens":{total},"conversation_count":{}"#,
        line % 40
    )
}

/// What it is not made for: the spaces of Python's `json.dumps`, fractions, nesting, escapes and other scripts.
fn messages(line: u64) -> String {
    let text = r#"Gr\u00fc\u00dfe, \"世界\"!\n\tpath C:\\tmp and some plain words. "#;
    let text = text.repeat(1 + scramble(line) as usize % 20);
    let cost = (scramble((line, "cost")) % 100_000) as f64 / 7e3;
    format!(
        r#" "cost": {cost}, "done": true, "tags": ["a", "b", null], "message": {{"role": "user", "parts": [{{"text": "{text}", "at": -{line}}}]}}"#
    )
}
