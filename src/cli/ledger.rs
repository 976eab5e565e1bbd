//! `crashgate ledger`

use std::fmt::Write;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use serde::Serialize;

use super::output::Output;
use super::{Exit, Input, Waiting};
use crate::ledger::{Changes, DayTotals, Ledger};
use crate::report::counted;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Fold in the calls on standard input, creating the folder if it is missing
    #[command(after_help = "Example:\n  crashgate ledger ingest ledger/ < calls.jsonl")]
    Ingest {
        #[command(flatten)]
        folder: Folder,
        #[command(flatten)]
        input: Input,
        /// Say what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Print the winning record of each call
    #[command(after_help = "Example:\n  crashgate ledger read ledger/")]
    Read {
        #[command(flatten)]
        folder: Folder,
    },
    /// Split months, drop superseded copies, refile stray records and set damaged lines aside
    #[command(after_help = "Example:\n  crashgate ledger settle ledger/ --dry-run")]
    Settle {
        #[command(flatten)]
        folder: Folder,
        /// Say what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Settle, then print the token totals of each day
    #[command(after_help = "Example:\n  crashgate ledger report ledger/ --json")]
    Report {
        #[command(flatten)]
        folder: Folder,
        /// Print the same totals without settling
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Args)]
pub(super) struct Folder {
    /// The folder that holds the day files
    dir: PathBuf,
    #[command(flatten)]
    waiting: Waiting,
}

impl Folder {
    fn open(&self) -> Ledger {
        Ledger::at(&self.dir).waiting(self.waiting.wait)
    }

    fn open_existing(&self, output: Output) -> Ledger {
        if !self.dir.exists() {
            output.warn(format_args!(
                "{} does not exist, so the ledger is empty",
                self.dir.display()
            ));
        }
        self.open()
    }
}

#[derive(Serialize)]
struct Report {
    settled: Changes,
    days: Vec<DayTotals>,
}

pub(super) fn run(command: Command, output: Output) -> anyhow::Result<Exit> {
    let settle = |ledger: &Ledger, dry_run| {
        if dry_run {
            ledger.plan_settle()
        } else {
            ledger.settle()
        }
    };
    match command {
        Command::Ingest {
            folder,
            input,
            dry_run,
        } => {
            let ledger = folder.open();
            let batch = input.batch()?;
            let changes = if dry_run {
                ledger.plan_ingest(&batch)?
            } else {
                ledger.ingest(&batch)?
            };
            let Changes {
                added,
                updated,
                undated,
                skipped,
                ..
            } = changes;
            let counts =
                format!("{added} added, {updated} updated, {undated} undated, {skipped} invalid");
            output.result(
                &changes,
                format_args!("{counts}. {}", describe_files(&changes, dry_run)),
            )?;
            if undated > 0 {
                let calls = counted(undated, "undated call");
                output.warn(format_args!(
                    "{calls} not stored; `at` must be a real time with a zone"
                ));
            }
        }
        Command::Read { folder } => {
            let contents = folder.open_existing(output).read()?;
            output.rows(|out| {
                Ok(contents
                    .records
                    .iter()
                    .try_for_each(|record| writeln!(out, "{record}"))?)
            })?;
            if contents.newer > 0 {
                let records = counted(contents.newer, "record");
                output.warn(format_args!(
                    "{}: {records} of a newer version kept, and not shown",
                    folder.dir.display()
                ));
            }
            if contents.damaged > 0 {
                let dir = folder.dir.display();
                let lines = counted(contents.damaged, "damaged line");
                output.warn(format_args!(
                    "{dir}: {lines} not shown; `crashgate ledger settle` moves them to damaged.log"
                ));
            }
        }
        Command::Settle { folder, dry_run } => {
            let changes = settle(&folder.open_existing(output), dry_run)?;
            output.result(
                &changes,
                format_args!(
                    "{}. {}",
                    counted(changes.records, "call"),
                    describe_files(&changes, dry_run)
                ),
            )?;
        }
        Command::Report { folder, dry_run } => {
            let ledger = folder.open_existing(output);
            let report = Report {
                settled: settle(&ledger, dry_run)?,
                days: ledger.totals()?,
            };
            if report.settled.bytes_before > 0 {
                output.warn(describe_files(&report.settled, dry_run));
            }
            output.result(&report, tabulate(&report.days))?;
        }
    }
    Ok(Exit::Holds)
}

fn describe_files(changes: &Changes, dry_run: bool) -> String {
    let Changes {
        written,
        removed,
        damaged,
        bytes_before,
        bytes_after,
        ..
    } = changes;
    if written.is_empty() && removed.is_empty() {
        return "No file changes.".into();
    }
    let [write, remove, moved] = if dry_run {
        ["Would write", "remove", "would move"]
    } else {
        ["Wrote", "removed", "moved"]
    };
    let written = counted(written.len() as u64, "file");
    let removed = removed.len();
    let mut text =
        format!("{write} {written} and {remove} {removed}: {bytes_before} → {bytes_after} bytes");
    if bytes_before > bytes_after {
        _ = write!(text, ", {} reclaimed", bytes_before - bytes_after);
    }
    if *damaged > 0 {
        _ = write!(
            text,
            "; {moved} {} to damaged.log",
            counted(*damaged, "damaged line")
        );
    }
    text + "."
}

fn tabulate(days: &[DayTotals]) -> String {
    let row = |day: &str, cells: [String; 6]| {
        format!(
            "{day:<10}{}\n",
            cells.map(|cell| format!(" {cell:>13}")).concat()
        )
    };
    let heading = row(
        "day",
        [
            "calls",
            "input",
            "output",
            "cache read",
            "cache write",
            "total",
        ]
        .map(String::from),
    );
    days.iter().fold(heading, |table, it| {
        let sums = [
            it.calls.into(),
            it.input,
            it.output,
            it.cache_read,
            it.cache_write,
            it.total,
        ];
        table + &row(&it.day, sums.map(|sum| sum.to_string()))
    })
}
