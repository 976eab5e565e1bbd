//! The model's side: the reference model, and what the gate holds the database and its readers to.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use crashgate_gate::Answer;
use crashgate_gate::compare::excerpt;
use crashgate_model::events::{Cursor, Events, Limits, Row, Thread};

use super::op::{Line, Op, REFUSED, STALE, Totals, line, page_answer};
use super::process::{FORK_ENVIRONMENT, View};
use super::snapshot::Snapshot;

#[derive(Clone, Default)]
pub(crate) struct State {
    pub(super) events: Events,
    lacks_column: bool,
    /// How far each stored generation was from the model's when the database was loaded.
    generation_offsets: BTreeMap<String, i64>,
    /// The generation and the highest sequence of the paged reader's next page.
    reader: Option<(u64, i64)>,
}

impl State {
    pub(super) fn holding(stored: Snapshot) -> Result<State, String> {
        let mut events = Events::default();
        events.import(&stored.rows)?;
        events.cursor = stored.cursor;
        let mut generation_offsets = stored.generations;
        for (id, thread) in events.threads() {
            *generation_offsets.entry(id.clone()).or_default() -= thread.generation() as i64;
        }
        Ok(State {
            events,
            lacks_column: stored.lacks_column,
            generation_offsets,
            reader: None,
        })
    }

    pub(super) fn step(&mut self, op: &Op) -> Answer {
        let counted =
            |done: Result<usize, String>| done.map_or(REFUSED.into(), |count| count.to_string());
        Some(match op {
            Op::Import(lines) => counted(
                self.events
                    .import(&lines.iter().map(|it| it.0.clone()).collect::<Vec<_>>()),
            ),
            Op::Append(lines) => counted(self.append(lines)),
            Op::Garbage(_) | Op::Checkpoint | Op::UseRollbackJournal => return None,
            Op::Sweep { .. } if self.lacks_column => REFUSED.into(),
            Op::Sweep { max_advances, .. } => {
                format!("{:?}", self.sweep(*max_advances, limits(op)))
            }
            Op::Settle => {
                self.lacks_column = false;
                self.events.settle(limits(op)).to_string()
            }
            Op::Fork { thread, into, turn } => {
                counted(
                    self.events
                        .fork(thread, turn.as_deref(), into, Some(FORK_ENVIRONMENT)),
                )
            }
            Op::Rewind { thread, cutoff } => counted(self.events.rewind(thread, *cutoff)),
            Op::Migrate => std::mem::take(&mut self.lacks_column).to_string(),
            Op::Downgrade => {
                self.lacks_column = true;
                return None;
            }
            Op::NextPage { thread, budget } => self.next_page(thread, *budget),
        })
    }

    /// A row that is there already keeps its sequence, and a new one goes last.
    fn append(&mut self, lines: &[Line]) -> Result<usize, String> {
        let mut events = self.events.clone();
        let mut added = 0;
        for Line(row) in lines {
            let thread = events.threads().get(&row.thread_id);
            let history: Vec<&Row> = thread.iter().flat_map(|it| it.timeline(i64::MAX)).collect();
            let known = history
                .iter()
                .find(|event| event.id == row.id)
                .map(|event| event.sequence);
            let sequence = known.unwrap_or(history.last().map_or(0, |last| last.sequence) + 1);
            added += events.import(&[Row {
                sequence,
                ..row.clone()
            }])?;
        }
        self.events = events;
        Ok(added)
    }

    fn sweep(&mut self, max_advances: Option<u64>, limits: Limits) -> Totals {
        let Cursor {
            last_thread_id,
            current_thread_id,
            cycle,
            ..
        } = &self.events.cursor;
        let goes_round_again =
            max_advances.is_none() && (last_thread_id.is_some() || current_thread_id.is_some());
        let (last_cycle, mut totals) = (cycle + u64::from(goes_round_again), Totals::default());
        while self.events.cursor.cycle <= last_cycle && max_advances != Some(totals.advances) {
            let Some((_, advance)) = self.events.sweep_step(limits) else {
                continue;
            };
            totals.advances += 1;
            totals.scanned += advance.scanned as u64;
            totals.removed += advance.removed as u64;
            totals.removed_bytes += advance.removed_bytes;
            totals.processed_bytes += advance.processed_bytes as u64;
            for (reason, count) in advance.skipped {
                *totals.skipped.entry(reason).or_default() += count as u64;
            }
        }
        totals
    }

    fn next_page(&mut self, thread: &str, budget: usize) -> String {
        let thread = self
            .events
            .threads()
            .get(thread)
            .cloned()
            .unwrap_or_default();
        let (generation, through) = self
            .reader
            .take()
            .unwrap_or((thread.generation(), i64::MAX));
        if generation != thread.generation() {
            return STALE.into();
        }
        let rows: Vec<&Row> = thread.timeline(through).collect();
        let (older, page) = rows.split_at(rows.len().saturating_sub(budget));
        self.reader = older.last().map(|row| (generation, row.sequence));
        page_answer(page.iter().copied(), self.reader.is_some())
    }

    /// The state that `stored` holds: this one, or one that some of `op`'s transactions lead to.
    pub(super) fn on_the_way_to(
        &self,
        op: Option<&Op>,
        stored: &Snapshot,
    ) -> Result<State, String> {
        let mut state = self.clone();
        let (Err(_), Some(op)) = (self.is_stored_as(stored), op) else {
            return self.is_stored_as(stored).map(|()| state);
        };
        state.step(op);
        if matches!(op, Op::Sweep { .. } | Op::Settle) {
            // No two transactions of a sweep leave the same cursor.
            let last = std::mem::replace(&mut state.events, self.events.clone()).cursor;
            while ![&last, &stored.cursor]
                .iter()
                .any(|cursor| is_same_place(cursor, &state.events.cursor))
            {
                state.events.sweep_step(limits(op));
            }
        }
        state
            .is_stored_as(stored)
            .map(|()| state)
            .map_err(|why| format!("with `{op}` in flight, {why}"))
    }

    pub(super) fn is_stored_as(&self, stored: &Snapshot) -> Result<(), String> {
        let threads = self.events.threads();
        same_rows(
            "the table",
            threads.values().flat_map(Thread::physical),
            &stored.rows,
            Row::eq,
        )?;
        if !is_same_place(&self.events.cursor, &stored.cursor) {
            return Err(format!(
                "the sweep is at {:?}, and not at {:?}",
                stored.cursor, self.events.cursor
            ));
        }
        for (id, thread) in threads {
            let expected =
                thread.generation() as i64 + self.generation_offsets.get(id).unwrap_or(&0);
            let found = stored.generations.get(id).copied().unwrap_or(0);
            if found != expected {
                return Err(format!(
                    "thread {id} has rewrite generation {found}, and not {expected}"
                ));
            }
        }
        match (self.lacks_column, stored.lacks_column) {
            (false, true) => Err("the metadata column is missing".into()),
            (true, false) => Err("the metadata column was added unasked".into()),
            _ => Ok(()),
        }
    }

    pub(super) fn accepts(&self, view: &View) -> Result<(), String> {
        let threads = self
            .events
            .threads()
            .iter()
            .filter(|(_, thread)| thread.physical().next().is_some());
        if !threads.clone().map(|(id, _)| id).eq(view.keys()) {
            return Err(format!("a reader finds the threads {:?}", view.keys()));
        }
        for ((id, thread), reading) in threads.zip(view.values()) {
            same_rows(
                &format!("the timeline of {id}"),
                thread.timeline(i64::MAX),
                &reading.timeline,
                Row::matches,
            )?;
            let latest = thread.latest_output().map(|(row, _)| &row.id);
            let checks = [
                (reading.pages_agree, "pages do not join into its timeline"),
                (
                    thread.physical().eq(&reading.exported),
                    "export is not its physical rows",
                ),
                (
                    latest == reading.latest_output_id.as_ref(),
                    "latest output is the wrong row",
                ),
            ];
            if let Some((_, complaint)) = checks.iter().find(|(holds, _)| !holds) {
                return Err(format!("thread {id}'s {complaint}"));
            }
        }
        Ok(())
    }
}

fn limits(op: &Op) -> Limits {
    match *op {
        Op::Sweep {
            row_limit,
            byte_budget,
            ..
        } => Limits {
            rows: row_limit as usize,
            bytes: NonZeroUsize::new(byte_budget as usize).unwrap_or(NonZeroUsize::MIN),
        },
        _ => Limits::default(),
    }
}

/// The upper sequence means nothing between threads.
fn is_same_place(one: &Cursor, other: &Cursor) -> bool {
    let upper_sequence = if one.current_thread_id.is_some() {
        other.upper_sequence
    } else {
        one.upper_sequence
    };
    *one == Cursor {
        upper_sequence,
        ..other.clone()
    }
}

fn same_rows<'a>(
    what: &str,
    mut expected: impl Iterator<Item = &'a Row>,
    found: &[Row],
    is_same: impl Fn(&Row, &Row) -> bool,
) -> Result<(), String> {
    let shown = |row| excerpt(line(row).as_bytes());
    for (position, row) in found.iter().enumerate() {
        match expected.next() {
            Some(wanted) if is_same(wanted, row) => {}
            Some(wanted) if found[position..].iter().all(|row| row.id != wanted.id) => {
                return Err(format!("{what} lacks {}", shown(wanted)));
            }
            Some(wanted) if wanted.id == row.id && wanted.data != row.data => {
                let [found, wanted] = [row, wanted].map(|row| excerpt(row.data.as_bytes()));
                return Err(format!(
                    "in {what}, {} has the payload {found}, and not {wanted}",
                    row.id
                ));
            }
            Some(wanted) => {
                return Err(format!(
                    "{what} has {} where {} belongs",
                    shown(row),
                    shown(wanted)
                ));
            }
            None => return Err(format!("{what} has the extra row {}", shown(row))),
        }
    }
    expected.next().map_or(Ok(()), |wanted| {
        Err(format!("{what} lacks {}", shown(wanted)))
    })
}
