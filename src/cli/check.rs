//! `crashgate check`

use std::env;
use std::ffi::OsString;
use std::io::{self, BufRead, IsTerminal, Read};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, bail};
use crash_replay::Program;
use crashgate_gate::report::{Profile, Shard};

use super::destination::Destination;
use super::output::Output;
use super::{Exit, run_checks};
use crate::check::{Config, FILE_NAME, Named, Settings, Target};

/// For a program that runs many times, standard input counts as empty if it has been silent for this long.
const INPUT_WAIT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "\
Each CMD runs under `sh -c`. Commands and the program run in a private copy of the data directory,
which $CRASHGATE_DIR names. $CRASHGATE_ROOT names the folder that you are in, or that of crashgate.toml.
With neither --read nor --assert, each file must hold its old or its new bytes.

Examples:
  crashgate check --setup 'seq 1000 > f' -- gzip f
  crashgate check --dir data --read 'todo list' -- todo add milk
  crashgate check --dir data --read 'todo list' --ack '^added' -- todo add milk eggs bread
  crashgate check --faults --dir data --read 'todo list' -- todo add milk
  crashgate check --dir data --read 'todo list' --race 'todo add eggs' -- todo add milk
  crashgate check                       # every check in crashgate.toml")]
pub(super) struct Args {
    /// Checks saved in crashgate.toml [default: all, if no program is given]
    #[arg(value_name = "NAME", conflicts_with = "program")]
    names: Vec<String>,
    #[command(flatten)]
    settings: Settings,
    /// Apply this [profile.NAME] table of crashgate.toml to every check
    #[arg(long, value_name = "NAME", conflicts_with = "program")]
    profile: Option<String>,
    /// Run only the K-th of N parts of the saved checks; `crashgate report merge` joins them
    #[arg(long, value_name = "K/N", conflicts_with = "program")]
    shard: Option<Shard>,
    /// List the saved checks, and run nothing
    #[arg(long, conflicts_with = "program")]
    list: bool,
    #[command(flatten)]
    destination: Destination,
    /// The program to check, and its arguments
    #[arg(last = true, value_name = "PROGRAM")]
    program: Vec<OsString>,
}

pub(super) fn run(args: Args, output: Output) -> anyhow::Result<Exit> {
    let checks = args.checks()?;
    if args.list {
        return run_checks::list(&checks, output);
    }
    let ours = checks
        .into_iter()
        .enumerate()
        .filter(|(position, _)| args.shard.is_none_or(|it| it.has(*position)));
    run_checks::run_all(
        ours.map(|(_, check)| check).collect(),
        args.profile,
        args.shard,
        args.destination,
        output,
    )
}

impl Args {
    /// The checks that these arguments ask for in the current directory, of all shards.
    pub(super) fn checks(&self) -> anyhow::Result<Vec<Named>> {
        let here = env::current_dir().context("cannot find the current directory")?;
        if let Some((name, arguments)) = self.program.split_first() {
            let program = Program::new(name).args(arguments);
            return Ok(vec![Named {
                name: None,
                target: Target::Program(with_our_input(program, self.settings.runs_again())?),
                settings: self.settings.clone(),
                root: here,
            }]);
        }
        let Some(config) = Config::find(&here)? else {
            bail!(
                "no program follows `--`, and there is no {FILE_NAME} here or above; try `crashgate check --help`"
            );
        };
        // The gate's own profiles need no table, so that one CI job can name the same for both.
        let is_unknown =
            |name: &&String| !config.has_profile(name) && name.parse::<Profile>().is_err();
        if let Some(name) = self.profile.as_ref().filter(is_unknown) {
            bail!("{FILE_NAME} has no [profile.{name}] table");
        }
        config.checks(&self.names, self.profile.as_deref(), &self.settings)
    }
}

/// Passes on what is piped to us. A program that runs many times needs it read ahead, and then a pipe that
/// somebody merely left open must not make us wait for ever.
fn with_our_input(program: Program, runs_again: bool) -> anyhow::Result<Program> {
    if io::stdin().is_terminal() {
        return Ok(program);
    } else if !runs_again {
        return Ok(program.inherit_stdin());
    }
    let (tell, told) = mpsc::channel();
    std::thread::spawn(move || tell.send(io::stdin().lock().fill_buf().is_ok()));
    let mut bytes = Vec::new();
    if told.recv_timeout(INPUT_WAIT) == Ok(true) {
        let limit = crash_replay::RECORDED_BYTES_MAX;
        if io::stdin()
            .take(limit + 1)
            .read_to_end(&mut bytes)
            .context("cannot read standard input")? as u64
            > limit
        {
            bail!(
                "standard input is longer than the limit of {} MiB",
                limit >> 20
            );
        }
    }
    Ok(program.stdin(bytes))
}
