//! A copy of the checkout in which mutants are built and tried, one at a time.
//!
//! A mutant costs one unoptimised build of the binary, and then trials until one fails. The tests of the
//! command line come first and are built once, since they reach a mutant through the binary. Only a
//! mutant that gets past them pays for building the unit tests, and then for the gate.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use super::mutant::{Fate, LAYOUTS, Mutant};
use crate::{cargo, checkout, root, stdout_of};

const SUITES: [&str; 5] = ["model", "fuzz", "faults", "crash", "locks"];
const TESTS_OF_ALL_LAYOUTS: [&str; 2] = ["hostile_hosts", "upgrades"];
/// Dependencies stay optimised, and as they are in the checkout's own build.
const UNOPTIMISED: &str = "--config=profile.dev.package.crashgate.opt-level=0";
/// A mutant may loop while it allocates or writes.
const LIMITS: [&str; 3] = ["--data=6000000000", "--fsize=4000000000", "--core=0"];
const BASELINE_TIME_MAX: Duration = Duration::from_secs(1800);

pub struct Bench {
    dir: PathBuf,
    trials: Vec<Trial>,
}

/// How long a trial takes with no mutant, or why it fails.
type Cost = OnceLock<Result<Duration, String>>;

/// Each trial's cost, by its name. The benches share the work of finding out.
#[derive(Default)]
pub struct Baseline(Mutex<BTreeMap<String, Arc<Cost>>>);

/// Trials run in this order, and within a stage the cheapest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    CommandLine,
    Unit,
    Rest,
}

struct Trial {
    name: String,
    stage: Stage,
    /// `None` if it bears on every mutant.
    layout: Option<&'static str>,
    words: Vec<String>,
    /// How long it takes with no mutant.
    cost: Duration,
}

impl Trial {
    /// Cargo's arguments, if it has to build tests anew.
    fn build(&self) -> Option<impl Iterator<Item = &String>> {
        let (program, arguments) = self.words.split_first()?;
        (program == env!("CARGO")).then(|| arguments.iter().take_while(|word| *word != "--"))
    }
}

impl Bench {
    /// Fails unless every trial of these layouts passes with no mutant.
    pub fn prepare(
        home: &Path,
        number: usize,
        layouts: &[&'static str],
        baseline: &Baseline,
    ) -> anyhow::Result<Bench> {
        let mut bench = Bench {
            dir: home.join(number.to_string()),
            trials: Vec::new(),
        };
        bench
            .copy_the_checkout()
            .with_context(|| format!("cannot fill {}", bench.dir.display()))?;
        let mut trials = bench.plan(layouts)?;
        if number % 2 == 1 {
            trials.reverse(); // So that two benches meet in the middle.
        }
        for trial in &mut trials {
            let cost = baseline
                .0
                .lock()
                .unwrap()
                .entry(trial.name.clone())
                .or_default()
                .clone();
            let cost =
                cost.get_or_init(|| bench.cost_of(trial).map_err(|error| format!("{error:#}")));
            trial.cost = cost.clone().map_err(anyhow::Error::msg)?;
        }
        trials.sort_by_key(|trial| (trial.stage, trial.cost));
        bench.trials = trials;
        Ok(bench)
    }

    fn cost_of(&self, trial: &Trial) -> anyhow::Result<Duration> {
        if trial.build().is_some() {
            // A mutant would make it rebuild.
            let library = self.dir.join("src/lib.rs");
            fs::write(&library, fs::read(&library)?)?;
        }
        let started = Instant::now();
        ensure!(
            self.passes(trial, BASELINE_TIME_MAX)?,
            "with no mutant, {} fails; see {}",
            trial.name,
            self.log().display()
        );
        eprintln!("baseline: {} takes {:.1?}", trial.name, started.elapsed());
        Ok(started.elapsed())
    }

    fn copy_the_checkout(&self) -> anyhow::Result<()> {
        let listing = [
            "ls-files",
            "-z",
            "--cached",
            "--others",
            "--exclude-standard",
        ];
        let files = checkout::git(root(), &listing).context("git cannot list the checkout")?;
        for entry in fs::read_dir(&self.dir).into_iter().flatten() {
            let path = entry?.path();
            if path.is_dir() && !path.ends_with("target") {
                fs::remove_dir_all(path)?;
            }
        }
        for file in files.split('\0').filter(|file| root().join(file).is_file()) {
            let copy = self.dir.join(file);
            fs::create_dir_all(copy.parent().unwrap_or(&self.dir))?;
            fs::copy(root().join(file), copy)?;
        }
        // The build that made this program has most dependencies ready.
        let (ours, theirs) = (std::env::current_exe()?, self.dir.join("target/debug"));
        if !theirs.exists() {
            fs::create_dir_all(&theirs)?;
            let parts = [".fingerprint", "build", "deps"].map(|part| ours.with_file_name(part));
            stdout_of(
                Command::new("cp")
                    .arg("-a")
                    .args(parts.iter().filter(|it| it.exists()))
                    .arg(theirs),
            )?;
        }
        Ok(())
    }

    fn plan(&self, layouts: &[&'static str]) -> anyhow::Result<Vec<Trial>> {
        let mut trials = Vec::new();
        let mut add = |name: String, stage, layout, words: &[&[&str]]| {
            let words = words.concat().into_iter().map(String::from).collect();
            trials.push(Trial {
                name,
                stage,
                layout,
                words,
                cost: Duration::ZERO,
            });
        };
        let ignored = has_golden_files().then_some("--include-ignored");
        let cargo_test = [env!("CARGO"), "test", UNOPTIMISED, "--quiet"];
        for &layout in layouts {
            let targets = format!("--test={layout}*");
            for (name, program) in self.build_tests(&targets)? {
                add(
                    format!("tests/{name}"),
                    Stage::CommandLine,
                    Some(layout),
                    &[&[&program, "--quiet"], ignored.as_slice()],
                );
            }
            for suite in SUITES {
                let gate = [
                    "target/debug/crashgate",
                    "verify",
                    "--jobs=1",
                    "--out=tmp/out",
                ];
                let choice = ["--layout", layout, "--suite", suite];
                add(
                    format!("the gate's {suite} suite on {layout}"),
                    Stage::Rest,
                    Some(layout),
                    &[&gate, &choice],
                );
            }
            let words = [&cargo_test[..], &[&targets, "--"], ignored.as_slice()];
            add(
                format!("the library tests of {layout}"),
                Stage::Rest,
                Some(layout),
                &words,
            );
        }
        for target in TESTS_OF_ALL_LAYOUTS {
            for (name, program) in self.build_tests(&format!("--test={target}"))? {
                add(
                    format!("tests/{name}"),
                    Stage::CommandLine,
                    None,
                    &[&[&program, "--quiet"]],
                );
            }
        }
        self.build_tests("--lib")?;
        add(
            "unit tests".into(),
            Stage::Unit,
            None,
            &[&cargo_test, &["--lib", "--", "store::", "disk::", "json::"]],
        );
        Ok(trials)
    }

    /// Each test target's name, and a copy of its program that later builds leave alone.
    fn build_tests(&self, targets: &str) -> anyhow::Result<Vec<(String, String)>> {
        let messages = stdout_of(
            self.cargo()
                .args(["test", UNOPTIMISED, "--quiet", "--no-run", targets])
                .arg("--message-format=json-render-diagnostics"),
        )?;
        let mut programs = Vec::new();
        for message in messages
            .lines()
            .map(serde_json::from_str::<serde_json::Value>)
        {
            let message = message?;
            if let (Some(program), Some(name)) =
                (message["executable"].as_str(), message["target"]["name"].as_str())
                && message["target"]["kind"][0] == "test"
                // The model has tests of the same names.
                && message["manifest_path"].as_str().map(Path::new) == Some(&self.dir.join("Cargo.toml"))
            {
                let copy = format!("target/tests-of-{name}");
                fs::copy(program, self.dir.join(&copy))?;
                programs.push((name.into(), copy));
            }
        }
        ensure!(
            targets == "--lib" || !programs.is_empty(),
            "no test matches {targets}"
        );
        Ok(programs)
    }

    pub fn try_mutant(&self, mutant: &Mutant) -> anyhow::Result<Fate> {
        let file = self.dir.join(&mutant.file);
        let source = fs::read_to_string(&file)?;
        fs::write(&file, mutant.applied_to(&source))?;
        let fate = self.fate(mutant);
        fs::write(&file, source)?;
        fate
    }

    fn fate(&self, mutant: &Mutant) -> anyhow::Result<Fate> {
        let build = self
            .cargo()
            .args([
                "build",
                UNOPTIMISED,
                "--bin=crashgate",
                "--message-format=short",
            ])
            .output()?;
        if !build.status.success() {
            // A full disk must not pass for an unviable mutant.
            let errors = String::from_utf8_lossy(&build.stderr);
            let is_in_the_source = errors
                .lines()
                .any(|line| line.starts_with("src/") && line.contains(": error"));
            ensure!(is_in_the_source, "cannot build {}:\n{errors}", mutant.name);
            return Ok(Fate::Unviable);
        }
        let bears = |trial: &&Trial| {
            trial
                .layout
                .zip(mutant.layout())
                .is_none_or(|(ours, its)| ours == its)
        };
        for trial in self.trials.iter().filter(bears) {
            // A slow build must not pass for a mutant that hangs.
            if let Some(arguments) = trial.build() {
                stdout_of(
                    self.cargo()
                        .args(arguments)
                        .arg("--no-run")
                        .arg("--message-format=json"),
                )?;
            }
            let (started, limit) = (Instant::now(), trial.cost * 4 + Duration::from_secs(10));
            if !self.passes(trial, limit)? {
                let by = trial.name.clone();
                return Ok(if started.elapsed() < limit {
                    Fate::Caught { by }
                } else {
                    Fate::TimedOut { by }
                });
            }
        }
        Ok(Fate::Survived)
    }

    fn passes(&self, trial: &Trial, limit: Duration) -> anyhow::Result<bool> {
        let scratch = self.dir.join("tmp");
        fs::create_dir_all(&scratch)?;
        let log = fs::File::create(self.log())?;
        // `timeout` starts a process group, and kills all of it.
        let mut command = self.inside(Command::new("timeout"));
        command
            .arg("--signal=KILL")
            .arg(limit.as_secs_f64().to_string())
            .arg("prlimit")
            .args(LIMITS);
        command
            .args(&trial.words)
            .env("TMPDIR", &scratch)
            .env("RUST_TEST_THREADS", "2");
        let status = command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .status()?;
        // A mutant may leave folders that cannot be entered. Later trials make their own beside them.
        _ = fs::remove_dir_all(scratch);
        Ok(status.success())
    }

    fn cargo(&self) -> Command {
        self.inside(cargo(Path::new(".")))
    }

    fn inside(&self, mut command: Command) -> Command {
        command
            .current_dir(&self.dir)
            .env("CARGO_TARGET_DIR", self.dir.join("target"))
            .env("CARGO_INCREMENTAL", "1");
        command
    }

    fn log(&self) -> PathBuf {
        self.dir.join("last-trial.log")
    }
}

/// The tests on golden files are ignored unless they are told where those are.
pub fn has_golden_files() -> bool {
    std::env::var_os("CRASHGATE_SHARED").is_some()
}

/// The layouts whose trials these mutants need.
pub fn layouts_for(mutants: &[Mutant]) -> Vec<&'static str> {
    let is_needed = |layout: &&str| {
        mutants
            .iter()
            .any(|it| it.layout().is_none_or(|its| its == *layout))
    };
    LAYOUTS.into_iter().filter(is_needed).collect()
}
