//! JavaScript strings.

use std::fmt::{self, Write};

/// UTF-16 code units, so lone surrogates fit and the order is JavaScript's.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Text(pub Vec<u16>);

impl Text {
    pub fn is(&self, other: &str) -> bool {
        self.0.iter().copied().eq(other.encode_utf16())
    }

    pub fn is_one_of(&self, others: &[&str]) -> bool {
        others.iter().any(|other| self.is(other))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, part: &Self) -> bool {
        part.is_empty() || self.0.windows(part.0.len()).any(|window| window == part.0)
    }

    /// `None` if the text holds a lone surrogate.
    pub fn to_utf8(&self) -> Option<String> {
        String::from_utf16(&self.0).ok()
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(text.encode_utf16().collect())
    }
}

/// Prints as `JSON.stringify` does, quotes included.
impl fmt::Display for Text {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_char('"')?;
        for decoded in char::decode_utf16(self.0.iter().copied()) {
            match decoded {
                Ok('"') => out.write_str("\\\""),
                Ok('\\') => out.write_str("\\\\"),
                Ok('\u{8}') => out.write_str("\\b"),
                Ok('\u{c}') => out.write_str("\\f"),
                Ok('\n') => out.write_str("\\n"),
                Ok('\r') => out.write_str("\\r"),
                Ok('\t') => out.write_str("\\t"),
                Ok(control) if control < ' ' => write!(out, "\\u{:04x}", u32::from(control)),
                Ok(plain) => out.write_char(plain),
                Err(lone) => write!(out, "\\u{:04x}", lone.unpaired_surrogate()),
            }?;
        }
        out.write_char('"')
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
