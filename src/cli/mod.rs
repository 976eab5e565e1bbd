//! The command line: arguments and printing only.

mod check;
mod destination;
mod events;
mod init;
mod kernel;
mod ledger;
mod output;
mod progress;
mod queue;
mod replay;
mod report;
mod rerun;
mod rows;
mod run_checks;
mod soak;
mod verify;

use std::io::{self, ErrorKind};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::{Args, CommandFactory, Parser, Subcommand};
use crash_replay::Verdict;
use crashgate_gate::{Host, Launcher};

use self::output::Output;
use crate::Batch;
use crate::subjects::matrix;

/// Evidence that a crash, a full disk or a second process cannot lose your stored data.
#[derive(Parser)]
#[command(name = "crashgate", version, after_help = AFTER_HELP)]
struct Cli {
    /// Print one JSON object instead of text
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
Examples:
  crashgate verify
  crashgate check --dir data --read 'cat todos.json' -- todo add milk

Exit status: 0 it holds, 1 a violation, 2 bad input or no verdict.";

#[derive(Subcommand)]
enum Command {
    /// Run the gate on the stores in crashgate.toml, or else on ours: every order, crashes, faults and races
    Verify(Box<verify::Args>),
    /// Crash-test any program, unmodified
    Check(Box<check::Args>),
    /// Write a crashgate.toml to start from
    #[command(after_help = "Example:\n  crashgate init && crashgate verify")]
    Init,
    /// Check the models and the store on copies of a loop device's image; needs root
    Kernel(kernel::Args),
    /// Run one saved finding again
    Replay(replay::Args),
    /// Merge the gate's shards and evidence, and hold reports to account
    #[command(
        subcommand,
        after_help = "Example:\n  crashgate report merge shard-*/report.json soak.json --report REPORT.md"
    )]
    Report(report::Command),
    /// Kill real writers, maintainers and readers at random, and check that nothing acknowledged is lost
    Soak(soak::Args),
    /// Does one piece of work for the gate, which starts this itself
    #[command(hide = true)]
    Child,
    /// A JSON Lines file in which the last row of each key wins
    #[command(
        subcommand,
        after_help = "Example:\n  crashgate queue compact queue.jsonl --key id"
    )]
    Queue(queue::Command),
    /// One sorted file per UTC day, holding the winning record of each call
    #[command(subcommand, after_help = "Example:\n  crashgate ledger report ledger/")]
    Ledger(ledger::Command),
    /// Events in SQLite, where a settled item's rows fold into one that reads back whole
    #[command(
        subcommand,
        after_help = "Example:\n  crashgate events sweep events.db --dry-run"
    )]
    Events(events::Command),
    /// Journals, and row logs derived from them that a manifest commits
    #[command(
        subcommand,
        after_help = "Example:\n  crashgate rows apply store < records.jsonl"
    )]
    Rows(rows::Command),
    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  crashgate completions bash > ~/.local/share/bash-completion/completions/crashgate"
    )]
    Completions {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
}

/// How a command ended. The values are the exit codes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    Holds = 0,
    Violation = 1,
    NoVerdict = 2,
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Exit {
        match verdict {
            Verdict::Pass => Exit::Holds,
            Verdict::Fail => Exit::Violation,
            Verdict::Incomplete => Exit::NoVerdict,
        }
    }
}

/// For commands that take a store's lock.
#[derive(Args)]
struct Waiting {
    /// How long to wait for another process's lock
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = humantime::parse_duration)]
    wait: Duration,
}

/// For commands that read JSON Lines from standard input.
#[derive(Args)]
struct Input {
    /// Store the valid lines and count the others, instead of refusing the batch
    #[arg(long)]
    skip_invalid: bool,
}

impl Input {
    fn batch(&self) -> crate::Result<Batch> {
        Ok(Batch::read("standard input", io::stdin().lock())?.skip_invalid(self.skip_invalid))
    }
}

/// Runs the command named by the process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let output = Output { json: cli.json };
    let exit = run(cli.command, output).unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return Exit::Holds;
        }
        output.error(&error);
        Exit::NoVerdict
    });
    ExitCode::from(exit as u8)
}

fn run(command: Command, output: Output) -> anyhow::Result<Exit> {
    // A write past `ulimit -f` would kill us with no message. With a handler it fails like any other.
    // Unlike ignoring the signal, a handler does not pass to the programs that we run.
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
    match command {
        Command::Verify(args) => verify::run(*args, output),
        Command::Init => init::run(output),
        Command::Check(args) => check::run(*args, output),
        Command::Kernel(args) => kernel::run(args, output),
        Command::Replay(args) => replay::run(args, output),
        Command::Report(command) => report::run(command, output),
        Command::Soak(args) => soak::run(args, output),
        Command::Child => {
            let served = matrix().serve(&gate_host(Arc::default()));
            served.map_err(anyhow::Error::from_boxed)?;
            Ok(Exit::Holds)
        }
        Command::Queue(command) => queue::run(command, output),
        Command::Ledger(command) => ledger::run(command, output),
        Command::Events(command) => events::run(command, output),
        Command::Rows(command) => rows::run(command, output),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "crashgate", &mut script);
            output.rows(|out| Ok(out.write_all(&script)?))?;
            Ok(Exit::Holds)
        }
    }
}

/// This program, as the gate starts its child processes.
fn gate_host(interrupted: Arc<AtomicBool>) -> Host {
    let launcher = std::env::current_exe().ok().map(|program| Launcher {
        program,
        arguments: vec!["child".into()],
    });
    Host {
        launcher,
        interrupted,
    }
}

/// A flag that Ctrl-C sets, so that a long command can say how far it got.
fn interruption() -> anyhow::Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    let flag = interrupted.clone();
    ctrlc::set_handler(move || {
        // A long search in memory does not look at the flag, so asking twice ends it at once.
        if flag.swap(true, Ordering::Relaxed) {
            std::process::exit(Exit::NoVerdict as i32);
        }
    })?;
    Ok(interrupted)
}

/// Whether whoever read our rows has seen enough, as `head` does.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<crate::Error>()
        .is_some_and(|error| error.is_io(ErrorKind::BrokenPipe))
        || error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_help_has_an_example() {
        let mut unseen = vec![Cli::command()];
        while let Some(command) = unseen.pop() {
            let help = command
                .get_after_help()
                .map(ToString::to_string)
                .unwrap_or_default();
            assert!(
                help.contains("Example") && help.contains(command.get_name()),
                "{}",
                command.get_name()
            );
            unseen.extend(
                command
                    .get_subcommands()
                    .filter(|it| !it.is_hide_set())
                    .cloned(),
            );
        }
    }
}
