//! An ingest or a settle: read the files that matter, plan, and carry the plan out.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use super::calendar::{Day, Period, month_file_name, month_of};
use super::fold::{Found, Loaded};
use super::plan::{Plan, Scope};
use super::{Changes, DAMAGED_LOG, Ledger, Record, Rules};
use crate::Result;
use crate::store::disk::{Lock, Open, TEMPORARY_SUFFIX};

const FILE_MODE: u32 = 0o600;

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
            for orphan in names
                .iter()
                .filter_map(|name| name.strip_suffix(TEMPORARY_SUFFIX))
            {
                self.disk.sweep_temporary(&self.dir.join(orphan))?;
            }
            for file in &loaded.files {
                self.disk
                    .sync_dir_behind_link(&self.dir.join(file.name), "ledger.linked")?;
            }
            self.save_damage(&loaded.damage, lock)?;
            self.carry_out(&plan, lock)?;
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
                if scope == Scope::All || in_window || splitting.contains(&month_of(file.name)) {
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

    /// Damaged lines are durable in their own file before any day drops them.
    fn save_damage(&self, damage: &BTreeSet<&[u8]>, lock: &Lock) -> Result<()> {
        if damage.is_empty() {
            return Ok(());
        }
        let path = self.dir.join(DAMAGED_LOG);
        let site = "ledger.damage";
        self.disk.begin(site, &path)?;
        let old = self.disk.read(&path)?.unwrap_or_default();
        let lines: BTreeSet<&[u8]> = old
            .split(|&byte| byte == b'\n')
            .chain(damage.iter().copied())
            .collect();
        let new: Vec<u8> = lines
            .iter()
            .filter(|line| !line.is_empty())
            .flat_map(|line| [line, &b"\n"[..]])
            .flatten()
            .copied()
            .collect();
        if new != old {
            self.disk.replace(&path, &new, FILE_MODE, lock, site)?;
        } else {
            self.disk.sync_dir_behind_link(&path, site)?;
        }
        self.disk.sync_dir(&self.dir, site)
    }

    fn carry_out(&self, plan: &Plan<'_>, lock: &Lock) -> Result<()> {
        let disk = &self.disk;
        let dir = &self.dir;
        if plan
            .removals
            .iter()
            .any(|name| Period::of(name) == Some(Period::Month))
        {
            disk.begin("ledger.split", dir)?;
        }
        for (name, bytes) in &plan.arrivals {
            // A new day that is split off a month may be read by whoever could read the month.
            let day = dir.join(name);
            let month = month_file_name(name);
            let is_split_off =
                plan.removals.contains(&month.as_str()) && disk.stat(&day)?.is_none();
            let predecessor = if is_split_off {
                dir.join(month)
            } else {
                day.clone()
            };
            let replacement =
                disk.begin_replacement_like(&day, &predecessor, FILE_MODE, "ledger.arrive")?;
            replacement.commit_bytes(bytes, lock)?;
        }
        for name in &plan.relied_on {
            // The original never syncs what it writes.
            if let Some((file, _)) = disk.open(&dir.join(name), Open::Read)? {
                disk.sync_file(&file, "ledger.unchanged")?;
            }
        }
        // Even with no arrival: a killed writer may have renamed and not synced.
        disk.sync_dir(dir, "ledger.arrive")?;
        if plan.departures.is_empty() && plan.removals.is_empty() {
            return Ok(());
        }
        for (name, bytes) in &plan.departures {
            disk.replace(&dir.join(name), bytes, FILE_MODE, lock, "ledger.leave")?;
        }
        for name in &plan.removals {
            lock.confirm()?;
            disk.remove(&dir.join(name), "ledger.leave")?;
        }
        disk.sync_dir(dir, "ledger.leave")
    }
}

impl Changes {
    fn of(loaded: &Loaded<'_>, plan: &Plan<'_>) -> Changes {
        let written: BTreeMap<_, _> = plan
            .arrivals
            .iter()
            .chain(&plan.departures)
            .map(|(name, bytes)| (name.clone(), bytes.len() as u64))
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
