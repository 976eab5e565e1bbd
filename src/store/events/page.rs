//! Reading a timeline in pages, newest first.
//!
//! A page is an unbroken run of logical events, so pages join by concatenation however the rows
//! are folded.

use std::fmt;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::str::FromStr;

use super::connection::Tx;
use super::failure::Attempt;
use super::reader::put_in_order;
use super::{Event, Events};
use crate::{Error, Result};

/// Which part of a timeline to read. The default is all of it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PageOptions {
    /// Leave out events above this sequence.
    pub through: Option<i64>,
    /// The most events in the page. A restored event counts like any other.
    pub budget: Option<NonZeroUsize>,
    /// Stop before the row that takes stored data and metadata past this. One row is always read.
    pub byte_budget: Option<usize>,
    /// Continue below an earlier page.
    pub cursor: Option<Cursor>,
}

/// Consecutive events of a timeline.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// In sequence order.
    pub events: Vec<Event>,
    /// Where the older events are, if there are any.
    pub next: Option<Cursor>,
}

/// A place in a timeline, good until the thread is next rewritten. It prints and parses as text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    generation: i64,
    through: i64,
    thread: String,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.generation, self.through, self.thread)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Cursor, &'static str> {
        let mut parts = text.splitn(3, ':');
        let mut parse = || {
            let generation = parts.next()?.parse().ok()?;
            let through = parts.next()?.parse().ok()?;
            Some(Cursor {
                generation,
                through,
                thread: parts.next()?.into(),
            })
        };
        parse().ok_or("not a cursor from an earlier page")
    }
}

impl Events {
    /// The newest events that `options` allow.
    ///
    /// A cursor from before a rewrite of the thread gives [`Error::StaleCursor`].
    pub fn page(&mut self, thread: &str, options: &PageOptions) -> Result<Page> {
        if let Some(cursor) = options
            .cursor
            .as_ref()
            .filter(|cursor| cursor.thread != thread)
        {
            return Err(Error::refused(
                &self.path,
                format!("the cursor is for thread {:?}", cursor.thread),
            ));
        }
        self.read(|tx| {
            let generation = tx.generation(thread)?;
            let mut through = options.through.unwrap_or(i64::MAX);
            if let Some(cursor) = &options.cursor {
                if cursor.generation != generation {
                    return Err(Error::StaleCursor {
                        thread: thread.into(),
                    }
                    .into());
                }
                through = through.min(cursor.through);
            }
            let (events, floor) = tx.newest_events(thread, through, options)?;
            Ok(Page {
                events,
                next: floor.map(|through| Cursor {
                    generation,
                    through,
                    thread: thread.into(),
                }),
            })
        })
    }
}

impl Tx<'_> {
    /// Every event in `(floor, through]`, and the floor if it leaves any out.
    fn newest_events(
        &mut self,
        thread: &str,
        through: i64,
        options: &PageOptions,
    ) -> Attempt<(Vec<Event>, Option<i64>)> {
        let budget = options.budget.map_or(usize::MAX, NonZeroUsize::get);
        let byte_budget = options.byte_budget.unwrap_or(usize::MAX);
        let mut events = Vec::new();
        let mut unfolded = Vec::new();
        let mut bytes = 0;
        let mut floor = None;
        let filter = "thread_id = ? AND sequence <= ? ORDER BY sequence DESC";
        self.visit_rows(filter, (thread, through), |tx, row| {
            bytes +=
                row.event.data.len() + row.completed_item_history.as_ref().map_or(0, String::len);
            if events.len() >= budget || (bytes > byte_budget && !events.is_empty()) {
                floor = Some(row.event.sequence);
                return Ok(ControlFlow::Break(()));
            }
            tx.unfold(row, &mut unfolded)?;
            events.extend(unfolded.drain(..).filter(|event| event.sequence <= through));
            Ok(ControlFlow::Continue(()))
        })?;
        if let Some(floor) = floor {
            let reaching_up = self.lifecycles(thread, floor, floor)?.into_iter().flatten();
            events.extend(
                reaching_up.filter(|event| floor < event.sequence && event.sequence <= through),
            );
        }
        put_in_order(&mut events)?;
        let over_budget = events
            .drain(..events.len().saturating_sub(budget))
            .next_back();
        Ok((events, over_budget.map(|event| event.sequence).or(floor)))
    }
}
