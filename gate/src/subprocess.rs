//! Running a trial in a process of its own, where that is safer or faster.
//!
//! - A black box may hang, abort, or leave threads and locks behind. A process contains all of those.
//! - Loom maps and unmaps a stack for each actor of each execution. Threads of one process interrupt
//!   each other at that, so two races side by side are slower than one after the other.
//!
//! The child's answer is final: a trial that fails there is never tried again in hope of a pass.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use crash_replay::Exit;
use serde::{Deserialize, Serialize};

use crate::case::Case;
use crate::child::{WorkKind, ended_early, replies, reply};
use crate::context::Context;
use crate::layout::Layout;
use crate::mount::file_bytes;
use crate::signature::Scope;
use crate::suites::tally::Tally;
use crate::trial::Trial;
use crate::violation::Stop;

const POLL: Duration = Duration::from_millis(2);
/// A larger state is left out of its finding, which still has the case that leads to it.
const STATE_BYTES_MAX: u64 = 4 << 20;

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Request<L: Layout> {
    trial: Trial,
    case: Case<L>,
    diagnoses: bool,
    scope: Scope,
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Began,
    Finished {
        result: Result<(), Stop>,
        tally: Box<Tally>,
        reached: BTreeMap<String, u64>,
    },
}

/// Runs the trial in a child process if it needs one and there can be one, and otherwise here.
pub(crate) fn run<L: Layout>(
    trial: &Trial,
    case: &Case<L>,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let wants_a_process = L::IS_BLACK_BOX || matches!(trial, Trial::Race { .. });
    let result = if wants_a_process && context.host.launcher.is_some() {
        run_in_child(trial, case, context, tally)
    } else {
        trial.run_here(case, context, tally)
    };
    let operations = || case.kinds_of_operation(case.numbers());
    match result.map_err(|stop| stop.needing(trial.hazard()).among(operations)) {
        Err(stop) if tally.passes_over(&stop, &context.scope) => Ok(()),
        result => result,
    }
}

fn run_in_child<L: Layout>(
    trial: &Trial,
    case: &Case<L>,
    context: &Context,
    total: &mut Tally,
) -> Result<(), Stop> {
    context.go_on()?;
    let request = Request {
        trial: trial.clone(),
        case: case.clone(),
        diagnoses: context.diagnoses,
        scope: context.scope.clone(),
    };
    let child = context.child(WorkKind::Trial, &request)?;
    let output = wait_for(child.command(), context).map_err(Stop::unable)?;
    context.go_on()?;
    match replies(&output.stdout)?.pop() {
        Some(Reply::Finished {
            result,
            tally,
            reached,
        }) => {
            total.add(*tally);
            for (place, times) in reached {
                context.reached.add(&place, times);
            }
            result
        }
        last => {
            let stop = ended_early(exit_of(output.status), &output.stderr, last.is_some());
            Err(stop.after(case.steps()))
        }
    }
}

/// Runs the child until it ends, or until we are interrupted.
fn wait_for(
    mut command: std::process::Command,
    context: &Context,
) -> io::Result<std::process::Output> {
    // Files and not pipes, which the child could fill while we only poll.
    let stdout = tempfile::tempfile()?;
    let stderr = tempfile::tempfile()?;
    command
        .stdin(Stdio::piped())
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?);
    let mut child = command.spawn()?;
    let lifeline = child.stdin.take();
    while context.go_on().is_ok() && child.try_wait()?.is_none() {
        std::thread::sleep(POLL);
    }
    drop(lifeline);
    Ok(std::process::Output {
        status: child.wait()?,
        stdout: contents(stdout)?,
        stderr: contents(stderr)?,
    })
}

fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn exit_of(status: ExitStatus) -> Exit {
    match status.signal() {
        Some(signal) => Exit::Signal(signal),
        None => Exit::Code(status.code().unwrap_or(-1)),
    }
}

impl<L: Layout> Request<L> {
    /// The child's side. It ends when its standard input does, so it never outlives the gate.
    pub(crate) fn serve(self, context: &Context) -> io::Result<()> {
        std::thread::spawn(|| {
            _ = io::stdin().read(&mut [0]);
            std::process::exit(2)
        });
        reply(&Reply::Began)?;
        let context = &Context {
            diagnoses: self.diagnoses,
            scope: self.scope,
            ..context.clone()
        };
        let mut tally = Tally::default();
        let result = self.trial.run_here(&self.case, context, &mut tally);
        let result = result.map_err(|stop| {
            stop.amend(|violation| {
                violation
                    .state
                    .take_if(|state| file_bytes(state) > STATE_BYTES_MAX);
            })
        });
        let reached = context.reached.counts();
        reply(&Reply::Finished {
            result,
            tally: Box::new(tally),
            reached,
        })
    }
}
