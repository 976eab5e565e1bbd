//! The events layout's fixed cases.

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crashgate_gate::compare::same_lines;
use crashgate_gate::{Env, FixedCase, Profile, Result, Suite};
use crashgate_model::events::Row;
use rusqlite::Connection;

use super::DATABASE;
use super::op::line;
use super::process::{row_of, run_sql};
use super::script::{COMMAND, MESSAGE, REASONING, Script, add_members, item};
use crate::Batch;
use crate::events::{Events, ForkOptions, Original, PageOptions, SweepEnd, SweepOptions};
use crate::store::disk::Disk;
use crate::subjects::fixed::{REAL_SIZE, WRONG_FILES, ensure, put, refuses, with_each_non_file};

pub(super) const ALL: &[FixedCase] = &[
    FixedCase {
        name: REAL_SIZE,
        suite: Suite::Model,
        run: real_size,
    },
    FixedCase {
        name: "bb's other tables",
        suite: Suite::Model,
        run: other_tables,
    },
    FixedCase {
        name: "invalid lines, and rows with no time",
        suite: Suite::Model,
        run: odd_lines,
    },
    FixedCase {
        name: "empty texts and payloads are stored as they were spelled",
        suite: Suite::Model,
        run: spellings,
    },
    FixedCase {
        name: "an import tells a repeat from a near twin",
        suite: Suite::Model,
        run: near_twins,
    },
    FixedCase {
        name: "sweeps that are bounded by time",
        suite: Suite::Model,
        run: timed_sweeps,
    },
    FixedCase {
        name: "imports that the database has no room for",
        suite: Suite::Model,
        run: no_room,
    },
    FixedCase {
        name: "damage fails a read, and is kept",
        suite: Suite::Fuzz,
        run: damage,
    },
    FixedCase {
        name: WRONG_FILES,
        suite: Suite::Fuzz,
        run: wrong_files,
    },
    FixedCase {
        name: "another connection that is writing",
        suite: Suite::Locks,
        run: busy,
    },
];

fn database(env: &Env) -> PathBuf {
    env.path().join(DATABASE)
}

fn open(env: &Env) -> Events {
    Events::on(
        Disk::over(env.vfs()),
        database(env),
        std::sync::Arc::new(Original),
    )
}

fn batch(rows: &[Row]) -> Batch {
    Batch::from_lines(rows.iter().map(line))
}

/// Sequences 1 to 7, and then 8 to 14. The messages are completed at 6 and 13.
fn two_turns(thread: &str) -> Vec<Row> {
    Script::new(thread)
        .turn(item(MESSAGE, "m", "first"))
        .turn(item(MESSAGE, "n", "second"))
        .rows
}

fn expect_rows(what: &str, expected: &[Row], found: Vec<crate::events::Event>) -> Result<()> {
    let counts = format!(
        "{what} has {} events, and not {}",
        found.len(),
        expected.len()
    );
    ensure(found.len() == expected.len(), counts)?;
    let wrong = found
        .into_iter()
        .map(row_of)
        .zip(expected)
        .find(|(found, expected)| !found.matches(expected));
    wrong.map_or(Ok(()), |(found, expected)| {
        Err(format!("{what} has {} for {}", line(&found), line(expected)).into())
    })
}

/// One column of a query, read behind the store's back.
fn column(path: &Path, query: &str) -> rusqlite::Result<Vec<String>> {
    Connection::open(path)?
        .prepare(query)?
        .query_map((), |row| row.get(0))?
        .collect()
}

/// More events than the cache holds, payloads past the byte budget, and a log that SQLite checkpoints.
fn real_size(env: &Env, profile: Profile) -> Result<()> {
    let mut script = Script::new("a").after(1 << 32);
    for number in 0..profile.pick([300, 4000, 12_000]) {
        let text = format!("{number} ").repeat(if number % 300 == 7 { 600_000 } else { 3 });
        script = script.turn([item(REASONING, "r", &text), item(MESSAGE, "m", "done")].concat());
    }
    let mut events = open(env);
    events.import(&batch(&script.rows))?;
    ensure(
        events.sweep(&SweepOptions::default())?.work.removed > 0,
        "nothing was folded",
    )?;
    expect_rows("the timeline", &script.rows, events.timeline("a")?)?;
    let mut options = PageOptions {
        budget: NonZeroUsize::new(999),
        ..PageOptions::default()
    };
    for expected in script.rows.rchunks(999) {
        let page = events.page("a", &options)?;
        expect_rows("a page", expected, page.events)?;
        // As the command line hands it from one process to the next.
        options.cursor = page.next.map(|it| it.to_string().parse()).transpose()?;
        ensure(
            options.cursor.is_none() || events.page("b", &options).is_err(),
            "another thread's cursor is not refused",
        )?;
    }
    let repeated = events.import(&batch(&script.rows))?;
    ensure(
        repeated.imported == 0,
        "the same import adds rows a second time",
    )
}

fn other_tables(env: &Env, _: Profile) -> Result<()> {
    let path = database(env);
    let mut events = open(env);
    events.import(&batch(&[two_turns("a"), two_turns("b")].concat()))?;
    run_sql(&path, "
        CREATE TABLE thread_search_segments (thread_id, source_seq);
        CREATE TABLE prompt_history_entries (thread_id, request_sequence);
        INSERT INTO thread_search_segments VALUES ('a', 7), ('a', 8), ('b', 8);
        INSERT INTO prompt_history_entries SELECT * FROM thread_search_segments;
        INSERT INTO retained_event_outputs VALUES ('a-6', 'p', 'one', 5), ('a-13', 'q', 'two', 6), ('b-13', 'r', 'three', 7)")?;
    run_sql(
        &path,
        "ALTER TABLE events DROP COLUMN completed_item_history",
    )?;
    events.migrate()?;
    let copy = env.path().join("copy.db");
    events.copy_to(&copy)?;
    expect_rows("a copy", &two_turns("b"), Events::at(copy).timeline("b")?)?;
    events.rehearsal()?.sweep(&SweepOptions::default())?;
    ensure(
        events.export("a")?.len() == 14,
        "a rehearsal changes the database",
    )?;
    events.sweep(&SweepOptions::default())?;
    events.fork("a", "f", &ForkOptions::default())?;
    events.rewind("a", 8)?;

    let outputs = column(
        &path,
        "SELECT event_id || output_path || value || expires_at FROM retained_event_outputs ORDER BY 1",
    )?;
    same_lines(
        "the retained outputs",
        &["a-6pone5", "b-13rthree7", "f:4pone5", "f:9qtwo6"],
        &outputs,
    )?;
    for (table, sequence) in [
        ("thread_search_segments", "source_seq"),
        ("prompt_history_entries", "request_sequence"),
    ] {
        let rows = column(
            &path,
            &format!("SELECT thread_id || {sequence} FROM {table} ORDER BY 1"),
        )?;
        same_lines(table, &["a7", "b8"], &rows)?;
    }
    Ok(())
}

/// The line of a row with no more than it needs, and then the members in `rest`.
fn note(id: &str, thread: &str, rest: &str) -> String {
    format!(r#"{{"id":"{id}","thread_id":"{thread}","type":"note"{rest}}}"#)
}

fn odd_lines(env: &Env, _: Profile) -> Result<()> {
    let mut events = open(env);
    let row = |id: &str, rest: &str| note(id, "t", rest);
    let started_ms = env.vfs().now_ms();
    events.import(&Batch::from_lines([row("first", "")]))?;
    let invalid = [
        r#","sequence":0"#,
        r#","sequence":1"#,
        r#","sequence":2.5"#,
        r#","sequence":9007199254740993"#,
        r#","created_at":"noon""#,
        r#","created_at":1.5"#,
        r#","payload":{}"#,
        r#","data":[1]"#,
        r#","item_id":7"#,
        r#","item_id":"\ud800""#,
        r#","scope_kind":"turn""#,
        r#","completed_item_history":"[]""#,
    ];
    let mut expected = vec!["first".to_owned()];
    for (number, members) in invalid.into_iter().enumerate() {
        let ids = [format!("before {number}"), format!("after {number}")];
        let lines =
            Batch::from_lines([row(&ids[0], ""), row("invalid", members), row(&ids[1], "")]);
        ensure(
            events.import(&lines).is_err(),
            format!("a row with {members} is not refused"),
        )?;
        let done = events.import(&lines.skip_invalid(true))?;
        ensure(
            (done.imported, done.skipped) == (2, 1),
            format!("beside a row with {members}: {done:?}"),
        )?;
        expected.extend(ids);
    }
    let repeated = events.import(&Batch::from_lines([row("first", "")]))?;
    ensure(
        repeated.duplicates == 1,
        "a row with no time or sequence is not known again",
    )?;
    let elsewhere = Batch::from_lines([row("first", "").replace(r#""t""#, r#""u""#)]);
    ensure(
        events.import(&elsewhere).is_err(),
        "an id of another thread is not refused",
    )?;
    let timeline = events.timeline("t")?;
    let is_whole = |event: &crate::events::Event| {
        event.data == "{}" && event.created_at >= started_ms - 60_000
    };
    ensure(
        timeline.iter().all(is_whole),
        "a row with no time or payload gets a wrong one",
    )?;
    Ok(same_lines(
        "the timeline",
        &expected,
        &timeline.iter().map(|event| &event.id).collect::<Vec<_>>(),
    )?)
}

fn spellings(env: &Env, _: Profile) -> Result<()> {
    let object = r#"{ "id":9007199254740993, "n":1.0, "n":1e999, "s":"\u0061\ud800" }"#;
    let columns = [
        "environment_id",
        "provider_thread_id",
        "item_id",
        "item_kind",
        "parent_tool_call_id",
        "data",
    ];
    let empty = columns.map(|name| format!(r#","{name}":"""#)).concat();
    let lines = [
        note("empty", "t", &empty),
        note("object", "t", &format!(r#","data":{object}"#)),
    ];
    open(env).import(&Batch::from_lines(lines))?;
    let stored = |id: &str, name: &str| {
        let query = format!("SELECT coalesce({name}, 'null') FROM events WHERE id = '{id}'");
        column(&database(env), &query)
    };
    for name in columns {
        same_lines(
            &format!("the column {name}"),
            &[""],
            &stored("empty", name)?,
        )?;
    }
    Ok(same_lines(
        "a payload",
        &[object],
        &stored("object", "data")?,
    )?)
}

/// Folding forgets a command's deltas and how a payload was spelled. Until then, each byte tells two rows apart.
fn near_twins(env: &Env, _: Profile) -> Result<()> {
    let mut script = Script::new("a");
    for kind in [MESSAGE, REASONING, COMMAND] {
        script = script.turn(item(kind, "i", "text"));
    }
    let mut rows = script.rows;
    for row in &mut rows {
        add_members(row, r#""n":9007199254740992"#);
    }
    let mut events = open(env);
    events.import(&batch(&rows))?;
    for row in &rows {
        for (from, to) in [("740992", "740993"), (r#":"te"#, r#":"to"#)] {
            let twin = Row {
                data: row.data.replace(from, to),
                ..row.clone()
            };
            let is_repeat = twin.data == row.data;
            let what = format!("after {}, an import of {}", line(row), line(&twin));
            ensure(
                events.import(&batch(&[twin])).is_ok() == is_repeat,
                format!("{what} gets the wrong answer"),
            )?;
        }
    }
    expect_rows("the timeline", &rows, events.timeline("a")?)
}

/// With no time at all, each does one advance. Together they must do what one whole sweep does.
fn timed_sweeps(env: &Env, _: Profile) -> Result<()> {
    const SWEEPS_MAX: usize = 100;
    let mut events = open(env);
    events.import(&batch(&[two_turns("a"), two_turns("b")].concat()))?;
    let whole = events.rehearsal()?.sweep(&SweepOptions::default())?;
    let mut options = SweepOptions {
        max_time: Some(Duration::ZERO),
        ..SweepOptions::default()
    };
    let mut removed = 0;
    for _ in 0..SWEEPS_MAX {
        let sweep = events.sweep(&options)?;
        ensure(sweep.advances <= 1, "a sweep goes on past its time")?;
        removed += sweep.work.removed;
        if sweep.end == SweepEnd::Complete {
            break;
        }
    }
    ensure(
        removed == whole.work.removed,
        format!("they remove {removed} rows, and not {}", whole.work.removed),
    )?;
    options.row_limit = 0;
    ensure(
        events.sweep(&options).is_err(),
        "a sweep that may scan no row is not refused",
    )?;
    expect_rows("the timeline", &two_turns("b"), events.timeline("b")?)
}

fn no_room(env: &Env, _: Profile) -> Result<()> {
    let mut elsewhere = Events::at(env.path().join("elsewhere.db"));
    elsewhere.import(&batch(&two_turns("a")))?;
    elsewhere.sweep(&SweepOptions::default())?;
    let folded = elsewhere.export("a")?;
    let folded = folded.iter().map(|row| serde_json::json!(row).to_string());
    let one_note = |id, thread, rest| Batch::from_lines([note(id, thread, rest)]);

    open(env).import(&one_note("last", "a", r#","sequence":9007199254740991"#))?;
    run_sql(
        &database(env),
        "ALTER TABLE events DROP COLUMN completed_item_history;
        DROP TABLE environments;
        CREATE TABLE environments (id PRIMARY KEY, owner NOT NULL)",
    )?;
    for (what, rows) in [
        (
            "folded rows with no column for their metadata",
            Batch::from_lines(folded),
        ),
        ("a row after the last sequence", one_note("next", "a", "")),
        (
            "a row of an unknown environment",
            one_note("next", "b", r#","environment_id":"e""#),
        ),
    ] {
        ensure(
            open(env).import(&rows).is_err(),
            format!("an import of {what} is not refused"),
        )?;
        let ids = column(&database(env), "SELECT id FROM events")?;
        same_lines(&format!("after {what}, the table"), &["last"], &ids)?;
    }
    Ok(())
}

fn damage(env: &Env, _: Profile) -> Result<()> {
    let path = database(env);
    let mut events = open(env);
    events.import(&batch(&two_turns("a")))?;
    events.sweep(&SweepOptions::default())?;
    drop(events);
    let sound = fs::read(&path)?;
    let metadata =
        |new: &str| format!("UPDATE events SET completed_item_history = {new} WHERE id = 'a-6'");
    let replaced = |from: &str, to: &str| {
        metadata(&format!(
            "replace(completed_item_history, '{from}', '{to}')"
        ))
    };
    let damages = [
        metadata("substr(completed_item_history, 1, 40)"),
        metadata("''"),
        metadata("x'ff'"),
        replaced("[1,6,", "[2,6,"),
        replaced("[1,6,", "[1,7,"),
        replaced("\"a-5\"", "\"a-7\""),
        replaced("item/started", "item/unknown"),
        "UPDATE events SET data = '{}' WHERE id = 'a-6'".into(),
        "UPDATE events SET sequence = 5 WHERE id = 'a-6'".into(),
    ];
    for damage in damages {
        put(&path, &sound)?;
        let mut events = open(env);
        // A history that is cached must not hide the damage.
        events.timeline("a")?;
        run_sql(&path, &damage)?;
        let table = || {
            column(
                &path,
                "SELECT id || sequence || data || quote(completed_item_history) FROM events ORDER BY 1",
            )
        };
        let before = table()?;
        ensure(
            events.timeline("a").is_err(),
            format!("after {damage}, a read says nothing"),
        )?;
        ensure(
            events.page("a", &PageOptions::default()).is_err(),
            format!("after {damage}, a page says nothing"),
        )?;
        ensure(
            events.fork("a", "f", &ForkOptions::default()).is_err(),
            format!("after {damage}, a fork says nothing"),
        )?;
        _ = events.sweep(&SweepOptions::default());
        same_lines(
            &format!("after {damage} and a sweep, the table"),
            &before,
            &table()?,
        )?;
    }
    // A sweep that read such a byte leniently would fold the row with another in its place.
    for id in ["a-4", "a-5", "a-6"] {
        fs::remove_file(&path)?;
        open(env).import(&batch(&two_turns("a")[..7]))?;
        let not_utf_8 = r#"replace(data, '"p"', '"p","x":"' || CAST(x'ff' AS TEXT) || '"')"#;
        run_sql(
            &path,
            &format!("UPDATE events SET data = {not_utf_8} WHERE id = '{id}'"),
        )?;
        let payload = || {
            column(
                &path,
                &format!("SELECT hex(data) FROM events WHERE id = '{id}'"),
            )
        };
        let before = payload()?;
        _ = open(env).sweep(&SweepOptions::default());
        same_lines(
            &format!("after a sweep, {id}, which is not UTF-8,"),
            &before,
            &payload()?,
        )?;
    }
    for (what, bytes) in [
        ("a database that is cut short", &sound[..sound.len() / 2]),
        ("a database without its header", &sound[16..]),
    ] {
        put(&path, bytes)?;
        refuses(&format!("a read of {what}"), env.path(), || {
            open(env).timeline("a")
        })?;
        refuses(&format!("an import into {what}"), env.path(), || {
            open(env).import(&batch(&two_turns("b")))
        })?;
    }
    Ok(())
}

fn wrong_files(env: &Env, _: Profile) -> Result<()> {
    let path = database(env);
    let check = |what: &str| {
        refuses(&format!("a read of {what}"), env.path(), || {
            open(env).threads()
        })?;
        refuses(&format!("a migration of {what}"), env.path(), || {
            open(env).migrate()
        })?;
        refuses(&format!("an import into {what}"), env.path(), || {
            open(env).import(&batch(&two_turns("a")))
        })
    };
    refuses("a read of a missing database", env.path(), || {
        open(env).threads()
    })?;
    refuses("a sweep of a missing database", env.path(), || {
        open(env).sweep(&SweepOptions::default())
    })?;
    with_each_non_file(&path, check)?;
    for (what, text) in [
        ("a file of one byte", "1"),
        ("a file of lines", "{\"id\":1}\n"),
    ] {
        put(&path, text)?;
        check(what)?;
    }
    for (what, table) in [
        ("another program's database", "notes (text)"),
        ("the database of an old bb", "events (id, thread_id)"),
    ] {
        fs::remove_file(&path)?;
        run_sql(&path, &format!("CREATE TABLE {table}"))?;
        check(what)?;
    }
    Ok(())
}

fn busy(env: &Env, _: Profile) -> Result<()> {
    let mut events = open(env).waiting(Duration::ZERO);
    let rows = two_turns("a");
    events.import(&batch(&rows[..7]))?;
    let other = Connection::open(database(env))?;
    other.execute_batch("BEGIN IMMEDIATE; DELETE FROM events")?;
    ensure(
        events.import(&batch(&rows)).is_err(),
        "an import that could not get the lock is acknowledged",
    )?;
    ensure(
        events.rewind("a", 1).is_err(),
        "a rewind that could not get the lock is acknowledged",
    )?;
    ensure(
        events.sweep(&SweepOptions::default())?.end == SweepEnd::Busy,
        "a sweep that could not get the lock does not say so",
    )?;
    expect_rows(
        "beside an open transaction, the timeline",
        &rows[..7],
        events.timeline("a")?,
    )?;
    other.execute_batch("ROLLBACK")?;
    events.import(&batch(&rows))?;
    expect_rows("the timeline", &rows, open(env).timeline("a")?)
}
