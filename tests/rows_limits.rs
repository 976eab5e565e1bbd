//! The row logs on either side of each limit and threshold.

mod support;

use crashgate::Batch;
use crashgate::rows::{Changes, Store};
use serde_json::json;
use support::Sandbox;

const WORK: &str = "11111111-2222-4333-8444-555555555555";

/// A record whose row takes `line_bytes` of its log, if its session is one byte long.
fn request(session: &str, fill: &str, line_bytes: usize) -> Batch {
    let pad = fill.repeat(line_bytes - r#"{"sessionId":"s","requestId":"r","pad":""}"#.len() - 1);
    let record = json!({"version": 1, "type": "request", "workId": WORK, "sessionId": session, "requestId": "r", "pad": pad});
    Batch::from_lines([record.to_string()])
}

fn apply(store: &Store, fill: &str, line_bytes: usize) -> Changes {
    store
        .apply(&request("s", fill, line_bytes))
        .unwrap()
        .changes
}

#[test]
fn a_log_is_compacted_only_once_it_is_over_both_thresholds() {
    for (thresholds, waste, live, reclaimed) in [
        (Some((1.5, 0)), 100, 200, 0),
        (Some((1.5, 0)), 101, 200, 101),
        (Some((1.0, 100)), 100, 200, 0),
        (Some((1.0, 100)), 101, 200, 101),
        (None, 1 << 20, 100, 0),
        (None, (1 << 20) + 1, 100, (1 << 20) + 1),
    ] {
        let sandbox = Sandbox::new();
        let mut store = Store::at(sandbox.path("store"));
        if let Some((ratio, waste_bytes)) = thresholds {
            store = store.compacting_above(ratio, waste_bytes);
        }
        apply(&store, "a", waste);
        assert_eq!(
            apply(&store, "b", live).bytes_reclaimed,
            reclaimed,
            "{thresholds:?}, {waste}"
        );
    }
}

#[test]
fn a_settle_counts_the_rows_it_writes_and_the_bytes_it_frees() {
    let sandbox = Sandbox::new();
    let store = Store::at(sandbox.path("store"));
    apply(&store, "a", 70);
    apply(&store, "b", 200);
    let changes = store.settle().unwrap();
    assert_eq!((changes.rows_written, changes.bytes_reclaimed), (1, 70));
    assert_eq!(store.settle().unwrap(), Changes::default());
}

#[test]
fn a_session_id_is_at_most_235_bytes() {
    let sandbox = Sandbox::new();
    let apply =
        |bytes| Store::at(sandbox.path("store")).apply(&request(&"s".repeat(bytes), "a", 100));
    apply(235).unwrap();
    assert!(
        apply(236)
            .unwrap_err()
            .to_string()
            .contains("limit of 235 bytes")
    );
}

#[test]
fn every_damaged_journal_line_is_counted_and_the_first_ten_are_named() {
    let sandbox = Sandbox::new();
    sandbox.write("store/work-attribution/s.jsonl", "{}\n".repeat(12));
    let changes = Store::at(sandbox.path("store")).recover().unwrap();
    assert_eq!((changes.damaged_lines, changes.damage.len()), (12, 10));
    assert!(changes.damage[9].contains("line 10"));
}

#[test]
fn an_oversized_manifest_is_refused_unread() {
    let (sandbox, manifest) = (Sandbox::new(), format!("store/work/{WORK}/work.json"));
    sandbox.write(&manifest, "");
    std::fs::File::create(sandbox.path(&manifest))
        .unwrap()
        .set_len((1 << 30) + 1)
        .unwrap();
    sandbox
        .run(&format!("rows show store {WORK}"))
        .exits(2)
        .says("larger than the limit of 1 GiB");
}

#[test]
fn a_work_id_is_a_uuid_in_every_position() {
    let sandbox = Sandbox::new();
    let store = Store::at(sandbox.path("store"));
    assert_eq!(store.show(WORK).unwrap(), None);
    for (at, wrong) in [
        (0, "g"),
        (8, "1"),
        (14, "0"),
        (14, "9"),
        (19, "7"),
        (23, "1"),
        (35, ""),
        (35, "55"),
    ] {
        let mut id = WORK.to_owned();
        id.replace_range(at..=at, wrong);
        assert!(
            store
                .show(&id)
                .unwrap_err()
                .to_string()
                .contains("not a UUID"),
            "{id}"
        );
    }
}
