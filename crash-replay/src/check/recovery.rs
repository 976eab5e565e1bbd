//! The second crash: during what an oracle or a server changes as it opens a crash state.
//!
//! That recovery is recorded and searched like any program. After a power cut, the state that it opens is on the
//! disk. After a kill or a fault it is only in the page cache, so what the first run never synced can still be lost,
//! although the recovery has seen it.
//!
//! The states of a second crash must honour the same promise as the first, and may not lose what the first left on
//! the disk. They are not recovered a third time.
//!
//! The required part records a recovery from each kind of required state, and crashes each shape of recovery that
//! shows. The sample crashes the others.

use std::collections::BTreeSet;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashSet;

use super::budget::Stage;
use super::clean_run::without_sqlite_index;
use super::crashes::{self, Crashes};
use super::findings::Findings;
use super::outcome::RecoveryCrashes;
use super::promise::{Commit, NextWrite, Promise, START};
use super::session::{Evidence, Session, unless_cancelled};
use crate::diagnose::sync_targets;
use crate::search::Part;
use crate::site::{Patterns, Site, site_of};
use crate::survey::Ending;
use crate::{
    Coverage, Faults, Image, JudgedStates, Judgement, Mark, NoVerdict, Op, OpKind, Options, Proof,
    Rejected, State, StateSpace, Trace,
};

/// The fewest new states that are judged of one recovery. Recording it costs as much as several.
const STATES_PER_RECOVERY_MIN: usize = 16;
/// The sample that shows whether `--then` is itself safe.
const CALIBRATION_STATES: usize = 100;
/// Most states of a recovery are known from the first crash, so more are drawn than will be run.
const DRAWN_PER_JUDGED: usize = 4;

/// What can be demanded of the commands that restart, as seen on the finished files.
#[derive(Clone, Default)]
pub(super) struct Restarts {
    /// The oracles that use up the data as they read it. What they change is no recovery.
    consuming: Vec<usize>,
    /// Whether a crash inside `--then` is safe on undamaged files. If not, it would be blamed on the program.
    is_then_atomic: bool,
    /// Whether `--then` is durable when it exits.
    is_then_durable: bool,
}

/// A recorded restart, joined to what came before it.
pub(super) struct Restart {
    pub trace: Trace,
    /// What had been promised before `trace` begins.
    pub promise: Promise,
    /// The crash points at which the recovery begins, and at which `--then` does.
    begins: usize,
    next_write_begins: Option<usize>,
}

impl Restart {
    /// Records one oracle opening the files that `earlier` ends in and, if `writes_next`, `--then` after it. `earlier`
    /// begins with `promise` already made.
    pub fn record(
        session: &Session,
        earlier: Trace,
        promise: &Promise,
        oracle: usize,
        writes_next: bool,
    ) -> Result<Self, NoVerdict> {
        let commands = session.commands;
        let then = commands.spec.then.as_deref().filter(|_| writes_next);
        let recording = commands.with(&earlier.end()?, |sandbox| {
            let opener =
                session.panel.oracles()[oracle].opener(sandbox, &promise.through(&earlier))?;
            let programs = opener
                .into_iter()
                .chain(then.map(|line| commands.shell(line)));
            sandbox.record(&commands.script(programs.collect()), Faults::Off)
        })?;

        let mut later = Trace::new(recording.trace.start.clone());
        later.insert(0, OpKind::Mark(Mark::Restart));
        let mut next_write = None;
        for op in without_sqlite_index(&recording.trace) {
            let is_opener = next_write.is_none();
            let kind = match op.kind {
                OpKind::Mark(Mark::Exit(_)) if is_opener && then.is_some() => {
                    next_write = Some(later.ops.len() + 1);
                    OpKind::Mark(Mark::NextWrite)
                }
                // An oracle promises nothing.
                OpKind::Mark(_) if is_opener => continue,
                OpKind::Mark(Mark::Output(_)) if !session.clean.filter.keeps_output() => continue,
                kind => kind,
            };
            later.ops.push(Op { kind, ..op });
        }
        let offset = earlier.ops.len();
        Ok(Self {
            trace: earlier.followed_by(later)?,
            promise: promise.clone(),
            begins: offset + 1,
            next_write_begins: next_write.map(|point| offset + point),
        })
    }

    fn changes_anything(&self) -> bool {
        let mut ops = self.trace.ops[self.begins..].iter();
        ops.any(|op| !sync_targets(&op.kind).is_empty())
    }

    /// Equal for two restarts that make the same calls, with the same kinds of work left unsynced before them.
    fn shape(&self) -> Site {
        let sites = self.trace.sites();
        let (earlier, own) = sites.split_at(self.begins);
        let ops = &self.trace.ops[..self.begins];
        let last_sync = ops
            .iter()
            .rposition(|op| matches!(op.kind, OpKind::Sync { .. }));
        let since_sync = &earlier[last_sync.unwrap_or(0)..];
        site_of([since_sync, own].map(BTreeSet::from_iter))
    }

    /// The crash points at which a state must pass.
    fn points(&self, restarts: &Restarts) -> Vec<RangeInclusive<usize>> {
        let end = self.trace.ops.len();
        let Some(next_write) = self.next_write_begins else {
            return vec![self.begins..=end];
        };
        let recovery = self.begins..=next_write - 1;
        match (restarts.is_then_atomic, restarts.is_then_durable) {
            (true, true) => vec![self.begins..=end],
            (true, false) => vec![self.begins..=end - 1],
            (false, true) => vec![recovery, end..=end],
            (false, false) => vec![recovery],
        }
    }
}

/// A way in which a restart can come upon a crash state.
#[derive(Clone, Copy)]
enum FirstCrash {
    /// The state is on the disk, and showed this result.
    PowerCut(Commit),
    /// The state is in the page cache, over a disk that lacks some of it.
    Kill,
}

impl FirstCrash {
    /// Every way for a state that showed `commit`.
    fn ways(state: &State, commit: Commit) -> impl Iterator<Item = Self> {
        let is_the_run_itself = state.is_prefix() && state.loses_nothing();
        let has_unsynced = is_the_run_itself && !state.fates().is_empty();
        let kill = has_unsynced.then_some(Self::Kill);
        kill.into_iter().chain([Self::PowerCut(commit)])
    }

    /// The trace that the restart follows, and what was promised before that begins.
    fn history(self, state: &State, allows_undone: bool) -> (Trace, Promise) {
        match self {
            Self::Kill => (state.trace().cut(state.point()), Promise::default()),
            Self::PowerCut(recovered) => {
                let mut promise = Promise::default().until(state);
                if allows_undone {
                    // The option excuses what the first crash took, and nothing that it left.
                    promise.durable = recovered;
                }
                promise.recovered = recovered;
                (Trace::new(state.image()), promise)
            }
        }
    }
}

impl Restarts {
    /// Tries the restart on the finished files.
    pub fn calibrate(session: &Session) -> Result<Self, NoVerdict> {
        let clean = session.clean;
        let mut restarts = Self::default();
        let finished = || Trace::new(clean.after.clone());
        let ruling = session.panel.rule_on(&clean.after, &clean.promise)?;
        if ruling.failure.is_some() || !session.check.spec.has_commands() {
            return Ok(restarts);
        }
        let is_rejected = |files: &Image| {
            let ruling = session.panel.rule_on(files, &clean.promise);
            ruling.map(|it| it.failure.is_some())
        };
        // A server is part of the program. What it does as it starts is a recovery, whatever that destroys.
        let server_destroys_data = || {
            let commands = session.commands;
            if commands.spec.serve.is_none() {
                return Ok(false);
            }
            let script = commands.script(vec![commands.shell("true")]);
            let started = commands.with(&clean.after, |it| it.record(&script, Faults::Off))?;
            is_rejected(&started.trace.end()?)
        };
        for oracle in ruling.recovering {
            let restart = Restart::record(session, finished(), &clean.promise, oracle, false)?;
            if is_rejected(&restart.trace.end()?)? && !server_destroys_data()? {
                restarts.consuming.push(oracle);
            }
        }
        if session.check.spec.then.is_some() && restarts.consuming.is_empty() {
            let restart = Restart::record(session, finished(), &clean.promise, 0, true)?;
            restarts.calibrate_then(session, &restart)?;
        }
        Ok(restarts)
    }

    fn calibrate_then(&mut self, session: &Session, restart: &Restart) -> Result<(), NoVerdict> {
        let Some(next_write) = restart.next_write_begins else {
            return Ok(());
        };
        let options = Options {
            points: next_write..=usize::MAX,
            budget: CALIBRATION_STATES,
            simple_states_max: CALIBRATION_STATES,
            states_max: usize::MAX,
            ..session.options()
        };
        let space = StateSpace::new(&restart.trace, &options)?;
        let mut runner = session.runner(restart.promise.clone());
        let mut failing_stages = HashSet::default();
        let mut count = 0;
        JudgedStates::survey(&space, &mut runner, |state, judgement| {
            if matches!(judgement, Judgement::Rejected(_)) {
                failing_stages.insert(restart.promise.until(state).next_write);
            }
            count += 1;
            match count < CALIBRATION_STATES && failing_stages.len() < 2 {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(Ending::Enough),
            }
        })?;
        self.is_then_atomic = !failing_stages.contains(&NextWrite::UnderWay);
        self.is_then_durable = !failing_stages.contains(&NextWrite::Acknowledged);
        Ok(())
    }

    fn crashes_then(&self) -> bool {
        self.is_then_atomic || self.is_then_durable
    }

    /// The oracles whose restart is worth recording, given those that changed a state as they opened it.
    pub fn worth_recording(&self, mut recovering: Vec<usize>) -> Vec<usize> {
        if recovering.is_empty() && self.crashes_then() {
            recovering.push(0);
        }
        recovering.retain(|oracle| !self.consuming.contains(oracle));
        recovering
    }

    pub fn has_consuming_oracle(&self) -> bool {
        !self.consuming.is_empty()
    }

    /// Why no pass may rest on the second crashes, if there is a reason.
    pub fn doubt(&self) -> Option<String> {
        self.has_consuming_oracle().then(|| {
            "the oracle rejects the finished files once it has run on them, so opening the data destroys it; \
             if the oracle is meant to use up what it reads, turn second crashes off with --crashes 1"
                .into()
        })
    }

    /// What was left out, if anything.
    pub fn warning(&self, session: &Session) -> Option<String> {
        let gap = match (self.is_then_atomic, self.is_then_durable) {
            (true, true) => return None,
            (true, false) => "after it",
            (false, true) => "inside it",
            (false, false) => "inside it or after it",
        };
        (session.check.spec.then.is_some() && !self.has_consuming_oracle())
            .then(|| format!("--then is not safe on its own, so the power was not cut {gap}"))
    }

    /// Judges the second crashes of one restart, until commands have run on `allowance` new states.
    pub fn crash(
        &self,
        session: &Session,
        restart: &Restart,
        allowance: usize,
        effort: Effort,
    ) -> Result<Crashed, NoVerdict> {
        let fresh = AtomicUsize::new(0);
        let mut crashed = Crashed::default();
        let budget = allowance.max(1).saturating_mul(DRAWN_PER_JUDGED);
        for points in restart.points(self) {
            let options = Options {
                points,
                budget,
                simple_states_max: budget,
                states_max: usize::MAX,
                ..session.options()
            };
            let space = StateSpace::new(&restart.trace, &options)?;
            let mut runner = session
                .runner(restart.promise.clone())
                .alone(effort == Effort::OnAWorker)
                .counting(&fresh);
            let judged = JudgedStates::survey(&space, &mut runner, |state, _| {
                let is_required = effort == Effort::Required && state.part != Part::Sample;
                match !is_required && fresh.load(Ordering::Relaxed) > allowance {
                    true => ControlFlow::Break(Ending::Enough),
                    false => ControlFlow::Continue(()),
                }
            })?;
            crashed.states += judged.count;
            crashed.coverage = crashed.coverage.max(judged.coverage());
            if judged.shows_any(session.harms()) {
                crashed.failing = Some(judged);
                break;
            }
        }
        crashed.fresh = fresh.into_inner();
        Ok(crashed)
    }
}

/// How one restart is crashed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effort {
    /// Its shape is new, so the required part of its search is judged whatever the allowance.
    Required,
    Sample,
    /// A sample, on one of the workers, which cannot use the others.
    OnAWorker,
}

/// The second crashes of one restart.
pub(super) struct Crashed {
    pub states: usize,
    pub fresh: usize,
    pub coverage: Coverage,
    /// The search in which a state fails the check.
    pub failing: Option<JudgedStates>,
}

impl Default for Crashed {
    fn default() -> Self {
        Self {
            states: 0,
            fresh: 0,
            coverage: Coverage::Exhaustive,
            failing: None,
        }
    }
}

/// What the second crashes of a check showed.
#[derive(Default)]
pub(super) struct Recoveries {
    /// Absent if no oracle changed any state.
    pub summary: Option<RecoveryCrashes>,
    /// For the findings of this stage, if it made the first.
    pub proof: Option<Proof>,
}

/// A restart that could be recorded.
struct Candidate<'s> {
    state: &'s State,
    first: FirstCrash,
    oracle: usize,
    is_required: bool,
}

/// The restarts from the states that survived the first crash, the required ones first.
fn candidates<'s>(
    session: &Session,
    restarts: &Restarts,
    survivors: &'s [State],
) -> Result<Vec<Candidate<'s>>, NoVerdict> {
    let patterns = Patterns::of(&session.clean.trace);
    let mut outlines = HashSet::default();
    let mut candidates = Vec::new();
    for state in survivors {
        let Some(ruling) = session.rule(state, &Promise::default().until(state))? else {
            break;
        };
        for oracle in restarts.worth_recording(ruling.recovering) {
            let is_required =
                state.part != Part::Sample && outlines.insert((state.outline(&patterns), oracle));
            let ways = FirstCrash::ways(state, ruling.commit.unwrap_or(START));
            candidates.extend(ways.map(|first| Candidate {
                state,
                first,
                oracle,
                is_required,
            }));
        }
    }
    candidates.sort_by_key(|it| !it.is_required);
    Ok(candidates)
}

/// Crashes the recoveries of the states that survived the first crash, until one shows a new finding.
pub(super) fn search(
    session: &Session,
    restarts: &Restarts,
    crashes: &Crashes,
    findings: &mut Findings,
) -> Result<Recoveries, NoVerdict> {
    let candidates = candidates(session, restarts, &crashes.survivors)?;
    let required = candidates.partition_point(|it| it.is_required);
    let mut summary = RecoveryCrashes {
        recoveries: 0,
        states: 0,
        coverage: match crashes.has_all_survivors {
            true => Coverage::Exhaustive,
            false => Coverage::Sampled,
        },
        failing: 0,
    };
    let mut recoveries = Recoveries::default();
    let check = session.check;
    let clock = session.budget.begin(Stage::Recoveries);
    let is_awaited = check.faults || check.damage;
    let states_left = check.max_states.saturating_sub(crashes.judged.count);
    let mut runs_left = session.sample();
    let mut shapes = HashSet::default();

    for (position, candidate) in candidates.iter().enumerate() {
        let admit = |is_required: bool| match clock.admit(is_required, is_awaited) {
            _ if session.is_stopped() || summary.states >= states_left => {
                ControlFlow::Break(Ending::CutShort)
            }
            ControlFlow::Continue(()) if !is_required && runs_left == 0 => {
                ControlFlow::Break(Ending::Enough)
            }
            next => next,
        };
        if let ControlFlow::Break(ending) = admit(candidate.is_required) {
            summary.coverage = summary.coverage.max(ending.into());
            break;
        }
        let may_sample = admit(false).is_continue();
        let expected = clock.steps_expected(position, required, candidates.len());
        check.report_progress("crashing recoveries", position, expected);
        let Candidate {
            state,
            first,
            oracle,
            ..
        } = *candidate;
        let (earlier, promise) = first.history(state, check.allow_undone);
        let recorded = Restart::record(session, earlier, &promise, oracle, restarts.crashes_then());
        let Some(restart) = unless_cancelled(recorded)? else {
            summary.coverage = Coverage::CutShort;
            break;
        };
        // Recording is a run too, even if it shows that the files were only opened for writing.
        runs_left = runs_left.saturating_sub(1);
        if !restart.changes_anything() {
            continue;
        }
        let effort = match shapes.insert(restart.shape()) {
            true => Effort::Required,
            false if may_sample => Effort::Sample,
            false => {
                summary.coverage = summary.coverage.max(Coverage::Sampled);
                continue;
            }
        };

        let fair_share = STATES_PER_RECOVERY_MIN.max(runs_left / (candidates.len() - position));
        let allowance = if may_sample { fair_share } else { 0 };
        let crashed = restarts.crash(session, &restart, allowance, effort)?;
        runs_left = runs_left.saturating_sub(crashed.fresh);
        summary.recoveries += 1;
        summary.states += crashed.states;
        summary.coverage = summary.coverage.max(crashed.coverage);
        let Some(judged) = crashed.failing else {
            continue;
        };
        let is_harmful = |it: &&Rejected| session.harms().contains(&it.failure.kind);
        summary.failing += judged.rejected.iter().filter(is_harmful).count();
        (check.first_failure)(&judged.rejected[0].failure);
        let (mut evidence, proof) =
            crashes::explain(session, &judged, &restart.promise, session.harms())?;
        tell_of_first_crash(&mut evidence, state, first);
        if findings.is_empty() {
            recoveries.proof = proof;
        }
        findings.add(evidence);
        if findings.has_new() {
            if position + 1 < candidates.len() {
                summary.coverage = Coverage::CutShort;
            }
            break;
        }
    }
    let is_worth_telling = summary.recoveries > 0 || summary.coverage == Coverage::CutShort;
    recoveries.summary = is_worth_telling.then_some(summary);
    Ok(recoveries)
}

fn tell_of_first_crash(evidence: &mut [Evidence], state: &State, first: FirstCrash) {
    let point = state.point();
    let crash = match first {
        FirstCrash::Kill => "a kill".into(),
        FirstCrash::PowerCut(_) => format!("a crash at the program's operation {point}"),
    };
    for Evidence { finding, .. } in evidence {
        finding.summary = format!("in the restart after {crash}, {}", finding.summary);
    }
}
