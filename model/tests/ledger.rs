//! The ledger model where the golden cases are silent.

use crashgate_model::Files;
use crashgate_model::ledger::Ledger;

fn call(key: &str, at: &str, input: &str) -> String {
    let fixed = r#""tool":"codex","agent":"main","session_id":"s","repository_id":"r","tool_version":null,"model":"","cwd":null,"git_branch":null,"output":0,"cache_read":0,"cache_write":0,"cache_write_1h":0,"reasoning":0"#;
    format!(r#"{{{fixed},"key":"{key}","at":"{at}","input":{input}}}"#)
}

fn holding(lines: &[&String]) -> Ledger {
    let mut ledger = Ledger::default();
    ledger.ingest(lines);
    ledger
}

const NOON: &str = "2026-10-01T12:00Z";

#[test]
fn lines_are_stored_undated_or_invalid() {
    let mut ledger = Ledger::default();
    let ingested = ledger.ingest(&[
        call("a", "2026-10-01T24:00:00Z", "-0"),
        call("b", "2026-02-30T10:00Z", "1"),
        "{}".to_owned(),
        call("c", NOON, "1e999"),
        "null".to_owned(),
        " ".to_owned(),
    ]);
    assert_eq!(
        (ingested.added, ingested.undated, ingested.invalid),
        (1, 2, vec![3, 4])
    );
    assert_eq!(
        ledger.settled_files().keys().collect::<Vec<_>>(),
        ["2026-10-02.jsonl"]
    );
}

#[test]
fn identities_sort_by_utf16() {
    let (smile, tilde) = (call("🙂", NOON, "1"), call("～", NOON, "1"));
    assert_eq!(holding(&[&tilde, &smile]).read(), [smile, tilde]);
}

#[test]
fn damage_moves_to_its_own_file() {
    let files = [
        ("9999-99.jsonl", "\u{feff}b\r\n\r\na"),
        ("damaged.log", "c\r\n\na\n"),
        ("x.jsonl", "d"),
    ];
    let ledger = Ledger::load(
        &files
            .map(|(path, text)| (path.to_owned(), text.into()))
            .into(),
    );
    assert_eq!(
        ledger.settled_files(),
        Files::from([("damaged.log".to_owned(), b"a\nb\nc\r\n".to_vec())])
    );
}

#[test]
fn only_records_in_flight_explain_a_change() {
    let [small, held, large, larger] = ["1", "2", "3", "4"].map(|input| call("a", NOON, input));
    let old = holding(&[&held]);
    let explained = |found: Ledger| old.explain(&[&small, &large], &found).is_ok();
    assert!(explained(old.clone()));
    assert!(explained(holding(&[&large])));
    assert!(!explained(holding(&[])));
    assert!(!explained(holding(&[&small])));
    assert!(!explained(holding(&[&larger])));
    assert!(!explained(holding(&[&held, &call("b", NOON, "1")])));
    let mut torn = old.settled_files();
    torn.insert("2026-10-02.jsonl".to_owned(), b"{".to_vec());
    assert!(!explained(Ledger::load(&torn)));
}
