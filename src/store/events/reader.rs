//! Reading a thread, as its logical events or as its physical rows.

use std::ops::ControlFlow;
use std::sync::Arc;

use foldhash::{HashSet, HashSetExt};

use super::connection::Tx;
use super::event::ITEM_COMPLETED;
use super::failure::Attempt;
use super::row::damaged;
use super::{Event, Events, StoredEvent};
use crate::Result;
use crate::store::json::Object;

impl Events {
    /// The ids of the threads that have events, sorted bytewise.
    pub fn threads(&mut self) -> Result<Vec<String>> {
        self.read(|tx| {
            let mut threads: Vec<String> = Vec::new();
            while let Some(next) = tx.thread_after(threads.last().map_or("", String::as_str))? {
                threads.push(next);
            }
            Ok(threads)
        })
    }

    /// A thread's events in sequence order, with the folded ones restored.
    pub fn timeline(&mut self, thread: &str) -> Result<Vec<Event>> {
        self.read(|tx| tx.timeline(thread))
    }

    /// A thread's physical rows in sequence order, with nothing restored.
    pub fn export(&mut self, thread: &str) -> Result<Vec<StoredEvent>> {
        self.read(|tx| tx.physical_rows(thread))
    }

    /// The last physical row that is an agent's or a manager's message with some text.
    pub fn latest_output(&mut self, thread: &str) -> Result<Option<Event>> {
        let filter = "thread_id = ? AND (type = 'system/manager/user_message'
            OR type = 'item/completed' AND item_kind = 'agentMessage') ORDER BY sequence DESC";
        self.read(|tx| {
            let mut latest = None;
            tx.visit_rows(filter, [thread], |_, row| {
                latest = Some(row.event).filter(|event| has_text(event) == Some(true));
                Ok(if latest.is_some() {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                })
            })?;
            Ok(latest)
        })
    }
}

fn has_text(message: &Event) -> Option<bool> {
    let payload = Object::parse(&message.data).ok()?;
    let holder = if message.event_type == ITEM_COMPLETED {
        payload.get("item")?.as_object()?
    } else {
        &payload
    };
    Some(!holder.get("text")?.as_str()?.is_empty())
}

impl Tx<'_> {
    pub(super) fn thread_after(&self, thread: &str) -> Attempt<Option<String>> {
        let query = "SELECT min(thread_id) FROM events WHERE thread_id > ?";
        Ok(self
            .sql
            .prepare_cached(query)?
            .query_row([thread], |row| row.get(0))?)
    }

    fn physical_rows(&mut self, thread: &str) -> Attempt<Vec<StoredEvent>> {
        self.rows("thread_id = ? ORDER BY sequence", [thread])
    }

    pub(super) fn timeline(&mut self, thread: &str) -> Attempt<Vec<Event>> {
        let mut events = Vec::new();
        for row in self.physical_rows(thread)? {
            self.unfold(row, &mut events)?;
        }
        put_in_order(&mut events)?;
        Ok(events)
    }

    /// Adds the events that one physical row stands for.
    pub(super) fn unfold(&mut self, row: StoredEvent, events: &mut Vec<Event>) -> Attempt<()> {
        match &row.completed_item_history {
            None => events.push(row.event),
            Some(metadata) => {
                let history = self.cache.history(&row, metadata, self.rules);
                let history = history.map_err(|cause| damaged(&row.event.id, &cause))?;
                Arc::unwrap_or_clone(history).unfold(row.event, events);
            }
        }
        Ok(())
    }

    /// The events of each lifecycle that is stored at or below `stored_by` and ends above `ends_after`.
    pub(super) fn lifecycles(
        &mut self,
        thread: &str,
        stored_by: i64,
        ends_after: i64,
    ) -> Attempt<Vec<Vec<Event>>> {
        if !self.schema.has_history {
            return Ok(Vec::new());
        }
        // The completion's sequence follows "[1,", and ends at the next comma. Only the start is looked at, since
        // `substr` takes time for each character. Metadata spelled any other way is decoded to find out.
        let filter = "thread_id = ?1 AND type = 'item/completed' AND sequence <= ?2
            AND (substr(completed_item_history, 1, 20) NOT GLOB '[[]1,*,*'
                OR CAST(substr(completed_item_history, 4, 17) AS REAL) > ?3)";
        let mut lifecycles = Vec::new();
        for owner in self.rows(filter, (thread, stored_by, ends_after))? {
            let mut events = Vec::new();
            self.unfold(owner, &mut events)?;
            if events.iter().any(|event| event.sequence > ends_after) {
                lifecycles.push(events);
            }
        }
        Ok(lifecycles)
    }
}

/// Sorts events by sequence. The table's own constraints cannot see into metadata, so this also
/// checks that no restored event collides with another.
pub(super) fn put_in_order(events: &mut [Event]) -> Attempt<()> {
    events.sort_by_cached_key(|event| event.sequence);
    if let Some([one, other]) = events
        .windows(2)
        .find(|pair| pair[0].sequence == pair[1].sequence)
    {
        return Err(damaged(
            &one.id,
            &format!("event {:?} has its sequence, {}", other.id, one.sequence),
        ));
    }
    let mut ids = HashSet::with_capacity(events.len());
    match events.iter().find(|event| !ids.insert(&event.id)) {
        Some(event) => Err(damaged(&event.id, "another event of the thread has its id")),
        None => Ok(()),
    }
}
