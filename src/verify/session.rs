//! A store and its model, stepped together. The four properties are asserted here.

use super::case::{Case, Damage, Move};
use super::context::Context;
use super::stage::Mount;
use super::subject::{Answer, Subject};
use super::violation::{Stop, same_files};
use crate::report::Property::{self, Convergent, Kept, Readable, Stable};

pub(super) struct Session<'a, S: Subject> {
    subject: &'a S,
    context: &'a Context,
    // Before the mount, so that it closes its files before they are removed.
    store: S::Store,
    pub mount: Mount,
    model: S::Model,
}

impl<'a, S: Subject> Session<'a, S> {
    /// A new process on a `mount` that is known to hold `model`.
    pub(super) fn resume(
        subject: &'a S,
        model: S::Model,
        mount: Mount,
        context: &'a Context,
    ) -> Self {
        Session {
            subject,
            context,
            store: subject.open(&mount.site(context)),
            mount,
            model,
        }
    }

    /// Takes whatever is on `mount` as acknowledged.
    pub(super) fn start(subject: &'a S, mount: Mount, context: &'a Context) -> Result<Self, Stop> {
        let model = subject.load(&mount).map_err(Stop::Unable)?;
        let mut session = Session::resume(subject, model, mount, context);
        session.check_view(Readable)?;
        Ok(session)
    }

    /// Runs the case's setup on `mount`, which holds its files.
    pub(super) fn set_up(
        case: &'a Case<S>,
        mount: Mount,
        context: &'a Context,
    ) -> Result<Self, Stop> {
        let mut session = Session::start(&case.subject, mount, context)?;
        session.play(&case.setup)?;
        Ok(session)
    }

    /// A new process finds `mount` as a crash left it: Kept and Readable.
    pub(super) fn after_crash(
        subject: &'a S,
        before: &S::Model,
        in_flight: Option<&S::Op>,
        mount: Mount,
        context: &'a Context,
    ) -> Result<Self, Stop> {
        let model = subject
            .landed(before, in_flight, &mount)
            .map_err(|why| Kept.broken(why))?;
        let mut session = Session::resume(subject, model, mount, context);
        session.check_view(Readable)?;
        Ok(session)
    }

    /// Ends the process.
    pub(super) fn close(self) -> (Mount, S::Model) {
        (self.mount, self.model)
    }

    /// Makes each move, and checks Kept and Readable after it.
    pub(super) fn play(&mut self, moves: &[Move<S::Op>]) -> Result<(), Stop> {
        for (position, step) in moves.iter().enumerate() {
            let played = self.make(step).and_then(|()| self.check(Kept, Readable));
            played.map_err(|stop| stop.after(moves[..=position].iter().map(Move::to_string)))?;
        }
        Ok(())
    }

    /// Convergent, and then Stable.
    pub(super) fn converge(&mut self, interrupted: Option<&S::Op>) -> Result<(), Stop> {
        self.check_convergent(interrupted)?;
        self.check_stable()
    }

    /// Recovers, repeats the interrupted operation and settles.
    pub(super) fn check_convergent(&mut self, interrupted: Option<&S::Op>) -> Result<(), Stop> {
        let subject = self.subject;
        if let Some(recover) = subject.recover() {
            self.advance(&recover, Convergent)?;
            self.check_view(Convergent)?;
        }
        let settle = subject.settle();
        for op in interrupted.into_iter().chain([&settle]) {
            self.advance(op, Convergent)?;
        }
        self.check_canonical("after settling")
    }

    /// Settles a second time, and makes a further write.
    pub(super) fn check_stable(&mut self) -> Result<(), Stop> {
        let (subject, settle) = (self.subject, self.subject.settle());
        let settled = subject
            .fingerprint(&self.mount)
            .map_err(|why| Stable.broken(why))?;
        self.advance(&settle, Stable)?;
        let again = subject
            .fingerprint(&self.mount)
            .and_then(|again| same_files(&settled, &again));
        again.map_err(|why| Stable.broken(format!("after a second settle, {why}")))?;
        self.advance(&subject.probe(), Stable)?;
        self.check(Stable, Stable)
    }

    pub(super) fn check_canonical(&self, when: &str) -> Result<(), Stop> {
        self.subject
            .is_canonical(&self.model, &self.mount)
            .map_err(|why| Convergent.broken(format!("{when}, {why}")))
    }

    fn make(&mut self, step: &Move<S::Op>) -> Result<(), Stop> {
        match step {
            Move::Do(op) => self.advance(op, Kept),
            Move::Damage(damage) => self.suffer(damage),
            Move::Restart => {
                self.reopen();
                self.subject
                    .recover()
                    .map_or(Ok(()), |recover| self.advance(&recover, Convergent))
            }
        }
    }

    fn suffer(&mut self, damage: &Damage) -> Result<(), Stop> {
        let targets = self
            .mount
            .files(|path| S::may_damage(path) && path.contains(&damage.path_has))
            .map_err(Stop::Unable)?;
        let Some((path, bytes)) = damage
            .pick
            .checked_rem(targets.len())
            .and_then(|pick| targets.into_iter().nth(pick))
        else {
            return Ok(());
        };
        self.mount
            .tamper(&path, damage.edit.applied_to(bytes))
            .map_err(Stop::unable)?;
        self.model = self.subject.load(&self.mount).map_err(Stop::Unable)?;
        if S::may_overlook_damage(&self.store) {
            self.reopen();
        }
        Ok(())
    }

    fn reopen(&mut self) {
        self.store = self.subject.open(&self.mount.site(self.context));
    }

    fn advance(&mut self, op: &S::Op, property: Property) -> Result<(), Stop> {
        let answer = self
            .subject
            .apply(&mut self.store, op)
            .map_err(|error| error.to_string());
        step_beside(self.subject, &mut self.model, op, answer, property)
    }

    /// Makes `op` through another process's handle.
    pub(super) fn advance_on(&mut self, store: &mut S::Store, op: &S::Op) -> Result<(), Stop> {
        let answer = self
            .subject
            .apply(store, op)
            .map_err(|error| error.to_string());
        step_beside(self.subject, &mut self.model, op, answer, Readable)
    }

    pub(super) fn check(&mut self, kept: Property, readable: Property) -> Result<(), Stop> {
        self.subject
            .landed(&self.model, None, &self.mount)
            .map_err(|why| kept.broken(why))?;
        self.check_view(readable)
    }

    fn check_view(&mut self, property: Property) -> Result<(), Stop> {
        let view = self
            .subject
            .observe(&mut self.store)
            .map_err(|error| property.broken(format!("reading fails: {error}")))?;
        self.subject
            .accepts(&self.model, &view)
            .map_err(|why| property.broken(why))
    }
}

/// Steps the model by an operation that the store has made, and compares their answers.
pub(super) fn step_beside<S: Subject>(
    subject: &S,
    model: &mut S::Model,
    op: &S::Op,
    answer: Result<Answer, String>,
    property: Property,
) -> Result<(), Stop> {
    let answer = answer.map_err(|error| property.broken(format!("{op} fails: {error}")))?;
    match subject.step(model, op) {
        Some(expected) if answer.as_ref() != Some(&expected) => Err(property.broken(format!(
            "{op} answers {}, and the model {expected}",
            answer.unwrap_or_default()
        ))),
        _ => Ok(()),
    }
}
