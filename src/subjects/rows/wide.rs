//! Longer histories over more works and sessions, in which every member of every key has near twins.

use arbitrary::{Result, Unstructured};
use crashgate_gate::{Damage, Edit};

use super::cases::record;
use super::generate::arbitrary_record;
use super::{OTHER_WORK, Op, WORK};
use crate::subjects::{jsonl, values};

/// The last differs from another only in case.
const WORKS: [&str; 8] = [
    WORK,
    WORK,
    WORK,
    WORK,
    WORK,
    OTHER_WORK,
    OTHER_WORK,
    "aaaaaaaa-2222-8333-b444-555555555555",
];

/// Each type of record, with the members that it needs, and the strings and other values in its key or beside it.
#[rustfmt::skip]
const SHAPES: [(&str, &str, &[&str], &[&str]); 6] = [
    ("request", "", &["requestId"], &["n", "scope"]),
    ("plan", "", &["path"], &["snapshotPath", "n"]),
    ("commit", "", &["sha", "repository", "worktree"], &["n"]),
    ("work_link", r#","requestIds":[]"#, &["linkId", "sourceWorkId", "targetWorkId"], &["revision", "scope", "status", "evidence"]),
    ("file_transition", "", &["transitionId", "toolCallId", "repository", "worktree", "path"], &["branch"]),
    ("file_observation", r#","files":[],"complete":false"#, &["observationId", "toolCallId", "repository", "worktree", "source"], &["n"]),
];

pub(super) fn op(twins: usize, u: &mut Unstructured<'_>) -> Result<Op> {
    Ok(match u.int_in_range(0..=15)? {
        ..=8 => Op::Apply {
            lines: values::framed(&lines(twins, 6, u)?, u)?.into_bytes().into(),
            per_commit: *u.choose(&[1, 2, 3, 100])?,
            writer: u.int_in_range(0..=1)?,
        },
        9..=10 => Op::Wait,
        11..=13 => Op::Recover,
        14 => Op::Settle,
        _ => Op::Prune,
    })
}

pub(super) fn unmerged_records(twins: usize, u: &mut Unstructured<'_>) -> Result<Damage> {
    Ok(Damage {
        path_has: "work-attribution".into(),
        pick: u.int_in_range(0..=255)?,
        edit: Edit::Append(jsonl(lines(twins, 3, u)?).into_bytes().into()),
    })
}

fn lines(twins: usize, count_max: usize, u: &mut Unstructured<'_>) -> Result<Vec<String>> {
    (0..u.int_in_range(1..=count_max)?)
        .map(|_| line(twins, u))
        .collect()
}

/// Each case favours one kind of record, so that its keys meet.
fn line(twins: usize, u: &mut Unstructured<'_>) -> Result<String> {
    let session = match u.int_in_range(0..=5)? {
        0 => values::twin_text(twins, u)?,
        choice => ["r", "s", "t"][choice % 3],
    };
    let line = match (u.int_in_range(0..=15)?, twins % 11) {
        (0, _) => return values::flawed_line(u),
        (1..=2, _) | (_, 9..) => return arbitrary_record(u),
        (_, 8) => record("work", session, &continuation(twins, u)?),
        (_, 6..=7) => record("request_response", session, &few_members(u)?),
        (_, shape) => shaped(shape, session, twins, u)?,
    };
    Ok(line.replace(WORK, u.choose(&WORKS)?))
}

/// Most members are the same in all records, so that two keys often differ in just one.
fn shaped(shape: usize, session: &str, twins: usize, u: &mut Unstructured<'_>) -> Result<String> {
    let (kind, fixed, strings, others) = SHAPES[shape];
    let mut members = format!(r#""serial":{}{fixed}"#, u.arbitrary::<u8>()?);
    for name in strings {
        let text = if u.ratio(1, strings.len() + 1)? {
            values::twin_text(twins, u)?
        } else {
            "same"
        };
        members += &format!(r#","{name}":"{text}""#);
    }
    for name in others {
        if u.ratio(1, others.len() + 1)? {
            members += &format!(r#","{name}":{}"#, values::twin_value(twins, u)?);
        }
    }
    if u.ratio(1, 3)? {
        members += &values::members(2, u)?;
    }
    Ok(record(kind, session, &members))
}

fn continuation(twins: usize, u: &mut Unstructured<'_>) -> Result<String> {
    let source = u.choose(&["x", "y"])?;
    let evidence = values::twin_value(twins, u)?;
    Ok(format!(
        r#""cwd":{},"continuation":{{"source":"{source}","evidence":{{"e":{evidence}}}}}"#,
        values::text(u)?
    ))
}

/// Sessions overwrite each other's values in one row, which is where maintenance could roll it back.
fn few_members(u: &mut Unstructured<'_>) -> Result<String> {
    let mut members = format!(r#""requestId":"{}""#, u.choose(&["a", "a", "a", "b"])?);
    for name in ["l", "m", "n"] {
        if u.arbitrary()? {
            members += &format!(r#","{name}":{}"#, u.choose(&["1", "2", "3", "4", "null"])?);
        }
    }
    Ok(members)
}
