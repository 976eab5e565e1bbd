//! A race under loom: processes on one simulated disk, in every order of their file calls that is
//! within a bound on preemptions.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};

use crash_replay::Image;
use crashgate_vfs::{Call, Layer, Vfs};
use foldhash::HashSet;
use itertools::Itertools;

use super::foreign::{Foreigner, with_lease};
use super::linearize::{Event, Response, linearize, outcome_digest};
use super::roles::{letter, roles};
use super::scheduler::{Scheduled, Scheduler, Turn, explore};
use crate::bugs::Unlocked;
use crate::case::{Actor, Case};
use crate::context::Context;
use crate::error::Error;
use crate::judge::Judge;
use crate::layout::{Layout, names_a_lease};
use crate::mount::{Mount, in_store};
use crate::panics::{CallFailure, panic_message};
use crate::report::Property;
use crate::suites::tally::{Tally, digest_within};
use crate::violation::Stop;

/// In 8-byte words. Loom's own default is too small for a store.
const STACK_WORDS: usize = 64 << 10;

pub(crate) fn race<L: Layout>(
    case: &Case<L>,
    actors: &[Actor],
    preemptions: usize,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let judge = Judge::new(case, context)?;
    let race = Arc::new(Race {
        case: case.clone(),
        digest: digest_within(case.digest(), format!("{actors:?}")),
        actors: actors.to_vec(),
        start: judge.start,
        model: judge.first_phase.world.model,
        context: context.clone(),
        seen: Mutex::default(),
    });
    // A bound of one costs little, and gives the simplest failing schedule first.
    let mut bounds = [1, preemptions].into_iter().dedup();
    let explored = bounds.try_for_each(|bound| race.clone().explore(bound));
    tally
        .cases
        .extend(race.seen.lock().unwrap().schedules.drain());
    explored
}

struct Race<L: Layout> {
    case: Case<L>,
    digest: u64,
    actors: Vec<Actor>,
    start: Image,
    model: Arc<L::Model>,
    context: Context,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// Loom's executions overstate schedules, so these are told apart by the order of calls.
    schedules: HashSet<u64>,
    /// Many schedules give the same responses and files, which need judging only once.
    outcomes: HashSet<u64>,
}

impl<L: Layout> Race<L> {
    fn explore(self: Arc<Self>, preemptions: usize) -> Result<(), Stop> {
        let actors = self.actors.len();
        // A panic is the only way to stop loom, so a stop travels as one.
        let execute = move |starting_order: &[usize]| {
            if let Err(stop) = self.execute(starting_order) {
                panic::resume_unwind(Box::new(stop));
            }
        };
        let explored =
            panic::catch_unwind(AssertUnwindSafe(|| explore(actors, preemptions, execute)));
        explored.map_err(|panic| match panic.downcast::<Stop>() {
            Ok(stop) => *stop,
            Err(panic) => Property::Sound.broken(panic_message(&*panic)),
        })
    }

    /// Runs the processes once, in the order that loom chooses, and judges what came of it.
    fn execute(self: &Arc<Self>, starting_order: &[usize]) -> Result<(), Stop> {
        self.context.go_on()?;
        let mount = Arc::new(Mount::simulated(self.start.clone()));
        let scheduler = Arc::new(Scheduler::default());
        let spawn = |&actor: &usize| {
            let process = Process {
                race: self.clone(),
                actor,
                mount: mount.clone(),
                scheduler: scheduler.clone(),
            };
            let thread = loom::thread::Builder::new().stack_size(STACK_WORDS);
            thread
                .spawn(move || process.run())
                .expect("loom always spawns")
        };
        let threads: Vec<_> = starting_order.iter().map(spawn).collect();
        let mut events = Vec::new();
        for thread in threads {
            events.extend(thread.join().expect("a panic ends the model"));
        }
        events.sort_by_key(|event| event.first);

        let turns = scheduler.turns.lock().unwrap();
        let order: Vec<u8> = turns.iter().map(|turn| turn.actor as u8).collect();
        let mut seen = self.seen.lock().unwrap();
        if !seen.schedules.insert(digest_within(self.digest, order)) {
            return Ok(());
        }
        let end = mount.image().map_err(Stop::unable)?;
        if !seen.outcomes.insert(outcome_digest(&events, &end)) {
            return Ok(());
        }
        drop(seen);
        let judged = self.judge(events, &end);
        judged.map_err(|stop| stop.after(self.account(&turns)).in_state(Some(end)))
    }

    /// On a thread of its own, since loom's main thread has a tiny stack.
    fn judge(&self, events: Vec<Event<L>>, end: &Image) -> Result<(), Stop> {
        let judge = move || linearize(&self.case, &self.model, &events, end, &self.context);
        let judged = std::thread::scope(|scope| scope.spawn(judge).join());
        judged.unwrap_or_else(|panic| panic::resume_unwind(panic))
    }

    /// What each process was to do, and then their reads and changes of files other than leases.
    fn account(&self, turns: &[Turn]) -> Vec<String> {
        let mut lines = roles(&self.case, &self.actors);
        for turn in turns {
            let verb = match turn.call {
                Call::Read => "reads",
                Call::Write => "writes",
                Call::Truncate => "truncates",
                Call::Rename => "renames its temporary file over",
                Call::Remove => "removes",
                _ => continue,
            };
            if let Some(path) = in_store(&turn.path).filter(|path| !names_a_lease::<L>(path)) {
                lines.push(format!("  {} {verb} {path}", letter(turn.actor)));
            }
        }
        lines.dedup();
        lines
    }
}

/// One actor of one execution.
struct Process<L: Layout> {
    race: Arc<Race<L>>,
    actor: usize,
    mount: Arc<Mount>,
    scheduler: Arc<Scheduler>,
}

impl<L: Layout> Process<L> {
    fn run(&self) -> Vec<Event<L>> {
        let scheduled = Scheduled {
            scheduler: self.scheduler.clone(),
            actor: self.actor,
        };
        let vfs = scheduled.over(self.mount.new_process());
        let context = &self.race.context;
        match &self.race.actors[self.actor] {
            Actor::Writer(numbers) => {
                let mut store = self.open(vfs, context);
                let write = |&number: &usize| self.write(&mut store, number);
                numbers.iter().map(write).collect()
            }
            Actor::Reader => {
                let mut store = self.open(vfs, context);
                let view = || self.race.case.layout.observe(&mut store).map_err(failure);
                vec![self.timed(view, Response::Read)]
            }
            Actor::Foreign(number) => Vec::from_iter(self.write_as_foreigner(vfs, *number)),
        }
    }

    fn open(&self, vfs: Arc<dyn Vfs>, context: &Context) -> L::Store {
        let env = context.env_through(vfs, &self.mount);
        self.race.case.layout.open(&env)
    }

    fn write(&self, store: &mut L::Store, number: usize) -> Event<L> {
        let case = &self.race.case;
        let answer = || case.layout.apply(store, &case.op(number)).map_err(failure);
        self.timed(answer, |answer| Response::Wrote(number, answer))
    }

    /// It writes as the store does, but without the store's locks, or the bug that may be planted.
    fn write_as_foreigner(&self, vfs: Arc<dyn Vfs>, number: usize) -> Option<Event<L>> {
        let case = &self.race.case;
        let unlocked = Unlocked {
            skips_kernel_lock: true,
            lease_suffix: L::LEASE_SUFFIX,
        };
        let mut store = self.open(unlocked.over(vfs.clone()), &Context::default());
        let vfs = Foreigner.over(vfs);
        self.scheduler.as_foreigner(|| {
            let lease = case.layout.foreign_lease(&case.op(number), &*vfs);
            let lease = lease.expect("a foreign writer's operation takes a lease");
            with_lease(&*vfs, &self.mount.root(), &lease, || {
                self.write(&mut store, number)
            })
        })
    }

    /// Times an operation as narrowly as its file calls allow, which leaves the fewest orders legal:
    /// it could have been called just before its first, and have returned just after its last.
    fn timed<T>(
        &self,
        call: impl FnOnce() -> T,
        respond: impl FnOnce(T) -> Response<L>,
    ) -> Event<L> {
        let earliest = self.scheduler.turns.lock().unwrap().len();
        let response = respond(call());
        let turns = self.scheduler.turns.lock().unwrap();
        let mut own_turns = (earliest..turns.len()).filter(|&turn| turns[turn].actor == self.actor);
        let first = own_turns.next().unwrap_or(earliest);
        let last = own_turns.next_back().unwrap_or(first);
        Event {
            first,
            last,
            response,
        }
    }
}

fn failure(error: Error) -> CallFailure {
    CallFailure::Error(error.to_string())
}
