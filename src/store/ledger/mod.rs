//! The day ledger: one sorted file per UTC day, holding the winning record of each identity.
//!
//! - Each day commits by a rename, and an ingest is durable when it returns.
//! - A record is durable in its new day before it leaves an old day or a monthly file.
//! - After [`Ledger::settle`] the bytes depend only on which records were ever ingested.

mod calendar;
mod calls;
mod fold;
mod plan;
mod rules;
#[cfg(test)]
#[cfg(feature = "verify")]
mod tests;
mod update;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use self::calendar::Period;
pub use self::calls::{Calls, DayTotals};
use self::fold::Holdings;
use self::plan::Scope;
pub use self::rules::{Record, Rejection, Rules};
use crate::store::disk::{Disk, LeaseKind, Open, Sharing};
use crate::{Batch, Error, Result};

pub(crate) const LEASE_NAME: &str = ".lock";
const DAMAGED_LOG: &str = "damaged.log";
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
    /// Incoming lines with no usable time. They are not stored.
    pub undated: u64,
    /// Invalid incoming lines passed over, with [`Batch::skip_invalid`].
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
        self.with_holdings(|holdings| {
            let mut days = BTreeMap::new();
            for record in holdings.into_winners(&self.rules) {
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
        self.with_incoming(batch, |incoming| self.rehearse(incoming, Scope::Touched))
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
        self.update(
            &self.disk.list(&self.dir)?,
            Vec::new(),
            Scope::All,
            Some(&lock),
        )
    }

    /// Says what [`settle`](Ledger::settle) would do, and changes nothing.
    pub fn plan_settle(&self) -> Result<Changes> {
        self.rehearse(Vec::new(), Scope::All)
    }

    /// Folds every day and month file. The answer is the same before and after a settle.
    pub fn read(&self) -> Result<Contents> {
        self.with_holdings(|holdings| {
            let damaged = holdings.damaged_lines;
            let mut winners = holdings.into_winners(&self.rules);
            winners.sort_unstable_by(|a, b| a.identity.cmp(&b.identity));
            Contents {
                records: winners
                    .into_iter()
                    .map(|record| record.text.into_owned())
                    .collect(),
                damaged,
            }
        })
    }

    fn with_incoming(
        &self,
        batch: &Batch,
        update: impl FnOnce(Vec<Record<'_>>) -> Result<Changes>,
    ) -> Result<Changes> {
        let (lines, skipped) = batch.validate(|line| match rules::admit(&self.rules, line) {
            Ok(record) => Ok(Some(record)),
            Err(Rejection::Undated) => Ok(None),
            Err(Rejection::Invalid(cause)) => Err(cause),
        })?;
        let undated = lines.iter().filter(|record| record.is_none()).count() as u64;
        Ok(Changes {
            undated,
            skipped,
            ..update(lines.into_iter().flatten().collect())?
        })
    }

    fn rehearse(&self, incoming: Vec<Record<'_>>, scope: Scope) -> Result<Changes> {
        let _lock = self
            .disk
            .stat(&self.dir)?
            .map(|_| self.disk.lock_dir(&self.dir, Sharing::Shared))
            .transpose()?;
        self.update(&self.disk.list(&self.dir)?, incoming, scope, None)
    }

    fn with_holdings<T>(&self, view: impl FnOnce(Holdings<'_>) -> T) -> Result<T> {
        let (files, mut holdings) = (self.snapshot()?, Holdings::default());
        for (name, period, bytes) in &files {
            holdings.add_sheet(&self.rules, &self.dir, name, *period, bytes)?;
        }
        Ok(view(holdings))
    }

    /// Every day and month file, as they all were at one moment.
    fn snapshot(&self) -> Result<Vec<(String, Period, Vec<u8>)>> {
        if self.disk.stat(&self.dir)?.is_none() {
            return Ok(Vec::new());
        }
        let _lock = self.disk.lock_dir(&self.dir, Sharing::Shared)?;
        let list = || {
            let names = self.disk.list(&self.dir)?.into_iter();
            Ok(names
                .filter_map(|name| Some((Period::of(&name)?, name)))
                .collect::<Vec<_>>())
        };
        for _ in 0..READ_ATTEMPTS_MAX {
            let (listing, mut files, mut stats) = (list()?, Vec::new(), Vec::new());
            for (period, name) in &listing {
                let opened = self.disk.open(&self.dir.join(name), Open::Read)?;
                stats.push(opened.as_ref().map(|(_, stat)| *stat));
                if let Some((file, stat)) = opened {
                    files.push((
                        name.clone(),
                        *period,
                        self.disk.read_range(&file, 0..stat.len)?,
                    ));
                }
            }
            let stats_now = listing
                .iter()
                .map(|(_, name)| self.disk.stat(&self.dir.join(name)));
            if stats_now.collect::<Result<Vec<_>>>()? == stats && list()? == listing {
                return Ok(files);
            }
        }
        Err(Error::Busy {
            path: self.dir.clone(),
            cause: "its files keep changing".into(),
        })
    }
}
