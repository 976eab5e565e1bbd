//! One run of a race: the schedule that it is given, and the turns that it takes.
//!
//! An *actor* is a command or, where threads race too, one line of work within a command. In a *turn*, one actor
//! makes one call and goes on until it stands before its next. Taking the turn from an actor that could have gone on
//! is a *preemption*.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::footprint::Footprint;
use crate::script::Script;
use crate::{Caller, Image, Output, Program, Trace};

/// The least that [`Rules::patience`] should be.
pub(crate) const PATIENCE_MIN: Duration = Duration::from_millis(1500);
/// A whole run gets this many of the time limits of one turn.
const RUN_TIME_LIMITS: u32 = 10;

/// How the scheduler treats the commands. It is saved with each finding.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Rules {
    /// Whether each command starts only when the one before it has ended.
    pub is_serial: bool,
    /// Whether the threads and children of a command are actors of their own.
    pub threads: bool,
    /// How long the others may be held while one waits or polls.
    pub pause: Duration,
    /// The longest sleep, and the most processor time, that one turn is given before others may go.
    pub patience: Duration,
    /// A run in which nobody takes a turn for this long has hung.
    pub time_limit: Duration,
    /// Whether a store, half of a write and a second look take turns. In a schedule that 0.1 saved, they do not.
    pub is_fine_grained: bool,
    /// How often an actor may look again at unchanged data before it is taken to poll.
    pub second_looks: usize,
    /// Whether each turn notes who made its call. That is slow, so no verdict rests on such a run.
    #[serde(skip)]
    pub takes_stacks: bool,
    /// If given, it chooses the turns that follow the schedule, and may preempt at any of them. Each thread is then
    /// one actor from its start to its end.
    #[serde(skip)]
    pub seed: Option<u64>,
}

/// Who takes one turn of a schedule. After the last, nobody is preempted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Choice {
    pub actor: usize,
    /// Whether the actor, which waits or polls, is left to do so for the length of the pause.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pauses: bool,
    /// Which of the places at which its write can be cut is taken, if it makes one.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cut: usize,
    /// The [`Turn::situation`] in which the choice was found.
    pub situation: u32,
    /// Whether the call of the preempted actor is known to do no more than its footprint says.
    #[serde(skip)]
    pub is_preempted_call_plain: bool,
}

fn is_zero(number: &usize) -> bool {
    *number == 0
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Turn {
    pub actor: usize,
    /// See [`Choice::cut`].
    pub cut: usize,
    /// In how many places its write could have been cut, if another actor read the file before the write went on.
    pub cuts_worth_trying: usize,
    pub call: Call,
    pub caller: Caller,
    /// The actors that could have taken it.
    pub ready: Vec<usize>,
    /// Those of them that it takes no preemption to choose.
    pub free: Vec<usize>,
    /// The actor for whose wait the others could have been held.
    pub may_pause: Option<usize>,
    /// A digest of who was ready, and for what call. It is the same in every run of a program that repeats itself.
    pub situation: u32,
    /// How many operations had been recorded when it began.
    pub point: usize,
    pub touched: Footprint,
    /// Whether it touched more than its call announced, as when a process ends and its locks go with it.
    pub has_side_effects: bool,
    /// The actor that it preempted, and what that one was about to touch.
    pub preempted: Option<(usize, Footprint)>,
}

/// A call as a person would describe it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Call {
    pub verb: Verb,
    /// The file's path; for one that has lost its name, the last that it had.
    pub path: String,
    /// Where a rename or a link leads.
    pub destination: Option<String>,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Verb {
    #[default]
    Start,
    Pause,
    Open,
    /// Opens a file and makes it, or empties it.
    Create,
    /// Makes a file, directory or link that must not exist yet.
    CreateNew,
    Read,
    List,
    Stat,
    Map,
    Write,
    /// Writes through a shared mapping.
    Store,
    Truncate,
    Touch,
    Rename,
    Link,
    Remove,
    Lock(LockKind),
    Unlock,
    TestLock,
    /// Closes a file on which the command has taken locks.
    Close,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LockKind {
    pub is_exclusive: bool,
    /// Whether it belongs to the process, as those of `lockf` and `F_SETLK` do, and not to the open file.
    pub is_per_process: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Ending {
    #[default]
    Done,
    /// The name is not there.
    Missing,
    /// The name exists already, or the lock is held.
    Taken,
    Failed,
    /// Only the first part of the write has happened.
    Partly,
    /// It was still waiting for a lock when the next turn began.
    Waits,
}

/// What came of a schedule.
pub(crate) struct Played {
    pub turns: Vec<Turn>,
    /// For each actor, the command that it belongs to.
    pub commands: Vec<usize>,
    pub outputs: Vec<Output>,
    pub trace: Trace,
    /// What that trace leaves.
    pub files: Image,
    /// Whether some turn of the schedule met another situation than before.
    pub has_diverged: bool,
    /// Whether an actor was passed over by a limit, though it might have gone on.
    pub has_guessed: bool,
    /// Whether actors were waiting for locks, or polling, when the run was given up.
    pub is_deadlocked: bool,
    /// The commands that were refused a lock, and never got it.
    pub refused: BTreeSet<usize>,
    /// The most often that an actor looked again at unchanged data.
    pub second_looks: usize,
    /// The files that took stores whose order is not known.
    pub unordered: Vec<PathBuf>,
}

impl Rules {
    /// These programs, with a time limit that leaves it to the scheduler to say when they have hung.
    pub fn script<'a>(&self, programs: impl IntoIterator<Item = &'a Program>) -> Script {
        let time_limit = self
            .time_limit
            .saturating_add(self.pause)
            .saturating_mul(RUN_TIME_LIMITS);
        let followed = |program: &Program| Program {
            awaits_children: true,
            runs_threads_singly: self.seed.is_some(),
            ..program.clone().timeout(time_limit)
        };
        Script {
            server: None,
            commands: programs.into_iter().map(followed).collect(),
        }
    }
}

impl Turn {
    pub fn pauses(&self) -> bool {
        self.call.verb == Verb::Pause
    }

    pub fn preempts(&self) -> bool {
        !self.pauses() && !self.free.contains(&self.actor)
    }

    /// The choice that takes this turn again.
    pub fn choice(&self) -> Choice {
        Choice {
            actor: self.actor,
            pauses: self.pauses(),
            cut: self.cut,
            situation: self.situation,
            is_preempted_call_plain: false,
        }
    }
}

pub(crate) fn preemptions(turns: &[Turn]) -> usize {
    turns.iter().filter(|turn| turn.preempts()).count()
}

impl Played {
    /// The schedule that takes all of these turns again.
    pub fn schedule(&self) -> Vec<Choice> {
        self.turns.iter().map(Turn::choice).collect()
    }

    /// Takes the callers from another run of the same schedule, for as long as that made the same calls.
    pub fn adopt_callers(&mut self, other: Self) {
        let kind = |turn: &Turn| (turn.actor, turn.call.verb, turn.situation);
        let pairs = self.turns.iter_mut().zip(other.turns);
        for (ours, theirs) in pairs.take_while(|(ours, theirs)| kind(ours) == kind(theirs)) {
            ours.caller = theirs.caller;
        }
    }

    /// Whether a command had to be ended.
    pub fn has_hung(&self) -> bool {
        self.outputs.iter().any(|output| output.exit.is_at_limit())
    }
}
