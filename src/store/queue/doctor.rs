//! TokenTracker's rules for a row: counts that add up, in a bucket on the half hour.

use serde::Serialize;

use super::survey::Figures;
use crate::store::json::{Json, Object};
use crate::store::jsonl::{Line, as_text};
use crate::store::time::lenient_instant_ms;

const EXAMPLES_MAX: usize = 5;
/// Each try reads the rest of a line, which may be long.
const ROW_STARTS_TRIED_MAX: usize = 16;
const BUCKET_MS: i64 = 30 * 60 * 1000;
const REASONING: &str = "reasoning_output_tokens";
/// In the order in which they are added, which matters for doubles.
const COLUMNS: [&str; 5] = [
    "input_tokens",
    "output_tokens",
    "cache_creation_input_tokens",
    "cached_input_tokens",
    REASONING,
];

/// What [`Queue::doctor`](super::Queue::doctor) found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// What the queue holds.
    pub figures: Figures,
    /// How many rules were broken, over all rows.
    pub problems: u64,
    /// The first five of them.
    pub examples: Vec<String>,
    /// The first five damaged lines, each with its cause.
    pub damage: Vec<String>,
    #[serde(skip)]
    rows_seen: u64,
}

impl Diagnosis {
    /// Whether no row has a problem and no line is damaged.
    pub fn is_healthy(&self) -> bool {
        self.problems == 0 && self.figures.damaged == 0
    }

    pub(super) fn examine(&mut self, line: Line<'_>) {
        let row = match as_text(line.stored)
            .and_then(|text| Object::parse(text).map_err(|e| e.to_string()))
        {
            Ok(row) => row,
            Err(_) if self.damage.len() == EXAMPLES_MAX => return,
            Err(cause) => {
                let advice = hidden_row(line.content()).map(|start| {
                    format!(
                        "; the whole row at byte {} is not read until it has a line of its own",
                        start + 1
                    )
                });
                let advice = advice.unwrap_or_default();
                return self
                    .damage
                    .push(format!("line {}: {cause}{advice}", line.number));
            }
        };
        self.rows_seen += 1;
        for problem in problems(&row) {
            self.problems += 1;
            if self.examples.len() < EXAMPLES_MAX {
                let part = |name| {
                    row.get(name)
                        .and_then(Json::as_str)
                        .filter(|part| !part.is_empty())
                };
                let key = super::DEFAULT_KEY
                    .map(|name| part(name).unwrap_or("?"))
                    .join("|");
                self.examples.push(format!(
                    "row {} ({key}) on line {}: {problem}",
                    self.rows_seen, line.number
                ));
            }
        }
    }
}

/// Where a whole row starts that ends a damaged line. A writer that does not look at the end of the file puts its
/// row straight after whatever a crash has left there.
fn hidden_row(line: &[u8]) -> Option<usize> {
    // After one of these, it is likelier a part of the row that was torn.
    let is_nested = |start: usize| {
        matches!(
            line[..start].trim_ascii_end().last(),
            None | Some(b':' | b',' | b'[')
        )
    };
    let starts = memchr::memchr_iter(b'{', line).filter(|start| !is_nested(*start));
    let is_row =
        |start: &usize| as_text(&line[*start..]).is_ok_and(|text| Object::parse(text).is_ok());
    starts.rev().take(ROW_STARTS_TRIED_MAX).find(is_row)
}

fn problems(row: &Object) -> Vec<String> {
    let mut problems = Vec::new();
    let mut count = |name: &str| match row.get(name) {
        None | Some(Json::Null) => Some(0.0),
        Some(&Json::Number(count)) if count.is_finite() => {
            if count < 0.0 && name != "total_tokens" {
                problems.push(format!("{name} is negative ({})", Json::Number(count)));
            }
            Some(count)
        }
        Some(other) => {
            problems.push(format!("{name} is not a number ({other})"));
            None
        }
    };
    let source = row
        .get("source")
        .and_then(Json::as_str)
        .unwrap_or_default()
        .to_lowercase();
    let reasoning_is_in_output = matches!(source.as_str(), "codex" | "every-code");
    let mut sum = 0.0;
    for name in COLUMNS {
        sum += count(name)
            .filter(|_| !(name == REASONING && reasoning_is_in_output))
            .unwrap_or(0.0);
    }
    if let Some(total) = count("total_tokens").filter(|&total| total != sum) {
        let total = Json::Number(total);
        let sum = Json::Number(sum);
        problems.push(format!(
            "total_tokens is {total}, but the columns add up to {sum}"
        ));
    }
    match row
        .get("hour_start")
        .and_then(Json::as_str)
        .and_then(lenient_instant_ms)
    {
        None => problems.push("hour_start is not a time".into()),
        Some(start_ms) if start_ms % BUCKET_MS != 0 => {
            problems.push("hour_start is not on a 30-minute UTC boundary".into());
        }
        Some(_) => {}
    }
    problems
}
