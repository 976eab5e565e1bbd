//! From a path that breaks a rule to findings: the path made short, and its cause found as `check` finds one.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::jobs::Ground;
use super::model::{Arrival, Rule};
use super::node::{Step, Trail};
use super::story::{plain_finding, story};
use super::system::{Found, Mishaps, Stop, StoreSystem};
use crate::check::faults::Mishap;
use crate::check::session::unless_cancelled;
use crate::diagnose::Explained;
use crate::explore::{Disk, Ending, Explorer, Stopped};
use crate::search::Part;
use crate::survey::Ending as SurveyEnding;
use crate::{
    Finding, Harm, Image, Judge, JudgedStates, Judgement, Mark, ModelSet, NoVerdict, OpKind,
    Options, State, StateSpace, Trace, diagnose,
};

/// Shortening one path may run so many commands.
const SHRINK_RUNS: usize = 600;
/// And it may make so many moves, besides those that it takes to follow the path so many times.
const SHRINK_MOVES: u64 = 1500;
const SHRINK_FOLLOWINGS: u64 = 40;
/// Each simpler path is also tried with its failures moved, for so many moves beyond its length.
const SHRINK_LEEWAY: u64 = 60;
const HARMS: &[Harm] = &[Harm::Corrupt, Harm::Undone];

/// A finding, and the files that show it. The causes of one crash each have their own.
pub(super) struct Cause {
    pub finding: Finding,
    pub files: Image,
}

/// The violation that a search stopped at, if any.
pub(super) fn found_by(
    ended: Result<(), Stopped<Stop, usize>>,
) -> Result<Option<Found>, NoVerdict> {
    match ended.map_err(|it| it.stop) {
        Ok(()) | Err(Stop::Spent) => Ok(None),
        Err(Stop::Found(found)) => Ok(Some(*found)),
        Err(Stop::NoVerdict(cause)) => Err(cause),
    }
}

impl Ground<'_> {
    /// An explorer that stops at the first violation, and that has seen where the path `twin` leads.
    pub fn strict_explorer(&self, twin: &[Step]) -> Result<Explorer<StoreSystem<'_>>, NoVerdict> {
        let mut explorer = self.explorer(Mishaps::default());
        explorer.system.stops_at_violation = true;
        found_by(explorer.follow(&self.start, twin, 0))?;
        Ok(explorer)
    }

    /// The shortest path that can be found to a violation of the same rule.
    pub fn shrink(&self, found: Found) -> Result<Found, NoVerdict> {
        let mut explorer = self.strict_explorer(&twin_path(&found))?;
        let path = found.trail.path();
        // The runs of the path itself are not charged to the shrinking. They need not fail again: a power cut is named
        // by the files that it leaves, and a program that writes times or random names leaves others in each run.
        found_by(explorer.follow(&self.start, &path, 0))?;
        let system = &mut explorer.system;
        system.moves_left = SHRINK_MOVES + SHRINK_FOLLOWINGS * path.len() as u64;
        system.model.runs_max = system.model.runs() + SHRINK_RUNS;
        system.sought = Some(found.class);
        // A path with no failure has no neighbours.
        let leeway = match found.trail.mishaps() {
            0 => 0,
            _ => SHRINK_LEEWAY + path.len() as u64,
        };
        let stop = Stop::Found(Box::new(found));
        let is_found = |stop: &Stop| matches!(stop, Stop::Found(_));
        // Moving the failures costs many runs, so first all is taken out that can go without.
        let shorter = explorer.shrink(&self.start, Stopped { stop, path }, 0, is_found);
        let shortest = explorer.shrink(&self.start, shorter, leeway, is_found);
        Ok(found_by(Err(shortest))?.expect("only a violation takes the place of one"))
    }

    /// Refuses a violation that is only a matter of a clock or of chance in the read, or in what an operation writes.
    /// False if the read hangs only some of the time, which puts this one in doubt and no other.
    pub fn confirm(&self, found: &Found) -> Result<bool, NoVerdict> {
        let runner = self.runner;
        let unrepeatable =
            |what: &str, why: String| Err(NoVerdict::Unjudgeable(format!("{what}; {why}")));
        for files in [&found.violation.files, &found.violation.expected] {
            let [first, again] = [
                &runner.look(files)?.reading,
                &runner.look_afresh(files)?.reading,
            ];
            let exits = [first.exit, again.exit];
            if exits.iter().any(|it| it.is_at_limit()) && exits.iter().any(|it| it.success()) {
                let why = "the read hangs only some of the time on the same files; \
                    if it waits for a lock to expire, say when with restart-after";
                runner.add_doubt(why.into());
                return Ok(false);
            }
            // What a read says of damage may well differ.
            if first != again && (first.exit.success() || again.exit.success()) {
                return unrepeatable(
                    "the read is not repeatable on the same files",
                    first.unrepeatable(again),
                );
            }
        }
        if !matches!(
            found.violation.rule,
            Rule::SameRead | Rule::AnyOrder | Rule::Expected | Rule::KeepsValue
        ) {
            return Ok(true);
        }
        let mut tried = std::collections::BTreeSet::new();
        for trail in found.trail.moves() {
            let call = &runner.calls[trail.request.call];
            if call.is_modelled() && tried.insert(call.number) {
                let files = &trail.before.worlds[0].files;
                let first = runner.look(&runner.run(files, trail.request)?.after)?;
                let again = runner.look(&runner.run_afresh(files, trail.request)?.after)?;
                if first.reading != again.reading {
                    let what = format!(
                        "`{}` gives another read each time",
                        call.typed(trail.request.count)
                    );
                    return unrepeatable(&what, first.reading.unrepeatable(&again.reading));
                }
            }
        }
        Ok(true)
    }

    /// One finding for each cause.
    pub fn explain(&self, found: &Found) -> Result<Vec<Cause>, NoVerdict> {
        let Found {
            violation,
            trail,
            class,
        } = found;
        let moves = trail.moves();
        let last_mishap = moves
            .iter()
            .rposition(|it| it.is_mishap())
            .filter(|_| class.has_mishap);
        let of_the_path = |finding| Cause {
            finding,
            files: violation.files.clone(),
        };
        let mut causes = match last_mishap.map(|at| moves.split_at(at).1) {
            Some([faulted, ..]) if faulted.step.fault.is_some() => {
                vec![of_the_path(fault_finding(found, faulted))]
            }
            // If the time runs out here, the path still shows that the store fails.
            _ => unless_cancelled(self.causes_in_last_crash(found))?.unwrap_or_default(),
        };
        if causes.is_empty() {
            let fs = if class.has_mishap {
                trail.fs
            } else {
                ModelSet::EMPTY
            };
            causes.push(of_the_path(plain_finding(
                self.runner,
                violation,
                trail,
                fs,
            )));
        }
        for Cause { finding, .. } in &mut causes {
            finding.path = story(self.runner, trail);
            finding.other_path = violation
                .twin
                .iter()
                .flat_map(|it| story(self.runner, it))
                .collect();
        }
        Ok(causes)
    }

    /// What the diagnosis makes of the last failure of a path, if that is a crash.
    pub fn causes_in_last_crash(&self, found: &Found) -> Result<Vec<Cause>, NoVerdict> {
        let moves = found.trail.moves();
        match moves.iter().rposition(|it| it.is_mishap()) {
            Some(at) if found.class.has_mishap && moves[at].is_crash() => {
                self.crash_findings(found, moves[at], &moves[at + 1..])
            }
            _ => Ok(Vec::new()),
        }
    }

    /// Crashes the run of `crashed` at each of its shapes, with the `later` moves after each, and diagnoses what fails.
    fn crash_findings(
        &self,
        found: &Found,
        crashed: &Trail,
        later: &[&Trail],
    ) -> Result<Vec<Cause>, NoVerdict> {
        let disk = &crashed.before.disk;
        let is_kill = matches!(crashed.step.ending, Ending::Killed { .. });
        let at_risk = disk.at_risk().filter(|_| !is_kill);
        let mut earlier = at_risk.unwrap_or_else(|| Trace::new(disk.files().clone()));
        let follows_a_kill = crashed
            .before
            .trail
            .as_ref()
            .is_some_and(|it| it.is_crash());
        if follows_a_kill && !earlier.ops.is_empty() {
            earlier.insert(earlier.ops.len(), OpKind::Mark(Mark::Restart));
        }
        let options = Options {
            models: self.models,
            points: earlier.ops.len()..=usize::MAX,
            budget: 200,
            simple_states_max: 200,
            by_shapes: true,
            ..Options::default()
        };
        let mut judge = PathJudge {
            explorer: self.strict_explorer(&twin_path(found))?,
            crashed: Arc::new(crashed.clone()),
            earlier_marks: earlier.marks(usize::MAX).count(),
            later: later.iter().map(|it| it.step.clone()).collect(),
        };
        let trace = earlier.followed_by(crashed.run.trace.clone())?;
        let space = StateSpace::new(&trace, &options)?;
        let mut has_failed = false;
        let judged = JudgedStates::survey(&space, &mut judge, |state, judgement| {
            has_failed |= matches!(judgement, Judgement::Rejected(it) if it.kind == found.violation.failure.kind);
            match has_failed && !matches!(state.part, Part::Core(_)) {
                true => ControlFlow::Break(SurveyEnding::Enough),
                false => ControlFlow::Continue(()),
            }
        })?;
        let diagnosis = diagnose(&judged, &mut judge, HARMS, Duration::ZERO)?;
        let with_allowance = |mut finding: Finding| {
            // The diagnosis speaks of one run, and what is lost may be the work of an earlier one.
            if finding.kind == Harm::Undone {
                finding.summary = "a power cut can undo an operation that was acknowledged".into();
            }
            if finding.kind == Harm::Undone && !self.claims.allows_undone {
                finding
                    .fix
                    .push("or accept it with allow = [\"undone\"]".into());
            }
            finding
        };
        // The path shows one harm. Another is a class of its own, with a path of its own.
        let explained = diagnosis.findings.into_iter();
        let explained = explained.filter(|it| it.finding.kind == found.violation.failure.kind);
        let with_its_files = |explained: Explained| {
            let own = judge.violation_after(&explained.state)?;
            let files = &own.as_ref().unwrap_or(found).violation.files;
            Ok(Cause {
                finding: with_allowance(explained.finding),
                files: files.clone(),
            })
        };
        explained.map(with_its_files).collect()
    }
}

fn fault_finding(found: &Found, faulted: &Trail) -> Finding {
    let fault = faulted
        .step
        .fault
        .as_ref()
        .expect("it has a fault")
        .numbered;
    let run = &faulted.run;
    let mishap = Mishap::of(
        fault,
        &run.calls[fault.call],
        run.struck_caller.clone(),
        run.struck_point,
        run.exit,
    );
    let failure = found.violation.failure.clone();
    mishap.finding_at_the_end(&run.trace, faulted.is_crash(), failure, found.trail.fs)
}

pub(super) fn twin_path(found: &Found) -> Vec<Step> {
    found
        .violation
        .twin
        .iter()
        .flat_map(|it| it.path())
        .collect()
}

/// Judges a state of one run as the end of that move, and then makes the moves that followed it.
struct PathJudge<'a> {
    explorer: Explorer<StoreSystem<'a>>,
    crashed: Arc<Trail>,
    /// The marks of the trace that come before the run.
    earlier_marks: usize,
    later: Vec<Step>,
}

impl PathJudge<'_> {
    fn violation_after(&mut self, state: &State) -> Result<Option<Found>, NoVerdict> {
        let arrival = Arrival {
            disk: Disk::durable(state.image(), 0),
            has_exited: state.trace().marks(state.point()).count() > self.earlier_marks,
            is_power_cut: !state.loses_nothing(),
        };
        let ended = match self.explorer.system.arrive(&self.crashed, arrival) {
            Ok(node) => self.explorer.follow(&node, &self.later, 0),
            Err(stop) => Err(Stopped::here(stop)),
        };
        found_by(ended)
    }
}

impl Judge for PathJudge<'_> {
    type Error = NoVerdict;

    fn judge(&mut self, state: &State) -> Result<Judgement, NoVerdict> {
        let rejected = |found: Found| Judgement::Rejected(found.violation.failure);
        Ok(self
            .violation_after(state)?
            .map_or(Judgement::Accepted, rejected))
    }
}
