//! Running a case's operations as one process would, here or in a child process.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crash_replay::Mark;
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};

use super::{Mount, Site};
use crate::store::disk::{RealVfs, Step};
use crate::verify::case::Case;
use crate::verify::context::Context;
use crate::verify::subject::Subject;
use crashgate_vfs::{Layer, OnStep};

/// An operation that returned an error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub number: usize,
    pub message: String,
}

/// Runs the operations with these `numbers` until one fails. With `retry`, the first failure is
/// followed by a recovery and the same operation again, on the same handle.
pub(crate) fn drive<S: Subject>(
    case: &Case<S>,
    site: &Site,
    numbers: &[usize],
    retry: bool,
    mut mark: impl FnMut(Mark),
) -> Vec<Failure> {
    let mut store = case.subject.open(site);
    let mut remaining: Vec<usize> = numbers.iter().rev().copied().collect();
    let mut failures = Vec::new();
    while let Some(number) = remaining.pop() {
        mark(Mark::Began(number));
        match case.subject.apply(&mut store, &case.op(number)) {
            Ok(_) => mark(Mark::Acknowledged(number)),
            Err(error) => {
                failures.push(Failure {
                    number,
                    message: error.to_string(),
                });
                if !retry || failures.len() > 1 {
                    break;
                }
                remaining.extend(case.after_restart([number]).into_iter().rev());
            }
        }
    }
    failures
}

/// Work for a child process on real files. It prints each [`Mark`] as a line of JSON, and each
/// [`Failure`] likewise on standard error.
#[derive(Serialize, Deserialize)]
pub(crate) struct Errand {
    /// A [`Case`], without its files and setup.
    case: serde_json::Value,
    top: PathBuf,
    numbers: Vec<usize>,
    plant: Option<String>,
    pub retry: bool,
    /// Abort the process at this named step, counting from 0.
    pub abort_at: Option<usize>,
}

impl Errand {
    pub(crate) fn new<S: Subject>(
        case: &Case<S>,
        mount: &Mount,
        numbers: &[usize],
        context: &Context,
    ) -> Errand {
        let case = Case::new(case.subject.clone(), Default::default(), case.ops.clone());
        Errand {
            case: serde_json::json!(case),
            top: mount.top().into(),
            numbers: numbers.into(),
            plant: context.plant.as_ref().map(|plant| plant.name.clone()),
            retry: false,
            abort_at: None,
        }
    }

    /// The child's side. False if an operation failed for good.
    pub(crate) fn run<S: Subject>(self) -> io::Result<bool> {
        let case: Case<S> = serde_json::from_value(self.case)?;
        let context = Context::planted::<S>(self.plant.as_deref()).map_err(io::Error::other)?;
        let (abort_at, seen) = (self.abort_at, AtomicUsize::new(0));
        setrlimit(
            Resource::Core,
            Rlimit {
                current: Some(0),
                maximum: Some(0),
            },
        )?;
        let arm = move |step: Step| {
            abort_at == Some(seen.fetch_add(1, Ordering::Relaxed))
                && fail::cfg_callback(step.to_string(), || std::process::abort()).is_ok()
        };
        let site = Site::new(&self.top, OnStep(arm).over(Arc::new(RealVfs)), &context);
        let print =
            |mark| _ = io::stdout().write_all(format!("{}\n", serde_json::json!(mark)).as_bytes());
        let failures = drive(&case, &site, &self.numbers, self.retry, print);
        for failure in &failures {
            writeln!(io::stderr(), "{}", serde_json::json!(failure))?;
        }
        Ok(failures.len() <= usize::from(self.retry))
    }
}
