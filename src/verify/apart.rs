//! Running a trial in a process of its own.
//!
//! Loom maps and unmaps a stack for each actor of each execution. Threads of one process take turns
//! at that and interrupt each other, so two races side by side are slower than one after the other.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read, Seek, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::case::Case;
use super::context::Context;
use super::subject::Subject;
use super::subjects::layout_named;
use super::trial::{Tally, Trial};

const POLL: Duration = Duration::from_millis(5);

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    layout: String,
    trial: Trial,
    case: serde_json::Value,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Passed {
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
    let request = Request { layout: S::LAYOUT.into(), trial: trial.clone(), case: serde_json::json!(case) };
    let Some(passed) = ask(&request, context) else { return false };
    tally.cases.extend(passed.tally.cases);
    tally.tears.extend(passed.tally.tears);
    tally.sampled |= passed.tally.sampled;
    passed.reached.iter().for_each(|(place, times)| context.reached.add(place, *times));
    true
}

fn ask(request: &Request, context: &Context) -> Option<Passed> {
    let binary = context.binary.as_ref().filter(|_| context.plant.is_none())?;
    let (mut answer, home) = (tempfile::tempfile().ok()?, tempfile::tempdir().ok()?);
    let mut command = Command::new(binary);
    command.arg("trial").env("HOME", home.path()).stdin(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.stdout(answer.try_clone().ok()?).spawn().ok()?;
    let mut lifeline = child.stdin.take()?;
    let asked = lifeline.write_all(format!("{}\n", serde_json::json!(request)).as_bytes());
    while asked.is_ok() && context.go_on().is_ok() && matches!(child.try_wait(), Ok(None)) {
        std::thread::sleep(POLL);
    }
    drop(lifeline);
    child.wait().ok().filter(|status| status.success())?;
    answer.rewind().ok()?;
    serde_json::from_reader(io::BufReader::new(answer)).ok()
}

/// The child's side. It ends when its standard input does, so it never outlives the gate.
pub(crate) fn serve() -> io::Result<bool> {
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    let request: Request = serde_json::from_str(&line)?;
    std::thread::spawn(|| {
        _ = io::stdin().read(&mut [0]);
        std::process::exit(2)
    });
    let passed = layout_named(&request.layout).and_then(|layout| layout.run_apart(request));
    passed.iter().try_for_each(|passed| io::stdout().write_all(&serde_json::to_vec(passed)?))?;
    io::stdout().flush().map(|()| passed.is_some())
}

impl Request {
    pub(super) fn run<S: Subject>(self) -> Option<Passed> {
        let (context, mut tally) = (Context::default(), Tally::default());
        self.trial.run::<S>(&serde_json::from_value(self.case).ok()?, &context, &mut tally).ok()?;
        Some(Passed { tally, reached: context.reached.counts() })
    }
}
