//! A write that a reader meets half done.
//!
//! On ext4 and btrfs a read takes no lock, so it can fall inside another process's write. A race therefore gives such
//! a write two turns. In the first we put its first part into the file ourselves, while its task stays stopped. In the
//! second we take that back, and the call runs. Other writers of the file wait in between, as they do in the kernel.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::record::builder::TraceBuilder;
use crate::record::call::Action;
use crate::record::effect::Effect;
use crate::record::observer::Examined;
use crate::{Content, Ino, PAGE_BYTES};

/// The processor copies an aligned word in one piece.
const WORD_BYTES: u64 = 8;

/// The first part of a write, which stays in the file until this is dropped.
pub struct HalfWrite {
    pub ino: Ino,
    file: File,
    offset: u64,
    replaced: Vec<u8>,
    len_before: u64,
}

impl HalfWrite {
    /// `None` if the call is no write that can be seen in part.
    pub fn make(examined: &Examined, builder: &TraceBuilder) -> Option<Self> {
        let (Action::Write(request), Effect::Write(write)) =
            (&examined.call.action, &examined.plan.as_ref()?.effect)
        else {
            return None;
        };
        let old = builder.image[write.ino].content()?;
        let tracee = examined.stopped.tracee;
        builder.check_room(request.len() as u64).ok()?;
        let bytes = tracee.gather(&request.buffers, request.len()).ok()?;
        let cut = cut_of(old, write.offset, &bytes).filter(|_| !write.is_misaligned)?;
        let path = tracee.reach(&examined.call.files[0]);
        let half = Self {
            ino: write.ino,
            file: File::options().write(true).open(path).ok()?,
            offset: write.offset,
            replaced: old.bytes(write.offset..cut).to_vec(),
            len_before: old.len() as u64,
        };
        let first_part = &bytes[..(cut - write.offset) as usize];
        half.file.write_all_at(first_part, write.offset).ok()?;
        Some(half)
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

/// An offset inside a write, such that a reader can see the bytes before it and none after it.
fn cut_of(old: &Content, offset: u64, bytes: &[u8]) -> Option<u64> {
    let end = offset.checked_add(bytes.len() as u64)?;
    let len = old.len() as u64;
    // Bytes that are replaced change under the reader's eyes.
    let replaced = old.bytes(offset..end);
    let differs = |index: &usize| replaced[*index] != bytes[*index];
    let at = |index: usize| offset + index as u64;
    let first = (0..replaced.len()).find(differs).map(at);
    let last = (0..replaced.len()).rfind(differs).map(at);
    match first.zip(last) {
        Some((first, last)) if first / WORD_BYTES != last / WORD_BYTES => {
            return Some((first + last).div_ceil(2));
        }
        Some(_) if end > len => return Some(len),
        _ => {}
    }
    // Bytes that are added show only as the size grows, which it does once for each page.
    let page_edge = (offset.max(len) + 1).next_multiple_of(PAGE_BYTES);
    (page_edge < end).then_some(page_edge)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_reader_can_see_in_part_is_cut() {
        let old = Content::from(&[b'a'; 100][..]);
        assert_eq!(cut_of(&old, 100, &[b'b'; 3996]), None);
        assert_eq!(cut_of(&old, 100, &[b'b'; 3997]), Some(4096));
        assert_eq!(cut_of(&old, 8, &[b'b'; 8]), None);
        assert_eq!(cut_of(&old, 4, &[b'b'; 8]), Some(8));
        assert_eq!(cut_of(&old, 0, &[b'a'; 100]), None);
        assert_eq!(cut_of(&old, 99, b"bb"), Some(100));
    }
}
