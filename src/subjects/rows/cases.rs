//! The row logs' named scenarios and races.

use crashgate_gate::{Actor, Case, Edit, Files, Profile, Race, Scenario, SetupStep, files};

use super::{OTHER_WORK, Op, RowsSubject, WORK};
use crate::subjects::jsonl;
use crate::subjects::tuning::Tuning;

pub(super) const JOURNAL: &str = "work-attribution/s.jsonl";

/// `members` follow those that every record has.
pub(super) fn record(kind: &str, session: &str, members: &str) -> String {
    format!(
        r#"{{"version":1,"type":"{kind}","workId":"{WORK}","sessionId":"{session}",{members}}}"#
    )
}

pub(super) fn request(session: &str, id: &str, n: u32) -> String {
    record(
        "request",
        session,
        &format!(r#""requestId":"{id}","n":{n}"#),
    )
}

pub(super) fn apply_as(
    writer: usize,
    per_commit: usize,
    records: impl IntoIterator<Item = String>,
) -> Op {
    Op::Apply {
        lines: jsonl(records).into_bytes().into(),
        per_commit,
        writer,
    }
}

/// One commit by the first writer.
pub(super) fn apply(records: impl IntoIterator<Item = String>) -> Op {
    apply_as(0, 100, records)
}

/// A work with the requests `a` and `b`, to which `then` happens before `ops`.
fn on_a_work(subject: RowsSubject, then: Vec<SetupStep<Op>>, ops: Vec<Op>) -> Case<RowsSubject> {
    let first = SetupStep::Do(apply([request("s", "a", 1), request("s", "b", 1)]));
    Case::new(subject, Files::new(), ops).after([first].into_iter().chain(then).collect())
}

fn update(id: &str, n: u32) -> Op {
    apply([request("s", id, n)])
}

fn appending(path_has: &str, text: &str) -> SetupStep<Op> {
    SetupStep::damage(path_has, Edit::Append(text.as_bytes().into()))
}

pub(super) fn scenarios() -> Vec<Scenario<RowsSubject>> {
    let (plain, compacting) = (RowsSubject::DEFAULT, RowsSubject::COMPACTING);
    let after = |name, then, ops| Scenario::new(name, on_a_work(RowsSubject::DEFAULT, then, ops));
    let damaged =
        |name, path_has, edit, op| after(name, vec![SetupStep::damage(path_has, edit)], vec![op]);
    let plan = record("plan", "t", r#""path":"p""#);
    let interrupted = vec![
        appending(JOURNAL, "{\"torn"),
        appending("requests", "{\"requestId\":\"b\",\"ses"),
    ];
    let unmerged = appending(JOURNAL, &jsonl([request("s", "c", 1)]));
    let summary = format!(
        r#"{{"version":1,"workId":"{WORK}","sessions":["s"],"requests":[{{"sessionId":"s","requestId":"a"}}]}}"#
    );
    let version_1 = files([
        (&format!("work/{WORK}/work.json"), &summary),
        (JOURNAL, &jsonl([request("s", "a", 1)])),
    ]);
    let by_second = |n| apply_as(1, 1, [request("s", "a", n)]);
    let other_member = apply([record("request", "s", r#""requestId":"a","m":1"#)]);
    vec![
        Scenario::new(
            "first commit",
            Case::new(plain.clone(), Files::new(), vec![update("a", 1)]),
        ),
        after(
            "a new session and a new log",
            vec![],
            vec![apply([plan.clone()])],
        )
        .adopting_unsynced_work()
        .also_typed(
            "rows apply store",
            &plan,
            &format!("rows show store {WORK}"),
        ),
        after(
            "an append after an interrupted one",
            interrupted,
            vec![update("a", 2)],
        ),
        damaged(
            "a journal without its last newline",
            JOURNAL,
            Edit::CutTail(1),
            update("a", 2),
        ),
        after(
            "recover a record from its journal",
            vec![SetupStep::Restart, unmerged],
            vec![Op::Recover],
        ),
        after(
            "a commit and a recovery",
            vec![],
            vec![apply([request("t", "a", 2)]), Op::Recover],
        )
        .adopting_unsynced_work(),
        after(
            "maintain a key that two sessions wrote against the order of their names",
            vec![SetupStep::Do(apply([request("r", "a", 2)]))],
            vec![Op::Recover, Op::Settle],
        ),
        Scenario::new(
            "compaction",
            on_a_work(
                compacting.clone(),
                vec![SetupStep::Do(update("a", 2))],
                vec![update("a", 3)],
            ),
        ),
        damaged(
            "rebuild a missing log",
            "requests",
            Edit::Remove,
            Op::Recover,
        ),
        damaged(
            "rebuild a short log",
            "requests",
            Edit::CutTail(1),
            update("a", 2),
        ),
        damaged(
            "rebuild a damaged log",
            "requests",
            Edit::Zero(9),
            Op::Settle,
        ),
        damaged(
            "rebuild a deleted manifest",
            "work.json",
            Edit::Remove,
            Op::Recover,
        ),
        after(
            "settle rows whose journal is gone",
            vec![
                SetupStep::Do(update("a", 2)),
                SetupStep::damage(JOURNAL, Edit::Remove),
            ],
            vec![Op::Settle],
        ),
        Scenario::new(
            "replace a version 1 manifest",
            Case::new(plain, version_1, vec![Op::Recover]),
        ),
        Scenario::new(
            "a second writer with a stale cache",
            on_a_work(
                compacting,
                vec![],
                vec![by_second(2), other_member, by_second(3)],
            ),
        ),
        after(
            "a commit after a recovery that took the files for old",
            vec![SetupStep::Do(Op::Wait), SetupStep::Do(Op::Recover)],
            vec![update("a", 2)],
        ),
        after("publish costs", vec![], vec![Op::Costs(1)]),
    ]
}

/// A work on which every flag matters: one row has lost its journal, and another is in a journal alone.
pub(super) fn typed() -> Case<RowsSubject> {
    let then = vec![
        SetupStep::Do(apply([request("u", "e", 1).replace(WORK, OTHER_WORK)])),
        SetupStep::Do(apply([request("t", "c", 1)])),
        SetupStep::damage("work-attribution/t.jsonl", Edit::Remove),
        appending(JOURNAL, &jsonl([request("s", "d", 1)])),
    ];
    let batch = [request("s", "a", 2), "invalid".into(), request("s", "a", 3)];
    let ops = vec![
        apply(batch),
        Op::Recover,
        Op::Settle,
        Op::Prune,
        Op::Costs(1),
    ];
    on_a_work(RowsSubject::DEFAULT, then, ops)
}

/// A commit of several megabytes in long rows, and one that supersedes enough of them to compact their log.
pub(super) fn large(profile: Profile) -> Case<RowsSubject> {
    let count = profile.pick([8, 70, 200]);
    let padded = |id: u32, pad_bytes: usize| {
        let members = format!(r#""requestId":"{id}","pad":"{}""#, "x".repeat(pad_bytes));
        record("request", "s", &members)
    };
    let commit = |ids: std::ops::Range<u32>, pad_bytes| {
        apply_as(0, usize::MAX, ids.map(|id| padded(id, pad_bytes)))
    };
    let subject = RowsSubject {
        tuning: Tuning::UNTOUCHED,
        ..RowsSubject::DEFAULT
    };
    let ops = vec![commit(0..count, 70 << 10), commit(2..count, 1)];
    on_a_work(subject, Vec::new(), ops)
}

pub(super) fn commit_and_recovery(tuning: Tuning) -> Case<RowsSubject> {
    let unmerged = appending(JOURNAL, &jsonl([request("s", "c", 1)]));
    let subject = RowsSubject {
        tuning,
        ..RowsSubject::DEFAULT
    };
    on_a_work(subject, vec![unmerged], vec![update("a", 2), Op::Recover])
}

pub(super) fn races() -> Vec<Race<RowsSubject>> {
    let race = |name, then, actors| {
        let elsewhere = apply([request("s", "x", 1).replace(WORK, OTHER_WORK)]);
        let ops = vec![
            Op::Settle,
            Op::Recover,
            update("a", 3),
            apply([request("t", "c", 1)]),
            elsewhere,
            Op::Costs(1),
            Op::Costs(2),
            Op::Prune,
        ];
        let case = on_a_work(
            RowsSubject::COMPACTING,
            [vec![SetupStep::Do(update("a", 2))], then].concat(),
            ops,
        );
        Race { name, case, actors }
    };
    let writer = |number| Actor::Writer(vec![number]);
    let no_newline = SetupStep::damage(JOURNAL, Edit::CutTail(1));
    vec![
        race(
            "a reader and a compaction",
            vec![],
            vec![writer(2), Actor::Reader],
        ),
        race(
            "a reader and a settle",
            vec![],
            vec![writer(0), Actor::Reader],
        ),
        race(
            "two publishers of costs",
            vec![],
            vec![writer(5), writer(6)],
        ),
        race("two writers", vec![], vec![writer(2), writer(3)]),
        race(
            "two works that share a journal",
            vec![no_newline],
            vec![writer(2), writer(4)],
        ),
        race(
            "a foreign writer and a compaction",
            vec![],
            vec![writer(2), Actor::Foreign(3)],
        ),
        race(
            "a foreign writer and a settle",
            vec![],
            vec![writer(0), Actor::Foreign(2)],
        ),
        // A plain settle keeps what it cannot explain, and so hides that it has missed a commit.
        race(
            "a writer and a settle that prunes",
            vec![],
            vec![writer(7), writer(3)],
        ),
        race(
            "a writer and a recovery",
            vec![],
            vec![writer(1), writer(2)],
        ),
    ]
}
