//! Every move from every node, shortest paths first, until no move leads to a new node.
//!
//! A system bounds what a node may hold, and never the length of a path. So a search that ends has shown its
//! properties for any number of operations and failures within those bounds.

use foldhash::HashSet;

use super::expand::{Explorer, Found, Successor};
use super::{Key, Move, Stopped, System};

/// Where a breadth-first search stops short. The default is nowhere.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// No path is longer.
    pub depth_max: usize,
    /// Whether nodes with one key are expanded once. A search that merges nothing is the test of a key.
    pub merges: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Limits {
            depth_max: usize::MAX,
            merges: true,
        }
    }
}

/// For each node that was kept, the move that first led to it and the place here of the node before.
struct Trail<Action>(Vec<(Option<usize>, Move<Action>)>);

impl<Action: Clone> Trail<Action> {
    fn path_to(&self, place: Option<usize>) -> Vec<Move<Action>> {
        let places = std::iter::successors(place, |&place| self.0[place].0);
        let mut path: Vec<_> = places.map(|place| self.0[place].1.clone()).collect();
        path.reverse();
        path
    }
}

impl<S: System> Explorer<S> {
    /// Searches from `start`, which has the key `start_key`. A stop comes with a shortest path to it.
    pub fn breadth_first(
        &mut self,
        start: S::Node,
        start_key: Key,
        limits: Limits,
    ) -> Result<(), Stopped<S::Stop, S::Action>> {
        self.system.keep(&start).map_err(Found::<S>::here)?;
        let mut seen = HashSet::from_iter([start_key]);
        let mut trail = Trail(Vec::new());
        let mut frontier = vec![(start, None)];
        self.progress.depth = 0;
        while !frontier.is_empty() && self.progress.depth < limits.depth_max {
            for (node, place) in std::mem::take(&mut frontier) {
                let successors = self.successors(node);
                let successors = successors.map_err(|found| found.after(trail.path_to(place)))?;
                for Successor { step, node, key } in successors {
                    if !seen.insert(key) && limits.merges {
                        continue;
                    }
                    let new_place = Some(trail.0.len());
                    trail.0.push((place, step));
                    let kept = self.system.keep(&node);
                    kept.map_err(|stop| Found::<S>::here(stop).after(trail.path_to(new_place)))?;
                    frontier.push((node, new_place));
                }
            }
            self.progress.depth += 1;
        }
        self.progress.is_closed = frontier.is_empty() && !self.progress.is_sampled;
        Ok(())
    }

    fn successors(&mut self, mut node: S::Node) -> Result<Vec<Successor<S>>, Found<S>> {
        self.system.enter(&mut node).map_err(Found::<S>::here)?;
        let mut successors = Vec::new();
        for offer in self.system.offers(&node) {
            successors.extend(self.expand(&node, &offer, None)?);
        }
        Ok(successors)
    }
}
