//! Finding an order of whole operations that explains what racing processes saw and left.
//!
//! An order must respect time: an operation that returned before another was called comes first.
//! Races are small, so every such order is tried, depth first.

use std::fmt;

use crash_replay::Image;
use itertools::Itertools;

use crate::backend;
use crate::case::Case;
use crate::context::Context;
use crate::keys::data_digest;
use crate::layout::{Answer, Layout};
use crate::panics::CallFailure;
use crate::report::Property;
use crate::session::{Session, step_beside};
use crate::suites::tally::digest_within;
use crate::violation::Stop;

/// One operation of a race. `first` and `last` are moments on a clock that all processes share.
pub(super) struct Event<L: Layout> {
    pub first: usize,
    pub last: usize,
    pub response: Response<L>,
}

pub(super) enum Response<L: Layout> {
    /// Of the operation with this number.
    Wrote(usize, Result<Answer, CallFailure>),
    Read(Result<L::View, CallFailure>),
}

impl<L: Layout> fmt::Debug for Response<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Response::Wrote(number, answer) => write!(f, "{number}: {answer:?}"),
            Response::Read(view) => view.fmt(f),
        }
    }
}

impl<L: Layout> Event<L> {
    pub(super) fn precedes(&self, other: &Self) -> bool {
        self.last < other.first
    }
}

/// Asserts that `events`, in some order that respects time, take `model` to the files in `end`, and
/// that those files then converge.
pub(super) fn linearize<L: Layout>(
    case: &Case<L>,
    model: &L::Model,
    events: &[Event<L>],
    end: &Image,
    context: &Context,
) -> Result<(), Stop> {
    let mut search = Search {
        case,
        end,
        context,
        furthest: None,
    };
    let events: Vec<&Event<L>> = events.iter().collect();
    if search.finds_an_order(model, &events)? {
        return Ok(());
    }
    let furthest = search.furthest.expect("an order that fails says why");
    Err(furthest.stop.amend(|violation| {
        let opening = "no order of the operations explains this: ";
        violation.message.insert_str(0, opening);
    }))
}

struct Search<'a, L: Layout> {
    case: &'a Case<L>,
    end: &'a Image,
    context: &'a Context,
    /// The order that got furthest is the likeliest to name what was really lost.
    furthest: Option<DeadEnd>,
}

struct DeadEnd {
    events_left: usize,
    stop: Stop,
}

impl<L: Layout> Search<'_, L> {
    fn finds_an_order(&mut self, model: &L::Model, left: &[&Event<L>]) -> Result<bool, Stop> {
        if left.is_empty() {
            let Err(stop) = self.explains_the_end(model) else {
                return Ok(true);
            };
            self.note_dead_end(0, stop)?;
        }
        for (position, event) in left.iter().enumerate() {
            if left.iter().any(|other| other.precedes(event)) {
                continue;
            }
            match self.model_after(model.clone(), &event.response) {
                Err(stop) => self.note_dead_end(left.len(), stop)?,
                Ok(model) => {
                    let mut others = left.to_vec();
                    others.remove(position);
                    if self.finds_an_order(&model, &others)? {
                        return Ok(true);
                    }
                }
            }
        }
        Ok(false)
    }

    fn explains_the_end(&self, model: &L::Model) -> Result<(), Stop> {
        let mount = backend::mount::<L>(self.end)?;
        Session::after_crash(&self.case.layout, model, None, mount, self.context)?.converge()
    }

    fn model_after(&self, mut model: L::Model, response: &Response<L>) -> Result<L::Model, Stop> {
        let layout = &self.case.layout;
        match response {
            Response::Read(Ok(view)) => {
                let accepted = layout.accepts(&model, view);
                accepted.map_err(|why| Property::Readable.broken(why))?;
            }
            Response::Read(Err(failure)) => {
                return Err(failure.breaks(Property::Readable, "reading"));
            }
            Response::Wrote(number, answer) => {
                let op = self.case.op(*number);
                step_beside(layout, &mut model, &op, answer.clone(), Property::Kept)?;
            }
        }
        Ok(model)
    }

    /// Only a violation rules an order out. Any other stop ends the search.
    fn note_dead_end(&mut self, events_left: usize, stop: Stop) -> Result<(), Stop> {
        if !stop.is_violation() {
            return Err(stop);
        }
        let known = self.furthest.as_ref();
        if known.is_none_or(|known| events_left < known.events_left) {
            self.furthest = Some(DeadEnd { events_left, stop });
        }
        Ok(())
    }
}

/// All that the verdict on an execution depends on: the responses, their order in time, and the data.
pub(super) fn outcome_digest<L: Layout>(events: &[Event<L>], end: &Image) -> u64 {
    let pairs = events.iter().cartesian_product(events);
    let precedence: Vec<bool> = pairs.map(|(a, b)| a.precedes(b)).collect();
    let responses: Vec<_> = events.iter().map(|event| &event.response).collect();
    let data = data_digest::<L>(end).0 as u64;
    digest_within(data, format!("{precedence:?}{responses:?}"))
}
