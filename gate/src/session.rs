//! A store and its model, stepped together.
//!
//! Every state that any suite reaches ends up here, so this is the one place where the four
//! properties are asserted.

use crate::case::{Case, Damage, SetupStep, kinds_of_steps};
use crate::compare::same_files;
use crate::context::Context;
use crate::layout::{Answer, Layout, Refusal};
use crate::mount::{Files, Mount};
use crate::panics::{CallFailure, catching};
use crate::report::Property::{self, Convergent, Kept, Readable, Stable};
use crate::violation::Stop;

pub(crate) struct Session<'a, L: Layout> {
    layout: &'a L,
    context: &'a Context,
    // Before the mount, so that it closes its files before they are removed.
    store: L::Store,
    pub mount: Mount,
    model: L::Model,
    /// Whether the files and operations may be in another format, as raw inputs are.
    may_be_refused: bool,
    /// Whether a read has been refused. If the first was not, the store must never make files that it refuses.
    is_unreadable: Option<bool>,
}

impl<'a, L: Layout> Session<'a, L> {
    /// A new process on a `mount` that is known to hold `model`.
    pub(crate) fn resume(
        layout: &'a L,
        model: L::Model,
        mount: Mount,
        context: &'a Context,
    ) -> Self {
        Session {
            layout,
            context,
            store: layout.open(&context.env(&mount)),
            mount,
            model,
            may_be_refused: false,
            is_unreadable: None,
        }
    }

    /// Takes whatever is on `mount` as acknowledged.
    pub(crate) fn start(layout: &'a L, mount: Mount, context: &'a Context) -> Result<Self, Stop> {
        Session::start_with(layout, mount, false, context)
    }

    /// As [`start`](Session::start). If the case `may_be_refused`, the model says where it is to be.
    pub(crate) fn start_with(
        layout: &'a L,
        mount: Mount,
        may_be_refused: bool,
        context: &'a Context,
    ) -> Result<Self, Stop> {
        let model = layout.load(&mount).map_err(Stop::Unable)?;
        let mut session = Session::resume(layout, model, mount, context);
        session.may_be_refused = may_be_refused;
        session.check_view(Readable)?;
        Ok(session)
    }

    /// Runs the case's setup on `mount`, which holds its files.
    pub(crate) fn set_up(
        case: &'a Case<L>,
        mount: Mount,
        context: &'a Context,
    ) -> Result<Self, Stop> {
        // Opening a black box writes, and a case with no setup is there to crash that first opening.
        if L::IS_BLACK_BOX && case.setup.is_empty() {
            let model = case.layout.load(&mount).map_err(Stop::Unable)?;
            return Ok(Session::resume(&case.layout, model, mount, context));
        }
        let mut session = Session::start(&case.layout, mount, context)?;
        session.play(&case.setup)?;
        Ok(session)
    }

    /// A new process finds `mount` as a crash left it: Kept and Readable.
    pub(crate) fn after_crash(
        layout: &'a L,
        before: &L::Model,
        in_flight: Option<&L::Op>,
        mount: Mount,
        context: &'a Context,
    ) -> Result<Self, Stop> {
        let landed = layout.landed(before, in_flight, &mount);
        let model = landed.map_err(|why| Kept.broken(why))?;
        let mut session = Session::resume(layout, model, mount, context);
        session.check_view(Readable)?;
        Ok(session)
    }

    /// Ends the process.
    pub(crate) fn close(self) -> (Mount, L::Model) {
        (self.mount, self.model)
    }

    /// Takes each step, and checks Kept and Readable after it.
    pub(crate) fn play(&mut self, steps: &[SetupStep<L::Op>]) -> Result<(), Stop> {
        for (position, step) in steps.iter().enumerate() {
            let played = self.take(step).and_then(|()| self.check(Kept, Readable));
            let taken = &steps[..=position];
            played.map_err(|stop| stop.after(taken).among(|| kinds_of_steps(taken)))?;
        }
        Ok(())
    }

    /// Plays the steps, and then asserts Convergent and Stable.
    pub(crate) fn play_to_the_end(&mut self, steps: &[SetupStep<L::Op>]) -> Result<(), Stop> {
        self.play(steps)?;
        self.converge().map_err(|stop| stop.after(steps))
    }

    /// Convergent, and then Stable.
    pub(crate) fn converge(&mut self) -> Result<(), Stop> {
        self.check_convergent(None)?;
        self.check_stable()
    }

    /// Recovers, repeats the interrupted operation and settles.
    pub(crate) fn check_convergent(&mut self, interrupted: Option<&L::Op>) -> Result<(), Stop> {
        if let Some(recover) = self.layout.recover() {
            self.advance(&recover, Convergent)?;
            self.check_view(Convergent)?;
        }
        if let Some(op) = interrupted {
            self.advance(op, Convergent)?;
        }
        if let Some(settle) = self.layout.settle()
            && self.try_to_advance(&settle, Convergent)?
        {
            self.check_canonical("after settling")?;
        }
        Ok(())
    }

    /// Settles a second time, and makes a further write.
    pub(crate) fn check_stable(&mut self) -> Result<(), Stop> {
        let layout = self.layout;
        if let Some(settle) = layout.settle() {
            let settled = layout.fingerprint(&self.mount);
            let settled = settled.map_err(|why| Stable.broken(why))?;
            self.advance(&settle, Stable)?;
            let again = layout.fingerprint(&self.mount);
            let is_unchanged = again.and_then(|again| same_files(&settled, &again));
            is_unchanged.map_err(|why| Stable.broken(format!("after a second settle, {why}")))?;
        }
        let probe = layout.probe();
        self.advance(&probe, Stable)?;
        self.check(Stable, Stable)?;
        if L::IS_BLACK_BOX {
            // The handle may answer from memory. Only the next process shows what is in the files.
            self.reopen();
            let kept = self.check_view(Stable);
            kept.map_err(|stop| stop.after([format!("open, go on up to {probe}, and reopen")]))?;
        }
        Ok(())
    }

    pub(crate) fn check_canonical(&self, when: &str) -> Result<(), Stop> {
        let canonical = self.layout.is_canonical(&self.model, &self.mount);
        canonical.map_err(|why| Convergent.broken(format!("{when}, {why}")))
    }

    /// Checks the files, and then a read. A failure of each counts against the property given.
    pub(crate) fn check(&mut self, of_files: Property, of_read: Property) -> Result<(), Stop> {
        let landed = self.layout.landed(&self.model, None, &self.mount);
        landed.map_err(|why| of_files.broken(why))?;
        self.check_view(of_read)
    }

    /// Makes `op` through another process's handle.
    pub(crate) fn advance_on(&mut self, store: &mut L::Store, op: &L::Op) -> Result<(), Stop> {
        let answer = catching(|| self.layout.apply(store, op));
        step_beside(self.layout, &mut self.model, op, answer, Readable)
    }

    fn advance(&mut self, op: &L::Op, property: Property) -> Result<(), Stop> {
        self.try_to_advance(op, property).map(drop)
    }

    /// False if the store rightly refuses `op`.
    fn try_to_advance(&mut self, op: &L::Op, property: Property) -> Result<bool, Stop> {
        let forecast = self.forecast(Some(op))?;
        let answer = catching(|| self.layout.apply(&mut self.store, op));
        if self.is_rightly_refused(forecast, &answer, op)? {
            return Ok(false);
        }
        step_beside(self.layout, &mut self.model, op, answer, property).map(|()| true)
    }

    /// What the model expects of `op` or a read, and the files that a refusal must leave. It is asked
    /// before the store is, and sees nothing of the store's answer.
    fn forecast(&self, op: Option<&L::Op>) -> Result<(Refusal, Files), Stop> {
        let was_readable = op.is_none() && self.is_unreadable == Some(false);
        if !self.may_be_refused || was_readable {
            return Ok((Refusal::Forbidden, Files::new()));
        }
        let files = self.layout.fingerprint(&self.mount).map_err(Stop::Unable)?;
        Ok((self.layout.refusal(&files, op), files))
    }

    fn is_rightly_refused<T>(
        &self,
        (refusal, before): (Refusal, Files),
        result: &Result<T, CallFailure>,
        what: impl std::fmt::Display,
    ) -> Result<bool, Stop> {
        match (refusal, result) {
            (Refusal::Required, Ok(_)) => {
                Err(Kept.broken(format!("{what} succeeds, and the model refuses it")))
            }
            (Refusal::Allowed | Refusal::Required, Err(CallFailure::Error(_))) => {
                let after = self.layout.fingerprint(&self.mount);
                let is_unchanged = after.and_then(|after| same_files(&before, &after));
                is_unchanged.map_err(|why| Kept.broken(format!("{what} is refused, yet {why}")))?;
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    fn take(&mut self, step: &SetupStep<L::Op>) -> Result<(), Stop> {
        match step {
            SetupStep::Do(op) => self.advance(op, Kept),
            SetupStep::Damage(damage) => self.suffer(damage),
            SetupStep::Restart => {
                self.reopen();
                match self.layout.recover() {
                    Some(recover) => self.advance(&recover, Convergent),
                    None => Ok(()),
                }
            }
        }
    }

    /// What damage destroys is not the store's fault, so the model starts again from the files.
    fn suffer(&mut self, damage: &Damage) -> Result<(), Stop> {
        let struck = damage.inflict::<L>(&self.mount).map_err(Stop::unable)?;
        if struck.is_none() {
            return Ok(());
        }
        self.model = self.layout.load(&self.mount).map_err(Stop::Unable)?;
        if L::may_overlook_damage(&self.store) {
            self.reopen();
        }
        Ok(())
    }

    fn reopen(&mut self) {
        self.store = self.layout.open(&self.context.env(&self.mount));
    }

    pub(crate) fn check_view(&mut self, property: Property) -> Result<(), Stop> {
        let forecast = self.forecast(None)?;
        let version = self.mount.simulated_version();
        let view = catching(|| self.layout.observe(&mut self.store));
        // A black box may recover as it opens.
        if !L::IS_BLACK_BOX && self.mount.simulated_version() != version {
            return Err(property.broken("reading changes the files"));
        }
        let is_refused = self.is_rightly_refused(forecast, &view, "reading")?;
        self.is_unreadable = Some(is_refused);
        if is_refused {
            return Ok(());
        }
        let view = view.map_err(|failure| failure.breaks(property, "reading"))?;
        if let Err(why) = self.layout.accepts(&self.model, &view) {
            // Nothing has vouched for a black box's files, so a wrong read is a wrong store.
            let is_loss = L::IS_BLACK_BOX && property == Readable;
            return Err(if is_loss { Kept } else { property }.broken(why));
        }
        self.layout.learn(&mut self.model, &view);
        Ok(())
    }
}

/// Steps the model by an operation that the store has made, and compares their answers.
pub(crate) fn step_beside<L: Layout>(
    layout: &L,
    model: &mut L::Model,
    op: &L::Op,
    answer: Result<Answer, CallFailure>,
    property: Property,
) -> Result<(), Stop> {
    let answer = answer.map_err(|failure| failure.breaks(property, op))?;
    match layout.step(model, op) {
        Some(expected) if answer.as_ref() != Some(&expected) => {
            let answer = answer.unwrap_or_else(|| "nothing".into());
            let stop = property.broken(format!("{op} answers {answer}, and the model {expected}"));
            Err(stop.with_symptom("a wrong answer"))
        }
        _ => Ok(()),
    }
}
