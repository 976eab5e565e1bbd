//! The system-call edge: running programs on Linux, keeping them to their places, and recording them.
//!
//! ```text
//! play ─ tracer ─ schedule          which job starts, and which stopped call goes next
//!          │
//!       observer ─┬ guard           may the call go there?    places, shadow, namespace, strays, network
//!                 ├ recorder        what does it do?          effect, mappings, stores, builder, verify
//!                 ├ callers         which line made it?       crate::origin
//!                 ├ identity        which file is it told of?
//!                 └ inject          is it to fail?
//!
//! syscalls ─ filter, arguments, lookup, call      which calls stop, and what each means
//! ptrace, tracee, stopped, puppet, arch           reading and changing a stopped task
//! function                                        commands that are functions
//! notify                                          vetting the network calls of programs that are not traced
//! job, launch, spawn, capture, supervise, reaper  starting and ending programs, traced or not
//! ```
#![allow(unsafe_code)]

mod arch;
mod arguments;
mod builder;
mod call;
#[cfg_attr(not(feature = "check"), path = "no_callers.rs")]
mod callers;
mod capture;
mod circumstances;
mod copies;
mod effect;
mod filter;
mod function;
mod guard;
pub mod host;
mod identity;
mod inject;
mod job;
mod launch;
mod lookup;
mod mappings;
mod namespace;
mod network;
mod notify;
mod observer;
mod places;
mod play;
mod ptrace;
mod puppet;
mod reaper;
mod recorder;
mod schedule;
mod shadow;
mod site;
mod spawn;
mod stopped;
mod stores;
mod strays;
mod supervise;
mod syscalls;
mod tasks;
mod tracee;
mod tracer;
mod verify;
mod waits;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use crate::outside::Change;
use crate::race::{Choice, Played, Rules};
use crate::script::Script;
use crate::{Faults, Image, NoVerdict, Program, Recording, Run};
pub use function::as_typed;
pub use identity::Identities;
use inject::Injector;
pub use namespace::Blueprint;
use network::Network;
use observer::Observer;
pub use places::Places;
use recorder::Recorder;
use schedule::FirstIn;
pub use schedule::{Patience, Scheduler, SlowSyncs, Turns};
pub use shadow::Shadow;
pub use site::{Confinement, Site};
use tracer::Tracer;
pub use verify::verify;

/// Runs commands one after another at full speed. Only a namespace can confine them.
pub fn run_untraced(site: Site, commands: &[Program]) -> Result<Run, NoVerdict> {
    let namespace = site.namespace().expect("a shadow needs the tracer");
    let started = Instant::now();
    let mut network = Network::new(site);
    let mut run = Run::default();
    for command in commands {
        let supervised = || supervise::run(&site, command);
        let output = match namespace.fork_servers.call(site, command, &mut network)? {
            Some(output) => Some(output),
            None if command.reaches_network => Some(supervised()?),
            None => notify::vetted(&mut network, supervised)?.transpose()?,
        };
        // Where the host allows no listener, only the tracer can keep a command from other servers.
        match output {
            Some(output) => run.outputs.push(output),
            None => {
                let (traced, _) = run_guarded(site, &command.clone().into())?;
                network.refused.extend(traced.refused_connections);
                run.outputs.extend(traced.outputs);
            }
        }
        if run.last_output().exit.is_at_limit() {
            break;
        }
    }
    run.refused_connections = network.refused;
    run.elapsed = started.elapsed();
    Ok(run)
}

/// Runs a script under the guard alone. Also gives the paths to which a write was refused.
pub fn run_guarded(site: Site, script: &Script) -> Result<(Run, BTreeSet<PathBuf>), NoVerdict> {
    on_own_thread(|| {
        let mut observer = Observer::new(site, None, None);
        let run = trace(site, script, &mut observer, &mut FirstIn)?;
        Ok((run, observer.guard.finish()?.refused))
    })
}

/// A recording that is yet to be [verified](verify).
pub struct Unverified {
    pub recording: Recording,
    /// The files that its trace leaves.
    pub end: Image,
    /// The paths to which a write was refused.
    pub refused: BTreeSet<PathBuf>,
}

/// Runs a script, and records what it does to the site's directory, which holds `start`.
pub fn record(
    site: Site,
    start: Image,
    script: &Script,
    faults: Faults,
    scheduler: &mut dyn Scheduler,
) -> Result<Unverified, NoVerdict> {
    on_own_thread(|| {
        let recorder = Recorder::new(site, start)?;
        let aim = script.commands.iter().find_map(|it| it.aim.clone());
        let mut observer = Observer::new(site, Some(recorder), Injector::new(faults, aim));
        let run = trace(site, script, &mut observer, scheduler)?;
        let recorded = observer.recorder.expect("given above").finish()?;
        let log = observer.guard.finish()?;
        let has_changed = |it: &Change| it.lasts() && !it.is_refused;
        let first_struck = observer.injector.as_ref().and_then(|it| it.first_struck);
        let recording = Recording {
            trace: recorded.trace,
            run,
            injected: first_struck.is_some(),
            first_struck,
            struck_caller: observer.struck_caller.unwrap_or_default(),
            calls: observer.injector.map(|it| it.calls).unwrap_or_default(),
            outside: log.strays.paths_where(has_changed).cloned().collect(),
            strays: log.strays,
            mapped: recorded.mapped,
            has_overlap: false,
            overtakings: None,
            notes: log.notes.into_iter().collect(),
            doubts: log.doubts.into_iter().collect(),
        };
        Ok(Unverified {
            recording,
            end: recorded.end,
            refused: log.refused,
        })
    })
}

/// Runs `program` in `dir`, which it really changes, and records what it does there.
///
/// Threads and children are followed until they end or the program's timeout ends them. The files found
/// in `dir` count as durable. Nothing is confined. Any number of threads may record at once.
///
/// # Errors
/// [`NoVerdict::MissedWrite`] if replaying the trace does not give the files that the program really left.
/// A program that fails is not an error: see [`Recording::output`].
pub fn record_in_place(
    dir: impl AsRef<Path>,
    program: &Program,
    faults: impl Into<Faults>,
) -> Result<Recording, NoVerdict> {
    let script = Script::from(Program {
        awaits_children: true,
        ..program.clone()
    });
    in_place(
        dir.as_ref(),
        &script,
        faults.into(),
        &mut SlowSyncs::new(Patience::BRIEF, false),
    )
}

/// Runs the commands of a script against each other in `dir`, which they really change.
pub(crate) fn race_in_place(
    dir: &Path,
    script: &Script,
    rules: Rules,
    schedule: &[Choice],
) -> Result<Played, NoVerdict> {
    let mut turns = Turns::new(rules, schedule);
    let recording = in_place(dir, script, Faults::Off, &mut turns)?;
    turns.finish(recording)
}

fn in_place(
    dir: &Path,
    script: &Script,
    faults: Faults,
    scheduler: &mut dyn Scheduler,
) -> Result<Recording, NoVerdict> {
    host::check()?;
    let start = Image::load(dir)?;
    let dir = dir.canonicalize()?;
    let site = Site {
        real: &dir,
        places: &Places::unconfined(dir.clone()),
        confinement: None,
        port: None,
        node_hook: None,
        identities: None,
        watched: None,
        cancel: &AtomicBool::new(false),
    };
    let Unverified { recording, end, .. } = record(site, start, script, faults, scheduler)?;
    verify(&recording.trace.start, &end, &dir)?;
    Ok(recording)
}

fn trace<'a>(
    site: Site<'a>,
    script: &Script,
    observer: &mut Observer<'a>,
    scheduler: &mut dyn Scheduler,
) -> Result<Run, NoVerdict> {
    let is_kept_in =
        site.confinement.is_some() && !script.commands.iter().any(|it| it.reaches_network);
    observer.guard.network = is_kept_in.then(|| Network::new(site));
    let mut run = play::play(
        &mut Tracer::new(site, observer, scheduler),
        script,
        site.port,
    )?;
    let refused = observer.guard.network.take().map(|network| network.refused);
    run.refused_connections = refused.unwrap_or_default();
    Ok(run)
}

/// A new thread has no children, which a [`Tracer`] needs.
fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let result = std::thread::scope(|scope| scope.spawn(work).join());
    result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
