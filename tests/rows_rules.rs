//! The row logs with an application's own rules.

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
