//! Sweeps a generated history, checks that every timeline still reads the same, and times it.
//!
//!     cargo run --release --example events_sweep -- [THREADS [EVENTS_PER_THREAD]]
//!
//! The databases go in `$TMPDIR`, which should be on the disk to be measured.

mod history;

use std::collections::HashSet;
use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroUsize;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs};

use crashgate::Batch;
use crashgate::events::{Events, PageOptions, SweepOptions};
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// bb's own page size.
const PAGE_EVENTS: usize = 1500;

fn main() -> Result<()> {
    let argument = |position, default| env::args().nth(position).map_or(Ok(default), |text| text.parse());
    let (threads, average) = (argument(1, 2300)?, argument(2, 870)?);
    let folder = tempfile::tempdir()?;
    let (path, plain_path) = (folder.path().join("events.db"), folder.path().join("plain.db"));

    let mut events = Events::at(&path);
    let mut imported = 0;
    for first in (0..threads).step_by(50) {
        let rows = (first..threads.min(first + 50)).flat_map(|number| history::thread(number, average));
        imported += events.import(&Batch::from_lines(rows))?.imported;
    }
    drop(events);
    let file_bytes = fs::copy(&path, &plain_path)?;
    fs::File::open(&plain_path)?.sync_all()?;
    println!("history: {imported} events in {threads} threads, {} MB", file_bytes / 1_000_000);

    let before = read_in_pages(&path)?;
    let started = Instant::now();
    let sweep = Events::at(&path).sweep(&SweepOptions::default())?;
    let sweep_time = started.elapsed();
    println!(
        "sweep: {} rows removed in {} transactions, {sweep_time:.1?}; longest {:.1?}; {} MB of whole pages freed",
        sweep.work.removed,
        sweep.advances,
        Duration::from_micros(sweep.longest_transaction_us),
        sweep.freed_bytes / 1_000_000
    );

    let after = read_in_pages(&path)?;
    if before.digests != after.digests {
        return Err("the sweep changed a timeline".into());
    }
    println!("{} pages, all the same: {:.2?} before, {:.2?} after", after.pages, before.time, after.time);

    let plain_time = delete_plainly(&plain_path, &folded_ids(&path)?, sweep.advances as usize)?;
    let ratio = sweep_time.as_secs_f64() / plain_time.as_secs_f64();
    println!("plain deletes in as many transactions: {plain_time:.1?}; the sweep took {ratio:.2} times that");
    Ok(())
}

#[derive(Default)]
struct Reading {
    digests: Vec<u64>,
    pages: usize,
    /// Spent in the store, and not on the digests.
    time: Duration,
}

fn read_in_pages(path: &Path) -> Result<Reading> {
    let (mut events, mut reading) = (Events::at(path), Reading::default());
    for thread in events.threads()? {
        let (mut options, mut hasher) = (PageOptions::default(), DefaultHasher::new());
        options.budget = NonZeroUsize::new(PAGE_EVENTS);
        loop {
            let started = Instant::now();
            let page = events.page(&thread, &options)?;
            reading.time += started.elapsed();
            reading.pages += 1;
            for mut event in page.events {
                let mut data: Value = serde_json::from_str(&event.data)?;
                if event.event_type == "item/commandExecution/outputDelta" {
                    data["delta"] = json!("");
                }
                data.sort_all_objects();
                event.data = data.to_string();
                serde_json::to_string(&event)?.hash(&mut hasher);
            }
            options.cursor = page.next;
            if options.cursor.is_none() {
                break;
            }
        }
        reading.digests.push(hasher.finish());
    }
    Ok(reading)
}

/// The ids of the rows that the sweep deleted, in its order.
fn folded_ids(path: &Path) -> Result<Vec<String>> {
    let (mut events, mut ids) = (Events::at(path), Vec::new());
    for thread in events.threads()? {
        let stored: HashSet<_> = events.export(&thread)?.into_iter().map(|row| row.event.id).collect();
        ids.extend(
            events.timeline(&thread)?.into_iter().map(|event| event.id).filter(|id| !stored.contains(id)),
        );
    }
    Ok(ids)
}

/// The floor: only the deletes, as durable as the sweep's.
fn delete_plainly(path: &Path, ids: &[String], transactions: usize) -> Result<Duration> {
    let started = Instant::now();
    let mut sql = rusqlite::Connection::open(path)?;
    sql.execute_batch("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")?;
    for number in 0..transactions {
        let transaction = sql.transaction()?;
        for id in &ids[ids.len() * number / transactions..ids.len() * (number + 1) / transactions] {
            transaction.prepare_cached("DELETE FROM events WHERE id = ?")?.execute([id])?;
        }
        transaction.commit()?;
    }
    drop(sql);
    Ok(started.elapsed())
}
