//! `queue compact` beside DuckDB and Node.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::measure::{
    baseline, crashgate, digest, growth, linked_copy, medians, peer, process, scramble, tmpfs,
};
use crate::table::{Amount, Target, row};

const LINES: u64 = 1_000_000;
const FILE: &str = "queue.jsonl";

pub fn run() -> Result<()> {
    let (usual, mut outputs) = (generate(LINES)?, BTreeSet::new());
    let [ours, duckdb, node] = medians(5, |contender| {
        let copy = linked_copy(usual.path())?;
        let file = copy.path().join(FILE);
        let cost = match contender {
            0 => process(crashgate("queue compact").arg(file), None)?.0,
            1 => peer(baseline("python3", "duckdb_queue.py").arg(file), None)?,
            _ => peer(baseline("node", "queue.mjs").arg(file), None)?,
        };
        outputs.insert(digest(copy.path())?);
        Ok(cost)
    })?;
    ensure!(outputs.len() == 1, "the compacted files differ");
    let megabytes = usual.path().join(FILE).metadata()?.len() / 1_000_000;
    let work = format!("`queue compact`, 1M lines, {megabytes} MB, 160,000 keys, on tmpfs");
    row(
        &work,
        ours.time,
        ("DuckDB", duckdb.time),
        Target::Faster(3.0),
    );
    row(
        "the same",
        ours.time,
        ("Node", node.time),
        Target::Faster(8.0),
    );
    let [our_peak, their_peak] = [ours, duckdb].map(|cost| Amount::Bytes(cost.peak_bytes));
    row(
        "its memory",
        our_peak,
        ("DuckDB", their_peak),
        Target::AtMost(0.2),
    );

    let large = generate(10 * LINES)?;
    let [large] = medians(3, |_| {
        let copy = linked_copy(large.path())?;
        Ok(process(crashgate("queue compact").arg(copy.path().join(FILE)), None)?.0)
    })?;
    growth("`queue compact`, 10M lines", large, ours, 10.0);
    Ok(())
}

/// Every key once, and then keys in no order.
fn generate(lines: u64) -> Result<TempDir> {
    let (dir, keys) = (tmpfs()?, lines * 16 / 100);
    let mut file = BufWriter::new(File::create(dir.path().join(FILE))?);
    for line in 0..lines {
        let key = if line < keys {
            line
        } else {
            scramble(line) % keys
        };
        let source = ["claude", "codex", "gemini", "cursor"][key as usize % 4];
        let (model, hour) = (
            key / 4 % 10,
            jiff::Timestamp::from_second((key / 40 * 1800) as i64 + 1_735_689_600)?,
        );
        let [input, cached, created, output, reasoning] =
            [900_000, 9_000_000, 900_000, 90_000, 9000].map(|most| scramble((line, most)) % most);
        let total = input + cached + created + output + reasoning;
        writeln!(
            file,
            r#"{{"source":"{source}","model":"large-model-{model}.5-20260101-preview","hour_start":"{hour:.3}","input_tokens":{input},"cached_input_tokens":{cached},"cache_creation_input_tokens":{created},"output_tokens":{output},"reasoning_output_tokens":{reasoning},"total_tokens":{total},"billable_total_tokens":{total},"conversation_count":{}}}"#,
            line % 40
        )?;
    }
    file.flush()?;
    Ok(dir)
}
