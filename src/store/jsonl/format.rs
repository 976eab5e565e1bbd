//! Telling a file that is not JSON Lines at all from one that starts with a damaged line.
//!
//! Treating each line of the first kind as damage would hide the cause, and writing to it would ruin
//! it. Refusing the second kind would let one bad line bar the door. So a refusal needs more evidence
//! than a torn write, or any one line, can give.

use std::fmt::Display;

use super::lines::BOM;
use crate::store::json::scan_object;
use crate::{Error, Result};

/// How many lines at the start of a text can show that it is of another format.
pub(crate) const TELLING_LINES: usize = 3;

/// Refuses a file or batch whose first bytes show that it is not JSON Lines.
pub(crate) fn refuse_other_formats(file: impl Display, head: &[u8]) -> Result<()> {
    let text = head.strip_prefix(BOM).unwrap_or(head);
    let mut lines = text
        .split(|&byte| byte == b'\n')
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty());
    let lines: [&[u8]; TELLING_LINES] = std::array::from_fn(|_| lines.next().unwrap_or_default());
    let [first, second, _] = lines;

    let found = if matches!(
        head,
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, b'"', 0, ..]
    ) {
        "UTF-16 text; convert it with `iconv -f UTF-16 -t UTF-8`"
    } else if is_array(lines) {
        "a JSON array; convert it with `jq -c '.[]'`"
    } else if opens_pretty_object(first, second) {
        "pretty-printed JSON; convert it with `jq -c .`"
    } else if ends_lines_in_cr(first, second) {
        "text whose lines end in CR alone; convert it with `tr '\\r' '\\n'`"
    } else if let Some(binary) = binary_format(head).filter(|_| !begins_as_a_log(first, second)) {
        binary
    } else {
        return Ok(());
    };
    Err(Error::NotJsonLines {
        file: file.to_string(),
        found,
    })
}

fn is_object(line: &[u8]) -> bool {
    str::from_utf8(line).is_ok_and(|line| scan_object(line, |_, _| {}).is_ok())
}

/// A torn `{` is followed by another row, never by a member.
fn opens_pretty_object(line: &[u8], next: &[u8]) -> bool {
    line == b"{" && next.starts_with(b"\"")
}

fn is_array([first, second, third]: [&[u8]; TELLING_LINES]) -> bool {
    let Some(after_bracket) = first.strip_prefix(b"[") else {
        return false;
    };
    match after_bracket.trim_ascii_start() {
        // A bracket alone may be a stray one, before rows. In an array, commas or its end follow.
        [] => {
            let is_element = |line: &[u8]| line.strip_suffix(b",").is_some_and(is_object);
            let goes_on = |line: &[u8]| line.starts_with(b"]") || line.starts_with(b",");
            is_element(second)
                || goes_on(second)
                || goes_on(third)
                || opens_pretty_object(second, third)
        }
        // Rows after it make it one damaged line among them.
        [b'{', ..] => !is_object(second),
        _ => false,
    }
}

/// Damage can join two lines of a CRLF file in the same way, but then other lines follow.
fn ends_lines_in_cr(first: &[u8], second: &[u8]) -> bool {
    let mut pieces = first
        .split(|&byte| byte == b'\r')
        .filter(|piece| !piece.is_empty());
    let has_two_rows = pieces.nth(1).is_some_and(is_object) && first.starts_with(b"{");
    has_two_rows && second.is_empty()
}

/// With a row, or with what a torn write left of one: zeros and 0xFF. One 0xFF, and the LF that the next
/// append puts after it, are also the magic number of JPEG XL.
fn begins_as_a_log(first: &[u8], second: &[u8]) -> bool {
    let is_torn = |line: &[u8]| line.iter().all(|byte| matches!(byte, 0x00 | 0xff));
    let goes_on = matches!(second, [] | [b'{' | 0x00 | 0xff, ..]);
    first.starts_with(b"{") || (is_torn(first) && goes_on)
}

/// By its magic number.
fn binary_format(head: &[u8]) -> Option<&'static str> {
    // Only what lies before any row counts. Else an append that was let in could complete a magic number.
    let before_rows = memchr::memmem::find(head, b"\n{").map_or(head, |end| &head[..end]);
    let head = before_rows.strip_suffix(b"\n").unwrap_or(before_rows);
    let format =
        infer::get(head).filter(|format| format.matcher_type() != infer::MatcherType::Text)?;
    // Some magic numbers are a few ordinary letters, and some lie at an offset where a row may spell one.
    let is_control = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    if !head.iter().any(is_control) && str::from_utf8(head).is_ok() {
        return None;
    }
    Some(match format.extension() {
        "sqlite" => "a SQLite database; see `crashgate events`",
        "gz" => "compressed with gzip; unpack it with `gunzip`",
        _ => format.mime_type(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_formats_are_named() {
        for (head, name) in [
            (&b"\xfe\xff\0{"[..], "UTF-16"),
            (b"{\0\"\0", "UTF-16"),
            (b"\n [ {", "array"),
            (b"[\n]", "array"),
            (b"[\n{},\n{}\n]", "array"),
            (b"[\n{}\n]", "array"),
            (b"[\n {\n \"a\"", "array"),
            (b"\xef\xbb\xbf{\r\n\r\n \"a\"", "pretty"),
            (b"{}\r{}\r", "CR alone"),
            (b"SQLite format 3\0", "SQLite"),
            (b"\x1f\x8b\x08\0", "gzip"),
            (b"\x28\xb5\x2f\xfd\0\0\0\0", "zstd"),
        ] {
            let error = refuse_other_formats("file", head).unwrap_err();
            assert!(error.to_string().contains(name), "{error}");
        }
    }

    #[test]
    fn no_append_turns_two_bytes_of_damage_into_another_format() {
        // The last is cut inside a character, as the first piece of a long file may be.
        let appends = [&b"\n"[..], b"\n{\"a\":1}\n", b"\n{\"a\":\"\xc3"];
        for damage in (0..=u16::MAX).map(u16::to_be_bytes) {
            let ends_its_line = damage.ends_with(b"\n");
            for append in appends.map(|append| &append[usize::from(ends_its_line)..]) {
                let is_taken = |head: &[u8]| refuse_other_formats("file", head).is_ok();
                let after = [&damage, append].concat();
                assert!(!is_taken(&damage) || is_taken(&after), "{after:?}");
            }
        }
    }

    #[test]
    fn damage_is_not_taken_for_another_format() {
        for damage in [
            &b""[..],
            b"[1]\n",
            b"[\n",
            b"[\n{}\n{}\n",
            b"[\n{\"a\":1,\n{}",
            b"[{\n{}",
            b"{\n{}\n",
            b"{",
            b"{\0\0\0",
            b"\0\0\0\0\0\0\0\0",
            b"\xff\xff\xff\xff",
            b"x\n\"a\"",
            b"BMW\n{}\n",
            b"{}\r{}\r\n{}",
        ] {
            assert!(refuse_other_formats("file", damage).is_ok(), "{damage:?}");
        }
    }
}
