//! Making one call of a run fail, or every like call from then to the end of its operation.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::Machine;
use crate::store::disk::{File, Step, Vfs};
use crashgate_vfs::{Call, Layer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum FaultKind {
    /// ENOSPC.
    DiskFull,
    /// EIO.
    IoError,
    /// Half of a write lands. If it lasts, the disk is full from then on.
    ShortWrite,
    /// A sync returns EIO, and the pages that it should have written are marked clean.
    FailedSync,
    /// The failpoint of a named step returns an error. `at` counts steps, not calls.
    Failpoint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Fault {
    pub kind: FaultKind,
    /// Counting from 0.
    pub at: usize,
    pub lasting: bool,
}

impl FaultKind {
    /// The faults that can begin at `call`.
    pub(crate) fn at(call: Call) -> &'static [FaultKind] {
        match call {
            Call::Write => &[
                FaultKind::DiskFull,
                FaultKind::IoError,
                FaultKind::ShortWrite,
            ],
            Call::Create | Call::Rename => &[FaultKind::DiskFull, FaultKind::IoError],
            Call::Sync => &[FaultKind::FailedSync],
            _ => &[FaultKind::IoError],
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.kind {
            FaultKind::DiskFull => "ENOSPC at call",
            FaultKind::IoError => "EIO at call",
            FaultKind::ShortWrite => "a short write at call",
            FaultKind::FailedSync => "a failed sync at call",
            FaultKind::Failpoint => "an error at named step",
        };
        write!(
            f,
            "{what} {}{}",
            self.at + 1,
            if self.lasting { ", lasting" } else { "" }
        )
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Counting(usize),
    /// The call now running is the one.
    Striking,
    Lasting,
    Over,
}

#[derive(Clone)]
pub(super) struct Injector {
    fault: Fault,
    machine: Arc<Machine>,
    progress: Arc<Mutex<Progress>>,
}

impl Injector {
    pub(super) fn new(fault: Fault, machine: Arc<Machine>) -> Injector {
        Injector {
            fault,
            machine,
            progress: Arc::new(Mutex::new(Progress::Counting(0))),
        }
    }

    /// A fault that has struck is repaired before the next operation.
    pub(super) fn end_of_operation(&self) {
        if self.is_active() {
            *self.progress.lock().unwrap() = Progress::Over;
        }
    }

    fn advance(&self) -> Progress {
        let mut progress = self.progress.lock().unwrap();
        *progress = match *progress {
            Progress::Counting(seen) if seen == self.fault.at => Progress::Striking,
            Progress::Counting(seen) => Progress::Counting(seen + 1),
            Progress::Striking | Progress::Lasting if self.fault.lasting => Progress::Lasting,
            _ => Progress::Over,
        };
        *progress
    }

    fn is_active(&self) -> bool {
        matches!(
            *self.progress.lock().unwrap(),
            Progress::Striking | Progress::Lasting
        )
    }

    fn inflicts(&self, kind: FaultKind) -> bool {
        self.fault.kind == kind && self.is_active()
    }
}

impl Layer for Injector {
    fn before(&self, call: Call, _: &Path) -> io::Result<()> {
        if self.fault.kind == FaultKind::Failpoint {
            return Ok(());
        }
        let needs_space = FaultKind::at(call).contains(&FaultKind::DiskFull);
        match (self.fault.kind, self.advance()) {
            (_, Progress::Counting(_) | Progress::Over) => Ok(()),
            (FaultKind::IoError, _) => Err(Errno::IO.into()),
            (FaultKind::DiskFull, _) | (FaultKind::ShortWrite, Progress::Lasting)
                if needs_space =>
            {
                Err(Errno::NOSPC.into())
            }
            _ => Ok(()),
        }
    }

    fn append(&self, below: &dyn Vfs, file: &File, bytes: &[u8]) -> io::Result<usize> {
        let len = if self.inflicts(FaultKind::ShortWrite) {
            bytes.len().div_ceil(2)
        } else {
            bytes.len()
        };
        below.append(file, &bytes[..len])
    }

    fn sync_file(&self, below: &dyn Vfs, file: &File) -> io::Result<()> {
        if !self.inflicts(FaultKind::FailedSync) {
            return below.sync_file(file);
        }
        self.machine
            .lose_unsynced_pages(file)
            .and(Err(Errno::IO.into()))
    }

    fn sync_dir(&self, below: &dyn Vfs, dir: &Path) -> io::Result<()> {
        if self.inflicts(FaultKind::FailedSync) {
            Err(Errno::IO.into())
        } else {
            below.sync_dir(dir)
        }
    }

    fn step(&self, _: &dyn Vfs, step: Step) -> bool {
        // The point stays set for the whole process, but only a store that is armed consults it.
        self.fault.kind == FaultKind::Failpoint
            && self.advance() == Progress::Striking
            && fail::cfg(step.to_string(), "return").is_ok()
    }
}
