//! Asking crash-replay why a crash state fails. It edits the trace and has us judge the states of each
//! edit, until it has the syncs or the change of order that cure them.

use std::time::Duration;

use crash_replay::explore::Crashed;
use crash_replay::{Failure, Finding, Harm, JudgedStates, Judgement, Rejected, State};

use crate::judge::{Judge, Timeline};
use crate::layout::Layout;
use crate::mount::STORE;
use crate::violation::Stop;

/// A diagnosis that runs out of time still names a cause, and calls its fix a suggestion.
const TIME_MAX: Duration = Duration::from_secs(20);

/// How many of the marks before `state` belong to the move that `crashed`. An edit of a trace moves operations,
/// but keeps the marks.
pub(super) fn marks_before(state: &State, crashed: &Crashed) -> usize {
    let marks = state
        .trace()
        .marks(state.phase().map_or(0, |mark| mark + 1));
    marks.count().saturating_sub(crashed.earlier_marks)
}

/// The causes of a state that fails. None if they cannot be found, which takes nothing from the violation.
pub(super) fn causes<L: Layout>(
    judge: &mut Judge<'_, L>,
    timeline: &Timeline<L>,
    crashed: &Crashed,
) -> Vec<Finding> {
    let Crashed { state, options, .. } = crashed;
    let mut judge = JudgeOfEdits {
        judge,
        timeline,
        crashed,
    };
    let Ok(Judgement::Rejected(failure)) = crash_replay::Judge::judge(&mut judge, state) else {
        return Vec::new();
    };
    let harms = [failure.kind];
    let state = state.clone();
    let judged = JudgedStates::of_one(Rejected { state, failure }, options);
    let Ok(diagnosis) = crash_replay::diagnose(&judged, &mut judge, &harms, TIME_MAX) else {
        return Vec::new();
    };
    let findings = diagnosis.findings.into_iter();
    findings
        .map(|explained| in_the_stores_words(explained.finding))
        .collect()
}

struct JudgeOfEdits<'j, 'a, L: Layout> {
    judge: &'j mut Judge<'a, L>,
    timeline: &'j Timeline<L>,
    crashed: &'j Crashed,
}

impl<L: Layout> crash_replay::Judge for JudgeOfEdits<'_, '_, L> {
    type Error = Stop;

    fn judge(&mut self, state: &State) -> Result<Judgement, Stop> {
        let marks = marks_before(state, self.crashed);
        let image = state.image();
        let message = match self.judge.state(self.timeline.after_marks(marks), &image) {
            Ok(_) => return Ok(Judgement::Accepted),
            Err(Stop::Violation(violation)) => violation.message,
            Err(stop) => return Err(stop),
        };
        let mut earlier_phases = (0..marks)
            .rev()
            .map(|marks| self.timeline.after_marks(marks));
        let was_once_legal = earlier_phases.any(|phase| self.judge.state(phase, &image).is_ok());
        let harm = if was_once_legal {
            Harm::Undone
        } else {
            Harm::Corrupt
        };
        Ok(Judgement::Rejected(Failure::new(harm, message)))
    }
}

/// With paths as the store knows them.
fn in_the_stores_words(mut finding: Finding) -> Finding {
    let folder = format!("{STORE}/");
    let operations = finding.steps.iter_mut().map(|step| &mut step.operation);
    for text in operations
        .chain(&mut finding.fix)
        .chain([&mut finding.summary])
    {
        *text = text.replace(&format!(" {folder}"), " ");
        if let Some(inside) = text.strip_prefix(&folder) {
            *text = inside.into();
        }
    }
    finding
}
