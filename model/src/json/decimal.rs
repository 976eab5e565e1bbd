//! Numbers by their exact decimal value.

use super::{Syntax, Value};

const EXPONENT_DIGITS_MAX: usize = 15;
/// The most digits that a program prints for a double.
const DOUBLE_DIGITS_MAX: usize = 17;

/// An integer with no zero at either end, times a power of ten. Each value has one such spelling.
pub(crate) fn exact_decimal(text: &str) -> String {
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

impl Syntax {
    /// Whether JavaScript would print every number within it with the same value. A fraction of up to 17
    /// digits is taken to be the double that it reads as.
    pub fn has_exact_numbers(&self) -> bool {
        match self {
            Self::Number(text) => {
                let value = Value::from(self.clone());
                let written = exact_decimal(text);
                let is_short_fraction = written.split_once("e-").is_some_and(|(digits, _)| {
                    !digits.starts_with('#')
                        && digits.trim_start_matches('-').len() <= DOUBLE_DIGITS_MAX
                });
                (is_short_fraction && value.as_number().is_some_and(f64::is_normal))
                    || (value.is_finite() && exact_decimal(&value.to_string()) == written)
            }
            Self::Array(elements) => elements.iter().all(Self::has_exact_numbers),
            Self::Object(members) => members.iter().all(|(_, value)| value.has_exact_numbers()),
            Self::Null | Self::Bool(_) | Self::String(_) => true,
        }
    }
}
