//! One given path: the replay of a finding, and the telling and shrinking of one that a search has just found.

use crash_replay::ModelSet;
use crash_replay::explore::{Explorer, Move, Stopped};

use super::system::{Mode, Store};
use crate::action::Action;
use crate::case::Case;
use crate::context::Context;
use crate::layout::{Backend, Layout};
use crate::suites::tally::Tally;
use crate::violation::Stop;

/// How many transitions each try of the shrinker may spend on moving the failures of a path.
const SHRINKING_LEEWAY: u64 = 60;

type Found = Stopped<Stop, Action>;

fn explorer<'a, L: Layout>(
    case: &'a Case<L>,
    models: ModelSet,
    context: &'a Context,
) -> Result<Explorer<Store<'a, L>>, Stop> {
    Store::explorer(case, context, Mode::Path, models, |_| Vec::new())
}

/// Follows a path, and then for `leeway` transitions the same actions with their failures elsewhere.
pub(crate) fn follow<L: Layout>(
    case: &Case<L>,
    path: &[Move<Action>],
    leeway: u64,
    models: ModelSet,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let is_of_the_case = |step: &Move<Action>| match &step.action {
        Action::Write { numbers, .. } => numbers.iter().all(|&number| case.has_op(number)),
        _ => true,
    };
    if !path.iter().all(is_of_the_case) {
        return Err(Stop::unable(
            "the path names an operation that its case lacks",
        ));
    }
    let mut explorer = explorer(case, models, context)?;
    let (start, _) = explorer.system.start();
    let followed = explorer.follow(&start, path, leeway);
    tally.is_sampled |= explorer.progress.is_sampled;
    followed.map_err(|found| with_its_path(case, found))
}

/// The stop that a search has come to, told in full and with its shortest path. `is_shortest` spares the shrinking.
///
/// A stop stands as it is if its path does not lead to it again, and then the whole search is its finding.
pub(super) fn conclude<L: Layout>(
    case: &Case<L>,
    found: Found,
    is_shortest: bool,
    models: ModelSet,
    context: &Context,
) -> Stop {
    // A real process makes other bytes in every run, so no path names the same states twice.
    if !found.stop.is_worth_shrinking() || L::BACKEND == Backend::Recorded {
        return found.stop.after(&case.setup);
    }
    let again = explorer(case, models, context)
        .ok()
        .and_then(|mut explorer| {
            let (start, _) = explorer.system.start();
            let again = explorer.follow(&start, &found.path, 0).err();
            let again = again.filter(|again| again.stop.is_violation())?;
            Some(match is_shortest {
                true => again,
                false => explorer.shrink(&start, again, SHRINKING_LEEWAY, Stop::is_violation),
            })
        });
    match again {
        Some(again) => with_its_path(case, again),
        None => found.stop.after(&case.setup),
    }
}

fn with_its_path<L: Layout>(case: &Case<L>, Found { stop, path }: Found) -> Stop {
    let stop = stop.after(&case.setup);
    stop.amend(|violation| violation.path = path)
}
