//! Which orders to try: all that have at most so many preemptions, the fewest first, but for those that cannot differ
//! from one that is tried.
//!
//! Each run shows where else it could have gone. Two rules leave out preemptions. Both rest on one fact: moving the
//! call of a preempted actor forward, past calls that do not conflict with it, changes no result and adds no
//! preemption. So the pruning loses nothing within the bound, which is not true of partial-order reduction in general.
//!
//! 1. An actor is preempted before a call only if, in some run, another actor later makes a call that conflicts.
//! 2. A preempted actor is *asleep* until such a call is made. Going back to it any sooner repeats an order in which
//!    it was preempted one call later.
//!
//! Footprints are compared within one run only, so temporary names that differ from run to run do no harm.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use super::footprint::Footprint;
use super::turn::{Choice, Turn};
use crate::Digest;

pub(crate) struct Orders {
    preemptions_max: usize,
    prunes: bool,
    /// The beginning of every schedule that has been run or is waiting.
    known: HashSet<Digest>,
    /// By preemptions. Among equals, those that pause come last, since they take long.
    waiting: BTreeMap<(usize, bool), Vec<Branch>>,
    has_met_bound: bool,
}

/// A schedule that follows an earlier run for some turns, and then departs from it.
#[derive(Clone, Default)]
pub(crate) struct Branch {
    run: Arc<[Choice]>,
    shared: usize,
    departure: Option<Choice>,
}

/// Schedules with the same number of preemptions, which can run side by side.
pub(crate) struct Wave {
    pub preemptions: usize,
    pub branches: Vec<Branch>,
}

impl Branch {
    /// Differs from that of every other branch.
    pub fn id(&self) -> Digest {
        Self::id_of(self.schedule())
    }

    pub fn id_of(schedule: Vec<Choice>) -> Digest {
        schedule.into_iter().fold(Digest::default(), extended)
    }

    pub fn schedule(&self) -> Vec<Choice> {
        let shared = self.run[..self.shared].iter().copied();
        shared.chain(self.departure).collect()
    }
}

impl Orders {
    /// Without `prunes`, every order within the bound is tried.
    pub fn new(preemptions_max: usize, prunes: bool) -> Self {
        Self {
            preemptions_max,
            prunes,
            known: HashSet::default(),
            waiting: BTreeMap::from([((0, false), vec![Branch::default()])]),
            has_met_bound: false,
        }
    }

    /// The waiting schedules that have the fewest preemptions.
    pub fn next_wave(&mut self) -> Option<Wave> {
        let ((preemptions, _), branches) = self.waiting.pop_first()?;
        Some(Wave {
            preemptions,
            branches,
        })
    }

    /// Whether some order was left out for having too many preemptions.
    pub fn has_met_bound(&self) -> bool {
        self.has_met_bound
    }

    /// Adds the schedules that depart from a run of `schedule`, which took these turns.
    pub fn learn(&mut self, schedule: &[Choice], turns: &[Turn]) {
        let mut run: Vec<Choice> = turns.iter().map(Turn::choice).collect();
        for (taken, given) in run.iter_mut().zip(schedule) {
            taken.is_preempted_call_plain = given.is_preempted_call_plain;
        }
        let run: Arc<[Choice]> = run.into();
        let is_contested = contested(turns);
        let mut asleep: Vec<&(usize, Footprint)> = Vec::new();
        let mut beginning = Digest::default();
        let mut preemptions = 0;
        let mut has_paused = false;

        for (index, turn) in turns.iter().enumerate() {
            let is_asleep = |actor| asleep.iter().any(|(sleeper, _)| *sleeper == actor);
            self.known.insert(extended(beginning, run[index]));
            let moves_others = moves_others(turns, index);
            let is_worth_preempting =
                !turn.preempts() && (!self.prunes || moves_others || is_contested[index]);
            let is_plain = self.prunes && !moves_others && !turn.has_side_effects;

            let others = turn.ready.iter().filter(|actor| !is_asleep(**actor));
            let switches = others.map(|actor| (*actor, false));
            for (actor, pauses) in switches.chain(turn.may_pause.map(|actor| (actor, true))) {
                let preempts = !pauses && !turn.free.contains(&actor);
                let departure = Choice {
                    actor,
                    pauses,
                    cut: 0,
                    situation: turn.situation,
                    is_preempted_call_plain: preempts && is_plain,
                };
                if (preempts && !is_worth_preempting)
                    || self.known.contains(&extended(beginning, departure))
                {
                    continue;
                }
                let cost = preemptions + usize::from(preempts);
                if cost > self.preemptions_max {
                    self.has_met_bound = true;
                    continue;
                }
                self.known.insert(extended(beginning, departure));
                let wave = self.waiting.entry((cost, has_paused || pauses));
                wave.or_default().push(Branch {
                    run: run.clone(),
                    shared: index,
                    departure: Some(departure),
                });
            }

            // From here on, the run repeats one in which this actor was preempted later.
            if is_asleep(turn.actor) {
                return;
            }
            // Where a write is cut matters only to an actor that reads it half done.
            for cut in 0..turn.cuts_worth_trying {
                let departure = Choice { cut, ..run[index] };
                if self.known.insert(extended(beginning, departure)) {
                    let cost = preemptions + usize::from(turn.preempts());
                    self.waiting
                        .entry((cost, has_paused))
                        .or_default()
                        .push(Branch {
                            run: run.clone(),
                            shared: index,
                            departure: Some(departure),
                        });
                }
            }
            if run[index].is_preempted_call_plain {
                asleep.extend(&turn.preempted);
            }
            asleep.retain(|(_, next_call)| !next_call.conflicts_with(&turn.touched));
            beginning = extended(beginning, run[index]);
            preemptions += usize::from(turn.preempts());
            has_paused |= turn.pauses();
        }
    }
}

fn extended(beginning: Digest, choice: Choice) -> Digest {
    let actor_and_cut = (choice.cut as u128) << u64::BITS | choice.actor as u128;
    beginning.joined(Digest(actor_and_cut), choice.pauses.into())
}

/// For each turn, whether it conflicts with a later turn of another actor.
fn contested(turns: &[Turn]) -> Vec<bool> {
    let mut later: BTreeMap<usize, Footprint> = BTreeMap::new();
    let mut is_contested = vec![false; turns.len()];
    for (index, turn) in turns.iter().enumerate().rev() {
        is_contested[index] = later
            .iter()
            .any(|(actor, touched)| *actor != turn.actor && touched.conflicts_with(&turn.touched));
        later.entry(turn.actor).or_default().merge(&turn.touched);
    }
    is_contested
}

/// Whether a turn changed which of the other actors are ready, as handing over a lock does.
pub(super) fn moves_others(turns: &[Turn], index: usize) -> bool {
    let is_other = |actor: &&usize| **actor != turns[index].actor;
    let before = turns[index].ready.iter().filter(is_other);
    let after = turns.get(index + 1).map_or(&[][..], |next| &next.ready);
    !before.eq(after.iter().filter(is_other))
}

#[cfg(test)]
mod tests;
