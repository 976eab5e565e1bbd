//! Coverage-guided fuzzing: every `cargo fuzz` target, for a fixed time, on a corpus that is kept.

use std::fs;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, ensure};
use crash_replay::Verdict;
use crashgate_gate::report::evidence::{Evidence, Job, Table};
use crashgate_gate::report::text::grouped;
use serde_json::json;

use crate::lines::{Counter, Lines, Tools};
use crate::{cargo, root, stdout_of, wrapper};

/// An input that takes longer than this is reported as a hang.
const INPUT_SECONDS_MAX: u32 = 120;
/// Keeps a command line far below the system's limit.
const INPUTS_PER_COMMAND: usize = 500;
const ABOUT: &str = "Edges are those that libFuzzer saw reached in the crate that holds the store and its harness. \
The model, the search and SQLite's C code are not instrumented, and no sanitizer is on. A sequence is compared with the \
model after each step. Unless it has wide values, up to 3 of its crash states are then judged; for events, that is done \
for one sequence in 32.";

#[derive(clap::Args)]
pub struct Args {
    /// How long to run each target
    #[arg(long, value_name = "N", default_value = "300")]
    seconds: NonZero<u32>,
    /// Where each target's inputs are kept between runs [default: fuzz/corpus]
    #[arg(long, value_name = "DIR")]
    corpus: Option<PathBuf>,
    /// How many targets to run at once [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
    /// Also measure which lines of the store the corpus reaches
    #[arg(long)]
    lines: bool,
    #[command(flatten)]
    tools: Tools,
    /// Options for `cargo fuzz build` and `run`, such as --dev
    #[arg(last = true, value_name = "OPTION")]
    options: Vec<String>,
}

#[derive(Debug, Default, PartialEq)]
struct Figures {
    executions: u64,
    edges: u64,
    corpus: u64,
    /// Absent unless it ran for all of its time.
    seconds: Option<u64>,
    /// Where libFuzzer saved an input that fails.
    failing_input: Option<String>,
}

impl Figures {
    fn from_log(log: &str) -> Figures {
        let last_after = |label: &str| log.rsplit_once(label).map(|(_, rest)| rest.trim_start());
        let number = |label| {
            last_after(label)?
                .split(|c: char| !c.is_ascii_digit())
                .next()?
                .parse()
                .ok()
        };
        Figures {
            executions: number("stat::number_of_executed_units:").unwrap_or(0),
            edges: number(" cov:").unwrap_or(0),
            corpus: number(" corp:").unwrap_or(0),
            seconds: number(" runs in "),
            failing_input: last_after("Test unit written to")
                .and_then(|rest| rest.lines().next())
                .map(Into::into),
        }
    }
}

pub fn run(args: &Args) -> anyhow::Result<Evidence> {
    let listed =
        stdout_of(cargo(root()).args(["fuzz", "list"])).context("is cargo-fuzz installed?")?;
    stdout_of(&mut args.cargo_fuzz("build")?)?;
    let counter = args.lines.then(|| Counter::build(&args.tools));
    let counter = counter.transpose()?;
    let corpus = args
        .corpus
        .as_ref()
        .map_or(Ok(root().join("fuzz/corpus")), std::path::absolute)?;
    let jobs = args
        .jobs
        .map_or_else(std::thread::available_parallelism, Ok)?;
    let (waiting, results) = (Mutex::new(listed.lines()), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..jobs.get() {
            scope.spawn(|| {
                while let Some(target) = next() {
                    let result = args.run_target(target, &corpus.join(target));
                    results
                        .lock()
                        .unwrap()
                        .push(result.map(|figures| (target, figures)));
                }
            });
        }
    });
    let mut results = results
        .into_inner()
        .expect("no thread panicked")
        .into_iter()
        .collect::<anyhow::Result<Vec<_>>>()?;
    results.sort_by_key(|(target, _)| *target);
    let mut evidence = evidence(args.seconds.get(), &results);
    // An input that fails would end the count.
    if let Some(counter) = counter.filter(|_| evidence.verdict == Verdict::Pass) {
        let lines = lines_reached(counter, listed.lines(), &corpus)?;
        evidence.summary += &format!(" Their corpus reaches {lines}.");
        evidence.command += " --lines";
    }
    if !args.options.is_empty() {
        evidence.command += &format!(" -- {}", args.options.join(" "));
    }
    Ok(evidence)
}

/// Runs each input that was kept once more. Given files, libFuzzer does just that.
fn lines_reached<'a>(
    mut counter: Counter,
    targets: impl Iterator<Item = &'a str>,
    corpus: &Path,
) -> anyhow::Result<Lines> {
    for target in targets {
        let inputs = fs::read_dir(corpus.join(target))?.map(|entry| Ok(entry?.path()));
        let inputs = inputs.collect::<std::io::Result<Vec<_>>>()?;
        for some in inputs.chunks(INPUTS_PER_COMMAND) {
            let output = counter.command(target).args(some).output()?;
            let log = String::from_utf8_lossy(&output.stderr);
            ensure!(
                output.status.success(),
                "{target} fails on its corpus:\n{log}"
            );
        }
    }
    counter.lines()
}

impl Args {
    fn cargo_fuzz(&self, verb: &str) -> anyhow::Result<Command> {
        let mut command = cargo(root());
        command
            .args(["fuzz", verb, "--sanitizer", "none"])
            // Cargo cannot tell this build from one by plain `cargo fuzz`.
            .args(["--target-dir", "target/fuzz"])
            .args(&self.options);
        // The default, a commit stamp, would rebuild every target whenever HEAD moves.
        command.env("CRASHGATE_COMMIT", "unknown");
        wrapper::guide_fuzzer(&mut command)?;
        Ok(command)
    }

    fn run_target(&self, target: &str, corpus: &Path) -> anyhow::Result<Figures> {
        fs::create_dir_all(corpus)
            .with_context(|| format!("cannot create {}", corpus.display()))?;
        for (number, seed) in seeds(target).iter().enumerate() {
            fs::write(corpus.join(format!("seed-{number}")), seed)?;
        }
        let limits = [
            format!("-max_total_time={}", self.seconds),
            format!("-timeout={INPUT_SECONDS_MAX}"),
        ];
        let mut command = self.cargo_fuzz("run")?;
        let output = command
            .arg(target)
            .arg(corpus)
            .args(["--", "-print_final_stats=1"])
            .args(limits)
            .output()?;
        let log = String::from_utf8_lossy(&output.stderr);
        let mut figures = Figures::from_log(&log);
        if !output.status.success() {
            figures.seconds = None;
            eprintln!("{log}");
        }
        eprintln!(
            "{target}: {} executions, {} edges",
            grouped(figures.executions),
            grouped(figures.edges)
        );
        Ok(figures)
    }
}

/// A target that reads its input as a sequence of operations needs none.
fn seeds(target: &str) -> Vec<Vec<u8>> {
    match target.strip_suffix("_bytes") {
        Some(layout) => crashgate::subjects::matrix().seeds(layout),
        None if target == "json" => crashgate::subjects::matrix()
            .seeds("queue")
            .concat()
            .split(|&byte| byte == b'\n')
            .map(Vec::from)
            .collect(),
        None => Vec::new(),
    }
}

fn evidence(seconds: u32, results: &[(&str, Figures)]) -> Evidence {
    let failure = |(target, it): &(&str, Figures)| {
        let input = Path::new(it.failing_input.as_ref()?);
        Some(format!(
            "{target} fails on {}",
            input.strip_prefix(root()).unwrap_or(input).display()
        ))
    };
    let failures: Vec<_> = results.iter().filter_map(failure).collect();
    let unfinished = results
        .iter()
        .filter(|(_, it)| it.seconds.is_none() || it.edges == 0);
    let gaps = unfinished
        .map(|(target, _)| format!("{target} did not run for all of its time, with coverage"));
    let gaps = gaps
        .chain(results.is_empty().then(|| "there is no target".into()))
        .collect();
    let summary = format!(
        "{} executions of {} targets, given {seconds} s each; {} failed. To pass, no input may cause a panic or a hang.",
        grouped(results.iter().map(|(_, it)| it.executions).sum()),
        results.len(),
        failures.len()
    );
    let rows = results.iter().map(|(target, it)| {
        let seconds = it
            .seconds
            .map_or(json!("cut short"), |seconds| json!(seconds));
        [
            json!(target),
            seconds,
            json!(it.executions),
            json!(it.edges),
            json!(it.corpus),
        ]
    });
    let mut evidence = Evidence::new(Job::Fuzz, failures, gaps);
    (evidence.summary, evidence.command) =
        (summary, format!("cargo xtask fuzz --seconds {seconds}"));
    evidence.tables.push(Table::new(
        ABOUT,
        ["Target", "Seconds", "Executions", "Edges", "Corpus"],
        rows,
    ));
    evidence
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROGRESS: &str =
        "#2\tINITED cov: 10 ft: 11 corp: 1/1b\n#90\tNEW    cov: 412 ft: 900 corp: 31/2Kb lim: 4\n";

    #[test]
    fn only_a_run_that_ends_by_the_clock_passes() {
        let verdict = |end: &str| {
            evidence(
                5,
                &[("json", Figures::from_log(&format!("{PROGRESS}{end}")))],
            )
            .verdict
        };
        let done = "Done 95 runs in 6 second(s)\nstat::number_of_executed_units: 95\n";
        let figures = Figures {
            executions: 95,
            edges: 412,
            corpus: 31,
            seconds: Some(6),
            failing_input: None,
        };
        assert_eq!(Figures::from_log(&format!("{PROGRESS}{done}")), figures);
        assert_eq!(verdict(done), Verdict::Pass);
        assert_eq!(
            verdict("artifact_prefix='a/'; Test unit written to a/crash-1\n"),
            Verdict::Fail
        );
        assert_eq!(
            verdict("==1== libFuzzer: run interrupted; exiting\n"),
            Verdict::Incomplete
        );
    }
}
