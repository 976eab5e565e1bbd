//! Looking at an object's text without building its values.

use super::scan::{Raw, Syntax, scan_object};
use super::text::Text;
use super::value::Json;

/// Room for this many is made at once, since to grow a list costs more than to scan a member.
pub(super) const USUAL_MEMBERS_MAX: usize = 12;

/// The top-level members of one object. Of a repeated name, the last counts.
#[derive(Default)]
pub(crate) struct Members<'a>(Vec<(Text<'a>, Raw<'a>)>);

impl<'a> Members<'a> {
    pub(super) fn new() -> Members<'a> {
        Members(Vec::with_capacity(USUAL_MEMBERS_MAX))
    }

    pub(crate) fn of(object: &'a str) -> Result<Members<'a>, Syntax> {
        let mut members = Members::new();
        scan_object(object, |name, value| members.push(name, value))?;
        Ok(members)
    }

    /// `name` is a [`Text::spelling`].
    pub(crate) fn get(&self, name: &str) -> Option<Raw<'a>> {
        self.0
            .iter()
            .rfind(|(found, _)| found.spelling() == name)
            .map(|&(_, value)| value)
    }

    pub(crate) fn text(&self, name: &str) -> Option<Text<'a>> {
        self.get(name)?.as_text()
    }

    /// The members of a member that is an object.
    pub(crate) fn inner(&self, name: &str) -> Option<Members<'a>> {
        Members::of(self.get(name)?.source()).ok()
    }

    /// As they are written, repeated names included.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &(Text<'a>, Raw<'a>)> {
        self.0.iter()
    }

    pub(crate) fn push(&mut self, name: Text<'a>, value: Raw<'a>) {
        self.0.push((name, value));
    }
}

/// A value as `JSON.stringify(value, null, 2)` prints it.
pub(crate) fn indented(value: &Json) -> String {
    let compact = value.to_string();
    let mut text = String::new();
    let mut depth = 0;
    let mut previous = "";
    for token in Raw(&compact).tokens().map(Raw::source) {
        let opened = matches!(previous, "{" | "[");
        let closing = matches!(token, "}" | "]");
        depth = depth + usize::from(opened) - usize::from(closing);
        if previous == "," || opened != closing {
            text.push('\n');
            text.push_str(&"  ".repeat(depth));
        } else if previous == ":" {
            text.push(' ');
        }
        text.push_str(token);
        previous = token;
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indenting_leaves_empty_containers_and_strings_alone() {
        let value = Json::parse(r#"{"a":[],"b":[1,{}],"c":{"d":"[,:"}}"#).unwrap();
        let expected = "{\n  \"a\": [],\n  \"b\": [\n    1,\n    {}\n  ],\n  \"c\": {\n    \"d\": \"[,:\"\n  }\n}";
        assert_eq!(indented(&value), expected);
    }
}
