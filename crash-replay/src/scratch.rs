//! Choosing where crash states are written.

use std::path::PathBuf;

use rustix::fs::{Access, StatVfsMountFlags};

const SHARED_MEMORY: &str = "/dev/shm";

/// Where to write crash states: `$TMPDIR` if it is set, or else a tmpfs with the room, or else `/tmp`.
pub fn scratch_dir(bytes_needed: u64) -> PathBuf {
    if std::env::var_os("TMPDIR").is_none() && fits_in_memory(bytes_needed) {
        SHARED_MEMORY.into()
    } else {
        std::env::temp_dir()
    }
}

/// The data may hold programs, so the tmpfs must let them run.
fn fits_in_memory(bytes_needed: u64) -> bool {
    rustix::fs::statvfs(SHARED_MEMORY).is_ok_and(|status| {
        status.f_bavail.saturating_mul(status.f_frsize) >= bytes_needed
            && !status.f_flag.contains(StatVfsMountFlags::NOEXEC)
            && rustix::fs::access(SHARED_MEMORY, Access::WRITE_OK).is_ok()
    })
}
