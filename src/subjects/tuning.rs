//! The settings of a case that change how the store goes about its work, and never the outcome.

use arbitrary::Unstructured;
use crash_replay::Content;
use crashgate_gate::{Env, Profile};
use crashgate_vfs::Layer;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::surroundings::{Grudging, InPlaceOfEio, PlainRenames};
use crate::store::disk::Disk;
use crate::store::sizes::Sizes;
use crate::{Batch, Error};

/// The family of cases with [wide](Tuning::arbitrary_wide) settings and values.
pub(super) const WIDE: &str = "wide values, small parts and threads";
/// Begins the answer to a batch that was refused until its invalid lines were skipped.
const REFUSED_FIRST: &str = "refused at first; ";
/// Errors that a store might tell apart. None of them means that a file is missing, or that a change was made.
const ERRNOS: [Errno; 18] = [
    Errno::IO,
    Errno::ACCESS,
    Errno::AGAIN,
    Errno::BUSY,
    Errno::DQUOT,
    Errno::FBIG,
    Errno::INVAL,
    Errno::LOOP,
    Errno::MLINK,
    Errno::NAMETOOLONG,
    Errno::NOLCK,
    Errno::NOMEM,
    Errno::PERM,
    Errno::ROFS,
    Errno::STALE,
    Errno::TIMEDOUT,
    Errno::TXTBSY,
    Errno::XDEV,
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Tuning {
    pub sizes: Sizes,
    /// The most that one read or write moves.
    transfer_bytes_max: Option<usize>,
    /// In a wide case, which group of near twins its keys come from. It also tries every way to read.
    pub twins: Option<usize>,
    /// Whether a data file is reached through a link from another folder.
    pub through_link: bool,
    /// Whether the file system has only a plain rename, as NFS has.
    #[serde(default)]
    cannot_exchange: bool,
    /// The error number that the store gets in place of each `EIO`.
    #[serde(default)]
    errno: Option<i32>,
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
        cannot_exchange: false,
        errno: None,
    };
    /// Every size and every thread as a user has them.
    pub(super) const UNTOUCHED: Tuning = Tuning {
        sizes: Sizes::REAL,
        ..Tuning::REAL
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
            threads_max: usize::MAX,
        },
        ..Tuning::REAL
    };

    /// The settings in which each scenario meets its crashes and faults again.
    pub(super) fn variants(&self) -> [(&'static str, Tuning); 3] {
        let [mut on_threads, mut cannot_exchange, mut denied] = [(); 3].map(|()| self.clone());
        on_threads.sizes = Sizes {
            workers: Some(2),
            ..Tuning::SMALL.sizes
        };
        cannot_exchange.cannot_exchange = true;
        denied.errno = Some(Errno::ACCESS.raw_os_error());
        [
            ("in small parts, on several threads", on_threads),
            ("where two names cannot be exchanged", cannot_exchange),
            ("with EACCES for EIO", denied),
        ]
    }

    /// The real settings, once for each error that may stand in for `EIO`. The quick profile has only the first.
    pub(super) fn with_each_error(profile: Profile) -> impl Iterator<Item = Tuning> {
        ERRNOS[1..profile.pick([2, ERRNOS.len(), ERRNOS.len()])]
            .iter()
            .map(|errno| Tuning {
                errno: Some(errno.raw_os_error()),
                ..Tuning::REAL
            })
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
                threads_max: *u.choose(&[0, 1, usize::MAX, usize::MAX])?,
                ..small_sizes(8, u)?
            },
            transfer_bytes_max: u.ratio(1, 3)?.then_some(u.int_in_range(7..=200)?),
            twins: Some(u.int_in_range(0..=255)?),
            through_link: false,
            cannot_exchange: u.ratio(1, 4)?,
            errno: Some(u.choose(&ERRNOS)?.raw_os_error()),
        })
    }

    pub(super) fn is_wide(&self) -> bool {
        self.twins.is_some()
    }

    /// The store's access to its files, in a process of the gate.
    pub(super) fn disk(&self, env: &Env) -> Disk {
        let mut vfs = env.vfs();
        if let Some(bytes_max) = self.transfer_bytes_max {
            vfs = Grudging::moving_at_most(bytes_max).over(vfs);
        }
        if self.cannot_exchange {
            vfs = PlainRenames.over(vfs);
        }
        if let Some(errno) = self.errno {
            vfs = InPlaceOfEio(errno).over(vfs);
        }
        let mut disk = Disk::over(vfs);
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
        threads_max: usize::MAX,
    })
}
