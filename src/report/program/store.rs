//! What every rendering says of a user's store.

use crash_replay::check::{Explored, Outcome, StoreRuns, Suite};
use crash_replay::{Coverage, ModelSet, Verdict};
use itertools::Itertools;

use crate::report::text::counted;

/// For each suite its name, its verdict and how much it tried.
pub(super) fn suite_rows(outcome: &Outcome, runs: &StoreRuns) -> [[String; 3]; 5] {
    Suite::ALL.map(|suite| {
        let Some(of_suite) = runs.suites.iter().find(|it| it.suite == suite) else {
            let still = if suite == Suite::Model {
                "its sequences still ran, since the other suites start from them"
            } else {
                ""
            };
            return [suite.to_string(), "skipped".into(), still.into()];
        };
        let verdict = match outcome.coverage {
            _ if of_suite.has_failed => "failed",
            Coverage::CutShort => "cut short",
            _ if of_suite.moves == 0 => "not run",
            _ => "ok",
        };
        let tried = match suite {
            Suite::Locks => format!(
                "{} of two commands at once",
                counted(of_suite.moves, "order")
            ),
            _ => format!(
                "{}; the longest sequence has {}",
                counted(of_suite.moves, "move"),
                of_suite.longest
            ),
        };
        [suite.to_string(), verdict.into(), tried]
    })
}

/// How far the search went, in a few words.
pub(super) fn reach(runs: &StoreRuns) -> String {
    let moves = counted(runs.suites.iter().map(|it| it.moves).sum::<u64>(), "move");
    match &runs.explored {
        Some(explored) if explored.closed => {
            format!("{moves}; closed at {}", counted(explored.states, "state"))
        }
        Some(explored) => format!(
            "{moves}; every sequence of up to {}",
            counted(explored.depth, "move")
        ),
        None => format!("{moves}, sampled"),
    }
}

fn explored_sentence(explored: &Explored) -> String {
    let Explored { bounds, depth, .. } = explored;
    let states = counted(explored.states, "state");
    match explored.closed {
        true => format!(
            "Closed: no sequence of any length leads beyond the {states} that were judged. That search tried {bounds}."
        ),
        false => format!(
            "Every sequence of up to {} was tried, and a sample of longer ones. That search tried {bounds}.",
            counted(*depth, "move")
        ),
    }
}

/// What follows the findings, one sentence each.
pub(super) fn conclusions(outcome: &Outcome, runs: &StoreRuns) -> Vec<String> {
    let mut sentences = Vec::from_iter(runs.explored.as_ref().map(explored_sentence));
    if runs.shards.len() < runs.shard_count {
        let (shards, count) = (runs.shards.iter().format(" and "), runs.shard_count);
        sentences.push(format!(
            "This is only part {shards} of {count}; `crashgate report merge` joins the parts."
        ));
    }
    let verdict = match outcome.verdict {
        Verdict::Fail => (outcome.coverage == Coverage::CutShort)
            .then_some("The search was cut short, so there may be more findings."),
        Verdict::Incomplete => {
            Some("No verdict: nothing new failed, but the search was cut short.")
        }
        Verdict::Pass if outcome.findings.is_empty() => {
            Some("Pass: no sequence that was tried fails.")
        }
        Verdict::Pass => Some("Pass: the baseline has every finding."),
    };
    sentences.extend(verdict.map(String::from));
    sentences.extend(outcome.hints.clone());
    sentences
}

/// What the verdict says nothing about, one phrase each.
pub(super) fn not_checked(outcome: &Outcome, runs: &StoreRuns) -> Vec<String> {
    let has = |suite| runs.suites.iter().any(|it| it.suite == suite);
    let mut left_out =
        vec!["Other commands and values, and whatever the read does not show.".to_owned()];
    let skipped = Suite::ALL
        .into_iter()
        .filter(|suite| !has(*suite))
        .join(", ");
    if !skipped.is_empty() {
        left_out.push(format!("These suites, which were skipped: {skipped}."));
    }
    let other_models = ModelSet::ALL.without(runs.fs);
    if !other_models.is_empty() {
        left_out.push(format!("These models: {other_models} (--fs)."));
    }
    if let Some(explored) = runs.explored.as_ref().filter(|it| !it.closed) {
        left_out.push(format!(
            "Sequences of more than {}, which were only sampled.",
            counted(explored.depth, "move")
        ));
    }
    let others = [
        (
            outcome.allows_undone,
            "That a finished operation survives a power cut (allow = [\"undone\"]).",
        ),
        (
            has(Suite::Crash),
            "A write that is torn inside a sector, and damaged files. The command crashgate check tries both.",
        ),
        (
            has(Suite::Faults),
            "Signals, and most I/O errors. A sample of those was tried once for each different series of calls that an operation makes.",
        ),
        (
            has(Suite::Locks),
            "Three commands at once, a crash during a race, and what a raced operation prints.",
        ),
    ];
    left_out.extend(
        others
            .into_iter()
            .filter(|it| it.0)
            .map(|it| it.1.to_owned()),
    );
    left_out
}
