//! The row logs beside smaller stores, and beside their bare writes and syncs.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use crashgate::Batch;
use crashgate::rows::Store;
use tempfile::TempDir;

use crate::measure::{crashgate, medians, memory_growth, process, timed};
use crate::table::{Amount, Target, row};

const RECORD_BYTES: usize = 1700;
const MANIFEST_BYTES: usize = 300;

pub fn run() -> Result<()> {
    warm_update()?;
    bytes_written()?;
    let (large, tiny) = (filled(30, 5000)?, filled(30, 1)?);
    let [large, tiny] = medians(301, |which| {
        let (time, listed) = timed(|| Ok(Store::at([&large, &tiny][which].0.path()).list()?))?;
        ensure!(listed.len() == 30, "a work is not listed");
        Ok(time)
    })?;
    row(
        "Rows: listing 30 works of 5,000 rows",
        large,
        ("30 tiny works", tiny),
        Target::AtMost(1.2),
    );

    let stores = [filled(100, 2000)?.0, filled(10, 2000)?.0];
    let [large, usual] = medians(3, |which| {
        Ok(process(crashgate("rows settle").arg(stores[which].path()), None)?.0)
    })?;
    memory_growth("Rows: settle of 100 works of 2,000 rows", large, usual, 2.0);
    Ok(())
}

fn warm_update() -> Result<()> {
    let (stores, bare, mut version) = ([filled(1, 20_000)?, filled(1, 200)?], TempDir::new()?, 0);
    let [large, small, bare] = medians(301, |which| {
        version += 1;
        let batch = Batch::from_lines([request(0, version % 200, version)]);
        let update = || match stores.get(which) {
            Some((_, store)) => Ok(store.apply(&batch)?.changes.rows_written),
            None => bare_commit(bare.path()).map(|()| 1),
        };
        let (time, rows_written) = timed(update)?;
        ensure!(rows_written == 1, "an update wrote {rows_written} rows");
        Ok(time)
    })?;
    row(
        "Rows: an update of a work of 20,000 rows, with a warm cache",
        large,
        ("at 200 rows", small),
        Target::AtMost(1.2),
    );
    row(
        "The same update",
        large,
        ("its bare writes and syncs", bare),
        Target::AtMost(1.5),
    );
    Ok(())
}

fn bare_commit(dir: &Path) -> Result<()> {
    for (name, bytes) in [
        ("journal", RECORD_BYTES),
        ("log", RECORD_BYTES),
        ("new", MANIFEST_BYTES),
    ] {
        let mut file = File::options()
            .create(true)
            .append(true)
            .open(dir.join(name))?;
        file.write_all(&vec![b'x'; bytes])?;
        file.sync_data()?;
    }
    fs::rename(dir.join("new"), dir.join("manifest"))?;
    Ok(File::open(dir)?.sync_all()?)
}

fn bytes_written() -> Result<()> {
    let written = || {
        let counters = fs::read_to_string("/proc/self/io")?;
        let count = counters
            .lines()
            .find_map(|line| line.strip_prefix("wchar: "))
            .context("no wchar")?;
        anyhow::Ok(count.parse::<u64>()?)
    };
    let (dir, before) = (TempDir::new()?, written()?);
    Store::at(dir.path()).apply(&Batch::from_lines(
        (0..2000).map(|number| request(0, number, 0)),
    ))?;
    let work = "Rows: bytes written to grow a work to 2,000 requests of 1.7 KB, one commit each";
    row(
        work,
        Amount::Bytes(written()? - before),
        ("the bound", Amount::Bytes(19_000_000)),
        Target::AtMost(1.0),
    );
    Ok(())
}

/// A store whose cache is warm.
fn filled(works: usize, rows: usize) -> Result<(TempDir, Store)> {
    let dir = TempDir::new()?;
    let store = Store::at(dir.path()).committing_every(usize::MAX);
    // A work's first update reads every journal, so all begin while those are short.
    for numbers in [0..1, 1..rows] {
        for work in 0..works {
            store.apply(&Batch::from_lines(
                numbers.clone().map(|number| request(work, number, 0)),
            ))?;
        }
    }
    Ok((dir, store))
}

fn request(work: usize, number: usize, version: usize) -> String {
    let start = format!(
        r#"{{"version":1,"type":"request","workId":"11111111-2222-4333-8444-{work:012}","sessionId":"s{work}","requestId":"r{number}","startedAt":"2026-01-05T10:00:00Z","attempt":{version},"note":""#
    );
    format!("{start:x<width$}\"}}", width = RECORD_BYTES - 2)
}
