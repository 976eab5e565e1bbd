//! Runs `crashgate check` on a case, and compares its report with the naive judge's verdicts.

use std::path::Path;
use std::process::{Command, Output};
use std::{fmt, fs};

use anyhow::{Context, bail, ensure};
use itertools::Itertools;
use serde::Deserialize;

use crate::case::{Case, Effort};
use crate::child::Role;
use crate::naive::{Force, Judge, Reason, Refusal, Verdict, Worst};
use crate::oracle::Ack;
use crate::places;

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

/// The worst of disagreements.
#[derive(Debug)]
struct FalsePass(String);

impl fmt::Display for FalsePass {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "FALSE PASS: {}", self.0)
    }
}

impl std::error::Error for FalsePass {}

pub fn compare_tiny(seed: u64, folder: &Path) -> anyhow::Result<Vec<String>> {
    let case = Case::tiny(seed);
    compare(&case, &arguments(&case), folder)
}

pub fn compare_store(seed: u64, folder: &Path) -> anyhow::Result<Vec<String>> {
    let case = Case::store(seed);
    compare(&case, &arguments(&case), folder)
}

pub fn compare_long_twins(seed: u64, folder: &Path) -> anyhow::Result<Vec<String>> {
    let mut notes = Vec::new();
    for (case, name) in Case::long_twins(seed).iter().zip(["odd", "right"]) {
        let folder = folder.join(name);
        fs::create_dir(&folder)?;
        let of_twin = compare(case, &arguments(case), &folder)?;
        notes.extend(of_twin.iter().map(|note| format!("{name} twin, {note}")));
    }
    Ok(notes)
}

/// Shows that the comparison can fail: `check` gets weaker options than the judge, and so passes bad stores.
pub fn catch_weakened_check(seed: u64, folder: &Path) -> anyhow::Result<Vec<String>> {
    let case = Case::store(seed);
    let mut notes = Vec::new();
    for (option, value, note) in [
        ("--fs=", "kill", "caught with only --fs kill"),
        ("--allow=", "undone", "caught with --allow undone"),
    ] {
        let mut arguments = arguments(&case);
        arguments.retain(|argument| !argument.starts_with(option));
        arguments.insert(1, format!("{option}{value}"));
        let folder = folder.join(value);
        fs::create_dir(&folder)?;
        if compare(&case, &arguments, &folder).is_err_and(|it| it.is::<FalsePass>()) {
            notes.push(note.into());
        }
    }
    Ok(notes)
}

/// Returns a few words on how the two agreed, for the tally.
fn compare(case: &Case, arguments: &[String], folder: &Path) -> anyhow::Result<Vec<String>> {
    places::lay_out(&case.program.start, folder)?;
    let binary = std::env::var("CRASHGATE").unwrap_or(env!("CARGO_BIN_EXE_crashgate").into());
    let output = Command::new(&binary)
        .args(arguments)
        .current_dir(folder)
        .env("HOME", folder.join("home"))
        .output()?;
    let mut notes = Vec::new();
    let outcome = compare_output(case, &output, &mut notes).with_context(|| {
        format!(
            "start: {:?}\nprogram: {:?}\noracle: {:?}\ncommand: {binary} {}\nits stderr: {}",
            case.program.start,
            case.program.steps,
            case.oracle,
            shell_words::join(arguments),
            String::from_utf8_lossy(&output.stderr),
        )
    })?;
    for kind in &case.program.kinds {
        let form = match case.oracle.ack {
            // Only these kinds fare differently under the two forms.
            _ if !kind.contains("ack ") && !kind.contains("batch") => "",
            Some(Ack::Plain) => ", plain --ack",
            Some(Ack::Items) => ", --ack with items",
            None => ", no --ack",
        };
        notes.push(format!("{kind}{form}: {outcome}"));
    }
    notes.push(outcome);
    Ok(notes.into_iter().unique().collect())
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
        (oracle.ack == Some(Ack::Plain), "--ack=^[a-z]+$"),
        (oracle.ack == Some(Ack::Items), "--ack=^(?<item>[a-z]+)$"),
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
    arguments.push(match case.effort {
        // On a busy machine the usual budget could end a search that the judge takes for whole.
        Effort::Usual => "--budget=1h".into(),
        Effort::Sample(states) => format!("--sample={states}"),
        Effort::RequiredPart => "--budget=0s".into(),
    });
    arguments.push("--".into());
    arguments.extend(Role::Program(case.program.steps.clone()).command());
    arguments
}

/// Words by which the message of `check` names a reason for no verdict.
fn phrases(reason: Reason) -> &'static [&'static str] {
    match reason {
        Reason::WritesNothing => &["nothing was written"],
        Reason::FailsWithNoCrash => &["with no crash", "on the starting files"],
        Reason::UnmatchedAcks => &["(?<item>"],
        Reason::OutsideData => &["No crash state holds that change"],
        Reason::BlindOracle => &["no crash state could fail"],
        Reason::IdleThen => &["--then changes nothing"],
    }
}

/// Returns the outcome that the two agree on.
fn compare_output(case: &Case, output: &Output, notes: &mut Vec<String>) -> anyhow::Result<String> {
    let judge = Judge::new(&case.program, &case.oracle);
    let refusals = judge.refusals();
    let truth = case.models.values().map(|it| judge.worst(it)).collect_vec();
    let conviction = truth.iter().find(|it| judge.is_finding(it.at_least));
    let must_fail = judge.fails_without_crash() || judge.has_evident_early_ack();
    let has_force = |force| refusals.iter().any(|it| it.force == force);

    let exit = output.status.code().context("check was killed")?;
    if exit == NO_VERDICT {
        let message = String::from_utf8_lossy(&output.stderr);
        let is_named = |it: &&Refusal| phrases(it.reason).iter().any(|it| message.contains(it));
        let named = refusals.iter().find(is_named);
        let named = named
            .with_context(|| format!("no verdict, but the manual allows only {refusals:?}"))?;
        // These are asked only of a check that would pass, so they must not hide a finding.
        let is_last_hurdle = matches!(named.reason, Reason::BlindOracle | Reason::IdleThen);
        let hides_finding = is_last_hurdle && (conviction.is_some() || must_fail);
        ensure!(
            !hides_finding,
            "no verdict for {named:?}, but there is a finding"
        );
        return Ok(format!("no verdict ({:?})", named.reason));
    }
    ensure!(exit == PASS || exit == FINDING, "check exits {exit}");

    if exit == PASS {
        if let Some(Worst {
            at_least, witness, ..
        }) = conviction
        {
            bail!(FalsePass(format!("{witness:?} is {at_least:?}")));
        }
        if must_fail || has_force(Force::NoPass) {
            bail!(FalsePass(format!("the whole run fails, or {refusals:?}")));
        }
    }
    ensure!(
        !has_force(Force::NoVerdict),
        "check exits {exit}, despite {refusals:?}"
    );

    // Where `check` cannot know the commits or the files, its table need not be the true one.
    let is_in_the_dark = |it: &Refusal| {
        let hides_truth = matches!(it.reason, Reason::UnmatchedAcks | Reason::OutsideData);
        hides_truth && it.force == Force::NoPass
    };
    let has_finding = if must_fail {
        true
    } else if refusals.iter().any(is_in_the_dark) {
        truth.iter().any(|it| judge.is_finding(it.at_most))
    } else {
        let report = serde_json::from_slice(&output.stdout)?;
        judge.is_finding(compare_models(case, &truth, &report, notes)?)
    };
    let outcome = if has_finding { "finding" } else { "pass" };
    ensure!(
        has_finding == (exit == FINDING),
        "check exits {exit}, and the judge expects a {outcome}"
    );
    Ok(outcome.into())
}

/// Returns the worst verdict of all models.
fn compare_models(
    case: &Case,
    truth: &[Worst],
    report: &Report,
    notes: &mut Vec<String>,
) -> anyhow::Result<Verdict> {
    let mut worst = Verdict::Ok;
    for (model, truth) in case.models.keys().zip(truth) {
        let name = model.name();
        let reported = report.models.iter().find(|it| it.fs == name);
        let reported = reported.with_context(|| format!("check says nothing of {name}"))?;
        let Worst {
            mut at_least,
            at_most,
            ref witness,
        } = *truth;
        // The required part alone must find what the judge does.
        if !reported.exhaustive && case.effort != Effort::RequiredPart {
            notes.push("a model was sampled".into());
            at_least = Verdict::Ok;
        } else if at_least != at_most {
            notes.push("a verdict was only bounded".into());
        }
        let found = reported.worst();
        ensure!(
            (at_least..=at_most).contains(&found),
            "under {name}, check finds {found:?} and the judge {at_least:?} to {at_most:?}, as in {witness:?}"
        );
        worst = worst.max(found);
    }
    Ok(worst)
}
