//! The gate's report in a few lines.

use std::fmt;

use itertools::Itertools;

use super::text::{counted, grouped};
use super::{Check, Coverage, Report, Suite, in_capitals};

const NAME_WIDTH_MIN: usize = 8;
const FINDINGS_SHOWN: usize = 3;
const REASONS_SHOWN: usize = 6;

impl Report {
    /// The layouts that have a row in the matrix.
    pub(super) fn layouts(&self) -> Vec<&str> {
        let mut layouts: Vec<&str> = self
            .matrix
            .iter()
            .map(|cell| cell.layout.as_str())
            .collect();
        layouts.dedup();
        layouts
    }

    pub(super) fn cell(&self, layout: &str, suite: Suite) -> Option<&Check> {
        self.matrix
            .iter()
            .find(|cell| cell.layout == layout && cell.suite == suite)
    }

    /// The verdict, with what it is a verdict on if that is not the whole gate.
    pub(super) fn headline(&self) -> String {
        let shard = self.shard.map(|shard| format!(" for shard {shard} alone"));
        let plant = self
            .selection
            .plant
            .as_ref()
            .map(|plant| format!(" with the planted bug {plant}"));
        let has_known = self.known_findings() > 0 && self.verdict == crash_replay::Verdict::Pass;
        let known =
            has_known.then(|| format!(" with {}", counted(self.known_findings(), "known finding")));
        format!(
            "{}{}{}{}",
            in_capitals(self.verdict),
            known.unwrap_or_default(),
            shard.unwrap_or_default(),
            plant.unwrap_or_default()
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name_widths = self.layouts().into_iter().map(str::len);
        let width = name_widths.fold(NAME_WIDTH_MIN, usize::max);
        let mut row = |name: &str, cell: &dyn Fn(Suite) -> String| {
            let cells: String = self
                .selection
                .suites
                .iter()
                .map(|&suite| format!("{:>13}", cell(suite)))
                .collect();
            writeln!(f, "{name:<width$}{cells}")
        };
        row("", &|suite| suite.to_string())?;
        row("", &|suite| suite.unit().into())?;
        for layout in self.layouts() {
            row(layout, &|suite| match self.cell(layout, suite) {
                None => "-".into(),
                Some(cell) if cell.violations > 0 => "FAILED".into(),
                Some(cell)
                    if matches!(
                        cell.coverage,
                        Coverage::Exhaustive | Coverage::Fixed | Coverage::Sampled
                    ) =>
                {
                    grouped(cell.cases)
                }
                Some(cell) => cell.coverage.to_string(),
            })?;
        }
        for (number, finding) in (1..).zip(self.findings.iter().take(FINDINGS_SHOWN)) {
            write!(f, "\n{number}. {finding}")?;
        }
        if self.findings.len() > FINDINGS_SHOWN {
            writeln!(
                f,
                "\nThe report has {} more.",
                self.findings.len() - FINDINGS_SHOWN
            )?;
        }
        let with = |coverage| {
            self.checks
                .iter()
                .filter(|check| check.coverage == coverage)
                .count()
        };
        write!(
            f,
            "\n{}: {} checks exhaustive, {} sampled",
            self.headline(),
            with(Coverage::Exhaustive),
            with(Coverage::Sampled)
        )?;
        if with(Coverage::Fixed) > 0 {
            write!(f, ", {} of fixed cases", with(Coverage::Fixed))?;
        }
        if self.planted.total > 0 {
            write!(
                f,
                "; {} of {} planted bugs caught",
                self.planted.caught, self.planted.total
            )?;
        }
        writeln!(f, "; seed {}, {:.1} s.", self.selection.seed, self.seconds)?;
        let not_closed = |store| Some(format!("{store}: {}", self.not_closed_in_words(store)?));
        for sentence in self
            .closed_in_words()
            .into_iter()
            .chain(self.layouts().into_iter().filter_map(not_closed))
            .chain(self.known_in_words())
        {
            writeln!(f, "{sentence}")?;
        }
        if self.selection.test.is_some() && !self.planted.redundant.is_empty() {
            writeln!(f, "No check needed: {}.", self.unneeded().format(", "))?;
        }
        for it in &self.evidence {
            let stale = if self.is_stale(it) { " (stale)" } else { "" };
            writeln!(
                f,
                "{}{stale}: {}. {}",
                it.job.title(),
                in_capitals(it.verdict),
                it.summary
            )?;
        }
        if let Some(it) = &self.baseline {
            writeln!(
                f,
                "Since the baseline: {} shrank, {} changed otherwise.",
                it.shrunk.len(),
                it.changed.len()
            )?;
        }
        self.reasons
            .iter()
            .take(REASONS_SHOWN)
            .try_for_each(|reason| writeln!(f, "  {reason}"))?;
        match self.reasons.len().saturating_sub(REASONS_SHOWN) {
            0 => Ok(()),
            more => writeln!(f, "  and {more} more"),
        }
    }
}
