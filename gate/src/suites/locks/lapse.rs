//! A holder that is slow, or loses its lease, while it lives.
//!
//! The process is held up before each of its calls in turn, and meanwhile its lease goes stale or passes
//! to another program. From then on it may change no data file until the lease is its own and fresh again.
//!
//! A lease has no fencing, so nothing can protect the one call that follows a look at the lease. The
//! process is not held up there.

use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};

use crash_replay::{Mark, SimDisk};
use crashgate_vfs::{Call, File, Kind, Layer, Open, Vfs};

use super::foreign::{Foreigner, release, take};
use crate::action::Retry;
use crate::backend::{Event, drive};
use crate::case::Case;
use crate::context::Context;
use crate::judge::Judge;
use crate::layout::{Layout, names_a_lease};
use crate::mount::{Mount, in_store};
use crate::report::Property;
use crate::sim::Machine;
use crate::suites::tally::{Tally, digest_within};
use crate::violation::Stop;

/// Longer than any lease lasts.
const PAUSE_MS: i64 = 3_600_000;

#[derive(Clone, Copy)]
struct Lapse {
    about: &'static str,
    pauses: bool,
    is_taken_over: bool,
    fails_the_call: bool,
}

const LAPSES: [Lapse; 4] = [
    Lapse {
        about: "the process pauses for an hour",
        pauses: true,
        is_taken_over: false,
        fails_the_call: false,
    },
    Lapse {
        about: "the process pauses, and another program takes its lease",
        pauses: true,
        is_taken_over: true,
        fails_the_call: false,
    },
    Lapse {
        about: "a program whose clock is ahead takes the lease",
        pauses: false,
        is_taken_over: true,
        fails_the_call: false,
    },
    Lapse {
        about: "a call hangs and then fails, and another program takes the lease",
        pauses: true,
        is_taken_over: true,
        fails_the_call: true,
    },
];

pub(crate) fn lapsing_lease<L: Layout>(
    case: &Case<L>,
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let mut judge = Judge::new(case, context)?;
    let digest = case.digest();
    for chance in 0..run(&mut judge, None)? {
        for lapse in LAPSES {
            run(&mut judge, Some((chance, lapse)))?;
            tally
                .cases
                .push(digest_within(digest, format!("{chance} {}", lapse.about)));
        }
    }
    Ok(())
}

/// Runs the case, repeating an operation that fails. Returns how many chances there were for a lapse.
fn run<L: Layout>(judge: &mut Judge<'_, L>, due: Option<(usize, Lapse)>) -> Result<usize, Stop> {
    let case = judge.case;
    let disk = SimDisk::new(judge.start.clone());
    let machine = Machine::new(disk);
    let watcher = Watcher::<L> {
        layout: case.layout.clone(),
        other_program: Foreigner.over(machine.new_process()),
        machine: machine.clone(),
        due,
        progress: Arc::new(Mutex::new(Progress {
            op: None,
            held: Vec::new(),
            was_at_a_lease: false,
            chances: 0,
            lapsed: None,
            account: Vec::new(),
            offence: None,
        })),
    };
    let vfs = watcher.clone().over(machine.new_process());
    let env = judge.context.env_through(vfs, &Mount::on(machine.clone()));
    let mut failures = Vec::new();
    let store = &mut case.layout.open(&env);
    drive(
        case,
        &env,
        store,
        &case.numbers(),
        Retry::SameHandle,
        |event| {
            let mut progress = watcher.progress.lock().unwrap();
            watcher.end_the_lapse(&mut progress);
            match event {
                Event::Failure(failure) => failures.push(failure),
                Event::Mark(mark) => {
                    if let Mark::Began(number) = mark {
                        progress.account.push(case.op(number).to_string());
                        progress.op = Some(case.op(number));
                    }
                    machine.disk().mark(mark);
                }
            }
        },
    );

    let progress = watcher.progress.lock().unwrap();
    let told = |stop: Stop| stop.after(&progress.account);
    if let Some(offence) = &progress.offence {
        return Err(told(Property::Kept.broken(offence)));
    }
    // Only the loss of the lease is a reason to fail, and only once.
    let excused = usize::from(due.is_some_and(|(_, lapse)| lapse.is_taken_over));
    let panic = failures.iter().find(|failure| failure.cause.is_panic());
    if let Some(failure) = panic.or(failures.get(excused)) {
        return Err(told(
            failure
                .cause
                .breaks(Property::Convergent, case.op(failure.number)),
        ));
    }
    let trace = machine.disk().take_trace().expect("the disk records");
    let timeline = judge.timeline(&trace).map_err(told)?;
    let end = trace.end().map_err(Stop::unable)?;
    judge
        .state(timeline.at(trace.ops.len()), &end)
        .map_err(told)?;
    Ok(progress.chances)
}

/// The layer under the process, which holds it up and then watches what it does.
#[derive(Clone)]
struct Watcher<L: Layout> {
    layout: L,
    machine: Arc<Machine>,
    other_program: Arc<dyn Vfs>,
    /// Which chance to take, and how.
    due: Option<(usize, Lapse)>,
    progress: Arc<Mutex<Progress<L>>>,
}

struct Progress<L: Layout> {
    op: Option<L::Op>,
    /// The leases that the process has made and not removed.
    held: Vec<PathBuf>,
    /// Whether its last call was on a lease.
    was_at_a_lease: bool,
    /// One for each lease that it held at each call.
    chances: usize,
    lapsed: Option<Lapsed>,
    account: Vec<String>,
    /// The first change that it had no right to make.
    offence: Option<String>,
}

struct Lapsed {
    path: PathBuf,
    is_taken_over: bool,
    /// The lease is fresh again once it has been modified at this time or later.
    resumed_ms: i64,
}

impl<L: Layout> Watcher<L> {
    fn begin_the_lapse(&self, progress: &mut Progress<L>, path: PathBuf, lapse: Lapse) {
        let resumed_ms = self.other_program.now_ms() + if lapse.pauses { PAUSE_MS } else { 0 };
        self.machine.disk().set_clock(resumed_ms);
        if lapse.is_taken_over {
            let op = progress
                .op
                .as_ref()
                .expect("a lease is taken within an operation");
            let lease = self.layout.foreign_lease(op, &*self.other_program);
            let content = lease
                .expect("a layout with leases says how another program takes one")
                .content;
            self.remove(&path);
            take(&*self.other_program, &path, content.as_deref())
                .expect("the lease was just removed");
            progress.held.retain(|held| *held != path);
        }
        progress.lapsed = Some(Lapsed {
            path,
            is_taken_over: lapse.is_taken_over,
            resumed_ms,
        });
    }

    fn remove(&self, lease: &Path) {
        let found = self.other_program.stat(lease);
        let is_directory = found.is_ok_and(|stat| stat.kind == Kind::Directory);
        release(&*self.other_program, lease, is_directory);
    }

    /// The other program lets go when the operation ends, or when the process asks for a lease anew.
    fn end_the_lapse(&self, progress: &mut Progress<L>) {
        if let Some(lapsed) = progress.lapsed.take_if(|lapsed| lapsed.is_taken_over) {
            self.remove(&lapsed.path);
        }
    }

    /// Why the process has no right to make this call, if it has none.
    fn offence(&self, lapsed: &Lapsed, call: Call, path: &Path) -> Option<String> {
        let verb = match call {
            Call::Write => "writes",
            Call::Truncate => "truncates",
            Call::Rename => "replaces",
            // The store removes a file that it could not set up, and an empty one holds nothing to lose.
            Call::Remove
                if path != lapsed.path
                    && self.other_program.stat(path).is_ok_and(|it| it.len == 0) =>
            {
                return None;
            }
            Call::Remove => "removes",
            Call::SetAttributes if path == lapsed.path => "renews",
            _ => return None,
        };
        let plain_path = without_dots(path);
        let name = in_store(&plain_path)?;
        if lapsed.is_taken_over {
            let is_guarded = L::is_data(name) || path == lapsed.path;
            return is_guarded
                .then(|| format!("it {verb} {name} while another program holds the lease"));
        }
        let lease = self.other_program.stat(&lapsed.path).ok()?;
        let is_stale = lease.modified_ms() < lapsed.resumed_ms;
        (is_stale && L::is_data(name))
            .then(|| format!("it {verb} {name} without renewing its stale lease"))
    }

    fn note_if_lease<T>(&self, path: &Path, made: io::Result<T>) -> io::Result<T> {
        let is_lease =
            L::LEASE_SUFFIX.is_some_and(|suffix| path.to_string_lossy().ends_with(suffix));
        if is_lease && made.is_ok() {
            self.progress.lock().unwrap().held.push(path.into());
        }
        made
    }
}

impl<L: Layout> Layer for Watcher<L> {
    fn before(&self, call: Call, path: &Path) -> io::Result<()> {
        let progress = &mut *self.progress.lock().unwrap();
        let is_at_a_lease = names_a_lease::<L>(&path.to_string_lossy());
        let was_at_a_lease = std::mem::replace(&mut progress.was_at_a_lease, is_at_a_lease);
        match call {
            Call::Create if is_at_a_lease => self.end_the_lapse(progress),
            Call::Remove => progress.held.retain(|held| held != path),
            _ => {}
        }
        if !is_at_a_lease && !was_at_a_lease {
            let first = progress.chances;
            progress.chances += progress.held.len();
            if let Some((chance, lapse)) = self.due
                && (first..progress.chances).contains(&chance)
            {
                let name = in_store(path).unwrap_or("the store's folder");
                progress.account.push(format!(
                    "  before a call ({call:?}) on {name}, {}",
                    lapse.about
                ));
                let lease = progress.held[chance - first].clone();
                self.begin_the_lapse(progress, lease, lapse);
                if lapse.fails_the_call {
                    return Err(io::ErrorKind::TimedOut.into());
                }
            }
        }
        if let (None, Some(lapsed)) = (&progress.offence, &progress.lapsed) {
            progress.offence = self.offence(lapsed, call, path);
        }
        Ok(())
    }

    fn open(&self, below: &dyn Vfs, path: &Path, how: Open) -> io::Result<File> {
        match how.creates() {
            Some(_) => self.note_if_lease(path, below.open(path, how)),
            None => below.open(path, how),
        }
    }

    fn create_dir(&self, below: &dyn Vfs, path: &Path, mode: u32) -> io::Result<()> {
        self.note_if_lease(path, below.create_dir(path, mode))
    }
}

/// A path that was resolved through a link may have `..` in it.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = plain.pop(),
            _ => plain.push(part),
        }
    }
    plain
}
