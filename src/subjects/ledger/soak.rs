//! The day ledger in the soak.

use crashgate_gate::{Layout, Mount, Record, Result, Soak, SoakWrite};
use crashgate_model::ledger as model;
use serde_json::json;

use super::{LedgerSubject, Op};
use crate::ledger::Ledger;
use crate::subjects::{batch_of, lines_sent};

impl Soak for LedgerSubject {
    fn for_soak() -> Self {
        LedgerSubject::PLAIN
    }

    /// A writer's own call moves on a day each time, and now and then jumps back beyond an ingest's sight.
    fn records(write: SoakWrite) -> Vec<Record> {
        let call = |key: String| {
            let call = json!({
                "key": key, "output": write.number, "at": format!("2026-10-0{}T12:00Z", 1 + write.number % 4),
                "session_id": "s", "tool": "codex", "agent": "main", "repository_id": "r", "tool_version": null,
                "model": "m", "cwd": null, "git_branch": "", "input": 1, "cache_read": 0, "cache_write": 0,
                "cache_write_1h": null, "reasoning": null,
            });
            Record::verbatim(key, call.to_string())
        };
        write.keys().map(call).into()
    }

    fn write(&self, records: &[Record]) -> Op {
        Op::Ingest(batch_of(records))
    }

    fn maintenance(&self, _: u64) -> Op {
        Op::Settle
    }

    fn read_records(&self, store: &mut Ledger) -> Result<Vec<String>> {
        self.observe(store)
    }

    fn is_explained_by(&self, writes: &[SoakWrite], settled: &Mount) -> Result<(), String> {
        let mut model = model::Ledger::default();
        model.ingest(&lines_sent::<Self>(writes));
        self.is_canonical(&model, settled)
    }
}
