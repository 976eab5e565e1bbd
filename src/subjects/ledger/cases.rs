//! The ledger's named scenarios, races and random cases.

use arbitrary::{Result, Unstructured};
use crashgate_gate::{Actor, Case, Files, Profile, Race, Scenario, files};

use super::{LINK_TARGET, LedgerSubject, Op};
use crate::ledger::LEASE_NAME;
use crate::store::lease::LeaseKind;
use crate::subjects::jsonl;
use crate::subjects::tuning::Tuning;

const READ_COMMAND: &str = "ledger read store";
pub(super) const MONTH: &str = "2026-10.jsonl";

pub(super) fn call(key: &str, at: &str, output: u32) -> String {
    format!(
        concat!(
            r#"{{"key":"{}","at":"{}","output":{},"session_id":"s","tool":"codex","agent":"main","repository_id":"r","#,
            r#""tool_version":null,"model":"m","cwd":null,"git_branch":"","input":1,"cache_read":0,"cache_write":0,"#,
            r#""cache_write_1h":null,"reasoning":null}}"#
        ),
        key, at, output
    )
}

/// A call at noon on a day of October.
pub(super) fn on(day: u32, key: &str, output: u32) -> String {
    call(key, &format!("2026-10-{day:02}T12:00Z"), output)
}

pub(super) fn ingest(calls: impl IntoIterator<Item = String>) -> Op {
    Op::Ingest(jsonl(calls).into_bytes().into())
}

pub(super) fn day_file(day: u32) -> String {
    format!("2026-10-{day:02}.jsonl")
}

/// Calls in the day files of October that they are given for, right or wrong.
fn days<const N: usize>(calls: [(u32, String); N]) -> Files {
    let mut files = Files::new();
    for (day, call) in calls {
        files
            .entry(day_file(day))
            .or_default()
            .extend(jsonl([call]).bytes());
    }
    files
}

fn month() -> Files {
    files([(MONTH, &jsonl([on(1, "a", 1), on(2, "b", 1), on(9, "c", 1)]))])
}

/// A month that any command which is no dry run has to split. The case is wide, so that its totals are read too,
/// and each of them is another number.
pub(super) fn typed() -> Case<LedgerSubject> {
    let cached = on(2, "a", 20).replace(
        r#""cache_read":0,"cache_write":0"#,
        r#""cache_read":300,"cache_write":4000"#,
    );
    let ops = vec![ingest([cached, "invalid".into()]), Op::Settle];
    let mut tuning = Tuning::REAL;
    tuning.twins = Some(0);
    Case::new(LedgerSubject(Some(tuning)), month(), ops)
}

/// A month of over a megabyte, and an ingest that splits it and writes to many more days than it has.
pub(super) fn large(profile: Profile) -> Case<LedgerSubject> {
    let (days, pad_bytes) = profile.pick([(30, 100), (100, 20_000), (300, 40_000)]);
    let padded = |day: u32, output, pad_bytes| {
        let at = format!("2026-{:02}-{:02}T12:00Z", 1 + day / 28, 1 + day % 28);
        let cwd = format!(r#""cwd":"{}""#, "x".repeat(pad_bytes));
        call(&format!("call {day}"), &at, output).replace(r#""cwd":null"#, &cwd)
    };
    let month = jsonl((0..28).map(|day| padded(day, 1, 4 * pad_bytes)));
    let calls = (14..days).map(|day| padded(day, 2, pad_bytes));
    let subject = LedgerSubject(Some(Tuning::UNTOUCHED));
    Case::new(
        subject,
        files([("2026-01.jsonl", &month)]),
        vec![ingest(calls)],
    )
}

pub(super) fn split_and_move(tuning: Tuning) -> Case<LedgerSubject> {
    let mut start = days([(1, on(1, "a", 1))]);
    start.extend(files([(MONTH, &jsonl([on(2, "b", 1)]))]));
    Case::new(
        LedgerSubject(Some(tuning)),
        start,
        vec![ingest([on(2, "a", 2)])],
    )
}

fn two_days() -> Files {
    days([
        (1, on(1, "a", 1)),
        (1, on(1, "stays", 1)),
        (2, on(2, "b", 1)),
    ])
}

pub(super) fn scenarios() -> Vec<Scenario<LedgerSubject>> {
    let scenario =
        |name, start, op| Scenario::new(name, Case::new(LedgerSubject::PLAIN, start, vec![op]));
    let half_split = month()
        .into_iter()
        .chain(days([(1, on(1, "a", 1)), (2, on(2, "b", 7))]))
        .collect();
    let mut damaged = two_days();
    damaged.extend(files([
        (
            "2026-10-02.jsonl",
            &format!("{}\r\nnull\n{{\"torn\":", on(2, "b", 1)),
        ),
        ("damaged.log", "older\n"),
    ]));
    let misfiled = days([
        (1, on(1, "a", 1)),
        (1, on(20, "stray", 1)),
        (20, on(20, "d", 1)),
    ]);
    let twice = days([
        (1, on(1, "a", 1)),
        (1, on(1, "stays", 1)),
        (20, on(20, "a", 2)),
    ]);
    let crossed = days([
        (1, on(1, "a", 1)),
        (1, on(20, "b", 2)),
        (20, on(1, "a", 2)),
        (20, on(20, "b", 1)),
    ]);
    let day_by_day = |name, start| {
        let mut tuning = Tuning::REAL;
        tuning.sizes.ledger_group_bytes = 1;
        let subject = LedgerSubject(Some(tuning));
        Scenario::new(name, Case::new(subject, start, vec![Op::Settle]))
    };
    vec![
        scenario("ingest", two_days(), ingest([on(2, "b", 2), on(2, "c", 1)]))
            .adopting_unsynced_work(),
        scenario(
            "first ingest",
            Files::new(),
            ingest([on(1, "a", 1), on(2, "b", 1)]),
        ),
        scenario(
            "a call moves to a later day",
            two_days(),
            ingest([on(2, "a", 2)]),
        )
        .also_typed("ledger ingest store", &on(2, "a", 2), READ_COMMAND),
        scenario(
            "a call empties its old day",
            two_days(),
            ingest([on(3, "b", 2)]),
        ),
        scenario(
            "two calls swap days",
            two_days(),
            ingest([on(2, "a", 2), on(1, "b", 2)]),
        ),
        scenario("split by an ingest", month(), ingest([on(2, "a", 2)])).also_typed(
            "ledger ingest store",
            &on(2, "a", 2),
            READ_COMMAND,
        ),
        scenario("split by a settle", month(), Op::Settle),
        scenario("finish a split", half_split, Op::Settle),
        scenario("set damage aside", damaged, Op::Settle),
        scenario("refile a stray record", misfiled, ingest([on(1, "b", 1)])),
        scenario("settle a call stored twice", twice.clone(), Op::Settle),
        day_by_day("settle a call stored twice, day by day", twice),
        day_by_day("settle two days that hold each other's calls", crossed),
        Scenario::new(
            "a call moves to a day that is a link",
            Case::new(
                LedgerSubject(Some(Tuning::LINKED)),
                files([
                    (LINK_TARGET, &jsonl([on(1, "a", 1)])),
                    (&day_file(2), &jsonl([on(2, "b", 1)])),
                ]),
                vec![ingest([on(1, "b", 2)])],
            ),
        ),
    ]
}

pub(super) fn races() -> Vec<Race<LedgerSubject>> {
    let race = |name, start, actors| {
        let ops = vec![
            Op::Settle,
            ingest([on(2, "a", 2)]),
            ingest([on(2, "new", 1)]),
        ];
        Race {
            name,
            case: Case::new(LedgerSubject::PLAIN, start, ops),
            actors,
        }
    };
    let writer = |number| Actor::Writer(vec![number]);
    let small_month = || files([(MONTH, &jsonl([on(1, "a", 1), on(2, "b", 1)]))]);
    let mut dead_holder = two_days();
    dead_holder.extend(files([(
        LEASE_NAME,
        &crate::subjects::leases::of_a_dead_holder(LeaseKind::Ledger),
    )]));
    vec![
        race("two ingests", two_days(), vec![writer(1), writer(2)]),
        race(
            "an ingest, a settle and a reader",
            small_month(),
            vec![writer(0), writer(1), Actor::Reader],
        ),
        race(
            "a foreign writer and an ingest",
            two_days(),
            vec![writer(1), Actor::Foreign(2)],
        ),
        race(
            "a foreign split and a reader",
            small_month(),
            vec![Actor::Foreign(1), Actor::Reader],
        ),
        race(
            "a foreign move and a reader",
            two_days(),
            vec![Actor::Foreign(1), Actor::Reader],
        ),
        race(
            "a dead holder's lease",
            dead_holder,
            vec![writer(1), writer(2), Actor::Foreign(0)],
        ),
    ]
}

/// A call near the turn of a month, from few identities and few totals, so that ties are common.
fn arbitrary_call(u: &mut Unstructured<'_>) -> Result<String> {
    let day = u.choose(&[
        "09-30", "10-01", "10-01", "10-02", "10-02", "10-03", "10-20", "11-01",
    ])?;
    let time = u.choose(&[
        "12:00Z",
        "00:00:00.000Z",
        "23:59:59.9999Z",
        "24:00Z",
        "01:00+02:00",
        "22:30:00-01:30",
    ])?;
    let key = u.choose(&["a", "b", "c", r"\u0063", "🙂", "～", r"\ud800"])?;
    let line = call(key, &format!("2026-{day}T{time}"), u.int_in_range(0..=3)?);
    Ok(match u.int_in_range(0..=11)? {
        0 => line.replace(r#""session_id":"s""#, r#""session_id":"r""#),
        1 => line.replace(r#""model":"m""#, r#""model":"🙂""#),
        2 => line.replace(r#""model":"m""#, r#""model":"～""#),
        3 => line.replace(
            r#""input":1"#,
            r#""input" : 1.0e0, "extra":{"b":1.50,"2":1e999}"#,
        ),
        4 => line.replace("codex", "claude-code"),
        _ => line,
    })
}

fn arbitrary_line(u: &mut Unstructured<'_>) -> Result<String> {
    Ok(match u.int_in_range(0..=15)? {
        0 => call(
            "a",
            u.choose(&[
                "2026-02-30T12:00Z",
                "2026-10-01T12:00",
                "",
                "2026-10-02 00:30+0100",
            ])?,
            9,
        ),
        1 => on(1, "a", 9).replace(
            r#""input":1"#,
            u.choose(&[r#""input":-1"#, r#""input":1e999"#, r#""other":1"#])?,
        ),
        2 => on(2, "a", 9).replace("main", "reviewer"),
        _ => arbitrary_call(u)?,
    })
}

pub(super) fn arbitrary_op(u: &mut Unstructured<'_>) -> Result<Op> {
    if u.ratio(1, 4)? {
        return Ok(Op::Settle);
    }
    // The first call is in October, so that an ingest always splits that month.
    let first = on(
        u.int_in_range(1..=3)?,
        u.choose(&["a", "b", "d"])?,
        u.int_in_range(0..=999)?,
    );
    let others = (0..u.int_in_range(0..=2)?)
        .map(|_| arbitrary_line(u))
        .collect::<Result<Vec<_>>>()?;
    Ok(ingest([first].into_iter().chain(others)))
}

/// Days and months in which each record is as likely misfiled as not.
pub(super) fn arbitrary_files(u: &mut Unstructured<'_>) -> Result<Files> {
    let mut files = Files::new();
    for _ in 0..u.int_in_range(0..=5)? {
        let line = arbitrary_line(u)?;
        let written_day = line
            .split_once("2026-")
            .map_or("10-01", |(_, rest)| &rest[..5]);
        let period = *u.choose(&[
            written_day,
            written_day,
            written_day,
            "10",
            "10",
            "09",
            "10-02",
            "13-45",
        ])?;
        let ending = u.choose(&["\n", "\n", "\n", "\r\n", "\n\n"])?;
        files
            .entry(format!("2026-{period}.jsonl"))
            .or_default()
            .extend([line.as_str(), ending].concat().bytes());
    }
    Ok(files)
}

/// A monthly file with calls on several days, some of which have a file already.
pub(super) fn arbitrary_month(u: &mut Unstructured<'_>) -> Result<Files> {
    let (mut files, mut month, mut day) = (Files::new(), Vec::new(), 0);
    for key in ["a", "b", "c", "d", "e", "f", "g", "h"]
        .into_iter()
        .take(u.int_in_range(5..=8)?)
    {
        day += u.int_in_range(1..=3)?;
        month.push(on(day, key, u.int_in_range(0..=999)?));
        if u.ratio(1, 8)? {
            files.insert(
                day_file(day),
                jsonl([on(
                    day,
                    u.choose(&[key, "a", "z"])?,
                    u.int_in_range(0..=999)?,
                )])
                .into(),
            );
        }
    }
    month.extend(u.ratio(1, 8)?.then(|| "garbage".into()));
    files.insert(MONTH.into(), jsonl(month).into());
    Ok(files)
}

/// The last tab parts a day file from a monthly one.
pub(super) fn seeds() -> Vec<Vec<u8>> {
    let spaced = call(r"\ud83d\ude42", "2026-10-02T01:30:59.12+02:00", 1)
        .replace(r#""input":1"#, r#""input": 1.0e2,"9":[-0]"#);
    let seeds = [
        jsonl([on(1, "a", 1), on(1, "a", 2)]),
        format!("\u{feff}{spaced}\r\nnull\n\t{}", on(2, "🙂", 1)),
    ];
    seeds.map(Vec::from).into()
}
