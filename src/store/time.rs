//! Times as the original projects write them, and as people and other programs spell them.
//!
//! The *standard form* is `YYYY-MM-DDTHH:MM[:SS[.fraction]]` and then `Z` or `±HH:MM`. The originals
//! drop a record whose time is spelled any other way, and date libraries accept more than they do,
//! so that form is read here by hand. The machine's time zone is never consulted.

use jiff::Timestamp;
use jiff::civil::{Date, date};

pub(crate) const DAY_MS: i64 = 86_400_000;
pub(crate) const EPOCH: Date = date(1970, 1, 1);

/// A time as JavaScript's `toISOString` prints it.
pub(crate) fn iso_time(epoch_ms: i64) -> String {
    let timestamp = Timestamp::from_millisecond(epoch_ms).unwrap_or_default();
    format!("{timestamp:.3}")
}

/// The part of a time that is still to be read.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    /// Passes `prefix` and exactly `width` digits, and returns their value. Otherwise it stays put.
    ///
    /// Inlined, so that `prefix` is a constant. A call of `memcmp` on an empty one is slow on some processors.
    #[inline(always)]
    fn number(&mut self, prefix: &str, width: usize) -> Option<i64> {
        let (digits, rest) = self.0.strip_prefix(prefix)?.split_at_checked(width)?;
        let mut number = 0;
        for digit in digits.bytes() {
            number = number * 10 + i64::from(char::from(digit).to_digit(10)?);
        }
        self.0 = rest;
        Some(number)
    }

    /// Passes one of `marks`, if one is next.
    fn skip(&mut self, marks: &[char]) -> bool {
        let rest = self.0.strip_prefix(marks);
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }

    /// Passes any number of digits.
    fn digits(&mut self) -> &'a str {
        let width = self.0.bytes().take_while(u8::is_ascii_digit).count();
        let (digits, rest) = self.0.split_at(width);
        self.0 = rest;
        digits
    }

    /// Passes two digits, with or without one of `marks` before them.
    fn pair(&mut self, marks: &[char]) -> Option<i64> {
        let mut ahead = Cursor(self.0);
        ahead.skip(marks);
        let number = ahead.number("", 2)?;
        *self = ahead;
        Some(number)
    }
}

/// The instant of a time in the standard form, in whole milliseconds since 1970.
pub(crate) fn instant_ms(text: &str) -> Option<i64> {
    let mut cursor = Cursor(text);
    let year = cursor.number("", 4)?;
    let month = cursor.number("-", 2)?;
    let day = cursor.number("-", 2)?;
    let date = Date::new(year as i16, month as i8, day as i8).ok()?;

    let hour = cursor.number("T", 2)?;
    let minute = cursor.number(":", 2)?;
    let second = cursor.number(":", 2);
    let mut millisecond = 0;
    if second.is_some() && cursor.skip(&['.']) {
        millisecond = cursor.number("", 1)? * 100;
        millisecond += cursor.number("", 1).unwrap_or(0) * 10;
        millisecond += cursor.number("", 1).unwrap_or(0);
        cursor.digits();
    }
    let second = second.unwrap_or(0);
    let clock_ms = ((hour * 60 + minute) * 60 + second) * 1000 + millisecond;
    // JavaScript takes 24:00 for the next midnight, and knows no leap second.
    if minute > 59 || second > 59 || clock_ms > DAY_MS {
        return None;
    }
    let midnight_ms = date.duration_since(EPOCH).as_secs() * 1000;
    Some(midnight_ms + clock_ms - offset_ms(cursor.0)?)
}

/// How far the zone `Z` or `±HH:MM` is ahead of UTC.
fn offset_ms(zone: &str) -> Option<i64> {
    if zone == "Z" {
        return Some(0);
    }
    let (prefix, sign) = if zone.starts_with('-') {
        ("-", -1)
    } else {
        ("+", 1)
    };
    let mut cursor = Cursor(zone);
    let hours = cursor.number(prefix, 2)?;
    let minutes = cursor.number(":", 2)?;
    let is_valid = hours < 24 && minutes < 60 && cursor.0.is_empty();
    is_valid.then_some(sign * (hours * 60 + minutes) * 60_000)
}

/// The standard form of another spelling of one instant. A time with no zone names none.
///
/// The result may still be no real time, such as 30 February. [`instant_ms`] tells.
pub(crate) fn standard_form(text: &str) -> Option<String> {
    let text = text.trim_matches(' ');
    iso_8601(text).or_else(|| {
        // As in mail and HTTP. This library reads a zone that it does not know as UTC, which is a guess.
        let zone = text.rsplit(' ').next()?;
        let is_known = zone.starts_with(['+', '-']) || ["GMT", "UT"].contains(&zone);
        let time = jiff::fmt::rfc2822::parse(text).ok().filter(|_| is_known)?;
        Some(time.timestamp().to_string())
    })
}

/// Only the punctuation changes, so the offset and every digit of the fraction stay.
fn iso_8601(text: &str) -> Option<String> {
    let mut cursor = Cursor(text);
    let year = cursor.number("", 4)?;
    let month = cursor.pair(&['-', '/'])?;
    let day = cursor.pair(&['-', '/'])?;
    if !cursor.skip(&['T', 't', ' ']) {
        return None;
    }
    let hour = cursor.number("", 2)?;
    let minute = cursor.pair(&[':'])?;
    let mut standard = format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}");
    if let Some(second) = cursor.pair(&[':']) {
        standard += &format!(":{second:02}");
        if cursor.skip(&['.', ',']) {
            standard += &format!(".{}", cursor.digits());
        }
    }
    cursor.skip(&[' ']);
    if ["Z", "UTC", "GMT"]
        .iter()
        .any(|utc| cursor.0.eq_ignore_ascii_case(utc))
    {
        return Some(standard + "Z");
    }
    let sign = if cursor.0.starts_with('-') { "-" } else { "+" };
    let hours = cursor.number(sign, 2)?;
    let minutes = cursor.pair(&[':']).unwrap_or(0);
    cursor
        .0
        .is_empty()
        .then(|| format!("{standard}{sign}{hours:02}:{minutes:02}"))
}

/// The instant of any spelling, for a time that is only compared and never filed by.
///
/// A date alone is its midnight. A time with no zone is read as UTC, so that every machine agrees.
pub(crate) fn lenient_instant_ms(text: &str) -> Option<i64> {
    ["", "Z", "T00:00Z"]
        .iter()
        .find_map(|missing| instant_ms(&standard_form(&format!("{text}{missing}"))?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_form_is_exactly_that_of_the_originals() {
        assert_eq!(instant_ms("1970-01-01T24:00Z"), Some(DAY_MS));
        assert_eq!(instant_ms("1970-01-01T02:00:01.2349+02:00"), Some(1234));
        assert_eq!(instant_ms("1969-12-31T23:30:00.5-00:30"), Some(500));
        assert_eq!(
            instant_ms("1970-01-03T04:59:59.07+01:45"),
            Some(2 * DAY_MS + 11_699_070)
        );
        for unusable in [
            "2026-02-30T10:00Z",
            "2026-10-01T10:00:00",
            "2026-10-01T10:00z",
            "2026-10-01T10:00+0200",
            "2026-10-01T10:00+02Z",
            "2026-10-01T10:00:60Z",
            "2026-10-01T24:00:01Z",
            "2026-10-01T10:00.5Z",
            "1970-01-01T04:60Z",
            "1970-01-01T04:00+24:00",
            "1970-01-01T04:00+00:60",
            "1970-01-01T0a:00Z",
        ] {
            assert_eq!(instant_ms(unusable), None, "{unusable}");
        }
    }

    #[test]
    fn every_spelling_of_one_instant_has_a_standard_form() {
        for (spelling, standard) in [
            ("2026-10-01 10:00z", "2026-10-01T10:00Z"),
            (
                "2026-10-01t10:00:05,123456+0100",
                "2026-10-01T10:00:05.123456+01:00",
            ),
            ("2026/10/01 10:00:05 -07", "2026-10-01T10:00:05-07:00"),
            (" 20261001T100005 UTC ", "2026-10-01T10:00:05Z"),
            ("Thu, 01 Oct 2026 10:00:05 +0100", "2026-10-01T09:00:05Z"),
        ] {
            assert_eq!(standard_form(spelling).as_deref(), Some(standard));
        }
        for ambiguous in [
            "2026-10-01T10:00",
            "2026-10-01",
            "01/10/2026 10:00Z",
            "1 Oct 2026 10:00 CEST",
        ] {
            assert_eq!(standard_form(ambiguous), None, "{ambiguous}");
        }
    }

    #[test]
    fn a_time_that_is_only_compared_needs_no_zone_and_no_clock() {
        for text in ["1970-01-02", "1970-01-02 00:00", "1970-01-02T01:00+01"] {
            assert_eq!(lenient_instant_ms(text), Some(DAY_MS), "{text}");
        }
    }
}
