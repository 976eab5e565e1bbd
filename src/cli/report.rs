//! `crashgate report`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, bail};
use crash_replay::Verdict;
use crashgate_gate::report::evidence::Job;
use crashgate_gate::report::{Part, Profile, Report, in_capitals, merge, merge_each_test};
use itertools::Itertools;
use serde_json::json;

use super::Exit;
use super::destination::Destination;
use super::output::Output;
use super::verify::one_of;
use crate::report::ProgramReport;
use crate::subjects::matrix;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Make one report of a run's shards and its evidence, or of a project's tests, stores and checks
    #[command(
        after_help = "Example:\n  crashgate report merge shard-*/report.json soak.json --report REPORT.md"
    )]
    Merge {
        /// Each shard's report.json, and any of soak.json, fuzz.json, mutants.json, kernel.json and coverage.json
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
        /// An earlier report.json: show what changed, and fail if coverage shrank
        #[arg(long, value_name = "FILE")]
        baseline: Option<PathBuf>,
        #[command(flatten)]
        destination: Destination,
    },
    /// Fail unless a REPORT.md lists exactly the checks that the gate has now
    #[command(after_help = "Example:\n  crashgate report current REPORT.md")]
    Current {
        /// The Markdown report
        #[arg(value_name = "FILE", default_value = "REPORT.md")]
        file: PathBuf,
    },
    /// Fail unless a report.json is a pass of the whole gate on one commit
    #[command(
        after_help = "Example:\n  crashgate report require report.json --commit $(git rev-parse HEAD) --profile nightly"
    )]
    Require(Requirement),
}

#[derive(clap::Args)]
pub(super) struct Requirement {
    /// The JSON report
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// The commit's full id
    #[arg(long, value_name = "ID")]
    commit: String,
    /// The least profile that will do
    #[arg(long, default_value = "quick", value_parser = one_of::<Profile>(["quick", "ci", "nightly"]))]
    profile: Profile,
    /// Evidence that must be there too, from the same commit
    #[arg(long, value_name = "JOB,…", value_delimiter = ',', value_parser = one_of::<Job>(["soak", "fuzz", "mutants", "kernel", "coverage"]))]
    evidence: Vec<Job>,
}

pub(super) fn run(command: Command, output: Output) -> anyhow::Result<Exit> {
    match command {
        Command::Merge {
            files,
            baseline,
            destination,
        } => run_merge(&files, baseline.as_deref(), &destination, output),
        Command::Current { file } => run_current(&file, output),
        Command::Require(requirement) => run_require(&requirement, output),
    }
}

fn run_merge(
    files: &[PathBuf],
    baseline: Option<&Path>,
    destination: &Destination,
    output: Output,
) -> anyhow::Result<Exit> {
    let (mut of_programs, mut parts) = (Vec::new(), Vec::new());
    for file in files {
        match ProgramReport::read(file)? {
            Some(report) => of_programs.push(report),
            None => parts.push(Part::read(file).map_err(Error::from_boxed)?),
        }
    }
    // The shards of one test make that test's own report.
    if !of_programs.is_empty() || !parts.iter().filter_map(Part::test).all_equal() {
        if baseline.is_some() {
            bail!(
                "give the baseline to `crashgate check` or `crashgate verify`, which hold each finding against it"
            );
        }
        let merged = merge_each_test(parts).and_then(|tests| {
            of_programs.extend(tests.into_iter().map(ProgramReport::of_test));
            ProgramReport::merge(of_programs)
        });
        return match merged {
            Ok(report) => destination.publish_checks(&report, output),
            Err(why) => answer(Verdict::Incomplete, &[why], "", output),
        };
    }
    let baseline = baseline
        .map(Report::read)
        .transpose()
        .map_err(Error::from_boxed)?;
    let mut report = match merge(parts) {
        Ok(report) => report,
        Err(why) => {
            output.warn("no report was written");
            return answer(Verdict::Incomplete, &[why], "", output);
        }
    };
    if let Some(baseline) = &baseline {
        report.compare_with(baseline);
    }
    destination.publish(report, output)
}

fn run_current(file: &Path, output: Output) -> anyhow::Result<Exit> {
    let name = file.display();
    let markdown = fs::read_to_string(file).with_context(|| format!("cannot read {name}"))?;
    let differences = matrix()
        .differences_from(&markdown)
        .map_err(Error::from_boxed)?;
    let holds = format!("{name} lists the checks that the gate has.");
    answer(Verdict::Fail, &differences, &holds, output)
}

fn run_require(requirement: &Requirement, output: Output) -> anyhow::Result<Exit> {
    let Requirement {
        file,
        commit,
        profile,
        evidence,
    } = requirement;
    let of_a_project = |report: ProgramReport| {
        let lacking = evidence
            .iter()
            .map(|job| format!("it has no {job} evidence"));
        let shortfalls = report.shortfalls(commit, *profile).into_iter();
        shortfalls.chain(lacking).collect::<Vec<_>>()
    };
    let shortfalls = match ProgramReport::read(file)? {
        Some(report) => of_a_project(report),
        None => match Report::read(file).map_err(Error::from_boxed)? {
            report if report.test().is_some() => of_a_project(ProgramReport::of_test(report)),
            report => matrix()
                .shortfalls(report, commit, *profile, evidence)
                .map_err(Error::from_boxed)?,
        },
    };
    let holds = format!(
        "{} is a pass of the whole gate on commit {commit}.",
        file.display()
    );
    answer(Verdict::Fail, &shortfalls, &holds, output)
}

/// Prints `holds`, or else the reasons against it, which give the verdict `otherwise`.
fn answer(
    otherwise: Verdict,
    reasons: &[String],
    holds: &str,
    output: Output,
) -> anyhow::Result<Exit> {
    let (verdict, text) = if reasons.is_empty() {
        (Verdict::Pass, holds.into())
    } else {
        let text = format!("{}:\n  {}", in_capitals(otherwise), reasons.join("\n  "));
        (otherwise, text)
    };
    output.result(
        &json!({"schema": 1, "verdict": verdict, "reasons": reasons}),
        text,
    )?;
    Ok(verdict.into())
}
