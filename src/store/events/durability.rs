//! Where a commit that SQLite calls done could still be lost, and what we do about it.
//!
//! Closing a file drops the process's POSIX locks on it. SQLite holds none on the log, so we may open that.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::failure::Attempt;
use super::schema::Schema;
use crate::store::disk::{Disk, Open, parent, with_suffix};
use crate::{Error, Result};

/// An open connection, and what it has learnt and synced so far.
pub(super) struct Link {
    pub sql: Connection,
    pub read_only: bool,
    /// `None` for a temporary copy.
    pub file: Option<PathBuf>,
    pub schema: Option<Schema>,
    pub has_synced_folder: bool,
}

impl Link {
    /// Call it between a commit and its acknowledgement.
    pub(super) fn make_durable(&mut self, changed: bool, disk: &Disk) -> Result<()> {
        let Some(file) = &self.file else {
            return Ok(());
        };
        // SQLite syncs nothing for a transaction that changed nothing. But what that one found may
        // be the unsynced commit of a writer that was killed.
        if !changed && let Some((log, _)) = disk.open(&with_suffix(file, "-wal"), Open::Read)? {
            disk.sync_file(&log, "events.unchanged")?;
        }
        // SQLite syncs the folder of a new log too, but goes on if that fails.
        if !self.has_synced_folder {
            disk.sync_dir(parent(file), "events.first-commit")?;
            self.has_synced_folder = true;
        }
        Ok(())
    }

    /// The kernel marks the pages of a failed sync clean, so they can be read but never reach the disk.
    /// The next connection would recover the commit in them, build on it, and lose both at a power
    /// cut. Writing the log over itself makes the next sync cover them.
    #[expect(
        clippy::disallowed_methods,
        reason = "`Disk` only appends; the gate sees this through its recorder"
    )]
    pub(super) fn retire_after_failed_sync(self) -> Attempt<()> {
        let Some(log) = self.file.map(|file| with_suffix(&file, "-wal")) else {
            return Ok(());
        };
        // A checkpoint would sync again, and could fail again.
        self.sql
            .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // Only the holder of the write lock changes the log. Closing releases it.
        self.sql.execute_batch("BEGIN IMMEDIATE")?;
        let rewritten = fs::read(&log).and_then(|bytes| {
            fs::OpenOptions::new()
                .write(true)
                .open(&log)?
                .write_all(&bytes)
        });
        Ok(rewritten.map_err(Error::io("rewrite", &log))?)
    }
}
