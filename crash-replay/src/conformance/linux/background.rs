//! Provokes, at a chosen moment, the work that a kernel and other programs do when they please.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::Path;

use nix::errno::Errno;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::player::Player;
use crate::{Model, PAGE_BYTES};

/// The chance that background work is considered after an operation. Before a cut it always is.
const CHANCE_BETWEEN_OPS: f64 = 0.15;
/// How many pages are written back at a time; one of these is drawn.
const PAGE_COUNTS: [usize; 5] = [0, 0, 1, 1, 2];

/// The background work of one run.
pub struct Background<'a> {
    model: Model,
    mount: &'a Path,
    rng: ChaCha8Rng,
    log: Vec<String>,
}

impl<'a> Background<'a> {
    pub fn new(model: Model, mount: &'a Path, seed: u64) -> Self {
        Self {
            model,
            mount,
            rng: ChaCha8Rng::seed_from_u64(seed),
            log: Vec::new(),
        }
    }

    /// What has been provoked so far, in words.
    pub fn log(&self) -> &[String] {
        &self.log
    }

    pub fn provoke_now_and_then(&mut self, player: &Player) -> io::Result<()> {
        if self.rng.random_bool(CHANCE_BETWEEN_OPS) {
            self.provoke(player)?;
        }
        Ok(())
    }

    /// Writes back up to two pages that the player has written, and then perhaps commits.
    pub fn provoke(&mut self, player: &Player) -> io::Result<()> {
        let mut note = |what: &str| self.log.push(format!("after #{}: {what}", player.played()));
        let pages = player.written_pages();
        let count = PAGE_COUNTS.choose(&mut self.rng).expect("there is a count");
        for _ in 0..*count {
            if let Some((path, page)) = pages.choose(&mut self.rng) {
                write_back(&player.root().join(path), *page)?;
                note(&format!("writeback of page {page} of {}", path.display()));
            }
        }
        match self.rng.random_range(0..6) {
            0..2 if self.model == Model::Btrfs => {
                note("commit");
                commit_btrfs(self.mount)
            }
            0..3 => {
                note("fsync of an unrelated file");
                sync_unrelated_file(self.mount)
            }
            _ => Ok(()),
        }
    }
}

/// Writes one page out, as background writeback would if it came to that page first.
fn write_back(file: &Path, page: u64) -> io::Result<()> {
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
fn sync_unrelated_file(mount: &Path) -> io::Result<()> {
    let mut file = File::options()
        .create(true)
        .append(true)
        .open(mount.join("unrelated"))?;
    file.write_all(b".")?;
    file.sync_all()
}

/// The timed commit of btrfs, which unlike `syncfs` starts no writeback.
fn commit_btrfs(mount: &Path) -> io::Result<()> {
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
