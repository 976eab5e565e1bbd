//! Opening the database, and the transactions that everything else runs in.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::backup::{Backup, StepResult};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::cache::Cache;
use super::durability::is_failed_sync;
use super::schema::{self, Schema};
use super::{Events, Rules};
use crate::store::disk::{Kind, parent, with_suffix};
use crate::{Error, Result};

const STATEMENTS_CACHED_MAX: usize = 48;
/// SQLite takes its timeout as an `int` of milliseconds.
const PATIENCE_MAX: Duration = Duration::from_millis(i32::MAX as u64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
    /// Write, or fail at once if someone else is writing.
    WriteIfIdle,
    /// Write, creating the database if it is missing.
    Create,
}

pub(super) struct Link {
    pub sql: Connection,
    read_only: bool,
    /// `None` for a temporary copy.
    pub file: Option<PathBuf>,
    schema: Option<Schema>,
    pub has_synced_folder: bool,
}

/// An open transaction.
pub(super) struct Tx<'a> {
    pub sql: &'a Connection,
    pub schema: Schema,
    pub rules: &'a dyn Rules,
    pub cache: &'a mut Cache,
    pub now_ms: i64,
}

/// An [`Error`] that does not know its database's path yet.
pub(super) enum Failure {
    Sql(rusqlite::Error),
    Refused(String),
    Other(Error),
}

pub(super) type Attempt<T> = Result<T, Failure>;

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Failure {
        Failure::Sql(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Other(error)
    }
}

impl Failure {
    pub(super) fn at(self, path: &Path, access: Access) -> Error {
        let error = match self {
            Failure::Sql(error) => error,
            Failure::Refused(cause) => return Error::refused(path, cause),
            Failure::Other(error) => return error,
        };
        let kind = match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => {
                return Error::Busy {
                    path: path.into(),
                    cause: "another connection is writing to it".into(),
                };
            }
            Some(ErrorCode::NotADatabase) => return Error::refused(path, "not a SQLite database"),
            Some(ErrorCode::ReadOnly) if access == Access::Read => {
                let cause = "SQLite needs to write beside a WAL database even to read it; \
                             copy it to a folder that you may write";
                return Error::refused(path, cause);
            }
            Some(ErrorCode::DiskFull) => ErrorKind::StorageFull,
            Some(ErrorCode::ReadOnly) => ErrorKind::PermissionDenied,
            Some(ErrorCode::DatabaseCorrupt) => ErrorKind::InvalidData,
            _ => ErrorKind::Other,
        };
        Error::io(
            if access == Access::Read {
                "read"
            } else {
                "update"
            },
            path,
        )(io::Error::new(kind, error))
    }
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
        done.map_err(|failure| failure.at(&self.path, Access::Read))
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
        let (value, changed) = done.map_err(|failure| failure.at(&self.path, access))?;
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
            if !schema.is_blank && !schema.has_events {
                return Err(Failure::Refused(
                    "a SQLite database, but it has no table of bb events".into(),
                ));
            }
            link.schema = Some(schema);
            let (rules, now_ms) = (&*self.rules, self.disk.now_ms());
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
        let done = attempt();
        let is_idle = link.sql.is_autocommit() || link.sql.execute_batch("ROLLBACK").is_ok();
        // After a failed write or sync, only a new connection knows what the files hold.
        let is_sound = is_idle && !matches!(done, Err(Failure::Sql(_)));
        if is_sound || link.file.is_none() {
            self.link = Some(link);
        } else if matches!(&done, Err(Failure::Sql(error)) if is_failed_sync(error)) {
            // The first error is the one to report.
            _ = link.retire_after_failed_sync();
        }
        done
    }

    fn take_link(&mut self, access: Access) -> Attempt<Link> {
        let patience = if access == Access::WriteIfIdle {
            Duration::ZERO
        } else {
            self.disk.patience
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
        match self.disk.stat(&file)? {
            Some(stat) if stat.kind != Kind::File => {
                return Err(Failure::Refused("not a regular file".into()));
            }
            Some(_) => {}
            None if access == Access::Create => self.disk.make_dir(parent(&file), 0o777)?,
            None => {
                return Err(Failure::Refused(
                    "no such database; `crashgate events import` creates one".into(),
                ));
            }
        }
        let has = |suffix| {
            self.disk
                .stat(&with_suffix(&file, suffix))
                .map(|stat| stat.is_some())
        };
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
        if Schema::current(&link.sql, None)?.is_blank {
            match access {
                // A later write connects anew, and so comes to the other arm.
                Access::Read => link.read_only = true,
                _ => link
                    .sql
                    .execute_batch("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")?,
            }
        }
        Ok(link)
    }

    fn link_over(&self, sql: Connection, read_only: bool, file: Option<PathBuf>) -> Attempt<Link> {
        sql.set_prepared_statement_cache_capacity(STATEMENTS_CACHED_MAX);
        // Otherwise bb's partial indexes make SQLite plan a statement anew for each bound value.
        sql.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        sql.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, true)?;
        self.rules.configure(&sql)?;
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
        let link = link.map_err(|failure| failure.at(&self.path, Access::Read))?;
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
            .map_err(|failure| failure.at(&self.path, Access::Read))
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
        let done = self.take_link(Access::WriteIfIdle).and_then(|link| {
            link.sql.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
            Ok(link)
        });
        self.link = Some(done.map_err(|failure| failure.at(&self.path, Access::Write))?);
        Ok(())
    }
}
