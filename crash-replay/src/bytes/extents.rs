//! A sparse file made of slices of shared buffers.
//!
//! Extents never overlap and are never empty. What lies between them is a hole, which reads as zeros.

use std::collections::BTreeMap;
use std::ops::Range;

/// A slice of a buffer that other files may share.
#[derive(Clone)]
pub(super) struct Extent<Buffer> {
    pub buffer: Buffer,
    pub within: Range<usize>,
}

impl<Buffer: Clone> Extent<Buffer> {
    fn len(&self) -> u64 {
        self.within.len() as u64
    }

    /// The part that falls in `range`, given that the extent starts at `offset`, with that part's offset.
    fn clipped(&self, offset: u64, range: &Range<u64>) -> (u64, Self) {
        let start = offset.max(range.start);
        let end = (offset + self.len()).min(range.end);
        let position = |at: u64| self.within.start + (at - offset) as usize;
        let part = Self {
            buffer: self.buffer.clone(),
            within: position(start)..position(end),
        };
        (start, part)
    }
}

/// The extents of a file, by offset.
#[derive(Clone)]
pub(super) struct Extents<Buffer>(BTreeMap<u64, Extent<Buffer>>);

impl<Buffer: Clone> Extents<Buffer> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// The whole extents that have a byte in `range`, in order.
    pub fn touching(&self, range: Range<u64>) -> impl Iterator<Item = (u64, &Extent<Buffer>)> {
        let before = self.0.range(..range.start).next_back();
        let reaching_in = before
            .filter(|(offset, extent)| !range.is_empty() && **offset + extent.len() > range.start);
        let inside = self.0.range(range);
        reaching_in
            .into_iter()
            .chain(inside)
            .map(|(offset, extent)| (*offset, extent))
    }

    /// The parts of the extents that lie in `range`, in order.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = (u64, Extent<Buffer>)> {
        self.touching(range.clone())
            .map(move |(offset, extent)| extent.clipped(offset, &range))
    }

    /// Turns `range` into a hole.
    pub fn punch(&mut self, range: Range<u64>) {
        let offsets: Vec<u64> = self.touching(range.clone()).map(|(at, _)| at).collect();
        for offset in offsets {
            let extent = self.0.remove(&offset).expect("just listed");
            if offset < range.start {
                let (at, head) = extent.clipped(offset, &(0..range.start));
                self.0.insert(at, head);
            }
            if offset + extent.len() > range.end {
                let (at, tail) = extent.clipped(offset, &(range.end..u64::MAX));
                self.0.insert(at, tail);
            }
        }
    }

    /// Places an extent in a hole.
    pub fn fill(&mut self, offset: u64, extent: Extent<Buffer>) {
        let range = offset..offset + extent.len();
        debug_assert!(self.touching(range).next().is_none(), "extents overlap");
        if extent.len() > 0 {
            self.0.insert(offset, extent);
        }
    }
}
