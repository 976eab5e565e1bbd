//! The system-call edge: running, tracing and watching programs on Linux x86-64.
#![allow(unsafe_code)]

mod builder;
mod call;
mod capture;
mod effect;
mod filter;
mod launch;
mod namespace;
mod observer;
mod outside;
mod supervise;
mod tracee;
mod tracer;
mod watcher;

use std::path::PathBuf;

use rustix::fs::{Access, StatVfsMountFlags};

use crate::recording::Site;
use crate::{Faults, Image, NoVerdict, Output, Program, Recording};
pub use namespace::Namespace;
use observer::Observer;
pub use watcher::Watcher;

pub const SUPPORTED: bool = true;

/// Runs a program to its end and that of its children, recording what they do to `start`.
pub fn record(
    site: &Site,
    start: Image,
    program: &Program,
    faults: Faults,
) -> Result<Recording, NoVerdict> {
    let fault = match faults {
        Faults::Inject(fault) | Faults::InjectUntilOutput(fault) => Some(fault),
        _ => None,
    };
    let mut observer = Observer::recording(site, start, fault)?;
    let output = tracer::trace(site, program, &mut observer)?;
    observer.finish(output)
}

/// Runs a command, and ends whatever it leaves running.
pub fn run(site: &Site, program: &Program) -> Result<Output, NoVerdict> {
    let output = match site.exposed_original() {
        Some(_) => tracer::trace(
            site,
            program,
            &mut Observer::guarding(site, &program.copied),
        )?,
        None => supervise::run(site, program)?,
    };
    if program.is_cancelled() {
        Err(NoVerdict::Cancelled)
    } else {
        Ok(output)
    }
}

/// A tmpfs that has the room and lets programs run from it.
pub fn memory_backed_dir(bytes_needed: u64) -> Option<PathBuf> {
    let dir = "/dev/shm";
    let status = rustix::fs::statvfs(dir).ok()?;
    let usable = status.f_bavail.saturating_mul(status.f_frsize) >= bytes_needed
        && !status.f_flag.contains(StatVfsMountFlags::NOEXEC)
        && rustix::fs::access(dir, Access::WRITE_OK).is_ok();
    usable.then(|| dir.into())
}
