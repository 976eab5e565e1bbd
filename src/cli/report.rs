//! `crashgate report`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use crash_replay::ModelSet;
use serde_json::json;

use super::Exit;
use super::output::Output;
use super::verify::{Destination, layout_names, one_of};
use crate::report::evidence::Job;
use crate::report::{Part, Profile, Report, Selection, Suite, Verdict, checks_listed_in, merge};
use crate::verify::{FINDING_FILE, Gate};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Make one report of a run's shards, or of a whole run, and of the evidence beside it
    #[command(
        after_help = "Example:\n  crashgate report merge shard-*/report.json soak.json --report REPORT.md"
    )]
    Merge {
        /// Each shard's report.json, and any of soak.json, fuzz.json, mutants.json and kernel.json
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
    #[arg(long, value_name = "JOB,…", value_delimiter = ',', value_parser = one_of::<Job>(["soak", "fuzz", "mutants", "kernel"]))]
    evidence: Vec<Job>,
}

pub(super) fn run(command: Command, output: Output) -> anyhow::Result<Exit> {
    match command {
        Command::Merge {
            files,
            baseline,
            destination,
        } => run_merge(&files, baseline.as_deref(), &destination, output),
        Command::Current { file } => {
            let markdown = fs::read_to_string(&file).with_context(|| cannot_read(&file))?;
            let holds = format!("{} lists the checks that the gate has.", file.display());
            answer(
                Verdict::Fail,
                differences_from_the_gate(&markdown)?,
                &holds,
                output,
            )
        }
        Command::Require(it) => {
            let holds = format!(
                "{} is a pass of the whole gate on commit {}.",
                it.file.display(),
                it.commit
            );
            answer(Verdict::Fail, it.shortfalls()?, &holds, output)
        }
    }
}

/// Prints `holds`, or else the objections, which give the verdict `otherwise`.
fn answer(
    otherwise: Verdict,
    objections: Vec<String>,
    holds: &str,
    output: Output,
) -> anyhow::Result<Exit> {
    let (verdict, text) = match objections.is_empty() {
        true => (Verdict::Pass, holds.into()),
        false => (
            otherwise,
            format!("{otherwise}:\n  {}", objections.join("\n  ")),
        ),
    };
    output.result(
        &json!({"schema": 1, "verdict": verdict, "reasons": objections}),
        text,
    )?;
    Ok(verdict.into())
}

fn cannot_read(file: &Path) -> String {
    format!("cannot read {}", file.display())
}

fn read_part(file: &Path) -> anyhow::Result<Part> {
    let bytes = fs::read(file).with_context(|| cannot_read(file))?;
    Part::parse(&bytes).with_context(|| {
        format!(
            "{} is not a report of the gate, or evidence",
            file.display()
        )
    })
}

fn read_whole_report(file: &Path) -> anyhow::Result<Report> {
    match read_part(file)? {
        Part::Gate(report) if report.shard.is_none() => Ok(*report),
        _ => bail!(
            "{} is not the report of a whole run; `crashgate report merge` makes one",
            file.display()
        ),
    }
}

fn run_merge(
    files: &[PathBuf],
    baseline: Option<&Path>,
    destination: &Destination,
    output: Output,
) -> anyhow::Result<Exit> {
    let baseline = baseline.map(read_whole_report).transpose()?;
    let parts = files
        .iter()
        .map(|file| Ok((file.display().to_string(), with_findings_beside(file)?)));
    let mut report = match merge(parts.collect::<anyhow::Result<_>>()?) {
        Ok(report) => report,
        Err(why) => {
            output.warn("no report was written");
            return answer(Verdict::Incomplete, vec![why], "", output);
        }
    };
    if let Some(baseline) = &baseline {
        report.compare_with(baseline);
    }
    gather_findings(&mut report, destination)?;
    destination.publish(&mut report, output)
}

/// A report may have come from another machine, so its findings are looked for next to it.
fn with_findings_beside(file: &Path) -> anyhow::Result<Part> {
    let mut part = read_part(file)?;
    if let Part::Gate(report) = &mut part {
        for finding in &mut report.findings {
            let number = finding
                .folder
                .as_ref()
                .and_then(|folder| Path::new(folder).file_name());
            finding.folder = number.map(|it| {
                file.with_file_name("findings")
                    .join(it)
                    .display()
                    .to_string()
            });
        }
    }
    Ok(part)
}

fn gather_findings(report: &mut Report, destination: &Destination) -> anyhow::Result<()> {
    // They are read first, since they may lie in the folder that is about to be cleared.
    let saved = report.findings.iter_mut().filter_map(|finding| {
        Some((
            fs::read(Path::new(&finding.folder.take()?).join(FINDING_FILE)).ok()?,
            finding,
        ))
    });
    let saved: Vec<_> = saved.collect();
    let dir = destination.prepare()?;
    for (number, (bytes, finding)) in (1..).zip(saved) {
        let folder = dir.join(format!("{number}"));
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(folder.join(FINDING_FILE), bytes))
            .with_context(|| format!("cannot write to {}", folder.display()))?;
        finding.folder = Some(folder.display().to_string());
    }
    Ok(())
}

fn everything(profile: Profile, seed: u64) -> Selection {
    Selection {
        profile,
        seed,
        suites: Suite::ALL.into(),
        layouts: layout_names().map(String::from).collect(),
        fs: ModelSet::ALL,
        from: Vec::new(),
        key: Vec::new(),
        plant: None,
    }
}

/// Every profile has the same checks, with other bounds.
fn differences_from_the_gate(markdown: &str) -> anyhow::Result<Vec<String>> {
    let listed = checks_listed_in(markdown);
    let planned = checks_listed_in(
        &Gate::plan(everything(Profile::Quick, 1), None)?
            .blank_report()
            .page()
            .markdown(),
    );
    let lacking = planned
        .difference(&listed)
        .map(|check| format!("the report lacks the check {check}"));
    let gone = listed
        .difference(&planned)
        .map(|check| format!("the gate no longer has the check {check}"));
    Ok(lacking.chain(gone).collect())
}

impl Requirement {
    fn shortfalls(&self) -> anyhow::Result<Vec<String>> {
        let mut report = read_whole_report(&self.file)?;
        let stated = report.verdict;
        report.judge();
        let (selection, mut shortfalls) = (&report.selection, report.reasons.clone());
        let mut require =
            |holds: bool, otherwise: String| shortfalls.extend((!holds).then_some(otherwise));
        require(stated == Verdict::Pass, format!("its verdict is {stated}"));
        require(
            report.commit == self.commit,
            format!("it is of commit {}", report.commit),
        );
        require(
            selection.profile >= self.profile,
            format!("its profile is {}", selection.profile),
        );
        let is_whole = *selection == everything(selection.profile, selection.seed);
        require(
            is_whole,
            format!(
                "it is of `{}`, which is not the whole gate",
                selection.command(None)
            ),
        );
        for job in &self.evidence {
            let evidence = report.evidence.iter().find(|it| it.job == *job);
            require(evidence.is_some(), format!("the {job} evidence is absent"));
            require(
                !evidence.is_some_and(|it| report.is_stale(it)),
                format!("the {job} evidence is stale"),
            );
        }
        if is_whole {
            shortfalls.extend(differences_from_the_gate(&report.page().markdown())?);
        }
        Ok(shortfalls)
    }
}
