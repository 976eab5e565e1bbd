//! A copy of the checkout in which mutants are built and tried, one at a time.
//!
//! A mutant costs one build of the binary, and then trials until one fails. The tests of the
//! command line come first and are built once, since they reach a mutant through the binary. Only a
//! mutant that gets past them pays for building the unit tests, and then for the gate.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use super::area::Group;
use super::mutant::{Fate, Mutant};
use super::trial::{Trial, UNOPTIMISED, trials_of};
use crate::{cargo, checkout, root, stdout_of};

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

impl Bench {
    /// Fails unless every trial of these groups passes with no mutant.
    pub fn prepare(
        home: &Path,
        number: usize,
        groups: &BTreeSet<Group>,
        baseline: &Baseline,
    ) -> anyhow::Result<Bench> {
        let mut bench = Bench {
            dir: home.join(number.to_string()),
            trials: Vec::new(),
        };
        bench
            .copy_the_checkout()
            .with_context(|| format!("cannot fill {}", bench.dir.display()))?;
        let mut trials = Vec::new();
        for &group in groups {
            trials.extend(trials_of(group, |targets| bench.build_tests(targets))?);
        }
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
        self.build_for(trial)?;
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
        ensure!(!programs.is_empty(), "no test matches {targets}");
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
                .any(|line| line.starts_with(&mutant.file) && line.contains(": error"));
            ensure!(is_in_the_source, "cannot build {}:\n{errors}", mutant.name);
            return Ok(Fate::Unviable);
        }
        let groups = mutant.groups();
        for trial in self.trials.iter().filter(|it| groups.contains(&it.group)) {
            self.build_for(trial)?;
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

    /// A slow build must not pass for a mutant that hangs.
    fn build_for(&self, trial: &Trial) -> anyhow::Result<()> {
        if let Some(arguments) = trial.build() {
            stdout_of(self.cargo().args(arguments).arg("--no-run"))?;
        }
        Ok(())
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
