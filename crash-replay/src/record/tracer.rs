//! The ptrace loop: follows the tasks of some jobs, and shows each stopped call to an observer.
//!
//! Calls that change the data run one at a time, in the order that a scheduler chooses. So the trace has
//! the order in which they took effect, and a sync covers exactly what precedes it.
//!
//! A tracer waits for any child of its thread, so it needs a thread with no other children. When it is
//! dropped, all that it traces is killed and reaped.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::arch::Registers;
use super::call::Action;
use super::capture::wait_for_input;
use super::filter::FOREIGN_ARCHITECTURE;
use super::job::Job;
use super::observer::{Examined, Observer, Pending};
use super::ptrace::{self, Event};
use super::reaper::Reaper;
use super::recorder::Recorder;
use super::schedule::{Request, Scheduler, TaskEvent};
use super::site::Site;
use super::tasks::{JobId, Role, Tasks};
use super::tracee::Tracee;
use crate::{Exit, NoVerdict, Output, Program};

/// Being woken on another core costs more than handling a stop, and the next stop is usually this near.
const SPIN_TIME: Duration = Duration::from_micros(150);
/// No call waits for a traced task and for its output together. So after spinning we wait for output in
/// naps of this share of the time since the last event, which bounds the delay that a nap adds.
const NAP_SHARE: u32 = 8;
const NAP_MAX: Duration = Duration::from_millis(2);

pub struct Tracer<'a, 'site> {
    site: Site<'site>,
    pub observer: &'a mut Observer<'site>,
    scheduler: &'a mut dyn Scheduler,
    jobs: BTreeMap<JobId, Job>,
    jobs_started: usize,
    tasks: Tasks,
    reaper: Reaper,
    /// Tasks that are stopped at a call that we have not looked at yet.
    arrived: VecDeque<Pid>,
    /// Tasks that wait for the scheduler, in order of arrival.
    waiting: Vec<Request>,
    in_flight: BTreeMap<Pid, InFlight>,
    /// The task whose call has the data to itself.
    holder: Option<Pid>,
    last_event: Instant,
    last_watch: Instant,
}

/// A call that has begun.
struct InFlight {
    pending: Option<Pending>,
    /// What the registers held before we changed them.
    original: Option<Registers>,
}

impl<'a, 'site> Tracer<'a, 'site> {
    pub fn new(
        site: Site<'site>,
        observer: &'a mut Observer<'site>,
        scheduler: &'a mut dyn Scheduler,
    ) -> Self {
        Self {
            site,
            observer,
            scheduler,
            jobs: BTreeMap::new(),
            jobs_started: 0,
            tasks: Tasks::default(),
            reaper: Reaper::new(),
            arrived: VecDeque::new(),
            waiting: Vec::new(),
            in_flight: BTreeMap::new(),
            holder: None,
            last_event: Instant::now(),
            last_watch: Instant::now(),
        }
    }

    /// Starts a program. It and all other jobs make progress only during [`run_until`](Self::run_until).
    pub fn start(&mut self, program: &Program, role: Role) -> Result<JobId, NoVerdict> {
        let groups = self.observer.groups(role) | self.scheduler.groups();
        let job = Job::start(&self.site, program, role, groups)?;
        let id = JobId {
            number: self.jobs_started,
            role,
        };
        self.jobs_started += 1;
        let task = job.main.expect("just started");
        self.tasks.insert(task, id);
        self.scheduler.notice(TaskEvent::Started { task, job: id });
        if let Some(recorder) = self
            .observer
            .recorder
            .as_mut()
            .filter(|_| role == Role::Command)
        {
            recorder.command_started(id, job.capture.stdout_identity()?);
        }
        self.jobs.insert(id, job);
        self.last_event = Instant::now();
        Ok(id)
    }

    pub fn starts_all_at_once(&self) -> bool {
        self.scheduler.starts_all_at_once()
    }

    /// Whether all of the job's tasks are gone.
    pub fn is_over(&self, job: JobId) -> bool {
        self.tasks.of_job(job).next().is_none()
    }

    /// Whether the job's tasks are being killed, since its main process has ended or it passed a limit.
    pub fn is_ending(&self, job: JobId) -> bool {
        self.jobs[&job].is_ending
    }

    /// Handles events until `is_done`, which is asked after each one and every few milliseconds.
    pub fn run_until(&mut self, mut is_done: impl FnMut(&Self) -> bool) -> Result<(), NoVerdict> {
        while !is_done(self) {
            if self.site.is_cancelled() {
                return Err(NoVerdict::Cancelled);
            }
            self.kill_ending_jobs();
            self.dispatch()?;
            let held_since = (self.holder.is_none() && !self.waiting.is_empty()).then(Instant::now);
            let report = self.wait();
            // A delay of our own making is no hang of the program.
            if let Some(delay) = held_since.map(|since| since.elapsed()) {
                self.jobs.values_mut().for_each(|job| job.grant(delay));
            }
            match report {
                Some((task, event)) => {
                    let result = self.handle(task, event);
                    forgive_if_killed(task, event, result)?;
                }
                None => self.watch_limits(),
            }
            // A busy task must not keep us from the clock, or from the output of another.
            if self.last_watch.elapsed() > NAP_MAX {
                self.watch_limits();
            }
        }
        Ok(())
    }

    /// Kills what is left of a job, and gives its output.
    pub fn finish(&mut self, id: JobId) -> Result<Output, NoVerdict> {
        self.jobs
            .get_mut(&id)
            .expect("a job is finished once")
            .is_ending = true;
        self.run_until(|tracer| tracer.is_over(id))?;
        self.reaper.reap();
        let job = self.jobs.remove(&id).expect("looked up above");
        if job.was_outlived() {
            let note = "a background process was still running at the timeout, and was ended there";
            self.observer.guard.log.notes.insert(note.into());
        }
        let output = job.finish(&self.site);
        if let Some(recorder) = self
            .observer
            .recorder
            .as_mut()
            .filter(|_| id.role == Role::Command)
        {
            recorder.command_ended(id, &output.stdout)?;
        }
        Ok(output)
    }

    /// The next event, if one comes soon.
    fn wait(&mut self) -> Option<(Pid, Event)> {
        loop {
            if let Ok(Some(report)) = ptrace::next_event(None, false) {
                self.last_event = Instant::now();
                return Some(report);
            }
            let idle = self.last_event.elapsed();
            if idle > SPIN_TIME {
                let jobs = self.jobs.values();
                let mut outputs: Vec<_> = jobs.flat_map(|job| job.capture.pollable()).collect();
                wait_for_input(&mut outputs, NAP_MAX.min(idle / NAP_SHARE));
                return None;
            }
            std::thread::yield_now();
        }
    }

    fn watch_limits(&mut self) {
        self.last_watch = Instant::now();
        if self.scheduler.gives_up(&self.tasks) {
            self.jobs.values_mut().for_each(Job::run_out_of_time);
        }
        self.jobs.values_mut().for_each(Job::watch_limits);
    }

    fn kill_ending_jobs(&self) {
        // A call on the data is left to return, so that its effect is known. Output may be stuck for good.
        let is_busy = |job| {
            let holder = self.holder.filter(|it| self.tasks.job_of(*it) == Some(job));
            holder.is_some_and(|it| {
                !self.in_flight[&it]
                    .pending
                    .as_ref()
                    .is_some_and(Pending::is_output)
            })
        };
        for (&id, _) in self.jobs.iter().filter(|(_, job)| job.is_ending) {
            if !is_busy(id) {
                self.tasks.of_job(id).for_each(kill_task);
            }
        }
    }

    fn handle(&mut self, task: Pid, event: Event) -> Result<(), NoVerdict> {
        if let Event::Ended(exit) = event {
            return self.ended(task, exit);
        }
        let id = self.job_of(task);
        match event {
            Event::CallStarts => self.arrived.push_back(task),
            Event::CallEdge => self.call_edge(task)?,
            Event::Spawned => {
                let child = Pid::from_raw(ptrace::message(task)? as i32);
                let parent = task;
                self.scheduler.notice(TaskEvent::Spawned { parent, child });
                // The child may have come and gone before its parent could report it.
                if ptrace::is_ours(child) {
                    self.tasks.insert(child, id);
                    if let Some(recorder) = &mut self.observer.recorder {
                        recorder.stores.note_child(parent, child);
                    }
                }
                self.resume(task, 0)?;
            }
            Event::Executed => {
                // A thread that execs takes the id of its leader, and neither is heard of again.
                self.forget(Pid::from_raw(ptrace::message(task)? as i32))?;
                self.forget(task)?;
                self.tasks.insert(task, id);
                self.observer.program_starts(Tracee(task))?;
                ptrace::resume(task, 0)?;
            }
            // Every new task starts with this signal. One from elsewhere would only make the run hang.
            Event::Signalled(libc::SIGSTOP) => {
                if let Some(recorder) = &mut self.observer.recorder {
                    recorder.stores.do_chore(task, &recorder.mappings)?;
                }
                self.resume(task, 0)?;
            }
            Event::Signalled(libc::SIGSEGV) if self.is_at_store(task)? => {
                self.arrived.push_back(task)
            }
            Event::Signalled(signal) => {
                let job = self.jobs.get_mut(&id).expect("a job outlives its tasks");
                if std::mem::replace(&mut job.is_followed, true) {
                    self.resume(task, signal)?;
                } else {
                    // This is the trap that follows the program's first exec.
                    ptrace::follow(task)?;
                    self.observer.program_starts(Tracee(task))?;
                    ptrace::resume(task, 0)?;
                }
            }
            Event::Ended(_) => unreachable!("handled above"),
        }
        Ok(())
    }

    fn is_at_store(&mut self, task: Pid) -> std::io::Result<bool> {
        let recorder = self.observer.recorder.as_mut();
        recorder.map_or(Ok(false), |it| it.stores.trap(task, &it.mappings))
    }

    /// The recorder, if it needs to see every call of this task.
    fn watcher(&mut self, task: Pid) -> Option<&mut Recorder<'site>> {
        let recorder = self.observer.recorder.as_mut();
        recorder.filter(|recorder| recorder.stores.watches(task))
    }

    fn resume(&mut self, task: Pid, signal: i32) -> std::io::Result<()> {
        match self.watcher(task) {
            Some(_) => ptrace::resume_until_edge(task, signal),
            None => ptrace::resume(task, signal),
        }
    }

    /// A task that we have not met is admitted to the job of its parent.
    fn job_of(&mut self, task: Pid) -> JobId {
        if let Some(job) = self.tasks.job_of(task) {
            return job;
        }
        let latest = || *self.jobs.keys().last().expect("tasks come from jobs");
        let job = self.tasks.job_of_parent(task).unwrap_or_else(latest);
        self.tasks.insert(task, job);
        job
    }

    fn ended(&mut self, task: Pid, exit: Exit) -> Result<(), NoVerdict> {
        self.reaper.add(task);
        let Some(id) = self.tasks.job_of(task) else {
            return Ok(());
        };
        self.forget(task)?;
        self.scheduler.notice(TaskEvent::Ended { task, job: id });
        let job = self.jobs.get_mut(&id).expect("a job outlives its tasks");
        if job.main.take_if(|main| *main == task).is_none() {
            return Ok(());
        }
        job.main_exited(exit, id.role);
        match &mut self.observer.recorder {
            Some(recorder) if id.role == Role::Command => recorder.command_exited(id, exit),
            _ => Ok(()),
        }
    }

    fn forget(&mut self, task: Pid) -> Result<(), NoVerdict> {
        self.tasks.remove(task);
        self.observer.program_ends(Tracee(task));
        if let Some(recorder) = &mut self.observer.recorder {
            recorder.stores.forget(task);
        }
        self.arrived.retain(|other| *other != task);
        self.waiting.retain(|request| request.task != task);
        self.holder.take_if(|holder| *holder == task);
        match self.in_flight.remove(&task).and_then(|call| call.pending) {
            Some(pending) => self.observer.abandon_call(&pending),
            None => Ok(()),
        }
    }

    /// Lets stopped tasks go on, until one has the data to itself or the scheduler wants to wait.
    fn dispatch(&mut self) -> Result<(), NoVerdict> {
        // What was learnt of a call holds only until another one runs, or time passes.
        let mut fresh: Option<Examined> = None;
        while self.holder.is_none() {
            let (task, result) = if let Some(task) = self.arrived.pop_front() {
                (task, self.receive(task).map(|examined| fresh = examined))
            } else if self.waiting.is_empty() {
                break;
            } else if let Some(index) = self.scheduler.choose(&self.waiting, &self.tasks) {
                let Request { task, arrived, .. } = self.waiting.remove(index);
                let examined = fresh.take().filter(|it| it.stopped.tracee.0 == task);
                let examined = examined.map_or_else(|| self.examine(task), Ok);
                let begin = |examined| {
                    self.begin_or_hold(Examined {
                        arrived,
                        ..examined
                    })
                };
                (task, examined.and_then(begin))
            } else {
                break;
            };
            forgive_if_killed(task, Event::CallStarts, result)?;
        }
        Ok(())
    }

    /// Lets a call go at once, or queues it for the scheduler and gives it back.
    fn receive(&mut self, task: Pid) -> Result<Option<Examined>, NoVerdict> {
        let examined = self.examine(task)?;
        let is_call = !matches!(examined.call.action, Action::Store(_));
        if is_call && ptrace::message(task)? == i64::from(FOREIGN_ARCHITECTURE) {
            let reason = "32-bit programs cannot be traced";
            return Err(NoVerdict::MissedWrite(reason.into()));
        }
        if self.scheduler.holds(&examined, self.observer.builder()) {
            self.waiting.push(Request::of(&examined));
            Ok(Some(examined))
        } else {
            self.begin(examined).map(|()| None)
        }
    }

    /// Begins a call that the scheduler has chosen, unless that lets only a part of it happen.
    fn begin_or_hold(&mut self, examined: Examined) -> Result<(), NoVerdict> {
        if self
            .scheduler
            .splits(&examined, self.observer.recorder.as_ref())
        {
            self.waiting.push(Request::of(&examined));
            return Ok(());
        }
        self.begin(examined)
    }

    fn examine(&mut self, task: Pid) -> Result<Examined, NoVerdict> {
        let job = self.job_of(task);
        self.observer.examine(Tracee(task), job)
    }

    fn begin(&mut self, examined: Examined) -> Result<(), NoVerdict> {
        let awaits_return = self.scheduler.begins(&examined, self.observer.builder());
        if let Some(caller) = self.scheduler.place_for_caller(examined.stopped.tracee.0) {
            *caller = self.observer.caller(&examined);
        }
        let task = examined.stopped.tracee.0;
        if let Action::Store(_) = examined.call.action {
            let caller = self.observer.caller(&examined);
            let recorder = self
                .observer
                .recorder
                .as_mut()
                .expect("it has trapped the store");
            let signal = recorder.record_store(task, caller)?;
            self.scheduler
                .notice(TaskEvent::Returned { task, result: 0 });
            return Ok(self.resume(task, signal)?);
        }
        let (stopped, pending) = self.observer.begin(examined)?;
        let original = stopped.commit()?.then_some(stopped.original);
        if pending.is_none() && original.is_none() && !awaits_return {
            return Ok(self.resume(task, 0)?);
        }
        ptrace::resume_until_edge(task, 0)?;
        if pending.as_ref().is_some_and(Pending::is_exclusive) {
            self.holder = Some(task);
        }
        self.in_flight.insert(task, InFlight { pending, original });
        Ok(())
    }

    fn call_edge(&mut self, task: Pid) -> Result<(), NoVerdict> {
        match self.watcher(task) {
            Some(recorder) if ptrace::is_entering(task)? => recorder.stores.call_starts(task)?,
            _ => self.call_returns(task)?,
        }
        Ok(self.resume(task, 0)?)
    }

    /// If the task is killed meanwhile, its call stays in flight, to be salvaged when it is gone.
    fn call_returns(&mut self, task: Pid) -> Result<(), NoVerdict> {
        if let Some(call) = self.in_flight.get(&task) {
            let returned = Registers::read(task)?;
            let result = match &call.pending {
                Some(pending) => {
                    self.observer
                        .finish_call(Tracee(task), pending, returned.result())?
                }
                None => returned.result(),
            };
            let mut registers = call.original.unwrap_or(returned);
            self.scheduler.notice(TaskEvent::Returned { task, result });
            registers.set_result(result);
            self.in_flight.remove(&task);
            self.holder.take_if(|holder| *holder == task);
            if registers != returned {
                registers.write(task)?;
            }
        }
        self.watcher(task).map_or(Ok(()), |it| {
            it.stores
                .call_returns(task, &mut it.mappings, &mut it.builder)
        })
    }
}

impl Drop for Tracer<'_, '_> {
    fn drop(&mut self) {
        self.tasks.iter().for_each(|(task, _)| kill_task(task));
        while let Ok(Some((task, event))) = ptrace::next_event(None, true) {
            match event {
                Event::Ended(_) => self.reaper.add(task),
                _ => kill_task(task),
            }
        }
    }
}

/// We have not reaped the task, so its id cannot have passed to another. It may be dying already.
fn kill_task(task: Pid) {
    let _ = kill(task, Signal::SIGKILL);
}

/// Any look at a stopped task fails once it has been killed. That is no failure of the run.
fn forgive_if_killed(
    task: Pid,
    event: Event,
    result: Result<(), NoVerdict>,
) -> Result<(), NoVerdict> {
    let was_stopped = !matches!(event, Event::Ended(_));
    match result {
        Err(_) if was_stopped && !ptrace::is_stopped(task) => Ok(()),
        result => result,
    }
}
