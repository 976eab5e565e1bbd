//! One generation of one row log, and the index of where each key's last line lies.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::manifest::Entry;
use super::{FILE_MODE, Store};
use crate::store::disk::{File, Lock, Open, Stat};
use crate::store::jsonl::{self, Line, OtherFormats, as_text};
use crate::{Error, Result};

pub(super) const LOGS_DIR: &str = "rows";

/// Keys in the order of their first appearance.
pub(super) type ByKey<T> = IndexMap<String, T, foldhash::fast::RandomState>;

/// Renews the lease now and then, in a loop over rows that has reached number `count`.
pub(super) fn keep_alive(lock: Option<&Lock>, count: u64) -> Result<()> {
    match lock {
        Some(lock) if count.is_multiple_of(64) => lock.keep_alive(),
        _ => Ok(()),
    }
}

/// Where a key's last line lies in its log.
pub(super) struct Position {
    offset: u64,
    /// Without the LF.
    len: u32,
    /// Kept here so that the manifest can be made without reading unchanged rows.
    pub links: Option<Box<str>>,
}

pub(super) struct Index {
    pub generation: u64,
    pub positions: ByKey<Position>,
    /// How much of the file it covers.
    pub bytes: u64,
    /// The bytes of each key's last line.
    pub live_bytes: u64,
    lines: u64,
    /// The file as it was when the index was last brought up to date.
    seen: Stat,
}

impl Index {
    fn new(generation: u64, seen: Stat) -> Index {
        Index {
            generation,
            positions: ByKey::default(),
            bytes: 0,
            live_bytes: 0,
            lines: 0,
            seen,
        }
    }

    /// Whether the file can only have been appended to since.
    fn still_describes(&self, entry: Entry, now: Stat) -> bool {
        let is_same_file = self.generation == entry.generation && self.seen.inode == now.inode;
        let has_grown = entry.bytes > self.bytes;
        let is_untouched = entry.bytes == self.bytes && now.modified_ns == self.seen.modified_ns;
        is_same_file && (has_grown || is_untouched)
    }

    fn record(&mut self, key: String, position: Position) {
        self.live_bytes += u64::from(position.len) + 1;
        if let Some(superseded) = self.positions.insert(key, position) {
            self.live_bytes -= u64::from(superseded.len) + 1;
        }
    }
}

/// A log that is open for writing.
pub(super) struct Log<'a> {
    store: &'a Store,
    number: usize,
    file: File,
    pub index: Index,
    unwritten: Vec<u8>,
}

impl Store {
    pub(super) fn log_path(&self, dir: &Path, log: usize, generation: u64) -> PathBuf {
        dir.join(format!(
            "{LOGS_DIR}/{}.{generation}.jsonl",
            self.schema.logs[log]
        ))
    }

    /// The log number and generation of each file in the work at `dir`, oldest generation first.
    pub(super) fn log_files(&self, dir: &Path) -> Result<Vec<(usize, u64)>> {
        let parse = |name: &String| {
            let (log, digits) = name.strip_suffix(".jsonl")?.split_once('.')?;
            let generation = digits
                .parse()
                .ok()
                .filter(|generation: &u64| generation.to_string() == digits);
            self.schema.number(log).zip(generation)
        };
        let mut files: Vec<_> = self
            .disk
            .list(&dir.join(LOGS_DIR))?
            .iter()
            .filter_map(parse)
            .collect();
        files.sort_unstable();
        Ok(files)
    }

    /// Opens a log that must hold what `entry` commits.
    pub(super) fn open_committed(
        &self,
        dir: &Path,
        log: usize,
        entry: Entry,
        how: Open,
    ) -> Result<(File, Stat)> {
        let path = self.log_path(dir, log, entry.generation);
        let (file, stat) = self
            .disk
            .open(&path, how)?
            .ok_or_else(|| Error::damaged(&path, "it is missing"))?;
        if stat.len < entry.bytes {
            return Err(Error::damaged(
                &path,
                format!("it has {} of its {} bytes", stat.len, entry.bytes),
            ));
        }
        Ok((file, stat))
    }

    /// Visits the rows in a committed range. A line that `visit` rejects is damage.
    pub(super) fn for_each_row(
        &self,
        file: &File,
        range: std::ops::Range<u64>,
        lines_before: u64,
        lock: Option<&Lock>,
        mut visit: impl FnMut(Line<'_>, &str) -> Result<(), String>,
    ) -> Result<()> {
        let damaged = |line, cause| Error::damaged(&file.path, format!("line {line}: {cause}"));
        if !range.is_empty() && self.disk.read_range(file, range.end - 1..range.end)? != b"\n" {
            return Err(Error::damaged(
                &file.path,
                "the committed bytes do not end in a newline",
            ));
        }
        let scanned = jsonl::for_each_line(
            &self.disk,
            file,
            range,
            lines_before,
            OtherFormats::ReadAsDamage,
            |line| {
                keep_alive(lock, line.number)?;
                as_text(line.content())
                    .and_then(|row| visit(line, row))
                    .map_err(|cause| damaged(line.number, cause))
            },
        );
        scanned.map(drop).map_err(|error| match error {
            Error::Line { line, cause, .. } => damaged(line, cause),
            other => other,
        })
    }
}

impl<'a> Log<'a> {
    /// Opens a committed log, and checks the lines that `cached` does not cover.
    pub(super) fn open(
        store: &'a Store,
        dir: &Path,
        number: usize,
        entry: Entry,
        cached: Option<Index>,
        lock: Option<&Lock>,
    ) -> Result<Log<'a>> {
        let how = if lock.is_some() {
            Open::Append
        } else {
            Open::Read
        };
        let (file, stat) = store.open_committed(dir, number, entry, how)?;
        let cached = cached.filter(|index| index.still_describes(entry, stat));
        let mut index = cached.unwrap_or_else(|| Index::new(entry.generation, stat));
        let schema = &store.schema;
        let unread = index.bytes..entry.bytes;
        store.for_each_row(&file, unread, index.lines, lock, |line, row| {
            let key = schema.checked_key(number, row)?;
            let links = schema.extras.links(schema.logs[number], row);
            index.record(
                key,
                Position {
                    offset: line.offset,
                    len: line.stored.len() as u32,
                    links,
                },
            );
            index.lines = line.number;
            Ok(())
        })?;
        index.bytes = entry.bytes;
        index.seen = stat;
        if index.positions.len() as u64 != entry.rows {
            let cause = format!(
                "it has {} rows, and its manifest says {}",
                index.positions.len(),
                entry.rows
            );
            return Err(Error::damaged(&file.path, cause));
        }
        Ok(Log {
            store,
            number,
            file,
            index,
            unwritten: Vec::new(),
        })
    }

    /// Creates a generation, with the access rights of the generation `predecessor` if there is one.
    pub(super) fn create(
        store: &'a Store,
        dir: &Path,
        number: usize,
        generation: u64,
        predecessor: Option<u64>,
    ) -> Result<Log<'a>> {
        let path = |generation| store.log_path(dir, number, generation);
        let file = match predecessor {
            Some(predecessor) => {
                store
                    .disk
                    .create_like(&path(generation), &path(predecessor), FILE_MODE)?
            }
            None => store.disk.create(&path(generation), FILE_MODE)?,
        };
        let index = Index::new(generation, store.disk.stat_file(&file)?);
        Ok(Log {
            store,
            number,
            file,
            index,
            unwritten: Vec::new(),
        })
    }

    pub(super) fn entry(&self) -> Entry {
        let Index {
            generation,
            bytes,
            ref positions,
            ..
        } = self.index;
        Entry {
            generation,
            bytes,
            rows: positions.len() as u64,
        }
    }

    /// Syncs lines that another program wrote, and may not have synced.
    pub(super) fn adopt(&self) -> Result<()> {
        self.store.disk.sync_file(&self.file, "rows.adopt")
    }

    /// Cuts off what an unfinished commit left.
    pub(super) fn cut_tail(&mut self, lock: &Lock) -> Result<()> {
        let disk = &self.store.disk;
        if self.index.seen.len > self.index.bytes {
            disk.begin("rows.tail-repair", &self.file.path)?;
            lock.confirm()?;
            disk.truncate(&self.file, self.index.bytes)?;
            self.index.seen = disk.stat_file(&self.file)?;
        }
        Ok(())
    }

    /// The current line of `key`. It is checked again, since the index may be older than some damage.
    pub(super) fn row(&self, key: &str) -> Result<Option<String>> {
        let Some(&Position { offset, len, .. }) = self.index.positions.get(key) else {
            return Ok(None);
        };
        let Store { disk, schema, .. } = self.store;
        let bytes = disk.read_range(&self.file, offset..offset + u64::from(len))?;
        match String::from_utf8(bytes) {
            Ok(row) if schema.checked_key(self.number, &row).as_deref() == Ok(key) => Ok(Some(row)),
            _ => Err(Error::damaged(
                &self.file.path,
                format!("the row at byte {offset} has changed"),
            )),
        }
    }

    /// Visits the current line of each key.
    pub(super) fn for_each_live(
        &self,
        lock: &Lock,
        mut visit: impl FnMut(&str, &str) -> Result<()>,
    ) -> Result<()> {
        for (count, key) in (1..).zip(self.index.positions.keys()) {
            keep_alive(Some(lock), count)?;
            self.row(key)?.map_or(Ok(()), |row| visit(key, &row))?;
        }
        Ok(())
    }

    pub(super) fn push(&mut self, key: &str, row: &str, lock: &Lock) -> Result<()> {
        if self.unwritten.len() + row.len() >= self.store.disk.sizes.log_write_bytes {
            self.flush(lock)?;
        }
        let schema = &self.store.schema;
        let links = schema.extras.links(schema.logs[self.number], row);
        self.index.record(
            key.into(),
            Position {
                offset: self.index.bytes,
                len: row.len() as u32,
                links,
            },
        );
        self.index.bytes += row.len() as u64 + 1;
        self.index.lines += 1;
        self.unwritten.extend_from_slice(row.as_bytes());
        self.unwritten.push(b'\n');
        Ok(())
    }

    fn flush(&mut self, lock: &Lock) -> Result<()> {
        let disk = &self.store.disk;
        for bytes in self.unwritten.chunks(disk.sizes.log_write_bytes) {
            // Each time: a write takes long enough for the lease to pass to another program.
            lock.confirm()?;
            disk.write(&self.file, bytes)?;
        }
        self.unwritten.clear();
        Ok(())
    }

    /// Makes the pushed rows durable, as they must be before a manifest counts them.
    pub(super) fn sync(&mut self, lock: &Lock) -> Result<()> {
        self.flush(lock)?;
        self.store.disk.sync_file(&self.file, "rows.log")?;
        self.index.seen = self.store.disk.stat_file(&self.file)?;
        if self.index.seen.len != self.index.bytes {
            return Err(Error::busy(
                &self.file.path,
                "a process that ignores the lock wrote to it",
            ));
        }
        Ok(())
    }
}
