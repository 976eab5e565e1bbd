//! The connection: how it is opened, kept and synced, and how SQLite's errors are reported.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, ffi};

use super::failure::Failure;
use super::{Events, Original};
use crate::store::probe::Probe;
use crate::{Batch, Result};
use crashgate_vfs::Call;

fn open(probe: &Probe) -> Events {
    Events::on(probe.disk(), probe.path("db"), Arc::new(Original))
}

fn note(events: &mut Events, id: &str) -> Result<u64> {
    let line = format!(r#"{{"id":"{id}","thread_id":"t","type":"note"}}"#);
    events
        .import(&Batch::from_lines([line]))
        .map(|done| done.imported)
}

fn sql(probe: &Probe) -> Connection {
    Connection::open(probe.path("db")).unwrap()
}

fn pragma<T: rusqlite::types::FromSql>(sql: &Connection, name: &str) -> T {
    sql.pragma_query_value(None, name, |row| row.get(0))
        .unwrap()
}

#[test]
fn sqlite_s_errors_keep_their_kind() {
    let failure = |code| Failure::from(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None));
    let of_reading = |code| failure(code).of_reading(Path::new("db"));
    let of_writing = |code| failure(code).of_writing(Path::new("db"));
    assert!(of_writing(ffi::SQLITE_FULL).is_io(ErrorKind::StorageFull));
    assert!(of_writing(ffi::SQLITE_READONLY).is_io(ErrorKind::PermissionDenied));
    assert!(of_reading(ffi::SQLITE_CORRUPT).is_io(ErrorKind::InvalidData));
    assert!(
        of_reading(ffi::SQLITE_IOERR)
            .to_string()
            .starts_with("cannot read db")
    );
    assert!(
        of_writing(ffi::SQLITE_IOERR)
            .to_string()
            .starts_with("cannot update db")
    );
    assert!(failure(ffi::SQLITE_IOERR_FSYNC).is_failed_sync());
    assert!(!failure(ffi::SQLITE_IOERR).is_failed_sync());
}

#[test]
fn a_connection_syncs_past_the_drive_s_cache() {
    let probe = Probe::new();
    let mut events = open(&probe);
    note(&mut events, "a").unwrap();
    assert!(pragma::<bool>(&events.link.unwrap().sql, "fullfsync"));
}

#[test]
fn one_connection_serves_reads_writes_and_refusals_and_syncs_only_what_sqlite_does_not() {
    let probe = Probe::new();
    let mut events = open(&probe);
    note(&mut events, "a").unwrap();
    assert_eq!(
        probe.steps().last().unwrap(),
        "events.first-commit.sync-dir"
    );
    probe.forget();
    events.timeline("t").unwrap();
    events.fork("t", "u", &Default::default()).unwrap_err();
    note(&mut events, "b").unwrap();
    assert_eq!(
        (probe.count(Call::Inspect, ""), probe.steps().len()),
        (0, 0)
    );
    note(&mut events, "b").unwrap();
    assert_eq!(probe.steps(), ["events.unchanged.sync-file"]);
}

#[test]
fn a_handle_that_began_by_reading_can_write() {
    let probe = Probe::new();
    let mut writer = open(&probe);
    let mut reader = open(&probe);
    note(&mut writer, "a").unwrap();
    reader.timeline("t").unwrap();
    probe.forget();
    reader.timeline("t").unwrap();
    assert_eq!(probe.count(Call::Inspect, ""), 0);
    assert_eq!(note(&mut reader, "b").unwrap(), 1);
}

#[test]
fn a_database_without_tables_reads_as_empty_and_gets_a_log_at_its_first_write() {
    for set_up in ["", "PRAGMA user_version = 1"] {
        let probe = Probe::new();
        sql(&probe).execute_batch(set_up).unwrap();
        let mut events = open(&probe);
        let before = probe.disk().read(&probe.path("db")).unwrap();
        assert_eq!(events.threads().unwrap(), [""; 0]);
        assert_eq!(probe.disk().read(&probe.path("db")).unwrap(), before);
        note(&mut events, "a").unwrap();
        assert_eq!(
            pragma::<String>(&sql(&probe), "journal_mode"),
            "wal",
            "{set_up}"
        );
    }
}

#[test]
fn a_database_with_tables_keeps_its_journal_mode() {
    let probe = Probe::new();
    note(&mut open(&probe), "a").unwrap();
    assert_eq!(pragma::<i64>(&sql(&probe), "auto_vacuum"), 2);
    sql(&probe)
        .pragma_update(None, "journal_mode", "DELETE")
        .unwrap();
    note(&mut open(&probe), "b").unwrap();
    assert_eq!(pragma::<String>(&sql(&probe), "journal_mode"), "delete");
}

#[test]
fn an_error_of_sqlite_s_ends_the_connection_unless_it_is_a_rehearsal() {
    let probe = Probe::new();
    let mut events = open(&probe);
    note(&mut events, "a").unwrap();
    let trigger = "CREATE TRIGGER refuse BEFORE INSERT ON events WHEN new.id = 'bad' BEGIN SELECT raise(ABORT, 'no'); END";
    sql(&probe).execute_batch(trigger).unwrap();
    let mut rehearsal = events.rehearsal().unwrap();
    note(&mut rehearsal, "bad").unwrap_err();
    note(&mut rehearsal, "b").unwrap();
    assert_eq!(
        [&mut rehearsal, &mut events].map(|it| it.timeline("t").unwrap().len()),
        [2, 1]
    );
    note(&mut events, "bad").unwrap_err();
    assert!(events.link.is_none());
}

#[test]
fn a_sweep_waits_as_long_as_any_write() {
    let probe = Probe::new();
    let mut events = open(&probe).waiting(Duration::from_millis(70));
    let patience_ms =
        |events: &Events| pragma::<i64>(&events.link.as_ref().unwrap().sql, "busy_timeout");
    note(&mut events, "a").unwrap();
    assert_eq!(patience_ms(&events), 70);
    events.sweep(&Default::default()).unwrap();
    assert_eq!(patience_ms(&events), 70);
}

#[test]
fn a_checkpoint_empties_the_log() {
    let probe = Probe::new();
    let mut events = open(&probe);
    note(&mut events, "a").unwrap();
    events.checkpoint().unwrap();
    assert_eq!(probe.text("db-wal"), "");
}

#[test]
fn a_first_page_that_was_torn_after_one_byte_bars_nothing() {
    let probe = Probe::new();
    probe.put("db", "S");
    note(&mut open(&probe), "a").unwrap();
    assert_eq!(open(&probe).timeline("t").unwrap().len(), 1);
}

#[test]
fn a_folder_is_no_database() {
    let probe = Probe::new();
    probe.put("db/file", "");
    assert!(
        open(&probe)
            .threads()
            .unwrap_err()
            .to_string()
            .ends_with("not a regular file")
    );
}

#[test]
fn a_migration_by_another_process_is_noticed() {
    let probe = Probe::new();
    let mut events = open(&probe);
    note(&mut events, "a").unwrap();
    assert!(!events.migrate().unwrap());
    sql(&probe)
        .execute_batch("ALTER TABLE events DROP COLUMN completed_item_history")
        .unwrap();
    assert!(events.migrate().unwrap());
}
