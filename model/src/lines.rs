//! Framing that the JSON Lines layouts share.

use crate::json::{DEPTH_MAX, Object, Syntax, Text};

pub(crate) const BOM: &[u8] = "\u{feff}".as_bytes();

/// A line that is neither blank nor usable.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DamagedLine {
    /// Its place in the file, from 1. Blank lines count.
    pub number: usize,
    /// Its bytes, without the LF but with any CR.
    pub bytes: Vec<u8>,
}

pub(crate) fn without_bom(file: &[u8]) -> &[u8] {
    file.strip_prefix(BOM).unwrap_or(file)
}

pub(crate) fn without_cr(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r").unwrap_or(line)
}

pub(crate) fn split(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|byte| *byte == b'\n')
}

/// Each line followed by LF.
pub(crate) fn join(lines: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    lines
        .into_iter()
        .flat_map(|line| [line.as_ref(), b"\n"].concat())
        .collect()
}

/// The lines of a file that are not blank, each with its number.
pub(crate) fn numbered(file: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    (1..)
        .zip(split(without_bom(file)))
        .filter(|(_, line)| !is_blank(line))
}

/// The lines of a file that are not blank and that `usable` refuses.
pub(crate) fn damaged(file: &[u8], usable: impl Fn(&[u8]) -> bool) -> Vec<DamagedLine> {
    numbered(file)
        .filter(|(_, line)| !usable(line))
        .map(|(number, line)| DamagedLine {
            number,
            bytes: line.to_vec(),
        })
        .collect()
}

pub(crate) fn is_blank(line: &[u8]) -> bool {
    // JavaScript's whitespace is Unicode's, less U+0085 and plus U+FEFF.
    let is_space = |next: char| next == '\u{feff}' || (next.is_whitespace() && next != '\u{85}');
    str::from_utf8(line).is_ok_and(|text| text.chars().all(is_space))
}

/// The members of a line's object, as written.
pub(crate) fn members(line: &[u8]) -> Option<Vec<(Text, Syntax)>> {
    match Syntax::parse(str::from_utf8(line).ok()?, DEPTH_MAX)? {
        Syntax::Object(members) => Some(members),
        _ => None,
    }
}

/// A line's object, as JavaScript sees it.
pub(crate) fn object(line: &[u8]) -> Option<Object> {
    Some(members(line)?.into_iter().collect())
}

/// Whether a line is an object, none of whose numbers JavaScript would change.
pub(crate) fn has_exact_numbers(line: &[u8]) -> bool {
    members(line).is_some_and(|members| Syntax::Object(members).has_exact_numbers())
}
