//! The queue in the soak.

use std::path::Path;

use crashgate_model::queue as model;

use super::{Handle, Row, Workload, Write, lines_sent};
use crate::queue::Queue;
use crate::store::disk::Disk;
use crate::verify::subject::Files;
use crate::verify::violation::{excerpt, same_files};
use crate::{Batch, Result};

const FILE: &str = "queue.jsonl";
const KEY: [&str; 1] = ["id"];

pub(super) struct QueueLoad;

impl Workload for QueueLoad {
    fn layout(&self) -> &'static str {
        "queue"
    }

    fn rows(&self, write: Write) -> Vec<Row> {
        let row = |key: String| {
            Row::verbatim(
                key.clone(),
                format!(r#"{{"id":"{key}","n":{}}}"#, write.number),
            )
        };
        write.keys().map(row).into()
    }

    fn open(&self, disk: Disk, root: &Path) -> Box<dyn Handle> {
        Box::new(Queue::on(disk, root.join(FILE)).keyed_by(KEY))
    }
}

impl Handle for Queue {
    fn write(&mut self, batch: &Batch) -> Result<()> {
        self.append(batch).map(drop)
    }

    fn read(&mut self) -> Result<Vec<String>> {
        Queue::read(self)
    }

    fn settle(&mut self) -> Result<()> {
        self.compact().map(drop)
    }

    fn is_canonical(
        &mut self,
        writes: &[Write],
        before: &Files,
        after: &Files,
    ) -> Result<(), String> {
        // The order of the writers' lines is the scheduler's choice, so the model starts from the file.
        let mut model = model::Queue::new(before.get(FILE).cloned(), &KEY);
        model.compact();
        let (bytes, sent) = (
            model.file().unwrap_or_default(),
            lines_sent(&QueueLoad, writes),
        );
        let is_whole_or_torn =
            |line: &&[u8]| sent.iter().any(|row| row.as_bytes().starts_with(line));
        if let Some(line) = bytes
            .split(|&byte| byte == b'\n')
            .find(|line| !is_whole_or_torn(line))
        {
            return Err(format!("no write explains the line {}", excerpt(line)));
        }
        let data = after
            .iter()
            .filter(|(path, _)| *path == FILE)
            .map(|(path, it)| (path.clone(), it.clone()));
        same_files(&Files::from([(FILE.into(), bytes.into())]), &data.collect())
    }
}
