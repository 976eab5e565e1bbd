//! ISO 8601 times with a zone, on the proleptic Gregorian calendar.

use crate::json::Text;

const DAY_MS: i64 = 86_400_000;

/// A time on a real date, with what the layouts need in order to narrow the grammar.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Time {
    /// Milliseconds since 1970, the fraction being cut.
    pub epoch_ms: i64,
    /// Whether it has seconds, an hour below 24 and at most nine fraction digits.
    pub is_strict: bool,
}

impl Time {
    /// Reads `YYYY-MM-DDTHH:MM`, optional `:SS` and then `.fraction`, and `Z` or `±HH:MM`.
    pub fn parse(text: &Text) -> Option<Self> {
        let text = text.to_utf8()?;
        let (date, rest) = text.split_once('T')?;
        let (clock, zone) = rest.split_at(rest.find(['Z', '+', '-'])?);
        let (clock, fraction) = clock
            .split_once('.')
            .map_or((clock, None), |(a, b)| (a, Some(b)));

        let [year, month, day] = fields(date, '-', [4, 2, 2])?;
        if !(1..=12).contains(&month) || !(1..=days_in_month(year, month)).contains(&day) {
            return None;
        }
        let [hour, minute, second] = match fields(clock, ':', [2, 2]) {
            Some([hour, minute]) if fraction.is_none() => [hour, minute, 0],
            _ => fields(clock, ':', [2, 2, 2])?,
        };
        let clock_ms =
            ((hour * 60 + minute) * 60 + second) * 1000 + fraction.map_or(Some(0), fraction_ms)?;
        if minute > 59 || second > 59 || clock_ms > DAY_MS {
            return None;
        }
        Some(Self {
            epoch_ms: epoch_day(year, month, day) * DAY_MS + clock_ms - zone_ms(zone)?,
            is_strict: clock.len() == "HH:MM:SS".len()
                && hour < 24
                && fraction.unwrap_or_default().len() <= 9,
        })
    }

    /// Reads any spelling that [`standard_form`] knows. A missing clock is midnight, and a missing zone UTC.
    pub fn parse_leniently(text: &Text) -> Option<Self> {
        let text = text.to_utf8()?;
        let completions = [text.clone(), format!("{text}Z"), format!("{text}T00:00Z")];
        completions
            .iter()
            .find_map(|text| Self::parse(&standard_form(text)?.as_str().into()))
    }

    /// The UTC date as `YYYY-MM-DD`, if its year is from 0000 to 9999.
    pub fn utc_date(self) -> Option<String> {
        let today = self.epoch_ms.div_euclid(DAY_MS);
        // The estimate is within a few years, since a year is 365 or 366 days.
        let estimate = 1970 + today / 365;
        let year = (estimate - 10..=estimate + 10).rfind(|year| epoch_day(*year, 1, 1) <= today)?;
        let month = (1..=12).rfind(|month| epoch_day(year, *month, 1) <= today)?;
        let day = today - epoch_day(year, month, 1) + 1;
        (0..=9999)
            .contains(&year)
            .then(|| format!("{year:04}-{month:02}-{day:02}"))
    }
}

/// Another spelling of ISO 8601, with the punctuation that [`Time::parse`] reads.
///
/// The separators of the date, the clock and the offset are optional, and the date's may be `/`. `T` may be `t` or a
/// space, and the fraction's point a comma. A space may come before the zone, which may be `z`, `UTC`, `GMT` or hours
/// alone. The store also reads the dates of mail headers, which this model does not.
pub(crate) fn standard_form(text: &str) -> Option<String> {
    let text = text.trim_matches(' ').to_ascii_uppercase();
    let (date, rest) = text.split_once(['T', ' '])?;
    let (clock, zone) = rest.split_at(rest.find(['Z', 'U', 'G', '+', '-'])?);
    let clock = clock.strip_suffix(' ').unwrap_or(clock);
    let (clock, fraction) = match clock.split_once(['.', ',']) {
        Some((clock, digits)) if is_digits(digits) => (clock, format!(".{digits}")),
        _ => (clock, String::new()),
    };
    let zone = match zone.split_at(1) {
        _ if ["Z", "UTC", "GMT"].contains(&zone) => "Z".to_owned(),
        (sign @ ("+" | "-"), hours) if hours.len() == 2 && is_digits(hours) => {
            format!("{sign}{hours}:00")
        }
        (sign @ ("+" | "-"), offset) => {
            sign.to_owned() + &digit_groups(offset, 2, &[':'])?.join(":")
        }
        _ => return None,
    };
    let date = digit_groups(date, 4, &['-', '/'])?.join("-");
    let clock = digit_groups(clock, 2, &[':'])?.join(":");
    Some(format!("{date}T{clock}{fraction}{zone}"))
}

/// A group of `first_width` digits and then groups of two, with or without one of `separators` before each.
fn digit_groups<'a>(
    text: &'a str,
    first_width: usize,
    separators: &[char],
) -> Option<Vec<&'a str>> {
    let (first, mut rest) = text.split_at_checked(first_width)?;
    let mut groups = vec![first];
    while !rest.is_empty() {
        let (group, after) = rest
            .strip_prefix(separators)
            .unwrap_or(rest)
            .split_at_checked(2)?;
        groups.push(group);
        rest = after;
    }
    groups
        .iter()
        .all(|group| is_digits(group))
        .then_some(groups)
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Numbers of exactly the given widths, with `separator` between them.
pub(crate) fn fields<const N: usize>(
    text: &str,
    separator: char,
    widths: [usize; N],
) -> Option<[i64; N]> {
    let parts: Vec<&str> = text.split(separator).collect();
    if !parts.iter().map(|part| part.len()).eq(widths) || !parts.iter().all(|part| is_digits(part))
    {
        return None;
    }
    parts
        .iter()
        .map(|part| part.parse().ok())
        .collect::<Option<Vec<i64>>>()?
        .try_into()
        .ok()
}

fn fraction_ms(digits: &str) -> Option<i64> {
    if is_digits(digits) {
        format!("{digits}00")[..3].parse().ok()
    } else {
        None
    }
}

fn zone_ms(zone: &str) -> Option<i64> {
    let (sign, offset) = match zone.split_at_checked(1)? {
        ("Z", "") => return Some(0),
        ("+", offset) => (1, offset),
        ("-", offset) => (-1, offset),
        _ => return None,
    };
    let [hours, minutes] = fields(offset, ':', [2, 2])?;
    (hours <= 23 && minutes <= 59).then_some(sign * (hours * 60 + minutes) * 60_000)
}

fn days_in_month(year: i64, month: i64) -> i64 {
    match month {
        2 if year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) => 29,
        2 => 28,
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// Days from 1970-01-01 to the date.
fn epoch_day(year: i64, month: i64, day: i64) -> i64 {
    let leap_years_through =
        |year: i64| year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    let years = (year - 1970) * 365 + leap_years_through(year - 1) - leap_years_through(1969);
    let months: i64 = (1..month).map(|earlier| days_in_month(year, earlier)).sum();
    years + months + day - 1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utc_date(text: &str) -> Option<String> {
        Time::parse(&text.into())?.utc_date()
    }

    #[test]
    fn instants_match_javascript() {
        let epoch_ms = |text: &str| Time::parse(&text.into()).unwrap().epoch_ms;
        assert_eq!(
            epoch_ms("2026-01-05T10:00:00.2509+02:00"),
            1_767_600_000_250
        );
        assert_eq!(epoch_ms("0000-01-01T00:00Z"), -62_167_219_200_000);
        assert_eq!(epoch_ms("9999-12-31T23:59:59.9Z"), 253_402_300_799_900);
    }

    #[test]
    fn dates_are_in_utc() {
        assert_eq!(utc_date("2024-02-28T24:00:00Z").unwrap(), "2024-02-29");
        assert_eq!(utc_date("2100-03-01T00:00+00:01").unwrap(), "2100-02-28");
        assert_eq!(utc_date("0000-01-01T00:00Z").unwrap(), "0000-01-01");
        assert_eq!(utc_date("9999-12-31T23:59Z").unwrap(), "9999-12-31");
        assert_eq!(utc_date("0000-01-01T00:00+00:01"), None);
        assert_eq!(utc_date("9999-12-31T24:00Z"), None);
    }

    #[test]
    fn near_misses_are_refused() {
        assert_eq!(utc_date("2026-02-30T10:00Z"), None);
        let zones = [
            "10:00",
            "10:00z",
            "10:00+0200",
            "10:00+24:00",
            "10:00Z ",
            "10:00+é",
        ];
        let clocks = [
            "10:00:60Z",
            "10:60Z",
            "24:00:01Z",
            "10:00.5Z",
            "10:00:00.Z",
            "10:00:00.éZ",
            "1:00Z",
        ];
        for clock in [&zones[..], &clocks].concat() {
            assert_eq!(utc_date(&format!("2026-01-05T{clock}")), None, "{clock}");
        }
    }
}
