//! Finding an order of whole operations that explains what racing processes saw and left.

use std::fmt;

use crash_replay::Image;

use super::case::Case;
use super::context::Context;
use super::session::Session;
use super::stage::Stage;
use super::subject::{Answer, Subject};
use super::violation::Stop;
use crate::report::Property;

/// One operation of a race. `first` and `last` are moments on a clock that all processes share.
pub(crate) struct Event<S: Subject> {
    pub first: usize,
    pub last: usize,
    pub deed: Deed<S>,
}

pub(crate) enum Deed<S: Subject> {
    /// The operation with this number, and its answer or error.
    Wrote(usize, Result<Answer, String>),
    Read(Result<S::View, String>),
}

impl<S: Subject> fmt::Debug for Deed<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Deed::Wrote(number, answer) => write!(f, "{number}: {answer:?}"),
            Deed::Read(view) => view.fmt(f),
        }
    }
}

impl<S: Subject> Event<S> {
    pub(crate) fn precedes(&self, other: &Self) -> bool {
        self.last < other.first
    }
}

/// Asserts that `events`, in some order that respects time, take `model` to the files in `last`,
/// and that those files then converge.
pub(crate) fn linearize<S: Subject>(
    case: &Case<S>,
    model: &S::Model,
    events: &[Event<S>],
    last: &Image,
    context: &Context,
) -> Result<(), Stop> {
    let mut search = Search {
        case,
        last,
        context,
        best: None,
    };
    if search.extend(model, &events.iter().collect::<Vec<_>>())? {
        return Ok(());
    }
    let (_, stop) = search.best.expect("an order that fails says why");
    Err(stop.amend(|violation| {
        violation
            .message
            .insert_str(0, "no order of the operations explains this: ")
    }))
}

struct Search<'a, S: Subject> {
    case: &'a Case<S>,
    last: &'a Image,
    context: &'a Context,
    /// Why the order that got furthest failed, and how many events it had left.
    best: Option<(usize, Stop)>,
}

impl<S: Subject> Search<'_, S> {
    fn extend(&mut self, model: &S::Model, remaining: &[&Event<S>]) -> Result<bool, Stop> {
        if remaining.is_empty() {
            let session = Session::after_crash(
                &self.case.subject,
                model,
                None,
                S::Stage::mount(self.last.clone())?,
                self.context,
            );
            return session
                .and_then(|mut session| session.converge(None))
                .map(|()| true)
                .or_else(|stop| self.reject(0, stop));
        }
        for (position, event) in remaining.iter().enumerate() {
            if remaining.iter().any(|other| other.precedes(event)) {
                continue;
            }
            let found = match self.take(model.clone(), &event.deed) {
                Ok(model) => self.extend(
                    &model,
                    &[&remaining[..position], &remaining[position + 1..]].concat(),
                )?,
                Err(stop) => self.reject(remaining.len(), stop)?,
            };
            if found {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn take(&self, mut model: S::Model, deed: &Deed<S>) -> Result<S::Model, Stop> {
        let subject = &self.case.subject;
        match deed {
            Deed::Read(Ok(view)) => subject
                .accepts(&model, view)
                .map_err(|why| Property::Readable.broken(why))?,
            Deed::Read(Err(error)) => {
                return Err(Property::Readable.broken(format!("reading fails: {error}")));
            }
            Deed::Wrote(number, answer) => {
                super::session::step_beside(
                    subject,
                    &mut model,
                    &self.case.op(*number),
                    answer.clone(),
                    Property::Kept,
                )?;
            }
        }
        Ok(model)
    }

    fn reject(&mut self, remaining: usize, stop: Stop) -> Result<bool, Stop> {
        if !matches!(stop, Stop::Violation(_)) {
            return Err(stop);
        }
        if self
            .best
            .as_ref()
            .is_none_or(|(fewest, _)| remaining < *fewest)
        {
            self.best = Some((remaining, stop));
        }
        Ok(false)
    }
}
