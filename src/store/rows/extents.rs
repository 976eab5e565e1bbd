//! Where a work's records lie in the journals, so that they need not be held until its turn comes.
//!
//! Neighbouring lines share a range. So this takes 16 bytes each time a journal returns to the work,
//! and reading all works back reads each line once.

use std::ops::Range;

use crate::store::disk::Stat;
use crate::store::jsonl::Line;

/// Some lines of several journals, in the order in which they were added.
pub(super) struct Extents<Name> {
    pub journals: Vec<JournalExtents<Name>>,
    pub lines: usize,
}

pub(super) struct JournalExtents<Name> {
    pub journal: Name,
    inode: u64,
    /// Ascending, each without its last LF.
    pub ranges: Vec<Range<u64>>,
}

impl<Name> Default for Extents<Name> {
    fn default() -> Self {
        Extents {
            journals: Vec::new(),
            lines: 0,
        }
    }
}

impl<Name: Clone + PartialEq> Extents<Name> {
    pub(super) fn add(&mut self, journal: &Name, inode: u64, line: Line<'_>) {
        self.lines += 1;
        let range = line.offset..line.offset + line.stored.len() as u64;
        let Some(current) = self.journals.last_mut().filter(|it| it.journal == *journal) else {
            return self.journals.push(JournalExtents {
                journal: journal.clone(),
                inode,
                ranges: vec![range],
            });
        };
        match current.ranges.last_mut() {
            Some(last) if last.end + 1 == range.start => last.end = range.end,
            _ => current.ranges.push(range),
        }
    }
}

impl<Name> JournalExtents<Name> {
    /// Whether this is the file that they were noted in, and it still has them all.
    pub(super) fn lie_in(&self, file: &Stat) -> bool {
        file.inode == self.inode && self.ranges.last().is_none_or(|last| last.end <= file.len)
    }
}
