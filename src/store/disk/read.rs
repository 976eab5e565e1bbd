//! Reading whole files, ranges and lines.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;

use super::{Disk, File, Open};
use crate::store::json::{LINE_BYTES_MAX, Line, Lines, line_parts, refuse_other_formats};
use crate::{Error, Result};

/// Small enough to stay in the processor's cache, large enough to make calls rare.
pub(super) const PIECE_BYTES: u64 = 256 << 10;
/// Enough to see what kind of file this is, and most often the end of a line.
pub(super) const GLANCE_BYTES: u64 = 4096;

impl Disk {
    /// All of a file. `None` if it is missing.
    pub(crate) fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        self.open(path, Open::Read)?
            .map(|(file, stat)| self.read_range(&file, 0..stat.len))
            .transpose()
    }

    /// Exactly the bytes of `range`.
    pub(crate) fn read_range(&self, file: &File, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_more(file, range, &mut bytes)?;
        Ok(bytes)
    }

    /// Adds exactly the bytes of `range` to `bytes`.
    pub(crate) fn read_more(
        &self,
        file: &File,
        range: Range<u64>,
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        let failed = |cause| Err(Error::io("read", &file.path)(cause));
        let (start, wanted) = (
            bytes.len(),
            usize::try_from(range.end - range.start).unwrap_or(usize::MAX),
        );
        if bytes.try_reserve(wanted).is_err() {
            return failed(ErrorKind::OutOfMemory.into());
        }
        bytes.resize(start + wanted, 0);
        let mut done = 0;
        while done < wanted {
            match self
                .vfs
                .read_at(file, &mut bytes[start + done..], range.start + done as u64)
            {
                Ok(0) => return failed(ErrorKind::UnexpectedEof.into()),
                Ok(read) => done += read,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return failed(error),
            }
        }
        Ok(())
    }

    /// Visits the lines in the first `len` bytes of a JSON Lines file, holding one piece at a time.
    pub(crate) fn for_each_line(
        &self,
        file: &File,
        len: u64,
        visit: impl FnMut(Line<'_>) -> Result<()>,
    ) -> Result<()> {
        self.for_each_line_in(file, 0..len, 0, visit).map(drop)
    }

    /// Cuts the first `len` bytes of a file into parts of whole lines.
    pub(crate) fn line_parts(
        &self,
        file: &File,
        len: u64,
        part_bytes: u64,
    ) -> Result<Vec<Range<u64>>> {
        line_parts(len, part_bytes, |offset| {
            for start in
                (offset..len.min(offset + LINE_BYTES_MAX as u64)).step_by(GLANCE_BYTES as usize)
            {
                let bytes = self.read_range(file, start..len.min(start + GLANCE_BYTES))?;
                if let Some(end) = memchr::memchr(b'\n', &bytes) {
                    return Ok(Some(start + end as u64 + 1));
                }
            }
            Ok(None)
        })
    }

    /// Visits the lines in a range that starts after `lines_before` whole lines. Returns the number of
    /// its last line.
    pub(crate) fn for_each_line_in(
        &self,
        file: &File,
        Range {
            start: mut offset,
            end: len,
        }: Range<u64>,
        lines_before: u64,
        mut visit: impl FnMut(Line<'_>) -> Result<()>,
    ) -> Result<u64> {
        let mut lines = Lines::resuming(file.path.display(), offset, lines_before);
        let mut pending = Vec::new();
        while offset < len {
            let (carried, end) = (pending.len(), len.min(offset + PIECE_BYTES));
            self.read_more(file, offset..end, &mut pending)?;
            if offset == 0 {
                refuse_other_formats(file.path.display(), &pending)?;
            }
            offset = end;
            let whole =
                memchr::memrchr(b'\n', &pending[carried..]).map_or(0, |last| carried + last + 1);
            lines.split(&pending[..whole], &mut visit)?;
            pending.drain(..whole);
            lines.expect_at_most(pending.len())?;
        }
        lines.split(&pending, visit)?;
        Ok(lines.count())
    }
}
