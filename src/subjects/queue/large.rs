//! Queues that are past the sizes at which the store or its commands change their ways.

use crashgate_gate::{Case, Profile, files};

use super::{FILE, Op, QueueSubject, append};
use crate::subjects::jsonl;
use crate::subjects::tuning::Tuning;

/// The fewest rows at which `--auto-compact` is due.
const DUE_ROWS: usize = 5000;

/// An append of several megabytes with one very long row, and the compaction of what that leaves.
pub(super) fn case(profile: Profile) -> Case<QueueSubject> {
    let count = profile.pick([300, 5000, 10_000]);
    let row = |key: usize, pad_bytes: usize| {
        format!(r#"{{"id":{key},"pad":"{}"}}"#, "x".repeat(pad_bytes))
    };
    let old = jsonl((0..count / 4).map(|key| row(key * 2, 900)));
    let new = (0..count).map(|key| row(key % (count / 3), 1000));
    let ops = vec![append(new.chain([row(1, 300 << 10)])), Op::Compact];
    let subject = QueueSubject::keyed_by(&["id"]).tuned(Tuning::UNTOUCHED);
    Case::new(subject, files([(FILE, &old)]), ops)
}

/// A queue that is due for a compaction, and a batch that is longer than a pipe. The last rows differ only in one
/// member of their key, so a command that goes by a part of the key, or by the default one, drops some of them.
pub(super) fn typed() -> Case<QueueSubject> {
    let row = |id: u8, part: u8, pad_bytes: usize| {
        let pad = "x".repeat(pad_bytes);
        format!(
            r#"{{"id":{id},"part":{part},"source":"s","model":"m","hour_start":"h","pad":"{pad}"}}"#
        )
    };
    let superseded = vec![r#"{"id":0,"part":0}"#.to_owned(); DUE_ROWS];
    let last = [row(1, 1, 0), row(1, 2, 0), row(2, 1, 0)];
    let old = jsonl(superseded.into_iter().chain(last));
    let batch = [row(2, 2, 70 << 10), "invalid".into(), row(1, 1, 1)];
    let subject = QueueSubject::keyed_by(&["id", "part"]);
    Case::new(
        subject,
        files([(FILE, &old)]),
        vec![append(batch), Op::Compact],
    )
}
