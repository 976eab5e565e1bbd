//! Reading a work from its manifest and logs.

use std::collections::BTreeMap;

use super::log::Log;
use super::summary::{Derived, LogFile, Summary, sorted};
use crate::json::{FOLDED_DEPTH_MAX, Object, Value};
use crate::{Files, lines};

/// The summary that a reader gets from `work/<work_id>/` among `files`.
///
/// As in every layout, a leading byte order mark and blank lines are passed over. Inline `sessions` are used
/// instead of the sessions log, which is then not opened; a repeated one counts once.
///
/// # Errors
/// Why the work is unreadable. A version 1 manifest is.
pub fn read_summary(files: &Files, work_id: &str) -> Result<Summary, String> {
    let manifest = Manifest::read(files, work_id)?;
    let mut summary = Summary::new(work_id);
    for session in manifest.sessions.iter().flatten() {
        summary.put(
            Log::Sessions,
            Object::from_iter([("sessionId", session.clone())]),
        );
    }
    for (log, entry) in &manifest.logs {
        if *log == Log::Sessions && manifest.sessions.is_some() {
            continue;
        }
        let path = &entry.path;
        let contents = file(files, path)?;
        let committed = usize::try_from(entry.bytes)
            .ok()
            .and_then(|bytes| contents.get(..bytes));
        let committed =
            committed.ok_or_else(|| format!("{path} is shorter than {} bytes", entry.bytes))?;
        if !committed.ends_with(b"\n") {
            return Err(format!(
                "the committed part of {path} does not end in a newline"
            ));
        }
        for (number, line) in lines::numbered(committed) {
            let row = lines::object(line).filter(|row| row.text("sessionId").is_some());
            summary.put(
                *log,
                row.ok_or_else(|| format!("line {number} of {path} is not a row"))?,
            );
        }
    }
    Ok(summary)
}

/// The manifest and the logs that it names as they are in `files`, to compare with [`Summary::rebuilt`].
///
/// # Errors
/// The manifest is missing or invalid, or a log is missing.
pub fn read_derived(files: &Files, work_id: &str) -> Result<Derived, String> {
    let manifest = Manifest::read(files, work_id)?;
    let mut logs = BTreeMap::new();
    for (log, Entry { path, bytes, rows }) in manifest.logs {
        logs.insert(
            log,
            LogFile {
                contents: file(files, &path)?.to_vec(),
                bytes,
                rows,
            },
        );
    }
    Ok(Derived {
        logs,
        latest: manifest.latest,
        pull_requests: manifest.pull_requests,
    })
}

fn file<'a>(files: &'a Files, path: &str) -> Result<&'a [u8], String> {
    files
        .get(path)
        .map(Vec::as_slice)
        .ok_or_else(|| format!("{path} is missing"))
}

pub(super) struct Manifest {
    pub(super) logs: BTreeMap<Log, Entry>,
    pub(super) sessions: Option<Vec<Value>>,
    latest: String,
    pub(super) pull_requests: String,
}

pub(super) struct Entry {
    pub(super) path: String,
    pub(super) bytes: u64,
    pub(super) rows: u64,
}

impl Manifest {
    pub(super) fn read(files: &Files, work_id: &str) -> Result<Self, String> {
        let path = format!("work/{work_id}/work.json");
        lines::object(lines::without_bom(file(files, &path)?))
            .and_then(|manifest| Self::validate(&manifest, work_id))
            .ok_or_else(|| format!("{path} is not a valid version 2 manifest"))
    }

    fn validate(manifest: &Object, work_id: &str) -> Option<Self> {
        if manifest.number("version")? != 2.0 || !manifest.text("workId")?.is(work_id) {
            return None;
        }
        manifest.text("updatedAt")?;
        let mut logs = BTreeMap::new();
        for (name, entry) in manifest.object("logs")?.members() {
            let log = Log::ALL.into_iter().find(|log| name.is(log.name()))?;
            let figure =
                |name| u64::try_from(entry.as_object()?.get(name)?.as_safe_integer()?).ok();
            let generation = figure("generation")?;
            let bytes = figure("bytes")?;
            let rows = figure("rows")?;
            if generation < 1 || rows < 1 || bytes <= rows {
                return None;
            }
            let path = format!("work/{work_id}/rows/{}.{generation}.jsonl", log.name());
            logs.insert(log, Entry { path, bytes, rows });
        }
        let sessions = match manifest.get("sessions") {
            None => None,
            Some(Value::Array(ids)) if ids.iter().all(|id| id.as_text().is_some()) => {
                Some(ids.clone())
            }
            Some(_) => return None,
        };
        Some(Self {
            logs,
            sessions,
            latest: sorted(manifest.object("latest")?).to_string(),
            pull_requests: Value::Array(manifest.array("pullRequests")?.to_vec()).to_string(),
        })
    }
}

/// A summary as `JSON.stringify` would print it. `None` if it is not JSON.
pub fn respelled(summary: &str) -> Option<String> {
    Value::parse(summary, FOLDED_DEPTH_MAX).map(|value| value.to_string())
}

/// Whether a manifest names a version above 2, which no writer may replace.
pub fn is_of_a_later_version(manifest: &[u8]) -> bool {
    let members = lines::object(lines::without_bom(manifest));
    members.and_then(|it| it.get("version")?.as_safe_integer()) > Some(2)
}
