//! One pass over a queue: which lines survive, and the figures. Memory follows the number of keys.

use std::hash::BuildHasher;
use std::ops::Range;

use serde::Serialize;

use super::key::{Class, KeyReader};
use super::last::{KeyedRow, LastOfKey};
use crate::Result;
use crate::store::disk::{Disk, File, Lock};
use crate::store::jsonl::{self, OtherFormats, read_parts};

/// The original suggests compaction from this many rows, once half of them are superseded.
const RECOMMEND_FROM_ROWS: u64 = 5000;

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

/// The lines of one part of the file.
#[derive(Default)]
struct Part {
    keyed: Vec<KeyedRow>,
    keys: Vec<u8>,
    /// One for each other line.
    others: Vec<Run>,
}

impl Part {
    fn read(
        disk: &Disk,
        file: &File,
        range: Range<u64>,
        key: &[String],
        hash: impl Fn(&[u8]) -> u64,
    ) -> Result<(Part, u64)> {
        let mut part = Part::default();
        let reader = KeyReader::new(key);
        let lines = jsonl::for_each_line(disk, file, range, 0, OtherFormats::Refuse, |line| {
            let range = line.offset..line.offset + line.stored.len() as u64;
            match reader.classify(line.stored, &mut part.keys) {
                Class::Keyed => part.keyed.push(KeyedRow {
                    range,
                    key_end: part.keys.len(),
                    hash: 0,
                }),
                other => part.others.push(Run {
                    range,
                    damaged: other == Class::Damaged,
                }),
            }
            Ok(())
        })?;
        // To read a key just after it was written would wait for those writes.
        let mut key_start = 0;
        for row in &mut part.keyed {
            row.hash = hash(&part.keys[key_start..row.key_end]);
            key_start = row.key_end;
        }
        Ok((part, lines))
    }
}

impl Survey {
    pub(super) fn of(
        disk: &Disk,
        file: &File,
        len: u64,
        key: &[String],
        lock: Option<&Lock>,
    ) -> Result<Survey> {
        let mut survey = Survey {
            figures: Figures {
                bytes: len,
                ..Figures::default()
            },
            runs: Vec::new(),
        };
        let sizes = &disk.sizes;
        let mut last_of_key = LastOfKey::default();
        let hasher = foldhash::fast::RandomState::default();
        let hash = |key: &[u8]| hasher.hash_one(key);
        let read = |range| Part::read(disk, file, range, key, hash);
        let parts = jsonl::file_parts(disk, file, len, sizes.queue_part_bytes)?;
        read_parts(&parts, disk.sizes, read, |part| {
            lock.map_or(Ok(()), Lock::keep_alive)?;
            survey.figures.rows += part.keyed.len() as u64;
            last_of_key.add(&part.keys, &part.keyed, hash, sizes.lookups_per_group);
            part.others
                .into_iter()
                .for_each(|line| survey.keep(line, sizes.window_bytes));
            Ok(())
        })?;
        let Survey { figures, runs } = &mut survey;
        let survivors = last_of_key.into_ranges();
        figures.keys = survivors.len() as u64;
        figures.superseded = figures.rows - figures.keys - figures.keyless;
        runs.extend(survivors.map(|range| Run {
            range,
            damaged: false,
        }));
        runs.sort_unstable_by_key(|run| run.range.start);
        Ok(survey)
    }

    /// Counts a keyless or damaged line, which always survives.
    fn keep(&mut self, line: Run, window_bytes: u64) {
        self.figures.damaged += u64::from(line.damaged);
        self.figures.rows += u64::from(!line.damaged);
        self.figures.keyless += u64::from(!line.damaged);
        let continues = |run: &&mut Run| {
            (run.damaged, run.range.end + 1) == (line.damaged, line.range.start)
                && line.range.start - run.range.start < window_bytes
        };
        match self.runs.last_mut().filter(continues) {
            Some(run) => run.range.end = line.range.end,
            None => self.runs.push(line),
        }
    }

    /// Visits each surviving line as stored, with whether it is damaged.
    pub(super) fn for_each_survivor(
        &self,
        disk: &Disk,
        file: &File,
        mut visit: impl FnMut(&[u8], bool) -> Result<()>,
    ) -> Result<()> {
        let sizes = &disk.sizes;
        let mut rest = &self.runs[..];
        let mut window = Vec::new();
        while let Some(first) = rest.first() {
            let start = first.range.start;
            let is_near = |pair: &&[Run]| {
                pair[1].range.start - start < sizes.window_bytes
                    && pair[1].range.start - pair[0].range.end < sizes.gap_bytes
            };
            let near_count = 1 + rest.windows(2).take_while(is_near).count();
            let (near, far) = rest.split_at(near_count);
            rest = far;
            window.clear();
            disk.read_more(file, start..near[near.len() - 1].range.end, &mut window)?;
            for run in near {
                let bytes =
                    &window[(run.range.start - start) as usize..(run.range.end - start) as usize];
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

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW_BYTES: u64 = crate::store::sizes::Sizes::REAL.window_bytes;

    #[test]
    fn neighbours_of_one_kind_share_a_run_that_starts_within_one_window() {
        let mut survey = Survey {
            figures: Figures::default(),
            runs: Vec::new(),
        };
        let far = 10 + WINDOW_BYTES;
        let lines = [
            (10..19, false),
            (20..far - 1, false),
            (far..far + 1, false),
            (far + 2..far + 3, true),
        ];
        for (range, damaged) in lines
            .into_iter()
            .chain([(far + 5..far + 6, true), (far + 7..far + 8, true)])
        {
            survey.keep(Run { range, damaged }, WINDOW_BYTES);
        }
        let runs: Vec<_> = survey.runs.into_iter().map(|run| run.range).collect();
        assert_eq!(
            runs,
            [
                10..far - 1,
                far..far + 1,
                far + 2..far + 3,
                far + 5..far + 8
            ]
        );
    }

    #[test]
    #[cfg(feature = "verify")]
    fn survivors_close_together_within_one_window_are_fetched_by_one_read() {
        use crate::store::{disk::Open, probe::Probe, sizes::Sizes};
        let gap = Sizes::REAL.gap_bytes as usize;
        let per_window = WINDOW_BYTES as usize / 1024;
        for (rows, gap, reads) in [
            (2, gap - 1, 1),
            (2, gap, 2),
            (per_window, 1022, 1),
            (per_window + 1, 1022, 2),
        ] {
            let probe = Probe::new();
            probe.put("q", format!("{{}}{}", "\n".repeat(gap)).repeat(rows));
            let (file, stat) = probe
                .disk()
                .open(&probe.path("q"), Open::Read)
                .unwrap()
                .unwrap();
            let survey = Survey::of(&probe.disk(), &file, stat.len, &[], None).unwrap();
            probe.forget();
            survey
                .for_each_survivor(&probe.disk(), &file, |_, _| Ok(()))
                .unwrap();
            assert_eq!(probe.count(crashgate_vfs::Call::Read, "q"), reads);
        }
    }
}
