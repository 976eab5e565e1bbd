//! The store's side: one process with one connection.

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use crashgate_gate::Env;
use crashgate_model::events::Row;

use super::op::{Op, REFUSED, STALE, Totals, line, page_answer, terse_line};
use super::{DATABASE, plants};
use crate::events::{Cursor, Event, Events, ForkOptions, PageOptions, SweepOptions, Work};
use crate::subjects::batch;
use crate::subjects::tuning::Tuning;
use crate::{Batch, Error, Result};

pub(super) const FORK_ENVIRONMENT: &str = "forked";

pub(crate) struct Process {
    pub(super) events: Events,
    path: PathBuf,
    env: Env,
    cursor: Option<Cursor>,
}

/// By thread.
pub(crate) type View = BTreeMap<String, Reading>;

#[derive(Debug)]
pub(crate) struct Reading {
    pub timeline: Vec<Row>,
    /// Whether pages, joined, give the same, and do so too through a sequence half way.
    pub pages_agree: bool,
    pub exported: Vec<Row>,
    pub latest_output_id: Option<String>,
}

impl Process {
    pub(super) fn at(env: &Env, tuning: &Tuning) -> Process {
        let path = env.root().join(DATABASE);
        let events = Events::on(
            tuning.disk(env),
            path.clone(),
            plants::rules(env.planted_bug()),
        );
        Process {
            events,
            path,
            env: env.clone(),
            cursor: None,
        }
    }

    pub(super) fn apply(&mut self, op: &Op) -> Result<String> {
        // The model has no missing database, only an empty one.
        if !matches!(op, Op::Import(_)) && !self.path.exists() {
            self.events.import(&Batch::from_lines([""]))?;
        }
        match self.attempt(op) {
            Err(Error::Refused { .. } | Error::Line { .. } | Error::NotJsonLines { .. }) => {
                Ok(REFUSED.into())
            }
            Err(Error::StaleCursor { .. }) => Ok(STALE.into()),
            answer => answer,
        }
    }

    fn attempt(&mut self, op: &Op) -> Result<String> {
        let events = &mut self.events;
        Ok(match op {
            Op::Import(lines) => events
                .import(&Batch::from_lines(lines.iter().map(|it| line(&it.0))))?
                .imported
                .to_string(),
            Op::Append(lines) => {
                let batch = Batch::from_lines(lines.iter().map(|it| terse_line(&it.0)));
                events.import(&batch)?.imported.to_string()
            }
            Op::UseRollbackJournal => {
                // Only the one connection to a database can change its journal.
                *events = Events::at(&self.path);
                run_sql(&self.path, "PRAGMA journal_mode = DELETE").map(|()| String::new())?
            }
            Op::Garbage(bytes) => {
                let mut copy = events.rehearsal()?;
                copy.import(&batch(bytes)?)?;
                for thread in copy.threads()? {
                    // An import must not let in what a reader then refuses.
                    copy.timeline(&thread).map_err(|error| {
                        Error::io("read back", &self.path)(io::Error::other(error))
                    })?;
                }
                String::new()
            }
            &Op::Sweep {
                max_advances,
                row_limit,
                byte_budget,
            } => {
                let sweep = events.sweep(&SweepOptions {
                    max_advances,
                    row_limit,
                    byte_budget,
                    ..Default::default()
                })?;
                let Work {
                    scanned,
                    removed,
                    removed_bytes,
                    processed_bytes,
                    skipped,
                } = sweep.work;
                for (key, &count) in &skipped {
                    let place =
                        format!("events.skip.{}", key.rsplit(':').next().unwrap_or_default());
                    (0..count).for_each(|_| self.env.note(&place));
                }
                (0..removed).for_each(|_| self.env.note("events.folded-row"));
                format!(
                    "{:?}",
                    Totals {
                        advances: sweep.advances,
                        scanned,
                        removed,
                        removed_bytes,
                        processed_bytes,
                        skipped
                    }
                )
            }
            Op::Settle => {
                events.migrate()?;
                events
                    .sweep(&SweepOptions {
                        until_settled: true,
                        ..Default::default()
                    })?
                    .work
                    .removed
                    .to_string()
            }
            Op::Checkpoint => events.checkpoint().map(|()| String::new())?,
            Op::Fork { thread, into, turn } => {
                let options = ForkOptions {
                    turn: turn.clone(),
                    environment: Some(FORK_ENVIRONMENT.into()),
                };
                events.fork(thread, into, &options)?.copied.to_string()
            }
            Op::Rewind { thread, cutoff } => events.rewind(thread, *cutoff)?.removed.to_string(),
            Op::Migrate => events.migrate()?.to_string(),
            Op::Downgrade => {
                let changes = "ALTER TABLE events DROP COLUMN completed_item_history; DROP TABLE thread_pruning_cursors";
                run_sql(&self.path, changes).map(|()| String::new())?
            }
            Op::NextPage { thread, budget } => {
                let (budget, cursor) = (NonZeroUsize::new(*budget), self.cursor.take());
                let page = events.page(
                    thread,
                    &PageOptions {
                        budget,
                        cursor,
                        ..Default::default()
                    },
                )?;
                self.cursor = page.next;
                page_answer(
                    page.events
                        .into_iter()
                        .map(row_of)
                        .collect::<Vec<_>>()
                        .iter(),
                    self.cursor.is_some(),
                )
            }
        })
    }

    pub(super) fn observe(&mut self) -> Result<View> {
        let exists = self.path.try_exists();
        let threads = if exists.map_err(Error::io("stat", &self.path))? {
            self.events.threads()?
        } else {
            Vec::new()
        };
        threads
            .into_iter()
            .map(|thread| Ok((thread.clone(), self.read(&thread)?)))
            .collect()
    }

    fn read(&mut self, thread: &str) -> Result<Reading> {
        let timeline = self.events.timeline(thread)?;
        let (half, budget) = (
            &timeline[..timeline.len().div_ceil(2)],
            NonZeroUsize::new(timeline.len() / 3 + 1),
        );
        let by_count = PageOptions {
            budget,
            ..Default::default()
        };
        let (through, byte_budget) = (
            half.last().map(|event| event.sequence),
            Some(40 * timeline.len()),
        );
        let pages_agree = self.joined_pages(thread, by_count)? == timeline
            && self.joined_pages(
                thread,
                PageOptions {
                    through,
                    byte_budget,
                    ..Default::default()
                },
            )? == half;
        Ok(Reading {
            timeline: timeline.into_iter().map(row_of).collect(),
            pages_agree,
            exported: self
                .events
                .export(thread)?
                .into_iter()
                .map(|row| Row {
                    completed_item_history: row.completed_item_history,
                    ..row_of(row.event)
                })
                .collect(),
            latest_output_id: self.events.latest_output(thread)?.map(|event| event.id),
        })
    }

    fn joined_pages(&mut self, thread: &str, mut options: PageOptions) -> Result<Vec<Event>> {
        let mut pages = Vec::new();
        loop {
            let page = self.events.page(thread, &options)?;
            // A page that gets no further would never end.
            let is_last = page.next.is_none() || page.next == options.cursor;
            pages.push(page.events);
            if is_last {
                return Ok(pages.into_iter().rev().flatten().collect());
            }
            options.cursor = page.next;
        }
    }
}

/// Changes a database behind the store's back.
pub(super) fn run_sql(path: &Path, statements: &str) -> Result<()> {
    let done = rusqlite::Connection::open(path).and_then(|sql| sql.execute_batch(statements));
    done.map_err(|error| Error::io("update", path)(io::Error::other(error)))
}

pub(super) fn row_of(event: Event) -> Row {
    Row {
        id: event.id,
        thread_id: event.thread_id,
        environment_id: event.environment_id,
        scope_kind: event.scope_kind,
        turn_id: event.turn_id,
        provider_thread_id: event.provider_thread_id,
        sequence: event.sequence,
        event_type: event.event_type,
        item_id: event.item_id,
        item_kind: event.item_kind,
        parent_tool_call_id: event.parent_tool_call_id,
        data: event.data,
        completed_item_history: None,
        created_at: event.created_at,
    }
}
