//! Lists the calls that can fail, and makes one of them fail.
//!
//! What each fault does is written in [`FaultKind`]. This file only sorts calls into classes, and
//! carries out a [`Strike`].

use std::io;
use std::path::PathBuf;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgid};

use super::builder::TraceBuilder;
use super::call::{Action, Call};
use super::effect::{Effect, synced_files};
use super::recorder::Plan;
use super::stopped::StoppedCall;
use crate::fault::{Aim, Strike};
use crate::{CallClass, FallibleCall, Fault, FaultKind, Faults, Ino};

pub struct Injector {
    /// `None` if there is no fault, or it is over.
    fault: Option<Fault>,
    /// Until it is met, this takes the place of the fault's position.
    aim: Option<Aim>,
    ends_at_output: bool,
    /// Whether the second strike is the last.
    strikes_twice: bool,
    pub calls: Vec<FallibleCall>,
    /// The position of the first call that the fault struck.
    pub first_struck: Option<usize>,
}

impl Injector {
    /// `None` under [`Faults::Off`].
    pub fn new(faults: Faults, aim: Option<Aim>) -> Option<Self> {
        (faults != Faults::Off).then(|| Self {
            fault: faults.fault(),
            aim,
            ends_at_output: matches!(faults, Faults::InjectUntilOutput(_)),
            strikes_twice: faults.ends_at_second_strike(),
            calls: Vec::new(),
            first_struck: None,
        })
    }

    /// Counts a call that is about to run, and says what is to strike it.
    pub fn admit(&mut self, call: &Call, plan: &Plan, builder: &TraceBuilder) -> Option<Strike> {
        let has_struck = self.first_struck.is_some();
        if matches!(plan.effect, Effect::Print(_)) && self.ends_at_output && has_struck {
            self.fault = None;
        }
        let class = class_of(call, plan)?;
        let can_be_cut = matches!(&call.action, Action::Write(request) if request.len() > 1);
        let is_possible = |kind: &FaultKind| can_be_cut || kind.strike() != Strike::Shorten;
        let fallible = FallibleCall {
            point: builder.point(),
            class,
            faults: class.faults().filter(is_possible).collect(),
            verb: call.action.verb(),
            path: path_of(call, plan, builder),
        };
        let position = self.calls.len();
        if self.aim.take_if(|aim| aim.is_met_by(&fallible)).is_some()
            && let Some(fault) = &mut self.fault
        {
            fault.call = position;
        }
        let fault = self.fault.filter(|_| self.aim.is_none());
        let due = fault.and_then(|fault| fault.at(position, class));
        let strike = due.filter(is_possible).map(FaultKind::strike);
        if self.strikes_twice && has_struck && strike.is_some() {
            self.fault = None;
        }
        self.first_struck = self.first_struck.or(strike.map(|_| position));
        self.calls.push(fallible);
        strike
    }
}

/// Does the part of a strike that comes before the call.
pub fn prepare(
    strike: Strike,
    stopped: &mut StoppedCall,
    call: &Call,
    effect: &Effect,
) -> io::Result<()> {
    match (strike, &call.action, effect) {
        (Strike::Refuse(errno), ..) => stopped.refuse(errno),
        (Strike::Shorten, Action::Write(request), _) => stopped.shorten(request)?,
        (Strike::DropPages, Action::Write(request), Effect::Write(write)) => {
            stopped.keep_cursor(request, write.offset);
        }
        _ => {}
    }
    Ok(())
}

/// Signals the task's whole process group, as a terminal or a service manager does.
pub fn send(signal: rustix::process::Signal, task: Pid) -> io::Result<()> {
    let signal = Signal::try_from(signal.as_raw())?;
    Ok(killpg(getpgid(Some(task))?, signal)?)
}

fn class_of(call: &Call, plan: &Plan) -> Option<CallClass> {
    Some(match (&call.action, &plan.effect) {
        (Action::Open { .. }, Effect::Create(_)) => CallClass::Create,
        (Action::Open { .. }, Effect::Resize(..)) => CallClass::OpenTruncating,
        (Action::Open { .. }, _) => CallClass::Open,
        // Shells and interpreters stat their working directory as they start, which tests nothing of the program.
        (Action::Stat, _) if plan.ino == Some(Ino::ROOT) => return None,
        (Action::Read | Action::List | Action::Stat | Action::TestWritable, _) => CallClass::Read,
        (_, Effect::Write(write)) if write.sync.is_some() => CallClass::SyncedWrite,
        (_, Effect::Write(_)) => CallClass::Write,
        (Action::Remove, Effect::Rebind(_)) | (Action::Truncate { .. }, Effect::Resize(..)) => {
            CallClass::Remove
        }
        (_, Effect::SetTime(_)) => CallClass::Remove,
        // A punch splits an extent, an attribute may need a block, and a new owner has a quota.
        (
            _,
            Effect::Create(_)
            | Effect::Make(_)
            | Effect::Rebind(_)
            | Effect::Resize(..)
            | Effect::Rewrite(_)
            | Effect::SetMode(_),
        ) => CallClass::Allocate,
        // `sync` has no way to report an error.
        (_, Effect::SyncAll) if call.files.is_empty() => return None,
        (_, Effect::Sync(_) | Effect::SyncAll) => CallClass::Sync,
        (_, Effect::Close(_)) => CallClass::Close,
        (_, Effect::Look | Effect::Print(_) | Effect::Map { .. } | Effect::AllowStores(_)) => {
            return None;
        }
    })
}

fn path_of(call: &Call, plan: &Plan, builder: &TraceBuilder) -> PathBuf {
    let ino = match &plan.effect {
        Effect::Sync(syncs) => Some(synced_files(syncs)[0]),
        Effect::SyncAll => Some(Ino::ROOT),
        _ => plan.ino,
    };
    let given = call.files.first().and_then(|file| builder.relative(file));
    let path = given.map(PathBuf::from);
    match path.or_else(|| builder.image.paths(ino?).pop()) {
        None => "an unnamed file".into(),
        Some(path) if path.as_os_str().is_empty() => ".".into(),
        Some(path) => path,
    }
}
