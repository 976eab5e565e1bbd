//! What the store reports when it cannot do what was asked.

use std::io;
use std::path::{Path, PathBuf};

/// The result of a store operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a store operation failed. Whatever was acknowledged before it is still stored.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused a call.
    #[error("cannot {action} {}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// What was tried, as a verb.
        action: &'static str,
        /// What it was tried on.
        path: PathBuf,
        /// The system's answer.
        cause: io::Error,
    },
    /// One line of a batch or a file cannot be used.
    #[error("{file}, line {line}: {cause}")]
    #[non_exhaustive]
    Line {
        /// The file's path or the batch's name.
        file: String,
        /// Counted from 1.
        line: u64,
        /// What is wrong with it.
        cause: String,
    },
    /// A file or batch holds something other than JSON Lines. It was left as it is.
    #[error("{file} {}: it is {found}", Error::NOT_JSON_LINES)]
    #[non_exhaustive]
    NotJsonLines {
        /// The file's path or the batch's name.
        file: String,
        /// What it holds, and how to convert it.
        found: &'static str,
    },
    /// Derived files are not as their manifest says. A writer rebuilds them.
    #[error("{} is damaged: {cause}", path.display())]
    #[non_exhaustive]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// Another process holds the store, or took it over.
    #[error("cannot use {}: {cause}", path.display())]
    #[non_exhaustive]
    Busy {
        /// The lock or lease.
        path: PathBuf,
        /// Who has it.
        cause: String,
    },
    /// A thread was rewritten between two pages of its timeline.
    #[error("thread {thread:?} was rewritten since that cursor was made; start again without it")]
    #[non_exhaustive]
    StaleCursor {
        /// The thread's id.
        thread: String,
    },
    /// The request does not fit what is stored, or is past a limit. Nothing was changed.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Refused {
        /// The store, or the file in it.
        path: PathBuf,
        /// Why.
        cause: String,
    },
}

impl Error {
    pub(crate) const NOT_JSON_LINES: &str = "is not JSON Lines in UTF-8";

    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::Io {
            action,
            path: path.to_owned(),
            cause,
        }
    }

    pub(crate) fn refused(path: &Path, cause: impl Into<String>) -> Error {
        Error::Refused {
            path: path.to_owned(),
            cause: cause.into(),
        }
    }

    pub(crate) fn busy(path: &Path, cause: impl Into<String>) -> Error {
        Error::Busy {
            path: path.to_owned(),
            cause: cause.into(),
        }
    }

    pub(crate) fn damaged(path: &Path, cause: impl Into<String>) -> Error {
        Error::Damaged {
            path: path.to_owned(),
            cause: cause.into(),
        }
    }

    pub(crate) fn is_io(&self, kind: io::ErrorKind) -> bool {
        matches!(self, Error::Io { cause, .. } if cause.kind() == kind)
    }
}
