//! One check from start to end: record the program, learn what is legal, run the stages, and give the verdict.

use std::path::Path;
use std::sync::atomic::Ordering;

use super::budget::Budget;
use super::builder::Check;
use super::case::Objection;
use super::clean_run::{self, CleanRun};
use super::commands::Commands;
use super::durable::mark_durable_commits;
use super::findings::{Findings, KnownSites};
use super::learning::Commits;
use super::oracle::{self, Mask, ReadOracle};
use super::outcome::Outcome;
use super::panel::Panel;
use super::session::{Evidence, Session, references, unless_cancelled};
use super::verdict::conclude;
use super::workers::Workers;
use super::{race, sensitivity, stages, store};
use crate::program::Input;
use crate::real_files::failed;
use crate::sandbox::{Sandboxes, Settings};
use crate::{Harm, Image, NoVerdict, Verdict};

impl Check {
    /// Records the program, judges its crash states, and explains those that fail.
    ///
    /// # Errors
    /// If the program fails or writes nothing, an oracle cannot tell states apart, or a write was missed.
    pub fn run(&self) -> Result<Outcome, NoVerdict> {
        self.validate()?;
        let budget = Budget::start(self);
        let resolve = |dir: &Path| dir.canonicalize().map_err(failed("read", dir));
        let original = self.dir.as_deref().map(resolve).transpose()?;
        let copy = original
            .as_deref()
            .map(clean_run::load_original)
            .transpose()?;
        let copy = copy.unwrap_or_default();
        let settings = Settings {
            original: original.clone(),
            count: if self.spec.serves_on_host() {
                1
            } else {
                self.jobs
            },
            namespaces: self.namespace,
            own_network: self.spec.serve.is_some() && !self.spec.serves_on_host(),
            allow_write: self.spec.allow_write.clone(),
            ignored_outside: self.spec.ignored_outside()?,
            takes_stacks: self.source_lines,
            cancel: budget.stop.clone(),
        };
        let sandboxes = Sandboxes::new(settings, &copy)?;

        match self.run_in(&sandboxes, &budget, copy, original.as_deref()) {
            Ok(outcome) if outcome.verdict == Verdict::Incomplete && self.is_cancelled() => {
                Err(NoVerdict::Cancelled)
            }
            Err(NoVerdict::Cancelled) if !self.is_cancelled() => Err(NoVerdict::Unjudgeable(
                "--max-time ran out before any state was judged".into(),
            )),
            // A write that was refused is the likeliest reason for a command to fail.
            Err(NoVerdict::Unjudgeable(why)) => {
                Err(NoVerdict::Unjudgeable(match sandboxes.refused_writes() {
                    Some(refused) => format!("{why}\n  note: {refused}"),
                    None => why,
                }))
            }
            result => result,
        }
    }

    fn is_cancelled(&self) -> bool {
        self.cancel.load(Ordering::Relaxed)
    }

    fn validate(&self) -> Result<(), NoVerdict> {
        let spec = &self.spec;
        let needs_read = [
            ("--ack", self.ack.is_some()),
            ("--unchanged", self.unchanged),
            ("--damage", self.damage),
        ];
        let lacking_read = needs_read
            .into_iter()
            .find(|(_, is_given)| *is_given && spec.read.is_none());
        let why = if let Some((option, _)) = lacking_read {
            format!("{option} needs --read")
        } else if spec.then.is_some() && !spec.has_commands() {
            "--then needs --read or --assert".into()
        } else if spec.serve.is_some() && !spec.has_commands() {
            "--serve needs --read or --assert".into()
        } else if spec.ready.is_some() && spec.serve.is_none() {
            "--ready needs --serve".into()
        } else if self.race.is_asked_for() && spec.serve.is_some() {
            "--race and --race-threads cannot be used with --serve".into()
        } else if self.race.rivals.len() > race::RIVALS_MAX {
            format!("--race may be given at most {} times", race::RIVALS_MAX)
        } else if !self.race.is_asked_for() && !self.race.pause.is_zero() {
            "--pause needs --race or --race-threads".into()
        } else if self.race.is_asked_for() && matches!(self.program.input, Input::Inherited) {
            "a program that is raced runs many times, so it cannot inherit its input".into()
        } else if !(1..=2).contains(&self.crashes) {
            "--crashes is 1 or 2".into()
        } else if self.models.is_empty() {
            "no file system model is selected".into()
        } else {
            return Mask::new(&spec.ignore).and(spec.ignored_paths()).map(drop);
        };
        Err(NoVerdict::Unjudgeable(why))
    }

    fn run_in(
        &self,
        sandboxes: &Sandboxes,
        budget: &Budget,
        copy: Image,
        original: Option<&Path>,
    ) -> Result<Outcome, NoVerdict> {
        let known_sites = KnownSites::default();
        let mut findings = Findings::new(self, &known_sites)?;
        let commands = Commands::new(&self.spec, sandboxes, &copy);
        let workers = Workers::new(sandboxes.count)?;
        let start = clean_run::set_up(self, &commands, copy)?;
        if let Some(store) = &self.store {
            findings.before = start.clone();
            let outcome = store::judge(
                self,
                store,
                &commands,
                (&workers, budget),
                &start,
                &mut findings,
            )?;
            return conclude(self, &commands, None, outcome, findings, original);
        }
        self.report_progress("recording", 0, 1);
        let mut clean = CleanRun::record(self, &commands, &start)?;
        sensitivity::learn(&commands, &workers, &mut clean)?;

        let learn = |line| ReadOracle::new(&commands, line, &references(&clean));
        let mut read = self.spec.read.as_deref().map(learn).transpose()?;
        let is_read_broken = read.as_ref().is_some_and(|it| it.breakage().is_some());
        let mut commits = Commits::default();
        if let Some(read) = read.as_mut().filter(|_| !is_read_broken) {
            read.confirm_repeatable(&references(&clean))?;
            commits = Commits::read(self, &workers, &clean, read)?;
            if let Some(why) = commits.mismatch().filter(|_| !self.race.is_asked_for()) {
                return Err(NoVerdict::Unjudgeable(why));
            }
        }
        // With a broken read no state is judged, and an assert that fails too must not hide that finding.
        let panel = Panel::new(match is_read_broken {
            true => Vec::new(),
            false => oracle::build(&commands, &references(&clean), read.as_ref())?,
        });
        commands.end_clean_runs();
        if !is_read_broken {
            let added = mark_durable_commits(&mut clean.trace, &panel, self)?;
            for point in &mut commits.unreadable {
                *point += added.partition_point(|it| it < point);
            }
        }
        let session = Session {
            check: self,
            budget,
            commands: &commands,
            workers: &workers,
            clean: &clean,
            read: read.as_ref(),
            commits,
            panel,
            ignored: self.spec.ignored_paths()?,
            known_sites: &known_sites,
        };
        [findings.before, findings.after] = [clean.before().clone(), clean.after.clone()];
        let mut outcome = stages::judge(&session, &mut findings)?;
        if !findings.is_empty() {
            stages::confirm_repeatable(&session)?;
        }
        findings
            .evidence
            .iter()
            .try_for_each(|it| confirm(&session, it))?;
        outcome.warnings.extend(warnings(&session, &findings));
        outcome.doubts.extend(clean.doubt_of_stores(&session));
        conclude(self, &commands, read.as_ref(), outcome, findings, original)
    }
}

/// Judges an example once more, so that a flaky oracle raises no alarm.
fn confirm(session: &Session, evidence: &Evidence) -> Result<(), NoVerdict> {
    if session.is_stopped() || !matches!(evidence.objection, Objection::Rejected) {
        return Ok(());
    }
    match unless_cancelled(
        session
            .panel
            .rule_afresh(&evidence.files, &evidence.promise),
    )? {
        Some(ruling) if ruling.failure.is_none() => Err(NoVerdict::Unjudgeable(format!(
            "the oracle is not repeatable: a state that it rejected ({}) passed when judged again",
            evidence.finding.symptom
        ))),
        _ => Ok(()),
    }
}

fn warnings(session: &Session, findings: &Findings) -> Vec<String> {
    let mut warnings = Vec::new();
    if session.clean.recording.has_overlap && !session.check.race.threads {
        warnings.push(
            "the program's threads or processes overlap on the data, and only one order was checked; \
             try the others with --race-threads, or give separate commands with --race"
                .into(),
        );
    }
    let is_corrupt = findings
        .evidence
        .iter()
        .any(|it| it.finding.kind == Harm::Corrupt);
    if is_corrupt && !session.check.spec.has_commands() {
        warnings.push(
            "bytes were compared, since there is no --read; give one if the program can repair such files".into(),
        );
    }
    warnings
}
