//! The sentences that every rendering of a check's result shares.

use crash_replay::Coverage;
use crash_replay::Verdict;
use crash_replay::check::{
    DamageRuns, FaultRuns, Harm, ModelOutcome, Outcome, Proof, RaceRuns, RecoveryCrashes,
};
use crash_replay::race::Order;

use crate::report::text::{counted, grouped};

/// The worst that can happen under a model.
pub(super) fn model_verdict(model: &ModelOutcome) -> &'static str {
    match model.coverage {
        _ if model.corrupt > 0 || model.finding == Some(Harm::Corrupt) => "corrupt",
        _ if model.undone > 0 || model.finding == Some(Harm::Undone) => "undone",
        _ if model.finding == Some(Harm::Race) => "race",
        Coverage::CutShort => "unknown",
        _ => "ok",
    }
}

pub(super) fn coverage_words(coverage: Coverage) -> &'static str {
    match coverage {
        Coverage::Exhaustive => "all tried",
        Coverage::Sampled => "sampled",
        Coverage::CutShort => "cut short",
    }
}

/// Which mode and file system the commands ran in.
pub(super) fn containment(outcome: &Outcome) -> Option<String> {
    Some(format!("Commands ran {}.", outcome.containment.as_ref()?))
}

/// What follows the findings, one sentence each.
pub(super) fn conclusions(outcome: &Outcome) -> Vec<String> {
    if let Some(runs) = &outcome.store {
        return super::store::conclusions(outcome, runs);
    }
    let mut sentences = Vec::new();
    sentences.extend(
        outcome
            .proof
            .as_ref()
            .map(|proof| proof_sentence(proof, outcome)),
    );
    sentences.extend(outcome.recovery.as_ref().map(recovery_sentence));
    let failing_order = outcome.findings.iter().find_map(|it| it.order.as_ref());
    sentences.extend(
        outcome
            .races
            .as_ref()
            .map(|races| races_sentence(races, failing_order)),
    );
    let crashed_races = outcome.races.as_ref().filter(|it| it.crash_states > 0);
    sentences.extend(crashed_races.map(|races| {
        let states = counted(races.crash_states, "state");
        format!("Crashes inside those orders: {states}, sampled by shape.")
    }));
    sentences.extend(outcome.faults.as_ref().map(faults_sentence));
    sentences.extend(outcome.damage.as_ref().map(damage_sentence));

    let has_undone = outcome.models.iter().any(|model| model.undone > 0);
    if has_undone && outcome.allows_undone {
        sentences.push("A crash can undo the update, which --allow undone accepts.".into());
    }
    let has_known = outcome.findings.iter().any(|finding| finding.known);
    let sampled_pass = format!(
        "Pass: no sampled state fails. That is all {} of step, and {}. Try more with --budget or another --seed.",
        counted(outcome.shapes.tried, "shape"),
        counted(outcome.states - outcome.shapes.states, "more state"),
    );
    let verdict = match (outcome.verdict, outcome.coverage) {
        (Verdict::Fail, _) => None,
        (Verdict::Incomplete, _) if has_known => {
            Some("No verdict: nothing new failed, but the search was cut short.")
        }
        (Verdict::Incomplete, _) => {
            Some("No verdict: nothing failed, but the search was cut short.")
        }
        (Verdict::Pass, Coverage::Exhaustive) if has_known => {
            Some("Pass: the baseline has every finding.")
        }
        (Verdict::Pass, _) if has_known => {
            Some("Pass: the baseline has every finding of the sampled states.")
        }
        (Verdict::Pass, Coverage::Exhaustive) => Some("Pass: no state fails."),
        (Verdict::Pass, _) => Some(&*sampled_pass),
    };
    sentences.extend(verdict.map(String::from));
    sentences.extend(outcome.hints.clone());
    sentences
}

fn proof_sentence(proof: &Proof, outcome: &Outcome) -> String {
    let numbers: Vec<_> = proof.findings.iter().map(usize::to_string).collect();
    let fixes = match numbers.len() {
        count if count < outcome.findings.len() => format!("the fix for {}", numbers.join(" and ")),
        1 => "this fix".into(),
        2 if outcome.findings.iter().all(|it| it.fix.len() <= 2) => "both fixes".into(),
        _ => "all these fixes".into(),
    };
    let of_crashes = outcome
        .findings
        .iter()
        .filter(|it| it.fault.is_none() && it.order.is_none());
    let cured = match numbers.len() < of_crashes.count() {
        true => "only the other findings remain",
        false => "no state fails",
    };
    let first = proof
        .example
        .as_ref()
        .map(|example| format!("; the first {example}"));
    let first = first.unwrap_or_default();
    let result = match (proof.failing, proof.coverage) {
        (0, Coverage::Exhaustive) => cured.into(),
        (0, coverage) => format!("{cured} ({})", coverage_words(coverage)),
        (1, _) => format!("1 state still fails{first}"),
        (failing, _) => format!("{} still fail{first}", counted(failing, "state")),
    };
    format!("With {fixes} applied to the recording, {result}.")
}

fn recovery_sentence(crashes: &RecoveryCrashes) -> String {
    format!(
        "Second crashes: {} of {}, {}; {} failed.",
        counted(crashes.states, "state"),
        counted(crashes.recoveries, "restart"),
        coverage_words(crashes.coverage),
        crashes.failing
    )
}

fn races_sentence(races: &RaceRuns, failing: Option<&Order>) -> String {
    let orders = counted(races.schedules, "order");
    let up_to = |bound| format!("with up to {}", counted(bound, "preemption"));
    let bound = up_to(races.preemptions);
    match (failing, races.exhaustive_up_to) {
        (Some(order), _) => format!(
            "Races: {orders} tried {bound}, the fewest first; the one that failed has {}.",
            order.preemptions
        ),
        _ if races.exhaustive && !races.bound_matters => {
            format!("Races: {orders} {bound}, all tried, and a higher bound adds none; 0 failed.")
        }
        _ if races.exhaustive => format!("Races: {orders} {bound}, all tried; 0 failed."),
        (None, Some(complete @ 1..)) => format!(
            "Races: {orders}: all {}, and a sample of those {bound}; 0 failed.",
            up_to(complete)
        ),
        (None, _) => format!("Races: {orders} {bound}, sampled; 0 failed."),
    }
}

fn faults_sentence(faults: &FaultRuns) -> String {
    let coverage = match faults.exhaustive {
        true => Coverage::Exhaustive,
        false => Coverage::Sampled,
    };
    format!(
        "I/O faults: {} over {}, with {}, {}; {} ended badly.",
        counted(faults.runs, "run"),
        counted(faults.calls, "call"),
        counted(faults.states, "crash state"),
        coverage_words(coverage),
        faults.failing
    )
}

fn damage_sentence(damage: &DamageRuns) -> String {
    format!(
        "Damage: {} of {} places, {}; {} went unnoticed.",
        grouped(damage.tried),
        grouped(damage.places),
        coverage_words(damage.coverage),
        grouped(damage.unnoticed)
    )
}
