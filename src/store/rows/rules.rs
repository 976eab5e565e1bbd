//! What the mechanism needs to know about records and rows.

use std::sync::Arc;

use crate::store::json::{Members, Object, Text};

/// The log that every store has, with one row for each session that wrote to a work.
pub(super) const SESSIONS: &str = "sessions";
const WORK_ID_BYTES_MAX: usize = 128;

/// How your own records become rows. Records and rows are each the text of one JSON object.
///
/// Every record has two string members that the store reads itself: `workId` names the work that
/// it changes, and `sessionId` the journal that keeps it. Recovery merges records again, so merging
/// the same records twice must give the same row as merging them once.
pub trait Rules: Send + Sync {
    /// The names of the logs: ASCII letters and digits, and not `sessions`.
    fn logs(&self) -> &[&'static str];

    /// The log and key of the row that `record` changes, if any. An error says why it is invalid.
    fn place(&self, record: &str) -> Result<Option<(&'static str, String)>, String>;

    /// The key of a stored row. An error says why it is damage.
    fn key(&self, log: &str, row: &str) -> Result<String, String>;

    /// The row that results from `record`, on one line. `row` is the current one, if there is one.
    fn merge(&self, log: &str, row: Option<&str>, record: &str) -> String;
}

/// The further checks and manifest members of an original project. Your own rules have none.
pub(super) trait Extras: Send + Sync {
    fn check_work_id(&self, _id: &str) -> Result<(), String> {
        Ok(())
    }

    /// Whether a journal line that is no record for us is one that a later version of the original wrote.
    fn is_of_a_newer_version(&self, _line: &str) -> bool {
        false
    }

    /// What a reader demands of a row, or what a writer does.
    fn check_row(&self, _log: &str, _row: &Members<'_>, _for_writing: bool) -> Result<(), String> {
        Ok(())
    }

    /// [`Rules::key`], for a row that is already scanned.
    fn key_of_members(&self, _log: &str, _row: &Members<'_>) -> Option<String> {
        None
    }

    /// A valid row as a merge would print it.
    fn respelled(&self, row: &str) -> String {
        row.into()
    }

    fn fold_latest(&self, _latest: &mut Object, _log: &str, _row: &str) {}

    /// The part of a row that goes into the manifest's `pullRequests`.
    fn links(&self, _log: &str, _row: &str) -> Option<Box<str>> {
        None
    }

    fn pull_requests(&self, _links: &mut dyn Iterator<Item = &str>) -> String {
        "[]".into()
    }
}

impl Extras for () {}

/// A valid record, and where it goes.
#[derive(Clone)]
pub(super) struct Record {
    pub work: String,
    pub session: Text<'static>,
    /// The log's number and the key.
    pub place: Option<(usize, String)>,
    pub text: String,
}

/// The rules, and the logs by number: theirs in order, then the sessions.
pub(super) struct Schema {
    pub rules: Arc<dyn Rules>,
    pub extras: &'static dyn Extras,
    pub logs: Vec<&'static str>,
}

impl Schema {
    pub(super) fn new(rules: Arc<dyn Rules>, extras: &'static dyn Extras) -> Schema {
        let logs: Vec<_> = rules.logs().iter().copied().chain([SESSIONS]).collect();
        for (number, log) in logs.iter().enumerate() {
            let plain = !log.is_empty() && log.bytes().all(|byte| byte.is_ascii_alphanumeric());
            assert!(
                plain && !logs[..number].contains(log),
                "{log:?} cannot be the name of a log"
            );
        }
        Schema {
            rules,
            extras,
            logs,
        }
    }

    pub(super) fn sessions(&self) -> usize {
        self.logs.len() - 1
    }

    pub(super) fn number(&self, log: &str) -> Option<usize> {
        self.logs.iter().position(|&name| name == log)
    }

    /// A work id becomes a folder's name, so whatever the rules say, it holds no dot or slash.
    pub(super) fn check_work_id(&self, id: &str) -> Result<(), String> {
        self.extras.check_work_id(id)?;
        let plain = id
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
        if plain && (1..=WORK_ID_BYTES_MAX).contains(&id.len()) {
            return Ok(());
        }
        Err(format!(
            "a work id is 1 to {WORK_ID_BYTES_MAX} ASCII letters, digits, `-` and `_`"
        ))
    }

    pub(super) fn record(&self, text: String) -> Result<Record, String> {
        let members = Members::of(&text).map_err(|syntax| syntax.to_string())?;
        let work = required_text(&members, "workId")?.spelling().to_owned();
        let session = required_text(&members, "sessionId")?.into_owned();
        self.check_work_id(&work)?;
        let place = self.rules.place(&text)?.map(|(log, key)| {
            let number = self.number(log).filter(|&number| number != self.sessions());
            (
                number.expect("rules place a record in one of their own logs"),
                key,
            )
        });
        Ok(Record {
            work,
            session,
            place,
            text,
        })
    }

    /// A row's key, as a reader finds it.
    pub(super) fn key(&self, log: usize, row: &str) -> Result<String, String> {
        self.read_key(log, row, false)
    }

    /// A row's key, if a writer may build on that row.
    pub(super) fn checked_key(&self, log: usize, row: &str) -> Result<String, String> {
        self.read_key(log, row, true)
    }

    fn read_key(&self, log: usize, row: &str, for_writing: bool) -> Result<String, String> {
        let members = Members::of(row).map_err(|syntax| syntax.to_string())?;
        let name = self.logs[log];
        if log == self.sessions() {
            return Ok(required_text(&members, "sessionId")?.spelling().into());
        }
        self.extras.check_row(name, &members, for_writing)?;
        self.extras
            .key_of_members(name, &members)
            .map_or_else(|| self.rules.key(name, row), Ok)
    }
}

/// The row of the session with this [`Text::spelling`], which is also its key.
pub(super) fn session_row(session: &str) -> String {
    format!(r#"{{"sessionId":"{session}"}}"#)
}

pub(super) fn required_text<'a>(members: &Members<'a>, name: &str) -> Result<Text<'a>, String> {
    members
        .text(name)
        .ok_or_else(|| format!("{name} must be a string"))
}
