//! Judging disk states against what a trace had promised by then.

use std::sync::Arc;

use crash_replay::{Digest, Image, Mark, OpKind, Trace};
use foldhash::{HashMap, HashSet};

use super::case::Case;
use super::context::Context;
use super::session::Session;
use super::stage::{Mount, Recording, Stage, in_store};
use super::subject::Subject;
use super::violation::Stop;
use crate::report::Property;

/// What is acknowledged and what is in flight, from one mark of a trace to the next.
pub(crate) struct Phase<S: Subject> {
    /// The same for phases that were reached the same way, so that their work is shared.
    history: u128,
    model: Arc<S::Model>,
    pub in_flight: Option<usize>,
    /// Whether a settle has just been acknowledged, so that the files must be canonical already.
    settled: bool,
}

impl<S: Subject> Phase<S> {
    /// All that is acknowledged.
    pub(crate) fn model(&self) -> &S::Model {
        &self.model
    }
}

impl<S: Subject> Clone for Phase<S> {
    fn clone(&self) -> Self {
        Phase {
            model: self.model.clone(),
            ..*self
        }
    }
}

/// Each phase of a trace, with the first crash point that lies in it.
pub(crate) struct Timeline<S: Subject>(Vec<(usize, Phase<S>)>);

impl<S: Subject> Timeline<S> {
    pub(crate) fn at(&self, point: usize) -> &Phase<S> {
        &self.0[self.0.partition_point(|(first, _)| *first <= point) - 1].1
    }
}

/// Judges the states of one case, each once.
pub(crate) struct Judge<'a, S: Subject> {
    pub case: &'a Case<S>,
    pub context: &'a Context,
    /// The files after the case's setup.
    pub start: Image,
    pub first_phase: Phase<S>,
    models: HashMap<u128, Arc<S::Model>>,
    accepted: HashSet<(u128, Digest)>,
    /// Whether states that settle to the very same files, side files too, share one check of Stable.
    /// That halves the cost, but the handle that is checked has been through only one of them.
    pub shares_stable: bool,
    stable: HashSet<Digest>,
}

/// Judging a state of a store this large takes seconds, so states that differ only in leases and
/// temporary files are judged as one.
const LARGE_BYTES: usize = 1 << 20;

impl<'a, S: Subject> Judge<'a, S> {
    pub(crate) fn new(case: &'a Case<S>, context: &'a Context) -> Result<Self, Stop> {
        let session = Session::set_up(case, S::Stage::mount(case.image())?, context)?;
        let (mount, model) = session.close();
        let first_phase = Phase {
            history: 0,
            model: Arc::new(model),
            in_flight: None,
            settled: false,
        };
        let start = mount.image().map_err(Stop::unable)?;
        Ok(Judge {
            case,
            context,
            start,
            first_phase,
            models: HashMap::default(),
            accepted: HashSet::default(),
            shares_stable: false,
            stable: HashSet::default(),
        })
    }

    /// Records operations that must all succeed.
    pub(crate) fn record(&self, earlier: Trace, numbers: &[usize]) -> Result<Recording, Stop> {
        let recording = S::Stage::record(self.case, earlier, numbers, None, self.context)?;
        match recording.failures.first() {
            Some(failure) => Err(Property::Convergent.broken(format!(
                "{} fails: {}",
                self.case.op(failure.number),
                failure.message
            ))),
            None => Ok(recording),
        }
    }

    /// Records the case's own operations.
    pub(crate) fn record_case(&self) -> Result<Recording, Stop> {
        self.record(Trace::new(self.start.clone()), &self.case.numbers())
    }

    /// Follows the marks of a trace that begins in `phase`. An operation that begins while another
    /// is in flight follows a crash or a failure, and the model takes up what had landed by then.
    pub(crate) fn timeline(
        &mut self,
        trace: &Trace,
        mut phase: Phase<S>,
    ) -> Result<Timeline<S>, Stop> {
        let mut phases = vec![(0, phase.clone())];
        for (index, op) in trace.ops.iter().enumerate() {
            let OpKind::Mark(mark) = &op.kind else {
                continue;
            };
            if matches!(mark, Mark::Began(_)) && phase.in_flight.is_some() {
                phase = self.land(&phase, trace.image_at(index).map_err(Stop::unable)?)?;
            }
            phase = self.pass(phase, mark);
            phases.push((index + 1, phase.clone()));
        }
        Ok(Timeline(phases))
    }

    /// The phase after `mark`.
    pub(crate) fn pass(&mut self, phase: Phase<S>, mark: &Mark) -> Phase<S> {
        match *mark {
            Mark::Began(number) => Phase {
                history: extend(phase.history, number as u128),
                in_flight: Some(number),
                settled: false,
                ..phase
            },
            Mark::Acknowledged(number) => {
                let history = extend(phase.history, u128::MAX);
                let model = self.models.entry(history).or_insert_with(|| {
                    let mut model = S::Model::clone(&phase.model);
                    self.case.subject.step(&mut model, &self.case.op(number));
                    Arc::new(model)
                });
                let settled =
                    self.case.op(number).to_string() == self.case.subject.settle().to_string();
                Phase {
                    history,
                    model: model.clone(),
                    in_flight: None,
                    settled,
                }
            }
            _ => phase,
        }
    }

    fn land(&mut self, phase: &Phase<S>, image: Image) -> Result<Phase<S>, Stop> {
        let history = extend(phase.history, data_digest::<S>(&image).0);
        if !self.models.contains_key(&history) {
            let op = phase.in_flight.map(|number| self.case.op(number));
            let landed = self.case.subject.landed(
                &phase.model,
                op.as_ref(),
                &S::Stage::mount(image.clone())?,
            );
            self.models.insert(
                history,
                Arc::new(landed.map_err(|why| Property::Kept.broken(why).in_state(Some(image)))?),
            );
        }
        Ok(Phase {
            history,
            model: self.models[&history].clone(),
            in_flight: None,
            settled: false,
        })
    }

    /// Asserts all four properties of a state that a crash in `phase` left.
    pub(crate) fn state(&mut self, phase: &Phase<S>, image: &Image) -> Result<(), Stop> {
        self.context.go_on()?;
        let digest = if self.case.bytes() > LARGE_BYTES {
            data_digest::<S>(image)
        } else {
            image.digest()
        };
        if self.accepted.contains(&(phase.history, digest)) {
            return Ok(());
        }
        let op = phase.in_flight.map(|number| self.case.op(number));
        let mut check = || {
            let mount = match &self.context.states_in {
                Some(parent) => Mount::folder(image, parent).map_err(Stop::unable)?,
                None => S::Stage::mount(image.clone())?,
            };
            let mut session = Session::after_crash(
                &self.case.subject,
                &phase.model,
                op.as_ref(),
                mount,
                self.context,
            )?;
            if phase.settled {
                session.check_canonical("though the settle was acknowledged")?;
            }
            session.check_convergent(op.as_ref())?;
            let settled = session
                .mount
                .simulated_digest()
                .filter(|_| self.shares_stable);
            if !settled.is_some_and(|files| self.stable.contains(&files)) {
                session.check_stable()?;
                self.stable.extend(settled);
            }
            Ok(())
        };
        check().map_err(|stop: Stop| stop.in_state(Some(image.clone())))?;
        self.accepted.insert((phase.history, digest));
        Ok(())
    }
}

fn extend(history: u128, event: u128) -> u128 {
    xxhash_rust::xxh3::xxh3_128([history.to_le_bytes(), event.to_le_bytes()].as_flattened())
}

/// Whether a path of an image is a lease, a temporary file or a bare folder.
pub(crate) fn is_side_path<S: Subject>(path: &std::path::Path) -> bool {
    !in_store(path).is_some_and(S::is_data)
}

/// States are counted by this.
pub(crate) fn data_digest<S: Subject>(image: &Image) -> Digest {
    image.digest_without(is_side_path::<S>)
}
