//! The shipped program on real files, seen from outside. This ties the simulation to the product.

use std::time::Duration;

use crash_replay::check::Check;
use crash_replay::{Coverage, Program, Trace};
use crash_replay::{Harm, Verdict};
use serde::{Deserialize, Serialize};

use super::tally::{Tally, digest_within};
use crate::backend::{Script, record_real_process};
use crate::case::Case;
use crate::child::private_home;
use crate::compare::same_lines;
use crate::context::Context;
use crate::explore::script::Depth;
use crate::judge::Judge;
use crate::layout::Layout;
use crate::mount::{Mount, STORE};
use crate::report::Property;
use crate::violation::Stop;

/// Far above any real run, so that only a hang reaches it on a loaded machine.
const TIMEOUT: Duration = Duration::from_secs(300);

/// A command of the program that the gate runs in. It changes one record or none, and is typed in the
/// folder above the store's, which is named `store`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandLine {
    /// Its arguments, parted by spaces.
    pub arguments: String,
    /// Its standard input.
    pub stdin: String,
    /// The arguments of a command that prints all that is stored.
    pub read: String,
}

/// Puts the command through crash-replay's `Check`, on the files that the case's setup leaves.
pub(crate) fn through_check<L: Layout>(
    case: &Case<L>,
    command: &CommandLine,
    depth: &Depth,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let binary = &context.launcher()?.program;
    let start = Judge::new(case, context)?.start;
    let mount = Mount::folder(&start, &std::env::temp_dir()).map_err(Stop::unable)?;
    let home = private_home().map_err(Stop::unable)?;
    let program = Program::new(binary)
        .args(command.arguments.split(' '))
        .stdin(command.stdin.as_str());
    let mut check = Check::new(program)
        .dir(mount.top())
        .env("HOME", home.path().to_string_lossy())
        .env("PROGRAM", binary.to_string_lossy())
        .read(format!("\"$PROGRAM\" {}", command.read))
        .timeout(TIMEOUT)
        .models(depth.models)
        .seed(depth.seed)
        .sample(depth.budget)
        .jobs(1)
        .cancel_on(context.host.interrupted.clone());
    for suffix in [L::LEASE_SUFFIX, L::TEMPORARY_SUFFIX].into_iter().flatten() {
        check = check.ignore_path(format!("**/*{suffix}"));
    }
    let outcome = check.run();
    context.go_on()?;
    let outcome = outcome.map_err(Stop::unable)?;

    if let Some(finding) = outcome.findings.first() {
        let property = match finding.kind {
            Harm::Undone => Property::Kept,
            _ => Property::Readable,
        };
        let stop = property.broken(&finding.summary);
        return Err(stop
            .after(finding.to_string().lines())
            .after([&command.arguments]));
    }
    if outcome.verdict != Verdict::Pass {
        return Err(Stop::unable("`check` was cut short"));
    }
    tally.is_sampled |= outcome.coverage != Coverage::Exhaustive;
    // `check` counts states its own way, so they stay out of the gate's sums.
    tally
        .cases
        .push(digest_within(case.digest(), &command.arguments));
    Ok(())
}

/// Asserts that a real process under the recorder makes the calls that the simulated one does.
pub(crate) fn same_trace<L: Layout>(
    case: &Case<L>,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let judge = Judge::new(case, context)?;
    let real_run = record_real_process(case, &judge.start, &Script::new(case.numbers()), context)?;
    let real = comparable_calls::<L>(&real_run.trace);
    let mut simulated = comparable_calls::<L>(&judge.record_case()?.trace);

    // The simulated top is its own parent. The real one's parent is outside the recording.
    let making_the_store = ["fsync .".to_owned(), format!("mkdir {STORE}")];
    if let Some(sync) = simulated
        .windows(2)
        .position(|pair| pair == making_the_store)
    {
        simulated.remove(sync);
    }
    same_lines("the real process's trace", &simulated, &real)
        .map_err(|why| Property::Sound.broken(why).after(&simulated))?;
    tally.cases.push(case.digest());
    Ok(())
}

/// The calls in words, without their numbers, or the length of a lease, which holds a process id.
fn comparable_calls<L: Layout>(trace: &Trace) -> Vec<String> {
    let before_length = L::LEASE_SUFFIX.map(|suffix| format!("{suffix}, "));
    let comparable = |line: &String| {
        let call = line.split_once(' ').map_or("", |(_number, call)| call);
        let lease_write = before_length.as_ref().and_then(|end| call.split_once(end));
        lease_write
            .map_or(call, |(start, _length)| start)
            .to_owned()
    };
    trace.describe().iter().map(comparable).collect()
}
