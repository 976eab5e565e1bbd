//! One pass over a queue: which lines survive, and the figures. Memory follows the number of keys.

use std::ops::Range;

use serde::Serialize;

use super::key::{Class, KeyReader};
use crate::Result;
use crate::disk::{Disk, File, Lock};

/// The original suggests compaction from this many rows, once half of them are superseded.
const RECOMMEND_FROM_ROWS: u64 = 5000;
/// Survivors that start within this distance of each other are fetched by one read.
const WINDOW_BYTES: u64 = 256 << 10;

/// What a queue holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Figures {
    /// The size of the file.
    pub bytes: u64,
    /// Lines that are JSON objects.
    pub rows: u64,
    /// Lines that are neither rows nor blank. They are never shown and never dropped.
    pub damaged: u64,
    /// Distinct keys.
    pub keys: u64,
    /// Rows that lack a key member. They are always shown and never dropped.
    pub keyless: u64,
    /// Rows that a later row of the same key replaces.
    pub superseded: u64,
}

impl Figures {
    /// Whether there are at least 5,000 rows and at least half of them are superseded.
    pub fn compaction_recommended(&self) -> bool {
        self.rows >= RECOMMEND_FROM_ROWS && self.superseded * 2 >= self.rows
    }
}

/// Neighbouring lines that survive, without the last one's LF.
struct Run {
    range: Range<u64>,
    damaged: bool,
}

pub(super) struct Survey {
    pub figures: Figures,
    /// In file order.
    runs: Vec<Run>,
}

impl Survey {
    pub(super) fn of(
        disk: &Disk,
        file: &File,
        len: u64,
        key: &[String],
        lock: Option<&Lock>,
    ) -> Result<Survey> {
        let mut figures = Figures { bytes: len, ..Figures::default() };
        let mut last_of_key = foldhash::HashMap::<Box<[u8]>, Range<u64>>::default();
        let (mut reader, mut runs) = (KeyReader::new(key), Vec::<Run>::new());
        disk.for_each_line(file, len, |line| {
            if let Some(lock) = lock.filter(|_| line.number.is_multiple_of(4096)) {
                lock.keep_alive()?;
            }
            let range = line.offset..line.offset + line.stored.len() as u64;
            let class = reader.classify(line.stored);
            let damaged = matches!(class, Class::Damaged);
            *if damaged { &mut figures.damaged } else { &mut figures.rows } += 1;
            if let Class::Keyed(key) = class {
                match last_of_key.get_mut(key) {
                    Some(last) => *last = range,
                    None => _ = last_of_key.insert(key.into(), range),
                }
                return Ok(());
            }
            figures.keyless += u64::from(!damaged);
            let continues = |run: &Run| run.damaged == damaged && run.range.end + 1 == range.start;
            match runs.last_mut().filter(|run| continues(run) && range.start - run.range.start < WINDOW_BYTES)
            {
                Some(run) => run.range.end = range.end,
                None => runs.push(Run { range, damaged }),
            }
            Ok(())
        })?;
        figures.keys = last_of_key.len() as u64;
        figures.superseded = figures.rows - figures.keys - figures.keyless;
        runs.extend(last_of_key.into_values().map(|range| Run { range, damaged: false }));
        runs.sort_unstable_by_key(|run| run.range.start);
        Ok(Survey { figures, runs })
    }

    /// Visits each surviving line as stored, with whether it is damaged.
    pub(super) fn for_each_survivor(
        &self,
        disk: &Disk,
        file: &File,
        mut visit: impl FnMut(&[u8], bool) -> Result<()>,
    ) -> Result<()> {
        let (mut rest, mut window) = (&self.runs[..], Vec::new());
        while let Some(first) = rest.first() {
            let start = first.range.start;
            let near;
            (near, rest) = rest.split_at(rest.partition_point(|run| run.range.start - start < WINDOW_BYTES));
            window.clear();
            disk.read_more(file, start..near[near.len() - 1].range.end, &mut window)?;
            for run in near {
                let bytes = &window[(run.range.start - start) as usize..(run.range.end - start) as usize];
                let mut line_start = 0;
                for line_end in memchr::memchr_iter(b'\n', bytes).chain([bytes.len()]) {
                    visit(&bytes[line_start..line_end], run.damaged)?;
                    line_start = line_end + 1;
                }
            }
        }
        Ok(())
    }
}
