//! UTC days, and the file names that stand for days and months. No time zone is ever consulted.

use jiff::SignedDuration;
use jiff::civil::Date;

use crate::store::time::{DAY_MS, EPOCH};

const EXTENSION: &str = ".jsonl";

/// Days since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Day(pub i64);

impl Day {
    /// Before and after every day that a record can have.
    pub(super) const MIN: Day = Day(i64::MIN);
    pub(super) const MAX: Day = Day(i64::MAX);

    pub(super) fn of(instant_ms: i64) -> Day {
        Day(instant_ms.div_euclid(DAY_MS))
    }

    pub(super) fn on(date: Date) -> Day {
        Day(date.duration_since(EPOCH).as_hours() / 24)
    }

    /// Whether its year has four digits.
    pub(super) fn has_name(self) -> bool {
        (-719_528..=2_932_896).contains(&self.0)
    }

    /// `2026-10-01`, for a day that [has a name](Day::has_name).
    pub(super) fn name(self) -> String {
        EPOCH
            .saturating_add(SignedDuration::from_hours(self.0 * 24))
            .to_string()
    }

    pub(super) fn file_name(self) -> String {
        self.name() + EXTENSION
    }
}

/// What a file's name says that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Period {
    /// `None` for a name such as `2026-13-45.jsonl`, where every record is misfiled.
    Day(Option<Day>),
    Month,
}

impl Period {
    /// Names match by their pattern of digits alone.
    pub(super) fn of(file_name: &str) -> Option<Period> {
        let stem = file_name.strip_suffix(EXTENSION)?;
        let fits = |(byte, pattern): (u8, u8)| {
            byte == pattern || (pattern == b'0' && byte.is_ascii_digit())
        };
        match stem.len() {
            _ if !stem.bytes().zip(*b"0000-00-00").all(fits) => None,
            7 => Some(Period::Month),
            10 => Some(Period::Day(stem.parse().ok().map(Day::on))),
            _ => None,
        }
    }
}

/// The name of the month file that a day's records come from in the older layout.
pub(super) fn month_file_name(day_file_name: &str) -> String {
    [month_of(day_file_name), EXTENSION].concat()
}

/// The first day of a day's or a month's month, if there is such a month.
pub(super) fn first_of_month(file_name: &str) -> Option<Day> {
    let date = format!("{}-01", month_of(file_name)).parse().ok()?;
    Some(Day::on(date))
}

/// The `2026-10` of a day's or a month's file name.
pub(super) fn month_of(file_name: &str) -> &str {
    &file_name[..7]
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    #[test]
    fn named_days_are_the_years_0000_to_9999() {
        let first = Day::on(date(0, 1, 1));
        let last = Day::on(date(9999, 12, 31));
        assert_eq!([first.name(), last.name()], ["0000-01-01", "9999-12-31"]);
        assert!(first.has_name() && last.has_name());
        assert!(!Day(first.0 - 1).has_name() && !Day(last.0 + 1).has_name());
    }
}
