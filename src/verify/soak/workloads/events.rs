//! The events table in the soak.

use std::path::Path;

use crashgate_model::events as model;
use serde_json::{Value, json};

use super::super::oracle::WRITERS;
use super::super::worker::PATIENCE;
use super::{Handle, Order, Row, Workload, Write};
use crate::events::{Events, SweepOptions};
use crate::store::disk::Disk;
use crate::verify::subject::Files;
use crate::verify::violation::same_lines;
use crate::{Batch, Result};

pub(super) struct EventsLoad;

fn thread(writer: usize) -> String {
    format!("w{writer}")
}

/// A whole turn, so that what a sweep may fold does not depend on when it runs.
fn turn(Write { writer, number }: Write) -> Vec<model::Row> {
    let (item, text) = (format!("m{number}"), format!("text {number}"));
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
        thread_id: thread(writer),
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

fn columns(row: &model::Row) -> Value {
    json!({
        "id": row.id, "thread_id": row.thread_id, "environment_id": row.environment_id,
        "scope_kind": row.scope_kind, "turn_id": row.turn_id, "provider_thread_id": row.provider_thread_id,
        "sequence": row.sequence, "type": row.event_type, "item_id": row.item_id, "item_kind": row.item_kind,
        "parent_tool_call_id": row.parent_tool_call_id, "data": row.data, "created_at": row.created_at,
        "completed_item_history": row.completed_item_history,
    })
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

impl Workload for EventsLoad {
    fn layout(&self) -> &'static str {
        "events"
    }

    fn rows(&self, write: Write) -> Vec<Row> {
        let row = |row: model::Row| Row {
            sent: columns(&row).to_string(),
            shown: shown(columns(&row)),
            key: row.id,
        };
        turn(write).into_iter().map(row).collect()
    }

    fn open(&self, _: Disk, root: &Path) -> Box<dyn Handle> {
        Box::new(Events::at(root.join("events.db")).waiting(PATIENCE))
    }

    fn takes_a_kernel_lock(&self, _: Order) -> bool {
        false
    }
}

impl Handle for Events {
    fn write(&mut self, batch: &Batch) -> Result<()> {
        self.import(batch).map(drop)
    }

    fn read(&mut self) -> Result<Vec<String>> {
        let timelines = self
            .threads()?
            .into_iter()
            .map(|thread| self.timeline(&thread));
        Ok(timelines
            .collect::<Result<Vec<_>>>()?
            .iter()
            .flatten()
            .map(|it| shown(json!(it)))
            .collect())
    }

    fn settle(&mut self) -> Result<()> {
        self.sweep(&SweepOptions {
            until_settled: true,
            ..SweepOptions::default()
        })
        .map(drop)
    }

    fn is_canonical(&mut self, writes: &[Write], _: &Files, _: &Files) -> Result<(), String> {
        let mut model = model::Events::default();
        model.import(&writes.iter().copied().flat_map(turn).collect::<Vec<_>>())?;
        if model.settle(model::Limits::default()) == 0 {
            return Err("the model folds nothing, so no sweep had work to do".into());
        }
        let expected = model
            .threads()
            .values()
            .flat_map(model::Thread::physical)
            .map(|it| shown(columns(it)));
        let found: Result<Vec<_>> = (0..WRITERS)
            .map(|writer| self.export(&thread(writer)))
            .collect();
        let found = found
            .map_err(|error| error.to_string())?
            .into_iter()
            .flatten()
            .map(|it| shown(json!(it)));
        same_lines(
            "the table",
            &expected.collect::<Vec<_>>(),
            &found.collect::<Vec<_>>(),
        )
    }
}
