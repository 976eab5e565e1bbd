//! An order of calls as columns, one for each actor, and its result beside the legal ones.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Caller, Source};

/// The order of calls in which a race shows. Its serialized form only ever gains members.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Order {
    /// What each letter stands for: `A: todo add milk`.
    pub commands: Vec<String>,
    /// The heading of each column: `A`, or `A, thread 2`.
    pub columns: Vec<String>,
    /// The calls that bear on another column's, from first to last.
    pub rows: Vec<Row>,
    /// How often one was interrupted when it could have gone on.
    pub preemptions: usize,
    /// What came of it; empty if the caller has judged it.
    pub result: String,
    /// Each legal result, after the name of an order that gives it.
    pub legal: Vec<(String, String)>,
}

/// One call of an [`Order`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Row {
    /// The position of its column.
    pub column: usize,
    /// `rename log.tmp → log`.
    pub call: String,
    /// Its part in the race, if it has one.
    pub note: Option<String>,
    /// Where it was made, as for a [`Step`](crate::Step).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<Source>,
    #[serde(skip)]
    pub(crate) caller: Caller,
}

impl Order {
    /// The cells of each row: one for each column, of which all but one are empty, and then the note.
    pub fn cells(&self) -> impl Iterator<Item = Vec<&str>> {
        self.rows.iter().map(|row| {
            let cell = |column| if column == row.column { &*row.call } else { "" };
            let calls = (0..self.columns.len()).map(cell);
            calls.chain([row.note.as_deref().unwrap_or("")]).collect()
        })
    }

    /// The calls that play a part, as in `B, remove n.lock`, each with where it was made.
    pub fn places(&self) -> impl Iterator<Item = (String, &Vec<Source>)> {
        let noted = self.rows.iter().filter(|row| row.note.is_some());
        noted.map(|row| {
            let label = format!("{}, {}", self.columns[row.column], row.call);
            (label, &row.sources)
        })
    }

    /// The same in words, for those whose place is known.
    pub fn places_in_words(&self) -> impl Iterator<Item = String> {
        self.places()
            .filter_map(|(label, sources)| Some(format!("{label}: {}", Source::in_words(sources)?)))
    }

    /// This order's result and then the legal ones, each after its name.
    pub fn results(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        let legal = self.legal.iter().map(|(name, result)| (&**name, &**result));
        let own = (!self.result.is_empty()).then_some(("this order", &*self.result));
        own.into_iter().chain(legal)
    }
}

/// Indented lines, each after a newline.
impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for command in &self.commands {
            write!(f, "\n   {command}")?;
        }
        let headings = self.columns.iter().map(String::as_str).chain([""]);
        let lines: Vec<Vec<&str>> = [headings.collect()]
            .into_iter()
            .chain(self.cells())
            .collect();
        let width = |column: usize| {
            let lengths = lines.iter().map(|line| line[column].chars().count());
            lengths.max().unwrap_or(0)
        };
        let widths: Vec<usize> = (0..=self.columns.len()).map(width).collect();
        for line in &lines {
            let padded = line.iter().zip(&widths);
            let cells: Vec<_> = padded
                .map(|(cell, width)| format!("{cell:width$}"))
                .collect();
            write!(f, "\n     {}", cells.join("   ").trim_end())?;
        }
        for place in self.places_in_words() {
            write!(f, "\n   {place}")?;
        }
        let name_lengths = self.results().map(|(name, _)| name.chars().count());
        let width = name_lengths.max().unwrap_or(0) + 1;
        for (name, result) in self.results() {
            write!(f, "\n   {:width$} {result}", format!("{name}:"))?;
        }
        Ok(())
    }
}
