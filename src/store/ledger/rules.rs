//! What the ledger needs to know about a kind of record.

use std::borrow::Cow;

use super::calendar::Day;
use crate::store::jsonl::LINE_BYTES_MAX;

/// A kind of record. The ledger's files settle to the same bytes whatever the history, provided
/// that [`beats`](Rules::beats) is a strict total order on the texts of one identity.
pub trait Rules: Sync {
    /// Reads one line, incoming or stored. Reading the text that it returns must give the same record.
    fn read<'a>(&self, line: &'a str) -> Result<Record<'a>, Rejection>;

    /// A further check of an incoming `line`, which [`read`](Rules::read) has made `record` of.
    /// An error makes the line invalid. Stored lines are never checked this way.
    fn check_incoming(&self, _line: &str, _record: &Record<'_>) -> Result<(), String> {
        Ok(())
    }

    /// Whether `challenger` replaces `holder`, a different text of the same identity.
    fn beats(&self, challenger: &Record<'_>, holder: &Record<'_>) -> bool;
}

/// One record, as the ledger files it.
#[derive(Clone, Debug)]
pub struct Record<'a> {
    pub(super) identity: Vec<u8>,
    pub(super) instant_ms: i64,
    pub(super) text: Cow<'a, str>,
    /// A line of a newer version. It is filed like any record, and is never shown or replaced.
    pub(super) is_newer: bool,
}

impl<'a> Record<'a> {
    /// A record that is stored as the line `text`, in the UTC day of `instant_ms` (since 1970).
    /// A day is sorted by instant, then by the bytes of `identity`.
    pub fn new(
        identity: impl Into<Vec<u8>>,
        instant_ms: i64,
        text: impl Into<Cow<'a, str>>,
    ) -> Self {
        Record {
            identity: identity.into(),
            instant_ms,
            text: text.into(),
            is_newer: false,
        }
    }

    /// When it happened, in milliseconds since 1970.
    pub fn instant_ms(&self) -> i64 {
        self.instant_ms
    }

    /// The line as it is stored.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn day(&self) -> Day {
        Day::of(self.instant_ms)
    }
}

/// Why a line is not a record. An incoming one refuses its batch, unless invalid lines are skipped.
/// A stored one is damage, unless it is `Newer`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rejection {
    /// It has no usable time. Where invalid lines are skipped, it is counted apart from the others.
    Undated,
    /// It breaks this rule.
    Invalid(String),
    /// A later version of the program wrote it. It stays in its day, where that program looks for it.
    Newer {
        /// When it happened, in milliseconds since 1970.
        instant_ms: i64,
        /// The rule that it breaks.
        cause: String,
    },
}

/// Reads a line by `rules`, and rejects what the ledger could not read back.
pub(super) fn admit<'a>(rules: &impl Rules, line: &'a str) -> Result<Record<'a>, Rejection> {
    let record = rules.read(line)?;
    if !record.day().has_name() {
        return Err(Rejection::Undated);
    }
    if record.text.len() > LINE_BYTES_MAX || memchr::memchr(b'\n', record.text.as_bytes()).is_some()
    {
        return Err(Rejection::Invalid(format!(
            "its stored form is not one line of at most {} MiB",
            LINE_BYTES_MAX >> 20
        )));
    }
    Ok(record)
}

/// Reads a stored line. `None` if it is damage.
pub(super) fn read_stored<'a>(rules: &impl Rules, line: &'a str) -> Option<Record<'a>> {
    match admit(rules, line) {
        Ok(record) => Some(record),
        Err(Rejection::Newer { instant_ms, .. }) if Day::of(instant_ms).has_name() => {
            // We cannot tell which of two such lines wins, so each text is an identity of its own.
            let identity = [b"\xff", line.as_bytes()].concat();
            Some(Record {
                is_newer: true,
                ..Record::new(identity, instant_ms, line)
            })
        }
        Err(_) => None,
    }
}
