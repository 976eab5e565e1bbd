//! Turning what SQLite reports into an error that names the database and the cause.

use std::io::{self, ErrorKind};
use std::path::Path;

use rusqlite::{Connection, ErrorCode, ffi};

use crate::Error;

/// An [`Error`] that does not know its database's path yet.
pub(super) enum Failure {
    Sql {
        error: rusqlite::Error,
        /// The system's own answer, where SQLite says only "disk I/O error" or "unable to open".
        system: Option<io::Error>,
    },
    Refused(String),
    Other(Error),
}

pub(super) type Attempt<T> = Result<T, Failure>;

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Failure {
        Failure::Sql {
            error,
            system: None,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Other(error)
    }
}

impl Failure {
    /// Adds the system's error, if one lay behind SQLite's. Call it before `sql` is used again.
    pub(super) fn explained_by(mut self, sql: &Connection) -> Failure {
        if let Failure::Sql { error, system } = &mut self
            && matches!(
                error.sqlite_error_code(),
                Some(ErrorCode::SystemIoFailure | ErrorCode::CannotOpen)
            )
        {
            *system = last_system_error(sql);
        }
        self
    }

    pub(super) fn is_failed_sync(&self) -> bool {
        let Failure::Sql { error, .. } = self else {
            return false;
        };
        error
            .sqlite_error()
            .is_some_and(|error| error.extended_code.get() == ffi::SQLITE_IOERR_FSYNC)
    }

    /// The error of a read of the database at `path`.
    pub(super) fn of_reading(self, path: &Path) -> Error {
        if matches!(&self, Failure::Sql { error, .. } if error.sqlite_error_code() == Some(ErrorCode::ReadOnly))
        {
            let cause = "SQLite needs to write beside a WAL database even to read it; \
                         copy it to a folder that you may write";
            return Error::refused(path, cause);
        }
        self.into_error("read", path)
    }

    /// The error of a write to the database at `path`.
    pub(super) fn of_writing(self, path: &Path) -> Error {
        self.into_error("update", path)
    }

    fn into_error(self, action: &'static str, path: &Path) -> Error {
        let error = match self {
            Failure::Sql {
                system: Some(system),
                ..
            } => return Error::io(action, path)(system),
            Failure::Sql { error, .. } => error,
            Failure::Refused(cause) => return Error::refused(path, cause),
            Failure::Other(error) => return error,
        };
        let kind = match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => {
                return Error::busy(path, "another connection is writing to it");
            }
            Some(ErrorCode::NotADatabase) => return Error::refused(path, NOT_A_DATABASE),
            Some(ErrorCode::DiskFull) => ErrorKind::StorageFull,
            Some(ErrorCode::ReadOnly) => ErrorKind::PermissionDenied,
            Some(ErrorCode::DatabaseCorrupt) => ErrorKind::InvalidData,
            _ => ErrorKind::Other,
        };
        Error::io(action, path)(io::Error::new(kind, error))
    }
}

pub(super) const NOT_A_DATABASE: &str = "not a SQLite database";

#[expect(
    unsafe_code,
    reason = "rusqlite has no wrapper for sqlite3_system_errno"
)]
fn last_system_error(sql: &Connection) -> Option<io::Error> {
    // SAFETY: the handle is open for as long as `sql` is borrowed, and this call only reads a field of it.
    let errno = unsafe { ffi::sqlite3_system_errno(sql.handle()) };
    (errno != 0).then(|| io::Error::from_raw_os_error(errno))
}
