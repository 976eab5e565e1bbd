//! The AIDD framework's records: one billed call to a model, of which the largest snapshot wins.

use std::borrow::Cow;

use serde::Serialize;

use super::calendar::Day;
use super::rules::{Record, Rejection, Rules};
use crate::store::json::{Json, Object, Raw, Text, expect_exact_numbers, scan_object};
use crate::store::time;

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
const AGENT: usize = 10;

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
        let mut members = [None; MEMBERS.len()];
        let mut unknown = Vec::new();
        let mut repeats = false;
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
        if let Some(text) = self.text(position) {
            text.push_sort_key(key);
        }
    }

    /// Its instant, and the standard form of `at` if that is spelled another way.
    fn time(&self) -> Option<(i64, Option<String>)> {
        let at = self.text(AT)?;
        if let Some(instant_ms) = time::instant_ms(at.spelling()) {
            return Some((instant_ms, None));
        }
        let standard = time::standard_form(at.spelling())?;
        Some((time::instant_ms(&standard)?, Some(standard)))
    }

    /// Why it is not a valid call, if it is not.
    fn broken_rule(&self) -> Option<String> {
        MEMBERS
            .iter()
            .zip(self.members)
            .find_map(|((name, expect), value)| match value {
                None => Some(format!("the member {name} is missing")),
                Some(value) if expect.accepts(value) => None,
                Some(_) => Some(format!("{name} must be {}", expect.in_words())),
            })
    }

    /// Whether it names a tool or an agent that we do not know. Damage does not make up words, but a
    /// later version of the original does.
    fn is_of_a_newer_version(&self) -> bool {
        let is_unknown_word = |position: usize| {
            let (_, expect) = MEMBERS[position];
            self.members[position]
                .is_some_and(|value| Expect::Name.accepts(value) && !expect.accepts(value))
        };
        is_unknown_word(TOOL) || is_unknown_word(AGENT)
    }
}

impl Rules for Calls {
    fn read<'a>(&self, line: &'a str) -> Result<Record<'a>, Rejection> {
        let call = Call::scan(line)?;
        let time = call
            .time()
            .filter(|&(instant_ms, _)| Day::of(instant_ms).has_name());
        let (instant_ms, standard_at) = time.ok_or(Rejection::Undated)?;
        if let Some(cause) = call.broken_rule() {
            if call.is_of_a_newer_version() {
                return Err(Rejection::Newer { instant_ms, cause });
            }
            return Err(Rejection::Invalid(cause));
        }

        let key_bytes = call.members[KEY].map_or(0, |key| key.source().len());
        let mut identity = Vec::with_capacity(16 + key_bytes);
        call.push_sort_key(TOOL, &mut identity);
        identity.push(0);
        call.push_sort_key(KEY, &mut identity);

        if call.canonical && standard_at.is_none() {
            return Ok(Record::new(identity, instant_ms, Cow::Borrowed(line)));
        }
        let mut object =
            Object::parse(line).map_err(|syntax| Rejection::Invalid(syntax.to_string()))?;
        if let Some(at) = standard_at {
            object.set("at", Some(Json::String(Text::new(&at))));
        }
        Ok(Record::new(identity, instant_ms, object.to_string()))
    }

    fn check_incoming(&self, line: &str, record: &Record<'_>) -> Result<(), String> {
        // A line that is stored as it came has lost nothing.
        if record.text() == line {
            Ok(())
        } else {
            expect_exact_numbers(line)
        }
    }

    /// The larger total wins; then the earlier instant, the lower session, the lower text.
    fn beats(&self, challenger: &Record<'_>, holder: &Record<'_>) -> bool {
        let rank = |record: &Record<'_>| {
            let call = Call::of(record);
            let total: f64 = call.billed().iter().sum();
            let mut session = Vec::new();
            call.push_sort_key(SESSION, &mut session);
            (-total, record.instant_ms(), session)
        };
        let has_lower_text = || {
            challenger
                .text()
                .encode_utf16()
                .lt(holder.text().encode_utf16())
        };
        let ours = rank(challenger);
        let theirs = rank(holder);
        ours < theirs || (ours == theirs && has_lower_text())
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
