//! Where a path has led: the disk, and each result that the read may show there.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::odd_values::Oddity;
use super::runner::{Look, Recorded, Request, Runner};
use crate::explore::{Disk, Ending, Move, Offer};
use crate::site::Site;
use crate::{Digest, Image, ModelSet};

/// An action is the position of a call.
pub(super) type Step = Move<usize>;

/// Calls that were made, each with its count.
pub(super) type Made = BTreeSet<(usize, usize)>;

/// The files that some of the path's operations give with no crash, fault or maintenance.
pub(super) struct World {
    pub files: Image,
    pub look: Arc<Look>,
    pub key: Digest,
}

#[derive(Clone)]
pub(super) struct Node {
    pub disk: Disk,
    /// An operation that was interrupted is there whole or not at all, so there may be several. The fullest is last.
    pub worlds: Vec<Arc<World>>,
    /// Earlier ones that a power cut may bring back, since what replaced them is not durable yet.
    pub fallbacks: Vec<Arc<World>>,
    /// For each operation, how often it has been begun.
    pub begun: Vec<usize>,
    /// A call that was left half done, and must be run again before anything else.
    pub resuming: Option<usize>,
    /// The requests that were made, if their order must not matter and nothing has gone wrong.
    pub made: Option<Made>,
    pub trail: Option<Arc<Trail>>,
    /// What may follow, once the node has been entered.
    pub offers: Vec<Offer<usize>>,
}

/// The first place at which an operation ran in some way.
pub(super) struct Novelty {
    /// The operation, the shape of its run, and whether there was other data that it had to keep.
    pub way: Site,
    /// The same, by the [rough shape](crate::Trace::rough_shape).
    pub rough_way: Site,
    /// A run that changes nothing may hide what a like one would lose.
    pub changes_read: bool,
    pub node: Node,
    pub call: usize,
}

/// The last move of a path.
#[derive(Clone)]
pub(super) struct Trail {
    pub before: Node,
    pub step: Step,
    pub request: Request,
    pub run: Arc<Recorded>,
    /// The models under which all its moves can happen.
    pub fs: ModelSet,
    /// The number of moves, this one included.
    pub length: usize,
}

/// A long path must not be freed by recursion.
impl Drop for Trail {
    fn drop(&mut self) {
        let mut earlier = self.before.trail.take();
        while let Some(trail) = earlier {
            earlier = Arc::into_inner(trail).and_then(|mut it| it.before.trail.take());
        }
    }
}

impl Trail {
    /// Every move, the first first.
    pub fn moves(&self) -> Vec<&Self> {
        let mut moves: Vec<_> =
            std::iter::successors(Some(self), |it| it.before.trail.as_deref()).collect();
        moves.reverse();
        moves
    }

    pub fn path(&self) -> Vec<Step> {
        self.moves().into_iter().map(|it| it.step.clone()).collect()
    }

    /// What is odd about a value on the path, if anything is.
    pub fn oddity(&self, runner: &Runner) -> Option<Oddity> {
        let odd_value = |it: &Self| runner.calls[it.request.call].odd.as_ref();
        Some(self.moves().into_iter().find_map(odd_value)?.oddity)
    }

    pub fn is_crash(&self) -> bool {
        self.step.ending != Ending::Completed
    }

    /// How many things go wrong on the whole path.
    pub fn mishaps(&self) -> usize {
        let of_one = |it: &Self| usize::from(it.is_crash()) + usize::from(it.step.fault.is_some());
        self.moves().into_iter().map(of_one).sum()
    }

    pub fn is_mishap(&self) -> bool {
        self.is_crash() || self.step.fault.is_some()
    }
}

impl Node {
    pub fn first(runner: &Runner, world: Arc<World>, is_order_free: bool) -> Self {
        Self {
            disk: Disk::durable(world.files.clone(), 0),
            worlds: vec![world],
            fallbacks: Vec::new(),
            begun: vec![0; runner.operations()],
            resuming: None,
            made: is_order_free.then(BTreeSet::new),
            trail: None,
            offers: Vec::new(),
        }
    }

    pub fn depth(&self) -> usize {
        self.trail.as_ref().map_or(0, |it| it.length)
    }

    /// The plain run of a call from here. One that resumes is still the same run of its operation.
    pub fn request(&self, runner: &Runner, call: usize) -> Request {
        let begun = self.begun[runner.calls[call].number];
        Request::plain(call, begun + usize::from(self.resuming.is_none()))
    }
}
