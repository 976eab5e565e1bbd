//! The row logs in the soak.

use std::path::Path;

use crashgate_model::rows as model;

use super::{Handle, Order, Row, Workload, Write, lines_sent};
use crate::rows::Store;
use crate::store::disk::Disk;
use crate::verify::subject::Files;
use crate::{Batch, Result};

const WORK: &str = "11111111-2222-4333-8444-555555555555";

pub(super) struct RowsLoad;

impl Workload for RowsLoad {
    fn layout(&self) -> &'static str {
        "rows"
    }

    fn rows(&self, Write { writer, number }: Write) -> Vec<Row> {
        let row = |key: String| {
            let members = format!(r#""sessionId":"w{writer}","requestId":"{key}","n":{number}"#);
            let sent = format!(r#"{{"version":1,"type":"request","workId":"{WORK}",{members}}}"#);
            Row {
                key,
                sent,
                shown: format!("{{{members}}}"),
            }
        };
        Write { writer, number }.keys().map(row).into()
    }

    fn open(&self, disk: Disk, root: &Path) -> Box<dyn Handle> {
        Box::new(Store::on(disk, root.into()).compacting_above(1.05, 100))
    }

    fn takes_a_kernel_lock(&self, order: Order) -> bool {
        !matches!(order, Order::Read)
    }

    /// Most kills leave a lease that stands for five seconds.
    fn stores_at_once(&self) -> u64 {
        80
    }
}

impl Handle for Store {
    fn write(&mut self, batch: &Batch) -> Result<()> {
        self.apply(batch).map(drop)
    }

    fn read(&mut self) -> Result<Vec<String>> {
        Ok(self
            .show(WORK)?
            .map(|summary| summary.rows("requests").to_vec())
            .unwrap_or_default())
    }

    fn maintain(&mut self, choice: u64) -> Result<()> {
        if choice.is_multiple_of(2) {
            self.recover()
        } else {
            Store::settle(self)
        }
        .map(drop)
    }

    fn settle(&mut self) -> Result<()> {
        Store::settle(self).map(drop)
    }

    fn is_canonical(&mut self, writes: &[Write], _: &Files, after: &Files) -> Result<(), String> {
        let mut expected = model::Works::default();
        for line in lines_sent(&RowsLoad, writes) {
            let record =
                model::Record::parse(line.as_bytes()).ok_or("the model refuses a record")?;
            expected.apply(&record.journal_path().unwrap_or_default(), &record);
        }
        let rebuilt =
            |works: &model::Works| works.by_id().get(WORK).map(|work| work.summary().rebuilt());
        if rebuilt(&model::Works::replay(after)) != rebuilt(&expected) {
            return Err("the journals do not replay to what was written".into());
        } else if Some(model::read_derived(after, WORK)?) != rebuilt(&expected) {
            return Err("the logs and the manifest are not what the journals give".into());
        }
        Ok(())
    }
}
