//! Running a store: how a state is made live, and how a process's run becomes a trace.
//!
//! Both backends take the same [`Script`] and give the same [`ProcessRun`], so no suite needs to know
//! which one it has.

mod child_run;
mod drive;
mod recorded;
mod simulated;

use crash_replay::{Image, Trace};

pub(crate) use self::child_run::{ChildRun, Reply};
pub(crate) use self::drive::{Event, Mishap, ProcessRun, Retry, Script, drive};
pub(crate) use self::recorded::record as record_real_process;
use crate::case::Case;
use crate::context::Context;
use crate::layout::{Backend, Layout};
use crate::mount::Mount;
use crate::syncs;
use crate::violation::Stop;

pub(crate) fn mount<L: Layout>(image: &Image) -> Result<Mount, Stop> {
    match L::BACKEND {
        Backend::Simulated => Ok(Mount::simulated(image.clone())),
        Backend::Recorded => Mount::scratch(image).map_err(Stop::unable),
    }
}

/// Runs `script` in a new process. It finds the files as `earlier` left them, and what was not
/// synced there stays at risk in the trace that is returned.
pub(crate) fn record<L: Layout>(
    case: &Case<L>,
    earlier: Trace,
    script: &Script,
    context: &Context,
) -> Result<ProcessRun, Stop> {
    let first = earlier.ops.len();
    let mut run = match L::BACKEND {
        Backend::Simulated if !context.is_real_process => {
            simulated::record(case, earlier, script, context)?
        }
        _ => recorded::record(case, earlier, script, context)?,
    };
    if let Some(bug) = context.bug.as_ref().filter(|_| L::IS_BLACK_BOX) {
        // From the last, so that the indices of the others hold.
        for (index, sync) in syncs::named(case, &run.trace, first).into_iter().rev() {
            if bug.drops_seen_sync(&sync) {
                run.trace.ops.remove(index);
            }
        }
    }
    Ok(run)
}
