//! Plans for the states that every search by shapes must try. Only counts bound them, so they are the same on any
//! machine and under any seed.
//!
//! Each shape is tried at its first and its last crash point, the rarest shape first, in two rounds:
//!
//! 1. The *core* is enough to tell causes apart: the run stopped there, nothing unsynced kept, the last call kept
//!    alone or torn, and each kind of unsynced call lost alone.
//! 2. The *rest* is every state of that crash point if there are few, and else each kind of unsynced call lost alone
//!    just before the last call, for every pair of kinds.

use foldhash::HashSet;

use super::choice::Choice;
use super::cut::{JournalCut, Stretch};
use super::history::{Effect, History, Place, Stamp};
use super::sample::{Pick, Plan};
use super::shapes::Shapes;
use super::strategy::{Odometer, Single, Strategy};
use super::walk::Walker;
use crate::site::Site;
use crate::{Digest, Model, ModelSet};

/// A crash point with no more unsynced effects than this, and no more untorn states, is tried whole.
const WHOLE_EFFECTS_MAX: usize = 8;
const WHOLE_STATES_MAX: usize = 48;
/// So many kinds of unsynced call are lost alone at one crash point, the latest first.
const LOST_ALONE_MAX: usize = 8;
/// A call is lost alone at the end of its stretch, where most depends on it, unless that is further off than this.
const STRETCH_AHEAD_MAX: usize = 32;
/// A run with more shapes than this is an engine at work on many files. Each shape then gets fewer states.
const SMALL_RUN_SHAPES_MAX: usize = 150;
const LOST_ALONE_IN_A_LARGE_RUN_MAX: usize = 2;

/// Which part of a search a state belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    /// The first round of the required part, at the shape with this rank.
    Core(usize),
    /// Its second round.
    Rest(usize),
    /// What follows, for as long as there is time.
    Sample,
}

impl Part {
    /// The rank of the shape for which a required state is tried.
    pub fn shape(self) -> Option<usize> {
        match self {
            Self::Core(rank) | Self::Rest(rank) => Some(rank),
            Self::Sample => None,
        }
    }
}

/// What has been planned already. Each has whether it was at the last instance of a shape.
#[derive(PartialEq, Eq, Hash)]
enum Tried {
    Call(Site),
    Lost(Site),
    Pair { lost: Site, kept: Site },
}

pub(super) struct Required<'h> {
    history: &'h History,
    shapes: &'h Shapes,
    stretches: &'h [Stretch],
    models: ModelSet,
    tried: HashSet<(Tried, bool)>,
    walker: Walker<'h>,
}

/// One instance of a shape.
#[derive(Clone, Copy)]
struct Instance {
    /// The stretch that it lies in.
    stretch: Stretch,
    point: usize,
    is_last: bool,
}

impl Instance {
    fn here(self) -> Stretch {
        Stretch::at(self.stretch.phase, self.point)
    }
}

impl<'h> Required<'h> {
    /// The plans, each with the part that it belongs to.
    pub fn plans(
        history: &'h History,
        shapes: &'h Shapes,
        stretches: &'h [Stretch],
        models: ModelSet,
    ) -> impl Iterator<Item = (Plan, Part)> + Send + use<'h> {
        let mut required = Self {
            history,
            shapes,
            stretches,
            models,
            tried: HashSet::default(),
            walker: Walker::new(history),
        };
        let ranks = 0..shapes.shapes.len();
        let parts = ranks.clone().map(Part::Core).chain(ranks.map(Part::Rest));
        parts.flat_map(move |part| required.of(part).into_iter().map(move |plan| (plan, part)))
    }

    fn of(&mut self, part: Part) -> Vec<Plan> {
        let shape = &self.shapes.shapes[part.shape().expect("it is required")];
        let mut plans = Vec::new();
        for (position, &point) in shape.instances.iter().enumerate() {
            let instance = Instance {
                stretch: self.stretches[self.stretches.partition_point(|it| it.last < point)],
                point,
                is_last: position > 0,
            };
            match part {
                Part::Core(_) => self.core(instance, &mut plans),
                _ => self.rest(instance, &mut plans),
            }
        }
        plans
    }

    fn is_new(&mut self, what: Tried, instance: Instance) -> bool {
        self.tried.insert((what, instance.is_last))
    }

    fn is_large_run(&self) -> bool {
        self.shapes.shapes.len() > SMALL_RUN_SHAPES_MAX
    }

    /// The models under which the power can be cut, the strictest first: its states count for the looser ones too.
    fn power_models(&self) -> impl Iterator<Item = Model> + use<> {
        self.models.without(Model::Kill.into()).iter()
    }

    fn core(&mut self, instance: Instance, plans: &mut Vec<Plan>) {
        let history = self.history;
        let Instance { stretch, point, .. } = instance;
        let killed = history.kill_at(stretch, point);
        plans.push(Plan {
            cut: killed,
            pick: Pick::Newest,
        });
        for model in self.power_models() {
            plans.extend([point, 0].map(|prefix| Plan {
                cut: history.cut(model, instance.here(), prefix),
                pick: Pick::Oldest,
            }));
        }
        // The call before the first searched point is over, and no crash interrupts it.
        let is_searched = |op: &usize| *op >= self.stretches[0].first;
        let Some(op) = point.checked_sub(1) else {
            return;
        };
        if is_searched(&op) && self.is_new(Tried::Call(self.shapes.classes[op]), instance) {
            let stops = &history.stops[op];
            let edges = [stops.clone().next(), stops.clone().next_back()];
            plans.extend(edges.into_iter().flatten().map(|stop| Plan {
                cut: JournalCut {
                    stop: Some(stop),
                    ..killed
                },
                pick: Pick::Newest,
            }));
            self.alone(op, instance.here(), None, true, plans);
            self.parts_and_tears(op, instance, plans);
        }
        let ahead = match stretch.last - point <= STRETCH_AHEAD_MAX {
            true => stretch,
            false => instance.here(),
        };
        // What is unsynced at a promise is lost there, whatever was tried before.
        let is_promise = point == stretch.phase;
        let kept = self.shapes.classes[op];
        let what = move |lost, _| match is_promise {
            true => Tried::Pair { lost, kept },
            false => Tried::Lost(lost),
        };
        self.each_lost_alone(instance, ahead, what, plans);
    }

    fn rest(&mut self, instance: Instance, plans: &mut Vec<Plan>) {
        if let Some(whole) = self.whole(instance) {
            plans.extend(whole);
        } else if instance.point > 0 {
            let what = |lost, kept| Tried::Pair { lost, kept };
            self.each_lost_alone(instance, instance.here(), what, plans);
        }
    }

    /// The operations that are unsynced at a crash point, the latest first.
    fn unsynced(&self, point: usize) -> impl Iterator<Item = usize> + use<'h> {
        let synced_at = &self.shapes.synced_at;
        (0..point).rev().filter(move |op| synced_at[*op] > point)
    }

    /// Loses the latest unsynced operation of each class, in a crash at the end of `ahead`. `what` is given its class
    /// and that of the last call, and says what makes one such loss the same as another.
    fn each_lost_alone(
        &mut self,
        instance: Instance,
        ahead: Stretch,
        what: impl Fn(Site, Site) -> Tried,
        plans: &mut Vec<Plan>,
    ) {
        let classes = &self.shapes.classes;
        let mut room = match self.is_large_run() {
            true => LOST_ALONE_IN_A_LARGE_RUN_MAX,
            false => LOST_ALONE_MAX,
        };
        for op in self.unsynced(instance.point) {
            if room > 0 && self.is_new(what(classes[op], classes[instance.point - 1]), instance) {
                room -= 1;
                self.alone(op, ahead, None, false, plans);
            }
        }
    }

    /// An operation, or its effect on one cell, kept alone or lost alone under each model.
    fn alone(
        &self,
        op: usize,
        stretch: Stretch,
        effect: Option<Effect>,
        kept: bool,
        plans: &mut Vec<Plan>,
    ) {
        let history = self.history;
        let is_metadata = history.changes_metadata(op);
        let cell = effect.map(|it| it.cell);
        for model in self.power_models() {
            // To lose what a journal orders, the journal must end before it.
            let prefix = match model.is_sequential() || is_metadata {
                _ if kept => 0,
                true => op,
                false => stretch.last,
            };
            plans.push(Plan {
                cut: history.cut(model, stretch, prefix),
                pick: Pick::Single(Single { op, cell, kept }),
            });
        }
    }

    /// An operation that reaches the disk only in part: without its first or its last effect, or cut inside a page.
    fn parts_and_tears(&self, op: usize, instance: Instance, plans: &mut Vec<Plan>) {
        let history = self.history;
        let effects = &history.effects[op];
        let is_size = |it: &&Effect| matches!(history.cells[it.cell].place, Place::Size);
        let (sizes, others): (Vec<Effect>, Vec<Effect>) = effects.iter().partition(is_size);
        let ends = |list: &[Effect]| [list.first().copied(), list.last().copied()];
        if effects.len() > 1 {
            for effect in ends(&others).into_iter().flatten() {
                self.alone(op, instance.here(), Some(effect), false, plans);
            }
        }
        for effect in [ends(&sizes), ends(&others)]
            .into_iter()
            .flatten()
            .flatten()
        {
            let cell = &history.cells[effect.cell];
            let is_append = is_size(&&effect);
            let tears = |model: &Model| match is_append {
                true => model.rules().tears_appends,
                false => model.rules().tears_overwrites,
            };
            let Some(model) = self.models.iter().find(tears) else {
                continue;
            };
            // An append of several pages is torn in an earlier step of its growth.
            let behind = (effect.version < cell.at(instance.point)).then_some(effect);
            let durable = cell.floor(Stamp::Synced, instance.point);
            plans.extend(history.telling_tears(effect, durable).map(|tear| Plan {
                cut: history.cut(model, instance.here(), instance.point),
                pick: Pick::Like(Choice {
                    point: instance.point,
                    behind: Vec::from_iter(behind),
                    exposed: Vec::new(),
                    tear: Some(tear),
                }),
            }));
        }
    }

    /// Every untorn state of a crash point, if there are few.
    fn whole(&mut self, instance: Instance) -> Option<Vec<Plan>> {
        let history = self.history;
        let unsynced = self.unsynced(instance.point).take(WHOLE_EFFECTS_MAX + 1);
        let effects: usize = unsynced.map(|op| history.effects[op].len()).sum();
        if effects > WHOLE_EFFECTS_MAX || self.is_large_run() {
            return None;
        }
        let mut found: HashSet<Digest> = HashSet::default();
        let mut plans = Vec::new();
        let mut odometer = Odometer::default();
        for model in self.power_models() {
            for cut in history.cuts(model, instance.here(), false) {
                loop {
                    let digests = self.walker.walk(cut, &mut Strategy::Every(&mut odometer));
                    if digests.is_some_and(|it| found.insert(it.all)) {
                        let pick = Pick::Like(self.walker.outcome().choice);
                        plans.push(Plan { cut, pick });
                    }
                    if found.len() > WHOLE_STATES_MAX {
                        return None;
                    } else if !odometer.advance() {
                        break;
                    }
                }
            }
        }
        Some(plans)
    }
}
