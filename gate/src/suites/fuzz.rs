//! The fuzz suite: raw bytes into every reader, and sequences with crashes that bytes spell.
//!
//! `cargo fuzz` steers these bodies by coverage. An ordinary build is not instrumented, so there they
//! get seeds and random mutations of them.

use crash_replay::{ModelSet, Trace};

use super::states::Depth;
use super::tally::Tally;
use super::{crash, model};
use crate::backend::{self, Script};
use crate::case::{Case, SetupStep};
use crate::context::Context;
use crate::layout::{Backend, Layout};
use crate::mount::store_files;
use crate::panics::catching;
use crate::report::Property;
use crate::session::Session;
use crate::violation::Stop;

/// Few enough for a fuzzer to try many sequences a second.
const STATES_PER_SEQUENCE: usize = 24;

/// The model takes any bytes. The store may instead refuse a batch or a file that it was given in
/// another format, and must then leave that file alone.
pub(crate) fn raw_bytes<L: Layout>(case: &Case<L>, context: &Context) -> Result<(), Stop> {
    let violation = match model::sequence(case, false, context) {
        Err(Stop::Violation(violation)) => violation,
        other => return other,
    };
    let start = case.image();
    let before = store_files(&start, L::is_data);
    let Some(refused) = L::refused_files(&before, violation.property, &violation.message) else {
        return Err(Stop::Violation(violation));
    };
    if refused.is_empty() {
        return Ok(());
    }
    let settle = Script::new(case.after_restart(case.settle_number()));
    let run = backend::record(case, Trace::new(start), &settle, context)?;
    let after = store_files(&run.trace.end().map_err(Stop::unable)?, L::is_data);
    match refused
        .iter()
        .find(|&path| after.get(path) != before.get(path))
    {
        Some(path) => {
            let message = format!("{path} is in another format, and was rewritten");
            Err(Property::Kept.broken(message))
        }
        None => Ok(()),
    }
}

/// For a store whose files no model can read. The case's setup makes them, and all its damage is done
/// once the store is closed. The store may then refuse anything, but must not panic.
pub(crate) fn junk<L: Layout>(case: &Case<L>, context: &Context) -> Result<(), Stop> {
    let is_damage = |step: &SetupStep<L::Op>| matches!(step, SetupStep::Damage(_));
    let (damages, steps): (Vec<_>, Vec<_>) = case.setup.iter().cloned().partition(is_damage);
    let mut session = Session::start(&case.layout, backend::mount::<L>(&case.image())?, context)?;
    session.play(&steps)?;
    let (mount, _) = session.close();

    let mut account: Vec<String> = steps.iter().map(SetupStep::to_string).collect();
    for step in damages {
        if let SetupStep::Damage(damage) = step
            && let Some(path) = damage.inflict::<L>(&mount).map_err(Stop::unable)?
        {
            account.push(format!("close; {path} {}", damage.edit));
        }
    }
    let damaged = mount.image().ok();

    let layout = &case.layout;
    let mut store = layout.open(&context.env(&mount));
    let writes = case.ops.iter().map(Some);
    for op in [None].into_iter().chain(writes).chain([None]) {
        let result = catching(|| match op {
            Some(op) => layout.apply(&mut store, op).map(drop),
            None => layout.observe(&mut store).map(drop),
        });
        let call = op.map_or("reading".into(), L::Op::to_string);
        if let Err(failure) = result
            && failure.is_panic()
        {
            return Err(failure
                .breaks(Property::Sound, call)
                .after(account)
                .in_state(damaged));
        }
        account.push(call);
    }
    Ok(())
}

pub(crate) fn sequence<L: Layout>(case: &Case<L>, context: &Context) -> Result<(), Stop> {
    model::sequence(case, false, context)?;
    // Recording a store that does its own I/O takes a traced child, which is too slow to fuzz with.
    if L::BACKEND == Backend::Recorded {
        return Ok(());
    }
    let depth = Depth::judging(ModelSet::ALL, case.digest(), STATES_PER_SEQUENCE);
    crash::once(case, &depth, context, &mut Tally::default())
}
