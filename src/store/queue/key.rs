//! A row's key: the values of some members, compared as JSON values with no coercion.

use smallvec::{SmallVec, smallvec};

use crate::store::json::{Decimal, Raw, Text, scan_object};
use crate::store::jsonl::as_text;

/// A key of more members costs an allocation for each line.
const USUAL_MEMBERS_MAX: usize = 4;

/// What a line is to the queue.
#[derive(Debug, PartialEq)]
pub(super) enum Class {
    Keyed,
    /// An object that lacks a key member. It replaces nothing, and nothing replaces it.
    Keyless,
    Damaged,
}

pub(super) struct KeyReader {
    names: Vec<Text<'static>>,
}

impl KeyReader {
    pub(super) fn new(names: &[String]) -> KeyReader {
        KeyReader {
            names: names.iter().map(|name| Text::new(name)).collect(),
        }
    }

    /// Appends the line's key to `keys`, if it has one. No key is empty.
    pub(super) fn classify(&self, line: &[u8], keys: &mut Vec<u8>) -> Class {
        let Ok(line) = as_text(line) else {
            return Class::Damaged;
        };
        let mut values: SmallVec<[Option<Raw>; USUAL_MEMBERS_MAX]> =
            smallvec![None; self.names.len()];
        let scanned = scan_object(line, |name, value| {
            for (wanted, found) in self.names.iter().zip(&mut values) {
                if wanted.spelling() == name.spelling() {
                    *found = Some(value);
                }
            }
        });
        if scanned.is_err() {
            return Class::Damaged;
        }
        if values.is_empty() || values.iter().any(Option::is_none) {
            return Class::Keyless;
        }
        for &value in values.iter().flatten() {
            push_value(value, keys);
            keys.push(b',');
        }
        Class::Keyed
    }
}

/// Appends a spelling that all equal values share, and no others.
fn push_value(value: Raw<'_>, key: &mut Vec<u8>) {
    if value.is_plain_string() {
        return key.extend_from_slice(value.source().as_bytes());
    }
    let push_token = |token: Raw<'_>| match token.as_text() {
        Some(text) => {
            key.push(b'"');
            key.extend_from_slice(text.spelling().as_bytes());
            key.push(b'"');
        }
        None if token.is_number() => push_number(token.source(), key),
        None => key.extend(token.source().as_bytes()),
    };
    value.tokens().for_each(push_token)
}

/// Numbers compare by their exact decimal value. Doubles would merge neighbouring 64-bit ids.
fn push_number(source: &str, key: &mut Vec<u8>) {
    let spelling = match Decimal::parse(source) {
        Some(value) => value.to_string(),
        // Marked, so that it equals only the same text.
        None => format!("~{source}"),
    };
    key.extend(spelling.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same_key(a: &str, b: &str) -> bool {
        let key = |value| {
            let line = format!(r#"{{"k":{value}}}"#);
            let mut key = Vec::new();
            assert_eq!(
                KeyReader::new(&["k".into()]).classify(line.as_bytes(), &mut key),
                Class::Keyed
            );
            key
        };
        key(a) == key(b)
    }

    #[test]
    fn spellings_of_one_value_are_one_key() {
        for (a, b) in [
            ("5", "0.50e1"),
            ("-0", "0e7"),
            ("100", "1E+2"),
            (r#"["a", 1.0]"#, r#"["\u0061",1]"#),
        ] {
            assert!(same_key(a, b), "{a} and {b}");
        }
    }

    #[test]
    fn different_values_are_different_keys() {
        for (a, b) in [
            ("5", r#""5""#),
            ("9007199254740993", "9007199254740992"),
            ("null", "0"),
            ("-1", "1"),
        ] {
            assert!(!same_key(a, b), "{a} and {b}");
        }
    }

    #[test]
    fn the_place_of_the_point_and_exponents_of_up_to_15_digits_count() {
        assert!(same_key("12.5", "125e-1") && same_key("10e999999999999998", "1e+999999999999999"));
        assert!(!same_key("12.5", "1.25") && !same_key("1", "10") && !same_key("true", "false"));
        assert!(!same_key("10e9223372036854775807", "1e9223372036854775807"));
    }

    #[test]
    fn with_no_key_members_every_row_is_keyless() {
        assert_eq!(
            KeyReader::new(&[]).classify(b"{}", &mut Vec::new()),
            Class::Keyless
        );
    }
}
