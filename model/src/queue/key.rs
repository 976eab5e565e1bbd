//! When two rows have the same key.

use crate::json::{Syntax, Text};

const EXPONENT_DIGITS_MAX: usize = 15;

/// One text per key part, equal exactly when the parts are. `None` if the row lacks a part.
pub(super) fn key_of(members: &[(Text, Syntax)], names: &[String]) -> Option<Vec<String>> {
    let last_named = |name: &String| members.iter().rfind(|(held, _)| held.is(name));
    names
        .iter()
        .map(|name| last_named(name).map(|(_, value)| tokens(value)))
        .collect()
}

/// The value's tokens, each in its one normal spelling.
fn tokens(value: &Syntax) -> String {
    match value {
        Syntax::Null => "null".to_owned(),
        Syntax::Bool(flag) => flag.to_string(),
        Syntax::Number(text) => exact_decimal(text),
        Syntax::String(text) => text.to_string(),
        Syntax::Array(elements) => format!(
            "[{}]",
            elements.iter().map(tokens).collect::<Vec<_>>().join(",")
        ),
        Syntax::Object(members) => {
            let members: Vec<_> = members
                .iter()
                .map(|(name, value)| format!("{name}:{}", tokens(value)))
                .collect();
            format!("{{{}}}", members.join(","))
        }
    }
}

/// An integer with no zero at either end, times a power of ten.
fn exact_decimal(text: &str) -> String {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent = match exponent.parse::<i128>() {
        Ok(value) if exponent.trim_start_matches(['+', '-']).len() <= EXPONENT_DIGITS_MAX => value,
        // Marked, so that it cannot equal the normal spelling of another number.
        _ => return format!("#{text}"),
    };
    let (sign, mantissa) = mantissa
        .strip_prefix('-')
        .map_or(("", mantissa), |rest| ("-", rest));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let trimmed = digits.trim_end_matches('0');
    let exponent = exponent - fraction.len() as i128 + (digits.len() - trimmed.len()) as i128;
    match trimmed.trim_start_matches('0') {
        "" => "0".to_owned(),
        significant => format!("{sign}{significant}e{exponent}"),
    }
}
