//! Planted bugs that several of our layouts share, beside those that the gate knows for any store.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use crashgate_gate::report::Property;
use crashgate_gate::{PlantedBug, Suite};
use crashgate_vfs::{Call, File, KernelLock, Layer, Open, Rename, Sharing, Stat, Vfs};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::leases;
use crate::store::disk::TEMPORARY_SUFFIX;

pub(super) fn losing_a_row() -> PlantedBug {
    let about = "A rewrite leaves out its first line.";
    PlantedBug::in_layer("lose-row", Suite::Model, about, || LoseRow)
        .breaking(&[Property::Kept, Property::Convergent])
}

/// Only a handle that stays open while another process writes can show it.
pub(super) fn remembering_a_read() -> PlantedBug {
    let about = "A handle remembers how long a data file was, until it changes that file itself.";
    PlantedBug::in_layer(
        "stale-length",
        Suite::Faults,
        about,
        RemembersLengths::default,
    )
    .breaking(&[Property::Kept, Property::Readable])
}

/// Bugs of a layout that appends, one for each kind of fault that shows it.
pub(super) fn of_appends() -> Vec<PlantedBug> {
    vec![
        PlantedBug::in_layer(
            "short-write-counted-whole",
            Suite::Faults,
            "A write that took some bytes counts as having taken all.",
            || CountsWhole,
        )
        .for_check("faults in a real process"),
        PlantedBug::in_layer(
            "close-unchecked",
            Suite::Faults,
            "Bytes are written through a descriptor that is closed, unchecked, before the sync.",
            || ClosesEarly,
        )
        .for_check("a failed close, SIGINT or SIGTERM in a real process"),
        PlantedBug::in_layer(
            "hasty-signal-handler",
            Suite::Faults,
            "After SIGINT or SIGTERM the process finishes with no more syncs.",
            || Hasty,
        )
        .for_check("a failed close, SIGINT or SIGTERM in a real process"),
        PlantedBug::in_layer(
            "failed-append-kept",
            Suite::Faults,
            "Bytes whose sync failed are not cut off, and the next process builds on them.",
            || NeverCuts,
        )
        .for_check("a failed sync, a reopening, then power loss"),
        PlantedBug::in_layer(
            "stop-at-damage",
            Suite::Model,
            "A damaged line hides all that follows it.",
            || StopsAtDamage,
        )
        .breaking(&[Property::Readable]),
        PlantedBug::in_layer(
            "readers-refused",
            Suite::Faults,
            "A reader is refused once the file exists, with no fault at all.",
            || RefusesReaders,
        )
        .breaking(&[Property::Readable])
        .for_check("a failed call in a read"),
    ]
}

pub(super) fn of_locks() -> Vec<PlantedBug> {
    vec![
        PlantedBug::in_layer(
            "shared-lock",
            Suite::Locks,
            "A writer's kernel lock is a shared one.",
            || SharesLock,
        )
        .for_check("the kernel lock between real processes"),
        PlantedBug::in_layer(
            "lease-unconfirmed",
            Suite::Locks,
            "The holder goes by what it remembers of its lease.",
            TrustsLease::default,
        )
        .for_check("a lease that lapses under its holder"),
    ]
}

/// Bugs of a layout that reads a file and writes it anew.
pub(super) fn of_rewrites() -> Vec<PlantedBug> {
    vec![
        PlantedBug::in_layer(
            "unopened-is-missing",
            Suite::Faults,
            "A file that cannot be opened is taken for missing.",
            || MissingOnError { at_listing: false },
        ),
        PlantedBug::in_layer(
            "unlisted-is-empty",
            Suite::Faults,
            "A folder that cannot be listed is taken for empty.",
            || MissingOnError { at_listing: true },
        )
        .breaking(&[Property::Readable])
        .for_check("a failed call in a read"),
        PlantedBug::in_layer(
            "unsafe-recovery",
            Suite::Crash,
            "Whoever finds a temporary file of a crash goes on without syncing files.",
            UnsafeRecovery::default,
        )
        .for_check("a second crash inside the recovery"),
    ]
}

struct LoseRow;

impl Layer for LoseRow {
    fn append(&self, below: &dyn Vfs, file: &File, bytes: &[u8]) -> io::Result<usize> {
        let is_rewrite = file.path.to_string_lossy().ends_with(TEMPORARY_SUFFIX);
        let lost = match memchr::memchr(b'\n', bytes) {
            Some(newline) if is_rewrite && newline + 1 < bytes.len() => newline + 1,
            _ => 0,
        };
        Ok(lost + below.append(file, &bytes[lost..])?)
    }
}

#[derive(Default)]
struct RemembersLengths(Mutex<BTreeMap<PathBuf, u64>>);

impl Layer for RemembersLengths {
    fn before(&self, call: Call, path: &Path) -> io::Result<()> {
        if matches!(
            call,
            Call::Write | Call::Truncate | Call::Rename | Call::Remove
        ) {
            self.0.lock().unwrap().remove(path);
        }
        Ok(())
    }

    fn stat_file(&self, below: &dyn Vfs, file: &File) -> io::Result<Stat> {
        let mut stat = below.stat_file(file)?;
        if file.path.extension().is_some_and(|it| it == "jsonl") {
            let mut lengths = self.0.lock().unwrap();
            stat.len = stat
                .len
                .min(*lengths.entry(file.path.clone()).or_insert(stat.len));
        }
        Ok(stat)
    }
}

struct CountsWhole;

impl Layer for CountsWhole {
    fn append(&self, below: &dyn Vfs, file: &File, bytes: &[u8]) -> io::Result<usize> {
        below.append(file, bytes).map(|_| bytes.len())
    }
}

struct ClosesEarly;

impl Layer for ClosesEarly {
    fn append(&self, below: &dyn Vfs, file: &File, bytes: &[u8]) -> io::Result<usize> {
        below.append(&below.open(&file.path, Open::Append)?, bytes)
    }
}

struct Hasty;

impl Hasty {
    /// A simulated process lives inside the gate, which must not get the handler.
    fn is_in_a_hurry(below: &dyn Vfs) -> bool {
        static SIGNALLED: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
            let flag = Arc::<AtomicBool>::default();
            for signal in [SIGINT, SIGTERM] {
                signal_hook::flag::register(signal, flag.clone()).expect("both can be handled");
            }
            flag
        });
        below.pid() == std::process::id() && SIGNALLED.load(Ordering::Relaxed)
    }
}

impl Layer for Hasty {
    /// The first call of every operation, which is where the handler is set.
    fn stat(&self, below: &dyn Vfs, path: &Path) -> io::Result<Stat> {
        Hasty::is_in_a_hurry(below);
        below.stat(path)
    }

    fn sync_file(&self, below: &dyn Vfs, file: &File) -> io::Result<()> {
        if Hasty::is_in_a_hurry(below) {
            Ok(())
        } else {
            below.sync_file(file)
        }
    }

    fn sync_dir(&self, below: &dyn Vfs, dir: &Path) -> io::Result<()> {
        if Hasty::is_in_a_hurry(below) {
            Ok(())
        } else {
            below.sync_dir(dir)
        }
    }
}

struct NeverCuts;

impl Layer for NeverCuts {
    fn truncate(&self, _: &dyn Vfs, _: &File, _: u64) -> io::Result<()> {
        Ok(())
    }
}

struct StopsAtDamage;

impl Layer for StopsAtDamage {
    fn read_at(
        &self,
        below: &dyn Vfs,
        file: &File,
        buffer: &mut [u8],
        offset: u64,
    ) -> io::Result<usize> {
        let read = below.read_at(file, buffer, offset)?;
        let starts_damage = |pair: &[u8]| pair[0] == b'\n' && pair[1].is_ascii_alphabetic();
        if let Some(damage) = buffer[..read].windows(2).position(starts_damage) {
            buffer[damage..read].fill(b'\n');
        }
        Ok(read)
    }
}

struct RefusesReaders;

impl Layer for RefusesReaders {
    fn lock(
        &self,
        below: &dyn Vfs,
        path: &Path,
        sharing: Sharing,
        patience: Duration,
    ) -> io::Result<Option<KernelLock>> {
        match sharing {
            Sharing::Shared => Ok(None),
            Sharing::Exclusive => below.lock(path, sharing, patience),
        }
    }
}

struct SharesLock;

impl Layer for SharesLock {
    fn lock(
        &self,
        below: &dyn Vfs,
        path: &Path,
        _: Sharing,
        patience: Duration,
    ) -> io::Result<Option<KernelLock>> {
        below.lock(path, Sharing::Shared, patience)
    }
}

#[derive(Default)]
struct TrustsLease(Mutex<Option<(PathBuf, Stat)>>);

impl Layer for TrustsLease {
    fn open(&self, below: &dyn Vfs, path: &Path, how: Open) -> io::Result<File> {
        let file = below.open(path, how)?;
        if how.creates().is_some() && path.to_string_lossy().ends_with(leases::SUFFIX) {
            *self.0.lock().unwrap() = Some((path.into(), below.stat_file(&file)?));
        }
        Ok(file)
    }

    fn stat(&self, below: &dyn Vfs, path: &Path) -> io::Result<Stat> {
        match &*self.0.lock().unwrap() {
            Some((lease, stat)) if lease == path => Ok(*stat),
            _ => below.stat(path),
        }
    }
}

struct MissingOnError {
    /// Or else at opening.
    at_listing: bool,
}

impl Layer for MissingOnError {
    fn open(&self, below: &dyn Vfs, path: &Path, how: Open) -> io::Result<File> {
        match below.open(path, how) {
            Err(_) if !self.at_listing && how == Open::Read => Err(ErrorKind::NotFound.into()),
            opened => opened,
        }
    }

    fn list(&self, below: &dyn Vfs, dir: &Path) -> io::Result<Vec<String>> {
        match below.list(dir) {
            Err(_) if self.at_listing => Ok(Vec::new()),
            listed => listed,
        }
    }
}

#[derive(Default)]
struct UnsafeRecovery {
    is_recovering: AtomicBool,
}

impl Layer for UnsafeRecovery {
    /// Makes the store fall back on the plain rename, so that only a recovery removes a temporary file.
    fn rename_with(&self, _: &dyn Vfs, _: &Path, _: &Path, _: Rename) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn remove_file(&self, below: &dyn Vfs, path: &Path) -> io::Result<()> {
        below.remove_file(path)?;
        let is_orphan = path.to_string_lossy().ends_with(TEMPORARY_SUFFIX);
        self.is_recovering.fetch_or(is_orphan, Ordering::Relaxed);
        Ok(())
    }

    fn sync_file(&self, below: &dyn Vfs, file: &File) -> io::Result<()> {
        if self.is_recovering.load(Ordering::Relaxed) {
            Ok(())
        } else {
            below.sync_file(file)
        }
    }
}
