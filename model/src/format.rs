//! Which bytes a JSON Lines store must refuse as another format, and which it must take.
//!
//! Between the two lie bytes that begin as another format does but are not one throughout, and binary
//! files, of which a store may know more kinds than this model. There either answer is right.

use crate::json::{DEPTH_MAX, Syntax};
use crate::lines;

/// What some bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    /// JSON Lines, however damaged.
    JsonLines,
    /// Damaged JSON Lines, or something else.
    Unclear,
    /// Plainly something else.
    Other,
}

/// UTF-16 with either mark and with none, SQLite and gzip.
const OTHER_STARTS: [&[u8]; 5] = [
    b"\xff\xfe",
    b"\xfe\xff",
    b"{\0\"\0",
    b"SQLite format 3\0",
    b"\x1f\x8b\x08",
];

impl Format {
    /// The format of a whole file or batch.
    pub fn of(bytes: &[u8]) -> Self {
        let text = lines::without_bom(bytes);
        let filled: Vec<&[u8]> = lines::split(text)
            .map(<[u8]>::trim_ascii)
            .filter(|line| !line.is_empty())
            .collect();
        let is_other = OTHER_STARTS.iter().any(|start| bytes.starts_with(start))
            || is_one_document(text, &filled)
            || has_only_cr(text);
        if is_other {
            Self::Other
        } else if begins_as_another_format(bytes, &filled) {
            Self::Unclear
        } else {
            Self::JsonLines
        }
    }
}

fn is_object(line: &[u8]) -> bool {
    lines::members(line).is_some()
}

/// An array of objects on one line or with one to a line, or a pretty-printed object.
fn is_one_document(text: &[u8], filled: &[&[u8]]) -> bool {
    let document = str::from_utf8(text)
        .ok()
        .and_then(|text| Syntax::parse(text, DEPTH_MAX));
    let is_element = |line: &&[u8]| is_object(line.strip_suffix(b",").unwrap_or(line));
    match (document, filled) {
        (Some(Syntax::Array(elements)), [_]) => matches!(elements.first(), Some(Syntax::Object(_))),
        (Some(Syntax::Array(_)), [b"[", between @ .., b"]"]) => between.iter().all(is_element),
        (Some(Syntax::Object(members)), [b"{", ..]) => !members.is_empty(),
        _ => false,
    }
}

/// Several rows, with CR alone between them.
fn has_only_cr(text: &[u8]) -> bool {
    let rows: Vec<&[u8]> = text
        .split(|byte| *byte == b'\r')
        .filter(|row| !row.is_empty())
        .collect();
    !text.contains(&b'\n') && rows.len() > 1 && rows.iter().all(|row| is_object(row))
}

fn begins_as_another_format(bytes: &[u8], filled: &[&[u8]]) -> bool {
    let [first, second, third] = [0, 1, 2].map(|at| filled.get(at).copied().unwrap_or_default());
    let is_control = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    if first.starts_with(b"{") {
        let opens_an_object = first == b"{" && second.starts_with(b"\"");
        return opens_an_object || (first.contains(&b'\r') && second.is_empty());
    }
    // A torn first append, and the rows of the next.
    if first.iter().all(|byte| [0x00, 0xff].contains(byte))
        && (second.is_empty() || is_object(second))
    {
        return false;
    }
    // One stray line before rows is damage, whatever it starts with.
    let rows_follow = is_object(second) && !third.starts_with(b"]") && !third.starts_with(b",");
    let is_binary = bytes.iter().any(is_control) || str::from_utf8(bytes).is_err();
    (first.starts_with(b"[") && !rows_follow) || is_binary
}
