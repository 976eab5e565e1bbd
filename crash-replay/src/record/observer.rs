//! Takes each stopped call past the guard, the recorder and the injector, in that order.
//!
//! A call is [examined](Observer::examine) when its task stops, [begun](Observer::begin) when the
//! scheduler lets it go, and [finished](Observer::finish_call) when it returns.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::PoisonError;
use std::time::Instant;

use enumset::EnumSet;

use super::builder::TraceBuilder;
use super::call::{Action, Call, Target};
use super::callers::{self, Callers};
use super::circumstances::Circumstances;
use super::effect::Effect;
use super::guard::Guard;
use super::identity::Reply;
use super::inject::{self, Injector};
use super::recorder::{Plan, Recorder};
use super::schedule::Access;
use super::site::Site;
use super::stopped::StoppedCall;
use super::syscalls::{Group, decode};
use super::tasks::{JobId, Role};
use super::tracee::{Tracee, opaque_process};
use crate::fault::Strike;
use crate::{Caller, Ino, NoVerdict, Syscall};

pub struct Observer<'a> {
    site: Site<'a>,
    pub guard: Guard<'a>,
    /// Absent when commands are only guarded.
    pub recorder: Option<Recorder<'a>>,
    pub injector: Option<Injector>,
    /// The port of each socket on which the server listens; `None` for a Unix socket.
    pub listening: Vec<Option<u16>>,
    /// The ports of the server's sockets, by inode number.
    bound: BTreeMap<u64, u16>,
    segments: SharedMemory,
    circumstances: Circumstances,
    /// Absent when no stacks are taken.
    callers: Option<Callers>,
    /// Who made the first call that a fault struck.
    pub struck_caller: Option<Caller>,
}

/// A stopped call that has been understood. It holds only until another call runs.
pub struct Examined {
    pub stopped: StoppedCall,
    pub job: JobId,
    pub call: Call,
    /// When the task came to the call.
    pub arrived: Instant,
    pub plan: Option<Plan>,
}

/// What is left to do when a call returns.
pub enum Pending {
    Record {
        call: Call,
        effect: Effect,
        strike: Option<Strike>,
        caller: Caller,
        syscall: Box<Syscall>,
    },
    NoteListening(Option<u16>),
    NoteSharedMemory,
    Disguise(Reply),
}

impl Examined {
    /// Our inode for the first file that the call names, if that is part of the data.
    pub fn ino(&self) -> Option<Ino> {
        self.plan.as_ref()?.ino
    }

    /// `None` if the call has nothing to do with the data, and need not wait for a turn.
    pub fn access(&self) -> Option<Access> {
        self.plan.as_ref().map(|plan| plan.effect.access())
    }
}

impl Pending {
    /// Whether other calls must wait for this one. One that may wait for them must not hold them up.
    pub fn is_exclusive(&self) -> bool {
        match self {
            Self::Record { call, effect, .. } => match (&call.action, effect) {
                (Action::Write(request), Effect::Write(_)) => !request.may_block,
                (_, effect) => !matches!(effect, Effect::Look),
            },
            Self::NoteListening(_) | Self::NoteSharedMemory | Self::Disguise(_) => false,
        }
    }

    pub fn is_output(&self) -> bool {
        matches!(
            self,
            Self::Record {
                effect: Effect::Print(_),
                ..
            }
        )
    }
}

impl<'a> Observer<'a> {
    pub fn new(site: Site<'a>, recorder: Option<Recorder<'a>>, injector: Option<Injector>) -> Self {
        let places = site.places;
        let callers = |hook| Callers::new(hook, &places.data, places.original.as_deref());
        Self {
            callers: site.node_hook.map(callers),
            struck_caller: None,
            site,
            guard: Guard::new(site),
            recorder,
            injector,
            listening: Vec::new(),
            bound: BTreeMap::new(),
            segments: SharedMemory::default(),
            circumstances: Circumstances::default(),
        }
    }

    pub fn builder(&self) -> Option<&TraceBuilder<'a>> {
        self.recorder.as_ref().map(Recorder::builder)
    }

    /// The calls that it needs to see of a job with this role.
    pub fn groups(&self, role: Role) -> EnumSet<Group> {
        let mut groups = EnumSet::only(Group::PathChanges);
        if self.guard.shadow().is_some() {
            groups |= Group::Lookups | Group::Escapes | Group::Ipc;
        }
        if self.guard.network.is_some() {
            groups |= Group::Network;
        }
        if self.recorder.is_some() {
            groups |= Group::Writes | Group::Escapes | Group::Ipc;
        }
        if self.injector.is_some() {
            groups |= Group::Lookups | Group::Reads;
        }
        if self.site.identities.is_some() {
            groups |= Group::Identities;
        }
        if self.site.watched.is_some() {
            groups |= Group::Lookups | Group::Identities | Group::Ipc;
        }
        if role == Role::Server {
            groups |= Group::Listening;
        }
        groups
    }

    /// The task is stopped before the first instruction of a program.
    pub fn program_starts(&mut self, tracee: Tracee) -> io::Result<()> {
        let callers = self.callers.as_mut();
        callers.map_or(Ok(()), |it| callers::started(it, tracee))
    }

    /// The task has ended, or has left its program for another.
    pub fn program_ends(&mut self, tracee: Tracee) {
        if let Some(callers) = &mut self.callers {
            callers::ended(callers, tracee);
        }
    }

    pub fn examine(&mut self, tracee: Tracee, job: JobId) -> Result<Examined, NoVerdict> {
        let mut stopped = StoppedCall::read(tracee)?;
        if let Some(ino) = self
            .recorder
            .as_ref()
            .and_then(|it| it.stores.file_of(tracee.0))
        {
            return Ok(Examined {
                stopped,
                job,
                call: Action::Store(ino).on([]),
                arrived: Instant::now(),
                plan: None,
            });
        }
        let mut call = match decode(&stopped.arguments(self.guard.shadow())) {
            Ok(call) => call,
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                // A namespace holds even a process that we cannot see into.
                if self.recorder.is_some() || self.guard.shadow().is_some() {
                    return Err(opaque_process());
                }
                Action::Harmless.on([])
            }
            // A bad pointer, descriptor or path: the kernel will refuse the call too.
            Err(_) => Action::Harmless.on([]),
        };
        if let Some(recorder) = &self.recorder {
            self.circumstances.see(&call, recorder.builder());
        }
        self.guard.admit(&mut stopped, &mut call, job)?;
        if let Some(callers) = &mut self.callers
            && callers::is_of_hook(callers, &mut stopped, &call)
        {
            call = Action::Harmless.on([]);
        }
        let plan = match (&self.recorder, &call.action, call.files.first()) {
            (None, ..) => None,
            _ if stopped.is_answered() => None,
            // Any descriptor on the file system serves, inside the data directory or not.
            (Some(_), Action::SyncAll, Some(file)) if self.guard.is_beside_data(tracee, file) => {
                Some(Plan {
                    effect: Effect::SyncAll,
                    ino: None,
                })
            }
            (Some(recorder), ..) => recorder.plan(tracee, &call)?,
        };
        if matches!(call.action, Action::StartWriteback) && plan.is_some() {
            let note = "sync_file_range promises nothing about a crash, and was counted as no sync";
            self.guard.log.notes.insert(note.into());
        }
        Ok(Examined {
            stopped,
            job,
            call,
            arrived: Instant::now(),
            plan,
        })
    }

    /// Who makes a call, if stacks are taken.
    pub fn caller(&mut self, examined: &Examined) -> Caller {
        let of = |callers| callers::caller(callers, &examined.stopped, &examined.call);
        self.callers.as_mut().map_or_else(Caller::default, of)
    }

    /// Readies a call to run. Gives it back with its changes, and with what to do when it returns.
    pub fn begin(
        &mut self,
        examined: Examined,
    ) -> Result<(StoppedCall, Option<Pending>), NoVerdict> {
        let Examined {
            mut stopped,
            job,
            call,
            arrived,
            plan,
        } = examined;
        let disguise = self
            .reply_to_disguise(&stopped, &call)
            .map(Pending::Disguise);
        let socket_duty = self.note_socket_or_segment(stopped.tracee, job, &call);
        let Some((recorder, plan)) = self.recorder.as_mut().zip(plan) else {
            return Ok((stopped, socket_duty.or(disguise)));
        };
        recorder.begin(&plan.effect)?;
        // A probe, or a command that follows a server's client, is no part of the program.
        let injector = self
            .injector
            .as_mut()
            .filter(|_| self.guard.is_of_program(job));
        let strike = injector.and_then(|it| it.admit(&call, &plan, recorder.builder()));
        let effect = plan.effect;
        recorder.adapt(&mut stopped, &call, &effect);
        if let Some(strike) = strike.filter(|_| !stopped.is_answered()) {
            inject::prepare(strike, &mut stopped, &call, &effect)?;
        }
        let is_idle = matches!(effect, Effect::Look) && strike.is_none();
        let is_shown = strike.is_some() || !matches!(effect, Effect::Look | Effect::Close(_));
        let callers = self.callers.as_mut().filter(|_| is_shown);
        let caller =
            callers.map_or_else(Caller::default, |it| callers::caller(it, &stopped, &call));
        if strike.is_some() {
            self.struck_caller.get_or_insert_with(|| caller.clone());
        }
        let mut syscall = effect.syscall(&call.action, arrived);
        let about = (stopped.tracee, &call, &effect);
        self.circumstances
            .describe(&mut syscall, about, recorder.builder());
        let pending = Pending::Record {
            syscall: Box::new(syscall),
            call,
            effect,
            strike,
            caller,
        };
        Ok((stopped, (!is_idle).then_some(pending).or(disguise)))
    }

    /// Where the kernel is about to say which file of the copy something is.
    fn reply_to_disguise(&self, stopped: &StoppedCall, call: &Call) -> Option<Reply> {
        self.site.identities?;
        let reply = Reply::of(&stopped.arguments(None))?;
        let path = stopped.tracee.path_of(call.files.first()?).ok()?;
        path.starts_with(&self.site.places.data).then_some(reply)
    }

    fn note_socket_or_segment(
        &mut self,
        tracee: Tracee,
        job: JobId,
        call: &Call,
    ) -> Option<Pending> {
        let inode = |socket| {
            let real = tracee.metadata(&Target::Descriptor(socket));
            real.ok().map(|real| real.ino())
        };
        match call.action {
            Action::Bind { socket, port } if job.role == Role::Server => {
                self.bound.insert(inode(socket)?, port?);
                None
            }
            Action::Listen { socket } if job.role == Role::Server => {
                let port = self.bound.get(&inode(socket)?);
                Some(Pending::NoteListening(port.copied()))
            }
            // In a namespace, the id may be that of another segment for us.
            Action::GetIpc {
                is_new_segment: true,
                ..
            } if self.guard.shadow().is_some() => Some(Pending::NoteSharedMemory),
            _ => None,
        }
    }

    /// Takes note of a call that has returned `result`, and gives the result that its task is to see.
    pub fn finish_call(
        &mut self,
        tracee: Tracee,
        pending: &Pending,
        result: i64,
    ) -> Result<i64, NoVerdict> {
        let success = u64::try_from(result).ok();
        match pending {
            Pending::NoteListening(port) => self.listening.extend(success.map(|_| *port)),
            Pending::Disguise(reply) => {
                if let Some((identities, result)) = self.site.identities.zip(success) {
                    let mut identities = identities.lock().unwrap_or_else(PoisonError::into_inner);
                    identities.disguise(tracee, *reply, result as usize, self.builder())?;
                }
            }
            Pending::NoteSharedMemory => self.segments.0.extend(success.map(|id| id as i32)),
            Pending::Record {
                call,
                effect,
                strike,
                caller,
                syscall,
            } => {
                let recorder = self.recorder.as_mut().expect("only a recorder plans calls");
                let drops_pages = success.is_some() && *strike == Some(Strike::DropPages);
                recorder.set_call(caller.clone(), **syscall);
                let recorded = match success {
                    Some(result) if drops_pages => {
                        recorder.record_dropped_pages(tracee, call, effect, result)
                    }
                    Some(result) => recorder.record(tracee, call, effect, result),
                    None => Ok(()),
                };
                recorder.set_call(Caller::default(), Syscall::default());
                recorded?;
                if drops_pages {
                    return Ok(-i64::from(libc::EIO));
                }
                if let Some(Strike::Signal(signal)) = strike {
                    inject::send(*signal, tracee.0)?;
                }
            }
        }
        Ok(result)
    }

    /// Takes note of a call whose task died in it.
    pub fn abandon_call(&mut self, pending: &Pending) -> Result<(), NoVerdict> {
        match (pending, &mut self.recorder) {
            (Pending::Record { effect, .. }, Some(recorder)) => recorder.salvage(effect),
            _ => Ok(()),
        }
    }
}

/// The System V segments that commands have made. A killed server leaves its own behind, so we remove them.
#[derive(Default)]
struct SharedMemory(Vec<i32>);

impl Drop for SharedMemory {
    fn drop(&mut self) {
        for &id in &self.0 {
            // SAFETY: this command reads no buffer. It fails harmlessly if the segment is gone.
            unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) };
        }
    }
}
