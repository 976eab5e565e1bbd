//! The day ledger in the soak.

use std::path::Path;

use crashgate_model::ledger as model;
use serde_json::json;

use super::{Handle, Row, Workload, Write, lines_sent};
use crate::ledger::Ledger;
use crate::store::disk::Disk;
use crate::verify::subject::Files;
use crate::verify::violation::same_files;
use crate::{Batch, Result};

pub(super) struct LedgerLoad;

impl Workload for LedgerLoad {
    fn layout(&self) -> &'static str {
        "ledger"
    }

    /// A writer's own call moves on a day each time, and now and then jumps back beyond an ingest's sight.
    fn rows(&self, write: Write) -> Vec<Row> {
        let call = |key: String| {
            let call = json!({
                "key": key, "output": write.number, "at": format!("2026-10-0{}T12:00Z", 1 + write.number % 4),
                "session_id": "s", "tool": "codex", "agent": "main", "repository_id": "r", "tool_version": null,
                "model": "m", "cwd": null, "git_branch": "", "input": 1, "cache_read": 0, "cache_write": 0,
                "cache_write_1h": null, "reasoning": null,
            });
            Row::verbatim(key, call.to_string())
        };
        write.keys().map(call).into()
    }

    fn open(&self, disk: Disk, root: &Path) -> Box<dyn Handle> {
        Box::new(Ledger::on(disk, root.into()))
    }
}

impl Handle for Ledger {
    fn write(&mut self, batch: &Batch) -> Result<()> {
        self.ingest(batch).map(drop)
    }

    fn read(&mut self) -> Result<Vec<String>> {
        Ok(Ledger::read(self)?.records)
    }

    fn settle(&mut self) -> Result<()> {
        Ledger::settle(self).map(drop)
    }

    fn is_canonical(&mut self, writes: &[Write], _: &Files, after: &Files) -> Result<(), String> {
        let mut model = model::Ledger::default();
        model.ingest(&lines_sent(&LedgerLoad, writes));
        let mut data = after.clone();
        data.retain(|path, _| model::is_data_file(path));
        same_files(&model.settled_files(), &data)
    }
}
