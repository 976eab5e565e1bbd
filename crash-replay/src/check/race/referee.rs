//! Runs the commands in a given order, and holds the result against those of the serial orders.
//!
//! A result is legal if some serial order gives the same data, and each command ends in it as it did here. A command
//! that gave way, by a lock that it was refused or by output that `--busy` matches, may be left out of that order.
//! Where threads race, each run in which nobody was preempted
//! is legal too, and only those are if there is one command.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use regex::bytes::{Regex, RegexBuilder};

use super::RaceSpec;
use super::course::Fingerprints;
use super::result::{Data, RunResult, reading_of};
use crate::check::commands::Commands;
use crate::check::oracle::{self, Mask, Oracle, Reader, Reading, References, Shown};
use crate::check::promise::Promise;
use crate::check::spec::IgnoredPaths;
use crate::poison::lock;
use crate::race::{Choice, PATIENCE_MIN, Played, Rules, Wrong, letter, preemptions};
use crate::{Content, Digest, Image, NoVerdict, Program, Trace};

pub(super) struct Referee<'a> {
    commands: &'a Commands<'a>,
    pub start: &'a Image,
    /// The program, and then each `--race`.
    pub programs: Vec<Program>,
    pub rules: Rules,
    mask: Mask,
    busy: Option<Regex>,
    /// The most often that a command has looked again at unchanged data in a serial order.
    second_looks: AtomicUsize,
    pub ignored: IgnoredPaths,
    unheard: Vec<usize>,
    invariants: Vec<Box<dyn Oracle + 'a>>,
    /// By the files, and by what `--assert` is told.
    data: Mutex<HashMap<Digest, Data>>,
    /// By the commands that ran, in their order. `None` if that never ends.
    serial: Mutex<BTreeMap<Vec<usize>, Option<RunResult>>>,
    uninterrupted: Mutex<Vec<RunResult>>,
    /// Each serial order of all the commands, and its recording.
    pub serial_traces: Vec<(Vec<usize>, Trace)>,
    pub fingerprints: Fingerprints,
}

/// A run, and what it came to unless it hung.
pub(super) struct Trial {
    pub played: Played,
    pub result: Option<RunResult>,
}

/// Every order of all of `required` and any of `optional`, the longest first.
fn serial_orders(required: &[usize], optional: &[usize]) -> Vec<Vec<usize>> {
    let mut orders = Vec::new();
    for first in required.iter().chain(optional) {
        let without =
            |commands: &[usize]| Vec::from_iter(commands.iter().copied().filter(|it| it != first));
        let rests = serial_orders(&without(required), &without(optional));
        orders.extend(rests.into_iter().map(|rest| [vec![*first], rest].concat()));
    }
    orders.extend(required.is_empty().then(Vec::new));
    orders.sort_by_key(|order| std::cmp::Reverse(order.len()));
    orders
}

/// `A, then B`, or `B alone`.
fn order_name(order: &[usize], commands: usize) -> String {
    let letters: Vec<String> = order.iter().map(|it| letter(*it).into()).collect();
    match order.len() {
        0 => "none of them".into(),
        count if count < commands => format!("{} alone", letters.join(", then ")),
        _ => letters.join(", then "),
    }
}

/// `^` and `$` match at each line.
fn busy_pattern(pattern: &str) -> Result<Regex, NoVerdict> {
    let compiled = RegexBuilder::new(pattern).multi_line(true).build();
    compiled.map_err(|cause| NoVerdict::Unjudgeable(format!("bad --busy pattern: {cause}")))
}

impl<'a> Referee<'a> {
    /// Runs every serial order, and refuses commands that cannot be judged by those.
    pub fn new(
        commands: &'a Commands,
        start: &'a Image,
        programs: Vec<Program>,
        spec: &RaceSpec,
    ) -> Result<Self, NoVerdict> {
        let references = References {
            before: start,
            after: start,
            promise: None,
            live_read: None,
        };
        let mut referee = Self {
            commands,
            start,
            programs,
            rules: Rules {
                is_serial: false,
                threads: spec.threads,
                pause: spec.pause,
                is_fine_grained: spec.is_fine_grained,
                second_looks: 0,
                patience: PATIENCE_MIN,
                time_limit: commands.time_limit(),
                takes_stacks: false,
                seed: None,
            },
            mask: Mask::new(&commands.spec.ignore)?,
            busy: commands
                .spec
                .busy
                .as_deref()
                .map(busy_pattern)
                .transpose()?,
            second_looks: AtomicUsize::new(0),
            ignored: commands.spec.ignored_paths()?,
            unheard: spec.unheard.clone(),
            invariants: oracle::invariants(commands, &references)?,
            data: Mutex::default(),
            serial: Mutex::default(),
            uninterrupted: Mutex::default(),
            serial_traces: Vec::new(),
            fingerprints: Fingerprints::default(),
        };
        let mut slowest = Duration::ZERO;
        for order in serial_orders(&referee.everyone(), &[]) {
            let started = Instant::now();
            let Trial { played, result } = referee.run_serially(&order)?;
            if result.is_some() {
                slowest = slowest.max(started.elapsed());
            }
            lock(&referee.serial).insert(order.clone(), result);
            referee.serial_traces.push((order, played.trace));
        }
        referee.fingerprints = Fingerprints::new(referee.serial_traces.iter().map(|it| &it.1));
        // Whatever the commands sleep or compute by themselves, a turn must be able to sit out.
        referee.rules.patience += slowest;
        referee.rules.time_limit = commands.time_limit_after(slowest);
        if spec.is_fine_grained {
            referee.rules.second_looks = *referee.second_looks.get_mut();
        }
        referee.refuse_bad_commands()?;
        Ok(referee)
    }

    /// Whether there is an `--assert`, which is told what the program has printed.
    pub fn has_invariants(&self) -> bool {
        !self.invariants.is_empty()
    }

    pub fn everyone(&self) -> Vec<usize> {
        (0..self.programs.len()).collect()
    }

    fn refuse_bad_commands(&self) -> Result<(), NoVerdict> {
        let refuse = |why| Err(NoVerdict::Unjudgeable(why));
        let serial = lock(&self.serial);
        let ended = || {
            serial
                .iter()
                .filter_map(|(order, it)| Some((order, it.as_ref()?)))
        };
        let Some((_, first)) = ended().next() else {
            return refuse(
                "the commands do not end even one after another; raise --timeout".into(),
            );
        };
        for command in self.everyone() {
            if ended().all(|(_, result)| result.busy.contains(&command)) {
                let program = &self.programs[command];
                return refuse(format!(
                    "--busy matches the output of `{program}` in every serial order, with no race"
                ));
            }
            if ended().all(|(_, result)| result.has_failed(command)) {
                let how = first.outputs[command]
                    .as_ref()
                    .map(Reading::failure)
                    .unwrap_or_default();
                let program = &self.programs[command];
                return refuse(format!(
                    "`{program}` fails in every serial order, with no race: it {how}"
                ));
            }
        }
        for (order, result) in ended() {
            let failed_read = result.data.read.as_ref().filter(|it| !it.exit.success());
            let of_read = failed_read.map(|it| format!("read {}", it.failure()));
            if let Some(why) = of_read.or(result.data.objection.clone()) {
                let name = order_name(order, self.programs.len());
                return refuse(format!(
                    "with no race, in the order {name} (A is the program), {why}"
                ));
            }
        }
        Ok(())
    }

    fn play(&self, order: &[usize], rules: Rules, schedule: &[Choice]) -> Result<Trial, NoVerdict> {
        let script = rules.script(order.iter().map(|command| &self.programs[*command]));
        let sandboxes = self.commands.sandboxes;
        let played =
            sandboxes.with(self.start, |sandbox| sandbox.race(&script, rules, schedule))?;
        if played.has_hung() {
            return Ok(Trial {
                played,
                result: None,
            });
        }
        let mut outputs = vec![None; self.programs.len()];
        let mut promise = Promise::default();
        let (mut busy, mut refused) = (BTreeSet::new(), BTreeSet::new());
        for (job, (&command, output)) in order.iter().zip(&played.outputs).enumerate() {
            let says_so = |it: &Regex| it.is_match(&output.stdout) || it.is_match(&output.stderr);
            busy.extend(self.busy.as_ref().is_some_and(says_so).then_some(command));
            // To exit 0 after a refusal, and say nothing, is to claim that the work was done.
            let has_given_up = played.refused.contains(&job) && !output.exit.success();
            refused.extend(has_given_up.then_some(command));
            let mut heard = output.clone();
            if output.exit.success() && self.unheard.contains(&command) {
                heard.stdout.clear();
            }
            outputs[command] = Some(reading_of(heard, &self.mask, rules.threads));
            if command == 0 && self.has_invariants() {
                promise.stdout = Content::from(&*output.stdout);
                promise.exited = output.exit.success();
            }
        }
        let result = RunResult {
            data: self.judge_data(&played.files, &promise)?,
            files: played.files.clone(),
            outputs,
            busy,
            refused,
        };
        Ok(Trial {
            played,
            result: Some(result),
        })
    }

    pub fn judge_data(&self, files: &Image, promise: &Promise) -> Result<Data, NoVerdict> {
        let key = files
            .digest()
            .joined(promise.stdout.digest(), promise.exited.into());
        if let Some(known) = lock(&self.data).get(&key) {
            return Ok(known.clone());
        }
        let commands = self.commands;
        let mut data = Data {
            read: None,
            after_then: None,
            objection: None,
            digest: None,
        };
        if let Some(line) = &commands.spec.read {
            let seen = Reader::new(commands, line)?.observe(files, true)?;
            data.after_then = seen.after_then();
            data.read = Some(seen.first);
        }
        for oracle in &self.invariants {
            if let Shown::Refused(symptom) | Shown::Hung(symptom) | Shown::Wrong(symptom) =
                oracle.observe(files, promise)?.shown
            {
                data.objection.get_or_insert(symptom);
            }
        }
        if !commands.spec.has_commands() {
            data.digest = Some(files.digest_without(|path| self.ignored.contains(path)));
        }
        lock(&self.data).insert(key, data.clone());
        Ok(data)
    }

    fn run_serially(&self, order: &[usize]) -> Result<Trial, NoVerdict> {
        let rules = Rules {
            is_serial: true,
            ..self.rules
        };
        let trial = self.play(order, rules, &[])?;
        // One that never ends was waiting for a command that comes after it.
        if trial.result.is_some() {
            let second_looks = trial.played.second_looks;
            self.second_looks.fetch_max(second_looks, Ordering::Relaxed);
        }
        Ok(trial)
    }

    fn serial_result(&self, order: &[usize]) -> Result<Option<RunResult>, NoVerdict> {
        if let Some(known) = lock(&self.serial).get(order) {
            return Ok(known.clone());
        }
        let result = self.run_serially(order)?.result;
        lock(&self.serial).insert(order.into(), result.clone());
        Ok(result)
    }

    /// Runs all commands at once.
    pub fn run(&self, schedule: &[Choice]) -> Result<Trial, NoVerdict> {
        self.play(&self.everyone(), self.rules, schedule)
    }

    /// Runs an order once more, to learn which line makes each call. If that fails, there are no lines.
    pub fn find_callers(&self, played: &mut Played) {
        let rules = Rules {
            takes_stacks: true,
            ..self.rules
        };
        if let Ok(again) = self.play(&self.everyone(), rules, &played.schedule()) {
            played.adopt_callers(again.played);
        }
    }

    /// What is wrong with a run, if anything. Runs must come in order of their preemptions.
    pub fn objection(&self, trial: &Trial) -> Result<Option<Wrong>, NoVerdict> {
        let Some(result) = &trial.result else {
            return Ok(Some(Wrong::Hang));
        };
        if !result.data.is_accepted() {
            return Ok(Some(Wrong::Data));
        }
        let turns = &trial.played.turns;
        let is_uninterrupted = preemptions(turns) == 0 && !turns.iter().any(|it| it.pauses());
        {
            let mut uninterrupted = lock(&self.uninterrupted);
            if uninterrupted.iter().any(|legal| result.is_like(legal)) {
                return Ok(None);
            } else if self.rules.threads && is_uninterrupted && !trial.played.has_guessed {
                uninterrupted.push(result.clone());
                return Ok(None);
            }
        }
        let legal = self.legal_for(result)?;
        // A lone command has no rival to be refused by, so it may not fail.
        let is_alone = self.programs.len() == 1;
        let explains = |(_, legal): &(String, RunResult)| match is_alone {
            true => result.is_like(legal),
            false => result.is_explained_by(legal),
        };
        Ok(if legal.iter().any(explains) {
            None
        } else if legal.iter().any(|(_, legal)| legal.data == result.data) {
            Some(Wrong::Output)
        } else {
            Some(Wrong::Data)
        })
    }

    /// The results that this one is held against, each with the name of its order.
    pub fn legal_for(&self, result: &RunResult) -> Result<Vec<(String, RunResult)>, NoVerdict> {
        let count = self.programs.len();
        let (excused, others): (Vec<_>, Vec<_>) =
            (0..count).partition(|it| count > 1 && result.has_given_way(*it));
        self.legal(&others, &excused)
    }

    /// The results of runs with no race and no failure.
    pub fn legal_for_all(&self) -> Result<Vec<(String, RunResult)>, NoVerdict> {
        self.legal(&self.everyone(), &[])
    }

    fn legal(
        &self,
        required: &[usize],
        optional: &[usize],
    ) -> Result<Vec<(String, RunResult)>, NoVerdict> {
        const UNINTERRUPTED: &str = "uninterrupted";
        let count = self.programs.len();
        let mut legal = Vec::new();
        for order in serial_orders(required, optional) {
            let name = if count == 1 {
                UNINTERRUPTED.into()
            } else {
                order_name(&order, count)
            };
            legal.extend(self.serial_result(&order)?.map(|result| (name, result)));
        }
        for result in lock(&self.uninterrupted).iter() {
            if !legal.iter().any(|(_, known)| known.is_like(result)) {
                legal.push((UNINTERRUPTED.into(), result.clone()));
            }
        }
        Ok(legal)
    }

    /// Runs the serial orders again, so that a clock or a random name in the output raises no alarm.
    pub fn confirm_repeatable(&self) -> Result<(), NoVerdict> {
        lock(&self.data).clear();
        let known = lock(&self.serial).clone();
        for (order, first) in known {
            let Some((first, again)) = first.zip(self.run_serially(&order)?.result) else {
                continue;
            };
            // Threads may meet in memory, where we choose nothing.
            let is_known = lock(&self.uninterrupted)
                .iter()
                .any(|it| it.is_like(&again));
            if !first.is_like(&again) && !is_known {
                return Err(NoVerdict::Unjudgeable(format!(
                    "the commands give another result each time, even with no race, so orders cannot be compared; {}",
                    first.unrepeatable(&again)
                )));
            }
        }
        Ok(())
    }

    /// The first command that fails in this run as it does in no serial order.
    pub fn new_failure(&self, result: &RunResult) -> Option<usize> {
        let serial = lock(&self.serial);
        let is_new = |command: &usize| {
            !serial
                .values()
                .flatten()
                .any(|it| result.ends_alike(it, *command))
        };
        (0..self.programs.len())
            .filter(|it| result.has_failed(*it))
            .find(is_new)
    }
}
