//! Runs `crashgate check` on a case, and compares its report with the naive judge's verdicts.

use std::path::Path;
use std::process::{Command, Output};

use anyhow::{Context, ensure};
use itertools::Itertools;
use serde::Deserialize;

use crate::case::Case;
use crate::child::Role;
use crate::files;
use crate::naive::{Judge, Verdict};

const PASS: i32 = 0;
const FINDING: i32 = 1;
const NO_VERDICT: i32 = 2;

#[derive(Deserialize)]
struct Report {
    models: Vec<ModelReport>,
}

#[derive(Deserialize)]
struct ModelReport {
    fs: String,
    exhaustive: bool,
    corrupt: usize,
    undone: usize,
}

impl ModelReport {
    fn worst(&self) -> Verdict {
        if self.corrupt > 0 {
            Verdict::Corrupt
        } else if self.undone > 0 {
            Verdict::Undone
        } else {
            Verdict::Ok
        }
    }
}

/// Returns a few words on how the two agreed, for the tally.
pub fn compare(seed: u64, folder: &Path) -> anyhow::Result<Vec<&'static str>> {
    let case = Case::new(seed);
    files::save(&case.program.start, &folder.join("data"))?;
    let binary = std::env::var("CRASHGATE").unwrap_or(env!("CARGO_BIN_EXE_crashgate").into());
    let arguments = arguments(&case);
    let output = Command::new(&binary)
        .args(&arguments)
        .current_dir(folder)
        .env("HOME", folder.join("home"))
        .output()?;
    compare_output(&case, &output).with_context(|| {
        format!(
            "start: {:?}\nprogram: {:?}\ncommand: {binary} {}\nits stderr: {}",
            case.program.start,
            case.program.steps,
            shell_words::join(&arguments),
            String::from_utf8_lossy(&output.stderr),
        )
    })
}

fn arguments(case: &Case) -> Vec<String> {
    let oracle = &case.oracle;
    let models = case.models.keys().map(|model| model.name()).join(",");
    let mut arguments = vec![
        "check".into(),
        "--json".into(),
        "--dir=data".into(),
        // A busy machine must not turn a command into a finding.
        "--timeout=10m".into(),
        format!("--fs={models}"),
        format!("--seed={}", case.seed),
        format!("--jobs={}", case.jobs),
    ];
    for (option, role) in [
        ("--read", oracle.read.clone().map(Role::Read)),
        ("--assert", oracle.assert.clone().map(Role::Assert)),
        ("--then", oracle.then.clone().map(Role::Then)),
    ] {
        arguments.extend(
            role.map(|role| format!("{option}=exec {}", shell_words::join(role.command()))),
        );
    }
    for (is_given, option) in [
        (oracle.ack, "--ack=^[a-z]+$"),
        (oracle.unchanged, "--unchanged"),
        (oracle.allow_undone, "--allow=undone"),
        // The naive judge does not crash the oracle's own writes.
        (oracle.then.is_some(), "--crashes=1"),
        (!case.namespace, "--no-namespace"),
    ] {
        arguments.extend(is_given.then(|| option.into()));
    }
    let ignored = oracle.ignored.iter();
    arguments.extend(ignored.map(|name| format!("--ignore-path={name}")));
    arguments.extend(case.sample.map(|states| format!("--sample={states}")));
    arguments.push("--".into());
    arguments.extend(Role::Program(case.program.steps.clone()).command());
    arguments
}

fn compare_output(case: &Case, output: &Output) -> anyhow::Result<Vec<&'static str>> {
    let judge = Judge::new(&case.program.history, &case.oracle);
    let exit = output.status.code().context("check was killed")?;
    if let Some(reason) = judge.refusal() {
        ensure!(exit == NO_VERDICT, "check exits {exit}, but {reason}");
        return Ok(vec!["no verdict"]);
    }

    let report = serde_json::from_slice(&output.stdout);
    let reported = report.map_or(Vec::new(), |report: Report| report.models);
    let mut notes = Vec::new();
    let mut has_finding = judge.fails_without_crash();
    // A run that is wrong with no crash, or an oracle that is blind, needs no table of models.
    let may_lack_models = has_finding || exit == NO_VERDICT;
    for (model, states) in &case.models {
        let name = model.name();
        let mut at_least = judge.worst(&states.at_least);
        let at_most = judge.worst(&states.at_most);
        let Some(reported) = reported.iter().find(|it| it.fs == name) else {
            ensure!(may_lack_models, "check says nothing of {name}");
            has_finding |= judge.is_finding(at_least);
            continue;
        };
        if !reported.exhaustive {
            notes.push("a model was sampled");
            at_least = Verdict::Ok;
        } else if at_least != at_most {
            notes.push("a verdict was only bounded");
        }
        let found = reported.worst();
        if !(at_least..=at_most).contains(&found) {
            let is_witness = |state: &&_| judge.verdict(state) == at_least;
            let witness = states.at_least.iter().find(is_witness);
            anyhow::bail!(
                "under {name}, check finds {found:?} and the judge {at_least:?} to {at_most:?}, \
                 as in {witness:?}"
            );
        }
        has_finding |= judge.is_finding(found);
    }

    let (expected, outcome) = if has_finding {
        (FINDING, "finding")
    } else if judge.is_blind() {
        (NO_VERDICT, "blind oracle")
    } else {
        (PASS, "pass")
    };
    ensure!(
        exit == expected,
        "check exits {exit}, and the judge expects {expected}: {outcome}"
    );
    notes.push(outcome);
    Ok(notes.into_iter().unique().collect())
}
