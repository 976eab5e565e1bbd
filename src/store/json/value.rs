//! JSON values as `JSON.parse` builds them and `JSON.stringify` prints them.

use std::fmt;

use indexmap::IndexMap;

use super::scan::{Raw, Syntax, scan_value};
use super::text::Text;

/// A JSON value. Equality is deep and ignores member order; `Display` gives the canonical text.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Json {
    Null,
    Bool(bool),
    /// Infinite for a literal such as `1e999`, which prints as `null`.
    Number(f64),
    String(Text<'static>),
    Array(Vec<Json>),
    Object(Object),
}

impl Json {
    pub(crate) fn parse(text: &str) -> Result<Json, Syntax> {
        scan_value(text).map(Raw::to_json)
    }

    pub(crate) fn as_text(&self) -> Option<&Text<'static>> {
        if let Json::String(text) = self {
            Some(text)
        } else {
            None
        }
    }

    pub(crate) fn as_object(&self) -> Option<&Object> {
        if let Json::Object(object) = self {
            Some(object)
        } else {
            None
        }
    }

    pub(crate) fn as_array(&self) -> Option<&[Json]> {
        if let Json::Array(elements) = self {
            Some(elements)
        } else {
            None
        }
    }

    /// A string's [`Text::spelling`].
    pub(crate) fn as_str(&self) -> Option<&str> {
        self.as_text().map(Text::spelling)
    }

    /// A whole number that a double holds exactly.
    pub(crate) fn as_integer(&self) -> Option<i64> {
        const SAFE_MAX: f64 = 9_007_199_254_740_991.0;
        match *self {
            Json::Number(number) if number.fract() == 0.0 && number.abs() <= SAFE_MAX => {
                Some(number as i64)
            }
            _ => None,
        }
    }
}

/// Whether JavaScript holds this number and both its neighbours exactly.
pub(crate) fn is_safe_integer(number: i64) -> bool {
    number.unsigned_abs() < 1 << 53
}

impl Raw<'_> {
    /// A whole number that a double holds exactly.
    pub(crate) fn as_integer(self) -> Option<i64> {
        match self.0.parse() {
            Ok(whole) => is_safe_integer(whole).then_some(whole),
            Err(_) => Json::Number(self.as_number()?).as_integer(),
        }
    }

    pub(crate) fn to_json(self) -> Json {
        let mut tokens = self
            .tokens()
            .filter(|token| !matches!(token.source(), "," | ":"));
        next_value(&mut tokens).expect("a valid value has a first token")
    }
}

/// Builds the next value from valid tokens. `None` at a closing bracket.
fn next_value<'a>(tokens: &mut impl Iterator<Item = Raw<'a>>) -> Option<Json> {
    let token = tokens.next()?;
    Some(match token.source().as_bytes()[0] {
        b']' | b'}' => return None,
        b'[' => Json::Array(std::iter::from_fn(|| next_value(tokens)).collect()),
        b'{' => {
            let mut object = Object::default();
            while let Some(name) = tokens.next()?.as_text() {
                object.insert(name.into_owned(), next_value(tokens)?);
            }
            Json::Object(object)
        }
        b'"' => Json::String(token.as_text()?.into_owned()),
        b'n' => Json::Null,
        b't' => Json::Bool(true),
        b'f' => Json::Bool(false),
        _ => Json::Number(token.as_number()?),
    })
}

/// Members in JavaScript's order: array indices ascending, then the rest as first inserted.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Object(IndexMap<Text<'static>, Json, foldhash::fast::RandomState>);

impl Object {
    pub(crate) fn parse(text: &str) -> Result<Object, Syntax> {
        if let Json::Object(object) = Json::parse(text)? {
            Ok(object)
        } else {
            Err(Syntax::NotAnObject)
        }
    }

    /// `name` is a [`Text::spelling`].
    pub(crate) fn get(&self, name: &str) -> Option<&Json> {
        self.0.get(&Spelling(name))
    }

    /// A name that is already there keeps its place.
    pub(crate) fn insert(&mut self, name: Text<'static>, value: Json) {
        self.0.insert(name, value);
    }

    /// A string member's [`Text::spelling`].
    pub(crate) fn string(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    /// Assigns a member whose name needs no escape. `None` removes it, as `undefined` does in print.
    pub(crate) fn set(&mut self, name: &'static str, value: Option<Json>) {
        match value {
            Some(value) => self.insert(Text::unescaped(name), value),
            None => _ = self.0.shift_remove(&Spelling(name)),
        }
    }

    /// Overwrites members in place and adds the new ones last, as `Object.assign` does.
    pub(crate) fn assign(&mut self, other: Object) {
        self.0.extend(other.0);
    }

    /// Those of `names` that are members, in that order.
    pub(crate) fn pick(&self, names: &[&'static str]) -> Object {
        Object(
            names
                .iter()
                .filter_map(|&name| Some((Text::unescaped(name), self.get(name)?.clone())))
                .collect(),
        )
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Text<'static>, &Json)> {
        let mut indices: Vec<_> = self
            .0
            .iter()
            .filter(|(name, _)| array_index(name).is_some())
            .collect();
        indices.sort_unstable_by_key(|(name, _)| array_index(name));
        indices.into_iter().chain(
            self.0
                .iter()
                .filter(|(name, _)| array_index(name).is_none()),
        )
    }
}

/// Looks a member up without building a `Text`. Both hash as the string that they wrap.
#[derive(Hash)]
struct Spelling<'a>(&'a str);

impl indexmap::Equivalent<Text<'static>> for Spelling<'_> {
    fn equivalent(&self, name: &Text<'static>) -> bool {
        self.0 == name.spelling()
    }
}

fn array_index(name: &Text<'_>) -> Option<u32> {
    match name.spelling().as_bytes() {
        [b'0'] | [b'1'..=b'9', ..] => name
            .spelling()
            .parse()
            .ok()
            .filter(|&index| index < u32::MAX),
        _ => None,
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Json::Bool(flag) => flag.fmt(f),
            Json::Number(number) if number.is_finite() => {
                f.write_str(ryu_js::Buffer::new().format(*number))
            }
            Json::Null | Json::Number(_) => f.write_str("null"),
            Json::String(text) => ["\"", text.spelling(), "\""]
                .iter()
                .try_for_each(|part| f.write_str(part)),
            Json::Array(elements) => {
                f.write_str("[")?;
                for (position, element) in elements.iter().enumerate() {
                    f.write_str(if position == 0 { "" } else { "," })?;
                    element.fmt(f)?;
                }
                f.write_str("]")
            }
            Json::Object(object) => object.fmt(f),
        }
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("{")?;
        for (position, (name, value)) in self.iter().enumerate() {
            let opening = if position == 0 { "\"" } else { ",\"" };
            [opening, name.spelling(), "\":"]
                .iter()
                .try_for_each(|part| f.write_str(part))?;
            value.fmt(f)?;
        }
        f.write_str("}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reprinted(text: &str) -> String {
        Json::parse(text).unwrap().to_string()
    }

    #[test]
    fn numbers_print_as_in_javascript() {
        assert_eq!(
            reprinted("[1.50, -0, 9007199254740993, 1000000000000000000000, 0.0000001, 1e999]"),
            "[1.5,0,9007199254740992,1e+21,1e-7,null]"
        );
    }

    #[test]
    fn indices_come_first_and_a_repeated_name_keeps_its_place() {
        assert_eq!(
            reprinted(
                r#"{"b":1,"10":{},"a":[],"4294967295":0,"02":0,"9":true,"\u0062":false,"0":null}"#
            ),
            r#"{"0":null,"9":true,"10":{},"b":false,"a":[],"4294967295":0,"02":0}"#
        );
    }

    #[test]
    fn an_integer_is_whole_and_exact() {
        let integer = |text| Json::parse(text).unwrap().as_integer();
        assert_eq!(integer("-9007199254740991"), Some(1 - (1 << 53)));
        assert_eq!(
            ["9007199254740992", "-9007199254740992", "1.5", "\"1\""].map(integer),
            [None; 4]
        );
    }

    #[test]
    fn a_member_is_found_only_by_its_own_name() {
        use indexmap::Equivalent;
        assert!(
            Spelling("a").equivalent(&Text::new("a")) && !Spelling("a").equivalent(&Text::new("b"))
        );
    }
}
