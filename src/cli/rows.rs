//! `crashgate rows`

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use clap::{Args, Subcommand};

use super::output::Output;
use super::{Exit, Input, Waiting};
use crate::Error;
use crate::report::counted;
use crate::rows::{Changes, Rebuilt, Store};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Journal the records on standard input and commit their rows, creating the store if it is missing
    #[command(after_help = "Example:\n  crashgate rows apply store --batch 100 < records.jsonl")]
    Apply {
        #[command(flatten)]
        store: Writable,
        #[command(flatten)]
        input: Input,
        /// How many records share a commit
        #[arg(long, value_name = "N", default_value = "1")]
        batch: NonZeroUsize,
    },
    /// Print one line for each work, from its manifest and cost totals alone
    #[command(after_help = "Example:\n  crashgate rows list store")]
    List {
        /// The store's folder
        root: PathBuf,
    },
    /// Print all the current rows of a work as one JSON object
    #[command(
        after_help = "Example:\n  crashgate rows show store 11111111-2222-4333-8444-555555555555"
    )]
    Show {
        /// The store's folder
        root: PathBuf,
        /// The work's id
        work: String,
    },
    /// Merge the records that a crash left only in the journals, and rebuild damaged works
    #[command(after_help = "Example:\n  crashgate rows recover store")]
    Recover {
        #[command(flatten)]
        store: Writable,
    },
    /// Recover from all the journals, and compact every log to one line for each key
    #[command(after_help = "Example:\n  crashgate rows settle store --dry-run")]
    Settle {
        #[command(flatten)]
        store: Writable,
        /// Delete the rows and values that no journal holds, instead of keeping them
        #[arg(long)]
        prune: bool,
    },
    /// Print a work's cost totals, or publish new totals and a new report
    #[command(
        after_help = "Example:\n  crashgate rows costs store 11111111-2222-4333-8444-555555555555 --totals t.json --report r.json"
    )]
    Costs {
        #[command(flatten)]
        store: Writable,
        /// The work's id
        work: String,
        /// The JSON object to publish as cost-totals.json
        #[arg(long, value_name = "FILE", requires = "report")]
        totals: Option<PathBuf>,
        /// The JSON object to publish as costs.json
        #[arg(long, value_name = "FILE", requires = "totals")]
        report: Option<PathBuf>,
    },
}

#[derive(Args)]
pub(super) struct Writable {
    /// The store's folder
    root: PathBuf,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    waiting: Waiting,
}

impl Writable {
    fn open(&self) -> Store {
        Store::at(&self.root)
            .waiting(self.waiting.wait)
            .dry_run(self.dry_run)
    }

    fn tense<'a>(&self, done: &'a str, planned: &'a str) -> &'a str {
        if self.dry_run { planned } else { done }
    }

    fn describe(&self, changes: &Changes) -> String {
        let Changes {
            rows_written,
            bytes_reclaimed,
            rebuilt,
            ..
        } = changes;
        if (*rows_written, *bytes_reclaimed) == (0, 0) && !rebuilt.iter().any(|work| work.rewritten)
        {
            return "No row changed.".into();
        }
        let rows = counted(*rows_written, "row");
        let verb = self.tense("Wrote", "Would write");
        let mut text = format!(
            "{verb} {rows}; {} reclaimed.",
            counted(*bytes_reclaimed, "byte")
        );
        for work in rebuilt.iter().filter(|work| work.rewritten) {
            text += &format!("\n{} {}", self.tense("Rebuilt", "Would rebuild"), work.work);
            if let Some(damage) = &work.damage {
                text += &format!("\n  {damage}");
            }
            if work.corrected_rows > 0 {
                text += &format!(
                    "\n  {} differed from the journals",
                    counted(work.corrected_rows, "row")
                );
            }
        }
        text
    }

    fn warn(&self, changes: &Changes, pruned: bool, output: Output) {
        warn_if_missing(&self.root, output);
        for Rebuilt {
            work,
            unjournalled_rows,
            ..
        } in changes.rebuilt.iter().filter(|it| it.unjournalled_rows > 0)
        {
            let fate = match pruned {
                true => self.tense("deleted", "would be deleted"),
                false => "kept; restore the journal, or run `crashgate rows settle --prune`",
            };
            output.warn(format_args!(
                "{work}: {} that no journal holds: {fate}",
                counted(*unjournalled_rows, "row")
            ));
        }
        for Rebuilt {
            work,
            reordered_keys,
            ..
        } in &changes.rebuilt
        {
            for key in reordered_keys {
                output.warn(format_args!(
                    "{work}: {key} may show an older value: several journals wrote it, and their order is lost"
                ));
            }
        }
        if changes.damaged_lines > 0 {
            let examples: String = changes
                .damage
                .iter()
                .map(|example| format!("\n  {example}"))
                .collect();
            output.warn(format_args!(
                "{} passed over{examples}",
                counted(changes.damaged_lines, "damaged journal line")
            ));
        }
    }
}

fn warn_if_missing(root: &Path, output: Output) {
    if !root.exists() {
        output.warn(format_args!(
            "{} does not exist, so the store is empty",
            root.display()
        ));
    }
}

const MEND: &str = "`crashgate rows recover` rebuilds it from the journals";

pub(super) fn run(command: Command, output: Output) -> anyhow::Result<Exit> {
    match command {
        Command::Apply {
            store,
            input,
            batch,
        } => {
            let done = store
                .open()
                .committing_every(batch.get())
                .apply(&input.batch()?)?;
            let mut text = format!(
                "{} {}. ",
                store.tense("Applied", "Would apply"),
                counted(done.applied, "record")
            );
            if done.skipped > 0 {
                text += &format!("Skipped {}. ", counted(done.skipped, "invalid line"));
            }
            store.warn(&done.changes, false, output);
            output.result(&done, text + &store.describe(&done.changes))?;
        }
        Command::List { root } => {
            warn_if_missing(&root, output);
            let works = Store::at(root).list()?;
            output.rows(|out| {
                Ok(works
                    .iter()
                    .try_for_each(|work| writeln!(out, "{}", work.json))?)
            })?;
            works
                .iter()
                .filter_map(|work| work.problem.as_ref())
                .for_each(|problem| output.warn(problem));
        }
        Command::Show { root, work } => {
            let summary = Store::at(&root).show(&work).map_err(|error| match error {
                Error::Damaged { .. } => anyhow!("{error}; {MEND}"),
                other => other.into(),
            })?;
            let Some(summary) = summary else {
                bail!(
                    "{} has no manifest for the work {work}; if it had one, {MEND}",
                    root.display()
                );
            };
            if summary.version() == 1 {
                output.warn(format_args!("{work} is still version 1; {MEND}"));
            }
            output.rows(|out| Ok(writeln!(out, "{summary}")?))?;
        }
        Command::Recover { store } => {
            let changes = store.open().recover()?;
            store.warn(&changes, false, output);
            output.result(&changes, store.describe(&changes))?;
        }
        Command::Settle { store, prune } => {
            // No update follows, so remembering where rows lie would only cost memory.
            let opened = store.open().caching(0);
            let changes = if prune {
                opened.settle_and_prune()
            } else {
                opened.settle()
            }?;
            store.warn(&changes, prune, output);
            output.result(&changes, store.describe(&changes))?;
        }
        Command::Costs {
            store,
            work,
            totals: Some(totals),
            report: Some(report),
        } => {
            let read = |path: &Path| {
                fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
            };
            let published = store
                .open()
                .publish_costs(&work, &read(&totals)?, &read(&report)?)?;
            let verb = store.tense("Published", "Would publish");
            output.result(
                &published,
                format_args!("{verb} the totals and the report."),
            )?;
        }
        Command::Costs { store, work, .. } => {
            let totals = store.open().cost_totals(&work)?.unwrap_or_else(|| {
                output.warn(format_args!(
                    "{work} has no readable totals, so its cost is unknown"
                ));
                "null".into()
            });
            output.rows(|out| Ok(writeln!(out, "{totals}")?))?;
        }
    }
    Ok(Exit::Holds)
}
