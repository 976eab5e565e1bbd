//! The ways to try a case, and what trying one counts.

use std::panic::{self, AssertUnwindSafe};

use serde::{Deserialize, Serialize};

use super::apart;
use super::case::Case;
use super::context::Context;
use super::subject::{Actor, Subject};
use super::suites::binary::CommandLine;
use super::suites::crash::Depth;
use super::suites::{binary, crash, faults, fuzz, locks, model, turns};
use super::violation::Stop;
use crate::report::Property;

/// With a case, this is all that it takes to run a check again.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Trial {
    Sequence {
        real_disk: bool,
    },
    RawBytes,
    FuzzedSequence,
    /// At each call, or at a seeded sample of `faults_max` of them.
    FailedCalls {
        faults_max: usize,
        depth: Depth,
    },
    FailedSteps {
        depth: Depth,
    },
    AbortedSteps,
    Crash {
        depth: Depth,
    },
    SecondCrash {
        first_crashes: usize,
        depth: Depth,
    },
    KillAndRetry {
        kills_max: usize,
        depth: Depth,
    },
    UnsyncedWork {
        depth: Depth,
    },
    Command {
        command: CommandLine,
        depth: Depth,
    },
    SameTrace,
    Race {
        actors: Vec<Actor>,
        preemptions: usize,
    },
    Turns {
        actors: Vec<Actor>,
    },
}

/// What some trials covered. Cases are kept as digests, so that sums over jobs and shards count each once.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub cases: Vec<u64>,
    pub tears: Vec<u64>,
    pub sequences: Vec<u64>,
    pub sampled: bool,
}

impl Trial {
    pub(crate) fn run<S: Subject>(
        &self,
        case: &Case<S>,
        context: &Context,
        tally: &mut Tally,
    ) -> Result<(), Stop> {
        context.go_on()?;
        let digest = case.digest();
        tally.sequences.push(digest);
        let run = || match self {
            Trial::Sequence { real_disk } => {
                model::sequence(case, *real_disk, context).map(|()| tally.cases.push(digest))
            }
            Trial::RawBytes => fuzz::raw_bytes(case, context).map(|()| tally.cases.push(digest)),
            Trial::FuzzedSequence => {
                fuzz::sequence(case, context).map(|()| tally.cases.push(digest))
            }
            Trial::FailedCalls { faults_max, depth } => {
                faults::at_calls(case, *faults_max, depth, context, tally)
            }
            Trial::FailedSteps { depth } => faults::at_steps(case, depth, context, tally),
            Trial::AbortedSteps => faults::abort_at_steps(case, context, tally),
            Trial::Crash { depth } => crash::once(case, depth, context, tally),
            Trial::SecondCrash {
                first_crashes,
                depth,
            } => crash::twice(case, *first_crashes, depth, context, tally),
            Trial::KillAndRetry { kills_max, depth } => {
                crash::kill_and_retry(case, *kills_max, depth, context, tally)
            }
            Trial::UnsyncedWork { depth } => {
                crash::after_unsynced_work(case, depth, context, tally)
            }
            Trial::Command { command, depth } => {
                binary::through_check(case, command, depth, context, tally)
            }
            Trial::SameTrace => binary::same_trace(case, context, tally),
            Trial::Turns { actors } => turns::every_order(case, actors, context, tally),
            Trial::Race {
                actors,
                preemptions,
            } => match apart::passes(self, case, context, tally) {
                true => Ok(()),
                false => locks::race(case, actors, *preemptions, context, tally),
            },
        };
        panic::catch_unwind(AssertUnwindSafe(run))
            .unwrap_or_else(|panic| Err(Property::Sound.broken(panic_message(&*panic))))
    }
}

pub(super) fn panic_message(panic: &(dyn std::any::Any + Send)) -> String {
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    format!("panic: {}", text.unwrap_or("no message"))
}
