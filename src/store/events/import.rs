//! Adding rows. An event that is stored already, folded or not, is passed over, so that repeating
//! an import is harmless.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet};
use rusqlite::params_from_iter;
use rusqlite::types::ToSql;
use serde::Serialize;

use super::connection::{Access, Tx};
use super::eligibility::empty_delta;
use super::failure::{Attempt, Failure};
use super::line::{self, Incoming};
use super::payload::COMMAND_DELTA;
use super::schema::{COLUMNS, has_column};
use super::{Event, Events, StoredEvent};
use crate::store::json::{Object, is_safe_integer};
use crate::{Batch, Result};

/// What an import stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Imported {
    /// Rows added.
    pub imported: u64,
    /// Rows that were stored already.
    pub duplicates: u64,
    /// Invalid or conflicting lines passed over, with [`Batch::skip_invalid`].
    pub skipped: u64,
}

impl Events {
    /// Adds table rows in one transaction, creating the database if it is missing.
    ///
    /// A row needs `id`, `thread_id` and `type`. Without `sequence` it goes last, and without
    /// `created_at` it gets the present time. `data` is stored as given. A row whose id or sequence
    /// belongs to a different event is invalid.
    pub fn import(&mut self, batch: &Batch) -> Result<Imported> {
        // Each line is parsed again when its turn comes, so that the batch is in memory only once.
        let (lines, skipped) =
            batch.validate_numbered(|number, text| line::parse(text).map(|_| (number, text)))?;
        self.write(Access::Create, |tx| {
            let mut importer = Importer::new(tx);
            let mut done = Imported {
                skipped,
                ..Imported::default()
            };
            for (number, text) in lines {
                match importer.add(line::parse(text).map_err(Failure::Refused)?)? {
                    Outcome::Added => done.imported += 1,
                    Outcome::Duplicate => done.duplicates += 1,
                    Outcome::Conflict(cause) => {
                        batch.reject(number, cause)?;
                        done.skipped += 1;
                    }
                }
            }
            Ok(done)
        })
    }
}

pub(super) enum Outcome {
    Added,
    Duplicate,
    Conflict(String),
}

/// What the table's own constraints cannot see of a thread, because it lies in metadata.
#[derive(Default)]
struct Folded {
    owner_by_id: HashMap<String, String>,
    sequences: HashSet<i64>,
    /// The highest sequence, logical or physical.
    last_sequence: i64,
}

impl Folded {
    /// `events` are those of one physical row, which is the last of them.
    fn note(&mut self, events: &[Event]) {
        let (owner, records) = events
            .split_last()
            .expect("a row stands for itself at least");
        self.last_sequence = self.last_sequence.max(owner.sequence);
        for record in records {
            self.owner_by_id.insert(record.id.clone(), owner.id.clone());
            self.sequences.extend([record.sequence, owner.sequence]);
        }
    }
}

pub(super) struct Importer<'a, 'tx> {
    tx: &'a mut Tx<'tx>,
    threads: HashMap<String, Folded>,
    known_parents: HashSet<(&'static str, String)>,
}

impl<'a, 'tx> Importer<'a, 'tx> {
    pub(super) fn new(tx: &'a mut Tx<'tx>) -> Self {
        Importer {
            tx,
            threads: HashMap::default(),
            known_parents: HashSet::default(),
        }
    }

    pub(super) fn add(&mut self, mut incoming: Incoming) -> Attempt<Outcome> {
        let tx = &mut *self.tx;
        let thread = incoming.row.event.thread_id.clone();
        let folded = match self.threads.entry(thread.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(tx.folded(&thread)?),
        };
        if let Some(outcome) = tx.compare_with_stored(&incoming, folded)? {
            return Ok(outcome);
        }
        if !incoming.has_time {
            incoming.row.event.created_at = tx.now_ms;
        }
        if !incoming.has_sequence {
            incoming.row.event.sequence = folded.last_sequence.saturating_add(1);
        }
        let row = &incoming.row;
        let events = incoming.events().map_err(Failure::Refused)?;
        if let Some(cause) = tx.obstacle(row, &events, folded)? {
            return Ok(Outcome::Conflict(cause));
        }
        for (table, id) in [
            ("threads", Some(&thread)),
            ("environments", row.event.environment_id.as_ref()),
        ] {
            let Some(parent) = id.map(|id| (table, id.clone())) else {
                continue;
            };
            if !self.known_parents.contains(&parent) && !tx.ensure_parent(table, &parent.1)? {
                let cause = format!(
                    "{:?} is not in the {table} table, which only its owner can add to",
                    parent.1
                );
                return Ok(Outcome::Conflict(cause));
            }
            self.known_parents.insert(parent);
        }
        tx.insert(row)?;
        if row.event.sequence <= folded.last_sequence {
            tx.raise_generation(&thread)?;
        }
        folded.note(&events);
        Ok(Outcome::Added)
    }
}

impl Tx<'_> {
    fn folded(&mut self, thread: &str) -> Attempt<Folded> {
        let mut folded = Folded {
            last_sequence: self.last_sequence(thread)?,
            ..Folded::default()
        };
        for lifecycle in self.lifecycles(thread, i64::MAX, 0)? {
            folded.note(&lifecycle);
        }
        Ok(folded)
    }

    /// `None` if none of the row's ids is known.
    fn compare_with_stored(
        &mut self,
        incoming: &Incoming,
        folded: &Folded,
    ) -> Attempt<Option<Outcome>> {
        let events = incoming.events().map_err(Failure::Refused)?;
        let mut known = Vec::new();
        for event in &events {
            let is_in_metadata = event.id != incoming.row.event.id;
            let row_id = folded.owner_by_id.get(&event.id).unwrap_or(&event.id);
            let Some(row) = self.rows("id = ?", [row_id])?.pop() else {
                continue;
            };
            // An id in metadata takes no place in the table, so another thread may have come to use it. That must not
            // keep an export of both threads from being imported again.
            if is_in_metadata && row.event.thread_id != event.thread_id {
                continue;
            }
            // A raw export shows an owner at its new sequence, without its metadata.
            let mut forms = vec![row.event.clone()];
            let is_folded = row.completed_item_history.is_some() || events.len() > 1;
            self.unfold(row, &mut forms)?;
            let repeats = forms
                .into_iter()
                .any(|stored| is_same(stored, event, incoming, is_folded));
            known.push((event, repeats));
        }
        if known.len() == events.len() && known.iter().all(|&(_, is_same)| is_same) {
            return Ok(Some(Outcome::Duplicate));
        }
        let taken = known.iter().min_by_key(|&&(_, is_same)| is_same);
        Ok(taken.map(|(event, _)| {
            Outcome::Conflict(format!("the id {:?} belongs to a different row", event.id))
        }))
    }

    /// Why a row with new ids cannot be stored.
    fn obstacle(
        &self,
        row: &StoredEvent,
        events: &[Event],
        folded: &Folded,
    ) -> Attempt<Option<String>> {
        if row.completed_item_history.is_some() && !self.schema.has_history {
            return Ok(Some(
                "the database has no column for its metadata; see `crashgate events migrate`"
                    .into(),
            ));
        }
        let mut holder = self
            .sql
            .prepare_cached("SELECT 1 FROM events WHERE thread_id = ? AND sequence = ?")?;
        for Event {
            thread_id,
            sequence,
            ..
        } in events
        {
            if !is_safe_integer(*sequence) {
                return Ok(Some(format!(
                    "thread {thread_id:?} has no sequence left below 2^53"
                )));
            }
            if *sequence <= folded.last_sequence
                && (folded.sequences.contains(sequence) || holder.exists((thread_id, sequence))?)
            {
                return Ok(Some(format!(
                    "sequence {sequence} of thread {thread_id:?} belongs to a different row"
                )));
            }
        }
        Ok(None)
    }

    /// Adds the thread or environment that a row refers to. False where its table needs more than an id.
    fn ensure_parent(&self, table: &'static str, id: &str) -> Attempt<bool> {
        let exists = || {
            self.sql
                .prepare_cached(&format!("SELECT 1 FROM {table} WHERE id = ?"))?
                .exists([id])
        };
        if !has_column(self.sql, table, "id")? || exists()? {
            return Ok(true);
        }
        // IGNORE also passes over a NOT NULL column that we cannot fill.
        let mut insert = self
            .sql
            .prepare_cached(&format!("INSERT OR IGNORE INTO {table} (id) VALUES (?)"))?;
        Ok(insert.execute([id])? == 1)
    }

    fn insert(&self, row: &StoredEvent) -> Attempt<()> {
        let StoredEvent {
            event,
            completed_item_history,
        } = row;
        let values: [&dyn ToSql; 13] = [
            &event.id,
            &event.thread_id,
            &event.environment_id,
            &event.scope_kind,
            &event.turn_id,
            &event.provider_thread_id,
            &event.sequence,
            &event.event_type,
            &event.item_id,
            &event.item_kind,
            &event.parent_tool_call_id,
            &event.data,
            &event.created_at,
        ];
        let metadata = completed_item_history
            .as_ref()
            .map(|metadata| metadata as &dyn ToSql);
        let (column, mark) = if metadata.is_some() {
            (", completed_item_history", ",?")
        } else {
            ("", "")
        };
        let statement = format!(
            "INSERT INTO events ({COLUMNS}{column}) VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?{mark})"
        );
        self.sql
            .prepare_cached(&statement)?
            .execute(params_from_iter(values.into_iter().chain(metadata)))?;
        Ok(())
    }
}

/// Whether `event` repeats `stored`, as far as its line and any folding let us tell.
fn is_same(stored: Event, event: &Event, line: &Incoming, is_folded: bool) -> bool {
    let after_folding = |data: &str| {
        let mut payload = Object::parse(data).ok()?;
        if event.event_type == COMMAND_DELTA {
            empty_delta(&mut payload);
        }
        Some(payload)
    };
    let has_same_data = stored.data == event.data
        || (is_folded
            && after_folding(&stored.data)
                .is_some_and(|it| Some(it) == after_folding(&event.data)));
    let sequence = if line.has_sequence {
        stored.sequence
    } else {
        event.sequence
    };
    let created_at = if line.has_time {
        stored.created_at
    } else {
        event.created_at
    };
    has_same_data
        && *event
            == Event {
                sequence,
                created_at,
                data: event.data.clone(),
                ..stored
            }
}
