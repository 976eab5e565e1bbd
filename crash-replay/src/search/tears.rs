//! Writes that are cut inside a page. A state has at most one.

use super::history::{Effect, History, Place, SECTOR_BYTES, Value};
use crate::PAGE_BYTES;

/// An append of up to this size is cut at every byte.
const SMALL_WRITE_BYTES_MAX: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tear {
    pub effect: Effect,
    cut: Cut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cut {
    /// An append stopped when the file was this long.
    Len(u64),
    /// An overwrite missed these sectors of its page.
    SectorsLost(u8),
}

impl Tear {
    pub fn len(self) -> Option<u64> {
        if let Cut::Len(len) = self.cut {
            Some(len)
        } else {
            None
        }
    }

    pub fn sectors_lost(self) -> u8 {
        if let Cut::SectorsLost(mask) = self.cut {
            mask
        } else {
            0
        }
    }
}

impl History {
    /// The tears worth trying in one step of growth, or one page of an overwrite.
    pub fn tears_of(&self, effect: Effect) -> Vec<Tear> {
        let cell = &self.cells[effect.cell];
        let version = self.version(effect);
        let cuts: Vec<Cut> = match (&cell.place, version.value) {
            (_, Value::GrownSize(len)) => {
                let (offset, data) = self.write_of(version);
                let from = cell.versions[effect.version - 1]
                    .size()
                    .clamp(offset.min(len), len);
                let added = data
                    .get(from.saturating_sub(offset) as usize..len.saturating_sub(offset) as usize);
                let counts = byte_counts(
                    added.unwrap_or_default(),
                    data.len() <= SMALL_WRITE_BYTES_MAX,
                );
                counts
                    .into_iter()
                    .map(|count| Cut::Len(from + count as u64))
                    .collect()
            }
            (Place::Page(index), Value::Written { len_before }) => {
                let (offset, data) = self.write_of(version);
                let within =
                    |at: u64| at.saturating_sub(index * PAGE_BYTES).min(PAGE_BYTES) as usize;
                let (from, to) = (within(offset), within(offset + data.len() as u64));
                let overwrites = from < within(len_before);
                let masks = sector_masks(
                    from / SECTOR_BYTES,
                    if overwrites {
                        to.div_ceil(SECTOR_BYTES)
                    } else {
                        0
                    },
                );
                masks.into_iter().map(Cut::SectorsLost).collect()
            }
            _ => Vec::new(),
        };
        cuts.into_iter().map(|cut| Tear { effect, cut }).collect()
    }
}

/// How many of the `added` bytes may be left: any number, or those that a parser is most likely to trip on.
fn byte_counts(added: &[u8], every: bool) -> Vec<usize> {
    let inside = 1..added.len();
    if every {
        return inside.collect();
    }
    let newlines = [
        added.iter().position(|byte| *byte == b'\n'),
        added.iter().rposition(|byte| *byte == b'\n'),
    ];
    let mut counts = vec![1, added.len().saturating_sub(1)];
    counts.extend(newlines.into_iter().flatten().flat_map(|at| [at, at + 1]));
    counts.extend(
        inside
            .clone()
            .find(|at| added[*at] & 0b1100_0000 == 0b1000_0000),
    );
    counts.retain(|count| inside.contains(count));
    counts.sort_unstable();
    counts.dedup();
    counts
}

/// Of the sectors `first..end`: each head, each tail, and each single one.
fn sector_masks(first: usize, end: usize) -> Vec<u8> {
    let span = |from: usize, to: usize| ((1u16 << to) - (1u16 << from)) as u8;
    let mut masks: Vec<u8> = (first + 1..end)
        .flat_map(|at| [span(first, at), span(at, end), span(at, at + 1)])
        .collect();
    masks.sort_unstable();
    masks.dedup();
    masks
}
