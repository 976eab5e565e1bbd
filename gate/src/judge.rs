//! Judging disk states against what a trace had promised by then.
//!
//! The marks of a trace divide it into phases. A phase says what is acknowledged and what is in
//! flight, and that is all that a state is judged by. So a state that two crash points of one phase
//! can leave is judged once.

use std::sync::Arc;

use crash_replay::{Digest, Image, Mark, OpKind, State, Trace};
use foldhash::{HashMap, HashSet};

use crate::backend::{self, ProcessRun, Script};
use crate::case::Case;
use crate::context::Context;
use crate::layout::{Layout, is_side_path};
use crate::mount::Mount;
use crate::report::Property;
use crate::session::Session;
use crate::violation::Stop;

/// Judging a state of a store this large takes seconds, so states that differ only in leases and
/// temporary files are judged as one.
const LARGE_BYTES: usize = 1 << 20;

/// A digest of the events that led to a phase. Phases with the same one share their work.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct History(u128);

impl History {
    /// No operation's number, and in practice no digest.
    const ACKNOWLEDGEMENT: u128 = u128::MAX;

    fn then(self, event: u128) -> History {
        let both = [self.0.to_le_bytes(), event.to_le_bytes()];
        History(xxhash_rust::xxh3::xxh3_128(both.as_flattened()))
    }
}

/// What is acknowledged and what is in flight, from one mark of a trace to the next.
#[derive(Clone)]
pub(crate) struct Phase<L: Layout> {
    history: History,
    /// All that is acknowledged.
    pub model: Arc<L::Model>,
    pub in_flight: Option<usize>,
    /// Whether a settle has just been acknowledged, so that the files must be canonical already.
    is_settled: bool,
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

    pub(crate) fn of(&self, state: &State) -> &Phase<L> {
        self.at(state.phase().map_or(0, |mark| mark + 1))
    }
}

/// Judges the states of one case, each once.
pub(crate) struct Judge<'a, L: Layout> {
    pub case: &'a Case<L>,
    pub context: &'a Context,
    /// The files after the case's setup.
    pub start: Image,
    pub first_phase: Phase<L>,
    /// Whether states that settle to the very same files, side files too, share one check of Stable.
    /// That halves the cost, but the handle that is checked has been through only one of them.
    pub shares_stable: bool,
    models: HashMap<History, Arc<L::Model>>,
    accepted: HashSet<(History, Digest)>,
    stable: HashSet<Digest>,
}

impl<'a, L: Layout> Judge<'a, L> {
    /// Runs the case's setup.
    pub(crate) fn new(case: &'a Case<L>, context: &'a Context) -> Result<Self, Stop> {
        let mount = backend::mount::<L>(&case.image())?;
        let (mount, model) = Session::set_up(case, mount, context)?.close();
        Ok(Judge {
            case,
            context,
            start: mount.image().map_err(Stop::unable)?,
            first_phase: Phase {
                history: History::default(),
                model: Arc::new(model),
                in_flight: None,
                is_settled: false,
            },
            shares_stable: false,
            models: HashMap::default(),
            accepted: HashSet::default(),
            stable: HashSet::default(),
        })
    }

    /// Runs a script on the files that the setup left. Its operations may fail.
    pub(crate) fn run(&self, script: &Script) -> Result<ProcessRun, Stop> {
        let start = Trace::new(self.start.clone());
        backend::record(self.case, start, script, self.context)
    }

    /// Records the case's own operations, which must all succeed.
    pub(crate) fn record_case(&self) -> Result<ProcessRun, Stop> {
        self.all_succeeded(self.run(&Script::new(self.case.numbers()))?)
    }

    /// Records a process that starts after `earlier`, recovers, and makes operations that must all succeed.
    pub(crate) fn record_restart(
        &self,
        earlier: Trace,
        numbers: impl IntoIterator<Item = usize>,
    ) -> Result<Trace, Stop> {
        let script = Script::new(self.case.after_restart(numbers));
        let run = backend::record(self.case, earlier, &script, self.context)?;
        Ok(self.all_succeeded(run)?.trace)
    }

    pub(crate) fn all_succeeded(&self, run: ProcessRun) -> Result<ProcessRun, Stop> {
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
            // An operation that begins while another is in flight follows a crash or a failure.
            if matches!(mark, Mark::Began(_)) && phase.in_flight.is_some() {
                let files = trace.image_at(index).map_err(Stop::unable)?;
                phase = self.take_up_what_landed(&phase, files)?;
            }
            phase = self.after_mark(phase, mark);
            phases.push((index + 1, phase.clone()));
        }
        Ok(Timeline(phases))
    }

    pub(crate) fn after_mark(&mut self, phase: Phase<L>, mark: &Mark) -> Phase<L> {
        match *mark {
            Mark::Began(number) => Phase {
                history: phase.history.then(number as u128),
                in_flight: Some(number),
                is_settled: false,
                ..phase
            },
            Mark::Acknowledged(number) => {
                let layout = &self.case.layout;
                let op = self.case.op(number);
                let history = phase.history.then(History::ACKNOWLEDGEMENT);
                let model = self.models.entry(history).or_insert_with(|| {
                    let mut model = L::Model::clone(&phase.model);
                    layout.step(&mut model, &op);
                    Arc::new(model)
                });
                let settle = layout.settle();
                Phase {
                    history,
                    model: model.clone(),
                    in_flight: None,
                    is_settled: settle.is_some_and(|settle| settle.to_string() == op.to_string()),
                }
            }
            _ => phase,
        }
    }

    fn take_up_what_landed(&mut self, phase: &Phase<L>, files: Image) -> Result<Phase<L>, Stop> {
        let history = phase.history.then(data_digest::<L>(&files).0);
        if !self.models.contains_key(&history) {
            let op = phase.in_flight.map(|number| self.case.op(number));
            let mount = backend::mount::<L>(&files)?;
            let landed = self.case.layout.landed(&phase.model, op.as_ref(), &mount);
            let model = landed.map_err(|why| Property::Kept.broken(why).in_state(Some(files)))?;
            self.models.insert(history, Arc::new(model));
        }
        Ok(Phase {
            history,
            model: self.models[&history].clone(),
            in_flight: None,
            is_settled: false,
        })
    }

    /// Asserts all four properties of a state that a crash in `phase` left.
    pub(crate) fn state(&mut self, phase: &Phase<L>, image: &Image) -> Result<(), Stop> {
        self.context.go_on()?;
        let digest = if self.case.bytes() > LARGE_BYTES {
            data_digest::<L>(image)
        } else {
            image.digest()
        };
        let identity = (phase.history, digest);
        if !self.accepted.contains(&identity) {
            let judged = self.recover_and_check(phase, image);
            judged.map_err(|stop| stop.in_state(Some(image.clone())))?;
            self.accepted.insert(identity);
        }
        Ok(())
    }

    fn recover_and_check(&mut self, phase: &Phase<L>, image: &Image) -> Result<(), Stop> {
        let mount = match &self.context.states_in {
            Some(parent) => Mount::folder(image, parent).map_err(Stop::unable)?,
            None => backend::mount::<L>(image)?,
        };
        let in_flight = phase.in_flight.map(|number| self.case.op(number));
        let in_flight = in_flight.as_ref();
        let layout = &self.case.layout;
        let mut session =
            Session::after_crash(layout, &phase.model, in_flight, mount, self.context)?;
        if phase.is_settled {
            session.check_canonical("though the settle was acknowledged")?;
        }
        session.check_convergent(in_flight)?;

        let shared = session
            .mount
            .simulated_digest()
            .filter(|_| self.shares_stable);
        if !shared.is_some_and(|files| self.stable.contains(&files)) {
            session.check_stable()?;
            self.stable.extend(shared);
        }
        Ok(())
    }
}

/// States are counted by this, so that leases and temporary files cannot pad a total.
pub(crate) fn data_digest<L: Layout>(image: &Image) -> Digest {
    image.digest_without(is_side_path::<L>)
}
