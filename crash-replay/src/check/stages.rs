//! The stages of a check in their order: the whole run, crashes, recoveries, races, faults and damage.
//!
//! A stage that is stopped keeps what it has found. The verdict is a pass only if every stage ran to its end.

use super::findings::Findings;
use super::outcome::Outcome;
use super::promise::Promise;
use super::recovery::{self, Restarts};
use super::session::{Session, references, unless_cancelled};
use super::{crashes, damage, faults, hints, probe, race, times, whole_run};
use crate::{Coverage, ModelOutcome, NoVerdict};

/// Runs every stage that was asked for. The outcome has no findings and no verdict yet.
pub(super) fn judge(session: &Session, findings: &mut Findings) -> Result<Outcome, NoVerdict> {
    let check = session.check;
    let mut outcome = outcome_of(session);
    if let Some(broken) = whole_run::broken_result(session) {
        findings.add([broken]);
        return Ok(outcome);
    }
    if let Some(why) = session.commits.mismatch() {
        // A lost update in the recorded run looks just so, and a race is judged without the acknowledgements.
        outcome.doubts.push(why);
        run_races(session, false, &mut outcome, findings)?;
        return Ok(outcome);
    }
    let crashes = crashes::search(session)?;
    let judged = &crashes.judged;
    outcome.states = judged.count;
    outcome.shapes = judged.shapes;
    outcome.coverage = judged.coverage();
    outcome.models = judged.models.clone();
    let lost_item = unless_cancelled(whole_run::lost_item(session))?.flatten();
    findings.add(whole_run::changed_result(session).or(lost_item));
    if findings.has_new() {
        // Any crash finding would be measured against a result that is itself wrong.
        return Ok(outcome);
    }

    if judged.shows_any(session.harms()) {
        // A time that is set too early fails every state after it, and the diagnosis would blame their files.
        findings.add(times::set_too_early(session, judged)?);
    }
    if judged.shows_any(session.harms()) && !findings.has_new() {
        confirm_repeatable(session)?;
        let (evidence, proof) =
            crashes::explain(session, judged, &Promise::default(), session.harms())?;
        // A proof counts the findings from the first.
        outcome.proof = proof.filter(|_| findings.is_empty());
        findings.add(evidence);
    }
    // A program that a crash alone can harm would only show that again in each later crash.
    let is_crash_safe = !findings.has_new();
    findings.add(whole_run::early_acknowledgement(session)?);

    let mut restarts = None;
    if check.crashes > 1 && is_crash_safe && !session.is_stopped() {
        restarts = unless_cancelled(Restarts::calibrate(session))?;
    }
    if let Some(restarts) = restarts.as_ref().filter(|_| !findings.has_new()) {
        let recoveries = recovery::search(session, restarts, &crashes, findings)?;
        outcome.warnings.extend(restarts.warning(session));
        outcome.doubts.extend(restarts.doubt());
        outcome.lower_coverage(recoveries.summary.as_ref().map(|it| it.coverage));
        outcome.recovery = recoveries.summary;
        outcome.proof = outcome.proof.or(recoveries.proof);
    }
    run_races(session, is_crash_safe, &mut outcome, findings)?;
    if check.faults {
        let injected = faults::inject(session, restarts.as_ref(), is_crash_safe)?;
        outcome.lower_coverage(Some(injected.coverage));
        outcome.faults = Some(injected.summary);
        outcome.warnings.extend(injected.warnings);
        outcome.doubts.extend(injected.doubt);
        findings.add(injected.evidence);
    }
    if check.damage {
        let (runs, unnoticed) = damage::inflict(session)?;
        outcome.lower_coverage(Some(runs.coverage));
        outcome.damage = Some(runs);
        findings.add(unnoticed);
    }

    if !findings.has_new() && outcome.doubts.is_empty() && !session.is_stopped() {
        unless_cancelled(probe::confirm_oracles_can_fail(session, &crashes.survivors))?;
        outcome.hints = hints::for_a_pass(session, &crashes.survivors)?;
    }
    // A stage that never ran may have held a new finding.
    if !findings.has_new() && session.is_stopped() {
        outcome.coverage = Coverage::CutShort;
    }
    Ok(outcome)
}

fn run_races(
    session: &Session,
    is_crash_safe: bool,
    outcome: &mut Outcome,
    findings: &mut Findings,
) -> Result<(), NoVerdict> {
    if session.check.race.is_asked_for()
        && let Some(raced) = race::explore(session, is_crash_safe)?
    {
        outcome.lower_coverage(Some(raced.coverage));
        outcome.races = Some(raced.summary);
        outcome.warnings.extend(raced.warnings);
        findings.add(raced.evidence);
    }
    Ok(())
}

/// The outcome before any state is judged.
fn outcome_of(session: &Session) -> Outcome {
    let clean = session.clean;
    let of_whole_run = session.read.map(|read| {
        let change = read.change().unwrap_or("stays the same".into());
        format!("After the whole run, the read {change}.")
    });
    let doubts = clean.recording.doubts.iter().cloned();
    Outcome {
        operations: clean.operations(),
        commits: clean.promise.acknowledged,
        effects: (of_whole_run.into_iter().chain(session.commits.losses())).collect(),
        clean_states: vec![clean.before().clone(), clean.after.clone()],
        models: session.check.models.iter().map(ModelOutcome::new).collect(),
        warnings: clean.recording.notes.clone(),
        doubts: doubts.chain(session.commits.doubt()).collect(),
        ..Outcome::new(session.check, session.commands)
    }
}

impl Outcome {
    fn lower_coverage(&mut self, of_stage: Option<Coverage>) {
        self.coverage = self.coverage.max(of_stage.unwrap_or(Coverage::Exhaustive));
    }
}

/// Reads the clean states again, so that a clock in the output raises no alarm.
pub(super) fn confirm_repeatable(session: &Session) -> Result<(), NoVerdict> {
    match session.read.filter(|_| !session.is_stopped()) {
        Some(read) => {
            unless_cancelled(read.confirm_repeatable(&references(session.clean))).map(drop)
        }
        None => Ok(()),
    }
}
