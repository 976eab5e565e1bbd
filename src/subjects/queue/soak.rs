//! The queue in the soak.

use crashgate_gate::compare::excerpt;
use crashgate_gate::{Layout, Mount, Record, Result, Soak, SoakWrite};

use super::{Op, QueueSubject};
use crate::queue::Queue;
use crate::subjects::{batch_of, lines_sent};

impl Soak for QueueSubject {
    fn for_soak() -> Self {
        QueueSubject::keyed_by(&["id"])
    }

    fn records(write: SoakWrite) -> Vec<Record> {
        let record = |key: String| {
            let line = format!(r#"{{"id":"{key}","n":{}}}"#, write.number);
            Record::verbatim(key, line)
        };
        write.keys().map(record).into()
    }

    fn write(&self, records: &[Record]) -> Op {
        Op::Append(batch_of(records))
    }

    fn maintenance(&self, _: u64) -> Op {
        Op::Compact
    }

    fn read_records(&self, store: &mut Queue) -> Result<Vec<String>> {
        self.observe(store)
    }

    /// The order of the lines is the scheduler's choice, and a kill may leave the start of one.
    fn is_explained_by(&self, writes: &[SoakWrite], settled: &Mount) -> Result<(), String> {
        let sent = lines_sent::<Self>(writes);
        let is_whole_or_torn =
            |line: &[u8]| sent.iter().any(|row| row.as_bytes().starts_with(line));
        let file = Self::file(settled)?.unwrap_or_default();
        let mut lines = file.split(|&byte| byte == b'\n');
        match lines.find(|line| !is_whole_or_torn(line)) {
            Some(line) => Err(format!("no write explains the line {}", excerpt(line))),
            None => Ok(()),
        }
    }
}
