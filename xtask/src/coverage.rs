//! The lines of the store that the gate reaches, with no test beside it.

use anyhow::Context;
use crashgate_gate::report::evidence::{Evidence, Job};

use crate::lines::{Counter, Lines, Tools};

const PERCENT_MIN: f64 = 98.0;
const ABOUT: &str = "The lines of src/store that no check reached, in a run with no unit test. Planted bugs were switched \
on in parts of that run. A line that was reached may still hide a bug that no check would notice.";

#[derive(clap::Args)]
pub struct Args {
    /// The profile of the gate
    #[arg(long, default_value = "ci", value_parser = ["quick", "ci", "nightly"])]
    profile: String,
    #[command(flatten)]
    tools: Tools,
}

pub fn run(args: &Args) -> anyhow::Result<Evidence> {
    let mut counter = Counter::build(&args.tools)?;
    let gate = counter
        .command("crashgate")
        .args(["verify", "--profile", &args.profile, "--out"])
        .arg(counter.folder.join("gate"))
        .status()
        .context("cannot run the gate")?;
    Ok(evidence(&args.profile, gate.success(), &counter.lines()?))
}

fn evidence(profile: &str, gate_passed: bool, lines: &Lines) -> Evidence {
    let failure = (lines.percent() < PERCENT_MIN)
        .then(|| format!("the gate reaches under {PERCENT_MIN}% of the store's lines"));
    let gap =
        (!gate_passed).then(|| "the gate did not pass, so it may have stopped early".to_owned());
    let mut evidence = Evidence::new(Job::Coverage, Vec::from_iter(failure), Vec::from_iter(gap));
    evidence.summary = format!(
        "The {profile} profile alone reaches {lines}. The least that passes is {PERCENT_MIN}%."
    );
    evidence.command = format!("cargo xtask coverage --profile {profile}");
    evidence.tables.push(lines.not_reached(ABOUT));
    evidence
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use crash_replay::Verdict;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_stores_lines_count_and_those_not_reached_are_named() {
        let lcov =
            "SF:/r/src/store/a.rs\nDA:1,5\nDA:2,0\nDA:3,0\nDA:7,0\nSF:/r/src/cli/b.rs\nDA:1,9\n";
        let evidence = evidence("ci", true, &Lines::from_lcov(lcov, Path::new("/r")));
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
