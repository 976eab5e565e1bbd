//! Running a trial in a process of its own.
//!
//! Loom maps and unmaps a stack for each actor of each execution. Threads of one process take turns
//! at that and interrupt each other, so two races side by side are slower than one after the other.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, Write};
use std::process::Stdio;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::case::Case;
use super::child::Work;
use super::context::Context;
use super::subject::Subject;
use super::trial::{Tally, Trial};

const POLL: Duration = Duration::from_millis(5);

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    trial: Trial,
    case: serde_json::Value,
}

#[derive(Serialize, Deserialize)]
struct Passed {
    tally: Tally,
    reached: BTreeMap<String, u64>,
}

/// Whether a child ran the trial and it passed. In any other event the caller runs it again, to learn why.
pub(super) fn passes<S: Subject>(
    trial: &Trial,
    case: &Case<S>,
    context: &Context,
    tally: &mut Tally,
) -> bool {
    let request = Request {
        trial: trial.clone(),
        case: serde_json::json!(case),
    };
    let Some(passed) = ask::<S>(request, context) else {
        return false;
    };
    tally.cases.extend(passed.tally.cases);
    tally.tears.extend(passed.tally.tears);
    tally.sampled |= passed.tally.sampled;
    passed
        .reached
        .iter()
        .for_each(|(place, times)| context.reached.add(place, *times));
    true
}

fn ask<S: Subject>(request: Request, context: &Context) -> Option<Passed> {
    if context.plant.is_some() {
        return None;
    }
    let (mut command, _home) = Work::Trial(request).command::<S>(context).ok()?;
    let mut answer = tempfile::tempfile().ok()?;
    command
        .stdin(Stdio::piped())
        .stdout(answer.try_clone().ok()?)
        .stderr(Stdio::null());
    let mut child = command.spawn().ok()?;
    let lifeline = child.stdin.take();
    while context.go_on().is_ok() && matches!(child.try_wait(), Ok(None)) {
        std::thread::sleep(POLL);
    }
    drop(lifeline);
    child.wait().ok().filter(|status| status.success())?;
    answer.rewind().ok()?;
    serde_json::from_reader(io::BufReader::new(answer)).ok()
}

impl Request {
    /// The child's side. It ends when its standard input does, so it never outlives the gate.
    pub(super) fn run<S: Subject>(self) -> io::Result<bool> {
        std::thread::spawn(|| {
            _ = io::stdin().read(&mut [0]);
            std::process::exit(2)
        });
        let (context, mut tally) = (Context::default(), Tally::default());
        if self
            .trial
            .run::<S>(&serde_json::from_value(self.case)?, &context, &mut tally)
            .is_err()
        {
            return Ok(false);
        }
        let passed = Passed {
            tally,
            reached: context.reached.counts(),
        };
        io::stdout().write_all(&serde_json::to_vec(&passed)?)?;
        io::stdout().flush().map(|()| true)
    }
}
