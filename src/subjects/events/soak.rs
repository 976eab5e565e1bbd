//! The events table in the soak.

use crashgate_gate::compare::same_lines;
use crashgate_gate::{Mount, Record, Result, Soak, SoakWrite};
use crashgate_model::events as model;
use serde_json::{Value, json};

use super::EventsSubject;
use super::op::{Line, Op, line};
use super::process::Process;
use super::snapshot::Snapshot;

impl Soak for EventsSubject {
    // SQLite takes its locks out of the gate's sight.
    const LOCKS_TO_WRITE: bool = false;
    const LOCKS_TO_READ: bool = false;

    fn for_soak() -> Self {
        EventsSubject::default()
    }

    fn records(write: SoakWrite) -> Vec<Record> {
        let record = |row: model::Row| Record {
            sent: line(&row),
            shown: shown_row(&row),
            key: row.id,
        };
        turn(write).into_iter().map(record).collect()
    }

    fn write(&self, records: &[Record]) -> Op {
        let parse =
            |record: &Record| serde_json::from_str(&record.sent).expect("it was made from a row");
        Op::Import(records.iter().map(parse).collect())
    }

    fn maintenance(&self, _: u64) -> Op {
        Op::Settle
    }

    fn read_records(&self, process: &mut Process) -> Result<Vec<String>> {
        let mut records = Vec::new();
        for thread in process.events.threads()? {
            let timeline = process.events.timeline(&thread)?;
            records.extend(timeline.iter().map(|event| shown(json!(event))));
        }
        Ok(records)
    }

    fn is_explained_by(&self, writes: &[SoakWrite], settled: &Mount) -> Result<(), String> {
        let mut model = model::Events::default();
        model.import(&writes.iter().copied().flat_map(turn).collect::<Vec<_>>())?;
        if model.settle(model::Limits::default()) == 0 {
            return Err("the model folds nothing, so no sweep had work to do".into());
        }
        let physical = model.threads().values().flat_map(model::Thread::physical);
        let expected: Vec<_> = physical.map(shown_row).collect();
        let found: Vec<_> = Snapshot::of(settled)?.rows.iter().map(shown_row).collect();
        same_lines("the table", &expected, &found)
    }
}

/// A whole turn, so that what a sweep may fold does not depend on when it runs.
fn turn(SoakWrite { writer, number }: SoakWrite) -> Vec<model::Row> {
    let item = format!("m{number}");
    let text = format!("text {number}");
    let message = |text: &str| json!({"item": {"type": "agentMessage", "id": item, "text": text}});
    let events = [
        ("item/started", message("")),
        (
            "item/agentMessage/delta",
            json!({"itemId": item, "delta": text}),
        ),
        ("item/completed", message(&text)),
        ("turn/completed", json!({"status": "completed"})),
    ];
    let row = |(sequence, (event_type, data)): (i64, (&str, Value))| model::Row {
        id: format!("w{writer}-{sequence}"),
        thread_id: format!("w{writer}"),
        scope_kind: "turn".into(),
        turn_id: Some(format!("t{number}")),
        provider_thread_id: Some("p".into()),
        sequence,
        event_type: event_type.into(),
        item_id: event_type.starts_with("item/").then(|| item.clone()),
        item_kind: data["item"]["type"].as_str().map(String::from),
        data: data.to_string(),
        created_at: sequence,
        ..model::Row::default()
    };
    (number as i64 * events.len() as i64..)
        .zip(events)
        .map(row)
        .collect()
}

fn shown_row(row: &model::Row) -> String {
    shown(json!(Line(row.clone())))
}

/// A row without its nulls and with sorted members, since a restored payload may have them in any order.
fn shown(mut row: Value) -> String {
    row["data"] =
        serde_json::from_str(row["data"].as_str().unwrap_or_default()).unwrap_or_default();
    row.as_object_mut()
        .into_iter()
        .for_each(|columns| columns.retain(|_, value| !value.is_null()));
    row.sort_all_objects();
    row.to_string()
}
