//! A read that meets an error must say so, or get over it. It must never show less than there is, since
//! its caller may act on that. This is that check for a store that does its own I/O.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crash_replay::{FallibleCall, Fault, Faults, Image, Recording};
use crashgate_vfs::RealVfs;
use serde::{Deserialize, Serialize};

use super::tally::{Tally, digest_within};
use crate::case::Case;
use crate::child::{WorkKind, ended_early, replies, reply};
use crate::context::Context;
use crate::explore::script::Kinds;
use crate::judge::Judge;
use crate::layout::Layout;
use crate::mount::Mount;
use crate::panics::{CallFailure, catching};
use crate::report::Property;
use crate::violation::Stop;
use crash_replay::explore::Failures;

/// The second read shows whether the first has left something wrong in a cache.
const READS_PER_PROCESS: usize = 2;
/// Far above any real read, so that only a hang reaches it on a loaded machine.
const TIMEOUT: Duration = Duration::from_secs(300);

/// The work of a child that reads real files.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Reader<L: Layout> {
    layout: L,
    root: PathBuf,
}

/// A view cannot be sent to the parent, so its printed form is.
type Reading = Result<String, CallFailure>;

impl<L: Layout> Reader<L> {
    pub(crate) fn serve(self, context: &Context) -> io::Result<()> {
        let env = context.env_on_real_files(Arc::new(RealVfs), &self.root);
        let mut store = self.layout.open(&env);
        (0..READS_PER_PROCESS).try_for_each(|_| {
            let view = catching(|| self.layout.observe(&mut store));
            reply(&view.map(|view| format!("{view:?}")))
        })
    }
}

/// Reads what the case leaves, with a seeded sample of `faults_max` faults.
pub(crate) fn in_real_process<L: Layout>(
    case: &Case<L>,
    faults_max: usize,
    seed: u64,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let (files, model) = what_is_left(case, context)?;
    let mount = Mount::scratch(&files).map_err(Stop::unable)?;
    let mut store = case.layout.open(&context.env(&mount));
    let view = catching(|| case.layout.observe(&mut store));
    let view = view.map_err(|failure| failure.breaks(Property::Readable, "reading"))?;
    let accepted = case.layout.accepts(&model, &view);
    accepted.map_err(|why| Property::Readable.broken(why))?;
    let whole = format!("{view:?}");

    let read = |faults| {
        let (recording, readings) = read_in_child(case, &files, faults, context)?;
        let mut failures = 0;
        for reading in readings {
            // A fault strikes one read, and is over when that one has replied.
            let is_excused = recording.injected && failures == 0;
            failures += usize::from(reading.is_err());
            match reading {
                Ok(view) if view != whole => {
                    let why =
                        "a read succeeds, and shows something else than it does with no fault";
                    return Err(Property::Readable.broken(why));
                }
                Err(failure) if failure.is_panic() || !is_excused => {
                    return Err(failure.breaks(Property::Readable, "reading"));
                }
                _ => {}
            }
        }
        Ok(recording)
    };
    let calls = read(Faults::List)?.calls;
    let digest = case.digest();
    let mut failures = Kinds::Errors.added_to(Failures::default(), faults_max);
    failures.seed = seed;
    for fault in failures.faults_among(&calls, &mut tally.is_sampled) {
        let recording = read(Faults::InjectUntilOutput(fault))
            .map_err(|stop| told(stop, case, fault, &calls[fault.call], &files))?;
        if recording.injected {
            let name = format!("{fault:?} in a read");
            tally.cases.push(digest_within(digest, name));
        }
    }
    Ok(())
}

fn read_in_child<L: Layout>(
    case: &Case<L>,
    files: &Image,
    faults: Faults,
    context: &Context,
) -> Result<(Recording, Vec<Reading>), Stop> {
    let mount = Mount::scratch(files).map_err(Stop::unable)?;
    let reader = Reader {
        layout: case.layout.clone(),
        root: mount.root(),
    };
    let child = context.child(WorkKind::Reads, &reader)?;
    let recorded = crash_replay::record(mount.top(), &child.program().timeout(TIMEOUT), faults);
    context.go_on()?;
    let recording = recorded.map_err(Stop::unable)?;
    let output = recording.output();
    let readings: Vec<Reading> = replies(&output.stdout)?;
    if readings.len() < READS_PER_PROCESS {
        return Err(ended_early(output.exit, &output.stderr, recording.injected));
    }
    Ok((recording, readings))
}

/// The files after the case's operations, and their model.
fn what_is_left<L: Layout>(
    case: &Case<L>,
    context: &Context,
) -> Result<(Image, Arc<L::Model>), Stop> {
    let mut judge = Judge::new(case, context)?;
    let trace = judge.record_case()?.trace;
    let model = judge
        .timeline(&trace)?
        .at(trace.ops.len())
        .world
        .model
        .clone();
    Ok((trace.end().map_err(Stop::unable)?, model))
}

/// Adds the account of how a read came to fail.
fn told<L: Layout>(
    stop: Stop,
    case: &Case<L>,
    fault: Fault,
    call: &FallibleCall,
    files: &Image,
) -> Stop {
    stop.after([format!("read, and inject {} ({call})", fault.kind)])
        .after(&case.ops)
        .amend(|violation| violation.fault = Some(fault))
        .in_state(Some(files.clone()))
}
