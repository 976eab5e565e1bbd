//! Numbers by their exact decimal value, and which of them JavaScript would change.

use super::fast_path::EXACT_DIGITS_MAX;
use super::scan::Raw;

/// An exponent with more digits could overflow, and no real number has one.
const EXPONENT_DIGITS_MAX: usize = 15;
/// Programs that print a double in full use up to this many digits.
const DOUBLE_DIGITS_MAX: usize = 17;

/// `digits` times ten to the `exponent`. Each value has one such form.
#[derive(PartialEq)]
pub(crate) struct Decimal {
    is_negative: bool,
    /// With no zero at either end. Empty for 0.
    digits: String,
    exponent: i64,
}

impl Decimal {
    /// Reads a valid JSON number. `None` if its exponent is absurdly long.
    pub(crate) fn parse(source: &str) -> Option<Decimal> {
        let (mantissa, exponent) = source.split_once(['e', 'E']).unwrap_or((source, "0"));
        if exponent.trim_start_matches(['+', '-']).len() > EXPONENT_DIGITS_MAX {
            return None;
        }
        let exponent: i64 = exponent.parse().ok()?;
        let unsigned = mantissa.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all_digits = [whole, fraction].concat();
        let leading = all_digits.trim_end_matches('0');
        let is_zero = leading.is_empty();
        Some(Decimal {
            is_negative: mantissa.starts_with('-') && !is_zero,
            digits: leading.trim_start_matches('0').into(),
            exponent: if is_zero {
                0
            } else {
                exponent + whole.len() as i64 - leading.len() as i64
            },
        })
    }
}

impl std::fmt::Display for Decimal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let sign = if self.is_negative { "-" } else { "" };
        write!(f, "{sign}0{}e{}", self.digits, self.exponent)
    }
}

/// Whether a number is still the same after `JSON.parse` and `JSON.stringify`.
fn survives_javascript(source: &str) -> bool {
    if source.len() <= EXACT_DIGITS_MAX && !source.contains(['e', 'E']) {
        return true;
    }
    let (Some(written), Ok(double)) = (Decimal::parse(source), source.parse::<f64>()) else {
        return false;
    };
    // Such as 0.10000000000000001, which is how C prints the double that JavaScript prints as 0.1.
    let is_a_printed_double =
        written.exponent < 0 && written.digits.len() <= DOUBLE_DIGITS_MAX && double.is_normal();
    let prints_the_same =
        || Decimal::parse(ryu_js::Buffer::new().format_finite(double)).as_ref() == Some(&written);
    is_a_printed_double || (double.is_finite() && prints_the_same())
}

/// Refuses valid JSON that holds a number which would not be stored exactly.
///
/// Keeping its digits would not be enough: the original program rounds it when it next rewrites the file.
pub(crate) fn expect_exact_numbers(json: &str) -> Result<(), String> {
    let mut numbers = Raw(json).tokens().filter(|token| token.is_number());
    match numbers.find(|number| !survives_javascript(number.source())) {
        None => Ok(()),
        Some(number) => Err(format!(
            "the number {:.40} would be rounded, since this format holds only JavaScript's numbers; send it as a string",
            number.source()
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_exact_unless_javascript_would_change_its_value() {
        for exact in [
            "-0",
            "1.50",
            "9007199254740992",
            "1e21",
            "1000000000000000000000",
            "0.10000000000000001",
            "0e999",
        ] {
            assert!(survives_javascript(exact), "{exact}");
        }
        for rounded in [
            "9007199254740993",
            "-9007199254740993.0",
            "9223372036854775808",
            "1e999",
            "1e-999",
            "0.1234567890123456789",
        ] {
            assert!(!survives_javascript(rounded), "{rounded}");
        }
    }
}
