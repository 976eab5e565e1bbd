//! The ways to try a case. A trial and a case are all that it takes to run a check again, so a finding
//! stores both, and the names here are part of that format.

use std::panic::{self, AssertUnwindSafe};

use serde::{Deserialize, Serialize};

use crate::backend::Retry;
use crate::case::{Actor, Case};
use crate::context::Context;
use crate::layout::Layout;
use crate::panics::panic_message;
use crate::report::{Profile, Property};
use crate::suites::binary::CommandLine;
use crate::suites::faults::Kinds;
use crate::suites::states::Depth;
use crate::suites::tally::{Tally, digest_within};
use crate::suites::{binary, crash, failed_reads, faults, fuzz, locks, model, survey};
use crate::violation::Stop;

/// How many times larger a sample is, before it may say that a finding is gone.
const WIDENING: usize = 10;

/// Each variant is one function of a suite, which says what it does.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Trial {
    Sequence {
        real_disk: bool,
    },
    RawBytes,
    Junk,
    FuzzedSequence,
    FailedCalls {
        #[serde(default)]
        kinds: Kinds,
        faults_max: usize,
        #[serde(default)]
        retry: Retry,
        depth: Depth,
    },
    FailedSteps {
        depth: Depth,
    },
    AbortedSteps,
    FailedReads,
    FailedRealReads {
        faults_max: usize,
        seed: u64,
    },
    Signals {
        signals_max: usize,
        depth: Depth,
    },
    /// Another trial, with the store as a real process on the real `Vfs`.
    InRealProcess(Box<Trial>),
    LapsingLease,
    TwoRealProcesses,
    Directed {
        name: String,
        profile: Profile,
    },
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
    Survey,
    Race {
        actors: Vec<Actor>,
        preemptions: usize,
    },
    TracedRace {
        actors: Vec<Actor>,
        preemptions: usize,
        orders_max: usize,
    },
    Turns {
        actors: Vec<Actor>,
    },
}

impl Trial {
    /// Runs the trial in this process. A panic anywhere in it is a violation.
    pub(crate) fn run_here<L: Layout>(
        &self,
        case: &Case<L>,
        context: &Context,
        tally: &mut Tally,
    ) -> Result<(), Stop> {
        context.go_on()?;
        let digest = case.digest();
        tally.sequences.push(digest);
        let explore = AssertUnwindSafe(|| self.explore(case, context, tally));
        match panic::catch_unwind(explore) {
            Ok(explored) => explored?,
            Err(panic) => return Err(Property::Sound.broken(panic_message(&*panic))),
        }
        if self.counts_whole_cases() {
            tally.cases.push(digest);
        }
        Ok(())
    }

    /// The same trial, with every fault and kill that it sampled, and many times the crash states.
    pub(crate) fn widened(&self) -> Trial {
        let mut wider = self.clone();
        match &mut wider {
            Trial::InRealProcess(trial) => **trial = trial.widened(),
            Trial::FailedRealReads { faults_max, .. } => *faults_max = usize::MAX,
            Trial::TracedRace { orders_max, .. } => *orders_max *= WIDENING,
            Trial::Crash { depth } | Trial::UnsyncedWork { depth } => {
                *depth = depth.times(WIDENING)
            }
            Trial::FailedCalls {
                faults_max: max,
                depth,
                ..
            }
            | Trial::Signals {
                signals_max: max,
                depth,
            }
            | Trial::KillAndRetry {
                kills_max: max,
                depth,
            } => (*max, *depth) = (usize::MAX, depth.times(2)),
            Trial::SecondCrash {
                first_crashes,
                depth,
            } => (*first_crashes, *depth) = (*first_crashes * WIDENING, depth.times(2)),
            _ => {}
        }
        wider
    }

    /// The other trials count the states, faults or schedules that they find inside a case.
    fn counts_whole_cases(&self) -> bool {
        matches!(
            self,
            Trial::Sequence { .. } | Trial::RawBytes | Trial::Junk | Trial::FuzzedSequence
        )
    }

    fn explore<L: Layout>(
        &self,
        case: &Case<L>,
        context: &Context,
        tally: &mut Tally,
    ) -> Result<(), Stop> {
        match self {
            Trial::Sequence { real_disk } => model::sequence(case, *real_disk, context),
            Trial::RawBytes => model::raw_bytes(case, context),
            Trial::Junk => fuzz::junk(case, context),
            Trial::Survey => survey::droppable(case, context, tally),
            Trial::FuzzedSequence => fuzz::sequence(case, context),
            Trial::FailedCalls {
                kinds,
                faults_max,
                retry,
                depth,
            } => faults::at_calls(case, *kinds, *faults_max, *retry, depth, context, tally),
            Trial::FailedSteps { depth } => faults::at_steps(case, depth, context, tally),
            Trial::FailedReads => failed_reads::at_calls(case, context, tally),
            Trial::FailedRealReads { faults_max, seed } => {
                failed_reads::in_real_process(case, *faults_max, *seed, context, tally)
            }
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
            Trial::Signals { signals_max, depth } => {
                faults::signals(case, *signals_max, depth, context, tally)
            }
            Trial::InRealProcess(trial) => {
                let context = Context {
                    is_real_process: true,
                    ..context.clone()
                };
                trial.explore(case, &context, tally)
            }
            Trial::LapsingLease => locks::lapsing_lease(case, context, tally),
            Trial::TwoRealProcesses => locks::two_real_processes(case, context, tally),
            Trial::Directed { name, profile } => {
                let directed = L::DIRECTED.iter().find(|directed| directed.name == name);
                let directed =
                    directed.ok_or_else(|| Stop::Unable(format!("no check is named {name}")))?;
                directed.try_once(*profile, context)?;
                tally.cases.push(digest_within(0, name));
                Ok(())
            }
            Trial::SameTrace => binary::same_trace(case, context, tally),
            Trial::Race {
                actors,
                preemptions,
            } => locks::race(case, actors, *preemptions, context, tally),
            Trial::TracedRace {
                actors,
                preemptions,
                orders_max,
            } => locks::traced_race(case, actors, *preemptions, *orders_max, context, tally),
            Trial::Turns { actors } => locks::every_order(case, actors, context, tally),
        }
    }
}
