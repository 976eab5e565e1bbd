//! The row logs with an application's own rules.

use std::sync::atomic::{AtomicUsize, Ordering};

use crashgate::Batch;
use crashgate::rows::{Rules, Store};
use serde_json::{Value, json};

/// Keeps the last record, in the first of these logs.
struct Last(&'static [&'static str]);

impl Rules for Last {
    fn logs(&self) -> &[&'static str] {
        self.0
    }
    fn place(&self, _: &str) -> Result<Option<(&'static str, String)>, String> {
        Ok(Some((self.0[0], String::new())))
    }
    fn key(&self, _: &str, _: &str) -> Result<String, String> {
        Ok(String::new())
    }
    fn merge(&self, _: &str, _: Option<&str>, record: &str) -> String {
        record.into()
    }
}

#[test]
fn a_log_needs_a_plain_name_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    for logs in [&[""][..], &["a.b"], &["a", "a"], &["sessions"]] {
        assert!(
            std::panic::catch_unwind(|| Store::at(path).with_rules(Last(logs))).is_err(),
            "{logs:?}"
        );
    }
}

#[test]
fn rows_outlive_their_journals_and_list_nothing_of_kimchis() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::at(folder.path()).with_rules(Last(&["all"]));
    let record = r#"{"workId":"a-b_c","sessionId":"s"}"#;
    store.apply(&Batch::from_lines([record])).unwrap();
    std::fs::remove_dir_all(folder.path().join("work-attribution")).unwrap();
    assert_eq!(store.settle().unwrap().rebuilt[0].unjournalled_rows, 2);
    assert_eq!(store.show("a-b_c").unwrap().unwrap().rows("all"), [record]);
    let listed: Value = serde_json::from_str(&store.list().unwrap()[0].json).unwrap();
    assert_eq!(listed["rows"], json!({"all": 1, "sessions": 1}));
    assert_eq!(
        [&listed["latest"], &listed["pullRequests"]],
        [&json!({}), &json!([])]
    );
}

#[test]
fn recovery_merges_each_record_of_a_key_a_few_times_however_many_sessions_wrote_it() {
    static MERGES: AtomicUsize = AtomicUsize::new(0);
    struct Counted(Last);
    impl Rules for Counted {
        fn logs(&self) -> &[&'static str] {
            self.0.logs()
        }
        fn place(&self, record: &str) -> Result<Option<(&'static str, String)>, String> {
            self.0.place(record)
        }
        fn key(&self, log: &str, row: &str) -> Result<String, String> {
            self.0.key(log, row)
        }
        fn merge(&self, log: &str, row: Option<&str>, record: &str) -> String {
            MERGES.fetch_add(1, Ordering::Relaxed);
            self.0.merge(log, row, record)
        }
    }
    const SESSIONS: usize = 100;
    let folder = tempfile::tempdir().unwrap();
    let store = || Store::at(folder.path()).with_rules(Counted(Last(&["all"])));
    // The last to write has the first name, so the order of the journals does not give the row.
    let record = |session| format!(r#"{{"workId":"w","sessionId":"s{session:03}"}}"#);
    store()
        .apply(&Batch::from_lines((0..SESSIONS).rev().map(record)))
        .unwrap();
    MERGES.store(0, Ordering::Relaxed);
    store().recover().unwrap();
    assert_eq!(store().show("w").unwrap().unwrap().rows("all"), [record(0)]);
    assert!((SESSIONS..10 * SESSIONS).contains(&MERGES.load(Ordering::Relaxed)));
}
