//! The ledger's closures. It holds one record for each call, so a few calls bound it by themselves.

use crashgate_gate::{Case, Closure, Files, Moves, Profile, files};

use super::cases::{MONTH, day_file, ingest, on};
use super::{LINK_TARGET, LedgerSubject, Op};
use crate::subjects::jsonl;
use crate::subjects::tuning::Tuning;

pub(super) const HANDLES: &str = "closure: an open handle";

pub(super) fn all(profile: Profile) -> Vec<Closure<LedgerSubject>> {
    let ops = [
        Op::Settle,
        ingest([on(1, "a", 1)]),
        // These move a call to the next day, and to one that no ingest of its old day reads.
        ingest([on(2, "a", 2)]),
        ingest([on(1, "b", 1)]),
        ingest([on(20, "a", 3)]),
        ingest([on(2, "b", 2), on(1, "c", 1)]),
        ingest([on(3, "c", 2)]),
        ingest([on(20, "b", 3)]),
    ];
    // Each size is a number of these operations, of calls, and of unsynced changes.
    let closure = |name, subject, start: Files, moves, sizes: [[usize; 3]; 3]| {
        let [count, calls, unsynced] = profile.pick(sizes);
        let case = Case::new(subject, start, ops[..count].into());
        Closure::new(name, case, moves, calls, unsynced)
    };
    let plain =
        |name, start, moves, sizes| closure(name, LedgerSubject::PLAIN, start, moves, sizes);
    let one_day = || files([(&day_file(1), &jsonl([on(1, "b", 0)]))]);
    let damaged_month = || files([(MONTH, &jsonl([on(1, "a", 0), on(2, "b", 0), "torn".into()]))]);
    let damaged_day = files([(&day_file(1), &jsonl([on(1, "b", 0), "torn".into()]))]);
    let linked = files([
        (LINK_TARGET, &jsonl([on(1, "b", 0)])),
        (&day_file(2), &jsonl([on(2, "a", 0)])),
    ]);
    vec![
        plain(
            "closure: crashes",
            Files::new(),
            Moves::Crashes,
            [[5, 2, 2], [6, 3, 2], [8, 3, 2]],
        ),
        plain(
            "closure: crashes of a split",
            damaged_month(),
            Moves::Crashes,
            [[3, 2, 2], [5, 2, 2], [6, 3, 2]],
        ),
        plain(
            "closure: crashes of a damaged day",
            damaged_day,
            Moves::Crashes,
            [[3, 2, 2], [5, 2, 2], [6, 3, 2]],
        ),
        closure(
            "closure: crashes behind a link",
            LedgerSubject(Some(Tuning::LINKED)),
            linked,
            Moves::Crashes,
            [[2, 2, 4]; 3],
        ),
        plain(
            "closure: crashes and faults",
            one_day(),
            Moves::Faults,
            [[3, 2, 2], [5, 2, 2], [6, 3, 2]],
        ),
        plain(
            "closure: crashes and faults of a split",
            damaged_month(),
            Moves::Faults,
            [[1, 2, 2], [3, 2, 2], [5, 2, 2]],
        ),
        plain(
            HANDLES,
            one_day(),
            Moves::Handles,
            [[3, 2, 8], [5, 2, 8], [5, 2, 8]],
        ),
        plain(
            "closure: another program",
            one_day(),
            Moves::Foreign,
            [[3, 2, 8], [5, 2, 8], [6, 3, 8]],
        ),
    ]
}
