//! The first crash: judging the states of the clean run's recording, and explaining those that fail.

use super::budget::Stage;
use super::promise::Promise;
use super::recovery::Restart;
use super::session::{Evidence, Session, unless_cancelled};
use crate::diagnose::TraceLabels;
use crate::search::Part;
use crate::text::listed;
use crate::{
    Explained, Harm, Image, JudgedStates, Judgement, NoVerdict, OpKind, Options, Proof, State,
    StateSpace, Trace, diagnose,
};

/// Of the acknowledgements at which the read fails, so many are crashed whatever their shape.
const SUSPECTS_MAX: usize = 3;

/// The judged states of the recording.
pub(super) struct Crashes {
    pub judged: JudgedStates,
    /// Those that do not fail the check, in the order of the search: the required ones, and the first of the sample.
    pub survivors: Vec<State>,
    /// Whether those are all of them.
    pub has_all_survivors: bool,
}

/// Searches the recording. If commands turn out to read an ignored file, it searches again with that file as data.
pub(super) fn search(session: &Session) -> Result<Crashes, NoVerdict> {
    loop {
        let ignored_files_read = session.ignored_files_read();
        let crashes = search_once(session)?;
        let has_failed = crashes.judged.shows_any(session.harms());
        let has_ended = session.is_stopped() || has_failed && session.check.baseline.is_none();
        if has_ended || session.ignored_files_read() == ignored_files_read {
            return Ok(crashes);
        }
    }
}

fn search_once(session: &Session) -> Result<Crashes, NoVerdict> {
    let check = session.check;
    let unreadable = session.commits.unreadable.iter();
    let options = Options {
        suspects: unreadable.take(SUSPECTS_MAX).copied().collect(),
        ..session.options()
    };
    let space = StateSpace::new(&session.clean.trace, &options)?;
    let clock = session.budget.begin(Stage::Crashes);
    let mut runner = session
        .runner(Promise::default())
        .reporting("judging crash states")
        .timed_by(clock);
    let mut survivors = Vec::new();
    let mut has_all_survivors = true;
    let mut has_failed = false;
    let is_awaited = check.faults || check.damage || check.race.is_asked_for();

    let judged = JudgedStates::survey(&space, &mut runner, |state, judgement| {
        let is_required = state.part != Part::Sample;
        match judgement {
            Judgement::Rejected(failure) if session.harms().contains(&failure.kind) => {
                if !has_failed {
                    (check.first_failure)(failure);
                }
                has_failed = true;
            }
            _ if check.spec.has_commands()
                && (is_required || survivors.len() < session.sample()) =>
            {
                survivors.push(state.clone())
            }
            _ => has_all_survivors = false,
        }
        // A check that fails needs only the core, which tells its causes. One with a baseline may pass yet.
        match has_failed && check.baseline.is_none() {
            true => (clock.after_a_failure()).admit(matches!(state.part, Part::Core(_)), true),
            false => clock.admit(is_required, is_awaited || has_failed),
        }
    })?;
    Ok(Crashes {
        judged,
        survivors,
        has_all_survivors,
    })
}

/// The findings for the rejected states of a trace that begins with `promise` already made.
pub(super) fn explain(
    session: &Session,
    judged: &JudgedStates,
    promise: &Promise,
    harms: &[Harm],
) -> Result<(Vec<Evidence>, Option<Proof>), NoVerdict> {
    let mut runner = session
        .runner(promise.clone())
        .reporting("judging states to find causes and fixes");
    let diagnosis = diagnose(judged, &mut runner, harms, session.budget.for_diagnosis())?;
    let evidence = |explained: Explained| {
        let mut finding = explained.finding;
        if finding.kind == Harm::Undone && !session.check.allow_undone {
            finding.fix.push("or accept it with --allow undone".into());
        }
        if explained.may_be_a_commit && session.check.ack.is_none() {
            finding.fix.push(SEVERAL_COMMITS.into());
        }
        let (files, promise) = (explained.state.image(), promise.until(&explained.state));
        if explained.is_spoilt_by_next_write
            && let Some(Some(fix)) = unless_cancelled(fix_of_next_write(session, &files, &promise))?
        {
            finding.fix[0].insert_str(0, "or, ");
            finding.fix.insert(0, fix);
        }
        Ok(Evidence::new(finding, files, promise))
    };
    let evidence: Result<_, NoVerdict> = diagnosis.findings.into_iter().map(evidence).collect();
    Ok((evidence?, diagnosis.proof))
}

/// For files that read right: what `--then` writes over, if it writes over anything.
fn fix_of_next_write(
    session: &Session,
    files: &Image,
    promise: &Promise,
) -> Result<Option<String>, NoVerdict> {
    let restart = Restart::record(session, Trace::new(files.clone()), promise, 0, true)?;
    let labels = TraceLabels::new(&restart.trace);
    let writes_over_data = |op: &usize| {
        let old = labels.path(*op).and_then(|path| files.file(path));
        let is_replacing = matches!(
            labels.op(*op),
            OpKind::Rename { .. } | OpKind::Truncate { len: 0, .. }
        );
        is_replacing && old.is_some_and(|old| !old.is_empty())
    };
    let replacing = (0..restart.trace.ops.len()).filter(writes_over_data);
    let names = listed(replacing.map(|op| labels.name(op)));
    Ok((!names.is_empty()).then(|| {
        format!(
            "the data is whole until the next run replaces {names}; have that run carry over all that is in \
             there, or take a name that is not in use"
        )
    }))
}

const SEVERAL_COMMITS: &str = "or, if these are steps in between of a program that commits several times, \
                               name the line that it prints after each with --ack, or judge them with --assert";
