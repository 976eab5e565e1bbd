//! The holes in the original ledger's protocol, as planted bugs.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crashgate_gate::{LastStep, PlantedBug, Suite};

use crate::store::disk::{Step, Vfs, parent};
use crashgate_vfs::{Layer, Rename};

pub(super) fn of_the_original() -> Vec<PlantedBug> {
    let about = "Nothing is synced before the monthly file is removed.";
    vec![
        PlantedBug::dropping_syncs("month-removed-unsynced", about, |step| {
            step.site == "ledger.arrive"
        }),
        PlantedBug::in_layer(
            "old-day-first",
            Suite::Crash,
            "A moving call's old day is rewritten before its new day.",
            OldDayFirst::default,
        ),
    ]
}

/// Holds back each day that gains a record until the days that lose one have been replaced.
#[derive(Default)]
struct OldDayFirst {
    last: LastStep,
    held: Mutex<Vec<PathBuf>>,
}

impl OldDayFirst {
    fn waiting_room(day: &Path) -> PathBuf {
        day.with_extension("held")
    }

    fn release(&self, below: &dyn Vfs) -> io::Result<()> {
        for day in self.held.lock().unwrap().drain(..) {
            below.rename(&Self::waiting_room(&day), &day)?;
            below.sync_dir(parent(&day))?;
        }
        Ok(())
    }
}

impl Layer for OldDayFirst {
    fn step(&self, below: &dyn Vfs, step: Step) -> bool {
        self.last.announce(below, step)
    }

    /// Makes the store fall back on the plain rename, which holds the bug.
    fn rename_with(&self, _: &dyn Vfs, _: &Path, _: &Path, _: Rename) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn rename(&self, below: &dyn Vfs, from: &Path, to: &Path) -> io::Result<()> {
        let mut held = self.held.lock().unwrap();
        held.retain(|day| day != to);
        if !self.last.is(|step| step.site == "ledger.arrive") {
            return below.rename(from, to);
        }
        held.push(to.into());
        below.rename(from, &Self::waiting_room(to))
    }

    /// The lease is removed last of all, so nothing is still held back when an update returns.
    fn remove_file(&self, below: &dyn Vfs, path: &Path) -> io::Result<()> {
        self.release(below)?;
        below.remove_file(path)
    }
}
