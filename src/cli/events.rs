//! `crashgate events`

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::json;

use super::output::Output;
use super::{Exit, Input, Waiting};
use crate::events::{Cursor, Events, ForkOptions, PageOptions, Sweep, SweepEnd, SweepOptions};
use crate::report::counted;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Add the table rows on standard input, creating the database if it is missing
    #[command(after_help = "Example:\n  crashgate events import events.db < rows.jsonl")]
    Import {
        #[command(flatten)]
        database: Database,
        #[command(flatten)]
        input: Input,
    },
    /// Add the metadata column that sweeping needs; only if every reader of the database knows it
    #[command(after_help = "Example:\n  crashgate events migrate bb.db --dry-run")]
    Migrate(Rewritten),
    /// Fold each settled item's start and deltas into its completion
    #[command(after_help = "Example:\n  crashgate events sweep events.db --max-time 50ms")]
    Sweep {
        #[command(flatten)]
        target: Rewritten,
        #[command(flatten)]
        bounds: Bounds,
    },
    /// Print a thread's events, with the folded ones restored
    #[command(
        after_help = "Example:\n  crashgate events timeline events.db --thread thr_1 --budget 1500"
    )]
    Timeline {
        #[command(flatten)]
        database: Database,
        #[command(flatten)]
        thread: Thread,
        #[command(flatten)]
        paging: Paging,
        /// Print only the row of the last agent or manager message that has text
        #[arg(long, conflicts_with = "Paging")]
        latest_output: bool,
    },
    /// Print a thread's physical rows, with nothing restored
    #[command(
        after_help = "Example:\n  crashgate events export events.db --thread thr_1 --with-history"
    )]
    Export {
        #[command(flatten)]
        database: Database,
        #[command(flatten)]
        thread: Thread,
        /// Include the metadata column, so that importing the rows loses nothing
        #[arg(long)]
        with_history: bool,
    },
    /// Copy a thread's completed turns into a new thread
    #[command(
        after_help = "Example:\n  crashgate events fork events.db --thread thr_1 --into thr_2"
    )]
    Fork {
        #[command(flatten)]
        target: Rewritten,
        #[command(flatten)]
        thread: Thread,
        /// The new thread [default: the thread's id and "-fork"]
        #[arg(long, value_name = "ID")]
        into: Option<String>,
        /// The completed turn at which the fork ends [default: the latest]
        #[arg(long, value_name = "ID")]
        turn: Option<String>,
        /// The new thread's environment
        #[arg(long, value_name = "ID")]
        environment: Option<String>,
    },
    /// Delete the end of a thread
    #[command(
        after_help = "Example:\n  crashgate events rewind events.db --thread thr_1 --cutoff 40 --dry-run"
    )]
    Rewind {
        #[command(flatten)]
        target: Rewritten,
        #[command(flatten)]
        thread: Thread,
        /// The first sequence to delete
        #[arg(long, value_name = "SEQUENCE", value_parser = clap::value_parser!(i64).range(1..))]
        cutoff: i64,
    },
}

#[derive(Args)]
pub(super) struct Database {
    /// The SQLite file
    #[arg(value_name = "DB")]
    path: PathBuf,
    #[command(flatten)]
    waiting: Waiting,
}

#[derive(Args)]
pub(super) struct Rewritten {
    #[command(flatten)]
    database: Database,
    /// Do it to a temporary copy, and say what would change
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
pub(super) struct Thread {
    /// The thread's id
    #[arg(long = "thread", value_name = "ID")]
    id: String,
}

#[derive(Args)]
pub(super) struct Bounds {
    /// Stop after this many advances; the next sweep goes on from there
    #[arg(long, value_name = "N")]
    max_advances: Option<u64>,
    /// Stop after this long; the next sweep goes on from there
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    max_time: Option<Duration>,
    /// Go on until a whole cycle removes nothing
    #[arg(long)]
    until_settled: bool,
    /// The rows that one advance may scan
    #[arg(long, value_name = "N", default_value_t = SweepOptions::default().row_limit)]
    row_limit: u64,
    /// The payload bytes that one advance may read
    #[arg(long, value_name = "BYTES", default_value_t = SweepOptions::default().byte_budget)]
    byte_budget: u64,
}

#[derive(Args)]
pub(super) struct Paging {
    /// Leave out events above this sequence
    #[arg(long, value_name = "SEQUENCE")]
    through: Option<i64>,
    /// Print only the newest N events; standard error gives the cursor for those before them
    #[arg(long, value_name = "N")]
    budget: Option<NonZeroUsize>,
    /// End the page once its rows take this much storage
    #[arg(long, value_name = "BYTES")]
    byte_budget: Option<usize>,
    /// Continue below an earlier page
    #[arg(long)]
    cursor: Option<Cursor>,
}

impl Database {
    fn open(&self) -> Events {
        Events::at(&self.path).waiting(self.waiting.wait)
    }

    fn print_rows(
        &self,
        thread: &str,
        rows: &[impl Serialize],
        output: Output,
    ) -> anyhow::Result<()> {
        if rows.is_empty() {
            output.warn(format_args!(
                "{}: no events to show for thread {thread:?}",
                self.path.display()
            ));
        }
        output.rows(|out| {
            rows.iter()
                .try_for_each(|row| Ok(writeln!(out, "{}", serde_json::to_string(row)?)?))
        })
    }
}

impl Rewritten {
    fn open(&self) -> crate::Result<Events> {
        let mut events = self.database.open();
        if self.dry_run {
            events.rehearsal()
        } else {
            Ok(events)
        }
    }

    fn verb(&self, done: &'static str, planned: &'static str) -> &'static str {
        if self.dry_run { planned } else { done }
    }
}

pub(super) fn run(command: Command, output: Output) -> anyhow::Result<Exit> {
    match command {
        Command::Import { database, input } => {
            let done = database.open().import(&input.batch()?)?;
            let mut text = format!("Imported {}.", counted(done.imported, "row"));
            if done.duplicates > 0 {
                text += &format!(" Found {} stored already.", counted(done.duplicates, "row"));
            }
            if done.skipped > 0 {
                text += &format!(" Skipped {}.", counted(done.skipped, "invalid line"));
            }
            output.result(&done, text)?;
        }
        Command::Migrate(target) => {
            let changed = target.open()?.migrate()?;
            let verb = if changed {
                target.verb("Added", "Would add")
            } else {
                "The database already has"
            };
            output.result(
                &json!({"changed": changed}),
                format!("{verb} the column completed_item_history."),
            )?;
        }
        Command::Sweep { target, bounds } => {
            let Bounds {
                max_advances,
                max_time,
                until_settled,
                row_limit,
                byte_budget,
            } = bounds;
            let options = SweepOptions {
                max_advances,
                max_time,
                until_settled,
                row_limit,
                byte_budget,
            };
            let sweep = target.open()?.sweep(&options)?;
            output.result(
                &sweep,
                describe_sweep(&sweep, target.verb("Removed", "Would remove")),
            )?;
            if sweep.end == SweepEnd::Busy {
                let path = target.database.path.display();
                output.warn(format_args!(
                    "{path} is still busy, so the sweep stopped; run it again to go on"
                ));
                return Ok(Exit::NoVerdict);
            }
        }
        Command::Timeline {
            database,
            thread,
            latest_output: true,
            ..
        } => {
            database.print_rows(
                &thread.id,
                database.open().latest_output(&thread.id)?.as_slice(),
                output,
            )?;
        }
        Command::Timeline {
            database,
            thread,
            paging,
            ..
        } => {
            let Paging {
                through,
                budget,
                byte_budget,
                cursor,
            } = paging;
            let page = database.open().page(
                &thread.id,
                &PageOptions {
                    through,
                    budget,
                    byte_budget,
                    cursor,
                },
            )?;
            database.print_rows(&thread.id, &page.events, output)?;
            if let Some(cursor) = page.next {
                output.warn(format_args!(
                    "older events remain; continue with --cursor {cursor}"
                ));
            }
        }
        Command::Export {
            database,
            thread,
            with_history: true,
        } => {
            database.print_rows(&thread.id, &database.open().export(&thread.id)?, output)?;
        }
        Command::Export {
            database, thread, ..
        } => {
            let rows = database.open().export(&thread.id)?;
            database.print_rows(
                &thread.id,
                &rows.iter().map(|row| &row.event).collect::<Vec<_>>(),
                output,
            )?;
            let owners = rows
                .iter()
                .filter(|row| row.completed_item_history.is_some())
                .count() as u64;
            if owners > 0 {
                let owners = counted(owners, "row");
                output.warn(format_args!(
                    "the events folded into {owners} are left out; see --with-history"
                ));
            }
        }
        Command::Fork {
            target,
            thread,
            into,
            turn,
            environment,
        } => {
            let into = into.unwrap_or_else(|| format!("{}-fork", thread.id));
            let done =
                target
                    .open()?
                    .fork(&thread.id, &into, &ForkOptions { turn, environment })?;
            let verb = if done.existed {
                "Had already copied"
            } else {
                target.verb("Copied", "Would copy")
            };
            let text = format!(
                "{verb} {} through turn {} to thread {into}.",
                counted(done.copied, "event"),
                done.turn
            );
            let mut value = json!(done);
            value["thread"] = json!(into);
            output.result(&value, text)?;
        }
        Command::Rewind {
            target,
            thread,
            cutoff,
        } => {
            let done = target.open()?.rewind(&thread.id, cutoff)?;
            let verb = target.verb("Deleted", "Would delete");
            let rows = counted(done.removed, "row");
            output.result(
                &done,
                format!(
                    "{verb} {rows} of thread {}, from sequence {cutoff} on.",
                    thread.id
                ),
            )?;
        }
    }
    Ok(Exit::Holds)
}

fn describe_sweep(sweep: &Sweep, verb: &str) -> String {
    let rows = counted(sweep.work.removed, "row");
    let advances = counted(sweep.advances, "advance");
    let mut text = format!(
        "{verb} {rows} in {advances}: {} bytes reclaimed for reuse, longest transaction {:.1} ms.",
        sweep.freed_bytes.max(0),
        sweep.longest_transaction_us as f64 / 1e3
    );
    if !sweep.work.skipped.is_empty() {
        text += "\nLeft whole:";
        text.extend(
            sweep
                .work
                .skipped
                .iter()
                .map(|(reason, count)| format!("\n{count:>9}  {reason}")),
        );
    }
    if sweep.end == SweepEnd::Bounded {
        text += "\nStopped at the bound; the next sweep goes on from here.";
    }
    text
}
