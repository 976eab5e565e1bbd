//! The lines of the store that the gate reaches, with no test beside it.
//!
//! Only the `crashgate` crate is instrumented, since counters in the search and the models would slow the
//! gate down and say nothing of the store. Stable cargo has no flags for one crate, so this program also
//! serves as its wrapper round rustc.

use std::collections::BTreeMap;
use std::env;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use crashgate_gate::report::evidence::{Evidence, Job, Table};
use crashgate_gate::report::text::grouped;
use serde_json::json;

use crate::{cargo, root, stdout_of};

const WRAPPER_VARIABLE: &str = "CRASHGATE_WRAPS_RUSTC";
const STORE: &str = "src/store/";
const PERCENT_MIN: f64 = 98.0;
const ABOUT: &str = "The lines of src/store that no check reached, in a run with no unit test. Planted bugs were switched \
on in parts of that run. A line that was reached may still hide a bug that no check would notice.";

#[derive(clap::Args)]
pub struct Args {
    /// The profile of the gate
    #[arg(long, default_value = "ci", value_parser = ["quick", "ci", "nightly"])]
    profile: String,
    /// The folder with llvm-cov and llvm-profdata, of the LLVM version that `rustc -vV` names [default: found on PATH]
    #[arg(long, value_name = "DIR")]
    llvm: Option<PathBuf>,
}

/// By file, how often each line with code ran.
type Counts = BTreeMap<String, BTreeMap<u64, u64>>;

/// Does not return if cargo started this process in place of rustc.
pub fn become_rustc_if_asked() {
    if env::var_os(WRAPPER_VARIABLE).is_none() {
        return;
    }
    let mut arguments = env::args_os().skip(1);
    let mut rustc = Command::new(arguments.next().expect("cargo names rustc first"));
    rustc.args(arguments);
    if env::var("CARGO_CRATE_NAME").is_ok_and(|name| name == "crashgate") {
        rustc.arg("-Cinstrument-coverage");
    }
    panic!("cannot run rustc: {}", rustc.exec());
}

pub fn run(args: &Args) -> anyhow::Result<Evidence> {
    let tool = |name: &str| Command::new(args.llvm.clone().unwrap_or_default().join(name));
    // Before the long part, in case they are missing.
    stdout_of(tool("llvm-cov").arg("--version"))?;

    let target = root().join("target/coverage");
    stdout_of(
        cargo(root())
            .args(["build", "--bin", "crashgate", "--target-dir"])
            .arg(&target)
            .env("RUSTC_WORKSPACE_WRAPPER", env::current_exe()?)
            .env(WRAPPER_VARIABLE, "1"),
    )?;
    let binary = target.join("debug/crashgate");
    let raw = target.join("raw");
    _ = fs::remove_dir_all(&raw);
    let gate = Command::new(&binary)
        .args(["verify", "--profile", &args.profile, "--out"])
        .arg(target.join("gate"))
        // The gate's thousands of children add their counts to one file.
        .env("LLVM_PROFILE_FILE", raw.join("%m.profraw"))
        .status()
        .with_context(|| format!("cannot run {}", binary.display()))?;

    let merged = target.join("gate.profdata");
    stdout_of(
        tool("llvm-profdata")
            .args(["merge", "--output"])
            .args([&merged, &raw]),
    )?;
    let lcov = stdout_of(
        tool("llvm-cov")
            .args([
                "export",
                "--format=lcov",
                "--skip-functions",
                "--instr-profile",
            ])
            .args([&merged, &binary]),
    )?;
    Ok(evidence(
        &args.profile,
        gate.success(),
        &counts_of_the_store(&lcov, root()),
    ))
}

fn counts_of_the_store(lcov: &str, root: &Path) -> Counts {
    let mut counts = Counts::new();
    let mut file = None;
    for line in lcov.lines() {
        if let Some(path) = line.strip_prefix("SF:") {
            let relative = Path::new(path).strip_prefix(root).ok();
            file = relative.and_then(|path| path.to_str()?.strip_prefix(STORE));
        } else if let Some(file) = file
            && let Some((number, count)) =
                line.strip_prefix("DA:").and_then(|it| it.split_once(','))
            && let (Ok(number), Ok(count)) = (number.parse(), count.parse())
        {
            counts.entry(file.into()).or_default().insert(number, count);
        }
    }
    counts
}

/// Such as `3, 7-9`.
fn in_ranges(numbers: &[u64]) -> String {
    let ranges = numbers
        .chunk_by(|one, next| one + 1 == *next)
        .map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
    ranges.collect::<Vec<_>>().join(", ")
}

fn evidence(profile: &str, gate_passed: bool, counts: &Counts) -> Evidence {
    let mut rows = Vec::new();
    let mut lines = 0;
    let mut reached = 0;
    for (file, counts) in counts {
        let missed: Vec<u64> = counts
            .iter()
            .filter(|(_, count)| **count == 0)
            .map(|(number, _)| *number)
            .collect();
        lines += counts.len() as u64;
        reached += (counts.len() - missed.len()) as u64;
        if !missed.is_empty() {
            rows.push([json!(file), json!(counts.len()), json!(in_ranges(&missed))]);
        }
    }
    // Rounded down, so that a miss never reads as the mark itself.
    let percent = (1000 * reached / lines.max(1)) as f64 / 10.0;
    let failure = (percent < PERCENT_MIN)
        .then(|| format!("the gate reaches under {PERCENT_MIN}% of the store's lines"));
    let gap =
        (!gate_passed).then(|| "the gate did not pass, so it may have stopped early".to_owned());
    let mut evidence = Evidence::new(Job::Coverage, Vec::from_iter(failure), Vec::from_iter(gap));
    evidence.summary = format!(
        "The {profile} profile alone reaches {} of the store's {} lines ({percent:.1}%).",
        grouped(reached),
        grouped(lines)
    );
    evidence.command = format!("cargo xtask coverage --profile {profile}");
    evidence
        .tables
        .push(Table::new(ABOUT, ["File", "Lines", "Not reached"], rows));
    evidence
}

#[cfg(test)]
mod tests {
    use crash_replay::Verdict;

    use super::*;

    #[test]
    fn only_the_stores_lines_count_and_those_not_reached_are_named() {
        let lcov =
            "SF:/r/src/store/a.rs\nDA:1,5\nDA:2,0\nDA:3,0\nDA:7,0\nSF:/r/src/cli/b.rs\nDA:1,9\n";
        let evidence = evidence("ci", true, &counts_of_the_store(lcov, Path::new("/r")));
        assert_eq!(evidence.verdict, Verdict::Fail);
        assert!(
            evidence
                .summary
                .contains("1 of the store's 4 lines (25.0%)")
        );
        assert_eq!(
            json!(evidence.tables[0])["rows"],
            json!([["a.rs", 4, "2-3, 7"]])
        );
    }
}
