//! The shipped program on real files, seen from outside. This ties the simulation to the product.

use crash_replay::Trace;
use serde::{Deserialize, Serialize};

use super::tally::Tally;
use crate::backend::{Script, record_real_process};
use crate::case::Case;
use crate::compare::same_lines;
use crate::context::Context;
use crate::judge::Judge;
use crate::layout::Layout;
use crate::mount::STORE;
use crate::report::Property;
use crate::violation::Stop;

/// A command of the program that the gate runs in. It changes one record or none, and is typed in the
/// folder above the store's, which is named `store`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandLine {
    /// Its arguments, parted by spaces.
    pub arguments: String,
    /// Its standard input.
    pub stdin: String,
    /// The arguments of a command that prints all that is stored.
    pub read: String,
}

/// Asserts that a real process under the recorder makes the calls that the simulated one does.
pub(crate) fn same_trace<L: Layout>(
    case: &Case<L>,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let judge = Judge::new(case, context)?;
    let real_run = record_real_process(case, &judge.start, &Script::new(case.numbers()), context)?;
    let real = comparable_calls::<L>(&real_run.trace);
    let mut simulated = comparable_calls::<L>(&judge.record_case()?.trace);

    // The simulated top is its own parent. The real one's parent is outside the recording.
    let making_the_store = ["fsync .".to_owned(), format!("mkdir {STORE}")];
    if let Some(sync) = simulated
        .windows(2)
        .position(|pair| pair == making_the_store)
    {
        simulated.remove(sync);
    }
    same_lines("the real process's trace", &simulated, &real)
        .map_err(|why| Property::Sound.broken(why).after(&simulated))?;
    tally.cases.push(case.digest());
    Ok(())
}

/// The calls in words, without their numbers, or the length of a lease, which holds a process id.
fn comparable_calls<L: Layout>(trace: &Trace) -> Vec<String> {
    let before_length = L::LEASE_SUFFIX.map(|suffix| format!("{suffix}, "));
    let comparable = |line: &String| {
        let call = line.split_once(' ').map_or("", |(_number, call)| call);
        let lease_write = before_length.as_ref().and_then(|end| call.split_once(end));
        lease_write
            .map_or(call, |(start, _length)| start)
            .to_owned()
    };
    trace.describe().iter().map(comparable).collect()
}
