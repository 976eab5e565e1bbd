//! The eight logs, and what makes a row's key in each.

use crate::json::{Object, Value};

/// A row log of a work. The order is the one in which logs are processed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Log {
    /// Links between works.
    WorkLinks,
    /// Model requests, with their responses and costs.
    Requests,
    /// Plans.
    Plans,
    /// Commits.
    Commits,
    /// File edits.
    FileTransitions,
    /// Files seen to change.
    FileObservations,
    /// Why a session continues the work.
    Continuations,
    /// The sessions that took part.
    Sessions,
}

impl Log {
    /// Every log, in processing order.
    pub const ALL: [Self; 8] = [
        Self::WorkLinks,
        Self::Requests,
        Self::Plans,
        Self::Commits,
        Self::FileTransitions,
        Self::FileObservations,
        Self::Continuations,
        Self::Sessions,
    ];

    /// Its name in manifests, summaries and file names.
    pub fn name(self) -> &'static str {
        match self {
            Self::WorkLinks => "workLinks",
            Self::Requests => "requests",
            Self::Plans => "plans",
            Self::Commits => "commits",
            Self::FileTransitions => "fileTransitions",
            Self::FileObservations => "fileObservations",
            Self::Continuations => "continuations",
            Self::Sessions => "sessions",
        }
    }

    /// The key's members as a JSON array, with `null` for an absent one.
    pub(super) fn key_of(self, row: &Object) -> String {
        let names: &[&str] = match self {
            Self::WorkLinks => &[
                "linkId",
                "revision",
                "sourceWorkId",
                "targetWorkId",
                "requestIds",
                "scope",
                "status",
                "evidence",
            ],
            Self::Requests => &["requestId"],
            Self::Plans => &["sessionId", "path", "snapshotPath"],
            Self::Commits => &["sessionId", "sha", "repository", "worktree"],
            Self::FileTransitions => &["transitionId"],
            Self::FileObservations => &["observationId"],
            Self::Continuations => &["sessionId", "source", "evidence"],
            Self::Sessions => &["sessionId"],
        };
        Value::Array(
            names
                .iter()
                .map(|name| row.get(name).cloned().unwrap_or(Value::Null))
                .collect(),
        )
        .to_string()
    }

    /// Whether `row` has the members that a writer requires.
    pub(super) fn accepts(self, row: &Object) -> bool {
        let strings = |names: &[&str]| names.iter().all(|name| row.text(name).is_some());
        match self {
            Self::WorkLinks => strings(&["linkId", "sourceWorkId", "targetWorkId"]),
            Self::Requests => strings(&["requestId"]),
            Self::Plans => strings(&["path"]),
            Self::Commits => strings(&["sha", "repository", "worktree"]),
            Self::FileTransitions => strings(&[
                "transitionId",
                "toolCallId",
                "repository",
                "worktree",
                "path",
            ]),
            Self::FileObservations => {
                strings(&[
                    "observationId",
                    "toolCallId",
                    "repository",
                    "worktree",
                    "source",
                ]) && row.array("files").is_some()
            }
            Self::Continuations => strings(&["source"]) && row.object("evidence").is_some(),
            Self::Sessions => true,
        }
    }
}
