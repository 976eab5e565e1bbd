//! JSON strings, which unlike Rust's may hold lone surrogates.

use std::borrow::Cow;
use std::fmt::Write;

/// A string, held as `JSON.stringify` prints it, without the quotes.
///
/// Each string has exactly one such spelling, so equality and printing need no decoding.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Text<'a>(Cow<'a, str>);

impl<'a> Text<'a> {
    /// From the inside of a string literal that the scanner has accepted.
    #[inline]
    pub(super) fn from_literal(inside: &'a str) -> Self {
        if has_escape(inside) {
            Text(spell(units(inside)).into())
        } else {
            Text(inside.into())
        }
    }

    /// For a literal known to hold no escape.
    pub(super) fn unescaped(inside: &'a str) -> Self {
        Text(inside.into())
    }

    pub(crate) fn new(plain: &str) -> Text<'static> {
        Text(spell(plain.encode_utf16()).into())
    }

    pub(crate) fn into_owned(self) -> Text<'static> {
        Text(self.0.into_owned().into())
    }

    /// The canonical spelling. It is the string itself unless that holds a quote, a backslash, a
    /// control character or a lone surrogate, so it can be compared with ordinary literals.
    pub(crate) fn spelling(&self) -> &str {
        &self.0
    }

    /// The string itself, unless it holds a lone surrogate.
    pub(crate) fn decode(&self) -> Option<String> {
        decode(&self.0)
    }

    /// As JavaScript's `includes`, for which half of a surrogate pair is a part too.
    pub(crate) fn contains(&self, part: &Text<'_>) -> bool {
        let in_hex = |text: &Text<'_>| {
            units(&text.0)
                .map(|unit| format!("{unit:x},"))
                .collect::<String>()
        };
        match (self.decode(), part.decode()) {
            (Some(whole), Some(part)) => whole.contains(&part),
            _ => format!(",{}", in_hex(self)).contains(&format!(",{}", in_hex(part))),
        }
    }

    /// Appends bytes that sort as JavaScript sorts strings: by UTF-16 code units.
    pub(crate) fn push_sort_key(&self, key: &mut Vec<u8>) {
        if self.0.is_ascii() && !has_escape(&self.0) {
            return key.extend_from_slice(self.0.as_bytes());
        }
        for unit in units(&self.0) {
            match u8::try_from(unit) {
                Ok(ascii @ ..0x80) => key.push(ascii),
                _ => key.extend([0x80, (unit >> 8) as u8, unit as u8]),
            }
        }
    }
}

/// In a valid literal, a backslash comes before any quote or control character.
#[inline]
fn has_escape(inside: &str) -> bool {
    super::fast_path::ordinary_end(inside.as_bytes(), 0) < inside.len()
}

/// The string that a valid literal's inside stands for, unless it holds a lone surrogate.
pub(super) fn decode(inside: &str) -> Option<String> {
    if !has_escape(inside) {
        return Some(inside.into());
    }
    char::decode_utf16(units(inside))
        .collect::<Result<_, _>>()
        .ok()
}

/// The UTF-16 code units of a valid literal's inside.
fn units(inside: &str) -> impl Iterator<Item = u16> {
    let mut source = inside.encode_utf16();
    std::iter::from_fn(move || {
        let unit = source.next()?;
        if unit != u16::from(b'\\') {
            return Some(unit);
        }
        Some(match source.next()? as u8 {
            b'b' => 0x08,
            b'f' => 0x0c,
            b'n' => 0x0a,
            b'r' => 0x0d,
            b't' => 0x09,
            b'u' => (&mut source)
                .take(4)
                .filter_map(|digit| char::from(digit as u8).to_digit(16))
                .fold(0, |unit, digit| unit << 4 | digit as u16),
            itself => itself.into(),
        })
    })
}

fn spell(units: impl Iterator<Item = u16>) -> String {
    let mut spelling = String::new();
    for decoded in char::decode_utf16(units) {
        match decoded {
            Ok('"') => spelling.push_str("\\\""),
            Ok('\\') => spelling.push_str("\\\\"),
            Ok('\u{8}') => spelling.push_str("\\b"),
            Ok('\u{c}') => spelling.push_str("\\f"),
            Ok('\n') => spelling.push_str("\\n"),
            Ok('\r') => spelling.push_str("\\r"),
            Ok('\t') => spelling.push_str("\\t"),
            Ok(control @ ..' ') => _ = write!(spelling, "\\u{:04x}", u32::from(control)),
            Ok(other) => spelling.push(other),
            Err(lone) => _ = write!(spelling, "\\u{:04x}", lone.unpaired_surrogate()),
        }
    }
    spelling
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sort_key(plain: &str) -> Vec<u8> {
        let mut key = Vec::new();
        Text::new(plain).push_sort_key(&mut key);
        key
    }

    #[test]
    fn every_spelling_of_a_string_becomes_one() {
        let text = Text::from_literal(r#"\u0061\/\uD83D\uDE42\uD800\u001F\u000a\b\f\r\t\"\\"#);
        assert_eq!(text.spelling(), r#"a/🙂\ud800\u001f\n\b\f\r\t\"\\"#);
        assert_eq!(text.decode(), None);
        assert_eq!(Text::new("a\"\n").decode().as_deref(), Some("a\"\n"));
    }

    #[test]
    fn parts_are_found_by_code_unit_and_not_by_spelling() {
        let contains = |whole, part| Text::from_literal(whole).contains(&Text::from_literal(part));
        assert!(
            contains(r"a\nb", r"\nb") && contains("a🙂", r"a\ud83d") && contains(r"\ud800", "")
        );
        assert!(!contains(r"a\nb", "nb") && !contains("a🙂", r"a\ude42"));
    }

    #[test]
    fn sort_keys_follow_utf16_order() {
        let ascending = [
            "", "\n", "\"", "a", "a\u{7f}", "a\u{80}", "é", "\u{100}", "🙂", "\u{ff5e}",
        ];
        assert!(ascending.map(sort_key).is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn a_literal_without_escapes_is_not_copied() {
        assert!(matches!(Text::from_literal("é 🙂").0, Cow::Borrowed(_)));
    }

    #[test]
    fn a_pair_in_one_string_is_found_in_another_with_a_lone_surrogate() {
        assert!(Text::from_literal(r"\ud800🙂").contains(&Text::new("🙂")));
        assert!(!Text::from_literal(r"\ud800a").contains(&Text::new("\u{1}")));
    }
}
