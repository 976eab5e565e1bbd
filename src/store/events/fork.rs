//! Copying a thread's finished conversation into a new thread.

use foldhash::HashSet;
use serde::Serialize;

use super::connection::{Access, Tx};
use super::event::{ITEM_COMPLETED, MANAGER_MESSAGE, TURN_COMPLETED, TURN_REQUESTED, TURN_STARTED};
use super::failure::{Attempt, Failure};
use super::import::{Importer, Outcome};
use super::line::Incoming;
use super::schema::has_column;
use super::{Event, Events, StoredEvent};
use crate::store::json::{Object, Text};
use crate::{Error, Result};

const INPUT_ACCEPTED: &str = "turn/input/accepted";
const INHERITED: [&str; 8] = [
    TURN_REQUESTED,
    TURN_STARTED,
    INPUT_ACCEPTED,
    ITEM_COMPLETED,
    "item/backgroundTask/completed",
    TURN_COMPLETED,
    "thread/compacted",
    MANAGER_MESSAGE,
];

/// Where a fork ends, and where it runs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ForkOptions {
    /// The completed turn at whose last row it ends. The default is the one that completed last.
    pub turn: Option<String>,
    /// The environment of the copies. The default is none.
    pub environment: Option<String>,
}

/// What a fork holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Forked {
    /// The turn at which it ends.
    pub turn: String,
    /// Its events.
    pub copied: u64,
    /// Whether the same fork had been made before, so that nothing changed.
    pub existed: bool,
}

impl Events {
    /// Copies `thread`, without starts and deltas, to the new thread `into`.
    /// The copies have sequences from 1, and ids of the form `<into>:<sequence>`.
    pub fn fork(&mut self, thread: &str, into: &str, options: &ForkOptions) -> Result<Forked> {
        if into.is_empty() || into == thread {
            return Err(Error::refused(
                &self.path,
                "a fork needs a thread id of its own",
            ));
        }
        self.write(Access::Write, |tx| {
            let (turn, originals) = inherited(tx.timeline(thread)?, options.turn.as_deref())
                .ok_or_else(|| {
                    let which = options
                        .turn
                        .as_ref()
                        .map(|turn| format!(" {turn:?}"))
                        .unwrap_or_default();
                    Failure::Refused(format!(
                        "thread {thread:?} has no completed turn{which} to fork from"
                    ))
                })?;
            let copy = |(original, sequence): (&Event, i64)| Event {
                id: format!("{into}:{sequence}"),
                thread_id: into.into(),
                environment_id: options.environment.clone(),
                provider_thread_id: None,
                sequence,
                ..original.clone()
            };
            let copies: Vec<_> = originals.iter().zip(1..).map(copy).collect();
            let present = tx.timeline(into)?;
            if present.is_empty() {
                tx.add_copies(&originals, &copies)?;
            } else if present != copies {
                return Err(Failure::Refused(format!(
                    "thread {into:?} has other events already"
                )));
            }
            Ok(Forked {
                turn,
                copied: copies.len() as u64,
                existed: !present.is_empty(),
            })
        })
    }
}

impl Tx<'_> {
    fn add_copies(&mut self, originals: &[Event], copies: &[Event]) -> Attempt<()> {
        let mut importer = Importer::new(self);
        for copy in copies {
            let row = StoredEvent {
                event: copy.clone(),
                completed_item_history: None,
            };
            if let Outcome::Conflict(cause) = importer.add(Incoming {
                row,
                has_sequence: true,
                has_time: true,
            })? {
                return Err(Failure::Refused(cause));
            }
        }
        if has_column(self.sql, "retained_event_outputs", "event_id")? {
            let mut copy_outputs = self.sql.prepare_cached(
                "INSERT INTO retained_event_outputs (event_id, output_path, value, expires_at)
                 SELECT ?, output_path, value, expires_at FROM retained_event_outputs WHERE event_id = ?",
            )?;
            for (copy, original) in copies.iter().zip(originals) {
                copy_outputs.execute((&copy.id, &original.id))?;
            }
        }
        Ok(())
    }
}

/// The turn at which a fork ends and the events that it inherits. `None` if no such turn completed.
fn inherited(mut events: Vec<Event>, turn: Option<&str>) -> Option<(String, Vec<Event>)> {
    let turn = completed_turns(&events)
        .filter(|found| turn.is_none_or(|wanted| wanted == *found))
        .last()?
        .clone();
    let last_of_turn = events
        .iter()
        .rposition(|event| event.turn_id.as_ref() == Some(&turn))?;
    events.truncate(last_of_turn + 1);

    let completed: HashSet<_> = completed_turns(&events).cloned().collect();
    events.retain(|event| {
        INHERITED.contains(&event.event_type.as_str())
            && event
                .turn_id
                .as_ref()
                .is_none_or(|turn| completed.contains(turn))
    });
    let acceptances = events
        .iter()
        .filter(|event| event.event_type == INPUT_ACCEPTED);
    let accepted: HashSet<_> = acceptances
        .filter_map(|event| text_in(event, "clientRequestId"))
        .collect();
    events.retain(|event| {
        event.event_type != TURN_REQUESTED
            || text_in(event, "requestId").is_some_and(|id| accepted.contains(&id))
    });
    Some((turn, events))
}

fn completed_turns(events: &[Event]) -> impl Iterator<Item = &String> {
    events
        .iter()
        .filter(|event| event.event_type == TURN_COMPLETED)
        .filter_map(|event| event.turn_id.as_ref())
}

fn text_in(event: &Event, name: &str) -> Option<Text<'static>> {
    Object::parse(&event.data)
        .ok()?
        .get(name)?
        .as_text()
        .cloned()
}
