//! An ingest, or the settle of a small ledger: read the files that matter, plan, and carry the plan out.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use super::calendar::{Day, Period, month_of};
use super::fold::{Found, Loaded};
use super::plan::{Plan, Scope};
use super::{Changes, Ledger, Record, Rules};
use crate::Result;
use crate::store::disk::Lock;

/// A day or month file in the listing. Its bytes are read when they are needed.
struct Listed<'n> {
    name: &'n str,
    period: Period,
    bytes: OnceCell<Vec<u8>>,
}

impl<R: Rules> Ledger<R> {
    /// `names` is the directory's listing. Without a lock this is a dry run.
    pub(super) fn update(
        &self,
        names: &[String],
        incoming: Vec<Record<'_>>,
        scope: Scope,
        lock: Option<&Lock>,
    ) -> Result<Changes> {
        let list = |name| {
            Some(Listed {
                name,
                period: Period::of(name)?,
                bytes: OnceCell::new(),
            })
        };
        let listing: Vec<_> = names.iter().map(String::as_str).filter_map(list).collect();
        let mut loaded = self.load(&listing, &incoming, scope, lock)?;
        loaded.found.extend(
            incoming
                .into_iter()
                .map(|record| Found { record, file: None }),
        );
        let plan = Plan::new(&loaded, &self.rules, scope);
        if let Some(lock) = lock {
            let read = loaded.files.iter().map(|file| file.name);
            self.prepare(names, read, &loaded.damage, lock)?;
            self.write_arrivals(&plan, lock)?;
            self.commit_arrivals()?;
            if !plan.departures.is_empty() || !plan.removals.is_empty() {
                self.write_departures(&plan, lock)?;
                self.finish_departures(&plan.removals, lock)?;
            }
        }
        Ok(Changes::of(&loaded, &plan))
    }

    /// Reads the window round the incoming records, and then the true day of each stray record
    /// found, since a day is never rewritten without having been read.
    fn load<'a>(
        &self,
        listing: &'a [Listed<'_>],
        incoming: &[Record<'_>],
        scope: Scope,
        lock: Option<&Lock>,
    ) -> Result<Loaded<'a>> {
        let mut days: BTreeSet<Day> = incoming
            .iter()
            .flat_map(|it| [-1, 0, 1].map(|by| Day(it.day().0 + by)))
            .collect();
        let window: Vec<String> = days
            .iter()
            .filter(|day| day.has_name())
            .map(|day| day.file_name())
            .collect();
        let months = listing
            .iter()
            .filter(|file| file.period == Period::Month)
            .map(|file| month_of(file.name));
        let splitting: Vec<&str> = months
            .filter(|month| window.iter().any(|day| day.starts_with(month)))
            .collect();

        let mut loaded = Loaded::new(self.disk.sizes);
        loop {
            let files_known = loaded.files.len();
            let records_known = loaded.found.len();
            for file in listing.iter().filter(|file| file.bytes.get().is_none()) {
                let in_window =
                    matches!(file.period, Period::Day(Some(day)) if days.contains(&day));
                if scope == Scope::ALL || in_window || splitting.contains(&month_of(file.name)) {
                    lock.map_or(Ok(()), Lock::keep_alive)?;
                    let bytes = self
                        .disk
                        .read(&self.dir.join(file.name))?
                        .unwrap_or_default();
                    loaded.add_file(
                        &self.rules,
                        &self.dir,
                        file.name,
                        file.period,
                        file.bytes.get_or_init(|| bytes),
                    )?;
                }
            }
            if loaded.files.len() == files_known {
                return Ok(loaded);
            }
            let strays = loaded.found[records_known..]
                .iter()
                .filter(|found| !loaded.is_home(found));
            days.extend(strays.map(|found| found.record.day()));
        }
    }
}

impl Changes {
    pub(super) fn of(loaded: &Loaded<'_>, plan: &Plan<'_>) -> Changes {
        let written: BTreeMap<_, _> = plan
            .arrivals
            .iter()
            .chain(&plan.departures)
            .map(|day| (day.name.clone(), day.len))
            .collect();
        let touched = loaded
            .files
            .iter()
            .filter(|it| written.contains_key(it.name) || plan.removals.contains(&it.name));
        Changes {
            added: plan.added,
            updated: plan.updated,
            records: plan.records,
            damaged: loaded.damaged_lines,
            bytes_before: touched.map(|file| file.bytes.len() as u64).sum(),
            bytes_after: written.values().sum(),
            written: written.into_keys().collect(),
            removed: plan.removals.iter().map(|&name| name.into()).collect(),
            ..Changes::default()
        }
    }
}
