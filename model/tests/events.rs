//! The events model where the golden cases are silent.

use crashgate_model::events::{Events, Limits, Row};
use serde_json::{Value, json};

fn event(event_type: &str, data: Value) -> Row {
    let member = |name: &str| data["item"][name].as_str().map(str::to_owned);
    Row {
        scope_kind: "turn".into(),
        turn_id: Some("t".into()),
        provider_thread_id: Some("p".into()),
        event_type: event_type.into(),
        item_id: member("id"),
        item_kind: member("type"),
        data: data.to_string(),
        ..Row::default()
    }
}

fn start(id: &str) -> Row {
    event(
        "item/started",
        json!({"item": {"type": "agentMessage", "id": id, "text": ""}}),
    )
}

fn finish(id: &str) -> Row {
    event(
        "item/completed",
        json!({"item": {"type": "agentMessage", "id": id, "text": id}}),
    )
}

fn end_turn() -> Row {
    event("turn/completed", json!({"status": "completed"}))
}

fn request(id: &str) -> Row {
    Row {
        scope_kind: "thread".into(),
        turn_id: None,
        ..event("client/turn/requested", json!({"requestId": id}))
    }
}

fn numbered(thread: &str, rows: &[Row]) -> Vec<Row> {
    let place = |(sequence, row): (i64, &Row)| Row {
        id: format!("{thread}{sequence}"),
        thread_id: thread.into(),
        sequence,
        ..row.clone()
    };
    (1..).zip(rows).map(place).collect()
}

fn events(rows: &[Row]) -> Events {
    let mut events = Events::default();
    events.import(&numbered("a", rows)).unwrap();
    events
}

fn limits(rows: usize, bytes: usize) -> Limits {
    Limits {
        rows,
        bytes: bytes.try_into().unwrap(),
    }
}

fn skips(rows: &[Row], limits: Limits) -> String {
    events(rows)
        .advance("a", 0, 99, limits)
        .skipped
        .into_keys()
        .collect::<String>()
        .replace("agentMessage:", "")
}

#[test]
fn budgets_skip_at_their_exact_edges() {
    let rows = [start("m"), request("r"), finish("m"), end_turn()];
    let (boundary_bytes, all_bytes) = (
        rows[1].data.len(),
        rows.iter().map(|row| row.data.len()).sum(),
    );
    assert_eq!(skips(&rows, limits(8, all_bytes)), "support-budget");
    assert_eq!(skips(&rows, limits(9, all_bytes)), "boundary-budget");
    assert_eq!(
        skips(&rows, limits(10, boundary_bytes - 1)),
        "boundary-payload-budget"
    );
    assert_eq!(skips(&rows, limits(10, all_bytes - 1)), "payload-budget");
    assert_eq!(skips(&rows, limits(10, all_bytes)), "");

    let mut events = events(&[&rows[..], &[finish("n")]].concat());
    let advance = events.advance("a", 0, 99, limits(500, all_bytes));
    assert_eq!(
        (advance.removed, advance.next_sequence, advance.complete),
        (1, 3, false)
    );
}

#[test]
fn each_remaining_rule_names_its_skip() {
    let skip = |first: Row, between: Row| {
        skips(
            &[first, between, finish("m"), end_turn()],
            Limits::default(),
        )
    };
    let other = || Some("other".to_owned());
    assert_eq!(
        skip(
            Row {
                parent_tool_call_id: other(),
                ..start("m")
            },
            request("r")
        ),
        "incompatible-lifecycle"
    );
    assert_eq!(
        skip(
            Row {
                environment_id: other(),
                ..start("m")
            },
            request("r")
        ),
        "incompatible-envelope"
    );
    assert_eq!(skip(start("m"), finish("n")), "output-order-boundary");
    assert_eq!(
        skip(
            Row {
                data: start("n").data,
                ..start("m")
            },
            request("r")
        ),
        "malformed-payload"
    );
    let overflowing = start("m").data.replacen('{', r#"{"n":[1e999],"#, 1);
    assert_eq!(
        skip(
            Row {
                data: overflowing,
                ..start("m")
            },
            request("r")
        ),
        "malformed-payload"
    );
    assert_eq!(
        skips(
            &[Row {
                item_id: None,
                ..finish("m")
            }],
            Limits::default()
        ),
        "missing-scope"
    );
    let restarted = [
        start("m"),
        finish("m"),
        end_turn(),
        event("turn/started", json!({})),
    ];
    assert_eq!(skips(&restarted, Limits::default()), "unsettled");
}

#[test]
fn the_sweep_visits_each_thread_and_wraps() {
    let rows = [start("m"), finish("m"), start("n"), finish("n"), end_turn()];
    let mut events = events(&rows);
    events.import(&numbered("b", &rows[..2])).unwrap();
    let mut settled = events.clone();
    let steps = std::iter::from_fn(|| events.sweep_step(limits(64, 999)));
    let steps: Vec<_> = steps
        .map(|(thread, advance)| format!("{thread}{}", advance.next_sequence))
        .collect();
    assert_eq!(steps, ["a2", "a4", "a4", "b2"]);
    assert_eq!(
        (events.cursor.cycle, events.threads()["a"].generation()),
        (1, 2)
    );
    assert_eq!(settled.settle(limits(64, 999)), 2);
    assert_eq!(
        (settled.cursor.cycle, settled.threads()),
        (2, events.threads())
    );
}

#[test]
fn an_owner_counts_and_is_cut_as_a_whole() {
    let mut events = events(&[request("r"), start("m"), finish("m"), end_turn()]);
    events.settle(Limits::default());
    let thread = &events.threads()["a"];
    assert_eq!(
        [0, 2, 3, 4].map(|budget| thread.budget_floor(budget, 4)),
        [Some(4), Some(2), Some(1), None]
    );
    assert_eq!(
        thread
            .latest_output()
            .map(|(row, text)| (row.sequence, text)),
        Some((2, "m".into()))
    );
    assert!(events.rewind("a", 3).is_err());
    assert_eq!(events.rewind("a", 2), Ok(2));
    assert_eq!(events.threads()["a"].timeline(99).count(), 1);
}

#[test]
fn a_fork_is_the_same_before_and_after_compaction() {
    let accept = event("turn/input/accepted", json!({"clientRequestId": "r"}));
    let open = Row {
        turn_id: Some("open".into()),
        ..finish("o")
    };
    let mut events = events(&[
        request("r"),
        request("q"),
        accept,
        start("m"),
        open,
        finish("n"),
        end_turn(),
        request("r"),
    ]);
    events
        .import(&numbered("b", &[start("m"), finish("m"), end_turn()]))
        .unwrap();
    assert!(events.fork("a", Some("open"), "f", None).is_err());
    assert_eq!(events.fork("a", None, "f", Some("e")), Ok(4));
    let types: Vec<_> = events.threads()["f"]
        .physical()
        .map(|row| row.event_type.as_str())
        .collect();
    assert_eq!(
        types,
        [
            "client/turn/requested",
            "turn/input/accepted",
            "item/completed",
            "turn/completed"
        ]
    );

    let mut compacted = events.clone();
    assert_eq!(compacted.settle(Limits::default()), 1);
    for events in [&mut events, &mut compacted] {
        events.fork("b", Some("t"), "g", None).unwrap();
    }
    assert_eq!(events.threads()["g"], compacted.threads()["g"]);
    assert_eq!(events.threads()["g"].physical().next().unwrap().id, "g:1");
}

#[test]
fn bad_metadata_and_collisions_refuse_the_whole_import() {
    let mut compacted = events(&[start("m"), finish("m"), end_turn()]);
    compacted.settle(Limits::default());
    let owner = compacted.threads()["a"].physical().next().unwrap().clone();
    let imports = |from: &str, to: &str| {
        let metadata = owner
            .completed_item_history
            .as_ref()
            .map(|text| text.replacen(from, to, 1));
        Events::default()
            .import(&[Row {
                completed_item_history: metadata,
                ..owner.clone()
            }])
            .is_ok()
    };
    assert!(imports("", ""));
    for (from, to) in [
        ("[1,", "[2,"),
        ("[1,2,", "[1,1,"),
        ("a1", "a2"),
        ("a1", ""),
        ("\"id\"", "\"gone\""),
        ("started", "x"),
    ] {
        assert!(!imports(from, to), "{from} to {to}");
    }

    let before = compacted.clone();
    let at = |sequence| Row {
        id: format!("new{sequence}"),
        thread_id: "a".into(),
        sequence,
        ..end_turn()
    };
    assert!(compacted.import(&[at(4), at(2)]).is_err());
    assert_eq!(compacted, before);
}

#[test]
fn rows_match_whatever_their_member_order() {
    let row = |data: &str| Row {
        data: data.into(),
        ..Row::default()
    };
    assert!(row(r#"{"a":1,"b":[2]}"#).matches(&row(r#"{"b":[2.0], "a":1}"#)));
    assert!(!row(r#"{"a":1}"#).matches(&row(r#"{"a":1,"b":null}"#)));
    assert!(!row("{x").matches(&row("{y")));
    assert!(!row("{}").matches(&Row {
        sequence: 1,
        ..row("{}")
    }));
}
