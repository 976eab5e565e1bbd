//! The fuzz suite: raw bytes into every reader, and sequences with crashes that bytes spell.
//!
//! `cargo fuzz` steers these bodies by coverage. An ordinary build is not instrumented, so there they
//! get seeds and random mutations of them.

use crash_replay::ModelSet;
use crash_replay::explore::Spelled;

use super::model;
use super::tally::Tally;
use crate::backend;
use crate::case::{Case, SetupStep};
use crate::context::Context;
use crate::explore::script::{Depth, Scripted};
use crate::explore::walk::walk;
use crate::layout::{Backend, Layout};

use crate::panics::catching;
use crate::report::Property;
use crate::session::Session;
use crate::violation::Stop;

/// Few enough for a fuzzer to try many sequences a second.
const STATES_PER_SEQUENCE: usize = 24;
/// For a store that does its own I/O, each of whose states is written to real files.
const RECORDED_STATES_PER_SEQUENCE: usize = 8;
/// A fuzzer's input begins with this many bytes, which spell the moves of a walk. Each move takes three.
pub(crate) const WALK_BYTES: usize = 18;
/// A recording costs as much as this many sequences with no crash.
const GUIDED_SEQUENCES_PER_RECORDING: u64 = 32;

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
    let states = match L::BACKEND {
        Backend::Simulated => STATES_PER_SEQUENCE,
        Backend::Recorded if context.host.launcher.is_some() => RECORDED_STATES_PER_SEQUENCE,
        // A recording takes a child process.
        Backend::Recorded => return Ok(()),
    };
    let depth = Depth::judging(ModelSet::ALL, case.digest(), states);
    let scripted = Scripted {
        case,
        depth: &depth,
        context,
    };
    scripted.crash(&mut Tally::default())
}

/// Compares a case that a fuzzer has chosen with the model, and then walks as `moves` spell it. So coverage leads
/// the fuzzer into crashes and faults too.
pub(crate) fn guided<L: Layout>(
    case: &Case<L>,
    moves: &[u8],
    context: &Context,
) -> Result<(), Stop> {
    model::sequence(case, false, context)?;
    let is_affordable = L::BACKEND == Backend::Simulated
        || case.digest().is_multiple_of(GUIDED_SEQUENCES_PER_RECORDING);
    if !is_affordable {
        return Ok(());
    }
    walk(
        case,
        usize::MAX,
        ModelSet::ALL,
        &mut Spelled(moves),
        context,
    )
}
