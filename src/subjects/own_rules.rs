//! The ledger and the row logs with a user's own record rules, which take other paths than the built-in ones.

use std::fs;

use crashgate_gate::compare::same_lines;
use crashgate_gate::{Env, FixedCase, Profile, Result, Suite};
use serde_json::{Value, json};

use super::fixed::{ensure, put, refuses};
use crate::Batch;
use crate::ledger::{self, Ledger, Record, Rejection};
use crate::rows::{self, Store};

const NAME: &str = "record rules of your own";

pub(super) const OF_THE_LEDGER: FixedCase = FixedCase {
    name: NAME,
    suite: Suite::Model,
    run: in_the_ledger,
};

pub(super) const OF_THE_ROWS: FixedCase = FixedCase {
    name: NAME,
    suite: Suite::Model,
    run: in_the_rows,
};

const DAY_MS: i64 = 86_400_000;

/// The highest `n` of each `id` wins. A record with `spoil` asks for a stored form that could not be read back.
struct Highest;

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_default()
}

fn id_of(text: &str) -> std::result::Result<String, String> {
    let id = parsed(text)["id"].as_str().map(String::from);
    id.ok_or("it has no id".into())
}

fn stored_form(value: &Value) -> String {
    match value["spoil"].as_str() {
        Some("lines") => format!("{value:#}"),
        Some(_) => json!({"id": "another"}).to_string(),
        None => json!({"id": value["id"], "n": value["n"], "at": value["at"]}).to_string(),
    }
}

impl ledger::Rules for Highest {
    fn read<'a>(&self, line: &'a str) -> std::result::Result<Record<'a>, Rejection> {
        let (id, value) = (id_of(line).map_err(Rejection::Invalid)?, parsed(line));
        let at_ms = value["at"].as_i64().ok_or(Rejection::Undated)?;
        Ok(Record::new(id, at_ms, stored_form(&value)))
    }

    fn beats(&self, challenger: &Record<'_>, holder: &Record<'_>) -> bool {
        let n = |record: &Record<'_>| parsed(record.text())["n"].as_i64();
        (n(challenger), challenger.text()) > (n(holder), holder.text())
    }
}

impl rows::Rules for Highest {
    fn logs(&self) -> &[&'static str] {
        &["highest"]
    }

    fn place(&self, record: &str) -> std::result::Result<Option<(&'static str, String)>, String> {
        Ok(Some(("highest", id_of(record)?)))
    }

    fn key(&self, _log: &str, row: &str) -> std::result::Result<String, String> {
        id_of(row)
    }

    fn merge(&self, _log: &str, row: Option<&str>, record: &str) -> String {
        let versions = row.into_iter().chain([record]).map(parsed);
        let highest = versions.max_by_key(|it| it["n"].as_i64());
        stored_form(&highest.unwrap_or_default())
    }
}

fn version(id: &str, n: i64, at_ms: i64) -> String {
    json!({"id": id, "n": n, "at": at_ms}).to_string()
}

fn in_the_ledger(env: &Env, _: Profile) -> Result<()> {
    let ledger = Ledger::at(env.path()).with_rules(Highest);
    let ingest = |line: &str| ledger.ingest(&Batch::from_lines([line]));
    let expected = [version("a", 3, DAY_MS), version("b", 1, 0)];
    for line in [&version("a", 1, 0), &expected[1], &expected[0]] {
        ingest(line)?;
    }
    ingest(&version("a", 2, 0))?;
    for (what, line) in [
        ("a record in no year", version("c", 1, i64::MAX)),
        (
            "a record whose stored form has several lines",
            json!({"id": "c", "at": 0, "spoil": "lines"}).to_string(),
        ),
    ] {
        refuses(what, env.path(), || ingest(&line))?;
    }
    same_lines("a read", &expected, &ledger.read()?.records)?;
    ledger.settle()?;
    for (day, line) in ["1970-01-02.jsonl", "1970-01-01.jsonl"]
        .iter()
        .zip(&expected)
    {
        let found = fs::read_to_string(env.path().join(day)).unwrap_or_default();
        ensure(
            found == format!("{line}\n"),
            format!("{day} holds {found:?}"),
        )?;
    }
    Ok(())
}

fn in_the_rows(env: &Env, _: Profile) -> Result<()> {
    let new_process = || Store::at(env.path()).with_rules(Highest);
    let apply = |work: &str, mut record: Value| {
        (record["workId"], record["sessionId"]) = (json!(work), json!("s"));
        new_process().apply(&Batch::from_lines([record.to_string()]))
    };
    let expected = [version("a", 3, 0), version("b", 1, 0)];
    let expect_rows = |what: &str| -> Result<()> {
        let summary = new_process().show("w")?;
        let summary = summary.ok_or(format!("{what}, the work is gone"))?;
        let printed = parsed(&summary.to_string());
        let printed = printed["highest"].as_array().into_iter().flatten();
        same_lines(what, &expected, summary.rows("highest"))?;
        Ok(same_lines(
            what,
            &expected,
            &Vec::from_iter(printed.map(Value::to_string)),
        )?)
    };
    for (id, n) in [("a", 1), ("b", 1), ("a", 3), ("a", 2)] {
        apply("w", parsed(&version(id, n, 0)))?;
    }
    refuses("a work whose id leads out of the store", env.path(), || {
        apply("../w", json!({"id": "a"}))
    })?;
    for spoil in ["lines", "key"] {
        let what = format!("a merge that spoils the row's {spoil}");
        refuses(&what, env.path(), || {
            apply("w", json!({"id": "c", "spoil": spoil}))
        })?;
    }
    expect_rows("after the commits")?;

    // Built-in rules know some such lines for a later version's. To these rules it is damage, and blocks nothing.
    put(&env.path().join("work-attribution/t.jsonl"), "{}\n")?;
    fs::remove_dir_all(env.path().join("work"))?;
    new_process().recover()?;
    expect_rows("after a rebuild")?;
    new_process().settle()?;
    expect_rows("after a settle")
}
