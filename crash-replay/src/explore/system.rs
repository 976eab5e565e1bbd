//! What the explorer needs from the thing that it explores.

use std::hash::Hash;
use std::path::Path;
use std::sync::Arc;

use super::{Disk, Ending, Failures, Key, Move, NamedFault, Role};
use crate::{FallibleCall, InvalidTrace, Options, State, Trace};

/// A store or a program, with its judge.
///
/// It runs one action at a time and says whether a node is legal. It never enumerates a failure.
pub trait System {
    /// A [`Disk`], and what has been promised of it.
    type Node;
    /// Something that can be done at a node, such as an operation or a command.
    type Action: Clone + Eq + Hash;
    /// Whatever else the system wants to remember of a run, until it judges where that run lands.
    type Outcome;
    /// Why the search ends early: a violation, or an error.
    type Stop: From<InvalidTrace>;

    /// The disk of a node.
    fn disk(node: &Self::Node) -> &Disk;

    /// What the file at a path is for.
    fn role(&self, path: &Path) -> Role;

    /// Prepares a node, once, before any action is run from it. This is where [`Disk::fold`] belongs.
    fn enter(&mut self, node: &mut Self::Node) -> Result<(), Self::Stop>;

    /// The actions that may follow at a node, each with what may go wrong in it.
    fn offers(&self, node: &Self::Node) -> Vec<Offer<Self::Action>>;

    /// The failures of the same kinds as those of a move, wherever they may strike. They include its own.
    fn failures_like(&self, step: &Move<Self::Action>) -> Failures;

    /// Runs an action on the files of a node. With `lists_calls` it lists the calls that can fail.
    fn record(
        &mut self,
        node: &Self::Node,
        action: &Self::Action,
        fault: Option<&NamedFault>,
        lists_calls: bool,
    ) -> Result<Run<Self::Outcome>, Self::Stop>;

    /// Judges where a move from `node` lands, and gives the node there with its key. Nodes with one key are
    /// taken to have the same future. `None` for a node that is legal but outside the bounds.
    fn land(
        &mut self,
        node: &Self::Node,
        step: &Move<Self::Action>,
        run: &Run<Self::Outcome>,
        landing: Landing,
    ) -> Result<Option<(Self::Node, Key)>, Self::Stop>;

    /// Hears of each node that a strategy goes on from. Judging that is too dear for every landing goes here.
    fn keep(&mut self, node: &Self::Node) -> Result<(), Self::Stop>;

    /// Whether the search is to go on past this stop, as past a finding that is known. No move is made from there.
    fn passes_over(&mut self, _stop: &Self::Stop) -> bool {
        false
    }

    /// A key that two nodes share if every action runs alike on them, though they may differ in what is unsynced.
    /// Faults that prove to have the same effect at one of them are then run only once at the other.
    fn run_key(&self, _node: &Self::Node) -> Option<Key> {
        None
    }
}

/// An action, and what may go wrong in it.
#[derive(Clone, Debug)]
pub struct Offer<Action> {
    /// The action.
    pub action: Action,
    /// Each of these makes a move of its own.
    pub failures: Failures,
}

/// What one action did, from its start to its end.
pub struct Run<Outcome> {
    /// It starts from the node's [`files`](Disk::files), with their inode numbers.
    pub trace: Arc<Trace>,
    /// The calls that can fail, if they were asked for.
    pub calls: Vec<FallibleCall>,
    /// Whether the fault found its call.
    pub has_struck: bool,
    /// The clock at its end, in milliseconds since 1970.
    pub now_ms: i64,
    /// Whether the process lives on. Its memory may then tell apart two faults that left the same trace.
    pub is_remembered: bool,
    /// The system's own.
    pub outcome: Outcome,
}

/// Where a move leaves the disk.
#[non_exhaustive]
pub struct Landing {
    /// The disk.
    pub disk: Disk,
    /// How many of the run's marks had been made. They say what has been promised.
    pub marks: usize,
    /// The state, after an [`Ending::PowerCut`].
    pub crashed: Option<Crashed>,
    pub(super) ending: Ending,
}

/// The state that a power cut left, with what it takes to shrink and diagnose it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Crashed {
    /// Its trace holds the unsynced work of earlier moves, and then the run.
    pub state: State,
    /// The search that found it.
    pub options: Arc<Options>,
    /// How many marks of that trace are from earlier moves.
    pub earlier_marks: usize,
}

/// Why a search ended early, and the path to that place.
pub struct Stopped<Stop, Action> {
    /// The system's reason.
    pub stop: Stop,
    /// From the first node. The stop came in its last move.
    pub path: Vec<Move<Action>>,
}

impl<Stop, Action> Stopped<Stop, Action> {
    pub(crate) fn here(stop: impl Into<Stop>) -> Self {
        Stopped {
            stop: stop.into(),
            path: Vec::new(),
        }
    }

    pub(super) fn after(mut self, earlier: impl IntoIterator<Item = Move<Action>>) -> Self {
        self.path.splice(..0, earlier);
        self
    }
}
