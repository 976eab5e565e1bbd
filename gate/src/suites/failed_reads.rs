//! A read that meets an error must say so, or get over it. It must never show less than there is, since
//! its caller may act on that.

use crash_replay::{Fault, Faults, SimDisk};

use super::tally::{Tally, digest_within};
use crate::case::Case;
use crate::context::Context;
use crate::judge::Judge;
use crate::layout::Layout;
use crate::mount::Mount;
use crate::panics::catching;
use crate::report::Property;
use crate::sim::Machine;
use crate::violation::Stop;

/// Reads what the case leaves, with each fault at each call, once and lasting.
pub(crate) fn at_calls<L: Layout>(
    case: &Case<L>,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let mut judge = Judge::new(case, context)?;
    let trace = judge.record_case()?.trace;
    let files = trace.end().map_err(Stop::unable)?;
    let model = judge.timeline(&trace)?.at(trace.ops.len()).model.clone();
    let read = |faults| {
        let mut disk = SimDisk::unrecorded(files.clone());
        disk.set_faults(faults);
        let machine = Machine::new(disk);
        let mut store = case.layout.open(&context.env(&Mount::on(machine.clone())));
        match catching(|| case.layout.observe(&mut store)) {
            Ok(view) => case
                .layout
                .accepts(&model, &view)
                .map_err(|why| Property::Readable.broken(why))?,
            Err(failure) if failure.is_panic() => {
                return Err(failure.breaks(Property::Readable, "reading"));
            }
            Err(_) => {}
        }
        Ok(machine.disk().calls())
    };
    let digest = case.digest();
    for (call, fallible) in read(Faults::List)?.iter().enumerate() {
        for &kind in &fallible.faults {
            for lasting in [false, true] {
                let fault = Fault {
                    kind,
                    call,
                    lasting,
                };
                read(Faults::Inject(fault)).map_err(|stop| {
                    let stop = stop
                        .after([format!("read, and inject {kind} ({fallible})")])
                        .after(&case.ops);
                    stop.amend(|violation| violation.fault = Some(fault))
                        .in_state(Some(files.clone()))
                })?;
                tally
                    .cases
                    .push(digest_within(digest, format!("{fault:?} in a read")));
            }
        }
    }
    Ok(())
}
