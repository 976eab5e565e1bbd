//! The ways to try a case. A trial and a case are all that it takes to run a check again, so a finding
//! stores both, and the names here are part of that format.

use std::panic::{self, AssertUnwindSafe};

use crash_replay::ModelSet;
use crash_replay::explore::Seeded;
use serde::{Deserialize, Serialize};

use crate::action::{Path, Retry};
use crate::case::{Actor, Case};
use crate::context::Context;
use crate::explore::closure::{Bounds, Search};
use crate::explore::script::{Depth, Kinds, Scripted};
use crate::explore::{commands, path, walk};
use crate::layout::Layout;
use crate::panics::panic_message;
use crate::report::{Profile, Property};
use crate::suites::binary::CommandLine;
use crate::suites::tally::{Tally, digest_within};
use crate::suites::{aborts, binary, failed_reads, fuzz, locks, model, own_threads, survey};
use crate::violation::Stop;

/// How many transitions the replay of a path may spend on moving its failures elsewhere.
const REPLAY_LEEWAY: u64 = 5000;
/// The same where it is run again and again, or as the control of a planted bug.
const LITTLE_LEEWAY: u64 = 50;
/// How many times larger a sample is, before it may say that a finding is gone.
const WIDENING: usize = 10;

/// Each variant is one search of the explorer or one function of a suite, which says what it does.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Trial {
    Closure {
        bounds: Bounds,
        models: ModelSet,
    },
    Walk {
        moves: usize,
        models: ModelSet,
    },
    Path {
        moves: Path,
        models: ModelSet,
        leeway: u64,
    },
    Commands {
        faults_max: usize,
        moves: usize,
        models: ModelSet,
        seed: u64,
    },
    /// Another trial, which counts as one case, since threads may make it take another course in each run.
    AsOneCase(Box<Trial>),
    Sequence {
        real_disk: bool,
    },
    OwnThreads {
        orders: u64,
        seed: u64,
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
    SampledReads {
        faults_max: usize,
        depth: Depth,
    },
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
    #[serde(rename = "directed")]
    Fixed {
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
    SectorTears {
        tears_max: usize,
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

    /// The trial that replays a violation of this one, to which `path` leads.
    pub(crate) fn along(&self, path: Path) -> Trial {
        match *self {
            Trial::Closure { models, .. }
            | Trial::Walk { models, .. }
            | Trial::Path { models, .. }
            | Trial::Commands { models, .. }
                if !path.is_empty() =>
            {
                Trial::Path {
                    moves: path,
                    models,
                    leeway: REPLAY_LEEWAY,
                }
            }
            Trial::AsOneCase(ref trial) => Trial::AsOneCase(Box::new(trial.along(path))),
            _ => self.clone(),
        }
    }

    /// The same trial, for a run that only has to show whether it ends as before.
    pub(crate) fn with_little_leeway(&self) -> Trial {
        let mut brief = self.clone();
        if let Trial::Path { leeway, .. } = &mut brief {
            *leeway = LITTLE_LEEWAY;
        }
        brief
    }

    /// The same trial, with every fault and kill that it sampled, and many times the crash states.
    pub(crate) fn widened(&self) -> Trial {
        let mut wider = self.clone();
        match &mut wider {
            Trial::Path { leeway, .. } => *leeway = leeway.saturating_mul(WIDENING as u64),
            Trial::InRealProcess(trial) | Trial::AsOneCase(trial) => **trial = trial.widened(),
            Trial::Commands { faults_max, .. } => *faults_max = usize::MAX,
            Trial::FailedRealReads { faults_max, .. } | Trial::SampledReads { faults_max, .. } => {
                *faults_max = usize::MAX
            }
            Trial::OwnThreads { orders, .. } => *orders *= WIDENING as u64,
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
            | Trial::SectorTears {
                tears_max: max,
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

    /// What it does to a store, if that is no move of the explorer. A violation in it may need that.
    pub(crate) fn hazard(&self) -> Option<String> {
        match self {
            Trial::Junk => Some("junk in the files".into()),
            Trial::Race { .. } | Trial::TracedRace { .. } => Some("a race".into()),
            _ => None,
        }
    }

    /// Whether it names a case's operations by their positions, so that none may be taken out.
    pub(crate) fn names_operations(&self) -> bool {
        matches!(
            self,
            Trial::Path { .. } | Trial::Race { .. } | Trial::TracedRace { .. }
        )
    }

    /// The other trials count the states, faults or schedules that they find inside a case.
    fn counts_whole_cases(&self) -> bool {
        matches!(
            self,
            Trial::Sequence { .. }
                | Trial::RawBytes
                | Trial::Junk
                | Trial::FuzzedSequence
                | Trial::Walk { .. }
                | Trial::Path { .. }
                | Trial::Commands { .. }
                | Trial::AsOneCase(_)
        )
    }

    fn explore<L: Layout>(
        &self,
        case: &Case<L>,
        context: &Context,
        tally: &mut Tally,
    ) -> Result<(), Stop> {
        let whole = Depth::whole(ModelSet::ALL, 0);
        let scripted = |depth| Scripted {
            case,
            depth,
            context,
        };
        match self {
            &Trial::Closure { bounds, models } => {
                let search = Search {
                    case,
                    bounds,
                    models,
                    context,
                };
                search.run(true, tally)
            }
            &Trial::Walk { moves, models } => walk::walk(
                case,
                moves,
                models,
                &mut Seeded::new(case.digest()),
                context,
            ),
            Trial::Path {
                moves,
                models,
                leeway,
            } => path::follow(case, moves, *leeway, *models, context, tally),
            &Trial::Commands {
                faults_max,
                moves,
                models,
                seed,
            } => {
                tally.is_sampled = true;
                commands::search(case, faults_max, moves, (models, seed), context)
            }
            Trial::AsOneCase(trial) => {
                tally.is_sampled = true;
                trial.explore(case, &context.uncounted(), &mut Tally::default())
            }
            Trial::Sequence { real_disk } => model::sequence(case, *real_disk, context),
            &Trial::OwnThreads { orders, seed } => {
                own_threads::in_seeded_orders(case, orders, seed, context, tally)
            }
            Trial::RawBytes => model::raw_bytes(case, context),
            Trial::Junk => fuzz::junk(case, context),
            Trial::Survey => survey::droppable(case, context, tally),
            Trial::FuzzedSequence => fuzz::sequence(case, context),
            Trial::FailedCalls {
                kinds,
                faults_max,
                retry,
                depth,
            } => scripted(depth).fail_calls(*kinds, *faults_max, *retry, tally),
            Trial::FailedSteps { depth } => scripted(depth).fail_steps(tally),
            Trial::FailedReads => scripted(&whole).fail_reads(usize::MAX, tally),
            Trial::SampledReads { faults_max, depth } => {
                scripted(depth).fail_reads(*faults_max, tally)
            }
            Trial::FailedRealReads { faults_max, seed } => {
                failed_reads::in_real_process(case, *faults_max, *seed, context, tally)
            }
            Trial::AbortedSteps => aborts::at_steps(case, context, tally),
            Trial::Crash { depth } => scripted(depth).crash(tally),
            Trial::SecondCrash {
                first_crashes,
                depth,
            } => scripted(depth).crash_twice(*first_crashes, tally),
            Trial::SectorTears { tears_max, depth } => {
                scripted(depth).tear_sectors(*tears_max, tally)
            }
            Trial::KillAndRetry { kills_max, depth } => scripted(depth).kill(*kills_max, tally),
            Trial::UnsyncedWork { depth } => scripted(depth).adopt(tally),
            #[cfg(feature = "check")]
            Trial::Command { command, depth } => {
                crate::suites::through_check::run(case, command, depth, context, tally)
            }
            #[cfg(not(feature = "check"))]
            Trial::Command { .. } => Err(Stop::unable(
                "this needs the feature `check` of crashgate-gate",
            )),
            Trial::Signals { signals_max, depth } => {
                let seed = depth.seed ^ case.digest();
                let depth = Depth { seed, ..*depth };
                Scripted {
                    case,
                    depth: &depth,
                    context,
                }
                .fail_calls(Kinds::Signals, *signals_max, Retry::Never, tally)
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
            Trial::Fixed { name, profile } => {
                let fixed = L::FIXED_CASES.iter().find(|fixed| fixed.name == name);
                let fixed =
                    fixed.ok_or_else(|| Stop::Unable(format!("no check is named {name}")))?;
                fixed.try_once(*profile, context)?;
                tally.cases.push(digest_within(0, name));
                Ok(())
            }
            Trial::SameTrace => binary::same_trace(case, context, tally),
            #[cfg(feature = "loom")]
            Trial::Race {
                actors,
                preemptions,
            } => locks::race(case, actors, *preemptions, context, tally),
            #[cfg(not(feature = "loom"))]
            Trial::Race { .. } => Err(Stop::unable(
                "this needs the feature `loom` of crashgate-gate",
            )),
            Trial::TracedRace {
                actors,
                preemptions,
                orders_max,
            } => locks::traced_race(case, actors, *preemptions, *orders_max, context, tally),
            Trial::Turns { actors } => locks::every_order(case, actors, context, tally),
        }
    }
}
