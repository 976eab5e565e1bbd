//! Telling a command that fails on a crash state from one that fails because our scratch space is full.

use std::path::Path;

use crate::{NoVerdict, Run, ServerFailure};

/// With less than this left, a write may have failed whatever the command made of it.
const FULL_BYTES: u64 = 1 << 20;
const FULL_INODES: u64 = 16;
/// A command that has failed may have removed what it wrote. It is allowed to have needed this much, and some
/// copies of the data.
const WORKING_BYTES: u64 = 16 << 20;
const WORKING_COPIES: u64 = 4;
/// It may ask for far more at once, as with `fallocate`, but then it says so.
const COMPLAINTS: [&str; 4] = [
    "No space left on device",
    "no space left on device",
    "ENOSPC",
    "Disk quota exceeded",
];

/// Refuses a run in `dir` that may have lacked room. `data_bytes` tells the size of the state. If `has_fault`, we
/// have made a call fail ourselves.
pub fn confirm(
    dir: &Path,
    run: &Run,
    has_fault: bool,
    data_bytes: impl FnOnce() -> u64,
) -> Result<(), NoVerdict> {
    let status = rustix::fs::statvfs(dir).map_err(std::io::Error::from)?;
    // Some file systems have no limit, or do not tell it, and say 0 in all.
    let free = (status.f_blocks > 0).then(|| status.f_bavail.saturating_mul(status.f_frsize));
    let free = free.unwrap_or(u64::MAX);
    let is_full = free < FULL_BYTES || (status.f_files > 0 && status.f_favail < FULL_INODES);

    let of_server = run.server_failure.as_ref().map(ServerFailure::output);
    let outputs = run.outputs.iter().chain(of_server);
    let failed: Vec<_> = outputs
        .filter(|it| !it.exit.success() && !has_fault)
        .collect();
    let complains = failed.iter().any(|output| {
        let stderr = String::from_utf8_lossy(&output.stderr);
        COMPLAINTS.iter().any(|words| stderr.contains(words))
    });
    let was_tight = || !failed.is_empty() && free < WORKING_BYTES + WORKING_COPIES * data_bytes();
    if is_full || complains || was_tight() {
        return Err(NoVerdict::Unjudgeable(format!(
            "the scratch space of the check ran short, with {} KiB left for {}, so a command that fails there \
             shows nothing about the program; set TMPDIR to a folder with more room, or lower --jobs",
            free >> 10,
            dir.display()
        )));
    }
    Ok(())
}
