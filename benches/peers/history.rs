//! A history shaped like an agent's: pruned deltas, threads of uneven length, ids in no order.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

const WORDS: [&str; 8] = [
    "the", "store", "reads", "each", "row", "änd", "writes\n", "\"one\"",
];

/// The rows of thread `number`, as JSON Lines. Threads have `average` events, give or take.
pub fn thread(number: usize, average: usize) -> Vec<String> {
    // Each run of ten threads has the average exactly, and one of them is six times as long.
    let tenths = [1, 1, 2, 2, 4, 5, 5, 10, 10, 60][number % 10];
    let length = average * tenths / 10;
    let mut thread = Thread {
        id: format!("thr_{number:05}"),
        turn: None,
        rows: Vec::new(),
        draws: 0,
    };
    while thread.rows.len() < length {
        thread.add_turn();
    }
    thread.rows.truncate(length);
    thread.rows
}

struct Thread {
    id: String,
    turn: Option<String>,
    rows: Vec<String>,
    draws: u64,
}

impl Thread {
    fn draw(&mut self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.draws += 1;
        (&self.id, self.draws).hash(&mut hasher);
        hasher.finish()
    }

    fn text(&mut self, words_max: u64) -> String {
        let (count, first) = (1 + self.draw() % words_max, self.draw() % 8);
        (first..first + count)
            .flat_map(|at| [WORDS[(at * at % 11 % 8) as usize], " "])
            .collect()
    }

    fn add(&mut self, event_type: &str, mut data: Value) {
        let sequence = self.rows.len() + 1;
        data["providerThreadId"] = json!(format!("provider-{}", self.id));
        let row = json!({
            "id": format!("evt_{:016x}", self.draw()), "thread_id": self.id, "turn_id": self.turn,
            "provider_thread_id": data["providerThreadId"], "sequence": sequence, "type": event_type,
            "item_id": data["item"].get("id").or(data.get("itemId")), "item_kind": data["item"].get("type"),
            "data": data, "created_at": 1_767_600_000_000 + 250 * sequence,
        });
        self.rows.push(row.to_string());
    }

    fn add_turn(&mut self) {
        let (request, input) = (format!("req_{:08x}", self.draw() as u32), self.text(40));
        self.turn = None;
        self.add(
            "client/turn/requested",
            json!({"requestId": request, "initiator": "user", "input": input}),
        );
        self.turn = Some(format!("turn_{:08x}", self.draw() as u32));
        self.add("turn/started", json!({}));
        self.add("turn/input/accepted", json!({"clientRequestId": request}));
        for _ in 0..2 + self.draw() % 16 {
            self.add_item();
        }
        self.add("turn/completed", json!({"status": "completed"}));
    }

    fn add_item(&mut self) {
        let (id, text) = (format!("item_{:08x}", self.draw() as u32), self.text(80));
        let (mut item, delta_type, outcome) = match self.draw() % 10 {
            0..3 => (
                json!({"type": "reasoning", "summary": [], "content": []}),
                Some("item/reasoning/summaryTextDelta"),
                json!({"summary": [text]}),
            ),
            3..5 => (
                json!({"type": "agentMessage", "text": ""}),
                Some("item/agentMessage/delta"),
                json!({"text": text}),
            ),
            5..8 => (
                json!({"type": "commandExecution", "command": self.text(20), "cwd": "/src/project",
                    "status": "pending", "approvalStatus": null}),
                Some("item/commandExecution/outputDelta"),
                json!({"status": "completed", "aggregatedOutput": text, "exitCode": 0}),
            ),
            8 => (
                json!({"type": "fileChange", "changes": [{"path": "src/lib.rs", "kind": "update", "diff": text}],
                    "status": "pending", "approvalStatus": null}),
                None,
                json!({"status": "completed"}),
            ),
            _ => (
                json!({"type": "toolCall", "tool": "search"}),
                None,
                json!({"result": text}),
            ),
        };
        item["id"] = json!(id);
        self.add("item/started", json!({"item": item}));
        if let Some(delta_type) = delta_type {
            let is_unpruned = self.draw().is_multiple_of(50);
            for word in text
                .split_inclusive(' ')
                .take(if is_unpruned { 3 } else { 1 })
            {
                self.add(delta_type, json!({"itemId": id, "delta": word}));
            }
        }
        for (name, value) in outcome.as_object().into_iter().flatten() {
            item[name] = value.clone();
        }
        self.add("item/completed", json!({"item": item}));
    }
}
