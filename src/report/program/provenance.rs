//! What a report says was run, and what was left out, so that a reviewer needs nothing beside it.

use crash_replay::check::Outcome;
use crash_replay::{Coverage, ModelSet, Verdict};
use crashgate_gate::Report;
use serde_json::Value;

use super::sentences::coverage_words;
use super::{Checked, ProgramReport};
use crate::report::counted;

impl ProgramReport {
    /// The verdict, with whatever makes a pass weaker than it sounds.
    pub(super) fn headline(&self) -> String {
        let verdict = crashgate_gate::report::in_capitals(self.verdict);
        let outcomes = self.checks.iter().flat_map(|check| &check.outcome);
        format!(
            "{verdict}{}",
            qualifiers(self.verdict, outcomes, &self.tests)
        )
    }

    pub(super) fn run_sentence(&self) -> String {
        let commit = match &self.commit {
            Some(commit) => format!("Commit {commit}"),
            None => "No git commit".into(),
        };
        let profile = self.profile.iter().map(|name| format!(", profile {name}"));
        let shard = self.shard.iter().map(|shard| format!(", shard {shard}"));
        let choices: String = profile.chain(shard).collect();
        format!(
            "{commit}, crashgate {}{choices}, {}.",
            self.version, self.date
        )
    }
}

/// Such as ` (sampled, 2 known findings)`. Only a pass needs them.
pub(super) fn qualifiers<'a>(
    verdict: Verdict,
    outcomes: impl Iterator<Item = &'a Outcome> + Clone,
    tests: &[Report],
) -> String {
    let mut words = Vec::new();
    let is_sampled = |outcome: &Outcome| outcome.coverage != Coverage::Exhaustive;
    if outcomes.clone().any(is_sampled) || !tests.is_empty() {
        words.push("sampled".into());
    }
    let of_checks = outcomes.map(|it| it.findings.len());
    let known: usize = of_checks
        .chain(tests.iter().map(Report::known_findings))
        .sum();
    if known > 0 {
        words.push(counted(known, "known finding"));
    }
    match words.is_empty() || verdict != Verdict::Pass {
        true => String::new(),
        false => format!(" ({})", words.join(", ")),
    }
}

impl Checked {
    /// A check as a command line, or a store as its table.
    pub(super) fn definition(&self) -> String {
        if self.is_store {
            let table =
                serde_json::json!({"store": {self.name.clone().unwrap_or_default(): self.options}});
            return toml::to_string(&table).unwrap_or_default();
        }
        let mut lines = vec!["crashgate check".to_owned()];
        for (option, value) in &self.options {
            let values = value
                .as_array()
                .map_or(std::slice::from_ref(value), Vec::as_slice);
            lines.extend(values.iter().map(|value| match value {
                Value::Bool(_) => format!("--{option}"),
                Value::String(text) => format!("--{option} {}", shell_words::quote(text)),
                number => format!("--{option} {number}"),
            }));
        }
        lines.push(format!("-- {}", self.command));
        lines.join(" \\\n  ")
    }
}

/// What the verdict says nothing about, one phrase each.
pub(crate) fn not_checked(outcome: &Outcome) -> Vec<String> {
    if let Some(runs) = &outcome.store {
        return super::store::not_checked(outcome, runs);
    }
    let mut left_out = vec!["Other inputs, and whatever the oracle does not look at.".to_owned()];
    let searched: ModelSet = outcome.models.iter().map(|model| model.fs).collect();
    let other_models = ModelSet::ALL.without(searched);
    if !other_models.is_empty() {
        left_out.push(format!("These models: {other_models} (--fs)."));
    }
    if outcome.coverage != Coverage::Exhaustive {
        let how = coverage_words(outcome.coverage);
        left_out.push(format!(
            "The states that were not tried: the search was {how}."
        ));
    }
    let stages = [
        (
            outcome.allows_undone,
            "That a finished update stays (--allow undone).",
        ),
        (outcome.recovery.is_none(), why_no_second_crash(outcome)),
        (
            outcome.faults.is_none(),
            "I/O errors and signals (--faults).",
        ),
        (outcome.damage.is_none(), "Damaged files (--damage)."),
        (
            outcome.races.is_none(),
            "Other commands or threads at the same time (--race, --race-threads).",
        ),
    ];
    let skipped = stages.into_iter().filter(|(is_left_out, _)| *is_left_out);
    left_out.extend(skipped.map(|(_, phrase)| phrase.to_owned()));
    left_out
}

fn why_no_second_crash(outcome: &Outcome) -> &'static str {
    if outcome.crashes_once {
        "Crashes in recovery, which --crashes 1 leaves out."
    } else if outcome.verdict == Verdict::Pass {
        "Crashes in recovery: no command changed the files as it opened them."
    } else {
        "Crashes in recovery, which are tried once the first crash does no harm."
    }
}
