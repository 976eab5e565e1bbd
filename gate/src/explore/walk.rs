//! Walks: long paths of the same moves as a closure's, over random operations, with damage and two open handles.

use crash_replay::ModelSet;
use crash_replay::explore::{Cuts, Dice, Failures, Offer};

use super::node::{HANDLES, Node};
use super::path;
use super::script::{Depth, Kinds};
use super::system::{Mode, Store, power_cuts};
use crate::action::{Action, Process};
use crate::case::{Case, SetupStep};
use crate::context::Context;
use crate::layout::{Backend, Layout};
use crate::violation::Stop;

/// Each use of a handle is made again before the next, so a handle is closed after this many.
const HANDLE_USES_MAX: usize = 5;
/// How many of the states of each power cut are judged.
const STATES_PER_CUT: usize = 3;
/// How many writes of each run are torn. A long line that goes out a few bytes at a time takes thousands of them.
const TORN_WRITES_MAX: usize = 32;
/// For a store that does its own I/O: how many states each power cut draws those from.
const RECORDED_STATES: usize = 12;
/// With more unsynced changes than this, what a power cut may undo cannot be listed.
const UNSYNCED_MAX: usize = 8;

/// Walks from where the case's setup ends. The case's operations are those that the walk may make.
pub(crate) fn walk<L: Layout>(
    case: &Case<L>,
    moves: usize,
    models: ModelSet,
    dice: &mut dyn Dice,
    context: &Context,
) -> Result<(), Stop> {
    // Threads may take another course in each run, so what a walk reaches is not counted.
    let context = &context.uncounted();
    let seed = case.digest();
    let offers = |node: &Node<L>| {
        let mut offers = match L::BACKEND == Backend::Simulated && !L::IS_BLACK_BOX {
            true => any_process(case, node, models),
            false => one_process_at_a_time(case, node, models),
        };
        offers.iter_mut().for_each(|it| it.failures.seed = seed);
        offers
    };
    let mut explorer = Store::explorer(case, context, Mode::Path, models, offers)?;
    explorer.system.is_a_sample = true;
    let (start, _) = explorer.system.start();
    let walked = explorer.walk(start, dice, moves);
    walked.map_err(|found| path::conclude(case, found, false, models, context))
}

/// A few kills and power cuts, and the same after one fault.
fn samples(mut cuts: Failures) -> [Failures; 2] {
    cuts.states_max = STATES_PER_CUT;
    (cuts.kills_max, cuts.kills_at_leases) = (2, true);
    let faults = Kinds::Errors.added_to(cuts.clone(), 3);
    [cuts, faults]
}

fn any_process<L: Layout>(case: &Case<L>, node: &Node<L>, models: ModelSet) -> Vec<Offer<Action>> {
    let unsynced = node.disk.unsynced_changes();
    let cuts = if unsynced > UNSYNCED_MAX {
        Cuts::Never
    } else {
        Cuts::Anywhere
    };
    let mut crashes = power_cuts::<L>(models, cuts);
    crashes.torn_writes_max = TORN_WRITES_MAX;
    let samples = samples(crashes);
    let handle = |number: usize| {
        let uses = node.handles[number].as_ref().map_or(0, |it| it.all().len());
        Process::Handle {
            number,
            stays_open: uses + 1 < HANDLE_USES_MAX,
        }
    };
    let processes = (0..HANDLES).map(handle).chain([Process::New]);
    let maintenance = case
        .settle_number()
        .into_iter()
        .chain(case.recover_number());
    let numbers = (0..case.ops.len())
        .chain(maintenance)
        .chain(node.interrupted);

    let mut offers = Vec::new();
    let mut offer = |action, failures: &Failures| {
        let failures = failures.clone();
        offers.push(Offer { action, failures });
    };
    for by in processes {
        for number in numbers.clone() {
            for failures in &samples {
                offer(Action::write(by, vec![number]), failures);
            }
        }
        offer(
            Action::Read { by },
            &Kinds::Errors.added_to(Failures::default(), 3),
        );
    }
    // Neither another program nor a dying disk is to blame for what was at risk before.
    if unsynced == 0 {
        for number in 0..case.ops.len() {
            offer(
                Action::write(Process::Foreign, vec![number]),
                &Failures::default(),
            );
        }
        for (place, step) in case.setup.iter().enumerate() {
            if matches!(step, SetupStep::Damage(_)) {
                offer(Action::Damage(place), &Failures::default());
            }
        }
    }
    offers
}

/// For a store whose handle cannot be rebuilt, or that admits one process at a time. A generator may have made
/// each operation to follow those before it, so they keep their order.
fn one_process_at_a_time<L: Layout>(
    case: &Case<L>,
    node: &Node<L>,
    models: ModelSet,
) -> Vec<Offer<Action>> {
    let next = node.moves.checked_rem(case.ops.len());
    let cuts = match L::BACKEND {
        Backend::Simulated => power_cuts::<L>(models, Cuts::Anywhere),
        Backend::Recorded => Depth::judging(models, 0, RECORDED_STATES).cuts::<L>(Cuts::Anywhere),
    };
    let mut offers = Vec::new();
    for failures in samples(cuts) {
        let numbers = [next, next, node.interrupted, case.settle_number()];
        for number in numbers.into_iter().flatten() {
            let numbers = match L::IS_BLACK_BOX && Some(number) != case.recover_number() {
                true => case.after_restart([number]),
                false => vec![number],
            };
            offers.push(Offer {
                action: Action::write(Process::New, numbers),
                failures: failures.clone(),
            });
        }
    }
    offers
}
