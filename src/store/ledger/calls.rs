//! The AIDD framework's records: one billed call to a model, of which the largest snapshot wins.

use std::borrow::Cow;

use jiff::civil::Date;
use serde::Serialize;

use super::calendar::{DAY_MS, Day};
use super::{Record, Rejection, Rules};
use crate::store::json::{Json, Raw, Text, scan_object};

/// The rules of the AIDD usage ledger.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Calls;

/// The sums over one UTC day's calls.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DayTotals {
    /// As `2026-10-01`.
    pub day: String,
    /// How many calls.
    pub calls: u64,
    /// Input tokens.
    pub input: u128,
    /// Output tokens.
    pub output: u128,
    /// Tokens read from the cache.
    pub cache_read: u128,
    /// Tokens written to the cache.
    pub cache_write: u128,
    /// The four together.
    pub total: u128,
}

#[derive(Clone, Copy)]
enum Expect {
    OneOf(&'static [&'static str]),
    Name,
    StringOrNull,
    Count,
}

const MEMBERS: [(&str, Expect); 16] = [
    ("at", Expect::Name),
    ("tool", Expect::OneOf(&["claude-code", "codex"])),
    ("key", Expect::Name),
    ("session_id", Expect::Name),
    ("input", Expect::Count),
    ("output", Expect::Count),
    ("cache_read", Expect::Count),
    ("cache_write", Expect::Count),
    ("cache_write_1h", Expect::Count),
    ("reasoning", Expect::Count),
    ("agent", Expect::OneOf(&["main", "subagent", "advisor"])),
    ("repository_id", Expect::Name),
    ("tool_version", Expect::StringOrNull),
    ("model", Expect::StringOrNull),
    ("cwd", Expect::StringOrNull),
    ("git_branch", Expect::StringOrNull),
];
/// Positions in `MEMBERS`.
const AT: usize = 0;
const TOOL: usize = 1;
const KEY: usize = 2;
const SESSION: usize = 3;
const BILLED: [usize; 4] = [4, 5, 6, 7];

/// Unrolled, so that each comparison is with a constant.
#[inline(always)]
fn position_of(name: &str) -> Option<usize> {
    macro_rules! first_of {
        ($($position:literal)*) => { $(if name == MEMBERS[$position].0 { Some($position) } else)* { None } };
    }
    first_of!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
}

impl Expect {
    fn accepts(self, value: Raw<'_>) -> bool {
        match self {
            Expect::OneOf(words) => value
                .as_text()
                .is_some_and(|text| words.contains(&text.spelling())),
            Expect::Name => value.is_string() && value.source() != "\"\"",
            Expect::StringOrNull => value.is_string() || value.is_null(),
            Expect::Count => value.is_null() || value.is_count(),
        }
    }

    fn in_words(self) -> String {
        match self {
            Expect::OneOf(words) => format!("one of {}", words.join(", ")),
            Expect::Name => "a string that is not empty".into(),
            Expect::StringOrNull => "a string or null".into(),
            Expect::Count => "a whole number of at least 0, or null".into(),
        }
    }
}

/// A line's known members, without building its value.
struct Call<'a> {
    members: [Option<Raw<'a>>; MEMBERS.len()],
    canonical: bool,
}

impl<'a> Call<'a> {
    fn scan(line: &'a str) -> Result<Call<'a>, Rejection> {
        let (mut members, mut unknown, mut repeats) = ([None; MEMBERS.len()], Vec::new(), false);
        let canonical = scan_object(line, |name, value| match position_of(name.spelling()) {
            Some(position) => repeats |= members[position].replace(value).is_some(),
            None => unknown.push(name),
        })
        .map_err(|syntax| Rejection::Invalid(syntax.to_string()))?;
        unknown.sort_unstable_by(|a, b| a.spelling().cmp(b.spelling()));
        Ok(Call {
            members,
            canonical: canonical && !repeats && unknown.windows(2).all(|pair| pair[0] != pair[1]),
        })
    }

    fn of(record: &'a Record<'_>) -> Call<'a> {
        Call::scan(record.text()).unwrap_or(Call {
            members: [None; MEMBERS.len()],
            canonical: false,
        })
    }

    fn text(&self, position: usize) -> Option<Text<'a>> {
        self.members[position]?.as_text()
    }

    fn billed(&self) -> [f64; 4] {
        BILLED.map(|position| {
            self.members[position]
                .and_then(Raw::as_number)
                .unwrap_or(0.0)
        })
    }

    fn push_sort_key(&self, position: usize, key: &mut Vec<u8>) {
        self.text(position).inspect(|text| text.push_sort_key(key));
    }
}

impl Rules for Calls {
    fn read<'a>(&self, line: &'a str) -> Result<Record<'a>, Rejection> {
        let call = Call::scan(line)?;
        let instant_ms = call
            .text(AT)
            .and_then(|at| instant_ms(at.spelling()))
            .ok_or(Rejection::Undated)?;
        for ((name, expect), value) in MEMBERS.iter().zip(call.members) {
            match value {
                None => return Err(Rejection::Invalid(format!("the member {name} is missing"))),
                Some(value) if expect.accepts(value) => {}
                Some(_) => {
                    return Err(Rejection::Invalid(format!(
                        "{name} must be {}",
                        expect.in_words()
                    )));
                }
            }
        }
        let mut identity =
            Vec::with_capacity(16 + call.members[KEY].map_or(0, |key| key.source().len()));
        call.push_sort_key(TOOL, &mut identity);
        identity.push(0);
        call.push_sort_key(KEY, &mut identity);
        let text = match call.canonical {
            true => Cow::Borrowed(line),
            false => Json::parse(line)
                .map_err(|syntax| Rejection::Invalid(syntax.to_string()))?
                .to_string()
                .into(),
        };
        Ok(Record::new(identity, instant_ms, text))
    }

    /// The larger total wins; then the earlier instant, the lower session, the lower text.
    fn beats(&self, challenger: &Record<'_>, holder: &Record<'_>) -> bool {
        let rank = |record: &Record<'_>| {
            let (call, mut session) = (Call::of(record), Vec::new());
            call.push_sort_key(SESSION, &mut session);
            (
                -call.billed().iter().sum::<f64>(),
                record.instant_ms(),
                session,
            )
        };
        let (ours, theirs) = (rank(challenger), rank(holder));
        ours < theirs
            || (ours == theirs
                && challenger
                    .text()
                    .encode_utf16()
                    .lt(holder.text().encode_utf16()))
    }
}

impl DayTotals {
    pub(super) fn add(&mut self, record: &Record<'_>) {
        self.calls += 1;
        let columns = [
            &mut self.input,
            &mut self.output,
            &mut self.cache_read,
            &mut self.cache_write,
        ];
        for (column, count) in columns.into_iter().zip(Call::of(record).billed()) {
            *column = column.saturating_add(count as u128);
            self.total = self.total.saturating_add(count as u128);
        }
    }
}

/// Reads `YYYY-MM-DDTHH:MM[:SS[.fraction]]` and then `Z` or `±HH:MM`. Libraries accept more than that.
fn instant_ms(text: &str) -> Option<i64> {
    let mut rest = text;
    let mut field = |prefix: &str, digits: usize| {
        let (number, after) = rest.strip_prefix(prefix)?.split_at_checked(digits)?;
        let number = number.bytes().try_fold(0, |n: i64, b| {
            b.is_ascii_digit().then(|| n * 10 + i64::from(b - b'0'))
        })?;
        rest = after;
        Some(number)
    };
    let date = Date::new(
        field("", 4)? as i16,
        field("-", 2)? as i8,
        field("-", 2)? as i8,
    )
    .ok()?;
    let (hour, minute, second) = (field("T", 2)?, field(":", 2)?, field(":", 2));
    let mut millisecond = 0;
    if let Some(second_tenths) = second.and_then(|_| field(".", 1)) {
        millisecond =
            second_tenths * 100 + field("", 1).unwrap_or(0) * 10 + field("", 1).unwrap_or(0);
        while field("", 1).is_some() {}
    }
    let zone = [("+", 1), ("-", -1)]
        .into_iter()
        .find_map(|(sign, way)| Some((way, field(sign, 2)?, field(":", 2))));
    let offset_minutes = match (zone, rest) {
        (None, "Z") => 0,
        (Some((way, hours @ 0..=23, Some(minutes @ 0..=59))), "") => way * (hours * 60 + minutes),
        _ => return None,
    };
    let second = second.unwrap_or(0);
    let clock_ms = ((hour * 60 + minute) * 60 + second) * 1000 + millisecond;
    let instant_ms = Day::on(date).0 * DAY_MS + clock_ms - offset_minutes * 60_000;
    (minute < 60 && second < 60 && clock_ms <= DAY_MS && Day::of(instant_ms).has_name())
        .then_some(instant_ms)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usable_times_are_exactly_those_of_the_format() {
        assert_eq!(instant_ms("1970-01-01T24:00Z"), Some(DAY_MS));
        assert_eq!(instant_ms("1970-01-01T02:00:01.2349+02:00"), Some(1234));
        assert_eq!(instant_ms("1969-12-31T23:30:00.5-00:30"), Some(500));
        for unusable in [
            "2026-02-30T10:00Z",
            "2026-10-01T10:00:00",
            "2026-10-01T10:00z",
            "2026-10-01T10:00+0200",
            "2026-10-01T10:00+02Z",
            "2026-10-01T10:00:60Z",
            "2026-10-01T24:00:01Z",
            "2026-10-01T10:00.5Z",
            "0000-01-01T00:00+00:01",
        ] {
            assert_eq!(instant_ms(unusable), None, "{unusable}");
        }
    }

    #[test]
    fn every_field_of_a_time_counts() {
        assert_eq!(
            instant_ms("1970-01-03T04:59:59.07+01:45"),
            Some(2 * DAY_MS + 11_699_070)
        );
        for unusable in [
            "1970-01-01T04:60Z",
            "1970-01-01T04:00+24:00",
            "1970-01-01T04:00+00:60",
            "1970-01-01T0a:00Z",
        ] {
            assert_eq!(instant_ms(unusable), None, "{unusable}");
        }
    }
}
