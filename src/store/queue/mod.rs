//! The keyed queue: one JSON Lines file in which the last row of each key wins.
//!
//! - An append commits row by row, and is durable when it returns.
//! - A compaction commits by one rename. A crash leaves the old file or the new one.
//! - Kept lines are copied, never printed anew. Damaged lines are kept too.

mod doctor;
mod key;
mod last;
mod survey;
#[cfg(test)]
#[cfg(feature = "verify")]
mod tests;

use std::io::Write;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use doctor::Diagnosis;
use serde::Serialize;
pub use survey::Figures;
use survey::Survey;

use crate::store::disk::{Disk, File, Lock, Open, Sharing, Stat, parent};
use crate::store::json::scan_object;
use crate::store::jsonl::OtherFormats;
use crate::store::jsonl::{self, AppendSites};
use crate::store::jsonl::{BOM, TELLING_LINES, refuse_other_formats};
use crate::store::lease::LeaseKind;
use crate::{Batch, Error, Result};

pub(crate) const DEFAULT_KEY: [&str; 3] = ["source", "model", "hour_start"];
pub(crate) const LEASE_NAME: &str = "sync.lock";
/// Why a compaction is refused whose result no reader would take.
const DAMAGE_FIRST: &str = "compacting it would put a damaged line first, and make the whole file look like \
    another format; mend or remove that line, which `crashgate queue doctor` names";
const FILE_MODE: u32 = 0o666;
const APPEND: AppendSites = AppendSites {
    append: "queue.append",
    torn_tail: "queue.torn-tail",
    newline: "queue.newline",
};
/// How often a compaction starts over because the file grew under it.
const COMPACTION_ATTEMPTS_MAX: usize = 3;

/// A queue file. It holds nothing open, so any number of handles and processes may share one.
#[derive(Clone)]
pub struct Queue {
    disk: Disk,
    path: PathBuf,
    key: Vec<String>,
}

/// What an append stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Appended {
    /// Rows added.
    pub appended: u64,
    /// Invalid lines passed over, with [`Batch::skip_invalid`].
    pub skipped: u64,
}

/// What a compaction found and reclaimed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Compaction {
    /// False when nothing was superseded, so that the file stays as it is.
    pub changed: bool,
    /// The queue as it was found.
    pub before: Figures,
    /// Its size afterwards.
    pub bytes_after: u64,
}

impl Queue {
    /// The queue in the file at `path`, keyed by `source`, `model` and `hour_start`.
    /// A missing file is an empty queue.
    pub fn at(path: impl Into<PathBuf>) -> Queue {
        Queue::on(Disk::real(), path.into())
    }

    pub(crate) fn on(disk: Disk, path: PathBuf) -> Queue {
        Queue {
            disk,
            path,
            key: DEFAULT_KEY.map(String::from).into(),
        }
    }

    /// Sets the top-level members whose values make a row's key.
    pub fn keyed_by(self, members: impl IntoIterator<Item = impl Into<String>>) -> Queue {
        Queue {
            key: members.into_iter().map(Into::into).collect(),
            ..self
        }
    }

    /// Sets how long to wait for another process. The default is a minute.
    pub fn waiting(mut self, patience: Duration) -> Queue {
        self.disk.patience = patience;
        self
    }

    /// Adds rows, creating the file and its folders if they are missing. No rows change nothing.
    pub fn append(&self, batch: &Batch) -> Result<Appended> {
        let (rows, skipped) = batch.validate(|row| {
            scan_object(row, |_, _| {})
                .map(|_| row)
                .map_err(|e| e.to_string())
        })?;
        let lines: String = rows.iter().flat_map(|row| [row, "\n"]).collect();
        if rows.is_empty() {
            return Ok(Appended {
                appended: 0,
                skipped,
            });
        }
        if self.disk.stat(&self.path)?.is_none() {
            self.disk.make_dir(parent(&self.path), 0o777)?;
        }
        let (target, lock) = self.lock()?;
        jsonl::append(
            &self.disk,
            &target,
            lines.as_bytes(),
            FILE_MODE,
            &lock,
            &APPEND,
        )?;
        Ok(Appended {
            appended: rows.len() as u64,
            skipped,
        })
    }

    /// The current rows, in the order of their last appearance, as they were written.
    pub fn read(&self) -> Result<Vec<String>> {
        let mut rows = Vec::new();
        self.for_each_row(|row| {
            rows.push(String::from_utf8_lossy(row).into_owned());
            Ok(())
        })?;
        Ok(rows)
    }

    /// Writes what [`read`](Queue::read) returns to `out` as JSON Lines, without holding it all.
    pub fn read_into(&self, mut out: impl Write) -> Result<Figures> {
        self.for_each_row(|row| {
            out.write_all(row)
                .and_then(|()| out.write_all(b"\n"))
                .map_err(Error::io("print", &self.path))
        })
    }

    /// Counts the rows, keys and damaged lines.
    pub fn figures(&self) -> Result<Figures> {
        Ok(self
            .survey()?
            .map(|(_, survey)| survey.figures)
            .unwrap_or_default())
    }

    /// Checks every row, superseded ones too, against TokenTracker's rules for token counts.
    pub fn doctor(&self) -> Result<Diagnosis> {
        let mut diagnosis = Diagnosis::default();
        if let Some((file, len)) = self.snapshot()? {
            diagnosis.figures = Survey::of(&self.disk, &file, len, &self.key, None)?.figures;
            jsonl::for_each_line(&self.disk, &file, 0..len, 0, OtherFormats::Refuse, |line| {
                diagnosis.examine(line);
                Ok(())
            })?;
        }
        Ok(diagnosis)
    }

    /// Says what [`compact`](Queue::compact) would do, and changes nothing.
    pub fn plan_compaction(&self) -> Result<Compaction> {
        let Some((file, survey)) = self.survey()? else {
            return Ok(Compaction::default());
        };
        self.compacted(&file, survey, |_| Ok(()))
    }

    /// Drops superseded rows and blank lines. With nothing superseded, the file is not rewritten.
    pub fn compact(&self) -> Result<Compaction> {
        if self.disk.stat(&self.path)?.is_none() {
            return Ok(Compaction::default());
        }
        let (target, lock) = self.lock()?;
        for _ in 0..COMPACTION_ATTEMPTS_MAX {
            if let ControlFlow::Break(compaction) = self.try_compact(&target, &lock)? {
                // Even with no change: a killed compaction may have renamed and not synced.
                self.disk.sync_dir(parent(&target), "queue.compact")?;
                return Ok(compaction);
            }
        }
        Err(Error::busy(
            &target,
            "a process that ignores the lock keeps writing to it",
        ))
    }

    fn try_compact(&self, target: &Path, lock: &Lock) -> Result<ControlFlow<Compaction>> {
        let disk = &self.disk;
        let Some((file, stat)) = disk.open(target, Open::Read)? else {
            return Ok(ControlFlow::Break(Compaction::default()));
        };
        let survey = Survey::of(disk, &file, stat.len, &self.key, Some(lock))?;
        if survey.figures.superseded == 0 {
            disk.sweep_temporary(target)?;
            disk.sync_file(&file, "queue.unchanged")?;
            return self
                .compacted(&file, survey, |_| Ok(()))
                .map(ControlFlow::Break);
        }
        disk.begin("queue.compact", target)?;
        let mut replacement = disk.begin_replacement(target, FILE_MODE, "queue.compact")?;
        let compaction = self.compacted(&file, survey, |bytes| replacement.write(bytes))?;
        replacement.sync()?;
        // No defence against a writer that ignores the lock, but it leaves that writer a far smaller window.
        let is_as_read = |now: Stat| now.inode == stat.inode && now.len == stat.len;
        if !disk.stat(target)?.is_some_and(is_as_read) {
            return Ok(ControlFlow::Continue(()));
        }
        replacement.commit(lock)?;
        Ok(ControlFlow::Break(compaction))
    }

    /// Passes the compacted file to `write`, if it would differ.
    fn compacted(
        &self,
        file: &File,
        survey: Survey,
        mut write: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<Compaction> {
        let changed = survey.figures.superseded > 0;
        let mut bytes_after = if changed { 0 } else { survey.figures.bytes };
        if changed {
            // As much of the start as a reader judges the format by.
            let mut head = Vec::new();
            let mut head_lines = 0;
            survey.for_each_survivor(&self.disk, file, |line, _| {
                // At the very start, a damaged line's U+FEFF would pass for a byte order mark.
                let guard: &[u8] = if bytes_after == 0 && line.starts_with(BOM) {
                    b"\n"
                } else {
                    b""
                };
                bytes_after += (guard.len() + line.len() + 1) as u64;
                if head_lines < TELLING_LINES || (head.len() as u64) < self.disk.sizes.piece_bytes {
                    head.extend([guard, line, b"\n"].concat());
                    head_lines += 1;
                }
                [guard, line, b"\n"].into_iter().try_for_each(&mut write)
            })?;
            refuse_other_formats("", &head)
                .map_err(|_| Error::refused(&self.path, DAMAGE_FIRST))?;
        }
        Ok(Compaction {
            changed,
            before: survey.figures,
            bytes_after,
        })
    }

    fn for_each_row(&self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<Figures> {
        let Some((file, survey)) = self.survey()? else {
            return Ok(Figures::default());
        };
        survey.for_each_survivor(&self.disk, &file, |line, damaged| {
            if damaged {
                Ok(())
            } else {
                visit(line.strip_suffix(b"\r").unwrap_or(line))
            }
        })?;
        Ok(survey.figures)
    }

    fn survey(&self) -> Result<Option<(File, Survey)>> {
        let Some((file, len)) = self.snapshot()? else {
            return Ok(None);
        };
        let survey = Survey::of(&self.disk, &file, len, &self.key, None)?;
        Ok(Some((file, survey)))
    }

    /// The file and its length between two writes. Those bytes never change, so the lock can go.
    fn snapshot(&self) -> Result<Option<(File, u64)>> {
        let target = self.disk.resolve(&self.path)?;
        if self.disk.stat(&target)?.is_none() {
            return Ok(None);
        }
        let _lock = self.disk.lock_dir(parent(&target), Sharing::Shared)?;
        Ok(self
            .disk
            .open(&target, Open::Read)?
            .map(|(file, stat)| (file, stat.len)))
    }

    /// Returns the real file, and the right to write to it.
    ///
    /// The original looks for the lease beside whichever name it was given. So if ours is a link into
    /// another folder, both folders are locked.
    fn lock(&self) -> Result<(PathBuf, Lock)> {
        let disk = &self.disk;
        let lock = |dir: &Path| disk.lock(dir, &dir.join(LEASE_NAME), LeaseKind::Queue);
        let target = disk.resolve(&self.path)?;
        let mut dirs = [parent(&self.path), parent(&target)];
        if target == self.path || disk.is_same_file(dirs[0], dirs[1])? {
            return Ok((target, lock(parent(&self.path))?));
        }
        // In an order that every process agrees on, or links that cross could make two wait for each other.
        let inode = |dir| Ok::<_, Error>(disk.stat(dir)?.map(|stat| stat.inode));
        if inode(dirs[0])? > inode(dirs[1])? {
            dirs.reverse();
        }
        let both = lock(dirs[0])?.and(lock(dirs[1])?);
        Ok((target, both))
    }
}
