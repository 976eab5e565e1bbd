//! Runs checks or stores one after another, and writes their findings and their report.

use std::env;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use crash_replay::check::Check;
use crashgate_gate::report::Shard;
use crashgate_gate::report::checkout::{commit, place_of};

use super::Exit;
use super::destination::{Claim, Destination, OUT_DEFAULT};
use super::output::Output;
use super::progress::Progress;
use crate::check::{Named, Target, protect_output, save_findings};
use crate::report::{Checked, ProgramReport, not_checked, project_at};

/// A check that ends sooner than this shows only its result.
const QUICK_CHECK: Duration = Duration::from_secs(1);

/// `profile` and `shard` are only noted in the report, since `checks` are those that they have chosen.
pub(super) fn run_all(
    checks: Vec<Named>,
    profile: Option<String>,
    shard: Option<Shard>,
    mut destination: Destination,
    output: Output,
) -> anyhow::Result<Exit> {
    refuse_own_report_as_baseline(&checks, &destination.out)?;
    let commit = checks.first().and_then(|check| commit(&check.root));
    let project = checks.first().and_then(|check| project_at(&check.root));
    let claim = prepare(&mut destination, &checks, output)?;

    let interrupted = super::interruption()?;
    let mut checked: Vec<_> = checks
        .into_iter()
        .map(|check| run_one(check, &interrupted, output))
        .collect();

    let cannot_write = |path: &Path| format!("cannot write to {}", path.display());
    protect_output(&checked, destination.report.as_deref())
        .with_context(|| cannot_write(&destination.out))?;
    save_findings(&mut checked, &claim.findings).with_context(|| cannot_write(&claim.findings))?;
    let mut report = ProgramReport::new(checked, Vec::new(), commit, profile, shard);
    report.project = project;
    destination.publish_checks(&report, output)
}

pub(super) fn run_one(named: Named, interrupted: &Arc<AtomicBool>, output: Output) -> Checked {
    let (command, options) = (named.command(), named.options());
    let Named {
        name,
        target,
        settings,
        root,
    } = named;
    let is_store = matches!(target, Target::Store(..));
    let check = match target {
        Target::Program(program) => Check::new(program),
        Target::Store(store, effort) => Check::of_store(store, effort),
    };
    let project_folder = place_of(&root).map(|it| it.display().to_string());
    let started = Instant::now();
    let lead = name
        .as_ref()
        .map(|name| format!("{name}: "))
        .unwrap_or_default();
    let check = settings
        .apply(check)
        .root(root)
        .cancel_on(interrupted.clone());
    let check = name.iter().fold(check, Check::name);
    let (outcome, error) = match with_progress(check, lead.clone(), output).run() {
        Ok(outcome) => (Some(outcome), None),
        Err(why) if is_store => (None, Some(in_terms_of_keys(&why.to_string()))),
        Err(why) => (None, Some(why.to_string())),
    };
    let warnings = outcome.iter().flat_map(|outcome| &outcome.warnings);
    warnings.for_each(|warning| output.warn(format_args!("{lead}warning: {warning}")));
    error
        .iter()
        .for_each(|error| output.warn(format_args!("{lead}{error}")));
    let not_checked = outcome.iter().flat_map(not_checked).collect();
    let dir = settings.dir.map(|dir| dir.display().to_string());
    Checked {
        name,
        is_store,
        claim: settings.claim,
        command,
        dir,
        project_folder,
        options,
        not_checked,
        seconds: started.elapsed().as_secs_f64(),
        outcome,
        error,
        folders: Vec::new(),
    }
}

/// The engine names options as `check` spells them, and a store has only the keys of its table.
fn in_terms_of_keys(message: &str) -> String {
    const KEYS: [&str; 12] = [
        "ignore-path",
        "ignore",
        "allow-write",
        "allow-network",
        "restart-after",
        "max-time",
        "timeout",
        "setup",
        "read",
        "ready",
        "serve",
        "busy",
    ];
    // An example such as `--ignore 'x'` becomes a line of TOML.
    let message = message.replace("such as --ignore ", "such as ignore = ");
    KEYS.iter().fold(message, |text, key| {
        text.replace(&format!("--{key}"), &format!("`{key}`"))
    })
}

/// Shows how far a check has come and, in one that takes a while, its first failure as soon as that is known.
fn with_progress(check: Check, lead: String, output: Output) -> Check {
    let progress = Progress::new("recording", 0, output);
    let started = Instant::now();
    let untold = Arc::new(Mutex::new(None));
    let found = untold.clone();
    check
        .on_first_failure(move |failure| {
            let line = format!(
                "{lead}found a state that is {}: {}",
                failure.kind, failure.symptom
            );
            *found.lock().expect("nothing panics under it") = Some(line);
        })
        .on_progress(move |at| {
            progress.set(at.stage, at.done as u64, at.total as u64);
            if started.elapsed() >= QUICK_CHECK
                && let Some(line) = untold.lock().expect("nothing panics under it").take()
            {
                output.warn(line);
            }
        })
}

/// A baseline that each run overwrites would know every finding on the second try.
fn refuse_own_report_as_baseline(checks: &[Named], out: &Path) -> anyhow::Result<()> {
    let Ok(report) = out.join("report.json").canonicalize() else {
        return Ok(());
    };
    let mut baselines = checks.iter().flat_map(|check| &check.settings.baseline);
    match baselines.find(|file| file.canonicalize().is_ok_and(|file| file == report)) {
        Some(file) => bail!(
            "this run would overwrite its baseline {}; copy that out of {} first",
            file.display(),
            out.display()
        ),
        None => Ok(()),
    }
}

/// Readies the output folder, keeping it out of every data directory.
fn prepare(
    destination: &mut Destination,
    checks: &[Named],
    output: Output,
) -> anyhow::Result<Claim> {
    let dirs: Vec<_> = checks
        .iter()
        .filter_map(|check| check.settings.dir.as_ref()?.canonicalize().ok())
        .collect();
    let keep_out = |path: &Path| {
        let nearest = std::path::absolute(path)?
            .ancestors()
            .find_map(|above| above.canonicalize().ok());
        match dirs.iter().find(|dir| {
            nearest
                .as_ref()
                .is_some_and(|nearest| nearest.starts_with(dir))
        }) {
            Some(dir) => bail!(
                "{} lies in the data directory {}, which must not change",
                path.display(),
                dir.display()
            ),
            None => Ok(()),
        }
    };
    destination.report.as_deref().map(keep_out).transpose()?;
    match keep_out(&destination.out).and_then(|()| destination.claim()) {
        Err(why) if destination.out == Path::new(OUT_DEFAULT) => {
            keep_out(&env::temp_dir())?;
            destination.out = tempfile::TempDir::with_prefix("crashgate-out-")?.keep();
            output.warn(format_args!(
                "{why:#}; writing to {} instead",
                destination.out.display()
            ));
            destination.claim()
        }
        prepared => prepared,
    }
}

/// Prints the name and the command of each, and runs nothing.
pub(super) fn list(checks: &[Named], output: Output) -> anyhow::Result<Exit> {
    let as_json = |it: &Named| serde_json::json!({"name": it.name, "command": it.command(), "claim": it.settings.claim});
    let as_line = |it: &Named| {
        let about = it.settings.claim.clone().unwrap_or_else(|| it.command());
        format!("{}: {about}", it.name.as_deref().unwrap_or_default())
    };
    let json =
        serde_json::json!({"schema": 1, "checks": Vec::from_iter(checks.iter().map(as_json))});
    output.result(&json, Vec::from_iter(checks.iter().map(as_line)).join("\n"))?;
    Ok(Exit::Holds)
}
