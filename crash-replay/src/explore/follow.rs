//! One given path, and the shrinking of a path that fails.
//!
//! A path names each failure by its place in a run. A change to the code, or to an earlier move, shifts those
//! places. So after the path itself, the same actions are tried with each failure moved to every other place.

use foldhash::HashSet;

use super::expand::{Explorer, Found, Successor};
use super::{Ending, Key, Move, Offer, Stopped, System};

/// How closely a path is followed.
enum Closeness {
    Exact,
    /// Its failures may move, until the explorer has made this many transitions in all.
    Near {
        transitions_max: u64,
        /// Each node with the number of moves that are left from it.
        seen: HashSet<(Key, usize)>,
    },
}

impl<S: System> Explorer<S>
where
    S::Node: Clone,
{
    /// Follows `path` from `start`, and then its neighbours for about `leeway` more transitions. If that is too
    /// few for them all, the progress says that this was a sample.
    pub fn follow(
        &mut self,
        start: &S::Node,
        path: &[Move<S::Action>],
        leeway: u64,
    ) -> Result<(), Stopped<S::Stop, S::Action>> {
        self.descend(start.clone(), path, &mut Closeness::Exact)?;
        let mut near = Closeness::Near {
            transitions_max: self.progress.transitions + leeway,
            seen: HashSet::default(),
        };
        self.descend(start.clone(), path, &mut near)
    }

    fn descend(
        &mut self,
        mut node: S::Node,
        path: &[Move<S::Action>],
        closeness: &mut Closeness,
    ) -> Result<(), Found<S>> {
        let Some((first, rest)) = path.split_first() else {
            return Ok(());
        };
        let only = match *closeness {
            Closeness::Exact => Some(first),
            Closeness::Near {
                transitions_max, ..
            } if self.progress.transitions >= transitions_max => {
                self.progress.is_sampled = true;
                return Ok(());
            }
            Closeness::Near { .. } => None,
        };
        self.system.enter(&mut node).map_err(Found::<S>::here)?;
        let offer = Offer {
            action: first.action.clone(),
            failures: self.system.failures_like(first),
        };
        let mut successors = self.expand(&node, &offer, only)?;
        // The moves that are most like the given one are the likeliest to fail as it did.
        successors.sort_by_key(|it| (it.step != *first, it.step.mishaps() != first.mishaps()));
        for Successor { step, node, key } in successors {
            if let Closeness::Near { seen, .. } = closeness
                && !seen.insert((key, rest.len()))
            {
                continue;
            }
            let kept = self.system.keep(&node).map_err(Found::<S>::here);
            let below = kept.and_then(|()| self.descend(node, rest, closeness));
            below.map_err(|found| found.after([step]))?;
        }
        Ok(())
    }

    /// Shortens a path that stops, and takes failures out of it, for as long as it stops in a way that `is_alike`
    /// accepts. Each try gets this `leeway`, as in [`follow`](Self::follow).
    pub fn shrink(
        &mut self,
        start: &S::Node,
        mut found: Stopped<S::Stop, S::Action>,
        leeway: u64,
        is_alike: impl Fn(&S::Stop) -> bool,
    ) -> Stopped<S::Stop, S::Action> {
        let weight =
            |path: &[Move<S::Action>]| path.iter().map(|it| 1 + it.mishaps()).sum::<usize>();
        loop {
            let weight_before = weight(&found.path);
            let simpler = simpler_paths(&found.path).into_iter().find_map(|path| {
                let again = self.follow(start, &path, leeway).err()?;
                (is_alike(&again.stop) && weight(&again.path) < weight_before).then_some(again)
            });
            match simpler {
                Some(simpler) => found = simpler,
                None => return found,
            }
        }
    }
}

/// The boldest first: with at most one move that fails, without a run of moves, without one move, and without one failure.
fn simpler_paths<Action: Clone>(path: &[Move<Action>]) -> Vec<Vec<Move<Action>>> {
    let mut paths = Vec::new();
    let failing = Vec::from_iter((0..path.len()).filter(|it| path[*it].mishaps() > 0));
    if failing.len() > 1 {
        for kept in [None].into_iter().chain(failing.iter().rev().map(Some)) {
            let mut calmer = path.to_vec();
            for position in failing.iter().filter(|it| Some(*it) != kept) {
                (calmer[*position].fault, calmer[*position].ending) = (None, Ending::Completed);
            }
            paths.push(calmer);
        }
    }
    let halves = std::iter::successors(Some(path.len() / 2), |len| Some(len / 2));
    for len in halves.take_while(|&len| len > 0) {
        for start in (0..path.len()).step_by(len) {
            let end = path.len().min(start + len);
            paths.push([&path[..start], &path[end..]].concat());
        }
    }
    for (position, step) in path.iter().enumerate() {
        if step.fault.is_some() {
            let mut without = path.to_vec();
            without[position].fault = None;
            paths.push(without);
        }
        if step.ending != Ending::Completed {
            let mut without = path.to_vec();
            without[position].ending = Ending::Completed;
            paths.push(without);
        }
    }
    paths
}
