//! Reading the lines of a file, holding one piece of it at a time.

use std::ops::Range;

use super::format::refuse_other_formats;
use super::lines::{LINE_BYTES_MAX, Line, Lines};
use super::parts::line_parts;
use crate::Result;
use crate::store::disk::{Disk, File};

/// What to make of a file whose start shows that it is not JSON Lines.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OtherFormats {
    /// The user named this file, and may have named the wrong one.
    Refuse,
    /// It is one of many, and must not keep the others from being read. Its lines are damage.
    ReadAsDamage,
}

/// Visits the lines in a range that starts after `lines_before` whole lines. Returns the number of
/// its last line.
pub(crate) fn for_each_line(
    disk: &Disk,
    file: &File,
    range: Range<u64>,
    lines_before: u64,
    other_formats: OtherFormats,
    mut visit: impl FnMut(Line<'_>) -> Result<()>,
) -> Result<u64> {
    let mut lines = Lines::resuming(file.path.display(), range.start, lines_before);
    // What has been read and not visited: the start of a line that goes on in the next piece.
    let mut pending = Vec::new();
    let piece_bytes = disk.sizes.piece_bytes;
    for start in range.clone().step_by(piece_bytes as usize) {
        let carried = pending.len();
        disk.read_more(
            file,
            start..range.end.min(start + piece_bytes),
            &mut pending,
        )?;
        if start == 0 && other_formats == OtherFormats::Refuse {
            refuse_other_formats(file.path.display(), &pending)?;
        }
        if let Some(last_newline) = memchr::memrchr(b'\n', &pending[carried..]) {
            let whole = carried + last_newline + 1;
            lines.split(&pending[..whole], &mut visit)?;
            pending.drain(..whole);
        } else if carried <= LINE_BYTES_MAX {
            // A line is judged once, as it passes the limit, so that an endless one is not read whole.
            lines.expect_within_limit(&pending)?;
        }
    }
    lines.split(&pending, visit)?;
    Ok(lines.count())
}

/// Cuts the first `len` bytes of a file into parts of whole lines.
pub(crate) fn file_parts(
    disk: &Disk,
    file: &File,
    len: u64,
    part_bytes: u64,
) -> Result<Vec<Range<u64>>> {
    let glance_bytes = disk.sizes.glance_bytes;
    line_parts(len, part_bytes, |offset| {
        let search_end = len.min(offset + LINE_BYTES_MAX as u64);
        for start in (offset..search_end).step_by(glance_bytes as usize) {
            let bytes = disk.read_range(file, start..len.min(start + glance_bytes))?;
            if let Some(newline) = memchr::memchr(b'\n', &bytes) {
                return Ok(Some(start + newline as u64 + 1));
            }
        }
        Ok(None)
    })
}
