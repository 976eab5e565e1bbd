//! The locks suite: every pair of operations at once, judged as `--race` judges them.

use serde::{Deserialize, Serialize};

use super::calls::Kind;
use super::jobs::Ground;
use super::node::Node;
use super::runner::Request;
use super::spec::Effort;
use crate::NoVerdict;
use crate::check::race::{self, Bounds, Paired};
use crate::check::workers::Workers;

/// So many orders of the calls of one pair are tried, at the scale 1.
const ORDERS_PER_PAIR: usize = 24;

/// Two calls that run at once.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Pair {
    pub calls: [usize; 2],
    pub preemptions: usize,
    pub orders_max: usize,
}

impl Ground<'_> {
    /// Each shape of each operation, where it first showed, beside each operation and beside the read.
    pub fn pairs<'n>(
        &self,
        effort: &Effort,
        novelties: &'n [(Node, usize)],
    ) -> Vec<(&'n Node, Pair)> {
        let calls = &self.runner.calls;
        let operations = self.runner.calls_by_operation();
        let mut pairs = Vec::new();
        for (position, (node, first)) in novelties.iter().enumerate() {
            // Two of the same operation meet on the same values, and on different ones.
            let rivals = operations
                .iter()
                .flat_map(|of_one| match of_one.contains(first) {
                    true => vec![
                        *first,
                        of_one[usize::from(of_one[0] == *first) % of_one.len()],
                    ],
                    false => vec![of_one[0]],
                });
            let mut rivals: Vec<usize> = rivals.chain([self.runner.read]).collect();
            rivals.dedup();
            // What the world does takes none of the store's locks, and the store makes no promise about that.
            rivals.retain(|rival| calls[*rival].kind != Kind::Outside);
            let has_met_it = |rival: &usize| {
                let mut earlier = novelties[..position].iter();
                earlier.any(|(other, action)| node.depth() + other.depth() == 0 && action == rival)
            };
            pairs.extend(
                rivals
                    .into_iter()
                    .filter(|it| !has_met_it(it))
                    .map(|rival| {
                        let pair = Pair {
                            calls: [*first, rival],
                            preemptions: if effort.scale > 1 { 2 } else { 1 },
                            orders_max: ORDERS_PER_PAIR * effort.scale,
                        };
                        (node, pair)
                    }),
            );
        }
        pairs
    }

    /// The runs of a pair from a node. The second run of one operation has the next count.
    pub fn requests(&self, node: &Node, pair: Pair) -> [Request; 2] {
        let [first, mut second] = pair.calls.map(|call| node.request(self.runner, call));
        let [one, other] = pair.calls.map(|call| self.runner.calls[call].number);
        second.count += usize::from(one == other);
        [first, second]
    }

    /// `None` if one of them fails there even by itself, so that the pair has nothing to show.
    pub fn race(
        &self,
        workers: &Workers,
        node: &Node,
        pair: Pair,
    ) -> Result<Option<Paired>, NoVerdict> {
        let runner = self.runner;
        let files = node.disk.files();
        let requests = self.requests(node, pair);
        for request in requests {
            let succeeds = match runner.calls[request.call].kind {
                Kind::Read => runner.look(files)?.reading.exit.success(),
                _ => runner.run(files, request)?.exit.success(),
            };
            if !succeeds {
                return Ok(None);
            }
        }
        let rivals = requests.map(|it| (runner.program(it), runner.calls[it.call].typed(it.count)));
        let bounds = Bounds {
            preemptions: pair.preemptions,
            orders_max: pair.orders_max,
            seed: self.seed,
        };
        // What an operation prints is no part of the model, and often holds a time or an id.
        let unheard = (0..2).filter(|it| runner.calls[pair.calls[*it]].kind != Kind::Read);
        race::pair(
            runner.commands,
            workers,
            files,
            rivals,
            unheard.collect(),
            bounds,
        )
        .map(Some)
    }
}
