//! The operations and the reads as `crashgate events` commands.

use crash_replay::Content;
use crashgate_gate::{Command, Result};
use crashgate_model::events::Row;

use super::DATABASE;
use super::op::{Line, Op, line};
use super::process::{FORK_ENVIRONMENT, Reading, View};
use crate::subjects::{jsonl, typed};

/// No command lists the threads, so the typed cases keep to these.
const THREADS: [&str; 3] = ["a", "b", "c"];

pub(super) fn commands(op: &Op) -> Vec<Command> {
    let rewriting = |verb: &str, flags: &[String]| {
        let command = Command::new(&arguments(verb), &Content::default());
        typed::and_dry_runs(vec![
            flags
                .iter()
                .fold(command, |command, flag| command.with(flag)),
        ])
    };
    match op {
        Op::Import(lines) => {
            let lines = lines.iter().map(|it| line(&it.0)).chain(["invalid".into()]);
            let batch = jsonl(lines).into_bytes().into();
            // SQLite has locks of its own, and takes none on a folder.
            typed::writing(typed::with_a_batch(&arguments("import"), &batch), &[])
        }
        Op::Sweep {
            max_advances,
            row_limit,
            byte_budget,
        } => {
            let mut flags = vec![
                format!("--row-limit={row_limit}"),
                format!("--byte-budget={byte_budget}"),
            ];
            flags.extend(max_advances.map(|most| format!("--max-advances={most}")));
            rewriting("sweep", &flags)
        }
        Op::Settle => [
            rewriting("sweep", &["--until-settled".into()]),
            typed::reading(&(arguments("export") + " --thread=a --with-history")),
            typed::reading(&(arguments("timeline") + " --thread=a")),
        ]
        .concat(),
        Op::Fork { thread, into, turn } => {
            let mut flags = vec![
                format!("--thread={thread}"),
                format!("--into={into}"),
                format!("--environment={FORK_ENVIRONMENT}"),
            ];
            flags.extend(turn.iter().map(|turn| format!("--turn={turn}")));
            rewriting("fork", &flags)
        }
        Op::Rewind { thread, cutoff } => rewriting(
            "rewind",
            &[format!("--thread={thread}"), format!("--cutoff={cutoff}")],
        ),
        Op::Migrate => rewriting("migrate", &[]),
        _ => Vec::new(),
    }
}

fn arguments(verb: &str) -> String {
    format!("events {verb} store/{DATABASE}")
}

pub(super) fn observe(run: &mut dyn FnMut(&str) -> Result<String>) -> Result<View> {
    let mut view = View::new();
    for thread in THREADS {
        let mut rows = |verb: &str, flags: &str| -> Result<Vec<Row>> {
            let printed = run(format!("{} --thread={thread} {flags}", arguments(verb)).trim_end())?;
            let row = |line| Ok(serde_json::from_str::<Line>(line)?.0);
            printed.lines().map(row).collect()
        };
        let exported = rows("export", "--with-history")?;
        if exported.is_empty() {
            continue;
        }
        let timeline = rows("timeline", "")?;
        let half = &timeline[..timeline.len().div_ceil(2)];
        let through = half.last().map_or(0, |row| row.sequence);
        let page = rows(
            "timeline",
            &format!("--through={through} --budget={}", half.len()),
        )?;
        let latest_output = rows("timeline", "--latest-output")?.pop();
        let reading = Reading {
            pages_agree: page == half,
            timeline,
            exported,
            latest_output_id: latest_output.map(|row| row.id),
        };
        view.insert(thread.into(), reading);
    }
    Ok(view)
}
