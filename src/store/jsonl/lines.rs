//! Splitting bytes into lines, as people and editors really save them.

use std::fmt::Display;

use crate::{Error, Result};

/// The longest line that is read or stored.
pub(crate) const LINE_BYTES_MAX: usize = 64 << 20;

pub(crate) const BOM: &[u8] = "\u{feff}".as_bytes();

/// A line that is not blank.
#[derive(Clone, Copy)]
pub(crate) struct Line<'a> {
    /// Counted from 1, blank lines included.
    pub number: u64,
    /// Where `stored` starts in its file.
    pub offset: u64,
    /// Its bytes up to the LF, a CR included.
    pub stored: &'a [u8],
}

impl<'a> Line<'a> {
    /// Its bytes without the line ending.
    pub(crate) fn content(&self) -> &'a [u8] {
        self.stored.strip_suffix(b"\r").unwrap_or(self.stored)
    }
}

/// Splits one file, whole or piece by piece. Skips a leading byte order mark and blank lines.
pub(crate) struct Lines<N> {
    file: N,
    number: u64,
    offset: u64,
}

impl<N: Display> Lines<N> {
    pub(crate) fn of(file: N) -> Self {
        Lines {
            file,
            number: 0,
            offset: 0,
        }
    }

    /// Goes on in a file whose first `offset` bytes hold `number` lines.
    pub(crate) fn resuming(file: N, offset: u64, number: u64) -> Self {
        Lines {
            file,
            number,
            offset,
        }
    }

    /// Visits the lines of the next piece. Each piece but the last must end in LF.
    pub(crate) fn split<'a>(
        &mut self,
        piece: &'a [u8],
        mut visit: impl FnMut(Line<'a>) -> Result<()>,
    ) -> Result<()> {
        let mut start = if self.offset == 0 && piece.starts_with(BOM) {
            BOM.len()
        } else {
            0
        };
        while start < piece.len() {
            let rest = &piece[start..];
            let stored = &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
            self.expect_within_limit(stored)?;
            self.number += 1;
            if !is_blank(stored) {
                visit(Line {
                    number: self.number,
                    offset: self.offset + start as u64,
                    stored,
                })?;
            }
            start += stored.len() + 1;
        }
        self.offset += piece.len() as u64;
        Ok(())
    }

    /// How many lines have gone by, blank ones included.
    pub(crate) fn count(&self) -> u64 {
        self.number
    }

    /// Refuses the next line if this start of it is already too long.
    pub(crate) fn expect_within_limit(&self, line: &[u8]) -> Result<()> {
        if is_within_limit(line) {
            return Ok(());
        }
        Err(Error::Line {
            file: self.file.to_string(),
            line: self.number + 1,
            cause: too_long(),
        })
    }
}

/// A power cut in a large append leaves one long run of zeros or 0xFF, neither of which JSON can
/// hold. That is damage like any other, so the limit does not apply to it.
pub(super) fn is_within_limit(line: &[u8]) -> bool {
    line.len() <= LINE_BYTES_MAX || memchr::memchr2(0x00, 0xff, line).is_some()
}

/// What is said of a line past [`LINE_BYTES_MAX`].
pub(crate) fn too_long() -> String {
    format!("longer than the limit of {} MiB", LINE_BYTES_MAX >> 20)
}

/// A line's text, or why it has none.
pub(crate) fn as_text(bytes: &[u8]) -> Result<&str, String> {
    simdutf8::compat::from_utf8(bytes)
        .map_err(|error| format!("not UTF-8 at byte {}", error.valid_up_to() + 1))
}

/// Whether a line holds only what JavaScript counts as white space.
pub(crate) fn is_blank(line: &[u8]) -> bool {
    let is_space = |c: char| (c.is_whitespace() && c != '\u{85}') || c == '\u{feff}';
    !line.starts_with(b"{") && str::from_utf8(line).is_ok_and(|text| text.chars().all(is_space))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_keep_their_numbers_and_offsets_across_pieces() {
        let mut lines = Lines::of("file");
        let mut seen = Vec::new();
        for piece in ["\u{feff}a\r\n\n", "\u{feff}b\n", "c"] {
            let visit = |line: Line<'static>| {
                seen.push((line.number, line.offset, line.content()));
                Ok(())
            };
            lines.split(piece.as_bytes(), visit).unwrap();
        }
        assert_eq!(
            seen,
            [
                (1, 3, &b"a"[..]),
                (3, 7, "\u{feff}b".as_bytes()),
                (4, 12, b"c")
            ]
        );
        assert_eq!(lines.count(), 4);
    }

    #[test]
    fn white_space_is_javascript_s() {
        assert!(
            ["", " \t\r", "\u{feff}\u{a0}\u{2028}"]
                .iter()
                .all(|line| is_blank(line.as_bytes()))
        );
        assert!(
            ![&b" x"[..], b"{", b"\0", b"\xff", "\u{85}".as_bytes()]
                .into_iter()
                .any(is_blank)
        );
    }

    #[test]
    fn the_first_byte_that_is_not_utf8_is_counted_from_one() {
        assert_eq!(as_text(b"ab\xff").unwrap_err(), "not UTF-8 at byte 3");
    }
}
