//! The events sweep beside plain SQL deletes, and timeline pages before it and after.

use std::collections::HashSet;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroUsize;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use crashgate::Batch;
use crashgate::events::{Events, PageOptions};
use serde_json::{Value, json};

use crate::history;
use crate::measure::{Cost, crashgate, memory_growth, process};
use crate::table::{Target, row};

const THREADS: usize = 2300;
const EVENTS_PER_THREAD: usize = 870;
/// bb's own page size.
const PAGE_EVENTS: usize = 1500;

pub fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [path, plain_path, small_path] =
        ["events.db", "plain.db", "small.db"].map(|name| folder.path().join(name));
    generate(&small_path, THREADS / 10)?;
    let (small, _) = sweep(&small_path)?;

    let imported = generate(&path, THREADS)?;
    let file_bytes = fs::copy(&path, &plain_path)?;
    fs::File::open(&plain_path)?.sync_all()?;
    let before = read_in_pages(&path)?;
    let (cost, said) = sweep(&path)?;
    let after = read_in_pages(&path)?;
    ensure!(
        before.digests == after.digests,
        "the sweep changed a timeline"
    );

    let count = |name: &str| {
        said[name]
            .as_u64()
            .with_context(|| format!("the sweep did not say {name}"))
    };
    let plain = delete_plainly(
        &plain_path,
        &folded_ids(&path)?,
        count("advances")? as usize,
    )?;
    let work = format!(
        "Events: the sweep of {} rows of {imported}, in {} transactions, the longest {} ms; {} of {} MB freed",
        count("removed")?,
        count("advances")?,
        count("longest_transaction_us")? / 1000,
        count("freed_bytes")? / 1_000_000,
        file_bytes / 1_000_000
    );
    row(
        &work,
        cost.time,
        ("plain deletes", plain),
        Target::AtMost(3.0),
    );
    let work = format!(
        "Events: reading all {} timeline pages after that sweep",
        after.pages
    );
    row(
        &work,
        after.time,
        ("before it", before.time),
        Target::AtMost(1.0),
    );
    memory_growth("Events: that sweep", cost, small, 10.0);
    Ok(())
}

fn generate(path: &Path, threads: usize) -> Result<u64> {
    let (mut events, mut imported) = (Events::at(path), 0);
    for first in (0..threads).step_by(50) {
        let numbers = first..threads.min(first + 50);
        let rows = numbers.flat_map(|number| history::thread(number, EVENTS_PER_THREAD));
        imported += events.import(&Batch::from_lines(rows))?.imported;
    }
    Ok(imported)
}

fn sweep(path: &Path) -> Result<(Cost, Value)> {
    let (cost, said) = process(crashgate("events sweep --json").arg(path), None)?;
    Ok((cost, serde_json::from_str(&said)?))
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
        let stored: HashSet<_> = events
            .export(&thread)?
            .into_iter()
            .map(|row| row.event.id)
            .collect();
        ids.extend(
            events
                .timeline(&thread)?
                .into_iter()
                .map(|event| event.id)
                .filter(|id| !stored.contains(id)),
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
            transaction
                .prepare_cached("DELETE FROM events WHERE id = ?")?
                .execute([id])?;
        }
        transaction.commit()?;
    }
    drop(sql);
    Ok(started.elapsed())
}
