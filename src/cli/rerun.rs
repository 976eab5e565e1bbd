//! `crashgate replay --rerun`: a finding's whole check, on today's program.

use std::env;
use std::path::Path;

use anyhow::{Context, bail};
use clap::Parser;
use crash_replay::{Finding, Verdict};

use super::output::Output;
use super::run_checks::run_one;
use super::{Cli, Command, interruption};
use crate::check::Invocation;

/// Today's finding that stands against `old`, or `None` if the check shows that its cause is gone.
pub(super) fn rerun(
    old: &Finding,
    invocation: &Invocation,
    root: Option<&Path>,
    output: Output,
) -> anyhow::Result<Option<Finding>> {
    if let Some(root) = root {
        env::set_current_dir(root).with_context(|| format!("cannot enter {}", root.display()))?;
    }
    let Command::Check(args) = Cli::try_parse_from(&invocation.arguments)?.command else {
        bail!("its saved command line is no check");
    };
    let check = (args.checks()?.into_iter())
        .find(|check| check.name == invocation.name)
        .context("its check is no longer in crashgate.toml")?;
    let checked = run_one(check, &interruption()?, output);
    let Some(outcome) = checked
        .outcome
        .filter(|it| it.verdict != Verdict::Incomplete)
    else {
        bail!("its check gave no verdict");
    };
    let has_same_cause = |finding: &&Finding| finding.key == old.key;
    if let Some(same) = outcome.findings.iter().find(has_same_cause) {
        return Ok(Some(same.clone()));
    }
    // A new finding ends some searches early, so it may hide the old one.
    let other = outcome.findings.into_iter().find(|finding| !finding.known);
    if other.is_some() {
        output.warn("that cause was not seen, but the check fails for another, which may hide it");
    }
    Ok(other)
}
