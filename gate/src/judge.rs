//! Judging disk states against what had been promised by then.
//!
//! The marks of a trace divide it into phases. A phase says what is acknowledged and what is in flight, and that
//! is all that a state is judged by. Verdicts are remembered by the model and the files, so a state that many
//! paths reach is judged once.

use std::hash::Hash;
use std::ops::ControlFlow;
use std::sync::{Arc, OnceLock};

use crash_replay::explore::Key;
use crash_replay::{Digest, Image, Mark, OpKind, Options, Trace};
use foldhash::{HashMap, HashSet};

use crate::backend::{self, ProcessRun, Script};
use crate::case::Case;
use crate::context::Context;
use crate::keys::{FileKeys, Sameness, key_of};
use crate::layout::Layout;
use crate::mount::Mount;
use crate::panics::catching;
use crate::report::Property;
use crate::session::Session;
use crate::violation::Stop;

/// Past this many remembered landings, the models are forgotten, so that memory stays bounded.
const LANDINGS_MAX: usize = 200_000;

/// A model, and a key that equal models share.
#[derive(Clone)]
pub(crate) struct World<L: Layout> {
    pub key: Key,
    pub model: Arc<L::Model>,
}

/// What is acknowledged and what is in flight, from one mark of a trace to the next.
#[derive(Clone)]
pub(crate) struct Phase<L: Layout> {
    /// All that is acknowledged, and all that a process could see when the operation in flight began.
    pub world: World<L>,
    pub in_flight: Option<usize>,
    /// Whether a settle has just been acknowledged, so that the files must be canonical already.
    is_settled: bool,
    /// The operations that were cut off since the last one that [vouched](Layout::vouches) for what it found, each
    /// with the world before it. What a process sees of them may not be durable.
    cut_off: Vec<(World<L>, usize)>,
    /// The operations that were cut off since all was last durable. An undoing that was never synced may itself
    /// be undone, and then such an operation lands after those that were acknowledged later.
    unfinished: Vec<usize>,
    /// Whether a failed sync has dropped pages that its process could not durably take back. Nothing tells another
    /// process of them, so no settle can vouch for them. What was acknowledged must be kept all the same.
    pub has_orphaned_pages: bool,
    /// What earlier processes had left unsynced when this run began.
    at_risk: Option<Arc<AtRisk<L>>>,
    /// The operations that this run has had acknowledged.
    acknowledged: Vec<usize>,
}

/// Unsynced work that nobody acknowledged. A power cut may undo any of it, even after later operations.
struct AtRisk<L: Layout> {
    trace: Trace,
    options: Options,
    /// A world for each state that a power cut can leave of it. Few states need them. `None` if they are too many.
    worlds: OnceLock<Option<Vec<World<L>>>>,
}

impl<L: Layout> Phase<L> {
    /// Nothing is in flight or in doubt.
    pub(crate) fn at_rest(world: World<L>) -> Self {
        Phase {
            world,
            in_flight: None,
            is_settled: false,
            cut_off: Vec::new(),
            unfinished: Vec::new(),
            has_orphaned_pages: false,
            at_risk: None,
            acknowledged: Vec::new(),
        }
    }

    /// The phase after this one has ended with no power cut, in files that hold `world`.
    pub(crate) fn ended_in(&self, world: World<L>) -> Self {
        let mut cut_off = self.cut_off.clone();
        cut_off.extend(self.in_flight.map(|number| (self.world.clone(), number)));
        let mut unfinished = self.unfinished.clone();
        unfinished.extend(self.in_flight.filter(|it| !self.unfinished.contains(it)));
        Phase {
            cut_off,
            unfinished,
            has_orphaned_pages: self.has_orphaned_pages,
            ..Phase::at_rest(world)
        }
    }

    /// Whether a state could not be judged, since the earlier states that it may build on are too many to list.
    pub(crate) fn has_too_much_at_risk(&self) -> bool {
        (self.at_risk.as_ref()).is_some_and(|it| matches!(it.worlds.get(), Some(None)))
    }

    /// Whether a settle has just been acknowledged, which vouches for all that it found, whoever wrote it.
    fn is_vouched_for(&self) -> bool {
        self.is_settled && !self.has_orphaned_pages
    }

    /// From now on, a state is legal too if it builds on any state that a power cut can leave of `trace`.
    pub(crate) fn put_at_risk(&mut self, trace: Trace, mut options: Options) {
        options.points = trace.ops.len()..=trace.ops.len();
        self.at_risk = Some(Arc::new(AtRisk {
            trace,
            options,
            worlds: OnceLock::new(),
        }));
    }
}

/// Each phase of a trace, with the first crash point that lies in it.
pub(crate) struct Timeline<L: Layout>(Vec<(usize, Phase<L>)>);

impl<L: Layout> Timeline<L> {
    pub(crate) fn at(&self, point: usize) -> &Phase<L> {
        let begun = self.0.partition_point(|(first, _)| *first <= point);
        &self.0[begun - 1].1
    }

    pub(crate) fn after_marks(&self, marks: usize) -> &Phase<L> {
        &self.0[marks].1
    }
}

/// How much is asserted of a state.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Rigour {
    /// Kept and Readable.
    Reads,
    /// Convergent and Stable too, with nothing repeated. That suits a search in which the repeat is a move.
    Settles,
    /// All four, and the operation in flight is repeated before the settle.
    Repeats,
}

/// What an operation in flight has built on.
#[derive(Clone, Copy, Hash)]
enum Ground<'a> {
    Durable,
    /// Work that nobody synced, with the numbers of the operations in it that were cut off.
    Unsynced(&'a [usize]),
}

/// Judges the states of one case, each once.
pub(crate) struct Judge<'a, L: Layout> {
    pub case: &'a Case<L>,
    pub context: &'a Context,
    /// The files after the case's setup.
    pub start: Image,
    pub first_phase: Phase<L>,
    pub rigour: Rigour,
    /// Which files count as the same.
    pub sameness: Sameness,
    /// Whether states that settle to the very same files, side files too, share one check of Stable.
    /// That halves the cost, but the handle that is checked has been through only one of them.
    pub shares_stable: bool,
    /// The numbers of the operations that are the layout's settle.
    settles: Vec<usize>,
    worlds: HashMap<Key, World<L>>,
    /// For a world, an operation in flight and some data files: the world that they hold, if they are legal.
    landings: HashMap<Key, Option<World<L>>>,
    accepted: HashSet<Key>,
    canonical: HashSet<Key>,
    stable: HashSet<Digest>,
}

/// A state that is made live only if some verdict on it is not known yet.
struct Suspect<'a> {
    image: &'a Image,
    keys: FileKeys,
    mount: Option<Mount>,
}

impl Suspect<'_> {
    fn mount<L: Layout>(&mut self) -> Result<&Mount, Stop> {
        let mount = self.take_mount::<L>()?;
        Ok(self.mount.insert(mount))
    }

    fn take_mount<L: Layout>(&mut self) -> Result<Mount, Stop> {
        let mount = self.mount.take();
        mount.map_or_else(|| backend::mount::<L>(self.image), Ok)
    }
}

impl<'a, L: Layout> Judge<'a, L> {
    /// Runs the case's setup.
    pub(crate) fn new(case: &'a Case<L>, context: &'a Context) -> Result<Self, Stop> {
        let mount = backend::mount::<L>(&case.image())?;
        let (mount, model) = Session::set_up(case, mount, context)?.close();
        let world = World {
            key: 0,
            model: Arc::new(model),
        };
        Ok(Judge {
            case,
            context,
            start: mount.image().map_err(Stop::unable)?,
            first_phase: Phase::at_rest(world),
            rigour: Rigour::Repeats,
            sameness: Sameness::for_case(case),
            shares_stable: false,
            settles: case.settle_numbers(),
            worlds: HashMap::default(),
            landings: HashMap::default(),
            accepted: HashSet::default(),
            canonical: HashSet::default(),
            stable: HashSet::default(),
        })
    }

    /// Runs a script on the files that the setup left. Its operations may fail.
    pub(crate) fn run(&self, script: &Script) -> Result<ProcessRun, Stop> {
        backend::record(self.case, &self.start, script, self.context)
    }

    /// Records the case's own operations, which must all succeed.
    pub(crate) fn record_case(&self) -> Result<ProcessRun, Stop> {
        let run = self.run(&Script::new(self.case.numbers()))?;
        match run.failures.first() {
            Some(failure) => {
                let op = self.case.op(failure.number);
                Err(failure.cause.breaks(Property::Convergent, op))
            }
            None => Ok(run),
        }
    }

    /// Follows the marks of a trace that begins where the setup ended.
    pub(crate) fn timeline(&mut self, trace: &Trace) -> Result<Timeline<L>, Stop> {
        self.timeline_from(self.first_phase.clone(), trace)
    }

    /// Follows the marks of a trace that begins in `phase`.
    pub(crate) fn timeline_from(
        &mut self,
        mut phase: Phase<L>,
        trace: &Trace,
    ) -> Result<Timeline<L>, Stop> {
        let mut phases = vec![(0, phase.clone())];
        for (index, op) in trace.ops.iter().enumerate() {
            let OpKind::Mark(mark) = &op.kind else {
                continue;
            };
            // An operation that begins while another is in flight follows a failure.
            if matches!(mark, Mark::Began(_)) && phase.in_flight.is_some() {
                let files = trace.image_at(index).map_err(Stop::unable)?;
                phase = phase.ended_in(self.state(&phase, &files)?);
            }
            phase = self.after_mark(phase, mark);
            phases.push((index + 1, phase.clone()));
        }
        Ok(Timeline(phases))
    }

    pub(crate) fn after_mark(&mut self, mut phase: Phase<L>, mark: &Mark) -> Phase<L> {
        match *mark {
            Mark::Began(number) => {
                phase.in_flight = Some(number);
                phase.is_settled = false;
            }
            Mark::Acknowledged(number) => {
                let case = self.case;
                if !phase.cut_off.is_empty()
                    && case.layout.vouches(&phase.world.model, &case.op(number))
                {
                    phase.cut_off.clear();
                }
                phase.world = self.stepped(&phase.world, number);
                phase.in_flight = None;
                phase.is_settled = self.settles.contains(&number);
                phase.acknowledged.push(number);
            }
            _ => {}
        }
        phase
    }

    fn stepped(&mut self, before: &World<L>, number: usize) -> World<L> {
        let case = self.case;
        self.world(("stepped", before.key, number), || {
            let mut model = L::Model::clone(&before.model);
            case.layout.step(&mut model, &case.op(number));
            model
        })
    }

    /// The one world that came about in this way.
    fn world(&mut self, origin: impl Hash, make: impl FnOnce() -> L::Model) -> World<L> {
        let key = key_of(origin);
        let new = || World {
            key,
            model: Arc::new(make()),
        };
        self.worlds.entry(key).or_insert_with(new).clone()
    }

    /// The world of files that something other than the store has changed.
    pub(crate) fn loaded(&mut self, image: &Image) -> Result<World<L>, Stop> {
        let origin = ("loaded", self.keys(image).all);
        if let Some(known) = self.worlds.get(&key_of(origin)) {
            return Ok(known.clone());
        }
        let model = self.case.layout.load(&backend::mount::<L>(image)?);
        let model = model.map_err(Stop::Unable)?;
        Ok(self.world(origin, || model))
    }

    pub(crate) fn keys(&self, image: &Image) -> FileKeys {
        self.sameness.keys::<L>(image)
    }

    /// Asserts the properties of a state that `phase` has left. Returns the world that it holds.
    pub(crate) fn state(&mut self, phase: &Phase<L>, image: &Image) -> Result<World<L>, Stop> {
        self.state_with_keys(phase, image, self.keys(image))
    }

    /// As [`state`](Judge::state), for a caller that has the state's [`keys`](Judge::keys) already.
    pub(crate) fn state_with_keys(
        &mut self,
        phase: &Phase<L>,
        image: &Image,
        keys: FileKeys,
    ) -> Result<World<L>, Stop> {
        self.context.go_on()?;
        if self.landings.len() > LANDINGS_MAX {
            self.landings.clear();
            self.worlds.clear();
        }
        let suspect = &mut Suspect {
            image,
            keys,
            mount: None,
        };
        let judged = self.explain(phase, suspect).and_then(|world| {
            self.recover_and_check(phase, &world, suspect)?;
            Ok(world)
        });
        judged.map_err(|stop| stop.in_state(Some(image.clone())))
    }

    /// Kept: finds a world from which the state can have come.
    fn explain(&mut self, phase: &Phase<L>, suspect: &mut Suspect<'_>) -> Result<World<L>, Stop> {
        if let Some(world) = self.landed(&phase.world, phase.in_flight, Ground::Durable, suspect)? {
            return Ok(world);
        }
        for (before, number) in phase.cut_off.iter().rev() {
            if let Some(world) = self.landed(
                before,
                Some(*number),
                Ground::Unsynced(&phase.unfinished),
                suspect,
            )? {
                return Ok(world);
            }
        }
        if let Some(world) = self.explain_by_lost_work(phase, suspect)? {
            return Ok(world);
        }
        let op = phase.in_flight.map(|number| self.case.op(number));
        let layout = &self.case.layout;
        let landed = layout.landed(&phase.world.model, op.as_ref(), suspect.mount::<L>()?);
        Err(match landed {
            Err(why) => Property::Kept.broken(why),
            Ok(_) => Stop::unable("the layout gave one key to files that its model tells apart"),
        })
    }

    fn explain_by_lost_work(
        &mut self,
        phase: &Phase<L>,
        suspect: &mut Suspect<'_>,
    ) -> Result<Option<World<L>>, Stop> {
        let Some(at_risk) = &phase.at_risk else {
            return Ok(None);
        };
        if phase.is_vouched_for() && !self.reads_as(&phase.world, suspect)? {
            return Ok(None);
        }
        if at_risk.worlds.get().is_none() {
            _ = at_risk.worlds.set(self.worlds_of(at_risk)?);
        }
        let Some(Some(earlier_worlds)) = at_risk.worlds.get() else {
            return Err(Stop::unable(
                "too much is unsynced to tell what may be lost",
            ));
        };
        let mut befores = Vec::new();
        for earlier in earlier_worlds {
            let mut before = earlier.clone();
            for &number in &phase.acknowledged {
                before = self.stepped(&before, number);
            }
            if let Some(world) = self.landed(
                &before,
                phase.in_flight,
                Ground::Unsynced(&phase.unfinished),
                suspect,
            )? {
                return Ok(Some(world));
            }
            befores.push(before);
        }
        for before in befores {
            let with_the_last = phase.in_flight.map(|number| self.stepped(&before, number));
            for before in [before].into_iter().chain(with_the_last) {
                for &late in &phase.unfinished {
                    if let Some(world) = self.landed(
                        &before,
                        Some(late),
                        Ground::Unsynced(&phase.unfinished),
                        suspect,
                    )? {
                        return Ok(Some(world));
                    }
                }
            }
        }
        Ok(None)
    }

    /// Whether these states were legal was judged when the work was done.
    fn worlds_of(&mut self, at_risk: &AtRisk<L>) -> Result<Option<Vec<World<L>>>, Stop> {
        let mut states = Vec::new();
        crash_replay::search(&at_risk.trace, &at_risk.options, |state| {
            states.push(state);
            ControlFlow::Continue(())
        })?;
        if states.len() > at_risk.options.budget / 2 {
            return Ok(None);
        }
        let images = states.iter().map(|state| state.image());
        images.map(|image| self.loaded(&image).map(Some)).collect()
    }

    fn reads_as(&self, world: &World<L>, suspect: &mut Suspect<'_>) -> Result<bool, Stop> {
        let layout = &self.case.layout;
        let mut store = layout.open(&self.context.env(suspect.mount::<L>()?));
        let view = catching(|| layout.observe(&mut store));
        Ok(view.is_ok_and(|view| layout.accepts(&world.model, &view).is_ok()))
    }

    /// The world that the state holds, if it can come of `before` with this operation in flight.
    fn landed(
        &mut self,
        before: &World<L>,
        in_flight: Option<usize>,
        ground: Ground<'_>,
        suspect: &mut Suspect<'_>,
    ) -> Result<Option<World<L>>, Stop> {
        let data = suspect.keys.data;
        let landing = key_of((before.key, in_flight, ground, data));
        if let Some(known) = self.landings.get(&landing) {
            return Ok(known.clone());
        }
        let op = in_flight.map(|number| self.case.op(number));
        let layout = &self.case.layout;
        let disk = suspect.mount::<L>()?;
        let landed = match ground {
            Ground::Durable => layout.landed(&before.model, op.as_ref(), disk),
            Ground::Unsynced(numbers) => {
                let unfinished = Vec::from_iter(numbers.iter().map(|&number| self.case.op(number)));
                layout.landed_on_unsynced_work(&before.model, op.as_ref(), &unfinished, disk)
            }
        };
        // A large model costs more to tell from others than to judge again.
        let is_small = self.sameness != Sameness::DataBytes;
        let world =
            landed.ok().map(
                |model| match is_small.then(|| layout.identify(&model)).flatten() {
                    Some(identity) => self.world(("found", identity), || model),
                    None => self.world(("landed", landing), || model),
                },
            );
        self.landings.insert(landing, world.clone());
        Ok(world)
    }

    /// Readable, Convergent and Stable.
    fn recover_and_check(
        &mut self,
        phase: &Phase<L>,
        world: &World<L>,
        suspect: &mut Suspect<'_>,
    ) -> Result<(), Stop> {
        let repeated = phase.in_flight.filter(|_| self.rigour == Rigour::Repeats);
        let verdict = key_of((world.key, suspect.keys.all, self.rigour, repeated));
        let settled = key_of((world.key, suspect.keys.data));
        let is_accepted = self.accepted.contains(&verdict);
        let must_be_canonical = phase.is_vouched_for() && !self.canonical.contains(&settled);
        if is_accepted && !must_be_canonical {
            return Ok(());
        }

        let model = L::Model::clone(&world.model);
        let mount = suspect.take_mount::<L>()?;
        let mut session = Session::resume(&self.case.layout, model, mount, self.context);
        session.check_view(Property::Readable)?;
        if must_be_canonical {
            session.check_canonical("though the settle was acknowledged")?;
            self.canonical.insert(settled);
        }
        if !is_accepted && self.rigour != Rigour::Reads {
            let repeated = repeated.map(|number| self.case.op(number));
            session.check_convergent(repeated.as_ref())?;
            let shares = self.shares_stable;
            let shared = shares.then(|| session.mount.simulated_digest()).flatten();
            if !shared.is_some_and(|files| self.stable.contains(&files)) {
                session.check_stable()?;
                self.stable.extend(shared);
            }
        }
        // A panic here must be told with the path that led to these files.
        let closed = catching(|| {
            drop(session);
            Ok(())
        });
        closed.map_err(|failure| failure.breaks(Property::Sound, "closing"))?;
        self.accepted.insert(verdict);
        Ok(())
    }
}
