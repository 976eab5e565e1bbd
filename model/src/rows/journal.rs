//! Journals, the primary data, and their records.

use super::log::Log;
use super::merge;
use crate::json::{Object, Value};
use crate::{DamagedLine, Files, append, lines};

/// The folders that hold journals, in replay order.
pub(super) const FOLDERS: [&str; 2] = ["work-attribution/", "work-attribution/transitions/"];

/// The journal of a session. Its name is `encodeURIComponent` of the id.
pub fn journal_path(session_id: &str) -> String {
    let encode = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"-_.!~*'()".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    format!(
        "{}{}.jsonl",
        FOLDERS[0],
        session_id.bytes().map(encode).collect::<String>()
    )
}

/// The journals among `files` with their paths, in replay order: the top level, then `transitions/`, each bytewise.
pub fn journals(files: &Files) -> Vec<(&str, Journal)> {
    let is_journal = |name: &str| name.ends_with(".jsonl") && !name.contains('/');
    FOLDERS
        .iter()
        .flat_map(|folder| {
            files
                .iter()
                .filter(move |(path, _)| path.strip_prefix(folder).is_some_and(is_journal))
        })
        .map(|(path, bytes)| (path.as_str(), Journal::new(Some(bytes.clone()))))
        .collect()
}

/// A valid journal record.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub(super) object: Object,
    pub(super) log: Log,
    work_id: String,
}

impl Record {
    /// `None` unless the line is a valid record of one of the ten types.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let object = lines::object(line)?;
        let log = match object.text("type")?.to_utf8()?.as_str() {
            "work" => Log::Continuations,
            "work_link" if object.array("requestIds").is_some() => Log::WorkLinks,
            "request" | "request_dispatch" | "request_response" | "request_cost" => Log::Requests,
            "plan" => Log::Plans,
            "commit" => Log::Commits,
            "file_transition" => Log::FileTransitions,
            "file_observation" if matches!(object.get("complete"), Some(Value::Bool(_))) => {
                Log::FileObservations
            }
            _ => return None,
        };
        let work_id = object.text("workId")?.to_utf8()?;
        let is_valid = object.number("version") == Some(1.0)
            && is_work_id(&work_id)
            && object.text("sessionId").is_some()
            // Without a usable continuation, a `work` record still registers its session.
            && (log == Log::Continuations || log.accepts(&object));
        is_valid.then_some(Self {
            object,
            log,
            work_id,
        })
    }

    /// As [`parse`](Self::parse), for a line of a batch, whose numbers must be stored exactly.
    pub fn parse_incoming(line: &[u8]) -> Option<Self> {
        Self::parse(line).filter(|_| lines::has_exact_numbers(line))
    }

    /// The id of its work, as written. Ids that differ in letter case are different works.
    pub fn work_id(&self) -> &str {
        &self.work_id
    }

    /// Its session's journal. `None` if the session id has a lone surrogate, which cannot be percent-encoded.
    pub fn journal_path(&self) -> Option<String> {
        Some(journal_path(&self.object.text("sessionId")?.to_utf8()?))
    }

    /// The record as `JSON.stringify` prints it.
    pub fn to_json(&self) -> String {
        self.object.to_string()
    }

    /// The key of the row that it changes, if it changes one.
    pub(super) fn key(&self) -> Option<String> {
        Some(self.log.key_of(&self.item()?))
    }

    /// What it makes of its key's row, or of none.
    pub(super) fn merged_over(&self, row: Option<&Object>) -> Option<Object> {
        let item = self.item()?;
        Some(match (self.log, row) {
            (Log::Continuations, Some(first)) => first.clone(),
            (Log::Commits, row) => merge::commit(row, &item),
            (Log::Requests, row) if self.object.has_one_of("type", &["request_cost"]) => {
                merge::cost(row, &item)
            }
            (_, Some(row)) => row.overlaid(&item),
            (_, None) => item,
        })
    }

    /// What it brings to its log.
    fn item(&self) -> Option<Object> {
        if self.log == Log::Continuations {
            let continuation = self
                .object
                .object("continuation")?
                .pick(&["source", "evidence"]);
            let row = self
                .object
                .pick(&["sessionId", "cwd", "recordedAt"])
                .overlaid(&continuation);
            return Log::Continuations.accepts(&row).then_some(row);
        }
        let envelope = ["type", "version", "workId"];
        Some(
            self.object
                .members()
                .filter(|(name, _)| !name.is_one_of(&envelope))
                .cloned()
                .collect(),
        )
    }
}

pub(super) fn is_work_id(id: &str) -> bool {
    const SHAPE: &str = "xxxxxxxx-xxxx-Vxxx-Nxxx-xxxxxxxxxxxx";
    id.len() == SHAPE.len()
        && SHAPE
            .chars()
            .zip(id.chars())
            .all(|(wanted, found)| match wanted {
                'x' => found.is_ascii_hexdigit(),
                'V' => ('1'..='8').contains(&found),
                'N' => "89abAB".contains(found),
                _ => found == wanted,
            })
}

/// One journal file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Journal {
    file: Option<Vec<u8>>,
}

impl Journal {
    /// A journal with these bytes, or with no file.
    pub fn new(file: Option<Vec<u8>>) -> Self {
        Self { file }
    }

    /// The file's bytes, if there is a file.
    pub fn file(&self) -> Option<&[u8]> {
        self.file.as_deref()
    }

    /// The valid records, in file order.
    pub fn records(&self) -> Vec<Record> {
        lines::numbered(self.file().unwrap_or_default())
            .filter_map(|(_, line)| Record::parse(line))
            .collect()
    }

    /// Every other line that is not blank, objects of an unknown type included.
    pub fn damaged(&self) -> Vec<DamagedLine> {
        lines::damaged(self.file().unwrap_or_default(), is_record)
    }

    /// Adds the record's JSON and an LF, after an LF if the file's last line lacks one.
    pub fn append(&mut self, record: &Record) {
        self.file = Some(append::appended(
            self.file().unwrap_or_default(),
            &[record.to_json()],
        ));
    }

    /// Whether a crash while appending `records` to this journal can have left `found` (`None`: no file).
    ///
    /// The rule is that of [`Queue::explain_append`](crate::queue::Queue::explain_append).
    ///
    /// # Errors
    /// The reason why not.
    pub fn explain_append(
        &self,
        records: &[Record],
        found: Option<&[u8]>,
        earlier: append::Earlier<'_>,
    ) -> Result<(), String> {
        let texts: Vec<String> = records.iter().map(Record::to_json).collect();
        append::explain(self.file(), &texts, found, earlier, is_record)
    }
}

fn is_record(line: &[u8]) -> bool {
    Record::parse(line).is_some()
}
