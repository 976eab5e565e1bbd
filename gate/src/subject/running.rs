//! Running a [`Gate`]: as the test itself, as one of its children, or as the replay of a finding.

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crash_replay::FINDING_FILE;
use itertools::Itertools;

use super::black_box::{BlackBox, Subject};
use super::console::attended;
use super::gate::{Gate, Skipped};
use super::harness::{self, setting};
use super::plan::{Planner, first_files};
use super::watchdog;
use crate::bugs::PlantedBug;
use crate::child::{Work, WorkKind};
use crate::context::{Context, Host};
use crate::error::Result;
use crate::job::{Goal, Job};
use crate::report::{Known, Report, Selection, Suite, command_of_test, read_baseline};
use crate::run::Run;
use crate::saved::SavedFinding;
use crate::serve::serve;
use crate::signature::Scope;

impl<S: Subject> Gate<S> {
    /// With the JSON of a `finding`, it runs that alone.
    pub(super) fn try_run(&self, finding: Option<&str>) -> Result<Report> {
        let name = harness::name_of::<S>();
        let test = harness::test_name()?;
        let launcher = harness::launcher(test.as_deref())?;
        let folder_name = test.as_deref().unwrap_or(name);
        let out = match setting::<PathBuf>("CRASHGATE_OUT")? {
            Some(parent) => parent.join(folder_name.replace("::", "-")),
            None => harness::default_out(&launcher.program, folder_name),
        };
        let host = Host {
            launcher: Some(launcher),
            ..Host::default()
        };
        if let Some(work) = Work::of_this_process()? {
            self.serve(work, Context::new(&host, name))?;
            // The rest of the test is the parent's to run.
            std::process::exit(0);
        }

        let execute = |plan: &dyn Fn(&Host) -> Result<Run>| -> Result<Report> {
            attended(name, |interrupted, progress| {
                let host = Host {
                    interrupted,
                    ..host.clone()
                };
                Ok(plan(&host)?.execute(&host, progress))
            })
        };
        let selection = self.selection(name, test)?;
        let saved = match (finding, setting::<PathBuf>("CRASHGATE_REPLAY")?) {
            (Some(json), _) => Some(serde_json::from_str(json)?),
            (None, Some(folder)) => Some(read_finding(&folder)?),
            (None, None) => None,
        };
        if let Some(saved) = saved {
            return execute(&|_| self.plan_replay(&saved, &selection));
        }

        self.refuse_own_baseline(&out)?;
        let mut report = execute(&|host| self.plan(&selection, Context::new(host, name)))?;
        let written = report.write(&out);
        written.map_err(|error| format!("cannot write to {}: {error}", out.display()))?;
        println!("{report}Report: {}", out.join("REPORT.md").display());
        if !report.findings.is_empty() {
            let file = out.join("baseline.json");
            println!(
                "To live with these findings, copy {} and name the copy in Gate::baseline.",
                file.display()
            );
        }
        Ok(report)
    }

    fn serve(&self, work: Work, mut context: Context) -> Result<()> {
        if work.layout != context.layout {
            let first = &context.layout;
            let second = &work.layout;
            return Err(
                format!("one test checks {first} and then {second}; give each its own").into(),
            );
        }
        if let Some(name) = &work.bug {
            context.bug = Some(PlantedBug::seen(name).ok_or("no such planted bug")?);
        }
        context.call_timeout = Some(self.timeout);
        match work.kind {
            WorkKind::Operations | WorkKind::Sequence => {
                watchdog::arm_without_a_thread(self.timeout)
            }
            _ => watchdog::arm(self.timeout),
        }
        Ok(serve::<BlackBox<S>>(work, &context)?)
    }

    fn selection(&self, name: &str, test: Option<String>) -> Result<Selection> {
        let is_run =
            |suite: &Suite| !self.skips(*suite) && (*suite != Suite::Locks || self.has_races);
        Ok(Selection {
            profile: setting("CRASHGATE_PROFILE")?.unwrap_or(self.profile),
            seed: setting("CRASHGATE_SEED")?.unwrap_or(self.seed),
            suites: Suite::ALL.into_iter().filter(is_run).collect(),
            layouts: vec![name.into()],
            fs: self.models,
            from: Vec::new(),
            key: Vec::new(),
            plant: None,
            test: Some(test.unwrap_or_default()),
        })
    }

    /// What the searches leave out, and the baseline's entries in the same order.
    pub(super) fn scope(&self) -> Result<(Scope, Vec<Known>)> {
        let baseline = self.baseline.as_deref().map(read_baseline).transpose()?;
        let baseline = baseline.unwrap_or_default();
        let skipped_faults = self.skipped.iter().filter_map(|(it, _)| match it {
            Skipped::Fault(kind) => Some(*kind),
            _ => None,
        });
        let scope = Scope {
            known: baseline.iter().map(|it| it.signature.clone()).collect(),
            skipped_faults: skipped_faults.collect(),
        };
        Ok((scope, baseline))
    }

    /// A baseline that each run overwrites would know every finding on the second try.
    fn refuse_own_baseline(&self, out: &Path) -> Result<()> {
        let baseline = self.baseline.as_ref().and_then(|it| it.canonicalize().ok());
        match baseline.zip(out.canonicalize().ok()) {
            Some((file, out)) if file.starts_with(&out) => Err(format!(
                "this run would overwrite its baseline {}; copy that into your project first",
                file.display()
            )
            .into()),
            _ => Ok(()),
        }
    }

    fn plan(&self, selection: &Selection, mut context: Context) -> Result<Run> {
        first_files::<S>()?;
        let known;
        (context.scope, known) = self.scope()?;
        let planner = Planner::<S> {
            selection,
            context: &context,
            draw: &self.draw,
            scale: self.scale,
            has_races: self.has_races,
            tears_sectors: self.tears_sectors,
            history: self.history,
        };
        let mut project = harness::project();
        let gaps = planner.not_checked().into_iter().map(String::from);
        project
            .not_checked
            .extend(gaps.chain(self.skipped_in_words()));
        let mut blank = Report::new(project, selection.clone(), setting("CRASHGATE_SHARD")?);
        blank.package = env::var("CARGO_PKG_NAME").ok();
        (blank.claim, blank.known) = (self.claim.clone(), known);
        blank.add_reached(self.must_reach.iter().map(|it| (it.clone(), 0)).collect());

        let mut run = Run::new(blank);
        run.scope = context.scope.clone();
        run.add(
            &context.layout,
            self.regression_jobs(&context.layout)?,
            None,
        );
        run.add(&context.layout, self.unskipped(planner.checks())?, None);
        // The hunts come last: they depend on what the store did, and must not move any check to
        // another shard.
        let mut hunts = planner.hunts();
        hunts.retain(|job| !self.skips_check_of(job));
        run.add(&context.layout, hunts, None);
        Ok(run)
    }

    fn skipped_in_words(&self) -> impl Iterator<Item = String> {
        self.skipped.iter().map(|(skipped, reason)| match skipped {
            Skipped::Suite(suite) => format!("The {suite} suite was skipped: {reason}"),
            Skipped::Check(suite, name) => {
                format!("The {suite} check “{name}” was skipped: {reason}")
            }
            Skipped::Fault(kind) => {
                format!("Every fault of one kind, {kind}, was skipped: {reason}")
            }
        })
    }

    fn skips_check_of(&self, job: &Job) -> bool {
        let check = check_of(job).map(|(suite, name)| Skipped::Check(suite, name.into()));
        (self.skipped.iter()).any(|(skipped, _)| Some(skipped) == check.as_ref())
    }

    /// A name that fits no check is refused, since the report would say that something was skipped which ran.
    fn unskipped(&self, mut jobs: Vec<Job>) -> Result<Vec<Job>> {
        for (skipped, _) in &self.skipped {
            let Skipped::Check(suite, name) = skipped else {
                continue;
            };
            let checks = jobs.iter().filter_map(check_of).filter(|it| it.0 == *suite);
            let names: Vec<&str> = checks.map(|it| it.1).unique().collect();
            if !names.contains(&name.as_str()) {
                return Err(
                    format!("the {suite} suite has no check “{name}”; it has {names:?}").into(),
                );
            }
        }
        jobs.retain(|job| !self.skips_check_of(job));
        Ok(jobs)
    }

    /// One for each of this subject's findings in the folder of regressions. Other subjects may share that folder.
    fn regression_jobs(&self, subject: &str) -> Result<Vec<Job>> {
        let entries = match fs::read_dir(&self.regressions) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|error| cannot_read(&self.regressions, &error))?,
        };
        let paths: Vec<PathBuf> = entries.map_ok(|entry| entry.path()).try_collect()?;
        let mut jobs = Vec::new();
        for folder in paths.iter().sorted().filter(|path| path.is_dir()) {
            let saved = read_finding(folder)?;
            if saved.finding.layout == subject {
                let name = folder.file_name().unwrap_or_default().to_string_lossy();
                let job = Job::regression::<BlackBox<S>>(&name, saved);
                jobs.push(job.map_err(|error| cannot_read(folder, &error))?);
            }
        }
        Ok(jobs)
    }

    /// The test may have been renamed, so any test of the finding's subject can replay it.
    fn plan_replay(&self, saved: &SavedFinding, selection: &Selection) -> Result<Run> {
        let finding = &saved.finding;
        if !selection.layouts.contains(&finding.layout) {
            let command = match &finding.test {
                Some(test) => command_of_test(test),
                None => "crashgate replay".into(),
            };
            let [theirs, ours] = [&finding.layout, &selection.layouts[0]];
            return Err(format!(
                "CRASHGATE_REPLAY names a finding of {theirs}, and this test checks {ours}; \
                 replay it with `{command}`"
            )
            .into());
        }
        let mut selection = selection.clone();
        selection.suites = vec![finding.suite];
        let job = Job::replaying::<BlackBox<S>>(saved)
            .map_err(|error| format!("the finding's operations are not today's: {error}"))?;
        let mut run = Run::new(Report::new(harness::project(), selection, None));
        run.add(&finding.layout, vec![job], None);
        Ok(run)
    }
}

fn check_of(job: &Job) -> Option<(Suite, &str)> {
    match &job.goal {
        Goal::Check(check) => Some((check.suite, &check.scenario)),
        Goal::Catch(_) => None,
    }
}

fn cannot_read(path: &Path, error: &dyn Display) -> String {
    format!("cannot read {}: {error}", path.display())
}

fn read_finding(folder: &Path) -> Result<SavedFinding> {
    let file = folder.join(FINDING_FILE);
    let bytes = fs::read(&file).map_err(|error| cannot_read(&file, &error))?;
    Ok(serde_json::from_slice(&bytes).map_err(|error| cannot_read(&file, &error))?)
}
