//! Writes that are cut inside a page. A state has at most one.

use super::history::{Effect, History, Value};
use super::page::{SECTOR_BYTES, StaleSectors};
use crate::PAGE_BYTES;

/// An append of up to this size is cut at every byte.
const SMALL_WRITE_BYTES_MAX: usize = 1024;
/// So many tears of an overwritten page stand for all of them.
const TELLING_OVERWRITES_MAX: usize = 4;

/// One way in which one effect is cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tear {
    pub effect: Effect,
    shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shape {
    /// An append stopped when the file was this long.
    Append { len: u64 },
    /// A page was overwritten only in part.
    Overwrite(StaleSectors),
}

impl Tear {
    /// The length of the file, if an append is cut.
    pub fn len(self) -> Option<u64> {
        match self.shape {
            Shape::Append { len } => Some(len),
            Shape::Overwrite(_) => None,
        }
    }

    pub fn stale_sectors(self) -> StaleSectors {
        match self.shape {
            Shape::Append { .. } => StaleSectors::default(),
            Shape::Overwrite(sectors) => sectors,
        }
    }
}

impl History {
    /// The tears of one step of growth, or of one version of a page whose version `durable` is on the disk.
    pub fn tears_of(&self, effect: Effect, durable: usize) -> Vec<Tear> {
        let shapes = match self.version(effect).value {
            Value::GrownSize(len) => self.torn_appends(effect, len, SMALL_WRITE_BYTES_MAX),
            Value::Written { .. } => self.torn_overwrites(effect, durable),
            _ => Vec::new(),
        };
        let tear = |shape| Tear { effect, shape };
        shapes.into_iter().map(tear).collect()
    }

    /// The few of [`tears_of`](Self::tears_of) that stand for the others.
    pub fn telling_tears(
        &self,
        effect: Effect,
        durable: usize,
    ) -> impl Iterator<Item = Tear> + use<> {
        let shapes = match self.version(effect).value {
            Value::GrownSize(len) => self.torn_appends(effect, len, 0),
            Value::Written { .. } => {
                let all = self.torn_overwrites(effect, durable);
                let step = all.len().div_ceil(TELLING_OVERWRITES_MAX).max(1);
                all.into_iter().step_by(step).collect()
            }
            _ => Vec::new(),
        };
        shapes.into_iter().map(move |shape| Tear { effect, shape })
    }

    /// A write of up to `small_bytes_max` is cut at every byte.
    fn torn_appends(&self, size: Effect, len: u64, small_bytes_max: usize) -> Vec<Shape> {
        let (offset, data) = self.write_of(self.version(size));
        let len_before = self.cells[size.cell].versions[size.version - 1].size();
        // A write past the end leaves a hole first, which has no bytes to cut.
        let from = len_before.clamp(offset.min(len), len);
        let added = data.bytes(from.saturating_sub(offset)..len.saturating_sub(offset));
        let counts = if data.len() <= small_bytes_max {
            (1..added.len()).collect()
        } else {
            telling_counts(&added)
        };
        let shape = |count: usize| Shape::Append {
            len: from + count as u64,
        };
        counts.into_iter().map(shape).collect()
    }

    /// A page goes to the disk with every write since it last did. So the sectors that miss out hold the page as
    /// it was before the newest write or, if it was not written out in between, as it was at its last sync.
    fn torn_overwrites(&self, page: Effect, durable: usize) -> Vec<Shape> {
        let cell = &self.cells[page.cell];
        let mut older_versions = vec![page.version - 1];
        let has_block = cell.versions[durable].has_block();
        if has_block && durable < page.version - 1 {
            older_versions.push(durable);
        }

        let mut shapes = Vec::new();
        for version in older_versions {
            let masks = sector_masks(self.overwritten_sectors(page, version));
            let shape = |mask| Shape::Overwrite(StaleSectors { mask, version });
            shapes.extend(masks.into_iter().map(shape));
        }
        shapes
    }

    /// A bit for each sector that the versions of a page after `older` wrote to. None, unless one of them
    /// replaces bytes and none is a truncate: an append alone tears by its length.
    fn overwritten_sectors(&self, page: Effect, older: usize) -> u8 {
        let page_start = self.cells[page.cell].page_index() * PAGE_BYTES;
        let mut sectors = 0;
        let mut replaces_bytes = false;
        for version in older + 1..=page.version {
            let effect = Effect { version, ..page };
            let len_before = match self.version(effect).value {
                Value::Written { len_before } => len_before,
                Value::Regrown => continue,
                _ => return 0,
            };
            let (offset, _) = self.write_of(self.version(effect));
            replaces_bytes |= offset.max(page_start) < len_before;
            sectors |= self.sectors_written(effect);
        }
        if replaces_bytes { sectors } else { 0 }
    }

    /// A bit for each sector of a page that the write behind one of its versions touched.
    pub fn sectors_written(&self, page: Effect) -> u8 {
        if !matches!(self.version(page).value, Value::Written { .. }) {
            return 0;
        }
        let page_start = self.cells[page.cell].page_index() * PAGE_BYTES;
        let within = |at: u64| at.saturating_sub(page_start).min(PAGE_BYTES) as usize;
        let (offset, data) = self.write_of(self.version(page));
        let first = within(offset) / SECTOR_BYTES;
        let end = within(offset + data.len() as u64).div_ceil(SECTOR_BYTES);
        (first..end).map(|sector| 1 << sector).sum()
    }
}

/// How many of the `added` bytes to leave, so that a parser is most likely to trip.
fn telling_counts(added: &[u8]) -> Vec<usize> {
    let inside = 1..added.len();
    let mut counts = vec![1, added.len().saturating_sub(1)];
    let first_newline = added.iter().position(|byte| *byte == b'\n');
    let last_newline = added.iter().rposition(|byte| *byte == b'\n');
    for newline in first_newline.into_iter().chain(last_newline) {
        counts.extend([newline, newline + 1]);
    }
    counts.extend(inside.clone().find(|at| continues_character(added[*at])));
    counts.retain(|count| inside.contains(count));
    counts.sort_unstable();
    counts.dedup();
    counts
}

/// Whether a cut before this byte splits a character of UTF-8.
fn continues_character(byte: u8) -> bool {
    byte & 0b1100_0000 == 0b1000_0000
}

/// Of these sectors: each head, each tail, and each single one, but never all.
fn sector_masks(sectors: u8) -> Vec<u8> {
    let mut masks = Vec::new();
    for single in (0..u8::BITS).map(|sector| sectors & (1 << sector)) {
        let head = sectors & single.wrapping_sub(1);
        masks.extend([head, sectors & !head, single]);
    }
    masks.retain(|mask| *mask != 0 && *mask != sectors);
    masks.sort_unstable();
    masks.dedup();
    masks
}
