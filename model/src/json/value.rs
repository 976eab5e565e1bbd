//! What `JSON.parse` builds and `JSON.stringify` prints.

use std::fmt;

use super::{Syntax, Text};

/// A JavaScript value. Equality is deep, and ignores the order of members.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Null,
    Bool(bool),
    Number(f64),
    String(Text),
    Array(Vec<Value>),
    Object(Object),
}

impl Value {
    pub fn parse(text: &str, depth_max: usize) -> Option<Self> {
        Syntax::parse(text, depth_max).map(Self::from)
    }

    pub fn as_text(&self) -> Option<&Text> {
        if let Self::String(text) = self {
            Some(text)
        } else {
            None
        }
    }

    pub fn as_array(&self) -> Option<&[Value]> {
        if let Self::Array(elements) = self {
            Some(elements)
        } else {
            None
        }
    }

    pub fn as_object(&self) -> Option<&Object> {
        if let Self::Object(object) = self {
            Some(object)
        } else {
            None
        }
    }

    /// The number, if it is whole and below 2^53 in size.
    pub fn as_safe_integer(&self) -> Option<i64> {
        let is_safe =
            |number: &f64| number.fract() == 0.0 && number.abs() < 9_007_199_254_740_992.0;
        self.as_number().filter(is_safe).map(|number| number as i64)
    }

    /// Whether no number within it overflowed, as `1e999` does.
    pub fn is_finite(&self) -> bool {
        match self {
            Self::Number(number) => number.is_finite(),
            Self::Array(elements) => elements.iter().all(Self::is_finite),
            Self::Object(object) => object.members().all(|(_, value)| value.is_finite()),
            Self::Null | Self::Bool(_) | Self::String(_) => true,
        }
    }

    pub fn as_number(&self) -> Option<f64> {
        if let Self::Number(number) = self {
            Some(*number)
        } else {
            None
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<Object> for Value {
    fn from(object: Object) -> Self {
        Self::Object(object)
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(elements: Vec<T>) -> Self {
        Self::Array(elements.into_iter().map(T::into).collect())
    }
}

impl From<Syntax> for Value {
    fn from(syntax: Syntax) -> Self {
        match syntax {
            Syntax::Null => Self::Null,
            Syntax::Bool(flag) => Self::Bool(flag),
            Syntax::Number(text) => {
                Self::Number(text.parse().expect("every JSON number is a Rust float"))
            }
            Syntax::String(text) => Self::String(text),
            Syntax::Array(elements) => Self::Array(elements.into_iter().map(Self::from).collect()),
            Syntax::Object(members) => Self::Object(members.into_iter().collect()),
        }
    }
}

/// Prints as `JSON.stringify` does.
impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(flag) => flag.fmt(out),
            Self::Number(number) if number.is_finite() => {
                out.write_str(ryu_js::Buffer::new().format(*number))
            }
            Self::Null | Self::Number(_) => out.write_str("null"),
            Self::String(text) => text.fmt(out),
            Self::Object(object) => object.fmt(out),
            Self::Array(elements) => {
                out.write_str("[")?;
                for (index, element) in elements.iter().enumerate() {
                    write!(out, "{}{element}", if index == 0 { "" } else { "," })?;
                }
                out.write_str("]")
            }
        }
    }
}

/// Members in JavaScript's order: array indexes first, ascending, then the rest as they were inserted.
#[derive(Clone, Debug, Default)]
pub(crate) struct Object(Vec<(Text, Value)>);

impl Object {
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0
            .iter()
            .find(|(held, _)| held.is(name))
            .map(|(_, value)| value)
    }

    /// As [`Self::get`], for a name that was read from JSON.
    pub fn member(&self, name: &Text) -> Option<&Value> {
        self.0
            .iter()
            .find(|(held, _)| held == name)
            .map(|(_, value)| value)
    }

    pub fn text(&self, name: &str) -> Option<&Text> {
        self.get(name)?.as_text()
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.get(name)?.as_number()
    }

    pub fn array(&self, name: &str) -> Option<&[Value]> {
        self.get(name)?.as_array()
    }

    pub fn object(&self, name: &str) -> Option<&Object> {
        self.get(name)?.as_object()
    }

    pub fn members(&self) -> impl Iterator<Item = &(Text, Value)> {
        self.0.iter()
    }

    /// The named members that exist, in the order of `names`.
    pub fn pick(&self, names: &[&str]) -> Self {
        names
            .iter()
            .filter_map(|name| Some((*name, self.get(name)?.clone())))
            .collect()
    }

    /// `{...self, ...top}`.
    pub fn overlaid(&self, top: &Self) -> Self {
        self.members().chain(top.members()).cloned().collect()
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(held, _)| !held.is(name));
    }

    /// Whether the member is a string equal to one of `allowed`.
    pub fn has_one_of(&self, name: &str, allowed: &[&str]) -> bool {
        self.text(name).is_some_and(|text| text.is_one_of(allowed))
    }

    /// Assigns a member. One that exists keeps its place.
    pub fn set(&mut self, name: impl Into<Text>, value: impl Into<Value>) {
        let name = name.into();
        let value = value.into();
        if let Some((_, held)) = self.0.iter_mut().find(|(held, _)| *held == name) {
            *held = value;
            return;
        }
        let place = array_index(&name).and_then(|index| {
            self.0
                .iter()
                .position(|(held, _)| array_index(held).is_none_or(|other| other > index))
        });
        self.0.insert(place.unwrap_or(self.0.len()), (name, value));
    }
}

/// The value of a name that is a canonical integer from 0 to 4294967294.
fn array_index(name: &Text) -> Option<u32> {
    let name = name.to_utf8()?;
    name.parse()
        .ok()
        .filter(|index: &u32| *index != u32::MAX && index.to_string() == name)
}

impl<N: Into<Text>, V: Into<Value>> FromIterator<(N, V)> for Object {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(members: I) -> Self {
        let mut object = Self::default();
        for (name, value) in members {
            object.set(name, value);
        }
        object
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.0.len() == other.0.len()
            && self
                .0
                .iter()
                .all(|(name, value)| other.member(name) == Some(value))
    }
}

/// Prints as `JSON.stringify` does.
impl fmt::Display for Object {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("{")?;
        for (index, (name, value)) in self.0.iter().enumerate() {
            write!(out, "{}{name}:{value}", if index == 0 { "" } else { "," })?;
        }
        out.write_str("}")
    }
}
