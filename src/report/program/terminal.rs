//! The result of `crashgate check` as terminal text.

use std::fmt;

use crash_replay::Coverage;
use crash_replay::check::{ModelOutcome, Outcome, StoreRuns};

use super::sentences::{conclusions, containment, coverage_words, model_verdict};
use super::{Checked, ProgramReport, store};
use crate::report::text::{counted, grouped};

impl fmt::Display for ProgramReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for test in &self.tests {
            writeln!(f, "== {}\n{test}", test.test().unwrap_or_default())?;
        }
        for check in &self.checks {
            if let Some(heading) = check.heading() {
                writeln!(f, "== {heading}")?;
            }
            match &check.outcome {
                Some(outcome) => write_outcome(f, check, outcome)?,
                None => writeln!(f, "No verdict.")?,
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

fn write_outcome(f: &mut fmt::Formatter<'_>, check: &Checked, outcome: &Outcome) -> fmt::Result {
    match &outcome.store {
        Some(runs) => write_suites(f, outcome, runs)?,
        None => write_models(f, check, outcome)?,
    }
    writeln!(f)?;
    for (number, finding) in (1..).zip(&outcome.findings) {
        writeln!(f, "{number}. {finding}")?;
    }
    if !outcome.findings.is_empty() {
        writeln!(f)?;
    }
    conclusions(outcome)
        .iter()
        .try_for_each(|sentence| writeln!(f, "{sentence}"))?;
    if let Some(folder) = check.folders.first() {
        writeln!(
            f,
            "Look at one: crashgate replay {} --into broken/",
            shell_words::quote(folder)
        )?;
    }
    Ok(())
}

fn write_suites(f: &mut fmt::Formatter<'_>, outcome: &Outcome, runs: &StoreRuns) -> fmt::Result {
    containment(outcome).map_or(Ok(()), |sentence| writeln!(f, "{sentence}\n"))?;
    for [suite, verdict, tried] in store::suite_rows(outcome, runs) {
        writeln!(f, "{}", format!("{suite:8}{verdict:10}{tried}").trim_end())?;
    }
    Ok(())
}

fn write_models(f: &mut fmt::Formatter<'_>, check: &Checked, outcome: &Outcome) -> fmt::Result {
    writeln!(f, "{}", check.recorded_sentence(outcome))?;
    if let Some(sentence) = containment(outcome) {
        writeln!(f, "{sentence}")?;
    }
    for sentence in &outcome.effects {
        writeln!(f, "{sentence}")?;
    }
    writeln!(f)?;
    let of_models = outcome.models.iter().map(|model| model.coverage);
    let coverage = of_models.max().unwrap_or(Coverage::Exhaustive);
    let row = |title: &str, cell: &dyn Fn(&ModelOutcome) -> String| {
        let padded =
            |model: &ModelOutcome| format!("{:1$}", cell(model), model.fs.name().len().max(9) + 2);
        format!(
            "{title:10}{}",
            outcome.models.iter().map(padded).collect::<String>()
        )
    };
    writeln!(f, "{}", row("", &|model| model.fs.to_string()).trim_end())?;
    writeln!(
        f,
        "{}",
        row("verdict", &|model| model_verdict(model).into()).trim_end()
    )?;
    let states = row("states", &|model| grouped(model.states as u64));
    writeln!(
        f,
        "{states}{}, {}",
        counted(outcome.states, "distinct state"),
        coverage_words(coverage)
    )?;
    if coverage != Coverage::Exhaustive {
        writeln!(
            f,
            "{}",
            row("search", &|model| coverage_words(model.coverage).into()).trim_end()
        )?;
    }
    Ok(())
}
