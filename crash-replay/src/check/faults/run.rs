//! One run with a fault, judged in four ways until one fails:
//!
//! 1. The files that it leaves.
//! 2. Those files once everything has reached the disk, but for the pages that a failed sync dropped.
//! 3. A crash at any moment from the fault on.
//! 4. A restart that trusts the page cache, one more write, and then a power cut.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::advice::{Aftermath, Mishap};
use super::plan::{Injection, Span};
use crate::check::case::Objection;
use crate::check::clean_run::{keep_marks_of_client, script_of};
use crate::check::commands::has_hung;
use crate::check::durable::mark_durable_commits;
use crate::check::promise::Promise;
use crate::check::recovery::{Effort, Restart, Restarts};
use crate::check::session::{Evidence, Session, unless_cancelled};
use crate::diagnose::Account;
use crate::fault::{Aim, SteadyPaths};
use crate::survey::Ending;
use crate::{
    Coverage, Failure, Fault, Faults, Harm, Judge, JudgedStates, Judgement, Mark, Model, NoVerdict,
    OpKind, Options, Program, Recording, Rejected, StateSpace, Trace, shrink,
};

/// The crash states of one faulted run are sampled past this many.
const STATES_PER_RUN: usize = 200;
/// Most of those are known from other runs. Commands run on at most this many that are not.
const NEW_STATES_PER_RUN: usize = 48;
/// A required fault gets so many runs in which to strike.
const REQUIRED_ATTEMPTS_MAX: usize = 8;
const BOTH_HARMS: &[Harm] = &[Harm::Corrupt, Harm::Undone];

/// What became of one run.
pub(super) enum FaultedRun {
    /// The check was stopped first.
    Stopped,
    Unjudged(Unjudged),
    Judged {
        states: usize,
        coverage: Coverage,
        failure: Option<Box<Evidence>>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unjudged {
    NotStruck,
    /// The fault lasted, and the program waited it out. That may be right, and shows nothing.
    NeverEnded,
    /// It skipped a commit and went on, so its acknowledgements cannot be matched to those of the clean run.
    CarriedOn,
}

impl fmt::Display for Unjudged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotStruck => "took another path, so the fault did not strike",
            Self::NeverEnded => "went on retrying past the limits",
            Self::CarriedOn => "carried on after a failed commit",
        })
    }
}

pub(super) struct Injector<'a> {
    session: &'a Session<'a>,
    restarts: Option<&'a Restarts>,
    crashes_runs: bool,
    steady: SteadyPaths,
}

/// The judging of one run, as far as it has come.
struct Judging<'a> {
    session: &'a Session<'a>,
    states: usize,
    coverage: Coverage,
}

impl<'a> Injector<'a> {
    /// Runs the program a second time with no fault, and refuses it if the result differs.
    pub fn new(
        session: &'a Session,
        restarts: Option<&'a Restarts>,
        crashes_runs: bool,
    ) -> Result<Self, NoVerdict> {
        let calls = &session.clean.recording.calls;
        let mut injector = Self {
            session,
            restarts,
            crashes_runs,
            steady: SteadyPaths::of([calls, calls]),
        };
        if let Some(again) = unless_cancelled(injector.record(Faults::List, None))? {
            unless_cancelled(injector.confirm_same_result(&again))?;
            injector.steady = SteadyPaths::of([calls, &again.calls]);
        }
        Ok(injector)
    }

    fn record(&self, faults: Faults, aim: Option<&Aim>) -> Result<Recording, NoVerdict> {
        let clean = self.session.clean;
        let commands = self.session.commands;
        let time_limit = commands.time_limit_after(clean.recording.run.elapsed);
        let program = Program {
            aim: aim.cloned(),
            ..clean.program.clone().timeout(time_limit)
        };
        let script = script_of(program, commands);
        let mut recording =
            (commands.sandboxes).with(clean.before(), |it| it.record(&script, faults))?;
        if script.server.is_some() {
            keep_marks_of_client(&mut recording);
            recording.run.outputs.truncate(1);
        }
        Ok(recording)
    }

    /// The first of some runs in which the fault strikes, or else the last.
    fn record_struck(&self, injection: Injection, attempts: usize) -> Result<Recording, NoVerdict> {
        let calls = &self.session.clean.recording.calls;
        let mut aim = Aim::at(calls, injection.call, &self.steady);
        for _ in 1..attempts {
            let recording = self.record(injection.faults(), Some(&aim))?;
            if recording.injected {
                return Ok(recording);
            }
            aim.lower_to_last_of(&recording.calls);
        }
        self.record(injection.faults(), Some(&aim))
    }

    /// The trace of a run with a fault as it is searched, and the number of its operations before the fault.
    fn searched(&self, recording: &Recording, fault: Fault) -> Result<(Trace, usize), NoVerdict> {
        let (check, clean) = (self.session.check, self.session.clean);
        let mut trace = clean.filter.apply(&recording.trace);
        let before_fault = recording.trace.cut(recording.calls[fault.call].point);
        let mut point = clean.filter.apply(&before_fault).ops.len();
        point = point.min(trace.ops.len());

        // A program that is told to stop may do so between two commits, and one whose acknowledgements name their
        // items may skip a commit that failed. Its exit then promises no more than they do.
        let has_skipped = Promise::at_end_of(&trace).items.len() < clean.promise.items.len();
        if has_skipped || check.ack.is_some() && fault.kind.is_signal() {
            let exit = OpKind::Mark(Mark::Exit(0));
            point -= trace.ops[..point]
                .iter()
                .filter(|op| op.kind == exit)
                .count();
            trace.ops.retain(|op| op.kind != exit);
        }
        if has_skipped {
            // Its commits are then not numbered as those of the clean run are.
            let bounds_a_commit =
                |op: &crate::Op| matches!(op.kind, OpKind::Mark(Mark::Committing(_)));
            point -= trace
                .ops
                .iter()
                .take(point)
                .filter(|op| bounds_a_commit(op))
                .count();
            trace.ops.retain(|op| !bounds_a_commit(op));
        }
        let added = mark_durable_commits(&mut trace, &self.session.panel, check)?;
        point += added.partition_point(|it| *it <= point);
        let next = trace.ops.get(point).map(|op| &op.kind);
        point += usize::from(matches!(next, Some(OpKind::Mark(Mark::Committing(_)))));
        Ok((trace, point))
    }

    /// Whether the program left out a commit and acknowledged a later one. The clean run has no result for that.
    fn has_carried_on(&self, recording: &Recording, fault: Fault) -> bool {
        let clean = self.session.clean;
        if clean.filter.names_items() || fault.kind.is_signal() {
            return false;
        }
        let lines = |ops| {
            let acknowledgements = clean.filter.acknowledgements(ops).into_iter();
            acknowledgements.map(|it| it.line).collect::<Vec<_>>()
        };
        let ops = &recording.trace.ops;
        let before_fault = lines(&ops[..recording.calls[fault.call].point.min(ops.len())]);
        let [printed, all] = [lines(ops), lines(&clean.recording.trace.ops)];
        let has_only_stopped_early =
            all.starts_with(&printed) && all.windows(2).all(|pair| pair[0] != pair[1]);
        (before_fault.len() + 1..all.len()).contains(&printed.len()) && !has_only_stopped_early
    }

    /// Refuses a program whose second clean run does not pass for its first, since every faulted run would fail.
    fn confirm_same_result(&self, again: &Recording) -> Result<(), NoVerdict> {
        let clean = self.session.clean;
        let trace = clean.filter.apply(&again.trace);
        let promise = Promise::at_end_of(&trace);
        let ruling = self.session.panel.rule_on(&trace.end()?, &promise)?;
        let was_rejected = || self.session.panel.rule_on(&clean.after, &clean.promise);
        let why = match ruling.failure {
            _ if !promise.exited => format!("it {}", again.output().exit),
            Some(failure) if was_rejected()?.failure.is_none() => failure.symptom,
            _ => return Ok(()),
        };
        Err(NoVerdict::Unjudgeable(format!(
            "--faults needs a program that gives the same result each time, but after a second run {why}; \
             leave out what varies with --read and --ignore, or use --assert"
        )))
    }

    pub fn run(&self, injection: Injection, is_required: bool) -> Result<FaultedRun, NoVerdict> {
        if self.session.is_stopped() {
            return Ok(FaultedRun::Stopped);
        }
        let attempts = if is_required {
            REQUIRED_ATTEMPTS_MAX
        } else {
            1
        };
        let run = unless_cancelled(self.record_and_judge(injection, attempts))?;
        Ok(run.unwrap_or(FaultedRun::Stopped))
    }

    fn record_and_judge(
        &self,
        injection: Injection,
        attempts: usize,
    ) -> Result<FaultedRun, NoVerdict> {
        let fault = injection.fault();
        // A program may rightly wait for such a fault to pass, and it does not pass while the program waits.
        let is_endless = matches!(injection.span, Span::UntilOutput | Span::Lasting);
        let session = self.session;
        let recording = match self.record_struck(injection, attempts) {
            Err(NoVerdict::TooLarge(_)) if is_endless => {
                return Ok(FaultedRun::Unjudged(Unjudged::NeverEnded));
            }
            recorded => recorded?,
        };
        let Some(call) = recording.first_struck else {
            return Ok(FaultedRun::Unjudged(Unjudged::NotStruck));
        };
        // This run may have made more or fewer calls before it than the clean run did.
        let as_struck = Fault { call, ..fault };
        let is_hung = has_hung(&recording.run);
        if is_hung {
            session.commands.note_hang();
        }
        let (trace, point) = self.searched(&recording, as_struck)?;
        let mishap = Mishap {
            fault,
            span: injection.span,
            call: self.call_in_words(fault),
            caller: recording.struck_caller.clone(),
            point,
            exit: recording.output().exit,
        };

        let mut judging = Judging {
            session,
            states: 0,
            coverage: Coverage::Exhaustive,
        };
        let mut failure = judging.files_left(&mishap, &trace)?;
        if failure.is_none() && is_hung {
            if is_endless {
                return Ok(FaultedRun::Unjudged(Unjudged::NeverEnded));
            }
            failure = Some(hang(session, &mishap, &trace)?);
        }
        if failure.is_none() && fault.kind.drops_pages() {
            failure = judging.dropped_pages(&mishap, &trace)?;
        }
        if failure.is_none() && self.crashes_runs {
            failure = judging.crashes(&mishap, &trace)?;
        }
        if let (None, Some(restarts)) = (&failure, self.restarts.filter(|_| self.crashes_runs)) {
            failure = judging.restart(restarts, &mishap, &trace)?;
        }
        if failure.is_some() && !is_hung && self.has_carried_on(&recording, as_struck) {
            return Ok(FaultedRun::Unjudged(Unjudged::CarriedOn));
        }
        Ok(FaultedRun::Judged {
            states: judging.states,
            coverage: judging.coverage,
            failure: failure.map(Box::new),
        })
    }

    /// The call as the clean run made it: `write t, 4 bytes`, or `read todos.json`.
    fn call_in_words(&self, fault: Fault) -> String {
        let recording = &self.session.clean.recording;
        let call = &recording.calls[fault.call];
        let text = crate::text::printable(&call.to_string());
        let is_write =
            |op: &&crate::Op| matches!(op.kind, OpKind::Write { .. }) && call.verb == "write";
        match recording
            .trace
            .ops
            .get(call.point)
            .filter(is_write)
            .map(|op| &op.kind)
        {
            Some(OpKind::Write { data, .. }) => {
                format!("{text}, {}", crate::text::bytes(data.len() as u64))
            }
            _ => text,
        }
    }
}

fn hang(session: &Session, mishap: &Mishap, trace: &Trace) -> Result<Evidence, NoVerdict> {
    let failure = Failure::new(Harm::Corrupt, format!("the program {}", mishap.exit));
    let account = Account::with_no_loss(trace.ops.len());
    let finding = mishap.finding(
        Aftermath::Hang,
        trace,
        &account,
        failure,
        session.check.models,
    );
    Ok(Evidence {
        objection: Objection::Hung(mishap.fault),
        ..Evidence::new(finding, trace.end()?, Promise::at_end_of(trace))
    })
}

impl Judging<'_> {
    /// With no crash, a lost update is not one that `--allow undone` accepts.
    fn files_left(
        &mut self,
        mishap: &Mishap,
        trace: &Trace,
    ) -> Result<Option<Evidence>, NoVerdict> {
        let files = trace.end()?;
        let promise = Promise::at_end_of(trace);
        let Some(failure) = self.session.panel.rule_on(&files, &promise)?.failure else {
            return Ok(None);
        };
        let account = Account::with_no_loss(trace.ops.len());
        let models = self.session.check.models;
        let finding = mishap.finding(Aftermath::FilesLeft, trace, &account, failure, models);
        Ok(Some(Evidence::new(finding, files, promise)))
    }

    fn dropped_pages(
        &mut self,
        mishap: &Mishap,
        trace: &Trace,
    ) -> Result<Option<Evidence>, NoVerdict> {
        let mut settled = trace.clone();
        settled.insert(trace.ops.len(), OpKind::SyncAll);
        let mut options = self.options(usize::MAX);
        // The cache forgets those pages with or without a power cut, so asking only about kills is no way out.
        if options.models == Model::Kill.into() {
            options.models = Model::Ext4.into();
        }
        let rejected = self.search(&settled, &options, BOTH_HARMS)?;
        self.evidence(
            mishap,
            Aftermath::DroppedPages,
            rejected,
            &Promise::default(),
        )
    }

    fn crashes(&mut self, mishap: &Mishap, trace: &Trace) -> Result<Option<Evidence>, NoVerdict> {
        let rejected = self.search(trace, &self.options(mishap.point), self.session.harms())?;
        self.evidence(mishap, Aftermath::Crash, rejected, &Promise::default())
    }

    fn restart(
        &mut self,
        restarts: &Restarts,
        mishap: &Mishap,
        trace: &Trace,
    ) -> Result<Option<Evidence>, NoVerdict> {
        let session = self.session;
        let nothing = Promise::default();
        let recovering = session
            .panel
            .rule_on(&trace.end()?, &Promise::at_end_of(trace))?
            .recovering;
        let mut oracles = restarts.worth_recording(recovering);
        // Even a `--then` that never syncs must outlast pages that were dropped before it began.
        let writes_over_dropped =
            mishap.fault.kind.drops_pages() && session.check.spec.then.is_some();
        if oracles.is_empty() && writes_over_dropped && !restarts.has_consuming_oracle() {
            oracles.push(0);
        }
        for oracle in oracles {
            let restart = Restart::record(session, trace.clone(), &nothing, oracle, true)?;
            let mut rejected = None;
            if writes_over_dropped {
                let mut settled = restart.trace.clone();
                settled.insert(settled.ops.len(), OpKind::SyncAll);
                rejected = self.search(&settled, &self.options(usize::MAX), BOTH_HARMS)?;
            }
            if rejected.is_none() {
                let crashed =
                    restarts.crash(session, &restart, NEW_STATES_PER_RUN, Effort::OnAWorker)?;
                self.states += crashed.states;
                self.coverage = self.coverage.max(crashed.coverage);
                rejected = crashed
                    .failing
                    .and_then(|judged| worst(&judged, session.harms()));
            }
            if rejected.is_some() {
                return self.evidence(mishap, Aftermath::Restart, rejected, &nothing);
            }
        }
        Ok(None)
    }

    /// The search of one run, from this crash point on.
    fn options(&self, from: usize) -> Options {
        Options {
            points: from..=usize::MAX,
            budget: STATES_PER_RUN,
            simple_states_max: STATES_PER_RUN,
            states_max: usize::MAX,
            ..self.session.options()
        }
    }

    /// The first state of a search that shows one of `harms`.
    fn search(
        &mut self,
        trace: &Trace,
        options: &Options,
        harms: &[Harm],
    ) -> Result<Option<Rejected>, NoVerdict> {
        let fresh = AtomicUsize::new(0);
        let mut runner = self
            .session
            .runner(Promise::default())
            .alone(true)
            .counting(&fresh);
        let space = StateSpace::new(trace, options)?;
        let judged = JudgedStates::survey(&space, &mut runner, |_, judgement| match judgement {
            Judgement::Rejected(failure) if harms.contains(&failure.kind) => {
                ControlFlow::Break(Ending::Enough)
            }
            _ if fresh.load(Ordering::Relaxed) > NEW_STATES_PER_RUN => {
                ControlFlow::Break(Ending::Enough)
            }
            _ => ControlFlow::Continue(()),
        })?;
        self.states += judged.count;
        self.coverage = self.coverage.max(judged.coverage());
        Ok(worst(&judged, harms))
    }

    fn evidence(
        &self,
        mishap: &Mishap,
        aftermath: Aftermath,
        rejected: Option<Rejected>,
        promise: &Promise,
    ) -> Result<Option<Evidence>, NoVerdict> {
        let Some(mut rejected) = rejected else {
            return Ok(None);
        };
        let mut runner = self.session.runner(promise.clone()).alone(true);
        let harm = rejected.failure.kind;
        let mut fails_alike = |state: &crate::State| match runner.judge(state) {
            Ok(Judgement::Rejected(failure)) if failure.kind == harm => Some(failure),
            _ => None,
        };
        let simplest = shrink(&rejected.state, |state| fails_alike(state).is_some());
        if let Some(failure) = fails_alike(&simplest) {
            rejected = Rejected {
                state: simplest,
                failure,
            };
        }
        let Rejected { state, failure } = rejected;
        let account = Account::of_recorded(&state);
        let finding = mishap.finding(aftermath, state.trace(), &account, failure, state.models());
        Ok(Some(Evidence::new(
            finding,
            state.image(),
            promise.until(&state),
        )))
    }
}

fn worst(judged: &JudgedStates, harms: &[Harm]) -> Option<Rejected> {
    harms
        .iter()
        .find_map(|harm| judged.rejected_as(*harm).next())
        .cloned()
}
