//! The journals: the primary data, from which every row can be made again.
//!
//! One journal can hold several works, so a work's lock does not cover it. Our processes also take
//! the kernel lock on the journals' folder, always after the work's and only for a moment.

use std::collections::BTreeMap;
use std::path::PathBuf;

use indexmap::IndexMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::rules::Record;
use super::{FILE_MODE, Store};
use crate::store::disk::{AppendSites, Kind, Lock, Open, Sharing, TEMPORARY_SUFFIX};
use crate::store::json::{LINE_BYTES_MAX, Object, as_text};
use crate::{Error, Result};

const JOURNALS: &str = "work-attribution";
const EXTENSION: &str = ".jsonl";
const NAME_BYTES_MAX: usize = 255 - TEMPORARY_SUFFIX.len();
const DAMAGE_EXAMPLES_MAX: usize = 10;
const APPEND: AppendSites = AppendSites {
    append: "rows.append",
    torn_tail: "rows.torn-journal",
    newline: "rows.newline",
};
/// What `encodeURIComponent` escapes.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'!')
    .remove(b'~')
    .remove(b'*')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')');

/// A record on its way in, and the name of its journal.
pub(super) struct Incoming {
    pub record: Record,
    journal: String,
}

/// Which records to read from the journals.
#[derive(Clone, Copy, Default)]
pub(super) struct Selection<'a> {
    pub work: Option<&'a str>,
    pub modified_since_ms: Option<i64>,
    /// Whether to leave the disk as it is. Otherwise what is read is synced, since rows will rest on it.
    pub dry_run: bool,
}

/// Records by work, in replay order.
#[derive(Default)]
pub(super) struct Replay {
    pub works: BTreeMap<String, Vec<Record>>,
    /// Whether some journal was too old to be read.
    pub skipped_older: bool,
    pub damaged_lines: u64,
    pub damage: Vec<String>,
}

impl Replay {
    pub(super) fn take(&mut self, work: &str) -> Vec<Record> {
        self.works.remove(work).unwrap_or_default()
    }
}

impl Store {
    pub(super) fn journals(&self) -> PathBuf {
        self.root.join(JOURNALS)
    }

    /// Checks a line as it will be journalled, which is as JavaScript would print it.
    pub(super) fn admit(&self, line: &str) -> Result<Incoming, String> {
        let text = Object::parse(line)
            .map_err(|syntax| syntax.to_string())?
            .to_string();
        if text.len() > LINE_BYTES_MAX {
            return Err(format!(
                "longer than the limit of {} MiB",
                LINE_BYTES_MAX >> 20
            ));
        }
        let record = self.schema.record(text)?;
        let session = record
            .session
            .decode()
            .ok_or("sessionId holds a lone surrogate")?;
        let journal = format!("{}{EXTENSION}", utf8_percent_encode(&session, ESCAPED));
        if journal.len() > NAME_BYTES_MAX {
            let limit = NAME_BYTES_MAX - EXTENSION.len();
            return Err(format!(
                "sessionId is longer than the limit of {limit} bytes once percent-encoded"
            ));
        }
        Ok(Incoming { record, journal })
    }

    /// Durably adds records to their sessions' journals.
    pub(super) fn journal(&self, batch: &[&Incoming], lock: &Lock) -> Result<()> {
        let mut lines: IndexMap<&str, String> = IndexMap::new();
        for Incoming { record, journal } in batch {
            lines
                .entry(journal)
                .or_default()
                .extend([&record.text, "\n"]);
        }
        let dir = self.journals();
        let _journals = self.disk.lock_dir(&dir, Sharing::Exclusive)?;
        lines.iter().try_for_each(|(name, lines)| {
            self.disk
                .append_lines(&dir.join(name), lines.as_bytes(), FILE_MODE, lock, &APPEND)
        })
    }

    /// Reads the top-level journals, then those in `transitions`, each in the order of their names.
    pub(super) fn replay(&self, selection: Selection<'_>, lock: Option<&Lock>) -> Result<Replay> {
        let (disk, top, mut replay) = (&self.disk, self.journals(), Replay::default());
        if disk.stat(&top)?.is_none() {
            return Ok(replay);
        }
        let _journals = disk.lock_dir(&top, Sharing::Shared)?;
        for dir in [top.clone(), top.join("transitions")] {
            let mut relied_on = false;
            for name in disk.list(&dir)? {
                if name.ends_with(EXTENSION) {
                    relied_on |= self.read_journal(dir.join(name), selection, lock, &mut replay)?;
                } else if let Some(target) = name
                    .strip_suffix(TEMPORARY_SUFFIX)
                    .filter(|_| !selection.dry_run)
                {
                    disk.sweep_temporary(&dir.join(target))?;
                }
            }
            if relied_on {
                disk.sync_dir(&dir, "rows.replay")?;
                if dir != top {
                    disk.sync_dir(&top, "rows.replay")?;
                }
            }
        }
        Ok(replay)
    }

    /// True if it synced the journal.
    fn read_journal(
        &self,
        path: PathBuf,
        selection: Selection<'_>,
        lock: Option<&Lock>,
        replay: &mut Replay,
    ) -> Result<bool> {
        let modified_ms = self
            .disk
            .stat(&path)?
            .filter(|stat| stat.kind == Kind::File)
            .map(|it| it.modified_ms());
        let wanted = modified_ms.is_some() && modified_ms >= selection.modified_since_ms;
        replay.skipped_older |= !wanted;
        let opened = if wanted {
            self.disk.open(&path, Open::Read)?
        } else {
            None
        };
        let Some((file, stat)) = opened else {
            return Ok(false);
        };
        let mut selected = false;
        self.disk.for_each_line(&file, stat.len, |line| {
            super::keep_alive(lock, line.number)?;
            match as_text(line.content()).and_then(|text| self.schema.record(text.into())) {
                Ok(record) if selection.work.is_some_and(|work| work != record.work) => {}
                Ok(record) => {
                    selected = true;
                    replay
                        .works
                        .entry(record.work.clone())
                        .or_default()
                        .push(record);
                }
                Err(cause) => {
                    replay.damaged_lines += 1;
                    if replay.damage.len() < DAMAGE_EXAMPLES_MAX {
                        let file = path.display().to_string();
                        replay.damage.push(
                            Error::Line {
                                file,
                                line: line.number,
                                cause,
                            }
                            .to_string(),
                        );
                    }
                }
            }
            Ok(())
        })?;
        // A writer may have been killed between its write and its sync.
        let relied_on = selected && !selection.dry_run;
        if relied_on {
            self.disk.sync_file(&file, "rows.replay")?;
        }
        Ok(relied_on)
    }
}
