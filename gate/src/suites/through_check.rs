//! A command of the shipped program, put through `crashgate check` as a user's program would be.

use std::time::Duration;

use crash_replay::check::Check;
use crash_replay::{Coverage, Harm, Program, Verdict};

use super::binary::CommandLine;
use super::tally::{Tally, digest_within};
use crate::case::Case;
use crate::child::private_home;
use crate::context::Context;
use crate::explore::script::Depth;
use crate::judge::Judge;
use crate::layout::Layout;
use crate::mount::Mount;
use crate::report::Property;
use crate::violation::Stop;

/// Far above any real run, so that only a hang reaches it on a loaded machine.
const TIMEOUT: Duration = Duration::from_secs(300);

/// Puts the command through crash-replay's `Check`, on the files that the case's setup leaves.
pub(crate) fn run<L: Layout>(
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
