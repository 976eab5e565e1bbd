//! The shipped binary on real files, seen from outside. This ties the simulation to the product.

use crash_replay::check::{Check, Harm, Verdict};
use crash_replay::{Coverage, Program, Trace};
use serde::{Deserialize, Serialize};

use super::crash::Depth;
use crate::report::Property;
use crate::verify::case::Case;
use crate::verify::child::private_home;
use crate::verify::context::Context;
use crate::verify::judge::Judge;
use crate::verify::stage::{Mount, Stage, Traced};
use crate::verify::subject::Subject;
use crate::verify::trial::Tally;
use crate::verify::violation::{Stop, same_lines};

/// Far above any real run, so that only a hang reaches it on a loaded machine.
const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(300);

/// A command that changes one record or none, as a user types it in the folder above the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CommandLine {
    /// Without `crashgate`, parted by spaces.
    pub arguments: String,
    pub stdin: String,
    /// The arguments of a command that prints all that is stored.
    pub read: String,
}

/// Runs `crashgate check` on our own binary, after the case's setup.
pub(crate) fn through_check<S: Subject>(
    case: &Case<S>,
    command: &CommandLine,
    depth: &Depth,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let binary = context.binary()?;
    let mount = Mount::folder(&Judge::new(case, context)?.start, &std::env::temp_dir())
        .map_err(Stop::unable)?;
    let home = private_home()?;
    let check = Check::new(
        Program::new(binary)
            .args(command.arguments.split(' '))
            .stdin(command.stdin.as_str()),
    )
    .dir(mount.top())
    .env("HOME", home.path().to_string_lossy())
    .env("CRASHGATE", binary.to_string_lossy())
    .read(format!("\"$CRASHGATE\" {}", command.read))
    .ignore_path("**/*.lock")
    .ignore_path("**/*.tmp")
    .timeout(TIMEOUT);
    let outcome = check
        .models(depth.models)
        .seed(depth.seed)
        .sample(depth.budget)
        .jobs(1)
        .cancel_on(context.interrupted.clone())
        .run();
    context.go_on()?;
    let outcome = outcome.map_err(Stop::unable)?;
    if let Some(finding) = outcome.findings.first() {
        let property = if finding.kind == Harm::Undone {
            Property::Kept
        } else {
            Property::Readable
        };
        let account = [format!("crashgate {}", command.arguments)]
            .into_iter()
            .chain(
                finding
                    .to_string()
                    .lines()
                    .map(String::from)
                    .collect::<Vec<_>>(),
            );
        return Err(property.broken(&finding.summary).after(account));
    }
    if outcome.verdict != Verdict::Pass {
        return Err(Stop::unable("`check` was cut short"));
    }
    tally.sampled |= outcome.coverage != Coverage::Exhaustive;
    // `check` counts states its own way, so they stay out of the gate's sums.
    tally.cases.push(super::digest_within(
        case.digest(),
        command.arguments.as_bytes(),
    ));
    Ok(())
}

/// Asserts that a real process under the recorder makes the calls that the simulated one does.
pub(crate) fn same_trace<S: Subject>(
    case: &Case<S>,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let judge = Judge::new(case, context)?;
    let real = Traced::record(
        case,
        Trace::new(judge.start.clone()),
        &case.numbers(),
        None,
        context,
    )?;
    let calls = |trace: Trace| -> Vec<String> {
        // A lease's length depends on the process id.
        let comparable = |line: String| {
            let call = line.split_once(' ').map_or("", |(_number, call)| call);
            call.split_once(".lock, ")
                .map_or(call, |(start, _)| start)
                .into()
        };
        trace.describe().into_iter().map(comparable).collect()
    };
    let mut simulated = calls(judge.record_case()?.trace);
    // The simulated top is its own parent. The real one's parent is outside the recording.
    if let Some(of_the_parent) = simulated
        .windows(2)
        .position(|pair| pair == ["fsync .", "mkdir store"])
    {
        simulated.remove(of_the_parent);
    }
    same_lines("the real process's trace", &simulated, &calls(real.trace))
        .map_err(|why| Property::Sound.broken(why).after(simulated))?;
    tally.cases.push(case.digest());
    Ok(())
}
