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
            self.expect_at_most(stored.len())?;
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

    /// Refuses the next line if `bytes` of it are already too many.
    pub(crate) fn expect_at_most(&self, bytes: usize) -> Result<()> {
        if bytes <= LINE_BYTES_MAX {
            return Ok(());
        }
        let cause = format!("longer than the limit of {} MiB", LINE_BYTES_MAX >> 20);
        Err(Error::Line {
            file: self.file.to_string(),
            line: self.number + 1,
            cause,
        })
    }
}

/// A line's text, or why it has none.
pub(crate) fn as_text(bytes: &[u8]) -> Result<&str, String> {
    str::from_utf8(bytes).map_err(|error| format!("not UTF-8 at byte {}", error.valid_up_to() + 1))
}

/// Whether a line holds only what JavaScript counts as white space.
pub(crate) fn is_blank(line: &[u8]) -> bool {
    let is_space = |c: char| (c.is_whitespace() && c != '\u{85}') || c == '\u{feff}';
    !line.starts_with(b"{") && str::from_utf8(line).is_ok_and(|text| text.chars().all(is_space))
}

/// Refuses a file whose first bytes show that it is not JSON Lines at all. Treating each of its
/// lines as damage would hide the cause, and rewriting it would ruin it.
///
/// No torn write can start like this: a torn `{` is followed by another row, not by a member.
pub(crate) fn refuse_other_formats(file: impl Display, head: &[u8]) -> Result<()> {
    let mut lines = head
        .strip_prefix(BOM)
        .unwrap_or(head)
        .split(|&byte| byte == b'\n')
        .map(<[u8]>::trim_ascii);
    let mut next_line = || lines.find(|line| !line.is_empty()).unwrap_or_default();
    let found = match next_line() {
        _ if matches!(
            head,
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, b'"', 0, ..]
        ) =>
        {
            "UTF-16 text; convert it with `iconv -f UTF-16 -t UTF-8`"
        }
        [b'[', rest @ ..] if matches!(rest.trim_ascii_start(), [] | [b'{', ..]) => {
            "a JSON array; convert it with `jq -c '.[]'`"
        }
        b"{" if next_line().starts_with(b"\"") => "pretty-printed JSON; convert it with `jq -c .`",
        _ => return Ok(()),
    };
    Err(Error::NotJsonLines {
        file: file.to_string(),
        found,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_keep_their_numbers_and_offsets_across_pieces() {
        let (mut lines, mut seen) = (Lines::of("file"), Vec::new());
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

    #[test]
    fn damage_is_not_taken_for_another_format() {
        let is_refused = |head: &[u8]| refuse_other_formats("file", head).is_err();
        for other in [
            &b"\xfe\xff\0{"[..],
            b"{\0\"\0",
            b"\n [ {",
            b"[\n",
            b"\xef\xbb\xbf{\r\n\r\n \"a\"",
        ] {
            assert!(is_refused(other), "{other:?}");
        }
        for damage in [
            &b""[..],
            b"[1]\n",
            b"{\n{}\n",
            b"{",
            b"{\0\0\0",
            b"x\n\"a\"",
        ] {
            assert!(!is_refused(damage), "{damage:?}");
        }
    }
}
