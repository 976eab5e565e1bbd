//! The settings of a case that change how the store goes about its work, and never the outcome.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use arbitrary::Unstructured;
use crash_replay::Content;
use crashgate_gate::Env;
use crashgate_vfs::{File, Layer, Vfs};
use serde::{Deserialize, Serialize};

use crate::store::disk::Disk;
use crate::store::sizes::Sizes;
use crate::{Batch, Error};

/// The family of cases with [wide](Tuning::arbitrary_wide) settings and values.
pub(super) const WIDE: &str = "wide values, small parts and threads";
/// Begins the answer to a batch that was refused until its invalid lines were skipped.
const REFUSED_FIRST: &str = "refused at first; ";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Tuning {
    pub sizes: Sizes,
    /// The most that one read or write moves.
    transfer_bytes_max: Option<usize>,
    /// In a wide case, which group of near twins its keys come from. It also tries every way to read.
    pub twins: Option<usize>,
    /// Whether a data file is reached through a link from another folder.
    pub through_link: bool,
}

impl Default for Tuning {
    fn default() -> Tuning {
        Tuning::REAL
    }
}

impl Tuning {
    pub(super) const REAL: Tuning = Tuning {
        sizes: Sizes {
            // A trace must not depend on how threads take turns, however large a user's ledger is.
            parallel_write_bytes: u64::MAX,
            ..Sizes::REAL
        },
        transfer_bytes_max: None,
        twins: None,
        through_link: false,
    };
    pub(super) const LINKED: Tuning = Tuning {
        through_link: true,
        ..Tuning::REAL
    };
    /// A line or two to each part.
    pub(super) const SMALL: Tuning = Tuning {
        sizes: Sizes {
            piece_bytes: 32,
            glance_bytes: 16,
            queue_part_bytes: 24,
            ledger_part_bytes: 24,
            ledger_group_bytes: 24,
            parallel_write_bytes: 24,
            held_journal_bytes: 24,
            window_bytes: 24,
            gap_bytes: 12,
            log_write_bytes: 48,
            lookups_per_group: 2,
            cached_events: 4,
            workers: Some(1),
        },
        ..Tuning::REAL
    };

    /// The same settings with a line or two to each part, and threads to share the parts.
    pub(super) fn on_threads(&self) -> Tuning {
        Tuning {
            sizes: Sizes {
                workers: Some(2),
                ..Tuning::SMALL.sizes
            },
            ..self.clone()
        }
    }

    /// Real sizes or small ones. There is one thread, so that a case has the same crash states in every run.
    pub(super) fn arbitrary(u: &mut Unstructured<'_>) -> arbitrary::Result<Tuning> {
        let sizes = if u.arbitrary()? {
            small_sizes(128, u)?
        } else {
            Tuning::REAL.sizes
        };
        Ok(Tuning {
            sizes,
            ..Tuning::REAL
        })
    }

    /// For the model suite and for walks: tiny sizes, several threads, and a kernel that does the least it may.
    pub(super) fn arbitrary_wide(u: &mut Unstructured<'_>) -> arbitrary::Result<Tuning> {
        Ok(Tuning {
            sizes: Sizes {
                workers: Some(*u.choose(&[1, 1, 1, 1, 1, 2, 3, 4])?),
                ..small_sizes(8, u)?
            },
            transfer_bytes_max: u.ratio(1, 3)?.then_some(u.int_in_range(7..=200)?),
            twins: Some(u.int_in_range(0..=255)?),
            through_link: false,
        })
    }

    pub(super) fn is_wide(&self) -> bool {
        self.twins.is_some()
    }

    /// The store's access to its files, in a process of the gate.
    pub(super) fn disk(&self, env: &Env) -> Disk {
        let mut disk = Disk::over(match self.transfer_bytes_max {
            Some(bytes_max) => Grudging {
                bytes_max,
                calls: AtomicUsize::new(0),
            }
            .over(env.vfs()),
            None => env.vfs(),
        });
        disk.sizes = self.sizes;
        disk.patience = env.patience().unwrap_or(disk.patience);
        disk
    }

    /// Stores the valid lines of a batch. A wide case first offers it as a user does, when one bad line
    /// must refuse it. Also returns what [`expected_refusal`](Tuning::expected_refusal) has to match.
    pub(super) fn write<T>(
        &self,
        lines: &Content,
        write: impl Fn(&Batch) -> crate::Result<T>,
    ) -> crate::Result<(&'static str, T)> {
        let batch = super::batch(lines)?;
        if !self.is_wide() {
            return Ok(("", write(&batch)?));
        }
        match write(&batch.clone().skip_invalid(false)) {
            Err(Error::Line { .. }) => Ok((REFUSED_FIRST, write(&batch)?)),
            written => Ok(("", written?)),
        }
    }

    pub(super) fn expected_refusal(&self, has_invalid_lines: bool) -> &'static str {
        if self.is_wide() && has_invalid_lines {
            REFUSED_FIRST
        } else {
            ""
        }
    }
}

fn small_sizes(least: u64, u: &mut Unstructured<'_>) -> arbitrary::Result<Sizes> {
    // Each power of two is as likely as the next.
    let mut size = || {
        let floor = least << u.int_in_range(0..=6)?;
        u.int_in_range(floor..=2 * floor)
    };
    let piece_bytes = size()?;
    let glance_bytes = size()?.min(piece_bytes);
    let queue_part_bytes = size()?;
    let ledger_part_bytes = size()?;
    let window_bytes = size()?;
    Ok(Sizes {
        piece_bytes,
        glance_bytes,
        queue_part_bytes,
        ledger_part_bytes,
        // A case has few lines in all, so these three are smaller still.
        ledger_group_bytes: queue_part_bytes / 8,
        parallel_write_bytes: window_bytes / 8,
        held_journal_bytes: ledger_part_bytes as usize / 8,
        window_bytes,
        gap_bytes: glance_bytes / 4,
        log_write_bytes: size()? as usize,
        lookups_per_group: u.int_in_range(1..=5)?,
        cached_events: u.int_in_range(0..=12)?,
        workers: Some(1),
    })
}

/// Moves few bytes at a time, is interrupted now and then, and lists a folder backwards.
struct Grudging {
    bytes_max: usize,
    calls: AtomicUsize,
}

impl Grudging {
    fn share_of(&self, wanted: usize) -> io::Result<usize> {
        match self.calls.fetch_add(1, Ordering::Relaxed) % 7 {
            0 => Err(ErrorKind::Interrupted.into()),
            _ => Ok(wanted.min(self.bytes_max)),
        }
    }
}

impl Layer for Grudging {
    fn read_at(
        &self,
        below: &dyn Vfs,
        file: &File,
        buffer: &mut [u8],
        offset: u64,
    ) -> io::Result<usize> {
        let len = self.share_of(buffer.len())?;
        below.read_at(file, &mut buffer[..len], offset)
    }

    fn append(&self, below: &dyn Vfs, file: &File, bytes: &[u8]) -> io::Result<usize> {
        below.append(file, &bytes[..self.share_of(bytes.len())?])
    }

    fn list(&self, below: &dyn Vfs, dir: &Path) -> io::Result<Vec<String>> {
        Ok(below.list(dir)?.into_iter().rev().collect())
    }
}
