//! Random JSON, in all the spellings that writers use.
//!
//! Data is lost when two different keys are taken for one, and random keys never come close enough for
//! that. So keys are drawn from groups of *near twins*: values that are equal though spelled apart, or
//! that differ by as little as they can.

use arbitrary::{Result, Unstructured};

/// A text of over 1,200 bytes that has `$middle` in its middle and ends in `$end`.
macro_rules! long {
    ($middle:literal, $end:literal) => {
        concat!(long!(@ten long!(@ten "abcdef")), $middle, long!(@ten long!(@ten "abcdef")), $end)
    };
    (@ten $text:expr) => {
        concat!($text, $text, $text, $text, $text, $text, $text, $text, $text, $text)
    };
}

/// The insides of string literals.
#[rustfmt::skip]
const TEXT_TWINS: [&[&str]; 14] = [
    &["a", r"\u0061", "A", "a ", " a", "aa"],
    &["é", r"\u00e9", r"\u00E9", r"e\u0301", "É", "è", "ǩ"],
    &["🙂", r"\ud83d\ude42", r"\ud83d", r"\ude42", r"\ufffd", "🙃", "～"],
    &[r"\n", r"\u000a", r"\\n", "n", r"\r", r"\t", r"\b", r"\f", r"\u0008", r"\u000c"],
    &["/", r"\/", r"\\", r"\\\\", r"\\/", r#"\""#, r"\u0022", "%2F"],
    &["x", "x,", ",x", r#"x\",\"x"#, "x|", "|x", "xx", ","],
    &["k", r"k\u0000", r"\u0000k", r"k\u0001", r"k\u0010", r"k\u001f", r"k\u007f", r"k\u0080"],
    &["1", "01", "1.0", "10", "null", "true", "11"],
    &["abcdefg", "abcdefgh", "abcdefghi", "abcdefgi", "bbcdefgh", "abcdefghabcdefgh", "abcdefghabcdefgi"],
    &[
        "a-key-so-long-that-whoever-compares-or-hashes-only-its-start-takes-it-for-its-neighbour-1",
        "a-key-so-long-that-whoever-compares-or-hashes-only-its-start-takes-it-for-its-neighbour-2",
        "b-key-so-long-that-whoever-compares-or-hashes-only-its-start-takes-it-for-its-neighbour-2",
    ],
    &["Ā", "ā", "ȁ", r"\u0001", "世", "丗", r"\u2028", r"\ufeff"],
    &["a.b", "a_b", "a-b", "a b", "a+b", "a%20b", "a~b", "a:b"],
    &[long!("1", "1"), long!("1", "2"), long!("2", "1"), long!("1", "")],
    // A session's id becomes the name of a file.
    &[".a", "a.", ".", "..", ".recovered", "a.jsonl", "a.lock", "a.crashgate.tmp"],
];

#[rustfmt::skip]
const VALUE_TWINS: [&[&str]; 9] = [
    &["1", "1.0", "10e-1", "0.1e1", "10", "0.1", "-1", r#""1""#, "1E0", "100"],
    &["0", "-0", "0.0", "0e5", "false", "null", r#""""#, "[]", "{}", "true"],
    &["9007199254740992", "9007199254740993", "9007199254740991", "9.007199254740993e15", "-9007199254740993"],
    &["18446744073709551615", "18446744073709551616", "4294967296", "4294967297", "0", "1"],
    &["1e999", "1e998", "10e998", "-1e999", "1e-999", "1e0000000000000001", "1e0000000000000002", "10"],
    &["12", "1", "2", "23", "3", "102", "1.02", "1.2", "120"],
    &["0.1", "0.10000000000000001", "0.100", "0.01", "1e-1", "1e+1", "0.30000000000000004", "0.3"],
    &["[1,2]", "[2,1]", "[12]", "[[1],2]", "[1, 2.0]", r#"["1,2"]"#, "[1,2,null]"],
    &[r#"{"a":1,"b":2}"#, r#"{"b":2,"a":1}"#, r#"{ "\u0061":1.0,"b":2}"#, r#"{"a":1}"#, r#"{"a":{"b":2}}"#, r#"{"a":1,"b":3}"#],
];

/// Numbers at the edges of what a double holds, and of how JavaScript prints one.
#[rustfmt::skip]
const NUMBERS: [&str; 22] = [
    "-0", "-7", "1.50", "1e2", "1E+2", "25e-1", "0.000001", "1e-7", "1e21", "100000000000000000000", "123456789012345",
    "1234567890123456", "9007199254740991", "4294967296", "16777217", "0.10000000000000001", "3.141592653589793", "5e-324",
    "1.7976931348623157e308", "-1.25e-10", "2147483648", "-9007199254740991",
];

/// JavaScript would change each of these.
#[rustfmt::skip]
const INEXACT_NUMBERS: [&str; 8] = [
    "9007199254740993", "-9007199254740993", "12345678901234567890", "1e999", "1e-999", "0.123456789012345678",
    "1.2345678901234567e-320", "90071992547409931e-1",
];

#[rustfmt::skip]
const FRAGMENTS: [&str; 24] = [
    "a", "text ", "1234567", "é", "世界", "🙂", "\u{2028}", "\u{7f}", "\u{85}", r#"\""#, r"\\", r"\/", r"\b", r"\f", r"\n", r"\r",
    r"\t", r"\u0000", r"\u001F", r"\u00e9", r"\ud83d\ude42", r"\ud800", r"\udc00", "{[,:]}",
];

#[rustfmt::skip]
const NAMES: [&str; 14] = [
    "x", "X", r"\u0078", "y", "", "0", "7", "10", "07", "4294967294", "4294967295", r#"q\"\n"#, "__proto__", "é",
];

/// Lines that are nearly rows.
#[rustfmt::skip]
const FLAWED_LINES: [&str; 14] = [
    "null", "garbage", r#"{"torn":"#, r#"{"a":1,}"#, r#"{"a":01}"#, r#"{"a":1.}"#, r#"{"a":"\x"}"#, r#"{"a":"\u12"}"#,
    "{\"a\":\"\t\"}", r#"{"a":1}{"a":2}"#, r#"{"a":nul}"#, r#"{"a":[1}"#, "\u{85}", "\u{0}\u{0}",
];

/// The inside of a string literal, from one group of near twins.
pub(super) fn twin_text(group: usize, u: &mut Unstructured<'_>) -> Result<&'static str> {
    u.choose(TEXT_TWINS[group % TEXT_TWINS.len()]).copied()
}

/// Any value, from one group of near twins.
pub(super) fn twin_value(group: usize, u: &mut Unstructured<'_>) -> Result<String> {
    Ok(
        match VALUE_TWINS.get(group % (VALUE_TWINS.len() + TEXT_TWINS.len())) {
            Some(values) => (*u.choose(values)?).into(),
            None => format!("\"{}\"", twin_text(group, u)?),
        },
    )
}

pub(super) fn flawed_line(u: &mut Unstructured<'_>) -> Result<String> {
    Ok((*u.choose(&FLAWED_LINES)?).into())
}

/// A string literal.
pub(super) fn text(u: &mut Unstructured<'_>) -> Result<String> {
    let mut text = String::from('"');
    for _ in 0..u.int_in_range(0..=5)? {
        text += u.choose(&FRAGMENTS)?;
    }
    Ok(text + "\"")
}

pub(super) fn value(levels_left: usize, u: &mut Unstructured<'_>) -> Result<String> {
    let kinds = if levels_left == 0 { 15 } else { 19 };
    Ok(match u.int_in_range(0..=kinds)? {
        ..=4 => text(u)?,
        5..=9 => (*u.choose(&NUMBERS)?).into(),
        10 => (*u.choose(&INEXACT_NUMBERS)?).into(),
        11..=12 => (u.arbitrary::<u64>()? >> u.int_in_range(11..=63)?).to_string(),
        13..=15 => (*u.choose(&["null", "true", "false"])?).into(),
        16..=17 => {
            let elements = (0..u.int_in_range(0..=3)?).map(|_| value(levels_left - 1, u));
            format!("[{}]", elements.collect::<Result<Vec<_>>>()?.join(","))
        }
        _ => format!(
            "{{{}}}",
            members(levels_left - 1, u)?.trim_start_matches(',')
        ),
    })
}

/// Up to three members, each after a comma. Their names may repeat, and mean nothing to any layout.
pub(super) fn members(levels_left: usize, u: &mut Unstructured<'_>) -> Result<String> {
    let mut members = String::new();
    for _ in 0..u.int_in_range(0..=3)? {
        let name = u.choose(&NAMES)?;
        let space = u.choose(&["", "", "", "", " ", "\t"])?;
        members += &format!(",{space}\"{name}\":{space}{}", value(levels_left, u)?);
    }
    Ok(members)
}

/// Lines as one batch or file, with the endings that editors give them.
pub(super) fn framed(lines: &[String], u: &mut Unstructured<'_>) -> Result<String> {
    let mut text = String::from(if u.ratio(1, 8)? { "\u{feff}" } else { "" });
    for line in lines {
        text.extend([line, *u.choose(&["\n", "\n", "\n", "\n", "\r\n", "\n\n"])?]);
    }
    if u.ratio(1, 4)? {
        text.truncate(text.trim_end_matches(['\r', '\n']).len());
    }
    Ok(text)
}
