//! What the ledger needs to know about a kind of record.

use std::borrow::Cow;

use super::calendar::Day;
use crate::store::json::LINE_BYTES_MAX;

/// A kind of record. The ledger's files settle to the same bytes whatever the history, provided
/// that [`beats`](Rules::beats) is a strict total order on the texts of one identity.
pub trait Rules: Sync {
    /// Reads one line, incoming or stored. Reading the text that it returns must give the same record.
    fn read<'a>(&self, line: &'a str) -> Result<Record<'a>, Rejection>;

    /// Whether `challenger` replaces `holder`, a different text of the same identity.
    fn beats(&self, challenger: &Record<'_>, holder: &Record<'_>) -> bool;
}

/// One record, as the ledger files it.
#[derive(Clone, Debug)]
pub struct Record<'a> {
    pub(super) identity: Vec<u8>,
    pub(super) instant_ms: i64,
    pub(super) text: Cow<'a, str>,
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

/// Why a line is not a record. A stored line that is rejected for any reason is damage.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rejection {
    /// It has no usable time. An ingest counts it and goes on.
    Undated,
    /// It breaks this rule. An ingest refuses its batch.
    Invalid(String),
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
