//! Opening the database, and the transactions that everything else runs in.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::backup::{Backup, StepResult};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::cache::Cache;
use super::durability::Link;
use super::failure::{Attempt, Failure, NOT_A_DATABASE};
use super::schema::{self, Schema};
use super::{Events, Rules};
use crate::Result;
use crate::store::disk::{Kind, parent, with_suffix};

/// As bb sets up its own.
const NEW_DATABASE: &str = "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL";
const SET_UP_POLL: Duration = Duration::from_millis(1);
/// The first byte of "SQLite format 3".
const HEADER_START: &[u8] = b"S";
const STATEMENTS_CACHED_MAX: usize = 48;
/// SQLite takes its timeout as an `int` of milliseconds.
const PATIENCE_MAX: Duration = Duration::from_millis(i32::MAX as u64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
    /// Write, but wait no longer than this for another writer.
    WriteWithin(Duration),
    /// Write, creating the database if it is missing.
    Create,
}

/// An open transaction.
pub(super) struct Tx<'a> {
    pub sql: &'a Connection,
    pub schema: Schema,
    pub rules: &'a dyn Rules,
    pub cache: &'a mut Cache,
    pub now_ms: i64,
}

impl Events {
    /// Runs `body` on one snapshot. A database with no tables yet reads as empty.
    pub(super) fn read<T: Default>(
        &mut self,
        body: impl FnOnce(&mut Tx) -> Attempt<T>,
    ) -> Result<T> {
        let done = self.transact(Access::Read, |tx| {
            if tx.schema.is_blank {
                Ok(T::default())
            } else {
                body(tx)
            }
        });
        done.map_err(|failure| failure.of_reading(&self.path))
    }

    /// Commits all that `body` does, durably, or none of it.
    pub(super) fn write<T>(
        &mut self,
        access: Access,
        body: impl FnOnce(&mut Tx) -> Attempt<T>,
    ) -> Result<T> {
        let done = self.transact(access, |tx| {
            let changes_before = tx.sql.total_changes();
            if tx.schema.is_blank {
                tx.sql.execute_batch(schema::CREATE_EVENTS)?;
                tx.sql
                    .execute_batch(&schema::create_cursors(schema::CURSORS))?;
                tx.schema = Schema::current(tx.sql, None)?;
            }
            Ok((body(tx)?, tx.sql.total_changes() != changes_before))
        });
        let (value, changed) = done.map_err(|failure| failure.of_writing(&self.path))?;
        if let Some(link) = &mut self.link {
            link.make_durable(changed, &self.disk)?;
        }
        Ok(value)
    }

    fn transact<T>(
        &mut self,
        access: Access,
        body: impl FnOnce(&mut Tx) -> Attempt<T>,
    ) -> Attempt<T> {
        let mut link = self.take_link(access)?;
        let run = |statement| link.sql.prepare_cached(statement)?.execute(());
        let attempt = || {
            run(if access == Access::Read {
                "BEGIN"
            } else {
                "BEGIN IMMEDIATE"
            })?;
            let schema = Schema::current(&link.sql, link.schema)?;
            refuse_other_schemas(&schema)?;
            link.schema = Some(schema);
            let rules = &*self.rules;
            let now_ms = self.disk.now_ms();
            let value = body(&mut Tx {
                sql: &link.sql,
                schema,
                rules,
                cache: &mut self.cache,
                now_ms,
            })?;
            run("COMMIT")?;
            Ok(value)
        };
        let done = attempt().map_err(|failure: Failure| failure.explained_by(&link.sql));
        let is_idle = link.sql.is_autocommit() || link.sql.execute_batch("ROLLBACK").is_ok();
        // After a failed write or sync, only a new connection knows what the files hold.
        let is_sound = is_idle && !matches!(done, Err(Failure::Sql { .. }));
        if is_sound || link.file.is_none() {
            self.link = Some(link);
        } else if done.as_ref().is_err_and(Failure::is_failed_sync) {
            // The first error is the one to report.
            _ = link.retire_after_failed_sync();
        }
        done
    }

    fn take_link(&mut self, access: Access) -> Attempt<Link> {
        let patience = match access {
            Access::WriteWithin(limit) => limit.min(self.disk.patience),
            _ => self.disk.patience,
        };
        let patience = patience.min(PATIENCE_MAX);
        match self
            .link
            .take()
            .filter(|link| access == Access::Read || !link.read_only)
        {
            Some(link) => {
                link.sql.busy_timeout(patience)?;
                Ok(link)
            }
            None => self.connect(access, patience),
        }
    }

    fn connect(&self, access: Access, patience: Duration) -> Attempt<Link> {
        let file = self.disk.resolve(&self.path)?;
        let has = |suffix| {
            self.disk
                .stat(&with_suffix(&file, suffix))
                .map(|stat| stat.is_some())
        };
        let refuse = |cause: &str| Err(Failure::Refused(cause.into()));
        // A power cut can leave this much of the first page. SQLite then removes the journal, and keeps the byte.
        let is_torn_header = || {
            let bytes = self.disk.read(&file);
            bytes.map(|bytes| bytes.as_deref() == Some(HEADER_START))
        };
        match self.disk.stat(&file)? {
            Some(stat) if stat.kind != Kind::File => return refuse("not a regular file"),
            // SQLite takes a file of one byte for an empty one, and would write over it.
            Some(stat) if stat.len == 1 && !has("-journal")? && !is_torn_header()? => {
                return refuse(NOT_A_DATABASE);
            }
            Some(_) => {}
            None if access == Access::Create => self.disk.make_dir(parent(&file), 0o777)?,
            None => return refuse("no such database; `crashgate events import` creates one"),
        }
        // On closing, a writable connection moves a log that it found into the database, and a
        // read-only one leaves behind the log that it made. Neither is a reader's business.
        let read_only = access == Access::Read && has("-wal")? && !has("-journal")?;
        let flags = match access {
            _ if read_only => OpenFlags::SQLITE_OPEN_READ_ONLY,
            Access::Create => OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE,
            _ => OpenFlags::SQLITE_OPEN_READ_WRITE,
        };
        // The leading "./" keeps names such as ":memory:" and "file:x" from meaning more than a file.
        let sql = Connection::open_with_flags(
            Path::new(".").join(&file),
            flags | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )?;
        sql.busy_timeout(patience)?;
        let mut link = self.link_over(sql, read_only, Some(file))?;
        let explain = |error| Failure::from(error).explained_by(&link.sql);
        if Schema::current(&link.sql, None).map_err(explain)?.is_blank {
            match access {
                // A later write connects anew, and so comes to the other arm.
                Access::Read => link.read_only = true,
                _ => self.set_up(&link.sql, patience).map_err(explain)?,
            }
        }
        Ok(link)
    }

    /// Gives a blank database its settings. SQLite calls no busy handler for the change to WAL mode, so we wait here.
    fn set_up(&self, sql: &Connection, patience: Duration) -> rusqlite::Result<()> {
        let started = Instant::now();
        loop {
            match sql.execute_batch(NEW_DATABASE) {
                Err(error) if is_busy(&error) && started.elapsed() < patience => {
                    self.disk.pause(SET_UP_POLL)
                }
                result => return result,
            }
            // The other writer may have filled it, and then its settings stay.
            if !Schema::current(sql, None)?.is_blank {
                return Ok(());
            }
        }
    }

    fn link_over(&self, sql: Connection, read_only: bool, file: Option<PathBuf>) -> Attempt<Link> {
        sql.set_prepared_statement_cache_capacity(STATEMENTS_CACHED_MAX);
        // Otherwise bb's partial indexes make SQLite plan a statement anew for each bound value.
        sql.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        sql.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, true)?;
        self.rules
            .configure(&sql)
            .map_err(|error| Failure::from(error).explained_by(&sql))?;
        Ok(Link {
            sql,
            read_only,
            file,
            schema: None,
            has_synced_folder: false,
        })
    }

    /// A handle on a private copy, which vanishes with it. Use it to see what a change would do.
    pub fn rehearsal(&mut self) -> Result<Events> {
        let link = self
            .copy_into(Path::new(""))
            .and_then(|copy| self.link_over(copy, false, None));
        let link = link.map_err(|failure| failure.of_reading(&self.path))?;
        Ok(Events {
            link: Some(link),
            ..Events::on(self.disk.clone(), self.path.clone(), self.rules.clone())
        })
    }

    /// Writes one consistent snapshot, a live log's commits included, to a new file.
    #[cfg(feature = "verify")]
    pub(crate) fn copy_to(&mut self, path: &Path) -> Result<()> {
        self.copy_into(path)
            .map(drop)
            .map_err(|failure| failure.of_reading(&self.path))
    }

    fn copy_into(&mut self, path: &Path) -> Attempt<Connection> {
        let mut copy = Connection::open(path)?;
        match self.transact(Access::Read, |tx| {
            Ok(Backup::new(tx.sql, &mut copy)?.step(-1)?)
        })? {
            StepResult::Done => Ok(copy),
            _ => Err(Failure::Refused(
                "locked by another connection, so it cannot be copied".into(),
            )),
        }
    }

    /// Moves the log into the database file and empties it, as far as readers allow.
    /// SQLite also does this by itself, as the log grows and when the last connection closes.
    #[cfg(feature = "verify")]
    pub(crate) fn checkpoint(&mut self) -> Result<()> {
        let done = self
            .take_link(Access::WriteWithin(Duration::ZERO))
            .and_then(|link| {
                link.sql.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
                Ok(link)
            });
        self.link = Some(done.map_err(|failure| failure.of_writing(&self.path))?);
        Ok(())
    }
}

fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

/// Every command starts here, so a database that we cannot use is never altered.
fn refuse_other_schemas(schema: &Schema) -> Attempt<()> {
    let cause = match schema.missing_column {
        _ if schema.is_blank => return Ok(()),
        _ if !schema.has_events => "a SQLite database, but it has no table of bb events".into(),
        Some(column) => format!(
            "its events table has no column {column}, so the bb that wrote it is too old for crashgate; \
             open it once with a newer bb"
        ),
        None => return Ok(()),
    };
    Err(Failure::Refused(cause))
}
