//! A strict JSON syntax check that builds nothing. Every other reader of JSON starts here.

use super::fast_path::{EXACT_DIGITS_MAX, digits_end, ordinary_end, plain_member};
use super::members::{Members, USUAL_MEMBERS_MAX};
use super::text::Text;

/// The deepest nesting accepted. A line's own object is level 1.
const NESTING_MAX: usize = 256;
/// The limit for what another program has stored already, and only we can give back. It bounds the
/// scanner's recursion, well within a thread's stack.
const STORED_NESTING_MAX: usize = 2000;

/// Why some text is not the JSON that was expected.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Syntax {
    #[error("not valid JSON: unexpected character at byte {0}")]
    Unexpected(usize),
    #[error("not valid JSON: {found} at byte {byte}")]
    Foreign { found: &'static str, byte: usize },
    #[error("not valid JSON: it ends early")]
    Unfinished,
    #[error("nested deeper than the limit of {0} levels")]
    TooDeep(usize),
    #[error("not a JSON object")]
    NotAnObject,
}

/// The source text of one valid JSON value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Raw<'a>(pub(super) &'a str);

impl<'a> Raw<'a> {
    pub(crate) fn source(self) -> &'a str {
        self.0
    }

    pub(crate) fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub(crate) fn is_string(self) -> bool {
        self.0.starts_with('"')
    }

    /// Whether it is a string with no escape, so that it has no other spelling without one.
    #[inline]
    pub(crate) fn is_plain_string(self) -> bool {
        self.is_string() && ordinary_end(self.0.as_bytes(), 1) == self.0.len() - 1
    }

    pub(crate) fn is_number(self) -> bool {
        self.0
            .starts_with(|first: char| first == '-' || first.is_ascii_digit())
    }

    #[inline]
    pub(crate) fn as_text(self) -> Option<Text<'a>> {
        Some(Text::from_literal(
            self.0.strip_prefix('"')?.strip_suffix('"')?,
        ))
    }

    /// Whether it is a whole number that is at least 0 and finite as a double.
    pub(crate) fn is_count(self) -> bool {
        (self.0.len() <= EXACT_DIGITS_MAX && digits_end(self.0.as_bytes(), 0) == self.0.len())
            || self
                .as_number()
                .is_some_and(|number| number >= 0.0 && number.fract() == 0.0)
    }

    pub(crate) fn as_number(self) -> Option<f64> {
        self.0.parse().ok()
    }

    /// The string itself, unless it holds a lone surrogate.
    pub(crate) fn as_string(self) -> Option<String> {
        super::text::decode(self.0.strip_prefix('"')?.strip_suffix('"')?)
    }

    /// The strings, numbers, words and punctuation marks of the value, without white space.
    pub(crate) fn tokens(self) -> impl Iterator<Item = Raw<'a>> {
        let mut scanner = Scanner::new(self.0);
        std::iter::from_fn(move || {
            let first = scanner.peek().ok()?;
            let start = scanner.at;
            match first {
                b'{' | b'}' | b'[' | b']' | b',' | b':' => scanner.at += 1,
                _ => scanner.scalar(first).ok()?,
            }
            Some(Raw(&self.0[start..scanner.at]))
        })
    }
}

/// Checks that `line` is one JSON object, and shows `member` each name and value in order.
///
/// Returns true when the line is surely spelled as JavaScript would print it, provided that no
/// name repeats. False says nothing.
pub(crate) fn scan_object<'a>(
    line: &'a str,
    member: impl FnMut(Text<'a>, Raw<'a>),
) -> Result<bool, Syntax> {
    let mut scanner = Scanner::new(line);
    if scanner.peek()? != b'{' {
        scan_value(scanner.text)?;
        return Err(Syntax::NotAnObject);
    }
    scanner.object(1, member)?;
    scanner.finish()?;
    Ok(scanner.canonical)
}

/// Checks that `text` is one JSON value.
pub(super) fn scan_value(text: &str) -> Result<Raw<'_>, Syntax> {
    let mut scanner = Scanner::new(text);
    let value = scanner.value(0)?;
    scanner.finish()?;
    Ok(value)
}

/// Reads JSON whose outer shape is known, in one pass. Each method fails where the text differs.
///
/// It allows the deeper nesting of what another program has stored already.
pub(crate) struct Frame<'a>(Scanner<'a>);

impl<'a> Frame<'a> {
    pub(crate) fn of(text: &'a str) -> Self {
        Frame(Scanner::of_stored(text))
    }

    /// Passes these punctuation marks.
    pub(crate) fn marks(&mut self, marks: &str) -> Result<(), Syntax> {
        marks.bytes().try_for_each(|mark| self.0.expect_mark(mark))
    }

    /// Passes a comma, if one is next.
    pub(crate) fn goes_on(&mut self) -> Result<bool, Syntax> {
        self.0.eat_mark(b',')
    }

    /// The first values of an array, which is left open.
    pub(crate) fn open<const COUNT: usize>(&mut self) -> Result<[Raw<'a>; COUNT], Syntax> {
        let mut values = [Raw(""); COUNT];
        for (position, value) in values.iter_mut().enumerate() {
            self.marks(if position == 0 { "[" } else { "," })?;
            *value = self.0.value(0)?;
        }
        Ok(values)
    }

    /// The values of the array that is next.
    pub(crate) fn array(&mut self) -> Result<Vec<Raw<'a>>, Syntax> {
        self.expect_next(b'[')?;
        let mut values = Vec::with_capacity(USUAL_MEMBERS_MAX);
        (self.0).list(b']', |scanner| scanner.value(0).map(|it| values.push(it)))?;
        Ok(values)
    }

    /// The members of the object that is next, and those of its member `inner` if that is an object too.
    pub(crate) fn object(
        &mut self,
        inner: &str,
    ) -> Result<(Members<'a>, Option<Members<'a>>), Syntax> {
        self.expect_next(b'{')?;
        let (mut members, mut of_inner) = (Members::new(), None);
        self.0.list(b'}', |scanner| {
            let name = scanner.name()?;
            let (is_inner, is_object) = (name.spelling() == inner, scanner.peek()? == b'{');
            let start = scanner.at;
            // Of a repeated name, the last counts.
            if is_inner {
                of_inner = is_object.then(Members::new);
            }
            match of_inner.as_mut().filter(|_| is_inner) {
                Some(found) => scanner.object(2, |name, value| found.push(name, value))?,
                None => _ = scanner.value(1)?,
            }
            members.push(name, Raw(&scanner.text[start..scanner.at]));
            Ok(())
        })?;
        Ok((members, of_inner))
    }

    fn expect_next(&mut self, mark: u8) -> Result<(), Syntax> {
        match self.0.peek()? == mark {
            true => Ok(()),
            false => Err(self.0.error()),
        }
    }

    pub(crate) fn finish(mut self) -> Result<(), Syntax> {
        self.0.finish()
    }
}

/// Names what people and other languages write where JSON allows no such thing. `rest` starts at the
/// first byte that does not fit.
fn foreign_syntax(before: &[u8], rest: &[u8]) -> Option<&'static str> {
    let starts_with_any = |starts: &[&str]| {
        starts
            .iter()
            .any(|start| rest.starts_with(start.as_bytes()))
    };
    // The scanner has taken the first letter of `nan` for that of `null`.
    let is_lower_case_nan = before.ends_with(b"n") && rest.starts_with(b"an");
    Some(
        if starts_with_any(&["NaN", "Infinity", "inf"]) || is_lower_case_nan {
            "NaN or Infinity, which JSON cannot hold (write null or a string),"
        } else if starts_with_any(&["//", "/*", "#"]) {
            "a comment"
        } else if starts_with_any(&["```", "~~~"]) {
            "a Markdown code fence"
        } else if starts_with_any(&["'"]) {
            "a single quote in place of a double one"
        } else if starts_with_any(&["True", "False", "None"]) {
            "Python's spelling of true, false or null"
        } else if starts_with_any(&["}", "]"]) && before.trim_ascii_end().ends_with(b",") {
            "a trailing comma before the bracket"
        } else if starts_with_any(&["{"]) && before.ends_with(b"\r") {
            "a line that ends in CR alone, before the object"
        } else if starts_with_any(&["{"])
            && before.trim_ascii_end().ends_with(b"}")
            && is_whole(before)
        {
            "a second object on the line, with no newline before it,"
        } else if starts_with_any(&["\0"]) {
            "a zero byte, such as a power cut leaves,"
        } else {
            return None;
        },
    )
}

fn is_whole(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(|text| scan_value(text).is_ok())
}

struct Scanner<'a> {
    text: &'a str,
    at: usize,
    nesting_max: usize,
    /// Whether all so far is surely spelled as JavaScript would print it.
    canonical: bool,
}

impl<'a> Scanner<'a> {
    fn new(text: &'a str) -> Self {
        Scanner {
            text,
            at: 0,
            nesting_max: NESTING_MAX,
            canonical: true,
        }
    }

    fn of_stored(text: &'a str) -> Self {
        Scanner {
            nesting_max: STORED_NESTING_MAX,
            ..Scanner::new(text)
        }
    }

    #[inline]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    #[cold]
    fn error(&self) -> Syntax {
        let byte = self.at + 1;
        if self.at >= self.text.len() {
            return Syntax::Unfinished;
        }
        let (before, rest) = self.text.as_bytes().split_at(self.at);
        match foreign_syntax(before, rest) {
            Some(found) => Syntax::Foreign { found, byte },
            None => Syntax::Unexpected(byte),
        }
    }

    /// Skips white space and returns the next byte.
    #[inline]
    fn peek(&mut self) -> Result<u8, Syntax> {
        loop {
            match self.byte().ok_or(Syntax::Unfinished)? {
                b' ' | b'\t' | b'\r' | b'\n' => {
                    self.at += 1;
                    self.canonical = false;
                }
                byte => return Ok(byte),
            }
        }
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.byte() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline]
    fn eat_mark(&mut self, mark: u8) -> Result<bool, Syntax> {
        self.peek()?;
        Ok(self.eat(mark))
    }

    #[inline]
    fn expect_mark(&mut self, mark: u8) -> Result<(), Syntax> {
        if self.eat_mark(mark)? {
            Ok(())
        } else {
            Err(self.error())
        }
    }

    fn finish(&mut self) -> Result<(), Syntax> {
        if self.peek().is_ok() {
            Err(self.error())
        } else {
            Ok(())
        }
    }

    #[inline]
    fn value(&mut self, depth: usize) -> Result<Raw<'a>, Syntax> {
        let first = self.peek()?;
        let start = self.at;
        match first {
            b'{' | b'[' => self.container(first, depth + 1)?,
            _ => self.scalar(first)?,
        }
        Ok(Raw(&self.text[start..self.at]))
    }

    fn container(&mut self, opening: u8, depth: usize) -> Result<(), Syntax> {
        if depth > self.nesting_max {
            return Err(Syntax::TooDeep(self.nesting_max));
        }
        if opening == b'{' {
            self.canonical = false; // Nobody looks for repeated names in here.
            return self.object(depth, |_, _| {});
        }
        self.list(b']', |scanner| scanner.value(depth).map(drop))
    }

    /// Reads from an opening bracket to its closing one.
    #[inline]
    fn list(
        &mut self,
        closing: u8,
        mut element: impl FnMut(&mut Self) -> Result<(), Syntax>,
    ) -> Result<(), Syntax> {
        self.at += 1;
        if self.eat_mark(closing)? {
            return Ok(());
        }
        loop {
            element(self)?;
            if !self.eat_mark(b',')? {
                return self.expect_mark(closing);
            }
        }
    }

    #[inline]
    fn object(
        &mut self,
        depth: usize,
        mut member: impl FnMut(Text<'a>, Raw<'a>),
    ) -> Result<(), Syntax> {
        self.at += 1;
        if self.eat_mark(b'}')? {
            return Ok(());
        }
        let text = self.text;
        // A local, which the fast path can keep in a register.
        let mut at = self.at;
        loop {
            let (name, value, end) = match plain_member(text.as_bytes(), at) {
                Some((value, end)) => (
                    Text::unescaped(&text[at + 1..value - 2]),
                    Raw(&text[value..end]),
                    end,
                ),
                None => self.member(at, depth)?,
            };
            member(name, value);
            at = end + 1;
            if text.as_bytes()[end] != b',' {
                self.at = end;
                return self.expect_mark(b'}');
            }
        }
    }

    /// The member at `at`, and the place of the mark after it.
    fn member(&mut self, at: usize, depth: usize) -> Result<(Text<'a>, Raw<'a>, usize), Syntax> {
        self.at = at;
        let name = self.name()?;
        let value = self.value(depth)?;
        self.peek().map(|_| (name, value, self.at))
    }

    /// Reads a member's name and its colon.
    #[inline]
    fn name(&mut self) -> Result<Text<'a>, Syntax> {
        self.expect_mark(b'"')?;
        let start = self.at;
        // JavaScript moves names such as "7" to the front.
        self.canonical &= !matches!(self.byte(), Some(b'0'..=b'9'));
        let escaped = self.string_rest()?;
        let inside = &self.text[start..self.at - 1];
        self.expect_mark(b':')?;
        Ok(match escaped {
            true => Text::from_literal(inside),
            false => Text::unescaped(inside),
        })
    }

    #[inline]
    fn scalar(&mut self, first: u8) -> Result<(), Syntax> {
        match first {
            b'"' => {
                self.at += 1;
                self.string_rest().map(drop)
            }
            b't' => self.word("true"),
            b'f' => self.word("false"),
            b'n' => self.word("null"),
            _ => self.number(),
        }
    }

    fn word(&mut self, word: &str) -> Result<(), Syntax> {
        if word.bytes().all(|byte| self.eat(byte)) {
            Ok(())
        } else {
            Err(self.error())
        }
    }

    #[inline]
    fn digits(&mut self) -> Result<(), Syntax> {
        let start = self.at;
        self.at = digits_end(self.text.as_bytes(), start);
        if self.at > start {
            Ok(())
        } else {
            Err(self.error())
        }
    }

    #[inline]
    fn number(&mut self) -> Result<(), Syntax> {
        let start = self.at;
        let negative = self.eat(b'-');
        if !self.eat(b'0') {
            self.digits()?;
        }
        let whole_end = self.at;
        if self.eat(b'.') {
            self.digits()?;
        }
        if self.eat(b'e') || self.eat(b'E') {
            _ = self.eat(b'+') || self.eat(b'-');
            self.digits()?;
        }
        self.canonical &=
            !negative && self.at == whole_end && whole_end - start <= EXACT_DIGITS_MAX;
        Ok(())
    }

    /// Reads from after an opening quote to after the closing one. True if it met an escape.
    #[inline]
    fn string_rest(&mut self) -> Result<bool, Syntax> {
        let bytes = self.text.as_bytes();
        // A local, which the loop can keep in a register.
        let (mut at, mut escaped) = (self.at, false);
        loop {
            at = ordinary_end(bytes, at);
            match bytes[at..] {
                [b'"', ..] => {
                    self.at = at + 1;
                    return Ok(escaped);
                }
                [b'\\', b'"' | b'\\' | b'b' | b'f' | b'n' | b'r' | b't', ..] => at += 2,
                _ => {
                    self.at = at;
                    self.unusual_escape()?;
                    at = self.at;
                }
            }
            escaped = true;
        }
    }

    /// Reads an escape that JavaScript may print in another way.
    #[inline]
    fn unusual_escape(&mut self) -> Result<(), Syntax> {
        if !self.eat(b'\\') {
            return Err(self.error());
        }
        self.canonical = false;
        if self.eat(b'/') {
            return Ok(());
        }
        let hex_digit = |scanner: &mut Self| {
            scanner
                .byte()
                .is_some_and(|b| b.is_ascii_hexdigit() && scanner.eat(b))
        };
        if self.eat(b'u') && (0..4).all(|_| hex_digit(self)) {
            Ok(())
        } else {
            Err(self.error())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_name_their_cause() {
        let error = |line| scan_object(line, |_, _| {}).unwrap_err();
        assert_eq!(error(r#"{"a":01}"#), Syntax::Unexpected(7));
        assert_eq!(error(r#"{"a":1}["#), Syntax::Unexpected(8));
        assert_eq!(
            error("{\"a long enough name\t\":1}"),
            Syntax::Unexpected(21)
        );
        assert_eq!(error(r#"{"a":"\u12"#), Syntax::Unfinished);
        assert_eq!(error("null"), Syntax::NotAnObject);
    }

    #[test]
    fn nesting_stops_at_the_limit() {
        let nested = |levels: usize| {
            format!(
                "{{\"a\":{}{}}}",
                "[".repeat(levels - 1),
                "]".repeat(levels - 1)
            )
        };
        assert_eq!(scan_object(&nested(NESTING_MAX), |_, _| {}), Ok(true));
        assert_eq!(
            scan_object(&nested(NESTING_MAX + 1), |_, _| {}),
            Err(Syntax::TooDeep(NESTING_MAX))
        );
    }

    #[test]
    fn a_line_counts_as_canonical_only_when_that_is_sure() {
        let is_canonical = |member: &str| scan_object(&format!("{{{member}}}"), |_, _| {}).unwrap();
        for value in [
            "true",
            "[0,999999999999999,[],false,null]",
            r#""\"\\\b\f\n\r\t""#,
        ] {
            assert!(
                is_canonical(&format!(r#""a long name":{value}"#)),
                "{value}"
            );
        }
        for value in [
            " 1",
            "-0",
            "1.0",
            "1e2",
            "1E-2",
            "1000000000000000",
            r#""\/""#,
            r#""\u0061""#,
            "{}",
        ] {
            assert!(
                !is_canonical(&format!(r#""a":{value},"b":true,"c":[1]"#)),
                "{value}"
            );
        }
        assert!(is_canonical("") && !is_canonical(r#""a":1,"7":1"#));
    }

    #[test]
    fn a_count_is_whole_finite_and_not_negative() {
        assert!(
            ["0", "-0", "12", "1.0", "1e3", "10000000000000000"]
                .iter()
                .all(|it| Raw(it).is_count())
        );
        let endless = "9".repeat(400);
        assert!(
            !["-1", "1.5", "1e999", "true", "\"1\"", &endless]
                .iter()
                .any(|it| Raw(it).is_count())
        );
    }

    #[test]
    fn objects_count_towards_the_nesting_limit_too() {
        let nested = |levels: usize| r#"{"a":"#.repeat(levels) + "1" + &"}".repeat(levels);
        assert!(scan_value(&nested(NESTING_MAX)).is_ok());
        assert_eq!(
            scan_value(&nested(NESTING_MAX + 1)).unwrap_err(),
            Syntax::TooDeep(NESTING_MAX)
        );
    }

    #[test]
    fn broken_words_numbers_and_escapes_are_refused() {
        for text in [
            "tru",
            "nul1",
            "-",
            "1.",
            "1e",
            "1e+-2",
            ".5",
            r#""\x""#,
            r#""\u12g4""#,
            "[1,]",
            "[1 2]",
            "1 1",
        ] {
            assert!(scan_value(text).is_err(), "{text}");
        }
        assert_eq!(Frame::of(" x").finish(), Err(Syntax::Unexpected(2)));
    }
}
