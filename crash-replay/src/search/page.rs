//! The bytes of one page in one state, made by replaying that page's own writes.

use std::ops::Range;

use super::history::{CellId, History, Value};
use crate::{Content, PAGE_BYTES};

/// The unit that a disk writes whole or not at all.
pub(super) const SECTOR_BYTES: usize = 512;
/// Stands for whatever the disk held before a file grew over it.
pub(super) const GARBAGE: u8 = 0xFF;

/// Sectors of a page that missed its newest writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct StaleSectors {
    /// A bit for each.
    pub mask: u8,
    /// The version of the page that they still hold.
    pub version: usize,
}

/// What decides the bytes of a page in a state.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct PageView {
    pub cell: CellId,
    pub version: usize,
    /// Versions up to here are no newer than the file's size, so truncates among them hold even if the page is older.
    pub reach: usize,
    /// Lost appends read as garbage, not zeros.
    pub garbage: bool,
    /// What a truncate cut from inside the page is still there, since the zeroing was lost.
    pub keeps_cut_bytes: bool,
    pub stale_sectors: StaleSectors,
}

impl History {
    /// The write that made a version of a page, and the offset in its bytes at which the page starts, if that
    /// write covers the page's first `len` bytes.
    fn covering_write(&self, cell: CellId, version: usize, len: usize) -> Option<(&Content, u64)> {
        let cell = &self.cells[cell];
        let version = &cell.versions[version];
        if !matches!(version.value, Value::Written { .. }) {
            return None;
        }
        let (offset, data) = self.write_of(version);
        let start = (cell.page_index() * PAGE_BYTES).checked_sub(offset)?;
        (start + len as u64 <= data.len() as u64).then_some((data, start))
    }

    /// As [`covering_write`](Self::covering_write), if the view shows that write and nothing else.
    pub fn sole_write(&self, view: PageView, len: usize) -> Option<(&Content, u64)> {
        let is_plain = view.reach <= view.version && view.stale_sectors.mask == 0;
        self.covering_write(view.cell, view.version, len)
            .filter(|_| is_plain)
    }

    /// Fills `out`, which arrives zeroed and no longer than a page.
    pub fn render_page(&self, view: PageView, out: &mut [u8]) {
        let cell = &self.cells[view.cell];
        let page_start = cell.page_index() * PAGE_BYTES;
        let len = out.len();
        let within = |offset: u64| (offset.saturating_sub(page_start) as usize).min(len);

        // Whatever came before a write of the whole page no longer shows.
        let newest_intact = match view.stale_sectors.mask {
            0 => view.version,
            _ => view.stale_sectors.version,
        };
        let covering =
            (1..=newest_intact).rfind(|at| self.covering_write(view.cell, *at, len).is_some());
        if let (None, Some(start)) = (covering, self.inodes[&cell.owner].first.content()) {
            start.read_at(page_start, out);
        }

        let last_written = cell.last_written(view.version);
        for number in covering.unwrap_or(0)..=view.version.max(view.reach) {
            let version = &cell.versions[number];
            match version.value {
                Value::Cut { from: 1.. } if view.keeps_cut_bytes && number > last_written => {}
                Value::Cut { from } => out[within(page_start + from)..].fill(0),
                Value::Written { len_before } => {
                    let (offset, data) = self.write_of(version);
                    let written = within(offset)..within(offset + data.len() as u64);
                    if number <= view.version {
                        let is_torn = number > newest_intact;
                        let missed = if is_torn { view.stale_sectors.mask } else { 0 };
                        for part in without_sectors(written, missed) {
                            data.read_at(page_start + part.start as u64 - offset, &mut out[part]);
                        }
                    } else if view.garbage {
                        let appended_from = within(len_before).clamp(written.start, written.end);
                        out[appended_from..written.end].fill(GARBAGE);
                    }
                }
                _ => {}
            }
        }
    }
}

/// The parts of a range of a page that lie outside the sectors of `mask`.
fn without_sectors(range: Range<usize>, mask: u8) -> impl Iterator<Item = Range<usize>> {
    let sectors = range.start / SECTOR_BYTES..range.end.div_ceil(SECTOR_BYTES);
    let clip = move |sector: usize| {
        range.start.max(sector * SECTOR_BYTES)..range.end.min((sector + 1) * SECTOR_BYTES)
    };
    sectors
        .filter(move |sector| mask & (1 << sector) == 0)
        .map(clip)
        .filter(|part| !part.is_empty())
}
