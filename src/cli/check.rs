//! `crashgate check`

use std::ffi::OsString;
use std::io::{self, BufRead, IsTerminal, Read};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, bail};
use crash_replay::Program;
use crash_replay::check::Check;

use super::Exit;
use super::destination::{Claim, Destination, OUT_DEFAULT};
use super::output::Output;
use super::progress::Progress;
use crate::check::{Config, Named, Settings, commit, protect_output, save_findings};
use crate::report::{Checked, ProgramReport, not_checked};

/// For a program that runs many times, standard input counts as empty if it has been silent for this long.
const INPUT_WAIT: Duration = Duration::from_secs(1);
/// A check that ends sooner than this shows only its result.
const QUICK_CHECK: Duration = Duration::from_secs(1);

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
    #[command(flatten)]
    destination: Destination,
    /// The program to check, and its arguments
    #[arg(last = true, value_name = "PROGRAM")]
    program: Vec<OsString>,
}

pub(super) fn run(args: Args, output: Output) -> anyhow::Result<Exit> {
    let Args {
        names,
        settings,
        mut destination,
        program,
    } = args;
    let here = env::current_dir().context("cannot find the current directory")?;
    let checks = match program.split_first() {
        None => Config::find(&here)?.select(&names, &settings)?,
        Some((name, arguments)) => {
            let program =
                with_our_input(Program::new(name).args(arguments), settings.runs_again())?;
            vec![Named {
                name: None,
                program,
                settings,
                root: here,
            }]
        }
    };
    refuse_own_report_as_baseline(&checks, &destination.out)?;
    let commit = checks.first().and_then(|check| commit(&check.root));
    let claim = prepare(&mut destination, &checks, output)?;

    let interrupted = super::interruption()?;
    let mut checked: Vec<_> = checks
        .into_iter()
        .map(|check| run_one(check, &interrupted, output))
        .collect();

    let cannot_write = |path: &Path| format!("cannot write to {}", path.display());
    protect_output(&checked, destination.report.as_deref())
        .with_context(|| cannot_write(&destination.out))?;
    save_findings(&mut checked, &claim.findings).with_context(|| cannot_write(&claim.findings))?;
    let report = ProgramReport::new(checked, commit);
    report
        .write(&destination.out)
        .with_context(|| cannot_write(&destination.out))?;
    if let Some(file) = &destination.report {
        fs::write(file, report.page().markdown()).with_context(|| cannot_write(file))?;
    }
    output.result(&report, &report)?;
    Ok(report.verdict.into())
}

fn run_one(named: Named, interrupted: &Arc<AtomicBool>, output: Output) -> Checked {
    let Named {
        name,
        program,
        settings,
        root,
    } = named;
    let command = program.to_string();
    let started = Instant::now();
    let lead = name
        .as_ref()
        .map(|name| format!("{name}: "))
        .unwrap_or_default();
    let check = settings
        .check(program)
        .root(root)
        .cancel_on(interrupted.clone());
    let check = name.iter().fold(check, Check::name);
    let (outcome, error) = match with_progress(check, lead.clone(), output).run() {
        Ok(outcome) => (Some(outcome), None),
        Err(why) => (None, Some(why.to_string())),
    };
    let warnings = outcome.iter().flat_map(|outcome| &outcome.warnings);
    warnings.for_each(|warning| output.warn(format_args!("{lead}warning: {warning}")));
    error
        .iter()
        .for_each(|error| output.warn(format_args!("{lead}{error}")));
    let options = settings.given();
    let not_checked = outcome.iter().flat_map(not_checked).collect();
    let dir = settings.dir.map(|dir| dir.display().to_string());
    Checked {
        name,
        command,
        dir,
        options,
        not_checked,
        seconds: started.elapsed().as_secs_f64(),
        outcome,
        error,
        folders: Vec::new(),
    }
}

/// Shows how far a check has come and, in one that takes a while, its first failure as soon as that is known.
fn with_progress(check: Check, lead: String, output: Output) -> Check {
    let progress = Progress::new("recording", 0, output);
    let started = Instant::now();
    let untold = Arc::new(Mutex::new(None));
    let found = untold.clone();
    check
        .on_first_failure(move |failure| {
            let line = format!(
                "{lead}found a state that is {}: {}",
                failure.kind, failure.symptom
            );
            *found.lock().expect("nothing panics under it") = Some(line);
        })
        .on_progress(move |at| {
            progress.set(at.stage, at.done as u64, at.total as u64);
            if started.elapsed() >= QUICK_CHECK
                && let Some(line) = untold.lock().expect("nothing panics under it").take()
            {
                output.warn(line);
            }
        })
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

/// A baseline that each run overwrites would know every finding on the second try.
fn refuse_own_report_as_baseline(checks: &[Named], out: &Path) -> anyhow::Result<()> {
    let Ok(report) = out.join("report.json").canonicalize() else {
        return Ok(());
    };
    let mut baselines = checks.iter().flat_map(|check| &check.settings.baseline);
    match baselines.find(|file| file.canonicalize().is_ok_and(|file| file == report)) {
        Some(file) => bail!(
            "this run would overwrite its baseline {}; copy that out of {} first",
            file.display(),
            out.display()
        ),
        None => Ok(()),
    }
}

/// Readies the output folder, keeping it out of every data directory.
fn prepare(
    destination: &mut Destination,
    checks: &[Named],
    output: Output,
) -> anyhow::Result<Claim> {
    let dirs: Vec<_> = checks
        .iter()
        .filter_map(|check| check.settings.dir.as_ref()?.canonicalize().ok())
        .collect();
    let keep_out = |path: &Path| {
        let nearest = std::path::absolute(path)?
            .ancestors()
            .find_map(|above| above.canonicalize().ok());
        match dirs.iter().find(|dir| {
            nearest
                .as_ref()
                .is_some_and(|nearest| nearest.starts_with(dir))
        }) {
            Some(dir) => bail!(
                "{} lies in the data directory {}, which must not change",
                path.display(),
                dir.display()
            ),
            None => Ok(()),
        }
    };
    destination.report.as_deref().map(keep_out).transpose()?;
    match keep_out(&destination.out).and_then(|()| destination.claim()) {
        Err(why) if destination.out == Path::new(OUT_DEFAULT) => {
            keep_out(&env::temp_dir())?;
            destination.out = tempfile::TempDir::with_prefix("crashgate-out-")?.keep();
            output.warn(format_args!(
                "{why:#}; writing to {} instead",
                destination.out.display()
            ));
            destination.claim()
        }
        prepared => prepared,
    }
}
