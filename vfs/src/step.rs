//! Names for the points of a protocol, so that a test can count them, fail them or leave them out.

use std::fmt;

/// A named point in a protocol. Displays as `site.action`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Step {
    /// The place in the store's code, such as `log.compact`.
    pub site: &'static str,
    /// What the store is about to do there.
    pub action: Action,
}

/// What a [`Step`] announces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Action {
    /// The protocol begins.
    Begin,
    /// The next call syncs a file.
    SyncFile,
    /// The next call syncs a directory.
    SyncDir,
    /// The next call renames.
    Rename,
    /// The next call removes a file.
    Remove,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = match self.action {
            Action::Begin => "begin",
            Action::SyncFile => "sync-file",
            Action::SyncDir => "sync-dir",
            Action::Rename => "rename",
            Action::Remove => "remove",
        };
        write!(f, "{}.{action}", self.site)
    }
}
