//! Crashes inside a race: an order that ends well may pass through a moment at which a crash does harm.
//!
//! The serial orders are the model here too. A crash state is legal if it reads as some moment of a serial order by
//! which each command had promised at least as much. The serial orders are crashed first. A model under which they
//! fail is left out, since that is the fault of one command and not of a race.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::course::{Course, Promises};
use super::referee::{Referee, Trial};
use super::result::{Data, RunResult};
use super::{Raced, evidence_of};
use crate::check::acks::MarkFilter;
use crate::check::budget::StageClock;
use crate::check::case::Objection;
use crate::check::oracle::holds_word;
use crate::check::session::{Session, unless_cancelled};
use crate::check::workers::Workers;
use crate::race::{Played, Wrong, letter, preemptions};
use crate::search::Part;
use crate::site::{Site, site_of};
use crate::survey::Ending;
use crate::text::listed;
use crate::{
    Coverage, Failure, Finding, Harm, Image, Model, ModelSet, NoVerdict, Options, State,
    StateSpace, Trace,
};

/// So many promises of one order are each followed by a crash, whatever their shape.
const PROMISES_CRASHED_MAX: usize = 16;

const SYNC_WHAT_IS_RELIED_ON: &str = "sync each change before its lock is released, and sync what another command \
                                      wrote before you rely on it or acknowledge it";

/// What the check asks of a crash. It is saved with each finding, so it only ever gains members.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct CrashRules {
    pub models: ModelSet,
    pub ack: Option<String>,
    pub allows_undone: bool,
}

/// Crashes one order after another.
pub(super) struct Crasher<'a> {
    referee: &'a Referee<'a>,
    workers: &'a Workers,
    filter: MarkFilter,
    allows_undone: bool,
    /// Those that were asked for, and that the serial orders survive.
    pub models: ModelSet,
    /// With no oracle, these paths are compared. The others are temporary.
    lasting: BTreeSet<PathBuf>,
    /// Each moment of the serial orders.
    legal: Vec<(Promises, Data)>,
    /// The commands whose work shows in several steps.
    stepwise: BTreeSet<usize>,
    /// The fingerprints of the states of earlier orders, with what had been promised.
    tried: HashSet<Site>,
    /// How many states have been judged.
    states: usize,
    /// Whether a state was accepted that no serial order could be compared with.
    has_judged_loosely: bool,
}

/// A crash state that no serial order explains.
pub(super) struct Crashed {
    state: State,
    data: Data,
    promises: Promises,
    /// The command whose syncs had to be slow, if any.
    slow: Option<usize>,
    /// Its crash point in the recording, with those syncs moved.
    point: usize,
    pub failure: Failure,
    /// Whether it would be legal if nothing had been promised.
    breaks_a_promise: bool,
}

/// Crashes the orders that have `passed`, until one fails or the stage's time is up, and adds the result to `raced`.
pub(super) fn crash_orders(
    session: &Session,
    referee: &Referee,
    passed: Vec<Trial>,
    clock: StageClock,
    raced: &mut Raced,
) -> Result<(), NoVerdict> {
    let check = session.check;
    let total = passed.len();
    let mut rules = CrashRules {
        models: check.models,
        ack: check.ack.clone(),
        allows_undone: check.allow_undone,
    };
    check.report_progress("crashing the serial orders", 0, 1);
    let mut crasher = Crasher::new(referee, session.workers, &rules, &passed)?;
    rules.models = crasher.models;
    let crashing = clock.restarted();
    for (done, mut trial) in passed.into_iter().enumerate() {
        check.report_progress("crashing the orders", done, crashing.expected(done, total));
        let ending = match session.is_stopped() {
            true => Some(Ending::CutShort),
            false => clock.next(done, check.faults || check.damage).break_value(),
        };
        if let Some(ending) = ending {
            raced.coverage = raced.coverage.max(ending.into());
            break;
        }
        let Some(crashed) = crasher.crash(&trial)? else {
            continue;
        };
        unless_cancelled(referee.confirm_repeatable())?;
        referee.find_callers(&mut trial.played);
        let schedule = trial.played.schedule();
        let mut evidence = evidence_of(session, referee, crashed.cut_short(trial), Wrong::Data)?;
        crashed.describe(&mut evidence.finding);
        if let Objection::Race(saved) = &mut evidence.objection {
            saved.schedule = schedule;
            saved.spec.crashes = Some(rules);
        }
        raced.evidence = Some(evidence);
        break;
    }
    raced.summary.crash_states = crasher.states;
    if !crasher.models.is_empty() {
        raced.coverage = raced.coverage.max(Coverage::Sampled);
    }
    let left_out = check.models.without(crasher.models);
    raced.warnings.extend((!left_out.is_empty()).then(|| {
        format!(
            "on {left_out}, a crash harms the commands even one after another, so their orders were not crashed \
             there; check each --race command as the program"
        )
    }));
    raced.warnings.extend(crasher.has_judged_loosely.then(|| {
        "after a crash in the middle of two runs of several commits, the data was only required to be readable and \
         to hold the acknowledged items; race single commits to have it compared"
            .into()
    }));
    Ok(())
}

impl Referee<'_> {
    /// The traces of one order: as it was recorded, and with the syncs of each command slow. Threads may wait for each
    /// other in memory, so their calls stay where they are.
    pub fn variants(&self, played: &Played) -> Vec<(Option<usize>, Trace)> {
        let commands = self.everyone().into_iter().filter(|_| !self.rules.threads);
        let slowed = commands.filter_map(|it| Some((Some(it), played.with_slow_syncs(it)?.1)));
        let recorded = (None, played.trace.clone());
        [recorded].into_iter().chain(slowed).collect()
    }
}

impl<'a> Crasher<'a> {
    /// Learns from the serial orders. Where threads race, the uninterrupted runs among `passed` count as well.
    pub fn new(
        referee: &'a Referee,
        workers: &'a Workers,
        rules: &CrashRules,
        passed: &[Trial],
    ) -> Result<Self, NoVerdict> {
        let mut crasher = Self {
            referee,
            workers,
            filter: MarkFilter::of(rules.ack.as_deref(), referee.has_invariants())?,
            allows_undone: rules.allows_undone,
            models: rules.models,
            lasting: BTreeSet::new(),
            legal: Vec::new(),
            stepwise: BTreeSet::new(),
            tried: HashSet::default(),
            states: 0,
            has_judged_loosely: false,
        };
        let serial = referee.serial_traces.iter();
        let serial: Vec<Course> = serial
            .map(|(order, trace)| Course::new(trace, order, &crasher.filter, |_| false))
            .collect();
        for Course { trace, .. } in &serial {
            let paths = trace.start.walk().into_iter().chain(trace.end()?.walk());
            crasher.lasting.extend(paths.map(|(path, _)| path));
        }

        let mut moments = HashSet::default();
        for course in &serial {
            if !crasher.learn(course, &mut moments)? {
                // What a kill leaves, a power cut can leave too.
                crasher.models = ModelSet::EMPTY;
                return Ok(crasher);
            }
        }
        for (course, (order, _)) in serial.iter().zip(&referee.serial_traces) {
            if crasher.steps_of_first(course, order[0])? > 1 {
                crasher.stepwise.insert(order[0]);
            }
        }
        let is_model = |it: &&Trial| referee.rules.threads && preemptions(&it.played.turns) == 0;
        for trial in passed.iter().filter(is_model) {
            let course = crasher.course_of(trial, &trial.played.trace);
            crasher.learn(&course, &mut moments)?;
        }
        for course in &serial {
            while let Some((state, _)) = crasher.first_illegal(course)? {
                crasher.models = crasher.models.without(state.models());
            }
        }
        Ok(crasher)
    }

    /// `trace` is that of the trial, or a variant of it.
    fn course_of(&self, trial: &Trial, trace: &Trace) -> Course {
        let result = trial.result.as_ref();
        let has_given_way = |command| result.is_some_and(|it| it.has_given_way(command));
        Course::new(trace, &self.referee.everyone(), &self.filter, has_given_way)
    }

    fn judge(&self, files: &Image, promises: &Promises) -> Result<Data, NoVerdict> {
        let mut data = self.referee.judge_data(files, &promises.of_program())?;
        if let Some(digest) = &mut data.digest {
            let ignored = &self.referee.ignored;
            let is_left_out = |path: &Path| ignored.contains(path) || !self.lasting.contains(path);
            *digest = files.digest_without(is_left_out);
        }
        Ok(data)
    }

    /// Takes each moment of a run for legal, up to one that the oracles refuse. Tells whether there was none.
    fn learn(&mut self, course: &Course, known: &mut HashSet<Site>) -> Result<bool, NoVerdict> {
        let changes = self.referee.fingerprints.of_changes(&course.trace);
        let is_new = |(point, _): &(usize, Image)| {
            known.insert(site_of((
                changes.before(*point),
                course.promises_at(*point),
            )))
        };
        let look = |(point, files): (usize, Image)| {
            let promises = course.promises_at(point);
            Ok((promises.clone(), self.judge(&files, promises)?))
        };
        let mut learnt = Vec::new();
        let mut is_sound = true;
        let take = |(promises, data): (Promises, Data)| {
            is_sound = data.is_accepted();
            if !is_sound {
                return ControlFlow::Break(());
            }
            learnt.push((promises, data));
            ControlFlow::Continue(())
        };
        let moments = moments(course).filter(is_new);
        self.workers.in_order(moments, look, take)?;
        learnt.dedup();
        self.legal.extend(learnt);
        Ok(is_sound)
    }

    /// How often what the oracles see changes while the first command of a serial order runs.
    fn steps_of_first(&self, course: &Course, first: usize) -> Result<usize, NoVerdict> {
        let mut shown = Vec::new();
        for (point, files) in moments(course) {
            let promises = course.promises_at(point);
            shown.push(self.judge(&files, promises)?);
            if promises.commands[first].exited {
                break;
            }
        }
        shown.dedup();
        Ok(shown.len() - 1)
    }

    /// Crashes an order that has passed, at each shape of step that no earlier order had with the same past.
    pub fn crash(&mut self, trial: &Trial) -> Result<Option<Crashed>, NoVerdict> {
        for (slow, trace) in self.referee.variants(&trial.played) {
            let course = self.course_of(trial, &trace);
            let Some((state, data)) = self.first_illegal(&course)? else {
                continue;
            };
            let promises = course.promises_at(state.point()).clone();
            return Ok(Some(Crashed {
                failure: Failure::new(Harm::Race, self.symptom(&state, &data, &promises)),
                breaks_a_promise: self.legal.iter().any(|(_, legal)| *legal == data),
                point: course.recorded_point(&trace, state.point()),
                slow,
                state,
                data,
                promises,
            }));
        }
        Ok(None)
    }

    fn first_illegal(&mut self, course: &Course) -> Result<Option<(State, Data)>, NoVerdict> {
        if self.models.is_empty() {
            return Ok(None);
        }
        let options = Options {
            models: self.models,
            by_shapes: true,
            suspects: Vec::from_iter(course.points_of_promises().take(PROMISES_CRASHED_MAX)),
            // Only the required part is wanted.
            budget: 1,
            simple_states_max: 1,
            ..Options::default()
        };
        let space = StateSpace::new(&course.trace, &options)?;
        let changes = self.referee.fingerprints.of_changes(&course.trace);
        let required = space.states().take_while(|it| it.part != Part::Sample);
        let known = |state: State| {
            let promises = course.promises_at(state.point());
            let fingerprint = site_of((changes.of_state(&state), promises, self.may_undo(&state)));
            (state, fingerprint)
        };
        // Two states of one order may have the same fingerprint, and both are judged.
        let new = required.map(known).filter(|it| !self.tried.contains(&it.1));
        let look = |(state, fingerprint): (State, Site)| {
            let data = self.judge(&state.image(), course.promises_at(state.point()))?;
            Ok((state, fingerprint, data))
        };
        let (mut accepted, mut illegal, mut was_loose) = (Vec::new(), None, false);
        let take = |(state, fingerprint, data): (State, Site, Data)| {
            let promises = course.promises_at(state.point());
            if !self.explains(&state, &data, promises) {
                if !self.accepts_loosely(&state, &data, promises) {
                    illegal = Some((state, data));
                    return ControlFlow::Break(());
                }
                was_loose = true;
            }
            accepted.push(fingerprint);
            ControlFlow::Continue(())
        };
        self.workers.in_order(new, look, take)?;
        self.states += accepted.len() + usize::from(illegal.is_some());
        self.has_judged_loosely |= was_loose;
        // A state that is excused with its model must not excuse its like under another.
        if illegal.is_none() {
            self.tried.extend(accepted);
        }
        Ok(illegal)
    }

    /// `--allow undone` excuses what a power cut loses. What a kill loses, the commands have thrown away.
    fn may_undo(&self, state: &State) -> bool {
        self.allows_undone && !state.loses_nothing()
    }

    fn explains(&self, state: &State, data: &Data, promises: &Promises) -> bool {
        let mut alike = self.legal.iter().filter(|(_, legal)| legal == data);
        alike.any(|(then, _)| self.may_undo(state) || then.cover(promises))
    }

    /// Two that each work in several steps can both be part of the way, as they never are in a serial order. Such a
    /// state need only be readable, and show the acknowledged items.
    fn accepts_loosely(&self, state: &State, data: &Data, promises: &Promises) -> bool {
        let may_undo = self.may_undo(state);
        let is_part_way = |command: &&usize| may_undo || !promises.commands[**command].exited;
        let commands_needed = if self.referee.rules.threads { 1 } else { 2 };
        let is_incomparable = self.stepwise.iter().filter(is_part_way).count() >= commands_needed;
        let mut items = promises.commands.iter().flat_map(|it| &it.items);
        let shows = |item: &String| data.read.iter().all(|it| holds_word(it.stdout(), item));
        is_incomparable && data.is_accepted() && (may_undo || items.all(shows))
    }

    fn symptom(&self, state: &State, data: &Data, promises: &Promises) -> String {
        let mut expected = self.legal.iter().filter(|(then, _)| then.cover(promises));
        let expected = expected.find_map(|(_, legal)| legal.read.as_ref());
        let looks_right =
            |(then, legal): &(Promises, Data)| then.cover(promises) && legal.read == data.read;
        let how = match (&data.objection, &data.read, expected) {
            (Some(objection), ..) => objection.clone(),
            _ if data.after_then.is_some() && self.legal.iter().any(looks_right) => {
                let how = data.next_write_in_words().unwrap_or_default();
                format!("read looks right, but {how}")
            }
            (_, Some(read), Some(legal)) if read.exit.success() => {
                format!("read {}", read.contrast(legal))
            }
            (_, Some(read), _) => format!("read {}", read.brief()),
            (_, None, _) => "the files are not those of any moment of a serial order".into(),
        };
        format!("after {}, {how}", crash_in_words(state))
    }
}

/// The files at each crash point.
fn moments(course: &Course) -> impl Iterator<Item = (usize, Image)> + Send {
    let mut files = course.trace.start.clone();
    let first = (0, files.clone());
    let later = (1..).zip(&course.trace.ops).map(move |(point, op)| {
        files.apply(op).expect("the trace has been replayed before");
        (point, files.clone())
    });
    [first].into_iter().chain(later)
}

fn crash_in_words(state: &State) -> &'static str {
    match state.models().contains(Model::Kill) {
        true => "a kill",
        false => "a power cut",
    }
}

impl Crashed {
    /// The run up to the crash, with what that leaves as its result.
    fn cut_short(&self, trial: Trial) -> Trial {
        let mut played = trial.played;
        if let Some((turns, _)) = self.slow.and_then(|it| played.with_slow_syncs(it)) {
            played.turns = turns;
        }
        let begun = played.turns.partition_point(|it| it.point < self.point);
        played.turns.truncate(begun);
        played.files = self.state.image();
        let result = RunResult {
            files: played.files.clone(),
            data: self.data.clone(),
            outputs: vec![None; played.outputs.len()],
            busy: BTreeSet::new(),
            refused: BTreeSet::new(),
        };
        Trial {
            played,
            result: Some(result),
        }
    }

    /// Turns the finding of a run that was [cut short](Self::cut_short) into that of a crash.
    fn describe(&self, finding: &mut Finding) {
        let crash = crash_in_words(&self.state);
        let promisers = self.promises.commands.iter().enumerate();
        let promisers = promisers.filter(|(_, told)| **told != Default::default());
        let promisers = listed(promisers.map(|(command, _)| letter(command).into()));
        finding.summary = match self.breaks_a_promise {
            true => format!("{crash} during this order loses what {promisers} had acknowledged"),
            false => format!("{crash} during this order leaves data that no serial order shows"),
        };
        if let Some(slow) = self.slow {
            finding.summary += &format!(", while a sync of {} is under way", letter(slow));
        }
        finding.symptom = self.failure.symptom.clone();
        finding.fs = self.state.models();
        if !self.state.loses_nothing() {
            finding.fix = vec![SYNC_WHAT_IS_RELIED_ON.into()];
        }
        if let Some(order) = &mut finding.order {
            order.result = format!("after {crash} here, {}", order.result);
        }
    }
}
