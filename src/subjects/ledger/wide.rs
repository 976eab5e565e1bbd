//! Calls in which every member varies, on days at the edges of the calendar.

use arbitrary::{Result, Unstructured};
use crashgate_gate::Files;
use crashgate_model::ledger as model;

use super::{LedgerSubject, Op, cases};
use crate::Batch;
use crate::ledger::Ledger;
use crate::subjects::tuning::Tuning;
use crate::subjects::values;

/// Each case keeps to the days of one of these, so that its calls meet.
#[rustfmt::skip]
const SEASONS: [&[&str]; 7] = [
    &["2026-09-30", "2026-10-01", "2026-10-02", "2026-10-04", "2026-10-31", "2026-11-01"],
    &["2025-12-31", "2026-01-01", "2026-01-02", "2025-01-01", "2026-12-31"],
    &["2024-02-28", "2024-02-29", "2024-03-01", "2023-02-29", "2100-02-28"],
    &["1969-12-30", "1969-12-31", "1970-01-01", "1970-01-02"],
    &["2038-01-19", "2038-01-20", "2026-10-10", "2026-01-10", "2026-11-10"],
    &["0000-01-01", "0000-01-02", "0999-06-15", "9999-12-30", "9999-12-31"],
    &["2026-03-09", "2026-03-10", "2026-03-19", "2026-03-20", "2026-03-21"],
];

#[rustfmt::skip]
const CLOCKS: [&str; 14] = [
    "T12:00", "T12:00", "T12:00:00.001", "T12:00:00.01", "T12:00:00.1", "T12:00:01", "T00:00:00", "T23:59:59.9999", "T24:00",
    " 23:30", "t0030", "T10:15:30,25", "T12:60", "T23:59:60",
];
#[rustfmt::skip]
const ZONES: [&str; 14] = [
    "Z", "Z", "Z", "Z", "+00:00", "+02:00", "-01:30", "+23:59", "-00:45", "z", " UTC", "-0530", "+14", "",
];
/// Sums that tie, or that differ only beyond what a narrower type holds.
#[rustfmt::skip]
const COUNTS: [&str; 16] = [
    "0", "0", "0", "0", "1", "1", "1", "2", "null", "1.0", "1e1", "16777216", "16777217", "4294967297", "9007199254740991", "1e21",
];
const COUNT_NAMES: [&str; 6] = [
    "input",
    "output",
    "cache_read",
    "cache_write",
    "cache_write_1h",
    "reasoning",
];

pub(super) fn start(u: &mut Unstructured<'_>) -> Result<(LedgerSubject, Files)> {
    let tuning = Tuning::arbitrary_wide(u)?;
    let twins = tuning.twins.unwrap_or_default();
    let mut files = Files::new();
    for _ in 0..u.int_in_range(0..=4)? {
        let day = day(twins, u)?;
        let period = if u.ratio(1, 3)? { &day[..7] } else { day };
        files.insert(
            format!("{period}.jsonl"),
            lines(twins, Some(day), u)?.into(),
        );
    }
    if u.ratio(1, 4)? {
        files.insert(model::DAMAGED_LOG.into(), b"null\nolder\r\n\xff\n".into());
    }
    Ok((LedgerSubject(Some(tuning)), files))
}

pub(super) fn op(twins: usize, u: &mut Unstructured<'_>) -> Result<Op> {
    if u.ratio(1, 6)? {
        return Ok(Op::Settle);
    }
    Ok(Op::Ingest(lines(twins, None, u)?.into_bytes().into()))
}

fn day(twins: usize, u: &mut Unstructured<'_>) -> Result<&'static str> {
    u.choose(SEASONS[twins % SEASONS.len()]).copied()
}

/// Mostly calls of the day `home`, if there is one.
fn lines(twins: usize, home: Option<&str>, u: &mut Unstructured<'_>) -> Result<String> {
    let mut lines = Vec::new();
    for _ in 0..u.int_in_range(1..=6)? {
        lines.push(match (u.int_in_range(0..=11)?, home) {
            (0, _) => values::flawed_line(u)?,
            (4.., Some(home)) => call(twins, home, u)?,
            _ => call(twins, day(twins, u)?, u)?,
        });
    }
    values::framed(&lines, u)
}

fn call(twins: usize, day: &str, u: &mut Unstructured<'_>) -> Result<String> {
    let quoted = |text: &str| format!("\"{text}\"");
    let mut members = vec![
        ("key", quoted(values::twin_text(twins, u)?)),
        (
            "at",
            quoted(&[day, u.choose(&CLOCKS)?, u.choose(&ZONES)?].concat()),
        ),
        (
            "tool",
            quoted(u.choose(&["codex", "codex", "codex", "claude-code"])?),
        ),
        ("agent", quoted(u.choose(&["main", "subagent", "advisor"])?)),
        ("session_id", quoted(values::twin_text(twins / 2, u)?)),
        ("repository_id", quoted("r")),
    ];
    // Half of all calls tie on their totals, so that the later rules decide.
    let counts = if u.arbitrary()? {
        &COUNTS[..]
    } else {
        &COUNTS[..1]
    };
    for name in COUNT_NAMES {
        members.push((name, (*u.choose(counts)?).into()));
    }
    for name in ["tool_version", "model", "cwd", "git_branch"] {
        members.push((
            name,
            if u.ratio(1, 4)? {
                values::text(u)?
            } else {
                "null".into()
            },
        ));
    }
    let odd = u.choose_index(members.len())?;
    match u.int_in_range(0..=15)? {
        0 => _ = members.remove(odd),
        1 => members[odd].1 = values::value(1, u)?,
        2 => members.insert(0, (members[odd].0, values::value(0, u)?)),
        3 => members[u.int_in_range(2..=3)?].1 = quoted("of a later version"),
        4 => members.rotate_left(odd),
        _ => {}
    }
    let members: Vec<_> = members
        .iter()
        .map(|(name, value)| format!(r#""{name}":{value}"#))
        .collect();
    let others = if u.arbitrary()? {
        values::members(2, u)?
    } else {
        String::new()
    };
    Ok(format!("{{{}{others}}}", members.join(",")))
}

/// Each day's sums. It also makes both dry runs, which as part of a read must change nothing.
pub(super) fn totals(ledger: &Ledger) -> crate::Result<Vec<String>> {
    ledger.plan_settle()?;
    ledger.plan_ingest(&Batch::from_lines([cases::on(1, "dry run", 1)]))?;
    let days = ledger.totals()?.into_iter();
    Ok(days
        .map(|it| {
            day_in_words(
                &it.day,
                it.calls,
                [it.input, it.output, it.cache_read, it.cache_write],
                it.total,
            )
        })
        .collect())
}

/// The same, from what `ledger report` prints.
pub(super) fn totals_in_table(table: &str) -> crashgate_gate::Result<Vec<String>> {
    let mut lines = table.lines();
    let heading = lines.next().unwrap_or_default().split_whitespace();
    if !heading.eq("day calls input output cache read cache write total".split(' ')) {
        return Err(format!("the report has other columns: {table}").into());
    }
    let day = |line: &str| {
        let (day, cells) = line.split_once(' ').unwrap_or_default();
        let numbers = cells.split_whitespace().map(str::parse);
        match numbers.collect::<std::result::Result<Vec<u128>, _>>()?[..] {
            [calls, input, output, read, write, total] => Ok(day_in_words(
                day,
                calls.try_into()?,
                [input, output, read, write],
                total,
            )),
            _ => Err(format!("the report has the line {line:?}").into()),
        }
    };
    lines.map(day).collect()
}

/// The same, from what `ledger report --json` prints.
pub(super) fn totals_in_json(report: &str) -> serde_json::Result<Vec<String>> {
    #[derive(serde::Deserialize)]
    struct Report {
        days: Vec<Day>,
    }
    #[derive(serde::Deserialize)]
    struct Day {
        day: String,
        calls: u64,
        input: u128,
        output: u128,
        cache_read: u128,
        cache_write: u128,
        total: u128,
    }
    let in_words = |it: Day| {
        let sums = [it.input, it.output, it.cache_read, it.cache_write];
        day_in_words(&it.day, it.calls, sums, it.total)
    };
    let days = serde_json::from_str::<Report>(report)?.days;
    Ok(days.into_iter().map(in_words).collect())
}

pub(super) fn expected_totals(ledger: &model::Ledger) -> Vec<String> {
    let total = |sums: [u128; 4]| sums.into_iter().fold(0, u128::saturating_add);
    let days = ledger.totals().into_iter();
    days.map(|(day, (calls, sums))| day_in_words(day, calls, sums, total(sums)))
        .collect()
}

fn day_in_words(day: &str, calls: u64, sums: [u128; 4], total: u128) -> String {
    format!("{day}: {calls} calls of {sums:?} tokens, {total} in all")
}
