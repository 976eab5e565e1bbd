//! What the stages of one check share, and the judge that they all put their states before.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::budget::{BUDGET_DEFAULT, Budget, StageClock};
use super::builder::{Check, SAMPLE_DEFAULT};
use super::case::Objection;
use super::clean_run::CleanRun;
use super::commands::Commands;
use super::findings::KnownSites;
use super::learning::Commits;
use super::oracle::{ReadOracle, References};
use super::panel::{Panel, Ruling};
use super::promise::Promise;
use super::spec::IgnoredPaths;
use super::workers::Workers;
use crate::search::Part;
use crate::{
    Finding, Harm, Image, Judge, Judgement, NoVerdict, Options, SideFiles, SideMode, State,
};

pub(super) struct Session<'a> {
    pub check: &'a Check,
    pub budget: &'a Budget,
    pub commands: &'a Commands<'a>,
    pub workers: &'a Workers,
    pub clean: &'a CleanRun,
    pub read: Option<&'a ReadOracle<'a>>,
    pub commits: Commits,
    pub panel: Panel<'a>,
    pub ignored: IgnoredPaths,
    pub known_sites: &'a KnownSites,
}

/// A finding, and the state that it is about.
pub(super) struct Evidence {
    pub finding: Finding,
    pub files: Image,
    pub promise: Promise,
    pub objection: Objection,
    /// The files before the step that fails and those that it should have left, unless they are the clean run's.
    pub trees: Option<[Image; 2]>,
}

impl Evidence {
    /// For a state that an oracle rejects.
    pub fn new(finding: Finding, files: Image, promise: Promise) -> Self {
        Self {
            finding,
            files,
            promise,
            objection: Objection::Rejected,
            trees: None,
        }
    }
}

/// What the oracles learn from, in a clean run.
pub(super) fn references(clean: &CleanRun) -> References<'_> {
    References {
        before: clean.before(),
        after: &clean.after,
        promise: Some(&clean.promise),
        live_read: clean.live_read(),
    }
}

impl<'a> Session<'a> {
    /// The kinds of failure that fail the check.
    pub fn harms(&self) -> &'static [Harm] {
        match self.check.allow_undone {
            true => &[Harm::Corrupt],
            false => &[Harm::Corrupt, Harm::Undone],
        }
    }

    pub fn sample(&self) -> usize {
        let budget = self.check.budget.unwrap_or_default().max(BUDGET_DEFAULT);
        let to_fill_budget = SAMPLE_DEFAULT as f64 * budget.div_duration_f64(BUDGET_DEFAULT);
        self.check.sample.unwrap_or(to_fill_budget as usize)
    }

    /// Whether no more commands are to run.
    pub fn is_stopped(&self) -> bool {
        self.budget.is_stopped() || self.commands.has_given_up()
    }

    /// The search that the user asked for.
    pub fn options(&self) -> Options {
        Options {
            models: self.check.models,
            seed: self.check.seed,
            budget: self.sample(),
            simple_states_max: SAMPLE_DEFAULT,
            by_shapes: true,
            states_max: self.check.max_states,
            side_files: self.side_files(),
            cancel: Some(self.budget.stop.clone()),
            ..Options::default()
        }
    }

    /// Comparing bytes cannot see an ignored file, so one form of it is enough. A command can see whether it exists
    /// and how large it is, and one that reads it can see all.
    fn side_files(&self) -> Option<SideFiles> {
        let ignored = self.ignored.clone();
        if ignored.is_empty() {
            None
        } else if self.check.spec.has_commands() {
            let read = self.commands.paths_read()?;
            let is_side =
                move |path: &std::path::Path| ignored.contains(path) && !read.contains(path);
            Some(SideFiles::new(SideMode::EveryVariant, is_side))
        } else {
            Some(SideFiles::new(SideMode::OneVariant, move |path| {
                ignored.contains(path)
            }))
        }
    }

    /// How many ignored files commands have read so far. When that grows, an earlier search was too narrow.
    pub fn ignored_files_read(&self) -> usize {
        match self.commands.paths_read() {
            Some(paths) => paths
                .iter()
                .filter(|path| self.ignored.contains(path))
                .count(),
            None => usize::MAX,
        }
    }

    /// A judge of the states of a trace that begins with `promise` already made.
    pub fn runner(&self, promise: Promise) -> StateRunner<'_> {
        StateRunner {
            session: self,
            promise,
            stage: None,
            clock: None,
            is_alone: false,
            begun: 0,
            fresh: None,
        }
    }

    /// The panel's ruling on a state, or `None` if the check has been stopped.
    pub fn rule(&self, state: &State, promise: &Promise) -> Result<Option<Ruling>, NoVerdict> {
        if self.is_stopped() {
            return Ok(None);
        }
        unless_cancelled(self.panel.rule(state.digest(), || state.image(), promise))
    }
}

/// A result, or `None` if its commands were ended because the check was stopped.
pub(super) fn unless_cancelled<T>(result: Result<T, NoVerdict>) -> Result<Option<T>, NoVerdict> {
    match result {
        Err(NoVerdict::Cancelled) => Ok(None),
        other => other.map(Some),
    }
}

/// The [`Judge`] of `check`: it runs the oracles on each state.
pub(super) struct StateRunner<'a> {
    session: &'a Session<'a>,
    promise: Promise,
    /// What its progress is reported as, if it is.
    stage: Option<&'static str>,
    /// What may end that stage before its states run out.
    clock: Option<StageClock>,
    /// Whether it runs on one of the workers, and so cannot use the others.
    is_alone: bool,
    begun: usize,
    fresh: Option<&'a AtomicUsize>,
}

impl<'a> StateRunner<'a> {
    /// Reports each state as a step of this stage.
    pub fn reporting(self, stage: &'static str) -> Self {
        Self {
            stage: Some(stage),
            ..self
        }
    }

    /// Expects no more states than fit the time of this clock.
    pub fn timed_by(self, clock: StageClock) -> Self {
        Self {
            clock: Some(clock),
            ..self
        }
    }

    /// Judges one state at a time if `is_alone`, for use on one of the workers.
    pub fn alone(self, is_alone: bool) -> Self {
        Self { is_alone, ..self }
    }

    /// Counts in `fresh` the states for which a command had to run.
    pub fn counting(self, fresh: &'a AtomicUsize) -> Self {
        Self {
            fresh: Some(fresh),
            ..self
        }
    }

    /// How many states the stage will judge, or 0 if nobody knows, as in a diagnosis or the required part.
    fn states_expected(
        &self,
        next: &State,
        begun: usize,
        total: Option<usize>,
        has_failed: &AtomicBool,
    ) -> usize {
        let check = self.session.check;
        let Some(mut clock) = self.clock.filter(|_| next.part == Part::Sample) else {
            return 0;
        };
        if has_failed.load(Ordering::Relaxed) && check.baseline.is_none() {
            clock = clock.after_a_failure();
        }
        let expected =
            clock.steps_expected(begun, 0, total.unwrap_or(usize::MAX).min(check.max_states));
        // Of states that are too many to list, it is only known that they fill a sample.
        let is_known = total.is_some() || expected <= self.session.sample();
        if is_known { expected } else { 0 }
    }

    fn rule(&self, state: &State) -> Result<Option<Ruling>, NoVerdict> {
        let mut ruling = self.session.rule(state, &self.promise.until(state))?;
        if let Some(ruling) = &mut ruling {
            ruling
                .failure
                .take_if(|_| self.session.known_sites.explain(state));
        }
        Ok(ruling)
    }
}

fn judgement(ruling: Option<Ruling>, fresh: Option<&AtomicUsize>) -> Judgement {
    let Some(ruling) = ruling else {
        return Judgement::Skipped;
    };
    if let Some(fresh) = fresh {
        fresh.fetch_add(ruling.is_fresh.into(), Ordering::Relaxed);
    }
    ruling
        .failure
        .map_or(Judgement::Accepted, Judgement::Rejected)
}

impl Judge for StateRunner<'_> {
    type Error = NoVerdict;

    fn judge(&mut self, state: &State) -> Result<Judgement, NoVerdict> {
        Ok(judgement(self.rule(state)?, self.fresh))
    }

    fn judge_each(
        &mut self,
        states: &mut (dyn Iterator<Item = State> + Send),
        each: &mut (dyn FnMut(State, Judgement) -> ControlFlow<()> + Send),
    ) -> Result<(), NoVerdict> {
        if self.is_alone {
            for state in states {
                let judgement = self.judge(&state)?;
                if each(state, judgement).is_break() {
                    break;
                }
            }
            return Ok(());
        }
        let session = self.session;
        let mut begun = self.begun;
        let listed = states.size_hint().1;
        let total = listed.map(|listed| begun + listed);
        let has_failed = AtomicBool::new(false);
        let reported = states.inspect(|state| {
            if let Some(stage) = self.stage {
                let expected = self.states_expected(state, begun, total, &has_failed);
                session.check.report_progress(stage, begun, expected);
            }
            begun += 1;
        });
        let work = |state: State| Ok((self.rule(&state)?, state));
        let take = |(ruling, state)| {
            let judgement = judgement(ruling, self.fresh);
            if matches!(&judgement, Judgement::Rejected(it) if session.harms().contains(&it.kind)) {
                has_failed.store(true, Ordering::Relaxed);
            }
            each(state, judgement)
        };
        session.workers.in_order(reported, work, take)?;
        self.begun = begun;
        Ok(())
    }
}
