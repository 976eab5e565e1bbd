//! Running a store: how a state is made live, and how a process's run becomes a trace.
//!
//! Both backends take the same [`Script`] and give the same [`ProcessRun`]. A search asks which one it has
//! only where the moves on offer differ.

mod child_run;
mod drive;
mod recorded;
mod simulated;
mod typed;

use crash_replay::Image;

pub(crate) use self::child_run::{ChildRun, Reply};
pub(crate) use self::drive::{Event, Failure, ProcessRun, Script, drive};
pub(crate) use self::recorded::record as record_real_process;
pub(crate) use self::simulated::SimulatedProcess;
pub(crate) use self::typed::record as record_command;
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

/// Runs `script` in a new process, which finds these `files`. The trace starts from them, with their inode numbers.
pub(crate) fn record<L: Layout>(
    case: &Case<L>,
    files: &Image,
    script: &Script,
    context: &Context,
) -> Result<ProcessRun, Stop> {
    let mut run = match L::BACKEND {
        Backend::Simulated if !context.is_real_process => {
            let mut process = SimulatedProcess::start(case, script.failed_step, context);
            process.begin(files, script);
            process.close();
            process.finish(script)
        }
        _ => recorded::record(case, files, script, context)?,
    };
    if let Some(bug) = context.bug.as_ref().filter(|_| L::IS_BLACK_BOX) {
        // From the last, so that the indices of the others hold.
        for (index, sync) in syncs::named(case, &run.trace).into_iter().rev() {
            if bug.drops_seen_sync(&sync) {
                run.trace.ops.remove(index);
            }
        }
    }
    Ok(run)
}
