//! One record of the ledger: when it is valid, and which of two wins.

use std::cmp::Reverse;

use crate::json::{Object, Text, Value};
use crate::lines;
use crate::time::{Time, standard_form};

const WORDS: [(&str, &[&str]); 2] = [
    ("tool", &["claude-code", "codex"]),
    ("agent", &["main", "subagent", "advisor"]),
];
const NAMES: [&str; 3] = ["key", "session_id", "repository_id"];
const LABELS: [&str; 4] = ["tool_version", "model", "cwd", "git_branch"];
const SUMMED_COUNTS: [&str; 4] = ["input", "output", "cache_read", "cache_write"];
const OTHER_COUNTS: [&str; 2] = ["cache_write_1h", "reasoning"];

/// A valid record.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Call {
    pub identity: Text,
    pub epoch_ms: i64,
    pub utc_date: String,
    pub canonical: String,
    /// Input, output, cache reads and cache writes.
    pub counts: [f64; 4],
    session_id: Text,
}

/// Why a line is not a call.
pub(super) enum Refusal {
    Undated,
    Invalid,
    /// It is dated, and names a tool or an agent that is not known.
    Newer {
        epoch_ms: i64,
        utc_date: String,
    },
}

impl Call {
    pub fn parse(line: &[u8]) -> Result<Self, Refusal> {
        let mut record = lines::object(line).ok_or(Refusal::Invalid)?;
        let at = record
            .text("at")
            .and_then(|at| standard_form(&at.to_utf8()?))
            .ok_or(Refusal::Undated)?;
        record.set("at", at.as_str());
        let time = Time::parse(&at.as_str().into()).ok_or(Refusal::Undated)?;
        let utc_date = time.utc_date().ok_or(Refusal::Undated)?;
        let is_unknown = |(name, known): &(&str, &[&str])| {
            record
                .text(name)
                .is_some_and(|word| !word.is_empty() && !word.is_one_of(known))
        };
        if WORDS.iter().any(is_unknown) {
            return Err(Refusal::Newer {
                epoch_ms: time.epoch_ms,
                utc_date,
            });
        }
        if !has_valid_members(&record) {
            return Err(Refusal::Invalid);
        }
        let text = |name| record.text(name).cloned().ok_or(Refusal::Invalid);
        Ok(Self {
            identity: Text([text("tool")?.0, vec![0], text("key")?.0].concat()),
            epoch_ms: time.epoch_ms,
            utc_date,
            canonical: record.to_string(),
            counts: SUMMED_COUNTS.map(|name| record.number(name).unwrap_or(0.0)),
            session_id: text("session_id")?,
        })
    }

    /// Whether this call replaces `held`, which has the same identity.
    pub fn beats(&self, held: &Self) -> bool {
        let rank = |call: &Self| {
            (
                Reverse(call.counts.iter().sum::<f64>()),
                call.epoch_ms,
                call.session_id.clone(),
                Text::from(call.canonical.as_str()),
            )
        };
        rank(self) < rank(held)
    }
}

fn has_valid_members(record: &Object) -> bool {
    let is_count = |name: &&str| match record.get(name) {
        Some(Value::Number(count)) => count.is_finite() && count.fract() == 0.0 && *count >= 0.0,
        other => other == Some(&Value::Null),
    };
    WORDS
        .iter()
        .all(|(name, known)| record.has_one_of(name, known))
        && NAMES
            .iter()
            .all(|name| record.text(name).is_some_and(|text| !text.is_empty()))
        && LABELS
            .iter()
            .all(|name| matches!(record.get(name), Some(Value::Null | Value::String(_))))
        && SUMMED_COUNTS.iter().chain(&OTHER_COUNTS).all(is_count)
}
