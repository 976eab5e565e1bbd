//! The row logs in the soak.

use std::collections::BTreeSet;

use crashgate_gate::{Mount, Record, Result, Soak, SoakWrite};
use crashgate_model::rows as model;

use super::{Op, RowsSubject, WORK, Writers};
use crate::subjects::{batch_of, lines_sent};

impl Soak for RowsSubject {
    /// Most kills leave a lease that stands for five seconds.
    const STORES_AT_ONCE: u64 = 80;
    const LOCKS_TO_READ: bool = false;

    fn for_soak() -> Self {
        RowsSubject {
            waste_bytes: 100,
            waste_ratio: 1.05,
            ..RowsSubject::DEFAULT
        }
    }

    fn records(write: SoakWrite) -> Vec<Record> {
        let SoakWrite { writer, number } = write;
        let record = |key: String| {
            let members = format!(r#""sessionId":"w{writer}","requestId":"{key}","n":{number}"#);
            Record {
                key,
                sent: format!(r#"{{"version":1,"type":"request","workId":"{WORK}",{members}}}"#),
                shown: format!("{{{members}}}"),
            }
        };
        write.keys().map(record).into()
    }

    fn write(&self, records: &[Record]) -> Op {
        Op::Apply {
            lines: batch_of(records),
            per_commit: 1,
            writer: 0,
        }
    }

    fn maintenance(&self, choice: u64) -> Op {
        if choice.is_multiple_of(2) {
            Op::Recover
        } else {
            Op::Settle
        }
    }

    fn read_records(&self, writers: &mut Writers) -> Result<Vec<String>> {
        let summary = writers.stores[0].show(WORK)?;
        Ok(summary.map_or(Vec::new(), |summary| summary.rows("requests").to_vec()))
    }

    fn is_explained_by(&self, writes: &[SoakWrite], settled: &Mount) -> Result<(), String> {
        let mut written = model::Works::default();
        for line in lines_sent::<Self>(writes) {
            let record =
                model::Record::parse(line.as_bytes()).ok_or("the model refuses a record")?;
            written.apply(&record.journal_path().unwrap_or_default(), &record);
        }
        let of_work = |works: &model::Works| works.by_id().get(WORK).map(|it| sorted(it.summary()));
        let expected = of_work(&written);
        let files = settled.files(|_| true)?;
        if of_work(&model::Works::replay(&files)) != expected {
            return Err("the journals do not replay to what was written".into());
        }
        let stored = model::read_summary(&files, WORK)?;
        if Some(sorted(&stored)) != expected {
            return Err("the logs do not hold what was written".into());
        }
        if model::read_derived(&files, WORK)? != stored.rebuilt() {
            return Err("the logs and the manifest are not settled".into());
        }
        Ok(())
    }
}

/// The rows of each log. Their stored order is that in which the writers happened to take turns.
fn sorted(summary: &model::Summary) -> Vec<BTreeSet<String>> {
    let of_log = |log| summary.rows(log).into_iter().map(|row| row.json).collect();
    model::Log::ALL.into_iter().map(of_log).collect()
}
