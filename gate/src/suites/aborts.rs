//! A real process on real files, aborted at each named step.

use std::os::unix::process::ExitStatusExt;

use crash_replay::Mark;
use rustix::process::Signal;

use super::tally::{Tally, digest_within};
use crate::backend::{ChildRun, Reply};
use crate::case::Case;
use crate::child::{WorkKind, replies};
use crate::context::Context;
use crate::judge::Judge;
use crate::layout::Layout;
use crate::mount::Mount;
use crate::violation::Stop;

/// Runs the case in a child process on real files, and aborts it at each named step in turn.
pub(crate) fn at_steps<L: Layout>(
    case: &Case<L>,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let mut judge = Judge::new(case, context)?;
    let digest = case.digest();
    for step in 0..judge.record_case()?.steps.len() {
        let mount = Mount::folder(&judge.start, &std::env::temp_dir()).map_err(Stop::unable)?;
        let mut child_run = ChildRun::new(case, &mount, &case.numbers());
        child_run.abort_at = Some(step);
        let child = context.child(WorkKind::Operations, &child_run)?;
        let output = child.command().current_dir(mount.top()).output();
        let output = output.map_err(Stop::unable)?;
        context.go_on()?;

        let heard: Vec<Reply> = replies(&output.stdout)?;
        let marks: Vec<&Mark> = heard.iter().filter_map(Reply::mark).collect();
        if output.status.success() && marks.len() == 2 * case.ops.len() {
            break; // Every operation was acknowledged: on real files this case takes fewer steps.
        }
        if output.status.signal() != Some(Signal::ABORT.as_raw()) {
            let stderr = String::from_utf8_lossy(&output.stderr);
            let why = format!("a child process failed before its abort: {}", stderr.trim());
            return Err(Stop::Unable(why));
        }
        let mut phase = judge.first_phase.clone();
        for mark in marks {
            phase = judge.after_mark(phase, mark);
        }
        let files = mount.image().map_err(Stop::unable)?;
        judge.state(&phase, &files).map_err(|stop| {
            let abort = format!("a real process aborts at named step {}", step + 1);
            stop.after([abort]).after(&case.ops)
        })?;
        tally.cases.push(digest_within(digest, step.to_le_bytes()));
    }
    Ok(())
}
