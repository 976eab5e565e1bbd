use crashgate_model::events::{Events, Limits, Row};
use serde_json::{Value, json};

use crate::{cases, json, lines};

fn rows(file: &[u8]) -> Vec<Row> {
    let row = |row: Value| {
        let text = |name: &str| row[name].as_str().map(str::to_owned);
        Row {
            id: text("id").unwrap(),
            thread_id: text("thread_id").unwrap(),
            environment_id: text("environment_id"),
            scope_kind: text("scope_kind").unwrap(),
            turn_id: text("turn_id"),
            provider_thread_id: text("provider_thread_id"),
            sequence: row["sequence"].as_i64().unwrap(),
            event_type: text("type").unwrap(),
            item_id: text("item_id"),
            item_kind: text("item_kind"),
            parent_tool_call_id: text("parent_tool_call_id"),
            data: text("data").unwrap(),
            completed_item_history: text("completed_item_history"),
            created_at: row["created_at"].as_i64().unwrap(),
        }
    };
    lines(file).into_iter().map(json).map(row).collect()
}

#[test]
#[ignore = "needs the golden cases in $CRASHGATE_SHARED"]
fn advances_physical_rows_and_timelines_match() {
    for (name, files) in cases("events") {
        let mut swept = Events::default();
        swept.import(&rows(&files["events.jsonl"])).unwrap();
        let mut advances = Vec::new();
        while let Some((_, advance)) = swept.sweep_step(Limits::default()) {
            advances.push(json!({
                "scanned": advance.scanned, "removed": advance.removed, "removedBytes": advance.removed_bytes,
                "processedBytes": advance.processed_bytes, "skipped": advance.skipped,
                "nextSequence": advance.next_sequence, "complete": advance.complete,
            }));
        }
        assert_eq!(
            json!(advances),
            json(&files["expected-advances.json"]),
            "{name}"
        );
        let physical = rows(&files["expected-physical.jsonl"]);
        assert_eq!(
            swept.threads()["thr_1"]
                .physical()
                .cloned()
                .collect::<Vec<_>>(),
            physical,
            "{name}"
        );

        let mut decoded = Events::default();
        decoded.import(&physical).unwrap();
        for (file, through) in [
            ("expected-logical.jsonl", i64::MAX),
            ("expected-logical-through-5.jsonl", 5),
        ] {
            let Some(expected) = files.get(file).map(|file| rows(file)) else {
                continue;
            };
            let timeline = |events: &Events| {
                events.threads()["thr_1"]
                    .timeline(through)
                    .cloned()
                    .collect::<Vec<_>>()
            };
            assert_eq!(timeline(&decoded), expected, "{name} {file}");
            assert_eq!(timeline(&swept).len(), expected.len(), "{name} {file}");
            for (found, expected) in timeline(&swept).iter().zip(&expected) {
                assert!(found.matches(expected), "{name} {file}: {found:?}");
            }
        }
    }
}
