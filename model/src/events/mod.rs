//! A table of events in which settled lifecycles fold into one row that reads back whole.
//!
//! Each thread keeps its history as written beside its physical rows, so what a reader must see never depends on
//! decoding metadata, unless the rows were imported already compacted.
//!
//! Where the format leaves room, this model reads it so:
//! - A lifecycle is unsettled if a matching `turn/started` comes anywhere after its completion, even before the
//!   settling row.
//! - Only a null turn id or item id is missing; an empty one is not.
//! - An optional member is absent or of its type, never `null`. `presentation` and `truncation` can be anything.
//!   `approvalStatus` must be present, and so must a `turn/completed`'s null `providerThreadId` if the column is null.
//! - A payload nested deeper than 256 levels is not a JSON object.
//! - A delta whose kind is not one of the four is malformed, since metadata could not hold it.
//! - A thread with no rows is as good as none.

mod advance;
mod budget;
mod eligibility;
mod fork;
mod metadata;
mod payload;
mod row;
mod thread;

use std::collections::{BTreeMap, BTreeSet};

pub use budget::{Advance, Limits};
pub use row::Row;
pub use thread::Thread;

/// All threads, and the sweep's place among them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Events {
    threads: BTreeMap<String, Thread>,
    /// Set it to resume the sweep of an existing database.
    pub cursor: Cursor,
}

/// Where the sweep is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    /// The last thread finished in this cycle.
    pub last_thread_id: Option<String>,
    /// The thread being swept.
    pub current_thread_id: Option<String>,
    /// The next advance starts after this sequence.
    pub sequence: i64,
    /// The current thread's highest sequence when its sweep began. It is not cleared afterwards.
    pub upper_sequence: i64,
    /// Cycles finished.
    pub cycle: u64,
}

impl Events {
    /// The threads by id. One that was rewound to nothing still exists.
    pub fn threads(&self) -> &BTreeMap<String, Thread> {
        &self.threads
    }

    /// Stores the rows as given, all or none, and creates their threads. A row with metadata is decoded, and one
    /// whose events are all there already is passed over. Gives the number of rows added.
    ///
    /// # Errors
    /// A scope that the table refuses; metadata that cannot be restored, or whose owner is not a completion at
    /// its lowest record; or an id or sequence that is taken, even by an event that now lives only in metadata.
    pub fn import(&mut self, rows: &[Row]) -> Result<usize, String> {
        let mut threads = self.threads.clone();
        let mut added = 0;
        // An id is taken everywhere by a row of the table, and within its own thread by a folded event.
        let physical = self.threads.values().flat_map(Thread::physical);
        let mut row_ids: BTreeSet<String> = physical.map(|row| row.id.clone()).collect();
        let history = self
            .threads
            .values()
            .flat_map(|thread| thread.timeline(i64::MAX));
        let in_thread = |event: &Row| (event.thread_id.clone(), event.id.clone());
        let mut ids: BTreeSet<(String, String)> = history.map(in_thread).collect();
        for row in rows {
            let refusal = |cause: &str| format!("event {}: {cause}", row.id);
            if row.scope_kind
                != if row.turn_id.is_some() {
                    "turn"
                } else {
                    "thread"
                }
            {
                return Err(refusal("its scope and turn id disagree"));
            }
            let events = match &row.completed_item_history {
                None => vec![row.clone()],
                Some(text) => {
                    metadata::decode(row, text).ok_or_else(|| refusal("its metadata is invalid"))?
                }
            };
            if threads
                .get(&row.thread_id)
                .is_some_and(|thread| thread.has_all(&events))
            {
                continue;
            }
            added += 1;
            let of_table = Some(row).filter(|row| !row_ids.insert(row.id.clone()));
            if let Some(repeated) =
                of_table.or(events.iter().find(|event| !ids.insert(in_thread(event))))
            {
                return Err(refusal(&format!("the id {} is taken", repeated.id)));
            }
            threads
                .entry(row.thread_id.clone())
                .or_default()
                .insert(row.clone(), events)
                .map_err(|cause| refusal(&cause))?;
        }
        self.threads = threads;
        Ok(added)
    }

    /// One advance over the sequences above `after` and up to `through`. It leaves the cursor alone.
    pub fn advance(
        &mut self,
        thread_id: &str,
        after: i64,
        through: i64,
        limits: Limits,
    ) -> Advance {
        self.threads
            .get_mut(thread_id)
            .unwrap_or(&mut Thread::default())
            .advance(after, through, limits)
    }

    /// The sweep's next advance, with the id of its thread. Threads are taken in bytewise order.
    ///
    /// `None` means that no thread was left: this step only ended the cycle.
    pub fn sweep_step(&mut self, limits: Limits) -> Option<(String, Advance)> {
        let thread_id = self
            .cursor
            .current_thread_id
            .clone()
            .or_else(|| self.start_next_thread())?;
        let advance = self.advance(
            &thread_id,
            self.cursor.sequence,
            self.cursor.upper_sequence,
            limits,
        );
        self.cursor.sequence = advance.next_sequence;
        if advance.complete || advance.next_sequence >= self.cursor.upper_sequence {
            self.cursor.last_thread_id = self.cursor.current_thread_id.take();
            self.cursor.sequence = 0;
        }
        Some((thread_id, advance))
    }

    /// Sweeps to the end of the cycle, and gives the number of rows removed.
    pub fn finish_cycle(&mut self, limits: Limits) -> usize {
        std::iter::from_fn(|| self.sweep_step(limits))
            .map(|(_, advance)| advance.removed)
            .sum()
    }

    /// Sweeps until a whole cycle removes nothing, and gives the number of rows removed. A cycle that had already
    /// begun is finished first, and does not count as whole.
    pub fn settle(&mut self, limits: Limits) -> usize {
        let has_begun =
            self.cursor.last_thread_id.is_some() || self.cursor.current_thread_id.is_some();
        let mut removed = if has_begun {
            self.finish_cycle(limits)
        } else {
            0
        };
        loop {
            match self.finish_cycle(limits) {
                0 => return removed,
                more => removed += more,
            }
        }
    }

    /// Copies a thread's settled history into a new thread, and gives the number of rows copied.
    ///
    /// - A turn is completed once it has a `turn/completed`, of any status. The fork ends at the last event of
    ///   `turn_id`, by default the turn of the last `turn/completed`. Other turns must be completed by then.
    /// - A request is accepted when the string `requestId` of its payload equals the `clientRequestId` of a
    ///   `turn/input/accepted` that is itself copied.
    /// - Sequences run from 1, ids are `<new thread id>:<sequence>`, and `data` is unchanged.
    ///
    /// # Errors
    /// There is no such thread or completed turn, or the new thread has other events, or one of its ids is taken.
    pub fn fork(
        &mut self,
        thread_id: &str,
        turn_id: Option<&str>,
        new_thread_id: &str,
        environment_id: Option<&str>,
    ) -> Result<usize, String> {
        let events = (self
            .threads
            .get(thread_id)
            .filter(|_| thread_id != new_thread_id))
        .and_then(|thread| fork::copied_events(thread, turn_id))
        .ok_or_else(|| format!("thread {thread_id} has no such completed turn"))?;
        let copy = |(sequence, event): (i64, &Row)| Row {
            id: format!("{new_thread_id}:{sequence}"),
            thread_id: new_thread_id.to_owned(),
            environment_id: environment_id.map(str::to_owned),
            provider_thread_id: None,
            sequence,
            ..event.clone()
        };
        let rows: Vec<Row> = (1..).zip(events).map(copy).collect();
        let present: Vec<&Row> = self
            .threads
            .get(new_thread_id)
            .iter()
            .flat_map(|it| it.timeline(i64::MAX))
            .collect();
        if !present.is_empty() && !present.into_iter().eq(&rows) {
            return Err(format!("thread {new_thread_id} has other events"));
        }
        self.import(&rows).map(|_| rows.len())
    }

    /// Deletes a thread's rows from sequence `cutoff` on, and gives the number of physical rows deleted.
    ///
    /// # Errors
    /// The cutoff is above an owner and at or below its completion.
    pub fn rewind(&mut self, thread_id: &str, cutoff: i64) -> Result<usize, String> {
        self.threads
            .get_mut(thread_id)
            .map_or(Ok(0), |thread| thread.rewind(cutoff))
    }

    fn start_next_thread(&mut self) -> Option<String> {
        let cursor = &mut self.cursor;
        if let Some((id, thread)) = self.threads.iter().find(|(id, thread)| {
            Some(*id) > cursor.last_thread_id.as_ref() && thread.physical().next().is_some()
        }) {
            cursor.current_thread_id = Some(id.clone());
            cursor.sequence = 0;
            cursor.upper_sequence = thread.max_sequence();
        } else {
            cursor.last_thread_id = None;
            cursor.cycle = cursor.cycle.saturating_add(1);
        }
        cursor.current_thread_id.clone()
    }
}
