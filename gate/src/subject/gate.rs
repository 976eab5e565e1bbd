//! The builder that a test calls.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arbitrary::{Arbitrary, Unstructured};
use crash_replay::ModelSet;
use crash_replay::check::FINDING_FILE;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::black_box::{BlackBox, Subject};
use super::harness::{self, setting};
use super::plan::{self, DrawOp, Planner};
use super::watchdog;
use crate::bugs::PlantedBug;
use crate::child::{Work, WorkKind};
use crate::context::{Context, Host};
use crate::error::Result;
use crate::job::Job;
use crate::report::{Profile, Report, Selection, Suite, command_of_test};
use crate::run::Run;
use crate::saved::SavedFinding;
use crate::serve::serve;
use crate::suites::tally::Tally;
use crate::trial::Trial;

/// Far above any real call, so that only a hang reaches it on a loaded machine.
const TIMEOUT_DEFAULT: Duration = Duration::from_secs(30);

/// Checks a [`Subject`] against its model, through crashes, I/O faults, kills and junk.
///
/// ```no_run
/// use std::fs::{self, File};
/// use std::path::PathBuf;
///
/// use crashgate_gate::{Env, Gate, Result, Subject};
///
/// /// A file that holds one byte.
/// struct Setting;
///
/// impl Subject for Setting {
///     type Op = u8;
///     type Store = PathBuf;
///     type Model = Vec<u8>;
///
///     fn open(env: &Env) -> Result<PathBuf> {
///         Ok(env.path().to_owned())
///     }
///
///     fn apply(dir: &mut PathBuf, value: &u8) -> Result<()> {
///         fs::write(dir.join("new"), [*value])?;
///         File::open(dir.join("new"))?.sync_all()?;
///         fs::rename(dir.join("new"), dir.join("value"))?;
///         Ok(File::open(dir)?.sync_all()?)
///     }
///
///     fn step(model: &mut Vec<u8>, value: &u8) {
///         *model = vec![*value];
///     }
///
///     fn observe(dir: &mut PathBuf) -> Result<Vec<u8>> {
///         match fs::exists(dir.join("value"))? {
///             true => Ok(fs::read(dir.join("value"))?),
///             false => Ok(Vec::new()),
///         }
///     }
/// }
///
/// Gate::<Setting>::new().run().assert_pass();
/// ```
///
/// The store runs in child processes, each of which runs the same test again as far as
/// [`run`](Gate::run). So give each subject a test of its own, and do nothing slow before that call.
///
/// These environment variables override the builder, so that CI can vary one test:
///
/// | Variable | Does |
/// | --- | --- |
/// | `CRASHGATE_PROFILE` | `quick`, `ci` or `nightly` |
/// | `CRASHGATE_SEED` | Decides every random choice |
/// | `CRASHGATE_SHARD` | `K/N` does one part of the run |
/// | `CRASHGATE_OUT` | Each test writes its report into a folder of its own below this one |
/// | `CRASHGATE_REPLAY` | Runs only the finding in this folder, and writes no report. A test of another subject fails |
pub struct Gate<S: Subject> {
    draw: DrawOp<S::Op>,
    profile: Profile,
    seed: u64,
    models: ModelSet,
    scale: f64,
    has_races: bool,
    /// Each with the reason.
    skipped: Vec<(Suite, String)>,
    timeout: Duration,
}

impl<S: Subject> Default for Gate<S>
where
    S::Op: for<'a> Arbitrary<'a>,
{
    fn default() -> Self {
        Gate::new()
    }
}

impl<S: Subject> Gate<S> {
    /// A gate whose operations come from their `Arbitrary`.
    pub fn new() -> Self
    where
        S::Op: for<'a> Arbitrary<'a>,
    {
        Gate::drawing(Arc::new(|u| u.arbitrary()))
    }

    /// A gate whose operations come from a proptest strategy. Each thread makes its own.
    pub fn with_strategy<T: Strategy<Value = S::Op>>(
        strategy: impl Fn() -> T + Send + Sync + 'static,
    ) -> Self {
        Gate::drawing(Arc::new(move |u: &mut Unstructured<'_>| {
            let mut runner = TestRunner::new(Config {
                rng_seed: RngSeed::Fixed(u.arbitrary()?),
                ..Config::default()
            });
            match strategy().new_tree(&mut runner) {
                Ok(tree) => Ok(tree.current()),
                Err(_rejected) => Err(arbitrary::Error::IncorrectFormat),
            }
        }))
    }

    fn drawing(draw: DrawOp<S::Op>) -> Self {
        Gate {
            draw,
            profile: Profile::Quick,
            seed: 1,
            models: ModelSet::ALL,
            scale: 1.0,
            has_races: false,
            skipped: Vec::new(),
            timeout: TIMEOUT_DEFAULT,
        }
    }

    /// How much to do. The default is [`Profile::Quick`].
    pub fn profile(mut self, profile: Profile) -> Self {
        self.profile = profile;
        self
    }

    /// Multiplies the number of sequences that each check tries, for a store that is slow or fast.
    ///
    /// # Panics
    /// Unless `factor` is above 0.
    pub fn scale(mut self, factor: f64) -> Self {
        assert!(factor > 0.0 && factor.is_finite(), "a scale is above 0");
        self.scale = factor;
        self
    }

    /// Decides every random choice. The default is 1.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Crashes under only these file system models. The default is all of them.
    pub fn models(mut self, models: impl IntoIterator<Item = crash_replay::Model>) -> Self {
        self.models = models.into_iter().collect();
        self
    }

    /// Also races two processes. Each opens the store, makes one operation or a read, and closes it.
    ///
    /// A simulated store runs under loom, where a lock that another holds is always waited for. Any other runs
    /// as real processes, and may refuse one of them: that operation must then be whole or absent.
    pub fn races(mut self) -> Self {
        self.has_races = true;
        self
    }

    /// Leaves a suite out. The report gives the `reason` under "Not checked".
    pub fn skip(mut self, suite: Suite, reason: &str) -> Self {
        self.skipped.push((suite, reason.into()));
        self
    }

    /// How long one call into the store may take before it counts as a hang. The default is 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Runs every check, prints a summary, and writes the report and findings into
    /// `target/debug/crashgate-out/<the test's name>`.
    ///
    /// # Panics
    /// If a setting is not valid, or the report cannot be written. A violation is no panic: see
    /// [`Report::assert_pass`].
    #[track_caller]
    pub fn run(&self) -> Report {
        match self.try_run() {
            Ok(report) => report,
            Err(error) => panic!("the gate cannot run: {error}"),
        }
    }

    /// The body of a `cargo fuzz` target. The input spells a sequence, which is compared with the
    /// model and then has junk put into its files. On the simulated disk it is crashed too.
    ///
    /// # Panics
    /// On a violation, which is how a fuzzer learns of it.
    pub fn fuzz(&self, input: &[u8]) {
        let trials = [
            (
                plan::usual_cases::<S>(&self.draw),
                Trial::FuzzedSequence,
                Suite::Model,
            ),
            (
                plan::cases_with_junk::<S>(&self.draw),
                Trial::Junk,
                Suite::Fuzz,
            ),
        ];
        for (generator, trial, suite) in trials {
            // Bytes that spell no case are no finding.
            if let Ok(case) = generator.spell(input)
                && !self.skips(suite)
                && let Err(stop) = trial.run_here(&case, &Context::default(), &mut Tally::default())
            {
                panic!("{stop}");
            }
        }
    }

    fn try_run(&self) -> Result<Report> {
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
        let context = Context::new(&host, name);
        if let Some(work) = Work::of_this_process()? {
            self.serve(work, context)?;
            // The rest of the test is the parent's to run.
            std::process::exit(0);
        }

        let selection = self.selection(name, test)?;
        if let Some(folder) = setting::<PathBuf>("CRASHGATE_REPLAY")? {
            let run = self.plan_replay(&folder, &selection)?;
            return Ok(run.execute(&host, |_, _, _| {}));
        }
        let mut report = self
            .plan(&selection, &context)?
            .execute(&host, |_, _, _| {});
        let written = report.write(&out);
        written.map_err(|error| format!("cannot write to {}: {error}", out.display()))?;
        println!("{report}Report: {}", out.join("REPORT.md").display());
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
        // The recorder times its own child, and would hold each sync for a thread that sleeps.
        if !matches!(work.kind, WorkKind::Operations) {
            watchdog::arm(self.timeout);
        }
        Ok(serve::<BlackBox<S>>(work, &context)?)
    }

    fn skips(&self, suite: Suite) -> bool {
        self.skipped.iter().any(|(skipped, _)| *skipped == suite)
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

    fn plan(&self, selection: &Selection, context: &Context) -> Result<Run> {
        let planner = Planner::<S> {
            selection,
            context,
            draw: &self.draw,
            scale: self.scale,
            has_races: self.has_races,
        };
        let mut project = harness::project();
        project
            .not_checked
            .extend(planner.not_checked().into_iter().map(String::from));
        for (suite, reason) in &self.skipped {
            project
                .not_checked
                .push(format!("The {suite} suite was skipped: {reason}"));
        }
        let shard = setting("CRASHGATE_SHARD")?;
        let mut run = Run::new(Report::new(project, selection.clone(), shard));
        // The hunts come last: they depend on what the store did, and must not move any check to
        // another shard.
        run.add(&context.layout, planner.checks(), None);
        run.add(&context.layout, planner.hunts(), None);
        Ok(run)
    }

    /// The test may have been renamed, so any test of the finding's subject can replay it.
    fn plan_replay(&self, folder: &Path, selection: &Selection) -> Result<Run> {
        let file = folder.join(FINDING_FILE);
        let cannot_read =
            |error: &dyn std::fmt::Display| format!("cannot read {}: {error}", file.display());
        let bytes = fs::read(&file).map_err(|error| cannot_read(&error))?;
        let saved: SavedFinding =
            serde_json::from_slice(&bytes).map_err(|error| cannot_read(&error))?;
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
        let job = Job::replaying::<BlackBox<S>>(&saved).map_err(|error| cannot_read(&error))?;
        let mut run = Run::new(Report::new(harness::project(), selection, None));
        run.add(&finding.layout, vec![job], None);
        Ok(run)
    }
}
