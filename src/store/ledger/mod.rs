//! The day ledger: one sorted file per UTC day, holding the winning record of each identity.
//!
//! - Each day commits by a rename, and an ingest is durable when it returns.
//! - A record is durable in its new day before it leaves an old day or a monthly file.
//! - After [`Ledger::settle`] the bytes depend only on which records were ever ingested.

mod calendar;
mod calls;
mod fold;
mod groups;
mod plan;
mod rules;
mod settle;
#[cfg(test)]
#[cfg(feature = "verify")]
mod tests;
mod update;
mod write;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use self::calendar::Period;
pub use self::calls::{Calls, DayTotals};
use self::fold::Loaded;
use self::plan::Scope;
pub use self::rules::{Record, Rejection, Rules};
use crate::store::disk::{Disk, Open, Sharing, Stat};
use crate::store::lease::LeaseKind;
use crate::{Batch, Error, Result};

pub(crate) const LEASE_NAME: &str = ".lock";
const DAMAGED_LOG: &str = "damaged.log";
const UNDATED: &str = "it is undated: its time must be a real one with a zone, such as 2026-10-01T10:00:00Z or 2026-10-01 12:00 +02:00";
const DIR_MODE: u32 = 0o700;
/// How often a reader starts over because a writer that knows only the lease changed the files.
const READ_ATTEMPTS_MAX: usize = 50;

/// A folder of day files. It holds nothing open, so any number of handles and processes may share one.
#[derive(Clone)]
pub struct Ledger<R = Calls> {
    disk: Disk,
    dir: PathBuf,
    rules: R,
}

/// What an ingest or a settle did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Changes {
    /// Incoming identities that were not in the files read.
    pub added: u64,
    /// Identities whose stored record lost to an incoming one.
    pub updated: u64,
    /// Incoming lines with no usable time passed over, with [`Batch::skip_invalid`].
    pub undated: u64,
    /// Other invalid incoming lines passed over, with [`Batch::skip_invalid`].
    pub skipped: u64,
    /// Identities now in the files that were read or written. A settle reads all.
    pub records: u64,
    /// Damaged lines moved from those files to `damaged.log`.
    pub damaged: u64,
    /// The day files written.
    pub written: Vec<String>,
    /// The day and month files removed.
    pub removed: Vec<String>,
    /// The earlier size of the files written and removed.
    pub bytes_before: u64,
    /// The size of the files written.
    pub bytes_after: u64,
}

/// What a ledger holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contents {
    /// The winner of each identity, in identity order.
    pub records: Vec<String>,
    /// Damaged lines that are still in day and month files.
    pub damaged: u64,
    /// Records that a newer version wrote, which are kept and not shown.
    pub newer: u64,
}

impl Ledger {
    /// The ledger of AIDD usage records in the folder `dir`. A missing folder is an empty ledger.
    pub fn at(dir: impl Into<PathBuf>) -> Ledger {
        Ledger::on(Disk::real(), dir.into())
    }

    pub(crate) fn on(disk: Disk, dir: PathBuf) -> Ledger {
        Ledger {
            disk,
            dir,
            rules: Calls,
        }
    }

    /// The sums of each day that has a call, in date order.
    pub fn totals(&self) -> Result<Vec<DayTotals>> {
        self.with_loaded(|loaded| {
            let mut days = BTreeMap::new();
            for record in loaded.into_winners(&self.rules) {
                if record.is_newer {
                    continue;
                }
                let day = record.day();
                days.entry(day)
                    .or_insert_with(|| DayTotals {
                        day: day.name(),
                        ..DayTotals::default()
                    })
                    .add(&record);
            }
            days.into_values().collect()
        })
    }
}

impl<R: Rules> Ledger<R> {
    /// The same folder, holding another kind of record.
    pub fn with_rules<Other: Rules>(self, rules: Other) -> Ledger<Other> {
        Ledger {
            disk: self.disk,
            dir: self.dir,
            rules,
        }
    }

    /// Sets how long to wait for another process. The default is a minute.
    pub fn waiting(mut self, patience: Duration) -> Self {
        self.disk.patience = patience;
        self
    }

    /// Folds records in, creating the folder if it is missing.
    ///
    /// Only each record's day and its two neighbours are read. An older copy further away stays
    /// on disk, hidden by the fold, until a settle.
    pub fn ingest(&self, batch: &Batch) -> Result<Changes> {
        self.with_incoming(batch, |incoming| {
            let existed = self.disk.stat(&self.dir)?.is_some();
            if !existed {
                self.disk.make_dir(&self.dir, DIR_MODE)?;
            }
            let lock = self
                .disk
                .lock(&self.dir, &self.dir.join(LEASE_NAME), LeaseKind::Ledger)?;
            let names = self.disk.list(&self.dir)?;
            if existed && !names.iter().any(|name| Period::of(name).is_some()) {
                self.disk.make_dir(&self.dir, DIR_MODE)?;
            }
            self.update(&names, incoming, Scope::Touched, Some(&lock))
        })
    }

    /// Says what [`ingest`](Ledger::ingest) would do, and changes nothing.
    pub fn plan_ingest(&self, batch: &Batch) -> Result<Changes> {
        self.with_incoming(batch, |incoming| {
            self.dry_run(|names| self.update(names, incoming, Scope::Touched, None))
        })
    }

    /// Brings every file to its canonical bytes: splits months, drops superseded copies, moves
    /// misfiled records to their days and damaged lines to `damaged.log`.
    pub fn settle(&self) -> Result<Changes> {
        if self.disk.stat(&self.dir)?.is_none() {
            return Ok(Changes::default());
        }
        let lock = self
            .disk
            .lock(&self.dir, &self.dir.join(LEASE_NAME), LeaseKind::Ledger)?;
        self.settle_listed(&self.disk.list(&self.dir)?, Some(&lock))
    }

    /// Says what [`settle`](Ledger::settle) would do, and changes nothing.
    pub fn plan_settle(&self) -> Result<Changes> {
        self.dry_run(|names| self.settle_listed(names, None))
    }

    /// Folds every day and month file. The answer is the same before and after a settle.
    pub fn read(&self) -> Result<Contents> {
        self.with_loaded(|loaded| {
            let damaged = loaded.damaged_lines;
            let winners = loaded.into_winners(&self.rules).into_iter();
            let (newer, mut known): (Vec<_>, Vec<_>) = winners.partition(|record| record.is_newer);
            known.sort_unstable_by(|a, b| a.identity.cmp(&b.identity));
            Contents {
                records: known
                    .into_iter()
                    .map(|record| record.text.into_owned())
                    .collect(),
                damaged,
                newer: newer.len() as u64,
            }
        })
    }

    /// Validates a batch, and adds what it passed over to the changes that `update` makes.
    fn with_incoming(
        &self,
        batch: &Batch,
        update: impl FnOnce(Vec<Record<'_>>) -> Result<Changes>,
    ) -> Result<Changes> {
        let mut undated = 0;
        let (records, rejected) = batch.validate(|line| match rules::admit(&self.rules, line) {
            Ok(record) => self.rules.check_incoming(line, &record).map(|()| record),
            Err(Rejection::Undated) => {
                undated += 1;
                Err(UNDATED.into())
            }
            Err(Rejection::Invalid(cause) | Rejection::Newer { cause, .. }) => Err(cause),
        })?;
        Ok(Changes {
            undated,
            skipped: rejected - undated,
            ..update(records)?
        })
    }

    /// Gives `plan` the folder's listing, and keeps our own writers out meanwhile.
    fn dry_run(&self, plan: impl FnOnce(&[String]) -> Result<Changes>) -> Result<Changes> {
        let _lock = self
            .disk
            .stat(&self.dir)?
            .map(|_| self.disk.lock_dir(&self.dir, Sharing::Shared))
            .transpose()?;
        plan(&self.disk.list(&self.dir)?)
    }

    fn with_loaded<T>(&self, view: impl FnOnce(Loaded<'_>) -> T) -> Result<T> {
        let files = self.snapshot()?;
        let mut loaded = Loaded::new(self.disk.sizes);
        for file in &files {
            loaded.add_file(&self.rules, &self.dir, &file.name, file.period, &file.bytes)?;
        }
        Ok(view(loaded))
    }

    /// Every day and month file, as they all were at one moment.
    fn snapshot(&self) -> Result<Vec<FileContent>> {
        if self.disk.stat(&self.dir)?.is_none() {
            return Ok(Vec::new());
        }
        let _lock = self.disk.lock_dir(&self.dir, Sharing::Shared)?;
        for _ in 0..READ_ATTEMPTS_MAX {
            if let Some(files) = self.try_snapshot()? {
                return Ok(files);
            }
        }
        Err(Error::busy(&self.dir, "its files keep changing"))
    }

    /// `None` if a writer that knows only the lease changed a file meanwhile.
    fn try_snapshot(&self) -> Result<Option<Vec<FileContent>>> {
        let list = || -> Result<Vec<_>> {
            let names = self.disk.list(&self.dir)?.into_iter();
            Ok(names
                .filter_map(|name| Some((Period::of(&name)?, name)))
                .collect())
        };
        let listing = list()?;
        let mut files = Vec::new();
        for (period, name) in &listing {
            let Some((file, stat)) = self.disk.open(&self.dir.join(name), Open::Read)? else {
                return Ok(None);
            };
            let bytes = self.disk.read_range(&file, 0..stat.len)?;
            files.push(FileContent {
                name: name.clone(),
                period: *period,
                stat,
                bytes,
            });
        }
        for file in &files {
            if self.disk.stat(&self.dir.join(&file.name))? != Some(file.stat) {
                return Ok(None);
            }
        }
        Ok((list()? == listing).then_some(files))
    }
}

/// A day or month file, as a reader found it.
struct FileContent {
    name: String,
    period: Period,
    stat: Stat,
    bytes: Vec<u8>,
}
