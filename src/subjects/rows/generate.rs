//! Random records of all ten types, and raw bytes for every reader.

use arbitrary::{Result, Unstructured};
use crashgate_gate::{Case, Files, noise};
use crashgate_model::rows::{Store, Summary, is_of_a_later_version};

use super::cases::{JOURNAL, apply_as, record, request};
use super::{OTHER_WORK, Op, RowsSubject, WORK};

use crate::subjects::jsonl;

/// A time that only a `checkedAt` may be, two spellings of one instant, a later one, and some that are no time at all.
const TIMES: [&str; 7] = [
    r#""2026-01-05 10:01+0000""#,
    r#""2026-01-05T10:00:00Z""#,
    r#""2026-01-05T12:00:00.0009+02:00""#,
    r#""2026-01-05T10:00:01.5Z""#,
    r#""2026-01-05T10:00:01.5Z""#,
    r#""2026-02-30T10:00:00Z""#,
    "7",
];
const STRINGS: [&str; 5] = [r#"["a"]"#, r#"["b","a"]"#, r#"["c","c",1]"#, "[]", "null"];

/// Each member is left out as often as it takes any one of its values.
fn some_of(members: &[(&str, &[&str])], u: &mut Unstructured<'_>) -> Result<String> {
    let mut text = String::new();
    for (name, values) in members {
        text.extend(
            values
                .get(u.int_in_range(0..=values.len())?)
                .map(|value| format!(r#","{name}":{value}"#)),
        );
    }
    Ok(text)
}

/// Up to three objects, each starting with one of `starts`.
fn objects(
    starts: &[&str],
    members: &[(&str, &[&str])],
    u: &mut Unstructured<'_>,
) -> Result<String> {
    let object =
        |u: &mut Unstructured<'_>| Ok(format!("{{{}{}}}", u.choose(starts)?, some_of(members, u)?));
    let objects = (0..u.int_in_range(0..=3)?)
        .map(|_| object(u))
        .collect::<Result<Vec<_>>>()?;
    Ok(format!("[{}]", objects.join(",")))
}

fn lookup(u: &mut Unstructured<'_>) -> Result<String> {
    Ok(format!(
        r#"{{"try":{},"checkedAt":{}}}"#,
        u.int_in_range(0..=9)?,
        u.choose(&TIMES)?
    ))
}

fn commit(u: &mut Unstructured<'_>) -> Result<String> {
    let methods = [
        r#""file-hunks""#,
        r#""path-blob""#,
        r#""file-chain""#,
        r#""guess""#,
    ];
    let places = [
        r#""path":"a","worktree":"w""#,
        r#""worktree":"w","path":"b","extra":1"#,
        r#""path":"a","worktree":"v""#,
    ];
    let matches = objects(
        &places,
        &[("method", &methods), ("transitionIds", &STRINGS)],
        u,
    )?;
    let link: [(&str, &[&str]); 4] = [
        ("checkedAt", &TIMES),
        ("id", &[r#""P""#, r#""Q""#, "7"]),
        ("state", &["1", "2"]),
        ("provider", &["null", r#""github""#, r#""gitlab""#]),
    ];
    let links = objects(
        &[
            r#""host":"h","url":"u""#,
            r#""url":"v","host":"h""#,
            r#""url":"u""#,
        ],
        &link,
        u,
    )?;
    let lookup = lookup(u)?;
    let members: [(&str, &[&str]); 5] = [
        ("paths", &STRINGS),
        ("transitionIds", &STRINGS[..2]),
        ("fileMatches", &[&matches]),
        ("pullRequests", &[&links, &links]),
        ("prLookup", &[&lookup]),
    ];
    Ok(format!(
        r#""sha":"{}","repository":"r","worktree":"w"{}"#,
        u.choose(&["1", "1", "2"])?,
        some_of(&members, u)?
    ))
}

pub(super) fn arbitrary_record(u: &mut Unstructured<'_>) -> Result<String> {
    let id = u.choose(&["a", "a", r"\u0061", "b", r"\ud800"])?;
    let tool = r#""toolCallId":"c","repository":"r","worktree":"w""#;
    let evidence = [r#"{"a":1,"b":2}"#, r#"{"b":2,"a":1.0}"#, "null"];
    let (kind, members) = match u.int_in_range(0..=13)? {
        0 => (
            "work",
            format!(
                r#""continuation":{{"source":"x"{}}}"#,
                some_of(&[("evidence", &evidence)], u)?
            ),
        ),
        1 => {
            let link = r#""linkId":"l","sourceWorkId":"x","targetWorkId":"y","requestIds":[]"#;
            // A link differs from others in one member of its key at most, so that none hides behind another.
            let twins = [
                (r#""l""#, r#""m""#),
                (r#""x""#, r#""z""#),
                (r#""y""#, r#""z""#),
                ("[]", r#"["a"]"#),
                ("[]", r#"[],"revision":2"#),
                ("[]", r#"[],"scope":"s""#),
                ("[]", r#"[],"status":"s""#),
            ];
            let link = match twins.get(u.int_in_range(0..=2 * twins.len())?) {
                Some((usual, other)) => link.replace(usual, other),
                None => link.to_owned() + &some_of(&[("evidence", &evidence)], u)?,
            };
            ("work_link", link)
        }
        2 => (
            "plan",
            r#""path":"p""#.to_owned() + &some_of(&[("snapshotPath", &[r#""q""#, "null"])], u)?,
        ),
        3 => {
            let branch = some_of(&[("branch", &[r#""x""#, r#""y""#, "null"])], u)?;
            (
                "file_transition",
                format!(r#""transitionId":"{id}",{tool},"path":"p"{branch}"#),
            )
        }
        4 => {
            let complete = some_of(&[("complete", &["true", "false", "true", "1"])], u)?;
            (
                "file_observation",
                format!(r#""observationId":"{id}",{tool},"source":"x","files":[]{complete}"#),
            )
        }
        5..=7 => ("commit", commit(u)?),
        8..=9 => {
            let rows = objects(
                &[r#""id":"x""#, r#""id":"y""#, r#""id":1"#],
                &[("usd", &["1", "2"])],
                u,
            )?;
            let billing = some_of(
                &[
                    ("billingRows", &[&rows, &rows, "null"]),
                    ("billingLookup", &[&lookup(u)?, "0"]),
                ],
                u,
            )?;
            ("request_cost", format!(r#""requestId":"{id}"{billing}"#))
        }
        _ => {
            let kind = *u.choose(&[
                "request",
                "request",
                "request_dispatch",
                "request_response",
                "unknown",
            ])?;
            let members = some_of(
                &[("startedAt", &TIMES), ("scope", &[r#"{"repository":"r"}"#])],
                u,
            )?;
            (kind, format!(r#""requestId":"{id}"{members}"#))
        }
    };
    let common = some_of(
        &[
            ("recordedAt", &TIMES),
            ("cwd", &[r#""é""#]),
            ("7", &["1.50", "-0", "1e21", "1.50", "1e999"]),
        ],
        u,
    )?;
    let line = record(
        kind,
        u.choose(&["s", "s", "t", "../é"])?,
        &(members + &common),
    );
    Ok(if u.ratio(1, 8)? {
        line.replace(WORK, OTHER_WORK)
    } else {
        line
    })
}

fn some_records(u: &mut Unstructured<'_>) -> Result<Vec<String>> {
    (0..u.int_in_range(1..=3)?)
        .map(|_| arbitrary_record(u))
        .collect()
}

pub(super) fn op(u: &mut Unstructured<'_>) -> Result<Op> {
    Ok(match u.int_in_range(0..=15)? {
        ..=11 => apply_as(
            u.int_in_range(0..=1)?,
            u.int_in_range(1..=3)?,
            some_records(u)?,
        ),
        12 => Op::Recover,
        13..=14 => Op::Settle,
        _ => Op::Prune,
    })
}

/// One commit to a few keys, so that most of them lead to a compaction.
pub(super) fn small_commit(u: &mut Unstructured<'_>) -> Result<Op> {
    let n = u.int_in_range(0..=99_999)?;
    let mut records = vec![request("s", u.choose(&["a", "a", "a", "b"])?, n)];
    if u.ratio(1, 2)? {
        records.push(record("plan", "s", &format!(r#""path":"p","n":{n}"#)));
    }
    Ok(apply_as(u.int_in_range(0..=1)?, 2, records))
}

/// A summary of version 1 that has rows of many kinds, whose journals are gone.
fn old_summary(u: &mut Unstructured<'_>) -> Result<Option<String>> {
    let records = (0..8)
        .map(|_| arbitrary_record(u))
        .collect::<Result<Vec<_>>>()?;
    let mut store = Store::load(&Files::new(), false);
    apply_as(0, 1, records)
        .modelled()
        .iter()
        .for_each(|it| store.step(it));
    let views = store.views();
    Ok(views.get(WORK).and_then(|all| all[0]).map(Summary::to_json))
}

/// Journals that no work has taken up yet, some without their last newline, and now and then an old work.
pub(super) fn start(u: &mut Unstructured<'_>) -> Result<Files> {
    let mut files = Files::new();
    if u.ratio(1, 6)? {
        files.extend(old_summary(u)?.map(|it| (format!("work/{WORK}/work.json"), it.into())));
    }
    for path in [JOURNAL, "work-attribution/transitions/a.jsonl"] {
        if u.ratio(1, 4)? {
            files.insert(
                path.into(),
                (some_records(u)?.join("\n") + u.choose(&["\n", "\r\n", ""])?).into(),
            );
        }
    }
    Ok(files)
}

fn manifest(log: &[u8], more: &str) -> String {
    let (bytes, rows) = (log.len(), log.iter().filter(|&&byte| byte == b'\n').count());
    let logs = format!(r#"{{"requests":{{"generation":1,"bytes":{bytes},"rows":{rows}}}}}"#);
    format!(
        r#"{{"version":2,"workId":"{WORK}","updatedAt":"","logs":{logs},"latest":{{}},"pullRequests":[]{more}}}"#
    )
}

/// Tabs part a journal, which is also applied as a batch, from a log and a manifest. Without the
/// third part, the manifest is made to fit the log.
pub(super) fn raw_case(bytes: &[u8]) -> Case<RowsSubject> {
    let mut parts = bytes.splitn(3, |&byte| byte == b'\t');
    let (journal, log) = (
        parts.next().unwrap_or_default(),
        parts.next().unwrap_or_default(),
    );
    // A later version refuses every operation, which a fixed case covers.
    let given = parts
        .next()
        .filter(|manifest| !is_of_a_later_version(manifest));
    let files = Files::from([
        (JOURNAL.into(), journal.into()),
        (format!("work/{WORK}/rows/requests.1.jsonl"), log.into()),
        (
            format!("work/{WORK}/work.json"),
            given.map_or_else(|| manifest(log, "").into(), Vec::from),
        ),
    ]);
    Case::new(
        RowsSubject::COMPACTING,
        files,
        vec![Op::Apply {
            lines: journal.into(),
            per_commit: 2,
            writer: 0,
        }],
    )
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let rows = [
        r#"{"sessionId":"s","requestId":"a","n":1}"#,
        r#"{"requestId": "old", "sessionId":"é","9":[1.0e2]}"#,
    ];
    let (log, journal) = (jsonl(rows), jsonl([request("s", "a", 2)]));
    let version_1 = format!(
        r#"{{"version":1,"workId":"{WORK}","sessions":["s"],"requests":[{}]}}"#,
        rows.join(",")
    );
    let with_manifests = [manifest(log.as_bytes(), r#","sessions":["é"]"#), version_1]
        .map(|it| format!("{journal}\t{log}\t{it}"));
    let random =
        |seed| jsonl(some_records(&mut Unstructured::new(&noise(seed))).unwrap_or_default());
    let journals = (0..8).map(|seed| {
        format!(
            "{}\t{}",
            random(seed),
            if seed % 2 == 0 { &log } else { "" }
        )
    });
    with_manifests
        .into_iter()
        .chain(journals)
        .map(Vec::from)
        .collect()
}
