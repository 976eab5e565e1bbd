//! What one work's derived files hold, and what a rebuild makes of them.

use std::collections::BTreeSet;

use super::catch_up::{Journals, caught_up};
use super::journal::Record;
use super::log::Log;
use super::reader::{Manifest, read_summary};
use super::summary::Summary;
use crate::json::{Object, Value};
use crate::{Files, lines};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Stored {
    /// A writer builds on these rows.
    Sound(Summary),
    /// A writer rebuilds the work.
    Unsound {
        /// A reader checks less than a writer does.
        shown: Option<Summary>,
        /// The valid rows that are left.
        remains: Summary,
        /// The logs with a line that is not a row, which may have fixed a key's place.
        torn: BTreeSet<Log>,
        manifest: Condition,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Condition {
    Missing,
    Invalid,
    Valid,
}

/// The log and generation that a name in `rows/` stands for.
pub(super) fn log_file(name: &str) -> Option<(Log, u64)> {
    let (log, digits) = name.strip_suffix(".jsonl")?.split_once('.')?;
    let is_plain = digits == "0" || digits.starts_with(|first| ('1'..='9').contains(&first));
    Log::ALL
        .into_iter()
        .find(|known| known.name() == log)
        .zip(digits.parse().ok().filter(|_| is_plain))
}

impl Stored {
    pub(super) fn absent(work_id: &str) -> Self {
        Self::Unsound {
            shown: None,
            remains: Summary::new(work_id),
            torn: BTreeSet::new(),
            manifest: Condition::Missing,
        }
    }

    pub(super) fn read(files: &Files, work_id: &str) -> Self {
        let mut remains = Summary::new(work_id);
        let mut torn = BTreeSet::new();
        let Ok(manifest) = Manifest::read(files, work_id) else {
            let manifest = read_without_manifest(files, work_id, &mut remains, &mut torn);
            return Self::Unsound {
                shown: None,
                remains,
                torn,
                manifest,
            };
        };
        let mut is_sound = true;
        for (&log, entry) in manifest
            .logs
            .iter()
            .filter(|(log, _)| **log != Log::Sessions || manifest.sessions.is_none())
        {
            let contents = files.get(&entry.path).map_or(&[][..], Vec::as_slice);
            let committed = usize::try_from(entry.bytes)
                .ok()
                .and_then(|bytes| contents.get(..bytes));
            if !put_lines(&mut remains, log, committed.unwrap_or(contents)) {
                torn.insert(log);
            }
            is_sound &= committed.is_some_and(|committed| committed.ends_with(b"\n"));
            is_sound &= remains.objects(log).count() as u64 == entry.rows;
        }
        manifest
            .sessions
            .iter()
            .flatten()
            .for_each(|session| put_session(&mut remains, session));
        if is_sound && torn.is_empty() {
            return Self::Sound(remains);
        }
        Self::Unsound {
            shown: read_summary(files, work_id).ok(),
            remains,
            torn,
            manifest: Condition::Valid,
        }
    }

    pub(super) fn shown(&self) -> Option<&Summary> {
        match self {
            Self::Sound(rows) => Some(rows),
            Self::Unsound { shown, .. } => shown.as_ref(),
        }
    }

    /// Whether `found` is this state. An unfinished rebuild may have added files that no manifest names.
    pub(super) fn admits(&self, found: &Self) -> bool {
        match (self, found) {
            (
                Self::Unsound {
                    remains: old,
                    manifest: was,
                    ..
                },
                Self::Unsound {
                    remains, manifest, ..
                },
            ) if *was != Condition::Valid => was == manifest && holds_all_keys(remains, old),
            _ => self == found,
        }
    }

    /// The same state, had the rows of `records` also remained in its logs.
    pub(super) fn with_remains_of(&self, records: &[Record]) -> Self {
        let mut state = self.clone();
        if let Self::Unsound { remains, .. } = &mut state {
            *remains = remains.clone().merged(records);
        }
        state
    }

    /// The work after maintenance or a rebuild. Whatever rows remain count, even with no manifest.
    pub(super) fn caught_up(&self, work_id: &str, journals: &Journals, prune: bool) -> Self {
        match self {
            Self::Sound(rows) => Self::Sound(caught_up(rows, journals, true, prune)),
            _ if journals.iter().all(Vec::is_empty) && self.is_absent() => self.clone(),
            Self::Unsound { remains, torn, .. } => {
                let mut rows = caught_up(remains, journals, false, prune);
                let replayed = Summary::new(work_id).merged(journals.iter().flatten());
                for &log in torn {
                    rows.reorder(log, &replayed);
                }
                Self::Sound(rows)
            }
        }
    }

    /// Whether it has neither a manifest nor a row.
    pub(super) fn is_absent(&self) -> bool {
        matches!(self, Self::Unsound { remains, manifest: Condition::Missing, .. } if remains.keys().next().is_none())
    }
}

fn holds_all_keys(rows: &Summary, other: &Summary) -> bool {
    other.keys().all(|(log, key)| rows.get(log, key).is_some())
}

/// False if it is not a row that a writer accepts.
fn put_row(rows: &mut Summary, log: Log, row: Option<Object>) -> bool {
    row.filter(|row| row.text("sessionId").is_some() && log.accepts(row))
        .map(|row| rows.put(log, row))
        .is_some()
}

fn put_session(rows: &mut Summary, session: &Value) {
    put_row(
        rows,
        Log::Sessions,
        Some(Object::from_iter([("sessionId", session.clone())])),
    );
}

/// False if some line is damage.
fn put_lines(rows: &mut Summary, log: Log, bytes: &[u8]) -> bool {
    lines::numbered(bytes)
        .filter(|(_, line)| !put_row(rows, log, lines::object(line)))
        .count()
        == 0
}

/// Takes the rows of a version 1 summary, or else of every generation, oldest first.
fn read_without_manifest(
    files: &Files,
    work_id: &str,
    remains: &mut Summary,
    torn: &mut BTreeSet<Log>,
) -> Condition {
    let file = files.get(&format!("work/{work_id}/work.json"));
    let summary = file.and_then(|bytes| lines::object(lines::without_bom(bytes)));
    if let Some(summary) = summary
        .filter(|it| it.number("version") == Some(1.0) && it.has_one_of("workId", &[work_id]))
    {
        for log in Log::ALL {
            for row in summary.array(log.name()).unwrap_or_default() {
                match row.as_object() {
                    None if log == Log::Sessions => put_session(remains, row),
                    row => _ = put_row(remains, log, row.cloned()),
                }
            }
        }
        return Condition::Valid;
    }
    let folder = format!("work/{work_id}/rows/");
    let mut logs: Vec<_> = files
        .iter()
        .filter_map(|(path, bytes)| Some((log_file(path.strip_prefix(&folder)?)?, bytes)))
        .collect();
    logs.sort();
    for ((log, _), bytes) in logs {
        if !put_lines(remains, log, bytes) {
            torn.insert(log);
        }
    }
    if file.is_some() {
        Condition::Invalid
    } else {
        Condition::Missing
    }
}
