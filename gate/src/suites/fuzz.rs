//! The fuzz suite: raw bytes into every reader, and sequences with crashes that bytes spell.
//!
//! `cargo fuzz` steers these bodies by coverage. An ordinary build is not instrumented, so there they
//! get seeds and random mutations of them.

use crash_replay::ModelSet;
use rand::SeedableRng;
use rand::seq::IteratorRandom;
use rand_chacha::ChaCha8Rng;

use super::states::Depth;
use super::tally::Tally;
use super::{crash, model};
use crate::backend;
use crate::case::{Case, SetupStep};
use crate::context::Context;
use crate::layout::{Backend, Layout};

use crate::panics::catching;
use crate::report::Property;
use crate::session::Session;
use crate::violation::Stop;

/// Few enough for a fuzzer to try many sequences a second.
const STATES_PER_SEQUENCE: usize = 24;
/// For a store that does its own I/O, each of whose states is written to real files.
const RECORDED_STATES_PER_SEQUENCE: usize = 8;
/// A fuzzer comes back to a sequence that it finds new, with small changes and so with other states. It gains
/// more from many sequences than from many states of one.
const GUIDED_STATES: usize = 3;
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
    crash::once(case, &depth, context, &mut Tally::default())
}

/// The crash states to try of a sequence that a fuzzer has chosen, if any. The sequence decides which.
pub(crate) fn guided_depth<L: Layout>(case: &Case<L>) -> Option<Depth> {
    let seed = case.digest();
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let model = ModelSet::ALL.iter().choose(&mut random)?;
    let is_crashed =
        L::BACKEND == Backend::Simulated || seed.is_multiple_of(GUIDED_SEQUENCES_PER_RECORDING);
    is_crashed.then(|| Depth::judging(ModelSet::from_iter([model]), seed, GUIDED_STATES))
}
