//! One thread: its history, and beside it the physical rows that stand for that history.

use std::collections::BTreeMap;

use super::metadata;
use super::row::{AGENT_MESSAGE, COMMAND_DELTA, ITEM_COMPLETED, MANAGER_MESSAGE, Row};
use crate::json::Text;

/// The events of one thread.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Thread {
    /// By sequence. Compaction only ever empties a command delta here.
    history: BTreeMap<i64, Row>,
    /// By physical sequence.
    stored: BTreeMap<i64, Stored>,
    pub(super) generation: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Stored {
    row: Row,
    /// The sequences in the history that this row stands for.
    covers: Vec<i64>,
}

impl Thread {
    /// The rows of the table, in sequence order, with their metadata.
    pub fn physical(&self) -> impl DoubleEndedIterator<Item = &Row> {
        self.stored.values().map(|stored| &stored.row)
    }

    /// What a reader must see up to sequence `through`: the history as it was written, with no metadata, and
    /// with the text of compacted command deltas emptied. Compare with [`Row::matches`].
    pub fn timeline(&self, through: i64) -> impl DoubleEndedIterator<Item = &Row> {
        self.history.range(..=through).map(|(_, row)| row)
    }

    /// The highest sequence, or 0 without rows.
    pub fn max_sequence(&self) -> i64 {
        self.physical().next_back().map_or(0, |row| row.sequence)
    }

    /// Rises by 1 for each advance that removed rows, each rewind that deleted any, and each row inserted at or
    /// below the highest sequence.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// The last physical row that is an agent message's completion or a manager message and has text, with that
    /// text: `item.text` or `text`. Whitespace is text, and a lone surrogate becomes U+FFFD.
    pub fn latest_output(&self) -> Option<(&Row, String)> {
        let text = |row: &Row| -> Option<Text> {
            match row.event_type.as_str() {
                ITEM_COMPLETED if row.has_kind(AGENT_MESSAGE) => {
                    row.payload()?.object("item")?.text("text").cloned()
                }
                MANAGER_MESSAGE => row.payload()?.text("text").cloned(),
                _ => None,
            }
        };
        self.physical().rev().find_map(|row| {
            text(row)
                .filter(|text| !text.is_empty())
                .map(|text| (row, String::from_utf16_lossy(&text.0)))
        })
    }

    /// The physical sequence of the first row that takes the count of events over `budget`, walking back from
    /// `through`, or `None` if all fit. An owner costs all its events, even those above `through`.
    pub fn budget_floor(&self, budget: usize, through: i64) -> Option<i64> {
        let mut events = 0;
        self.stored
            .range(..=through)
            .rev()
            .find_map(|(sequence, stored)| {
                events += stored.covers.len();
                (events > budget).then_some(*sequence)
            })
    }

    /// Whether the events of one row are all in the history. Folding may have respelled or emptied either copy.
    pub(super) fn has_all(&self, events: &[Row]) -> bool {
        let is_plain = |row: &Row| {
            self.stored
                .get(&row.sequence)
                .is_some_and(|stored| stored.covers.len() == 1)
        };
        events.iter().all(|event| {
            self.history.get(&event.sequence).is_some_and(|known| {
                let either_is_folded = events.len() > 1 || !is_plain(known);
                known == event || (either_is_folded && as_folded(known).matches(&as_folded(event)))
            })
        })
    }

    /// Stores `row`, which stands for `events`.
    pub(super) fn insert(&mut self, row: Row, events: Vec<Row>) -> Result<(), String> {
        self.generation += u64::from(self.history.range(row.sequence..).next().is_some());
        let covers = events.iter().map(|event| event.sequence).collect();
        self.stored.insert(row.sequence, Stored { row, covers });
        for event in events {
            if let Some(earlier) = self.history.insert(event.sequence, event) {
                return Err(format!(
                    "sequence {} is taken by {}",
                    earlier.sequence, earlier.id
                ));
            }
        }
        Ok(())
    }

    /// Folds `sources`, if there are any, into `completion`, and gives the bytes of metadata written.
    pub(super) fn fold(&mut self, completion: &Row, mut sources: Vec<Row>) -> usize {
        let Some(first) = sources.first().map(|source| source.sequence) else {
            return 0;
        };
        for source in &mut sources {
            *source = as_folded(source);
            self.history.insert(source.sequence, source.clone());
        }
        let covers: Vec<i64> = sources
            .iter()
            .chain([completion])
            .map(|row| row.sequence)
            .collect();
        for sequence in &covers {
            self.stored.remove(sequence);
        }
        let metadata = metadata::encode(completion, &sources);
        let bytes = metadata.len();
        let row = Row {
            sequence: first,
            completed_item_history: Some(metadata),
            ..completion.clone()
        };
        self.stored.insert(first, Stored { row, covers });
        bytes
    }

    pub(super) fn rewind(&mut self, cutoff: i64) -> Result<usize, String> {
        let is_cut = |stored: &&Stored| stored.covers.iter().any(|sequence| *sequence >= cutoff);
        if let Some(owner) = self
            .stored
            .range(..cutoff)
            .map(|(_, stored)| stored)
            .find(is_cut)
        {
            return Err(format!(
                "sequence {cutoff} is inside the compacted lifecycle of {}",
                owner.row.id
            ));
        }
        self.history.split_off(&cutoff);
        let deleted = self.stored.split_off(&cutoff).len();
        self.generation += u64::from(deleted > 0);
        Ok(deleted)
    }
}

/// The row, with its text emptied if it is a command delta.
fn as_folded(row: &Row) -> Row {
    let Some(mut payload) = row.payload().filter(|_| row.is(COMMAND_DELTA)) else {
        return row.clone();
    };
    payload.set("delta", "");
    Row {
        data: payload.to_string(),
        ..row.clone()
    }
}
