//! Provokes, at a chosen moment, the work that a kernel and other programs do when they please.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::Path;

use nix::errno::Errno;

use crate::PAGE_BYTES;

/// Writes one page out, as background writeback would if it came to that page first.
pub fn write_back(file: &Path, page: u64) -> io::Result<()> {
    let file = File::open(file)?;
    let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE
        | libc::SYNC_FILE_RANGE_WRITE
        | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    // SAFETY: the call takes only integers, and the descriptor is open.
    Errno::result(unsafe {
        libc::sync_file_range(
            file.as_raw_fd(),
            (page * PAGE_BYTES) as i64,
            PAGE_BYTES as i64,
            flags,
        )
    })?;
    Ok(())
}

/// Another program's fsync. It commits the journal on ext4 and XFS, and the log on btrfs.
pub fn sync_unrelated_file(mount: &Path) -> io::Result<()> {
    let mut file = File::options()
        .create(true)
        .append(true)
        .open(mount.join("unrelated"))?;
    file.write_all(b".")?;
    file.sync_all()
}

/// The timed commit of btrfs, which unlike `syncfs` starts no writeback.
pub fn commit_btrfs(mount: &Path) -> io::Result<()> {
    const START_SYNC: libc::Ioctl = 0x8008_9418_u32 as _;
    const WAIT_SYNC: libc::Ioctl = 0x4008_9416;
    let dir = File::open(mount)?;
    let mut transaction = 0u64;
    for request in [START_SYNC, WAIT_SYNC] {
        // SAFETY: both requests take a pointer to one u64, which outlives the call.
        Errno::result(unsafe { libc::ioctl(dir.as_raw_fd(), request, &raw mut transaction) })?;
    }
    Ok(())
}
