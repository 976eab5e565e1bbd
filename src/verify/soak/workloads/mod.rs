//! What the soak writes to each layout, and how it is read, maintained and settled.

mod events;
mod ledger;
mod queue;
mod rows;

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::worker::Order;
use crate::store::disk::Disk;
use crate::verify::subject::Files;
use crate::{Batch, Result};

pub(super) const WORKLOADS: [&dyn Workload; 4] = [
    &queue::QueueLoad,
    &ledger::LedgerLoad,
    &rows::RowsLoad,
    &events::EventsLoad,
];

/// A writer's `number`th batch, counting from 1. That alone decides its rows.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Write {
    pub writer: usize,
    pub number: u64,
}

impl Write {
    /// A key of its own, whose loss nothing can hide, and its writer's, which gives maintenance work to do.
    fn keys(self) -> [String; 2] {
        [
            format!("w{}-{}", self.writer, self.number),
            format!("w{}", self.writer),
        ]
    }
}

pub(super) struct Row {
    /// A later row with this key replaces it.
    pub key: String,
    /// The line that the store is given.
    pub sent: String,
    /// What [`Handle::read`] gives for it.
    pub shown: String,
}

impl Row {
    fn verbatim(key: String, line: String) -> Row {
        Row {
            key,
            sent: line.clone(),
            shown: line,
        }
    }
}

pub(super) trait Workload: Sync {
    fn layout(&self) -> &'static str;
    fn rows(&self, write: Write) -> Vec<Row>;
    fn open(&self, disk: Disk, root: &Path) -> Box<dyn Handle>;

    fn takes_a_kernel_lock(&self, _: Order) -> bool {
        true
    }

    fn stores_at_once(&self) -> u64 {
        3
    }
}

/// One process's hold on a store.
pub(super) trait Handle {
    fn write(&mut self, batch: &Batch) -> Result<()>;
    fn read(&mut self) -> Result<Vec<String>>;
    fn settle(&mut self) -> Result<()>;

    fn maintain(&mut self, _choice: u64) -> Result<()> {
        self.settle()
    }

    /// Whether the store, which got these writes and had the files `before`, has settled as the model does.
    fn is_canonical(
        &mut self,
        writes: &[Write],
        before: &Files,
        after: &Files,
    ) -> Result<(), String>;
}

fn lines_sent(workload: &dyn Workload, writes: &[Write]) -> Vec<String> {
    writes
        .iter()
        .flat_map(|write| workload.rows(*write))
        .map(|row| row.sent)
        .collect()
}
