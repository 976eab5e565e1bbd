//! Values that a table does not list, and that stores often get wrong.
//!
//! Each is made from a listed value, its *twin*, and is held against what the program does with that. The user's
//! `expect` and `removes` were written for the listed values, so they can excuse a result here, and never condemn one.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::check::oracle::Reading;

/// More than the 64 KiB at which common readers of lines give up.
const LONG_BYTES: usize = 70_000;

/// What makes a value odd. A saved path counts the calls in this order, so a new one goes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Oddity {
    LineBreak,
    Quotes,
    Backslash,
    Separators,
    Comment,
    RareCharacters,
    Long,
    Empty,
}

/// How a call differs from a listed one.
#[derive(Clone)]
pub(super) struct OddValue {
    pub oddity: Oddity,
    /// The position of the listed call, and the value that it has where this one has `value`.
    pub twin: usize,
    pub listed: String,
    pub value: String,
}

static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("[A-Za-z]{3,}").expect("it is a valid pattern"));

/// A table that lists a phrase has quoted its variable, and does not mean a name, a number or a document.
pub(super) fn is_free_text(value: &str) -> bool {
    value.contains(' ') && WORD.is_match(value) && serde_json::from_str::<Value>(value).is_err()
}

/// The value as a word of the shell, which stays short if the value is a long one of ours.
pub(super) fn as_typed(value: &str) -> String {
    let quoted = shell_words::quote(value);
    match value.len() > LONG_BYTES {
        true => quoted.replace(
            &"0".repeat(LONG_BYTES),
            &format!("'$(printf %0{LONG_BYTES}d 0)'"),
        ),
        false => quoted.into_owned(),
    }
}

impl Oddity {
    pub const ALL: [Self; 8] = [
        Self::LineBreak,
        Self::Quotes,
        Self::Backslash,
        Self::Separators,
        Self::Comment,
        Self::RareCharacters,
        Self::Long,
        Self::Empty,
    ];

    /// It goes inside the last word, since stores may rightly trim the ends of a value. None has `$`, `.` or `/`, which
    /// many give a meaning on purpose.
    pub fn put_into(self, listed: &str) -> String {
        let piece = match self {
            Self::LineBreak => "\n",
            Self::Quotes => "\"'\"",
            Self::Backslash => "\\n\\",
            Self::Separators => ",\t=;|",
            Self::Comment => " #",
            // The first needs four bytes, and some readers take the second for the end of a line.
            Self::RareCharacters => "\u{1f600}\u{2028}",
            Self::Long => &"0".repeat(LONG_BYTES),
            Self::Empty => return String::new(),
        };
        let at = WORD.find_iter(listed).last().map_or(0, |it| it.end() - 1);
        [&listed[..at], piece, &listed[at..]].concat()
    }

    pub fn in_words(self) -> &'static str {
        match self {
            Self::LineBreak => "a value with a line break",
            Self::Quotes => "a value with quotes",
            Self::Backslash => "a value with backslashes",
            Self::Separators => "a value with a comma, a tab and other separators",
            Self::Comment => "a value with a `#`",
            Self::RareCharacters => "a value with an emoji and a Unicode line separator",
            Self::Long => "a long value",
            Self::Empty => "an empty value",
        }
    }
}

/// The names and strings in a line of JSON. `None` for any other line.
fn json_strings(line: &[u8]) -> Option<Vec<String>> {
    let mut strings = Vec::new();
    let mut unread = vec![serde_json::from_slice(line).ok()?];
    while let Some(value) = unread.pop() {
        match value {
            Value::String(string) => strings.push(string),
            Value::Array(items) => unread.extend(items),
            Value::Object(members) => {
                unread.extend(members.into_iter().flat_map(|it| [it.0.into(), it.1]))
            }
            _ => {}
        }
    }
    Some(strings)
}

/// How a read shows a value.
enum Shown {
    /// In this JSON string, so that any other value can be checked to the letter.
    InJson(String),
    /// In a format that may escape other values in ways that we do not know.
    AsText,
}

/// A store may keep each record on one line on purpose.
fn with_single_spaces(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

impl OddValue {
    fn shown(&self, before: &Reading, of_twin: &Reading) -> Option<Shown> {
        of_twin.lines_missing_from(before).find_map(|line| {
            let Some(mut strings) = json_strings(line) else {
                let is_shown = String::from_utf8_lossy(line).contains(&self.listed);
                return is_shown.then_some(Shown::AsText);
            };
            strings.retain(|it| it.contains(&self.listed));
            strings.pop().map(Shown::InJson)
        })
    }

    /// Whether the twin's value is data that a user reads back, and not a command or an option.
    pub fn is_read_back(&self, before: &Reading, of_twin: &Reading) -> bool {
        self.shown(before, of_twin).is_some()
    }

    /// What is wrong with the read `after` this value. `is_removable` holds for lines that its call may take away.
    pub fn objection(
        &self,
        [before, of_twin, after]: [&Reading; 3],
        is_removable: impl Fn(&[u8]) -> bool,
    ) -> Option<String> {
        let shown = self.shown(before, of_twin)?;
        let taken_by_twin = Vec::from_iter(before.lines_missing_from(of_twin));
        let mut taken = before.lines_missing_from(after);
        let lost = taken.find(|line| !taken_by_twin.contains(line) && !is_removable(line));
        let gained = Vec::from_iter(after.lines_missing_from(before));
        let is_kept = match (self.oddity, shown) {
            // An empty value may mean "none", and sorts elsewhere. A long one may be shown in short.
            (Oddity::Empty, Shown::AsText) | (Oddity::Long, _) => true,
            (Oddity::Empty, _) if gained.is_empty() => true,
            (_, Shown::InJson(string)) => {
                let wanted = with_single_spaces(&string.replace(&self.listed, &self.value));
                let strings = gained.iter().filter_map(|line| json_strings(line));
                strings
                    .flatten()
                    .any(|it| with_single_spaces(&it) == wanted)
            }
            (_, Shown::AsText) => {
                let text = String::from_utf8_lossy(after.stdout());
                let mut words = self.value.split(|it: char| !it.is_ascii_alphanumeric());
                !gained.is_empty() && words.all(|word| text.contains(word))
            }
        };
        match lost.filter(|_| self.oddity != Oddity::Empty) {
            Some(line) => Some(format!("read loses {}", Reading::excerpt(line))),
            None if is_kept => None,
            None if before == after => Some("read shows no change".into()),
            None => Some(format!("read {}", after.difference_from(before))),
        }
    }
}
