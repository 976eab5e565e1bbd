//! Running a case once, to see which syncs and locks there are to drop. It judges no state.

use super::tally::Tally;
use crate::backend::Script;
use crate::bugs::{DROP_LOCK_PREFIX, DROP_PREFIX};
use crate::case::Case;
use crate::context::Context;
use crate::judge::Judge;
use crate::layout::{Backend, Layout};
use crate::mount::in_store;
use crate::syncs;
use crate::violation::Stop;

pub(crate) fn droppable<L: Layout>(
    case: &Case<L>,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    // Only a lock that is taken through the `Vfs` can be dropped.
    let script = Script {
        lists_calls: L::BACKEND == Backend::Simulated,
        ..Script::new(case.numbers())
    };
    let run = Judge::new(case, context)?.run(&script)?;
    for (_, sync) in syncs::named(case, &run.trace) {
        tally.droppable.push(format!("{DROP_PREFIX}{sync}"));
    }
    for lock in run.calls.iter().filter(|call| call.verb == "lock") {
        let path = in_store(&lock.path).unwrap_or(".");
        tally.droppable.push(format!("{DROP_LOCK_PREFIX}{path}"));
    }
    tally.droppable.sort();
    tally.droppable.dedup();
    Ok(())
}
