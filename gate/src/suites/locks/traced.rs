//! A race for a store that does its own I/O: real processes on real files, under the scheduler of
//! `crashgate check --race`, in every order of their calls that is within a bound on preemptions.
//!
//! Each process reports when its operations began and ended, on a clock that all share. The model
//! then judges them as it does a race under loom.

use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crash_replay::race::{Race, RaceRun};
use crash_replay::{Image, Output};
use crashgate_vfs::RealVfs;
use itertools::Itertools;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::linearize::{Event, Response, linearize, outcome_digest};
use super::roles::roles;
use crate::case::{Actor, Case, SetupStep};
use crate::child::{WorkKind, ended_early, replies, reply};
use crate::context::Context;
use crate::judge::Judge;
use crate::layout::{Answer, Layout};
use crate::mount::Mount;
use crate::panics::{CallFailure, catching};
use crate::report::Property;
use crate::suites::tally::{Tally, digest_within};
use crate::violation::Stop;

/// One process of a race.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Racer<L: Layout> {
    /// Without its files, which are in `root` already.
    case: Case<L>,
    root: PathBuf,
    actor: Actor,
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Began,
    Ended(Timed),
    Finished,
}

#[derive(Clone, Serialize, Deserialize)]
struct Timed {
    first: usize,
    last: usize,
    outcome: Outcome,
}

#[derive(Clone, Serialize, Deserialize)]
enum Outcome {
    Wrote(usize, Result<Answer, CallFailure>),
    /// A view cannot leave its process, so the reader holds it against the model itself: before the
    /// case's first operation, and after it.
    Read(Result<[Result<(), String>; 2], CallFailure>),
}

pub(crate) fn traced_bounds(preemptions: usize, orders_max: usize) -> String {
    format!("real processes; preemptions: up to {preemptions}; up to {orders_max} orders a case")
}

pub(crate) fn traced_race<L: Layout>(
    case: &Case<L>,
    actors: &[Actor],
    preemptions: usize,
    orders_max: usize,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let is_supported = |actor: &Actor| match actor {
        Actor::Writer(_) => true,
        Actor::Reader => L::IS_BLACK_BOX && matches!(actors, [Actor::Writer(it), _] if *it == [0]),
        Actor::Foreign(_) => false,
    };
    if !actors.iter().all(is_supported) {
        return Err(Stop::unable(
            "without loom, every process must be a list of operations",
        ));
    }
    let judge = Judge::new(case, context)?;
    let mount = Mount::scratch(&Image::default()).map_err(Stop::unable)?;
    let child = |actor: &Actor| {
        let racer = Racer {
            case: Case {
                files: Default::default(),
                ..case.clone()
            },
            root: mount.root(),
            actor: actor.clone(),
        };
        context.child(WorkKind::Race, &racer)
    };
    let children: Vec<_> = actors.iter().map(child).try_collect()?;
    let timeout = context.patience_for_a_call();
    let mut race = Race::new(children.iter().map(|it| it.program().timeout(timeout)));
    race.preemptions = preemptions;
    race.orders_max = orders_max;

    let digest = digest_within(case.digest(), format!("{actors:?}"));
    let mut referee = Referee {
        judge: &judge,
        outcomes: Default::default(),
    };
    let explored = race.explore(mount.top(), &judge.start, |run| {
        tally
            .cases
            .push(digest_within(digest, run.id().0.to_le_bytes()));
        let Err(stop) = context.go_on().and_then(|()| referee.judge(run)) else {
            return ControlFlow::Continue(());
        };
        let order = run.order().to_string();
        let columns = order.lines().skip(1).map(String::from);
        let account = roles(case, actors).into_iter().chain(columns);
        ControlFlow::Break(stop.after(account).in_state(Some(run.files().clone())))
    });
    match explored.map_err(Stop::unable)? {
        ControlFlow::Break(stop) => Err(stop),
        ControlFlow::Continue(explored) => {
            tally.is_sampled |= !explored.is_exhaustive;
            Ok(())
        }
    }
}

struct Referee<'a, L: Layout> {
    judge: &'a Judge<'a, L>,
    /// Many orders give the same responses and files, which need judging only once.
    outcomes: foldhash::HashSet<u64>,
}

impl<L: Layout> Referee<'_, L> {
    fn judge(&mut self, run: &RaceRun) -> Result<(), Stop> {
        let heard: Vec<Vec<Timed>> = run.outputs().iter().map(operations_of).try_collect()?;
        let mut heard = heard.concat();
        heard.sort_by_key(|timed| timed.first);
        // A user's store may refuse to open, or to write, while another process is in it.
        let may_be_refused = L::IS_BLACK_BOX && run.preemptions() > 0;
        let is_refusal = |failure: &CallFailure| may_be_refused && !failure.is_panic();

        let mut variants = Vec::new();
        for timed in &heard {
            match &timed.outcome {
                Outcome::Read(Err(failure)) if is_refusal(failure) => {}
                Outcome::Read(Err(failure)) => {
                    return Err(failure.breaks(Property::Readable, "reading"));
                }
                Outcome::Read(Ok(accepted)) => judge_read(timed, accepted, &heard)?,
                // It must then have happened whole, or not at all.
                Outcome::Wrote(number, Err(failure)) if is_refusal(failure) => {
                    variants.push(vec![None, Some((timed, *number, Ok(None)))]);
                }
                Outcome::Wrote(number, answer) => {
                    variants.push(vec![Some((timed, *number, answer.clone()))])
                }
            }
        }
        let mut first_objection = None;
        for variant in variants.into_iter().multi_cartesian_product() {
            let event = |(timed, number, answer): (&Timed, _, _)| Event {
                first: timed.first,
                last: timed.last,
                response: Response::Wrote(number, answer),
            };
            let events: Vec<Event<L>> = variant.into_iter().flatten().map(event).collect();
            match self.explains(&events, run.files()) {
                Err(stop) if stop.is_violation() => _ = first_objection.get_or_insert(stop),
                settled => return settled,
            }
        }
        first_objection.map_or(Ok(()), Err)
    }

    fn explains(&mut self, events: &[Event<L>], end: &Image) -> Result<(), Stop> {
        let Judge { case, context, .. } = self.judge;
        let outcome = outcome_digest(events, end);
        if !self.outcomes.contains(&outcome) {
            linearize(
                case,
                &self.judge.first_phase.world.model,
                events,
                end,
                context,
            )?;
            self.outcomes.insert(outcome);
        }
        Ok(())
    }
}

fn operations_of(output: &Output) -> Result<Vec<Timed>, Stop> {
    let heard: Vec<Reply> = replies(&output.stdout)?;
    if !matches!(heard.last(), Some(Reply::Finished)) {
        return Err(ended_early(output.exit, &output.stderr, !heard.is_empty()));
    }
    let ended = heard.into_iter().filter_map(|reply| match reply {
        Reply::Ended(timed) => Some(timed),
        _ => None,
    });
    Ok(ended.collect())
}

/// A read shows the one write if that was acknowledged before it began, and not if it began after the read.
fn judge_read(read: &Timed, accepted: &[Result<(), String>; 2], all: &[Timed]) -> Result<(), Stop> {
    let [before, after] = accepted.clone();
    let is_write = |timed: &&Timed| matches!(timed.outcome, Outcome::Wrote(..));
    let write = all
        .iter()
        .find(is_write)
        .expect("a reader races with a writer");
    let verdict = match write.outcome {
        Outcome::Wrote(_, Ok(_)) if write.last < read.first => after,
        _ if read.last < write.first => before,
        _ => before.or(after),
    };
    verdict.map_err(|why| Property::Readable.broken(format!("beside a writer, {why}")))
}

impl<L: Layout> Racer<L> {
    /// The child's side.
    pub(crate) fn serve(self, context: &Context) -> io::Result<()> {
        let layout = &self.case.layout;
        let env = context.env_on_real_files(Arc::new(RealVfs), &self.root);
        reply(&Reply::Began)?;
        let mut store = layout.open(&env);
        if let Actor::Writer(numbers) = &self.actor {
            for &number in numbers {
                let op = self.case.op(number);
                timed(|| Outcome::Wrote(number, catching(|| layout.apply(&mut store, &op))))?;
            }
        } else {
            let models = self.models_around_the_write().map_err(io::Error::other)?;
            let accepted = |view| models.each_ref().map(|model| layout.accepts(model, &view));
            timed(|| Outcome::Read(catching(|| layout.observe(&mut store)).map(accepted)))?;
        }
        drop(store);
        reply(&Reply::Finished)
    }

    /// Only for a black box, whose model starts empty and never looks at the files.
    fn models_around_the_write(&self) -> Result<[L::Model; 2], String> {
        let layout = &self.case.layout;
        let mut before = layout.load(&Mount::simulated(Image::default()))?;
        for step in &self.case.setup {
            if let SetupStep::Do(op) = step {
                layout.step(&mut before, op);
            }
        }
        let mut after = before.clone();
        layout.step(&mut after, &self.case.op(0));
        Ok([before, after])
    }
}

fn timed(operation: impl FnOnce() -> Outcome) -> io::Result<()> {
    let now_ns = || {
        let now = Duration::try_from(clock_gettime(ClockId::Monotonic));
        now.unwrap_or_default().as_nanos() as usize
    };
    let first = now_ns();
    let outcome = operation();
    let last = now_ns();
    reply(&Reply::Ended(Timed {
        first,
        last,
        outcome,
    }))
}
