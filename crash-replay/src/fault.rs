//! The faults that can be injected into a run, by the recorder or by an in-memory disk.
//!
//! This file is the whole vocabulary. To add a fault, give it a variant and a row in
//! `FaultKind::rule`: its name, the calls that it can strike, and what it does to them. The injector
//! follows that row.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use enumset::{EnumSet, EnumSetType};
use rustix::io::Errno;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::site::pattern;

/// A way in which a call can go wrong.
#[derive(Debug, PartialOrd, Ord, Hash, Serialize, Deserialize, EnumSetType)]
#[enumset(no_ops)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FaultKind {
    /// A call that needs space returns `ENOSPC`.
    NoSpace,
    /// A call that changes a file or a name returns `EIO`.
    Io,
    /// A write takes about half of its bytes. If the fault lasts, every later write returns `ENOSPC`.
    ShortWrite,
    /// A sync returns `EIO`, and no later sync covers the pages that it should have written.
    FailedSync,
    /// Opening, reading, listing or `stat` returns `EIO`.
    ReadError,
    /// Opening returns `EMFILE`.
    TooManyFiles,
    /// Closing a file returns `EIO`, and its unsynced pages are dropped, as on NFS.
    FailedClose,
    /// The program gets `SIGINT`, as from Ctrl-C, when the call returns.
    Interrupt,
    /// The program gets `SIGTERM` when the call returns.
    Terminate,
}

/// Calls that can go wrong in the same ways.
#[derive(Debug, Hash, EnumSetType)]
#[non_exhaustive]
pub enum CallClass {
    /// Opens a file or directory that it does not create or truncate.
    Open,
    /// Opens a file, and creates it.
    Create,
    /// Opens a file, and truncates it.
    OpenTruncating,
    /// Reads a file, a link, a listing or attributes.
    Read,
    /// Writes bytes.
    Write,
    /// Writes bytes and syncs them, as under `O_SYNC`.
    SyncedWrite,
    /// Needs space for a name, a file or an attribute: mkdir, link, symlink, rename, fallocate, chmod, setxattr.
    Allocate,
    /// Removes a name, or sets a length or a time.
    Remove,
    /// Syncs a file, a directory, a mapping or the file system.
    Sync,
    /// Closes a file that has unsynced bytes.
    Close,
}

/// What a fault does to the call that it strikes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Strike {
    /// The call does nothing, and returns this error.
    Refuse(Errno),
    /// The call takes only part of its bytes.
    Shorten,
    /// The call returns `EIO`, and the unsynced pages that it covers never reach the disk.
    DropPages,
    /// The call goes through, and this signal follows.
    Signal(Signal),
}

struct Rule {
    name: &'static str,
    classes: EnumSet<CallClass>,
    strike: Strike,
}

impl FaultKind {
    fn rule(self) -> Rule {
        use CallClass::*;
        let writes = Write | SyncedWrite;
        let (name, classes, strike) = match self {
            Self::NoSpace => (
                "ENOSPC",
                writes | Create | Allocate,
                Strike::Refuse(Errno::NOSPC),
            ),
            Self::Io => (
                "EIO",
                writes | Create | OpenTruncating | Allocate | Remove,
                Strike::Refuse(Errno::IO),
            ),
            Self::ShortWrite => ("a short write", writes, Strike::Shorten),
            Self::FailedSync => ("a failed sync", Sync | SyncedWrite, Strike::DropPages),
            Self::ReadError => ("a read error (EIO)", Open | Read, Strike::Refuse(Errno::IO)),
            Self::TooManyFiles => (
                "EMFILE",
                Open | Create | OpenTruncating,
                Strike::Refuse(Errno::MFILE),
            ),
            Self::FailedClose => ("a failed close", Close.into(), Strike::DropPages),
            Self::Interrupt => ("SIGINT", EnumSet::all(), Strike::Signal(Signal::INT)),
            Self::Terminate => ("SIGTERM", EnumSet::all(), Strike::Signal(Signal::TERM)),
        };
        Rule {
            name,
            classes,
            strike,
        }
    }

    pub(crate) fn strike(self) -> Strike {
        self.rule().strike
    }

    /// Whether it is a signal. A signal is sent once, so a lasting one is the same as a passing one.
    pub fn is_signal(self) -> bool {
        matches!(self.strike(), Strike::Signal(_))
    }

    /// Whether it keeps unsynced pages from ever reaching the disk, though the program can still read them.
    pub fn drops_pages(self) -> bool {
        self.strike() == Strike::DropPages
    }

    /// The error that the call returns, if it returns one.
    pub fn error(self) -> Option<std::io::Error> {
        match self.strike() {
            Strike::Refuse(errno) => Some(errno.into()),
            Strike::DropPages => Some(Errno::IO.into()),
            Strike::Shorten | Strike::Signal(_) => None,
        }
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.rule().name)
    }
}

impl CallClass {
    /// The faults that can begin at such a call.
    pub fn faults(self) -> impl Iterator<Item = FaultKind> {
        let kinds = EnumSet::<FaultKind>::all().into_iter();
        kinds.filter(move |kind| kind.rule().classes.contains(self))
    }
}

/// One fault at one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fault {
    /// What goes wrong.
    pub kind: FaultKind,
    /// Where: counted from 0, among the calls that can fail.
    pub call: usize,
    /// Whether every later call that can fail in this way does so too.
    pub lasting: bool,
}

impl Fault {
    /// What goes wrong at the call with this `position` among those that can fail, if anything does.
    pub fn at(self, position: usize, class: CallClass) -> Option<FaultKind> {
        let has_lasted = position > self.call && self.lasting && !self.kind.is_signal();
        let is_due = position == self.call || has_lasted;
        if !is_due || !self.kind.rule().classes.contains(class) {
            return None;
        }
        // After a short write the disk is full. It still renames, and that is how a partial file
        // comes to replace a whole one.
        if has_lasted && self.kind == FaultKind::ShortWrite {
            return Some(FaultKind::NoSpace);
        }
        Some(self.kind)
    }
}

/// What a recording does about faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Faults {
    /// Nothing. The program is not stopped at its reads, so this is the fastest.
    Off,
    /// Lists the calls that can fail.
    List,
    /// Lists them, and injects this fault.
    Inject(Fault),
    /// As `Inject`, but a lasting fault ends when the program next writes to its stdout.
    InjectUntilOutput(Fault),
    /// As `Inject`, but a lasting fault ends once it has struck twice: half a write, a full disk, and room again.
    InjectTwice(Fault),
}

impl Faults {
    /// The fault that is injected, if any.
    pub(crate) fn fault(self) -> Option<Fault> {
        match self {
            Self::Off | Self::List => None,
            Self::Inject(fault) | Self::InjectUntilOutput(fault) | Self::InjectTwice(fault) => {
                Some(fault)
            }
        }
    }

    /// Whether a strike that follows an earlier one is the last.
    pub(crate) fn ends_at_second_strike(self) -> bool {
        matches!(self, Self::InjectTwice(_))
    }
}

/// The calls are listed either way, so that a run with no fault numbers them as a run with one does.
impl From<Option<Fault>> for Faults {
    fn from(fault: Option<Fault>) -> Self {
        fault.map_or(Self::List, Self::Inject)
    }
}

/// A call on the data directory into which a fault can be injected. It displays as `read todos.json`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FallibleCall {
    /// How many operations the trace held when it began.
    pub point: usize,
    /// What kind of call it is.
    pub class: CallClass,
    /// The ways in which it can fail.
    pub faults: Vec<FaultKind>,
    /// What it does, in a word: `open`, `read`, `list`, `stat`, `write`, `fsync`, `rename`, `close`.
    pub verb: &'static str,
    /// The first file that it names, relative to the data directory, which is itself `.`.
    pub path: PathBuf,
}

/// A call as another run knows it, in which more or fewer calls may come first: the third write to `log`.
#[derive(Clone, Debug)]
pub(crate) struct Aim {
    verb: &'static str,
    class: CallClass,
    /// `None` for any path that is not among the `steady` ones.
    path: Option<String>,
    steady: SteadyPaths,
    /// How many such calls come before it.
    earlier: usize,
}

/// The patterns of the paths that two runs have both used. Any other is made up anew in each run.
#[derive(Clone, Debug)]
pub(crate) struct SteadyPaths(Arc<BTreeSet<String>>);

impl SteadyPaths {
    pub fn of(runs: [&[FallibleCall]; 2]) -> Self {
        let [first, second]: [BTreeSet<String>; 2] = runs.map(|calls| {
            calls
                .iter()
                .map(|it| pattern(it.path.as_os_str()))
                .collect()
        });
        Self(Arc::new(&first & &second))
    }

    fn path_of(&self, call: &FallibleCall) -> Option<String> {
        Some(pattern(call.path.as_os_str())).filter(|it| self.0.contains(it))
    }
}

impl Aim {
    /// At the call with this position.
    pub fn at(calls: &[FallibleCall], position: usize, steady: &SteadyPaths) -> Self {
        let call = &calls[position];
        let mut aim = Self {
            verb: call.verb,
            class: call.class,
            path: steady.path_of(call),
            steady: steady.clone(),
            earlier: 0,
        };
        aim.earlier = aim.count_in(&calls[..position]);
        aim
    }

    fn is_like(&self, call: &FallibleCall) -> bool {
        (call.verb, call.class) == (self.verb, self.class) && self.steady.path_of(call) == self.path
    }

    fn count_in(&self, calls: &[FallibleCall]) -> usize {
        calls.iter().filter(|call| self.is_like(call)).count()
    }

    /// Is shown each call of a run in turn, until it has said yes.
    pub fn is_met_by(&mut self, call: &FallibleCall) -> bool {
        let rest = || self.earlier.checked_sub(1);
        match self.is_like(call).then(rest) {
            Some(Some(rest)) => {
                self.earlier = rest;
                false
            }
            met => met.is_some(),
        }
    }

    /// A run has made too few such calls to come to this one. Aims at the last that it made instead.
    pub fn lower_to_last_of(&mut self, calls: &[FallibleCall]) {
        if let Some(last) = self.count_in(calls).checked_sub(1) {
            self.earlier = self.earlier.min(last);
        }
    }
}

impl fmt::Display for FallibleCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.path.display())
    }
}
