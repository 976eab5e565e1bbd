//! The builder that a test calls.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arbitrary::{Arbitrary, Unstructured};
use crash_replay::{FaultKind, ModelSet};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::black_box::Subject;
use super::plan::{self, Draw, DrawOp};
use crate::context::Context;
use crate::error::Result;
use crate::report::{Profile, Report, Suite};
use crate::subprocess;
use crate::suites::tally::Tally;
use crate::trial::Trial;

/// In the package's folder, which is where `cargo test` runs.
const REGRESSIONS_DEFAULT: &str = "crashgate-regressions";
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
    pub(super) draw: Draw<S::Op>,
    pub(super) profile: Profile,
    pub(super) seed: u64,
    pub(super) models: ModelSet,
    pub(super) scale: f64,
    pub(super) has_races: bool,
    pub(super) tears_sectors: bool,
    pub(super) history: Option<usize>,
    pub(super) must_reach: Vec<String>,
    /// Each with the reason.
    pub(super) skipped: Vec<(Skipped, String)>,
    pub(super) baseline: Option<PathBuf>,
    pub(super) regressions: PathBuf,
    pub(super) claim: Option<String>,
    pub(super) timeout: Duration,
}

/// Something that a test leaves out.
#[derive(PartialEq)]
pub(super) enum Skipped {
    Suite(Suite),
    Check(Suite, String),
    Fault(FaultKind),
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

    fn drawing(op: DrawOp<S::Op>) -> Self {
        Gate {
            draw: Draw {
                op,
                is_created_first: false,
            },
            profile: Profile::Quick,
            seed: 1,
            models: ModelSet::ALL,
            scale: 1.0,
            has_races: false,
            tears_sectors: false,
            history: None,
            must_reach: Vec::new(),
            skipped: Vec::new(),
            baseline: None,
            regressions: REGRESSIONS_DEFAULT.into(),
            claim: None,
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
        self.skipped.push((Skipped::Suite(suite), reason.into()));
        self
    }

    /// Leaves out one check, by the name that the report's last table gives it.
    pub fn skip_check(mut self, suite: Suite, name: &str, reason: &str) -> Self {
        let check = Skipped::Check(suite, name.into());
        self.skipped.push((check, reason.into()));
        self
    }

    /// Leaves out one kind of fault.
    pub fn skip_fault(mut self, kind: FaultKind, reason: &str) -> Self {
        self.skipped.push((Skipped::Fault(kind), reason.into()));
        self
    }

    /// Lets every new store be made, and be durable, before any crash or fault strikes.
    pub fn create_without_failures(mut self) -> Self {
        self.draw.is_created_first = true;
        self
    }

    /// Also stops writes inside a sector, which disks promise not to do and some stores promise to survive.
    pub fn tear_sectors(mut self) -> Self {
        self.tears_sectors = true;
        self
    }

    /// The most steps that lead up to a crash. The default is 40, 100 or 300, by the profile.
    pub fn history(mut self, steps: usize) -> Self {
        self.history = Some(steps);
        self
    }

    /// Makes the run incomplete unless the harness calls [`Env::note`](crate::Env::note) with this `place`.
    pub fn must_reach(mut self, place: &str) -> Self {
        self.must_reach.push(place.into());
        self
    }

    /// Accepts the findings that `file` lists. Every run writes such a `baseline.json` beside its report.
    pub fn baseline(mut self, file: impl Into<PathBuf>) -> Self {
        self.baseline = Some(file.into());
        self
    }

    /// The folder whose saved findings run first. The default is `crashgate-regressions`, if that is there.
    pub fn regressions(mut self, folder: impl Into<PathBuf>) -> Self {
        self.regressions = folder.into();
        self
    }

    /// Says what a pass shows, in a sentence that reports give beside the verdict.
    pub fn claim(mut self, sentence: &str) -> Self {
        self.claim = Some(sentence.into());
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
        or_panic(self.try_run(None))
    }

    /// Runs one finding on today's code, given its JSON. The `test.rs` in a finding's folder calls this.
    ///
    /// # Panics
    /// If that is no finding of this subject.
    #[track_caller]
    pub fn replay(finding: &str) -> Report {
        let no_operations = Arc::new(|_: &mut Unstructured<'_>| Err(arbitrary::Error::EmptyChoose));
        or_panic(Gate::<S>::drawing(no_operations).try_run(Some(finding)))
    }

    pub(super) fn skips(&self, suite: Suite) -> bool {
        (self.skipped.iter()).any(|(skipped, _)| *skipped == Skipped::Suite(suite))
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
        let context = &Context {
            scope: or_panic(self.scope()).0,
            ..Context::default()
        };
        for (generator, trial, suite) in trials {
            // Bytes that spell no case are no finding.
            if let Ok(case) = generator.spell(input)
                && !self.skips(suite)
                && let Err(stop) = subprocess::run(&trial, &case, context, &mut Tally::default())
            {
                panic!("{stop}");
            }
        }
    }
}

#[track_caller]
fn or_panic<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("the gate cannot run: {error}"),
    }
}
