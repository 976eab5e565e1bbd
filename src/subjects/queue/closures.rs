//! The queue's closures.

use crashgate_gate::{Case, Closure, Files, Moves, Profile, files};

use super::{FILE, Op, QueueSubject, append, row};
use crate::subjects::jsonl;

pub(super) const HANDLES: &str = "closure: an open handle";

pub(super) fn all(profile: Profile) -> Vec<Closure<QueueSubject>> {
    let ops = [
        Op::Compact,
        append([row("a", 1)]),
        append([row("a", 2)]),
        append([row("b", 1)]),
        append([row("b", 2), row("a", 1)]),
        append([row("c", 1)]),
    ];
    // Each size is a number of these operations, of lines, and of unsynced changes.
    let closure = |name, start: Files, moves, sizes: [[usize; 3]; 3]| {
        let [count, lines, unsynced] = profile.pick(sizes);
        let case = Case::new(QueueSubject::keyed_by(&["id"]), start, ops[..count].into());
        Closure::new(name, case, moves, lines, unsynced)
    };
    let one_row = || files([(FILE, &jsonl([row("a", 1)]))]);
    vec![
        closure(
            "closure: crashes",
            Files::new(),
            Moves::Crashes,
            [[5, 3, 2], [5, 4, 2], [6, 4, 2]],
        ),
        closure(
            "closure: crashes and faults",
            Files::new(),
            Moves::Faults,
            [[2, 2, 2], [3, 2, 3], [4, 3, 2]],
        ),
        closure(
            HANDLES,
            one_row(),
            Moves::Handles,
            [[3, 4, 4], [4, 4, 4], [5, 5, 4]],
        ),
        closure(
            "closure: another program",
            one_row(),
            Moves::Foreign,
            [[4, 4, 6], [5, 5, 6], [6, 6, 6]],
        ),
    ]
}
