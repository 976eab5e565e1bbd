//! Writing histories: turns, items of the four kinds, and what can be unusual about an item.

use crashgate_model::events::Row;
use serde_json::{Value, json};

use super::op::{Line, Op};

pub(super) const KINDS: [&str; 4] = [
    "agentMessage",
    "reasoning",
    "commandExecution",
    "fileChange",
];
const DELTAS: [&[&str]; 4] = [
    &["item/agentMessage/delta"],
    &[
        "item/reasoning/textDelta",
        "item/reasoning/summaryTextDelta",
    ],
    &["item/commandExecution/outputDelta"],
    &[],
];
pub(super) const MESSAGE: usize = 0;
pub(super) const REASONING: usize = 1;
pub(super) const COMMAND: usize = 2;
const FILE_CHANGE: usize = 3;

/// A byte budget that an ordinary lifecycle fits in, and a bulky row does not.
pub(super) const TIGHT_BYTE_BUDGET: u64 = 1200;

/// Rows on their way into one thread. Ids and times follow from sequences, so a rewound turn's come back.
#[derive(Clone)]
pub(super) struct Script {
    thread: String,
    pub last_sequence: i64,
    turn: Option<String>,
    pub rows: Vec<Row>,
}

impl Script {
    pub(super) fn new(thread: &str) -> Script {
        Script {
            thread: thread.into(),
            last_sequence: 0,
            turn: None,
            rows: Vec::new(),
        }
    }

    pub(super) fn after(self, last_sequence: i64) -> Script {
        Script {
            last_sequence,
            ..self
        }
    }

    pub(super) fn with(mut self, write: impl FnOnce(&mut Script)) -> Script {
        write(&mut self);
        self
    }

    pub(super) fn import(self) -> Op {
        Op::Import(self.rows.into_iter().map(Line).collect())
    }

    /// Gives a row its place, and this turn unless it has its own.
    pub(super) fn push(&mut self, row: Row) {
        self.last_sequence += 1;
        let (sequence, turn_id) = (
            self.last_sequence,
            row.turn_id.clone().or(self.turn.clone()),
        );
        self.rows.push(Row {
            id: format!("{}-{sequence}", self.thread),
            thread_id: self.thread.clone(),
            scope_kind: if turn_id.is_some() { "turn" } else { "thread" }.into(),
            turn_id,
            sequence,
            created_at: 1_767_600_000_000 + 250 * sequence,
            ..row
        });
    }

    pub(super) fn note(&mut self, tokens: u8) {
        self.push(event(
            "thread/tokenUsage/updated",
            json!({"tokens": tokens}),
        ));
    }

    /// A note whose id is new, so that only its sequence can be in the way. Other ids follow from their sequences.
    pub(super) fn stranger(&mut self) {
        self.note(3);
        self.rows.last_mut().expect("just pushed").id += "-stranger";
    }

    pub(super) fn begin_turn(&mut self, is_accepted: bool) {
        let name = format!("turn{}", self.last_sequence + 1);
        self.turn = None;
        self.push(event(
            "client/turn/requested",
            json!({"requestId": name, "initiator": "user"}),
        ));
        self.turn = Some(name.clone());
        self.push(event("turn/started", json!({})));
        if is_accepted {
            self.push(event(
                "turn/input/accepted",
                json!({"clientRequestId": name}),
            ));
        }
    }

    pub(super) fn end_turn(&mut self, turn: Option<String>) {
        self.push(Row {
            turn_id: turn,
            ..event("turn/completed", json!({"status": "completed"}))
        });
    }

    /// A whole turn of these rows.
    pub(super) fn turn(mut self, rows: impl IntoIterator<Item = Row>) -> Script {
        self.begin_turn(true);
        rows.into_iter().for_each(|row| self.push(row));
        self.end_turn(None);
        self
    }
}

pub(super) fn event(event_type: &str, mut data: Value) -> Row {
    data["providerThreadId"] = json!("p");
    let text = |value: &Value| value.as_str().map(String::from);
    Row {
        event_type: event_type.into(),
        provider_thread_id: Some("p".into()),
        item_id: text(&data["item"]["id"]).or(text(&data["itemId"])),
        item_kind: text(&data["item"]["type"]),
        data: data.to_string(),
        ..Row::default()
    }
}

/// A pruned lifecycle: a start, one delta of each type, and a completion.
pub(super) fn item(kind: usize, id: &str, text: &str) -> Vec<Row> {
    let item = |text_so_far: &str, status: &str| {
        let mut item = match kind {
            MESSAGE => json!({"text": text_so_far}),
            REASONING => json!({"summary": [text_so_far], "content": []}),
            COMMAND => {
                json!({"command": format!("echo {text}"), "cwd": "/", "aggregatedOutput": text_so_far})
            }
            _ => json!({"changes": [{"path": "a.rs", "kind": "update", "diff": text}]}),
        };
        if kind >= COMMAND {
            (item["status"], item["approvalStatus"]) = (json!(status), Value::Null);
        }
        (item["type"], item["id"]) = (json!(KINDS[kind]), json!(id));
        json!({"item": item})
    };
    let head: String = text.chars().take(2).collect();
    let deltas = DELTAS[kind]
        .iter()
        .map(|delta_type| event(delta_type, json!({"itemId": id, "delta": head})));
    let (start, end) = (
        event("item/started", item("", "pending")),
        event("item/completed", item(text, "completed")),
    );
    [start].into_iter().chain(deltas).chain([end]).collect()
}

/// A change to a lifecycle of the kind that it needs, if it needs one.
pub(super) type Quirk = (Option<usize>, fn(&mut Vec<Row>));

/// Ways to break the rules, in their order. Budgets need [`TIGHT_BYTE_BUDGET`].
pub(super) const FLAWS: [Quirk; 30] = [
    (None, |rows| {
        completion(rows).item_kind = Some("plan".into())
    }),
    (None, |rows| completion(rows).item_kind = None),
    (None, |rows| completion(rows).item_id = None),
    (Some(MESSAGE), |rows| repeat(rows, 1, 7)),
    (None, |rows| {
        rows[0].parent_tool_call_id = Some("other".into())
    }),
    (Some(REASONING), |rows| {
        rows[0].item_kind = Some(KINDS[MESSAGE].into())
    }),
    (Some(COMMAND), |rows| repeat(rows, 2, 1)),
    (None, |rows| repeat(rows, 0, 1)),
    (Some(MESSAGE), |rows| rows.swap(1, 2)),
    (None, |rows| {
        rows[0].environment_id = Some("elsewhere".into())
    }),
    (None, |rows| {
        rows.iter_mut()
            .for_each(|row| row.turn_id = Some("never ends".into()))
    }),
    (None, |rows| {
        rows.iter_mut()
            .for_each(|row| row.provider_thread_id = Some("other".into()))
    }),
    (Some(REASONING), |rows| repeat(rows, 1, 1)),
    (Some(FILE_CHANGE), |rows| {
        rows.insert(
            1,
            event(
                "item/fileChange/outputDelta",
                json!({"itemId": rows[0].item_id, "delta": "+"}),
            ),
        );
    }),
    (None, |rows| {
        _ = rows.splice(1..1, vec![event("system/operation", json!({})); 8])
    }),
    (Some(MESSAGE), |rows| {
        rows.insert(
            1,
            event("system/manager/user_message", json!({"text": "hi"})),
        )
    }),
    (Some(MESSAGE), |rows| {
        let inner = item(MESSAGE, &format!("in {:?}", rows[0].item_id), "inner");
        rows.splice(1..1, inner);
    }),
    (None, |rows| {
        rows.insert(1, event("system/operation", json!({"log": bulk()})))
    }),
    (None, |rows| {
        rows.insert(
            1,
            event("client/turn/requested", json!({"initiator": "user"})),
        )
    }),
    (None, |rows| {
        rows.insert(
            1,
            event(
                "system/operation",
                json!({"operation": "context_clear", "status": "completed"}),
            ),
        );
    }),
    (None, |rows| {
        add_members(&mut rows[0], &format!(r#""log":"{}""#, bulk()))
    }),
    (None, |rows| _ = rows[0].data.pop()),
    (None, |rows| {
        add_members(completion(rows), r#""cost":[1e999]"#)
    }),
    (None, |rows| {
        replace(&mut rows[0], r#""id":""#, r#""id":"not "#)
    }),
    (Some(MESSAGE), |rows| {
        rows[1].item_kind = Some("plan".into())
    }),
    (Some(MESSAGE), |rows| {
        add_members(&mut rows[1], r#""item":{"id":"another"}"#)
    }),
    (Some(FILE_CHANGE), |rows| {
        replace(completion(rows), "completed", "pending")
    }),
    (Some(COMMAND), |rows| {
        replace(completion(rows), "aggregatedOutput", "output")
    }),
    (Some(COMMAND), |rows| {
        rows.remove(0);
        replace(&mut rows[0], r#""delta":""#, r#""delta":"never printed"#);
    }),
    (Some(COMMAND), |rows| {
        rows.remove(0);
        replace(&mut rows[0], r#""delta":""#, r#""delta":"text and more"#);
    }),
];

/// Ways to differ that break no rule.
pub(super) const VARIATIONS: [Quirk; 8] = [
    (None, |rows| _ = rows.remove(0)),
    (None, |rows| rows.retain(|row| row.item_kind.is_some())),
    (None, |rows| {
        rows.iter_mut()
            .for_each(|row| row.parent_tool_call_id = Some("call".into()))
    }),
    (None, |rows| {
        rows.iter_mut()
            .for_each(|row| row.environment_id = Some("env".into()))
    }),
    (None, |rows| {
        rows.insert(
            1,
            event("client/turn/requested", json!({"initiator": "agent"})),
        )
    }),
    (None, |rows| {
        add_members(
            &mut rows[0],
            r#""z":"\ud800\u0061", "7":[1.50,1e21,{"b":0,"a":null}],"z\n":1"#,
        )
    }),
    (None, |rows| {
        rows.iter_mut()
            .for_each(|row| add_members(row, r#""same":{"a":1,"b":[2]}"#))
    }),
    (Some(COMMAND), |rows| {
        add_members(&mut rows[1], r#""reset":true"#)
    }),
];

fn bulk() -> String {
    "x".repeat(TIGHT_BYTE_BUDGET as usize)
}

fn completion(rows: &mut [Row]) -> &mut Row {
    rows.last_mut().expect("a lifecycle has a completion")
}

fn repeat(rows: &mut Vec<Row>, position: usize, times: usize) {
    rows.splice(position..position, vec![rows[position].clone(); times]);
}

pub(super) fn replace(row: &mut Row, from: &str, to: &str) {
    row.data = row.data.replacen(from, to, 1);
}

pub(super) fn add_members(row: &mut Row, members: &str) {
    replace(row, "{", &format!("{{{members},"));
}

impl Script {
    /// One of each flawed lifecycle, each in a turn of its own.
    pub(super) fn with_every_flaw(self) -> Script {
        FLAWS.iter().fold(self, |script, (kind, spoil)| {
            let mut rows = item(
                kind.unwrap_or(REASONING),
                &format!("i{}", script.last_sequence),
                "text",
            );
            spoil(&mut rows);
            script.turn(rows)
        })
    }
}
