//! The ways in which a manifest and its logs can get out of order, as planted bugs.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use crashgate_gate::{LastStep, PlantedBug, Suite};

use crate::store::disk::{File, Open, Step, Vfs};
use crashgate_vfs::Layer;

pub(super) fn of_this_layout() -> Vec<PlantedBug> {
    vec![
        PlantedBug::in_layer(
            "manifest-before-log",
            Suite::Crash,
            "The manifest is renamed before its logs are synced.",
            || LateSync::of("rows.log.sync-file"),
        ),
        PlantedBug::in_layer(
            "old-generation-first",
            Suite::Crash,
            "The old generation is deleted before the new manifest is durable.",
            || LateSync::of("rows.commit.sync-dir"),
        ),
        // A new process syncs this folder anyway. It matters when a writer dies beside one that lives on.
        PlantedBug::dropping_step("rows.unchanged.sync-dir").for_check(super::closures::HANDLES),
        PlantedBug::in_layer(
            "lose-row",
            Suite::Model,
            "A replay misses the last record of a journal.",
            || ShortJournals,
        ),
        PlantedBug::in_layer(
            "roll-row-back",
            Suite::Model,
            "Maintenance lets the order of the journals' names decide, not the stored row.",
            ReplayOrderDecides::default,
        ),
    ]
}

/// Puts the syncs of one step off until the lock is released. They still come before the
/// acknowledgement, so only their order is wrong.
struct LateSync {
    step: &'static str,
    last: LastStep,
    /// With whether each is a folder.
    owed: Mutex<Vec<(PathBuf, bool)>>,
}

impl LateSync {
    fn of(step: &'static str) -> LateSync {
        LateSync {
            step,
            last: LastStep::default(),
            owed: Mutex::default(),
        }
    }

    fn puts_off(&self, path: &Path, is_dir: bool) -> bool {
        let late = self.last.is(|step| step.to_string() == self.step);
        self.owed
            .lock()
            .unwrap()
            .extend(late.then(|| (path.into(), is_dir)));
        late
    }
}

impl Layer for LateSync {
    fn step(&self, below: &dyn Vfs, step: Step) -> bool {
        self.last.announce(below, step)
    }

    fn sync_file(&self, below: &dyn Vfs, file: &File) -> io::Result<()> {
        if self.puts_off(&file.path, false) {
            Ok(())
        } else {
            below.sync_file(file)
        }
    }

    fn sync_dir(&self, below: &dyn Vfs, dir: &Path) -> io::Result<()> {
        if self.puts_off(dir, true) {
            Ok(())
        } else {
            below.sync_dir(dir)
        }
    }

    fn remove_dir(&self, below: &dyn Vfs, lease: &Path) -> io::Result<()> {
        for (path, is_dir) in self.owed.lock().unwrap().drain(..) {
            if is_dir {
                below.sync_dir(&path)?;
            } else if let Ok(file) = below.open(&path, Open::Read) {
                below.sync_file(&file)?;
            }
        }
        below.remove_dir(lease)
    }
}

/// Shows a reader of a whole journal blanks in place of its last line, unless that is its only one.
struct ShortJournals;

impl Layer for ShortJournals {
    fn read_at(
        &self,
        below: &dyn Vfs,
        file: &File,
        buffer: &mut [u8],
        offset: u64,
    ) -> io::Result<usize> {
        let read = below.read_at(file, buffer, offset)?;
        if file
            .path
            .parent()
            .is_some_and(|dir| dir.ends_with("work-attribution"))
            && let Some(lines) = buffer[..read].strip_suffix(b"\n")
            && let Some(last_start) = memchr::memrchr(b'\n', lines)
        {
            buffer[last_start + 1..read - 1].fill(b' ');
        }
        Ok(read)
    }
}

/// Hides the requests log from a writer that has just read the journals, until its update ends.
/// It then has only replay order to go by.
#[derive(Default)]
struct ReplayOrderDecides {
    is_hiding: AtomicBool,
}

impl Layer for ReplayOrderDecides {
    fn step(&self, below: &dyn Vfs, step: Step) -> bool {
        match step.site {
            "rows.replay" => self.is_hiding.store(true, Ordering::Relaxed),
            "rows.commit" | "rows.unchanged" => self.is_hiding.store(false, Ordering::Relaxed),
            _ => {}
        }
        below.step(step)
    }

    fn open(&self, below: &dyn Vfs, path: &Path, how: Open) -> io::Result<File> {
        let is_requests_log = path.to_string_lossy().contains("/rows/requests.");
        if is_requests_log && how.creates().is_none() && self.is_hiding.load(Ordering::Relaxed) {
            return Err(io::ErrorKind::NotFound.into());
        }
        below.open(path, how)
    }
}
