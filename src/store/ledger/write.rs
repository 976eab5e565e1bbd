//! The writes of an update, in the order in which they must be called.
//!
//! Damage is saved first. Then records arrive in their days, and that is committed. Only then do
//! their other copies leave. Whatever threads write a day, it is renamed after its own sync, and
//! days are renamed in date order.

use std::collections::BTreeSet;

use super::calendar::{Period, month_file_name};
use super::plan::{NewDay, Plan};
use super::{DAMAGED_LOG, Ledger, Rules};
use crate::Result;
use crate::store::disk::{Lock, Open, TEMPORARY_SUFFIX};
use crate::store::parallel::{self, WORKERS_MAX};
use crate::store::sizes::Sizes;

const FILE_MODE: u32 = 0o600;

impl<R: Rules> Ledger<R> {
    /// Clears up after a killed writer, and saves `damage`. `read` are the files that the update rests on.
    pub(super) fn prepare<'n>(
        &self,
        listing: &[String],
        read: impl Iterator<Item = &'n str>,
        damage: &BTreeSet<&[u8]>,
        lock: &Lock,
    ) -> Result<()> {
        for name in listing {
            if let Some(orphan) = name.strip_suffix(TEMPORARY_SUFFIX) {
                self.disk.sweep_temporary(&self.dir.join(orphan))?;
            }
        }
        for name in read {
            self.disk
                .sync_dir_behind_link(&self.dir.join(name), "ledger.linked")?;
        }
        self.save_damage(damage, lock)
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

    pub(super) fn write_arrivals(&self, plan: &Plan<'_>, lock: &Lock) -> Result<()> {
        let disk = &self.disk;
        let dir = &self.dir;
        let is_month = |name: &&str| Period::of(name) == Some(Period::Month);
        if plan.removals.iter().any(is_month) {
            disk.begin("ledger.split", dir)?;
        }
        let write_and_sync = |day: &NewDay<'_>| {
            // A new day that is split off a month may be read by whoever could read the month.
            let path = dir.join(&day.name);
            let month = month_file_name(&day.name);
            let is_split_off =
                plan.removals.contains(&month.as_str()) && disk.stat(&path)?.is_none();
            let predecessor = if is_split_off {
                dir.join(month)
            } else {
                path.clone()
            };
            let mut replacement =
                disk.begin_replacement_like(&path, &predecessor, FILE_MODE, "ledger.arrive")?;
            replacement.write(&day.bytes())?;
            replacement.sync().map(|()| replacement)
        };
        let bytes: u64 = plan.arrivals.iter().map(|day| day.len).sum();
        let workers = if bytes < disk.sizes.parallel_write_bytes {
            1
        } else {
            // They mostly wait for the disk, so there may be more of them than cores.
            disk.sizes.workers.unwrap_or(WORKERS_MAX)
        };
        let sizes = Sizes {
            workers: Some(workers),
            ..disk.sizes
        };
        parallel::in_order(&plan.arrivals, sizes, write_and_sync, |synced| {
            synced?.commit(lock)
        })?;
        plan.relied_on
            .iter()
            .try_for_each(|name| self.sync_unchanged(name))
    }

    /// Makes a file durable that we did not write. The original never syncs what it writes.
    pub(super) fn sync_unchanged(&self, name: &str) -> Result<()> {
        match self.disk.open(&self.dir.join(name), Open::Read)? {
            Some((file, _)) => self.disk.sync_file(&file, "ledger.unchanged"),
            None => Ok(()),
        }
    }

    /// The commit point. It is needed even with no arrival: a killed writer may have renamed and not synced.
    pub(super) fn commit_arrivals(&self) -> Result<()> {
        self.disk.sync_dir(&self.dir, "ledger.arrive")
    }

    pub(super) fn write_departures(&self, plan: &Plan<'_>, lock: &Lock) -> Result<()> {
        for day in &plan.departures {
            let path = self.dir.join(&day.name);
            self.disk
                .replace(&path, &day.bytes(), FILE_MODE, lock, "ledger.leave")?;
        }
        Ok(())
    }

    pub(super) fn finish_departures(
        &self,
        removals: &[impl AsRef<str>],
        lock: &Lock,
    ) -> Result<()> {
        for name in removals {
            self.disk
                .retire(&self.dir.join(name.as_ref()), lock, "ledger.leave")?;
        }
        self.disk.sync_dir(&self.dir, "ledger.leave")
    }
}
