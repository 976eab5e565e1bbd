//! `crashgate replay`

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use crash_replay::check::FINDING_FILE;
use crashgate_gate::SavedFinding;
use serde_json::json;

use super::output::Output;
use super::rerun::rerun;
use super::{Exit, gate_host};
use crate::subjects::matrix;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  crashgate replay crashgate-out/findings/1 --into broken/")]
pub(super) struct Args {
    /// A finding's folder, or the finding.json in it
    finding: PathBuf,
    /// Also write the files in which it shows to this folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
    /// The project's folder, $CRASHGATE_ROOT [default: the one it was found in; for a finding that was moved, the one you are in]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Record today's program again, and say whether this finding's cause is gone
    #[arg(long)]
    rerun: bool,
}

#[derive(serde::Deserialize)]
struct Origin {
    source: String,
}

pub(super) fn run(args: Args, output: Output) -> anyhow::Result<Exit> {
    let file = if args.finding.is_dir() {
        args.finding.join(FINDING_FILE)
    } else {
        args.finding
    };
    let bytes = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let not_a_finding = || format!("{} is not a saved finding", file.display());
    if let Some(dir) = args.into.as_ref().filter(|dir| {
        dir.read_dir()
            .is_ok_and(|mut entries| entries.next().is_some())
    }) {
        bail!("{} is not empty", dir.display());
    }
    match serde_json::from_slice::<Origin>(&bytes)
        .with_context(not_a_finding)?
        .source
        .as_str()
    {
        "verify" => of_the_gate(
            &serde_json::from_slice(&bytes).with_context(not_a_finding)?,
            args.into.as_deref(),
            output,
        ),
        "check" => of_a_program(
            &serde_json::from_slice(&bytes).with_context(not_a_finding)?,
            std::path::absolute(&file)?.parent().unwrap_or(&file),
            args.root.as_deref(),
            args.into.as_deref(),
            args.rerun,
            output,
        ),
        _ => bail!(not_a_finding()),
    }
}

fn of_the_gate(saved: &SavedFinding, into: Option<&Path>, output: Output) -> anyhow::Result<Exit> {
    if let Some(dir) = into
        && !saved
            .write_state(dir)
            .with_context(|| format!("cannot write to {}", dir.display()))?
    {
        output.warn("this finding has no files to write");
    }
    let finding = matrix()
        .replay(saved, &gate_host(Default::default()))
        .map_err(|why| anyhow!("cannot replay: {why}"))?;
    conclude(finding, output)
}

fn of_a_program(
    saved: &crate::check::SavedFinding,
    folder: &Path,
    root: Option<&Path>,
    into: Option<&Path>,
    reruns: bool,
    output: Output,
) -> anyhow::Result<Exit> {
    let root = match root {
        Some(root) => Some(
            root.canonicalize()
                .with_context(|| format!("cannot find {}", root.display()))?,
        ),
        None => saved.root_here(folder, &std::env::current_dir()?),
    };
    if let Some((was, is)) = saved
        .root()
        .zip(root.as_deref())
        .filter(|(was, is)| was != is)
    {
        output.warn(format_args!(
            "found in {}, and replayed in {}; --root names another",
            was.display(),
            is.display()
        ));
    }
    let case = saved.case(folder, root.as_deref())?;
    into.map(|dir| case.crashed.write_to(dir)).transpose()?;
    if reruns && !saved.runs_the_program() {
        let invocation = (saved.invocation.as_ref())
            .context("this finding lacks the command line of its check; run that check again")?;
        let root = root.as_deref().or(saved.root());
        let finding = rerun(&saved.finding, invocation, root, output).context("cannot rerun")?;
        return conclude(finding, output);
    }
    let finding = case.judge().context("cannot replay")?.map(|failure| {
        let mut finding = saved.finding.clone();
        (finding.kind, finding.symptom) = (failure.kind, failure.symptom);
        finding.known = false;
        finding
    });
    conclude(finding, output)
}

fn conclude(
    finding: Option<impl Display + serde::Serialize>,
    output: Output,
) -> anyhow::Result<Exit> {
    let (verdict, text, exit) = match &finding {
        Some(finding) => ("fail", format!("Reproduced: {finding}"), Exit::Violation),
        None => (
            "pass",
            "This finding no longer reproduces.".into(),
            Exit::Holds,
        ),
    };
    output.result(
        &json!({"schema": 1, "verdict": verdict, "findings": finding.as_slice()}),
        text,
    )?;
    Ok(exit)
}
