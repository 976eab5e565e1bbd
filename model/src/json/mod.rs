//! JSON as JavaScript reads and writes it.

mod decimal;
mod syntax;
mod text;
mod value;

pub(crate) use decimal::exact_decimal;
pub(crate) use syntax::Syntax;
pub(crate) use text::Text;
pub(crate) use value::{Object, Value};

/// The deepest nesting that is accepted.
pub(crate) const DEPTH_MAX: usize = 256;
/// The deepest nesting in events that another program has folded already.
pub(crate) const FOLDED_DEPTH_MAX: usize = 2000;

#[cfg(test)]
mod tests {
    use super::*;

    fn reprinted(text: &str) -> Option<String> {
        Some(Value::parse(text, DEPTH_MAX)?.to_string())
    }

    #[test]
    fn prints_as_javascript_does() {
        for (text, printed) in [
            (
                "[1.50, -0, 9007199254740993, 1E21, 0.0000001]",
                "[1.5,0,9007199254740992,1e+21,1e-7]",
            ),
            ("[1e999,-1e99999999999999999999,1e-999]", "[null,null,0]"),
            (
                r#""\uD800\u00e9\/\u001F\ud83d\ude42\b""#,
                r#""\ud800é/\u001f🙂\b""#,
            ),
            (
                r#"{"b":1,"10":2,"2":3,"b":4,"02":5}"#,
                r#"{"2":3,"10":2,"b":4,"02":5}"#,
            ),
            (
                r#"{"4294967295":1,"+1":2,"4294967294":3}"#,
                r#"{"4294967294":3,"4294967295":1,"+1":2}"#,
            ),
            (" { \"a\" : [ ] , \"b\" : { } }\r", r#"{"a":[],"b":{}}"#),
        ] {
            assert_eq!(reprinted(text).as_deref(), Some(printed));
        }
    }

    #[test]
    fn refuses_what_is_not_strict_json() {
        let numbers = ["01", "1.", ".5", "+1", "1e", "1e+-1", "-", "NaN"];
        let lists = [
            "[1,]",
            "[,1]",
            "[1 2]",
            "[",
            r#"{"a":1,}"#,
            "{a:1}",
            "{} {}",
            "\u{feff}{}",
            "",
        ];
        let strings = ["\"\t\"", r#""\x""#, r#""\u+123""#, r#""\u12""#, "\"open"];
        for text in [&numbers[..], &lists, &strings].concat() {
            assert_eq!(reprinted(text), None, "{text}");
        }
    }

    #[test]
    fn nesting_is_bounded() {
        let nested = |levels| "[".repeat(levels) + "1" + &"]".repeat(levels);
        assert!(reprinted(&nested(256)).is_some());
        assert!(reprinted(&nested(257)).is_none());
    }
}
