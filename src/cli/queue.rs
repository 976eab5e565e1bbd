//! `crashgate queue`

use std::path::PathBuf;

use clap::{Args, Subcommand};
use serde_json::json;

use super::output::Output;
use super::{Exit, Input, Waiting};
use crate::queue::{Compaction, DEFAULT_KEY, Diagnosis, Figures, Queue};
use crate::report::counted;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Add the JSON Lines on standard input, creating the file if it is missing
    #[command(
        after_help = "Example:\n  echo '{\"id\":1,\"state\":\"done\"}' | crashgate queue append jobs.jsonl"
    )]
    Append {
        #[command(flatten)]
        file: QueueFile,
        #[command(flatten)]
        input: Input,
        /// Then compact, if there are 5,000 rows or more and half of them are superseded
        #[arg(long)]
        auto_compact: bool,
    },
    /// Print the last row of each key, as it was written
    #[command(after_help = "Example:\n  crashgate queue read jobs.jsonl --key id")]
    Read {
        #[command(flatten)]
        file: QueueFile,
    },
    /// Drop superseded rows; damaged lines and rows without a key stay
    #[command(after_help = "Example:\n  crashgate queue compact jobs.jsonl --key id --dry-run")]
    Compact {
        #[command(flatten)]
        file: QueueFile,
        /// Say what would be reclaimed, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Look for damaged lines, and for token counts and times that break TokenTracker's rules
    #[command(after_help = "Example:\n  crashgate queue doctor queue.jsonl --strict")]
    Doctor {
        #[command(flatten)]
        file: QueueFile,
        /// Exit 1 on a warning
        #[arg(long)]
        strict: bool,
    },
}

#[derive(Args)]
pub(super) struct QueueFile {
    /// The queue file
    file: PathBuf,
    /// The members whose values make a row's key
    #[arg(long, value_name = "MEMBER,…", value_delimiter = ',', default_values = DEFAULT_KEY)]
    key: Vec<String>,
    #[command(flatten)]
    waiting: Waiting,
}

impl QueueFile {
    fn open(&self) -> Queue {
        Queue::at(&self.file)
            .keyed_by(&self.key)
            .waiting(self.waiting.wait)
    }

    fn warn_about_keys(&self, figures: &Figures, output: Output) {
        let path = self.file.display();
        if !self.file.exists() {
            output.warn(format_args!("{path} does not exist, so the queue is empty"));
        }
        if figures.keyless > 0 {
            let rows = counted(figures.keyless, "row");
            let key = self.key.join(",");
            output.warn(format_args!(
                "{path}: {rows} without the key {key} cannot be superseded; see --key"
            ));
        }
    }

    fn recommend_compaction(&self, figures: &Figures, output: Output) {
        if figures.compaction_recommended() {
            let path = self.file.display();
            let Figures {
                superseded, rows, ..
            } = figures;
            output.warn(format_args!(
                "{path}: {superseded} of {rows} rows are superseded; `crashgate queue compact` is recommended"
            ));
        }
    }
}

pub(super) fn run(command: Command, output: Output) -> anyhow::Result<Exit> {
    match command {
        Command::Append {
            file,
            input,
            auto_compact,
        } => {
            let queue = file.open();
            let done = queue.append(&input.batch()?)?;
            let mut text = format!("Appended {}.", counted(done.appended, "row"));
            if done.skipped > 0 {
                text += &format!(" Skipped {}.", counted(done.skipped, "invalid line"));
            }
            // The rows are stored by now, so an error from here on must not read as a failed append.
            let compact_if_due = || {
                queue
                    .figures()?
                    .compaction_recommended()
                    .then(|| queue.compact())
                    .transpose()
            };
            let compaction = if auto_compact {
                compact_if_due()
            } else {
                Ok(None)
            }
            .unwrap_or_else(|error| {
                output.warn(format_args!("appended, but not compacted: {error}"));
                None
            });
            if let Some(compaction) = &compaction {
                text += &format!("\n{}", describe_compaction(compaction, false));
            }
            output.result(
                &json!({"appended": done.appended, "skipped": done.skipped, "compaction": compaction}),
                text,
            )?;
        }
        Command::Read { file } => {
            let figures = output.rows(|out| Ok(file.open().read_into(out)?))?;
            if figures.damaged > 0 {
                let path = file.file.display();
                let lines = counted(figures.damaged, "damaged line");
                output.warn(format_args!(
                    "{path}: {lines} not shown; see `crashgate queue doctor`"
                ));
            }
            file.warn_about_keys(&figures, output);
            file.recommend_compaction(&figures, output);
        }
        Command::Compact { file, dry_run } => {
            let compaction = if dry_run {
                file.open().plan_compaction()?
            } else {
                file.open().compact()?
            };
            file.warn_about_keys(&compaction.before, output);
            output.result(&compaction, describe_compaction(&compaction, dry_run))?;
        }
        Command::Doctor { file, strict } => {
            let diagnosis = file.open().doctor()?;
            file.warn_about_keys(&diagnosis.figures, output);
            file.recommend_compaction(&diagnosis.figures, output);
            let mut value = json!(diagnosis);
            value["status"] = json!(if diagnosis.is_healthy() { "ok" } else { "warn" });
            value["compaction_recommended"] = json!(diagnosis.figures.compaction_recommended());
            output.result(&value, describe_diagnosis(&diagnosis))?;
            if strict && !diagnosis.is_healthy() {
                return Ok(Exit::Violation);
            }
        }
    }
    Ok(Exit::Holds)
}

fn describe_compaction(
    Compaction {
        changed,
        before,
        bytes_after,
    }: &Compaction,
    dry_run: bool,
) -> String {
    let kept = format!(
        "{} and {}",
        counted(before.rows - before.superseded, "row"),
        counted(before.damaged, "damaged line")
    );
    if !changed {
        return format!("Nothing superseded in {kept}; the file is unchanged.");
    }
    let verb = if dry_run { "Would drop" } else { "Dropped" };
    let dropped = counted(before.superseded, "superseded row");
    let reclaimed = before.bytes.saturating_sub(*bytes_after);
    format!(
        "{verb} {dropped}, keeping {kept}: {} → {bytes_after} bytes, {reclaimed} reclaimed.",
        before.bytes
    )
}

fn describe_diagnosis(diagnosis: &Diagnosis) -> String {
    let Figures { rows, damaged, .. } = diagnosis.figures;
    let status = if diagnosis.is_healthy() { "ok" } else { "warn" };
    let problems = counted(diagnosis.problems, "problem");
    let rows = counted(rows, "row");
    let damaged = counted(damaged, "damaged line");
    let details = diagnosis
        .examples
        .iter()
        .chain(&diagnosis.damage)
        .map(|detail| format!("\n  {detail}"));
    format!(
        "{status}: {problems} in {rows}, {damaged}{}",
        details.collect::<String>()
    )
}
