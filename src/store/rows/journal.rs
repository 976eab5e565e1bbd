//! The journals: the primary data, from which every row can be made again.
//!
//! One journal can hold several works, so a work's lock does not cover it. Our processes also take
//! the kernel lock on the journals' folder, always after the work's and only for a moment.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::extents::Extents;
use super::log::keep_alive;
use super::rules::Record;
use super::stamp::{Stamp, Stats};
use super::{FILE_MODE, Store};
use crate::store::disk::{Kind, Lock, Open, Sharing, TEMPORARY_SUFFIX};
use crate::store::json::{Object, expect_exact_numbers};
use crate::store::jsonl::{self, AppendSites, LINE_BYTES_MAX, OtherFormats, as_text, too_long};
use crate::{Error, Result};

const TRANSITIONS: &str = "transitions";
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

/// Names a journal. The order is that of replay: the top folder, then `transitions`, each by name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct JournalName {
    is_in_transitions: bool,
    file_name: Arc<str>,
}

impl JournalName {
    /// Its path within the journals' folder.
    fn path(&self) -> String {
        if self.is_in_transitions {
            format!("{TRANSITIONS}/{}", self.file_name)
        } else {
            self.file_name.to_string()
        }
    }
}

/// A record, and the journal that holds it or is about to.
#[derive(Clone)]
pub(super) struct Journalled {
    pub record: Record,
    pub journal: JournalName,
}

/// Which records to read from the journals. The default is all.
#[derive(Clone, Copy, Default)]
pub(super) struct Selection<'a> {
    /// Only those of these works.
    pub works: Option<&'a HashSet<&'a str>>,
    /// Only those of the journals that this does not cover.
    pub stamp: Option<&'a Stamp>,
}

/// What a reading of the journals found.
#[derive(Default)]
pub(super) struct Replay {
    /// Records by work, in replay order.
    works: BTreeMap<String, Vec<Journalled>>,
    /// Where each work's later records lie, if all works were selected and not all could be held.
    unheld: BTreeMap<String, Extents<JournalName>>,
    selected_bytes: usize,
    /// Every journal, read or skipped, as it was just before.
    pub journals: Stats,
    pub has_skipped_a_journal: bool,
    pub damaged_lines: u64,
    pub damage: Vec<String>,
}

impl Replay {
    /// The works that have a record. One may come twice.
    pub(super) fn work_ids(&self) -> impl Iterator<Item = &String> {
        self.works.keys().chain(self.unheld.keys())
    }

    /// The records of a work that was selected by name. Otherwise use [`Store::take_records`].
    pub(super) fn take(&mut self, work: &str) -> Vec<Journalled> {
        assert!(
            !self.unheld.contains_key(work),
            "no record of a work is left behind"
        );
        self.works.remove(work).unwrap_or_default()
    }

    /// Takes one work's records, as if only they had been selected.
    pub(super) fn split_off(&mut self, work: &str) -> Replay {
        Replay {
            works: [(work.to_owned(), self.take(work))].into(),
            damaged_lines: self.damaged_lines,
            damage: self.damage.clone(),
            ..Replay::default()
        }
    }

    /// Adds records where a new reading would find them: each at the end of its journal.
    pub(super) fn add(&mut self, appended: &[&Journalled]) {
        for &journalled in appended {
            self.push(journalled.clone());
        }
        for records in self.works.values_mut() {
            records.sort_by(|a, b| a.journal.cmp(&b.journal));
        }
    }

    fn push(&mut self, journalled: Journalled) {
        self.works
            .entry(journalled.record.work.clone())
            .or_default()
            .push(journalled);
    }

    fn note_damage(&mut self, damage: Error) {
        self.damaged_lines += 1;
        if self.damage.len() < DAMAGE_EXAMPLES_MAX {
            self.damage.push(damage.to_string());
        }
    }
}

impl Store {
    pub(super) fn journals(&self) -> PathBuf {
        self.root.join(JOURNALS)
    }

    /// Checks a line as it will be journalled, which is as JavaScript would print it.
    pub(super) fn admit(&self, line: &str) -> Result<Journalled, String> {
        let text = Object::parse(line)
            .map_err(|syntax| syntax.to_string())?
            .to_string();
        if text.len() > LINE_BYTES_MAX {
            return Err(too_long());
        }
        if text != line {
            expect_exact_numbers(line)?;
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
        let journal = JournalName {
            is_in_transitions: false,
            file_name: journal.into(),
        };
        Ok(Journalled { record, journal })
    }

    /// Durably adds records to their sessions' journals.
    pub(super) fn journal(&self, batch: &[&Journalled], lock: &Lock) -> Result<()> {
        let mut by_journal: IndexMap<&str, String> = IndexMap::new();
        for Journalled { record, journal } in batch {
            by_journal
                .entry(&journal.file_name)
                .or_default()
                .extend([&record.text, "\n"]);
        }
        let dir = self.journals();
        let _journals = self.disk.lock_dir(&dir, Sharing::Exclusive)?;
        for (name, lines) in by_journal {
            jsonl::append(
                &self.disk,
                &dir.join(name),
                lines.as_bytes(),
                FILE_MODE,
                lock,
                &APPEND,
            )?;
        }
        Ok(())
    }

    /// Reads the journals. Unless this is a dry run, what it selects is synced, since rows will rest on it.
    pub(super) fn replay(&self, selection: Selection<'_>, lock: Option<&Lock>) -> Result<Replay> {
        let disk = &self.disk;
        let top = self.journals();
        let mut replay = Replay::default();
        if disk.stat(&top)?.is_none() {
            return Ok(replay);
        }
        let _journals = disk.lock_dir(&top, Sharing::Shared)?;
        for is_in_transitions in [false, true] {
            let dir = if is_in_transitions {
                top.join(TRANSITIONS)
            } else {
                top.clone()
            };
            let mut has_synced_a_journal = false;
            for name in disk.list(&dir)? {
                if name.ends_with(EXTENSION) {
                    let journal = JournalName {
                        is_in_transitions,
                        file_name: name.into(),
                    };
                    has_synced_a_journal |=
                        self.read_journal(&journal, selection, lock, &mut replay)?;
                } else if let Some(target) = name.strip_suffix(TEMPORARY_SUFFIX)
                    && !self.dry_run
                {
                    disk.sweep_temporary(&dir.join(target))?;
                }
            }
            if has_synced_a_journal {
                disk.sync_dir(&dir, "rows.replay")?;
                if is_in_transitions {
                    disk.sync_dir(&top, "rows.replay")?;
                }
            }
        }
        Ok(replay)
    }

    /// Takes a work's records out of any replay, in replay order, reading those that it does not hold.
    pub(super) fn take_records(
        &self,
        replay: &mut Replay,
        work: &str,
        lock: Option<&Lock>,
    ) -> Result<Vec<Journalled>> {
        let extents = replay.unheld.remove(work).unwrap_or_default();
        let mut records = replay.take(work);
        if let Some(later) = self.read_extents(&extents, work, lock)? {
            records.extend(later);
            return Ok(records);
        }
        Ok(self.replay_work(work, lock)?.take(work))
    }

    /// Reads one work's records from all the journals.
    pub(super) fn replay_work(&self, work: &str, lock: Option<&Lock>) -> Result<Replay> {
        let only_this = HashSet::from([work]);
        let selection = Selection {
            works: Some(&only_this),
            stamp: None,
        };
        self.replay(selection, lock)
    }

    /// `None` if a journal is no longer the one that was read.
    ///
    /// No lock is needed: whole lines that were seen under it are never cut off or changed.
    fn read_extents(
        &self,
        extents: &Extents<JournalName>,
        work: &str,
        lock: Option<&Lock>,
    ) -> Result<Option<Vec<Journalled>>> {
        let disk = &self.disk;
        let mut records = Vec::new();
        for of_journal in &extents.journals {
            let path = self.journals().join(of_journal.journal.path());
            let opened = disk.open(&path, Open::Read)?;
            let Some((file, _)) = opened.filter(|(_, stat)| of_journal.lie_in(stat)) else {
                return Ok(None);
            };
            for range in of_journal.ranges.iter().cloned() {
                jsonl::for_each_line(disk, &file, range, 0, OtherFormats::ReadAsDamage, |line| {
                    keep_alive(lock, records.len() as u64)?;
                    let read = as_text(line.content()).and_then(|it| self.schema.record(it.into()));
                    if let Some(record) = read.ok().filter(|record| record.work == work) {
                        let journal = of_journal.journal.clone();
                        records.push(Journalled { record, journal });
                    }
                    Ok(())
                })?;
            }
        }
        Ok((records.len() == extents.lines).then_some(records))
    }

    /// True if it synced the journal.
    fn read_journal(
        &self,
        journal: &JournalName,
        selection: Selection<'_>,
        lock: Option<&Lock>,
        replay: &mut Replay,
    ) -> Result<bool> {
        let name = journal.path();
        let path = self.journals().join(&name);
        let Some(stat) = self
            .disk
            .stat(&path)?
            .filter(|stat| stat.kind != Kind::Directory)
        else {
            return Ok(false);
        };
        let is_covered = selection
            .stamp
            .is_some_and(|stamp| stamp.covers_journal(&name, &stat));
        replay.journals.insert(name, stat);
        if is_covered {
            replay.has_skipped_a_journal = true;
            return Ok(false);
        }
        let Some((file, stat)) = self.disk.open(&path, Open::Read)? else {
            return Ok(false);
        };

        let is_selected = |record: &Record| {
            selection
                .works
                .is_none_or(|works| works.contains(record.work.as_str()))
        };
        let held_bytes_max = match selection.works {
            Some(_) => usize::MAX,
            None => self.disk.sizes.held_journal_bytes,
        };
        let mut has_selected = false;
        jsonl::for_each_line(
            &self.disk,
            &file,
            0..stat.len,
            0,
            OtherFormats::ReadAsDamage,
            |line| {
                keep_alive(lock, line.number)?;
                let text = as_text(line.content());
                match text
                    .clone()
                    .and_then(|text| self.schema.record(text.into()))
                {
                    Ok(record) if is_selected(&record) => {
                        has_selected = true;
                        replay.selected_bytes += record.text.len();
                        if replay.selected_bytes <= held_bytes_max {
                            replay.push(Journalled {
                                record,
                                journal: journal.clone(),
                            });
                        } else {
                            let extents = replay.unheld.entry(record.work).or_default();
                            extents.add(journal, stat.inode, line);
                        }
                    }
                    Ok(_) => {}
                    Err(_)
                        if text
                            .is_ok_and(|text| self.schema.extras.is_of_a_newer_version(text)) => {}
                    Err(cause) => replay.note_damage(Error::Line {
                        file: path.display().to_string(),
                        line: line.number,
                        cause,
                    }),
                }
                Ok(())
            },
        )?;
        // A writer may have been killed between its write and its sync.
        let must_sync = has_selected && !self.dry_run;
        if must_sync {
            self.disk.sync_file(&file, "rows.replay")?;
            self.disk.sync_dir_behind_link(&path, "rows.replay")?;
        }
        Ok(must_sync)
    }
}
