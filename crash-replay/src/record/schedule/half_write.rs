//! A write that a reader meets half done.
//!
//! On ext4 and btrfs a read takes no lock, so it can fall inside another process's write. A race therefore gives such
//! a write two turns. In the first we put its first part into the file ourselves, while its task stays stopped. In the
//! second we take that back, and the call runs. Other writers of the file wait in between, as they do in the kernel.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use foldhash::HashSet;

use crate::record::builder::TraceBuilder;
use crate::record::call::Action;
use crate::record::effect::Effect;
use crate::record::observer::Examined;
use crate::{Content, Ino, PAGE_BYTES};

/// The processor copies an aligned word in one piece.
const WORD_BYTES: u64 = 8;
/// Of more places at which a write can be cut, so many are tried, evenly spread.
const CUTS_MAX: usize = 64;

/// The first part of a write, which stays in the file until this is dropped.
pub struct HalfWrite {
    pub ino: Ino,
    /// In how many places the write could have been cut.
    pub cuts: usize,
    /// The position of the turn in which it was.
    pub turn: usize,
    file: File,
    offset: u64,
    replaced: Vec<u8>,
    len_before: u64,
}

/// The kernel is to copy bytes into this file that we cannot see beforehand.
pub struct UnknownBytes(pub Ino);

impl HalfWrite {
    /// Cuts a write at the place with the index `cut`. `None` if the call is no write that can be seen in part.
    pub fn make(
        examined: &Examined,
        builder: &TraceBuilder,
        cut: usize,
        turn: usize,
    ) -> Result<Option<Self>, UnknownBytes> {
        let effect = examined.plan.as_ref().map(|plan| &plan.effect);
        let (Action::Write(request), Some(Effect::Write(write))) = (&examined.call.action, effect)
        else {
            return Ok(None);
        };
        let tracee = examined.stopped.tracee;
        let bytes = match &request.source {
            _ if write.is_misaligned || builder.check_room(request.len() as u64).is_err() => None,
            Some(source) => Some(source.peek(tracee).map_err(|_| UnknownBytes(write.ino))?),
            None => tracee.gather(&request.buffers, request.len()).ok(),
        };
        let write_first_part = |bytes: Vec<u8>| {
            let old = builder.image[write.ino].content()?;
            let cuts = cuts_of(old, write.offset, &bytes);
            let end = *cuts.get(cut).or(cuts.first())?;
            let path = tracee.reach(&examined.call.files[0]);
            let half = Self {
                ino: write.ino,
                cuts: cuts.len(),
                turn,
                file: File::options().write(true).open(path).ok()?,
                offset: write.offset,
                replaced: old.bytes(write.offset..end).to_vec(),
                len_before: old.len() as u64,
            };
            let first_part = &bytes[..(end - write.offset) as usize];
            half.file.write_all_at(first_part, write.offset).ok()?;
            Some(half)
        };
        Ok(bytes.and_then(write_first_part))
    }

    fn take_back(&self) -> io::Result<()> {
        self.file.write_all_at(&self.replaced, self.offset)?;
        self.file.set_len(self.len_before)
    }
}

impl Drop for HalfWrite {
    fn drop(&mut self) {
        // If this fails, the files differ from the recording, and there is no verdict.
        let _ = self.take_back();
    }
}

/// The offsets inside a write at which a reader can see the bytes before, and none after. Each shows the reader
/// something else. The first, which every search tries, is the middle of all that changes.
fn cuts_of(old: &Content, offset: u64, bytes: &[u8]) -> Vec<u64> {
    let Some(end) = offset.checked_add(bytes.len() as u64) else {
        return Vec::new();
    };
    let len = old.len() as u64;
    // Bytes that are replaced change under the reader's eyes.
    let replaced = old.bytes(offset..end);
    let mut runs: Vec<Range<u64>> = Vec::new();
    for (at, _) in (offset..)
        .zip(replaced.iter().zip(bytes))
        .filter(|(_, (old, new))| old != new)
    {
        match runs.last_mut() {
            Some(run) if run.end == at => run.end += 1,
            _ => runs.push(at..at + 1),
        }
    }
    let middle_of = |first: u64, last: u64| {
        (first / WORD_BYTES != last / WORD_BYTES).then(|| (first + last).div_ceil(2))
    };
    let changed = runs
        .first()
        .zip(runs.last())
        .map(|(first, last)| first.start..last.end);
    let changed = changed.unwrap_or_default();
    let mut cuts = Vec::from_iter(middle_of(changed.start, changed.end.saturating_sub(1)));
    cuts.extend((!runs.is_empty() && end > len).then_some(len));
    // Bytes that are added show only as the size grows, which it does once for each page.
    let page_edges = |after: u64, before: u64| {
        ((after + 1).next_multiple_of(PAGE_BYTES)..before).step_by(PAGE_BYTES as usize)
    };
    cuts.extend(page_edges(offset.max(len), end));
    cuts.extend(page_edges(changed.start, changed.end));
    cuts.extend(
        runs.iter()
            .filter_map(|run| middle_of(run.start, run.end - 1)),
    );
    cuts.extend(
        runs.windows(2)
            .filter_map(|pair| middle_of(pair[0].end - 1, pair[1].start)),
    );

    // All cuts between two runs show the same.
    let shown_by = |cut: u64| {
        let next_run = runs.get(runs.partition_point(|run| run.end <= cut));
        next_run.map_or(cut.max(len), |run| cut.max(run.start))
    };
    let mut shown = HashSet::default();
    cuts.retain(|cut| shown.insert(shown_by(*cut)));
    let step = cuts.len().div_ceil(CUTS_MAX).max(1);
    cuts.into_iter().step_by(step).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_reader_can_see_in_part_is_cut() {
        let old = Content::from(&[b'a'; 100][..]);
        assert_eq!(cuts_of(&old, 100, &[b'b'; 3996]), [0; 0]);
        assert_eq!(cuts_of(&old, 100, &[b'b'; 3997]), [4096]);
        assert_eq!(cuts_of(&old, 8, &[b'b'; 8]), [0; 0]);
        assert_eq!(cuts_of(&old, 4, &[b'b'; 8]), [8]);
        assert_eq!(cuts_of(&old, 0, &[b'a'; 100]), [0; 0]);
        assert_eq!(cuts_of(&old, 99, b"bb"), [100]);
    }

    #[test]
    fn a_write_is_cut_inside_each_run_of_changes_and_between_them() {
        let old = Content::from(&[b'a'; 100][..]);
        let new = [&[b'b'; 16][..], &[b'a'; 64], &[b'b'; 16]].concat();
        assert_eq!(cuts_of(&old, 0, &new), [48, 8, 88]);
    }
}
