//! From rejected states to a few causes, each with its fix, and the proof that the fixes are enough.
//!
//! It works by experiment on the recording, so it serves any [`Judge`]:
//!
//! 1. With a sync after every operation, what still fails cannot be cured by syncs. Those are the [`spans`].
//! 2. For the rest, [`missing_syncs`] adds the sync that each failing state lacks, until none is left.
//! 3. All fixes are applied at once, and the recording is searched again.
//!
//! Causes and fixes stay data until [`words`] prints them. A diagnosis that is stopped still reports every
//! kind of harm that was found, with its fix as a suggestion.

mod bystanders;
mod draft;
mod edit;
mod engines;
mod experiment;
mod idioms;
mod labels;
mod missing_syncs;
mod spans;
mod words;

use std::cmp::Reverse;
use std::ops::ControlFlow;
use std::time::Duration;

use crate::survey::Ending;
use crate::{
    Coverage, Finding, Harm, Judge, JudgedStates, Model, ModelOutcome, ModelSet, Proof, Rejected,
    State, allows,
};
use draft::{Cause, DraftFinding, Fix, SpanShape};
pub(crate) use edit::{Account, sync_targets};
use edit::{AddedSync, Edited, sync_each};
pub(crate) use engines::is_of_an_engine;
pub(crate) use engines::log_left_behind;
use experiment::Experiments;
pub(crate) use labels::{Note, TraceLabels};
use missing_syncs::SyncSearch;
use spans::NonAtomicSpans;

/// More spans than this are the same mistake over and over.
const SPAN_FINDINGS_MAX: usize = 5;

/// Why the states of a trace fail.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Diagnosis {
    /// One for each cause, the worst first.
    pub findings: Vec<Explained>,
    /// The search again, with the fixes applied. Absent if no fix can be applied to a recording.
    pub proof: Option<Proof>,
}

/// A finding, beside the state that it shows.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explained {
    /// Complete but for its [`file`](Finding::file), since only the caller knows which files are data.
    pub finding: Finding,
    /// The simplest state found with this cause. Its trace may be the recording with syncs added.
    pub state: State,
    /// Whether that state could be a commit of its own, in a program that makes several.
    pub may_be_a_commit: bool,
    /// Whether that state lies between the changes to several files, and reads right until the next write.
    pub(crate) is_spoilt_by_next_write: bool,
}

/// Finds the causes of the states in `judged` that show one of `harms`. Counts bound that, and not the clock. For
/// about `time` it also judges samples, which can show further causes and make the proof whole.
pub fn diagnose<J: Judge>(
    judged: &JudgedStates,
    judge: &mut J,
    harms: &[Harm],
    time: Duration,
) -> Result<Diagnosis, J::Error> {
    let Some(first) = judged.rejected.first() else {
        return Ok(Diagnosis::default());
    };
    let labels = TraceLabels::new(first.state.trace());
    let mut experiments = Experiments::new(judged, labels.trace, judge, time);
    let spans = NonAtomicSpans::find(&labels, judged, &mut experiments, harms)?;
    let mut drafts = distinct(&labels, &spans);

    let mut syncs = Vec::new();
    for &harm in harms {
        if judged.rejected_as(harm).next().is_none() {
            continue;
        }
        // What is undone may be cured by the syncs for what is corrupt, so those are taken as made.
        let given = match harm {
            Harm::Corrupt => spans.shields(),
            _ => syncs.clone(),
        };
        let is_wanted = |edited: &Edited, rejected: &Rejected| {
            rejected.failure.kind == harm && !spans.explain(edited, rejected)
        };
        let mut search = SyncSearch::new(&labels, &mut experiments, given, &is_wanted);
        let found = search.run()?;
        syncs.extend(found.iter().flat_map(DraftFinding::syncs));
        drafts.extend(found);
        if !drafts.iter().any(|draft| draft.kind() == harm) {
            drafts.push(fall_back(&labels, judged, &mut experiments, harm, &drafts)?);
        }
        name_every_model(judged, harm, &mut drafts);
    }
    for draft in &mut drafts {
        drop_models_misled_by_syncs(&labels, judged, draft);
    }
    drafts.sort_by_key(|draft| (draft.kind(), Reverse(draft.fs.len())));
    let drafts = one_for_each_setting(drafts);

    let proof = prove(&labels, &mut experiments, &spans, &drafts, harms)?;
    let has_held = |proof: &&Proof| proof.failing == 0 && proof.coverage != Coverage::CutShort;
    let proved = proof
        .as_ref()
        .filter(has_held)
        .map_or(&[][..], |it| &it.findings);
    let print = |(number, draft): (usize, DraftFinding)| {
        let is_proved = proved.contains(&number);
        explain(&labels, draft, is_proved)
    };
    let findings = (1..).zip(drafts).map(print).collect();
    Ok(Diagnosis { findings, proof })
}

/// One finding for each span that does not merely repeat an earlier one.
fn distinct(labels: &TraceLabels, spans: &NonAtomicSpans) -> Vec<DraftFinding> {
    let mut drafts: Vec<DraftFinding> = Vec::new();
    let mut summaries = Vec::new();
    for draft in spans.drafts() {
        let summary = words::summary(labels, draft);
        match summaries.iter().position(|known| *known == summary) {
            Some(position) => {
                drafts[position].fs |= draft.fs;
                drafts[position].absorbed.push(draft.clone());
            }
            // It is not shown, and a baseline must still see that it is there.
            None if drafts.len() == SPAN_FINDINGS_MAX => {
                drafts[SPAN_FINDINGS_MAX - 1].absorbed.push(draft.clone());
            }
            None => {
                drafts.push(draft.clone());
                summaries.push(summary);
            }
        }
    }
    drafts
}

/// A setting that is off drops many syncs, and is still one mistake.
fn one_for_each_setting(drafts: Vec<DraftFinding>) -> Vec<DraftFinding> {
    let mut kept: Vec<DraftFinding> = Vec::new();
    for draft in drafts {
        let is_the_same = |known: &&mut DraftFinding| {
            draft.setting().is_some()
                && (known.kind(), known.setting()) == (draft.kind(), draft.setting())
        };
        match kept.iter_mut().find(is_the_same) {
            Some(known) => {
                known.fs |= draft.fs;
                known.adopt_syncs(draft);
            }
            None => kept.push(draft),
        }
    }
    kept
}

/// A finding for a harm that no experiment showed: the fixes of `earlier` findings cure it too, or time ran out.
fn fall_back<J: Judge>(
    labels: &TraceLabels,
    judged: &JudgedStates,
    experiments: &mut Experiments<J>,
    harm: Harm,
    earlier: &[DraftFinding],
) -> Result<DraftFinding, J::Error> {
    let example = judged
        .rejected_as(harm)
        .min_by_key(|it| draft::example_rank(it));
    let example = example.expect("the harm was seen");
    let example = experiments.simplify(example, &|_| true)?;
    let mut draft = missing_syncs::guess(labels, example);
    if !earlier.is_empty() && !experiments.is_spent() {
        let first_choices = earlier.iter().flat_map(|it| &it.fixes);
        draft.fixes = first_choices.cloned().collect();
    }
    Ok(draft)
}

/// A sync for one cause can hide another on a file system with a journal. Every model that failed must still be
/// named in a finding.
fn name_every_model(judged: &JudgedStates, harm: Harm, drafts: &mut [DraftFinding]) {
    let failing = judged.models.iter().filter(|model| match harm {
        Harm::Undone => model.undone > 0,
        Harm::Race => false,
        _ => model.corrupt > 0,
    });
    let mut unnamed: ModelSet = failing.map(|model| model.fs).collect();
    for draft in drafts.iter().filter(|draft| draft.kind() == harm) {
        unnamed = unnamed.without(draft.fs);
    }
    let first = drafts.iter_mut().find(|draft| draft.kind() == harm);
    first.expect("every harm has a finding").fs |= unnamed;
}

/// Where one sync can overtake another, the syncs of an experiment make states that the program cannot leave. Such a
/// model stays in a finding only if the recording itself fails there.
fn drop_models_misled_by_syncs(
    labels: &TraceLabels,
    judged: &JudgedStates,
    draft: &mut DraftFinding,
) {
    let has_no_failure = |it: &&ModelOutcome| it.corrupt + it.undone == 0;
    let doubtful = judged.models.iter().filter(has_no_failure).map(|it| it.fs);
    for model in doubtful.filter(|it| it.lets_syncs_overtake()) {
        let others = draft.fs.without(model.into());
        let can_leave_example = || {
            let files = draft.example.state.image();
            allows(labels.trace, model, draft.account.point, &files).unwrap_or(false)
        };
        if draft.fs.contains(model) && !others.is_empty() && !can_leave_example() {
            draft.fs = others;
        }
    }
}

/// Searches the recording with every fix that can be applied to one. The causes of the other findings are walled
/// off with syncs, and what they explain does not count.
fn prove<J: Judge>(
    labels: &TraceLabels,
    experiments: &mut Experiments<J>,
    spans: &NonAtomicSpans,
    drafts: &[DraftFinding],
    harms: &[Harm],
) -> Result<Option<Proof>, J::Error> {
    let applied = (1..).zip(drafts).filter(|(_, draft)| draft.can_be_proved());
    let findings: Vec<usize> = applied.map(|(number, _)| number).collect();
    if findings.is_empty() || experiments.is_stopped() {
        return Ok(None);
    }
    let mut syncs: Vec<AddedSync> = drafts.iter().flat_map(DraftFinding::syncs).collect();
    syncs.extend(sync_each(labels.trace, spans.unfixed_ops()));
    let fixes = spans.drafts().flat_map(|draft| &draft.fixes);
    let reworks: Vec<_> = fixes.filter_map(Fix::rework).collect();
    let fixed = Edited::new(labels.trace, &syncs, &reworks);
    if fixed.trace.end().is_err() {
        return Ok(None);
    }

    let mut failing = 0;
    let mut example = None;
    let coverage = experiments.survey(&fixed, |state, judgement| {
        if let Some(rejected) = Rejected::of(state, judgement) {
            let is_expected = spans.has_unfixed() && spans.explain(&fixed, &rejected);
            if harms.contains(&rejected.failure.kind) && !is_expected {
                failing += 1;
                example.get_or_insert_with(|| words::remaining(&fixed.account(state), &rejected));
            }
        }
        ControlFlow::<Ending>::Continue(())
    })?;
    Ok(Some(Proof {
        findings,
        failing,
        example,
        coverage,
    }))
}

fn explain(labels: &TraceLabels, draft: DraftFinding, is_proved: bool) -> Explained {
    let Rejected { state, failure } = draft.example.clone();
    let may_be_a_commit = match &draft.cause {
        Cause::NonAtomic { shape, .. } => {
            failure.is_readable && draft.account.lost().next().is_none() && !shape.destroys_data()
        }
        _ => false,
    };
    let is_between_files = matches!(
        draft.cause,
        Cause::NonAtomic {
            shape: SpanShape::SeveralFiles,
            ..
        }
    );
    let is_spoilt_by_next_write = is_between_files && failure.is_of_next_write;
    let mut finding = Finding::new(failure, draft.fs, words::summary(labels, &draft));
    finding.narrow_on_ext4 = finding.kind == Harm::Corrupt
        && draft.fs.contains(Model::Ext4)
        && state.is_narrow_on_ext4();
    finding.fix = words::fixes(labels, &draft.fixes);
    finding.suggestion = !is_proved;
    finding.steps = labels.steps(&draft.account, &words::notes(labels, &draft));
    let is_a_change = |op: &usize| labels.op(*op).is_change();
    let culprits = draft.culprits().into_iter().filter(is_a_change);
    let culprits = culprits.filter(|op| !labels.is_bystander(*op));
    finding.culprits = culprits.map(|op| labels.culprit(op)).collect();
    let absorbed = draft.absorbed.iter();
    finding.other_symptoms = absorbed
        .map(|it| it.example.failure.symptom.clone())
        .collect();
    Explained {
        finding,
        state,
        may_be_a_commit,
        is_spoilt_by_next_write,
    }
}
