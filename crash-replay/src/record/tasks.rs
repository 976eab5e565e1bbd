//! The tasks that we trace, the job that each belongs to, and whether any of them can still act.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use nix::unistd::Pid;

use super::arch::SPAWNS;
use super::arguments::Arguments;
use super::call::{Action, Nap};
use super::syscalls::decode;
use super::tracee::{Fields, Tracee};

/// One started program, with all of its threads and children.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobId {
    /// Counts the jobs of a run, in the order in which they were started.
    pub number: usize,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Its output and its exit are marked in the trace.
    Command,
    Server,
    /// Asks whether the server is ready.
    Probe,
}

#[derive(Default)]
pub struct Tasks(BTreeMap<Pid, JobId>);

impl Tasks {
    pub fn insert(&mut self, task: Pid, job: JobId) {
        self.0.insert(task, job);
    }

    pub fn remove(&mut self, task: Pid) {
        self.0.remove(&task);
    }

    pub fn job_of(&self, task: Pid) -> Option<JobId> {
        self.0.get(&task).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Pid, JobId)> {
        self.0.iter().map(|(task, job)| (*task, *job))
    }

    pub fn of_job(&self, job: JobId) -> impl Iterator<Item = Pid> {
        self.iter().filter(move |it| it.1 == job).map(|it| it.0)
    }

    /// The job of a new task that has reported before its parent did.
    pub fn job_of_parent(&self, task: Pid) -> Option<JobId> {
        let status = Fields::read(Tracee(task).proc("status")).ok()?;
        ["Tgid", "PPid"].into_iter().find_map(|field| {
            let relative = status.get(field)?.parse().ok()?;
            self.job_of(Pid::from_raw(relative))
        })
    }

    /// Whether none of the tasks that are not in `held` is running, or has something to report to us.
    pub fn are_asleep(&self, held: &[Pid]) -> bool {
        self.while_asleep(held, || ()).is_some()
    }

    /// What `look` sees, if the tasks that are not in `held` are asleep all the while. It does not depend on how
    /// loaded the machine is: a task that waits for a processor counts as running.
    pub fn while_asleep<T>(&self, held: &[Pid], look: impl FnOnce() -> T) -> Option<T> {
        let others = || self.0.keys().filter(|task| !held.contains(task));
        let scan = || -> Option<Vec<u64>> { others().map(|task| sleeps_so_far(*task)).collect() };
        // One task may wake another that the scan has passed, and then fall asleep. That leaves a trace
        // in its count of sleeps, so two scans that agree show a moment at which all were asleep.
        let first = scan()?;
        let seen = look();
        (first == scan()?).then_some(seen)
    }

    /// The tasks that are running or stopped just now.
    pub fn awake(&self) -> impl Iterator<Item = Pid> {
        let tasks = self.0.keys().copied();
        tasks.filter(|task| sleeps_so_far(*task).is_none())
    }

    /// The processor time that each process has used so far.
    pub fn processor_times(&self) -> impl Iterator<Item = (Pid, Duration)> {
        let tasks = self.0.keys();
        tasks.filter_map(|task| Some((*task, processor_time(*task)?)))
    }
}

/// How often the task has gone to sleep, if it is asleep now.
fn sleeps_so_far(task: Pid) -> Option<u64> {
    let status = Fields::read(Tracee(task).proc("status")).ok()?;
    let state = status.get("State")?;
    // A main thread that has ended stays a zombie, with nothing to report, until the others end too.
    let lingers = state.starts_with('Z') && status.get("Threads") != Some("1");
    let sleeps = status.get("voluntary_ctxt_switches").unwrap_or("0");
    // A parent waits in this state until the child that borrows its memory has execed.
    let lends_memory =
        state.starts_with('D') && current_call(task).is_some_and(|it| SPAWNS.contains(&it.0));
    (state.starts_with('S') || lingers || lends_memory).then(|| sleeps.parse().unwrap_or(0))
}

/// The number and the arguments of the call in which a sleeping task is.
fn current_call(task: Pid) -> Option<(libc::c_long, [u64; 6])> {
    let line = fs::read_to_string(Tracee(task).proc("syscall")).ok()?;
    let mut words = line.split(' ');
    let number = words.next()?.parse().ok()?;
    let mut values = [0; 6];
    for value in &mut values {
        *value = u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?;
    }
    Some((number, values))
}

/// The timed wait in which a sleeping task is, if it is in one.
pub fn current_nap(task: Pid) -> Option<Nap> {
    let (number, values) = current_call(task)?;
    // A signal has broken into a timed wait, and the kernel has taken it up again. Its length is not shown.
    if number == libc::SYS_restart_syscall {
        return Some(Nap {
            time: Duration::ZERO,
            is_plain: false,
            result_at_timeout: 0,
        });
    }
    let call = decode(&Arguments::new(Tracee(task), number, values, None));
    match call.ok()?.action {
        Action::Nap(nap) => Some(nap),
        _ => None,
    }
}

/// `None` for a thread other than the main one, whose process's time includes its own.
fn processor_time(process: Pid) -> Option<Duration> {
    let mut clock = 0;
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: both pointers are to live values of the types that the calls fill in.
    let is_known = unsafe {
        libc::clock_getcpuclockid(process.as_raw(), &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    is_known.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}
