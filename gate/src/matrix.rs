//! A project's layouts together: the entry point for a program that ships the gate as commands.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use crash_replay::ModelSet;
use crash_replay::Verdict;
use crash_replay::conformance::Outside;
use serde::Serialize;

use crate::child::{Launcher, Work};
use crate::context::{Context, Host};
use crate::error::Result;
use crate::kernel::KernelRun;
use crate::report::evidence::{Evidence, Job};
use crate::report::{
    Finding, Profile, Project, Report, SCHEMA, Selection, Shard, Suite, checks_listed_in,
    command_of_test,
};
use crate::row::{AnyRow, Row};
use crate::run::Run;
use crate::saved::SavedFinding;
use crate::suites::soak::SoakRun;
use crate::workload::Workload;

/// A fuzz target is its own child, and takes no arguments for that.
static FUZZER: LazyLock<Host> = LazyLock::new(|| Host {
    launcher: std::env::current_exe().ok().map(|program| Launcher {
        program,
        arguments: Vec::new(),
    }),
    ..Host::default()
});

/// Layouts by suites.
pub struct Matrix {
    project: fn() -> Project,
    rows: Vec<Box<dyn AnyRow>>,
}

impl Matrix {
    /// A matrix with no rows yet. `project` is called only when a report is made.
    pub fn new(project: fn() -> Project) -> Matrix {
        let rows = Vec::new();
        Matrix { project, rows }
    }

    /// Adds a layout.
    pub fn with<L: Workload>(mut self, row: Row<L>) -> Matrix {
        self.rows.push(Box::new(row));
        self
    }

    /// The names of the layouts, in order.
    pub fn layouts(&self) -> impl Iterator<Item = &'static str> {
        self.rows.iter().map(|row| row.name())
    }

    /// The selection of every suite, layout and file system model.
    pub fn everything(&self, profile: Profile, seed: u64) -> Selection {
        Selection {
            profile,
            seed,
            suites: Suite::ALL.into(),
            layouts: self.layouts().map(String::from).collect(),
            fs: ModelSet::ALL,
            from: Vec::new(),
            key: Vec::new(),
            plant: None,
            test: None,
        }
    }

    /// Whether any layout has a planted bug of this name.
    pub fn has_bug(&self, selection: &Selection, name: &str) -> bool {
        let mut bugs = self.rows.iter().flat_map(|row| row.planted_bugs(selection));
        bugs.any(|bug| bug.name == name)
    }

    /// Plans a run, or one shard of it.
    ///
    /// # Errors
    /// If a store that the selection names cannot be read as its layout.
    pub fn plan(&self, selection: &Selection, shard: Option<Shard>) -> Result<Run> {
        let blank = Report::new((self.project)(), selection.clone(), shard);
        let mut run = Run::new(blank);
        for row in self.rows_named(&selection.layouts) {
            let mut selected_bug = None;
            if let Some(name) = &selection.plant {
                let mut bugs = row.planted_bugs(selection).into_iter();
                selected_bug = bugs.find(|bug| bug.name == *name);
                if selected_bug.is_none() {
                    continue;
                }
            }
            let mut jobs = Vec::new();
            for source in selection.from.iter().filter(|it| it.layout == row.name()) {
                jobs.extend(row.rehearsal(selection, &source.path)?);
            }
            if selection.from.is_empty() {
                jobs.extend(row.checks(selection));
                if selected_bug.is_none() {
                    jobs.extend(row.hunts(selection));
                }
            }
            if run.add(row.name(), jobs, selected_bug) {
                row.annotate(run.blank_report());
            }
        }
        Ok(run)
    }

    /// The checks that a selection would run, and the bugs that it could plant.
    pub fn list(&self, selection: &Selection) -> Result<Listing> {
        let mut run = self.plan(selection, None)?;
        let report = run.blank_report();
        report.conclude();
        let checks = report.checks.iter().map(|check| ListedCheck {
            suite: check.suite,
            layout: check.layout.clone(),
            scenario: check.scenario.clone(),
        });
        let mut plants = Vec::new();
        for row in self.rows_named(&selection.layouts) {
            plants.extend(
                row.planted_bugs(selection)
                    .into_iter()
                    .map(|bug| ListedBug {
                        name: bug.name,
                        layout: row.name(),
                        about: bug.about,
                    }),
            );
        }
        Ok(Listing {
            schema: SCHEMA,
            checks: checks.collect(),
            plants,
        })
    }

    /// How the checks that a Markdown report lists differ from those of this matrix, in sentences.
    pub fn differences_from(&self, markdown: &str) -> Result<Vec<String>> {
        // Every profile has the same checks, with other bounds.
        let mut run = self.plan(&self.everything(Profile::Quick, 1), None)?;
        let planned: BTreeSet<String> = checks_listed_in(&run.blank_report().page().markdown());
        let listed = checks_listed_in(markdown);
        let lacking = planned.difference(&listed);
        let gone = listed.difference(&planned);
        Ok(lacking
            .map(|check| format!("the report lacks the check {check}"))
            .chain(gone.map(|check| format!("the gate no longer has the check {check}")))
            .collect())
    }

    /// Why `report` is not a pass of this whole matrix on `commit`, at `profile` or above and with
    /// the evidence of these `jobs`. Empty if it is one.
    pub fn shortfalls(
        &self,
        mut report: Report,
        commit: &str,
        profile: Profile,
        jobs: &[Job],
    ) -> Result<Vec<String>> {
        // The verdict is worked out again, in case the file's own was edited.
        let stated = report.verdict;
        report.judge();
        let selection = &report.selection;
        let mut shortfalls = report.reasons.clone();
        if stated != Verdict::Pass {
            shortfalls.push(format!(
                "its verdict is {}",
                crate::report::in_capitals(stated)
            ));
        }
        if report.commit != commit {
            shortfalls.push(format!("it is of commit {}", report.commit));
        }
        if selection.profile < profile {
            shortfalls.push(format!("its profile is {}", selection.profile));
        }
        for job in jobs {
            match report.evidence.iter().find(|evidence| evidence.job == *job) {
                None => shortfalls.push(format!("the {job} evidence is absent")),
                Some(evidence) if report.is_stale(evidence) => {
                    shortfalls.push(format!("the {job} evidence is stale"));
                }
                Some(_) => {}
            }
        }
        if *selection == self.everything(selection.profile, selection.seed) {
            shortfalls.extend(self.differences_from(&report.page().markdown())?);
        } else {
            let command = selection.command(None);
            shortfalls.push(format!("it is of `{command}`, which is not the whole gate"));
        }
        Ok(shortfalls)
    }

    /// Runs a finding's trial again on today's code. `None` if it no longer fails.
    pub fn replay(&self, saved: &SavedFinding, host: &Host) -> Result<Option<Finding>> {
        let Finding {
            layout,
            plant,
            test,
            ..
        } = &saved.finding;
        if let Some(test) = test {
            let command = format!("CRASHGATE_REPLAY=FOLDER {}", command_of_test(test));
            return Err(format!("only its own test has the store's code; run `{command}`").into());
        }
        let (row, context) = self.row_with_bug(layout, plant.as_deref(), host)?;
        let again = row.replay(saved, &context)?;
        Ok(again.map(|saved| saved.finding))
    }

    /// Does the work that this process was started for by a [`Launcher`](crate::Launcher).
    pub fn serve(&self, host: &Host) -> Result<()> {
        let work = Work::of_this_process()?.ok_or("only the gate starts this command")?;
        let (row, context) = self.row_with_bug(&work.layout, work.bug.as_deref(), host)?;
        Ok(row.serve(work, &context)?)
    }

    /// Kills real processes at random while they work. `on_kill` is told of each kill that counts.
    pub fn soak(&self, run: &SoakRun, host: &Host, on_kill: &(dyn Fn() + Sync)) -> Evidence {
        let mut layouts = Vec::new();
        for row in self.rows_named(&run.layouts) {
            let mut context = Context::new(host, row.name());
            context.bug = run.plant.as_ref().and_then(|name| row.bug_named(name));
            layouts.extend(row.soak().map(|source| (source, context)));
        }
        self.stamped(run.run(layouts, on_kill))
    }

    /// Judges copies of a loop device's image. Returns the evidence, and each state that was outside its
    /// model. `progress` is told of cuts as they are made.
    pub fn kernel(
        &self,
        run: &KernelRun,
        host: &Host,
        progress: impl Fn(usize) + Sync,
    ) -> (Evidence, Vec<(crash_replay::Model, Outside)>) {
        let rows = self.rows.iter();
        let recorded = rows.map(|row| {
            let context = Context::new(host, row.name());
            (row.name(), row.recorded_scenarios(&context))
        });
        let (evidence, outside) = run.run(recorded, host, progress);
        (self.stamped(evidence), outside)
    }

    /// For tests and benchmarks: searches a layout's closures of the quick profile on this thread, each to `depth`
    /// if that is given. Unless it `merges` equal states, it tries every path by itself.
    pub fn close(&self, layout: &str, depth: Option<usize>, merges: bool) -> Result<Vec<Closed>> {
        let reaches = self.row(layout)?.close(depth, merges);
        let reaches = reaches.map_err(|stop| stop.to_string())?.into_iter();
        let closed = reaches.map(|(name, reach)| Closed {
            name,
            states: reach.states,
            transitions: reach.transitions,
            time_in_operations: reach.time_in_operations,
        });
        Ok(closed.collect())
    }

    /// For tests: plans a hunt for each planted crash and fault bug by the closures alone, and no check. Bugs that
    /// need a real process are left out.
    pub fn plan_hunts_by_closure(&self, selection: &Selection) -> Run {
        let mut run = Run::new(Report::new((self.project)(), selection.clone(), None));
        for row in self.rows_named(&selection.layouts) {
            run.add(row.name(), row.hunts_by_closure(selection), None);
        }
        run
    }

    /// Inputs to start a layout's [`fuzz_bytes`](Matrix::fuzz_bytes) target from.
    pub fn seeds(&self, layout: &str) -> Vec<Vec<u8>> {
        self.row(layout).map(|row| row.seeds()).unwrap_or_default()
    }

    /// The body of a `cargo fuzz` target: puts raw bytes before every reader of a layout.
    ///
    /// # Panics
    /// On a violation, which is how a fuzzer learns of it.
    pub fn fuzz_bytes(&self, layout: &str, input: &[u8]) {
        let row = self.row(layout).expect("the target names a layout");
        row.fuzz_bytes(input)
            .unwrap_or_else(|stop| panic!("{stop}"));
    }

    /// The body of a `cargo fuzz` target: reads the bytes as operations, and as a walk of crashes and faults over them. The target of
    /// a [recorded](crate::Backend::Recorded) layout must call [`serve_fuzzer`](Matrix::serve_fuzzer) as it starts.
    ///
    /// # Panics
    /// On a violation, which is how a fuzzer learns of it.
    pub fn fuzz_sequence(&self, layout: &str, input: &[u8]) {
        let row = self.row(layout).expect("the target names a layout");
        row.fuzz_sequence(input, &Context::new(&FUZZER, layout))
            .unwrap_or_else(|stop| panic!("{stop}"));
    }

    /// If [`fuzz_sequence`](Matrix::fuzz_sequence) has started this process as its child, does its work and exits.
    ///
    /// # Panics
    /// If that work cannot be done.
    pub fn serve_fuzzer(&self) {
        if Work::of_this_process().is_ok_and(|work| work.is_some()) {
            self.serve(&FUZZER).expect("the parent gives sound work");
            std::process::exit(0);
        }
    }

    fn stamped(&self, mut evidence: Evidence) -> Evidence {
        evidence.commit = (self.project)().commit;
        evidence
    }

    fn rows_named(&self, names: &[String]) -> impl Iterator<Item = &dyn AnyRow> {
        let rows = self.rows.iter().map(|row| &**row);
        rows.filter(|row| names.iter().any(|name| name == row.name()))
    }

    fn row(&self, name: &str) -> Result<&dyn AnyRow> {
        let row = self.rows.iter().find(|row| row.name() == name);
        Ok(&**row.ok_or_else(|| format!("no layout is named {name}"))?)
    }

    fn row_with_bug(
        &self,
        layout: &str,
        bug: Option<&str>,
        host: &Host,
    ) -> Result<(&dyn AnyRow, Context)> {
        let row = self.row(layout)?;
        let mut context = Context::new(host, layout);
        if let Some(name) = bug {
            let unknown = || format!("{layout} has no planted bug named {name}");
            context.bug = Some(row.bug_named(name).ok_or_else(unknown)?);
        }
        Ok((row, context))
    }
}

/// What one breadth-first search reached.
#[non_exhaustive]
pub struct Closed {
    /// The name of its check.
    pub name: &'static str,
    /// The key of each state, sorted.
    pub states: Vec<u64>,
    /// How many moves were made and judged.
    pub transitions: u64,
    /// How long the store's own operations took on the simulated disk.
    pub time_in_operations: Duration,
}

/// What a selection would run. It displays as two tables.
#[derive(Serialize)]
pub struct Listing {
    schema: u32,
    checks: Vec<ListedCheck>,
    plants: Vec<ListedBug>,
}

#[derive(Serialize)]
struct ListedCheck {
    suite: Suite,
    layout: String,
    scenario: String,
}

#[derive(Serialize)]
struct ListedBug {
    name: String,
    layout: &'static str,
    about: String,
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Checks")?;
        for check in &self.checks {
            let suite = check.suite.to_string();
            writeln!(f, "  {:<8}{suite:<8}{}", check.layout, check.scenario)?;
        }
        writeln!(f, "\nBugs for --plant")?;
        for bug in &self.plants {
            writeln!(f, "  {:<8}{:<36}{}", bug.layout, bug.name, bug.about)?;
        }
        Ok(())
    }
}
