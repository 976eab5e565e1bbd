//! The locks suite: loom runs processes in every order of their file calls, within a bound on
//! preemptions. Each outcome must be one that the model gives for some order of whole operations.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};

use crash_replay::Image;
use foldhash::HashSet;
use itertools::Itertools;

use super::digest_within;
use super::scheduler::{Scheduled, Scheduler, Turn, explore};
use crate::report::Property;
use crate::store::disk::{LeaseKind, Open, Vfs, iso_time, parent};
use crate::verify::case::Case;
use crate::verify::context::Context;
use crate::verify::judge::{Judge, data_digest};
use crate::verify::linearize::{Deed, Event, linearize};
use crate::verify::plants::Unlocked;
use crate::verify::stage::{FOREIGN_PID, HOST, Mount, STORE, Site, in_store};
use crate::verify::subject::{Actor, Subject};
use crate::verify::trial::{Tally, panic_message};
use crate::verify::violation::Stop;
use crashgate_vfs::{Call, Layer};

/// In 8-byte words. Loom's own default is too small for a store.
const STACK_WORDS: usize = 32 << 10;

pub(crate) fn race<S: Subject>(
    case: &Case<S>,
    actors: &[Actor],
    preemptions: usize,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let judge = Judge::new(case, context)?;
    let race = Arc::new(Race {
        case: case.clone(),
        digest: digest_within(case.digest(), format!("{actors:?}").as_bytes()),
        actors: actors.to_vec(),
        start: judge.start,
        model: judge.first_phase.model().clone(),
        context: context.clone(),
        progress: Mutex::default(),
    });
    // A bound of one costs little, and gives the simplest failing schedule first.
    let explored = [1, preemptions]
        .into_iter()
        .dedup()
        .try_for_each(|bound| race.clone().explore(bound));
    tally
        .cases
        .extend(race.progress.lock().unwrap().schedules.drain());
    explored
}

struct Race<S: Subject> {
    case: Case<S>,
    digest: u64,
    actors: Vec<Actor>,
    start: Image,
    model: S::Model,
    context: Context,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// Loom's executions overstate schedules, so these are told apart by the order of calls.
    schedules: HashSet<u64>,
    accepted_outcomes: HashSet<u64>,
}

impl<S: Subject> Race<S> {
    fn explore(self: Arc<Self>, preemptions: usize) -> Result<(), Stop> {
        let actors = self.actors.len();
        let execute = move |starting_order: &[usize]| {
            self.execute(starting_order)
                .unwrap_or_else(|stop| panic::resume_unwind(Box::new(stop)))
        };
        panic::catch_unwind(AssertUnwindSafe(|| explore(actors, preemptions, execute))).map_err(
            |panic| match panic.downcast::<Stop>() {
                Ok(stop) => *stop,
                Err(panic) => Property::Sound.broken(panic_message(&*panic)),
            },
        )
    }

    fn execute(self: &Arc<Self>, starting_order: &[usize]) -> Result<(), Stop> {
        self.context.go_on()?;
        let (mount, scheduler) = (
            Arc::new(Mount::simulated(self.start.clone())),
            Arc::new(Scheduler::default()),
        );
        let spawn = |actor| {
            let (race, mount, scheduler) = (self.clone(), mount.clone(), scheduler.clone());
            let act = move || race.act(actor, &mount, scheduler);
            loom::thread::Builder::new()
                .stack_size(STACK_WORDS)
                .spawn(act)
                .expect("loom always spawns")
        };
        let threads: Vec<_> = starting_order.iter().copied().map(spawn).collect();
        let mut events: Vec<_> = threads
            .into_iter()
            .flat_map(|thread| thread.join().expect("a panic ends the model"))
            .collect();
        events.sort_by_key(|event| event.first);

        let turns = scheduler.turns.lock().unwrap();
        let order: Vec<u8> = turns.iter().map(|turn| turn.actor as u8).collect();
        let progress = &mut *self.progress.lock().unwrap();
        if !progress
            .schedules
            .insert(digest_within(self.digest, &order))
        {
            return Ok(());
        }
        let image = mount.image().map_err(Stop::unable)?;
        let precedence: Vec<bool> = events
            .iter()
            .flat_map(|a| events.iter().map(|b| a.precedes(b)))
            .collect();
        let deeds: Vec<_> = events.iter().map(|event| &event.deed).collect();
        let outcome = digest_within(
            data_digest::<S>(&image).0 as u64,
            format!("{precedence:?}{deeds:?}").as_bytes(),
        );
        if progress.accepted_outcomes.insert(outcome) {
            // On a thread of its own, since loom's main thread has a tiny stack.
            let last = image.clone();
            let judge = move || linearize(&self.case, &self.model, &events, &last, &self.context);
            let judged = std::thread::scope(|scope| scope.spawn(judge).join())
                .unwrap_or_else(|panic| panic::resume_unwind(panic));
            judged.map_err(|stop| stop.after(self.account(&turns)).in_state(Some(image)))?;
        }
        Ok(())
    }

    fn act(&self, actor: usize, mount: &Mount, scheduler: Arc<Scheduler>) -> Vec<Event<S>> {
        let subject = &self.case.subject;
        let vfs = Scheduled {
            scheduler: scheduler.clone(),
            actor,
        }
        .over(mount.new_process());
        let timed = |deed: &mut dyn FnMut() -> Deed<S>| {
            let earliest = scheduler.turns_taken();
            let deed = deed();
            // An operation could have been called just before its first file call, and have returned after its last.
            let turns = scheduler.turns.lock().unwrap();
            let mut own = (earliest..turns.len()).filter(|&turn| turns[turn].actor == actor);
            let first = own.next().unwrap_or(earliest);
            Event {
                first,
                last: own.next_back().unwrap_or(first),
                deed,
            }
        };
        let write = |store: &mut S::Store, number| {
            timed(&mut || {
                Deed::Wrote(
                    number,
                    subject
                        .apply(store, &self.case.op(number))
                        .map_err(|error| error.to_string()),
                )
            })
        };
        match &self.actors[actor] {
            Actor::Writer(numbers) => {
                let store = &mut subject.open(&Site::new(mount.top(), vfs, &self.context));
                numbers.iter().map(|&number| write(store, number)).collect()
            }
            Actor::Reader => {
                let store = &mut subject.open(&Site::new(mount.top(), vfs, &self.context));
                vec![timed(&mut || {
                    Deed::Read(subject.observe(store).map_err(|error| error.to_string()))
                })]
            }
            Actor::Foreign(number) => {
                let (lease, kind) = subject
                    .lease(&self.case.op(*number))
                    .expect("a foreign writer's operation takes a lease");
                let lease = mount.top().join(STORE).join(lease);
                // It writes as we do, but without our locks and without the bug that we may have.
                let unlocked = Unlocked {
                    kernel: true,
                    lease: true,
                }
                .over(vfs.clone());
                let store =
                    &mut subject.open(&Site::new(mount.top(), unlocked, &Context::default()));
                scheduler
                    .as_foreigner(|| {
                        with_foreign_lease(&*vfs, &lease, kind, || write(store, *number))
                    })
                    .into_iter()
                    .collect()
            }
        }
    }

    /// The changes that each process made to files other than leases, in order.
    fn account(&self, turns: &[Turn]) -> Vec<String> {
        let describe = |numbers: &[usize]| {
            numbers
                .iter()
                .map(|&n| self.case.op(n).to_string())
                .collect::<Vec<_>>()
                .join(", then ")
        };
        let letter = |actor: usize| char::from(b'A' + actor as u8);
        let cast = self
            .actors
            .iter()
            .enumerate()
            .map(|(actor, role)| match role {
                Actor::Writer(numbers) => {
                    format!("process {}: {}", letter(actor), describe(numbers))
                }
                Actor::Foreign(number) => {
                    format!(
                        "process {}, which knows only the lease: {}",
                        letter(actor),
                        describe(&[*number])
                    )
                }
                Actor::Reader => format!("process {}: read", letter(actor)),
            });
        let steps = turns.iter().filter_map(|Turn { actor, call, path }| {
            let verb = match call {
                Call::Read => "reads",
                Call::Write => "writes",
                Call::Truncate => "truncates",
                Call::Rename => "renames its temporary file over",
                Call::Remove => "removes",
                _ => return None,
            };
            Some(format!(
                "  {} {verb} {}",
                letter(*actor),
                in_store(path).filter(|path| !path.contains(".lock"))?
            ))
        });
        let mut lines: Vec<String> = cast.chain(steps).collect();
        lines.dedup();
        lines
    }
}

/// The lease file of the original's process `pid`. `None` where the lease is a directory.
pub(crate) fn foreign_lease(kind: LeaseKind, pid: u32, now_ms: i64) -> Option<String> {
    let (host, now) = (serde_json::json!(*HOST), iso_time(now_ms));
    match kind {
        LeaseKind::Queue => Some(format!(
            "{{\n  \"pid\": {pid},\n  \"host\": {host},\n  \"startedAt\": \"{now}\"\n}}\n"
        )),
        LeaseKind::Ledger => Some(format!(r#"{{"pid":{pid},"created_at":"{now}"}}"#)),
        LeaseKind::Rows => None,
    }
}

/// Runs `write` under the lease as the original takes it. `None` if the lease was not free.
fn with_foreign_lease<T>(
    vfs: &dyn Vfs,
    lease: &std::path::Path,
    kind: LeaseKind,
    write: impl FnOnce() -> T,
) -> Option<T> {
    assert!(
        vfs.stat(parent(lease)).is_ok(),
        "a race with a foreign writer starts from an existing store"
    );
    match foreign_lease(kind, FOREIGN_PID, vfs.now_ms()) {
        Some(content) => {
            _ = vfs.append(
                &vfs.open(lease, Open::Create { mode: 0o600 }).ok()?,
                content.as_bytes(),
            )
        }
        None => vfs.create_dir(lease, 0o700).ok()?,
    }
    let result = write();
    _ = if kind == LeaseKind::Rows {
        vfs.remove_dir(lease)
    } else {
        vfs.remove_file(lease)
    };
    Some(result)
}
