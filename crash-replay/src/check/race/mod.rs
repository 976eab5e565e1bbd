//! `--race` and `--race-threads`: the program against other commands, or against itself.
//!
//! The search is called exhaustive only if every order within the bound was tried or cannot differ from one that
//! was, every run followed its schedule, and no limit decided a turn.

mod course;
mod crashes;
mod pair;
mod referee;
mod result;
mod search;

use std::ffi::OsString;
use std::ops::ControlFlow;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::budget::Stage;
use super::case::Objection;
use super::commands::Commands;
use super::oracle::Reading;
use super::outcome::RaceRuns;
use super::promise::Promise;
use super::session::{Evidence, Session, unless_cancelled};
use super::workers::Workers;
use crate::program::Input;
use crate::race::{Choice, Orders, Wrong, explain, letter};
use crate::recording::unordered_stores;
use crate::text::{listed, printable};
use crate::{
    Content, Coverage, Failure, FileView, Finding, Harm, Image, ModelSet, Name, NoVerdict, Program,
};
use crashes::{CrashRules, Crasher};
pub(super) use pair::{Bounds, Paired, pair};
use referee::{Referee, Trial};
use result::RunResult;
use search::{Search, Searched};

/// Each serial order is run, and six commands have 720.
pub(super) const RIVALS_MAX: usize = 4;
const LEGAL_RESULTS_SHOWN_MAX: usize = 6;

/// What the user asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct RaceSpec {
    /// The command lines that run beside the program.
    pub rivals: Vec<String>,
    pub threads: bool,
    pub pause: Duration,
    pub preemptions: usize,
    pub prunes: bool,
    /// False only in a finding that 0.1 saved, whose schedule has fewer turns.
    #[serde(default)]
    is_fine_grained: bool,
    /// Present only in a saved finding that takes a crash to show.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    crashes: Option<CrashRules>,
    /// The commands whose output counts only if they fail.
    #[serde(skip)]
    unheard: Vec<usize>,
}

/// All that it takes to run a failing order again. Its serialized form only ever gains members.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SavedRace {
    #[serde(flatten)]
    pub spec: RaceSpec,
    pub arguments: Vec<Name>,
    /// The program's own variables, beyond those that all commands get.
    environment: Vec<(Name, Name)>,
    input: Content,
    schedule: Vec<Choice>,
}

pub(super) struct Raced {
    pub summary: RaceRuns,
    pub coverage: Coverage,
    pub evidence: Option<Evidence>,
    pub warnings: Vec<String>,
}

impl Default for RaceSpec {
    fn default() -> Self {
        Self {
            rivals: Vec::new(),
            threads: false,
            pause: Duration::ZERO,
            preemptions: 2,
            prunes: true,
            is_fine_grained: true,
            crashes: None,
            unheard: Vec::new(),
        }
    }
}

impl RaceSpec {
    pub fn is_asked_for(&self) -> bool {
        self.threads || !self.rivals.is_empty()
    }

    fn referee<'a>(
        &self,
        commands: &'a Commands,
        start: &'a Image,
        program: Program,
    ) -> Result<Referee<'a>, NoVerdict> {
        let rivals = self
            .rivals
            .iter()
            .map(|line| commands.shell(line).under_test());
        let programs = [program].into_iter().chain(rivals).collect();
        Referee::new(commands, start, programs, self)
    }

    /// Threads share memory, so any two of their turns may conflict.
    fn orders(&self, preemptions: usize) -> Orders {
        Orders::new(preemptions, self.prunes && !self.threads)
    }
}

/// Tries the orders, and then crashes them if the program `is_crash_safe` by itself. `None` if the check was stopped
/// before the first.
pub(super) fn explore(session: &Session, is_crash_safe: bool) -> Result<Option<Raced>, NoVerdict> {
    let check = session.check;
    let spec = &check.race;
    let clean = session.clean;
    check.report_progress("running the serial orders", 0, 1);
    let referee = spec.referee(session.commands, clean.before(), clean.program.clone());
    let Some(referee) = unless_cancelled(referee)? else {
        return Ok(None);
    };
    let search = Search {
        referee: &referee,
        workers: session.workers,
        orders: spec.orders(spec.preemptions),
        seed: check.seed,
    };
    let clock = session.budget.begin(Stage::Races);
    let mut searched = search.run(|done, total, preemptions| {
        let wanted = check.sample.unwrap_or(usize::MAX).min(check.max_states);
        let expected = clock.expected(done, total.min(wanted));
        // Each order with fewer preemptions than the bound adds others, and nobody knows how many.
        let is_known = expected < total || preemptions == spec.preemptions;
        check.report_progress("trying orders", done, if is_known { expected } else { 0 });
        // One who asks for pauses expects to wait for them.
        let is_pausing = !spec.pause.is_zero() && preemptions <= 1;
        match clock
            .next(done, check.faults || check.damage)
            .map_break(Coverage::from)
        {
            _ if done >= check.max_states || session.is_stopped() => {
                ControlFlow::Break(Coverage::CutShort)
            }
            _ if check.sample.is_some_and(|sample| done >= sample) => {
                ControlFlow::Break(Coverage::Sampled)
            }
            ControlFlow::Break(Coverage::Sampled) if is_pausing => ControlFlow::Continue(()),
            decision => decision,
        }
    })?;

    let failing = searched.failing.take();
    if failing.is_none() && searched.stop.is_none() {
        refuse_idle_rivals(spec, &searched)?;
    }
    if failing.is_none() && !searched.unordered.is_empty() {
        return Err(NoVerdict::Unjudgeable(unordered_stores(
            &searched.unordered,
        )));
    }
    let is_sure = !(searched.has_diverged || searched.has_guessed || searched.has_stray_hang);
    let complete_up_to = match searched.stop {
        Some((_, preemptions)) => preemptions.checked_sub(1),
        None => Some(spec.preemptions),
    };
    let summary = RaceRuns {
        schedules: searched.schedules,
        preemptions: spec.preemptions,
        exhaustive: is_sure && searched.stop.is_none(),
        exhaustive_up_to: complete_up_to.filter(|_| is_sure),
        bound_matters: searched.has_met_bound || searched.stop.is_some(),
        crash_states: 0,
    };
    let coverage = match searched.stop {
        _ if failing.is_some() || summary.exhaustive => Coverage::Exhaustive,
        Some((coverage, _)) => coverage,
        None => Coverage::Sampled,
    };
    let mut warnings = warnings(&searched, failing.is_some());
    let mut evidence = None;
    if let Some((mut trial, wrong)) = failing {
        unless_cancelled(referee.confirm_repeatable())?;
        let again = unless_cancelled(referee.reproduce(&trial.played.schedule()))?;
        if matches!(again, Some(None)) {
            warnings.push(
                "the race did not show when its order was run again, so replay may miss it".into(),
            );
        }
        referee.find_callers(&mut trial.played);
        evidence = Some(evidence_of(session, &referee, trial, wrong)?);
    }
    let mut raced = Raced {
        summary,
        coverage,
        evidence,
        warnings,
    };
    if is_crash_safe && raced.evidence.is_none() && coverage != Coverage::CutShort {
        let crashed = crashes::crash_orders(session, &referee, searched.passed, clock, &mut raced);
        if unless_cancelled(crashed)?.is_none() {
            raced.coverage = Coverage::CutShort;
        }
    }
    Ok(Some(raced))
}

/// A rival that never comes near the data cannot race, and a pass would say nothing.
fn refuse_idle_rivals(spec: &RaceSpec, searched: &Searched) -> Result<(), NoVerdict> {
    match (1..)
        .zip(&spec.rivals)
        .find(|(command, _)| !searched.active.contains(command))
    {
        Some((_, line)) => Err(NoVerdict::Unjudgeable(format!(
            "--race `{}` makes no call on the data directory, in which it runs",
            printable(line)
        ))),
        None => Ok(()),
    }
}

fn warnings(searched: &Searched, has_failed: bool) -> Vec<String> {
    let mapped = listed(searched.mapped.iter().cloned());
    let all = [
        searched.has_diverged.then(|| {
            "the commands made other calls when an order was run again, so some orders may have been missed".into()
        }),
        searched.has_guessed.then(|| {
            "a command kept computing or repeating itself, and others went ahead of it; some orders may have been \
             missed"
                .into()
        }),
        searched.has_stray_hang.then(|| "an order hung once, and not when it was run again".into()),
        (!mapped.is_empty()).then(|| {
            format!("in a race, all loads from the mapping of {mapped} between two turns go as one step")
        }),
        (searched.rivals == 1).then(|| {
            "no two threads or children were ever ready for a call on the data at once, so there was one order".into()
        }),
        searched.new_failure.as_ref().map(|how| {
            format!("in some orders {how}; that is accepted, since it gave way and had no effect")
        }),
    ];
    all.into_iter().flatten().filter(|_| !has_failed).collect()
}

/// `lines` are the commands as they were typed.
fn finding_of(
    referee: &Referee,
    trial: &Trial,
    wrong: Wrong,
    lines: impl Iterator<Item = String>,
) -> Result<Finding, NoVerdict> {
    let legal = legal_results(referee, trial)?;
    let explanation = explain(&trial.played, wrong);
    let failure = failure_of(referee, trial, &legal);
    let mut finding = Finding::new(failure, ModelSet::default(), explanation.summary);
    finding.fix = vec![explanation.fix];
    if trial
        .result
        .as_ref()
        .is_some_and(|it| unexcused_failure(referee, it).is_some())
    {
        let advice =
            "if the command means to give way to another, match what it then prints with --busy";
        finding.fix.push(advice.into());
    }

    let files = &trial.played.files;
    finding.file = legal.first().and_then(|(_, serial)| {
        let trees = [referee.start, &serial.files, files];
        FileView::most_telling(trees, |path| !referee.ignored.contains(path))
    });
    let in_words = |result: &RunResult| result.in_words(finding.file.as_ref().map(|it| &*it.path));
    let mut order = explanation.order;
    let lines = lines.enumerate();
    order.commands = lines
        .map(|(it, line)| format!("{}: {}", letter(it), printable(&line)))
        .collect();
    order.result = trial.result.as_ref().map_or("never ends".into(), in_words);
    let shown = legal.iter().take(LEGAL_RESULTS_SHOWN_MAX);
    order.legal = shown
        .map(|(name, result)| (name.clone(), in_words(result)))
        .collect();
    finding.order = Some(order);
    Ok(finding)
}

fn evidence_of(
    session: &Session,
    referee: &Referee,
    trial: Trial,
    wrong: Wrong,
) -> Result<Evidence, NoVerdict> {
    let spec = &session.check.race;
    let program = &session.check.program;
    let lines = [program.to_string()].into_iter().chain(spec.rivals.clone());
    let finding = finding_of(referee, &trial, wrong, lines)?;
    let environment = program.environment.iter();
    let saved = SavedRace {
        spec: spec.clone(),
        arguments: program.arguments.iter().map(Name::new).collect(),
        environment: environment
            .map(|(name, value)| (Name::new(name), Name::new(value)))
            .collect(),
        input: match &program.input {
            Input::Bytes(bytes) => Content::from(&**bytes),
            _ => Content::default(),
        },
        schedule: trial.played.schedule(),
    };
    Ok(Evidence {
        objection: Objection::Race(Box::new(saved)),
        ..Evidence::new(finding, trial.played.files, Promise::default())
    })
}

fn legal_results(referee: &Referee, trial: &Trial) -> Result<Vec<(String, RunResult)>, NoVerdict> {
    match &trial.result {
        Some(result) => referee.legal_for(result),
        None => referee.legal_for_all(),
    }
}

/// A command that fails only in a race, and has not given way.
fn unexcused_failure(referee: &Referee, result: &RunResult) -> Option<usize> {
    let command = referee.new_failure(result);
    command.filter(|it| !result.has_given_way(*it))
}

fn failure_of(referee: &Referee, trial: &Trial, legal: &[(String, RunResult)]) -> Failure {
    let Some(result) = &trial.result else {
        let outputs = trial.played.outputs.iter().enumerate();
        let stuck = outputs.filter(|(_, output)| output.exit.is_at_limit());
        let names = listed(stuck.map(|(command, _)| letter(command).into()));
        return Failure::new(Harm::Race, format!("{names} had to be killed"));
    };
    let is_readable = result.data.read.as_ref().is_none_or(|it| it.exit.success());
    if let Some(command) = unexcused_failure(referee, result).filter(|_| is_readable) {
        let how = result.outputs[command].as_ref().map(Reading::failure);
        let symptom = format!(
            "though no lock was refused to it, {} {}",
            letter(command),
            how.unwrap_or_default()
        );
        return Failure::new(Harm::Race, symptom);
    }
    let mut results = legal.iter().map(|(_, legal)| legal);
    let same_data = results.clone().find(|legal| legal.data == result.data);
    let legal_read = results.find_map(|legal| legal.data.read.as_ref());
    let looks_right = legal.iter().any(|(_, it)| it.data.read == result.data.read);
    let symptom = match (
        same_data,
        &result.data.objection,
        result.data.read.as_ref().zip(legal_read),
    ) {
        (_, Some(objection), _) => objection.clone(),
        (Some(legal), ..) => {
            let command = result.wrong_output(legal);
            let command = command.unwrap_or_default();
            let how = match (&result.outputs[command], &legal.outputs[command]) {
                (_, Some(_)) if result.has_given_way(command) => {
                    "gave way, and yet had its effect".into()
                }
                (Some(ours), Some(theirs)) if ours.exit.success() && theirs.exit.success() => {
                    ours.contrast(theirs)
                }
                (ours, _) => ours.as_ref().map(Reading::brief).unwrap_or_default(),
            };
            format!("the data is legal, but {} {how}", letter(command))
        }
        (None, ..) if looks_right && result.data.after_then.is_some() => {
            let how = result.data.next_write_in_words().unwrap_or_default();
            format!("read looks right, but {how}")
        }
        (None, _, Some((read, legal))) if read.exit.success() => {
            format!("read {}", read.contrast(legal))
        }
        (None, _, Some((read, _))) => format!("read {}", read.failure()),
        (None, _, None) => "the files are not those of any serial order".into(),
    };
    Failure::new(Harm::Race, symptom)
}

impl SavedRace {
    /// Runs the order again, with the commands as they are today. `None` if it now gives a legal result.
    pub fn replay(&self, commands: &Commands, start: &Image) -> Result<Option<Failure>, NoVerdict> {
        let word = |name: &Name| OsString::from(&**name);
        let Some((name, arguments)) = self.arguments.split_first() else {
            return Err(NoVerdict::Unjudgeable(
                "the saved race names no program".into(),
            ));
        };
        if self.spec.rivals.len() > RIVALS_MAX {
            return Err(NoVerdict::Unjudgeable(
                "the saved race has too many commands".into(),
            ));
        }
        let mut program = Program::new(word(name)).args(arguments.iter().map(word));
        for (name, value) in &self.environment {
            program = program.env(word(name), word(value));
        }
        let program = commands.scripts().in_program(program);
        let program = commands
            .prepare(program.stdin(self.input.to_vec()))
            .under_test();
        let referee = self.spec.referee(commands, start, program)?;
        let workers = &Workers::new(1)?;
        let mut passed = Vec::new();
        if self.spec.threads {
            let uninterrupted = Search {
                referee: &referee,
                workers,
                orders: self.spec.orders(0),
                seed: 0,
            };
            passed = uninterrupted
                .run(|_, _, _| ControlFlow::Continue(()))?
                .passed;
        }
        if let Some(rules) = &self.spec.crashes {
            let mut crasher = Crasher::new(&referee, workers, rules, &passed)?;
            if crasher.models != rules.models {
                return Err(NoVerdict::Unjudgeable(
                    "a crash now harms the commands even one after another; run the check again"
                        .into(),
                ));
            } else if let Some(crashed) = crasher.crash(&referee.follow(&self.schedule)?)? {
                referee.confirm_repeatable()?;
                return Ok(Some(crashed.failure));
            }
        }
        let Some((trial, _)) = referee.reproduce(&self.schedule)? else {
            return Ok(None);
        };
        referee.confirm_repeatable()?;
        Ok(Some(failure_of(
            &referee,
            &trial,
            &legal_results(&referee, &trial)?,
        )))
    }
}
