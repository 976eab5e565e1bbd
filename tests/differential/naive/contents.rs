//! What one file may hold after a power cut, in the models where data lags behind metadata.
//!
//! The file gets one of its sizes, and each page is as it was at some time since the last sync.

use std::collections::BTreeSet;
use std::ops::Range;

use itertools::Itertools;

use super::history::{FileHistory, History, Inode, PAGE};
use super::model::Model;
use crate::files::Item;

const SECTOR: usize = 512;
/// An append up to this long tears at every byte.
const SHORT_APPEND_BYTES: usize = 1024;
const GARBAGE: u8 = 0xFF;

/// A power cut.
#[derive(Clone, Copy)]
pub struct Crash {
    pub model: Model,
    pub point: usize,
    /// The time up to which the journal is on the disk. `posix` has none: there it is `point`.
    pub journal: usize,
}

/// One thing that an inode may hold.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Content {
    pub item: Item,
    pub is_torn: bool,
}

/// A size, and the time of the step that gave it.
#[derive(Clone, Copy)]
struct Size {
    len: usize,
    time: usize,
    is_torn: bool,
}

/// One thing that a page may hold.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Page {
    bytes: Vec<u8>,
    /// Whether it reached the disk after the last sync.
    is_new: bool,
    is_torn: bool,
}

/// What became of the bytes that a truncate cut from inside a page. It zeroes them only in memory.
#[derive(Clone, Copy, PartialEq)]
enum Cuts {
    Zeroed,
    /// The zeros never reached the disk, so the bytes return if the file grows.
    Lost,
}

pub fn contents(history: &History, inode: Inode, crash: Crash) -> BTreeSet<Content> {
    if history.last().items[inode] == Item::Dir {
        return BTreeSet::from([Content {
            item: Item::Dir,
            is_torn: false,
        }]);
    }
    let file = history.file(inode);
    let file = CrashedFile {
        file,
        synced: history.last_sync(inode, crash.point).max(file.created),
        crash,
    };
    let fillers: &[u8] = match crash.model {
        Model::Posix => &[0, GARBAGE],
        _ => &[0],
    };
    let choices = file.sizes().into_iter().cartesian_product(fillers);
    choices
        .flat_map(|(size, filler)| file.contents(size, *filler))
        .collect()
}

struct CrashedFile<'a> {
    file: FileHistory<'a>,
    /// The time of its last sync, or else of its creation.
    synced: usize,
    crash: Crash,
}

impl CrashedFile<'_> {
    fn sizes(&self) -> Vec<Size> {
        let file = self.file;
        // A truncate is metadata, so a journal that holds it rules out every earlier size.
        let truncated = match self.crash.model {
            Model::Posix => None,
            _ => (1..=self.crash.journal).rfind(|time| file.truncates(*time)),
        };
        let durable = self.synced.max(truncated.unwrap_or(0));
        let oldest = (1..=durable).rfind(|time| file.resizes(*time)).unwrap_or(0);

        let mut sizes = Vec::new();
        let mut add = |len, time, is_torn| sizes.push(Size { len, time, is_torn });
        add(file.len(oldest), oldest, false);
        for time in (oldest + 1..=self.crash.journal).filter(|time| file.resizes(*time)) {
            add(file.len(time), time, false);
            if file.truncates(time) {
                continue;
            }
            for len in file.len(time - 1) + 1..file.len(time) {
                if len.is_multiple_of(PAGE) {
                    add(len, time, false);
                } else if self.crash.model == Model::Posix && self.append_tears_at(len, time) {
                    add(len, time, true);
                }
            }
        }
        sizes
    }

    /// Whether the append at `time` may stop when the file is `len` long.
    fn append_tears_at(&self, len: usize, time: usize) -> bool {
        let written = self.file.written(time);
        let in_page = self.file.written_in(len / PAGE, time);
        if len <= in_page.start {
            return false;
        }
        if written.len() <= SHORT_APPEND_BYTES || len == in_page.start + 1 || len == in_page.end - 1
        {
            return true;
        }
        let bytes = self.file.bytes(time);
        let mut newlines = in_page.filter(|at| bytes[*at] == b'\n');
        let outer_newlines = [newlines.next(), newlines.next_back()];
        outer_newlines.contains(&Some(len)) || outer_newlines.contains(&Some(len - 1))
    }

    fn contents(&self, size: Size, filler: u8) -> Vec<Content> {
        let choices = (0..size.len.div_ceil(PAGE)).map(|page| self.pages(page, size, filler));
        // btrfs writes the size together with whichever page goes first.
        let needs_new_page = self.crash.model == Model::Btrfs && self.has_unsynced_end(size);
        let mut found = Vec::new();
        for pages in choices.map(Vec::from_iter).multi_cartesian_product() {
            let tears =
                pages.iter().filter(|page| page.is_torn).count() + usize::from(size.is_torn);
            if tears > 1 || needs_new_page && !pages.iter().any(|page| page.is_new) {
                continue;
            }
            let bytes = pages.into_iter().map(|page| page.bytes).concat();
            found.push(Content {
                item: Item::File(bytes[..size.len].into()),
                is_torn: tears == 1,
            });
        }
        found
    }

    /// Whether the size comes from a write, and ends in a page that had changed since the last sync.
    fn has_unsynced_end(&self, size: Size) -> bool {
        let is_from_write = !self.file.written(size.time).is_empty();
        let changes_end = |time| self.file.changes((size.len - 1) / PAGE, time);
        is_from_write && (self.synced + 1..=size.time).any(changes_end)
    }

    /// Whether `page` as it was at `time` can be on the disk together with this size and journal.
    fn can_persist(&self, page: usize, time: usize, size: Size) -> bool {
        // What is written after a truncate goes to another block than the one that this size covers.
        let is_in_later_block = (size.time + 1..=time).any(|at| self.file.frees(page, at));
        // A new block is found only through the journal, and on btrfs every block is new.
        let journal_needed = match self.crash.model {
            Model::Btrfs if time > self.synced => time,
            _ => self.file.allocated(page, time).unwrap_or(0),
        };
        let is_behind_size = self.size_waits_for(page, size) && time < size.time;
        !is_in_later_block && journal_needed <= self.crash.journal && !is_behind_size
    }

    /// On XFS a size is written only once its last page is. A torn append, too, ends in its own bytes.
    fn size_waits_for(&self, page: usize, size: Size) -> bool {
        let is_last = page == (size.len - 1) / PAGE;
        let waits = size.is_torn || self.crash.model == Model::Xfs;
        waits && is_last && self.has_unsynced_end(size)
    }

    fn pages(&self, page: usize, size: Size, filler: u8) -> BTreeSet<Page> {
        let file = self.file;
        let mut found = BTreeSet::new();
        let times = self.synced..=self.crash.point;
        for time in times.filter(|time| self.can_persist(page, *time, size)) {
            let is_new = (self.synced + 1..=time).any(|at| file.changes(page, at));
            let mut views = vec![(time, Cuts::Zeroed)];
            if self.may_lose_cut(page, time, size) {
                let rewritten = (1..=time).rfind(|at| file.rewrites(page, *at));
                views.push((rewritten.unwrap_or(0), Cuts::Lost));
            }
            for (time, cuts) in views {
                let whole = (file.bytes(time).to_vec(), false);
                let tears = self.sector_tears(page, time, size).into_iter();
                for (mut bytes, is_torn) in tears.map(|bytes| (bytes, true)).chain([whole]) {
                    for later in time + 1..=size.time {
                        self.resize_only(&mut bytes, page, later, filler, cuts);
                    }
                    bytes.resize((page + 1) * PAGE, 0);
                    found.insert(Page {
                        bytes: bytes.split_off(page * PAGE),
                        is_new,
                        is_torn,
                    });
                }
            }
        }
        found
    }

    /// Whether bytes that were cut from `page` may return, if it is as it was at `time`.
    fn may_lose_cut(&self, page: usize, time: usize, size: Size) -> bool {
        let mut lost = time + 1..=size.time;
        match self.crash.model {
            Model::Btrfs | Model::Posix => lost.any(|at| self.file.changes(page, at)),
            Model::Xfs => lost.any(|at| self.file.cuts(page, at)),
            _ => false,
        }
    }

    /// The file at `time`, in each way that a write to `page` then may leave some sectors stale.
    fn sector_tears(&self, page: usize, time: usize, size: Size) -> Vec<Vec<u8>> {
        let file = self.file;
        if self.crash.model == Model::Btrfs || time <= self.synced || !file.writes(page, time) {
            return Vec::new();
        }
        let mut stale_times = vec![time - 1];
        let had_block = file.allocated(page, self.synced).is_some();
        let was_truncated =
            (self.synced + 1..=time).any(|at| file.cuts(page, at) || file.frees(page, at));
        if had_block && !was_truncated {
            stale_times.push(self.synced);
        }
        if self.size_waits_for(page, size) {
            stale_times.retain(|stale_time| *stale_time >= size.time);
        }

        let mut found = Vec::new();
        for stale_time in stale_times {
            let writes = (stale_time + 1..=time).filter(|at| file.writes(page, *at));
            let is_overwrite = |at| file.written_in(page, at).start < file.len(at - 1);
            if !writes.clone().any(is_overwrite) {
                continue;
            }
            let written = writes.flat_map(|at| sectors(file.written_in(page, at)));
            let written = written.sorted().dedup().collect_vec();
            let mut old = file.bytes(stale_time).to_vec();
            old.resize(file.len(time), 0);
            for stale in heads_tails_and_singles(&written) {
                let mut bytes = file.bytes(time).to_vec();
                for sector in stale {
                    let range = sector * SECTOR..old.len().min((sector + 1) * SECTOR);
                    bytes[range.clone()].copy_from_slice(&old[range]);
                }
                found.push(bytes);
            }
        }
        found
    }

    /// Applies the step at `time` as `page` shows it when the new size is kept and the data is not.
    fn resize_only(&self, bytes: &mut Vec<u8>, page: usize, time: usize, filler: u8, cuts: Cuts) {
        let len = self.file.len(time);
        let is_cut_inside_page = page * PAGE < len && len < bytes.len();
        if cuts == Cuts::Zeroed || !is_cut_inside_page {
            bytes.resize(len, 0);
        }
        let written = self.file.written(time);
        let appended = written.start.max(self.file.len(time - 1))..written.end;
        if filler == GARBAGE && !appended.is_empty() {
            bytes[appended].fill(GARBAGE);
        }
    }
}

fn sectors(bytes: Range<usize>) -> Range<usize> {
    bytes.start / SECTOR..bytes.end.div_ceil(SECTOR)
}

fn heads_tails_and_singles(sectors: &[usize]) -> Vec<&[usize]> {
    let heads_and_tails = (1..sectors.len()).flat_map(|at| [&sectors[..at], &sectors[at..]]);
    let parts = heads_and_tails.chain(sectors.chunks(1));
    parts.filter(|part| part.len() < sectors.len()).collect()
}
