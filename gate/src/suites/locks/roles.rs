//! A race in words: what each process is to do, and within which bounds.

use itertools::Itertools;

use crate::case::{Actor, Case};
use crate::layout::Layout;

/// What each process is to do.
pub(super) fn roles<L: Layout>(case: &Case<L>, actors: &[Actor]) -> Vec<String> {
    let mut lines = Vec::new();
    for (actor, role) in actors.iter().enumerate() {
        let name = letter(actor);
        lines.push(match role {
            Actor::Writer(numbers) => {
                let ops = numbers.iter().map(|&number| case.op(number));
                format!("process {name}: {}", ops.format(", then "))
            }
            Actor::Foreign(number) => {
                let op = case.op(*number);
                format!("process {name}, which knows only the lease: {op}")
            }
            Actor::Reader => format!("process {name}: read"),
        });
    }
    lines
}

pub(super) fn letter(actor: usize) -> char {
    char::from(b'A' + actor as u8)
}

pub(super) fn assured_preemptions(actors: usize, preemptions: usize) -> usize {
    preemptions.saturating_sub(actors.saturating_sub(2))
}

/// What a race under loom is exhaustive within, for the report.
pub(crate) fn bounds(actors: usize, preemptions: usize) -> String {
    match assured_preemptions(actors, preemptions) {
        assured if assured == preemptions => format!("preemptions: up to {assured}"),
        assured => format!("preemptions: up to {assured}, and some orders with {preemptions}"),
    }
}
