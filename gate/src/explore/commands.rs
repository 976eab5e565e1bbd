//! The shipped program as the actor: each of its commands with its flags, and then a walk over them.

use crash_replay::explore::{Cuts, Failures, Limits, Offer, Seeded};
use crash_replay::{FaultKind, ModelSet};

use super::node::Node;
use super::path;
use super::system::{ERRORS, Mode, Store, power_cuts};
use crate::action::Action;
use crate::case::Case;
use crate::command::Effect;
use crate::context::Context;
use crate::layout::Layout;
use crate::violation::Stop;

/// How many of the states of each power cut are judged.
const STATES_PER_CUT: usize = 4;
/// Each fault is another process, so a walk tries few at each step.
const FAULTS_PER_STEP: usize = 1;

/// Types every command of the case's operations where its setup ends, each with up to `faults_max` faults. Then
/// walks for so many `moves`, so that commands also meet what killed and failed commands have left.
pub(crate) fn search<L: Layout>(
    case: &Case<L>,
    faults_max: usize,
    moves: usize,
    (models, seed): (ModelSet, u64),
    context: &Context,
) -> Result<(), Stop> {
    // The bytes of real processes differ from run to run, so what their states reach is not counted.
    let context = &context.uncounted();
    let explorer = |faults_max| {
        let offers = move |_: &Node<L>| offers(case, failures::<L>(models, seed, faults_max));
        Store::explorer(case, context, Mode::Path, models, offers)
    };
    let conclude = |found| path::conclude(case, found, false, models, context);

    let mut each_once = explorer(faults_max)?;
    let (start, key) = each_once.system.start();
    let mut limits = Limits::default();
    limits.depth_max = 1;
    let searched = each_once.breadth_first(start.clone(), key, limits);
    searched.map_err(conclude)?;

    let walked = explorer(FAULTS_PER_STEP)?.walk(start, &mut Seeded::new(seed), moves);
    walked.map_err(conclude)
}

fn failures<L: Layout>(models: ModelSet, seed: u64, faults_max: usize) -> Failures {
    let mut failures = power_cuts::<L>(models, Cuts::AtTheEnd);
    failures.states_max = STATES_PER_CUT;
    failures.kills_max = 2;
    failures.fault_kinds = [&ERRORS[..], &[FaultKind::FailedClose]].concat();
    failures.faults_max = faults_max;
    failures.seed = seed;
    failures
}

fn offers<L: Layout>(case: &Case<L>, failures: Failures) -> Vec<Offer<Action>> {
    let mut offers = Vec::new();
    for (number, op) in case.ops.iter().enumerate() {
        for (spelling, command) in case.layout.commands(op).iter().enumerate() {
            let action = Action::Command { number, spelling };
            let mut failures = failures.clone();
            match command.effect {
                _ if command.obstacle.is_some() => failures = Failures::default(),
                // Its calls are those of the same command from outside, but for what it makes of a bare name.
                _ if command.is_inside => (failures.kills_max, failures.faults_max) = (0, 0),
                Effect::Operation => {}
                // No mark says where its operation ends, so what a kill leaves could not be judged.
                Effect::OperationAndSettle => failures.kills_max = 0,
                Effect::Read => (failures.kills_max, failures.cuts) = (0, Cuts::Never),
                Effect::DryRun | Effect::Refusal => failures = Failures::default(),
            }
            offers.push(Offer { action, failures });
        }
    }
    offers
}
