//! `cargo xtask`: the jobs that need this checkout and cargo.

#[path = "../../build/checkout.rs"]
mod checkout;
mod coverage;
mod dist;
mod fuzz;
mod lines;
mod mutants;
mod wrapper;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use anyhow::{Context, ensure};
use clap::Parser;
use crash_replay::Verdict;
use crashgate_gate::report::evidence::Evidence;

/// Each job but dist writes a JSON file for `crashgate report merge`.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
struct Cli {
    #[command(subcommand)]
    job: Job,
    /// The folder for the job's JSON
    #[arg(
        long,
        global = true,
        value_name = "DIR",
        default_value = "crashgate-out"
    )]
    out: PathBuf,
}

#[derive(clap::Subcommand)]
enum Job {
    /// Measure which lines of the store the gate alone reaches, and write coverage.json
    Coverage(coverage::Args),
    /// Build a static binary, and the archive, npm package and wheel that carry it
    Dist(dist::Args),
    /// Run every cargo-fuzz target, and write fuzz.json
    Fuzz(fuzz::Args),
    /// Try cargo-mutants' changes to the store and the checkers against the tests and the gate, and write mutants.json
    Mutants(mutants::Args),
}

fn main() -> ExitCode {
    wrapper::become_rustc_if_asked();
    match run(Cli::parse()) {
        Ok(Verdict::Pass) => ExitCode::SUCCESS,
        Ok(Verdict::Fail) => ExitCode::from(1),
        Ok(Verdict::Incomplete) => ExitCode::from(2),
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn run(Cli { job, out }: Cli) -> anyhow::Result<Verdict> {
    match job {
        Job::Dist(args) => dist::run(args).map(|()| Verdict::Pass),
        Job::Coverage(args) => write_evidence(&out, || coverage::run(&args)),
        Job::Fuzz(args) => write_evidence(&out, || fuzz::run(&args)),
        Job::Mutants(args) => write_evidence(&out, || mutants::run(&args)),
    }
}

fn write_evidence(
    out: &Path,
    job: impl FnOnce() -> anyhow::Result<Evidence>,
) -> anyhow::Result<Verdict> {
    let commit =
        checkout::commit(root()).context("cannot ask git which commit this checkout holds")?;
    let (started, cannot_write) = (Instant::now(), || {
        format!("cannot write to {}", out.display())
    });
    std::fs::create_dir_all(out).with_context(cannot_write)?;
    let mut evidence = job()?;
    evidence.commit = commit;
    evidence.seconds += started.elapsed().as_secs_f64();
    let file = evidence.write(out).with_context(cannot_write)?;
    println!("{evidence}Evidence: {}", file.display());
    Ok(evidence.verdict)
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask lies in the workspace")
}

/// Rounded down, so that a miss never reads as the mark itself.
fn percent(part: u64, whole: u64) -> f64 {
    (1000 * part / whole.max(1)) as f64 / 10.0
}

fn cargo(dir: &Path) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(dir).stdin(Stdio::null());
    command
}

/// What a command prints. It must succeed.
fn stdout_of(command: &mut Command) -> anyhow::Result<String> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(String::from_utf8(output.stdout)?)
}
